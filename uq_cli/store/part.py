"""One file's share of a set: the columns that its layout names, as they are read."""

from collections.abc import Iterator
from numbers import Integral

import numpy as np

from uq_cli.backend import Array, HostArray
from uq_cli.spec import ANSWERS, SAVED, Header, UqError
from uq_cli.store.column import Column
from uq_cli.store.formats.container import EmptyError
from uq_cli.store.layout.coded import Coded
from uq_cli.store.layout.labels import read_labels
from uq_cli.store.layout.numbering import Classes
from uq_cli.store.layout.record import Layout
from uq_cli.store.member import Features, Head, Member
from uq_cli.store.reading import NamedArray, Reading
from uq_cli.store.verify import checks


class Part(Member):
    """What parts with outputs and parts with answers have in common."""

    axes, axes_from = "n", "its columns"
    is_guessed, kind_from = False, "it has no outputs"
    dtype = np.dtype(np.float64)  # It holds the values that `read` gives.

    def __init__(self, layout: Layout, reading: Reading) -> None:
        self.layout, self.array, self.name = layout, layout.array, layout.array.name
        self._container, self._reading = layout.array.container, reading
        self.shape, self.notes = tuple(self.array.stored.shape), list(layout.notes)
        self.set_name, self.labels_from = self._text("set"), layout.roles.get("labels")
        self.shift = self._shift()
        # An OOD set's labels are of other classes, unless it is a shifted copy of the ID set.
        self.is_unlabelled = bool(reading.id_header and not (reading.is_labelled or self.shift))
        self.columns, self.coded = {}, {}
        self.seekable, self.stride, self.is_binary = self._container.seekable, 1, False

    def metadata(self, name: str) -> Column | None:
        found = self.layout.contents.named(name, self.array.near, "")
        return read_metadata(found, self.header.samples, self._reading) if found else None

    def features(self) -> Features | None:
        return None

    def head(self, group: int) -> Head | None:
        return None

    def release(self) -> None:
        """Free its buffers, until it is read again."""

    def _read_columns(self) -> None:
        """The ids, the rows that failed and the user's own scores."""
        header, reading, roles = self.header, self._reading, self.layout.roles
        if ids := roles.get("ids"):
            self.columns["ids"] = read_ids(ids, header.samples, reading)
        if failed := roles.get("failed"):
            self.columns["failed"] = self._flags(failed)
        for role, found in roles.items():
            if role.startswith(SAVED):
                self.columns[role] = Column(reading.scratch, self._score(found))

    def _flags(self, found: NamedArray) -> Column:
        _check_numbers(found)
        pieces = found.rows((self.header.samples, *self.header.inner_shape), self._reading)
        return Column(self._reading.scratch, (piece != 0 for piece in pieces))

    def _score(self, found: NamedArray) -> Iterator[HostArray]:
        """One group after another. A score without a group axis serves every group."""
        header, reading, table = self.header, self._reading, self.layout.contents.table
        if table:
            table.columns([found.key])  # Its refusal shows the text that is in the column.
            if (gap := table.gaps([found.key])) and gap.kind != "nan" and not header.is_answers:
                raise UqError(f"{table.name}: {gap.found}. Save a score in every row.")
        _check_numbers(found)
        shape = (header.samples, *header.inner_shape)
        grouped = found.stored.shape == (header.groups, *shape)
        for group in range(header.groups):
            pieces = found.pieces(reading, "gn", group) if grouped else found.rows(shape, reading)
            yield from (piece.astype(np.float64).ravel() for piece in pieces)

    def _shift(self) -> tuple[str, int] | None:
        """The name and the strength of the shift, in a set that `uq train` shifted."""
        attribute = self._container.attribute
        with self._container.reading():
            name, strength = attribute("shift", ""), attribute("strength", "")
        return (
            (name, int(strength))
            if isinstance(name, str) and isinstance(strength, Integral)
            else None
        )

    def _saved_names(self) -> list[str] | None:
        """The class names in its file. A table's column of labels may have its own."""
        found, labels = self._setting("class_names"), self.labels_from
        if found is None and labels and self.layout.contents.table:
            found = np.asarray(self._container.attribute("class_names", labels.key) or [])
            return list(map(str, found.tolist())) or None
        return None if found is None else list(map(str, found.ravel().tolist()))

    def _setting(self, key: str) -> HostArray | None:
        """A small array or attribute near the outputs."""
        found = NamedArray.find(self._container, key, self.array.key)
        if found and found.stored.size > checks.MOST_CLASSES:
            raise UqError(f"{found} has the shape {found.stored.shape}, far too large. Rename it.")
        return self._container.value(key, self.array.key) if found else None

    def _text(self, key: str) -> str | None:
        value = self._setting(key)
        return None if value is None else "".join(map(str, value.ravel().tolist()))


class AnswerPart(Part):
    """Its classes are counted later, from the predictions and labels of the whole set."""

    def __init__(self, layout: Layout, reading: Reading) -> None:
        super().__init__(layout, reading)
        roles, samples = layout.roles, self.array.shape[0] if self.array.shape else 0
        if not samples:
            raise EmptyError(f"{self.array} has no samples. Export the answers again.")
        self.header = Header(ANSWERS, samples, classes=0)
        names = list(reading.options.class_names or ()) or self._saved_names()
        self.classes = Classes(0, names)
        for role in ("prediction", "correct"):
            if found := roles.get(role):
                pieces = found.rows((samples,), reading)
                self.coded[role] = Coded.of(found, pieces, (samples,), reading.scratch)
        self.labels_from = None if self.is_unlabelled else self.labels_from
        if self.labels_from:
            self.coded["labels"] = read_labels(
                self.labels_from, samples, self.header, None, reading
            )
        if confidence := roles.get("confidence"):
            self.columns["confidence"] = Column(reading.scratch, self._score(confidence))
            self._check_confidence(confidence)
        self._read_columns()

    def _check_confidence(self, found: NamedArray) -> None:
        """Only a row with no answer may lack one."""
        if "failed" in self.layout.roles:
            return
        column, prediction, done = self.columns["confidence"], self.coded.get("prediction"), 0
        for piece in column.pieces():
            lacking = np.isnan(piece)
            if prediction and "" in prediction.values:
                lacking &= prediction.codes[done : done + len(piece)] != prediction.values.index("")
            if lacking.any():
                row = found.row_name(done + int(lacking.argmax()))
                raise UqError(f"{found} has no number in {row}. Correct it, or drop that row.")
            done += len(piece)

    def read(self, group: int, start: int, stop: int, *, resident: bool = False) -> Array:
        return np.empty((min(stop, self.header.samples) - start, 1, 0))

    def check(self, values: Array, group: int, first: int) -> None:
        """Answers were checked as they were read."""


def read_metadata(found: NamedArray, samples: int, reading: Reading) -> Column:
    if found.shape not in ((samples,), (samples, 1)):
        raise UqError(
            f"{found} has the shape {found.stored.shape}, not one value for each of the "
            f"{samples:,} samples. Choose another column."
        )
    pieces = found.rows((samples,), reading)
    return Column(reading.scratch, map(_native, pieces))


def read_ids(found: NamedArray, samples: int, reading: Reading) -> Column:
    pieces = found.rows((samples,), reading)
    plain = (_native(p) if p.dtype.kind in "iufT" else p.astype(str) for p in pieces)
    with found.container.reading():
        return Column(reading.scratch, plain)


def _native(values: HostArray) -> HostArray:
    return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))


def _check_numbers(found: NamedArray) -> None:
    if found.stored.dtype.kind not in "biuf":
        raise UqError(f"{found} does not hold numbers. Save one number per sample.")
