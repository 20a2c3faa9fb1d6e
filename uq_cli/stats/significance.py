"""Tests of a difference, and the correction for making several."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from uq_cli.backend import HostArray, special

ALPHA = 0.05  # The significance level of every interval and test.
Z = statistics.NormalDist().inv_cdf(1 - ALPHA / 2)  # Standard errors to each end of an interval.


@dataclass(frozen=True)
class Difference:
    """A value with two independent errors: from the test rows, and from retraining."""

    value: float
    error: float  # The standard error over rows.
    group_error: float = 0  # The standard error over groups.
    freedom: float = 1  # Its degrees of freedom.

    @property
    def half_width(self) -> float:
        """Half the width of the 95% interval.

        Each error gets its own quantile (Banerjee, 1961). Satterthwaite's pooled degrees of
        freedom would cover too little with two or three groups.
        """
        if not self.group_error:
            return Z * self.error
        t = float(special(np).stdtrit(self.freedom, 1 - ALPHA / 2))
        return math.hypot(Z * self.error, t * self.group_error)

    def p_below(self, bound: float) -> float:
        """One-sided: small if the true difference is below `bound`, over rows or over groups."""
        gap, found = self.value - bound, []
        if self.error:
            found.append(math.erfc(-gap / self.error / math.sqrt(2)) / 2)
        if self.group_error:
            found.append(float(special(np).stdtr(self.freedom, gap / self.group_error)))
        return min(found, default=float(gap >= 0))

    def p_value(self) -> float | None:
        """Two-sided, against no difference: the level at which the interval would reach 0."""
        gap = abs(self.value)
        if not self.group_error:
            if not self.error:
                return None if gap else 1.0
            return math.erfc(gap / self.error / math.sqrt(2))
        functions, low, high = special(np), 0.0, gap / self.group_error
        for _ in range(48):  # Bisect for Student's quantile.
            tail = float(functions.stdtr(self.freedom, -(t := (low + high) / 2)))
            over_rows = self.error and self.error * functions.ndtri(tail)
            low, high = (t, high) if math.hypot(over_rows, t * self.group_error) < gap else (low, t)
        return 2 * tail


@dataclass(frozen=True)
class Gains:
    """How many more rows a run has right than the baseline, in each unit of a slice.

    With groups, a row counts by how far its share of right answers moved.
    """

    values: HostArray
    sizes: HostArray  # Each unit's rows.
    margin: float = 0  # The loss per row that is allowed.
    is_symmetric: bool = True  # Equal models gain and lose alike, as with equally many groups.

    def p_values(self) -> tuple[float, float, float]:
        """McNemar's exact one-sided p-values for a loss and a gain, and their least possible."""
        if not self.values.any():
            return 1, 1, 1
        lost, gained = -self.values[self.values < 0].sum(), self.values[self.values > 0].sum()
        # In steps of a typical move, so that one bad seed of five shows as clearly as it would
        # alone, and a unit of many rows counts once.
        step = np.sum(self.values**2) / (lost + gained)
        step = step if self.is_symmetric else max(1, step)
        ours, theirs = np.array([[lost, gained, lost + gained], [gained, lost, 0]]) / step
        worse, better, least = special(np).betainc(ours, theirs + 1, 0.5).tolist()
        return worse if lost else 1, better if gained else 1, least

    def p_past(self) -> float:
        """One-sided and normal: small if the true loss per row is past the margin."""
        margin = self.margin
        beyond = self.values + margin * self.sizes
        # No less than if that share of the rows were lost, and none gained.
        variance = max(np.sum(beyond**2), self.sizes.sum() * margin * (1 - margin))
        return Difference(float(beyond.sum()), math.sqrt(variance)).p_below(0)


def tarone(p_values: Sequence[float], least: Sequence[float]) -> list[float]:
    """Bonferroni's correction, over only the tests whose `least` possible p-value is as small."""
    found = np.array(p_values, float)
    rivals = np.searchsorted(np.sort(least), found * (1 + 1e-9), "right")
    return [float(p) for p in np.minimum(found * rivals, 1)]


def holm_verdicts(tests: Sequence[Difference | None]) -> list[tuple[float | None, bool]]:
    """Each test's two-sided p-value after Holm's correction, and whether it needs more groups.

    It does if it is significant for these trained models, but not for the recipe that made them.
    """

    def corrected(some: Iterable[Difference | None]) -> list[float | None]:
        raw = [test.p_value() if test else None for test in some]
        adjusted = holm([1 if p is None else p for p in raw])  # One with no p-value still counts.
        return [None if p is None else each for p, each in zip(raw, adjusted, strict=True)]

    over_rows = corrected(Difference(test.value, test.error) if test else None for test in tests)
    return [
        (p, p is not None and rows is not None and rows <= ALPHA < p)
        for p, rows in zip(corrected(tests), over_rows, strict=True)
    ]


def holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    scaled = np.array(p_values)[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return [float(p) for p in adjusted]
