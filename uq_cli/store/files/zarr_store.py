"""Zarr stores, of format 2 or 3: folders, or ZIP archives of them."""

import math
import os
import re
import warnings
import zipfile
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import UqError, refuse
from uq_cli.store.files.file import LONE, File, Lazy, Stored

_CHUNK_NAME = re.compile(r"c?[\d.]*\d|c")


def open_zarr(path: Path, name: str) -> File:
    try:
        import zarr
    except ImportError as error:
        raise UqError(f"{name}: Zarr needs the 'zarr' extra. Run: pip install zarr") from error
    kind = zarr.storage.LocalStore if path.is_dir() else zarr.storage.ZipStore
    with closing(store := kind(path, read_only=True)), warnings.catch_warnings(action="ignore"):
        root = zarr.open(store=store, mode="r")
        below = root.members(max_depth=None) if isinstance(root, zarr.Group) else [(LONE, root)]
        nodes: dict[str, Any] = {"": root} | dict(sorted(below))
    keys = [key for key, node in nodes.items() if key and isinstance(node, zarr.Array)]
    attrs = {
        f"{owner}/{key}".lstrip("/"): value
        for owner, node in nodes.items()
        for key, value in node.attrs.items()
    }
    arrays = Lazy[Stored](keys, lambda key: _Array(nodes[key], path, f"{name}: '{key}'"))
    return File(name, "Zarr", arrays, attrs, store.close)  # Zarr reopens it at the next read.


def _check_blosc_sizes(folder: Path) -> None:
    """Blosc reads a truncated chunk as other values. Bytes 12 to 15 give its true size."""
    for path in folder.rglob("*"):
        if _CHUNK_NAME.fullmatch(path.name) and path.is_file():
            with path.open("rb") as file:
                if path.stat().st_size < max(16, int.from_bytes(file.read(16)[12:], "little")):
                    raise EOFError(f"its chunk {path.relative_to(folder)} ends early")


class _Array(Stored):
    omits_fill = True

    def __init__(self, array: Any, store: Path, what: str) -> None:
        if "pickle" in repr([array.filters, array.compressors, array.serializer]).lower():
            raise UqError(
                f"{what} holds pickled Python objects, which uq never loads. "
                "Save it with another codec."
            )
        if "Blosc" in repr(array.compressors[-1:]) and not array.shards:
            _check_blosc_sizes(store / array.path)
        self._array, self._store, self._what = array, store, what
        self.shape, self.dtype, self.chunks = array.shape, np.dtype(array.dtype), array.chunks

    def __getitem__(self, index: Any, /) -> HostArray:
        return np.asarray(self._array[index])

    def _written(self) -> int:
        """Count its chunks' files. Zarr's own count tries every chunk that the shape claims."""
        if self._store.is_dir():
            files = [f for _, _, found in os.walk(self._store / self._array.path) for f in found]
        else:
            with zipfile.ZipFile(self._store) as archive:
                prefix = f"{self._array.path}/".lstrip("/")
                records = {name for name in archive.namelist() if name.startswith(prefix)}
            files = [name.rpartition("/")[2] for name in records]
        return sum(bool(_CHUNK_NAME.fullmatch(file)) for file in files)

    def gap(self) -> str | None:
        sizes = zip(self.shape, self._array.shards or self._array.chunks, strict=True)
        needed, written = math.prod(-(-size // each) for size, each in sizes), self._written()
        if 2 * written < needed:
            return f"only {written:,} of its {needed:,} chunks are there"
        if written < needed:
            refuse(
                "blank-rows",
                f"{self._what} lacks {needed - written:,} of its {needed:,} chunks, which are read "
                f"as {self._array.fill_value}. Copy or export it again.",
            )
        return None
