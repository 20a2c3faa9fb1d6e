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
from uq_cli.spec import SAVED, Header, UqError, warn
from uq_cli.store import budget
from uq_cli.store.assembly import open_source, reopener
from uq_cli.store.formats.container import LONE, Container, Memory
from uq_cli.store.formats.opening import Opener, as_table
from uq_cli.store.layout.names import has_other_role
from uq_cli.store.locate import STDIN, STDIN_TWICE, NotFoundError, locate
from uq_cli.store.reading import Expected, Reading
from uq_cli.store.scratch import Scratch
from uq_cli.store.source import Source
from uq_cli.text import canonical, count, listed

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
        self._opener = Opener(resources)
        self._named = {n: self._split(n) for outputs in sets for n in names_in(outputs)}
        names = [self._named[name][0] for outputs in sets for name in names_in(outputs)]
        labels, file, key = options.read.labels, None, None
        no_labels = isinstance(labels, str) and canonical(labels) == "none"
        if isinstance(labels, str | os.PathLike) and not no_labels:
            file, key = self._split_labels(os.fspath(labels))
        names += [file] if file else []
        if names.count(STDIN) > 1:
            raise UqError(STDIN_TWICE)
        self._found = locate(names, options.read.dir) if names else {}
        memory = options.read.memory
        # Arrays that the caller holds in memory need no disk.
        scratch = Scratch(budget.for_scratch(memory) if names else math.inf)
        label_files: Sequence[Path | Container] = self._found[file] if file else []
        if not isinstance(labels, str | os.PathLike | None):
            arrays = labels if isinstance(labels, Mapping) else {"labels": labels}
            label_files = [as_table(labels, "labels", scratch) or Memory(arrays, "labels")]
        self._no_labels = no_labels
        self._reading = Reading(
            options.read,
            scratch,
            budget.for_read_ahead(memory),
            label_files=tuple(label_files),
            labels_key=key,
            own_labels=not (no_labels or label_files),
            multilabel=options.read.multilabel,
        )

    @property
    def paths(self) -> list[Path]:
        """Every input, for `check_output`. Copies are included, since they may hold links."""
        paths = [path for paths in self._found.values() for path in paths]
        others = [*map(self._opener.plain_file, paths), self._options.class_names_file]
        return list(dict.fromkeys(filter(None, paths + others)))

    def _exists(self, name: str, *, tables: bool = True) -> bool:
        try:
            return bool(locate([name], self._options.dir, tables=tables))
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
        is_path = _SUFFIX.search(name) or (os.sep in name and self._exists(name))
        if key or is_path or self._exists(name, tables=False):
            return file, key
        return None, name.removeprefix(":")

    def open(
        self,
        outputs: Outputs,
        name: str = "array",
        *,
        ood_of: Header | None = None,
        labelled: bool = False,
        reference: bool = False,
        like: Source | None = None,
        classes: Sequence[str] | None = None,
        kind: str | None = None,
        score: str | None = None,
        multilabel: bool = False,
    ) -> Source:
        """`name` is what messages call outputs that are in memory.

        An OOD set (`ood_of` is the ID set's header) has labels only if it is `labelled` or shifted.
        It and a `reference` set take them from their own file. The set is read as `like` was, or as
        a policy's `classes`, `kind`, `score` and `multilabel` say.
        """
        reading, key = self._reading, self._options.key
        if header := ood_of or (like and like.header):
            kind, score, multilabel = header.kind, header.default_score, header.is_multilabel
        classes = like.output_names if like else classes
        expected = Expected(kind, tuple(classes) if classes else None, score)
        reading = replace(reading, expected=expected, multilabel=reading.multilabel or multilabel)
        if ood_of or reference:
            reading = replace(
                reading,
                options=replace(reading.options, ood_where=None) if ood_of else reading.options,
                label_files=(),
                labels_key=None if reading.label_files else reading.labels_key,
                own_labels=not self._no_labels,
                id_header=ood_of,
                is_labelled=labelled,
                is_secondary=True,
            )
        if named := [self._named[each] for each in names_in(outputs)]:
            files = [(path, own or key) for file, own in named for path in self._found[file]]
            reopen = None if STDIN in self._found else reopener(files, reading)
            source = open_source(files, reading, self._opener, reopen)
        else:
            container: Container | None = as_table(outputs, name, reading.scratch)
            if container is None and not isinstance(outputs, Mapping):
                key = key or self._options.kind or "logits"
                outputs = {key: outputs}
            source = open_source([(container or Memory(outputs, name), key)], reading, self._opener)
        for note in dict.fromkeys([*_guesses(source), *source.notes]):
            self._monitor.note(f"{source.parts[0].name}: {note}")
        if not named and (source.parts[0].axes, source.parts[0].axes_from) == ("n", "its shape"):
            warn(
                f"{name}: a 1-D array is read as a binary model's outputs, one per sample. "
                "axes='n' says so; for one sample's classes, add an axis in front."
            )
        return source

    def split(
        self, outputs: Outputs, name: str = "array", *, classes: Sequence[str] | None = None
    ) -> tuple[Source, Source | None]:
        """The ID set, and the OOD set that --ood-where takes out of it."""
        source, where = self.open(outputs, name, classes=classes), self._options.ood_where
        if where is None or source.is_ood is None:
            return source, None
        matched = sum(int(piece.sum()) for piece in source.is_ood.pieces())
        if matched in (0, source.header.samples):
            raise UqError(
                f"{source.name}: {'every' if matched else 'no'} row has '{where[1]}' in "
                f"'{where[0]}'. Give --ood-where a value that only the OOD rows have."
            )
        return source.side(is_ood=False), source.side(is_ood=True)


def _guesses(source: Source) -> Iterator[str]:
    """What the first file's names did not settle. The other files must agree with it."""
    part = source.parts[0]
    array, kind = part.array, source.header.kind
    if source.is_log:
        return
    what = "its array" if array.key == LONE else f"'{array.key}'"
    what = f"columns {what}" if (array.columns or [])[1:] else what
    if source.header.is_answers:
        for key, role, why in part.layout.assigned():
            if role not in (key, "labels", "ids") and not key.startswith(SAVED) and why[:2] != "--":
                yield f"took '{key}' as the {role} (--{role} changes that)"
    elif part.is_guessed:
        yield f"took {what} as {kind}, since {part.kind_from} (--kind changes that)"
    elif not array.chosen and array.key != LONE:
        yield f"took {what} as {kind} (--key and --kind change that)"
    if source.header.is_multilabel:
        yield f"took its outputs as {count(source.header.rows_per_sample, 'yes-or-no label')}"
    elif part.is_binary and not (part.classes.positive == "0" or part.classes.names):
        yield "took its one value per sample as class 1 of a binary model"
    if (labels := part.labels_from) and labels.key.rpartition("/")[2] not in ("labels", "label"):
        yield f"took '{labels.key}' as the labels (--labels changes that)"
    left = [name for name in source.unused if not has_other_role(name) and name not in source.kept]
    if left and (source.header.is_answers or not array.chosen):
        hint = "" if source.labels else " (--labels KEY takes one as the labels)"
        yield f"left out {listed(left, 6)}{hint}"
