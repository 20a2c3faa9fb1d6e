"""Opens a file as the container that its content shows it to be.

A format's library is imported only when it is needed, since torch alone takes seconds.
"""

import codecs
import gzip
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from io import BufferedIOBase
from pathlib import Path
from typing import IO, Any

from uq_cli.options import DEFAULT_MEMORY, ReadOptions
from uq_cli.spec import UqError
from uq_cli.store import budget
from uq_cli.store.folders import partition, parts_in
from uq_cli.store.formats.archive import Archive
from uq_cli.store.formats.container import Container, EmptyError, reading
from uq_cli.store.formats.numpy_files import Npy, Npz
from uq_cli.store.formats.table import Table
from uq_cli.store.formats.zarr_store import Zarr
from uq_cli.store.locate import STDIN, ZARR_MARKS, is_zarr, natural_order
from uq_cli.store.scratch import Scratch
from uq_cli.store.write.atomic import writing

_OLD_TORCH = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"  # Its magic number, pickled.
_FORMATS = "Save it as HDF5, NPZ, .npy, safetensors, torch, Zarr, Parquet or UTF-8 CSV."


def open_container(path: Path, resources: ExitStack) -> Container:
    return Opener(resources).open(path, Scratch(budget.for_scratch(DEFAULT_MEMORY)))


def as_table(value: Any, name: str, scratch: Scratch) -> Table | None:
    """A data frame or an Arrow table as a container. None for anything else, such as a series."""
    has_columns = any(hasattr(type(value), key) for key in ("columns", "schema"))
    if not has_columns or not any(hasattr(value, key) for key in ("__arrow_c_stream__", "iloc")):
        return None
    from uq_cli.store.formats.tables.arrow import Frame

    with reading(name):
        return Frame(value, name, scratch)


class Opener:
    """Containers are closed, and then temporary copies deleted, when `resources` closes."""

    def __init__(self, resources: ExitStack) -> None:
        self._resources = resources
        self._plain: dict[Path, Path] = {}

    def open(
        self,
        file: Path | Container,
        scratch: Scratch,
        *,
        verify: bool = True,
        options: ReadOptions | None = None,
    ) -> Container:
        """Without `verify`, checksums that need a pass over the file are not tested."""
        if isinstance(file, Container):
            return file
        options = options or ReadOptions()
        plain = self.plain_file(file)
        with _named(file) as name:
            if plain.is_dir() and not is_zarr(plain):
                container = self._open_parts(file, scratch, options)
            else:
                container = _recognise(plain, name, scratch, options, verify, is_copy=plain != file)
        container.seekable &= plain == file
        return self._resources.enter_context(closing(container))

    def _open_parts(self, folder: Path, scratch: Scratch, options: ReadOptions) -> Container:
        from uq_cli.store.formats.tables.parts import Part, Parts

        parts = []
        for path in sorted(parts_in(folder), key=natural_order):
            with suppress(EmptyError):
                table = self.open(path, scratch, options=options)
                table.close()
                if not isinstance(table, Table):
                    raise UqError(
                        f"{path}: it is not a table, so the folder is not one either. Name its "
                        f"files with a glob: '{folder}/*{path.suffix}' --join samples."
                    )
                inside = path.relative_to(folder)
                parts.append(Part(table, str(inside), partition(inside)))
        if not parts:
            raise EmptyError(f"{folder}: the folder has no table with rows. Name a file in it.")
        return Parts(parts, str(folder))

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
                    with reading(name), gzip.open(plain) as stream:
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


def _recognise(
    path: Path, name: str, scratch: Scratch, options: ReadOptions, verify: bool, is_copy: bool
) -> Container:
    if is_zarr(path):
        return Zarr(path, name)
    start = _start(path)
    if not start:
        raise EmptyError(f"{name}: the file is empty. Export the outputs again.")
    if start.startswith(b"\x93NUMPY"):
        return Npy(path, name)
    if start[:4] in (b"PK\x03\x04", b"PK\x05\x06"):
        with reading(name):
            archive = Archive(path, scratch, verify=verify)
        with closing(archive):
            return _in_archive(archive, name, is_copy)
    if start.startswith((b"PAR1\x15", b"ARROW1\0", b"\xff\xff\xff\xff")):
        from uq_cli.store.formats.tables.arrow import Ipc, Parquet

        if start.startswith(b"PAR1"):
            return Parquet(path, name, scratch)
        return Ipc(path, name, scratch, is_stream=not start.startswith(b"ARROW1"))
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
    with reading(name):
        return _text(path, name, scratch, options, start.removeprefix(codecs.BOM_UTF8).lstrip())


def _text(path: Path, name: str, scratch: Scratch, options: ReadOptions, start: bytes) -> Container:
    if start.startswith((b"[", b"{")):
        from uq_cli.store.formats.logs.opening import open_log

        if (log := open_log(path, name, scratch, options)) is not None:
            return log
        from uq_cli.store.formats.tables.records import open_json

        return open_json(path, name, scratch, is_list=start.startswith(b"["))
    # As a table, it would lose the cells that have a bracket and keep the rest.
    if start.startswith(b"("):
        raise UqError(f"{name}: the file is a printed array, not a table. {_FORMATS}")
    from uq_cli.store.formats.tables.text import Delimited

    return Delimited(path, name, scratch, verbatim=options.ids)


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
