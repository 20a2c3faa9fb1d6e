"""The metrics that are estimated from one model's scored sets."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from uq_cli.backend import HostArray, lazy
from uq_cli.measures.registry import Measure
from uq_cli.report.quality import estimate_quality
from uq_cli.report.results import MISCLASSIFICATION, OOD, PREDICTION, SHIFTED, Topic
from uq_cli.report.scored_set import ScoredSet
from uq_cli.spec import Signature
from uq_cli.stats.inference import Bootstrap, ByMetric, Observed, average, in_one_group, over_groups
from uq_cli.stats.influence import influences
from uq_cli.stats.metrics import RANKING_METRICS, SELECTIVE_METRICS, SHIFT
from uq_cli.stats.ranking import Ranking, Sorted, rank_few
from uq_cli.stats.units import Units
from uq_cli.text import count


@dataclass(frozen=True)
class Estimates(Topic):
    """Every metric of one topic."""

    metrics: ByMetric


def in_common(some: Sequence[Estimates]) -> list[Estimates]:
    """Only the metrics that all have. Answers have the classes that occur, so some may have two."""
    names = [name for name in some[0].metrics if all(name in each.metrics for each in some)]
    return [replace(each, metrics={name: each.metrics[name] for name in names}) for each in some]


@dataclass(frozen=True)
class Estimator:
    signature: Signature
    id: ScoredSet
    ood: list[ScoredSet]
    measures: Mapping[str, Measure]  # By column name.
    bootstrap: Bootstrap = field(default_factory=Bootstrap)  # With groups it has no resamples.
    families: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # Of OOD sets, by name.
    slices: Mapping[str, HostArray] = field(default_factory=dict)  # Each one's rows of the ID set.
    beside_groups: bool = False  # It is compared with a run that has groups.
    needs_ood_rows: bool = True  # If not, no estimate is paired with another's by the OOD rows.

    @property
    def groups(self) -> int:
        return len(self.id.prediction)

    @property
    def tasks(self) -> list[ScoredSet]:
        """The sets to detect. The ID set stands for its mistakes."""
        return self.ood if self.id.labels is None else [*self.ood, self.id]

    @property
    def _needs_influences(self) -> bool:
        """With groups there is no bootstrap, so influences give every metric's error over rows."""
        return self.groups > 1 or self.beside_groups

    @lazy
    def labelled_units(self) -> Units:
        """Those of the ID set's scores that have a label."""
        return self.id.score_units.only(self.id.scores_known)

    def definition(self, measure: str) -> str:
        return "" if self.measures[measure].is_saved else self.measures[measure].name

    def quality(self, scored: ScoredSet | None = None, *, is_slice: bool = False) -> Estimates:
        """Accuracy and the other quality metrics, on the ID set or else on a shifted one."""
        scored = scored or self.id
        return Estimates(
            estimate_quality(scored, self.bootstrap, self._needs_influences, is_slice),
            task=SHIFTED if any(scored is each for each in self.ood) else PREDICTION,
            set=scored.data.name,
            per_label=scored.data.header.is_multilabel,
            has_costs=bool(scored.data.header.reported_costs),
        )

    def shifted_quality(self) -> Iterator[Estimates]:
        return self._with_families(self.quality(s) for s in self.ood if s.labels is not None)

    def detection(
        self, measure: str, tasks: Iterable[ScoredSet], *, shift: bool = False
    ) -> Iterator[Estimates]:
        """Every metric of one measure, task by task. A family follows the last of its sets."""
        inside, definition = self.id.sorted(measure), self.definition(measure)

        def on(scored: ScoredSet) -> Estimates:
            task, name = MISCLASSIFICATION if scored is self.id else OOD, scored.data.name
            if scored is self.id:
                metrics = over_groups(self._mistakes(measure, *each) for each in enumerate(inside))
            elif measure in scored.scores:
                pairs = list(zip(inside, scored.sorted(measure), strict=True))
                metrics = over_groups(self._ood(measure, scored, *pair) for pair in pairs)
                metrics |= over_groups(_shift(*pair) for pair in pairs) if shift else {}
            else:
                names = (*RANKING_METRICS, SHIFT) if shift else RANKING_METRICS
                metrics = dict.fromkeys(names, f"{name} does not have this score")
            return Estimates(metrics, task=task, set=name, measure=measure, definition=definition)

        return self._with_families(map(on, tasks))

    def _with_families(self, sets: Iterable[Estimates]) -> Iterator[Estimates]:
        seen: dict[str, Estimates] = {}
        for found in sets:
            yield found
            for family, names in self.families.items():
                if found.set in names:
                    seen[found.set] = found
                    if seen.keys() >= set(names):
                        each = [one.metrics for one in in_common([seen[n] for n in names])]
                        means = {m: average([metrics[m] for metrics in each]) for m in each[0]}
                        yield replace(found, set=family, sets=names, metrics=means)

    def _nan_reason(self, measure: str, scored: ScoredSet, *sides: Sorted) -> str | None:
        if not (rows := sum(side.nans for side in sides)):
            return None
        return f"{self.measures[measure].undefined} for {count(rows, 'row')} of {scored.data.name}"

    def _ood(self, measure: str, ood: ScoredSet, inside: Sorted, outside: Sorted) -> ByMetric:
        for scored, side in ((self.id, inside), (ood, outside)):
            empty = None if len(side.rows) else f"no rows in {scored.data.name}"
            if reason := empty or self._nan_reason(measure, scored, side):
                return dict.fromkeys(RANKING_METRICS, reason)
        ours, theirs = self.id.score_units, ood.score_units
        needs_rows = self.needs_ood_rows or self.bootstrap.resamples or self._needs_influences
        if needs_rows or theirs.is_shared or min(len(inside.rows), len(outside.rows)) < 2:
            outside = Sorted(outside.scores, outside.rows + ours.rows)
            return self._rank(inside, outside, [ours, theirs], OOD)
        values, of_rows, error = rank_few(inside, outside, ours.rows)
        # Each OOD set's error gets a place of its own, so that a family adds their variances.
        errors = [error * (each.data is ood.data) for each in self.ood]
        effects = {"auroc": np.r_[ours.influence(of_rows), errors]} if ours.count > 1 else {}
        return in_one_group(values, (), effects)

    def _mistakes(self, measure: str, group: int, inside: Sorted) -> ByMetric:
        (right, wrong), units = self.id.right_and_wrong(inside, group), self.labelled_units
        reason = self._nan_reason(measure, self.id, right, wrong)
        if not len(right.rows) + len(wrong.rows):
            reason = "no labelled row has an answer" if units.rows else "no labelled rows"
        if reason:
            return dict.fromkeys(RANKING_METRICS + SELECTIVE_METRICS, reason)
        reason = "no correct predictions" if len(wrong.rows) else "no mistakes"
        found: ByMetric = dict.fromkeys(RANKING_METRICS, reason)
        found |= self._rank(right, wrong, [units], MISCLASSIFICATION)
        if isinstance(auroc := found["auroc"], Observed):
            fewer = min(right.rows, wrong.rows, key=len)
            found["auroc"] = replace(auroc, mistakes=units.only(fewer).count)
        return found

    def _rank(self, negatives: Sorted, positives: Sorted, sets: list[Units], task: str) -> ByMetric:
        """Negatives and positives share one numbering, which runs through the rows of `sets`."""

        def metrics(ranking: Ranking) -> dict[str, float]:
            found = ranking.ranking_metrics() if ranking.positives and ranking.negatives else {}
            if task == OOD or not ranking.positives + ranking.negatives:
                return found
            return found | ranking.selective_metrics()

        def resampled(*picks: HostArray) -> dict[str, float]:
            times = np.hstack([np.bincount(p, minlength=sets[n].rows) for n, p in enumerate(picks)])
            return metrics(ranking.repeated(times[negatives.rows], times[positives.rows]))

        def by_unit(of_rows: HostArray) -> HostArray:
            parts = np.split(of_rows, [sets[0].rows])
            return np.concatenate(list(map(Units.influence, sets, parts)))

        ranking, sides = Ranking.of(negatives, positives), (negatives.rows, positives.rows)
        rows, effects = sum(units.rows for units in sets), {}
        if min(ranking.negatives, ranking.positives) > 1:
            effects["auroc"] = ranking.influence(*sides, rows)
        if self._needs_influences:
            effects |= influences(ranking, *sides, rows, selective=task != OOD)
        if any(units.is_shared for units in sets):
            has_variance = min(units.count for units in sets) > 1
            effects = {metric: by_unit(each) for metric, each in effects.items() if has_variance}
        picks = (self.bootstrap.picks(units, ood=bool(n)) for n, units in enumerate(sets))
        return in_one_group(metrics(ranking), map(resampled, *picks), effects)


def _shift(inside: Sorted, outside: Sorted) -> ByMetric:
    """The mean score on an OOD set minus that on the ID set."""
    with np.errstate(all="ignore"):
        means = [np.sum(side.scores) / len(side.scores) for side in (inside, outside)]
        shift = float(means[1] - means[0])
    return {SHIFT: Observed([shift]) if math.isfinite(shift) else "scores not finite"}
