"""Opens a file as the container that its content shows it to be.

A format's library is imported only when it is needed, since torch alone takes seconds.
"""

import codecs
import gzip
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import IO

from uq_cli.options import DEFAULT_MEMORY
from uq_cli.spec import UqError
from uq_cli.store import budget
from uq_cli.store.formats.archive import Archive
from uq_cli.store.formats.container import Container, Memory
from uq_cli.store.formats.numpy_files import Npy, Npz
from uq_cli.store.formats.zarr_store import Zarr
from uq_cli.store.locate import STDIN, ZARR_MARKS, is_zarr
from uq_cli.store.scratch import Scratch
from uq_cli.store.write.atomic import writing

_OLD_TORCH = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"  # Its magic number, pickled.
_FORMATS = "Save it as HDF5, NPZ, .npy, safetensors, torch, Zarr or UTF-8 CSV."


def open_container(path: Path, resources: ExitStack) -> Container:
    return Opener(resources).open(path, Scratch(budget.for_scratch(DEFAULT_MEMORY)))


class Opener:
    """Containers are closed, and then temporary copies deleted, when `resources` closes."""

    def __init__(self, resources: ExitStack) -> None:
        self._resources = resources
        self._plain: dict[Path, Path] = {}

    def open(self, file: Path | Container, scratch: Scratch, *, verify: bool = True) -> Container:
        """Without `verify`, checksums that need a pass over the file are not tested."""
        if isinstance(file, Container):
            return file
        plain = self.plain_file(file)
        with _named(file) as name:
            container = _recognise(plain, name, scratch, verify, is_copy=plain != file)
        container.seekable &= plain == file
        return self._resources.enter_context(closing(container))

    def plain_file(self, path: Path) -> Path:
        """`path`, or a temporary copy if it is a pipe or gzipped, since the formats must seek."""
        if path not in self._plain:
            plain = path
            with _named(path) as name:
                if str(path) == STDIN:
                    if sys.stdin is None or sys.stdin.isatty():
                        raise UqError(
                            "stdin: nothing is piped in. Name a file, or redirect one with <."
                        )
                    plain = self._copy(sys.stdin.buffer)
                elif not (path.is_file() or path.is_dir()):
                    with path.open("rb") as pipe:
                        plain = self._copy(pipe)
                if plain.is_file() and _start(plain).startswith(b"\x1f\x8b"):
                    with Memory({}, name).reading(), gzip.open(plain) as stream:
                        plain = self._copy(stream)
            self._plain[path] = plain
        return self._plain[path]

    def _copy(self, stream: IO[bytes] | BufferedIOBase) -> Path:
        folder = self._resources.enter_context(tempfile.TemporaryDirectory(prefix="uq-"))
        with (copy := Path(folder, "input")).open("wb", buffering=0) as file:
            while data := stream.read(1 << 20):
                with writing(f"{tempfile.gettempdir()} (set by TMPDIR)"):
                    while data:
                        data = data[file.write(data) :]
        return copy


@contextmanager
def _named(path: Path) -> Iterator[str]:
    """What messages call a file, including the message for a failure to read it."""
    name = "stdin" if str(path) == STDIN else str(path)
    try:
        yield name
    except OSError as error:
        raise UqError(f"{name}: cannot be read ({error.strerror or error}).") from error


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(512)


def _recognise(path: Path, name: str, scratch: Scratch, verify: bool, is_copy: bool) -> Container:
    if is_zarr(path):
        return Zarr(path, name)
    start = _start(path)
    if not start:
        raise UqError(f"{name}: the file is empty. Export the outputs again.")
    if start.startswith(b"\x93NUMPY"):
        return Npy(path, name)
    if start[:4] in (b"PK\x03\x04", b"PK\x05\x06"):
        with Memory({}, name).reading():
            archive = Archive(path, scratch, verify=verify)
        with closing(archive):
            return _in_archive(archive, name, is_copy)
    if start[5:9] == b"\0\0\0{":
        from uq_cli.store.formats.safetensors_file import Safetensors

        return Safetensors(path, name)
    if start.startswith(b"\x80"):
        if _OLD_TORCH in start[:32]:
            return _torch(path, name, None, is_copy)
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


def _in_archive(archive: Archive, name: str, is_copy: bool) -> Container:
    if any(record.endswith("/data.pkl") for record in archive.records):
        return _torch(archive.path, name, archive, is_copy)
    if any(mark in archive.records for mark in ZARR_MARKS):
        return Zarr(archive.path, name)
    if archive.records and not any(record.endswith(".npy") for record in archive.records):
        raise UqError(f"{name}: the file is a ZIP archive or a workbook with no arrays. {_FORMATS}")
    return Npz(archive, name)


def _torch(path: Path, name: str, archive: Archive | None, is_copy: bool) -> Container:
    from uq_cli.store.formats.torch_file import TorchFile

    return TorchFile(path, name, archive, is_copy)
