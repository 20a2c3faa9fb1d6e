"""What a report says to a reader, before any format lays it out, and the pivot into its tables."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from uq_cli.report.results import DataSet, Result, Verdict
from uq_cli.spec import Signature
from uq_cli.stats.metrics import METRICS, Metric
from uq_cli.text import count, listed

# Files of separate seeds look just like members, so a report's first line says how they were taken.
AS_ENSEMBLE = "were taken as one ensemble; for separate seeds give --join groups"
_LONGEST, _SHORT = 15, 10  # The most rows of a long table that text shows whole, and else.


@dataclass(frozen=True)
class Cell:
    text: str
    value: float | None = None  # What a page sorts by.
    interval: str = ""
    brief: str = ""  # A short form of the interval, for the terminal and LaTeX.
    mark: str = ""
    tone: str = ""  # "good", "bad" or empty


@dataclass(frozen=True)
class SummaryColumn:
    task: str  # A set's name, or "mistakes".
    metric: Metric
    cells: list[Cell]
    results: list[Result]  # One per cell.


@dataclass(frozen=True)
class SummaryTable:
    heading: str
    names: list[str]
    subheading: str
    subnames: list[str]  # A second name for each row, such as an alias, or "".
    columns: list[SummaryColumn]
    needs_subnames: bool = False  # Show them even where room is short.
    title: str = ""
    is_long: bool = False  # Text shows only its first rows, and a page lets more scroll.
    is_detail: bool = False  # It adds to a paper's main table, so LaTeX leaves it out.

    def shortened(self, longest: int = _LONGEST, short: int = _SHORT) -> "SummaryTable":
        if not self.is_long or len(self.names) <= longest:
            return self
        columns = [
            replace(c, cells=c.cells[:short], results=c.results[:short]) for c in self.columns
        ]
        title = f"{self.title} ({short} of {len(self.names):,})"
        names, subnames = self.names[:short], self.subnames[:short]
        return replace(self, names=names, subnames=subnames, columns=columns, title=title)

    def null_notes(self) -> list[str]:
        """Why cells are null, and in which rows unless it is all of them."""
        found: dict[str, dict[str, None]] = {}
        for column in self.columns:
            for name, result in zip(self.names, column.results, strict=True):
                if result.reason:
                    found.setdefault(result.reason, {})[name] = None
        most = 3 if self.is_long else len(self.names)
        return [
            f"null: {reason}"
            + ("" if set(rows) == set(self.names) else f" ({listed(list(rows), most, quote='')})")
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
    tables: list[SummaryTable]
    legend: list[str]
    brief_legend: str = ""  # Explains `Cell.brief`.
    full_legend: str = ""  # Explains `Cell.interval`.
    notes: list[str]
    warnings: Sequence[str] = ()
    runs: Mapping[str, Signature]  # By name, which is empty for a single run.
    gates: tuple[Verdict, ...]
    margin: float | None = None  # The loss that the gates allow.
    measures: Mapping[str, str] = field(default_factory=dict)  # Those ranked: stored -> shown name.

    def footnotes(self, *, brief: bool) -> list[str]:
        intervals = self.brief_legend if brief else self.full_legend
        return [note for note in (*self.legend, intervals, *self.notes) if note]

    @property
    def signatures(self) -> list[str]:
        return [f"{run}: {found}" if run else str(found) for run, found in self.runs.items()]

    @property
    def gate_count(self) -> str:
        passed = sum(verdict.passed for verdict in self.gates)
        return f"Gates: {passed} passed, {len(self.gates) - passed} failed" if self.gates else ""


def pivot(
    rows: Sequence[Iterable[Result]],
    metrics: Mapping[str, Sequence[str]],
    cell: Callable[[Result, bool], Cell],
) -> list[SummaryColumn]:
    """One column per set and metric, from the results that belong to each row of a table.

    `metrics` lists those to show for each task. `cell` is told if a result is its column's best.
    """
    indexed = [{(r.task, r.set, r.metric): r for r in row} for row in rows]
    columns = []
    for task, set in dict.fromkeys(key[:2] for row in indexed for key in row):
        for metric in metrics.get(task, ()):
            if (task, set, metric) in indexed[0]:
                results = [row[task, set, metric] for row in indexed]
                best = _best_values(metric, results)
                cells = [cell(r, r.value in best) for r in results]
                columns.append(SummaryColumn(results[0].title(), results[0].about, cells, results))
    return columns


def _best_values(metric: str, results: Iterable[Result]) -> set[float]:
    """Those shown with the best one's digits. Empty if all are, or if no direction is better."""
    values, about = {r.value for r in results if r.value is not None}, METRICS[metric]
    if not (about.better and values):
        return set()
    best = about.text(max(values, key=lambda value: about.better * value))
    found = {value for value in values if about.text(value) == best}
    return set() if found == values else found


def value_cell(result: Result, is_best: bool) -> Cell:
    interval = METRICS[result.metric].interval(result.low, result.high)
    return Cell(result.text(), result.value, interval, tone="good" if is_best else "")


def difference_cell(result: Result, _is_best: bool = False) -> Cell:
    change = result.difference
    if not change or change.value is None:
        return Cell("null")
    interval = METRICS[result.metric].interval(change.low, change.high, "+")
    text = METRICS[result.metric].text(change.value, "+")
    return Cell(text, change.value, interval, f" {interval}".rstrip(), tone=result.tone())


def interval_method(groups: int, resamples: int) -> str:
    if groups > 1:
        return "over rows and groups"
    return f"DeLong, or {count(resamples, 'resample')}" if resamples else "DeLong"


def families_of(results: Iterable[Result]) -> dict[str, tuple[str, ...]]:
    return {result.set: result.sets for result in results if result.sets}


def apart_from_families(
    rows: Sequence[Sequence[Result]], families: Mapping[str, Sequence[str]]
) -> tuple[list[list[Result]], list[list[Result]]]:
    """The rows of a main table, where a family stands for its sets, and those of the sets."""
    inside = {name for sets in families.values() for name in sets}
    main = [[r for r in row if r.set not in inside] for row in rows]
    if all(len(sets) == 1 for sets in families.values()):
        return main, []
    return main, [[r for r in row if r.set in inside] for row in rows]


def families_legend(families: Mapping[str, Sequence[str]]) -> list[str]:
    parts = [
        f"{name} is {'the mean of ' if sets[1:] else ''}{listed(sets, 5, quote='')}"
        for name, sets in families.items()
    ]
    return [f"{'; '.join(parts)}."] if parts else []


def with_macro_f1(metrics: tuple[str, ...], data: DataSet) -> tuple[str, ...]:
    """After accuracy, which is first. Per label, that is high even if the answer is always no."""
    return (metrics[0], "macro_f1", *metrics[1:]) if data.header.is_multilabel else metrics


def failed_notes(sets: Iterable[DataSet], run: str = "") -> list[str]:
    of = f" of {run}" if run else ""
    return [
        f"No answer in {count(data.failed, 'row')}{of} on {data.name}: wrong for accuracy, and "
        "left out of the metrics that need a score."
        for data in sets
        if data.failed
    ]
