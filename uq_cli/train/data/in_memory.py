"""Data sets that a Python caller gives as arrays or tensors."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping, Set
from typing import Any

from uq_cli.spec import UqError
from uq_cli.store.files.file import File, from_memory

_INPUTS_KEY = re.compile(r"(\w+[_/])?x(_\w+)?", re.IGNORECASE)


class ArraySets:
    """Gives each set a name such as <data>, which then stands where a file's path would."""

    def __init__(self, *taken: str) -> None:
        self._sets: dict[str, File] = {}
        self._taken = set(taken)

    def add(self, data: Any, stem: str) -> str:
        """The name of one set: x, (x, y), or a dict like a file's. A name stays as it is."""
        if _is_name(data):
            return str(os.fspath(data))
        if isinstance(data, tuple):
            if len(data) != 2:
                raise UqError(
                    f"{stem}: it is a tuple of {len(data)}. Give (x, y), or a list of sets."
                )
            data = {"x": data[0], "y": data[1]}
        numbered = (f"<{stem}_{number}>" for number in itertools.count(2))
        name = next(n for n in itertools.chain([f"<{stem}>"], numbered) if n not in self._taken)
        self._taken.add(name)
        self._sets[name] = from_memory(data if isinstance(data, Mapping) else {"x": data}, name)
        return name

    def add_all(self, sets: Any, stem: str) -> list[str]:
        """The names of one set, a list of sets, or a dict of arrays by name (one without `x`)."""
        if isinstance(sets, Mapping) and not any(_INPUTS_KEY.fullmatch(str(k)) for k in sets):
            if named := [key for key, data in sets.items() if _is_name(data)]:
                raise UqError(f"{named[0]}: only arrays can be in a dict. Give names in a list.")
            return [self.add(data, key) for key, data in sets.items()]
        is_pair = isinstance(sets, tuple) and not all(map(_is_name, sets))
        if isinstance(sets, list | tuple | Set | Iterator) and not is_pair:
            return [self.add(data, stem) for data in sets]
        return [self.add(sets, stem)]

    def open(self, name: str) -> File:
        if name not in self._sets:
            raise UqError(
                f"{name}: the run had this set as arrays, and has no copy. Pass it again."
            )
        return self._sets[name]


def _is_name(data: object) -> bool:
    return isinstance(data, str | os.PathLike)
