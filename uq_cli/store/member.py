"""What a `Source` needs of each file, or of each run of shards, that it joins."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from uq_cli.backend import Array, HostArray
from uq_cli.spec import Header
from uq_cli.store.column import Column
from uq_cli.store.layout.coded import Coded
from uq_cli.store.layout.numbering import Classes

# The last layer's weight (members, classes, width) and bias (members, classes).
Head: TypeAlias = tuple[HostArray, HostArray]


@dataclass(frozen=True)
class Features:
    width: int
    members: int  # 1 if the members share them.
    read: Callable[[int, int, int], HostArray]  # (group, start, stop) -> (rows, members, width)


class Member(ABC):
    name: str
    header: Header
    classes: Classes  # For multi-label outputs they are the labels.
    set_name: str | None
    columns: dict[str, Column]  # ids, mask, failed, confidence and scores/NAME.
    coded: dict[str, Coded]  # labels, and for answers prediction and correct.
    seekable: bool
    stride: int  # Reads are quickest if they start at its multiples.
    is_binary: bool

    @property
    def class_names(self) -> HostArray | None:
        return None if self.classes.names is None else np.array(self.classes.names)

    @abstractmethod
    def read(self, group: int, start: int, stop: int, *, resident: bool = False) -> Array:
        """Unchecked values of some samples, shaped (rows, members, classes), with any strides.

        For a mixture the middle axis holds alpha, q and tau. `resident` leaves a tensor a tensor.
        """

    @abstractmethod
    def check(self, values: Array, group: int, first: int) -> None:
        """Refuse the first bad row of what `read` gave, from row `first` of `group` on."""

    @abstractmethod
    def metadata(self, name: str) -> Column | None:
        """A key or column with one value per sample."""

    @abstractmethod
    def features(self) -> Features | None: ...

    @abstractmethod
    def head(self, group: int) -> Head | None: ...
