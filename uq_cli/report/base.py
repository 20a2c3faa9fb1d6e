"""What every kind of report has: a table of results, gates, and every format."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any, ClassVar

from uq_cli.report.render import choose_format, render
from uq_cli.report.results import Result, Verdict
from uq_cli.report.summary import Summary
from uq_cli.spec import Signature
from uq_cli.stats.inference import Estimate
from uq_cli.text import Names, csv_text

REPORT_FORMAT = 1
_CSV_EXTRAS = ("values", "slice", "rows")  # After the header, where they hold something.
_WORDS_AT_ONCE = 1 << 14


@dataclass(frozen=True, repr=False, kw_only=True)
class BaseReport(ABC):
    """A subclass gives its JSON fields, its CSV header and its summary."""

    _CSV_HEADER: ClassVar[str]

    table: tuple[Result, ...]  # Every result, in the order of the CSV file.
    gates: tuple[Verdict, ...] = ()
    bootstrap: int = 0  # The number of resamples.
    seed: int = 0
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

    @cached_property
    def families(self) -> dict[str, tuple[str, ...]]:
        """The OOD sets that each family is the mean of."""
        return {result.set: result.sets for result in self.table if result.sets}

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
        slices = {"slices": list(map(self._to_json, self.slices))}
        return {name: slices.get(name, value) for name, value in self._document().items()}

    def render(self, format: str = "table", metric: str | Sequence[str] | None = None) -> str:
        """As `table`, `json`, `csv`, `md`, `latex` or `junit`. `metric` picks a table's columns."""
        return "".join(self.pieces(format, metric))

    def pieces(self, format: str, metric: Names = None) -> Iterator[str]:
        """As `render`, a piece at a time, since many slices make hundreds of megabytes."""
        format = choose_format(format)
        if format == "json":
            encoder = json.JSONEncoder(indent=1, allow_nan=False, default=self._to_json)
            words = chain(encoder.iterencode(self._document()), "\n")
            return iter(lambda: "".join(islice(words, _WORDS_AT_ONCE)), "")
        if format == "csv":
            return self._csv_lines()
        return iter([render(self.summary(metric), format)])

    def _document(self) -> dict[str, Any]:
        """As `to_dict`, but `slices` holds results that are not yet converted."""
        found: dict[str, Any] = {"format": REPORT_FORMAT} | self._json_fields()
        found |= {"bootstrap": self.bootstrap, "seed": self.seed} if self.bootstrap else {}
        found["warnings"] = list(self.warnings)
        found |= {"allowed": list(self.allowed)} if self.allowed else {}
        gates = [verdict.to_dict() for verdict in self.gates]
        return found | ({"passed": self.passed, "gates": gates} if gates else {})

    def _results_fields(self, on_whole_sets: Sequence[Result]) -> dict[str, Any]:
        families = {name: list(sets) for name, sets in self.families.items()}
        found: dict[str, Any] = {"families": families} if families else {}
        found["results"] = list(map(self._to_json, on_whole_sets))
        return found | ({"slices": self.slices} if self.slices else {})

    @cached_property
    def _is_grouped(self) -> bool:
        return any(signature.header.grouped for signature in self._signatures().values())

    def _to_json(self, result: Result) -> dict[str, Any]:
        return ({"run": result.run} if result.run else {}) | result.to_dict(self._is_grouped)

    def _csv_lines(self) -> Iterator[str]:
        signatures = {run: str(signature) for run, signature in self._signatures().items()}
        names, warnings = self._CSV_HEADER.split(","), " ".join(self.cautions)
        names += [name for name in _CSV_EXTRAS if any(getattr(r, name) for r in self.table)]
        names += ["warnings"] if warnings else []
        yield ",".join(names) + "\n"
        for number, result in enumerate(self.table):
            change = result.difference or Estimate(None)
            row = vars(result) | {"difference_low": change.low, "difference_high": change.high}
            row |= {"difference": change.value, "signature": signatures[result.run]}
            row["warnings"] = "" if number else warnings
            yield ",".join(_csv_field(row[name]) for name in names) + "\n"

    def __repr__(self) -> str:
        return self.render()


def _csv_field(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, tuple):
        return " ".join(map(repr, value))
    return csv_text(value) if isinstance(value, str) else repr(value)
