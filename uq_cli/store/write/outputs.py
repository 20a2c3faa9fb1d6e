"""Writes HDF5: any file a part at a time, and model outputs under the standard keys."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import FILE_FORMAT, METADATA, MIXTURE, SAVED, VERSION, UqError
from uq_cli.store.files.file import PIECE, Stored, pieces
from uq_cli.store.names import HEAD, is_known
from uq_cli.store.source.source import PER_SAMPLE, Block, Source, shown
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
    try:
        if key not in file:
            file.create_dataset(key, shape, values.dtype)
        file[key][index] = values
    except (TypeError, ValueError) as error:
        raise UqError(
            f"HDF5 cannot hold the name or the values of '{shown(key)}' ({error}). Change that "
            "column or leave it out. Scores can also be written as .parquet."
        ) from error


def write_outputs(
    path: Path,
    shape: tuple[int, ...],
    parts: Iterable[Piece],
    arrays: Mapping[str, HostArray],
    attributes: Mapping[str, object],
) -> None:
    """`shape` is that of the axes up to and including samples. `arrays` are written whole."""
    with replacing(path) as temporary, new_hdf5(temporary) as file:
        for place, start, outputs in parts:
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
        if header.is_answers or source.saved_scores:
            file.create_group(SAVED.strip("/"), track_order=True)  # The first may be the default.
        for block in () if header.is_answers else blocks:
            _write_block(file, source, block, lead)
        for key, column, shape in _columns(source):
            _write_column(file, key, column, shape)
        for group in range(header.groups):
            for key, values in zip(("weight", "bias"), source.head(group) or (), strict=False):
                values = values if "m" in lead else values[0]
                groups = (header.groups,) if header.grouped else ()
                put(file, HEAD + key, values, (*groups, *values.shape), (group,) if groups else ())
        if (names := source.classes.names) is not None:
            put(file, "class_names", np.array(names), (len(names),))
        if header.prior:
            file["prior"] = header.prior
        axes = "".join([*lead, "n", *dict(header.inner)])
        if header.is_multilabel:
            file.attrs.update({"axes": axes, "multilabel": 1})
        elif not header.is_answers:
            file.attrs["axes"] = f"{axes}k"
        file.attrs["uq"] = VERSION
        file.attrs.update({"set": source.set_name} if source.set_name else {})
        file.attrs.update({"posterior": source.posterior} if source.posterior else {})
        file.attrs.update(zip(("shift", "strength"), source.shift or (), strict=False))
        splits = {str(part.file.attrs.get("split")) for part in source.parts}
        if splits in ({"train"}, {"val"}, {"test"}):
            file.attrs["split"] = splits.pop()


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


def _columns(source: Source) -> Iterator[tuple[str, HostArray | Stored, tuple[int, ...]]]:
    """Each column's key, its flat values and its shape."""
    header, columns = source.header, dict(source.columns)
    rows = (header.samples, *header.inner_shape)
    if source.is_ood is not None:
        yield f"{METADATA}is_ood", source.is_ood, rows[:1]
    for key in (*PER_SAMPLE, *([f"{SAVED}msp"] if "confidence" in columns else [])):
        columns.pop(key, None)
    if header.is_answers and not header.classes:
        columns.pop("prediction", None)
        if (labels := columns.pop("labels", None)) is not None:
            columns["correct"] = np.where(labels < 0, -1, 1 - labels)
    if source.ids is not None:
        yield "ids", source.ids, rows[:1]
    if (votes := columns.pop("votes", None)) is not None:
        del columns["labels"]
        yield "labels", votes, (*rows, header.classes)
    # The saved predictions give their threshold and settle the ties again when the file is read.
    if columns.pop("tie_break", None) is not None or header.costs:
        yield "prediction", source.metadata(source.parts[0].layout.roles["prediction"]), rows
    for key, column in columns.items():
        yield key, column, (header.groups, *rows) if len(column) > header.rows else rows
    for name, kept in source.kept.items():
        # Beside answers, any other column of fractions could be taken for outputs.
        has_role = is_known(name) or (header.is_answers and kept.dtype.kind == "f")
        yield name if name.isidentifier() and not has_role else METADATA + name, kept, rows[:1]


def _write_column(
    file: h5py.File, key: str, column: HostArray | Stored, shape: tuple[int, ...]
) -> None:
    """A piece at a time along the first axis."""
    width = math.prod(shape[1:])
    step = 1 + PIECE // width
    for number, piece in enumerate(pieces(column, step * width)):
        values = (piece.astype(str) if piece.dtype.kind == "M" else piece).reshape(-1, *shape[1:])
        put(file, key, values, shape, slice(number * step, number * step + len(values)))
