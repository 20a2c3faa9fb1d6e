"""The steps of `uq monitor`."""
