"""Imports the user's own code, named as `package.module:name`.

Call this only with a name that the user typed. A name that was read from a file is never imported.
"""

import importlib
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from uq_cli.spec import UqError

# Each value that `--config` gave the running command, and its file.
_FROM_FILE: dict[str, str] = {}


def is_plugin(name: str) -> bool:
    return bool(re.fullmatch(r"(?!\d)\w+(\.\w+)*:(?!\d)\w+", name))


def load(flag: str, name: str) -> Any:
    """The object that `name` names. The current folder is searched last."""
    for text, path in _FROM_FILE.items():
        if name in text:
            raise UqError(
                f"{path}: it names the plug-in {name}, but a file may not make uq run code. "
                f"Give {flag} {name} on the command line."
            )
    module, _, attribute = name.partition(":")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    with running(flag, name, "Give package.module:name, installed or in this folder."):
        return getattr(importlib.import_module(module), attribute)


@contextmanager
def never_from(path: str, values: Iterable[str | list[str] | float]) -> Iterator[None]:
    """Refuse to load a name that is among a file's values, whichever option it arrives by."""
    for value in values:
        _FROM_FILE.update(dict.fromkeys(value if isinstance(value, list) else [str(value)], path))
    try:
        yield
    finally:
        _FROM_FILE.clear()


@contextmanager
def running(flag: str, name: str, advice: str) -> Iterator[None]:
    """Around a call of the user's code, which may raise anything."""
    try:
        yield
    except UqError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, SystemExit) and isinstance(error.code, int) and error.code > 128:
            raise  # A signal is stopping uq.
        raise UqError(f"{flag} {name}: {type(error).__name__}: {error}. {advice}") from error
