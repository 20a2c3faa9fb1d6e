"""Tables with a schema: Parquet, Arrow files and data frames.

A column is decoded into scratch space when it is first asked for, so it can be read in any order.
"""

import itertools
import json
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from uq_cli.backend import HostArray
from uq_cli.spec import UqError
from uq_cli.store.column import Column
from uq_cli.store.formats.container import EmptyError, Stored
from uq_cli.store.formats.json_records import DEEPEST, too_deep
from uq_cli.store.formats.table import GapKind, Picked, Single, Table, any_fraction
from uq_cli.store.formats.tables.field import NUMBERS, OTHER, Field, describe, to_numpy
from uq_cli.store.layout import names
from uq_cli.store.scratch import Scratch

BATCH_VALUES = 1 << 19  # Decoded at a time.
MOST_ROWS = 1 << 14  # In a batch. Repeated text is far larger than its file shows.
PANDAS_INDEX = "__index_level_0__"


class Typed(Table):
    """`paths` maps each title to its names in the schema, from the outermost."""

    def __init__(self, name: str, schema: pa.Schema, scratch: Scratch) -> None:
        super().__init__(name)
        self._scratch, self._metadata = scratch, schema.metadata or {}
        leaves = list(self._leaves(schema, ()))
        self._set_titles(["" if path == (PANDAS_INDEX,) else ".".join(path) for path, _ in leaves])
        self._paths = {title: path for title, (path, _) in zip(self._titles, leaves, strict=True)}
        self._types = {title: dtype for title, (_, dtype) in zip(self._titles, leaves, strict=True)}
        self._holds = {title: describe(dtype) for title, dtype in self._types.items()}
        if any(depth > DEEPEST for depth, _ in self._holds.values()):
            raise too_deep(name)
        numbers = {
            title: depth for title, (depth, holds) in self._holds.items() if holds == NUMBERS
        }
        self.numeric = [title for title, depth in numbers.items() if not depth]
        self.lists = [title for title, depth in numbers.items() if depth]
        self._fields: dict[str, Field] = {}
        self._places: dict[str, tuple[Column, int]] = {}  # Numeric columns, decoded together.
        self._gaps: dict[str, dict[GapKind, int]] = {}

    def _leaves(self, fields: Any, above: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
        if len(above) > DEEPEST:
            raise too_deep(self.name)
        for field in fields:
            if pa.types.is_struct(field.type):
                yield from self._leaves(field.type, (*above, field.name))
            else:
                yield (*above, field.name), field.type

    def _set_rows(self, rows: int) -> None:
        self.rows = rows
        if not rows or not self._titles:
            raise EmptyError(f"{self.name}: the table has no rows. Export the outputs again.")

    @abstractmethod
    def _batches(self, titles: list[str], rows: int | None = None) -> Iterator[pa.RecordBatch]:
        """Batches that hold at least these columns. `rows` is how many are wanted, if not all."""

    def _columns_at_once(self) -> int:
        return len(self._titles)

    def _arrays(self, titles: list[str], rows: int | None = None) -> Iterator[list[pa.Array]]:
        """These columns, a few rows at a time."""
        left = self.rows if rows is None else min(rows, self.rows)
        with self.reading():
            for batch in self._batches(titles, rows):
                arrays = [_leaf(batch, self._paths[title]) for title in titles]
                step = max(64, BATCH_VALUES // len(titles))
                if self._holds[titles[0]][0]:  # A list column is always read alone.
                    step = 1 + 4 * BATCH_VALUES * len(batch) // (arrays[0].nbytes + 1)
                step = min(step, MOST_ROWS)
                for start in range(0, min(left, len(batch)), step):
                    yield [array.slice(start, min(step, left - start)) for array in arrays]
                if (left := left - len(batch)) <= 0:
                    break
            else:
                raise EOFError("it has fewer rows than it claims")
        pa.default_memory_pool().release_unused()  # Scoring needs it next.

    def _groups(self, titles: list[str]) -> Iterator[list[str]]:
        """Numeric columns of one type, as many as can be decoded together."""
        by_type: dict[pa.DataType, list[str]] = {}
        for title in titles:
            by_type.setdefault(self._types[title], []).append(title)
        step = self._columns_at_once()
        for alike in by_type.values():
            yield from (alike[start : start + step] for start in range(0, len(alike), step))

    def _column(self, title: str) -> Stored:
        if title in self._places:
            values, place = self._places[title]
            if values.dtype.kind == "f" and pa.types.is_floating(self._types[title]):
                return Single(values, place, values.dtype)
        if title not in self._fields:
            self._fields[title] = self._field(title, self._scratch)
        return self._fields[title]

    def _field(self, title: str, scratch: Scratch, rows: int | None = None) -> Field:
        if self._holds[title][1] == OTHER:
            raise UqError(
                f"{self.name}: column '{title}' has the type {str(self._types[title])[:60]}. "
                "Save it as numbers, text, times or lists of them."
            )
        field = Field(scratch)
        with self.reading():
            for (array,) in self._arrays([title], rows):
                field.add(array)
                if rows:
                    break
            field.finish()
        return field

    def _numbers(self, titles: list[str]) -> Stored:
        for group in self._groups([title for title in titles if title not in self._places]):
            column = Column(self._scratch)
            for arrays in self._arrays(group):
                values = _side_by_side(arrays)
                for place in np.flatnonzero(np.isnan(values).any(axis=0)):
                    row = int(np.isnan(values[:, place]).argmax())
                    kind: GapKind = "nan" if arrays[place][row].is_valid else "null"
                    self._gaps.setdefault(group[place], {}).setdefault(kind, len(column) + row)
                column.add(values)
            self._places |= {title: (column, place) for place, title in enumerate(group)}
        return Picked([self._places[title] for title in titles])

    def _missing(self, titles: list[str]) -> list[tuple[int, str, GapKind]]:
        flat = [title for title in titles if self._holds[title] == (0, NUMBERS)]
        if flat:
            self._numbers(flat)
        found = [(row, t, kind) for t in flat for kind, row in self._gaps.get(t, {}).items()]
        for title in set(titles) - set(flat):
            self._column(title)
            found += [(row, title, kind) for row, kind in self._fields[title].gaps()]
        return found

    @cached_property
    def _head(self) -> dict[str, HostArray]:
        head: dict[str, HostArray] = {}
        for group in self._groups(self.numeric):
            values = np.concatenate(
                list(map(_side_by_side, self._arrays(group, self._head_rows())))
            )
            head |= dict(zip(group, values.T, strict=True))
        return head

    def close(self) -> None:
        vars(self).pop("_head", None)  # Thousands of parts may be open.

    def head(self, titles: list[str]) -> HostArray:
        return np.stack([self._head[title] for title in titles], axis=1)

    def first(self, title: str) -> HostArray:
        if self._holds[title] == (0, NUMBERS):
            return self._head[title]
        if self._holds[title][1] == OTHER:
            return np.array([str(self._types[title])])
        return self._field(title, Scratch(np.inf), 256)[:]

    @cached_property
    def fractional(self) -> set[str]:
        floats = [title for title in self.numeric if not pa.types.is_integer(self._types[title])]
        found = {t for t in floats if any_fraction(self._head[t])}
        if self.rows > self._head_rows():  # Whole numbers so far may be followed by others.
            for group in self._groups([title for title in floats if title not in found]):
                for values in map(_side_by_side, self._arrays(group)):
                    found.update(itertools.compress(group, any_fraction(values)))
        return found

    def attribute(self, key: str, owner: str) -> object | None:
        if key in (*names.SETTINGS, "signature") and key.encode() in self._metadata and not owner:
            return _from_json(self._metadata[key.encode()])
        if key != "class_names":
            return None
        labelled = _class_labels(self._metadata)
        if owner:
            return labelled.get(owner)
        found = {tuple(v) for t, v in labelled.items() if names.snake_case(t) in names.TABLE_LABELS}
        return list(found.pop()) if len(found) == 1 else None


def _leaf(batch: pa.RecordBatch, path: tuple[str, ...]) -> pa.Array:
    array = batch.column(path[0])
    return pc.struct_field(array, list(path[1:])) if path[1:] else array


def _side_by_side(arrays: list[pa.Array]) -> HostArray:
    return to_numpy(pa.concat_arrays(arrays)).reshape(len(arrays), -1).T


def _from_json(text: bytes) -> object:
    """Metadata is bytes, in which lists and numbers are written as JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text.decode(errors="replace")


def _class_labels(metadata: Mapping[bytes, bytes]) -> dict[str, list[str]]:
    """The class names of each column that Hugging Face's `datasets` saved as a ClassLabel."""
    found = {}
    match _from_json(metadata.get(b"huggingface", b"")):
        case {"info": {"features": dict(features)}}:
            for title, feature in features.items():
                match feature:
                    case {"names": list(known)} | {"feature": {"names": list(known)}}:
                        found[title] = list(map(str, known))
    return found
