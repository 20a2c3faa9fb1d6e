"""Temporary space for values that may outgrow memory."""

import bisect
import itertools
import math
import mmap
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import writing
from uq_cli.store.files.file import FIXED_TEXT, PIECE, Stored, as_text, pieces

_LEAST_MAPPED = 1 << 20  # Bytes. Fewer are quicker to copy.


def writing_temporary() -> AbstractContextManager[None]:
    return writing(f"{tempfile.gettempdir()} (set by TMPDIR)")


@dataclass(eq=False)
class Scratch:
    """Bytes that stay in memory up to `room`, and then go to a file in `folder` or TMPDIR."""

    room: float
    folder: Path | None = None
    _in_columns: int = 0  # Bytes of the columns that stayed in memory.
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __reduce__(self) -> tuple[object, ...]:
        return Scratch, (self.room, self.folder)  # Another process gets an empty one.

    @cached_property
    def _file(self) -> "tempfile.SpooledTemporaryFile[bytes]":
        file = tempfile.SpooledTemporaryFile(dir=str(self.folder or "") or None)  # noqa: SIM115
        weakref.finalize(self, _discard, file)
        return file

    @contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        """A stream that no other thread moves meanwhile."""
        with self._lock:
            yield self._file

    def keep(self, values: HostArray | Iterable[HostArray]) -> int:
        """Store an array in C order, or several end to end, and return their offset."""
        with self._lock:
            end = self._file.seek(0, 2)
            start = self._file.seek(end + -end % 8)  # Mapped numbers must be aligned.
            for each in [values] if isinstance(values, np.ndarray) else values:
                # A caller that chose its output's folder names that output in its own message.
                with nullcontext() if self.folder else writing_temporary():
                    if self._file.tell() + each.nbytes > self.room:
                        self._file.rollover()
                    self._file.write(np.ravel(each).view(np.uint8).data)
                    self._file.flush()
        return start

    def read(self, offset: int, size: int) -> HostArray:
        """Bytes that were kept. Many are mapped, so that only those in use cost any time."""
        with self._lock:
            if size > _LEAST_MAPPED and self._file.seek(0, 2) > self.room:
                return np.asarray(np.memmap(self._file, mode="r", offset=offset, shape=size))
            self._file.seek(offset)
            return np.frombuffer(self._file.read(size), np.uint8)

    def column(self, parts: Iterable[HostArray]) -> HostArray:
        """Flat pieces of one type as one array, which is mapped from a file if it is large."""
        parts, held, size = iter(parts), [], self._in_columns
        for part in parts:
            held.append(part)
            if (size := size + part.nbytes) > self.room:
                break
        else:
            self._in_columns = size
            return np.concatenate(held)
        with writing_temporary(), tempfile.TemporaryFile() as file:
            file.writelines(part.tobytes() for part in itertools.chain(held, parts))
            file.flush()
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.ndarray(len(mapping) // held[0].itemsize, held[0].dtype, mapping)

    def mapped(self, function: Callable[..., HostArray], *columns: Stored | HostArray) -> HostArray:
        """A column from others of the same length, computed a piece at a time."""
        return self.column(map(function, *(pieces(column, PIECE) for column in columns)))


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # Closing flushes, which fails again on a disk that was full.
        file.close()


def blank(shape: tuple[int, ...], dtype: np.dtype[Any]) -> HostArray:
    """An array in which every value is missing. Integers become floats, to hold NaN."""
    missing = {"M": "NaT", "U": "", "T": ""}.get(dtype.kind, np.nan)
    return np.full(shape, missing, np.float64 if dtype.kind in "biu" else dtype)


class Appended(Stored):
    """Pieces in scratch space, as one array. This is how uq concatenates anything of any size.

    Slices have a type that holds every piece, and narrower pieces are padded with blanks.
    """

    def __init__(self, scratch: Scratch, parts: Iterable[HostArray] = ()) -> None:
        self._scratch, self._starts = scratch, list[int]()
        self._parts: list[tuple[int, tuple[int, ...], np.dtype[Any]]] = []  # Offset, shape, type.
        self.shape, self.dtype = (0,), np.dtype(np.float64)
        self.first_padded: int | None = None  # The first row that is narrower than the widest.
        for part in parts:
            self.add(part)

    def add(self, part: HostArray) -> None:
        if part.dtype.kind == "U" and part.itemsize > 4 * FIXED_TEXT:
            part = as_text(part.ravel().tolist()).reshape(part.shape)
        if not self._parts:
            self.shape, self.dtype = (0, *part.shape[1:]), part.dtype
        widths = tuple(map(max, zip(self.shape[1:], part.shape[1:], strict=True)))
        if widths != self.shape[1:] or (widths != part.shape[1:] and self.first_padded is None):
            self.first_padded = 0 if widths != self.shape[1:] else len(self)
            self.dtype = blank((), self.dtype).dtype
        # NumPy cannot join numbers with text of varying length.
        is_long_text = "T" in (self.dtype.kind, part.dtype.kind)
        self.dtype = np.dtype("T") if is_long_text else np.result_type(self.dtype, part.dtype)
        if len(part):
            keep = self._keep_text if part.dtype.kind == "T" else self._scratch.keep
            self._starts.append(len(self))
            self._parts.append((keep(part), part.shape[1:], part.dtype))
        self.shape = (len(self) + len(part), *widths)

    def _keep_text(self, part: HostArray) -> int:
        """Store the values as UTF-8, and then the offsets at which they start and end."""
        encoded = [item.encode() for item in part.ravel().tolist()]
        start = self._scratch.keep(np.frombuffer(b"".join(encoded), np.uint8))
        return self._scratch.keep(np.cumsum([start, *map(len, encoded)], dtype=np.int64))

    def __getitem__(self, index: Any, /) -> HostArray:
        rows, *others = self.box(index)
        make = np.empty if self.first_padded is None else blank
        out = make((len(rows), *self.shape[1:]), self.dtype)
        number, row = bisect.bisect(self._starts, rows.start), rows.start
        while row < rows.stop:
            stop = min([rows.stop, *self._starts[number : number + 1]])
            offset, widths, dtype = self._parts[number - 1]
            target = out[(slice(row - rows.start, stop - rows.start), *map(slice, widths))]
            skipped = (row - self._starts[number - 1]) * math.prod(widths)
            target[...] = self._read(offset, dtype, skipped, target.size).reshape(target.shape)
            number, row = number + 1, stop
        return out[(slice(None), *(slice(r.start, r.stop) for r in others))]

    def _read(self, offset: int, dtype: np.dtype[Any], skipped: int, count: int) -> HostArray:
        """`count` values of the piece at `offset`, after its first `skipped`."""
        if dtype.kind != "T":
            size = dtype.itemsize
            return self._scratch.read(offset + skipped * size, count * size).view(dtype)
        edges = self._read(offset, np.dtype(np.int64), skipped, count + 1)
        data = self._scratch.read(edges[0], edges[-1] - edges[0]).tobytes()
        spans = itertools.pairwise((edges - edges[0]).tolist())
        return as_text([data[start:stop].decode() for start, stop in spans])


class Spool(Mapping[str, HostArray]):
    """Named columns that any thread may add to. `spool[name]` is a whole one, as (groups, rows)."""

    def __init__(self, scratch: Scratch, groups: int = 1) -> None:
        self.columns: dict[str, Appended] = {}
        self._scratch, self._groups, self._lock = scratch, groups, threading.Lock()

    def add(self, chunk: Mapping[str, HostArray]) -> None:
        """Append to each of the columns that `chunk` names."""
        with self._lock:
            for name, values in chunk.items():
                self.columns.setdefault(name, Appended(self._scratch)).add(values)

    def __getitem__(self, name: str) -> HostArray:
        column = self.columns[name]
        return column[:].reshape(self._groups, len(column) // self._groups)

    def __contains__(self, name: object) -> bool:
        return name in self.columns  # Mapping's own test would read the column.

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)
