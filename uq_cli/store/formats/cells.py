"""Moved."""

from uq_cli.store.formats.table import number

__all__ = ["number"]
