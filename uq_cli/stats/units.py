"""Rows that are not independent: the tokens, pixels or labels of a sample, or the rows of an id."""

import math
from dataclasses import dataclass

import numpy as np

from uq_cli.backend import HostArray, lazy, special
from uq_cli.stats.significance import ALPHA, Z


@dataclass(frozen=True)
class Units:
    """Which rows belong together. Different units are independent."""

    rows: int
    numbers: HostArray | None = None  # Each row's unit, from 0 with no gaps. None if each is one.

    @staticmethod
    def of(keys: HostArray) -> "Units":
        """Rows with equal keys share a unit."""
        distinct, numbers = np.unique(keys, return_inverse=True)
        return Units(len(keys), numbers if len(distinct) < len(keys) else None)

    def only(self, rows: HostArray) -> "Units":
        """`rows` lists them, or is true for each."""
        if self.numbers is None:
            return Units(int(rows.sum()) if rows.dtype == bool else len(rows))
        return Units.of(self.numbers[rows])

    @property
    def is_shared(self) -> bool:
        return self.numbers is not None

    @lazy
    def count(self) -> int:
        return self.rows if self.numbers is None else int(self.numbers.max()) + 1

    @lazy
    def sizes(self) -> HostArray:
        return self.sums(np.ones(self.rows))

    def sums(self, values: HostArray) -> HostArray:
        return values if self.numbers is None else np.bincount(self.numbers, values)

    def influence(self, of_rows: HostArray) -> HostArray:
        """Each unit's `Observed.influence`. There must be two units or more."""
        return of_rows if self.numbers is None else self.sums(of_rows) * self._widening

    def trials(self, hits: HostArray) -> float:
        """How many independent rows would give the rate of `hits` as much variance as it has.

        This is Korn and Graubard's effective sample size.
        """
        if self.numbers is None:
            return self.rows
        rate = float(hits.mean())
        if self.count < 2 or rate in (0, 1):  # Nothing shows how alike the rows of a unit are.
            return self._effective_count
        variance = float(np.sum(self.influence((hits - rate) / self.rows) ** 2))
        return min(self.rows, rate * (1 - rate) / variance) if variance else self.rows

    def resample(self, rng: np.random.Generator) -> HostArray:
        """The rows of as many units as there are, drawn with replacement."""
        drawn = rng.integers(self.count, size=self.count)
        if self.numbers is None:
            return drawn
        times = np.bincount(drawn, minlength=self.count)
        return np.repeat(np.arange(self.rows), times[self.numbers])

    @lazy
    def _effective_count(self) -> float:
        """Kish's: a few large units count for less than as many of equal size."""
        return self.rows**2 / float(np.sum(self.sizes**2))

    @lazy
    def _widening(self) -> float:
        """Units are often few, so the variance gets Bessel's correction and Student's quantile."""
        freedom = max(1, self._effective_count - 1)
        quantile = float(special(np).stdtrit(freedom, 1 - ALPHA / 2))
        return math.sqrt((freedom + 1) / freedom) * quantile / Z
