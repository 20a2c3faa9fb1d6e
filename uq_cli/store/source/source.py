"""An opened set of model outputs: blocks of values, and columns with one value per row."""

import hashlib
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from uq_cli import budget
from uq_cli.backend import Array, HostArray, namespace, widened
from uq_cli.spec import KINDS, METADATA, MIXTURE, SAVED, Header
from uq_cli.store import names
from uq_cli.store.files.file import File, Stored, drop_pages, pieces
from uq_cli.store.layout.record import ClassNames, Part, Reading
from uq_cli.text import spelt
from uq_cli.values import check_values

ABSENT = -1  # The code of a row for which the file has no value.
PER_SAMPLE = ("is_ood", "label_order")  # The other columns have a value per row.
_BLOCK = 1 << 20

# The last layer's weight (members, classes, width) and bias (members, classes).
Head: TypeAlias = tuple[HostArray, HostArray]
Reopen: TypeAlias = Callable[[ExitStack], "Source"]


@dataclass(frozen=True)
class Features:
    width: int
    members: int  # 1 if the members share them.
    read: Callable[[int, int, int], HostArray]  # (group, start, stop) -> (rows, members, width)


@dataclass(frozen=True)
class Block:
    group: int
    samples: slice
    rows: slice  # Differs from `samples` when each has tokens or pixels.
    values: Array  # (rows, members, classes), not yet checked: see `Source.check`.


class Coded(NamedTuple):
    """Labels or predictions as they were saved: their distinct values, and a code per row."""

    texts: list[str]  # Empty text stands for an empty cell or a null.
    codes: HostArray  # Each row's place in `texts`, or ABSENT.
    file: File
    key: str
    locate: Callable[[int], tuple[str, str]]  # A row's file, and its place there.
    are_positions: bool = False  # They are no names, whatever the classes are called.
    are_names: bool = False  # They were saved as text.
    votes: HostArray | None = None  # Flat, per row and class. `codes` then has the most voted.


@dataclass(frozen=True, eq=False)
class Source:
    """One file, or several that were joined. Its columns may be mapped from a file."""

    name: str
    header: Header
    # (group, start, stop, resident) -> (rows, members, classes), unchecked and with any strides.
    # A mixture's middle axis holds alpha, q and tau. `resident` leaves a tensor on its device.
    read: Callable[[int, int, int, bool], Array]
    locate: Callable[[int, int, int], tuple[str, str]]  # (group, row, member) -> file and place
    parts: tuple[Part, ...]
    reading: Reading
    dtype: np.dtype[Any]  # It holds the values of every block.
    members_by_file: tuple[tuple[str, int], ...]
    classes: ClassNames
    # labels, mask, failed, prediction, confidence, is_ood, label_order, tie_break and scores/NAME;
    # and unlabelled, for rows that lack a label and are neither ignored, padding, OOD nor failed.
    # Where labels are votes, `votes` has a value per row and class, and `labels` the most voted.
    columns: Mapping[str, HostArray] = field(default_factory=dict)
    coded: Mapping[str, Coded] = field(default_factory=dict)  # labels, prediction and correct.
    ids: Stored | None = None
    find_metadata: Callable[[str], Stored | None] = lambda _: None
    find_features: Callable[[], Features | None] = lambda: None
    head: Callable[[int], Head | None] = lambda _: None  # By group.
    release: Callable[[], None] = lambda: None  # Frees its buffers, until it is read again.
    gap: str | None = None  # Where a table first has an empty cell, which is read as masked.
    has_one_value: bool = False  # Its file has one value per row, for class 1.
    seekable: bool = True  # If not, the first block may need all of it to be read.
    stride: int = 1  # Blocks are quickest if they start at its multiples.
    set_name: str | None = None
    posterior: str | None = None  # How its members are drawn, if its files hold one network.
    join: str = "members"
    notes: tuple[str, ...] = ()  # For the user.
    reopen: Reopen | None = None  # None for arrays and stdin, which no other process can read.

    @property
    def labels(self) -> HostArray | None:
        return self.columns.get("labels")

    @property
    def votes(self) -> HostArray | None:
        """Shaped (rows, classes), and NaN in a row that has none."""
        votes = self.columns.get("votes")
        return None if votes is None else votes.reshape(-1, self.header.classes)

    def per_sample(self, column: str) -> int:
        """How many values each sample has in that column."""
        width = 1 if column in PER_SAMPLE else self.header.rows_per_sample
        return width * self.header.classes if column == "votes" else width

    @property
    def mask(self) -> HostArray | None:
        return self.columns.get("mask")

    @property
    def failed(self) -> HostArray | None:
        return self.columns.get("failed")

    @property
    def prediction(self) -> HostArray | None:
        return self.columns.get("prediction")

    @property
    def is_ood(self) -> HostArray | None:
        return self.columns.get("is_ood")

    @cached_property
    def saved_scores(self) -> dict[str, HostArray]:
        """Each shaped (groups, rows)."""
        saved = {name: column for name, column in self.columns.items() if name.startswith(SAVED)}
        return {n.removeprefix(SAVED): c.reshape(-1, self.header.rows) for n, c in saved.items()}

    @cached_property
    def class_names(self) -> HostArray | None:
        """None for a multi-label model, whose `classes` are its labels."""
        has_names = self.classes.names is not None and not self.header.is_multilabel
        return np.array(self.classes.names, str) if has_names else None

    @cached_property
    def units(self) -> HostArray | None:
        """If ids repeat: for each sample, a number from 0 that it shares with those of its id."""
        if self.ids is None:
            return None
        repeated = _repeated_keys(self.ids)
        if not len(repeated):
            return None
        return self.reading.scratch.column(_numbered(self.ids, repeated))

    @property
    def blemishes(self) -> Mapping[str, int]:
        """What a tolerant reading passed over, and how often."""
        return self.reading.blemishes

    @property
    def memory(self) -> int:
        """The budget of the whole run, in bytes."""
        return self.reading.options.memory

    @property
    def shift(self) -> tuple[str, int] | None:
        return self.parts[0].layout.shift

    @property
    def labels_advice(self) -> str | None:
        """What to do, if labels are needed and it has none."""
        _, file, layout = self.parts[0]
        if self.header.is_answers and "labels" in layout.roles and self.prediction is None:
            return (
                f"{self.name}: it has labels and scores, but no predictions to judge. Name them "
                "with --prediction, or with --key the column of a binary model's outputs."
            )
        return file.labels_advice

    @cached_property
    def features(self) -> Features | None:
        return self.find_features()

    @cached_property
    def kept(self) -> dict[str, Stored]:
        """The columns that --keep names."""
        keep = () if self.reading.is_secondary else self.reading.options.keep
        return {name: self.metadata(name) for name in keep}

    def metadata(self, name: str) -> Stored:
        """Any key or column of its files, with one value per sample."""
        if (found := self.find_metadata(name)) is None:
            raise self.parts[0].file.missing(name, "Check the name.")
        return found

    def unused(self, file: File) -> list[str]:
        """The keys or columns of one of its files that have no role."""
        layouts = [part.layout for part in self.parts if part.file is file]
        used = {k for e in layouts for k in (*e.outputs, *e.roles.values(), *e.label_columns)}
        used |= {coded.key for coded in self.coded.values() if coded.file is file}
        known = [] if file.is_table else [*names.SETTINGS]
        known += KINDS[MIXTURE].arrays[1:] if self.header.kind == MIXTURE else ()
        free = (key for key in file.arrays if key not in used and not key.startswith(names.HEAD))
        free = (key for key in free if not key.endswith("features"))
        return [key for key in free if key.rpartition("/")[2] not in known and SAVED not in key]

    def blocks(self, rows: int, *, resident: bool = False) -> Iterator[Block]:
        """Blocks of about `rows` rows, group after group."""
        step = max(1, rows // self.header.rows_per_sample)
        for group in range(self.header.groups):
            for start in range(0, self.header.samples, step):
                yield self.block(group, start, start + step, resident=resident)

    def block(self, group: int, start: int, stop: int, *, resident: bool = False) -> Block:
        """Those samples, with a uniform prediction in place of any padding."""
        header, stop = self.header, min(stop, self.header.samples)
        values = self.read(group, start, stop, resident)
        span = slice(start * header.rows_per_sample, stop * header.rows_per_sample)
        for column in self.columns.values():
            drop_pages(column)
        if (mask := self.mask) is not None and not mask[span].all():
            xp = namespace(values)
            kept = xp.asarray(mask[span, None, None].copy(), device=values.device)
            values = xp.where(kept, values, header.traits.uniform(header.classes))
        return Block(group, slice(start, stop), span, values)

    def check(self, values: Array, group: int, first: int) -> None:
        """Refuse bad values, which start at row `first` of `group`. Any thread may call this."""
        if not self.header.is_answers:
            check_values(
                self.header.kind, values, lambda row, m: self.locate(group, first + row, m)
            )

    def checked_blocks(self) -> Iterator[Block]:
        """One pass over the values, for a caller that does not score them."""
        values = min(_BLOCK, budget.values_per_check(self.memory))
        for block in self.blocks(values // max(1, self.header.members * self.header.classes)):
            self.check(widened(block.values), block.group, block.rows.start)
            yield block

    def digest(self, running: "hashlib._Hash") -> str:
        """A short hash of the data. `running` has hashed every row's fingerprint."""
        running, scores = running.copy(), sorted(self.saved_scores)
        running.update(repr((str(self.header), scores)).encode())
        hashed = ["labels", *(SAVED + score for score in scores)]
        hashed += ["prediction", "failed", "votes", "tie_break"]
        for column in (self.columns[name] for name in hashed if name in self.columns):
            for piece in pieces(column):
                running.update(piece.tobytes())
        return running.hexdigest()[:8]


def id_keys(ids: HostArray) -> HostArray:
    """64 bits for each id, so that long ones take no more memory. An empty id equals no other."""
    if ids.dtype.kind in "iu":
        return ids.astype(np.int64)
    texts = ids.tolist() if ids.dtype.kind in "UT" else map(spelt, ids.tolist())
    keys = (hash(text) if text else secrets.randbits(63) for text in texts)
    return np.fromiter(keys, np.int64, len(ids))


def _repeated_keys(ids: Stored) -> HostArray:
    keys, start = np.empty(len(ids), np.int64), 0
    for piece in pieces(ids):
        keys[start : (start := start + len(piece))] = id_keys(piece)
    keys.sort()
    return np.unique(keys[1:][keys[1:] == keys[:-1]])


def _numbered(ids: Stored, repeated: HostArray) -> Iterator[HostArray]:
    """Each id's number in order of appearance. Only the `repeated` keys are held in memory."""
    numbers, seen = np.full(len(repeated), -1), 0
    for keys in map(id_keys, pieces(ids)):
        places = repeated.searchsorted(keys).clip(max=len(repeated) - 1)
        repeats = repeated[places] == keys
        first = np.unique(keys, return_index=True)[1]
        new = np.sort(first[~repeats[first] | (numbers[places[first]] < 0)])
        found = np.empty(len(keys), np.int64)
        found[new] = np.arange(seen, seen := seen + len(new))
        new = new[repeats[new]]
        numbers[places[new]] = found[new]
        yield np.where(repeats, numbers[places], found)


def shown(key: str) -> str:
    """A key as the user knows it."""
    return key.removeprefix(METADATA)
