"""Opens a file in the format that its content shows.

A format's library is imported only when it is needed, since torch alone takes seconds.
"""

import bz2
import codecs
import gzip
import lzma
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from io import BufferedIOBase
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias

from uq_cli.spec import UqError
from uq_cli.store.files.archive import Archive
from uq_cli.store.files.file import EmptyError, File, json_or_text, reading
from uq_cli.store.files.locate import STDIN, ZARR_MARKS, is_sheet, is_zarr
from uq_cli.store.files.numpy_files import open_npy, open_npz
from uq_cli.store.files.scratch import Scratch, writing_temporary
from uq_cli.store.files.zarr_store import open_zarr

if TYPE_CHECKING:
    from uq_cli.store.files.records import Records

_OLD_TORCH = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"  # Its magic number, pickled.
_PACKED: dict[bytes, Callable[[Path], BufferedIOBase]] = {
    rb"\x1f\x8b": gzip.GzipFile,
    rb"BZh\d1AY&SY": bz2.BZ2File,
    rb"\xfd7zXZ\0": lzma.LZMAFile,
}
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_IN_WORKBOOKS = ("xl/workbook.xml", "xl/workbook.bin", "content.xml")
_ARFF = re.compile(rb"(?:\s|\xef\xbb\xbf|%[^\n]*\n)*+@relation\s", re.IGNORECASE)
_FORMATS = "Save it as HDF5, NPZ, .npy, safetensors, torch, Zarr, Parquet or UTF-8 CSV."

# Reads JSON records as a tool's log, or gives None if they are not one.
LogReader: TypeAlias = Callable[["Records"], File | None]


def as_table(value: Any, name: str, scratch: Scratch) -> File | None:
    """A data frame or an Arrow table as a file. None for anything else, such as a series."""
    has_columns = any(hasattr(type(value), key) for key in ("columns", "schema"))
    if not has_columns or not any(hasattr(value, key) for key in ("__arrow_c_stream__", "iloc")):
        return None
    from uq_cli.store.files.arrow import from_frame

    with reading(name):
        return from_frame(value, name, scratch)


@dataclass
class Opener:
    """Files are closed, and then temporary copies deleted, when `resources` closes."""

    resources: ExitStack
    scratch: Scratch
    verify: bool = True  # Whether to test the checksums that need a pass over the file.
    _plain: dict[Path, Path] = field(default_factory=dict)

    def open_file(
        self,
        path: Path,
        read_log: LogReader = lambda _: None,
        blemishes: Counter[str] | None = None,
    ) -> File:
        """With `blemishes` it may still be growing, and an unfinished line is counted there."""
        plain = self.plain_file(path)
        if blemishes is not None and plain.is_file():
            plain = self._snapshot(plain, blemishes)
        name = _name_of(path)
        with reading(name):
            if is_sheet(path):
                file = self._open_workbook(plain, name, path.name)
            elif plain.is_dir() and not is_zarr(plain):
                from uq_cli.store.files.folder import open_folder

                file = open_folder(path, lambda part: self.open_file(part, read_log, blemishes))
            else:
                file = self._recognise(plain.absolute(), name, read_log)
        file.seekable &= plain == path
        self.resources.callback(file.close)
        return file

    def plain_file(self, path: Path) -> Path:
        """`path`, or a temporary copy if it is a pipe or compressed, since formats must seek."""
        path = path.parent if is_sheet(path) else path
        if path not in self._plain:
            try:
                self._plain[path] = self._unpacked(self._on_disk(path), _name_of(path))
            except OSError as error:
                cause = error.strerror or error
                raise UqError(f"{_name_of(path)}: cannot be read ({cause}).") from error
        return self._plain[path]

    def _on_disk(self, path: Path) -> Path:
        if str(path) == STDIN:
            if sys.stdin is None or sys.stdin.isatty():
                raise UqError("stdin: nothing is piped in. Name a file, or redirect one with <.")
            return self._copy(sys.stdin.buffer)
        if path.is_file() or path.is_dir():
            return path
        with path.open("rb") as pipe:
            return self._copy(pipe)

    def _unpacked(self, path: Path, name: str) -> Path:
        for magic, unpack in _PACKED.items():
            if path.is_file() and re.match(magic, _start(path)):
                with reading(name), unpack(path) as stream:
                    path = self._copy(stream)
        return path

    def _snapshot(self, path: Path, blemishes: Counter[str]) -> Path:
        """A copy of a text file's whole lines, which stays the same from pass to pass."""
        if b"\0" in (start := _start(path)) or start.startswith(b"PAR1"):
            return path
        with path.open("rb") as stream:
            copy = self._copy(stream, path.stat().st_size)
        with copy.open("rb+") as stream:
            stream.seek(max(0, copy.stat().st_size - (1 << 22)))
            _, newline, last = stream.read().rpartition(b"\n")
            # A record of JSON shows whether it is whole. A row of text does so only by its newline.
            is_json = start.lstrip(codecs.BOM_UTF8).lstrip()[:1] in (b"[", b"{")
            if newline and last.strip() and not (is_json and _ends_json(last)):
                stream.truncate(stream.tell() - len(last))
                blemishes["unfinished last lines"] += 1
        return copy

    def _copy(self, stream: IO[bytes] | BufferedIOBase, most: int = sys.maxsize) -> Path:
        folder = self.resources.enter_context(tempfile.TemporaryDirectory(prefix="uq-"))
        with (copy := Path(folder, "input")).open("wb", buffering=0) as file:
            while data := stream.read(min(1 << 20, most - file.tell())):
                with writing_temporary():
                    while data:
                        data = data[file.write(data) :]
        return copy

    def _open_workbook(self, path: Path, name: str, sheet: str = "") -> File:
        from uq_cli.store.files.workbook import open_workbook

        return open_workbook(path, name, sheet, self.scratch)

    def _recognise(self, path: Path, name: str, read_log: LogReader) -> File:
        if is_zarr(path):
            return open_zarr(path, name)
        if not (start := _start(path)):
            raise EmptyError(f"{name}: the file is empty. Export the outputs again.")
        if start.startswith(b"\x93NUMPY"):
            return open_npy(path, name)
        if start[:4] in (b"PK\x03\x04", b"PK\x05\x06"):
            with closing(Archive(path, self.scratch, verify=self.verify)) as archive:
                return self._in_archive(archive, name)
        if start.startswith(_OLD_EXCEL):
            return self._open_workbook(path, name)
        if start[124:128] in (b"\0\1IM", b"\1\0MI"):
            from uq_cli.store.files.matlab import open_matlab

            return open_matlab(path, name)
        if start.startswith((b"PAR1\x15", b"ARROW1\0", b"\xff\xff\xff\xff")):
            from uq_cli.store.files.arrow import open_arrow, open_parquet

            if start.startswith(b"PAR1"):
                return open_parquet(path, name, self.scratch)
            return open_arrow(path, name, self.scratch, is_stream=not start.startswith(b"ARROW1"))
        if start[5:9] == b"\0\0\0{":
            from uq_cli.store.files.safetensors_file import open_safetensors

            return open_safetensors(path, name)
        if start.startswith(b"\x80"):
            if _OLD_TORCH in start[:32]:
                return _open_torch(path, name, None)
            raise UqError(f"{name}: the file is a pickle, which uq never loads. {_FORMATS}")
        from uq_cli.store.files.hdf5 import is_hdf5, open_hdf5

        if is_hdf5(path):
            return open_hdf5(path, name)
        if b"\0" in start:
            is_utf16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            found = "UTF-16 text" if is_utf16 else "in no known format"
            raise UqError(f"{name}: the file is {found}. {_FORMATS}")
        return self._open_text(path, name, start.removeprefix(codecs.BOM_UTF8).lstrip(), read_log)

    def _in_archive(self, archive: Archive, name: str) -> File:
        records = archive.records
        if records.keys() & _IN_WORKBOOKS:
            return self._open_workbook(archive.path, name)
        if any(record.endswith("/data.pkl") for record in records):
            return _open_torch(archive.path, name, archive)
        if records.keys() & ZARR_MARKS:
            return open_zarr(archive.path, name)
        if records and not any(record.endswith(".npy") for record in records):
            raise UqError(f"{name}: the file is a ZIP archive with no arrays. {_FORMATS}")
        return open_npz(archive, name)

    def _open_text(self, path: Path, name: str, start: bytes, read_log: LogReader) -> File:
        if start.startswith((b"[", b"{")):
            from uq_cli.store.files.records import Records

            if (log := read_log(records := Records(path, name))) is not None:
                return log
            from uq_cli.store.files.json_table import open_json

            return open_json(records, self.scratch)
        # As a table, it would lose the cells that have a bracket and keep the rest.
        if start.startswith(b"("):
            raise UqError(f"{name}: the file is a printed array, not a table. {_FORMATS}")
        if start.startswith((b"%", b"@")) and _ARFF.match(_start(path, 1 << 16)):
            raise UqError(
                f"{name}: the file is Weka's ARFF, which uq does not read. Save it as CSV, with "
                "the attributes' names as its header."
            )
        from uq_cli.store.files.text_table import open_text

        return open_text(lambda: path.open("rb"), name, self.scratch)


def _name_of(path: Path) -> str:
    return "stdin" if str(path) == STDIN else str(path)


def _start(path: Path, size: int = 512) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def _ends_json(line: bytes) -> bool:
    """Whether it is a whole record, or the end of one that spans lines."""
    return line[:1] not in b"[{" or not isinstance(json_or_text(line), str)


def _open_torch(path: Path, name: str, archive: Archive | None) -> File:
    from uq_cli.store.files.torch_file import open_torch

    return open_torch(path, name, archive)
