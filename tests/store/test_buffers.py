"""Any order and any chunks give the same samples, in bounded memory."""

import itertools
import tracemalloc
import zipfile
from collections import Counter

import h5py
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import uq_cli
from tests.store.cases import converted

pytestmark = pytest.mark.filterwarnings("ignore:.*row order")  # The members are unrelated.


def random_outputs(rng):
    """Logits in a random order of axes. They take some 1 MB, the least that --memory allows."""
    axes = "".join(rng.permutation(list("gmnk")))
    sizes = {"g": 2, "m": rng.integers(2, 4), "k": rng.choice([3, 40, 700])}
    sizes["n"] = 60_000 // (sizes["m"] * sizes["k"]) + rng.integers(9)
    return rng.normal(size=[sizes[axis] for axis in axes]), axes


def assert_reads(name, values, axes, memory):
    found = converted(name, axes=axes, memory=memory)["logits"]
    assert_array_equal(found, np.einsum(f"{axes}->gmnk", values))


@pytest.mark.parametrize("memory", ["1MB", "500MB"])
def test_any_chunks(rng, memory):
    for _ in range(6):
        values, axes = random_outputs(rng)
        chunks = tuple(rng.integers(1 + size // 8, 1 + size) for size in values.shape)
        with h5py.File("a.h5", "w") as file:
            file.create_dataset("logits", data=values, chunks=chunks, compression="lzf")
        assert_reads("a.h5", values, axes, memory)


@pytest.mark.parametrize("memory", ["1MB", "500MB"])
def test_any_strides(rng, memory):
    """torch saves a view as it lies in memory, with the values that it skips."""
    for _ in range(6):
        values, axes = random_outputs(rng)
        steps, order = rng.choice([1, 1, 2], 4), rng.permutation(4)
        whole = torch.zeros(*(steps * values.shape).tolist(), dtype=torch.float64)
        view = whole[tuple(slice(None, None, step) for step in steps.tolist())]
        view[:] = torch.from_numpy(values)
        torch.save({"logits": view.permute(*order.tolist())}, "a.pt")
        assert_reads("a.pt", values.transpose(order), "".join(axes[i] for i in order), memory)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_threads_score_many_blocks_in_order(rng, reads_as, write, order):
    logits = rng.integers(-9, 9, (3, 1000, 100), "i1")
    write("a.npz", logits=np.array(logits, order=order), ids=np.arange(1000))
    scores = reads_as(logits.astype(float), "a.npz", memory="1MB", threads=4)
    assert_array_equal(scores["id"], np.arange(1000))


@pytest.mark.parametrize(
    "chunks",
    [(1, 70, 20), (2, 700, 3), (1, 3000, 1)],
    ids=["several per block", "several blocks each", "too many to hold"],
)
@pytest.mark.parametrize("container", ["hdf5", pytest.param("zarr", marks=pytest.mark.slow)])
def test_each_chunk_is_unpacked_once(rng, reads_as, monkeypatch, container, chunks):
    logits = rng.normal(size=(3000, 20)) + 0.1 * rng.normal(size=(2, 3000, 20))
    if container == "zarr":
        zarr = pytest.importorskip("zarr")
        group = zarr.open_group("a", mode="w")
        array = group.create_array("logits", shape=logits.shape, dtype="f8", chunks=chunks)
        array[...] = logits
    else:
        with h5py.File("a", "w") as file:
            array = file.create_dataset("logits", data=logits, chunks=chunks, compression="lzf")
    unpacked, read = Counter(), type(array).__getitem__

    def counted(array, index):
        axes = zip(logits.shape, index, chunks, strict=True)
        touched = ({i // chunk * chunk for i in range(size)[part]} for size, part, chunk in axes)
        unpacked.update(itertools.product(*touched))
        return read(array, index)

    monkeypatch.setattr(type(array), "__getitem__", counted)
    reads_as(logits, "a", memory="1MB")
    # The checks look at the first and the last rows beforehand.
    assert max(unpacked.values()) <= 2
    assert all(times == 1 for (_, row, _), times in unpacked.items() if 700 <= row < 2900)
    assert chunks[1] < 700 or set(unpacked.values()) == {1}


def test_a_compressed_npz_is_unpacked_once(rng, reads_as, monkeypatch):
    logits = rng.normal(size=(3000, 20)) + 0.1 * rng.normal(size=(2, 3000, 20))
    np.savez_compressed("a.npz", logits=logits)
    sizes, read = [], zipfile.ZipExtFile.read

    def counted(record, size=-1):
        sizes.append(len(data := read(record, size)))
        return data

    monkeypatch.setattr(zipfile.ZipExtFile, "read", counted)
    reads_as(logits, "a.npz", memory="1MB")
    assert logits.nbytes < sum(sizes) < logits.nbytes + 1000  # Its header is read twice.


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


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["npz", "hdf5"])
def test_memory_does_not_grow_with_the_file(layout, rng):
    peaks = []
    for rows in (100, 400_000, 1_200_000):  # The first loads the modules.
        name = save_large(layout, rows, rng)
        tracemalloc.start()
        try:
            found = uq_cli.inspect(name, memory="1MB")
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
        assert found["labelled"] == rows
    assert peaks[2] - peaks[1] < 800_000 * 4  # Half of what one more column would take.
