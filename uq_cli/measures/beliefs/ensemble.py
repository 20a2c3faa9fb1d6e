"""The belief of an ensemble: equal weight on each member's prediction."""

import math
import sys

from uq_cli.backend import Array, lazy, shared
from uq_cli.measures.beliefs import Belief, Rule
from uq_cli.measures.point import Point


class Ensemble(Belief):
    def __init__(self, members: Point) -> None:
        self.xp = members.xp
        self.members = members
        self.size = members.logits.shape[1]

    @lazy
    def mean(self) -> Point:
        if self.size == 1:
            return self.members
        xp = self.xp
        logits = self.blend(1 / self.members.total)
        gaps = logits - xp.max(logits, axis=-1, keepdims=True)
        # Equal means that were summed in different orders must still tie, for the lowest index.
        rounding = 4 * self.size * sys.float_info.epsilon
        return Point(xp, xp.where((gaps > -rounding) & ~self._agreed, 0.0, gaps))

    def average(self, values: Array) -> Array:
        """The mean over members. Dividing first keeps huge values finite."""
        return self.xp.sum(values / self.size, axis=1, keepdims=True)

    def blend(self, shares: Array) -> Array:
        """log of the members' weights, averaged in proportion to `shares`.

        It is finite where the weights underflow, and exact for a class on which the members agree.
        """
        xp = self.xp
        shares = shares / xp.sum(shares, axis=1, keepdims=True)
        shortfall = xp.sum(shares * self._shortfall, axis=1, keepdims=True)
        return self.highest + xp.log1p(shortfall)

    @lazy
    def highest(self) -> Array:
        """Each class's highest gap among the members."""
        return self.xp.max(self.members.gaps, axis=1, keepdims=True)

    @lazy
    def below_highest(self) -> Array:
        below = self.members.gaps - self.highest
        if self.members.has_zeros:
            return self.xp.where(self.highest == -math.inf, 0.0, below)
        return below

    @lazy
    def _shortfall(self) -> Array:
        return self.xp.expm1(self.below_highest)

    @lazy
    def _agreed(self) -> Array:
        return self.xp.all(self.below_highest == 0, axis=(1, 2), keepdims=True)

    @shared
    def centre(self, rule: Rule) -> Point:
        return rule.centre(self) if rule.centre and self.size > 1 else self.mean

    def bayes(self, rule: Rule) -> Array:
        return self.average(rule.bayes(self.members))

    def excess_to_mean(self, rule: Rule) -> Array:
        return self.average(rule.divergence(self.members, self.mean))

    def excess_from_centre(self, rule: Rule) -> Array:
        return self.average(rule.divergence(self.centre(rule), self.members))

    def total(self, rule: Rule, truth: Point) -> Array | None:
        assert rule.total
        totals = rule.total(truth, self.members)
        worst = self.xp.max(totals, axis=1, keepdims=True)
        return self.xp.where(worst == math.inf, worst, self.average(totals))

    def where_agreed(self, agreed: Array, otherwise: Array) -> Array:
        return self.xp.where(self._agreed, agreed, otherwise)
