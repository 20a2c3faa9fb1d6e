"""Which array of a file is what. All the guessing is here."""
