"""JSON and JSON Lines as a table. They are parsed once, into scratch space.

pyarrow's own JSON reader takes only JSON Lines, and stops at a field that changes its type, as in
uq's own "inf" among numbers. So the text is parsed by orjson, and pyarrow types each column.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import UqError
from uq_cli.store.column import Column
from uq_cli.store.formats.container import LONE, Container, EmptyError, Memory, Stored
from uq_cli.store.formats.json_records import DEEPEST, Record, is_json_lines, records, too_deep
from uq_cli.store.formats.table import GapKind, Picked, Table
from uq_cli.store.formats.tables.field import NOTHING, NUMBERS
from uq_cli.store.formats.tables.json_field import JsonField
from uq_cli.store.layout import names
from uq_cli.store.scratch import Scratch

_BATCH = 1 << 21  # Characters that are parsed at a time,
_BATCH_ROWS, _LARGEST_BATCH = 64, 1 << 24  # or up to so many, to get so many rows.
_MOST_RARE_KEYS = 1000  # An object with more keys that few rows have is a mapping, not columns.


def open_json(path: Path, name: str, scratch: Scratch, *, is_list: bool) -> Container:
    """`is_list` says that the file starts with a bracket."""
    rest = records(path, name)
    start = list(itertools.islice(rest, 2))
    if not start:
        raise EmptyError(f"{name}: the table has no rows. Export the outputs again.")
    first = start[0].value
    if not isinstance(first, dict):  # One bare array, as a .npy file holds.
        rows = (row._replace(value={LONE: row.value}) for row in itertools.chain(start, rest))
        return _Arrays({LONE: JsonTable(rows, name, scratch).array(LONE)}, name)
    if not is_list and not start[1:] and not _is_one_sample(first, name):
        return _from_object(first, name, scratch)
    by_line = is_json_lines(path, name)
    return JsonTable(itertools.chain(start, rest), name, scratch, by_line=by_line)


def _is_one_sample(document: dict[str, Any], name: str) -> bool:
    """Whether a lone object is one record, and not a set of columns."""
    plain = [key for key, value in document.items() if not isinstance(value, list | dict)]
    return (
        name.removesuffix(".gz").endswith((".jsonl", ".ndjson"))
        or len(plain) == len(document)
        or any(names.snake_case(key) in ("id", *names.TABLE_LABELS) for key in plain)
    )


def _from_object(document: dict[str, Any], name: str, scratch: Scratch) -> Container:
    settings = {key: document.pop(key) for key in names.SETTINGS if key in document}
    if (rows := _rows_of(document, name)) is None:
        return _Arrays(document | settings, name)
    # The whole document is in memory already, so its rows make one batch.
    return JsonTable((Record(0, row, 0) for row in rows), name, scratch, settings=settings)


def _rows_of(document: dict[str, Any], name: str) -> Iterable[Any] | None:
    """The records in an object, if it is a table in one of the forms that pandas writes."""
    match document:
        case {"columns": list(titles), "data": [list(), *_] as rows} if all(
            isinstance(row, list) and len(row) == len(titles) for row in rows
        ):
            return (dict(zip(map(str, titles), row, strict=True)) for row in rows)
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    wrapped = [value for value in lists.values() if value and isinstance(value[0], dict)]
    if len(wrapped) == len(lists) == 1:
        return wrapped[0]
    if document and all(isinstance(value, dict) for value in document.values()):
        return _numbered_rows(document, name)
    # Three axes may start with the members, as they do in other files of arrays.
    is_flat = [not (value and isinstance(value[0], list)) for value in lists.values()]
    if len(set(map(len, lists.values()))) == 1 and any(is_flat):
        return (dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True))
    return None


def _numbered_rows(document: dict[str, dict[str, Any]], name: str) -> Iterable[Any]:
    """In an object of objects, the keys that are numbers are the rows."""
    inner = dict.fromkeys(key for each in document.values() for key in each)
    outer_numbered, inner_numbered = (all(map(str.isdecimal, keys)) for keys in (document, inner))
    if inner_numbered and (not outer_numbered or len(inner) > len(document)):
        return ({title: column.get(row) for title, column in document.items()} for row in inner)
    if outer_numbered and not inner_numbered:
        return document.values()
    raise UqError(
        f"{name}: it is an object of objects, whose keys could be rows or columns. Save a list "
        "with one object per sample, as pandas does with orient='records'."
    )


class _Arrays(Memory):
    """Named arrays that are not the columns of one table."""

    format = "JSON"


class JsonTable(Table):
    """A field that some records lack is null there. `by_line` names rows by their lines."""

    format = "JSON"

    def __init__(
        self,
        rows: Iterable[Record],
        name: str,
        scratch: Scratch,
        *,
        by_line: bool = False,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(name)
        self._scratch, self._settings = scratch, settings or {}
        self._lines = Column(scratch) if by_line else None
        self._fields: dict[str, JsonField] = {}
        self.rows = 0
        for batch in _batches(rows):
            self._add_batch(batch)
        if not self.rows:
            raise EmptyError(f"{name}: the table has no rows. Export the outputs again.")
        for field in self._fields.values():
            field.add_nulls(self.rows - len(field))
            field.finish()
        self._set_titles(list(self._fields))
        numbers = {t: field.depth for t, field in self._fields.items() if field.holds == NUMBERS}
        self.numeric = [title for title, depth in numbers.items() if not depth]
        self.lists = [title for title, depth in numbers.items() if depth]

    def _add_batch(self, batch: list[Record]) -> None:
        if self._lines is not None:
            self._lines.add(np.array([record.line for record in batch]))
        values = [record.value for record in batch]
        for row, value in enumerate(values, self.rows):
            if not isinstance(value, dict):
                raise UqError(
                    f"{self.name}: {self.row_name(row)} is not a JSON object, as those above it "
                    "are. Correct or delete it."
                )
        self._add_objects("", values, 0)
        self.rows += len(batch)

    def _add_objects(self, prefix: str, objects: list[dict[str, Any]], depth: int) -> None:
        if depth > DEEPEST:
            raise too_deep(self.name)
        keys = dict.fromkeys(itertools.chain.from_iterable(objects))
        if len(keys) > _MOST_RARE_KEYS + 2 * max(map(len, objects)):
            if not prefix:
                raise UqError(
                    f"{self.name}: its records have {len(keys):,} different fields. Give every "
                    "record the same ones."
                )
            field = self._field(prefix.removesuffix("."))
            field.fault = field.fault or (self.rows, "an object whose keys vary")
            return
        for key in keys:
            values = [each.get(key) for each in objects]
            found = set(map(type, values)) - {type(None)}
            if dict in found:
                inner = [value if isinstance(value, dict) else {} for value in values]
                self._add_objects(f"{prefix}{key}.", inner, depth + 1)
                values = [None if isinstance(value, dict) else value for value in values]
            if found != {dict}:
                self._field(prefix + key).add_values(values)

    def _field(self, title: str) -> JsonField:
        """A column, filled up to the start of this batch."""
        if title not in self._fields:
            self._fields[title] = JsonField(self.name, self._scratch)
        field = self._fields[title]
        if len(field) > self.rows:
            raise UqError(f"{self.name}: two columns are named '{title}'. Rename one.")
        field.add_nulls(self.rows - len(field))
        return field

    def _checked(self, title: str, *, as_numbers: bool = False) -> JsonField:
        """A value of another type is an error only if its column is used."""
        field = self._fields[title]
        if fault := (field.word if as_numbers else None) or field.fault:
            holds = f"lists of {field.holds}" if field.depth else field.holds
            which = "" if field.holds == NOTHING else f", which holds {holds}"
            raise UqError(
                f"{self.name}: {self.row_name(fault[0])} has {fault[1]} in column '{title}'"
                f"{which}. Correct it, or choose another column."
            )
        return field

    @cached_property
    def fractional(self) -> set[str]:
        return {title for title in self.numeric if self._fields[title].has_fraction}

    def _column(self, title: str) -> Stored:
        return self._checked(title)

    def _numbers(self, titles: list[str]) -> Stored:
        return Picked([(self._checked(title, as_numbers=True), 0) for title in titles])

    def first(self, title: str) -> HostArray:
        return self._fields[title][:256]

    def head(self, titles: list[str]) -> HostArray:
        rows = min(self.rows, self._head_rows())
        head = np.full((rows, len(titles)), np.nan)
        for place, title in enumerate(titles):
            if not self._fields[title].word:
                head[:, place] = self._fields[title][:rows]
        return head

    def _missing(self, titles: list[str]) -> list[tuple[int, str, GapKind]]:
        return [(row, title, kind) for title in titles for row, kind in self._fields[title].gaps()]

    def row_name(self, row: int) -> str:
        if self._lines is None:
            return super().row_name(row)
        return f"line {self._lines[row : row + 1][0]}"

    def attribute(self, key: str, owner: str) -> object | None:
        return None if owner else self._settings.get(key)


def _batches(rows: Iterable[Record]) -> Iterator[list[Record]]:
    batch, size = [], 0
    for record in rows:
        batch.append(record)
        size += record.size
        if size >= (_BATCH if len(batch) >= _BATCH_ROWS else _LARGEST_BATCH):
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
