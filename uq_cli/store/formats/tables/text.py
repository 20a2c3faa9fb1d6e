"""CSV and other text tables. They are parsed once, into scratch space."""

import csv
import itertools
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from uq_cli.backend import HostArray
from uq_cli.spec import UqError
from uq_cli.store.column import Column
from uq_cli.store.formats.container import EmptyError, Stored, as_text
from uq_cli.store.formats.lines import LONGEST_LINE, opened_text
from uq_cli.store.formats.table import GapKind, Picked, Single, Table, any_fraction
from uq_cli.store.formats.tables.cells import Cells, blocks
from uq_cli.store.formats.tables.dialect import sniff
from uq_cli.store.layout import names
from uq_cli.store.scratch import Scratch

_ROWS_TRIED = 200  # They show each column's type.
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)$"
_CODE = r"^\s*(0\d+|\d{16,})\s*$"  # Digits that a float would not give back.


class Delimited(Table):
    """The column that `verbatim` names keeps its text, as ids and labels do."""

    format = "text table"

    def __init__(
        self, path: Path, name: str, scratch: Scratch, verbatim: str | None = None
    ) -> None:
        super().__init__(name)
        self._values, self._lines = Column(scratch), Column(scratch)
        self._faults: dict[str, str] = {}
        limit = csv.field_size_limit(LONGEST_LINE)
        try:
            with opened_text(path, name) as stream:
                self._dialect = dialect = sniff(stream, name)
                stream.seek(0)
                rest = blocks(stream, name, dialect)
                if (first := next(rest, None)) is None:
                    raise EmptyError(
                        f"{name}: the table has a header but no rows. Export the outputs again."
                    )
                self._choose_types(first.rows(0, _ROWS_TRIED), scratch, verbatim)
                for cells in itertools.chain([first], rest):
                    self._add(cells)
        finally:
            csv.field_size_limit(limit)
        self.rows, self.lists = len(self._lines), []
        self._settle_blank_columns()
        self.numeric = list(self._places)
        if dialect.title:
            self.notes.append(f"{name}: line {dialect.title} is a title; the header is below it")

    def _choose_types(self, cells: Cells, scratch: Scratch, verbatim: str | None) -> None:
        header, width = self._dialect.header, self._dialect.width
        self.titled = header is not None
        titles = header or list(map(str, range(width)))
        titles = [titles[0], *(title or f"({i})" for i, title in enumerate(titles[1:], 1))]
        self._set_titles(titles)
        text = cells.of(np.arange(width))
        values, empty, words = (array.reshape(-1, width) for array in self._parsed(text))
        filled, wordy = (~empty).sum(axis=0), words.sum(axis=0)
        has_fractions = np.asarray(any_fraction(values))
        has_codes = np.asarray(
            _flags(pc.match_substring_regex(text, _CODE)).reshape(-1, width).any(axis=0)
        )
        self._texts: dict[str, tuple[int, Column]] = {}
        self._blank: list[str] = []  # So far, so they are kept both ways until the end.
        numeric = []
        for i, title in enumerate(titles):
            is_numeric = 2 * wordy[i] <= filled[i]
            if names.snake_case(title) in (*names.TABLE_IDS, *names.TABLE_LABELS):
                # 007 is not 7, and a class may be named 3. But a class may be titled y or id.
                is_numeric = has_fractions[i] and not wordy[i]
            if is_numeric:
                numeric.append(i)
            if is_numeric and not filled[i]:
                self._blank.append(title)
            is_code = has_codes[i] and not has_fractions[i]
            if not is_numeric or not filled[i] or is_code or title == verbatim:
                self._texts[title] = i, Column(scratch)
        self._numeric = np.array(numeric, np.int64)
        self._places = {titles[i]: place for place, i in enumerate(numeric)}
        self._titles_of_numbers = list(self._places)
        self._has_fraction = np.zeros(len(numeric), bool)
        self._largest = np.full(len(numeric), np.nan)  # In magnitude.
        self._first_gaps: dict[GapKind, HostArray] = {
            kind: np.full(len(numeric), -1) for kind in ("empty", "nan")
        }

    def _parsed(self, text: pa.Array) -> tuple[HostArray, HostArray, HostArray]:
        """The cells as float64, which of them are empty, and which are words. Both give NaN."""
        if self._dialect.decimal == ",":  # A point might mark thousands, so it is no number.
            text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
        try:
            none = np.zeros(len(text), bool)
            return text.cast(pa.float64()).to_numpy(), none, none
        except pa.ArrowInvalid:
            text = pc.utf8_trim_whitespace(text)
        is_number, empty = pc.match_substring_regex(text, _NUMBER), _flags(pc.equal(text, ""))
        values = pc.if_else(is_number, text, "nan").cast(pa.float64()).to_numpy()
        return values, empty, ~_flags(is_number) & ~empty

    def _add(self, cells: Cells) -> None:
        for i, column in self._texts.values():
            column.add(as_text(pc.utf8_trim_whitespace(cells.of(i)).to_pylist()))
        if self._places:
            self._add_numbers(cells)
        self._lines.add(cells.lines)

    def _add_numbers(self, cells: Cells) -> None:
        text, width = cells.of(self._numeric), len(self._numeric)
        values, empty, words = (array.reshape(-1, width) for array in self._parsed(text))
        self._has_fraction |= any_fraction(values)
        self._largest = np.fmax(self._largest, np.fmax.reduce(np.abs(values), axis=0))
        if (missing := np.isnan(values)).any():
            gaps: dict[GapKind, HostArray] = {"empty": empty, "nan": missing & ~empty}
            for kind, found in gaps.items():
                is_new = found.any(axis=0) & (self._first_gaps[kind] < 0)
                self._first_gaps[kind][is_new] = len(self._lines) + found.argmax(axis=0)[is_new]
            for place in np.flatnonzero(words.any(axis=0)):
                row, title = int(words[:, place].argmax()), self._titles_of_numbers[place]
                word = text[row * width + place].as_py().strip()[:40]
                fault = f"line {cells.lines[row]} has '{word}' in column '{title}'"
                self._faults.setdefault(title, fault)
        self._values.add(values)

    def _settle_blank_columns(self) -> None:
        """A column whose first rows are empty is numeric if all that followed were numbers."""
        for title in self._blank:
            place = self._places[title]
            is_empty = np.isnan(self._largest[place]) and self._first_gaps["nan"][place] < 0
            if title in self._faults or is_empty:
                del self._places[title]
            else:
                del self._texts[title]
        self._fractional = {t for t, place in self._places.items() if self._has_fraction[place]}

    @property
    def fractional(self) -> set[str]:
        return self._fractional

    def _column(self, title: str) -> Stored:
        if title in self._texts:
            return self._texts[title][1]
        self._check(title)
        place = self._places[title]
        is_whole = not self._has_fraction[place] and self._largest[place] < 2**53
        dtype = np.int64 if is_whole and not self._missing([title]) else np.float64
        return Single(self._values, place, np.dtype(dtype))

    def _numbers(self, titles: list[str]) -> Stored:
        for title in titles:
            self._check(title)
        return Picked([(self._values, self._places[title]) for title in titles])

    def _check(self, title: str) -> None:
        """A word among numbers is an error only if its column is used."""
        if title in self._faults:
            raise UqError(
                f"{self.name}: {self._faults[title]}, which holds numbers. Correct it, or drop "
                "that row."
            )

    def first(self, title: str) -> HostArray:
        if title in self._faults and title not in self._texts:
            return self.head([title])[:, 0]
        return super().first(title)

    def head(self, titles: list[str]) -> HostArray:
        return self._values[: self._head_rows()][:, [self._places[title] for title in titles]]

    def _missing(self, titles: list[str]) -> list[tuple[int, str, GapKind]]:
        return [
            (int(rows[self._places[title]]), title, kind)
            for kind, rows in self._first_gaps.items()
            for title in titles
            if title in self._places and rows[self._places[title]] >= 0
        ]

    def row_name(self, row: int) -> str:
        return f"line {self._lines[row : row + 1][0]}"


def _flags(array: pa.Array) -> HostArray:
    return np.asarray(array.to_numpy(zero_copy_only=False))
