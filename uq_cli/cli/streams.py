"""Standard streams whose failure cannot lose a file or pass for a failed gate."""

import errno
import io
import os
import sys
from typing import Any

from uq_cli.spec import writing


class ReaderLeft(Exception):
    """The program that read stdout has closed the pipe, as `head` does.

    It is not an OSError, because Typer and rich exit with 1 on those.
    """


class _Guarded(io.RawIOBase):
    """After a write fails, the rest are dropped. Only stdout reports the failure."""

    def __init__(self, stream: Any, *, is_stdout: bool) -> None:
        self._stream, self._is_stdout, self._failed = stream, is_stdout, False
        self._raw = getattr(stream.buffer, "raw", stream.buffer)

    def writable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return bool(self._raw.isatty())

    def fileno(self) -> int:
        return int(self._raw.fileno())

    def write(self, data: Any) -> int | None:
        try:
            return len(data) if self._failed else self._raw.write(data)
        except OSError as error:
            self._failed = True
            if not self._is_stdout:
                return len(data)
            if error.errno in (errno.EPIPE, errno.EINVAL):  # Windows gives the second.
                raise ReaderLeft from None
            with writing("stdout"):
                raise


def guard_streams() -> None:
    # A closed stream becomes the null device, or the next file opened would take its number.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    sys.stdout = _guarded(sys.stdout, "utf-8", is_stdout=True)
    sys.stderr = _guarded(sys.stderr, sys.stderr.encoding, is_stdout=False)


def _guarded(stream: Any, encoding: str, *, is_stdout: bool) -> io.TextIOWrapper:
    buffer = io.BufferedWriter(_Guarded(stream, is_stdout=is_stdout))
    by_line = not is_stdout or stream.isatty()
    return io.TextIOWrapper(buffer, encoding, "backslashreplace", line_buffering=by_line)
