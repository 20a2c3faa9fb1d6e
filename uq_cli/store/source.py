"""A set of model outputs, from one file or from one file a member, as a stream of blocks."""

import dataclasses
import hashlib
import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from uq_cli.backend import Array, HostArray, namespace, to_host, widened
from uq_cli.spec import MIXTURE, UqError, warn
from uq_cli.store.column import Column, OwnScore
from uq_cli.store.formats.memory import Memory
from uq_cli.store.part import Part
from uq_cli.store.reading import Reading
from uq_cli.store.scratch import Scratch
from uq_cli.store.shards import Shards
from uq_cli.store.verify import doubts
from uq_cli.store.verify.limits import check_limits

_BLOCK = 1 << 20
# How much is searched for signs that the outputs were saved wrongly, and in how many places.
_ROWS_TRIED = 2048
_VALUES_TRIED = 1 << 21
_VALUES_TRIED_IN_MEMORY = 1 << 16  # A caller may be in a loop over batches.
_PLACES_TRIED = 8
_ADVICE = (
    "Files given together are models' outputs for the same samples in the same order. "
    "For parts of one set give --join samples, and score other sets one at a time."
)


@dataclass(frozen=True)
class Block:
    group: int
    samples: slice
    rows: slice  # Differs from `samples` when each has tokens or pixels.
    values: Array  # (rows, members, classes), for `Source.check` to check


class Source:
    """Several files are the members of one ensemble. For Dirichlets they are its groups."""

    def __init__(self, parts: list[Part], reading: Reading, scratch: Scratch) -> None:
        self.parts, self._scratch = parts, scratch
        self.memory = reading.memory  # The budget of the whole run, in bytes.
        # Opens the same files in another process. None for arrays and stdin.
        self.reopen: Callable[[ExitStack], Source] | None = None
        names = [part.name for part in parts]
        self.name = ", ".join(names if len(names) <= 4 else [names[0], "...", names[-1]])
        self.is_sharded = reading.join == "samples" and len(parts) > 1
        self._members: list[Part | Shards] = [*parts]
        if self.is_sharded:
            self._members = [Shards(parts, self.name, scratch)]
        first, members = self._members[0], self._members
        self.seekable = all(member.seekable for member in members)
        self.stride = first.stride  # A worker's blocks best start at multiples of so many samples.
        stacked = "groups" if first.header.is_dirichlet else "members"
        for member in members[1:]:
            _check_alike(first, member)
        total: dict[str, Any] = {stacked: sum(getattr(m.header, stacked) for m in members)}
        self.header = dataclasses.replace(first.header, **total)
        if self.header.groups > 1:
            self.header = dataclasses.replace(self.header, grouped=True)
        self.dtype = np.result_type(*{part.dtype for part in parts})  # Holds every block's values.
        check_limits(self.name, self.header, parts[0].found.stored.dtype.itemsize)

        # These, and the own scores, may stay on disk: take `len` or a slice, and nothing else.
        self.labels: Column | None = self._common("labels", "labels")
        self.mask: Column | None = self._common("mask", "mask")  # False for padding.
        self.ids: Column | None = self._common("ids", "ids")
        self.labels_from = next((part.labels_from for part in parts if part.labels_from), None)
        self.class_names: HostArray | None = self._common("class_names", "class_names")
        self.set_name: str | None = self._common("set_name", "set")
        self.own_scores = self._own_scores()

    def finish(self, *, look: bool) -> None:
        """Once the labels are known. `look` gives the warnings that the values call for."""
        labels, mask = self.labels, self.mask
        if labels and self.header.inner and any((piece < 0).any() for piece in labels.pieces()):
            kept = (piece >= 0 for piece in labels.pieces())
            mask = Column(self._scratch, map(np.logical_and, kept, mask.pieces()) if mask else kept)
        if labels and mask:
            padded = map(np.where, mask.pieces(), labels.pieces(), itertools.repeat(-1))
            labels = Column(self._scratch, padded)
        self.labels, self.mask = labels, mask
        if look:
            with np.errstate(all="ignore"):
                self._look()

    def blocks(self, rows: int, *, resident: bool = False) -> Iterator[Block]:
        """Blocks of about so many rows, group after group."""
        header = self.header
        step = max(1, rows // header.rows_per_sample)
        for group, members in enumerate(self._groups):
            for start in range(0, header.samples, step):
                stop = min(start + step, header.samples)
                pieces = [part.read(g, start, stop, resident=resident) for part, g in members]
                yield self._block(pieces, group, start, stop)

    def block(self, group: int, start: int, stop: int) -> Block:
        """Those samples. Unless the source is `seekable`, the first call may read all of it."""
        stop = min(stop, self.header.samples)
        pieces = [part.read(g, start, stop) for part, g in self._groups[group]]
        return self._block(pieces, group, start, stop)

    def _block(self, pieces: list[Array], group: int, start: int, stop: int) -> Block:
        header = self.header
        values = pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=1)
        if self.is_sharded:  # Or a row's fingerprint would depend on its block's other shards.
            values = values.astype(self.dtype, copy=False)
        span = slice(start * header.rows_per_sample, stop * header.rows_per_sample)
        if self.mask is not None and not (kept := self.mask[span]).all():
            even = {"logits": 0, "log_probs": -math.log(header.classes)}
            xp = namespace(values)
            kept = xp.asarray(kept[:, None, None], device=values.device)
            values = xp.where(kept, values, even.get(header.kind, 1 / header.classes))
        return Block(group, slice(start, stop), span, values)

    def check(self, values: Array, group: int, first: int) -> None:
        """Refuse bad values, which start at row `first` of `group`. Any thread may call this."""
        members, start = self._groups[group], 0
        for part, index in members:
            stop = start + part.header.members if members[1:] else values.shape[1]
            part.check(values[:, start:stop], index, first)
            start = stop

    def checked_blocks(self) -> Iterator[Block]:
        """One pass over the values, for a caller that does not score them."""
        header = self.header
        for block in self.blocks(
            min(_BLOCK, self.memory // 64) // (header.members * header.classes)
        ):
            self.check(widened(block.values), block.group, block.rows.start)
            yield block

    def checked_values(self) -> Iterator[HostArray]:
        return (widened(block.values) for block in self.checked_blocks())

    def digest(self, running: "hashlib._Hash") -> str:
        """From a hash of every row's fingerprint, with the labels and the user's own scores."""
        running = running.copy()
        running.update(repr((str(self.header), sorted(self.own_scores))).encode())
        scores = [self.own_scores[name].groups for name in sorted(self.own_scores)]
        for column in filter(None, (self.labels, *itertools.chain(*scores))):
            for piece in column.pieces():
                running.update(piece.tobytes())
        return running.hexdigest()[:8]

    @cached_property
    def _groups(self) -> list[list[tuple[Part | Shards, int]]]:
        """For each group, the files that hold its members, and its index in them."""
        if self.header.is_dirichlet:
            return [[(part, g)] for part in self._members for g in range(part.header.groups)]
        return [[(part, g) for part in self._members] for g in range(self.header.groups)]

    def _look(self) -> None:
        header, members = self.header, [part for part, _ in self._groups[0]]
        pieces, labels = self._sample()
        if not len(pieces[0]):
            return
        names = [member.name for member in members]
        if header.kind == "logits":
            for member, piece in zip(members, pieces, strict=True):
                doubts.warn_if_probabilities(member.name, piece, binary=member.is_binary)
        if header.members > 1:
            doubts.warn_if_identical(self.name, names, pieces)
        if len(pieces) > 1:
            doubts.warn_if_shuffled(
                names, [p[:, 0].argmax(axis=-1) for p in pieces], header.classes
            )
        if labels is not None and not self._labels_are_paired():
            if header.kind == MIXTURE:
                alpha, q, tau = pieces[0].swapaxes(0, 1)
                weights = alpha + tau * q
            else:
                weights = sum(np.einsum("nmk->nk", piece) for piece in pieces)
            doubts.warn_if_guessing(self.name, weights.argmax(axis=-1), labels, header.classes)

    def _labels_are_paired(self) -> bool:
        """By the code that ran the model, so that a poor accuracy is only the model's."""
        outputs = self.parts[0].found.container
        labels = self.labels_from.container if self.labels_from else outputs
        trained = labels is outputs and all(map(outputs.find, ("uq_format", "settings")))
        return trained or outputs.format == labels.format == Memory.format

    def _sample(self) -> tuple[list[HostArray], HostArray | None]:
        """Some rows of each file in the first group, without padding, and their labels."""
        header, width = self.header, self.header.rows_per_sample
        in_memory = self.parts[0].found.stored.in_memory
        values = min(_VALUES_TRIED_IN_MEMORY if in_memory else _VALUES_TRIED, self.memory // 64)
        rows = min(_ROWS_TRIED, 1 + values // (header.members * header.classes))
        samples = min(-(-rows // width), header.samples)
        # Rows are often sorted by class, so they are taken from all over, where that unpacks
        # little twice.
        starts = [0]
        if header.size <= values * header.groups:
            samples = header.samples
        elif not in_memory and samples >= _PLACES_TRIED and all(p.stride == 1 for p in self.parts):
            starts = [place * header.samples // _PLACES_TRIED for place in range(_PLACES_TRIED)]
        found: list[list[HostArray]] = []
        for start in starts:
            stop = start + samples // len(starts)
            span = slice(start * width, stop * width)
            kept = np.arange(span.stop - span.start)
            kept = kept if self.mask is None else kept[self.mask[span]]
            if len(kept) > rows:
                kept = kept[np.arange(rows) * len(kept) // rows]
            read = (part.read(g, start, stop, resident=True) for part, g in self._groups[0])
            found.append([widened(to_host(piece[kept])) for piece in read])
            found[-1] += [] if self.labels is None else [self.labels[span][kept]]
        arrays = [np.concatenate(each) for each in zip(*found, strict=True)]
        return (arrays, None) if self.labels is None else (arrays[:-1], arrays[-1])

    def _common(self, field: str, key: str) -> Any:
        """A value on which all the files that have it agree."""
        having = [part for part in self._members if getattr(part, field) is not None]
        for part in having[1:]:
            ours, theirs = (self._as_column(getattr(p, field)) for p in (having[0], part))
            if found := ours.difference(theirs):
                where = f" in row {found[0]}" if len(ours) > 1 else ""
                raise UqError(
                    f"{having[0].name} and {part.name} differ in '{key}'{where} ({found[1]} and "
                    f"{found[2]}). {_ADVICE}"
                )
        return getattr(having[0], field) if having else None

    def _as_column(self, value: Any) -> Column:
        return value if isinstance(value, Column) else Column(self._scratch, [np.atleast_1d(value)])

    def _own_scores(self) -> dict[str, OwnScore]:
        scores, members = {}, self._members
        for name in dict.fromkeys(name for part in members for name in part.own_scores):
            found = [part.own_scores[name].groups for part in members if name in part.own_scores]
            if self.header.is_dirichlet and len(found) == len(members):
                scores[name] = OwnScore(list(itertools.chain(*found)))
            elif self.header.is_dirichlet:
                warn(f"{self.name}: 'scores/{name}' is left out, since only some files have it.")
            elif not any(any(map(Column.difference, found[0], other)) for other in found[1:]):
                scores[name] = OwnScore(found[0])
            else:
                warn(
                    f"{self.name}: 'scores/{name}' is left out, since it differs between members. "
                    "Save one value a sample for the whole ensemble."
                )
        return scores


def _check_alike(first: Part | Shards, other: Part | Shards) -> None:
    a, b = first.header, other.header
    same = ["kind", "samples", "classes", "inner", "prior" if a.is_dirichlet else "groups"]
    for field in same:
        if getattr(a, field) != getattr(b, field):
            raise UqError(
                f"{first.name} ({a}) and {other.name} ({b}) differ in "
                f"{'axes' if field == 'inner' else field}. {_ADVICE}"
            )
