"""Columns that are filled a piece at a time, and move to disk when they outgrow their room."""

import bisect
import itertools
import math
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.store.formats.container import FIXED_TEXT, Stored, as_text
from uq_cli.store.scratch import Scratch, read_into

PIECE = 1 << 17  # Values that are handled at a time.


def common_type(*dtypes: np.dtype[Any]) -> np.dtype[Any]:
    """As np.result_type, which cannot join numbers with text of varying length."""
    return next((dtype for dtype in dtypes if dtype.kind == "T"), None) or np.result_type(*dtypes)


class Column(Stored):
    """An array in scratch space that grows by rows. Slices have a type that holds every piece.

    Long text takes only its own length, and its slices have the kind "T" in place of "U".
    """

    def __init__(self, scratch: Scratch, pieces: Iterable[HostArray] = ()) -> None:
        self._scratch = scratch
        self._starts: list[int] = []
        self._places: list[tuple[int, np.dtype[Any]]] = []
        self._longest = 1  # In characters.
        self.shape, self.dtype = (0,), np.dtype(np.float64)
        for piece in pieces:
            self.add(piece)

    def add(self, piece: HostArray) -> None:
        if piece.dtype.kind == "U" and piece.itemsize > 4 * FIXED_TEXT:
            piece = as_text(piece.ravel().tolist()).reshape(piece.shape)
        self.dtype = common_type(self.dtype if self._places else piece.dtype, piece.dtype)
        if len(piece):
            keep = self._keep_text if piece.dtype.kind == "T" else self._scratch.keep
            self._starts.append(len(self))
            self._places.append((keep(piece), piece.dtype))
        self.shape = (len(self) + len(piece), *piece.shape[1:])

    def _keep_text(self, piece: HostArray) -> int:
        """Store the values as UTF-8, and then the offsets at which they start and end."""
        items = piece.ravel().tolist()
        self._longest = max(self._longest, max(map(len, items), default=0))
        encoded = [item.encode() for item in items]
        start = self._scratch.keep(np.frombuffer(b"".join(encoded), np.uint8))
        return self._scratch.keep(np.cumsum([start, *map(len, encoded)], dtype=np.int64))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any, /) -> HostArray:
        rows, *others = self.box(index)
        out = np.empty((len(rows), *self.shape[1:]), self.dtype)
        number, row = bisect.bisect(self._starts, rows.start), rows.start
        while row < rows.stop:
            stop = min([rows.stop, *self._starts[number : number + 1]])
            target = out[row - rows.start : stop - rows.start]
            self._fill(target, *self._places[number - 1], row - self._starts[number - 1])
            number, row = number + 1, stop
        return out[(slice(None), *(slice(r.start, r.stop) for r in others))]

    def _fill(self, target: HostArray, offset: int, dtype: np.dtype[Any], row: int) -> None:
        """Read from that row on of the piece at `offset`."""
        skipped = row * math.prod(self.shape[1:])
        with self._scratch.opened() as stream:
            if dtype.kind != "T":
                piece = target if dtype == self.dtype else np.empty(target.shape, dtype)
                read_into(stream, offset + skipped * dtype.itemsize, piece)
            else:
                read_into(
                    stream, offset + skipped * 8, edges := np.empty(target.size + 1, np.int64)
                )
                stream.seek(edges[0])
                data = stream.read(edges[-1] - edges[0])
                spans = itertools.pairwise((edges - edges[0]).tolist())
                piece = np.array([data[a:b].decode() for a, b in spans], dtype).reshape(
                    target.shape
                )
        target[...] = piece

    @property
    def fixed_dtype(self) -> np.dtype[Any]:
        """A type of fixed size that holds every value, for formats that have no other."""
        if self.dtype.kind != "T":
            return self.dtype
        others = {dtype for _, dtype in self._places if dtype.kind != "T"}
        return np.result_type(f"U{self._longest}", *others)

    def fixed_pieces(self) -> Iterator[HostArray]:
        dtype = self.fixed_dtype
        step = max(1, PIECE * 8 // max(8, dtype.itemsize * math.prod(self.shape[1:])))
        return (self[row : row + step].astype(dtype) for row in range(0, len(self), step))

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


def spelt(value: object) -> str:
    """A column's value as text. That of a missing value is empty."""
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else str(value).removesuffix(".0")
    return "" if isinstance(value, np.datetime64) and np.isnat(value) else str(value)
