"""HDF5 files."""

import math
import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import UqError
from uq_cli.store.files.file import File, Lazy, Stored, reading

_CACHED_CHUNK = 1 << 23  # Bytes. HDF5 reads a larger chunk in parts, unless it is compressed.
_HEAP_REACH = 1 << 16
_DEEPEST = 16  # Virtual data sets of virtual data sets.


def is_hdf5(path: Path) -> bool:
    return bool(h5py.is_hdf5(path))


def linked_files(path: Path, seen: set[Path]) -> None:
    """Add to `seen` the files from which an HDF5 file takes values, however indirectly."""

    def follow(name: str, variable: str) -> None:
        if (target := _linked_file(path, name, variable)) and target.resolve() not in seen:
            seen.add(target.resolve())
            linked_files(target, seen)

    def visit(key: str, link: object) -> None:
        if isinstance(link, h5py.ExternalLink):
            follow(link.filename, "HDF5_EXT_PREFIX")
        elif isinstance(link, h5py.HardLink) and isinstance(data := root[key], h5py.Dataset):
            seen.update(Path(name) for name, _, _ in data.external or ())
            for source in data.virtual_sources() if data.is_virtual else ():
                follow(source.file_name, "HDF5_VDS_PREFIX")

    # A file that cannot be read is reported when it is opened as an input.
    with suppress(UqError), reading(str(path)), _checked(path, str(path)) as root:
        root.visititems_links(visit)


def _linked_file(parent: Path, name: str, variable: str) -> Path | None:
    """Search as HDF5 does: the whole path, the prefixes in `variable`, the parent's folder, here.

    h5py has no call that tells which file a broken link or a virtual data set would use.
    """
    path = Path(name)
    prefixes = os.environ.get(variable, "").replace("${ORIGIN}", str(parent.parent))
    folders = [*filter(None, prefixes.split(os.pathsep)), str(parent.parent), ""]
    tried = [Path(folder, path.name if path.is_absolute() else path) for folder in folders]
    tried = [path, *tried] if path.is_absolute() else tried
    return parent if name == "." else next(filter(os.path.isfile, tried), None)


def open_hdf5(path: Path, name: str) -> File:
    handle = _Handle(path, name)
    with _checked(path, name) as root:
        nodes = list(_walk(root, "", set()))
    owners = {f"{key}/{attr}".lstrip("/"): (key, attr) for key, _, attrs in nodes for attr in attrs}
    arrays = Lazy((key for key, is_array, _ in nodes if is_array), handle.array)
    attrs = Lazy(owners, lambda path: handle.node(owners[path][0]).attrs[owners[path][1]])
    return File(name, "HDF5", arrays, attrs, handle.close)


class _Handle:
    """The open file, which is opened again if it is read after `close`."""

    def __init__(self, path: Path, name: str) -> None:
        self._path, self.name, self._open = path, name, dict[str, Any]()

    def node(self, key: str) -> Any:
        if not self._open:
            self._open[""] = _open(self._path, self.name)
        if key not in self._open:
            self._open[key] = self._open[""][key]
        return self._open[key]

    def array(self, key: str) -> Stored:
        link = self.node("").get(key, getlink=True)
        if not isinstance(link, h5py.HardLink) and self.node("").get(key) is None:
            file = f" in {link.filename}" if isinstance(link, h5py.ExternalLink) else ""
            raise self.missing(key, f"a link to '{link.path}'{file}")
        return _Dataset(self, key)

    def missing(self, key: str, what: str) -> UqError:
        return UqError(
            f"{self.name}: '{key}' is {what}, which is missing or cannot be read. "
            "Put it back, or export the values themselves."
        )

    def close(self) -> None:
        if self._open:
            self._open[""].close()
            self._open = {}


def _checked(path: Path, name: str) -> h5py.File:
    with _open(path, name) as file:
        if file.id.get_create_plist().get_sizes()[1] == 8:
            _check_heaps(path)
    return _open(path, name)


def _open(path: Path, name: str) -> h5py.File:
    try:
        return h5py.File(path, "r")
    except BlockingIOError as error:
        raise UqError(
            f"{name}: the file is locked by a program that has it open for writing. "
            "Close it there, or wait for that program to finish."
        ) from error


def _check_heaps(path: Path) -> None:
    """HDF5 can spin for ever, deaf to Ctrl-C, on a heap of text whose sizes are damaged.

    Heaps have no index. Those near the ends of the file, where attributes go, are tested.
    """
    with path.open("rb") as file:
        ends = [file.read(_HEAP_REACH)]
        file.seek(max(_HEAP_REACH, path.stat().st_size - _HEAP_REACH))
        ends.append(file.read())
    for data in [b"".join(ends)] if path.stat().st_size <= 2 * _HEAP_REACH else ends:
        for heap in re.finditer(rb"GCOL\x01\0\0\0(.{8})", data, re.DOTALL):
            place, end = heap.end(), heap.start() + int.from_bytes(heap[1], "little")
            while place + 16 <= min(end, len(data)):
                number, size = struct.unpack_from("<H6xQ", data, place)
                step = 16 + size + -size % 8 if number else size  # Number 0 is the free space.
                if not 0 < step <= end - place:
                    raise ValueError("the entries of a heap of text do not fill it")
                place += step


def _walk(node: Any, key: str, above: set[object]) -> Iterator[tuple[str, bool, list[str]]]:
    """Each key, whether it is a data set or a broken link, and the names of its attributes.

    h5py's own walk does not follow links to groups.
    """
    is_array = node is None or (isinstance(node, h5py.Dataset) and node.shape is not None)
    yield key, is_array, [] if node is None else list(node.attrs)
    if isinstance(node, h5py.Group) and node.id not in above:
        for name in node:
            yield from _walk(node.get(name), f"{key}/{name}".lstrip("/"), above | {node.id})


class _Dataset(Stored):
    def __init__(self, file: _Handle, key: str) -> None:
        self._file, self._key = file, key
        data = file.node(key)
        self.shape, self.dtype = data.shape, data.dtype
        self.reversed_axes = "MATLAB_class" in data.attrs
        self.chunks, self._gap = self._survey(data, 0)

    def __getitem__(self, index: Any, /) -> HostArray:
        return np.asarray(self._file.node(self._key)[index])

    def gap(self) -> str | None:
        return self._gap

    def _survey(self, data: h5py.Dataset, depth: int) -> tuple[tuple[int, ...] | None, str | None]:
        """Its chunk shape, and any `gap`. HDF5 silently reads missing values as zeros."""
        if data.is_virtual:
            return self._survey_sources(data, depth)
        size, settings = math.prod(data.shape), data.id.get_create_plist()
        for name, offset, length in data.external or ():
            needed = offset + min(length, size * data.dtype.itemsize)
            if not os.path.isfile(name) or os.path.getsize(name) < needed:
                raise self._file.missing(self._key, f"stored in {name}")
        if not data.chunks:
            held = (
                data.external or data.id.get_storage_size() >= size * data.id.get_type().get_size()
            )
            return None, None if held else "its values were never written"
        for number in range(settings.get_nfilters()):
            code, _, _, name = settings.get_filter(number)
            if not _has_filter(code):
                raise UqError(
                    f"{self._file.name}: '{self._key}' needs the HDF5 filter {code} "
                    f"({name.decode(errors='replace')[:40] or 'unnamed'}). Run `pip install "
                    "hdf5plugin`, point HDF5_PLUGIN_PATH at the filter, or save the file with gzip."
                )
        needed = math.prod(-(-n // c) for n, c in zip(data.shape, data.chunks, strict=True))
        written = data.id.get_num_chunks()
        gap = (
            f"only {written:,} of its {needed:,} chunks were written" if written < needed else None
        )
        large = math.prod(data.chunks) * data.dtype.itemsize > _CACHED_CHUNK
        return None if large and not settings.get_nfilters() else data.chunks, gap

    def _survey_sources(
        self, data: h5py.Dataset, depth: int
    ) -> tuple[tuple[int, ...] | None, str | None]:
        chunks, covered = None, 0
        for source in data.virtual_sources():
            what = f"a virtual data set over '{source.dset_name}' in {source.file_name}"
            path = _linked_file(Path(data.file.filename), source.file_name, "HDF5_VDS_PREFIX")
            if path is None or not is_hdf5(path):
                raise self._file.missing(self._key, what)
            with _open(path, str(path)) as file:
                found = file.get(source.dset_name)
                if not isinstance(found, h5py.Dataset) or depth > _DEEPEST:
                    raise self._file.missing(self._key, what)
                inner, gap = self._survey(found, depth + 1)
                points = _points(source.vspace, data.shape)
                if gap or not _holds(found.shape, source.src_space, points):
                    return None, f"it is {what}, which has fewer values"
                covered += points
                chunks = chunks or (inner and _placed(inner, found.shape, source.vspace))
        whole = covered >= math.prod(data.shape)
        return chunks, None if whole else "parts of this virtual data set have no source"


def _has_filter(code: int) -> bool:
    if not h5py.h5z.filter_avail(code):
        with suppress(ImportError):
            import hdf5plugin  # noqa: F401  # Importing it registers its filters.
    return bool(h5py.h5z.filter_avail(code))


def _is_unlimited(space: Any) -> bool:
    regular = space.get_select_type() == h5py.h5s.SEL_HYPERSLABS and space.is_regular_hyperslab()
    return bool(regular and any(h5py.h5s.UNLIMITED in p for p in space.get_regular_hyperslab()))


def _points(space: Any, shape: tuple[int, ...]) -> int:
    """How many values of an array of this shape a selection takes."""
    if not _is_unlimited(space):
        return int(space.get_select_npoints())
    points = 1
    for size, start, stride, count, block in zip(
        shape, *space.get_regular_hyperslab(), strict=True
    ):
        whole, rest = divmod(max(size - start, 0), max(stride, block))
        points *= min(whole * block + min(rest, block), count * block)
    return points


def _holds(shape: tuple[int, ...], space: Any, points: int) -> bool:
    if space.get_select_type() != h5py.h5s.SEL_HYPERSLABS:
        return math.prod(shape) >= points
    if _is_unlimited(space):
        return _points(space, shape) >= points
    last = space.get_select_bounds()[1]
    return len(last) == len(shape) and all(i < n for i, n in zip(last, shape, strict=True))


def _placed(chunks: tuple[int, ...], shape: tuple[int, ...], space: Any) -> tuple[int, ...] | None:
    """A source's chunks on the axes of the virtual data set, which may have more."""
    if _is_unlimited(space):
        return chunks if len(chunks) == len(space.shape) else None
    spans = [high - low + 1 for low, high in zip(*space.get_select_bounds(), strict=True)]
    sizes = [chunk for chunk, size in zip(chunks, shape, strict=True) if size > 1]
    if len(sizes) != sum(span > 1 for span in spans):
        return None
    return tuple(sizes.pop(0) if span > 1 else 1 for span in spans)
