"""Writes model outputs as the HDF5 files that uq reads."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path

import h5py
import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import FILE_FORMAT, MIXTURE, OWN, VERSION
from uq_cli.store.column import PIECE, Column
from uq_cli.store.formats.hdf5 import new_hdf5
from uq_cli.store.source import Block, Source
from uq_cli.store.write.atomic import replacing

# Where on the group and member axes some rows belong, the first row's number, and the arrays.
Piece = tuple[tuple[int, ...], int, Mapping[str, HostArray]]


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
                if key not in file:
                    file.create_dataset(key, (*shape, *values.shape[1:]), values.dtype)
                file[key][(*place, slice(start, start + len(values)))] = values
        for key, values in arrays.items():
            file[key] = _storable(values)
        file.attrs.update({"uq_format": FILE_FORMAT, **attributes})


def write_source(path: Path, source: Source, blocks: Iterable[Block]) -> None:
    """Everything that was read, under the standard keys. Uncompressed, to be read in parts."""
    header = source.header
    lead = {"g": header.groups} if header.grouped else {}
    lead |= {"m": header.members} if header.members > 1 else {}
    rows = (header.samples, *header.inner_shape)
    with replacing(path) as temporary, new_hdf5(temporary) as file:
        for block in blocks:
            values = np.moveaxis(block.values, 1, 0)
            values = values.reshape(len(values), -1, *header.inner_shape, header.classes)
            arrays = {header.kind: values if "m" in lead else values[0]}
            if header.kind == MIXTURE:
                arrays = {"alpha": values[0], "q": values[1], "tau": values[2, ..., 0]}
            place = (*({"g": block.group, "m": slice(None)}[a] for a in lead), block.samples)
            for key, array in arrays.items():
                if key not in file:
                    shape = (*lead.values(), *rows, *[header.classes] * (key != "tau"))
                    file.create_dataset(key, shape, source.dtype)
                file[key][place] = array
        for key, column in (("labels", source.labels), ("mask", source.mask)):
            _write_columns(file, key, [column] if column else [], rows)
        _write_columns(file, "ids", [source.ids] if source.ids else [], rows[:1])
        for name, score in source.own_scores.items():
            _write_columns(file, OWN + name, score.groups, rows)
        if source.class_names is not None:
            file["class_names"] = _storable(source.class_names)
        if header.prior:
            file["prior"] = header.prior
        axes = "".join([*lead, "n", *dict(header.inner), "k"])
        file.attrs.update({"uq_format": FILE_FORMAT, "axes": axes, "uq": VERSION})
        file.attrs.update({"set": source.set_name} if source.set_name else {})


def _write_columns(
    file: h5py.File, key: str, columns: list[Column], shape: tuple[int, ...]
) -> None:
    """Several columns are groups."""
    lead, width = (len(columns),) * (len(columns) > 1), math.prod(shape[1:])
    step = max(1, PIECE // width)
    for group, column in enumerate(columns):
        for start in range(0, shape[0], step):
            values = _storable(column[start * width : (start + step) * width])
            if key not in file:
                file.create_dataset(key, (*lead, *shape), values.dtype)
            place = (*[group] * len(lead), slice(start, start + step))
            file[key][place] = values.reshape(-1, *shape[1:])


def _storable(values: HostArray) -> HostArray:
    return values.astype(h5py.string_dtype()) if values.dtype.kind == "U" else values
