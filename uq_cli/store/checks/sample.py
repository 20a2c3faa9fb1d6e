"""The rows that the checks look at, and tests of whether they agree only by chance."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import MIXTURE, Header
from uq_cli.store.files.file import Stored
from uq_cli.store.layout.record import Layout, Reading

ROWS_TRIED = 2048
LEAST_ROWS = 40  # Below this, a pattern may well be luck.
_CLEAR = 3  # Standard errors by which agreement must pass


@dataclass(eq=False)
class Sample:
    """Some rows of one group, without padding or failed rows. Their values are not yet checked."""

    name: str
    header: Header
    values: HostArray  # (rows, members, classes); for answers, their scores.
    members_by_file: tuple[tuple[str, int], ...]
    labels: HostArray | None
    answers: HostArray | None  # The predictions that were saved, where there are no outputs.
    saved_predictions: HostArray | None  # As they were saved beside outputs.
    confidence: HostArray | None  # Of answers, if it is a probability.
    score: HostArray | None  # The default score of answers.
    ids: Stored | None  # All of them.
    class_names: HostArray | None
    layout: Layout  # Of the first file.
    is_binary: bool
    is_table: bool
    is_from_tool: bool
    is_aligned: bool  # uq trained or drew its members, so their rows are in one order.
    is_from_python: bool  # The outputs and the labels are both arrays that a caller passed.
    labels_are_trusted: bool  # The code that ran the model also gave them, so they are in order.
    labels_key: str
    label_texts: Collection[str]  # As they were saved.
    reading: Reading
    read: Callable[..., HostArray]  # (start, stop, group): any samples, as `values` are.
    is_real: Callable[[int, int], HostArray]  # (start, stop): any rows.
    unused: Callable[[], Iterator[tuple[str, HostArray]]]  # The columns that have no role.

    def __len__(self) -> int:
        return len(self.values)

    @property
    def columns(self) -> list[str]:
        """The names of the outputs, if they are a table's columns."""
        return list(self.layout.outputs) if self.layout.is_columns else []

    @property
    def is_kind_guessed(self) -> bool:
        return self.layout.why["kind"] not in ("--kind", "its name")

    @property
    def is_large(self) -> bool:
        """Whether it has so many labels that a weak model cannot look like shuffled ones."""
        share = 0 if self.labels is None else np.mean(self.labels >= 0)
        return bool(share * self.header.rows >= (300 if self.reading.purpose == "basis" else 2000))

    @cached_property
    def members(self) -> HostArray:
        """(rows, members, classes). A mixture's three arrays become one member."""
        return _members(self.header, self.values)

    @cached_property
    def files(self) -> list[tuple[str, HostArray]]:
        """Each file's name and members."""
        ends = (
            np.cumsum([size for _, size in self.members_by_file]).tolist()
            if self.members_by_file[1:]
            else [None]
        )
        starts = [0, *ends]
        return [
            (f[0], self.members[:, a:b])
            for f, a, b in zip(self.members_by_file, starts, ends, strict=False)
        ]

    @cached_property
    def predictions(self) -> HostArray | None:
        """Cheap, and for an ensemble not always what its mean probabilities give."""
        if self.header.is_answers:
            return self.answers
        return np.asarray(np.einsum("nmk->nk", self.members).argmax(axis=-1))

    @cached_property
    def probabilities(self) -> HostArray:
        """(rows, members, classes)."""
        return probabilities(self.header, self.values)


def _members(header: Header, values: HostArray) -> HostArray:
    return values[:, :1] + values[:, 1:2] * values[:, 2:] if header.kind == MIXTURE else values


@np.errstate(all="ignore")
def probabilities(header: Header, values: HostArray) -> HostArray:
    weights = _members(header, values).astype(np.float64)
    if header.kind in ("logits", "log_probs"):
        weights = np.exp(weights - weights.max(axis=-1, keepdims=True))
    elif header.kind == "evidence":
        weights += header.prior
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


# Its name for --allow, or none if it only warns; and the function that gives its finding.
Check: TypeAlias = tuple[str, Callable[[Sample], str | None]]


def by_chance(a: HostArray, b: HostArray) -> float:
    """How often two columns of classes would agree if one were shuffled."""
    return float(_chances(a, b)[0])


def standard_error(chance: float | HostArray, rows: int) -> HostArray:
    return np.asarray(np.sqrt(np.maximum(chance * (1 - chance), 0) / rows))


def clearly_agree(a: HostArray, b: HostArray, errors: int = _CLEAR + 1) -> HostArray:
    """A cheap test that most sound columns of classes pass. It gives one answer per pair.

    Each of `a` and `b` is one column, or several, shaped (columns, rows).
    """
    chance, rows = _chances(a, b), a.shape[-1]
    return np.asarray((a == b).sum(axis=-1) / rows > chance + errors * standard_error(chance, rows))


def _chances(a: HostArray, b: HostArray) -> HostArray:
    classes, rows = int(max(a.max(), b.max())) + 1, a.shape[-1]

    def shares(columns: HostArray) -> HostArray:
        starts = classes * np.arange(columns.size // rows)[:, None]
        counts = np.bincount((columns + starts).ravel(), minlength=classes * len(starts))
        return np.asarray(counts.reshape(-1, classes) / rows)

    return np.asarray((shares(a) * shares(b)).sum(axis=1))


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
