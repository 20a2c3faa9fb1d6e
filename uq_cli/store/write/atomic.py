"""Output files appear whole or not at all."""

import os
import secrets
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from uq_cli.spec import UqError, writing
from uq_cli.store.files.locate import STDIN


def check_output(path: Path, suffixes: Collection[str], inputs: Iterable[Path]) -> None:
    """Refuse an output path before the work is done."""
    if path.suffix.lower() not in suffixes:
        raise UqError(f"{path}: the suffix picks the format. Use one of {', '.join(suffixes)}.")
    with writing(path):
        if not path.parent.is_dir():
            raise UqError(f"{path}: there is no folder {path.parent}. Create it first.")
        if path.exists() and not path.is_file():
            raise UqError(f"{path}: this exists and is not a plain file. Choose another name.")
        if path.exists() and any(_is_read_through(path, file) for file in inputs):
            raise UqError(
                f"{path}: this is an input, which uq never replaces. Choose another name."
            )


def _is_read_through(path: Path, source: Path) -> bool:
    """Whether reading the input `source` reads the existing file `path`."""
    from uq_cli.store.files.hdf5 import is_hdf5, linked_files

    if str(source) == STDIN:
        with suppress(OSError, ValueError, AttributeError):  # It may be closed, or not a file.
            return os.path.samestat(path.stat(), os.fstat(sys.stdin.fileno()))
    if source.is_dir():
        return path.resolve().is_relative_to(source.resolve())
    files = {source}
    with suppress(OSError):
        if source.is_file() and is_hdf5(source):
            linked_files(source, files)
    return any(file.exists() and path.samefile(file) for file in files)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary name beside `path`, which becomes `path` if the block ends well."""
    target = path.resolve()  # Write through a symbolic link, not over it.
    temporary = target.with_name(f".uq-{secrets.token_hex(6)}.part")
    try:
        with writing(path):
            if target.exists():
                temporary.touch(0o600)  # Private until it gets the mode of the file it replaces.
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())  # Some file systems report a full disk only now.
            if target.exists():
                shutil.copymode(target, temporary)
            temporary.replace(target)
    finally:
        with suppress(OSError):
            temporary.unlink()
