"""Labels or predictions as they were saved: their distinct values, and a code per row."""

import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import UqError
from uq_cli.store.column import Column
from uq_cli.store.formats.table import Table, number
from uq_cli.store.reading import NamedArray
from uq_cli.store.scratch import Scratch
from uq_cli.text import listed

ABSENT = -1  # The code of a row for which the file has no value.
_TRUTH = {"false": 0.0, "true": 1.0}
_SMALL_RANGE = 1 << 16


def as_number(text: str) -> float | None:
    return _TRUTH.get(text.lower(), number(text))


def spelt(value: object) -> str:
    """One spelling for 1, 1.0 and True."""
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return str(int(value) if isinstance(value, bool) else value)


def distinct(piece: HostArray) -> tuple[list[str], HostArray]:
    """The values as text, and each row's place among them."""
    piece = piece.ravel()
    if piece.dtype.kind in "biu" and piece.size and piece.dtype != np.uint64:
        low = int(piece.min())
        if int(piece.max()) - low < _SMALL_RANGE:  # Counting is much quicker than sorting.
            offsets = piece.astype(np.int64) - low
            present = np.bincount(offsets) > 0
            values = np.flatnonzero(present) + low
            return list(map(str, values.tolist())), (np.cumsum(present) - 1)[offsets]
    values, places = np.unique(piece, return_inverse=True)
    return list(map(spelt, values.tolist())), places


@dataclass(frozen=True)
class Coded:
    values: list[str]  # Empty text stands for an empty cell or a null.
    codes: Column  # Each row's place in `values`, or ABSENT.
    arrays: list[NamedArray]  # Where they were read, one after another.
    lengths: list[int]  # The number of samples in each.
    width: int  # Rows per sample.
    scratch: Scratch
    order: Column | None = None  # Each sample's place in the arrays, if not its own number.

    @staticmethod
    def of(
        array: NamedArray,
        pieces: Iterable[HostArray],
        shape: tuple[int, ...],
        scratch: Scratch,
        most: float = np.inf,
    ) -> "Coded":
        """`most` limits the distinct values, so that a wrong column is refused quickly."""
        if array.stored.dtype.kind not in "biufSUOT":
            raise UqError(
                f"{array} holds {array.stored.dtype} values. Save class numbers or names."
            )
        has_nulls = isinstance(array.container, Table) or array.container.is_log
        seen: dict[str, int] = {}
        codes = Column(scratch)
        for piece in pieces:
            values, places = distinct(piece)
            if has_nulls and piece.dtype.kind == "f":
                values = ["" if value == "nan" else value for value in values]
            known = [seen.setdefault(value, len(seen)) for value in values]
            codes.add(np.array(known, np.int32)[places])
            if len(seen) > most:
                raise UqError(
                    f"{array} holds far more values than there are classes ({listed([*seen], 3)}). "
                    "Name the labels with --labels, or score without them: --labels none."
                )
        return Coded(list(seen), codes, [array], [shape[0]], int(np.prod(shape[1:])), scratch)

    @staticmethod
    def joined(parts: Sequence["Coded"]) -> "Coded":
        """One after another."""
        if len(parts) == 1:
            return parts[0]
        seen: dict[str, int] = {}
        codes = Column(parts[0].scratch)
        for part in parts:
            known = [seen.setdefault(value, len(seen)) for value in part.values]
            for piece in part.looked_up(np.array(known, np.int32), ABSENT):
                codes.add(piece)
        arrays = [array for part in parts for array in part.arrays]
        lengths = [length for part in parts for length in part.lengths]
        return replace(parts[0], values=list(seen), codes=codes, arrays=arrays, lengths=lengths)

    @property
    def array(self) -> NamedArray:
        return self.arrays[0]

    @property
    def are_positions(self) -> bool:
        """Whether uq itself numbered them, so that they are not names, whatever the classes are."""
        container = self.array.container
        is_ours = container.is_log or container.attribute("uq_format", "") is not None
        return is_ours and self.array.stored.dtype.kind in "iu"

    def looked_up(self, table: HostArray, absent: object) -> Iterator[HostArray]:
        """Each row's entry in `table`, which has one per value."""
        table = np.append(table, np.array(absent, table.dtype))
        return (table[piece] for piece in self.codes.pieces())

    def taken(self, order: Column) -> "Coded":
        """The samples at these places. -1 gives a sample with no value."""
        codes = np.append(self.codes[:], np.full(self.width, ABSENT, np.int32))
        pieces = (codes.reshape(-1, self.width)[piece].ravel() for piece in order.pieces())
        return replace(self, codes=Column(self.scratch, pieces), order=order)

    def without(self, samples: Column) -> "Coded":
        """With no value in the samples that are marked."""
        width, step = self.width, 1 + _SMALL_RANGE // self.width
        pieces = (
            np.where(
                samples[start : start + step].repeat(width),
                ABSENT,
                self.codes[start * width : (start + step) * width],
            )
            for start in range(0, len(samples), step)
        )
        return replace(self, codes=Column(self.scratch, pieces))

    def used(self) -> list[str]:
        """The values that some row has."""
        found = np.zeros(len(self.values) + 1, bool)
        for piece in self.codes.pieces():
            found[piece] = True
        return list(itertools.compress(self.values, found.tolist()))

    def first(self, wanted: Iterable[str]) -> tuple[str, NamedArray, str]:
        """Of the first row that has one of these values: the value, its array and its place."""
        chosen, row = set(wanted), 0
        for piece in self.looked_up(np.array([v in chosen for v in self.values], bool), False):
            row += int(piece.argmax()) if piece.any() else len(piece)
            if piece.any():
                break
        value, sample = self.values[self.codes[row : row + 1][0]], row // self.width
        sample = sample if self.order is None else int(self.order[sample : sample + 1][0])
        return value, *located(self.arrays, self.lengths, sample)


def located(
    arrays: Sequence[NamedArray], lengths: Sequence[int], row: int
) -> tuple[NamedArray, str]:
    """Of arrays that follow one another, the one that has this row, and the row's name there."""
    starts = [0, *itertools.accumulate(lengths)]
    number = bisect.bisect(starts, row) - 1
    return arrays[number], arrays[number].row_name(row - starts[number])
