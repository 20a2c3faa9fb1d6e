"""Writes HDF5: any file a part at a time, and model outputs under the standard keys."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import FILE_FORMAT, MIXTURE, OWN, VERSION
from uq_cli.store.column import PIECE
from uq_cli.store.source import Block, Source
from uq_cli.store.write.atomic import replacing

# Where on the group and member axes some rows belong, the first row's number, and the arrays.
Piece = tuple[tuple[int, ...], int, Mapping[str, HostArray]]


@contextmanager
def new_hdf5(path: Path) -> Iterator[h5py.File]:
    # Through a Python file, a full disk is a plain OSError with its errno.
    with path.open("w+b") as raw, h5py.File(raw, "w", track_order=True) as file:
        file.attrs["uq_format"] = FILE_FORMAT
        yield file


def put(
    file: h5py.File, key: str, values: HostArray, shape: tuple[int, ...], index: Any = ()
) -> None:
    """Write `values` at `index` of an uncompressed data set, which the first call creates."""
    if values.dtype.kind == "U":
        values = values.astype(h5py.string_dtype())
    if key not in file:
        file.create_dataset(key, shape, values.dtype)
    file[key][index] = values


def write_outputs(
    path: Path,
    shape: tuple[int, ...],
    pieces: Iterable[Piece],
    arrays: Mapping[str, HostArray],
    attributes: Mapping[str, object],
) -> None:
    """`shape` is that of the axes up to and including samples. `arrays` are written whole."""
    with replacing(path) as temporary, new_hdf5(temporary) as file:
        for place, start, outputs in pieces:
            for key, values in outputs.items():
                index = (*place, slice(start, start + len(values)))
                put(file, key, values, (*shape, *values.shape[1:]), index)
        for key, values in arrays.items():
            put(file, key, values, values.shape)
        file.attrs.update(attributes)


def write_source(path: Path, source: Source, blocks: Iterable[Block]) -> None:
    """Everything that was read, under the standard keys."""
    header = source.header
    lead = {"g": header.groups} if header.grouped else {}
    lead |= {"m": header.members} if header.members > 1 else {}
    rows = (header.samples, *header.inner_shape)
    with replacing(path) as temporary, new_hdf5(temporary) as file:
        for block in blocks:
            values = np.moveaxis(block.values, 1, 0).astype(source.dtype, copy=False)
            values = values.reshape(len(values), -1, *header.inner_shape, header.classes)
            arrays = {header.kind: values if "m" in lead else values[0]}
            if header.kind == MIXTURE:
                arrays = {"alpha": values[0], "q": values[1], "tau": values[2, ..., 0]}
            index = (*({"g": block.group, "m": slice(None)}[a] for a in lead), block.samples)
            for key, array in arrays.items():
                classes = () if key == "tau" else (header.classes,)
                put(file, key, array, (*lead.values(), *rows, *classes), index)
        for key, column in source.columns.items():
            groups = (header.groups,) if key.startswith(OWN) and header.groups > 1 else ()
            shape = rows[:1] if key == "ids" else rows
            width = math.prod(shape[1:])
            step = max(1, PIECE // width)
            for number, group in enumerate(np.ndindex(groups)):
                for start in range(0, header.samples, step):
                    first, stop = number * header.samples, min(start + step, header.samples)
                    values = column[(first + start) * width : (first + stop) * width]
                    index = (*group, slice(start, stop))
                    put(file, key, values.reshape(-1, *shape[1:]), (*groups, *shape), index)
        if source.class_names is not None:
            put(file, "class_names", source.class_names, (header.classes,))
        if header.prior:
            file["prior"] = header.prior
        file.attrs.update({"axes": "".join([*lead, "n", *dict(header.inner), "k"]), "uq": VERSION})
        file.attrs.update({"set": source.set_name} if source.set_name else {})
