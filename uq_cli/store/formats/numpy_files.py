"""NumPy's .npy and .npz files, read in slices. `np.load` would read an NPZ's arrays whole."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from uq_cli.spec import UqError
from uq_cli.store.formats.archive import Archive
from uq_cli.store.formats.container import LONE, Container, Stored
from uq_cli.store.formats.flat import BFLOAT16, Flat, dense_strides
from uq_cli.store.scratch import Bytes, FileBytes


class Npy(Container):
    format = "NumPy"

    def __init__(self, path: Path, name: str) -> None:
        super().__init__(name)
        file = FileBytes(path)
        with self.reading(), file.opened() as stream:
            size = path.stat().st_size
            self._array = _array(f"{name}: it", stream, size, lambda skip: (file, skip))

    def names(self) -> list[str]:
        return [LONE]

    def array(self, key: str) -> Stored | None:
        return self._array if key == LONE else None


class Npz(Container):
    format = "NPZ"

    def __init__(self, archive: Archive, name: str) -> None:
        super().__init__(name)
        self._archive = archive
        self._arrays: dict[str, Flat] = {}

    def names(self) -> list[str]:
        return [n.removesuffix(".npy") for n in self._archive.records if n.endswith(".npy")]

    def array(self, key: str) -> Stored | None:
        archive, record = self._archive, f"{key}.npy"
        if key not in self._arrays and record in archive.records:
            with self.reading(), archive.open(record) as stream:
                size, place = archive.records[record].file_size, partial(archive.place, record)
                self._arrays[key] = _array(f"{self.name}: '{key}'", stream, size, place)
            self._arrays[key].seekable = archive.is_stored(record)
        return self._arrays.get(key)

    def close(self) -> None:
        self._archive.close()


def _array(
    what: str, stream: IO[bytes], size: int, place: Callable[[int], tuple[Bytes, int]]
) -> Flat:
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
    if (
        size - start > needed >= 0
        and stream.seek(start + needed)
        and stream.read(6) == b"\x93NUMPY"
    ):
        raise UqError(f"{what} holds arrays saved one after another. Save each to its own file.")
    if size - start != needed or min(shape, default=0) < 0 or dtype.shape:
        raise ValueError(f"the shape {shape} needs {needed:,} bytes, but it has {size - start:,}")
    strides = dense_strides(shape, dtype.itemsize, fortran=fortran)
    # JAX's and ml_dtypes' bfloat16 is saved as two bytes of no type.
    return Flat(partial(place, start), shape, BFLOAT16 if dtype == "V2" else dtype, strides)
