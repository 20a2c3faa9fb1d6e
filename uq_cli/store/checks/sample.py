"""The rows that the checks look at, and tests of whether they agree only by chance."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import TypeAlias

import numpy as np

from uq_cli import budget
from uq_cli.backend import Array, HostArray, shared, to_host, widened
from uq_cli.spec import METADATA, UqError
from uq_cli.store.files.file import Stored, spans_to_peek
from uq_cli.store.source.source import Source, shown
from uq_cli.values import SUM_TOLERANCE, as_members, probabilities, sums

LEAST_ROWS = 40  # Below this, a pattern may well be luck.
FIRST_ROWS = 256  # Enough to clear most sets.
WEAKEST = 0.3  # The correlation with the labels that a model is expected to reach.
_ROWS_TRIED = 2048
_VALUES_TRIED = 1 << 21
_VALUES_TRIED_IN_MEMORY = 1 << 16  # A caller may be in a loop over batches.
_BLOCKS_TRIED = 16  # With a large vocabulary, one block holds few tokens.
_CLEAR = 3  # Standard errors by which agreement must pass chance.
_FEW_ROWS = 10
_EXACT = 1e-5  # What float32 leaves of a sum of 1.


class Sample:
    """Some rows of one group, without padding or failed rows. Their values are not yet checked."""

    def __init__(self, source: Source, group: int = 0, most: int = _ROWS_TRIED) -> None:
        self.source, self.header, self.reading = source, source.header, source.reading
        self.name = f"{source.name} (group {group})" if group else source.name
        self.group, (_, self.file, self.layout) = group, source.parts[0]
        header, width = self.header, self.header.rows_per_sample
        in_memory = self.file.format == "memory"
        limit = _VALUES_TRIED_IN_MEMORY if in_memory else _VALUES_TRIED
        limit = min(limit, budget.values_per_check(source.memory))
        per_row = header.members * (1 if header.is_answers else header.classes)
        rows = min(most, 1 + limit // per_row)
        is_small = header.rows * per_row <= limit and most == _ROWS_TRIED
        # Rows are often sorted by class, so take them from all over, unless chunks make that slow.
        places = 1 if in_memory or source.stride > 1 else 8
        samples = header.samples if is_small else -(-rows // width)
        self._spans = spans_to_peek(header.samples, samples, places)
        real = [self.is_real(span.start * width, span.stop * width) for span in self._spans]
        kept = np.concatenate(real).nonzero()[0]
        self._kept = kept[np.arange(rows) * len(kept) // rows] if len(kept) > rows else kept
        # (rows, members, classes); for answers, their scores.
        self.values = self._tried([self.read(span.start, span.stop, group) for span in self._spans])
        self.members = as_members(header, self.values)
        self.labels = self.column("labels")

    def __len__(self) -> int:
        return len(self.values)

    def read(self, start: int, stop: int, group: int = 0) -> HostArray:
        """Any samples, as `values` are."""
        if self.header.is_answers:
            scores = [score[group, start:stop] for score in self.source.saved_scores.values()]
            return np.array(scores).reshape(-1, 1, stop - start).T
        return np.asarray(widened(to_host(self.source.read(group, start, stop, True))))

    def is_real(self, start: int, stop: int) -> HostArray:
        """For any rows: whether each is neither padding nor failed."""
        mask, failed = self.source.mask, self.source.failed
        real = np.ones(stop - start, bool) if mask is None else mask[start:stop]
        return real if failed is None else real & ~failed[start:stop]

    def whole_samples(self, rows: int) -> Iterator[tuple[Array, HostArray]]:
        """Blocks of about the first `rows` rows: values, and labels as (samples, places)."""
        header, width = self.header, self.header.rows_per_sample
        limit = min(_VALUES_TRIED, budget.values_per_check(self.source.memory))
        fitting = limit // (header.members * header.classes)  # Rows in a block.
        step = max(1, min(rows, fitting) // width)
        stop = min(header.samples, max(1, min(rows, _BLOCKS_TRIED * fitting) // width))
        for start in range(0, stop, step):
            block = self.source.block(self.group, start, start + step, resident=True)
            yield block.values, self.source.columns["labels"][block.rows].reshape(-1, width)

    def column(self, name: str) -> HostArray | None:
        """These rows of one of the source's columns."""
        column = self.source.columns.get(name)
        return None if column is None else self._rows_of(column)

    def metadata(self, key: str) -> HostArray | None:
        """These rows of any key or column of its files, in a set without tokens or pixels."""
        with suppress(UqError):  # Only a column that is used must be readable.
            return None if self.header.inner else self._rows_of(self.source.metadata(key))
        return None

    def unused(self) -> Iterator[tuple[str, HostArray]]:
        """The columns that have no role."""
        for key in self.source.unused(self.file):
            if (values := self.metadata(key)) is not None:
                yield shown(key), values

    def _rows_of(self, column: HostArray | Stored) -> HostArray:
        width = self.header.rows_per_sample
        return self._tried([column[span.start * width : span.stop * width] for span in self._spans])

    def _tried(self, spans: list[HostArray]) -> HostArray:
        values = np.concatenate(spans) if spans[1:] else spans[0]
        return values if len(self._kept) == len(values) else values[self._kept]

    @property
    def columns(self) -> list[str]:
        """The names of the outputs, if they are a table's columns."""
        return list(self.layout.outputs) if self.layout.is_columns else []

    @property
    def is_from_training(self) -> bool:
        return all(map(self.file.find, ("uq_format", "settings")))

    @property
    def is_from_python(self) -> bool:
        """Whether the outputs and any labels are arrays that a caller passed."""
        labels = self.source.coded.get("labels")
        return self.file.format == "memory" and (labels is None or labels.file.format == "memory")

    @cached_property
    def labels_are_trusted(self) -> bool:
        """Whether they equal a baseline's, or came from the code that ran the model."""
        ours, sound = self.source.labels, self.reading.sound_labels
        if ours is not None and sound is not None and np.array_equal(ours, sound):
            return True
        labels = self.source.coded.get("labels")
        if labels is None or labels.file is not self.file:
            return False
        # Numbers in a field of the user's own may count the classes in another order.
        is_sure = labels.are_names or not labels.key.startswith(METADATA)
        return (self.file.is_from_tool and is_sure) or self.is_from_training

    @property
    def is_large(self) -> bool:
        """Whether it has so many labels that a weak model cannot look like shuffled ones."""
        share = 0 if self.labels is None else np.mean(self.labels >= 0)
        return bool(share * self.header.rows >= (300 if self.reading.purpose == "basis" else 2000))

    @cached_property
    def files(self) -> list[tuple[str, HostArray]]:
        """Each file's name and members."""
        found, start = [], 0
        for name, size in self.source.members_by_file:
            found.append((name, self.members[:, start : start + size]))
            start += size
        return found

    @cached_property
    def predictions(self) -> HostArray | None:
        """Cheap, and for an ensemble not always what its mean probabilities give."""
        if self.header.is_answers:
            return self.column("prediction")
        return np.asarray(np.einsum("nmk->nk", self.members).argmax(axis=-1))

    @cached_property
    def probabilities(self) -> HostArray:
        """(rows, members, classes)."""
        return probabilities(self.header, self.values)


@shared
def holds_log_probs(source: Source) -> bool:
    """Whether any of it has been through log_softmax, which takes away the logits' energy."""
    if source.header.kind != "logits":
        return source.header.kind == "log_probs"
    sample = Sample(source, most=FIRST_ROWS)
    if source.has_one_value or sample.file.is_from_tool or not len(sample):
        return False
    missed = np.abs(sums("log_probs", sample.members) - 1)  # (rows, members)
    if len(sample) < _FEW_ROWS:  # A few rows of raw logits can come near by luck.
        return bool(np.all(missed <= _EXACT))
    # One shard may differ from the rest. Raw logits such as (0, -20) sum to 1 as well.
    exact = (missed <= _EXACT) & (sample.members.max(axis=-1) < -SUM_TOLERANCE)
    return bool(np.any(np.all(missed <= SUM_TOLERANCE, axis=0) | (exact.sum(axis=0) >= _FEW_ROWS)))


# Its name for --allow, or none if it only warns; and the function that gives its finding.
Check: TypeAlias = tuple[str, Callable[[Sample], str | None]]


def by_chance(a: HostArray, b: HostArray) -> float:
    """How often two columns of classes would agree if one were shuffled."""
    ours, theirs = np.bincount(a), np.bincount(b)
    return float(ours[: len(theirs)].dot(theirs[: len(ours)])) / len(a) ** 2


def standard_error(chance: float, rows: int) -> float:
    return math.sqrt(chance * (1 - chance) / rows)


def clearly_agree(a: HostArray, b: HostArray, errors: int = _CLEAR + 1) -> bool:
    """A cheap test that most sound columns of classes pass."""
    chance = by_chance(a, b)
    seen = int(np.count_nonzero(a == b)) / len(a)
    return seen > chance + errors * standard_error(chance, len(a))


def are_unrelated(a: HostArray, b: HostArray, expected: float) -> bool:
    """Whether rows of `a` and `b`, each (rows, classes), are no more alike than shuffled ones.

    This compares whole rows, since a sound model of a rare class may never predict it. `expected`
    is the correlation that sound rows would have. The rows must be enough to rule out half of it.
    """
    a, b = a - a.mean(axis=0), b - b.mean(axis=0)
    rows = len(a)
    # The spread under shuffling, by whichever product is the smaller.
    grams = (a.T @ a, b.T @ b) if a.shape[1] < rows else (a @ a.T, b @ b.T)
    noise = np.sqrt(np.vdot(*grams) / (rows - 1))
    seen, full = np.vdot(a, b), np.sqrt(np.vdot(a, a) * np.vdot(b, b))
    return bool(seen < _CLEAR * noise and seen + 2 * noise < 0.5 * expected * full)
