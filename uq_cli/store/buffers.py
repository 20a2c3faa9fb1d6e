"""Reads an array some samples at a time, in bounded memory, whatever its order and chunks.

A compressed chunk can only be read whole, so the samples that one layer of chunks covers are kept
in a buffer while blocks are cut from it. If they would not fit, the array is first copied to
scratch space a tile at a time, with its samples outermost.
"""

import itertools
import math
import threading
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.store.column import PIECE
from uq_cli.store.formats.container import Stored, decoded
from uq_cli.store.formats.flat import Flat, dense_strides
from uq_cli.store.scratch import Scratch

_RUN = 1 << 14  # Bytes. A shorter read costs more in calls than in copying.


class SampleReader:
    """`axes` marks the samples with n and any groups with g. `room` limits the buffer's bytes."""

    def __init__(self, stored: Stored, axes: str, room: int, scratch: Scratch) -> None:
        self._stored, self._axes, self._n = stored, axes, axes.index("n")
        self._buffer: tuple[int, range, HostArray] | None = None
        self._lock = threading.Lock()
        self.seekable, self._step = stored.seekable, 1
        if not stored.in_memory:
            sizes = dict(zip(axes, stored.shape, strict=True))
            unit = dict(zip(axes, _read_unit(stored), strict=True))
            whole = stored.size * stored.dtype.itemsize
            fitting = max(1, room * sizes["n"] * sizes.get("g", 1) // max(whole, 1))
            self._step = unit["n"]
            can_copy = stored.dtype.kind not in "SOT"  # Text of varying length has no strides.
            if can_copy and (self._step > fitting or unit.get("g", 1) > 1):
                self._stored, self._step = _Tiles(stored, axes, room, scratch), fitting
                self.seekable &= whole <= room
        # Reads that start at multiples of this many samples decompress each chunk once.
        self.stride = self._step if self._stored.chunks else 1

    def index(self, group: int, start: int, stop: int) -> tuple[slice, ...]:
        wanted = {"g": slice(group, group + 1), "n": slice(start, stop)}
        return tuple(wanted.get(letter, slice(None)) for letter in self._axes)

    def read(self, group: int, start: int, stop: int) -> HostArray:
        """Those samples, with the axes as stored."""
        step, samples = self._step, self._stored.shape[self._n]
        stop = min(stop, samples)
        if step == 1 or (self.stride == 1 and stop - start >= step):
            return self._stored[self.index(group, start, stop)]
        pieces = []
        with self._lock:
            while start < stop:
                if not (self._buffer and self._buffer[0] == group and start in self._buffer[1]):
                    self._buffer = None
                    span = range(start - start % step, min(stop + -stop % step, samples))
                    self._buffer = (
                        group,
                        span,
                        self._stored[self.index(group, span.start, span.stop)],
                    )
                pieces.append(self._cut(*self._buffer[1:], start, stop))
                start = self._buffer[1].stop
        return np.concatenate(pieces, self._n) if pieces[1:] else pieces[0]

    def _cut(self, span: range, buffer: HostArray, start: int, stop: int) -> HostArray:
        cut = buffer[self.index(0, start - span.start, stop - span.start)]
        return cut if cut.size == buffer.size else cut.copy("K")  # A view would keep the buffer.

    def release(self) -> None:
        self._buffer = None

    def pieces(self, group: int = 0) -> Iterator[HostArray]:
        """A whole group, a little at a time, with text as `str`."""
        samples = self._stored.shape[self._n]
        step = max(1, PIECE * samples // max(self._stored.size, 1))
        step = max(1, step * 8 // max(self._stored.dtype.itemsize, 8))
        for start in range(0, samples, step):
            yield decoded(self.read(group, start, start + step))
        self.release()


def _read_unit(stored: Stored) -> list[int]:
    """The shape of the smallest piece that is worth reading in one call."""
    if stored.chunks:
        return [max(1, min(pair)) for pair in zip(stored.chunks, stored.shape, strict=True)]
    strides = stored.strides or dense_strides(stored.shape, stored.dtype.itemsize)
    return [
        max(1, min(size, _RUN // stride if stride else 1))
        for size, stride in zip(stored.shape, strides, strict=True)
    ]


class _Tiles(Stored):
    """A copy, made at the first read, in tiles that each hold whole chunks of the original."""

    def __init__(self, stored: Stored, axes: str, room: int, scratch: Scratch) -> None:
        self._stored, self._scratch = stored, scratch
        self.shape, self.dtype = stored.shape, stored.dtype
        self._order = sorted(range(len(axes)), key=lambda axis: {"g": 0, "n": 1}.get(axes[axis], 2))
        self._tile = tile = _read_unit(stored)
        for axis in reversed(self._order):
            times = max(1, room // 2 // (math.prod(tile) * self.dtype.itemsize))
            tile[axis] = min(self.shape[axis], tile[axis] * times)

    def _corners(self, box: list[range]) -> Iterator[tuple[int, ...]]:
        spans = zip(box, self._tile, strict=True)
        return itertools.product(*(range(r.start - r.start % t, r.stop, t) for r, t in spans))

    @cached_property
    def _copies(self) -> dict[tuple[int, ...], Flat]:
        return {corner: self._copy(corner) for corner in self._corners(self.box(()))}

    def _copy(self, corner: tuple[int, ...]) -> Flat:
        index = tuple(slice(c, c + t) for c, t in zip(corner, self._tile, strict=True))
        values = decoded(self._stored[index])
        turned = np.ascontiguousarray(values.transpose(self._order))
        place = self._scratch, self._scratch.keep(turned)
        strides = dense_strides(turned.shape, turned.itemsize)
        strides = tuple(strides[self._order.index(axis)] for axis in range(values.ndim))
        return Flat(lambda: place, values.shape, values.dtype, strides)

    def __getitem__(self, index: Any, /) -> HostArray:
        box = self.box(index)
        tiles = {corner: self._copies[corner] for corner in self._corners(box)}
        dtype = np.result_type(*{tile.dtype for tile in tiles.values()})
        out = np.empty([len(box[axis]) for axis in self._order], dtype)
        out = out.transpose(np.argsort(self._order))
        for corner, tile in tiles.items():
            there = [
                slice(max(r.start - c, 0), min(r.stop - c, size))
                for r, c, size in zip(box, corner, tile.shape, strict=True)
            ]
            here = [
                slice(s.start + c - r.start, s.stop + c - r.start)
                for s, c, r in zip(there, corner, box, strict=True)
            ]
            out[tuple(here)] = tile[tuple(there)]
        return out
