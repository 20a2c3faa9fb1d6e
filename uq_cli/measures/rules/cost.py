"""The user's own costs: loss(q)_y = C[y, a(q)], where a(q) is the cheapest decision under q.

The zero-one loss is the case C = 1 - I, and like it this rule has no central prediction.
"""

import functools
from dataclasses import replace

import numpy as np

from uq_cli.backend import Array, HostArray, shared
from uq_cli.measures.beliefs import Rule
from uq_cli.measures.point import Point
from uq_cli.spec import Costs


class CostTable:
    """The formulas for one table of costs."""

    def __init__(self, costs: Costs) -> None:
        self.values: HostArray = np.array(costs.table)
        self.rule = replace(RULE, bayes=self.bayes, divergence=self.divergence)

    def decision(self, p: Point) -> Array:
        """The cheapest decision, and the lowest class on a tie."""
        return _cheapest(p, self)[1]

    def bayes(self, p: Point) -> Array:
        return self._cost(p, p) / p.total

    def divergence(self, p: Point, q: Point) -> Array:
        least = self._cost(p, p)
        excess = self._cost(p, q) - least
        return p.xp.where(excess <= least * Costs.ROUNDING, 0.0, excess) / p.total

    def _cost(self, truth: Point, forecast: Point) -> Array:
        return truth.xp.take_along_axis(_cheapest(truth, self)[0], self.decision(forecast), axis=-1)


@shared
def _cheapest(p: Point, table: CostTable) -> tuple[Array, Array]:
    """Each decision's expected cost, times `p.total`; and the cheapest."""
    xp = p.xp
    expected = p.weights @ xp.asarray(table.values, device=p.weights.device)
    # A probability that equals the threshold must tie, although it went through log and exp.
    tied = xp.min(expected, axis=-1, keepdims=True) * (1 + Costs.ROUNDING)
    return expected, xp.argmin(xp.maximum(expected, tied), axis=-1, keepdims=True)


table_of = functools.lru_cache(maxsize=16)(CostTable)


def _needs_costs(*points: Point) -> Array:
    raise AssertionError("a `Job` gives the rule its costs")


RULE = Rule(
    name="cost",
    summary="by --costs or --threshold; no index 3",
    bayes=_needs_costs,
    divergence=_needs_costs,
)
