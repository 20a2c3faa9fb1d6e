"""Finds and opens everything that one call reads, and says what had to be guessed."""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from uq_cli import budget
from uq_cli.backend import is_tensor
from uq_cli.options import Options
from uq_cli.spec import SAVED, UqError
from uq_cli.store.files.file import LONE, File, from_memory
from uq_cli.store.files.locate import STDIN, STDIN_TWICE, exists, locate
from uq_cli.store.files.opening import Opener, as_table
from uq_cli.store.files.scratch import Scratch
from uq_cli.store.layout.guess import outputs_key
from uq_cli.store.layout.record import Reading
from uq_cli.store.names import has_other_role
from uq_cli.store.opening import open_source, reopener
from uq_cli.store.source.source import Source
from uq_cli.text import count, listed

# A path, glob or bare name; a list of them, one per member; an array or tensor; a data frame
# or an Arrow table; or a mapping with the keys of a file.
Outputs: TypeAlias = Any
_SUFFIX = re.compile(
    r"\.(np[yz]|h5|hdf5|pth?|[ct]sv|txt|gz|zarr|safetensors|parquet|pq|arrow|feather|jsonl?)$"
)


def names_in(outputs: Outputs) -> list[str]:
    """The file names that `outputs` consists of, or none if it is in memory."""
    items = outputs if isinstance(outputs, list | tuple) else [outputs]
    is_named = all(isinstance(item, str | os.PathLike) for item in items)
    return [os.fspath(item) for item in items] if is_named else []


class Inputs:
    """Files stay open until `resources` closes."""

    def __init__(self, sets: Sequence[Outputs], options: Options, resources: ExitStack) -> None:
        self._options, self._monitor = options.read, options.monitor
        self._named = {n: self._split(n) for outputs in sets for n in names_in(outputs)}
        names = [self._named[name][0] for outputs in sets for name in names_in(outputs)]
        labels, file, key = options.read.labels, None, None
        if isinstance(labels, str | os.PathLike) and not options.read.wants_no_labels:
            file, key = self._split_labels(os.fspath(labels))
        names += [file] if file else []
        if names.count(STDIN) > 1:
            raise UqError(STDIN_TWICE)
        self._found = locate(names, options.read.dir) if names else {}
        # Arrays that the caller holds in memory need no disk.
        scratch = Scratch(budget.for_scratch(options.read.memory) if names else math.inf)
        self._label_files: Sequence[Path | File] = self._found[file] if file else []
        if not isinstance(labels, str | os.PathLike | None):
            arrays = labels if isinstance(labels, Mapping) else {"labels": labels}
            self._label_files = [
                as_table(labels, "labels", scratch) or from_memory(arrays, "labels")
            ]
        self._opener, self._labels_key = Opener(resources, scratch), key

    @property
    def paths(self) -> list[Path]:
        """Every input, for `check_output`. Copies are included, since they may hold links."""
        paths = [path for paths in self._found.values() for path in paths]
        others = [*map(self._opener.plain_file, paths), self._options.class_names_file]
        others += [self._options.costs.file] if self._options.costs else []
        return list(dict.fromkeys(filter(None, paths + others)))

    def _split(self, name: str) -> tuple[str, str | None]:
        """FILE:KEY, unless a file has the whole name. C: is a drive."""
        file, _, key = name.rpartition(":")
        is_drive = os.name == "nt" and len(file) == 1
        return (
            (name, None) if not file or is_drive or exists(name, self._options.dir) else (file, key)
        )

    def _split_labels(self, name: str) -> tuple[str | None, str | None]:
        """The file and the key. A name that matches no file is a key in the outputs' file."""
        file, key = self._split(name)
        if key or _SUFFIX.search(name) or exists(name, self._options.dir):
            return file, key
        return None, name.removeprefix(":")

    def reading(self) -> Reading:
        """How the options alone say to read a set."""
        return Reading(
            self._options,
            self._opener.scratch,
            labels_key=self._labels_key,
            has_labels=not (self._options.wants_no_labels or self._label_files),
            multilabel=self._options.multilabel,
        )

    def reading_like(self, first: Source) -> Reading:
        """For a reference set, which is read as `first` was. Its labels are in its own file."""
        header = first.header
        return Reading(
            self._options,
            self._opener.scratch,
            labels_key=None if self._label_files else self._labels_key,
            has_labels=not self._options.wants_no_labels,
            kind=header.kind,
            classes=tuple(first.classes.names or ()),
            score=header.default_score,
            multilabel=self._options.multilabel or header.is_multilabel,
            decides_like=header,
            is_secondary=True,
            purpose="basis",
            sound_labels=first.labels,
        )

    def reading_for_ood(self, id: Source, *, is_labelled: bool) -> Reading:
        """An OOD set has labels only if it `is_labelled`, or is a shifted copy of the ID set."""
        options = self._options if is_labelled else replace(self._options, ood_where=None)
        how = replace(self.reading_like(id), options=options, purpose="report")
        return replace(how, id_header=id.header, is_labelled=is_labelled)

    def open(
        self, outputs: Outputs, how: Reading, name: str = "array", *, votes: bool = False
    ) -> Source:
        """`name` is what messages call outputs that are in memory.

        Labels that are votes are refused, unless the caller can use `votes`.
        """
        options, key, scratch = self._options, self._options.key, self._opener.scratch
        labels = [] if how.is_secondary else self._label_files
        if named := [self._named[each] for each in names_in(outputs)]:
            files = [(path, given or key) for file, given in named for path in self._found[file]]
            reopen = None if STDIN in self._found else reopener(files, labels, how)
            source = replace(open_source(files, labels, how, self._opener), reopen=reopen)
        else:
            is_array = isinstance(outputs, np.ndarray) or is_tensor(outputs)
            table = None if is_array else as_table(outputs, name, scratch)
            if table is None and not isinstance(outputs, Mapping):
                key = key or options.kind or "logits"
                outputs = {key: outputs}
            source = open_source(
                [(table or from_memory(outputs, name), key)], labels, how, self._opener
            )
        if source.votes is not None and not votes:
            raise UqError(
                f"{source.name}: its labels are votes, but this needs one class per row. Save "
                "such labels, or give --labels none to do without any."
            )
        layout = source.parts[0].layout
        for note in dict.fromkeys([*_guesses(source), *source.notes]):
            self._monitor.note(f"{source.parts[0].name}: {note}")
        is_unsettled = (layout.axes, layout.why["axes"]) == ("n", "its shape") and not layout.roles
        if is_unsettled and not (named or labels or how.kind):
            raise UqError(
                f"{name}: a 1-D array could be one sample's classes, or a binary model's samples. "
                "For the first add an axis in front, and for the second give axes='n'."
            )
        return source


def _guesses(source: Source) -> Iterator[str]:
    """What the first file's names did not settle. The other files must agree with it."""
    (_, file, layout), header, classes = source.parts[0], source.header, source.classes
    what = "its array" if layout.outputs == (LONE,) else f"'{outputs_key(layout)}'"
    what = f"columns {what}" if layout.outputs[1:] else what
    unnamed = {r: k for r, k in layout.roles.items() if not layout.why.get(r, "").startswith("--")}
    if header.is_answers:
        for role, key in unnamed.items():
            if role not in (key, "labels", "ids") and not key.startswith(SAVED):
                role = "uncertainty" if role.startswith(SAVED) else role
                yield f"took '{key}' as the {role} (--{role} changes that)"
    elif layout.why["kind"] not in ("--kind", "its name"):
        yield f"took {what} as {header.kind}, since {layout.why['kind']} (--kind changes that)"
    elif not layout.is_chosen and layout.outputs != (LONE,):
        yield f"took {what} as {header.kind} (--key and --kind change that)"
    if header.is_multilabel:
        yield f"took its outputs as {count(header.rows_per_sample, 'yes-or-no label')}"
    elif source.has_one_value and not (classes.positive == "0" or classes.names):
        yield "took its one value per sample as class 1 of a binary model"
    labels_name = unnamed.get("labels", "labels").rpartition("/")[2]
    if "labels" in source.coded and labels_name not in ("labels", "label"):
        yield f"took '{unnamed['labels']}' as the labels (--labels changes that)"
    if header.is_answers or not layout.is_chosen:
        left = [k for k in source.unused(file) if not has_other_role(k) and k not in source.kept]
        hint = " (--labels KEY takes one as the labels)" if source.labels is None else ""
        if left:
            yield f"left out {listed(left, 6)}{hint}"
