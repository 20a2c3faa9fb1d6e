"""The report that `uq eval` makes, and what it says to a reader."""

import math
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from uq_cli.measures.registry import ALIASES, MEASURES
from uq_cli.measures.selection import TRUE_PARTS
from uq_cli.report.base import BaseReport
from uq_cli.report.decision_summary import decision_findings, decision_headline, decision_tables
from uq_cli.report.grids import risk_grids, rule_of
from uq_cli.report.results import (
    CLASS_SLICE,
    CORRELATION,
    MISCLASSIFICATION,
    OOD,
    PREDICTION,
    SHIFTED,
    TRUTH,
    DataSet,
    Result,
    find,
)
from uq_cli.report.slice_tables import slice_tables, worst_slice
from uq_cli.report.summary import (
    AS_ENSEMBLE,
    GRID_LEGEND,
    Cell,
    RiskGrid,
    Summary,
    SummaryColumn,
    SummaryTable,
    apart_from_families,
    failed_notes,
    families_legend,
    families_of,
    interval_method,
    pivot,
    temperature_notes,
    value_cell,
    with_macro_f1,
)
from uq_cli.spec import Signature, UqError
from uq_cli.stats.metrics import (
    BINARY_METRICS,
    CURVE_METRICS,
    MACRO_METRICS,
    MEAN,
    METRICS,
    QUALITY_METRICS,
    TRUTH_METRICS,
    choose_metrics,
)
from uq_cli.stats.significance import ALPHA
from uq_cli.text import Names, count, listed

_USUAL = {OOD: ("auroc", "fpr95"), MISCLASSIFICATION: ("auroc", "aurc")}
_AUROC = {OOD: ("auroc",), MISCLASSIFICATION: ("auroc",)}
_MARKS = {
    "*": "* The best, or cannot be told from it (paired test, Holm, 5%).",
    "?": "? Below the best on these rows, but there are too few groups to tell if that would last.",
}
_FAMILIAR = ("entropy", "expected_entropy", "mutual_information", "epkl", "msp")
# For a single network, all the measures that match a pattern are one well-known score.
_COMMON_NAMES = {
    "entropy": r"log_(bayes|total)_\d+",
    "msp": r"zero_one_(bayes|total)_\d+",
    "energy": "energy_of_mean|mean_energy",
}


@dataclass(frozen=True, repr=False, kw_only=True)
class Report(BaseReport):
    """How well each measure of one model detects mistakes and OOD data."""

    _CSV_HEADER = "task,set,measure,metric,value,std,low,high,p_vs_best,reason,signature"

    signature: Signature
    id: DataSet
    ood: tuple[DataSet, ...]
    ignored: int  # The number of ID rows without a label.
    equal: tuple[tuple[str, ...], ...]  # The measures, in groups whose scores are the same.
    constant: tuple[str, ...]  # The measures that gave every row the same score.
    named: tuple[str, ...] = ()  # The measures that were asked for by name, or by a gate.

    @cached_property
    def results(self) -> tuple[Result, ...]:
        """The detection metrics of every measure, and with votes its rank correlations."""
        tasks = (OOD, MISCLASSIFICATION, TRUTH)
        return tuple(r for r in self.table if r.task in tasks and not r.slice and r.metric != MEAN)

    @cached_property
    def true_risks(self) -> Mapping[str, Result]:
        """If the labels are votes, the mean of each true risk, such as log_true_bayes."""
        return {r.measure: r for r in self.table if r.metric == MEAN}

    @cached_property
    def quality(self) -> Mapping[str, Result]:
        """The model's accuracy, nll, brier, ece, macro_f1 and balanced_accuracy.

        Two classes add roc_auc, average_precision, precision, recall and f1, and costs add cost
        and constant_cost.
        """
        return {r.metric: r for r in self.table if r.task == PREDICTION and not r.slice}

    @cached_property
    def shifted(self) -> tuple[Result, ...]:
        """The same metrics on each shifted set that has labels."""
        return tuple(result for result in self.table if result.task == SHIFTED)

    @cached_property
    def correlations(self) -> tuple[Result, ...]:
        """The rank correlation of Bayes and Excess risk on each set, if both were selected."""
        return tuple(result for result in self.table if result.task == CORRELATION)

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

        def described(data: DataSet, quality: Iterable[Result]) -> dict[str, Any]:
            found = data.to_dict()
            for result in (result for result in quality if result.set == data.name):
                if result.reason and result.metric not in BINARY_METRICS:
                    found.setdefault("reason", result.reason)
                found |= result.to_fields(std=grouped, interval=False, prefix=result.metric)
            return found

        optional = {"shifted": self.shifted, "correlations": self.correlations}
        optional["true_risks"] = tuple(self.true_risks.values())
        families = {name: list(sets) for name, sets in families_of(self.table).items()}
        return {
            "signature": str(self.signature),
            "id": described(self.id, self.quality.values()) | {"ignored": self.ignored},
            "ood": [described(data, self.shifted) for data in self.ood],
            **({"families": families} if families else {}),
            "results": list(map(self._to_json, self.results)),
            **({"slices": self.slices} if self.slices else {}),
            **{name: list(map(self._to_json, some)) for name, some in optional.items() if some},
        }

    def summary(self, metric: Names = None) -> Summary:
        """One row per distinct measure, the best first."""
        equal, constant = _shown_names(self)
        families, chosen = families_of(self.table), choose_metrics(metric)
        ranked = _ranked(self, list(equal))
        pairs = [_two_names(equal[measure], self.named) for measure in ranked]
        names, aliases = ([pair[n] for pair in pairs] for n in (0, 1))
        rows = [[r for r in self.results if r.measure == measure] for measure in ranked]
        rows, each_set = apart_from_families(rows, families)
        tasks = {r.title(): r.task for r in _main_results(self) if r.task != TRUTH}
        # With many sets, AUROC alone keeps the table short.
        usual = _USUAL if len(tasks) <= 3 and not families else _AUROC
        shown = {**usual, TRUTH: TRUTH_METRICS}
        columns = pivot(rows, {task: chosen or shown[task] for task in shown}, _cell)
        grids = [] if chosen else _grids(self)
        kept = _leading(self, [equal[m] for m in ranked], columns, grids) if grids else None
        main = SummaryTable("measure", names, "also called", aliases, columns, leading=kept)
        tables = [main] if self.results else []
        if more := pivot(each_set, {OOD: chosen or _AUROC[OOD]}, _cell):
            tables.append(replace(main, columns=more, title="Each set", is_detail=True))
        cells = [cell for table in tables for column in table.columns for cell in column.cells]

        aurocs = [c.results for c in pivot(rows, _AUROC, _cell)]
        findings = {column[0].title(): _finding(names, column) for column in aurocs}
        ranked_by = [title for title, task in tasks.items() if task == OOD] or list(tasks)
        headline = _headline(names, aurocs[: len(ranked_by)])
        best = dict(zip(ranked[:1], names, strict=False))
        sliced = slice_tables(self.slices, best, [rows[0][0]] if rows else [])
        worst = list(filter(None, map(worst_slice, sliced)))
        decided = decision_tables(self.id, [*self.quality.values(), *self.shifted], _cell)
        tables = [*decided, *tables, *_shifted_tables(self), *sliced]

        notes = temperature_notes(self.id)
        notes += failed_notes([self.id, *self.ood]) + _null_quality_notes(self)
        notes += dict.fromkeys(note for table in tables for note in table.null_notes())
        if skipped := max((r.skipped for column in columns for r in column.results), default=0):
            notes.append(f"Up to {count(skipped, 'resample')} had no such metric and were skipped.")
        notes += _truth_notes(self)
        notes += [" = ".join(equal[m]) for m in ranked if not _is_identity(equal[m], self.named)]
        legend = [_legend(self.id.header.groups, ranked_by), *families_legend(families)]
        legend += [text for mark, text in _MARKS.items() if any(c.mark == mark for c in cells)]
        method = interval_method(self.id.header.groups, self.bootstrap)
        brief = f"± reaches the far end of the 95% interval ({method})."
        exact = "; exact for a slice's rates" if sliced and self.id.header.groups == 1 else ""
        full = f"In brackets: 95% intervals ({method}{exact})."
        details = [text for name, text in findings.items() if text and [name] != ranked_by]
        headline = headline if self.results else "There is no score to rank."
        if lead := decision_headline(self.id, self.quality):
            headline, details = lead, [headline.removesuffix("."), *details]
        leading = decision_findings(self.id, self.quality)
        if decided:
            legend[0] += " Costs are in your units." * bool(self.id.header.reported_costs)
            brief = "± reaches the far end of the 95% interval."  # The methods are many.
            full = "In brackets: 95% intervals."
            cells += [cell for column in decided[0].columns for cell in column.cells]
        return Summary(
            command="uq eval",
            sets=[data.name for data in (self.id, *self.ood)],
            headline=headline,
            details=leading + details + worst,
            model=_model_line(self),
            findings=leading + [text for text in findings.values() if text] + worst,
            tables=tables,
            grids=grids,
            short_legend=_short_legend(self, cells),
            asides=_correlation_notes(self),
            legend=legend if tables else [],
            brief_legend=brief if any(cell.brief for cell in cells) else "",
            full_legend=full if sliced or any(cell.interval for cell in cells) else "",
            notes=notes + constant,
            warnings=self.cautions,
            runs=self._signatures(),
            gates=self.gates,
            measures=dict(zip(ranked, names, strict=True)),
        )


def _main_results(report: Report) -> list[Result]:
    return apart_from_families([report.results], families_of(report.table))[0][0]


def _quality_metrics(report: Report) -> tuple[str, ...]:
    return with_macro_f1(QUALITY_METRICS, report.id)


def _shifted_tables(report: Report) -> list[SummaryTable]:
    """The model's quality metrics, with a row for the ID set and for each shifted set."""
    sets: dict[str, list[Result]] = {}
    for result in (*report.quality.values(), *report.shifted):
        if len(result.sets) != 1:
            sets.setdefault(result.set, []).append(replace(result, task=SHIFTED, set=""))
    columns = pivot(
        list(sets.values()), {SHIFTED: _quality_metrics(report)}, lambda r, _: value_cell(r, False)
    )
    table = SummaryTable("set", list(sets), "", [""] * len(sets), columns, title="Under shift")
    return [table] if report.shifted else []


def _correlation_notes(report: Report) -> list[str]:
    found = [f"{r.value:.2f} on {r.set}" for r in report.correlations if r.value is not None]
    text = f"Rank correlation of Bayes and Excess risk: {listed(found, 4, quote='')}."
    return [text] if found else []


def _truth_notes(report: Report) -> list[str]:
    means = {name: result.text() for name, result in report.true_risks.items()}
    rules = [name.removesuffix("_true_total") for name in means if name.endswith("_true_total")]
    notes = [
        f"True risks by the {rule} rule: "
        + ", ".join(f"{part.title()} {means[f'{rule}_true_{part}']}" for part in TRUE_PARTS)
        + "."
        for rule in rules
    ]
    if rules[1:]:
        notes.append(f"A risk is held against its own rule's, and all else against {rules[0]}'s.")
    few = "They come from the votes. Few votes make Bayes too low, and Excess too high."
    return [*notes, few] if notes else []


def _grids(report: Report) -> list[RiskGrid]:
    """A single network has none, since each rule gives it only one score."""
    if report.id.header.members == 1 and not report.id.header.is_dirichlet:
        return []
    return risk_grids((r for r in _main_results(report) if r.metric == "auroc"), report.constant)


def _leading(
    report: Report,
    rows: list[Sequence[str]],
    columns: list[SummaryColumn],
    grids: list[RiskGrid],
) -> list[int]:
    """The rows that the grids do not replace: the familiar, the asked for and the winners."""
    winners = {
        max(range(len(rows)), key=lambda row: column.results[row].value or -math.inf)
        for column in columns
        if column.results[0].metric in ("auroc", *TRUTH_METRICS)
    }
    rules, wanted = {grid.rule for grid in grids}, {*report.named}
    wanted |= {ALIASES[alias] for alias in _FAMILIAR}

    def is_minor(name: str) -> bool:
        return name not in wanted and (rule_of(name) in rules or name == "mean_energy")

    return [n for n, names in enumerate(rows) if n in winners or not all(map(is_minor, names))]


def _short_legend(report: Report, cells: list[Cell]) -> list[str]:
    groups, marks = report.id.header.groups, {cell.mark for cell in cells}
    spread = "± covers the 95% interval" if groups == 1 else f"± is over {groups} groups"
    best = " * The best, or cannot be told from it." if "*" in marks else ""
    unsure = [_MARKS["?"]] if "?" in marks else []
    families = families_legend(families_of(report.table))
    return [GRID_LEGEND, f"In percent; {spread}.{best}", *unsure, *families]


def _is_identity(names: Sequence[str], named: Sequence[str]) -> bool:
    """Whether equal measures need no note, since the manual lists them as equal."""
    if len(names) == 1:
        return True
    rules = {rule_of(ALIASES.get(name, name)) for name in names}
    return len(rules) == 1 and None not in rules and not set(names[1:]) & set(named)


def _null_quality_notes(report: Report) -> list[str]:
    """Why the model has an accuracy but not the other metrics."""
    titles: dict[str, list[str]] = {}
    for name in QUALITY_METRICS:
        if (reason := report.quality[name].reason) and not report.quality["accuracy"].reason:
            titles.setdefault(reason, []).append(METRICS[name].title)
    return [f"No {' or '.join(names)}: {reason}." for reason, names in titles.items()]


def _shown_names(report: Report) -> tuple[dict[str, Sequence[str]], list[str]]:
    """The names to show for each distinct measure that varies, and notes on the constant ones.

    A single network has few distinct risks, so they are shown by their common names, once each.
    """
    equal: dict[str, Sequence[str]] = {n[0]: n for n in report.equal if n[0] not in report.constant}
    header, constant, notes = report.id.header, list(report.constant), []
    if header.members == 1 and not header.is_dirichlet:
        measures = {
            r.measure: MEASURES[r.definition] for r in report.results if r.definition in MEASURES
        }
        risks = {name for name, measure in measures.items() if measure.rule and name in MEASURES}

        def common(names: Sequence[str]) -> list[str]:
            found = [_common_name(name) if name in measures else name for name in names]
            return list(dict.fromkeys(found[:1] + [n for n in found[1:] if n not in risks]))

        # Two forms of one score can differ by rounding. Only the first of them is shown.
        firsts = {common(names)[0]: first for first, names in reversed(equal.items())}.values()
        equal = {first: common(names) for first, names in equal.items() if first in firsts}
        zero = [
            name for name in constant if name in measures and measures[name].is_constant(header)
        ]
        constant = common([name for name in constant if name not in zero])
        if asked := [name for name in zero if name not in risks or not equal]:
            needs = "it needs two or more members, or --posterior laplace"
            notes.append(f"Left out, since {needs}: {', '.join(asked)}")
    in_grids = {grid.rule for grid in _grids(report)}  # Which show them as a dash.
    constant = [name for name in constant if rule_of(name) not in in_grids or name in report.named]
    if constant:
        notes.append(f"Constant, so left out: {', '.join(constant)}")
    return equal, notes


def _common_name(name: str) -> str:
    return next((c for c, pattern in _COMMON_NAMES.items() if re.fullmatch(pattern, name)), name)


def _ranked(report: Report, measures: list[str]) -> list[str]:
    """Best first by mean AUROC on the OOD sets, or else on mistakes."""
    aurocs = [r for r in _main_results(report) if r.metric == "auroc"]
    aurocs = [r for r in aurocs if r.task == OOD] or aurocs

    def rank(measure: str) -> tuple[int, float]:
        values = [result.value for result in aurocs if result.measure == measure]
        known = [value for value in values if value is not None]
        return -len(known), -statistics.fmean(known or [0])

    return sorted(measures, key=rank)


def _two_names(names: Sequence[str], named: Sequence[str]) -> tuple[str, str]:
    """What to call equal measures, and another name. A familiar one leads, unless one was typed."""
    familiar = [alias for alias, name in ALIASES.items() if name in names]
    if familiar and names[0] in MEASURES and names[0] not in named:
        return familiar[0], names[0]
    familiar += [name for name in names[1:] if name not in MEASURES]
    return names[0], familiar[0] if familiar else ""


def _is_like_best(result: Result) -> bool:
    return result.p_vs_best is not None and result.p_vs_best > ALPHA and not result.needs_groups


def _count_like_best(aurocs: list[Result]) -> int:
    """How many other measures cannot be told from the best."""
    best = max(result.value or 0 for result in aurocs)
    return sum(r.value == best or _is_like_best(r) for r in aurocs) - 1


def _cell(result: Result, is_best: bool) -> Cell:
    value, low, high, brief = result.value, result.low, result.high, ""
    if result.std is None and value is not None and low is not None and high is not None:
        brief = f"±{METRICS[result.metric].text(max(value - low, high - value))}"
    mark = "*" if _is_like_best(result) else "?" if result.needs_groups else ""
    return replace(value_cell(result, is_best), brief=brief, mark=mark)


def _finding(names: list[str], aurocs: list[Result]) -> str:
    """Which measure is best at one task, if any has an AUROC."""
    best = max(aurocs, key=lambda result: -1 if result.value is None else result.value)
    if best.value is None:
        return ""
    name, task = names[aurocs.index(best)], best.title()
    remarks = []
    if level := _count_like_best(aurocs):
        remarks.append(f"level with {count(level, 'other')}")
    if unsure := sum(result.needs_groups for result in aurocs):
        remarks.append(f"too few groups to tell it from {count(unsure, 'other')}")
    others = f" ({'; '.join(remarks)})" if remarks else ""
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
        elif unsure := sum(result.needs_groups for result in aurocs[0]):
            area += f", though there are too few groups to tell it from {count(unsure, 'other')}"
    verb = f"is best at detecting {task}," if len(names) > 1 else f"detects {task}"
    return f"{names[0]} {verb} with {area}."


def _model_line(report: Report) -> str:
    start = report.id.name
    if report.id.files > 1:
        start += f" ({report.id.files} files {AS_ENSEMBLE})"
    if report.quality["accuracy"].value is None:
        return f"{start}: {report.quality['accuracy'].reason}"
    parts = []
    by_class = any(result.slice.startswith(CLASS_SLICE) for result in report.slices)
    shown = CURVE_METRICS * report.id.header.is_binary
    shown += _quality_metrics(report) + (MACRO_METRICS if by_class else ())
    for name in dict.fromkeys(shown):
        if (result := report.quality[name]).reason:
            continue
        unit = "%" if METRICS[name].in_percent else ""
        interval = METRICS[name].interval(result.low, result.high) if report.bootstrap else ""
        parts.append(f"{result.about.title} {result.text()}{unit} {interval}".rstrip())
    if report.id.failed:
        parts.append(f"no answer in {count(report.id.failed, 'row')}")
    ignored = f" ({count(report.ignored, 'unlabelled row')} ignored)" if report.ignored else ""
    return f"{start}: {', '.join(parts)}{ignored}"


def _legend(groups: int, tasks: list[str]) -> str:
    spread = f", mean ± deviation over {groups} groups" if groups > 1 else ""
    if not tasks:
        return f"In percent{spread}."
    order = f"on {tasks[0]}" if len(tasks) == 1 else "over the OOD sets"
    return f"In percent{spread}; best first by AUROC {order}."
