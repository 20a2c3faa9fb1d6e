"""Text files, read a line at a time within a limit."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from uq_cli.spec import UqError

LONGEST_LINE = 64_000_000  # Characters. It is also the limit for one JSON record.


@contextmanager
def opened_text(path: Path, name: str) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as stream:
            yield stream
    except UnicodeDecodeError as error:
        raise UqError(
            f"{name}: the file is in no known format, or is text that is not UTF-8. "
            "Save a table as UTF-8."
        ) from error


def next_line(stream: TextIO, name: str, number: int) -> str:
    """The rest of the current line, which messages call `number`. It is empty at the end."""
    line = stream.readline(LONGEST_LINE + 1)
    if len(line) > LONGEST_LINE:
        raise too_long(name, f"line {number}")
    return line


def too_long(name: str, what: str) -> UqError:
    return UqError(
        f"{name}: {what} has over {LONGEST_LINE:,} characters. Save one sample per line, or use "
        "Parquet or HDF5."
    )
