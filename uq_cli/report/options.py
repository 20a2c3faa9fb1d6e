"""The options that every command that writes a report has. Each is a flag and a Python keyword."""
# `_flag` makes a dataclass field, not a shared default.
# ruff: noqa: RUF009

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from uq_cli.options import (
    DECIDING_WITHOUT_ROWS,
    SCORING,
    WRITING,
    Options,
    PathLike,
    fields_of,
    flag,
)
from uq_cli.text import Names

_flag = partial(flag, parsed_as=list[str], panel="Report")


@dataclass(frozen=True)
class ReportOptions:
    scoring: Options
    by: Names = _flag(
        "COLUMN",
        "Also report on each slice of the ID set: by a column, by class, by a time column as in "
        "time:day, or by rows:1000. Repeatable.",
    )
    metric: Names = _flag(
        "NAME",
        "A table's columns: auroc, aupr_in, aupr_out, fpr95, fpr95_openood, aurc, eaurc, augrc or "
        "all; with votes, spearman_bayes or spearman_excess. It gives each measure a row. JSON and "
        "CSV always have them all.",
    )
    bootstrap: int | None = _flag(
        "N",
        "Intervals for metrics other than AUROC, from N resamples. 1000 is usual.",
        parsed_as=int,
    )
    plots: PathLike | None = _flag("DIR", "Save the page's figures in this folder.", parsed_as=str)
    plot_format: Names = _flag("FORMAT", "png (default), svg or pdf. Repeatable.")
    sample: int | str | Sequence[int | str] | None = _flag(
        "[SET/]INDEX",
        "Draw this sample's Dirichlet. Repeatable. Default: a typical one of each set, and the "
        "most confident mistake.",
    )

    @property
    def seed(self) -> int:
        return self.scoring.posterior.seed

    @property
    def slicings(self) -> list[str]:
        """A column's name may hold a comma, so these are not split."""
        return list(dict.fromkeys([self.by] if isinstance(self.by, str) else self.by or ()))

    @staticmethod
    def of(keywords: Mapping[str, Any]) -> "ReportOptions":
        given = {n: keywords[n] for n in fields_of(ReportOptions) if keywords.get(n) is not None}
        return ReportOptions(Options.of(keywords), **given)


REPORTING = fields_of(ReportOptions) | {n: f for n, f in SCORING.items() if n != "keep"} | WRITING
MONITORING = {name: REPORTING[name] for name in ("plots", "plot_format")} | DECIDING_WITHOUT_ROWS
