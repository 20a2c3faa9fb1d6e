"""The record that `uq eval` makes, and what it says to a reader."""

import re
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from uq_cli.measures.registry import ALIASES, MEASURES
from uq_cli.report.base import Record
from uq_cli.report.results import MISCLASSIFICATION, OOD, PREDICTION, DataSet, Result, find
from uq_cli.report.summary import Cell, Summary, Table, interval_method, pivot, value_cell
from uq_cli.spec import Signature, UqError
from uq_cli.stats.inference import ALPHA
from uq_cli.stats.metrics import METRICS, choose_metrics
from uq_cli.text import Names, count

_USUAL = {OOD: ("auroc", "fpr95"), MISCLASSIFICATION: ("auroc", "aurc")}
_AUROC = {OOD: ("auroc",), MISCLASSIFICATION: ("auroc",)}
# For a single network, all the measures that match a pattern are one well-known score.
_COMMON_NAMES = {
    "entropy": r"log_(bayes|total)_\d+",
    "msp": r"zero_one_(bayes|total)_\d+",
    "energy": "energy_of_mean|mean_energy",
}


@dataclass(frozen=True, repr=False, kw_only=True)
class Report(Record):
    """How well each measure of one model detects mistakes and OOD data."""

    _CSV_HEADER = "task,set,measure,metric,value,std,low,high,p_vs_best,reason,signature"

    signature: Signature
    id: DataSet
    ood: tuple[DataSet, ...]
    ignored: int  # The number of ID rows without a label.
    equal: tuple[tuple[str, ...], ...]  # The measures, in groups whose scores are the same.
    constant: tuple[str, ...]  # The measures that gave every row the same score.

    @cached_property
    def results(self) -> tuple[Result, ...]:
        """The detection metrics of every measure."""
        return tuple(result for result in self.table if result.task != PREDICTION)

    @cached_property
    def quality(self) -> Mapping[str, Result]:
        """The model's accuracy, nll, brier and ece."""
        return {result.metric: result for result in self.table if result.task == PREDICTION}

    def result(self, measure: str, metric: str = "auroc", set: str | None = None) -> Result:
        """How well `measure`, by any of its names, detects the OOD `set`, or else mistakes."""
        set = set or self.id.name
        if measure and (found := find(self.results, set, measure, metric)):
            return found
        raise UqError(f"the report has no {metric} of '{measure}' on '{set}'.")

    def value(self, measure: str, metric: str = "auroc", set: str | None = None) -> float | None:
        """The value of that `result`."""
        return self.result(measure, metric, set).value

    def _signatures(self) -> Mapping[str, Signature]:
        return {"": self.signature}

    def _json_fields(self) -> dict[str, Any]:
        grouped = self.id.header.grouped
        model = self.id.to_dict() | {"ignored": self.ignored}
        for metric, result in self.quality.items():
            model |= result.to_fields(std=grouped, interval=False, prefix=metric)
        return {
            "signature": str(self.signature),
            "id": model,
            "ood": [data.to_dict() for data in self.ood],
            "results": [result.to_dict(grouped) for result in self.results],
        }

    def summary(self, metric: Names = None) -> Summary:
        """One row per distinct measure, the best first."""
        equal, constant = _shown_names(self)
        ranked = _ranked(self, list(equal))
        names = [equal[measure][0] for measure in ranked]
        rows = [[r for r in self.results if r.measure == measure] for measure in ranked]
        tasks = list(dict.fromkeys(result.title() for result in self.results))
        # With many sets, AUROC alone keeps the table short.
        usual = _USUAL if len(tasks) <= 3 else _AUROC
        columns = pivot(rows, {t: choose_metrics(metric) or usual[t] for t in usual}, _cell)
        aliases = [_alias(equal[measure]) for measure in ranked]
        table = Table("measure", names, "also called", aliases, columns)

        aurocs = [c.results for c in pivot(rows, _AUROC, _cell)]
        findings = {column[0].title(): _finding(names, column) for column in aurocs}
        ranked_by = tasks[: len(self.ood) or 1]  # The OOD sets, or else mistakes.

        notes = table.null_notes()
        if skipped := max((r.skipped for column in columns for r in column.results), default=0):
            notes.append(f"Up to {count(skipped, 'resample')} had no such metric and were skipped.")
        notes += [" = ".join(equal[measure]) for measure in ranked if len(equal[measure]) > 1]
        cells = [cell for column in columns for cell in column.cells]
        legend = [_legend(self.id.header.groups, ranked_by)]
        if any(cell.mark for cell in cells):
            legend.append("* The best, or cannot be told from it (paired test, Holm, 5%).")
        method = interval_method(self.id.header.groups, self.bootstrap)
        brief = f"± reaches the far end of the 95% interval ({method})."
        full = f"In brackets: 95% intervals ({method})."
        return Summary(
            command="uq eval",
            sets=[data.name for data in (self.id, *self.ood)],
            headline=_headline(names, aurocs[: len(ranked_by)]),
            details=[text for name, text in findings.items() if text and [name] != ranked_by],
            model=_model_line(self),
            findings=[text for text in findings.values() if text],
            tables=[table],
            legend=legend,
            brief_legend=brief if any(cell.brief for cell in cells) else "",
            full_legend=full if any(cell.interval for cell in cells) else "",
            notes=notes + constant,
            caveat=self.caveat,
            runs=self._signatures(),
            gates=self.gates,
            measures=dict(zip(ranked, names, strict=True)),
        )


def _shown_names(report: Report) -> tuple[dict[str, Sequence[str]], list[str]]:
    """The names to show for each distinct measure that varies, and notes on the constant ones.

    A single network has few distinct risks, so they are shown by their common names, once each.
    """
    equal: dict[str, Sequence[str]] = {n[0]: n for n in report.equal if n[0] not in report.constant}
    header, constant, notes = report.id.header, list(report.constant), []
    if header.members == 1 and not header.is_dirichlet:
        measures = {r.measure: MEASURES[r.definition] for r in report.results if r.definition}
        risks = {name for name, measure in measures.items() if measure.rule and name in MEASURES}

        def common(names: Sequence[str]) -> list[str]:
            found = [_common_name(name) if name in measures else name for name in names]
            return list(dict.fromkeys(found[:1] + [n for n in found[1:] if n not in risks]))

        # Where rounding keeps two forms of one score apart, the first stands for both.
        firsts = {common(names)[0]: first for first, names in reversed(equal.items())}.values()
        equal = {first: common(names) for first, names in equal.items() if first in firsts}
        zero = [
            name for name in constant if name in measures and measures[name].is_constant(header)
        ]
        constant = common([name for name in constant if name not in zero])
        if asked := [name for name in zero if name not in risks or not equal]:
            notes.append(f"Left out, since it needs two or more members: {', '.join(asked)}")
    if constant:
        notes.append(f"Constant, so left out: {', '.join(constant)}")
    return equal, notes


def _common_name(name: str) -> str:
    return next((c for c, pattern in _COMMON_NAMES.items() if re.fullmatch(pattern, name)), name)


def _ranked(report: Report, measures: list[str]) -> list[str]:
    """Best first by mean AUROC on the OOD sets, or else on mistakes."""
    aurocs = {(r.set, r.measure): r.value for r in report.results if r.metric == "auroc"}

    def rank(measure: str) -> tuple[int, float]:
        values = [aurocs[data.name, measure] for data in report.ood or [report.id]]
        known = [value for value in values if value is not None]
        return -len(known), -statistics.fmean(known or [0])

    return sorted(measures, key=rank)


def _alias(names: Sequence[str]) -> str:
    familiar = [alias for alias, name in ALIASES.items() if name in names]
    familiar += [name for name in names[1:] if name not in MEASURES]
    return familiar[0] if familiar else ""


def _is_like_best(result: Result) -> bool:
    return result.p_vs_best is not None and result.p_vs_best > ALPHA


def _count_like_best(aurocs: list[Result]) -> int:
    """How many other measures cannot be told from the best."""
    best = max(result.value or 0 for result in aurocs)
    return sum(r.value == best or _is_like_best(r) for r in aurocs) - 1


def _cell(result: Result, is_best: bool) -> Cell:
    value, low, high, brief = result.value, result.low, result.high, ""
    if result.std is None and value is not None and low is not None and high is not None:
        brief = f"±{METRICS[result.metric].text(max(value - low, high - value))}"
    mark = "*" if _is_like_best(result) else ""
    return replace(value_cell(result, is_best), brief=brief, mark=mark)


def _finding(names: list[str], aurocs: list[Result]) -> str:
    """Which measure is best at one task, if any has an AUROC."""
    best = max(aurocs, key=lambda result: -1 if result.value is None else result.value)
    if best.value is None:
        return ""
    name, task = names[aurocs.index(best)], best.title()
    others = f" (level with {count(level, 'other')})" if (level := _count_like_best(aurocs)) else ""
    return f"Best at detecting {task}: {name}, AUROC {best.text()}{others}"


def _headline(names: list[str], aurocs: list[list[Result]]) -> str:
    """`aurocs` has one column per set that the measures were ranked by."""
    best = [column[0] for column in aurocs]
    values = [result.value for result in best if result.value is not None]
    if not best or len(values) < len(best):
        reason = next((r.reason for r in best if r.reason), "every score is constant")
        return f"No measure can be ranked: {reason}."
    mean = METRICS["auroc"].text(statistics.fmean(values))
    if len(best) > 1:
        task, area = f"the {len(best)} OOD sets", f"a mean AUROC of {mean}%"
    else:
        task = best[0].title() if best[0].task == OOD else f"mistakes on {best[0].set}"
        area = f"an AUROC of {mean}%"
        if level := _count_like_best(aurocs[0]):
            area += f", though {count(level, 'other')} cannot be told from it"
    verb = f"is best at detecting {task}," if len(names) > 1 else f"detects {task}"
    return f"{names[0]} {verb} with {area}."


def _model_line(report: Report) -> str:
    if report.quality["accuracy"].value is None:
        return f"{report.id.name}: {report.quality['accuracy'].reason}"
    parts = []
    for name, result in report.quality.items():
        unit = "%" if METRICS[name].in_percent else ""
        interval = METRICS[name].interval(result.low, result.high) if report.bootstrap else ""
        parts.append(f"{METRICS[name].title} {result.text()}{unit} {interval}".rstrip())
    ignored = f" ({count(report.ignored, 'unlabelled row')} ignored)" if report.ignored else ""
    return f"{report.id.name}: {', '.join(parts)}{ignored}"


def _legend(groups: int, tasks: list[str]) -> str:
    spread = f", mean ± deviation over {groups} groups" if groups > 1 else ""
    order = f"on {tasks[0]}" if len(tasks) == 1 else "over the OOD sets"
    return f"In percent{spread}; best first by AUROC {order}."
