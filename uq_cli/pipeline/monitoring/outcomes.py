"""Counts how each window's decisions turned out, and tests that against the reference's."""

from collections import defaultdict

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.pipeline.monitoring.windows import rate
from uq_cli.spec import Costs
from uq_cli.stats.costs import MeanCost, row_costs
from uq_cli.stats.inference import Estimate
from uq_cli.stats.shift import has_fallen, has_risen
from uq_cli.stats.significance import ALPHA


class Outcomes:
    """Sums by window. The reference is one window."""

    def __init__(self, windows: int, is_binary: bool, costs: Costs | None) -> None:
        self._windows, self._is_binary, self._costs = windows, is_binary, costs
        self._sums: dict[str, HostArray] = defaultdict(lambda: np.zeros(windows))

    def add(
        self, codes: HostArray, predicted: HostArray, labels: HostArray, known: HostArray
    ) -> None:
        """A row that is `known` but has no class as its label is OOD, and so is wrong."""
        right = known & (labels == predicted)
        columns = {"rows": np.ones(len(codes)), "labelled": known, "right": right}
        if self._is_binary:
            columns |= {"flagged": predicted == 1, "positives": known & (labels == 1)}
            columns["found"] = right & (labels == 1)
        if self._costs:
            cost = row_costs(self._costs, labels, predicted) * known
            columns |= {"cost": cost, "squares": cost**2}
        inside = codes >= 0
        for name, values in columns.items():
            self._sums[name] += np.bincount(codes[inside], values[inside], self._windows)

    def figures(self, window: int, *, has_labels: bool) -> dict[str, Estimate]:
        """In the order of `WINDOW_METRICS`."""
        found, labelled = {}, self._counts(window)["accuracy"][1]
        if self._is_binary:
            flagged, rows = (int(self._sums[name][window]) for name in ("flagged", "rows"))
            found["positive_rate"] = rate(flagged, rows, "no rows")
        if not has_labels:
            return found
        found["labelled"] = Estimate(labelled)
        if cost := self._cost(window):
            found["cost"] = Estimate(cost.value, None, *cost.bounds(ALPHA / 2))
        elif self._costs:
            found["cost"] = Estimate(None, reason="no labels")
        why = "no row is labelled as class 1" if labelled else "no labels"
        return found | {name: rate(*counts, why) for name, counts in self._counts(window).items()}

    def worse_than(self, reference: "Outcomes", window: int) -> tuple[str, ...]:
        """The metrics in which the window is significantly worse. A cost stands for accuracy."""
        before, now = reference._counts(0), self._counts(window)
        found = [name for name in now if has_fallen(*now[name], *before[name])]
        if not self._costs:
            return tuple(found)
        cost, usual = self._cost(window), reference._cost(0)
        is_dearer = cost is not None and usual is not None and has_risen(cost, usual, self._costs)
        return ("cost",) * is_dearer + ("recall",) * ("recall" in found)

    def _counts(self, window: int) -> dict[str, tuple[int, int]]:
        """Each rate's hits, and the rows that they are among."""
        names = {"recall": ("found", "positives")} if self._is_binary else {}
        return {
            metric: (int(self._sums[hits][window]), int(self._sums[rows][window]))
            for metric, (hits, rows) in (names | {"accuracy": ("right", "labelled")}).items()
        }

    def _cost(self, window: int) -> MeanCost | None:
        if not (self._costs and (rows := float(self._sums["labelled"][window]))):
            return None
        mean, square = (float(self._sums[name][window]) / rows for name in ("cost", "squares"))
        return MeanCost(mean, (max(square - mean**2, 0) / rows) ** 0.5, self._costs.dearest / rows)
