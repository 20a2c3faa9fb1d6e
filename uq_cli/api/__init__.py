"""The public workflows, one per module. The commands are thin shells over these."""
