"""One model's scored sets, and the metrics that are estimated from them."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from uq_cli.backend import HostArray, lazy
from uq_cli.measures.registry import Measure
from uq_cli.report.results import MISCLASSIFICATION, OOD, PREDICTION, DataSet
from uq_cli.spec import Signature
from uq_cli.stats.calibration import quality
from uq_cli.stats.inference import Bootstrap, GroupEstimate, Groups
from uq_cli.stats.metrics import QUALITY_METRICS, RANKING_METRICS, SELECTIVE_METRICS
from uq_cli.stats.ranking import Ranking, Sorted
from uq_cli.text import count

# For one group: each metric's estimate, or the reason why it has none.
_Metrics = dict[str, GroupEstimate | str]

_DEPENDENT = (
    "Intervals here are too narrow, and p-values too small: they take the tokens or pixels of one "
    "sample as independent. Add --reduce mean (or max or sum) for one score per sample."
)


@dataclass(frozen=True)
class ScoredSet:
    """Arrays are shaped (groups, rows), except those that the groups share. Padding is left out.

    A column of `scores` may be read from disk each time, so hold few at once.
    """

    data: DataSet
    scores: Mapping[str, HostArray]
    prediction: HostArray
    labels: HostArray | None
    outcome: Mapping[str, HostArray]
    class_names: HostArray | None = None
    ids: HostArray | None = None  # One per sample of the file.
    places: HostArray | None = None  # Each row's index in the file, if that has padding.
    starts: HostArray | None = None  # Each sample's first row, if `scores` is per sample.

    def labelled(self, group: int) -> tuple[HostArray, HostArray]:
        """Which rows of `prediction` and `outcome` have a label, and which of those are right."""
        assert self.labels is not None
        known = self.labels >= 0
        return known, self.prediction[group][known] == self.labels[known]

    def scores_labelled(self, group: int) -> tuple[HostArray, HostArray]:
        """As `labelled`, for the rows of `scores`. A sequence is right if all its tokens are."""
        if self.starts is None:
            return self.labelled(group)
        assert self.labels is not None
        labelled = self.labels >= 0
        wrong = labelled & (self.prediction[group] != self.labels)
        known = np.logical_or.reduceat(labelled, self.starts)
        return known, ~np.logical_or.reduceat(wrong, self.starts)[known]

    def place_of(self, row: int) -> tuple[int, int]:
        """For a row of `scores`: its sample in the file, and its flat index in that sample."""
        row = row if self.starts is None else self.starts[row]
        row = row if self.places is None else self.places[row]
        return divmod(int(row), self.data.header.rows_per_sample)

    def name_of(self, row: int) -> str:
        """For a row of `scores`: its sample's id or index, and then its token or pixel."""
        header, (sample, place) = self.data.header, self.place_of(row)
        name = str(sample if self.ids is None else self.ids[sample])
        if not header.inner or self.starts is not None:
            return name
        within = zip(dict(header.inner), np.unravel_index(place, header.inner_shape), strict=True)
        return f"{name} ({', '.join(f'{letter} {index}' for letter, index in within)})"


@dataclass(frozen=True)
class Estimates:
    """Every metric of one measure on one task, group by group."""

    task: str
    set: str
    metrics: dict[str, Groups]
    measure: str = ""
    definition: str = ""  # As in `Result`.
    constant: bool = False  # For outputs of this shape, the measure is 0 by its definition.


@dataclass(frozen=True)
class Estimator:
    signature: Signature
    id: ScoredSet
    ood: list[ScoredSet]
    undefined: Mapping[str, str]  # For each measure, why a score of it can be NaN.
    bootstrap: Bootstrap = field(default_factory=Bootstrap)
    measures: Mapping[str, Measure] = field(default_factory=dict)  # Without a file's own scores.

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
    def caveat(self) -> str:
        has_places = any(s.data.header.rows_per_sample > 1 for s in (self.id, *self.ood))
        return _DEPENDENT if has_places and self.groups == 1 and not self.signature.reduce else ""

    def definition(self, measure: str) -> str:
        return self.measures[measure].name if measure in self.measures else ""

    def quality(self) -> Estimates:
        groups = [self._quality(group) for group in range(self.groups)]
        return Estimates(PREDICTION, self.id.data.name, _by_metric(groups))

    def detection(self, measure: str, tasks: Iterable[ScoredSet]) -> Iterator[Estimates]:
        """Every metric of one measure, task by task."""
        header, definition = self.id.data.header, self.definition(measure)
        constant = measure in self.measures and self.measures[measure].is_constant(header)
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
            task = MISCLASSIFICATION if scored is self.id else OOD
            yield Estimates(
                task, scored.data.name, _by_metric(groups), measure, definition, constant
            )

    def shift(self, measure: str, scored: ScoredSet) -> Groups:
        """The mean score on an OOD set minus that on the ID set."""
        if measure not in scored.scores:
            return [f"{scored.data.name} does not have this score"]
        with np.errstate(all="ignore"):
            shifts = scored.scores[measure].mean(axis=1) - self.id.scores[measure].mean(axis=1)
        return [
            GroupEstimate(s) if math.isfinite(s) else "scores not finite" for s in shifts.tolist()
        ]

    @lazy
    def _scores_labelled(self) -> list[tuple[HostArray, HostArray]]:
        return [self.id.scores_labelled(group) for group in range(self.groups)]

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
        right, wrong = self.right_and_wrong(inside, group)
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
        """Negatives and positives share one numbering of rows, which `picks` resample."""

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
            # These metrics stay per token or pixel, but a resample draws whole samples.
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
