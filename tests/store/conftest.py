import csv
import gzip
import socket
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from scipy.stats import entropy

import uq_cli


@pytest.fixture
def logits(rng):
    """Whole numbers of both signs, which every type holds exactly. The members mostly agree."""
    return (rng.integers(-15, 15, (40, 5)) + rng.integers(0, 3, (3, 40, 5))).astype(float)


@pytest.fixture
def reads_as():
    """Check that a source gives the entropy that SciPy finds for these logits."""

    def check(logits, source, **options):
        scores = uq_cli.score(source, measure="entropy", **options)
        mean = softmax(logits if logits.ndim > 2 else logits[None], -1).mean(0)
        assert_allclose(scores["entropy"], entropy(mean, axis=-1), 1e-9, 1e-14)
        return scores

    return check


@pytest.fixture
def save_table():
    """Write columns as a CSV file."""

    def write(name, columns):
        with open(name, "w", newline="") as file:
            rows = zip(*(np.asarray(values).tolist() for values in columns.values()), strict=True)
            csv.writer(file).writerows([columns, *rows])
        return name

    return write


@pytest.fixture
def address():
    """A port of the test's own for URLs, so that a fetch could reach no other host."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


def _tensor(values):
    import torch

    return values if torch.is_tensor(values) else torch.from_numpy(values)


def _hdf5(**storage):
    def write(name, arrays):
        with h5py.File(name, "w") as file:
            for key, values in arrays.items():
                chunks = {"chunks": [min(n, 3) for n in values.shape]} if storage else {}
                file.create_dataset(
                    key, data=values, **{k: tuple(v) for k, v in chunks.items()}, **storage
                )

    return write


def _npz(save):
    def write(name, arrays):
        with open(name, "wb") as file:
            save(file, **arrays)

    return write


def _npy(opener):
    def write(name, arrays):
        with opener(name, "wb") as file:
            np.save(file, next(iter(arrays.values())))

    return write


def _safetensors(name, arrays):
    from safetensors.torch import save_file

    save_file({key: _tensor(values).contiguous() for key, values in arrays.items()}, name)


def _torch(**options):
    def write(name, arrays):
        import torch

        torch.save({key: _tensor(values) for key, values in arrays.items()}, name, **options)

    return write


def _zarr(version, zipped=False):
    def write(name, arrays):
        zarr = pytest.importorskip("zarr")
        store = zarr.storage.ZipStore(name, mode="w") if zipped else name
        group = zarr.open_group(store, mode="w", zarr_format=version)
        for key, values in arrays.items():
            chunks = tuple(min(size, 16) for size in values.shape)
            group.create_array(key, shape=values.shape, dtype=values.dtype, chunks=chunks)[:] = (
                values
            )
        group.store.close()

    return write


def _text(name, arrays):
    np.savetxt("table", next(iter(arrays.values())), delimiter=",")
    data = Path("table").read_bytes()
    Path(name).write_bytes(gzip.compress(data) if "gz" in name else data)


WRITERS = {
    "hdf5": _hdf5(),
    "hdf5-gzip": _hdf5(compression="gzip"),
    "npz": _npz(np.savez),
    "npz-deflated": _npz(np.savez_compressed),
    "npy": _npy(open),
    "npy-gz": _npy(gzip.open),
    "safetensors": _safetensors,
    "torch": _torch(),
    "torch-old": _torch(_use_new_zipfile_serialization=False),
    "zarr2": _zarr(2),
    "zarr3": _zarr(3),
    "zarr-zip": _zarr(3, zipped=True),
    "text": _text,
    "text-gz": _text,
}


@pytest.fixture(params=WRITERS)
def container(request):
    return request.param


@pytest.fixture
def write():
    """Write arrays in a container, under a name with no suffix. A lone array takes the first."""

    def run(container, **arrays):
        WRITERS[container](name := f"{container}-file", arrays)
        return name

    return run
