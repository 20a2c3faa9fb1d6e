"""Which class each label means: it may be a name, a position, or a number in a title."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import UqError, warn
from uq_cli.store.layout.coded import Coded, as_number, spelt
from uq_cli.store.layout.labels import NO_LABEL, mark
from uq_cli.store.reading import Reading
from uq_cli.text import count, listed

_ROWS_COMPARED = 2000
_WITHOUT = "To score without labels, give --labels none."

# By label: its class, or a mark. A label that means neither is left out.
Meaning = dict[str, int]
# Some rows at a time: their slice, and a function that gives the class predicted in each.
Predictions = Iterator[tuple[slice, Callable[[], HostArray]]]


@dataclass(frozen=True)
class Classes:
    """What a file of outputs says of its classes. Every list is in the order that uq reads."""

    count: int
    names: list[str] | None = None
    spellings: tuple[list[str], ...] = ()  # Other ways to write the names.
    first_number: int = 0  # In its titles.
    positions: list[int] | None = None  # Each class's number in the file, if it was aligned.
    places: list[int] | None = None  # Each class's place among the columns, if they were sorted.
    positive: str | None = None  # The name of class 1, if no other is known.


def lookup(names: Sequence[str]) -> Callable[[str], int | None]:
    """Finds a class by its name. Titles are often in another case than the cells below them."""
    exact = {name: k for k, name in enumerate(names)}
    folded = {name.casefold(): k for name, k in exact.items()}
    folded = folded if len(folded) == len(exact) else {}

    def find(text: str) -> int | None:
        found = exact.get(text, folded.get(text.casefold()))
        number = None if found is not None else as_number(text)
        return found if number is None else exact.get(spelt(number))

    return find


def order_of(names: Sequence[str], wanted: Sequence[str]) -> list[int] | None:
    """Where each wanted name is among `names`, if both are the same classes."""
    found = [place for place in map(lookup(names), wanted) if place is not None]
    return found if len(set(found)) == len(names) == len(wanted) else None


class Numbering:
    """Reads labels as the classes of outputs. `meaning` and `names` are the result."""

    def __init__(
        self, coded: Coded, classes: Classes, predictions: Predictions, reading: Reading
    ) -> None:
        self._coded, self._classes, self._reading = coded, classes, reading
        self._predictions, self._used = predictions, coded.used()
        self._marks = {t: m for t in self._used if (m := mark(t, reading)) is not None}
        self._given = [text for text in self._used if text not in self._marks]
        self.names, self.notes = classes.names, list[str]()
        self.are_numbers = all(as_number(text) is not None for text in self._given)
        self.meaning = self._of_numbers() if self.are_numbers else self._of_names()

    def _by_name(self, names: Sequence[str]) -> Meaning:
        find, ignored = lookup(names), str(self._reading.options.ignore_label)
        found = {text: find(text) for text in self._used if text != ignored}
        return self._marks | {text: k for text, k in found.items() if k is not None}

    def _by_position(self, first: int, positions: Sequence[int] | None) -> Meaning:
        classes = self._classes.count
        inverse = range(classes) if positions is None else np.argsort(positions).tolist()
        found = dict(self._marks)
        for text in self._given:
            value = (as_number(text) or 0.0) - first
            if value.is_integer() and 0 <= value < classes:
                found[text] = inverse[int(value)]
        return found

    def _is_whole(self, meaning: Meaning) -> bool:
        return len(meaning) == len(self._used)

    def _of_names(self) -> Meaning:
        classes = self._classes
        for names in filter(None, (classes.names, *classes.spellings)):
            if self._is_whole(meaning := self._by_name(names)):
                self.names = names
                return meaning
        if classes.names:
            known = self._by_name(classes.names)
            text, array, row = self._coded.first(t for t in self._given if t not in known)
            raise UqError(
                f"{array} holds '{text}', which is not among the classes "
                f"{listed(classes.names, 6)} ({row}). Correct it, or give --class-names. If such "
                f"rows are out of distribution, give --ood-where '{array.key}={text}'. {_WITHOUT}"
            )
        self.names = self._own_names()
        return self._by_name(self.names)

    def _own_names(self) -> list[str]:
        """The classes' names, where only the labels have any."""
        array, classes, ordered = self._coded.array, self._classes, sorted(self._given)
        positive = lookup(ordered)(classes.positive or "")
        if positive is not None and len(ordered) <= 2:
            name = ordered.pop(positive)
            self.notes.append(f"took '{name}' as class 1, since the column's title names it")
            return [*(ordered or [f"not {name}"]), name]
        if len(ordered) != classes.count:
            raise UqError(
                f"{array} holds {count(len(ordered), 'name')} ({listed(ordered, 4)}) for "
                f"{classes.count:,} classes. Give each class's name in order with --class-names."
            )
        warn(
            f"{array} holds names, which are taken in sorted order ({listed(ordered, 4)}), as "
            "scikit-learn and ImageFolder number them. --class-names gives the model's own order."
        )
        return ordered

    def _of_numbers(self) -> Meaning:
        classes, first = self._classes, self._reading.options.first_label
        by_name = self._by_name(classes.names) if classes.names else {}
        is_named = bool(classes.names) and self._is_whole(by_name) and not self._coded.are_positions
        # Neither a class named -1 nor one named True can be a position.
        if is_named and any(
            k >= 0 and (t in self._marks or t.isalpha()) for t, k in by_name.items()
        ):
            return by_name
        if signs := self._signs():
            return signs
        if first is None:
            first = classes.first_number if 0 not in map(as_number, self._given) else 0
            if first and self._given:
                self.notes.append(
                    "took the labels to count from 1, as the titles do (--first-label changes that)"
                )
        by_position = self._by_position(first, classes.positions)
        readings = {"the classes' positions": by_position}
        if is_named:
            # A table's titles are what its labels most likely mean, and a list of names is not.
            named = {"the classes' names": by_name}
            is_text = self._coded.array.stored.dtype.kind not in "biuf"
            readings = named | readings if is_text or classes.spellings else readings | named
        if classes.places:
            readings["the columns' positions in the file"] = self._by_position(
                first, classes.places
            )
        fitting: dict[str, Meaning] = {}
        for what, meaning in readings.items():
            if self._is_whole(meaning) and meaning not in fitting.values():
                fitting[what] = meaning
        if not fitting:
            raise self._refusal(by_position, first)
        return self._best(fitting) if len(fitting) > 1 else next(iter(fitting.values()))

    def _signs(self) -> Meaning | None:
        """For a model of two classes, labels of -1 and +1, as for an SVM, are 0 and 1."""
        options = self._reading.options
        signs = {text: as_number(text) for text in self._used if self._marks.get(text) != NO_LABEL}
        if self._classes.count != 2 or options.first_label or set(signs.values()) != {-1, 1}:
            return None
        warn(
            f"{self._coded.array} holds only -1 and 1, which are read as classes 0 and 1. "
            "If -1 marks unlabelled rows, give --ignore-label -1."
        )
        positions = self._classes.positions or [0, 1]
        return self._marks | {text: positions.index(sign == 1) for text, sign in signs.items()}

    def _best(self, readings: dict[str, Meaning]) -> Meaning:
        """The reading that the accuracy supports. The first is the usual one."""
        coded, hits, rows = self._coded, np.zeros(len(readings), int), 0
        tables = np.array(
            [[*(m.get(t, NO_LABEL) for t in coded.values), NO_LABEL] for m in readings.values()]
        )
        for span, predicted in self._predictions:
            labels = tables[:, coded.codes[span]]
            if (differ := (labels != labels[0]).any(axis=0)).any():
                hits += (labels == predicted())[:, differ].sum(axis=1)
                rows += int(differ.sum())
            if rows >= _ROWS_COMPARED:
                break
        best, second = np.argsort(-hits, kind="stable")[:2]
        lead, what = hits[best] - hits[second], list(readings)
        is_usual = best == 0 and lead > 0 and 2 * hits[0] > rows
        if is_usual or lead > 2 * math.sqrt(hits[best] + hits[second]):
            self.notes.append(f"took the labels as {what[best]}, which the accuracy supports")
            return readings[what[best]]
        warn(
            f"{coded.array} is read as {what[0]}, but could be {what[1]}, and the accuracy does "
            "not tell. Save the labels and the classes under names that are not numbers."
        )
        return readings[what[0]]

    def _refusal(self, known: Meaning, first: int) -> UqError:
        classes = self._classes.count
        text, array, row = self._coded.first(t for t in self._given if t not in known)
        advice = (
            f"Number them from {first} to {classes - 1 + first}, and mark unlabelled rows with -1 "
            "or -100, or name their mark with --ignore-label."
        )
        values = [as_number(text) or 0.0 for text in self._given]
        if not first and self._is_whole(self._by_position(1, None)):
            advice = (
                f"The labels run from {min(values):g} to {max(values):g}: give --first-label 1 to "
                "shift them."
            )
        return UqError(
            f"{array.container.name}: label {text} in {row} of '{array.key}' is not one of the "
            f"{classes:,} classes. {advice} {_WITHOUT}"
        )
