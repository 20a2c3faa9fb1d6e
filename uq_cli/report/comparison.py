"""The report that `uq compare` makes, and what it says to a reader."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from uq_cli.report.base import BaseReport
from uq_cli.report.decisions import decision_metrics
from uq_cli.report.regressions import counted, unit_of
from uq_cli.report.results import (
    MISCLASSIFICATION,
    NO_LABELS,
    OOD,
    PREDICTION,
    SHIFTED,
    DataSet,
    Result,
    Verdict,
    find,
)
from uq_cli.report.slice_tables import slice_change_tables
from uq_cli.report.summary import (
    AS_ENSEMBLE,
    Summary,
    SummaryTable,
    apart_from_families,
    difference_cell,
    families_legend,
    interval_method,
    pivot,
)
from uq_cli.spec import Signature, UqError
from uq_cli.stats.metrics import METRICS, SHIFT, choose_metrics
from uq_cli.text import Names, count, listed

_USUAL = {PREDICTION: ("accuracy",), OOD: ("auroc", "fpr95", SHIFT), MISCLASSIFICATION: ("auroc",)}
_BRIEF = _USUAL | {OOD: ("auroc",)}
_SHIFTED = ("accuracy", "ece")
_LEFT_OUT = ("constant_cost", "f1")  # Of the table, unless --metric asks for them.
_TONES = {"bad": "worse", "good": "better"}
_TOO_FEW_GROUPS = "there are too few groups to tell if that would last after retraining"
_LONGEST_HEADLINE = 160
_MOST_NAMED = 4  # The most differences in one clause, and the most runs with a sentence each.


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
class Comparison(BaseReport):
    """Several runs on the same samples, each tested against the first."""

    _CSV_HEADER = (
        "run,task,set,measure,metric,value,std,low,high,"
        "difference,difference_low,difference_high,p_vs_baseline,reason,signature"
    )

    runs: tuple[ComparedRun, ...]  # The baseline first.
    tested_slices: tuple[str, ...]  # Those of --by, and every class.
    margin: float

    @cached_property
    def results(self) -> tuple[Result, ...]:
        """The results on whole sets."""
        return tuple(result for result in self.table if not result.slice)

    def result(
        self, run: str, metric: str = "auroc", set: str | None = None, measure: str | None = None
    ) -> Result:
        """On the OOD `set`, or else the ID set. `measure`, by any of its names, picks one."""
        set = set or self.runs[0].id.name
        if found := find(self.results, set, measure, metric, run):
            return found
        by = f" by '{measure}'" if measure else ""
        raise UqError(f"the comparison has no {metric} of '{run}' on '{set}'{by}.")

    def value(
        self, run: str, metric: str = "auroc", set: str | None = None, measure: str | None = None
    ) -> float | None:
        """The value of that `result`."""
        return self.result(run, metric, set, measure).value

    @cached_property
    def _verdicts(self) -> dict[str, Verdict]:
        return {verdict.subject: verdict for verdict in self.gates}

    def _signatures(self) -> Mapping[str, Signature]:
        return {run.name: run.signature for run in self.runs}

    def _json_fields(self) -> dict[str, Any]:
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
            **self._results_fields(self.results),
        } | ({"margin": self.margin} if self.gates else {})

    def summary(self, metric: Names = None) -> Summary:
        """One row per run and pair of measures, and further tables of the differences."""
        base, tables = self.runs[0], self._tables(choose_metrics(metric, tuple(METRICS)))
        main = tables[0]
        groups = sorted({run.id.header.groups for run in self.runs})
        methods = dict.fromkeys(interval_method(number, self.bootstrap) for number in groups)
        exact = "; exact for a slice's rates" if self.slices and groups == [1] else ""
        if groups == [1] and decision_metrics(base.id.header):
            methods, exact = {"each by its own method": None}, ""
        spread = "; ± is the deviation over groups" if groups[-1] > 1 else ""
        legend = [f"Shares are in percent{spread}.", *families_legend(self.families)]
        if any(column.metric is METRICS[SHIFT] for column in main.columns):
            legend.append("shift is the mean score on that set minus the mean on the ID set.")
        if any(", " in score for score in main.subnames):
            legend.append("Of two scores, the first detects OOD data and the second mistakes.")
        if base.id.header.reported_costs:
            constant = self.result(base.name, "constant_cost").text()
            legend.append("cost is per row, and is tested in place of accuracy.")
            legend.append(f"The best constant decision costs {constant}.")
        notes = [n for r in self.runs for data in (r.id, *r.ood) for n in data.failed_notes(r.name)]
        notes += [n for run in self.runs for n in run.id.temperature_notes(run.name)]
        findings = [_finding(self, run.name) for run in self.runs[1:]]
        headline = _headline(self, findings)
        shown = {result.slice for result in self.slices}
        if shown and not shown.issuperset(self.tested_slices):
            legend.append("Every class was tested. --by class also shows those that do not differ.")
        model = f"{len(self.runs)} runs on {base.id.name}; the baseline is {base.name}"
        if joined := [run.name for run in self.runs if run.id.files > 1]:
            model += f". The files of {listed(joined, 4, quote='')} {AS_ENSEMBLE}"
        return Summary(
            command="uq compare",
            sets=[data.name for data in (base.id, *base.ood)],
            headline=headline,
            details=[finding for finding in findings if f"{finding}." != headline],
            model=model,
            findings=findings if len(findings) <= _MOST_NAMED else _brief_findings(self),
            tables=tables,
            legend=legend,
            full_legend=f"In brackets: 95% intervals ({'; '.join(methods)}{exact}).",
            notes=notes + main.null_notes() + _uncompared_notes(self),
            warnings=self.cautions,
            runs=self._signatures(),
            gates=self.gates,
            margin=self.margin if self.gates else None,
        )

    def _tables(self, chosen: list[str]) -> list[SummaryTable]:
        base, families = self.runs[0], self.families
        usual = _BRIEF if families else _USUAL  # AUROC alone keeps a paper's table narrow.
        metrics: dict[str, Sequence[str]] = {t: chosen or shown for t, shown in usual.items()}
        leading = tuple(m for m in decision_metrics(base.id.header) if m not in _LEFT_OUT)
        metrics[PREDICTION] = chosen or leading + base.id.with_macro_f1(usual[PREDICTION])
        if self.result(base.name, "accuracy").reason == NO_LABELS:
            metrics[PREDICTION] = chosen
        pairs = [(r.name, pair) for r in self.runs for pair in r.measures or [MeasurePair("", "")]]
        names, whole = [name for name, _ in pairs], [self._row(*each) for each in pairs]
        scores = [", ".join(dict.fromkeys(r.measure for r in row if r.measure)) for row in whole]
        rows, each_set = apart_from_families(whole, families)
        columns = pivot(rows, metrics, has_best=True)
        main = SummaryTable("run", names, "score", scores, columns, needs_subnames=any(scores))
        tables = [main]
        if columns := pivot(each_set, metrics, has_best=True):
            tables.append(replace(main, columns=columns, title="Each set", is_detail=True))
        tested = tuple(metric for metric in leading if metric in ("cost", "roc_auc"))
        under_shift = chosen or tested + base.id.with_macro_f1(_SHIFTED)
        if columns := pivot(rows, {SHIFTED: under_shift}, has_best=True):
            tables.append(replace(main, columns=columns, title="Under shift"))

        others = slice(max(1, len(base.measures)), None)
        compared = {task: [m for m in shown if m != SHIFT] for task, shown in metrics.items()}
        compared[SHIFTED] = chosen or [*tested, "accuracy"]
        if changes := pivot(rows[others], compared, difference_cell):
            title = f"Difference from {base.name}, with its 95% interval"
            shown = replace(main, names=names[others], subnames=scores[others])
            tables.append(replace(shown, columns=changes, title=title, is_detail=bool(families)))
        return tables + slice_change_tables(self.slices, base.name)

    def _row(self, run: str, pair: MeasurePair) -> list[Result]:
        measures = {OOD: pair.for_ood, MISCLASSIFICATION: pair.for_mistakes}
        return [r for r in self.results if r.run == run and r.measure == measures.get(r.task, "")]


def _uncompared_notes(comparison: Comparison) -> list[str]:
    """Why differences are null, where no null value explains it."""
    explained = {result.reason for result in comparison.results}
    reasons = dict.fromkeys(r.difference.reason for r in comparison.results if r.difference)
    return [f"null: {reason}" for reason in reasons if reason and reason not in explained]


def _headline(comparison: Comparison, findings: list[str]) -> str:
    if len(findings) == 1 and len(findings[0]) <= _LONGEST_HEADLINE:
        return f"{findings[0]}."
    base, clauses = comparison.runs[0].name, []
    for tone, word in _TONES.items():
        found = [result.run for result in comparison.table if result.tone() == tone]
        if runs := list(dict.fromkeys(found)):
            who = " and ".join(runs) if len(runs) <= 2 else f"{len(runs)} of {len(findings)} runs"
            verb = "is" if len(runs) == 1 else "are"
            clauses.append(f"{who} {verb} {word} than {base} in {count(len(found), 'test')}")
    if not clauses and any(result.needs_groups for result in comparison.results):
        return f"Some runs differ from {base} on these rows, but {_TOO_FEW_GROUPS}."
    return f"{'; '.join(clauses) or f'No test tells another run from {base}'}."


def _brief_findings(comparison: Comparison) -> list[str]:
    """The runs, listed under each verdict that a test gave them."""
    base, tested = comparison.runs[0].name, [r for r in comparison.table if r.difference]
    verdicts = {
        f"{word.capitalize()} than {base} in a test": [r.run for r in tested if r.tone() == tone]
        for tone, word in _TONES.items()
    }
    told = {run for runs in verdicts.values() for run in runs}
    unsure = [r.run for r in tested if r.needs_groups and r.run not in told]
    told.update(unsure)
    verdicts["Different on these rows, but with too few groups to tell"] = unsure
    verdicts[f"Not told from {base}"] = [r.run for r in tested if r.run not in told]
    return [f"{text}: {', '.join(dict.fromkeys(runs))}" for text, runs in verdicts.items() if runs]


def _finding(comparison: Comparison, run: str) -> str:
    base = comparison.runs[0].name
    tested = [r for r in comparison.table if r.run == run and r.is_tested]
    clauses: list[str] = []
    for tone, word in _TONES.items():
        if found := [result for result in tested if result.tone() == tone]:
            than = "" if clauses else f" than {base}"
            clauses.append(f"{word}{than} in {_listed(comparison, found)}")
    text = f"{run} is {', but '.join(clauses)}" if clauses else ""
    if unsure := [result for result in tested if result.needs_groups]:
        start = f"{text}. It also differs" if text else f"{run} differs from {base}"
        return f"{start} in {_listed(comparison, unsure)}, but {_TOO_FEW_GROUPS}"
    if text:
        return text
    tested = [result for result in tested if not result.slice]
    untested = any(not r.difference or r.difference.low is None for r in tested if r.measure)
    if untested or all(r.value is None for r in tested):
        return f"{run} cannot be fully tested against {base}"
    names = [*dict.fromkeys(_name(comparison, r) for r in tested if r.value is not None)]
    names = names if len(names) <= _MOST_NAMED else [count(len(names), "test") + " on whole sets"]
    what = ", ".join([*names, *counted(comparison.tested_slices)])
    return f"{run} cannot be told from {base} in what was tested: {what}"


def _listed(comparison: Comparison, results: list[Result]) -> str:
    parts = [_describe(comparison, result) for result in results]
    return " and ".join(parts) if len(parts) <= _MOST_NAMED else listed(parts, 3, quote="")


def _name(comparison: Comparison, result: Result) -> str:
    what = result.about.title
    if result.task != PREDICTION or result.slice:
        what += f" on {result.slice or result.title()}"
    if result.measure and len(comparison.runs[0].measures) > 1:
        what += f" by {result.measure}"
    return what


def _describe(comparison: Comparison, result: Result) -> str:
    """A difference, and for a loss what its gate made of it."""
    change, remark = difference_cell(result), ""
    verdict = comparison._verdicts.get(result.subject())
    if verdict and change.value and change.value < 0 < result.about.better:
        if verdict.passed:
            remark = ", within the margin"
        elif verdict.inconclusive:
            remark = ", not significantly past the margin"
    return f"{_name(comparison, result)} ({change.text} {unit_of(result)}{remark})"
