"""What every kind of report has: a table of results, gates, and every format."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from uq_cli.report.render import choose_format, render
from uq_cli.report.results import Result, Verdict
from uq_cli.report.summary import Summary
from uq_cli.spec import Signature
from uq_cli.stats.inference import Estimate
from uq_cli.text import Names, csv_text

REPORT_FORMAT = 1
_CSV_EXTRAS = ("values", "slice", "rows", "warnings")  # Last, and only where they hold something.


@dataclass(frozen=True, repr=False, kw_only=True)
class BaseReport(ABC):
    """A subclass gives its JSON fields, its CSV header and its summary."""

    _CSV_HEADER: ClassVar[str]

    table: tuple[Result, ...]  # Every result, in the order of the CSV file.
    gates: tuple[Verdict, ...] = ()
    bootstrap: int = 0  # The number of resamples.
    seed: int = 0
    caveat: str = ""  # Why the intervals cannot be trusted, if they cannot.
    warnings: tuple[str, ...] = ()
    allowed: tuple[str, ...] = ()  # The checks that --allow passed over.

    @abstractmethod
    def summary(self, metric: Names = None) -> Summary:
        """The findings, tables and notes that the formats for people lay out."""

    @abstractmethod
    def _json_fields(self) -> dict[str, Any]: ...

    @abstractmethod
    def _signatures(self) -> Mapping[str, Signature]:
        """One per run, by its name."""

    @cached_property
    def slices(self) -> tuple[Result, ...]:
        """The results on the slices that --by made."""
        return tuple(result for result in self.table if result.slice)

    @property
    def cautions(self) -> tuple[str, ...]:
        """The warnings, and what was allowed, for the formats that have one place for both."""
        allowed = (
            f"The check '{name}' would have refused the input, but was allowed."
            for name in self.allowed
        )
        return (*self.warnings, *allowed)

    @property
    def passed(self) -> bool:
        """Whether every gate passed."""
        return all(verdict.passed for verdict in self.gates)

    def to_dict(self) -> dict[str, Any]:
        """What `--format json` prints."""
        found: dict[str, Any] = {"format": REPORT_FORMAT} | self._json_fields()
        found |= {"bootstrap": self.bootstrap, "seed": self.seed} if self.bootstrap else {}
        found |= {"caveat": self.caveat} if self.caveat else {}
        found["warnings"] = list(self.warnings)
        found |= {"allowed": list(self.allowed)} if self.allowed else {}
        gates = [verdict.to_dict() for verdict in self.gates]
        return found | ({"passed": self.passed, "gates": gates} if gates else {})

    def render(self, format: str = "table", metric: str | Sequence[str] | None = None) -> str:
        """As `table`, `json`, `csv`, `md`, `latex` or `junit`. `metric` picks a table's columns."""
        format = choose_format(format)
        if format == "json":
            return json.dumps(self.to_dict(), indent=1, allow_nan=False) + "\n"
        return self._to_csv() if format == "csv" else render(self.summary(metric), format)

    def _to_csv(self) -> str:
        signatures = {run: str(signature) for run, signature in self._signatures().items()}
        rows: list[dict[str, Any]] = []
        for result in self.table:
            change = result.difference or Estimate(None)
            fields = vars(result) | {"signature": signatures[result.run]}
            fields |= {"difference_low": change.low, "difference_high": change.high}
            fields |= {"difference": change.value, "values": result.values}
            rows.append(fields | {"warnings": "" if rows else " ".join(self.cautions)})
        names = self._CSV_HEADER.split(",")
        names += [name for name in _CSV_EXTRAS if any(row[name] for row in rows)]
        lines = [",".join(_csv_field(row[name]) for name in names) for row in rows]
        return "\n".join([",".join(names), *lines]) + "\n"

    def __repr__(self) -> str:
        return self.render()


def _csv_field(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, tuple):
        return " ".join(map(repr, value))
    return csv_text(value) if isinstance(value, str) else repr(value)
