"""Finds a data set's files on this machine, or downloads them once into the cache."""

import gzip
import hashlib
import http.client
import os
import urllib.request
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from uq_cli.spec import VERSION, Monitor, UqError, warn
from uq_cli.store.write.atomic import replacing, writing
from uq_cli.train.data.archives import unpack

_TIMEOUT = 30  # Seconds of silence.
_SYSTEM_DATA = Path("/usr/share/datasets")


@dataclass(frozen=True)
class Remote:
    url: str
    md5: str
    unzipped_md5: str | None = None  # For a file that distributions compress anew.

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2].partition("?")[0]


def cache_folder() -> Path:
    return Path(os.environ.get("UQ_CACHE") or platformdirs.user_cache_dir("uq")).expanduser()


class Library:
    """One named data set's files."""

    def __init__(self, name: str, data_dir: Path | None, monitor: Monitor) -> None:
        self._name, self._monitor = name, monitor
        self._cache = cache_folder() / name
        self._places = [_SYSTEM_DATA / name]
        if data_dir is not None:
            # torchvision keeps Fashion-MNIST in FashionMNIST/raw.
            named = [p for p in sorted(data_dir.iterdir()) if squashed(p.name) == squashed(name)]
            self._places[:0] = [*named, *(path / "raw" for path in named), data_dir]

    def find(self, name: str) -> Path | None:
        return next((place / name for place in self._places if (place / name).exists()), None)

    def file(self, remote: Remote) -> Path:
        if path := self.find(remote.name):
            if not _is_official(path, remote):
                warn(f"{path}: its checksum is not that of {remote.url}. It is read all the same.")
            return path
        path = self._cache / remote.name
        if not path.exists():
            self._download(remote, path)
        elif not _is_official(path, remote):
            raise UqError(
                f"{path}: its checksum is wrong, so it is corrupt or half downloaded. "
                "Delete it, and uq will download it again."
            )
        return path

    def folder(self, remote: Remote, top: str) -> Path:
        """The folder `top` of an archive, which the user may have unpacked already."""
        if found := self.find(top):
            return found
        unpacked = self._cache / f"unpacked-{remote.md5}"
        if self.find(remote.name) or not unpacked.is_dir():
            archive = self.file(remote)
            unpacked = self._cache / f"unpacked-{_md5(archive)}"
            if not unpacked.is_dir():
                self._monitor.note(f"unpacking {archive}")
                unpack(archive, unpacked, top)
        return unpacked / top

    def _download(self, remote: Remote, path: Path) -> None:
        mirror = os.environ.get("UQ_MIRROR")
        url = f"{mirror.rstrip('/')}/{remote.name}" if mirror else remote.url
        self._monitor.note(f"downloading {url}")

        def failed(cause: object) -> UqError:
            return UqError(
                f"{self._name}: {url} could not be downloaded ({cause}). Fetch {remote.url} "
                f"yourself, and put it at {path} or in a folder that you give as --data-dir."
            )

        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as temporary, temporary.open("wb") as file:
            for piece in _fetch(url, remote.name, self._monitor, failed):
                file.write(piece)
            file.flush()
            if not _is_official(temporary, remote):
                raise failed("what arrived is corrupt or incomplete: its checksum is wrong")


def _fetch(
    url: str, name: str, monitor: Monitor, failed: Callable[[object], UqError]
) -> Iterator[bytes]:
    try:
        request = urllib.request.Request(url, headers={"User-Agent": f"uq/{VERSION}"})
        with urllib.request.urlopen(request, timeout=_TIMEOUT) as response:
            size, done = int(response.headers.get("Content-Length") or 0), 0
            while piece := response.read(1 << 18):
                done += len(piece)
                monitor.progress(name, done, max(size, done))
                yield piece
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise failed(getattr(error, "reason", error)) from error


def squashed(name: str) -> str:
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
