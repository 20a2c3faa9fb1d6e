"""Files from `torch.save`: a tensor, or dicts and lists of them."""

import copy
import itertools
import pickle
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch

from uq_cli.backend import HostArray, to_host
from uq_cli.spec import UqError
from uq_cli.store.files.archive import Archive
from uq_cli.store.files.file import LONE, File, Stored, from_memory

_MOST_ITEMS = 1 << 20  # A pickle can hold one list many times over, or inside itself.
_BYTES_PER_MAP = 1 << 25


def open_torch(path: Path, name: str, archive: Archive | None) -> File:
    """`archive` is None for the format before torch 1.6, which can only be loaded whole."""
    # torch maps a compressed record as if it were not.
    is_mapped = archive is not None and all(map(archive.is_stored, archive.records))
    load = partial(_load, path, name, archive, is_mapped)
    arrays, mapping = load(), _Mapping(load)
    if archive and is_mapped:
        for record in archive.records:
            archive.verify(record)
        for key, value in arrays.items():  # Nothing may keep the first map.
            is_tensor = isinstance(value, torch.Tensor)
            arrays[key] = _Mapped(mapping, key, value) if is_tensor else copy.deepcopy(value)
    file = from_memory(arrays, name, "torch")
    file.seekable, file.close = archive is not None, mapping.close
    return file


class _Mapping:
    """What is read through torch's map stays in memory, so it is renewed after so many bytes."""

    def __init__(self, load: Callable[[], dict[str, Any]]) -> None:
        self._load, self._arrays, self._bytes_read = load, dict[str, Any](), 0

    def read(self, key: str, index: Any) -> HostArray:
        self._arrays = arrays = self._arrays or self._load()
        values = to_host(arrays[key].detach()[index]).copy()
        self._bytes_read += values.nbytes
        if self._bytes_read > _BYTES_PER_MAP:
            self.close()
        return values

    def close(self) -> None:
        self._arrays, self._bytes_read = {}, 0


class _Mapped(Stored):
    def __init__(self, mapping: _Mapping, key: str, tensor: torch.Tensor) -> None:
        self._mapping, self._key = mapping, key
        self.shape, self.dtype = tuple(tensor.shape), to_host(tensor.new_empty(0)).dtype
        self.strides = tuple(self.dtype.itemsize * step for step in tensor.stride())

    def __getitem__(self, index: Any, /) -> HostArray:
        return self._mapping.read(self._key, index)


def _load(path: Path, name: str, archive: Archive | None, is_mapped: bool) -> dict[str, Any]:
    try:
        with warnings.catch_warnings(action="ignore"):
            saved = torch.load(path, map_location="cpu", weights_only=True, mmap=is_mapped)
    except pickle.UnpicklingError as error:
        if (protocol := _protocol(path, archive)) in (4, 5):
            raise UqError(
                f"{name}: it was saved with pickle protocol {protocol}, which torch cannot load "
                "safely. Save it again, without the argument pickle_protocol."
            ) from error
        found = re.search(r"GLOBAL (\S+)", str(error))  # torch advises loading it unsafely.
        raise UqError(
            f"{name}: it is damaged, or holds more than tensors, numbers, text, lists and "
            f"dicts{f' ({found[1]})' if found else ''}, and uq loads nothing else. Save it "
            "again, with torch.as_tensor(x) for each NumPy array."
        ) from error
    items = list(itertools.islice(_leaves("", saved), _MOST_ITEMS))
    if len(items) == _MOST_ITEMS:
        raise ValueError(f"it has over {_MOST_ITEMS:,} entries")
    for key, value in items:
        if _is_inflated(value):
            raise ValueError(f"'{key}' claims far more values than the file holds")
    return dict(items)


def _protocol(path: Path, archive: Archive | None) -> int:
    """A pickle's second byte."""
    records = [name for name in archive.records if name.endswith("/data.pkl")] if archive else []
    with archive.open(records[0]) if archive else path.open("rb") as stream:
        return stream.read(2)[-1]


def _leaves(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    inner: Any = None
    if isinstance(value, Mapping):
        inner = value.items()
    elif isinstance(value, list | tuple) and value and _is_branch(value[0]):
        inner = enumerate(value)
    if inner is None:
        yield key or LONE, value
    for name, item in inner or ():
        yield from _leaves(f"{key}/{name}" if key else str(name), item)


def _is_inflated(value: object) -> bool:
    """A stride of 0 lets a few bytes claim any shape."""
    if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
        return False
    return value.numel() > max(1 << 24, 1024 * value.untyped_storage().nbytes())


def _is_branch(item: object) -> bool:
    return isinstance(item, Mapping) or (isinstance(item, torch.Tensor) and item.ndim > 0)
