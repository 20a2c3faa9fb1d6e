"""Unpacks tar and zip archives, whole or not at all."""

import gzip
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import IO

from uq_cli.spec import UqError
from uq_cli.store.write.atomic import writing

_MOST_BYTES = 1 << 35  # Ten times the largest of the named sets.
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError)


def unpack(archive: Path, target: Path, top: str) -> None:
    """Make `target` hold the archive's files, among which there must be a folder `top`."""
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".uq-", dir=target.parent) as scratch:
            folder, total = Path(scratch) / "files", 0
            try:
                for name, size, stream in _files(archive):
                    if (total := total + size) > _MOST_BYTES:
                        raise _refused(archive, f"it unpacks to over {_MOST_BYTES >> 30} GiB")
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    with stream, (folder / name).open("wb") as file:
                        shutil.copyfileobj(stream, file)
            except _DAMAGE as error:
                raise _refused(archive, f"it is corrupt or half downloaded ({error})") from error
            if not (folder / top).is_dir():
                raise _refused(archive, f"it has no folder {top}")
            with suppress(OSError):  # Another job may have got there first.
                folder.rename(target)


def _refused(archive: Path, cause: str) -> UqError:
    return UqError(f"{archive}: {cause}. Download it again from its official address.")


def _files(archive: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    def check(name: str, is_link: bool = False) -> str:
        path = PureWindowsPath(name)  # Knows both kinds of separator, and drives.
        if is_link or path.anchor or ".." in path.parts:
            raise _refused(
                archive, f"its entry '{name}' {'is a link' if is_link else 'leaves its folder'}"
            )
        return name

    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                if not entry.is_dir():
                    yield check(entry.filename), entry.file_size, zipped.open(entry)
        return
    with tarfile.open(archive) as tar:
        for member in tar:
            name = check(member.name, member.issym() or member.islnk())
            if member.isfile() and (stream := tar.extractfile(member)):
                yield name, member.size, stream
        # gzip checks its CRC only at the very end, which tarfile stops short of.
        while tar.fileobj and tar.fileobj.read(1 << 20):
            pass
