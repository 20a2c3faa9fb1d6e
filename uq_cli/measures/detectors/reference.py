"""The rows that a detector is fitted on, and the statistics that several detectors share."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from uq_cli.backend import Array, HostArray, Namespace, shared
from uq_cli.spec import UqError

_LARGEST_SIDE = 8192  # Of a square matrix. It takes 512 MiB, and inverting it takes minutes.


class Unfit(UqError):
    """A detector cannot be fitted on these rows. The message follows the detector's name."""


class ClassMoments(NamedTuple):
    counts: HostArray  # For each class that has rows.
    means: HostArray  # (those classes, width)
    covariance: HostArray  # Within classes: pooled, and divided by the number of rows.


@dataclass(frozen=True)
class ReferenceRows:
    """One network's reference rows. Each of the functions reads them afresh, in equal batches."""

    features: Callable[[], Iterator[HostArray]]  # (rows, width), in the type that was stored.
    logits: Callable[[], Iterator[HostArray]]  # (rows, classes), in float64.
    labels: Callable[[], Iterator[HostArray]]  # Negative for a row without one.
    classes: int
    width: int
    head: tuple[HostArray, HostArray] | None = None  # The last layer's weight and bias, if saved.
    neighbours: int | None = None

    @shared
    def by_class(self, unit: bool) -> ClassMoments:
        """Of the labelled rows. If `unit`, they are scaled to length 1 first."""
        batches = map(unit_length, self.features()) if unit else self.features()
        return _moments(zip(batches, self.labels(), strict=True), self.classes, self.width)

    @shared
    def overall(self) -> ClassMoments:
        """Of all the rows, as one class."""
        return _moments(((h, np.zeros(len(h), int)) for h in self.features()), 1, self.width)


def matrix(height: int, width: int, sides: str) -> HostArray:
    """Zeros, unless they are too many. `sides` says what is counted."""
    if height * width > _LARGEST_SIDE**2:
        raise Unfit(
            f"needs a matrix of {height:,} x {width:,} for so many {sides}, and the limit is "
            f"{_LARGEST_SIDE:,} x {_LARGEST_SIDE:,}. knn has no such limit"
        )
    return np.zeros((height, width))


def lengths(vectors: Array, xp: Namespace = np) -> Array:
    return xp.sqrt(xp.sum(vectors * vectors, axis=-1))


def unit_length(features: Array, xp: Namespace = np) -> Array:
    """The rows at length 1, in float64. A row of zeros stays as it is."""
    features = xp.astype(features, xp.float64, copy=False)
    length = lengths(features, xp)[:, None]
    return features / xp.where(length == 0, 1.0, length)


def _moments(
    batches: Iterable[tuple[HostArray, HostArray]], classes: int, width: int
) -> ClassMoments:
    counts, scatter = np.zeros(classes, np.int64), matrix(width, width, "features")
    # Rows are measured from the first of their class, so that a large mean cancels nothing.
    origins, sums = (matrix(classes, width, "classes and features") for _ in range(2))
    for features, labels in batches:
        order = np.argsort(labels, kind="stable")[np.count_nonzero(labels < 0) :]
        rows = features[order].astype(np.float64, copy=False)
        for label, start, size in zip(
            *np.unique(labels[order], return_index=True, return_counts=True), strict=True
        ):
            in_class = rows[start : start + size]
            if not counts[label]:
                origins[label] = in_class[0]
            in_class -= origins[label]
            sums[label] += in_class.sum(axis=0)
            counts[label] += size
        scatter += rows.T @ rows
    seen = counts > 0
    if not seen.any():
        raise Unfit("needs the reference's labels, but no row has one")
    shifts = sums[seen] / counts[seen, None]
    covariance = (scatter - shifts.T @ sums[seen]) / counts.sum()
    return ClassMoments(counts[seen], origins[seen] + shifts, covariance)
