"""Recall, precision and F1 per class, and their means over the classes."""

import numpy as np

from uq_cli.backend import HostArray


class ClassCounts:
    """From one label and one prediction per row. A negative one belongs to no class."""

    def __init__(self, labels: HostArray, prediction: HostArray, classes: int) -> None:
        # Both count from 1 here, so that 0 can stand for no class.
        self._labels, self._prediction = (
            np.maximum(each, -1).astype(np.intp) + 1 for each in (labels, prediction)
        )
        self._right = self._labels == self._prediction
        self.labelled, self.predicted, self.hits = (
            np.bincount(each, minlength=classes + 1)[1:]
            for each in (self._labels, self._prediction, self._labels[self._right])
        )

    def means(self) -> dict[str, float]:
        """As in scikit-learn, over the classes that occur: for F1, as a label or a prediction."""
        return {
            metric: float(np.mean(worth * self.hits[sizes > 0] / sizes[sizes > 0]))
            for metric, (worth, sizes) in self._ratios().items()
            if sizes.any()
        }

    def influences(self) -> dict[str, HostArray]:
        """The change in each of `means` per unit of each row's weight."""
        found = {}
        for metric, (worth, sizes) in self._ratios().items():
            divisors = np.maximum(sizes, 1)
            share = np.append(0, 1 / divisors) / max(1, np.count_nonzero(sizes))
            dilution = np.append(0, worth * self.hits / divisors) * share
            found[metric] = worth * self._right * share[self._labels] - dilution[self._labels]
            if metric == "macro_f1":
                found[metric] -= dilution[self._prediction]
        return found

    def _ratios(self) -> dict[str, tuple[int, HostArray]]:
        """Each class's value is its hits, times the first of these, over the second."""
        return {
            "macro_f1": (2, self.labelled + self.predicted),
            "balanced_accuracy": (1, self.labelled),
        }
