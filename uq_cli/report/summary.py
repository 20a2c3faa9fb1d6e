"""What a record says to a reader, before any format lays it out, and the pivot into its tables."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from uq_cli.report.results import Result, Verdict
from uq_cli.spec import Signature
from uq_cli.stats.metrics import METRICS, Metric
from uq_cli.text import count


@dataclass(frozen=True)
class Cell:
    text: str
    value: float | None = None  # What a page sorts by.
    interval: str = ""
    brief: str = ""  # A short form of the interval, for the terminal and LaTeX.
    mark: str = ""
    tone: str = ""  # "good", "bad" or empty


@dataclass(frozen=True)
class Column:
    task: str  # A set's name, or "mistakes".
    metric: Metric
    cells: list[Cell]
    results: list[Result]  # One per cell.


@dataclass(frozen=True)
class Table:
    heading: str
    names: list[str]
    subheading: str
    subnames: list[str]  # A second name for each row, such as an alias, or "".
    columns: list[Column]
    needs_subnames: bool = False  # Show them even where room is short.
    title: str = ""

    def null_notes(self) -> list[str]:
        """Why cells are null, and in which rows unless it is all of them."""
        found: dict[str, dict[str, None]] = {}
        for column in self.columns:
            for name, result in zip(self.names, column.results, strict=True):
                if result.reason:
                    found.setdefault(result.reason, {})[name] = None
        return [
            f"null: {reason}" + ("" if set(rows) == set(self.names) else f" ({', '.join(rows)})")
            for reason, rows in found.items()
        ]


@dataclass(frozen=True, kw_only=True)
class Summary:
    command: str
    sets: list[str]  # Their names, the ID set first.
    headline: str  # The findings in one sentence, for a page.
    details: list[str]  # The findings that the headline leaves out.
    model: str
    findings: list[str]
    tables: list[Table]
    legend: list[str]
    brief_legend: str = ""  # Explains `Cell.brief`.
    full_legend: str = ""  # Explains `Cell.interval`.
    notes: list[str]
    caveat: str
    runs: Mapping[str, Signature]  # By name, which is empty for a single run.
    gates: tuple[Verdict, ...]
    margin: float | None = None  # The loss that the gates allow.
    measures: Mapping[str, str] = field(default_factory=dict)  # Those ranked: stored -> shown name.

    def footnotes(self, *, brief: bool) -> list[str]:
        intervals = self.brief_legend if brief else self.full_legend
        return [note for note in (*self.legend, intervals, *self.notes, self.caveat) if note]

    @property
    def signatures(self) -> list[str]:
        return [f"{run}: {found}" if run else str(found) for run, found in self.runs.items()]

    @property
    def gate_count(self) -> str:
        failed = sum(not verdict.passed for verdict in self.gates)
        return f"Gates: {len(self.gates) - failed} passed, {failed} failed" if self.gates else ""


def pivot(
    rows: Sequence[Iterable[Result]],
    metrics: Mapping[str, Sequence[str]],
    cell: Callable[[Result, bool], Cell],
) -> list[Column]:
    """One column per set, slice and metric, from the results that belong to each row of a table.

    `metrics` lists those to show for each task. `cell` is told if a result is its column's best.
    """
    indexed = [{(r.task, r.set, r.slice, r.metric): r for r in row} for row in rows]
    columns = []
    for task, set, slice in dict.fromkeys(key[:3] for row in indexed for key in row):
        for metric in metrics[task]:
            if (task, set, slice, metric) in indexed[0]:
                results = [row[task, set, slice, metric] for row in indexed]
                best = _best_value(metric, results)
                cells = [cell(r, best is not None and r.value == best) for r in results]
                columns.append(Column(results[0].title(), METRICS[metric], cells, results))
    return columns


def _best_value(metric: str, results: Iterable[Result]) -> float | None:
    """None if they are all the same, or if neither higher nor lower is better."""
    values, better = {r.value for r in results if r.value is not None}, METRICS[metric].better
    return max(values, key=lambda value: better * value) if better and len(values) > 1 else None


def value_cell(result: Result, is_best: bool) -> Cell:
    interval = METRICS[result.metric].interval(result.low, result.high)
    return Cell(result.text(), result.value, interval, tone="good" if is_best else "")


def interval_method(groups: int, resamples: int) -> str:
    if groups > 1:
        return "Student's t over groups"
    return f"DeLong, or {count(resamples, 'resample')}" if resamples else "DeLong"
