"""What a report says of its measures: a row for each, the best first, and which is best."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace

from uq_cli.report.grids import risk_grids
from uq_cli.report.measure_names import MeasureNames
from uq_cli.report.results import MISCLASSIFICATION, OOD, TRUTH, Result
from uq_cli.report.summary import SummaryTable, apart_from_families, brief_cell, pivot
from uq_cli.stats.metrics import METRICS, TRUTH_METRICS
from uq_cli.text import count

_USUAL = {OOD: ("auroc", "fpr95"), MISCLASSIFICATION: ("auroc", "aurc"), TRUTH: TRUTH_METRICS}
_BRIEF = _USUAL | {OOD: ("auroc",), MISCLASSIFICATION: ("auroc",)}


class MeasureSummary:
    """Measures are ranked by their mean AUROC on the OOD sets, or else on mistakes."""

    def __init__(
        self,
        results: Sequence[Result],
        families: Mapping[str, Sequence[str]],
        names: MeasureNames,
        metrics: Sequence[str],
        has_grids: bool,
    ) -> None:
        [main], _ = apart_from_families([results], families)
        aurocs = [r for r in main if r.metric == "auroc"]
        deciding = [r for r in aurocs if r.task == OOD] or aurocs
        ranked = sorted(names.rows, key=lambda measure: _rank(measure, deciding))
        self.ranked_by = list(dict.fromkeys(r.title() for r in deciding))
        self.names = {measure: names.two_names(measure)[0] for measure in ranked}
        # Each task's AUROCs by its title, in the order of the rows.
        self.aurocs: dict[str, list[Result]] = {}
        for result in (r for measure in ranked for r in aurocs if r.measure == measure):
            self.aurocs.setdefault(result.title(), []).append(result)

        rows = [[r for r in results if r.measure == measure] for measure in ranked]
        rows, each_set = apart_from_families(rows, families)
        # With many sets, AUROC alone keeps the table short.
        is_narrow = len({r.title() for r in aurocs}) <= 3 and not families
        shown = {t: metrics or usual for t, usual in (_USUAL if is_narrow else _BRIEF).items()}
        aliases = [names.two_names(measure)[1] for measure in ranked]
        columns = pivot(rows, shown, brief_cell, has_best=True)
        table = SummaryTable("measure", [*self.names.values()], "also called", aliases, columns)

        grids = risk_grids(aurocs, names.constant) if has_grids else []
        rules = {grid.rule for grid in grids}
        self.grids, self.notes = [] if metrics else grids, names.notes(ranked, rules)
        if self.grids:  # They replace the minor rows that win no task.
            kept = {n for n, measure in enumerate(ranked) if not names.is_minor(measure, rules)}
            table = replace(table, leading=sorted(kept | _winners(table)))
        self.tables = [table] if results else []
        if more := pivot(each_set, shown, brief_cell, has_best=True):
            self.tables.append(replace(table, columns=more, title="Each set", is_detail=True))

    def findings(self) -> dict[str, str]:
        """Which measure is best at each task at which any has an AUROC."""
        found = {}
        for task, aurocs in self.aurocs.items():
            best = max(aurocs, key=lambda result: -1 if result.value is None else result.value)
            if best.value is None:
                continue
            (level, unsure), remarks = _rivals(aurocs), []
            if level:
                remarks.append(f"level with {count(level, 'other')}")
            if unsure:
                remarks.append(f"too few groups to tell it from {count(unsure, 'other')}")
            text = f"Best at detecting {task}: {self.names[best.measure]}, AUROC {best.text()}"
            found[task] = f"{text} ({'; '.join(remarks)})" if remarks else text
        return found

    def headline(self) -> str:
        if not self.tables:
            return "There is no score to rank."
        best = [aurocs[0] for task, aurocs in self.aurocs.items() if task in self.ranked_by]
        values = [result.value for result in best if result.value is not None]
        if not best or len(values) < len(best):
            reason = next((r.reason for r in best if r.reason), "every score is constant")
            return f"No measure can be ranked: {reason}."
        mean = METRICS["auroc"].text(statistics.fmean(values))
        task, area = f"the {len(best)} OOD sets", f"a mean AUROC of {mean}%"
        if len(best) == 1:
            task = best[0].title() if best[0].task == OOD else f"mistakes on {best[0].set}"
            area, (level, unsure) = f"an AUROC of {mean}%", _rivals(self.aurocs[best[0].title()])
            if level:
                area += f", though {count(level, 'other')} cannot be told from it"
            elif unsure:
                area += (
                    f", though there are too few groups to tell it from {count(unsure, 'other')}"
                )
        verb = f"is best at detecting {task}," if len(self.names) > 1 else f"detects {task}"
        return f"{self.names[best[0].measure]} {verb} with {area}."


def _rank(measure: str, aurocs: Sequence[Result]) -> tuple[int, float]:
    values = [r.value for r in aurocs if r.measure == measure and r.value is not None]
    return -len(values), -statistics.fmean(values or [0])


def _winners(table: SummaryTable) -> set[int]:
    """The best row of each task."""
    return {
        max(range(len(table.names)), key=lambda row: column.results[row].value or -math.inf)
        for column in table.columns
        if column.results[0].metric in ("auroc", *TRUTH_METRICS)
    }


def _rivals(aurocs: list[Result]) -> tuple[int, int]:
    """How many measures cannot be told from the best, and how many only for lack of groups."""
    best = max(result.value or 0 for result in aurocs)
    level = sum(r.value == best or r.is_like_best for r in aurocs) - 1
    return level, sum(result.needs_groups for result in aurocs)
