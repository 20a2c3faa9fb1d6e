"""Counts how each window's decisions turned out, and tests that against the reference's."""

from collections import defaultdict

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.pipeline.ood_rows import labels_of
from uq_cli.pipeline.slices import SampleSlices
from uq_cli.report.monitoring import WITH_LABELS
from uq_cli.stats.costs import MeanCost, row_costs
from uq_cli.stats.inference import Estimate, exact_interval
from uq_cli.stats.metrics import WINDOW_METRICS
from uq_cli.stats.shift import has_fallen, has_risen
from uq_cli.stats.significance import ALPHA
from uq_cli.store.source.source import Source

_IF_UNDEFINED = {
    "positive_rate": "no rows",
    "accepted": "no rows",
    "recall": "no row is labelled as class 1",
    "accuracy": "no labels",
    "risk": "no accepted row has a label",
}


class Outcomes:
    """Sums by window. The reference is one window."""

    def __init__(self, source: Source, windows: SampleSlices) -> None:
        self._source, self.windows, self._costs = source, windows, source.header.reported_costs
        # A file of labels may have no rows yet.
        self.has_labels = source.labels is not None or source.reading.options.labels is not None
        # For each metric: the sum of its values, and the number of rows that have one.
        self.sums: dict[str, HostArray] = defaultdict(lambda: np.zeros((2, len(windows.values))))

    def add(self, metric: str, rows: slice, values: HostArray, among: HostArray | bool) -> None:
        codes = self.windows.codes[rows]
        inside, size = among & (codes >= 0), len(self.windows.values)
        self.sums[metric] += [np.bincount(codes[inside], w, size) for w in (values[inside], None)]

    def add_predictions(self, rows: slice, predicted: HostArray, class_1: int | None) -> HostArray:
        """Gives which are right. With two classes, `class_1` is this set's number for it."""
        labels, judged = labels_of(self._source, np.arange(rows.start, rows.stop))
        right: HostArray = predicted == labels
        self.add("accuracy", rows, right, judged)
        if class_1 is not None:
            self.add("positive_rate", rows, predicted == class_1, True)
            self.add("recall", rows, predicted == class_1, labels == class_1)
        if self._costs:
            costs = row_costs(self._costs, labels, predicted)
            self.add("cost", rows, costs, judged)
            self.add("squared cost", rows, costs**2, judged)
        return right

    def figures(self, window: int) -> dict[str, Estimate]:
        """In the order of `WINDOW_METRICS`."""
        labelled = self._counts("accuracy", window)[1]
        found = {"labelled": Estimate(labelled)}
        for metric in _IF_UNDEFINED.keys() & self.sums.keys():
            hits, rows = self._counts(metric, window)
            if rows:
                found[metric] = Estimate(hits / rows, None, *exact_interval(hits, rows))
            else:
                why = "no labels" if metric == "recall" and not labelled else _IF_UNDEFINED[metric]
                found[metric] = Estimate(None, reason=why)
        if cost := self._cost(window):
            found["cost"] = Estimate(cost.value, None, *cost.bounds(ALPHA / 2))
        elif self._costs:
            found["cost"] = Estimate(None, reason="no labels")
        shown = found.keys() if self.has_labels else found.keys() - WITH_LABELS
        return {metric: found[metric] for metric in WINDOW_METRICS if metric in shown}

    def worse_than(self, reference: "Outcomes", window: int) -> tuple[str, ...]:
        """The metrics in which the window is significantly worse. A cost stands for accuracy."""
        found, cost, usual = [], self._cost(window), reference._cost(0)
        if self._costs and cost and usual and has_risen(cost, usual, self._costs):
            found.append("cost")
        for rate in ["recall"] if self._costs else ["recall", "accuracy"]:
            if has_fallen(*self._counts(rate, window), *reference._counts(rate, 0)):
                found.append(rate)
        return tuple(found)

    def _counts(self, metric: str, window: int) -> tuple[int, int]:
        """A rate's hits, and the rows that they are among."""
        hits, rows = self.sums[metric][:, window] if metric in self.sums else (0, 0)
        return int(hits), int(rows)

    def _cost(self, window: int) -> MeanCost | None:
        if not (self._costs and (rows := self._counts("cost", window)[1])):
            return None
        mean, square = (float(self.sums[n][0, window]) / rows for n in ("cost", "squared cost"))
        return MeanCost(mean, (max(square - mean**2, 0) / rows) ** 0.5, self._costs.dearest / rows)
