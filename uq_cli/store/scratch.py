"""Bytes that are read by offset: an input file, or uq's temporary space."""

import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Protocol

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import UqError


class Bytes(Protocol):
    def opened(self) -> AbstractContextManager[IO[bytes]]:
        """A stream that no other thread moves meanwhile."""


class FileBytes:
    """Open only while it is read, so that thousands of shards need no more handles than one."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()

    def opened(self) -> IO[bytes]:
        return self._path.open("rb")


class Scratch:
    """Temporary space: in memory up to `room` bytes, then in a file in `folder` or TMPDIR."""

    def __init__(self, room: float, folder: Path | None = None) -> None:
        self._room, self._folder, self._end = room, folder, 0
        self._file = tempfile.SpooledTemporaryFile(dir=str(folder) if folder else None)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, _discard, self._file)

    def __reduce__(self) -> tuple[object, ...]:
        return Scratch, (self._room, self._folder)  # Another process gets an empty one.

    @contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        with self._lock:
            yield self._file

    def reserve(self, size: int) -> int:
        """Set aside `size` bytes for `write` to fill, and return their offset."""
        with self._lock:
            self._end += size
            return self._end - size

    def write(self, offset: int, data: bytes | HostArray) -> None:
        try:
            with self._lock:
                if self._end > self._room:
                    self._file.rollover()
                self._file.seek(offset)
                self._file.write(data if isinstance(data, bytes) else _raw(data))
                self._file.flush()
        except OSError as error:
            if self._folder:
                raise  # The caller chose the folder of its output, and names that output.
            raise UqError.unwritable(f"{tempfile.gettempdir()} (set by TMPDIR)", error) from error

    def keep(self, values: HostArray) -> int:
        """Store `values` in C order, and return their offset."""
        offset = self.reserve(values.nbytes)
        self.write(offset, np.ascontiguousarray(values))
        return offset


def read_into(stream: IO[bytes], offset: int, out: HostArray) -> None:
    """Fill a C-contiguous array."""
    stream.seek(offset)
    if stream.readinto(_raw(out)) != out.nbytes:  # type: ignore[attr-defined]
        raise EOFError("it ends before its values do")


def _raw(values: HostArray) -> memoryview:
    return values.reshape(-1).view(np.uint8).data


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # Closing flushes, which fails again on a disk that was full.
        file.close()
