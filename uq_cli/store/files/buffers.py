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
from uq_cli.store.files.file import Stored, index_of
from uq_cli.store.files.flat import Flat, dense_strides
from uq_cli.store.files.scratch import Scratch

_RUN = 1 << 14  # Bytes. A shorter read costs more in calls than in copying.


class SampleReader:
    """`axes` marks the samples with n and any groups with g. `room` limits the buffer's bytes."""

    def __init__(self, stored: Stored, axes: str, room: int, scratch: Scratch) -> None:
        self._stored, self._axes, self._n = stored, axes, axes.index("n")
        self._buffer: tuple[int, range, HostArray] | None = None
        self._lock = threading.Lock()
        sizes = dict(zip(axes, stored.shape, strict=True))
        unit = dict(zip(axes, _read_unit(stored), strict=True))
        whole = stored.size * stored.dtype.itemsize
        fitting = max(1, room * sizes["n"] * sizes.get("g", 1) // max(whole, 1))
        self.seekable, self._step = stored.seekable, unit["n"]
        if self._step > fitting or unit.get("g", 1) > 1:
            self._stored, self._step = _Tiles(stored, axes, room, scratch), fitting
            self.seekable &= whole <= room
        # Reads that start at multiples of this many samples decompress each chunk once.
        self.stride = self._step if self._stored.chunks else 1

    def read(self, group: int, start: int, stop: int) -> HostArray:
        """Those samples, with the axes as stored."""
        step, samples = self._step, self._stored.shape[self._n]
        stop = min(stop, samples)
        if step == 1 or (self.stride == 1 and stop - start >= step):
            return self._stored[index_of(self._axes, group, start, stop)]
        pieces = []
        with self._lock:
            while start < stop:
                if not (self._buffer and self._buffer[0] == group and start in self._buffer[1]):
                    self._buffer = None
                    span = range(start - start % step, min(stop + -stop % step, samples))
                    index = index_of(self._axes, group, span.start, span.stop)
                    self._buffer = group, span, self._stored[index]
                pieces.append(self._cut(*self._buffer[1:], start, stop))
                start = self._buffer[1].stop
        return np.concatenate(pieces, self._n) if pieces[1:] else pieces[0]

    def _cut(self, span: range, buffer: HostArray, start: int, stop: int) -> HostArray:
        cut = buffer[index_of(self._axes, 0, start - span.start, stop - span.start)]
        return cut if cut.size == buffer.size else cut.copy("K")  # A view would keep the buffer.

    def release(self) -> None:
        self._buffer = None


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
        values = self._stored[index]
        turned = np.ascontiguousarray(values.transpose(self._order))
        place = self._scratch.opened, self._scratch.keep(turned)
        strides = dense_strides(turned.shape, turned.itemsize)
        strides = tuple(strides[self._order.index(axis)] for axis in range(values.ndim))
        return Flat(lambda: place, values.shape, values.dtype, strides)

    def __getitem__(self, index: Any, /) -> HostArray:
        box = self.box(index)
        tiles = {corner: self._copies[corner] for corner in self._corners(box)}
        out = np.empty([len(box[axis]) for axis in self._order], self.dtype)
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
