"""Writes HDF5: any file a part at a time, and model outputs under the standard keys."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import FILE_FORMAT, MIXTURE, SAVED, VERSION
from uq_cli.store.column import PIECE, Column
from uq_cli.store.layout.kinds import named_kind
from uq_cli.store.layout.names import HEAD, METADATA, is_known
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
    if values.dtype.kind in "UT":
        values = values.astype(object).astype(h5py.string_dtype())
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
    with replacing(path) as temporary, new_hdf5(temporary) as file:
        if header.is_answers:
            file.create_group(SAVED.strip("/"), track_order=True)  # The first is the default.
        for block in () if header.is_answers else blocks:
            _write_block(file, source, block, lead)
        for key, pieces, shape in _columns(source):
            _write_column(file, key, pieces, shape, has_groups=len(shape) > 1 + len(header.inner))
        for group in range(header.groups):
            for key, values in zip(("weight", "bias"), source.head(group) or (), strict=False):
                values = values if "m" in lead else values[0]
                groups = (header.groups,) if header.grouped else ()
                put(file, HEAD + key, values, (*groups, *values.shape), (group,) if groups else ())
        names = source.label_names if header.is_multilabel else source.class_names
        if names is not None:
            put(file, "class_names", names, names.shape)
        if header.prior:
            file["prior"] = header.prior
        axes = "".join([*lead, "n", *dict(header.inner)])
        if header.is_multilabel:
            file.attrs.update({"axes": axes, "multilabel": 1})
        elif not header.is_answers:
            file.attrs["axes"] = f"{axes}k"
        file.attrs["uq"] = VERSION
        file.attrs.update({"set": source.set_name} if source.set_name else {})
        file.attrs.update(zip(("shift", "strength"), source.shift or (), strict=False))


def _write_block(file: h5py.File, source: Source, block: Block, lead: Mapping[str, int]) -> None:
    """`lead` has the axes before the samples."""
    header = source.header
    values = np.moveaxis(block.values, 1, 0).astype(source.dtype, copy=False)
    values = values.reshape(len(values), -1, *header.inner_shape, header.classes)
    values = values[..., 1] if header.is_multilabel else values
    arrays = {header.kind: values if "m" in lead else values[0]}
    if header.kind == MIXTURE:
        arrays = {"alpha": values[0], "q": values[1], "tau": values[2, ..., 0]}
    if features := source.features:
        found = features.read(block.group, block.samples.start, block.samples.stop)
        arrays["features"] = np.moveaxis(found, 1, 0) if features.members > 1 else found[:, 0]
    for key, array in arrays.items():
        is_shared = key == "features" and array.ndim == 2
        axes = {a: size for a, size in lead.items() if not (is_shared and a == "m")}
        index = (*({"g": block.group, "m": slice(None)}[a] for a in axes), block.samples)
        rest = array.shape[1 + ("m" in axes) :]
        put(file, key, array, (*axes.values(), header.samples, *rest), index)


def _columns(source: Source) -> Iterator[tuple[str, Iterable[HostArray], tuple[int, ...]]]:
    """Each column's key, its values and its shape."""
    header, columns = source.header, dict(source.columns)
    rows = (header.samples, *header.inner_shape)
    for key in ("is_ood", "label_order", *([f"{SAVED}msp"] if source.confidence else [])):
        columns.pop(key, None)
    if header.is_answers and not header.classes:
        columns.pop("prediction", None)
        if labels := columns.pop("labels", None):
            yield "correct", (np.where(p < 0, -1, 1 - p) for p in labels.pieces()), rows
    for key, column in columns.items():
        groups = (header.groups,) if key.startswith(SAVED) and header.groups > 1 else ()
        shape = rows[:1] if key == "ids" else rows
        width = math.prod(shape[1:])
        yield key, _whole_samples(column, header.samples, width), (*groups, *shape)
    for name, column in source.kept.items():
        pieces = (p.astype(str) if p.dtype.kind == "M" else p for p in column.pieces())
        is_plain = name.isidentifier() and not (is_known(name) or named_kind(name))
        # Beside answers, any other column of fractions could be taken for outputs.
        is_plain &= not header.is_answers or column.dtype.kind != "f"
        yield name if is_plain else METADATA + name, pieces, rows[:1]


def _whole_samples(column: Column, samples: int, width: int) -> Iterator[HostArray]:
    step = max(1, PIECE // width) * width
    for first in range(0, len(column), samples * width):
        last = first + samples * width
        yield from (column[row : min(row + step, last)] for row in range(first, last, step))


def _write_column(
    file: h5py.File,
    key: str,
    pieces: Iterable[HostArray],
    shape: tuple[int, ...],
    *,
    has_groups: bool,
) -> None:
    """No piece spans two groups."""
    samples, *inner = shape[1:] if has_groups else shape
    done = 0
    for piece in pieces:
        values, (group, start) = piece.reshape(-1, *inner), divmod(done, samples)
        rows = slice(start, start + len(values))
        put(file, key, values, shape, (group, rows) if has_groups else rows)
        done += len(values)
