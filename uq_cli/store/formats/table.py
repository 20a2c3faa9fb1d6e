"""What every table offers, whatever its format: named columns with one row per sample.

The readers are in `tables/`. This module loads no pyarrow, so that anyone may import it.
"""

import itertools
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import UqError
from uq_cli.store.formats.container import Container, InMemory, Stored
from uq_cli.store.layout import names

HEAD_VALUES = 1 << 16  # About how many values `Table.head` looks at.

GapKind = Literal["nan", "null", "empty", "short"]


class Gap(NamedTuple):
    """A place where numbers are missing, and are read as NaN."""

    row: int
    title: str
    kind: GapKind  # "empty" is a cell of a text table, and "short" a list.
    found: str  # For a message: line 3 has nothing in column 'p0'.


def number(cell: str) -> float | None:
    try:
        return float(cell)
    except ValueError:
        return None


def any_fraction(values: HostArray) -> HostArray:
    """For each column, whether it has a number that is not whole. NaN does not count."""
    return np.asarray((np.floor(values) < values).any(axis=0))


class Table(Container):
    """A list column is a 2-D array, and a nested field is named by its path: response.scores."""

    rows: int
    titled = True  # Without a header, the columns are named 0, 1, 2 and so on.
    numeric: list[str]  # The columns with one number per row.
    lists: list[str]  # The columns with a list of numbers per row.

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.seekable = False
        self._titles: dict[str, None] = {}

    @property
    @abstractmethod
    def fractional(self) -> set[str]:
        """The numeric columns that hold a number that is not whole."""

    @abstractmethod
    def _column(self, title: str) -> Stored: ...

    @abstractmethod
    def _numbers(self, titles: list[str]) -> Stored:
        """Numeric columns side by side."""

    @abstractmethod
    def _missing(self, titles: list[str]) -> list[tuple[int, str, GapKind]]:
        """For each of these columns, the first row with each kind of gap that it has."""

    def _set_titles(self, titles: Sequence[str]) -> None:
        for title in titles:
            if title in self._titles:
                raise UqError(f"{self.name}: two columns are named '{title}'. Rename one.")
            self._titles[title] = None

    def names(self) -> list[str]:
        return list(self._titles)

    def array(self, key: str) -> Stored | None:
        return self._column(key) if key in self._titles else None

    def find(self, key: str, near: str = "") -> tuple[str, Stored] | None:
        """A column named like a setting, such as `set`, is an ordinary column."""
        if key not in names.SETTINGS:
            return super().find(key)
        found = self.attribute(key, "")
        return None if found is None else (key, InMemory(np.asarray(found)))

    def columns(self, titles: list[str]) -> Stored:
        """Numeric columns side by side, or one list column."""
        if len(titles) == 1 and titles[0] in self.lists:
            return self._column(titles[0])
        numeric = set(self.numeric)
        for title in titles:
            if title in numeric:
                continue
            first = self.first(title)
            if first.ndim > 1 and title in self.lists:
                raise UqError(
                    f"{self.name}: column '{title}' holds lists, so it cannot be one class among "
                    "other columns. Choose it alone with --key."
                )
            holds = "text" if first.dtype.kind in "UT" else f"{first.dtype} values"
            raise UqError(
                f"{self.name}: column '{title}' holds {holds}, such as '{str(first[0])[:40]}'. "
                "Save plain numbers, or choose with --key."
            )
        return self._numbers(titles)

    def first(self, title: str) -> HostArray:
        """The first rows of any column, without the cost of reading all of it."""
        return self._column(title)[:256]

    def head(self, titles: list[str]) -> HostArray:
        """The first rows of some numeric columns, unchecked."""
        return self._numbers(titles)[: self._head_rows()]

    def _head_rows(self) -> int:
        return 2 + HEAD_VALUES // max(1, len(self.numeric))

    def gaps(self, titles: list[str]) -> Gap | None:
        """The first null or NaN in these columns, or else the first empty cell or short list."""
        missing = self._missing(titles)
        if not missing:
            return None
        row, title, kind = min(missing, key=lambda gap: (gap[2] in ("empty", "short"), gap[0]))
        what = {"nan": "NaN", "null": "a null", "empty": "nothing", "short": "a shorter list"}
        return Gap(row, title, kind, f"{self.row_name(row)} has {what[kind]} in column '{title}'")

    def row_name(self, row: int) -> str:
        """How a user finds this row in the file."""
        return f"row {row}"


class Picked(Stored):
    """Columns side by side. Each is a flat array, or a place on the second axis of an array."""

    def __init__(self, columns: Sequence[tuple[Stored, int]]) -> None:
        self._runs: list[tuple[Stored, HostArray]] = []
        for stored, run in itertools.groupby(columns, key=lambda column: column[0]):
            self._runs.append((stored, np.array([place for _, place in run])))
        self.shape = (columns[0][0].shape[0], len(columns))
        self.dtype = np.result_type(*{stored.dtype for stored, _ in self._runs})

    def __getitem__(self, index: Any, /) -> HostArray:
        rows, columns = self.box(index)
        out, start = np.empty((len(rows), self.shape[1]), self.dtype), 0
        for stored, places in self._runs:
            values = stored[rows.start : rows.stop]
            values = values[:, None] if values.ndim == 1 else values
            if not np.array_equal(places, np.arange(values.shape[1])):
                values = values.take(places, axis=1)
            out[:, start : start + len(places)] = values
            start += len(places)
        return out[:, columns.start : columns.stop]


class Single(Stored):
    """One place on the second axis of an array, as a flat array of the type given."""

    def __init__(self, stored: Stored, place: int, dtype: np.dtype[Any]) -> None:
        self._stored, self._place = stored, place
        self.shape, self.dtype = stored.shape[:1], dtype

    def __getitem__(self, index: Any, /) -> HostArray:
        (rows,) = self.box(index)
        out = np.empty(len(rows), self.dtype)
        step = 1 + (1 << 18) // self._stored.shape[1]  # Whole rows are read, so a few at a time.
        for start in range(0, len(rows), step):
            some = rows[start : start + step]
            out[start : start + step] = self._stored[some.start : some.stop][:, self._place]
        return out
