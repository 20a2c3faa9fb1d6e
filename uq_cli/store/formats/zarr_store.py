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
from uq_cli.spec import UqError, warn
from uq_cli.store.formats.container import LONE, Container, Stored

_CHUNK_NAME = re.compile(r"c?[\d.]*\d|c")


class Zarr(Container):
    format = "Zarr"

    def __init__(self, path: Path, name: str) -> None:
        super().__init__(name)
        self._path = path.absolute()
        self._checked: set[str] = set()
        try:
            import zarr
        except ImportError as error:
            raise UqError(f"{name}: Zarr needs the 'zarr' extra. Run: pip install zarr") from error
        kind = zarr.storage.LocalStore if path.is_dir() else zarr.storage.ZipStore
        self._store = kind(self._path, read_only=True)
        with self.reading(), closing(self._store), warnings.catch_warnings(action="ignore"):
            root = zarr.open(store=self._store, mode="r")
            below = root.members(max_depth=None) if isinstance(root, zarr.Group) else [(LONE, root)]
            self._nodes: dict[str, Any] = {"": root} | dict(sorted(below))
        self._names = [k for k, node in self._nodes.items() if k and isinstance(node, zarr.Array)]

    def names(self) -> list[str]:
        return self._names

    def array(self, key: str) -> Stored | None:
        if key not in self._names:
            return None
        array = self._nodes[key]
        with self.reading():
            codecs = repr([array.filters, array.compressors, array.serializer])
            if re.search("pickle", codecs, re.IGNORECASE):
                raise UqError(
                    f"{self.name}: '{key}' holds pickled Python objects, which uq never loads. "
                    "Save it with another codec."
                )
            last_codec = repr(array.compressors[-1:])
            if "Blosc" in last_codec and not array.shards and key not in self._checked:
                _check_blosc_sizes(self._path / array.path)
                self._checked.add(key)
            return _Array(array, self._path, f"{self.name}: '{key}'")

    def attribute(self, key: str, owner: str) -> object | None:
        return self._nodes[owner].attrs.get(key) if owner in self._nodes else None

    def close(self) -> None:
        self._store.close()  # Zarr opens it again at the next read.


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
            warn(
                f"{self._what} lacks {needed - written:,} of its {needed:,} chunks, which are read "
                f"as {self._array.fill_value}. Unless that is their value, copy or export it again."
            )
        return None
