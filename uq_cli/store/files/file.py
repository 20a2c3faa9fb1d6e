"""What every format gives: a `File` of named arrays, which are read a slice at a time."""

import json
import math
import mmap
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Literal, TypeAlias, TypeVar

import numpy as np

from uq_cli.backend import HostArray, is_tensor, to_host
from uq_cli.spec import METADATA, UqError, UqWarning, not_installed
from uq_cli.text import listed, spelt

LONE = "array"  # The key of the one array of a format that gives it no name.
PIECE = 1 << 17  # Values that are handled at a time.
# Characters. NumPy's plain text type makes every value as wide as the widest, so longer text is
# held in its type of varying length, whose kind is "T".
FIXED_TEXT = 64
LONGEST_LINE = 64_000_000  # Characters in a line of text, or in one JSON record.
_PEEKED_ROWS, _PEEKED_VALUES, _PEEKED_PLACES = 4096, 1 << 16, 8

# What one row of an array holds: a whole number, a fraction, several numbers, or a word or flag.
Holds: TypeAlias = Literal["whole", "fraction", "numbers", "text", "other"]
# Why a cell of a table is read as NaN. The end of a shorter list counts as empty.
Blank: TypeAlias = Literal["word", "null", "nan", "empty"]
Value = TypeVar("Value")


class EmptyError(UqError):
    """The file holds no rows, so a caller may skip it among other shards."""


class Stored(ABC):
    """An array that need not be in memory."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]  # The type that slices have.
    saved_as = ""  # The type in the file, if NumPy lacks it.
    chunks: tuple[int, ...] | None = None  # The shape of the pieces that are only read whole.
    strides: tuple[int, ...] | None = None  # In the file. None for C order.
    seekable = True  # A slice can be read without unpacking the rest.
    in_memory = False
    omits_fill = False  # Its format leaves out chunks of zeros, as labels and masks often have.
    reversed_axes = False  # Its writer shows the axes in the opposite order, as MATLAB does.
    # For numbers from a table, where each sort of cell that is read as NaN first occurs.
    blanks: Mapping[Blank, str] = {}

    @abstractmethod
    def __getitem__(self, index: Any, /) -> HostArray: ...

    def __len__(self) -> int:
        return self.shape[0]

    def gap(self) -> str | None:
        """If the file lacks some of the values, which would be read as zeros, the reason."""
        return None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def box(self, index: Any) -> list[range]:
        """The range that a slice, or a tuple of slices, selects on each axis."""
        given = index if isinstance(index, tuple) else (index,)
        slices = [*given, *[slice(None)] * (len(self.shape) - len(given))]
        return [range(size)[part] for size, part in zip(self.shape, slices, strict=True)]


class InMemory(Stored):
    """A NumPy array or a tensor. A tensor stays on its device until it is sliced."""

    in_memory = True

    def __init__(self, values: Any) -> None:
        self.values, self.shape = values, tuple(values.shape)
        self.dtype = to_host(values.new_empty(0)).dtype if is_tensor(values) else values.dtype

    def __getitem__(self, index: Any, /) -> HostArray:
        return to_host(self.values[index])


class Lazy(Mapping[str, Value]):
    """A mapping whose values are loaded when they are first asked for."""

    def __init__(self, keys: Iterable[str], load: Callable[[str], Value]) -> None:
        self._keys, self._load, self._loaded = dict.fromkeys(keys), load, dict[str, Value]()

    def __getitem__(self, key: str) -> Value:
        if key in self._keys and key not in self._loaded:
            self._loaded[key] = self._load(key)
        return self._loaded[key]

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


@dataclass(eq=False)
class File:
    """Nested keys are joined by `/`, as in val/logits, and so are attributes: val/logits/axes."""

    name: str  # How messages refer to it.
    format: str
    arrays: Mapping[str, Stored]
    attrs: Mapping[str, object] = field(default_factory=dict)
    close: Callable[[], None] = lambda: None  # The next read opens it again.
    row_name: Callable[[int], str] = "row {}".format  # How a user finds a row.
    seekable: bool = True  # False if the whole file had to be unpacked.
    notes: list[str] = field(default_factory=list)  # What reading it took for granted.
    has_header: bool = True  # False for a table whose columns are only numbered.
    is_unordered: bool = False  # Its rows come in any order, so labels must be joined on ids.
    join_fault: str | None = None  # A message, if labels cannot be joined on its ids.
    classes_vary: bool = False  # It has as many classes as its longest row has choices.
    labels_advice: str | None = None  # A message for a command that needs labels and finds none.
    is_from_tool: bool = False  # A known tool wrote it, so no slip of the hand is looked for.
    is_table: ClassVar[bool] = False

    def array(self, key: str) -> Stored:
        """An array or an attribute."""
        with reading(self.name):
            if key in self.attrs and key not in self.arrays:
                return InMemory(np.asarray(self.attrs[key]))
            return self.arrays[key]

    def verbatim(self, key: str) -> Stored:
        """As `array`, but with every digit as it was written, which ids need."""
        return self.array(key)

    def as_meant(self, key: str) -> Stored:
        """As `array`, but text that only looks like fractions, as versions do, stays text."""
        return self.array(key)

    def numbers(self, keys: tuple[str, ...]) -> Stored:
        """One array of numbers, or in a table several columns side by side."""
        if (stored := self.array(keys[0])).dtype.kind not in "biuf":
            raise UqError(f"{self.name}: '{keys[0]}' holds {stored.dtype} values. Save numbers.")
        return stored

    def holds(self, key: str) -> Holds:
        """Also "other" for what uq will not load, such as a run's pickled settings."""
        try:
            stored = self.array(key)
        except UqError:
            return "other"
        is_flat = bool(stored.shape) and stored.size == len(stored)
        if stored.dtype.kind not in "iuf" or not stored.shape:
            return "text" if is_flat else "other"
        if not is_flat:
            return "numbers"
        return "fraction" if has_fraction(self.peek(stored)).any() else "whole"

    def peek(self, stored: Stored, axis: int = 0, rows: int = _PEEKED_ROWS) -> HostArray:
        """A sample of at most so many rows, which are the same for arrays of the same length."""
        length = stored.shape[axis]
        rows = min(rows, 1 + _PEEKED_VALUES * length // max(1, stored.size))
        before = (slice(None),) * axis
        with reading(self.name):
            found = [stored[(*before, span)] for span in spans_to_peek(length, rows)]
            return decoded(np.concatenate(found, axis))

    def read(self, key: str, stored: Stored | None = None) -> Iterator[HostArray]:
        """A whole array, some rows at a time."""
        stored = self.array(key) if stored is None else stored
        self.check_whole(key, stored)
        with reading(self.name):
            yield from map(decoded, pieces(stored) if stored.shape else [stored[()].reshape(1)])

    def find(self, key: str, near: str = "") -> str | None:
        """The array or attribute of this name that is nearest to the array `near`."""
        for owner in (near, *folders(near)):
            path = f"{owner}/{key}" if owner else key
            if path in self.attrs or (path in self.arrays and not self.is_table):
                return path
        return None

    def setting(self, key: str, near: str = "") -> HostArray | None:
        """The values of a small array or attribute. A table's column is never one."""
        if (path := self.find(key, near)) is None:
            return None
        stored = InMemory(np.asarray(self.attrs[path])) if self.is_table else self.array(path)
        if stored.size > 1 << 27:
            raise UqError(f"{self.name}: '{key}' has the shape {stored.shape}, far too large.")
        return np.concatenate(list(self.read(key, stored))).reshape(stored.shape)

    def check_whole(self, key: str, stored: Stored, *, outputs: bool = False) -> None:
        with reading(self.name):
            gap = stored.gap() if outputs or not stored.omits_fill else None
        if gap:
            raise UqError(
                f"{self.name}: '{key}' claims the shape {stored.shape}, but {gap}. "
                "Export it again, and let the writer finish."
            )

    def check_cells(self, stored: Stored, refused: Sequence[Blank]) -> None:
        """Refuse numbers from a table if some cell is blank in one of these ways."""
        for kind in refused:
            if found := stored.blanks.get(kind):
                which = ", which holds numbers" if kind == "word" else ""
                raise UqError(f"{self.name}: {found}{which}. Correct it, or drop that row.")

    def contents(self) -> str:
        return f"it holds {listed([k.removeprefix(METADATA) for k in self.arrays]) or 'no arrays'}"

    def missing(self, key: str, advice: str) -> UqError:
        what = "column" if self.is_table else "field" if self.is_from_tool else "array"
        return UqError(f"{self.name}: no {what} is named '{key}'; {self.contents()}. {advice}")


def from_memory(arrays: Mapping[Any, Any], name: str, format: str = "memory") -> File:
    """Arrays, tensors and lists, presented as a file."""
    held = {str(key): value for key, value in arrays.items() if value is not None}
    return File(name, format, Lazy(held, partial(_in_memory, held, name)))


def _in_memory(arrays: Mapping[str, Any], name: str, key: str) -> Stored:
    if isinstance(value := arrays[key], Stored):
        return value
    if is_tensor(value):
        return InMemory(value.detach().cpu() if value.is_mps else value.detach())  # No float64.
    if isinstance(value, list | tuple) and value and all(map(is_tensor, value)):
        value = [to_host(member.detach()) for member in value]
    if isinstance(value, np.ma.MaskedArray) and value.mask.any():
        raise UqError(f"{name}: '{key}' has masked entries. Fill them or drop their rows.")
    try:
        return InMemory(np.asarray(value))
    except ValueError as error:
        raise UqError(
            f"{name}: '{key}' is not one array ({error}). Give its parts the same shape."
        ) from error


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn a library's errors into a message. Damaged bytes raise errors of every type."""
    try:
        yield
    except (UqError, UqWarning):
        raise
    except ModuleNotFoundError as error:
        raise not_installed(f"{name}: reading it", error) from error
    except MemoryError as error:
        raise UqError(
            f"{name}: there is not enough memory to read it ({error}). If it should be "
            "small, it is damaged: copy or export it again."
        ) from error
    except Exception as error:
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise UqError(
            f"{name}: cannot be read, and may be truncated or damaged ({cause}). "
            "Copy or export it again."
        ) from error


def spans_to_peek(length: int, rows: int, places: int = _PEEKED_PLACES) -> list[slice]:
    """About so many rows, in runs from the first to the last, since files are often sorted."""
    if rows >= length or rows < places or places == 1:
        return [slice(0, min(rows, length))]
    run = rows // places
    starts = (place * (length - run) // (places - 1) for place in range(places))
    return [slice(start, start + run) for start in starts]


def pieces(values: Stored | HostArray, rows: int | None = None) -> Iterator[HostArray]:
    """Some rows at a time: so many, or else about `PIECE` values in whole chunks."""
    chunk = (getattr(values, "chunks", None) or [1])[0]
    row_size = math.prod(values.shape[1:]) * max(1, values.dtype.itemsize // 16)
    rows = rows or chunk * max(1, PIECE // max(1, chunk * row_size))
    for start in range(0, max(1, len(values)), rows):
        yield values[start : start + rows]
        drop_pages(values)


def per_row(
    file: File, key: str, shape: tuple[int, ...], stored: Stored | None = None
) -> Iterator[HostArray]:
    """Flat pieces of an array that must have one value per row of outputs of this shape."""
    stored = file.array(key) if stored is None else stored
    is_row_vector = len(shape) == 1 and stored.shape == (1, *shape)  # As MATLAB saves it.
    check_rows(file.name, key, shape if is_row_vector else stored.shape, shape)
    return (piece.ravel() for piece in file.read(key, stored))


def check_rows(name: str, key: str, found: tuple[int, ...], shape: tuple[int, ...]) -> None:
    if found in (shape, (*shape, 1)):
        return
    if len(shape) == 1 and found[1:] in ((), (1,)) and found:
        has = f"has {found[0]:,} rows but the outputs have {shape[0]:,}"
    else:
        has = f"has shape {found} but the outputs need {shape}, one value per sample"
    raise UqError(f"{name}: '{key}' {has}. Export both from the same split, or check --axes.")


def index_of(axes: str, group: int, start: int, stop: int) -> tuple[slice, ...]:
    """The index of some samples of one group, in an array whose axes have these letters."""
    wanted = {"g": slice(group, group + 1), "n": slice(start, stop)}
    return tuple(wanted.get(letter, slice(None)) for letter in axes)


def drop_pages(values: object) -> None:
    """Mapped pages count as memory in use once they were read. They come back when needed."""
    mapping = getattr(values, "base", values)
    if isinstance(mapping, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)


def folders(key: str) -> list[str]:
    """The groups that hold `key`, from the innermost to the file, which is ''."""
    parts = key.split("/")
    return ["/".join(parts[:depth]) for depth in reversed(range(len(parts)))]


def has_fraction(values: HostArray) -> HostArray:
    """For each column, whether it has a number that is not whole. NaN does not count."""
    return np.asarray((np.floor(values) < values).any(axis=0))


def decoded(values: HostArray) -> HostArray:
    """Text as `str`, however it was stored, and numbers in this machine's byte order."""
    if values.dtype.kind not in "SOT":
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    items = [item.decode() if isinstance(item, bytes) else item for item in values.ravel().tolist()]
    if not items or any(item is None or isinstance(item, str) for item in items):
        texts = ["" if item is None else spelt(item) for item in items]
        return as_text(texts).reshape(values.shape)
    plain = np.array(items)
    return (plain.astype(str) if plain.dtype.kind == "O" else plain).reshape(values.shape)


def json_or_text(text: str | bytes) -> object:
    """Where a format's metadata is only text, lists and numbers are written in it as JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text if isinstance(text, str) else text.decode(errors="replace")


def as_text(items: Sequence[str]) -> HostArray:
    """An array in which one long item does not widen the others."""
    longest = max(map(len, items), default=0)
    return np.array(items, "T" if longest > FIXED_TEXT else f"U{max(longest, 1)}")
