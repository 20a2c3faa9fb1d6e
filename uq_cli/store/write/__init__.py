"""Writes score files and model outputs."""
