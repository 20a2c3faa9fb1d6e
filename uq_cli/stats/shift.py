"""Whether new rows look like labelled reference rows, and an alarm on a promised risk.

Scores here are higher where the model is less sure.
"""

import math
from collections.abc import Iterable

import numpy as np

from uq_cli.backend import HostArray, special
from uq_cli.stats.inference import Estimate
from uq_cli.stats.significance import ALPHA

STEADY, CLASS_MIX, INPUTS = "steady", "class_mix", "inputs"
ALARM_LEVEL = 20  # It rings falsely with a chance of at most one in this many.

_LEVEL = 0.005  # Of each of the two tests.
_EXPLAINED_LEVEL = 0.01
_LEAST_DISTANCE = 0.05  # A smaller difference is ignored, or large windows would always differ.
_RESAMPLES = 1000
_PERMUTATIONS, _PERMUTATIONS_AT_ONCE = 2000, 100
_MOST_EM_STEPS, _EM_TOLERANCE = 200, 1e-5
_BETS = np.array([0.25, 0.5, 1, 2, 4, 8])
_BET_ROWS = 1 << 16  # Worked through at a time.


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


def class_weights(probs: HostArray, usual: HostArray) -> HostArray:
    """Each class's share in a window over its `usual` share, by EM (Saerens et al., 2002)."""
    usual, weights = np.maximum(usual, np.finfo(float).tiny ** 0.5), np.ones(len(usual))
    for _ in range(_MOST_EM_STEPS):
        shares = weights * ((1 / (probs @ weights)) @ probs) / len(probs)
        change, weights = np.abs(shares - weights * usual).sum(), shares / usual
        if change < _EM_TOLERANCE:
            break
    return weights


def first_alarm(mistakes: HostArray, risk: float) -> int | None:
    """The index of the row at which a bet against `risk` first reaches `ALARM_LEVEL`.

    A new bet starts at every row, so a late rise is found too. The stakes add up to 1, so by
    Ville's inequality the level is seldom ever reached while the risk is at most `risk`.
    """
    bets = np.minimum(_BETS / (1 - risk), 0.5 / risk)[:, None]
    log_wealth = np.full_like(bets, -np.inf)
    for start in range(0, len(mistakes), _BET_ROWS):
        gains = np.log1p(bets * (mistakes[start : start + _BET_ROWS] - risk))
        t = np.arange(1.0, gains.shape[1] + 1) + start
        growth = np.cumsum(gains, axis=1)
        stakes = np.log(101 / ((t + 100) * (t + 101))) - (growth - gains)
        found = growth + np.logaddexp(log_wealth, np.logaddexp.accumulate(stakes, axis=1))
        with np.errstate(over="ignore"):
            raised = np.exp(found).mean(axis=0) + 101 / (t + 101) >= ALARM_LEVEL
        if raised.any():
            return start + int(raised.argmax())
        log_wealth = found[:, -1:]
    return None
