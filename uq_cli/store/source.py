"""A set of model outputs, from one file or several, as a stream of blocks."""

import copy
import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from uq_cli.backend import Array, HostArray, namespace, widened
from uq_cli.spec import SAVED, UqError
from uq_cli.store import budget
from uq_cli.store.column import PIECE, Column, OwnScore
from uq_cli.store.ensemble import Ensemble
from uq_cli.store.labelling import Labelling
from uq_cli.store.layout.label_files import LabelFile
from uq_cli.store.member import Features, Head, Member
from uq_cli.store.part import Part
from uq_cli.store.reading import Reading
from uq_cli.store.verify.checks import check_limits
from uq_cli.store.views import Samples

_BLOCK = 1 << 20
_PER_SAMPLE = ("ids", "is_ood", "label_order")  # The other columns have a value per row.

Reopen: TypeAlias = Callable[[ExitStack], "Source"]


@dataclass(frozen=True)
class Block:
    group: int
    samples: slice
    rows: slice  # Differs from `samples` when each has tokens or pixels.
    values: Array  # (rows, members, classes), not yet checked: see `Source.check`.


class Source:
    """Several parts are the members of one ensemble, its groups, or shards.

    Its columns may be on disk, so take slices of them.
    """

    def __init__(
        self, parts: list[Part], labels: list[LabelFile], reading: Reading, reopen: Reopen | None
    ) -> None:
        self.parts, self._reading, self.options = parts, reading, reading.options
        self.reopen = reopen  # None for arrays and stdin, which no other process can read.
        self.memory = reading.options.memory  # The budget of the whole run, in bytes.
        ensemble = Ensemble(parts, reading)
        self.name, self.join, self.groups = ensemble.name, ensemble.join, ensemble.groups
        self.is_sharded, self.set_name = self.join == "samples", ensemble.set_name
        check_limits(self.name, ensemble.header, parts[0].array.stored.dtype.itemsize)
        self.dtype = np.result_type(*{part.dtype for part in parts})  # Holds every block's values.
        self.seekable = all(member.seekable for member in ensemble.members)
        self.stride = ensemble.members[0].stride  # Blocks are quickest if they start at multiples.
        self.shift, container = parts[0].shift, parts[0].array.container
        self.is_log = container.is_log
        self.labels_advice = container.labels_advice

        labelling = Labelling(ensemble, labels, reading)
        self.header, self.labels_from = labelling.header, labelling.labels_from
        self._metadata = labelling.metadata
        names = None if labelling.names is None else np.array(labelling.names, str)
        self.output_names = labelling.names  # Of its classes, or of a multi-label model's labels.
        self.class_names = None if self.header.is_multilabel else names
        self.label_names = names if self.header.is_multilabel else None
        self.notes = [*ensemble.notes, *labelling.notes]  # For the user.
        if self.header.is_answers and parts[0].labels_from and "labels" not in labelling.columns:
            self.labels_advice = (
                f"{self.name}: it has labels and scores, but no predictions to judge. Name them "
                "with --prediction, or with --key the column of a binary model's outputs."
            )
        self._picked: Samples | None = None  # For a part of a set: the view that picks its rows.
        self._set_columns(labelling.columns)
        self.kept = self._kept()

    def _set_columns(self, columns: Mapping[str, Column]) -> None:
        self.columns = columns
        self.labels, self.ids, self.mask = map(columns.get, ("labels", "ids", "mask"))
        self.prediction, self.failed = columns.get("prediction"), columns.get("failed")
        self.confidence = columns.get("confidence")
        self.is_ood, self.label_order = columns.get("is_ood"), columns.get("label_order")
        self.saved_scores = {
            name.removeprefix(SAVED): OwnScore(column, self.header.rows)
            for name, column in columns.items()
            if name.startswith(SAVED)
        }

    def _kept(self) -> Mapping[str, Column]:
        keep = () if self._reading.is_secondary else self._reading.options.keep
        return {name: self.metadata(name) for name in keep}

    def metadata(self, name: str) -> Column:
        """Any key or column of its files, with one value per sample."""
        if (found := self._metadata(name)) is None:
            raise self.parts[0].layout.contents.missing(name, "Check the name.")
        return self._picked.picked(found) if self._picked else found

    @cached_property
    def unused(self) -> list[str]:
        """The keys or columns of its first file that have no role."""
        container = self.parts[0].array.container
        arrays = [*(part.array for part in self.parts), self.labels_from]
        used = {key for a in arrays if a and a.container is container for key in a.keys}
        return [key for key in self.parts[0].layout.metadata(self.header.kind) if key not in used]

    @cached_property
    def features(self) -> Features | None:
        members = dict.fromkeys(member for group in self.groups for member, _ in group)
        held = {member: found for member in members if (found := member.features())}
        if len(held) < len(members):
            return None
        if len(widths := {found.width for found in held.values()}) > 1:
            raise UqError(
                f"{self.name}: the features differ in width ({min(widths)} and {max(widths)}). "
                "Score these models one at a time."
            )
        is_shared = len(self.groups[0]) == 1 and all(f.members == 1 for f in held.values())

        def read(group: int, start: int, stop: int) -> HostArray:
            pieces = []
            for member, index in self.groups[group]:
                values = held[member].read(index, start, min(stop, self.header.samples))
                each = 1 if is_shared else member.header.members
                pieces.append(np.broadcast_to(values, (len(values), each, values.shape[2])))
            return np.concatenate(pieces, axis=1)

        return Features(widths.pop(), 1 if is_shared else self.header.members, read)

    def head(self, group: int) -> Head | None:
        """The last layer of each member, if every file has it."""
        found = [member.head(index) for member, index in self.groups[group]]
        if len(heads := list(filter(None, found))) < len(found):
            return None
        return np.concatenate([h[0] for h in heads]), np.concatenate([h[1] for h in heads])

    def side(self, *, is_ood: bool) -> "Source":
        """The samples that --ood-where matches, or the others."""
        assert self.is_ood is not None
        marks, scratch = self.is_ood, self._reading.scratch
        starts = range(0, len(marks), PIECE)
        rows = Column(scratch, (s + np.flatnonzero(marks[s : s + PIECE] == is_ood) for s in starts))
        views: dict[Member, Samples] = {
            member: Samples(member, rows, scratch) for group in self.groups for member, _ in group
        }
        part = copy.copy(self)
        vars(part).pop("features", None)
        part.groups = [[(views[member], index) for member, index in group] for group in self.groups]
        part.header, part.stride = replace(self.header, samples=len(rows)), 1
        part._picked = view = next(iter(views.values()))
        part.reopen = self.reopen and partial(_reopen_side, self.reopen, is_ood)
        dropped = ("is_ood", "labels", "label_order") if is_ood else ("is_ood",)
        part._set_columns(
            {
                name: view.picked(column, 1 if name in _PER_SAMPLE else self.header.rows_per_sample)
                for name, column in self.columns.items()
                if name not in dropped
            }
        )
        part.kept = part._kept()
        if is_ood and (where := self._reading.options.ood_where):
            is_word = any(map(str.isalpha, where[1])) and where[1].lower() not in ("true", "false")
            part.set_name = where[1] if is_word else "=".join(where)
            part.name, part.labels_from = f"{self.name} ({'='.join(where)})", None
        return part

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
        for block in self.blocks(values // max(1, self.header.members * self.header.classes)):
            self.check(widened(block.values), block.group, block.rows.start)
            yield block

    def checked_values(self) -> Iterator[HostArray]:
        return (widened(block.values) for block in self.checked_blocks())

    def digest(self, running: "hashlib._Hash") -> str:
        """A short hash of the data. `running` has hashed every row's fingerprint."""
        running, scores = running.copy(), sorted(self.saved_scores)
        running.update(repr((str(self.header), scores)).encode())
        columns = [self.labels, *(self.columns[SAVED + name] for name in scores)]
        for column in filter(None, [*columns, self.prediction, self.failed]):
            for piece in column.pieces():
                running.update(piece.tobytes())
        return running.hexdigest()[:8]


def _reopen_side(reopen: Reopen, is_ood: bool, resources: ExitStack) -> Source:
    return reopen(resources).side(is_ood=is_ood)
