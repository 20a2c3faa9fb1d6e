"""Output files appear whole or not at all."""

import os
import secrets
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from uq_cli.spec import UqError


def check_output(path: Path, suffixes: Collection[str], inputs: Iterable[Path]) -> None:
    """Refuse an output path before the work is done."""
    if path.suffix.lower() not in suffixes:
        raise UqError(f"{path}: the suffix picks the format. Use one of {', '.join(suffixes)}.")
    with writing(path):
        if not path.parent.is_dir():
            raise UqError(f"{path}: there is no folder {path.parent}. Create it first.")
        if path.exists() and not path.is_file():
            raise UqError(f"{path}: this exists and is not a plain file. Choose another name.")
        if path.exists() and any(file.exists() and path.samefile(file) for file in inputs):
            raise UqError(
                f"{path}: this is an input, which uq never replaces. Choose another name."
            )


@contextmanager
def writing(name: object) -> Iterator[None]:
    """Turn a failure to write into a message."""
    try:
        yield
    except OSError as error:
        raise UqError.unwritable(name, error) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary name beside `path`, which becomes `path` if the block ends well."""
    target = path.resolve()  # Write through a symbolic link, not over it.
    temporary = target.with_name(f".uq-{secrets.token_hex(6)}.part")
    try:
        with writing(path):
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())  # Some file systems report a full disk only now.
            temporary.replace(target)
    finally:
        with suppress(OSError):
            temporary.unlink()
