"""Thresholds with finite-sample guarantees. A row passes if `score <= t`, so NaN never does."""

import bisect
import math
from fractions import Fraction

import numpy as np
from scipy.special import betaincc, betainccinv

from uq_cli.backend import HostArray

STARTS = 5
_MOST_GRID_ROWS = 200
_GRID_SHARE = 20
_ROUNDING = 1e-12


def binomial_cdf(hits: HostArray | float, trials: HostArray | float, chance: float) -> HostArray:
    """P(X <= hits). scipy's `bdtr` loses digits as the trials grow."""
    misses = np.subtract(trials, hits)
    return np.where(misses > 0, betaincc(np.add(hits, 1), np.maximum(misses, 1), chance), 1.0)


def widen(thresholds: HostArray | float) -> HostArray:
    """Raise thresholds slightly, so that a tied score passes however a device rounds it."""
    with np.errstate(over="ignore"):
        return np.multiply(thresholds, 1 + _ROUNDING * np.sign(thresholds))


def conformal_rank(rows: int, level: float, delta: float | None = None) -> int:
    """k, such that a new score is at most the k-th smallest of `rows` with chance `level`.

    That is on average, or with confidence `1 - delta` if it is given. Too few rows give `rows + 1`.
    """
    if delta is None:
        return math.ceil(Fraction(str(level)) * (rows + 1))
    # P(Binomial(rows, level) >= k), as a lower tail, which keeps the digits of a small delta.
    return bisect.bisect_left(
        range(rows + 1), True, key=lambda k: bool(binomial_cdf(rows - k, rows, 1 - level) <= delta)
    )


def conformal_threshold(scores: HostArray, level: float, delta: float | None = None) -> float:
    """The score at `conformal_rank`: +inf if there are too few scores, NaN if too many are NaN."""
    k = conformal_rank(len(scores), level, delta)
    return math.inf if k > len(scores) else float(np.partition(scores, k - 1)[k - 1])


def conformal_rows(level: float, delta: float | None = None) -> int:
    """The fewest rows that give a threshold."""
    if delta is None:
        exact = Fraction(str(level))
        return math.ceil(exact / (1 - exact))
    return math.ceil(math.log(delta) / math.log(level))


def grid_rows(rows: int) -> int:
    """How many of the risk check's rows are set aside to propose candidate thresholds."""
    return min(_MOST_GRID_ROWS, rows // _GRID_SHARE)


def risk_rows(alpha: float, delta: float) -> int:
    """The fewest rows, with `grid_rows`, that can certify a model that makes no mistake."""
    tested = math.ceil(math.log(delta / STARTS) / math.log1p(-alpha))
    return next(
        n for n in range(tested, tested + _MOST_GRID_ROWS + 1) if n - grid_rows(n) >= tested
    )


class RiskTests:
    """Learn-then-Test: exact binomial tests along a rising `grid`, from five starting points.

    The grid must not depend on the rows that are tested.
    """

    def __init__(self, grid: HostArray, scores: HostArray, wrong: HostArray) -> None:
        self.grid = grid
        self.accepted = np.searchsorted(np.sort(scores), grid, side="right")
        self.wrong = np.searchsorted(np.sort(scores[wrong]), grid, side="right")
        self.starts = [-(-i * len(grid) // STARTS) - 1 for i in range(1, STARTS + 1)]

    def certify(self, alpha: float, delta: float) -> int | None:
        """The grid index of the highest threshold whose risk is shown to be at most `alpha`."""
        best, shares = None, 0
        for j, p in enumerate(binomial_cdf(self.wrong, self.accepted, alpha).tolist()):
            shares += self.starts.count(j)
            if shares and p <= delta * shares / STARTS:
                best = j
            else:
                shares = 0
        return best

    def nearest(self, delta: float) -> tuple[int, float]:
        """The starting point with the lowest upper bound on its risk, and that bound."""

        def bound(j: int) -> float:
            wrong, right = self.wrong[j], self.accepted[j] - self.wrong[j]
            level = delta * self.starts.count(j) / STARTS
            return float(betainccinv(wrong + 1, right, level)) if right else 1.0

        best = min(reversed(self.starts), key=bound)
        return best, bound(best)


def rates_differ(hits: float, rows: float, other_hits: float, other_rows: float) -> bool:
    """Whether chance alone gives two rates this far apart less than once in a thousand times.

    It tests how the rarer outcome is divided between the two samples, which is conservative.
    """
    if hits + other_hits > (rows + other_rows) / 2:
        hits, other_hits = rows - hits, other_rows - other_hits
    total, share = hits + other_hits, rows / (rows + other_rows)
    tails = binomial_cdf(hits, total, share), binomial_cdf(other_hits, total, 1 - share)
    return bool(2 * min(map(float, tails)) < 1e-3)
