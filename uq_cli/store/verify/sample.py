"""The rows that the checks look at. No check reaches a `Source` but through here."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from uq_cli.backend import Array, HostArray, to_host, widened
from uq_cli.spec import MIXTURE, SAVED, UqError
from uq_cli.store import budget
from uq_cli.store.column import Column
from uq_cli.store.formats.container import Container, Memory

if TYPE_CHECKING:
    from uq_cli.store.source import Source

LEAST_ROWS = 40  # Below this, a pattern may well be luck.
# The size of the sample, and from how many places in the file it is taken.
_ROWS_TRIED = 2048
_VALUES_TRIED = 1 << 21
_VALUES_TRIED_IN_MEMORY = 1 << 16  # A caller may be in a loop over batches.
_PLACES_TRIED = 8


class Sample:
    """Some rows of one group, without padding or failed rows. Their values are not yet checked.

    `files` has each file's (rows, members, classes). For answers it has no values.
    """

    def __init__(self, source: "Source", group: int = 0, most: int = _ROWS_TRIED) -> None:
        self._source, self._spans = source, list(_spans(source, group, most))
        self._length = sum(len(kept) for _, _, kept in self._spans)
        self.name, self.header, self.ids = source.name, source.header, source.ids
        self.class_names = source.class_names
        first, members = source.parts[0], source.groups[group]
        self.file_names = [part.name for part, _ in members]
        self.is_binary = any(part.is_binary for part, _ in members)
        self.is_guessed = first.is_guessed
        self.is_log = source.is_log
        self.is_first_label_given = source.options.first_label is not None
        self.titles = first.array.columns or []  # Of the outputs, if they are a table's columns.
        self.files = [
            _joined(
                [
                    widened(to_host(_taken(part.read(index, start, stop, resident=True), kept)))
                    for start, stop, kept in self._spans
                ]
            )
            for part, index in ([] if self.header.is_answers else members)
        ]

    def __len__(self) -> int:
        return self._length

    def _tried(self, column: Column) -> HostArray:
        width = self.header.rows_per_sample
        return _joined([column[a * width : b * width][kept] for a, b, kept in self._spans])

    @cached_property
    def labels(self) -> HostArray | None:
        return None if self._source.labels is None else self._tried(self._source.labels)

    @property
    def labels_key(self) -> str:
        return self._source.labels_from.key if self._source.labels_from else "labels"

    @cached_property
    def labels_are_trusted(self) -> bool:
        """Whether the code that ran the model also gave the labels, so that they are in order."""
        outputs, labels = self._containers
        is_trained = labels is outputs and all(map(outputs.find, ("uq_format", "settings")))
        return is_trained or (labels is outputs and self.is_log)

    @property
    def is_from_python(self) -> bool:
        """Whether the outputs and the labels are both arrays that a caller passed."""
        return all(container.format == Memory.format for container in self._containers)

    @property
    def _containers(self) -> tuple[Container, Container]:
        outputs, labels = self._source.parts[0].array.container, self._source.labels_from
        return outputs, labels.container if labels else outputs

    @cached_property
    def members(self) -> HostArray:
        """(rows, members, classes). A mixture's three arrays become one member."""
        values = self.files[0] if len(self.files) == 1 else np.concatenate(self.files, axis=1)
        if self.header.kind == MIXTURE:
            return np.asarray(values[:, :1] + values[:, 1:2] * values[:, 2:])
        return values

    @cached_property
    def predictions(self) -> HostArray | None:
        """Cheap, and for an ensemble not always what its mean probabilities give."""
        if self.header.is_answers:
            saved = self._source.prediction
            return None if saved is None else self._tried(saved)
        return np.asarray(np.einsum("nmk->nk", self.members).argmax(axis=-1))

    @cached_property
    def probabilities(self) -> HostArray:
        """(rows, members, classes)."""
        weights = self.members.astype(np.float64)
        if self.header.kind in ("logits", "log_probs"):
            weights = np.exp(weights - weights.max(axis=-1, keepdims=True))
        elif self.header.kind == "evidence":
            weights += self.header.prior
        return np.asarray(weights / weights.sum(axis=-1, keepdims=True))

    def confidence(self) -> HostArray | None:
        """Of answers, if it is a probability."""
        return None if self._source.confidence is None else self._tried(self._source.confidence)

    def default_score(self) -> HostArray | None:
        """Of answers."""
        name = self.header.default_score
        return None if name is None else self._tried(self._source.columns[SAVED + name])

    def unused(self) -> Iterator[tuple[str, HostArray]]:
        """The columns that have no role, and one value per sample."""
        for name in [] if self.header.inner else self._source.unused:
            try:
                values = self._tried(self._source.metadata(name))
            except UqError:  # Only a column that is used must be readable.
                continue
            if values.ndim == 1:
                yield name, values

    def read(self, start: int, stop: int, group: int = 0) -> HostArray:
        """Any samples, as (rows, members, classes); of answers, their scores."""
        source = self._source
        if self.header.is_answers:
            scores = [score[group, start:stop] for score in source.saved_scores.values()]
            return np.array(scores).reshape(-1, 1, stop - start).T
        read = [part.read(g, start, stop, resident=True) for part, g in source.groups[group]]
        return np.concatenate([to_host(values) for values in read], axis=1)

    def is_left_out(self, row: int) -> bool:
        return not _is_real(self._source, slice(row, row + 1)).all()


def _taken(values: Array, rows: HostArray) -> Array:
    return values if len(rows) == len(values) else values[rows]


def _joined(pieces: list[HostArray]) -> HostArray:
    return np.concatenate(pieces) if pieces[1:] else pieces[0]


def _is_real(source: "Source", rows: slice) -> HostArray:
    real = np.ones(rows.stop - rows.start, bool) if source.mask is None else source.mask[rows]
    return real if source.failed is None else real & ~source.failed[rows]


def _spans(source: "Source", group: int, most: int) -> Iterator[tuple[int, int, HostArray]]:
    """The first and the end sample of each run to read, and which of its rows to keep."""
    header, width = source.header, source.header.rows_per_sample
    in_memory = source.parts[0].array.stored.in_memory
    values = _VALUES_TRIED_IN_MEMORY if in_memory else _VALUES_TRIED
    values = min(values, budget.values_per_check(source.memory))
    per_row = header.members * (1 if header.is_answers else header.classes)
    rows = min(most, 1 + values // per_row)
    samples = min(-(-rows // width), header.samples)
    # Rows are often sorted by class, so take them from all over, unless chunks make that slow.
    starts = [0]
    if header.rows * per_row <= values and most == _ROWS_TRIED:
        samples = header.samples
    elif not in_memory and samples >= _PLACES_TRIED and all(p.stride == 1 for p in source.parts):
        starts = [place * header.samples // _PLACES_TRIED for place in range(_PLACES_TRIED)]
    for start in starts:
        stop = start + samples // len(starts)
        kept = np.flatnonzero(_is_real(source, slice(start * width, stop * width)))
        if len(kept) > rows:
            kept = kept[np.arange(rows) * len(kept) // rows]
        yield start, stop, kept
