"""A folder of parts, as Spark, Hive and `datasets` write one table. They follow one another."""

import bisect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import UqError
from uq_cli.store.column import common_type
from uq_cli.store.formats.container import InMemory, Stored, as_text
from uq_cli.store.formats.table import GapKind, Table
from uq_cli.store.formats.tables.field import padding
from uq_cli.text import count


class Part(NamedTuple):
    table: Table
    name: str  # Its path inside the folder.
    partition: Mapping[str, str]  # Columns that its folders give, as in day=3/.


class Parts(Table):
    def __init__(self, parts: Sequence[Part], name: str) -> None:
        super().__init__(name)
        self._parts, self._tables = parts, [part.table for part in parts]
        first = self._tables[0]
        self.format, self.titled = f"{first.format} in {count(len(parts), 'part')}", first.titled
        self._set_titles(_titles(parts[0]))
        for part in parts[1:]:
            self._check_alike(part)
        self._starts = [0, *itertools.accumulate(table.rows for table in self._tables)]
        self.rows = self._starts[-1]
        self.numeric, self.lists = first.numeric, first.lists
        if parts[1:]:
            self.notes.append(
                f"{name}: {len(parts):,} parts follow one another, from {parts[0].name} to "
                f"{parts[-1].name}"
            )

    def _check_alike(self, part: Part) -> None:
        first = self._parts[0]
        if differing := self._titles.keys() ^ set(_titles(part)):
            title = min(differing)
            has, lacks = (first, part) if title in self._titles else (part, first)
            raise UqError(
                f"{self.name}: {has.name} has the column '{title}', but {lacks.name} does not. "
                "Keep only the parts of one table in the folder."
            )

    def _each(self) -> Iterator[Table]:
        """The parts, with only one of them open at a time."""
        for table in self._tables:
            yield table
            table.close()

    @cached_property
    def fractional(self) -> set[str]:
        return {title for table in self._each() for title in table.fractional} & {*self.numeric}

    def _column(self, title: str) -> Stored:
        pieces = []
        for part, table in zip(self._parts, self._each(), strict=True):
            if (stored := table.array(title)) is None:
                stored = InMemory(np.broadcast_to(as_text([part.partition[title]]), table.rows))
            pieces.append(stored)
            if len(stored.shape) != len(pieces[0].shape) or (
                (stored.dtype.kind == "M") != (pieces[0].dtype.kind == "M")
            ):
                raise UqError(
                    f"{self.name}: column '{title}' has one type in {self._parts[0].name} and "
                    f"another in {part.name}. Save every part with the same schema."
                )
        return _Chained(pieces, self._starts)

    def _numbers(self, titles: list[str]) -> Stored:
        return _Chained([table.columns(titles) for table in self._each()], self._starts)

    def first(self, title: str) -> HostArray:
        first = self._parts[0]
        return first.table.first(title) if title in first.table.names() else super().first(title)

    def head(self, titles: list[str]) -> HostArray:
        return self._tables[0].head(titles)

    def _missing(self, titles: list[str]) -> list[tuple[int, str, GapKind]]:
        held = set(self._tables[0].names())
        titles = [title for title in titles if title in held]
        found: list[tuple[int, str, GapKind]] = []
        for start, table in zip(self._starts, self._each(), strict=False):
            if gap := table.gaps(titles):
                found.append((start + gap.row, gap.title, gap.kind))
        for title in set(titles) & set(self.lists):
            shapes = [table.columns([title]).shape[1:] for table in self._each()]
            widest = tuple(map(max, *shapes, shapes[0]))
            pairs = zip(self._starts, shapes, strict=False)
            found += [(start, title, "short") for start, shape in pairs if shape != widest]
        return found

    def row_name(self, row: int) -> str:
        number = bisect.bisect(self._starts, row) - 1
        part = self._parts[number]
        return f"{part.table.row_name(row - self._starts[number])} of {part.name}"

    def attribute(self, key: str, owner: str) -> object | None:
        found = [(p, value) for p in self._parts if (value := p.table.attribute(key, owner))]
        for part, value in found[1:]:
            if value != found[0][1]:
                raise UqError(
                    f"{self.name}: {found[0][0].name} and {part.name} differ in '{key}'. Keep "
                    "only the parts of one table in the folder."
                )
        return found[0][1] if found else None

    def close(self) -> None:
        for table in self._tables:
            table.close()


def _titles(part: Part) -> list[str]:
    return list(dict.fromkeys([*part.table.names(), *part.partition]))


class _Chained(Stored):
    """Arrays one after another. Narrower ones are padded, as shorter lists are."""

    def __init__(self, pieces: list[Stored], starts: list[int]) -> None:
        self._pieces, self._starts = pieces, starts
        shapes = {piece.shape[1:] for piece in pieces}
        self.shape = (starts[-1], *map(max, zip(*shapes, strict=True)))
        self.dtype = common_type(*{piece.dtype for piece in pieces})
        self._is_ragged = len(shapes) > 1
        if self._is_ragged and self.dtype.kind in "biu":
            self.dtype = np.dtype(np.float64)

    def __getitem__(self, index: Any, /) -> HostArray:
        rows, *others = self.box(index)
        shape = (len(rows), *self.shape[1:])
        out = padding(shape, self.dtype) if self._is_ragged else np.empty(shape, self.dtype)
        number, row = bisect.bisect(self._starts, rows.start) - 1, rows.start
        while row < rows.stop:
            start, stop = self._starts[number], min(rows.stop, self._starts[number + 1])
            values = self._pieces[number][row - start : stop - start]
            out[row - rows.start :][tuple(map(slice, values.shape))] = values
            number, row = number + 1, stop
        return out[(slice(None), *(slice(r.start, r.stop) for r in others))]
