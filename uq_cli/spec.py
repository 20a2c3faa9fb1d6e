"""The records that every part of uq shares, and its errors."""

import difflib
import errno
import hashlib
import math
import os
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property

from uq_cli.text import canonical, count

VERSION = "0.3.0"

# The `uq_format` of the files that uq writes, and the newest that it reads.
FILE_FORMAT = 1

MIXTURE = "mixture"  # A mixture of Dirichlets.
ANSWERS = "answers"  # No outputs: only scores, with perhaps a prediction and labels.
PADDING = -1  # The prediction of a token or pixel that is not there.
NO_ANSWER = -2  # The prediction of a row where the model failed to give a class.
UNLABELLED = (-1, -100)  # The labels of rows that have none.
SAVED = "scores/"  # What the key of a score that the user saved starts with.
METADATA = "metadata/"  # What a key starts with, if it is to have no role whatever its name.


@dataclass(frozen=True)
class Kind:
    """The facts about one kind of model output. `KINDS` has them by name."""

    arrays: tuple[str, ...]  # The keys under which it is saved.
    is_dirichlet: bool = False
    takes_prior: bool = False
    ood_score: str = "entropy"  # The default measure for detecting OOD data.
    mistake_score: str = "entropy"  # The default measure for detecting mistakes.
    # The value that makes K classes equally likely, which stands in for padding.
    uniform: Callable[[int], float] = lambda classes: 1 / classes


KINDS = {
    "logits": Kind(("logits",), uniform=lambda classes: 0),
    "probs": Kind(("probs",)),
    "log_probs": Kind(("log_probs",), uniform=lambda classes: -math.log(classes)),
    "evidence": Kind(
        ("evidence",), is_dirichlet=True, takes_prior=True, ood_score="vacuity", mistake_score="msp"
    ),
    "alpha": Kind(
        ("alpha",), is_dirichlet=True, takes_prior=True, ood_score="vacuity", mistake_score="msp"
    ),
    MIXTURE: Kind(
        ("alpha", "q", "tau"), is_dirichlet=True, ood_score="variance", mistake_score="msp"
    ),
    ANSWERS: Kind((), ood_score="msp", mistake_score="msp"),
}
OUTPUT_KINDS = tuple(name for name, kind in KINDS.items() if kind.arrays)


class UqError(Exception):
    """Bad input or usage. The message names the file, what was found and what to do."""


@contextmanager
def writing(name: object) -> Iterator[None]:
    """Turn a failure to write into a message."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        advice = "Free some space, or write" if error.errno == errno.ENOSPC else "Write"
        raise UqError(f"{name}: cannot be written ({cause}). {advice} somewhere else.") from error


_DISTRIBUTIONS = {"sklearn": "scikit-learn", "PIL": "pillow", "dateutil": "python-dateutil"}


def not_installed(what: str, error: ModuleNotFoundError) -> UqError:
    module = (error.name or "").partition(".")[0]
    package = _DISTRIBUTIONS.get(module, module)
    return UqError(f"{what} needs {package}, which is not installed. Run: pip install {package}")


class UqWarning(UserWarning):
    """The result is right, and something about it is worth knowing."""


# The checks that --allow can name. docs/checks.md says what each finds.
CHECKS = (
    *("other-kind", "softmax-twice", "top-classes", "extra-column", "empty-cells"),
    *("numbered-header", "blank-rows", "total-row", "shuffled-members", "repeated-members"),
    *("predicted-labels", "label-order", "label-spelling", "unrelated-labels", "row-order"),
    *("selective-labels", "reversed-score", "other-predictions", "positive-class"),
    *("different-sets", "reference-overlap", "other-reference", "training-rows", "other-group"),
    *("regression-targets", "checksum", "prose-replies", "missing-logprobs", "uneven-replies"),
)


@dataclass
class Doubts:
    """What the running workflow does about doubts, and those that it has had."""

    strict: bool = False  # A warning is an error.
    allow: Collection[str] = ()
    warnings: list[str] = field(default_factory=list)
    allowed: list[str] = field(default_factory=list)  # The checks that would have refused.
    refused: list[str] | None = None  # If it is a list, refusals go there and stop nothing.


_DOUBTS: ContextVar[Doubts | None] = ContextVar("doubts", default=None)


@contextmanager
def collecting(doubts: Doubts) -> Iterator[None]:
    outer = _DOUBTS.get()
    _DOUBTS.set(doubts)
    try:
        yield
    finally:
        _DOUBTS.set(outer)


def doubts_so_far() -> Doubts:
    return _DOUBTS.get() or Doubts()


def warn(message: str) -> None:
    """Only beside a result that is right. An expected event is a `Monitor.note` instead."""
    if (doubts := doubts_so_far()).strict:
        raise UqError(f"{message} (--strict makes this warning an error.)")
    if message not in doubts.warnings:
        doubts.warnings.append(message)
        warnings.warn(message, UqWarning, stacklevel=2)


def refuse(check: str, message: str) -> None:
    """Stop, since the result would most likely be wrong, unless the user allows this check."""
    assert check in CHECKS
    doubts = doubts_so_far()
    message += f" If the input is right as it was read, give --allow {check}."
    if check in doubts.allow:
        doubts.allowed += [] if check in doubts.allowed else [check]
    elif doubts.refused is None:
        raise UqError(message)
    else:
        doubts.refused.append(message)


def unknown(what: str, name: str, known: Iterable[str], advice: str = "") -> UqError:
    """The error for a misspelt name. Without `advice` it lists the known names."""
    known = list(known)
    nearest = difflib.get_close_matches(canonical(name), known, n=1, cutoff=0.5)
    guess = f" Did you mean '{nearest[0]}'?" if nearest else ""
    advice = advice or f"Choose from {', '.join(known)}."
    return UqError(f"unknown {what} '{name}'.{guess} {advice}")


@dataclass(frozen=True)
class Costs:
    """How outputs become decisions, where that is not by the top class."""

    table: tuple[tuple[float, ...], ...]  # table[y][a] is the cost of deciding a if the class is y.
    is_reported: bool = True  # False if it only stands for a threshold, and so has no units.
    is_from_file: bool = False  # That threshold is the one behind the file's own predictions.

    @staticmethod
    def at(threshold: float) -> "Costs":
        """Decides 1 where its probability is above `threshold`."""
        return Costs(((0.0, threshold), (1 - threshold, 0.0)), is_reported=False)

    @property
    def threshold(self) -> float | None:
        """For two classes: the probability above which 1 is decided, if the costs work that way."""
        if len(self.table) != 2:
            return None
        (right_0, false_alarm), (miss, right_1) = self.table
        if not self.is_reported:
            return false_alarm
        false_alarm, miss = false_alarm - right_0, miss - right_1
        return false_alarm / (false_alarm + miss) if false_alarm >= 0 < miss else None

    @property
    def dearest(self) -> float:
        return max(map(max, self.table))

    def decides_as(self, other: "Costs | None") -> bool:
        """Whether `other` can stand for these. Tables must be equal: they give scores units."""
        if self.is_reported:
            return other is not None and self.table == other.table and other.is_reported
        theirs = other.threshold if other else 0.5
        # To the digits that messages give.
        return theirs is not None and math.isclose(self.table[0][1], theirs, rel_tol=1e-5)

    @property
    def signature(self) -> dict[str, str]:
        if not self.is_reported:
            return {"threshold": _shortest(self.table[0][1])}
        cells = "/".join(",".join(map(_shortest, row)) for row in self.table)
        return {
            "costs": cells if len(cells) <= 24 else hashlib.sha256(cells.encode()).hexdigest()[:8]
        }

    def __str__(self) -> str:
        """It follows the word 'decides'."""
        if self.threshold is None:
            return "by a table of costs"
        if not self.is_reported:
            return f"class 1 above a probability of {self.threshold!r}"
        (right_0, false_alarm), (miss, right_1) = self.table
        pair = f"miss={miss:g}, false_alarm={false_alarm:g}"
        why = "by a table of costs" if right_0 or right_1 else pair
        return f"class 1 above a probability of {self.threshold:.6g} ({why})"

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """Kept, since a large table is looked up for every request."""
        return hash(self.table)


@dataclass(frozen=True)
class Header:
    """The kind and the shape of a set of model outputs."""

    kind: str
    samples: int
    classes: int
    members: int = 1
    groups: int = 1
    grouped: bool = False  # It has a group axis, even if of length 1.
    inner: tuple[tuple[str, int], ...] = ()  # Letter and length of token or pixel axes.
    prior: tuple[float, ...] = ()  # One per class, for evidence or alpha.
    is_multilabel: bool = False  # Its one inner axis, l, has a yes-or-no problem per label.
    default_score: str | None = None  # For answers: the first of the file's scores, if it has any.
    costs: Costs | None = None  # None if the decision is the top class.

    @property
    def traits(self) -> Kind:
        if score := self.default_score:
            return replace(KINDS[self.kind], ood_score=score, mistake_score=score)
        if self.costs:
            return replace(KINDS[self.kind], mistake_score="expected_cost")
        return KINDS[self.kind]

    @property
    def is_answers(self) -> bool:
        return self.kind == ANSWERS

    @property
    def is_binary(self) -> bool:
        return self.classes == 2 and not self.is_multilabel

    @property
    def reported_costs(self) -> Costs | None:
        """The costs, if they are in the user's units and do not only stand for a threshold."""
        return self.costs if self.costs and self.costs.is_reported else None

    @property
    def is_dirichlet(self) -> bool:
        return KINDS[self.kind].is_dirichlet

    def at_temperature(self, temperature: float) -> "Header":
        """A file's own threshold moves with the probabilities, so that its predictions stay."""
        if temperature == 1 or not (self.costs and self.costs.is_from_file):
            return self
        (_, threshold), (rest, _) = self.costs.table
        odds = math.exp(min(max(math.log(threshold / rest) / temperature, -700), 36))
        return replace(self, costs=Costs.at(odds / (1 + odds)))

    @property
    def is_one_network(self) -> bool:
        """Then it has no Excess risk."""
        return self.members == 1 and not (self.is_dirichlet or self.is_answers)

    @property
    def inner_shape(self) -> tuple[int, ...]:
        return tuple(size for _, size in self.inner)

    @property
    def rows_per_sample(self) -> int:
        return math.prod(self.inner_shape)

    @property
    def rows(self) -> int:
        """The number of scores that each measure gives for one group."""
        return self.samples * self.rows_per_sample

    @property
    def size(self) -> int:
        return self.groups * self.rows * self.members * self.classes

    @property
    def dimensions(self) -> str:
        parts = [count(self.groups, "group")] if self.grouped else []
        parts += [count(self.members, "member")] if self.members > 1 else []
        parts += [count(self.samples, "sample")]
        if self.is_multilabel:
            return " x ".join([*parts, count(self.rows_per_sample, "label")])
        parts += [f"{size:,} ({letter})" for letter, size in self.inner]
        parts += [count(self.classes, "class")] if self.classes else []
        return " x ".join(parts)

    def __str__(self) -> str:
        return f"{self.kind}, {self.dimensions}"


Temperature = float | tuple[float, ...]  # One for all groups, or one for each.


@dataclass(frozen=True)
class Signature:
    """The settings behind a result, so that it can be repeated and compared."""

    header: Header
    data: str  # A digest of the values that were read.
    temperature: Temperature
    reduce: str | None = None
    reference: str | None = None  # A digest of the rows that detectors were fitted on.
    posterior: str | None = None  # How the members were drawn from one network.

    def __str__(self) -> str:
        header = self.header
        fields: dict[str, object] = {"input": header.kind, "data": self.data}
        if header.grouped:
            fields["groups"] = header.groups
        if header.prior:
            fields["prior"] = ",".join(map(_shortest, short_prior(header.prior)))
        if not (header.is_dirichlet or header.is_answers):
            fields["members"] = header.members
        if "members" in fields or self.temperature != 1:
            each = self.temperature if isinstance(self.temperature, tuple) else [self.temperature]
            fields["temp"] = ",".join(map(_shortest, each))
        if header.costs:
            fields |= header.costs.signature
        if self.reduce:
            fields["reduce"] = self.reduce
        if self.posterior:
            fields["posterior"] = self.posterior
        if self.reference:
            fields["reference"] = self.reference
        fields |= {"dtype": "float64", "uq": VERSION}
        return "|".join(f"{name}:{value}" for name, value in fields.items())


def short_prior(prior: tuple[float, ...]) -> tuple[float, ...]:
    """One number, if every class has the same."""
    return prior[:1] if len(set(prior)) == 1 else prior


def _shortest(number: float) -> str:
    return repr(float(number)).removesuffix(".0")


class Monitor:
    """Receives notes and progress. This one ignores them; the command line's shows them."""

    def note(self, message: str) -> None:
        """One line on what was understood or done."""

    def progress(self, task: str, done: int, total: int, detail: str = "") -> None:
        """`done` of `total` steps of `task` are finished. `detail` may give running figures."""
