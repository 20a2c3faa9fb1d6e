"""NumPy's .npy and .npz files, read in slices. `np.load` would read an NPZ's arrays whole."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from uq_cli.spec import UqError
from uq_cli.store.files.archive import Archive
from uq_cli.store.files.file import LONE, File, Lazy, Stored
from uq_cli.store.files.flat import BFLOAT16, Flat, Place, dense_strides


def open_npy(path: Path, name: str) -> File:
    def opened() -> IO[bytes]:
        return path.open("rb")

    with opened() as stream:
        array = _array(f"{name}: it", stream, path.stat().st_size, lambda skip: (opened, skip))
    return File(name, "NumPy", {LONE: array})


def open_npz(archive: Archive, name: str) -> File:
    def load(key: str) -> Stored:
        with archive.open(record := f"{key}.npy") as stream:
            size, place = archive.records[record].file_size, partial(archive.place, record)
            array = _array(f"{name}: '{key}'", stream, size, place)
        array.seekable = archive.is_stored(record)
        return array

    keys = [record.removesuffix(".npy") for record in archive.records if record.endswith(".npy")]
    return File(name, "NPZ", Lazy(keys, load), close=archive.close)


def _array(what: str, stream: IO[bytes], size: int, place: Callable[[int], Place]) -> Flat:
    npy = np.lib.format
    short = npy.read_magic(stream) == (1, 0)
    with warnings.catch_warnings(action="ignore"):  # About files from Python 2.
        read_header = npy.read_array_header_1_0 if short else npy.read_array_header_2_0
        shape, fortran, dtype = read_header(stream)
    if dtype.hasobject:
        raise UqError(
            f"{what} holds pickled Python objects, which uq never loads. "
            "Save it as a plain array: np.stack(arrays), or np.asarray(values, dtype=str)."
        )
    start, needed = stream.tell(), math.prod(shape) * dtype.itemsize
    has_more = size - start > needed >= 0 and stream.seek(start + needed)
    if has_more and stream.read(6) == b"\x93NUMPY":
        raise UqError(f"{what} holds arrays saved one after another. Save each to its own file.")
    if size - start != needed or min(shape, default=0) < 0 or dtype.shape:
        raise ValueError(f"the shape {shape} needs {needed:,} bytes, but it has {size - start:,}")
    strides = dense_strides(shape, dtype.itemsize, fortran=fortran)
    # JAX's and ml_dtypes' bfloat16 is saved as two bytes of no type.
    return Flat(partial(place, start), shape, BFLOAT16 if dtype == "V2" else dtype, strides)
