"""The records of a ZIP archive, which is what NPZ and torch files are."""

import struct
import zipfile
from pathlib import Path
from typing import IO

from uq_cli.store.scratch import Bytes, FileBytes, Scratch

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

    def offset(self, name: str) -> int:
        """Where a record's bytes start: after its 30-byte header, its name and an extra field."""
        start = self.records[name].header_offset
        with self.path.open("rb") as file:
            file.seek(start + 26)
            return start + 30 + int(sum(struct.unpack("<HH", file.read(4))))

    def place(self, name: str, skip: int) -> tuple[Bytes, int]:
        """Where a record lies uncompressed, from its byte `skip` on."""
        info = self.records[name]
        if self.is_stored(name):
            if self._verify and info.CRC:  # torch can be told to leave it 0.
                with self.open(name) as stream:
                    while stream.read(_BUFFER):
                        pass
            return FileBytes(self.path), self.offset(name) + skip
        # Unpacked whole, because each block needs rows from every member's part of the array.
        start = end = self._scratch.reserve(info.file_size)
        with self.open(name) as stream:
            while data := stream.read(_BUFFER):
                self._scratch.write(end, data)
                end += len(data)
        if end - start != info.file_size:
            raise EOFError(f"{name} ends early")
        return self._scratch, start + skip

    def close(self) -> None:
        if self._zip:
            self._zip.close()
            self._zip = None
