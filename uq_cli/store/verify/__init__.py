"""Checks on the values that were read."""
