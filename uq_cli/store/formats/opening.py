"""Opens a file as the container that its content shows it to be.

Each format's module is imported only when it is met, since torch alone takes seconds.
"""

import codecs
import sys
import tempfile
from contextlib import ExitStack, closing
from io import BufferedIOBase
from pathlib import Path
from typing import IO

from uq_cli.spec import UqError
from uq_cli.store import budget
from uq_cli.store.formats.archive import Archive
from uq_cli.store.formats.container import Container
from uq_cli.store.formats.memory import Memory
from uq_cli.store.formats.numpy_files import Npy, Npz
from uq_cli.store.locate import STDIN, ZARR_MARKS, is_zarr
from uq_cli.store.scratch import Scratch
from uq_cli.store.write.atomic import writing

_OLD_TORCH = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"  # Its magic number, pickled.
_FORMATS = "Save it as HDF5, NPZ, .npy, safetensors, torch, Zarr or UTF-8 CSV."


def open_container(
    path: Path, resources: ExitStack, scratch: Scratch | None = None, *, verify: bool = True
) -> Container:
    """Without `verify`, checksums that take a pass over the file are left to another process."""
    name = "stdin" if str(path) == STDIN else str(path)
    scratch = scratch or Scratch(budget.for_scratch(budget.DEFAULT))
    try:
        if str(path) == STDIN or not (path.is_file() or path.is_dir()):
            path = _from_pipe(path, resources)
        if packed := path.is_file() and _start(path).startswith(b"\x1f\x8b"):
            import gzip

            with Memory({}, name).reading(), gzip.open(path) as stream:
                path = _copy(stream, resources)
        container = resources.enter_context(closing(_recognise(path, name, scratch, verify)))
    except OSError as error:
        raise UqError(f"{name}: cannot be read ({error.strerror or error}).") from error
    container.seekable &= not packed
    return container


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(512)


def _recognise(path: Path, name: str, scratch: Scratch, verify: bool) -> Container:
    if is_zarr(path):
        return _zarr(path, name)
    start = _start(path)
    if not start:
        raise UqError(f"{name}: the file is empty. Export the outputs again.")
    if start.startswith(b"\x93NUMPY"):
        return Npy(path, name)
    if start[:4] in (b"PK\x03\x04", b"PK\x05\x06"):
        with Memory({}, name).reading():
            archive = Archive(path, scratch, verify=verify)
        try:
            return _in_archive(archive, name)
        finally:
            archive.close()
    if start[5:9] == b"\0\0\0{":
        from uq_cli.store.formats.safetensors_file import Safetensors

        return Safetensors(path, name)
    if start.startswith(b"\x80"):
        if _OLD_TORCH in start[:32]:
            return _torch(path, name, None)
        raise UqError(f"{name}: the file is a pickle, which uq never loads. {_FORMATS}")
    from uq_cli.store.formats.hdf5 import Hdf5, is_hdf5

    if is_hdf5(path):
        return Hdf5(path, name)
    if b"\0" in start:
        found = "UTF-16 text" if start[:2] in (b"\xff\xfe", b"\xfe\xff") else "in no known format"
        raise UqError(f"{name}: the file is {found}. {_FORMATS}")
    # As a table, it would lose the cells that have a bracket and keep the rest.
    if start.removeprefix(codecs.BOM_UTF8).lstrip()[:1] in (b"[", b"{", b"("):
        raise UqError(f"{name}: the file is JSON or a printed array, not a table. {_FORMATS}")
    from uq_cli.store.formats.table import TextTable

    return TextTable(path, name, scratch)


def _in_archive(archive: Archive, name: str) -> Container:
    if any(record.endswith("/data.pkl") for record in archive.records):
        return _torch(archive.path, name, archive)
    if any(mark in archive.records for mark in ZARR_MARKS):
        return _zarr(archive.path, name)
    if archive.records and not any(record.endswith(".npy") for record in archive.records):
        raise UqError(f"{name}: the file is a ZIP archive or a workbook with no arrays. {_FORMATS}")
    return Npz(archive, name)


def _torch(path: Path, name: str, archive: Archive | None) -> Container:
    from uq_cli.store.formats.torch_file import TorchFile

    return TorchFile(path, name, archive)


def _zarr(path: Path, name: str) -> Container:
    from uq_cli.store.formats.zarr_store import Zarr

    return Zarr(path, name)


def _from_pipe(path: Path, resources: ExitStack) -> Path:
    """A copy, since the formats need to seek."""
    if str(path) != STDIN:
        with path.open("rb") as stream:
            return _copy(stream, resources)
    if sys.stdin.isatty():
        raise UqError("stdin: nothing is piped in. Name a file, or redirect one with <.")
    return _copy(sys.stdin.buffer, resources)


def _copy(stream: IO[bytes] | BufferedIOBase, resources: ExitStack) -> Path:
    copy = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="uq-"))) / "input"
    with copy.open("wb", buffering=0) as file:
        while data := stream.read(1 << 20):
            with writing(f"{tempfile.gettempdir()} (set by TMPDIR)"):
                while data:
                    data = data[file.write(data) :]
    return copy
