"""One model's scored sets, and the estimates that they give."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from uq_cli.backend import HostArray, lazy
from uq_cli.report.record import MISCLASSIFICATION, OOD
from uq_cli.report.scored import ScoredSet
from uq_cli.spec import Signature
from uq_cli.stats.calibration import quality
from uq_cli.stats.inference import Bootstrap, GroupEstimate, Groups
from uq_cli.stats.metrics import QUALITY_METRICS, RANKING_METRICS, SELECTIVE_METRICS
from uq_cli.stats.ranking import Ranking, Sorted
from uq_cli.text import count

# For one group: each metric's estimate, or the reason why it has none.
_Metrics = dict[str, GroupEstimate | str]

_DEPENDENT = (
    "Intervals here are too narrow, and tests too eager: they take the places of one sequence or "
    "image as independent. Add --reduce mean (or max or sum) for one score a sample."
)


@dataclass(frozen=True)
class Estimator:
    signature: Signature
    id: ScoredSet
    ood: list[ScoredSet]
    undefined: Mapping[str, str]  # For each measure, why a score of it can be NaN.
    bootstrap: Bootstrap = dataclasses.field(default_factory=Bootstrap)

    @property
    def groups(self) -> int:
        return len(self.id.prediction)

    @property
    def tasks(self) -> list[ScoredSet]:
        """The sets to detect. The ID set stands for its mistakes."""
        return self.ood if self.id.labels is None else [*self.ood, self.id]

    @property
    def caveat(self) -> str:
        has_places = any(s.data.header.rows_per_sample > 1 for s in (self.id, *self.ood))
        return _DEPENDENT * (has_places and self.groups == 1 and not self.signature.reduce)

    def task(self, scored: ScoredSet) -> str:
        return MISCLASSIFICATION if scored is self.id else OOD

    def quality(self) -> dict[str, Groups]:
        return _by_metric([self._quality(group) for group in range(self.groups)])

    def detection(
        self, measure: str, tasks: Iterable[ScoredSet]
    ) -> Iterator[tuple[ScoredSet, dict[str, Groups]]]:
        """Every metric of one measure, task by task."""
        inside = [Sorted.of(scores) for scores in self.id.scores[measure]]
        for scored in tasks:
            if scored is self.id:
                groups = [self._mistakes(measure, *each) for each in enumerate(inside)]
            elif measure in scored.scores:
                pairs = zip(inside, map(Sorted.of, scored.scores[measure]), strict=True)
                groups = [self._ood(measure, scored, *pair) for pair in pairs]
            else:
                missing = f"{scored.data.name} does not have this score"
                groups = [dict.fromkeys(RANKING_METRICS, missing)]
            yield scored, _by_metric(groups)

    def shift(self, measure: str, scored: ScoredSet) -> Groups:
        if measure not in scored.scores:
            return [f"{scored.data.name} does not have this score"]
        with np.errstate(all="ignore"):
            shifts = scored.scores[measure].mean(axis=1) - self.id.scores[measure].mean(axis=1)
        return [
            GroupEstimate(s) if math.isfinite(s) else "scores not finite" for s in shifts.tolist()
        ]

    @lazy
    def _judged(self) -> list[tuple[HostArray, HostArray]]:
        return [self.id.judged(group) for group in range(self.groups)]

    def sides(self, inside: Sorted, group: int) -> tuple[Sorted, Sorted]:
        """The ID rows that are right and those that are wrong, numbered among the labelled."""
        known, right = self._judged[group]
        if len(right) < len(known):
            inside = inside.where(known)
            inside = Sorted(inside.scores, (np.cumsum(known) - 1)[inside.rows])
        return inside.where(right), inside.where(~right)

    def _nan_reason(self, measure: str, scored: ScoredSet, *sides: Sorted) -> str | None:
        if not (rows := sum(side.undefined for side in sides)):
            return None
        return f"{self.undefined[measure]} for {count(rows, 'row')} of {scored.data.name}"

    def _ood(self, measure: str, ood: ScoredSet, inside: Sorted, outside: Sorted) -> _Metrics:
        for scored, side in ((self.id, inside), (ood, outside)):
            empty = None if len(side.rows) else f"no rows in {scored.data.name}"
            if reason := empty or self._nan_reason(measure, scored, side):
                return dict.fromkeys(RANKING_METRICS, reason)
        first, rows = len(inside.rows), len(outside.rows)
        draws = zip(self.bootstrap.picks(first), self.bootstrap.picks(rows, ood=True), strict=True)
        picks = (np.append(ours, theirs + first) for ours, theirs in draws)
        return self._rank(inside, Sorted(outside.scores, outside.rows + first), picks, OOD)

    def _mistakes(self, measure: str, group: int, inside: Sorted) -> _Metrics:
        right, wrong = self.sides(inside, group)
        rows = len(right.rows) + len(wrong.rows)
        reason = self._nan_reason(measure, self.id, right, wrong) if rows else "no labelled rows"
        if reason:
            return dict.fromkeys(RANKING_METRICS + SELECTIVE_METRICS, reason)
        reason = "no correct predictions" if len(wrong.rows) else "no mistakes"
        undefined: _Metrics = dict.fromkeys(RANKING_METRICS, reason)
        return undefined | self._rank(right, wrong, self.bootstrap.picks(rows), MISCLASSIFICATION)

    def _rank(
        self, negatives: Sorted, positives: Sorted, picks: Iterable[HostArray], task: str
    ) -> _Metrics:
        """The two sides number their rows together, and `picks` are resamples of those."""

        def metrics(ranking: Ranking) -> dict[str, float]:
            found = ranking.ranking_metrics() if ranking.positives and ranking.negatives else {}
            return found if task == OOD else found | ranking.selective_metrics()

        ranking = Ranking.of(negatives, positives)
        rows, influence = ranking.negatives + ranking.positives, None
        if self.groups == 1 and min(ranking.negatives, ranking.positives) > 1:
            influence = ranking.influence(negatives.rows, positives.rows)
        times = (np.bincount(pick, minlength=rows) for pick in picks)
        draws = (metrics(ranking.repeated(t[negatives.rows], t[positives.rows])) for t in times)
        return self._estimates(metrics(ranking), draws, {"auroc": influence})

    def _quality(self, group: int) -> _Metrics:
        if self.id.labels is None:
            return dict.fromkeys(QUALITY_METRICS, "no labels")
        known, right = self.id.labelled(group)
        if not (rows := len(right)):
            return dict.fromkeys(QUALITY_METRICS, "no labelled rows")
        outcome = {name: values[group][known] for name, values in self.id.outcome.items()}
        errors, picks = right - right.mean(), self.bootstrap.picks(rows)
        if self.id.starts is not None:
            # These metrics stay over places, but a sample's places are drawn or left together.
            firsts = np.unique(np.append(0, np.cumsum(known))[self.id.starts])
            firsts = firsts[firsts < rows]
            sizes, errors = np.diff(firsts, append=rows), np.add.reduceat(errors, firsts)
            times = (np.bincount(p, minlength=len(sizes)) for p in self.bootstrap.picks(len(sizes)))
            picks = (np.repeat(np.arange(rows), np.repeat(each, sizes)) for each in times)
        draws = (
            quality(right[pick], {name: values[pick] for name, values in outcome.items()})
            for pick in picks
        )
        influence = None
        if self.groups == 1 and (units := len(errors)) > 1:
            influence = errors * (math.sqrt(units / (units - 1)) / rows)
        return self._estimates(quality(right, outcome), draws, {"accuracy": influence})

    def _estimates(
        self,
        values: Mapping[str, float],
        draws: Iterable[Mapping[str, float]],
        influences: Mapping[str, HostArray | None],
    ) -> _Metrics:
        drawn = list(draws) if self.groups == 1 else []
        return {
            metric: GroupEstimate(
                value,
                influences.get(metric),
                np.array([draw.get(metric, math.nan) for draw in drawn]) if drawn else None,
            )
            for metric, value in values.items()
        }


def _by_metric(groups: list[_Metrics]) -> dict[str, Groups]:
    return {metric: [group[metric] for group in groups] for metric in groups[0]}
