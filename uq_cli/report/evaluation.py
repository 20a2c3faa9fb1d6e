"""The report that `uq eval` makes, and what it says to a reader."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from uq_cli.report import model_summary
from uq_cli.report.base import BaseReport
from uq_cli.report.measure_names import MeasureNames
from uq_cli.report.measure_summary import MeasureSummary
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
from uq_cli.report.summary import GRID_LEGEND, Cell, Summary, families_legend, interval_method
from uq_cli.spec import Signature, UqError
from uq_cli.stats.metrics import BINARY_METRICS, MEAN, choose_metrics
from uq_cli.text import Names, count, listed

_MARKS = {
    "*": "* The best, or cannot be told from it (paired test, Holm, 5%).",
    "?": "? Below the best on these rows, but there are too few groups to tell if that would last.",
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
        return {
            "signature": str(self.signature),
            "id": described(self.id, self.quality.values()) | {"ignored": self.ignored},
            "ood": [described(data, self.shifted) for data in self.ood],
            **self._results_fields(self.results),
            **{name: list(map(self._to_json, some)) for name, some in optional.items() if some},
        }

    def summary(self, metric: Names = None) -> Summary:
        """One row per distinct measure, the best first."""
        id, quality, measures = self.id, self.quality, self._measure_summary(metric)
        on_sets = [*quality.values(), *self.shifted]
        decided = model_summary.decision_tables(id, on_sets)
        shifted = [model_summary.shift_table(id, on_sets)] if self.shifted else []
        best = next((aurocs[0] for aurocs in measures.aurocs.values()), None)
        sliced = slice_tables(self.slices, best, measures.names)
        tables = [*decided, *measures.tables, *shifted, *sliced]
        cells = [cell for table in (*decided, *measures.tables) for cell in table.cells]

        leading, findings = model_summary.findings(id, quality), measures.findings()
        worst, headline = list(filter(None, map(worst_slice, sliced))), measures.headline()
        details = [text for task, text in findings.items() if [task] != measures.ranked_by]
        if lead := model_summary.headline(id, quality):
            headline, details = lead, [headline.removesuffix("."), *details]

        notes = id.temperature_notes()
        notes += (note for data in (id, *self.ood) for note in data.failed_notes())
        notes += model_summary.null_notes(quality)
        notes += dict.fromkeys(note for table in tables for note in table.null_notes())
        shown = (r for table in measures.tables[:1] for c in table.columns for r in c.results)
        if skipped := max((result.skipped for result in shown), default=0):
            notes.append(f"Up to {count(skipped, 'resample')} had no such metric and were skipped.")
        notes += model_summary.truth_notes(self.true_risks) + measures.notes

        brief, full = "± reaches the far end of the 95% interval", "In brackets: 95% intervals"
        if not decided:  # That table has too many methods to name.
            method = interval_method(id.header.groups, self.bootstrap)
            exact = "; exact for a slice's rates" if sliced and id.header.groups == 1 else ""
            brief, full = f"{brief} ({method})", f"{full} ({method}{exact})"
        alike = [f"{r.value:.2f} on {r.set}" for r in self.correlations if r.value is not None]
        aside = f"Rank correlation of Bayes and Excess risk: {listed(alike, 4, quote='')}."
        by_class = any(result.slice.startswith(CLASS_SLICE) for result in self.slices)
        return Summary(
            command="uq eval",
            sets=[data.name for data in (id, *self.ood)],
            headline=headline,
            details=leading + details + worst,
            model=model_summary.first_line(id, quality, self.ignored, by_class, self.bootstrap > 0),
            findings=[*leading, *findings.values(), *worst],
            tables=tables,
            grids=measures.grids,
            short_legend=self._short_legend(cells),
            asides=[aside] if alike else [],
            legend=self._legend(cells, measures.ranked_by, bool(decided)) if tables else [],
            brief_legend=f"{brief}." if any(cell.brief for cell in cells) else "",
            full_legend=f"{full}." if sliced or any(cell.interval for cell in cells) else "",
            notes=notes,
            warnings=self.cautions,
            runs=self._signatures(),
            gates=self.gates,
            measures=measures.names,
        )

    def _measure_summary(self, metric: Names) -> MeasureSummary:
        header, names = self.id.header, MeasureNames(self.equal, self.constant, self.named)
        has_grids = header.members > 1 or header.is_dirichlet  # Else a rule gives only one score.
        if not has_grids:
            names.use_common_names(self.results, header)
        return MeasureSummary(self.results, self.families, names, choose_metrics(metric), has_grids)

    def _legend(self, cells: list[Cell], ranked_by: list[str], has_decisions: bool) -> list[str]:
        groups, first = self.id.header.groups, "In percent"
        if groups > 1:
            first += f", mean ± deviation over {groups} groups"
        if ranked_by:
            order = f"on {ranked_by[0]}" if len(ranked_by) == 1 else "over the OOD sets"
            first += f"; best first by AUROC {order}"
        if has_decisions and self.id.header.reported_costs:
            first += ". Costs are in your units"
        marks = [text for mark, text in _MARKS.items() if any(c.mark == mark for c in cells)]
        return [f"{first}.", *families_legend(self.families), *marks]

    def _short_legend(self, cells: list[Cell]) -> list[str]:
        groups, marks = self.id.header.groups, {cell.mark for cell in cells}
        spread = "± covers the 95% interval" if groups == 1 else f"± is over {groups} groups"
        best = " * The best, or cannot be told from it." if "*" in marks else ""
        unsure = [_MARKS["?"]] if "?" in marks else []
        families = families_legend(self.families)
        return [GRID_LEGEND, f"In percent; {spread}.{best}", *unsure, *families]
