"""Inputs and labels as arrays: in an NPZ or HDF5 file, or from a Python caller."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping, Set
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from uq_cli import budget
from uq_cli.backend import HostArray
from uq_cli.options import DEFAULT_MEMORY
from uq_cli.spec import UqError
from uq_cli.store.files.file import File, InMemory, Stored, from_memory, per_row, reading
from uq_cli.store.files.opening import Opener
from uq_cli.store.files.scratch import Scratch
from uq_cli.store.source.labels import training_labels
from uq_cli.train.data.classes import with_given_names
from uq_cli.train.data.images import SPLIT_NAMES
from uq_cli.train.data.samples import Samples, Splits

_INPUTS = ("x", "images", "features", "inputs", "data")
_LABELS = ("y", "labels", "targets", "label", "target")
_INPUTS_KEY = re.compile(r"(\w+[_/])?x(_\w+)?", re.IGNORECASE)


def _key(file: File, words: tuple[str, ...], split: str) -> str | None:
    """The array that holds one of `words` for this split: x_train, train_x or train/x."""
    spellings = [name for name, meaning in SPLIT_NAMES.items() if meaning == split]
    stored = {name.lower(): name for name in file.arrays}
    for word in words:
        for key in [k for s in spellings for k in (f"{word}_{s}", f"{s}_{word}")] or [word]:
            if key in stored:
                return stored[key]
        for key in (f"{s}/{spelt}" for s in spellings for spelt in (word, word.upper())):
            if key in file.arrays:
                return key
    return None


def file_splits(path: Path, resources: ExitStack) -> Splits:
    opener = Opener(resources, Scratch(budget.for_scratch(DEFAULT_MEMORY)))
    return array_splits(opener.open_file(path), {})


def array_splits(file: File, columns: Mapping[str, tuple[str, ...] | None]) -> Splits:
    """`columns` has the column names of the arrays that were data frames."""
    keys = {split: _key(file, _INPUTS, split) for split in ("train", "val", "test")}
    found = {s: key for s, key in keys.items() if key} or {"all": _key(file, _INPUTS, "all") or ""}
    inputs = {split: file.array(key) for split, key in found.items() if key}
    if not inputs:
        raise UqError(
            f"{file.name}: it has no inputs; {file.contents()}. "
            "Save them as 'x' with labels 'y', or as 'x_train', 'y_train', 'x_test' and 'y_test'."
        )
    for split, stored in inputs.items():
        if stored.dtype.kind not in "biuf" or not 2 <= len(stored.shape) <= 4 or 0 in stored.shape:
            raise UqError(
                f"{file.name}: '{found[split]}' is {stored.dtype} of shape {stored.shape}. "
                "Save numbers, with one feature vector or image per row."
            )
    if file.is_table:  # Its rows cannot be read in a random order.
        inputs = {split: InMemory(stored[:]) for split, stored in inputs.items()}
    white = _white(file, list(inputs.values()))
    return {
        split: partial(_load, file, inputs, split, key, white, columns.get(key))
        for split, key in found.items()
    }


def _white(file: File, arrays: list[Stored]) -> int | None:
    """A white pixel's value. None for features, and for images that are not plain pixels."""
    if len(arrays[0].shape) == 2:
        return None
    if all(stored.dtype == np.uint8 for stored in arrays):
        return 255
    low, high = 0.0, 0.0
    with reading(file.name):
        for stored in arrays:
            for start in range(0, stored.shape[0], 256):
                block = stored[start : start + 256]
                low, high = min(low, float(block.min())), max(high, float(block.max()))
    # Resizing can leave a pixel slightly outside its range.
    fitting = (white for white in (1, 255) if -white / 1e3 <= low and high <= white * 1.001)
    return next(fitting, None)


def _load(
    file: File,
    inputs: dict[str, Stored],
    split: str,
    name: str,
    white: int | None,
    columns: tuple[str, ...] | None,
) -> Samples:
    stored, shape = inputs[split], inputs[split].shape
    if len(shape) == 4 and shape[1] == shape[3]:
        raise UqError(
            f"{file.name}: in the shape {shape}, the channels could be the second axis or the "
            "last. Save the images flattened, or at another size."
        )

    def read(rows: HostArray) -> HostArray:
        # HDF5 takes only rising row numbers, and is much quicker with a slice.
        rising, places = np.unique(rows, return_inverse=True)
        has_gaps = rising[-1] - rising[0] >= len(rising)
        wanted = rising if has_gaps else slice(rising[0], rising[-1] + 1)
        with reading(file.name):
            values = np.asarray(stored[wanted])[places]
        if not (finite := np.isfinite(values).reshape(len(rows), -1).all(axis=1)).all():
            raise UqError(
                f"{file.name}: row {rows[~finite].min()} of '{name}' has NaN or an infinity. "
                "Fill it in, or drop the row."
            )
        if values.ndim == 2:
            return values.astype(np.float32 if values.dtype == np.float32 else np.float64)
        if values.dtype != np.uint8 or white != 255:
            values = values.astype(np.float32) / (white or 1)
        if values.ndim == 3:
            return values[:, None]
        return values.transpose(0, 3, 1, 2) if shape[3] < shape[1] else values

    key = _key(file, ("ids",), split)
    ids = np.concatenate(list(per_row(file, key, shape[:1]))) if key else None
    samples = Samples(read, shape[0], ids=ids, is_pixels=white is not None, columns=columns)
    return _with_labels(samples, file, inputs, split)


def _with_labels(samples: Samples, file: File, inputs: dict[str, Stored], split: str) -> Samples:
    keys = {each: key for each in inputs if (key := _key(file, _LABELS, each))}
    if split not in keys:
        return samples
    labels, classes = training_labels(file, keys[split], samples.count)
    samples = replace(samples, labels=labels, class_names=tuple(classes))
    given = file.setting("class_names")
    if given is None or any(file.array(key).dtype.kind not in "biuf" for key in keys.values()):
        return samples
    # The first split decides for all, since another may lack the class that shows labels from 1.
    first = next(iter(keys))
    _, training = training_labels(file, keys[first], len(inputs[first]))
    return with_given_names(samples, list(map(str, given.flat)), training)


class ArraySets:
    """Gives each set a name such as <data>, which then stands where a file's path would."""

    def __init__(self, *taken: str) -> None:
        self._sets: dict[str, Mapping[Any, Any]] = {}
        self._taken = set(taken)

    def add(self, data: Any, stem: str) -> str:
        """The name of one set: x, (x, y), or a dict like a file's. A name stays as it is."""
        if _is_name(data):
            return str(os.fspath(data))
        if isinstance(data, tuple):
            if len(data) != 2:
                raise UqError(
                    f"{stem}: it is a tuple of {len(data)}. Give (x, y), or a list of sets."
                )
            data = {"x": data[0], "y": data[1]}
        numbered = (f"<{stem}_{number}>" for number in itertools.count(2))
        name = next(n for n in itertools.chain([f"<{stem}>"], numbered) if n not in self._taken)
        self._taken.add(name)
        self._sets[name] = data if isinstance(data, Mapping) else {"x": data}
        return name

    def add_all(self, sets: Any, stem: str) -> list[str]:
        """The names of one set, a list of sets, or a dict of arrays by name (one without `x`)."""
        if isinstance(sets, Mapping) and not any(_INPUTS_KEY.fullmatch(str(k)) for k in sets):
            if named := [key for key, data in sets.items() if _is_name(data)]:
                raise UqError(f"{named[0]}: only arrays can be in a dict. Give names in a list.")
            return [self.add(data, key) for key, data in sets.items()]
        is_pair = isinstance(sets, tuple) and not all(map(_is_name, sets))
        if isinstance(sets, list | tuple | Set | Iterator) and not is_pair:
            return [self.add(data, stem) for data in sets]
        return [self.add(sets, stem)]

    def splits(self, name: str) -> Splits:
        if name not in self._sets:
            raise UqError(
                f"{name}: the run had this set as arrays, and has no copy. Pass it again."
            )
        arrays = self._sets[name]
        columns = {str(key): _column_names(value) for key, value in arrays.items()}
        return array_splits(from_memory(arrays, name), columns)


def _column_names(value: object) -> tuple[str, ...] | None:
    """Those of an Arrow table, or of a pandas or polars data frame."""
    keys = [key for key in ("column_names", "columns") if hasattr(type(value), key)]
    return tuple(map(str, getattr(value, keys[0]))) if keys else None


def _is_name(data: object) -> bool:
    return isinstance(data, str | os.PathLike)
