"""The record that `uq monitor` gives: one verdict and a few rates per window, and the alarm."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from uq_cli.report.base import BaseReport
from uq_cli.report.gates import Gate
from uq_cli.report.results import PREDICTION, DataSet, Result, Verdict
from uq_cli.report.summary import Cell, Summary, SummaryColumn, SummaryTable
from uq_cli.spec import Signature, UqError
from uq_cli.stats.inference import Estimate
from uq_cli.stats.metrics import WINDOW_METRICS
from uq_cli.stats.shift import CLASS_MIX, INPUTS, STEADY
from uq_cli.text import Names, count, listed

COUNTS = ("rows", "labelled")
_NEEDS = {"accepted": "--policy", "labelled": "--labels", "accuracy": "--labels"}
_MOST_IN_ORDER = 15  # A table of more windows starts with the last.
_NO_GUARANTEE = (
    "estimate: the accuracy, guessed from confidence alone. It has no guarantee, least of all "
    "where the verdict is inputs."
)


@dataclass(frozen=True)
class Window:
    name: str
    verdict: str | None  # steady, class_mix or inputs. None if the window is too small to judge.
    figures: Mapping[str, Estimate]  # By the names in `WINDOW_METRICS`.
    grew: tuple[str, ...] = ()  # For class_mix, the classes whose shares changed most.
    shrank: tuple[str, ...] = ()

    def finding(self) -> str:
        if self.verdict is None:
            return f"not judged: {self.figures['estimated_accuracy'].reason}"
        if self.verdict == CLASS_MIX:
            more, fewer = (listed(names, quote="") for names in (self.grew, self.shrank))
            return f"the mix of classes changed: more {more}; fewer {fewer}"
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
        return found | ({"grew": self.grew, "shrank": self.shrank} if self.grew else {})


@dataclass(frozen=True)
class Alarm:
    max_risk: float
    rows: int  # The accepted rows with a label.
    window: str | None = None  # That of the row at which it was raised.
    row: int | None = None  # That row's number among `rows`, from 1.

    @property
    def raised(self) -> bool:
        return self.row is not None

    def verdict(self) -> Verdict:
        promise, seen = f"{100 * self.max_risk:g}%", count(self.rows, "labelled, accepted row")
        message = f"no sign in {seen} that the risk is above {promise}"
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
    reference_accuracy: float
    windows: tuple[Window, ...]
    alarm: Alarm | None  # It needs labels, and a policy with a risk.

    def value(self, metric: str, window: str | None = None) -> float | None:
        """A figure of one window, by default the last."""
        found = [each for each in self.windows if window in (None, each.name)]
        if not found or metric not in found[-1].figures:
            raise UqError(f"the report has no {metric} in '{window or self.windows[-1].name}'.")
        return found[-1].figures[metric].value

    def _signatures(self) -> Mapping[str, Signature]:
        return {"": self.signature, "reference": self.reference_signature}

    def _json_fields(self) -> dict[str, Any]:
        reference = {
            "accuracy": self.reference_accuracy,
            "signature": str(self.reference_signature),
        }
        return {
            "signature": str(self.signature),
            "data": self.data.to_dict(),
            "reference": self.reference.to_dict() | reference,
            "windows": [window.to_dict() for window in self.windows],
            "alarm": self.alarm and {"raised": self.alarm.raised} | vars(self.alarm),
        }

    def summary(self, metric: Names = None) -> Summary:
        last, shifted = self.windows[-1], [w for w in self.windows[:-1] if w.verdict == INPUTS]
        findings = [f"{last.name}: {last.finding()}."]
        if self.alarm and self.alarm.raised:
            findings.insert(0, f"Alarm: {self.alarm.verdict().message}.")
        notes = [f"{w.name}: {w.finding()}." for w in self.windows[:-1] if w.grew][-3:]
        if shifted and last.verdict == STEADY:
            notes.append(f"The inputs were last found to differ in {shifted[-1].name}.")
        table = self._table()
        return Summary(
            command="uq monitor",
            sets=[self.data.name, self.reference.name],
            headline=findings[0],
            details=findings[1:],
            model=f"{self.data.name}: {count(len(self.windows), 'window')}, against "
            f"{self.reference.name}, whose accuracy is {self.reference_accuracy:.2%}",
            findings=findings,
            tables=[table],
            legend=["Rates are in percent.", _NO_GUARANTEE],
            full_legend="In brackets: 95% intervals (resampled for the estimate, else exact).",
            notes=[*notes, *table.null_notes()],
            caveat="",
            warnings=self.cautions,
            runs=self._signatures(),
            gates=self.gates,
        )

    def _table(self) -> SummaryTable:
        is_long = len(self.windows) > _MOST_IN_ORDER
        order = slice(None, None, -1 if is_long else 1)
        columns = []
        for name in self.windows[0].figures:
            results = [result for result in self.table if result.metric == name][order]
            task = "with labels" if name in ("labelled", "accuracy", "risk") else "all rows"
            columns.append(
                SummaryColumn(task, WINDOW_METRICS[name], list(map(_cell, results)), results)
            )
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
        raise gate.refusal(f"a gate here tests the last window. Leave out '{gate.scope}/'.")
    return gate


def judge(report: MonitorReport, gates: Sequence[Gate], fail_on_shift: bool) -> MonitorReport:
    last = report.windows[-1]
    results = {result.metric: result for result in report.table if result.slice == last.name}
    verdicts = [report.alarm.verdict()] if report.alarm else []
    for gate in gates:
        if gate.metric not in results:
            needs = _NEEDS.get(gate.metric, "--policy and --labels")
            raise gate.refusal(f"{gate.metric} needs {needs}.")
        verdicts.append(gate.verdict(results[gate.metric]))
    if fail_on_shift:
        passed, message = last.verdict in (STEADY, CLASS_MIX), f"{last.name}: {last.finding()}"
        verdicts.append(Verdict("no shift", f"{last.name}/verdict", passed, None, message))
    return replace(report, gates=tuple(verdicts))
