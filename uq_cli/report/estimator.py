"""The metrics that are estimated from one model's scored sets."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from uq_cli.backend import HostArray, lazy
from uq_cli.measures.registry import Measure
from uq_cli.report.quality import estimate_quality
from uq_cli.report.results import CORRELATION, MISCLASSIFICATION, OOD, PREDICTION, SHIFTED
from uq_cli.report.scored_set import ScoredSet
from uq_cli.spec import Signature
from uq_cli.stats.inference import (
    Bootstrap,
    GroupEstimate,
    GroupMetrics,
    Groups,
    average,
    by_metric,
    group_metrics,
)
from uq_cli.stats.influence import influences
from uq_cli.stats.metrics import RANKING_METRICS, SELECTIVE_METRICS, SHIFT, SPEARMAN
from uq_cli.stats.ranking import Ranking, Sorted, rank_few, spearman
from uq_cli.stats.units import Units
from uq_cli.text import count


@dataclass(frozen=True)
class Estimates:
    """Every metric of one measure on one task, group by group."""

    task: str
    set: str
    metrics: dict[str, Groups]
    measure: str = ""
    definition: str = ""  # As in `Result`.
    constant: bool = False  # For outputs of this shape, the measure is 0 by its definition.
    sets: tuple[str, ...] = ()  # These five are as in `Result`.
    slice: str = ""
    rows: int | None = None
    per_label: bool = False
    has_costs: bool = False


@dataclass(frozen=True)
class Estimator:
    signature: Signature
    id: ScoredSet
    ood: list[ScoredSet]
    measures: Mapping[str, Measure]  # By column name.
    bootstrap: Bootstrap = field(default_factory=Bootstrap)
    families: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # Of OOD sets, by name.
    slices: Mapping[str, HostArray] = field(default_factory=dict)  # Each one's rows of the ID set.
    beside_groups: bool = False  # It is compared with a run that has groups.
    needs_ood_rows: bool = True  # If not, no estimate is paired with another's by the OOD rows.

    @property
    def groups(self) -> int:
        return len(self.id.prediction)

    @property
    def resamples(self) -> int:
        return self.bootstrap.resamples if self.groups == 1 else 0

    @property
    def tasks(self) -> list[ScoredSet]:
        """The sets to detect. The ID set stands for its mistakes."""
        return self.ood if self.id.labels is None else [*self.ood, self.id]

    @property
    def _needs_influences(self) -> bool:
        """With groups there is no bootstrap, so influences give every metric's error over rows."""
        return self.groups > 1 or self.beside_groups

    def definition(self, measure: str) -> str:
        return "" if self.measures[measure].is_saved else self.measures[measure].name

    def quality(self, scored: ScoredSet | None = None, *, is_slice: bool = False) -> Estimates:
        """Accuracy and the other quality metrics, on the ID set or else on a shifted one."""
        scored, resampling = scored or self.id, replace(self.bootstrap, resamples=self.resamples)
        groups = (
            estimate_quality(scored, group, resampling, self._needs_influences, is_slice)
            for group in range(self.groups)
        )
        task = PREDICTION if scored is self.id else SHIFTED
        header, found = scored.data.header, Estimates(task, scored.data.name, by_metric(groups))
        return replace(found, per_label=header.is_multilabel, has_costs=bool(header.reported_costs))

    def shifted_quality(self) -> Iterator[Estimates]:
        return self._with_families(self.quality(s) for s in self.ood if s.labels is not None)

    def detection(
        self, measure: str, tasks: Iterable[ScoredSet], *, shift: bool = False
    ) -> Iterator[Estimates]:
        """Every metric of one measure, task by task. A family follows the last of its sets."""
        return self._with_families(self._detection(measure, tasks, shift))

    def correlations(self, measures: Iterable[str]) -> Iterator[Estimates]:
        """Per set, the rank correlation of an Excess risk in `measures` with its Bayes risk."""
        names = {self.definition(name): name for name in measures}
        pairs = [
            (excess.pair != (1, 2), f"{excess.rule.name}_bayes_{excess.pair[0]}", name)
            for name, excess in ((name, self.measures[name]) for name in names.values())
            if excess.rule and excess.pair and not excess.is_constant(self.id.data.header)
        ]
        pairs = sorted((pair for pair in pairs if pair[1] in names), key=lambda pair: pair[0])
        for _, bayes, excess in pairs[:1]:
            for scored in (self.id, *self.ood):
                found = map(spearman, scored.scores[names[bayes]], scored.scores[excess])
                groups = _if_finite(found, "a risk is constant or undefined")
                both = f"{names[bayes]},{excess}"
                yield Estimates(CORRELATION, scored.data.name, {SPEARMAN: groups}, both)

    def _with_families(self, sets: Iterable[Estimates]) -> Iterator[Estimates]:
        seen: dict[str, Estimates] = {}
        for found in sets:
            yield found
            for family, names in self.families.items():
                if found.set in names:
                    seen[found.set] = found
                    if seen.keys() >= set(names):
                        means = {
                            m: average([seen[n].metrics[m] for n in names]) for m in found.metrics
                        }
                        yield replace(found, set=family, sets=names, metrics=means)

    def _detection(
        self, measure: str, tasks: Iterable[ScoredSet], shift: bool
    ) -> Iterator[Estimates]:
        header, definition = self.id.data.header, self.definition(measure)
        constant = self.measures[measure].is_constant(header)
        inside = self.id.sorted(measure)
        for scored in tasks:
            if scored is self.id:
                metrics = by_metric(self._mistakes(measure, *each) for each in enumerate(inside))
            elif measure in scored.scores:
                pairs = list(zip(inside, scored.sorted(measure), strict=True))
                metrics = by_metric(self._ood(measure, scored, *pair) for pair in pairs)
                if shift:
                    metrics[SHIFT] = _if_finite((_shift(*p) for p in pairs), "scores not finite")
            else:
                names = (*RANKING_METRICS, SHIFT) if shift else RANKING_METRICS
                metrics = {n: [f"{scored.data.name} does not have this score"] for n in names}
            task = MISCLASSIFICATION if scored is self.id else OOD
            yield Estimates(task, scored.data.name, metrics, measure, definition, constant)

    @lazy
    def _scores_labelled(self) -> list[tuple[HostArray, HostArray]]:
        return [self.id.scores_labelled(group) for group in range(self.groups)]

    @lazy
    def _labelled_units(self) -> Units:
        return self.id.score_units.only(self._scores_labelled[0][0])

    def right_and_wrong(self, inside: Sorted, group: int) -> tuple[Sorted, Sorted]:
        """The ID set's correct rows and its mistakes, numbered among the labelled rows."""
        known, right = self._scores_labelled[group]
        if len(right) < len(known):
            inside = inside.where(known)
            inside = Sorted(inside.scores, (np.cumsum(known) - 1)[inside.rows])
        return inside.where(right), inside.where(~right)

    def _nan_reason(self, measure: str, scored: ScoredSet, *sides: Sorted) -> str | None:
        if not (rows := sum(side.nans for side in sides)):
            return None
        return f"{self.measures[measure].undefined} for {count(rows, 'row')} of {scored.data.name}"

    def _ood(self, measure: str, ood: ScoredSet, inside: Sorted, outside: Sorted) -> GroupMetrics:
        for scored, side in ((self.id, inside), (ood, outside)):
            empty = None if len(side.rows) else f"no rows in {scored.data.name}"
            if reason := empty or self._nan_reason(measure, scored, side):
                return dict.fromkeys(RANKING_METRICS, reason)
        is_plain = not (self.resamples or self._needs_influences or ood.score_units.is_shared)
        if is_plain and not self.needs_ood_rows and min(len(inside.rows), len(outside.rows)) > 1:
            return self._rank_few(inside, outside, ood)
        outside = Sorted(outside.scores, outside.rows + self.id.score_rows)
        return self._rank(inside, outside, [self.id.score_units, ood.score_units], OOD)

    def _rank_few(self, inside: Sorted, outside: Sorted, ood: ScoredSet) -> GroupMetrics:
        units = self.id.score_units
        values, of_rows, error = rank_few(inside, outside, units.rows)
        # Each OOD set's error gets a place of its own, so that a family adds their variances.
        errors = [error * (each.data is ood.data) for each in self.ood]
        effects = {"auroc": np.r_[units.influence(of_rows), errors]} if units.count > 1 else {}
        return group_metrics(values, (), effects)

    def _mistakes(self, measure: str, group: int, inside: Sorted) -> GroupMetrics:
        right, wrong = self.right_and_wrong(inside, group)
        rows = len(self._scores_labelled[group][1])
        reason = self._nan_reason(measure, self.id, right, wrong)
        if not len(right.rows) + len(wrong.rows):
            reason = "no labelled row has an answer" if rows else "no labelled rows"
        if reason:
            return dict.fromkeys(RANKING_METRICS + SELECTIVE_METRICS, reason)
        reason = "no correct predictions" if len(wrong.rows) else "no mistakes"
        undefined: GroupMetrics = dict.fromkeys(RANKING_METRICS, reason)
        units = self._labelled_units
        found = undefined | self._rank(right, wrong, [units], MISCLASSIFICATION)
        if isinstance(auroc := found["auroc"], GroupEstimate):
            fewer = min(right.rows, wrong.rows, key=len)
            found["auroc"] = replace(auroc, mistakes=units.only(fewer).count)
        return found

    def _rank(
        self, negatives: Sorted, positives: Sorted, sets: list[Units], task: str
    ) -> GroupMetrics:
        """Negatives and positives share one numbering, which runs through the rows of `sets`."""

        def metrics(ranking: Ranking) -> dict[str, float]:
            found = ranking.ranking_metrics() if ranking.positives and ranking.negatives else {}
            if task == OOD or not ranking.positives + ranking.negatives:
                return found
            return found | ranking.selective_metrics()

        ranking, sides = Ranking.of(negatives, positives), (negatives.rows, positives.rows)
        rows, effects = sum(units.rows for units in sets), {}
        if min(ranking.negatives, ranking.positives) > 1:
            effects["auroc"] = ranking.influence(*sides, rows)
        if self._needs_influences:
            effects |= influences(ranking, *sides, rows, selective=task != OOD)
        if any(units.is_shared for units in sets):
            has_variance = min(units.count for units in sets) > 1
            effects = {m: _by_unit(each, sets) for m, each in effects.items() if has_variance}
        picks = (self.bootstrap.picks(units, ood=bool(n)) for n, units in enumerate(sets))
        times = (_times_drawn(each, sets) for each in zip(*picks, strict=True))
        draws = (metrics(ranking.repeated(t[negatives.rows], t[positives.rows])) for t in times)
        return group_metrics(metrics(ranking), draws if self.resamples else (), effects)


def _by_unit(influence: HostArray, sets: list[Units]) -> HostArray:
    parts = np.split(influence, [sets[0].rows])
    return np.concatenate([units.influence(parts[n]) for n, units in enumerate(sets)])


def _times_drawn(picks: tuple[HostArray, ...], sets: list[Units]) -> HostArray:
    return np.concatenate(
        [np.bincount(pick, minlength=sets[n].rows) for n, pick in enumerate(picks)]
    )


def _shift(inside: Sorted, outside: Sorted) -> float:
    """The mean score on an OOD set minus that on the ID set."""
    with np.errstate(all="ignore"):
        means = [np.sum(side.scores) / len(side.scores) for side in (inside, outside)]
        return float(means[1] - means[0])


def _if_finite(values: Iterable[float], reason: str) -> Groups:
    return [GroupEstimate(value) if math.isfinite(value) else reason for value in values]
