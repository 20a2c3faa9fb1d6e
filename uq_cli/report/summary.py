"""A report for a reader: the findings, one row a distinct measure, and footnotes."""

import statistics
from collections.abc import Sequence

from uq_cli.measures.registry import ALIASES, MEASURES
from uq_cli.report.gates import MISTAKES
from uq_cli.report.record import MISCLASSIFICATION, OOD, Report, Result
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
from uq_cli.stats.metrics import METRICS, choose_metrics
from uq_cli.text import Names, count

_USUAL = {OOD: ("auroc", "fpr95"), MISCLASSIFICATION: ("auroc", "aurc")}


def ranked(report: Report) -> list[str]:
    """The distinct measures that vary, best first on the OOD sets, or else on mistakes."""
    aurocs = {(r.set, r.measure): r.value for r in report.results if r.metric == "auroc"}

    def rank(measure: str) -> tuple[int, float]:
        values = [aurocs[data.name, measure] for data in report.ood or [report.id]]
        known = [value for value in values if value is not None]
        return -len(known), -statistics.fmean(known or [0])

    return sorted((n[0] for n in report.equal if n[0] not in report.constant), key=rank)


def summarise_report(report: Report, metric: Names = None) -> Summary:
    results = {(r.set, r.metric, r.measure): r for r in report.results}
    tasks = {r.set: r.task for r in report.results}
    folded, measures = {names[0]: names for names in report.equal}, ranked(report)
    # With many sets, AUROC alone keeps the table short.
    usual = {task: metrics if len(tasks) <= 3 else metrics[:1] for task, metrics in _USUAL.items()}
    columns, findings, details, shown = [], [], [], []
    for name, task in tasks.items() if measures else ():
        title = name if task == OOD else MISTAKES
        for chosen in choose_metrics(metric) or usual[task]:
            if (name, chosen, measures[0]) in results:
                found = [results[name, chosen, measure] for measure in measures]
                best = best_of(chosen, found)
                columns.append(Column(title, METRICS[chosen], [_cell(r, best) for r in found]))
                shown += found
        finding = _finding(title, [results[name, "auroc", measure] for measure in measures])
        findings += finding
        details += finding * (len(report.ood) > (task == OOD))

    notes = null_notes(((r.measure, r) for r in shown), len(measures))
    if skipped := max((result.skipped for result in shown), default=0):
        notes.append(f"Up to {count(skipped, 'resample')} had no such metric and were skipped.")
    notes += [" = ".join(folded[measure]) for measure in measures if len(folded[measure]) > 1]
    if report.constant:
        notes.append(f"Constant, so left out: {', '.join(report.constant)}")
    cells = [cell for column in columns for cell in column.cells]
    aliases = [_alias(folded[measure]) for measure in measures]
    marked = "* The best, or cannot be told from it (paired test, Holm, 5%)."
    method = interval_method(report.id.header.groups, report.bootstrap)
    return Summary(
        headline=_headline(report, measures),
        details=details,
        model=_model(report),
        findings=findings,
        tables=[Table("", "measure", measures, "also called", aliases, columns)],
        legend=[_legend(report), marked * any(cell.mark for cell in cells)],
        brief_legend=f"± reaches the far end of the 95% interval ({method})."
        * any(cell.brief for cell in cells),
        full_legend=f"In brackets: 95% intervals ({method})." * any(c.interval for c in cells),
        notes=notes,
        caveat=report.caveat,
        signatures=[str(report.signature)],
        gates=report.gates,
    )


def interval_method(groups: int, resamples: int) -> str:
    if groups > 1:
        return "Student's t over groups"
    return f"DeLong, or {count(resamples, 'resample')}" if resamples else "DeLong"


def _alias(names: Sequence[str]) -> str:
    familiar = [alias for alias, name in ALIASES.items() if name in names]
    familiar += [name for name in names[1:] if name not in MEASURES]
    return familiar[0] if familiar else ""


def _is_like_best(result: Result) -> bool:
    return result.p_vs_best is not None and result.p_vs_best > ALPHA


def _cell(result: Result, best: float | None) -> Cell:
    value, low, high, brief = result.value, result.low, result.high, ""
    if result.std is None and value is not None and low is not None and high is not None:
        brief = f"±{METRICS[result.metric].text(max(value - low, high - value))}"
    return Cell(
        value_text(result.metric, result),
        value,
        interval_text(result.metric, result),
        brief,
        mark="*" * _is_like_best(result),
        tone="good" * (best is not None and value == best),
    )


def _finding(task: str, aurocs: list[Result]) -> list[str]:
    best = max(aurocs, key=lambda result: -1 if result.value is None else result.value)
    if best.value is None:
        return []
    others = f" (level with {count(level, 'other')})" if (level := _level(aurocs)) else ""
    return [f"Best at detecting {task}: {best.measure}, AUROC {value_text('auroc', best)}{others}"]


def _headline(report: Report, measures: list[str]) -> str:
    """`measures` are ranked."""
    sets = [data.name for data in report.ood or [report.id]]
    aurocs = [report.result(measures[0], "auroc", name) for name in sets] if measures else []
    values = [result.value for result in aurocs if result.value is not None]
    if len(values) < len(sets):
        reason = next((r.reason for r in aurocs if r.reason), "every score is constant")
        return f"No measure can be ranked: {reason}."
    task = f"mistakes on {sets[0]}" if not report.ood else sets[0]
    task = task if len(sets) == 1 else f"the {len(sets)} OOD sets"
    verb = f"is best at detecting {task}," if measures[1:] else f"detects {task}"
    mean = METRICS["auroc"].text(statistics.fmean(values))
    area = f"{'a mean' if sets[1:] else 'an'} AUROC of {mean}%"
    level = 0 if sets[1:] else _level([report.result(m, "auroc", sets[0]) for m in measures])
    doubt = f", though {count(level, 'other')} cannot be told from it" if level else ""
    return f"{measures[0]} {verb} with {area}{doubt}."


def _level(aurocs: list[Result]) -> int:
    """How many cannot be told from the best."""
    best = max(result.value or 0 for result in aurocs)
    return sum(r.value == best or _is_like_best(r) for r in aurocs) - 1


def _model(report: Report) -> str:
    quality = report.quality
    if quality["accuracy"].value is None:
        return f"{report.id.name}: {quality['accuracy'].reason}"
    ignored = f" ({count(report.ignored, 'unlabelled row')} ignored)" if report.ignored else ""
    parts = [
        f"{METRICS[name].title} {value_text(name, figure)}{'%' * (METRICS[name].most == 1)} "
        f"{interval_text(name, figure) * bool(report.bootstrap)}".rstrip()
        for name, figure in quality.items()
    ]
    return f"{report.id.name}: {', '.join(parts)}{ignored}"


def _legend(report: Report) -> str:
    groups = report.id.header.groups
    spread = f", mean ± deviation over {groups} groups" if groups > 1 else ""
    order = f"on {report.ood[0].name}" if len(report.ood) == 1 else "over the OOD sets"
    return f"In percent{spread}; best first by AUROC {order if report.ood else 'on mistakes'}."
