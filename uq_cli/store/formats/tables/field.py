"""One column of typed values, which is filled from Arrow arrays and read as a NumPy array."""

import bisect
import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from uq_cli.backend import HostArray
from uq_cli.store.column import PIECE, Column
from uq_cli.store.formats.container import Stored, as_text
from uq_cli.store.formats.table import GapKind, any_fraction
from uq_cli.store.scratch import Scratch

# What a column holds, as messages name it.
NUMBERS, TEXT, FLAGS, TIMES = "numbers", "text", "true or false", "times"
NOTHING, OTHER = "nulls", "values of a type that uq does not read"


def describe(dtype: pa.DataType) -> tuple[int, str]:
    """How many levels of lists a type has, and what the innermost holds."""
    depth = 0
    while True:
        if isinstance(dtype, pa.FixedShapeTensorType):
            depth, dtype = depth + len(dtype.shape), dtype.value_type
        elif isinstance(dtype, pa.BaseExtensionType):
            dtype = dtype.storage_type
        elif types.is_dictionary(dtype):
            dtype = dtype.value_type
        elif _is_list(dtype):
            depth, dtype = depth + 1, dtype.value_type
        else:
            break
    if types.is_floating(dtype) or types.is_integer(dtype) or types.is_decimal(dtype):
        return depth, NUMBERS
    if types.is_string(dtype) or types.is_large_string(dtype) or types.is_string_view(dtype):
        return depth, TEXT
    if types.is_timestamp(dtype) or types.is_date(dtype):
        return depth, TIMES
    if types.is_boolean(dtype):
        return depth, FLAGS
    return depth, NOTHING if types.is_null(dtype) else OTHER


def _is_list(dtype: pa.DataType) -> bool:
    tests = types.is_list, types.is_large_list, types.is_fixed_size_list
    return any(test(dtype) for test in tests)


def to_numpy(array: pa.Array) -> HostArray:
    """A flat array's values. A null is NaN among numbers, NaT among times, and empty as text."""
    if types.is_dictionary(array.type):  # Its codes are in no meaningful order.
        values = array.dictionary
        if types.is_string_view(values.type):  # As polars has them. Arrow cannot take from these.
            values = pa.array(values.to_pylist(), pa.large_string())
        array = values.take(array.indices)
    holds = describe(array.type)[1]
    if holds == TEXT:
        return as_text([text or "" for text in array.to_pylist()])
    if types.is_decimal(array.type):  # Through text, which rounds correctly.
        array = array.cast(pa.string()).cast(pa.float64())
    if holds == NOTHING or (holds == FLAGS and array.null_count):
        array = array.cast(pa.float64())
    return np.asarray(array.to_numpy(zero_copy_only=False))


def _plain(array: pa.Array) -> pa.Array:
    """An extension type as the lists or values that it is stored in."""
    if isinstance(array.type, pa.FixedShapeTensorType) and not array.null_count:
        values = np.ascontiguousarray(array.to_numpy_ndarray())
        array = pa.array(values.ravel())
        for size in values.shape[:0:-1]:
            array = pa.FixedSizeListArray.from_arrays(array, size)
    return array.storage if isinstance(array, pa.ExtensionArray) else array


class Field(Stored):
    """Lists are kept at their own lengths, and padded to the longest when they are read."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._column = Column(scratch)  # The values, or for lists where each ends in `_inner`.
        self._inner: Field | None = None
        self._waiting = 0  # Nulls whose type is not known yet.
        self._width = 0
        self._gaps: dict[GapKind, int] = {}
        self.has_fraction = False

    def __len__(self) -> int:
        return len(self._column) + self._waiting

    def add_nulls(self, rows: int) -> None:
        self._waiting += rows

    def add(self, array: pa.Array) -> None:
        array = _plain(array)
        if types.is_null(array.type):
            self.add_nulls(len(array))
        elif len(array):
            self._type = array.type
            self._fill_nulls()
            self._append(array)

    def finish(self) -> None:
        """Once every row has been added."""
        if not len(self._column):
            self._type = pa.float64()
        self._fill_nulls()
        self.shape, self.dtype = (len(self),), self._column.dtype
        if self._inner is not None:
            self._inner.finish()
            self.shape = (len(self), self._width, *self._inner.shape[1:])
            self.dtype = self._inner.dtype
            self._is_ragged = len(self._inner) < len(self) * self._width
            if self._is_ragged and self.dtype.kind in "biu":
                self.dtype = np.dtype(np.float64)

    def _fill_nulls(self) -> None:
        while rows := min(self._waiting, PIECE):
            self._waiting -= rows
            self._append(pa.nulls(rows, self._type))

    def _append(self, array: pa.Array) -> None:
        done = len(self._column)
        if array.null_count:
            self._gaps.setdefault("null", done + pc.index(array.is_null(), True).as_py())
        if not _is_list(array.type):
            values = to_numpy(array)
            if values.dtype.kind == "f":
                self.has_fraction = self.has_fraction or bool(any_fraction(values))
                if (missing := np.isnan(values)).any():
                    self._gaps.setdefault("nan", done + int(missing.argmax()))
            self._column.add(values)
            return
        self._inner = Field(self._scratch) if self._inner is None else self._inner
        lengths = pc.list_value_length(array).fill_null(0).to_numpy().astype(np.int64)
        if (longest := int(lengths.max())) > self._width:
            self._width = longest
            if done:
                self._gaps["short"] = 0
        if lengths.min() < self._width:
            self._gaps.setdefault("short", done + int((lengths < self._width).argmax()))
        self._column.add(len(self._inner) + np.cumsum(lengths))
        self._inner.add(array.flatten())

    def gaps(self) -> list[tuple[int, GapKind]]:
        """The first row with each kind of gap. A null comes before the NaN that it is read as."""
        found = [(row, kind) for kind, row in self._gaps.items()]
        for place, kind in self._inner.gaps() if self._inner is not None else ():
            found.append((bisect.bisect(range(len(self)), place, key=self._end), kind))
        return found

    def _end(self, row: int) -> int:
        return int(self._column[row : row + 1][0]) if row >= 0 else 0

    def __getitem__(self, index: Any, /) -> HostArray:
        if self._inner is None:
            return self._column[index]
        rows, *others = self.box(index)
        shape = (len(rows), *self.shape[1:])
        if not math.prod(shape):
            out = np.empty(shape, self.dtype)
        elif not self._is_ragged:
            out = self._inner[rows.start * self._width : rows.stop * self._width].reshape(shape)
        else:
            start, ends = self._end(rows.start - 1), self._column[rows.start : rows.stop]
            out = padding(shape, self.dtype)
            is_held = np.arange(self._width) < np.diff(ends, prepend=start)[:, None]
            out[is_held] = self._inner[start : ends[-1]]
        return out[(slice(None), *(slice(r.start, r.stop) for r in others))]


def padding(shape: tuple[int, ...], dtype: np.dtype[Any]) -> HostArray:
    """An array in which every value is missing."""
    return np.full(shape, {"f": np.nan, "M": "NaT"}.get(dtype.kind, ""), dtype)
