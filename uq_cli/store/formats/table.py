"""CSV and other text tables: a row per sample. They are parsed once, into scratch space."""

import csv
from pathlib import Path
from typing import Any

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import UqError, warn
from uq_cli.store.column import Column
from uq_cli.store.formats.cells import Cells
from uq_cli.store.formats.container import Container, Stored
from uq_cli.store.layout import names
from uq_cli.store.scratch import Scratch

_WIDEST_TEXT = 1000  # Characters. NumPy makes every cell as wide as the widest.


class TextTable(Container):
    """Without a header, the columns are named 0, 1, 2 and so on."""

    format = "text table"

    def __init__(self, path: Path, name: str, scratch: Scratch) -> None:
        super().__init__(name)
        self.seekable = False
        try:
            with path.open(encoding="utf-8-sig", newline="") as stream:
                self._parse(Cells(name, stream), scratch)
        except UnicodeDecodeError as error:
            raise UqError(
                f"{name}: the file is in no known format, or is text that is not UTF-8. "
                "Save a table as UTF-8."
            ) from error
        except csv.Error as error:
            raise UqError(
                f"{name}: the table cannot be read ({error}). Check its quotes."
            ) from error

    def _parse(self, cells: Cells, scratch: Scratch) -> None:
        self.titled = cells.header is not None
        if cells.doubtful:
            warn(f"{self.name}: the first row, 0 and 1, is taken as a header. If it is a sample, "
                 "add a header above it.")  # fmt: skip
        self._titles = titles = cells.header or [str(i) for i in range(cells.width)]
        named = [title for title in titles if title]
        if len(set(named)) < len(named):
            twice = next(title for i, title in enumerate(named) if title in named[:i])
            raise UqError(f"{self.name}: two columns are named '{twice}'. Rename one.")
        titles[1:] = [title or f"({i})" for i, title in enumerate(titles[1:], 1)]
        columns = zip(titles, cells.head.T, strict=True)
        numeric = [i for i, (title, head) in enumerate(columns) if _is_numeric(cells, title, head)]
        self._places = {titles[i]: place for place, i in enumerate(numeric)}
        self._numbers = Column(scratch)
        self._texts = {
            t: (i, Column(scratch)) for i, t in enumerate(titles) if t not in self._places
        }
        self._faults: dict[str, str] = {}
        whole = np.ones(len(numeric), bool)
        for lines, batch in cells.batches():
            try:
                values = cells.numbers(batch[:, numeric])
            except ValueError:
                values = self._with_faults(cells, lines, batch[:, numeric])
            whole &= (np.floor(values) == values).all(axis=0)
            self._numbers.add(values if numeric else np.zeros((len(batch), 1)))
            for title, (i, column) in self._texts.items():
                text = [cell.strip() for cell in batch[:, i]]
                if max(map(len, text)) > _WIDEST_TEXT:
                    self._faults[title] = (
                        f"'{title}' has over {_WIDEST_TEXT:,} characters in a cell"
                    )
                column.add(np.array([""] * len(text) if title in self._faults else text, str))
        self.numeric = list(self._places)
        self.fractional = {title for title, place in self._places.items() if not whole[place]}
        self._examples = dict(zip(titles, cells.head[0], strict=True))

    def _with_faults(self, cells: Cells, lines: list[int], batch: HostArray) -> HostArray:
        """A cell that is not a number is an error only if its column is used."""
        values = np.full(batch.shape, np.nan)
        for title, place in self._places.items():
            try:
                values[:, place] = cells.numbers(batch[:, place])
            except ValueError:
                row = [cells.number(cell) for cell in batch[:, place]].index(None)
                cell = f"'{batch[row, place][:40]}'" if batch[row, place].strip() else "nothing"
                fault = f"line {lines[row]} has {cell} in column '{title}', which holds numbers"
                self._faults.setdefault(title, fault)
                values[:row, place] = cells.numbers(batch[:row, place])
        return values

    def names(self) -> list[str]:
        return self._titles

    def array(self, key: str) -> Stored | None:
        if key in self._places:
            return self.columns([key], flat=True)
        self._check([key])
        return self._texts[key][1] if key in self._texts else None

    def find(self, key: str, near: str = "") -> tuple[str, Stored] | None:
        return None if key in names.SETTINGS else super().find(key)

    def columns(self, titles: list[str], *, flat: bool = False) -> Stored:
        for title in titles:
            if title not in self._places:
                raise UqError(
                    f"{self.name}: column '{title}' holds text, such as "
                    f"'{self._examples[title][:40]}'. Save plain numbers, or choose with --key."
                )
        self._check(titles)
        return _Picked(self._numbers, [self._places[title] for title in titles], flat)

    def head(self, titles: list[str]) -> HostArray:
        """The first rows of some numeric columns, unchecked."""
        rows = 2 + (1 << 16) // self._numbers.shape[1]
        return self._numbers[:rows][:, [self._places[title] for title in titles]]

    def _check(self, titles: list[str]) -> None:
        for title in titles:
            if title in self._faults:
                raise UqError(f"{self.name}: {self._faults[title]}. Correct it, or drop that row.")


def _is_numeric(cells: Cells, title: str, head: HostArray) -> bool:
    """Ids and labels stay text: 007 is not 7, and a class may be named 3."""
    found = [cells.number(cell) for cell in head if cell.strip()]
    numbers = [value for value in found if value is not None]
    if names.snake_case(title) in (*names.TABLE_IDS, *names.TABLE_LABELS):
        return len(numbers) == len(found) and any(value % 1 > 0 for value in numbers)
    return 2 * len(numbers) >= len(found) > 0


class _Picked(Stored):
    def __init__(self, numbers: Column, places: list[int], flat: bool) -> None:
        self._numbers, self._places, self.dtype = numbers, places, numbers.dtype
        self.shape = (len(numbers),) if flat else (len(numbers), len(places))

    def __getitem__(self, index: Any, /) -> HostArray:
        rows, *columns = (slice(r.start, r.stop) for r in self.box(index))
        values = self._numbers[rows]
        return values.take(self._places[columns[0]] if columns else self._places[0], axis=1)
