"""Finds and opens everything that one call reads."""

import dataclasses
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeAlias

from uq_cli.options import Options
from uq_cli.spec import Header, UqError, warn
from uq_cli.store import budget
from uq_cli.store.assembly import assemble
from uq_cli.store.formats.container import Container
from uq_cli.store.formats.memory import Memory
from uq_cli.store.formats.opening import open_container
from uq_cli.store.layout.notes import taken
from uq_cli.store.locate import STDIN, NotFoundError, locate
from uq_cli.store.reading import Reading
from uq_cli.store.scratch import Scratch
from uq_cli.store.source import Source
from uq_cli.text import canonical

# A path, glob or bare name; a list of them, one a member; an array or tensor; or a mapping with
# the keys of a file.
Outputs: TypeAlias = Any


def names_in(outputs: Outputs) -> list[str]:
    """The file names that `outputs` consists of, or none if it is in memory."""
    items = outputs if isinstance(outputs, list | tuple) else [outputs]
    is_named = all(isinstance(item, str | os.PathLike) for item in items)
    return [os.fspath(item) for item in items] if is_named else []


# A file, and the key that was given for it.
_Place: TypeAlias = tuple[Path, str | None]


class Inputs:
    """Files stay open until `resources` closes."""

    def __init__(self, sets: Sequence[Outputs], given: Options, resources: ExitStack) -> None:
        options = given.read
        self._resources, self._key, self._folder = resources, options.key, options.dir
        self._monitor = given.monitor
        self._labels, labels_key = options.labels, None
        self._named = {n: self._split(n) for outputs in sets for n in names_in(outputs)}
        names = [self._named[name][0] for outputs in sets for name in names_in(outputs)]
        skip_labels = isinstance(self._labels, str) and canonical(self._labels) == "none"
        if skip_labels:
            self._labels = None
        elif isinstance(self._labels, str | os.PathLike):
            self._labels, labels_key = self._split_labels(os.fspath(self._labels))
            names += [self._labels] if self._labels else []
        self._reading = Reading(
            axes=options.axes,
            kind=options.kind,
            prior=options.prior,
            join=options.join,
            class_names=options.class_names,
            labels_key=labels_key,
            skip_labels=skip_labels,
            first_label=options.first_label,
            ignore_label=options.ignore_label,
            memory=options.memory,
        )
        if names.count(STDIN) > 1:
            raise UqError("stdin: '-' is given twice, but can be read only once. Name a file.")
        self._found = locate(names, self._folder) if names else {}
        self.paths = [path for paths in self._found.values() for path in paths]
        # Arrays that the caller holds in memory need no disk.
        room = budget.for_scratch(self._reading.memory)
        self._scratch = Scratch(room if names else math.inf)

    def _exists(self, name: str) -> bool:
        try:
            return bool(locate([name], self._folder))
        except NotFoundError:
            return False

    def _split(self, name: str) -> tuple[str, str | None]:
        """FILE:KEY, unless a file has the whole name. C: is a drive."""
        file, colon, key = name.rpartition(":")
        is_drive = os.name == "nt" and len(file) == 1
        return (
            (file, key)
            if colon and file and not is_drive and not self._exists(name)
            else (name, None)
        )

    def _split_labels(self, name: str) -> tuple[str | None, str | None]:
        """The file, and the key. A name that is no file's is a key beside the outputs."""
        file, key = self._split(name)
        has_suffix = re.search(r"\.(np[yz]|h5|hdf5|pth?|[ct]sv|txt|gz|zarr|safetensors)$", name)
        if key or has_suffix or self._exists(name):
            return file, key
        return None, name.removeprefix(":")

    def files(self, outputs: Outputs) -> list[Path]:
        return [path for path, _ in self._places(outputs)]

    def _places(self, outputs: Outputs) -> list[_Place]:
        named = [self._named[name] for name in names_in(outputs)]
        return [(path, key or self._key) for file, key in named for path in self._found[file]]

    def open(
        self, outputs: Outputs, name: str = "array", *, ood_of: Header | None = None
    ) -> Source:
        """`name` is what messages call outputs that are in memory."""
        reading, labels = self._reading, self._labels
        if ood_of:
            reading, labels = dataclasses.replace(reading, skip_labels=True, like=ood_of), None
        if isinstance(labels, str):
            labels = _Files(self._found[labels])
        places = self._places(outputs)
        held = None if places else self._in_memory(outputs, name)
        source = _open(places, labels, reading, self._resources, self._scratch, held)
        if places and STDIN not in self._found:
            places = [(path.absolute(), key) for path, key in places]
            if isinstance(labels, _Files):
                labels = _Files(path.absolute() for path in labels)
            source.reopen = partial(
                _open, places, labels, dataclasses.replace(reading, checked=True)
            )
        for note in taken(source):
            self._monitor.note(note)
        if held and (source.parts[0].axes, source.parts[0].axes_from) == ("n", "its shape"):
            warn(
                f"{name}: a 1-D array is read as a binary model's outputs, one a sample. "
                "axes='n' says so; for one sample's classes, add an axis in front."
            )
        return source

    def _in_memory(self, outputs: Outputs, name: str) -> tuple[Container, str | None]:
        if isinstance(outputs, Mapping):
            return Memory(outputs, name), self._key
        key = self._key or canonical(self._reading.kind or "logits")
        return Memory({key: outputs}, name), key


class _Files(list[Path]):
    """Labels that are in files, and not a list of labels."""


def _open(
    places: list[_Place],
    labels: Any,
    reading: Reading,
    resources: ExitStack,
    scratch: Scratch | None = None,
    held: tuple[Container, str | None] | None = None,
) -> Source:
    scratch = scratch or Scratch(budget.for_scratch(reading.memory))

    @cache  # However many keys are taken from a file.
    def opened(path: Path) -> Container:
        return open_container(path, resources, scratch, verify=not reading.checked)

    label_files: Iterable[Container] = []
    if labels is not None:
        is_files = isinstance(labels, _Files)
        label_files = map(opened, labels) if is_files else [Memory({"labels": labels}, "labels")]
    files = [held] if held else ((opened(path), key) for path, key in places)
    return assemble(files, label_files, reading, scratch)
