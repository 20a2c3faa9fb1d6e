"""Whether new rows look like labelled reference rows.

Scores here are higher where the model is less sure.
"""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from uq_cli.backend import HostArray, special
from uq_cli.spec import Costs
from uq_cli.stats.costs import MeanCost
from uq_cli.stats.inference import Estimate
from uq_cli.stats.selection import are_selective
from uq_cli.stats.significance import ALPHA

STEADY, CLASS_MIX, INPUTS, WORSE = "steady", "class_mix", "inputs", "worse"
LEAST_ROWS = 30  # To judge a window, or to serve as a reference.

_LEVEL = 0.005  # Of each test.
_EXPLAINED_LEVEL = 0.01
_LEAST_DISTANCE = 0.05  # A smaller difference is ignored, or large windows would always differ.
_LEAST_FACTOR = 2  # By which one class's share must change.
_LEAST_FALL = 0.01  # In accuracy or recall.
_RESAMPLES = 1000
_PERMUTATIONS, _PERMUTATIONS_AT_ONCE = 2000, 100
_MOST_EM_STEPS, _EM_TOLERANCE = 200, 1e-5


class ReferenceScores:
    """The reference's scores, and which of its rows were right.

    A window is reduced to counts in bins: one for each distinct reference score, and one for each
    gap around them. That loses nothing that the estimate or the test uses.
    """

    def __init__(self, scores: HostArray, right: HostArray, rng: np.random.Generator) -> None:
        self._values, ranks = np.unique(scores, return_inverse=True)
        self._bins, self._size = 2 * ranks + 1, 2 * len(self._values) + 1
        self._threshold = self._fit(self._bins, right)
        picks = (rng.integers(len(scores), size=len(scores)) for _ in range(_RESAMPLES))
        self._resampled = np.array([self._fit(self._bins[pick], right[pick]) for pick in picks]).T

    def _fit(self, bins: HostArray, right: HostArray) -> tuple[int, float]:
        """The bin, and the share of it, up to which there are as many rows as were right."""
        counts, wanted = np.bincount(bins), np.count_nonzero(right)
        up_to = np.cumsum(counts)
        last = int(np.searchsorted(up_to, wanted))
        return last, 1 - (up_to[last] - wanted) / counts[last] if wanted else 0.0

    def count(self, pieces: Iterable[HostArray]) -> HostArray:
        """A window's scores, as counts in the bins."""
        counts = np.zeros(self._size, np.int64)
        for scores in map(np.sort, pieces):  # Sorted keys are found several times sooner.
            bins = self._values.searchsorted(scores) + self._values.searchsorted(scores, "right")
            counts += np.bincount(bins, minlength=self._size)
        return counts

    def estimated_accuracy(self, counts: HostArray, rng: np.random.Generator) -> Estimate:
        """Average thresholded confidence (Garg et al., 2022), with both sides resampled."""
        rows, below = int(counts.sum()), np.cumsum(counts) - counts
        last, share = self._threshold
        lasts, shares = self._resampled[0].astype(np.intp), self._resampled[1]
        draws = rng.binomial(rows, np.minimum((below[lasts] + shares * counts[lasts]) / rows, 1))
        low, high = np.quantile(draws / rows, [ALPHA / 2, 1 - ALPHA / 2]).tolist()
        return Estimate(float(below[last] + share * counts[last]) / rows, None, low, high)

    def test(self, counts: HostArray, weights: HostArray | None = None) -> tuple[float, float]:
        """The Kolmogorov-Smirnov distance from a window, and its p-value."""
        ours = np.bincount(self._bins, weights, self._size)
        size = len(self._bins) if weights is None else weights.sum() ** 2 / (weights @ weights)
        distance = float(np.abs(np.cumsum(ours / ours.sum() - counts / counts.sum())).max())
        scale = math.sqrt(1 / (1 / size + 1 / counts.sum()))
        return distance, float(special(np).kolmogorov(scale * distance))

    def repeats(self, counts: HostArray) -> bool:
        """Whether a window is made of the reference's own rows.

        Where outputs take few values, chance matches at most 37% of rows with a score that only
        one reference row has.
        """
        is_unique = np.bincount(self._bins, minlength=self._size) == 1
        return bool(np.count_nonzero(counts[is_unique]) > 0.8 * counts.sum())

    def differs(self, counts: HostArray) -> bool:
        distance, p = self.test(counts)
        return p <= _LEVEL and distance >= _LEAST_DISTANCE

    def is_explained(self, counts: HostArray, weights: HostArray) -> bool:
        """Whether the window looks like the reference, once its rows have these weights."""
        if not weights.any():
            return False
        distance, p = self.test(counts, weights)
        return p > _EXPLAINED_LEVEL or distance < _LEAST_DISTANCE


def counts_differ(ours: HostArray, theirs: HostArray, rng: np.random.Generator) -> bool:
    """A permutation chi-square test on two sets of class counts, since classes can be rare."""
    ours, pooled = ours[ours + theirs > 0], (ours + theirs)[ours + theirs > 0]
    rows, total = int(ours.sum()), int(pooled.sum())

    def statistics(counts: HostArray) -> tuple[HostArray, HostArray]:
        gaps = counts / rows - (pooled - counts) / (total - rows)
        return (gaps * gaps / pooled).sum(axis=-1), np.abs(gaps).sum(axis=-1) / 2

    chi_square, distance = statistics(ours)
    as_large, by_chance = 0, []
    for _ in range(_PERMUTATIONS // _PERMUTATIONS_AT_ONCE):
        shuffled = rng.multivariate_hypergeometric(pooled, rows, _PERMUTATIONS_AT_ONCE)
        chi_squares, distances = statistics(shuffled)
        as_large += int(np.sum(chi_squares >= chi_square * (1 - 1e-12)))
        by_chance.append(distances.mean())
        if (as_large + 1) / (_PERMUTATIONS + 1) > _LEVEL:
            return False
    return bool(distance - np.mean(by_chance) >= _LEAST_DISTANCE)


def changed_classes(ours: HostArray, theirs: HostArray) -> HostArray:
    """Per class: whether its share differs significantly and by a factor, however rare it is."""
    pooled, rows, others = ours + theirs, ours.sum(), theirs.sum()
    tail, chance = special(np).bdtr, rows / (rows + others)
    level = _LEVEL / (2 * np.count_nonzero(pooled))  # For both sides of every class.
    fewer = (tail(ours, pooled, chance) <= level) & (_LEAST_FACTOR * ours / rows <= theirs / others)
    more = (tail(theirs, pooled, 1 - chance) <= level) & (
        _LEAST_FACTOR * theirs / others <= ours / rows
    )
    return np.asarray(fewer | more)


def has_fallen(hits: int, rows: int, hits_before: int, rows_before: int) -> bool:
    """Whether a rate is significantly more than a point below an earlier one.

    The two rates' exact one-sided bounds are combined as in Newcombe's interval for a difference.
    """
    if hits == rows or not hits_before:
        return False
    quantile, rate, before = special(np).betaincinv, hits / rows, hits_before / rows_before
    high = quantile(hits + 1, rows - hits, 1 - _LEVEL)
    low = quantile(hits_before, rows_before - hits_before + 1, _LEVEL)
    return before - rate - math.hypot(high - rate, before - low) > _LEAST_FALL


def has_risen(cost: MeanCost, before: MeanCost, costs: Costs) -> bool:
    """As `has_fallen`. A point is one more of the cheapest mistakes in a hundred rows."""
    low, high = cost.bounds(_LEVEL)[0], before.bounds(_LEVEL)[1]
    extra = (each - min(row) for row in costs.table for each in row)
    point = _LEAST_FALL * min(filter(None, extra), default=0)
    return cost.value - before.value - math.hypot(cost.value - low, high - before.value) > point


def selective_windows(
    scores: HostArray,
    labelled: HostArray,
    windows: Mapping[int, HostArray],
    rng: np.random.Generator,
) -> list[int]:
    """Those whose labelled rows differ in score from their unlabelled ones. Each lists its rows.

    Windows with few labels show that only together, so their ranks are also pooled.
    """
    tests = len(windows) + 1 if len(windows) > 1 else 1
    found = [n for n, rows in windows.items() if are_selective(scores[rows], labelled[rows], tests)]
    if found or tests == 1:
        return found
    ranks = np.empty(len(scores))
    for rows in windows.values():
        rising = rows[np.lexsort((rng.random(len(rows)), scores[rows]))]
        ranks[rising] = (np.arange(len(rows)) + rng.random(len(rows))) / len(rows)
    return list(windows) if are_selective(ranks, labelled, 2) else []


def class_weights(probs: HostArray, usual: HostArray) -> HostArray:
    """Each class's share in a window over its `usual` share, by EM (Saerens et al., 2002)."""
    usual, weights = np.maximum(usual, np.finfo(float).tiny ** 0.5), np.ones(len(usual))
    for _ in range(_MOST_EM_STEPS):
        shares = weights * ((1 / (probs @ weights)) @ probs) / len(probs)
        change, weights = np.abs(shares - weights * usual).sum(), shares / usual
        if change < _EM_TOLERANCE:
            break
    return weights
