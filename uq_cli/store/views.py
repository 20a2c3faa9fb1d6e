"""Some of a member's samples, or the first of its models, presented as a member."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from uq_cli.backend import Array, HostArray
from uq_cli.spec import UqError
from uq_cli.store.column import PIECE, Column
from uq_cli.store.member import Features, Head, Member
from uq_cli.store.scratch import Scratch


class _View(Member):
    def __init__(self, whole: Member) -> None:
        self._whole, self.name, self.header = whole, whole.name, whole.header
        self.classes, self.set_name, self.is_binary = whole.classes, whole.set_name, whole.is_binary
        self.columns, self.coded = whole.columns, whole.coded
        self.seekable, self.stride = whole.seekable, whole.stride

    def metadata(self, name: str) -> Column | None:
        return self._whole.metadata(name)

    def head(self, group: int) -> Head | None:
        found, members = self._whole.head(group), self.header.members
        return found and (found[0][:members], found[1][:members])


class FirstMembers(_View):
    def __init__(self, whole: Member, members: int) -> None:
        super().__init__(whole)
        self.header = replace(whole.header, members=members)

    def read(self, group: int, start: int, stop: int, *, resident: bool = False) -> Array:
        return self._whole.read(group, start, stop, resident=resident)[:, : self.header.members]

    def check(self, values: Array, group: int, first: int) -> None:
        self._whole.check(values, group, first)

    def features(self) -> Features | None:
        if (found := self._whole.features()) is None:
            return None
        members = min(found.members, self.header.members)
        return Features(found.width, members, lambda *span: found.read(*span)[:, :members])


class Samples(_View):
    """The samples at the places that `order` gives. Its columns are left to the caller."""

    def __init__(self, whole: Member, order: Column, scratch: Scratch) -> None:
        super().__init__(whole)
        self._order, self._scratch, self.stride = order, scratch, 1
        self.header = replace(whole.header, samples=len(order))

    def read(self, group: int, start: int, stop: int, *, resident: bool = False) -> Array:
        header = self.header
        return gather(
            lambda low, high: self._whole.read(group, low, high),
            self._order[start:stop],
            header.rows_per_sample,
            header.members * header.classes,
        )

    def check(self, values: Array, group: int, first: int) -> None:
        try:
            self._whole.check(values, group, first)
        except UqError:  # Its message has the wrong row, so find the right one.
            width = self.header.rows_per_sample
            for row in range(len(values)):
                sample, place = divmod(first + row, width)
                origin = int(self._order[sample : sample + 1][0]) * width + place
                self._whole.check(values[row : row + 1], group, origin)
            raise

    def metadata(self, name: str) -> Column | None:
        found = self._whole.metadata(name)
        return found and self.picked(found)

    def features(self) -> Features | None:
        if (found := self._whole.features()) is None:
            return None

        def read(group: int, start: int, stop: int) -> HostArray:
            wanted, size = self._order[start:stop], found.members * found.width
            return gather(lambda low, high: found.read(group, low, high), wanted, 1, size)

        return replace(found, read=read)

    def picked(self, column: Column, width: int = 1) -> Column:
        """Our samples of a column with `width` rows per sample, and perhaps several groups."""
        rows, step = self._whole.header.samples * width, 1 + PIECE // width
        found = Column(self._scratch)
        for first in range(0, len(column), rows):

            def read(low: int, high: int, first: int = first) -> HostArray:
                return column[first + low * width : first + high * width]

            for start in range(0, len(self._order), step):
                found.add(gather(read, self._order[start : start + step], width, 1))
        return found


def gather(
    read: Callable[[int, int], HostArray], wanted: HostArray, width: int, size: int
) -> HostArray:
    """The wanted samples, each of `width` rows of `size` values, from reads of bounded length."""
    step = max(len(wanted), 1 + PIECE // max(1, width * size))
    order = np.argsort(wanted, kind="stable")
    rising, pieces, done = wanted[order], [], 0
    while done < len(rising):
        some = rising[done : np.searchsorted(rising, rising[done] + step)]
        values = read(int(some[0]), int(some[-1]) + 1)
        pieces.append(
            values.reshape(len(values) // width, width, *values.shape[1:])[some - some[0]]
        )
        done += len(some)
    found = np.concatenate(pieces)[np.argsort(order)]
    return found.reshape(len(wanted) * width, *found.shape[2:])
