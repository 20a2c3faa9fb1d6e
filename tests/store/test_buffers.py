"""Any order and any chunks give the same samples, read once, in bounded memory."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import uq_cli
from uq_cli.store import buffers, column
from uq_cli.store.buffers import SampleReader
from uq_cli.store.column import Column, Spool
from uq_cli.store.formats import flat
from uq_cli.store.formats.container import Stored
from uq_cli.store.formats.flat import Flat
from uq_cli.store.scratch import Scratch


class Chunked(Stored):
    """Counts how often each chunk would be decompressed."""

    def __init__(self, values, chunks):
        self.values, self.shape, self.dtype, self.chunks = (
            values,
            values.shape,
            values.dtype,
            chunks,
        )
        self.reads = np.zeros([-(-n // c) for n, c in zip(self.shape, chunks, strict=True)], int)
        self.largest = 0

    def __getitem__(self, index):
        spans = zip(self.box(index), self.chunks, strict=True)
        self.reads[tuple(slice(r.start // c, -(-r.stop // c)) for r, c in spans)] += 1
        self.largest = max(self.largest, self.values[index].nbytes)
        return self.values[index]


def read_through(reader, values, axes, step):
    sizes = dict(zip(axes, values.shape, strict=True))
    for group in range(sizes["g"]):
        for start in range(0, sizes["n"], step):
            wanted = {"g": slice(group, group + 1), "n": slice(start, start + step)}
            expected = values[tuple(wanted.get(a, slice(None)) for a in axes)]
            assert_array_equal(reader.read(group, start, start + step), expected)


def random_outputs(rng):
    axes = "".join(rng.permutation(list("gmnk")))
    shape = [rng.integers(1, {"n": 60, "g": 3}.get(a, 7)) for a in axes]
    return rng.normal(size=shape), axes


def test_each_chunk_is_decompressed_once(rng):
    for _ in range(60):
        values, axes = random_outputs(rng)
        stored = Chunked(values, tuple(rng.integers(1, np.add(values.shape, 1))))
        room, step = int(rng.choice([300, 2000, 10**6])), int(rng.integers(1, 9))
        read_through(SampleReader(stored, axes, room, Scratch(1000)), values, axes, step)
        assert (stored.reads == 1).all()
        block = step * values.nbytes // values.shape[axes.index("n")]
        assert stored.largest <= max(room, 8 * np.prod(stored.chunks)) + block


def test_any_strides(rng, monkeypatch):
    monkeypatch.setattr(buffers, "_RUN", 200)
    monkeypatch.setattr(flat, "_WINDOW", 300)
    for _ in range(60):
        whole, axes = random_outputs(rng)
        order, scratch = rng.permutation(4), Scratch(1000)
        values = whole[tuple(slice(None, None, rng.choice([1, 1, 2])) for _ in axes)].transpose(
            order
        )
        axes, place = "".join(axes[i] for i in order), (scratch, scratch.keep(whole))
        stored = Flat(lambda place=place: place, values.shape, values.dtype, values.strides)
        reader = SampleReader(stored, axes, int(rng.choice([300, 10**6])), scratch)
        read_through(reader, values, axes, int(rng.integers(1, 9)))
        rows = np.flatnonzero(np.r_[True, rng.random(len(values) - 1) < 0.5])
        assert_array_equal(stored[rows], values[rows])


def test_every_slice_of_a_column_has_one_type(rng):
    pieces = [np.array(["x" * rng.integers(9)] * rng.integers(4), str) for _ in range(30)]
    kept, whole = Column(Scratch(100), pieces), np.concatenate(pieces)
    for start, stop in np.sort(rng.integers(0, len(whole) + 3, (50, 2))):
        assert_array_equal(kept[start:stop], whole[start:stop], strict=True)


@pytest.mark.parametrize("room", [0, 500, 10**6])
def test_threads_fill_a_spool(rng, room):
    spool, values = Spool(Scratch(room), groups=3), rng.normal(size=(8, 3, 20))

    def fill(number):
        for piece in np.array_split(values[number].ravel(), 7):
            spool.add({str(number): piece})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(fill, range(8)))
    assert_array_equal([spool[name] for name in sorted(spool)], values)


def save_large(layout, rows, rng):
    logits = rng.integers(-8, 8, (rows, 6)).astype("f4")
    arrays = {"labels": logits.argmax(1), "ids": np.arange(rows), "mask": np.ones(rows)}
    arrays |= {"logits": np.asfortranarray(logits), "scores/a": np.zeros(rows)}
    if layout == "npz":
        np.savez_compressed("a.npz", **arrays)
        return "a.npz"
    with h5py.File("a.h5", "w") as file:
        for key, values in arrays.items():
            chunks = (rows // 4, 1) if key == "logits" else (min(rows, 5000),)
            file.create_dataset(key, data=values, chunks=chunks, compression="lzf")
    return "a.h5"


@pytest.mark.parametrize("layout", ["npz", "hdf5"])
def test_memory_does_not_grow_with_the_file(layout, rng, monkeypatch):
    for module in (buffers, column):
        monkeypatch.setattr(module, "PIECE", 4096)
    monkeypatch.setattr("uq_cli.store.formats.archive._BUFFER", 1 << 14)
    peaks = []
    for rows in (100, 20_000, 100_000):  # The first loads the modules.
        name = save_large(layout, rows, rng)
        tracemalloc.start()
        found = uq_cli.inspect(name, memory="1MB")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert found["labelled"] == rows
    assert peaks[2] - peaks[1] < 80_000 * 4  # Half of what one more column would take.
