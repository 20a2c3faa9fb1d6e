"""The record that `uq monitor` gives: one verdict and a few rates per window, and the alarm."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

from uq_cli.report.base import BaseReport
from uq_cli.report.gates import Gate
from uq_cli.report.results import PREDICTION, DataSet, Result, Verdict
from uq_cli.report.summary import Cell, Summary, SummaryColumn, SummaryTable
from uq_cli.spec import Signature, UqError
from uq_cli.stats.inference import Estimate
from uq_cli.stats.metrics import WINDOW_METRICS
from uq_cli.stats.shift import CLASS_MIX, INPUTS, LEAST_ROWS, WORSE
from uq_cli.text import Names, count, listed

COUNTS = ("rows", "labelled")
_NEEDS = {
    "positive_rate": "a model of two classes",
    "accepted": "--policy",
    "labelled": "--labels",
    "cost": "--costs and --labels",
    "recall": "a model of two classes, and --labels",
    "accuracy": "--labels",
    "risk": "--policy and --labels",
}
WITH_LABELS = ("labelled", "cost", "recall", "accuracy", "risk")
_MOST_IN_ORDER = 15  # A table of more windows starts with the last.
_NO_GUARANTEE = (
    "estimate: the accuracy, guessed from confidence alone. It has no guarantee, and its interval "
    "is sampling error alone."
)


class LastWindow(Enum):
    """What a log's last window is, which decides the windows that gates test."""

    WHOLE = auto()
    UNFINISHED = auto()  # The log may end inside it, so the one before counts too.
    ONE_OF_MANY = auto()  # The windows are not periods of time, so all are current.


@dataclass(frozen=True)
class Window:
    name: str
    verdict: str | None  # steady, class_mix, inputs or worse. None if it is too small to judge.
    figures: Mapping[str, Estimate] = field(default_factory=dict)  # Keys: `WINDOW_METRICS`.
    grew: tuple[str, ...] = ()  # For class_mix, the classes whose shares changed most.
    shrank: tuple[str, ...] = ()
    worse: tuple[str, ...] = ()  # For worse, the figures that are.

    @property
    def has_shifted(self) -> bool:
        return self.verdict in (INPUTS, WORSE)

    def has_enough(self, counted: str) -> bool:
        """`counted` is one of `COUNTS`."""
        return counted in self.figures and (self.figures[counted].value or 0) >= LEAST_ROWS

    def finding(self) -> str:
        if self.verdict is None:
            return f"not judged: {self.figures['estimated_accuracy'].reason}"
        if self.verdict == CLASS_MIX:
            sides = {"more": self.grew, "fewer": self.shrank}
            changes = (f"{side} {listed(each, quote='')}" for side, each in sides.items() if each)
            return f"the mix of classes changed: {'; '.join(changes)}"
        if self.verdict == WORSE:
            found, labelled = _in_words(self.figures, self.worse), self.figures["labelled"].value
            return f"worse than the reference: {found}, on {labelled:,} labelled rows"
        if self.verdict == INPUTS:
            return (
                "the inputs changed, and a policy's promise may not hold. Label a random sample "
                "(uq score --random 200)"
            )
        return "steady"

    def to_dict(self) -> dict[str, Any]:
        found: dict[str, Any] = {"name": self.name, "verdict": self.verdict}
        for metric, figure in self.figures.items():
            found |= figure.to_fields(std=False, interval=metric not in COUNTS, prefix=metric)
        changes = {"grew": self.grew, "shrank": self.shrank}
        found |= {"worse": self.worse} if self.worse else {}
        return found | (changes if self.verdict == CLASS_MIX else {})


def _in_words(figures: Mapping[str, Estimate], names: Sequence[str]) -> str:
    """As in 'cost is 0.4704 and recall is 65.96%'."""
    parts = [
        f"{name} is {metric.text(value)}{'%' * metric.in_percent}"
        for name, metric in WINDOW_METRICS.items()
        if name in names and name in figures and (value := figures[name].value) is not None
    ]
    return " and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))


@dataclass(frozen=True)
class Alarm:
    max_risk: float
    rows: int  # The accepted rows with a label.
    window: str | None = None  # That of the last label in the block that raised it.
    row: int | None = None  # That label's number among `rows`, from 1.
    waiting: int = 0  # The labels of an unfinished block, which do not count in full yet.

    @property
    def raised(self) -> bool:
        return self.row is not None

    def verdict(self) -> Verdict:
        promise, seen = f"{100 * self.max_risk:g}%", count(self.rows, "labelled, accepted row")
        message = f"no sign in {seen} that the risk is above {promise}"
        if self.waiting:
            message += f" (the last {self.waiting:,} count in full only once more labels come)"
        if self.raised:
            message = (
                f"the risk has been above the promised {promise}: shown in {self.window}, after "
                f"{self.row:,} of {seen}"
            )
        return Verdict("no alarm", "alarm", not self.raised, None, message)


@dataclass(frozen=True, kw_only=True)
class WindowResult(Result):
    verdict: str | None


@dataclass(frozen=True, repr=False, kw_only=True)
class MonitorReport(BaseReport):
    _CSV_HEADER = "set,slice,verdict,metric,value,low,high,reason,signature"

    data: DataSet
    signature: Signature
    reference: DataSet
    reference_signature: Signature
    reference_figures: Mapping[str, Estimate]  # Of its labelled rows. Keys: `WINDOW_METRICS`.
    windows: tuple[Window, ...]
    alarm: Alarm | None  # It needs labels, and a policy with a risk.
    blemishes: Mapping[str, int]  # What the log and its labels held that was passed over.
    last_window: LastWindow

    @property
    def cautions(self) -> tuple[str, ...]:
        return (*super().cautions, *self._blemish_notes())

    def latest(self, metric: str = "verdict") -> tuple[Window, ...]:
        """The windows in which a gate on `metric` is tested."""
        counted = "labelled" if metric in WITH_LABELS else "rows"
        if self.last_window is LastWindow.ONE_OF_MANY:
            judged = tuple(w for w in self.windows if metric in COUNTS or w.has_enough(counted))
            return judged or self.windows
        if self.last_window is LastWindow.WHOLE or len(self.windows) == 1:
            return self.windows[-1:]
        return self.windows[-2:] if self.windows[-1].has_enough(counted) else self.windows[-2:-1]

    def watched(self) -> list[Window]:
        """The latest windows. Labels come late, so also the last that has some, if it is worse."""
        latest = self.latest()
        labelled = [w for w in self.windows if w.has_enough("labelled")][-1:]
        return [*(w for w in labelled if w.verdict == WORSE and w not in latest), *latest]

    def value(self, metric: str, window: str | None = None) -> float | None:
        """A figure of one window, by default the last."""
        found = [each for each in self.windows if window in (None, each.name)]
        if not found or metric not in found[-1].figures:
            raise UqError(f"the report has no {metric} in '{window or self.windows[-1].name}'.")
        return found[-1].figures[metric].value

    def _signatures(self) -> Mapping[str, Signature]:
        return {"": self.signature, "reference": self.reference_signature}

    def _json_fields(self) -> dict[str, Any]:
        figures = {n: f.value for n, f in self.reference_figures.items() if n not in COUNTS}
        reference = figures | {"signature": str(self.reference_signature)}
        return {
            "signature": str(self.signature),
            "data": self.data.to_dict(),
            "reference": self.reference.to_dict() | reference,
            "windows": [window.to_dict() for window in self.windows],
            "alarm": self.alarm and {"raised": self.alarm.raised} | vars(self.alarm),
            "blemishes": dict(self.blemishes),
        }

    def _blemish_notes(self) -> list[str]:
        counts = [f"{what} ({number:,})" for what, number in self.blemishes.items()]
        return [f"Blemishes: {', '.join(counts)}."] if counts else []

    def summary(self, metric: Names = None) -> Summary:
        watched = self.watched()
        failing = [w for w in watched[:-1] if w.has_shifted or not w.verdict]
        shown = failing[-3:] + watched[-1:]
        findings = [f"{window.name}: {window.finding()}." for window in shown]
        if failing[:-3]:
            findings.insert(-1, f"A shift was found in {count(len(failing) - 3, 'more window')}.")
        if self.alarm and self.alarm.raised:
            findings.insert(0, f"Alarm: {self.alarm.verdict().message}.")
        findings += self._blemish_notes()
        mixed = [w for w in self.windows if w.verdict == CLASS_MIX and w not in shown]
        notes = [f"{window.name}: {window.finding()}." for window in mixed[-3:]]
        if (shifted := [w for w in self.windows if w.has_shifted]) and shifted[-1] not in shown:
            notes.append(f"The last shift was found in {shifted[-1].name}.")
        table, legend = self._table(), "Rates are in percent."
        if usual := self.reference_figures.get("positive_rate"):
            legend += f" class 1: the share decided as 1, {usual.value:.2%} in the reference."
        usual_figures = _in_words(self.reference_figures, ("cost", "recall", "accuracy"))
        gamma = "gamma for cost, " if "cost" in self.windows[0].figures else ""
        return Summary(
            command="uq monitor",
            sets=[self.data.name, self.reference.name],
            headline=findings[0],
            details=findings[1:],
            model=f"{self.data.name}: {count(len(self.windows), 'window')}, against "
            f"{self.reference.name}, whose {usual_figures}",
            findings=findings,
            tables=[table],
            legend=[legend, _NO_GUARANTEE],
            full_legend="In brackets: 95% intervals "
            f"(resampled for the estimate, {gamma}else exact).",
            notes=[*notes, *table.null_notes()],
            warnings=super().cautions,
            runs=self._signatures(),
            gates=self.gates,
        )

    def _table(self) -> SummaryTable:
        is_long = len(self.windows) > _MOST_IN_ORDER
        order = slice(None, None, -1 if is_long else 1)
        columns = []
        for name in self.windows[0].figures:
            results = [result for result in self.table if result.metric == name][order]
            # Markdown puts the group before each title, as in "labelled rows".
            group = "labelled" if name in WITH_LABELS else "overall"
            metric = WINDOW_METRICS["rows" if name in COUNTS else name]
            columns.append(SummaryColumn(group, metric, list(map(_cell, results)), results))
        return SummaryTable(
            "window",
            [window.name for window in self.windows[order]],
            "verdict",
            [window.verdict or "null" for window in self.windows[order]],
            columns,
            needs_subnames=True,
            title="Windows, the last first" if is_long else "",
            is_long=is_long,
        )


def _cell(result: Result) -> Cell:
    if result.value is None:
        return Cell("null")
    if result.metric in COUNTS:
        return Cell(f"{result.value:,}", result.value)
    metric = WINDOW_METRICS[result.metric]
    return Cell(metric.text(result.value), result.value, metric.interval(result.low, result.high))


def results_of(name: str, windows: Sequence[Window], alarm: Alarm | None) -> Iterator[Result]:
    """The long table, in which a window is a slice."""
    promise = {"max_risk": Estimate(alarm.max_risk)} if alarm else {}
    for window in windows:
        for metric, figure in {**window.figures, **promise}.items():
            yield WindowResult(
                **vars(figure),
                task=PREDICTION,
                set=name,
                slice=window.name,
                measure="",
                metric=metric,
                verdict=window.verdict,
            )


def parse_gate(text: str) -> Gate:
    gate = Gate.parse(text, WINDOW_METRICS)
    if gate.scope:
        raise gate.refusal(f"a gate here tests the latest windows. Leave out '{gate.scope}/'.")
    return gate


def judge(report: MonitorReport, gates: Sequence[Gate], fail_on_shift: bool) -> MonitorReport:
    results = {(result.slice, result.metric): result for result in report.table}
    verdicts = [report.alarm.verdict()] if report.alarm else []
    for gate in gates:
        if gate.metric not in report.windows[-1].figures:
            raise gate.refusal(f"{gate.metric} needs {_NEEDS[gate.metric]}.")
        verdicts += [gate.verdict(results[w.name, gate.metric]) for w in report.latest(gate.metric)]
    if fail_on_shift:
        for window in report.watched():
            passed = window.verdict is not None and not window.has_shifted
            message = f"{window.name}: {window.finding()}"
            verdicts.append(Verdict("no shift", f"{window.name}/verdict", passed, None, message))
    return replace(report, gates=tuple(verdicts))
