"""Rows of a data set, which may be in memory or read on demand."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from uq_cli.backend import HostArray

_BYTES_AT_A_TIME = 1 << 24


@dataclass(frozen=True, eq=False)
class Samples:
    """Images are (rows, channels, height, width), in uint8 or floats. Features are (rows, size)."""

    read: Callable[[HostArray], HostArray]  # Takes row numbers.
    count: int
    labels: HostArray | None = None  # Indices into `class_names`.
    class_names: tuple[str, ...] = ()
    ids: HostArray | None = None
    is_pixels: bool = True  # uint8, or floats in [0, 1].
    array: HostArray | None = None  # Every row, if they are in memory.
    shift: tuple[str, int] | None = None  # Its name and strength, if the rows are a shifted copy.
    split: str | None = None  # train, val or test, for rows of the data set that the run is on.
    is_cut: bool = False  # They were drawn from the training rows, and not saved as a split.
    columns: tuple[str, ...] | None = None  # The features' names, if they came in a data frame.
    # If the file lists its classes: the name there of each of `class_names`.
    given_names: Mapping[str, str] = field(default_factory=dict)

    @staticmethod
    def of(
        array: HostArray, labels: HostArray | None = None, names: tuple[str, ...] = ()
    ) -> "Samples":
        labels = None if labels is None else labels.astype(np.int64).ravel()
        return Samples(array.__getitem__, len(array), labels, names)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.read(np.arange(1)).shape[1:])

    def take(self, rows: HostArray) -> "Samples":
        return dataclasses.replace(
            self.with_reader(lambda wanted: self.read(rows[wanted])),
            count=len(rows),
            labels=None if self.labels is None else self.labels[rows],
            ids=None if self.ids is None else self.ids[rows],
        )

    def with_reader(self, read: Callable[[HostArray], HostArray]) -> "Samples":
        return dataclasses.replace(self, read=read, array=None)

    def blocks(self) -> Iterator[tuple[int, HostArray]]:
        """Every row, a block at a time, each block with the number of its first row."""
        step = min(1024, max(1, _BYTES_AT_A_TIME // self.read(np.arange(1)).nbytes))
        for start in range(0, self.count, step):
            yield start, self.read(np.arange(start, min(start + step, self.count)))


# By name (train, val, test), each loaded when it is called. A set that is not split has only "all".
Splits = Mapping[str, Callable[[], Samples]]


def numbered(classes: int, first: int = 0) -> tuple[str, ...]:
    return tuple(map(str, range(first, first + classes)))


def as_float(batch: Tensor) -> Tensor:
    return batch / 255 if batch.dtype == torch.uint8 else batch
