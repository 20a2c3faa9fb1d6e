"""What a report or comparison says to a reader. The terminal and each markup lay it out."""

from collections.abc import Iterable
from dataclasses import dataclass

from uq_cli.report.record import Verdict
from uq_cli.stats.inference import Estimate
from uq_cli.stats.metrics import METRICS, Metric


@dataclass(frozen=True)
class Cell:
    text: str
    value: float | None = None  # To sort by.
    interval: str = ""
    brief: str = ""  # What stands for the interval where room is short.
    mark: str = ""
    tone: str = ""  # "good" or "bad"


@dataclass(frozen=True)
class Column:
    task: str  # A set's name, or "mistakes".
    metric: Metric
    cells: list[Cell]


@dataclass(frozen=True)
class Table:
    title: str
    heading: str
    names: list[str]
    aside_heading: str
    asides: list[str]  # A second name for each row, or "".
    columns: list[Column]

    @property
    def needs_asides(self) -> bool:
        """Whether they must be shown even where room is short."""
        return self.aside_heading == "score"


@dataclass(frozen=True)
class Summary:
    headline: str  # The findings in one sentence, for a page.
    details: list[str]  # The findings that the headline leaves out.
    model: str
    findings: list[str]
    tables: list[Table]
    legend: list[str]
    brief_legend: str  # Explains `Cell.brief`.
    full_legend: str  # Explains `Cell.interval`.
    notes: list[str]
    caveat: str
    signatures: list[str]
    gates: tuple[Verdict, ...]

    def footnotes(self, *, brief: bool) -> list[str]:
        intervals = self.brief_legend if brief else self.full_legend
        return [note for note in (*self.legend, intervals, *self.notes, self.caveat) if note]

    @property
    def outcome(self) -> str:
        """Of the gates."""
        failed = sum(not verdict.passed for verdict in self.gates)
        return f"Gates: {len(self.gates) - failed} passed, {failed} failed" if self.gates else ""


def value_text(metric: str, figure: Estimate) -> str:
    if figure.value is None:
        return "null"
    text = METRICS[metric].text
    return text(figure.value) + ("" if figure.std is None else f" ± {text(figure.std)}")


def interval_text(metric: str, figure: Estimate, sign: str = "") -> str:
    if figure.low is None or figure.high is None:
        return ""
    return f"[{METRICS[metric].text(figure.low, sign)}, {METRICS[metric].text(figure.high, sign)}]"


def best_of(metric: str, figures: Iterable[Estimate]) -> float | None:
    """None unless they differ and one way is better."""
    values, better = {f.value for f in figures if f.value is not None}, METRICS[metric].better
    return max(values, key=lambda value: better * value) if better and len(values) > 1 else None


def null_notes(shown: Iterable[tuple[str, Estimate]], rows: int) -> list[str]:
    """From each cell's row name and figure."""
    found: dict[str, dict[str, None]] = {}
    for name, figure in shown:
        if figure.reason:
            found.setdefault(figure.reason, {})[name] = None
    return [
        f"null: {reason}" + ("" if len(names) == rows else f" ({', '.join(names)})")
        for reason, names in found.items()
    ]
