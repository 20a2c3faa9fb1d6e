"""Columns that are filled a piece at a time, and move to disk when they outgrow their room."""

import bisect
import math
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.store.formats.container import Stored
from uq_cli.store.scratch import Scratch, read_into

PIECE = 1 << 17  # Values that are handled at a time.


class Column(Stored):
    """An array in scratch space that grows by rows. Slices have a type that holds every piece."""

    def __init__(self, scratch: Scratch, pieces: Iterable[HostArray] = ()) -> None:
        self._scratch = scratch
        self._starts: list[int] = []
        self._places: list[tuple[int, np.dtype[Any]]] = []
        self.shape, self.dtype = (0,), np.dtype(np.float64)
        for piece in pieces:
            self.add(piece)

    def add(self, piece: HostArray) -> None:
        self.dtype = np.result_type(self.dtype if self._places else piece.dtype, piece.dtype)
        if len(piece):
            self._starts.append(len(self))
            self._places.append((self._scratch.keep(piece), piece.dtype))
        self.shape = (len(self) + len(piece), *piece.shape[1:])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any, /) -> HostArray:
        rows, *others = self.box(index)
        out = np.empty((len(rows), *self.shape[1:]), self.dtype)
        number, row = bisect.bisect(self._starts, rows.start), rows.start
        while row < rows.stop:
            offset, dtype = self._places[number - 1]
            stop = min([rows.stop, *self._starts[number : number + 1]])
            target = out[row - rows.start : stop - rows.start]
            piece = target if dtype == self.dtype else np.empty(target.shape, dtype)
            offset += (row - self._starts[number - 1]) * (piece.nbytes // len(piece))
            with self._scratch.opened() as stream:
                read_into(stream, offset, piece)
            target[...] = piece
            number, row = number + 1, stop
        return out[(slice(None), *(slice(r.start, r.stop) for r in others))]

    def pieces(self, start: int = 0, stop: int | None = None) -> Iterator[HostArray]:
        stop = len(self) if stop is None else stop
        step = max(1, PIECE // max(1, math.prod(self.shape[1:])))
        return (self[row : min(row + step, stop)] for row in range(start, stop, step))


class Spool(Mapping[str, HostArray]):
    """Named columns that share a scratch space. Any thread may add to them.

    `spool[name]` reads a whole column into memory, shaped (groups, rows), and
    `spool.columns[name][start:stop]` reads a part of it.
    """

    def __init__(self, scratch: Scratch, groups: int = 1) -> None:
        self.columns: dict[str, Column] = {}
        self._scratch, self._groups, self._lock = scratch, groups, threading.Lock()

    def add(self, chunk: Mapping[str, HostArray]) -> None:
        """Append to each of the columns that `chunk` names."""
        with self._lock:
            for name, values in chunk.items():
                self.columns.setdefault(name, Column(self._scratch)).add(values)

    def __getitem__(self, name: str) -> HostArray:
        column = self.columns[name]
        return column[:].reshape(self._groups, len(column) // self._groups)

    def __contains__(self, name: object) -> bool:
        return name in self.columns  # Mapping's own test would read the column.

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)


class OwnScore:
    """A user's own score, whose column has one group after another, indexed as [group, rows]."""

    def __init__(self, column: Column, rows: int) -> None:
        self._column, self._rows = column, rows

    def __getitem__(self, index: tuple[int, slice]) -> HostArray:
        first, rows = index[0] * self._rows, range(self._rows)[index[1]]
        return self._column[first + rows.start : first + rows.stop]
