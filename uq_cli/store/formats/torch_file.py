"""Files from `torch.save`: a tensor, or dicts and lists of them."""

import copy
import pickle
import re
import sys
import warnings
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch

from uq_cli.spec import UqError
from uq_cli.store.formats.archive import Archive
from uq_cli.store.formats.container import LONE, Memory, Stored
from uq_cli.store.formats.flat import BFLOAT16, Flat

_FLAT = re.compile(rf"{BFLOAT16}|bool|float(16|32|64)|u?int(8|16|32|64)")
_MOST_ITEMS = 1 << 20  # A pickle can hold one list many times over, or inside itself.


class TorchFile(Memory):
    """`archive` is None for the format before torch 1.6, which can only be loaded whole."""

    format = "torch"

    def __init__(self, path: Path, name: str, archive: Archive | None, is_copy: bool) -> None:
        super().__init__({}, name)
        self._archive, self.seekable = archive, archive is not None
        # torch maps a compressed record as if it were not.
        mapped = archive is not None and all(map(archive.is_stored, archive.records))
        with self.reading():
            items = dict(
                zip(range(_MOST_ITEMS), _leaves("", self._load(path, mapped)), strict=False)
            )
            if len(items) == _MOST_ITEMS:
                raise ValueError(f"it has over {_MOST_ITEMS:,} entries")
            arrays = dict(items.values())
            for key, value in arrays.items():
                if _is_inflated(value):
                    raise ValueError(f"'{key}' claims far more values than the file holds")
            flat = _in_place(archive, arrays) if archive and mapped else {}
            if mapped and is_copy:  # Windows cannot delete the copy while a tensor maps it.
                arrays |= copy.deepcopy({k: v for k, v in arrays.items() if k not in flat})
            self._arrays = arrays | flat

    def _load(self, path: Path, mapped: bool) -> object:
        try:
            with warnings.catch_warnings(action="ignore"):
                return torch.load(path, map_location="cpu", weights_only=True, mmap=mapped)
        except pickle.UnpicklingError as error:
            if (protocol := self._protocol(path)) in (4, 5):
                raise UqError(
                    f"{self.name}: it was saved with pickle protocol {protocol}, which torch "
                    "cannot load safely. Save it again, without the argument pickle_protocol."
                ) from error
            # torch's own message advises loading it unsafely.
            found = re.search(r"GLOBAL (\S+)", str(error))
            raise UqError(
                f"{self.name}: it is damaged, or holds more than tensors, numbers, text, lists and "
                f"dicts{f' ({found[1]})' if found else ''}, and uq loads nothing else. Save it "
                "again, with torch.as_tensor(x) for each NumPy array."
            ) from error

    def _protocol(self, path: Path) -> int:
        """A pickle's second byte."""
        if not self._archive:
            with path.open("rb") as stream:
                return stream.read(2)[-1]
        name = next(name for name in self._archive.records if name.endswith("/data.pkl"))
        with self._archive.open(name) as record:
            return record.read(2)[-1]

    def close(self) -> None:
        if self._archive:
            self._archive.close()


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


def _in_place(archive: Archive, arrays: dict[str, Any]) -> dict[str, Stored]:
    """The tensors as parts of the file, since what is read through torch's map stays in memory.

    torch maps the file in one piece, so its storages lie as far apart as their records do.
    """
    tensors = {
        key: t
        for key, t in arrays.items()
        if isinstance(t, torch.Tensor) and t.layout == torch.strided and t.is_cpu and t.numel()
    }
    records = {
        archive.offset(name): name
        for name, info in archive.records.items()
        if name.split("/")[-2:-1] == ["data"] and info.file_size
    }
    pointers = sorted({t.untyped_storage().data_ptr() for t in tensors.values()})
    # Some records may belong to nothing that is listed. The map starts at a page's edge.
    bases = [pointers[0] - offset for offset in records] if pointers else []
    bases = [b for b in bases if b % 4096 == 0 and all(p - b in records for p in pointers)]
    if len(bases) != 1 or not _is_native(archive):
        return {}
    found: dict[str, Stored] = {}
    for key, tensor in tensors.items():
        storage, size = tensor.untyped_storage(), tensor.element_size()
        record, dtype = records[storage.data_ptr() - bases[0]], str(tensor.dtype)[len("torch.") :]
        if storage.nbytes() != archive.records[record].file_size:
            raise ValueError(f"'{key}' claims more or fewer bytes than the file holds for it")
        if _FLAT.fullmatch(dtype) and not tensor.is_neg():
            place = partial(archive.place, record, int(tensor.storage_offset()) * size)
            found[key] = Flat(place, tensor.shape, dtype, [s * size for s in tensor.stride()])
    return found


def _is_native(archive: Archive) -> bool:
    for name in archive.records:
        if name.endswith("/byteorder"):
            with archive.open(name) as stream:
                return stream.read(8) == b"little" and sys.byteorder == "little"
    return sys.byteorder == "little"
