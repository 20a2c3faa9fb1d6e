"""Finds and opens everything that one call reads, and says what had to be guessed."""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from uq_cli.options import Options
from uq_cli.spec import Header, UqError, warn
from uq_cli.store import budget
from uq_cli.store.formats.container import LONE, Container, Memory
from uq_cli.store.formats.opening import Opener
from uq_cli.store.layout.names import has_other_role
from uq_cli.store.locate import STDIN, NotFoundError, locate
from uq_cli.store.reading import Reading
from uq_cli.store.scratch import Scratch
from uq_cli.store.source import Source, open_source, reopener
from uq_cli.text import canonical, listed

# A path, glob or bare name; a list of them, one per member; an array or tensor; or a mapping with
# the keys of a file.
Outputs: TypeAlias = Any


def names_in(outputs: Outputs) -> list[str]:
    """The file names that `outputs` consists of, or none if it is in memory."""
    items = outputs if isinstance(outputs, list | tuple) else [outputs]
    is_named = all(isinstance(item, str | os.PathLike) for item in items)
    return [os.fspath(item) for item in items] if is_named else []


class Inputs:
    """Files stay open until `resources` closes."""

    def __init__(self, sets: Sequence[Outputs], options: Options, resources: ExitStack) -> None:
        self._options, self._monitor = options.read, options.monitor
        self._opener = Opener(resources)
        self._named = {n: self._split(n) for outputs in sets for n in names_in(outputs)}
        names = [self._named[name][0] for outputs in sets for name in names_in(outputs)]
        labels, file, key = options.read.labels, None, None
        label_files: Sequence[Path | Container] = []
        no_labels = isinstance(labels, str) and canonical(labels) == "none"
        if not isinstance(labels, str | os.PathLike | None):
            label_files = [Memory({"labels": labels}, "labels")]
        elif labels is not None and not no_labels:
            file, key = self._split_labels(os.fspath(labels))
        names += [file] if file else []
        if names.count(STDIN) > 1:
            raise UqError("stdin: '-' is given twice, but can be read only once. Name a file.")
        self._found = locate(names, options.read.dir) if names else {}
        label_files = self._found[file] if file else label_files
        memory = options.read.memory
        # Arrays that the caller holds in memory need no disk.
        scratch = Scratch(budget.for_scratch(memory) if names else math.inf)
        self._reading = Reading(
            options.read,
            scratch,
            budget.for_read_ahead(memory),
            label_files=tuple(label_files),
            labels_key=key,
            own_labels=not (no_labels or label_files),
        )

    @property
    def paths(self) -> list[Path]:
        """Every input, for `check_output`. Copies are included, since they may hold links."""
        paths = [path for paths in self._found.values() for path in paths]
        others = [*map(self._opener.plain_file, paths), self._options.class_names_file]
        return list(dict.fromkeys(filter(None, paths + others)))

    def _exists(self, name: str) -> bool:
        try:
            return bool(locate([name], self._options.dir))
        except NotFoundError:
            return False

    def _split(self, name: str) -> tuple[str, str | None]:
        """FILE:KEY, unless a file has the whole name. C: is a drive."""
        file, _, key = name.rpartition(":")
        is_drive = os.name == "nt" and len(file) == 1
        return (name, None) if not file or is_drive or self._exists(name) else (file, key)

    def _split_labels(self, name: str) -> tuple[str | None, str | None]:
        """The file and the key. A name that matches no file is a key in the outputs' own file."""
        file, key = self._split(name)
        has_suffix = re.search(r"\.(np[yz]|h5|hdf5|pth?|[ct]sv|txt|gz|zarr|safetensors)$", name)
        if key or has_suffix or self._exists(name):
            return file, key
        return None, name.removeprefix(":")

    def open(
        self, outputs: Outputs, name: str = "array", *, ood_of: Header | None = None
    ) -> Source:
        """`name` is what messages call outputs that are in memory."""
        reading, key = self._reading, self._options.key
        if ood_of:
            reading = replace(reading, label_files=(), own_labels=False, id_header=ood_of)
        if named := [self._named[each] for each in names_in(outputs)]:
            files = [(path, own or key) for file, own in named for path in self._found[file]]
            reopen = None if STDIN in self._found else reopener(files, reading)
            source = open_source(files, reading, self._opener, reopen)
        else:
            if not isinstance(outputs, Mapping):
                key = key or self._options.kind or "logits"
                outputs = {key: outputs}
            source = open_source([(Memory(outputs, name), key)], reading, self._opener)
        for note in _guesses(source):
            self._monitor.note(f"{source.parts[0].name}: {note}")
        if not named and (source.parts[0].axes, source.parts[0].axes_from) == ("n", "its shape"):
            warn(
                f"{name}: a 1-D array is read as a binary model's outputs, one per sample. "
                "axes='n' says so; for one sample's classes, add an axis in front."
            )
        return source


def _guesses(source: Source) -> Iterator[str]:
    """What the first file's names did not settle. The other files must agree with it."""
    part = source.parts[0]
    array, kind = part.array, source.header.kind
    what = "its array" if array.key == LONE else f"'{array.key}'"
    what = f"columns {what}" if (array.columns or [])[1:] else what
    if part.is_guessed:
        yield f"took {what} as {kind}, since {part.kind_from} (--kind changes that)"
    elif not array.chosen and array.key != LONE:
        yield f"took {what} as {kind} (--key and --kind change that)"
    if part.is_binary:
        yield "took its one value per sample as class 1 of a binary model"
    if (labels := part.labels_from) and labels.key.rpartition("/")[2] not in ("labels", "label"):
        yield f"took '{labels.key}' as the labels (--labels changes that)"
    left = [name for name in part.unused(source.labels_from) if not has_other_role(name)]
    if left and not array.chosen:
        hint = "" if source.labels else " (--labels KEY takes one as the labels)"
        yield f"left out {listed(left, 6)}{hint}"
