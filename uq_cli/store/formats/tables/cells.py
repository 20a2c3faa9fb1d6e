"""The rows of a text table, as blocks of cells that are still text.

pyarrow splits a block in which every line is one full row. Any other block goes to Python's `csv`,
which is slower but can skip a blank line, follow a cell over several lines and name a bad one.
"""

import csv
import io
import itertools
from collections.abc import Iterator
from typing import NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from uq_cli.backend import HostArray
from uq_cli.spec import UqError
from uq_cli.store.formats.lines import next_line
from uq_cli.store.formats.tables.dialect import ADVICE, Dialect
from uq_cli.text import count

_BLOCK = 1 << 20  # Characters.
# pyarrow's CSV reader spends microseconds per column of each block, so its time grows with the
# square of the width. Wider rows than this are split as plain strings.
_WIDE = 64


class Cells(NamedTuple):
    lines: HostArray  # Each row's line number.
    text: pa.Array  # Every cell.
    places: HostArray  # Where each cell is in `text`, shaped (rows, columns).

    def of(self, columns: HostArray | int) -> pa.Array:
        """Those columns' cells, row after row."""
        return self.text.take(self.places[:, columns].ravel())

    def rows(self, start: int, stop: int) -> "Cells":
        return Cells(self.lines[start:stop], self.text, self.places[start:stop])


def blocks(stream: TextIO, name: str, dialect: Dialect) -> Iterator[Cells]:
    """A row of empty cells counts only if a fuller one follows.

    There it is how pandas writes a sample of NaNs; at the end it is a spreadsheet's margin.
    """
    waiting: list[Cells] = []
    for cells in _blocks(stream, name, dialect):
        end = len(cells.lines)
        if end and not _filled(cells.rows(end - 1, end)).any():
            end = int(np.flatnonzero(_filled(cells)).max(initial=-1)) + 1
        if end:
            yield from (*waiting, cells.rows(0, end))
            waiting = []
        if end < len(cells.lines):
            waiting.append(cells.rows(end, len(cells.lines)))


def _filled(cells: Cells) -> HostArray:
    trimmed = pc.utf8_trim_whitespace(cells.text.take(cells.places.ravel()))
    return np.asarray(pc.binary_length(trimmed).to_numpy().reshape(cells.places.shape).any(axis=1))


def _blocks(stream: TextIO, name: str, dialect: Dialect) -> Iterator[Cells]:
    for done in range(dialect.skipped):
        next_line(stream, name, done + 1)
    done = dialect.skipped
    while text := stream.read(_BLOCK):
        last = done + text.count("\n") + 1
        text += next_line(stream, name, last)
        cells = _regular(text.removesuffix("\n").removesuffix("\r"), dialect, done)
        if cells is None:
            cells, done = _irregular(text, stream, name, dialect, done)
        else:
            done += len(cells.lines)
        yield cells


def _regular(text: str, dialect: Dialect, above: int) -> Cells | None:
    """None unless each line is a full row."""
    lines, width = text.split("\n"), dialect.width
    numbers, places = above + 1 + np.arange(len(lines)), np.arange(len(lines) * width)
    is_aligned = dialect.delimiter == " "
    if '"' not in text and (is_aligned or width > _WIDE):
        rows = pa.array(lines, pa.string())
        if is_aligned:
            rows = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(rows))
        else:
            rows = pc.split_pattern(pc.ascii_rtrim(rows, "\r"), dialect.delimiter)
        if (rows.value_lengths().to_numpy() != width).any() or (width == 1 and is_aligned):
            return None
        return Cells(numbers, rows.flatten(), places.reshape(-1, width))
    has_odd_quotes = '"' in text and (f'{dialect.delimiter} "' in text or lines[-1].count('"') % 2)
    is_blank = width == 1 and not all(map(str.strip, lines))
    if is_aligned or has_odd_quotes or is_blank or width > 32 * _WIDE:
        return None
    titles, data = list(map(str, range(width))), text.encode()
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=titles
            ),
            pyarrow.csv.ParseOptions(delimiter=dialect.delimiter),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(titles, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != len(lines):
        return None
    cells = pa.concat_arrays([chunk for column in table.columns for chunk in column.chunks])
    return Cells(numbers, cells, places.reshape(width, -1).T)


def _irregular(
    text: str, stream: TextIO, name: str, dialect: Dialect, above: int
) -> tuple[Cells, int]:
    """The rows that start in `text`, and the line on which the last of them ends."""
    lines, width = io.StringIO(text, newline="").readlines(), dialect.width
    numbers: list[int] = []
    cells: list[str] = []
    done = above
    further = iter(lambda: next_line(stream, name, done + 1), "")
    try:
        for last, row in dialect.rows(itertools.chain(lines, further), above):
            is_empty = not "".join(row).strip()
            fits = len(row) >= width and not "".join(row[width:]).strip()
            if fits and not lines[done - above].isspace():
                numbers.append(done + 1)
                cells += row[:width]
            elif not is_empty:
                raise UqError(
                    f"{name}: line {done + 1} has {count(len(row), 'cell')}, but the first row "
                    f"has {width:,}. If it was cut off, export the file again. {ADVICE}"
                )
            done = last
            if done >= above + len(lines):
                break
    except csv.Error as error:
        raise UqError(
            f"{name}: line {done + 1} cannot be read ({error}). Check its quotes."
        ) from error
    places = np.arange(len(cells)).reshape(-1, width)
    return Cells(np.array(numbers, np.int64), pa.array(cells, pa.string()), places), done
