"""A comparison for a reader: what changed, one row a run, and the differences."""

from uq_cli.report.comparison import Comparison, RunResult
from uq_cli.report.gates import MISTAKES
from uq_cli.report.record import MISCLASSIFICATION, OOD, PREDICTION
from uq_cli.report.summary import interval_method
from uq_cli.report.tables import (
    Cell,
    Column,
    Summary,
    Table,
    best_of,
    interval_text,
    null_notes,
    value_text,
)
from uq_cli.stats.inference import ALPHA
from uq_cli.stats.metrics import METRICS, SHIFT, choose_metrics
from uq_cli.text import Names

_USUAL = {PREDICTION: ("accuracy",), OOD: ("auroc", "fpr95", SHIFT), MISCLASSIFICATION: ("auroc",)}
_LONGEST_HEADLINE = 160


def summarise_comparison(comparison: Comparison, metric: Names = None) -> Summary:
    base, chosen = comparison.runs[0], choose_metrics(metric, tuple(METRICS))
    results = {(r.run, r.task, r.set, r.measure, r.metric): r for r in comparison.results}
    tasks = dict.fromkeys((r.task, r.set) for r in comparison.results)
    labelled = (MISCLASSIFICATION, base.id.name) in tasks
    rows = [(run.name, pair) for run in comparison.runs for pair in run.measures]
    others = len(base.measures)  # The first row that is not the baseline's.
    columns, changes, shown = [], [], []
    for task, set in tasks:
        title = MISTAKES if task == MISCLASSIFICATION else set
        place = {OOD: 0, MISCLASSIFICATION: 1}.get(task)
        for name in chosen or _USUAL[task] * (labelled or task == OOD):
            keys = [(run, task, set, "" if place is None else p[place], name) for run, p in rows]
            if keys[0] not in results:
                continue
            found = [results[key] for key in keys]
            best = best_of(name, found)
            columns.append(Column(title, METRICS[name], [_cell(r, best) for r in found]))
            if name != SHIFT:
                changes.append(Column(title, METRICS[name], list(map(_change, found[others:]))))
            shown += found

    names = [name for name, _ in rows]
    scores = [", ".join(dict.fromkeys(pair[not base.ood : 1 + labelled])) for _, pair in rows]
    groups = sorted({run.id.header.groups for run in comparison.runs})
    methods = dict.fromkeys(interval_method(g, comparison.bootstrap) for g in groups)
    versus = f"Difference from {base.name}, with its 95% interval"
    findings = [_finding(comparison, run.name) for run in comparison.runs[1:]]
    return Summary(
        headline=(headline := _headline(comparison)),
        details=[finding for finding in findings if f"{finding}." != headline],
        model=f"{len(comparison.runs)} runs on {base.id.name}; the baseline is {base.name}",
        findings=findings,
        tables=[
            Table("", "run", names, "score", scores, columns),
            Table(versus, "run", names[others:], "score", scores[others:], changes),
        ][: 1 + bool(changes)],
        legend=[
            "Shares are in percent"
            + ("; ± is the deviation over groups." if groups[-1] > 1 else "."),
            "shift is the mean score on that set less the mean on the ID set."
            * any(result.metric == SHIFT for result in shown),
            "Of two scores, the first detects OOD data and the second mistakes."
            * any(", " in score for score in scores),
        ],
        brief_legend="",
        full_legend=f"In brackets: 95% intervals ({'; '.join(methods)}).",
        notes=null_notes(((r.run, r) for r in shown), len(comparison.runs)),
        caveat=comparison.caveat,
        signatures=[f"{run.name}: {run.signature}" for run in comparison.runs],
        gates=comparison.gates,
    )


def _cell(result: RunResult, best: float | None) -> Cell:
    text, interval = value_text(result.metric, result), interval_text(result.metric, result)
    return Cell(text, result.value, interval, tone="good" * (result.value == best is not None))


def tone_of(result: RunResult) -> str:
    """For a tested difference that is real. Without any variance, every difference is."""
    change, p = result.difference, result.p_vs_baseline
    if not change or not change.value or not result.is_tested:
        return ""
    is_real = change.low == change.value if p is None else p <= ALPHA
    return ("good" if change.value > 0 else "bad") * is_real


def _change(result: RunResult) -> Cell:
    change = result.difference
    if not change or change.value is None:
        return Cell("null")
    interval = interval_text(result.metric, change, "+")
    text = METRICS[result.metric].text(change.value, "+")
    return Cell(text, change.value, interval, f" {interval}".rstrip(), tone=tone_of(result))


def _headline(comparison: Comparison) -> str:
    base, *others = (run.name for run in comparison.runs)
    if len(others) == 1 and len(finding := _finding(comparison, others[0])) <= _LONGEST_HEADLINE:
        return f"{finding}."
    clauses = []
    for tone, word in (("bad", "worse"), ("good", "better")):
        runs = list(dict.fromkeys(r.run for r in comparison.results if tone_of(r) == tone))
        who = " and ".join(runs) if len(runs) <= 2 else f"{len(runs)} of {len(others)} runs"
        verb = "is" if len(runs) == 1 else "are"
        clauses += [f"{who} {verb} {word} than {base} in at least one test"] if runs else []
    return f"{'; '.join(clauses) or f'No test tells another run from {base}'}."


def _finding(comparison: Comparison, run: str) -> str:
    base = comparison.runs[0]
    tested = [r for r in comparison.results if r.run == run and r.is_tested]
    clauses: list[str] = []
    for tone, word in (("bad", "worse"), ("good", "better")):
        parts = [
            (f"AUROC on {r.set}" if r.measure else "accuracy")
            + (f" by {r.measure}" if r.measure and base.measures[1:] else "")
            + f" ({_change(r).text} points)"
            for r in tested
            if tone_of(r) == tone
        ]
        than = "" if clauses else f" than {base.name}"
        clauses += [f"{word}{than} in {' and '.join(parts)}"] if parts else []
    if clauses:
        return f"{run} is {', but '.join(clauses)}"
    if any(not r.difference or r.difference.low is None for r in tested if r.measure) or all(
        r.value is None for r in tested
    ):
        return f"{run} cannot be fully tested against {base.name}"
    return f"{run} cannot be told from {base.name}"
