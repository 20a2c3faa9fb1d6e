"""The records of a ZIP archive, which is what NPZ and torch files are."""

import struct
import zipfile
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from uq_cli.store.files.flat import Place
from uq_cli.store.files.scratch import Scratch

_BUFFER = 1 << 20
_MOST_DEFLATED = 1040  # Deflate cannot shrink anything more than 1,032 times.


class Archive:
    """With `verify`, an uncompressed record's checksum is tested before its first use."""

    def __init__(self, path: Path, scratch: Scratch, *, verify: bool) -> None:
        self.path, self._scratch, self._verify = path.absolute(), scratch, verify
        self._zip: zipfile.ZipFile | None = zipfile.ZipFile(self.path)
        self.records = {info.filename: info for info in self._zip.infolist()}

    def open(self, name: str) -> IO[bytes]:
        info = self.records[name]
        ratios = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: _MOST_DEFLATED}
        held = min(info.compress_size, self.path.stat().st_size)
        if info.compress_type in ratios and info.file_size > held * ratios[info.compress_type]:
            raise ValueError(f"{name} claims {info.file_size:,} bytes, more than the file holds")
        self._zip = self._zip or zipfile.ZipFile(self.path)
        return self._zip.open(info)

    def is_stored(self, name: str) -> bool:
        return self.records[name].compress_type == zipfile.ZIP_STORED

    def verify(self, name: str) -> None:
        if self._verify and self.records[name].CRC:  # torch can be told to leave it 0.
            with self.open(name) as stream:
                while stream.read(_BUFFER):
                    pass

    def place(self, name: str, skip: int) -> Place:
        """Where a record lies uncompressed, from its byte `skip` on."""
        info = self.records[name]
        if self.is_stored(name):
            self.verify(name)
            with self.path.open("rb") as file:
                file.seek(info.header_offset + 26)  # The header has 30 bytes, a name and an extra.
                skip += 30 + sum(struct.unpack("<HH", file.read(4)))
            return lambda: self.path.open("rb"), info.header_offset + skip
        # Unpacked whole, because each block needs rows from every member's part of the array.
        with self.open(name) as stream:
            blocks = iter(partial(stream.read, _BUFFER), b"")
            start = self._scratch.keep(np.frombuffer(data, np.uint8) for data in blocks)
            if stream.tell() != info.file_size:
                raise EOFError(f"{name} ends early")
        return self._scratch.opened, start + skip

    def close(self) -> None:
        if self._zip:
            self._zip.close()
            self._zip = None
