"""An array that lies uncompressed at an offset, as in .npy and safetensors files.

It is read and not mapped, since every mapped page that was touched counts as memory in use.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import IO, Any, TypeAlias

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.store.files.file import Stored

BFLOAT16 = "bfloat16"
_WINDOW = 1 << 20  # The most bytes that are read in one call to pick scattered values from.
# A function that opens some bytes, and an offset in them. A file is open only while it is read,
# so that thousands of shards need no more handles than one.
Place: TypeAlias = tuple[Callable[[], AbstractContextManager[IO[bytes]]], int]


def dense_strides(shape: Sequence[int], itemsize: int, *, fortran: bool = False) -> tuple[int, ...]:
    faster = [shape[:axis] if fortran else shape[axis + 1 :] for axis in range(len(shape))]
    return tuple(itemsize * math.prod(sizes) for sizes in faster)


class Flat(Stored):
    """`place` says where the first value is. It is called at the first read."""

    strides: tuple[int, ...]

    def __init__(
        self,
        place: Callable[[], Place],
        shape: Sequence[int],
        dtype: np.dtype[Any] | str,
        strides: Sequence[int] | None = None,
    ) -> None:
        self._place, self.shape = cache(place), tuple(shape)
        if isinstance(dtype, str) and dtype == BFLOAT16:
            self.saved_as, self._raw, self.dtype = dtype, np.dtype("<u2"), np.dtype(np.float32)
        else:
            self._raw = self.dtype = np.dtype(dtype)
        self.strides = tuple(strides or dense_strides(shape, self._raw.itemsize))

    def __getitem__(self, index: Any, /) -> HostArray:
        if isinstance(index, np.ndarray):
            return self._rows(index)
        box = self.box(index)
        order = sorted(range(len(box)), key=lambda axis: -self.strides[axis])
        out = np.empty([len(box[axis]) for axis in order], self._raw)
        if out.nbytes:
            opened, offset = self._place()
            offset += sum(r.start * stride for r, stride in zip(box, self.strides, strict=True))
            with opened() as stream:
                _fill(stream, offset, [self.strides[axis] for axis in order], out)
        if self.saved_as:  # A bfloat16 is the upper half of a float32.
            out = np.asarray(np.left_shift(out, 16, dtype=np.uint32)).view(np.float32)
        return out.transpose(np.argsort(order))

    def _rows(self, rising: HostArray) -> HostArray:
        window = rising // max(1, _WINDOW * self.shape[0] // (self.size * self.dtype.itemsize))
        runs = np.split(rising, np.flatnonzero(np.diff(window)) + 1)
        return np.concatenate([self[run[0] : run[-1] + 1][run - run[0]] for run in runs])


def _fill(stream: IO[bytes], offset: int, strides: list[int], out: HostArray) -> None:
    """Read `out` in few calls. `strides` are those in the file, largest first."""
    span = out.itemsize + sum((n - 1) * s for n, s in zip(out.shape, strides, strict=True))
    if all(n == 1 or a == b for n, a, b in zip(out.shape, strides, out.strides, strict=True)):
        stream.seek(offset)
        if stream.readinto(out.reshape(-1).view(np.uint8)) != out.nbytes:  # type: ignore[attr-defined]
            raise EOFError("it ends before its values do")
    elif span <= min(_WINDOW, 64 * out.nbytes):
        _fill(stream, offset, [1], around := np.empty(span, np.uint8))
        out[...] = np.ndarray(out.shape, out.dtype, around, strides=strides)
    elif len(out) == 1:
        _fill(stream, offset, strides[1:], out[0])
    else:
        step = 1 if strides[0] * len(out) > 64 * out.nbytes else max(1, _WINDOW // (strides[0] + 1))
        step = min(step, len(out) // 2)
        for start in range(0, len(out), step):
            _fill(stream, offset + start * strides[0], strides, out[start : start + step])
