"""A set of model outputs, from one file or several, as a stream of blocks."""

import hashlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import TypeAlias

import numpy as np

from uq_cli.backend import Array, HostArray, namespace, widened
from uq_cli.spec import OWN, UqError, warn
from uq_cli.store import budget
from uq_cli.store.column import Column, OwnScore
from uq_cli.store.formats.container import Container
from uq_cli.store.formats.opening import Opener
from uq_cli.store.layout.columns import find_ids, find_labels, read_ids
from uq_cli.store.layout.keys import find_outputs, with_distinct_names
from uq_cli.store.layout.labels import read_labels, signs_as_classes
from uq_cli.store.part import Part
from uq_cli.store.reading import NamedArray, OutputArray, Reading
from uq_cli.store.shards import Shards
from uq_cli.store.verify.agreement import check_agree, first_difference
from uq_cli.store.verify.checks import check_limits
from uq_cli.store.verify.doubts import warn_of_doubts
from uq_cli.text import listed

_BLOCK = 1 << 20
_ADVICE = (
    "Files given together are models' outputs for the same samples in the same order. "
    "For parts of one set give --join samples, and score other sets one at a time."
)

# A file, or arrays in memory, and the key that the user gave for it.
Input: TypeAlias = tuple[Path | Container, str | None]
Reopen: TypeAlias = Callable[[ExitStack], "Source"]


@dataclass(frozen=True)
class Block:
    group: int
    samples: slice
    rows: slice  # Differs from `samples` when each has tokens or pixels.
    values: Array  # (rows, members, classes), not yet checked: see `Source.check`.


def open_source(
    inputs: Sequence[Input], reading: Reading, opener: Opener, reopen: Reopen | None = None
) -> "Source":
    """Open and check one set. Shards are closed at once, since they may outnumber file handles."""
    sharded = reading.options.join == "samples"
    opened = cache(
        partial(
            opener.open,
            scratch=reading.scratch,
            verify=not reading.checked,
            options=reading.options,
        )
    )
    outputs: list[OutputArray] = []
    for file, key in inputs:
        outputs += find_outputs(container := opened(file), key, reading)
        if sharded:
            container.close()
    labels: list[NamedArray] = []
    for container in map(opened, reading.label_files):
        labels += filter(None, [find_labels(container, reading.labels_key, None)])
        container.close()
    if labels[1:] and not sharded:
        raise UqError(f"{labels[1].container.name}: --labels matches several files. Give it one.")
    if not sharded:
        reading = replace(reading, read_ahead=reading.read_ahead // len(outputs))
    hint = labels[0] if labels and (not sharded or len(labels) == len(outputs)) else None
    parts: list[Part] = []
    for array in with_distinct_names(outputs):
        parts.append(Part(array, reading, hint, parts[0].axes if sharded and parts else ""))
        if sharded:
            parts[-1].release()
    source = Source(parts, labels, reading, reopen)
    if not reading.checked:
        warn_of_doubts(source)
    return source


def reopener(files: Sequence[tuple[Path, str | None]], reading: Reading) -> Reopen:
    """A function that opens the same set in another process, whatever its current folder."""
    labels = tuple(f.absolute() if isinstance(f, Path) else f for f in reading.label_files)
    reading = replace(reading, label_files=labels, checked=True)
    return partial(_reopen, [(path.absolute(), key) for path, key in files], reading)


def _reopen(inputs: Sequence[Input], reading: Reading, resources: ExitStack) -> "Source":
    return open_source(inputs, reading, Opener(resources))


class Source:
    """Several parts are the members of one ensemble, the groups of a Dirichlet, or shards.

    `labels` are the arrays that --labels named, if they are in other files.
    """

    def __init__(
        self, parts: list[Part], labels: list[NamedArray], reading: Reading, reopen: Reopen | None
    ) -> None:
        self.parts, self._reading = parts, reading
        self.reopen = reopen  # None for arrays and stdin, which no other process can read.
        self.memory = reading.options.memory  # The budget of the whole run, in bytes.
        self.name = listed([part.name for part in parts], 4, quote="")
        self.is_sharded = reading.options.join == "samples" and len(parts) > 1
        members: list[Part | Shards] = [*parts]
        if self.is_sharded:
            members = [Shards(parts, self.name, reading.scratch)]
        first = members[0].header
        same = ("kind", "samples", "classes", "inner", "prior" if first.is_dirichlet else "groups")
        for member in members[1:]:
            check_agree(members[0], member, same, _ADVICE)
        # For each group: the files that hold its members, and the group's index in each.
        if first.is_dirichlet:
            self.groups = [[(m, g)] for m in members for g in range(m.header.groups)]
            grouped = first.grouped or len(self.groups) > 1
            self.header = replace(first, groups=len(self.groups), grouped=grouped)
        else:
            self.groups = [[(m, g) for m in members] for g in range(first.groups)]
            self.header = replace(first, members=sum(m.header.members for m in members))
        check_limits(self.name, self.header, parts[0].array.stored.dtype.itemsize)
        self.dtype = np.result_type(*{part.dtype for part in parts})  # Holds every block's values.
        self.seekable = all(member.seekable for member in members)
        self.stride = members[0].stride  # Blocks are quickest if they start at its multiples.

        columns = {}
        for name in dict.fromkeys(name for member in members for name in member.columns):
            having = [member for member in members if name in member.columns]
            if not name.startswith(OWN):
                columns[name] = _agreed(having, name).columns[name]
            elif (score := self._own_score(name, having, len(members))) is not None:
                columns[name] = score
        named = [member for member in members if member.class_names is not None]
        self.class_names = _agreed(named, "class_names").class_names if named else None
        named = [member for member in members if member.set_name is not None]
        self.set_name = _agreed(named, "set_name").set_name if named else None
        self.labels_from = next(filter(None, [*labels, *(p.labels_from for p in parts)]), None)
        if labels:
            read = read_labels(labels, self.header, self.class_names, reading)
            columns["labels"], self.class_names = read
        if len(labels) == 1 and "ids" in columns:
            self._check_ids(columns["ids"], labels[0].container)
        if self.labels_from and self.header.classes == 2:
            columns["labels"] = signs_as_classes(columns["labels"], self.labels_from, reading)

        # labels, ids, mask (False for padding) and scores/NAME. They may be on disk: take slices.
        self.columns: Mapping[str, Column] = self._with_padding(columns)
        self.labels, self.ids, self.mask = map(self.columns.get, ("labels", "ids", "mask"))
        self.own_scores = {
            name.removeprefix(OWN): OwnScore(column, self.header.rows)
            for name, column in columns.items()
            if name.startswith(OWN)
        }

    def blocks(self, rows: int, *, resident: bool = False) -> Iterator[Block]:
        """Blocks of about `rows` rows, group after group. `resident` keeps tensors on device."""
        step = max(1, rows // self.header.rows_per_sample)
        for group in range(self.header.groups):
            for start in range(0, self.header.samples, step):
                yield self.block(group, start, start + step, resident=resident)

    def block(self, group: int, start: int, stop: int, *, resident: bool = False) -> Block:
        """Those samples. Unless the source is `seekable`, the first call may read all of it."""
        header, stop = self.header, min(stop, self.header.samples)
        pieces = [part.read(g, start, stop, resident=resident) for part, g in self.groups[group]]
        values = pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=1)
        if self.is_sharded:  # Shards may differ in type, and a row's hash depends on its type.
            values = values.astype(self.dtype, copy=False)
        span = slice(start * header.rows_per_sample, stop * header.rows_per_sample)
        if self.mask is not None and not (kept := self.mask[span]).all():
            xp = namespace(values)
            kept = xp.asarray(kept[:, None, None], device=values.device)
            values = xp.where(kept, values, header.traits.uniform(header.classes))
        return Block(group, slice(start, stop), span, values)

    def check(self, values: Array, group: int, first: int) -> None:
        """Refuse bad values, which start at row `first` of `group`. Any thread may call this."""
        members, start = self.groups[group], 0
        for part, index in members:
            stop = start + part.header.members if members[1:] else values.shape[1]
            part.check(values[:, start:stop], index, first)
            start = stop

    def checked_blocks(self) -> Iterator[Block]:
        """One pass over the values, for a caller that does not score them."""
        values = min(_BLOCK, budget.values_per_check(self.memory))
        for block in self.blocks(values // (self.header.members * self.header.classes)):
            self.check(widened(block.values), block.group, block.rows.start)
            yield block

    def checked_values(self) -> Iterator[HostArray]:
        return (widened(block.values) for block in self.checked_blocks())

    def digest(self, running: "hashlib._Hash") -> str:
        """A short hash of the data. `running` has hashed every row's fingerprint."""
        running, scores = running.copy(), sorted(self.own_scores)
        running.update(repr((str(self.header), scores)).encode())
        for column in filter(None, [self.labels, *(self.columns[OWN + name] for name in scores)]):
            for piece in column.pieces():
                running.update(piece.tobytes())
        return running.hexdigest()[:8]

    def _own_score(self, name: str, having: list[Part | Shards], members: int) -> Column | None:
        found = [member.columns[name] for member in having]
        if not self.header.is_dirichlet:
            if not any(first_difference(found[0], other) for other in found[1:]):
                return found[0]
            why = "it differs between members. Save one value per sample for the whole ensemble"
        elif len(found) == members:
            return Column(self._reading.scratch, (p for column in found for p in column.pieces()))
        else:
            why = "only some files have it"
        warn(f"{self.name}: '{name}' is left out, since {why}.")
        return None

    def _check_ids(self, ids: Column, labels_file: Container) -> None:
        theirs = find_ids(labels_file, None)
        if theirs and (where := first_difference(ids, read_ids(theirs, len(ids), self._reading))):
            raise UqError(
                f"{self.name} and {labels_file.name} differ in their ids {where}. "
                "Labels are paired with outputs by row, so sort both alike."
            )

    def _with_padding(self, columns: dict[str, Column]) -> dict[str, Column]:
        """An unlabelled token or pixel is padding, and padding has no label."""
        labels, mask, scratch = columns.get("labels"), columns.get("mask"), self._reading.scratch
        if labels and self.header.inner and any((piece < 0).any() for piece in labels.pieces()):
            kept = (piece >= 0 for piece in labels.pieces())
            mask = Column(scratch, map(np.logical_and, kept, mask.pieces()) if mask else kept)
        if not (labels and mask):
            return columns
        padded = map(np.where, mask.pieces(), labels.pieces(), itertools.repeat(-1))
        return columns | {"labels": Column(scratch, padded), "mask": mask}


def _agreed(members: list[Part | Shards], field: str) -> Part | Shards:
    """The first member, once the others are found to have the same `field`."""
    for member in members[1:]:
        check_agree(members[0], member, [field], _ADVICE)
    return members[0]
