"""A table as a `File`. Its columns are decoded into scratch space when they are asked for."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from uq_cli.backend import HostArray
from uq_cli.spec import UqError
from uq_cli.store import names
from uq_cli.store.files import cells
from uq_cli.store.files.file import (
    Blank,
    EmptyError,
    File,
    Holds,
    Lazy,
    Stored,
    has_fraction,
    pieces,
    reading,
)
from uq_cli.store.files.scratch import Appended, Scratch
from uq_cli.store.files.vectors import with_vectors

MOST_ROWS = 1 << 14  # In a batch. Repeated text is far larger than its file shows.
_HEAD_ROWS = 256  # They show what most columns hold.
_MOST_CODES = 1000  # A column with more values holds measurements.
_SHOWN: dict[Blank, str] = {"null": "a null", "nan": "NaN", "empty": "nothing"}


class Table(File):
    """A list column is a 2-D array, and a nested field is named by its path: response.scores."""

    is_table = True

    def __init__(
        self,
        name: str,
        format: str,
        columns: Sequence[tuple[str, pa.DataType]],
        batches: cells.Batches,
        rows: int,
        scratch: Scratch,
    ) -> None:
        if not rows or not columns:
            raise EmptyError(f"{name}: the table has no rows. Export the outputs again.")
        [(key, uses)] = Counter(key for key, _ in columns).most_common(1)
        if uses > 1:
            raise UqError(f"{name}: two columns are named '{key}'. Rename one.")
        self.types, self.batches, self.rows, self.scratch = dict(columns), batches, rows, scratch
        if any(key.endswith(".values") for key in self.types):
            self.types, self.batches = with_vectors(name, self.types, batches)
        super().__init__(name, format, Lazy(self.types, self._column), seekable=False)
        self.decimal: str | None = None  # The mark in a text table, whose cells have no types.
        self.columns_at_once = len(columns)  # How many can be read together in bounded memory.
        # For a column whose text was parsed as numbers at once: a table that still has the text.
        self.text_of: dict[str, Callable[[], Table]] = {}
        self._quoted: set[str] = set()  # Columns of whole numbers in quotes.
        self._decoded: dict[tuple[str, ...], Stored] = {}

    def _read(self, keys: Sequence[str], rows: int = MOST_ROWS) -> Iterator[list[pa.Array]]:
        """These columns, a few rows at a time."""
        done = 0
        with reading(self.name), closing(self.batches(keys, rows)) as batches:  # type: ignore[type-var]
            for arrays in batches:
                length, size = len(arrays[0]), arrays[0].nbytes * len(arrays)
                fitting = 8 * cells.BATCH_VALUES * length // (size + 1)
                step = min(rows, max(fitting, 64 if keys[1:] else 1))
                for start in range(0, length, step):
                    yield [a.slice(start, step) for a in arrays] if step < length else [*arrays]
                done += length
            if done != self.rows:
                raise EOFError("it has fewer rows than it claims")
        pa.default_memory_pool().release_unused()  # Scoring needs it next.

    def _groups(self, keys: Sequence[str]) -> Iterator[Sequence[str]]:
        step = self.columns_at_once
        return (keys[start : start + step] for start in range(0, len(keys), step))

    def holds(self, key: str) -> Holds:
        return self._holds.get(key, "other")

    @cached_property
    def _holds(self) -> dict[str, Holds]:
        found: dict[str, Holds] = {}
        unsure = []  # Their types do not tell.
        for key, dtype in self.types.items():
            depth, inside = cells.innermost(dtype)
            if depth and cells.is_text(inside):  # JSON has no infinity, so it is written as text.
                values = cells.to_numpy(next(self._read([key], _HEAD_ROWS))[0], ".")
                found[key] = "numbers" if np.isfinite(values).any() else "other"
            elif depth:
                found[key] = "numbers" if cells.is_number(inside) else "other"
            elif cells.is_text(dtype) or (
                cells.is_number(inside) and not pa.types.is_integer(inside)
            ):
                unsure.append(key)
            elif cells.is_readable(inside):
                found[key] = "whole" if pa.types.is_integer(inside) else "text"
        # The first rows settle most columns, but whole numbers may be followed by fractions.
        for group in self._groups(unsure):
            found |= self._judge(group, itertools.islice(self._read(group, _HEAD_ROWS), 1))
        for group in self._groups([key for key in unsure if found[key] in ("whole", "other")]):
            found |= self._judge(group, self._read(group))
        return found

    def _judge(self, keys: Sequence[str], batches: Iterator[list[pa.Array]]) -> dict[str, Holds]:
        """What these columns hold: text is numbers if most of it is, and "other" is nothing."""
        fractions, numbers, words = np.zeros((3, len(keys)), int)
        for arrays in batches:
            values, blanks = self._side_by_side(arrays)
            fractions += has_fraction(values)
            word, null, _, empty = blanks.sum(axis=0).T
            words += word
            numbers += len(values) - word - null - empty
        found: dict[str, Holds] = {}
        for place, key in enumerate(keys):
            is_text = cells.is_text(self.types[key])
            if words[place] > numbers[place]:
                found[key] = "text"
            elif fractions[place]:
                found[key] = "fraction"
            elif is_text and not numbers[place]:
                found[key] = "other"
            elif is_text and not (self.decimal or words[place] or names.is_score(key)):
                found[key] = "text"  # Where cells have types, these are most often names.
                self._quoted.add(key)
            else:
                found[key] = "whole"
        return found

    def _side_by_side(self, arrays: list[pa.Array]) -> tuple[HostArray, HostArray]:
        """The columns as numbers, and their `cells.blanks`, which has no rows if none is NaN."""
        values = cells.side_by_side(cells.to_numpy, arrays, self.decimal or ".")
        if np.isnan(values).any():
            return values, cells.side_by_side(cells.blanks, arrays, self.decimal or ".")
        return values, np.zeros((0, len(arrays), len(cells.BLANKS)), bool)

    def numbers(self, keys: tuple[str, ...]) -> Stored:
        """Columns of numbers side by side, or one column of lists."""
        if keys not in self._decoded:
            for key in keys:
                self._check_numeric(key, is_alone=len(keys) == 1)
            parts = [self._numbers(group) for group in self._groups(keys)]
            self._decoded[keys] = _SideBySide(parts) if parts[1:] else parts[0]
        return self._decoded[keys]

    def _check_numeric(self, key: str, *, is_alone: bool) -> None:
        if self.holds(key) == "numbers" and not is_alone:
            raise UqError(
                f"{self.name}: column '{key}' holds lists, so it cannot be one class among other "
                "columns. Choose it alone with --key."
            )
        if self.holds(key) in ("text", "other") and key not in self._quoted:
            first = self.verbatim(key)[:1].ravel()
            what = "text" if first.dtype.kind in "UT" else f"{first.dtype} values"
            example = f", such as '{str(first[0])[:40]}'" if first.size else ""
            raise UqError(
                f"{self.name}: column '{key}' holds {what}{example}. Save plain numbers, or "
                "choose with --key."
            )

    def _numbers(self, keys: Sequence[str]) -> Stored:
        stored, places = Appended(self.scratch), dict[Blank, str]()
        for arrays in self._read(keys):
            values, blanks = self._side_by_side(arrays)
            for kind, marks in zip(cells.BLANKS, np.moveaxis(blanks, -1, 0), strict=True):
                if kind not in places and marks.any():
                    row, column = map(int, np.argwhere(marks)[0])
                    what = _SHOWN.get(kind) or f"{arrays[column][row].as_py()!r:.60}"
                    where = self.row_name(len(stored) + row)
                    places[kind] = f"{where} has {what} in column '{keys[column]}'"
            if values.ndim > 2 and not places and np.isnan(values).any():
                row = int(np.isnan(values).reshape(len(values), -1).any(axis=1).argmax())
                places["empty"] = self._shorter(len(stored) + row, keys[0])
            self._add(stored, values[:, 0] if self.holds(keys[0]) == "numbers" else values, keys[0])
        if stored.first_padded is not None:
            places.setdefault("empty", self._shorter(stored.first_padded, keys[0]))
        stored.blanks = places
        return stored

    def _shorter(self, row: int, key: str) -> str:
        return f"{self.row_name(row)} has a shorter list in column '{key}'"

    def _add(self, stored: Appended, values: HostArray, key: str) -> None:
        is_time = [dtype.kind == "M" for dtype in (stored.dtype, values.dtype)]
        if len(stored) and (len(stored.shape) != values.ndim or is_time[0] != is_time[1]):
            raise UqError(
                f"{self.name}: column '{key}' changes its type in {self.row_name(len(stored))}. "
                "Save every row with the same schema."
            )
        stored.add(values)

    def _column(self, key: str) -> Stored:
        """Text is read as numbers where that loses nothing."""
        inside = cells.innermost(self.types[key])[1]
        if self.holds(key) == "numbers":
            return self.numbers((key,))
        if not cells.is_text(inside) or self.holds(key) not in ("whole", "fraction"):
            stored = self._as_saved(key, digits=False)
            may_be_rounded = stored.dtype.kind == "f" and not pa.types.is_floating(inside)
            is_rounded = may_be_rounded and any((abs(p) >= 2**53).any() for p in pieces(stored))
            return self.verbatim(key) if is_rounded else stored
        stored, is_whole = Appended(self.scratch), self.holds(key) == "whole"
        for arrays in self._read([key]):
            values, blanks = self._side_by_side(arrays)
            has_words = blanks[..., cells.BLANKS.index("word")].any()
            if has_words or (is_whole and cells.has_codes(arrays[0])):
                return self.verbatim(key)
            fits = is_whole and (np.abs(values) < 2**53).all()
            stored.add(values[:, 0].astype(np.int64) if fits else values[:, 0])
        return stored

    def verbatim(self, key: str) -> Stored:
        return self._as_saved(key, digits=True) if key in self.types else self.array(key)

    def as_meant(self, key: str) -> Stored:
        if self.holds(key) != "fraction" or not cells.is_text(self.types[key]):
            return self.array(key)
        if not (self.decimal or self.format.startswith("JSON")):  # In JSON, NaN becomes text.
            return self.verbatim(key)
        texts: set[str] = set()
        for (array,) in self._read([key]):
            texts.update(
                str(cell).strip().removesuffix(".0") for cell in array.unique().to_pylist()
            )
            if len(texts) > _MOST_CODES:
                return self.array(key)
        numbers = [float(text) for text in texts if text.replace(".", "", 1).isdecimal()]
        return self.verbatim(key) if len(set(numbers)) < len(numbers) else self.array(key)

    def _as_saved(self, key: str, *, digits: bool) -> Stored:
        """With `digits`, whole numbers that would have to be floats become text instead."""
        if key in self.text_of:
            return self.text_of[key]().verbatim(key)
        if not cells.is_readable(inside := cells.innermost(self.types[key])[1]):
            raise UqError(
                f"{self.name}: column '{key}' has the type {str(self.types[key])[:60]}. "
                "Save it as numbers, text, times or lists of them."
            )
        stored = Appended(self.scratch)
        for (array,) in self._read([key]):
            is_exact = pa.types.is_integer(array.type) and array.null_count
            if digits and (is_exact or pa.types.is_decimal(array.type)):
                array = array.cast(pa.string())
            values = cells.to_numpy(array)
            is_padded = self.decimal and cells.is_text(inside) and values.dtype.kind in "UT"
            self._add(stored, np.strings.strip(values) if is_padded else values, key)
        return stored


class _SideBySide(Stored):
    def __init__(self, parts: list[Stored]) -> None:
        self._parts, self.dtype = parts, np.result_type(*(part.dtype for part in parts))
        self.shape = (len(parts[0]), sum(part.shape[1] for part in parts))
        self.blanks = {kind: at for part in parts[::-1] for kind, at in part.blanks.items()}

    def __getitem__(self, index: Any, /) -> HostArray:
        rows, columns = (slice(span.start, span.stop) for span in self.box(index))
        return np.concatenate([part[rows] for part in self._parts], axis=1)[:, columns]


class Spilled:
    """Batches that were parsed from text, kept in scratch space so that it is parsed once."""

    def __init__(self, scratch: Scratch) -> None:
        self.types: dict[str, pa.DataType] = {}  # Of each column's first values.
        self.rows, self._scratch, self._places = 0, scratch, list[tuple[int, int]]()

    def add(self, table: pa.Table) -> None:
        stream = [part.serialize() for part in (table.schema, *table.to_batches())]
        offset = self._scratch.keep(np.frombuffer(part, np.uint8) for part in stream)
        self._places.append((offset, sum(map(len, stream))))
        self.rows += len(table)

    def batches(self, keys: Sequence[str], rows: int) -> Iterator[list[pa.Array]]:
        """A column that a batch lacks is null there."""
        for place in self._places:
            for batch in pa.ipc.open_stream(pa.py_buffer(self._scratch.read(*place))):
                numbers = map(batch.schema.get_field_index, keys)
                yield [
                    batch.column(number) if number >= 0 else pa.nulls(len(batch), self.types[key])
                    for key, number in zip(keys, numbers, strict=True)
                ]
