"""The mean cost of decisions, with bounds that hold although dear mistakes are rare."""

import math
from dataclasses import dataclass

import numpy as np

from uq_cli.backend import HostArray, special
from uq_cli.spec import Costs


def row_costs(costs: Costs, labels: HostArray, decisions: HostArray) -> HostArray:
    """A label or a decision that is no class, as for a failed reply, costs the most that it can."""
    classes = len(costs.table)
    table = np.pad(np.array(costs.table), (0, 1))
    table[:, -1] = table.max(axis=1)
    table[-1] = table.max(axis=0)
    return np.asarray(table[labels.clip(-1, classes), decisions.clip(-1, classes)])


def best_constant_cost(costs: Costs, labels: HostArray) -> float:
    """The mean cost of the one decision that is cheapest for all of these rows."""
    rows = np.bincount(labels, minlength=len(costs.table))
    return float(np.min(rows / len(labels) @ np.array(costs.table)))


@dataclass(frozen=True)
class MeanCost:
    value: float
    error: float  # The standard error.
    step: float  # What one more of the dearest mistakes would add.

    def bounds(self, level: float) -> tuple[float, float]:
        """Fay and Feuer's gamma bounds, each one-sided at `level`.

        The upper one allows for one more of the dearest mistakes, which a small set may lack.
        """

        def quantile(mean: float, error: float, share: float) -> float:
            if not (mean and error):
                return mean
            shape = (mean / error) ** 2
            return float(special(np).gammaincinv(shape, share)) * mean / shape

        low = quantile(self.value, self.error, level)
        return low, quantile(self.value + self.step, math.hypot(self.error, self.step), 1 - level)
