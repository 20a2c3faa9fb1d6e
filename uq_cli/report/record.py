"""Where `uq_cli.Report` is loaded from."""

from uq_cli.report.evaluation import Report

__all__ = ["Report"]
