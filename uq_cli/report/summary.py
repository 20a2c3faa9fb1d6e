"""What a report says to a reader, before any format lays it out, and the pivot into its tables."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from uq_cli.report.results import Result, Verdict
from uq_cli.spec import Signature
from uq_cli.stats.metrics import Metric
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
    leading: Sequence[int] | None = None  # The rows that text shows beside the grids, if not all.

    @property
    def cells(self) -> list[Cell]:
        return [cell for column in self.columns for cell in column.cells]

    def only(self, rows: Sequence[int]) -> "SummaryTable":
        columns = [
            replace(c, cells=[c.cells[n] for n in rows], results=[c.results[n] for n in rows])
            for c in self.columns
        ]
        names, subnames = ([each[n] for n in rows] for each in (self.names, self.subnames))
        return replace(self, names=names, subnames=subnames, columns=columns)

    def shortened(self, longest: int = _LONGEST, short: int = _SHORT) -> "SummaryTable":
        if not self.is_long or len(self.names) <= longest:
            return self
        title = f"{self.title} ({short} of {len(self.names):,})"
        return replace(self.only(range(short)), title=title)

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


@dataclass(frozen=True)
class RiskGrid:
    """The AUROCs of one rule's risks on one task."""

    rule: str
    task: str
    rows: list[list[Cell]]  # Per first index: Bayes, then Excess and Total by the second index.

    @property
    def title(self) -> str:
        return f"{self.rule.replace('_', '-')} rule: AUROC on {self.task}"


GRID_LEGEND = "Grid: truth down, forecast across; 1 is a draw, 2 the mean, 3 the centre."


@dataclass(frozen=True, kw_only=True)
class Summary:
    command: str
    sets: list[str]  # Their names, the ID set first.
    headline: str  # The findings in one sentence, for a page.
    details: list[str]  # The findings that the headline leaves out.
    model: str
    findings: list[str]
    tables: list[SummaryTable]
    grids: Sequence[RiskGrid] = ()  # For text, after the tables that have `leading` rows.
    legend: list[str]
    short_legend: Sequence[str] = ()  # Beside grids, the terminal has room for no more than this.
    asides: Sequence[str] = ()  # Notes that it then leaves out.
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
        return [note for note in (*self.legend, intervals, *self.asides, *self.notes) if note]

    def text_parts(self) -> Iterator[SummaryTable | Sequence[RiskGrid]]:
        """The tables as text shows them, with the grids after the main one that they shorten."""
        for table in self.tables:
            yield table.shortened() if table.leading is None else table.only(table.leading)
            if table.leading is not None and not table.is_detail:
                yield self.grids

    @property
    def signatures(self) -> list[str]:
        return [f"{run}: {found}" if run else str(found) for run, found in self.runs.items()]

    @property
    def gate_count(self) -> str:
        passed = sum(verdict.passed for verdict in self.gates)
        return f"Gates: {passed} passed, {len(self.gates) - passed} failed" if self.gates else ""


def value_cell(result: Result) -> Cell:
    return Cell(result.text(), result.value, result.about.interval(result.low, result.high))


def brief_cell(result: Result) -> Cell:
    """With how far its interval reaches, and the mark of its test against the best."""
    value, low, high, brief = result.value, result.low, result.high, ""
    if result.std is None and value is not None and low is not None and high is not None:
        brief = f"±{result.about.text(max(value - low, high - value))}"
    mark = "*" if result.is_like_best else "?" if result.needs_groups else ""
    return replace(value_cell(result), brief=brief, mark=mark)


def difference_cell(result: Result) -> Cell:
    change = result.difference
    if not change or change.value is None:
        return Cell("null")
    interval = result.about.interval(change.low, change.high, "+")
    text = result.about.text(change.value, "+")
    return Cell(text, change.value, interval, f" {interval}".rstrip(), tone=result.tone())


def pivot(
    rows: Sequence[Iterable[Result]],
    metrics: Mapping[str, Sequence[str]],
    cell: Callable[[Result], Cell] = value_cell,
    *,
    has_best: bool = False,
) -> list[SummaryColumn]:
    """One column per set and metric, from the results that belong to each row of a table.

    `metrics` lists those to show for each task. With `has_best`, a column's best cell stands out.
    """
    indexed = [{(r.task, r.set, r.metric): r for r in row} for row in rows]
    columns = []
    for task, set in dict.fromkeys(key[:2] for row in indexed for key in row):
        for metric in metrics.get(task, ()):
            if (task, set, metric) in indexed[0]:
                results = [row[task, set, metric] for row in indexed]
                about, cells = results[0].about, list(map(cell, results))
                cells = _with_best(cells, about) if has_best else cells
                columns.append(SummaryColumn(results[0].title(), about, cells, results))
    return columns


def _with_best(cells: list[Cell], metric: Metric) -> list[Cell]:
    """All that are shown with the best one's digits, unless that is every one."""
    texts = {cell.value: metric.text(cell.value) for cell in cells if cell.value is not None}
    if not metric.better or len(set(texts.values())) < 2:
        return cells
    best = texts[max(texts, key=lambda value: metric.better * value)]
    values = {value for value, text in texts.items() if text == best}
    return [replace(cell, tone="good") if cell.value in values else cell for cell in cells]


def interval_method(groups: int, resamples: int) -> str:
    if groups > 1:
        return "over rows and groups"
    return f"DeLong, or {count(resamples, 'resample')}" if resamples else "DeLong"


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
