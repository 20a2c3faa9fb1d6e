"""Signs, in a sample of rows, that outputs were saved, read or paired wrongly."""
