"""The record that `uq compare` makes, and what it says to a reader."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from uq_cli.report.base import Record
from uq_cli.report.results import MISCLASSIFICATION, OOD, PREDICTION, DataSet, Result, find
from uq_cli.report.summary import Cell, Summary, Table, interval_method, pivot, value_cell
from uq_cli.spec import Signature, UqError
from uq_cli.stats.metrics import METRICS, SHIFT, choose_metrics
from uq_cli.text import Names

_USUAL = {PREDICTION: ("accuracy",), OOD: ("auroc", "fpr95", SHIFT), MISCLASSIFICATION: ("auroc",)}
_TONES = {"bad": "worse", "good": "better"}
_LONGEST_HEADLINE = 160


class MeasurePair(NamedTuple):
    """The measures in one row of a comparison's table."""

    for_ood: str
    for_mistakes: str


@dataclass(frozen=True)
class ComparedRun:
    name: str
    signature: Signature
    id: DataSet
    ood: tuple[DataSet, ...]
    measures: tuple[MeasurePair, ...]


@dataclass(frozen=True, repr=False, kw_only=True)
class Comparison(Record):
    """Several runs on the same samples, each tested against the first."""

    _CSV_HEADER = (
        "run,task,set,measure,metric,value,std,low,high,"
        "difference,difference_low,difference_high,p_vs_baseline,reason,signature"
    )

    runs: tuple[ComparedRun, ...]  # The baseline first.
    margin: float

    @property
    def results(self) -> tuple[Result, ...]:
        return self.table

    def result(
        self, run: str, metric: str = "auroc", set: str | None = None, measure: str | None = None
    ) -> Result:
        """On the OOD `set`, or else the ID set. `measure`, by any of its names, picks one."""
        set = set or self.runs[0].id.name
        if found := find(self.table, set, measure, metric, run):
            return found
        by = f" by '{measure}'" if measure else ""
        raise UqError(f"the comparison has no {metric} of '{run}' on '{set}'{by}.")

    def value(
        self, run: str, metric: str = "auroc", set: str | None = None, measure: str | None = None
    ) -> float | None:
        """The value of that `result`."""
        return self.result(run, metric, set, measure).value

    def _signatures(self) -> Mapping[str, Signature]:
        return {run.name: run.signature for run in self.runs}

    def _json_fields(self) -> dict[str, Any]:
        grouped = any(run.id.header.grouped for run in self.runs)
        return {
            "baseline": self.runs[0].name,
            "runs": [
                {
                    "name": run.name,
                    "signature": str(run.signature),
                    "id": run.id.to_dict(),
                    "ood": [data.to_dict() for data in run.ood],
                }
                for run in self.runs
            ],
            "results": [{"run": r.run} | r.to_dict(grouped) for r in self.table],
        } | ({"margin": self.margin} if self.gates else {})

    def summary(self, metric: Names = None) -> Summary:
        """One row per run and pair of measures, and a second table of the differences."""
        base, chosen = self.runs[0], choose_metrics(metric, tuple(METRICS))
        metrics: dict[str, Sequence[str]] = {t: chosen or usual for t, usual in _USUAL.items()}
        if not any(result.task == MISCLASSIFICATION for result in self.table):  # No labels.
            metrics[PREDICTION] = chosen
        pairs = [(run.name, pair) for run in self.runs for pair in run.measures]
        names, rows = [name for name, _ in pairs], [self._row(*each) for each in pairs]
        scores = [", ".join(dict.fromkeys(r.measure for r in row if r.measure)) for row in rows]
        columns = pivot(rows, metrics, value_cell)
        tables = [Table("run", names, "score", scores, columns, needs_subnames=True)]

        others = slice(len(base.measures), None)
        compared = {task: [m for m in shown if m != SHIFT] for task, shown in metrics.items()}
        if changes := pivot(rows[others], compared, _difference_cell):
            title = f"Difference from {base.name}, with its 95% interval"
            tables.append(
                Table("run", names[others], "score", scores[others], changes, True, title)
            )

        groups = sorted({run.id.header.groups for run in self.runs})
        methods = dict.fromkeys(interval_method(number, self.bootstrap) for number in groups)
        spread = "; ± is the deviation over groups" if groups[-1] > 1 else ""
        legend = [f"Shares are in percent{spread}."]
        if any(column.metric is METRICS[SHIFT] for column in columns):
            legend.append("shift is the mean score on that set minus the mean on the ID set.")
        if any(", " in score for score in scores):
            legend.append("Of two scores, the first detects OOD data and the second mistakes.")
        findings = [_finding(self, run.name) for run in self.runs[1:]]
        headline = _headline(self, findings)
        return Summary(
            command="uq compare",
            sets=[data.name for data in (base.id, *base.ood)],
            headline=headline,
            details=[finding for finding in findings if f"{finding}." != headline],
            model=f"{len(self.runs)} runs on {base.id.name}; the baseline is {base.name}",
            findings=findings,
            tables=tables,
            legend=legend,
            full_legend=f"In brackets: 95% intervals ({'; '.join(methods)}).",
            notes=tables[0].null_notes() + _uncompared_notes(self),
            caveat=self.caveat,
            runs=self._signatures(),
            gates=self.gates,
            margin=self.margin if self.gates else None,
        )

    def _row(self, run: str, pair: MeasurePair) -> list[Result]:
        measures = {PREDICTION: "", OOD: pair.for_ood, MISCLASSIFICATION: pair.for_mistakes}
        return [r for r in self.table if r.run == run and r.measure == measures[r.task]]


def _difference_cell(result: Result, _is_best: bool = False) -> Cell:
    change = result.difference
    if not change or change.value is None:
        return Cell("null")
    interval = METRICS[result.metric].interval(change.low, change.high, "+")
    text = METRICS[result.metric].text(change.value, "+")
    return Cell(text, change.value, interval, f" {interval}".rstrip(), tone=result.tone())


def _uncompared_notes(comparison: Comparison) -> list[str]:
    """Why differences are null, where no null value explains it."""
    explained = {result.reason for result in comparison.table}
    reasons = dict.fromkeys(r.difference.reason for r in comparison.table if r.difference)
    return [f"null: {reason}" for reason in reasons if reason and reason not in explained]


def _headline(comparison: Comparison, findings: list[str]) -> str:
    if len(findings) == 1 and len(findings[0]) <= _LONGEST_HEADLINE:
        return f"{findings[0]}."
    base, clauses = comparison.runs[0].name, []
    for tone, word in _TONES.items():
        if runs := list(dict.fromkeys(r.run for r in comparison.table if r.tone() == tone)):
            who = " and ".join(runs) if len(runs) <= 2 else f"{len(runs)} of {len(findings)} runs"
            verb = "is" if len(runs) == 1 else "are"
            clauses.append(f"{who} {verb} {word} than {base} in at least one test")
    return f"{'; '.join(clauses) or f'No test tells another run from {base}'}."


def _finding(comparison: Comparison, run: str) -> str:
    base = comparison.runs[0].name
    tested = [r for r in comparison.table if r.run == run and r.is_tested]
    clauses: list[str] = []
    for tone, word in _TONES.items():
        if parts := [_describe(comparison, r) for r in tested if r.tone() == tone]:
            than = "" if clauses else f" than {base}"
            clauses.append(f"{word}{than} in {' and '.join(parts)}")
    if clauses:
        return f"{run} is {', but '.join(clauses)}"
    untested = any(not r.difference or r.difference.low is None for r in tested if r.measure)
    if untested or all(r.value is None for r in tested):
        return f"{run} cannot be fully tested against {base}"
    return f"{run} cannot be told from {base}"


def _describe(comparison: Comparison, result: Result) -> str:
    """A significant difference, and why its gate passed if it is a loss."""
    what = f"AUROC on {result.title()}" if result.measure else "accuracy"
    if result.measure and len(comparison.runs[0].measures) > 1:
        what += f" by {result.measure}"
    change, remark = _difference_cell(result), ""
    passed = any(v.passed and v.subject == result.subject() for v in comparison.gates)
    if passed and change.value and change.value < 0:
        within = change.value >= -comparison.margin
        remark = ", within the margin" if within else ", not significantly past the margin"
    return f"{what} ({change.text} points{remark})"
