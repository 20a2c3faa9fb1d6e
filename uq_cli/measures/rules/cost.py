"""The user's own costs: loss(q)_y = C[y, a(q)], where a(q) is the cheapest decision under q.

The zero-one loss is the case C = 1 - I, and like it this rule has no central prediction.
"""

import functools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from uq_cli.backend import Array, HostArray, shared
from uq_cli.measures.beliefs import Rule
from uq_cli.measures.point import Point
from uq_cli.spec import Costs

_ROUNDING = 1e-12


class _Cheapest(NamedTuple):
    """The costs are times `Point.total`, which spares a division per class."""

    expected: Array  # The cost of each decision.
    least: Array
    tied: Array  # Up to here, a cost differs from the least only by rounding.
    decision: Array


class CostTable:
    """The formulas for one table of costs."""

    def __init__(self, costs: Costs) -> None:
        self.values: HostArray = np.array(costs.table)
        self.rule = replace(RULE, bayes=self.bayes, divergence=self.divergence)

    def decision(self, p: Point) -> Array:
        """The cheapest decision, and the lowest class on a tie."""
        return _choose(p, self).decision

    def bayes(self, p: Point) -> Array:
        return _choose(p, self).least / p.total

    def divergence(self, p: Point, q: Point) -> Array:
        best = _choose(p, self)
        paid = p.xp.take_along_axis(best.expected, self.decision(q), axis=-1)
        return p.xp.where(paid <= best.tied, 0.0, paid - best.least) / p.total


@shared
def _choose(p: Point, table: CostTable) -> _Cheapest:
    xp = p.xp
    expected = p.weights @ xp.asarray(table.values, device=p.weights.device)
    least = xp.min(expected, axis=-1, keepdims=True)
    # A probability that equals the threshold must tie, although it went through log and exp.
    tied = least * (1 + _ROUNDING)
    decision = xp.argmin(xp.maximum(expected, tied), axis=-1, keepdims=True)
    return _Cheapest(expected, least, tied, decision)


table_of = functools.lru_cache(maxsize=16)(CostTable)


def _needs_costs(*points: Point) -> Array:
    raise AssertionError("a `Job` gives the rule its costs")


RULE = Rule(
    name="cost",
    summary="by --costs or --threshold; no index 3",
    bayes=_needs_costs,
    divergence=_needs_costs,
)
