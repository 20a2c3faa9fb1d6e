"""The interface of a file format: named arrays that can be read a slice at a time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from uq_cli.backend import HostArray, is_tensor, to_host
from uq_cli.spec import UqError, UqWarning
from uq_cli.text import listed

LONE = "array"  # The key of the one array of a format that gives it no name.
# Characters. NumPy's plain text type makes every value as wide as the widest, so longer text is
# held in its type of varying length, whose kind is "T".
FIXED_TEXT = 64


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

    @abstractmethod
    def __getitem__(self, index: Any, /) -> HostArray: ...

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
    """An array in memory."""

    in_memory = True

    def __init__(self, values: HostArray) -> None:
        self._values, self.shape, self.dtype = values, values.shape, values.dtype

    def __getitem__(self, index: Any, /) -> HostArray:
        return np.asarray(self._values[index])


class Container(ABC):
    format: str
    is_log = False  # A language model's log, whose standard keys leave nothing to guess.
    is_unordered = False  # Its rows come in any order, so labels must be joined on ids.

    def __init__(self, name: str) -> None:
        self.name = name  # How messages refer to it.
        self.seekable = True  # False if the whole file had to be unpacked.
        self.notes: list[str] = []  # For the user: what reading it took for granted.

    @abstractmethod
    def names(self) -> list[str]:
        """Every array, with `/` between nested names."""

    @abstractmethod
    def array(self, key: str) -> Stored | None: ...

    def attribute(self, key: str, owner: str) -> object | None:
        """An attribute of the array or group `owner`, which is empty for the file."""
        return None

    @property
    def labels_advice(self) -> str | None:
        """A whole message, for a command that needs labels and finds none."""
        return None

    def row_name(self, row: int) -> str:
        return f"row {row}"

    def close(self) -> None:  # noqa: B027
        """Close any open file. The next read opens it again."""

    def find(self, key: str, near: str = "") -> tuple[str, Stored] | None:
        """The array or attribute of this name that is nearest to the array `near`."""
        with self.reading():
            for owner in dict.fromkeys((near, *folders(near))):
                path = f"{owner}/{key}" if owner else key
                if (stored := self.array(path)) is not None:
                    return path, stored
                if (found := self.attribute(key, owner)) is not None:
                    return key, InMemory(np.asarray(found))
        return None

    def value(self, key: str, near: str = "") -> HostArray | None:
        """A whole array or attribute."""
        if (found := self.find(key, near)) is None:
            return None
        self.check_whole(*found)
        with self.reading():
            return decoded(np.asarray(found[1][()]))

    def check_whole(self, key: str, stored: Stored, *, outputs: bool = False) -> None:
        with self.reading():
            gap = stored.gap() if outputs or not stored.omits_fill else None
        if gap:
            raise UqError(
                f"{self.name}: '{key}' claims the shape {stored.shape}, but {gap}. "
                "Export it again, and let the writer finish."
            )

    def contents(self) -> str:
        return f"it holds {listed(self.names()) or 'no arrays'}"

    def reading(self) -> AbstractContextManager[None]:
        return reading(self.name)


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn a library's errors into a message. Damaged bytes raise errors of every type."""
    try:
        yield
    except (UqError, UqWarning):
        raise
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


def folders(key: str) -> list[str]:
    """The groups that hold `key`, from the innermost to the file, which is ''."""
    parts = key.split("/")
    return ["/".join(parts[:depth]) for depth in reversed(range(len(parts)))]


def decoded(values: HostArray) -> HostArray:
    """Text as `str`, however it was stored."""
    if values.dtype.kind not in "SOT":
        return values
    items = [item.decode() if isinstance(item, bytes) else item for item in values.ravel().tolist()]
    if all(isinstance(item, str) for item in items):
        return as_text(items).reshape(values.shape)
    plain = np.array(items)
    return (plain.astype(str) if plain.dtype.kind == "O" else plain).reshape(values.shape)


def as_text(items: Sequence[str]) -> HostArray:
    """An array in which one long item does not widen the others."""
    longest = max(map(len, items), default=0)
    return np.array(items, "T" if longest > FIXED_TEXT else f"U{max(longest, 1)}")


class Memory(Container):
    """Arrays and tensors from a Python caller, presented as a file."""

    format = "memory"

    def __init__(self, arrays: Mapping[str, Any], name: str) -> None:
        super().__init__(name)
        self._arrays = arrays

    def names(self) -> list[str]:
        return [str(key) for key, value in self._arrays.items() if value is not None]

    def find(self, key: str, near: str = "") -> tuple[str, Stored] | None:
        is_held = any(str(name).endswith(key) for name in self._arrays)
        return super().find(key, near) if is_held else None

    def array(self, key: str) -> Stored | None:
        value = self._arrays.get(key)
        if value is None or isinstance(value, Stored):
            return value
        if is_tensor(value):
            return Tensor(value.detach())
        if isinstance(value, list | tuple) and value and all(map(is_tensor, value)):
            value = [Tensor(member.detach())[()] for member in value]
        if np.ma.is_masked(value):
            raise UqError(f"{self.name}: '{key}' has masked entries. Fill them or drop their rows.")
        try:
            return InMemory(np.asarray(value))
        except ValueError as error:
            raise UqError(
                f"{self.name}: '{key}' is not one array ({error}). Give its parts the same shape."
            ) from error


class Tensor(Stored):
    in_memory = True

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor.cpu() if tensor.is_mps else tensor  # MPS has no float64.
        self.shape = tuple(tensor.shape)
        self.dtype = to_host(tensor.new_empty(0)).dtype

    def __getitem__(self, index: Any, /) -> HostArray:
        return to_host(self.tensor[index])
