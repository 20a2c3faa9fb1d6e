"""From Arrow arrays to NumPy arrays. Every table is decoded here, whatever its format."""

import itertools
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from uq_cli.backend import HostArray
from uq_cli.store.files.file import Blank, as_text
from uq_cli.store.files.scratch import blank

# Gives these columns, in batches of about so many rows. Types may differ between batches.
Batches: TypeAlias = Callable[[Sequence[str], int], Iterator[Sequence[pa.Array]]]

BATCH_VALUES = 1 << 19  # Decoded at a time.
BLANKS: tuple[Blank, ...] = ("word", "null", "nan", "empty")
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)$"
_CODE = r"^\s*(0\d+|-?\d{16,})\s*$"  # Digits that a number would not give back.
_TEXTS = (pa.string(), pa.large_string(), pa.string_view())
_UUIDS = (pa.uuid(), pa.binary(16))


def is_list(dtype: pa.DataType) -> bool:
    return isinstance(dtype, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_text(dtype: pa.DataType) -> bool:
    return dtype in _TEXTS


def is_number(dtype: pa.DataType) -> bool:
    return bool(types.is_floating(dtype) or types.is_integer(dtype) or types.is_decimal(dtype))


def is_readable(dtype: pa.DataType) -> bool:
    tests = is_number, is_text, types.is_boolean, types.is_null, types.is_timestamp, types.is_date
    return any(test(dtype) for test in tests)


def innermost(dtype: pa.DataType) -> tuple[int, pa.DataType]:
    """How many levels of lists a type has, and the type of the values inside them."""
    if dtype in _UUIDS:
        return 0, pa.string()
    if isinstance(dtype, pa.FixedShapeTensorType):
        return len(dtype.shape), dtype.value_type
    if isinstance(dtype, pa.BaseExtensionType):
        return innermost(dtype.storage_type)
    if not (is_list(dtype) or types.is_dictionary(dtype)):
        return 0, dtype
    depth, inside = innermost(dtype.value_type)
    return depth + is_list(dtype), inside


def plain(array: pa.Array) -> pa.Array:
    """Without extension types and dictionaries, whose codes are in no meaningful order."""
    if array.type in _UUIDS:
        saved = getattr(array, "storage", array).to_pylist()
        found = [data and str(uuid.UUID(bytes=data)) for data in saved]
        return pa.array(found, pa.string())
    if isinstance(array.type, pa.FixedShapeTensorType) and not array.null_count:
        values = np.ascontiguousarray(array.to_numpy_ndarray())
        array = pa.array(values.ravel())
        for size in values.shape[:0:-1]:
            array = pa.FixedSizeListArray.from_arrays(array, size)
    if isinstance(array, pa.ExtensionArray):
        return plain(array.storage)
    if types.is_dictionary(array.type):
        return plain(array.dictionary).take(array.indices)
    # polars writes views of strings, which most of Arrow's functions do not take.
    return array.cast(pa.large_string()) if types.is_string_view(array.type) else array


def to_numpy(array: pa.Array, decimal: str | None = None) -> HostArray:
    """With a `decimal` mark, text is read as numbers.

    What is missing, as a null or the end of a shorter list, becomes NaN, NaT or empty text.
    """
    array = plain(array)
    if is_list(array.type):
        lengths, values = _lengths(array), to_numpy(array.flatten(), decimal)
        shape = (len(array), int(lengths.max(initial=0)), *values.shape[1:])
        if (lengths == shape[1]).all():
            return values.reshape(shape)
        padded = blank(shape, values.dtype)
        padded[np.arange(shape[1]) < lengths[:, None]] = values
        return padded
    if is_text(array.type) and decimal:
        return _parsed(array, decimal)
    if is_text(array.type):
        encoded = array.fill_null("").dictionary_encode()
        return np.asarray(as_text(encoded.dictionary.to_pylist())[encoded.indices.to_numpy()])
    if types.is_decimal(array.type):  # Through text, which rounds correctly.
        array = array.cast(pa.string()).cast(pa.float64())
    if types.is_null(array.type) or (types.is_boolean(array.type) and array.null_count):
        array = array.cast(pa.float64())
    return _numpy(array)


def _numpy(array: pa.Array) -> HostArray:
    return np.asarray(array.to_numpy(zero_copy_only=False))


def _lengths(lists: pa.Array) -> HostArray:
    return _numpy(pc.list_value_length(lists).fill_null(0)).astype(np.int64)


def _parsed(text: pa.Array, decimal: str) -> HostArray:
    """As float64, with NaN for a word or an empty cell."""
    if decimal == ",":  # A point might mark thousands, so it is no number.
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    try:
        return _numpy(text.cast(pa.float64()))
    except pa.ArrowInvalid:
        text = pc.utf8_trim_whitespace(text)
        numbers = pc.if_else(pc.match_substring_regex(text, _NUMBER), text, "nan")
        return _numpy(numbers.cast(pa.float64()))


def _matches(text: pa.Array, pattern: str) -> HostArray:
    return _numpy(pc.match_substring_regex(text, pattern).fill_null(False))


def has_codes(array: pa.Array) -> bool:
    return is_text(array.type) and bool(_matches(plain(array), _CODE).any())


def blanks(array: pa.Array, decimal: str) -> HostArray:
    """Shaped (rows, `BLANKS`): whether a row has a cell that is read as NaN for that reason."""
    array = plain(array)
    found = np.zeros((len(array), len(BLANKS)), bool)
    is_word, is_null, says_nan, is_empty = found.T
    is_null |= _numpy(array.is_null())
    if is_list(array.type):
        items, reasons = blanks(array.flatten(), decimal).nonzero()
        found[np.repeat(np.arange(len(array)), _lengths(array))[items], reasons] = True
    elif is_text(array.type):
        says_nan |= _matches(array, r"(?i)^\s*[-+]?nan\s*$")
        is_empty |= _matches(array, r"^\s*$")
        is_word |= np.isnan(to_numpy(array, decimal)) & ~found.any(axis=1)
    else:
        says_nan |= np.isnan(to_numpy(array)) & ~is_null
    return found


def side_by_side(
    decode: Callable[[pa.Array, str], HostArray], columns: Sequence[pa.Array], decimal: str
) -> HostArray:
    """Shaped (rows, columns, ...). Columns of one type are decoded in one call, for speed."""
    parts = []
    for _, alike in itertools.groupby(columns, lambda array: array.type):
        run = list(alike)
        values = decode(pa.concat_arrays(list(map(plain, run))) if run[1:] else run[0], decimal)
        parts.append(values.reshape(len(run), len(run[0]), *values.shape[1:]).swapaxes(0, 1))
    return np.concatenate(parts, axis=1) if parts[1:] else parts[0]
