"""A text table as batches of cells, and its header if it has one."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import UqError
from uq_cli.store.layout.names import has_other_role
from uq_cli.text import count

_BATCH = 1 << 14  # Cells. More of them at once keep the garbage collector busy.
_TRIED = 200  # Rows that show the delimiter, the header and each column's type,
_TRIED_TEXT = 1 << 20  # or fewer, if they hold more characters than this.
_ADVICE = "Keep only one header and a row per sample, or start the lines above them with #."


def number(cell: str) -> float | None:
    try:
        return float(cell)
    except ValueError:
        return None


class Cells:
    """`header` is None if the first row is data. `head` holds the first rows of data."""

    def __init__(self, name: str, stream: TextIO) -> None:
        self._name = name
        comments, lines = _opening(stream)
        self._delimiter = _delimiter([line for line in lines if line.strip()])
        self._rows = _numbered(self._read(itertools.chain(lines, stream)), len(comments))
        self._waiting = list(itertools.islice(self._rows, len(lines)))
        head = [[cell.strip() for cell in row] for _, row in self._waiting]
        if not head:
            raise UqError(f"{name}: the table has no rows. Export the outputs again.")
        # Where commas do not part the cells, they may be the decimal mark.
        spelt = [cell for row in head for cell in row if re.fullmatch(r"-?\d*[.,]\d\S*", cell)]
        self._comma = self._delimiter != "," and all("," in cell for cell in spelt) and bool(spelt)
        self.header: list[str] | None = None
        self.doubtful = False  # The header could be a row of probabilities.
        if self._is_header(head[0], head[1:]):
            self.header, head = head[0], head[1:]
            self.doubtful = self.header == ["0", "1"]
            del self._waiting[0]
            if head and all(len(row) == len(self.header) + 1 and row[-1] for row in head):
                self.header.insert(0, "")  # R gives its row names no title.
        elif comments and len(titles := self._titles(comments[-1])) == len(head[0]):
            self.header = titles  # As np.savetxt writes one.
        if not head:
            raise UqError(f"{name}: the table has a header but no rows. Export the outputs again.")
        self.width = len(self.header or head[0])
        self.head = self._array(self._waiting)
        has_numbers = [any(self.number(cell) is not None for cell in row) for row in head]
        if self.header and not has_numbers[0] and has_numbers[-1] and self.width > 1:
            raise UqError(f"{name}: line {self._waiting[0][0]} has no numbers. {_ADVICE}")

    def _read(self, lines: Iterable[str]) -> Any:
        if self._delimiter == " ":
            lines = (line.strip().replace("\t", " ") for line in lines)
        return csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True, strict=True)

    def _titles(self, comment: str) -> list[str]:
        titles = [title.strip() for title in next(self._read([comment[1:]]))]
        # Between spaces, a remark may have as many words as there are columns.
        is_remark = self._delimiter == " " and not re.search(r"[\d_]", comment)
        return [] if is_remark and not any(map(has_other_role, titles)) else titles

    def number(self, cell: str) -> float | None:
        return number(cell.replace(",", ".") if self._comma else cell)

    def numbers(self, cells: HostArray) -> HostArray:
        """As float64. Raises ValueError if any is not a number."""
        if self._comma:
            cells = np.frompyfunc(lambda cell: cell.replace(",", "."), 1, 1)(cells)
        return cells.astype(np.float64)

    def _is_header(self, first: list[str], rest: list[list[str]]) -> bool:
        def is_integer(cell: str) -> bool:
            return bool(re.fullmatch(r"[-+]?\d+", cell))

        has_fraction = any(self.number(c) is not None and not is_integer(c) for c in first)
        if any(map(has_other_role, first)) and not has_fraction and first not in rest:
            return True
        if not rest:
            return all(self.number(cell) is None for cell in first)
        last = rest[-1][-len(first) :]
        over_numbers = [a for a, b in zip(first, last, strict=False) if self.number(b) is not None]
        if not over_numbers:  # Labels, perhaps: names come again, but a title does not.
            below = [row[-1] for row in rest]
            return first[-1] not in below and len(set(below)) <= len(below) // 10
        if not all(is_integer(cell) or self.number(cell) is None for cell in over_numbers):
            return False
        if any(cell and not is_integer(cell) for cell in over_numbers):
            return True
        # pandas titles columns 0, 1, 2 unless told otherwise, and writes floats with a point.
        titles = [int(cell) for cell in over_numbers if cell]
        all_integers = any(all(map(is_integer, row[-len(titles) :])) for row in rest)
        return bool(titles) and titles == sorted(set(titles)) and not all_integers

    def batches(self) -> Iterator[tuple[list[int], HostArray]]:
        """The line numbers of some rows, and their cells as (rows, columns) of `str` objects."""
        rows = itertools.chain(self._waiting, self._rows)
        while batch := list(itertools.islice(rows, 1 + _BATCH // self.width)):
            yield [line for line, _ in batch], self._array(batch)

    def _array(self, batch: list[tuple[int, list[str]]]) -> HostArray:
        for line, row in batch:
            if len(row) > self.width and not "".join(row[self.width :]).strip():
                del row[self.width :]
            if len(row) != self.width:
                raise UqError(
                    f"{self._name}: line {line} has {count(len(row), 'cell')}, but the first row "
                    f"has {self.width:,}. {_ADVICE}"
                )
        return np.array([row for _, row in batch], dtype=object)


def _numbered(reader: Any, skipped: int) -> Iterator[tuple[int, list[str]]]:
    """Rows and their line numbers. One of empty cells counts only between others.

    There it is how pandas writes a sample of NaNs; at the end it is a spreadsheet's margin.
    """
    empty: tuple[int, list[str]] | None = None
    repeats, begun = 0, False
    for row in reader:
        if "".join(row).strip():
            if empty and begun and len(empty[1]) == len(row):
                yield from itertools.repeat(empty, repeats)
            empty, repeats, begun = None, 0, True
            yield skipped + reader.line_num, row
        elif row:
            empty, repeats = empty or (skipped + reader.line_num, row), repeats + 1


def _opening(stream: TextIO) -> tuple[list[str], list[str]]:
    """The comments and blank lines at the top, and the first lines after them."""
    comments: list[str] = []
    lines: list[str] = []
    size = 0
    for line in stream:
        if not lines and (line.startswith("#") or not line.strip()):
            comments.append(line.strip() or "#")
            continue
        lines.append(line)
        size += len(line)
        if len(lines) >= _TRIED or (size > _TRIED_TEXT and len(lines) > 2):
            break
    return comments, lines


def _delimiter(lines: list[str]) -> str:
    bare = [re.sub(r'"[^"]*"', "x", line) for line in lines]
    for mark in "\t;,|":
        if 2 * sum(mark in line.strip() for line in bare) > len(bare):
            return mark
    words = bare[-1].split() if bare else []
    return " " if words[1:] and any(number(word) is not None for word in words) else ","
