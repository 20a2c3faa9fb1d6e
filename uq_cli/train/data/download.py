"""Finds a data set's files on this machine, or downloads them once into the cache."""

import gzip
import hashlib
import http.client
import os
import tarfile
import tempfile
import urllib.request
import zipfile
import zlib
from contextlib import suppress
from itertools import chain
from pathlib import Path

import filelock
import platformdirs

from uq_cli.spec import VERSION, Monitor, UqError, refuse, writing
from uq_cli.train.data.remotes import REMOTES, Remote

_TIMEOUT = 30  # Seconds of silence.
_SYSTEM_DATA = Path("/usr/share/datasets")
_MOST_UNPACKED = 1 << 35  # Bytes: ten times the largest of the named sets.
_ARCHIVE_ERRORS = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError)


def cache_folder() -> Path:
    return Path(os.environ.get("UQ_CACHE") or platformdirs.user_cache_dir("uq")).expanduser()


class DatasetFiles:
    """One named data set's files."""

    def __init__(self, name: str, data_dir: Path | None, monitor: Monitor) -> None:
        self.name, self._monitor = name, monitor
        self._cache = cache_folder() / name
        self._places = [_SYSTEM_DATA / name]
        if data_dir is not None:
            # torchvision keeps Fashion-MNIST in FashionMNIST/raw.
            plain = plain_spelling(name)
            named = sorted(p for p in data_dir.iterdir() if plain_spelling(p.name) == plain)
            self._places[:0] = [*named, *(path / "raw" for path in named), data_dir]

    def find(self, name: str) -> list[Path]:
        return [place / name for place in self._places if (place / name).exists()]

    def file(self, name: str) -> Path:
        """Another data set's file of the same name is passed over."""
        (remote,) = (each for each in REMOTES[self.name] if each.name == name)
        namesakes = {each for each in chain(*REMOTES.values()) if each.name == name} - {remote}
        found = self.find(name)
        if official := next((path for path in found if _is_official(path, remote)), None):
            return official
        for path in found:
            if not any(_is_official(path, other) for other in namesakes):
                refuse(
                    "checksum",
                    f"{path}: its checksum is not that of {remote.url}, so it is damaged or holds "
                    "other data. Move it away, and uq will download the official file.",
                )
                return path
        path = self._cache / name
        if not path.exists():
            self._download(remote, path)
        elif not _is_official(path, remote):
            raise UqError(
                f"{path}: its checksum is wrong, so it is corrupt or half downloaded. "
                "Delete it, and uq will download it again."
            )
        return path

    def folder(self, top: str) -> Path:
        """The folder `top` of the set's archive, which the user may have unpacked already."""
        if found := self.find(top):
            return found[0]
        remote = REMOTES[self.name][0]
        unpacked = self._cache / f"unpacked-{remote.md5}"
        if self.find(remote.name) or not unpacked.is_dir():
            archive = self.file(remote.name)
            unpacked = self._cache / f"unpacked-{_md5(archive)}"
            if not unpacked.is_dir():
                self._monitor.note(f"unpacking {archive}")
                _unpack(archive, unpacked, top)
        return unpacked / top

    def _download(self, remote: Remote, path: Path) -> None:
        urls, failures = [remote.url], []
        if mirror := os.environ.get("UQ_MIRROR", "").rstrip("/"):
            urls = [f"{mirror}/{self.name}/{remote.name}", f"{mirror}/{remote.name}"]
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        with writing(path), filelock.FileLock(f"{path}.lock"):
            for number, url in enumerate(urls):
                if path.exists():  # From the last URL, or from a job that held the lock.
                    break
                self._monitor.note(f"downloading {url}")
                part = Path(f"{path}.{number}.part")
                if cause := _fetch(url, part, remote, self._monitor):
                    failures.append(f"{url} could not be downloaded ({cause})")
                else:
                    part.replace(path)
        if not path.exists():
            raise UqError(
                f"{self.name}: {'; '.join(failures)}. Try again, or fetch {remote.url} yourself "
                f"and put it at {path} or in a folder that you give as --data-dir."
            )


def _fetch(url: str, part: Path, remote: Remote, monitor: Monitor) -> str | None:
    """Download into `part`, continuing where it ends. Returns the cause if that fails."""
    done = part.stat().st_size if part.exists() else 0
    headers = {"User-Agent": f"uq/{VERSION}"} | ({"Range": f"bytes={done}-"} if done else {})
    try:
        request = urllib.request.Request(url, headers=headers)
        with urllib.request.urlopen(request, timeout=_TIMEOUT) as response:
            if response.status != http.HTTPStatus.PARTIAL_CONTENT:
                done = 0  # The server sends the whole file.
            size = done + int(response.headers.get("Content-Length") or 0)
            with part.open("ab" if done else "wb") as file:
                while piece := response.read(1 << 18):
                    done += file.write(piece)
                    monitor.progress(remote.name, done, max(size, done))
        if done < size:
            return f"it stopped after {done:,} of {size:,} bytes, which are kept"
    except (OSError, ValueError, http.client.HTTPException) as error:
        # That status means that `part` already reaches the end of the file.
        if getattr(error, "code", None) != http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return str(getattr(error, "reason", error)) or repr(error)
    if _is_official(part, remote):
        return None
    part.unlink(missing_ok=True)
    return "what arrived is corrupt or incomplete: its checksum is wrong"


def _unpack(archive: Path, target: Path, top: str) -> None:
    """Unpack into `target`, whole or not at all. The archive must hold a folder `top`."""
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".uq-", dir=target.parent) as scratch:
            folder = Path(scratch) / "files"
            try:
                _extract(archive, folder)
            except tarfile.OutsideDestinationError as error:
                raise _refused(archive, f"'{error.tarinfo.name}' leaves its folder") from error
            except _ARCHIVE_ERRORS as error:
                raise _refused(archive, f"it is corrupt or half downloaded ({error})") from error
            if not (folder / top).is_dir():
                raise _refused(archive, f"it has no folder {top}")
            with suppress(OSError):  # Another job may have got there first.
                folder.rename(target)


def _extract(archive: Path, folder: Path) -> None:
    too_large = _refused(archive, f"it unpacks to over {_MOST_UNPACKED >> 30} GiB")
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            if sum(entry.file_size for entry in zipped.infolist()) > _MOST_UNPACKED:
                raise too_large
            zipped.extractall(folder)
        return
    with tarfile.open(archive) as tar:
        total = 0
        for member in tar:
            if (total := total + member.size) > _MOST_UNPACKED:
                raise too_large
            if member.issym() or member.islnk():  # Older Pythons' filter can be fooled by links.
                raise _refused(archive, f"'{member.name}' is a link")
            tar.extract(member, folder, set_attrs=False, filter="data")
        # gzip checks its CRC only at the very end, which tarfile stops short of.
        while tar.fileobj and tar.fileobj.read(1 << 20):
            pass


def _refused(archive: Path, cause: str) -> UqError:
    return UqError(f"{archive}: {cause}. Download it again from its official address.")


def plain_spelling(name: str) -> str:
    """One spelling for CIFAR-10, cifar10 and cifar_10."""
    return name.lower().replace("-", "").replace("_", "")


def _md5(path: Path, *, unzip: bool = False) -> str:
    with gzip.open(path) if unzip else path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _is_official(path: Path, remote: Remote) -> bool:
    try:
        if _md5(path) == remote.md5:
            return True
        return bool(remote.unzipped_md5) and _md5(path, unzip=True) == remote.unzipped_md5
    except (OSError, EOFError, zlib.error):
        return False
