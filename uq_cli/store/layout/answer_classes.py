"""The classes of answers, which only their predictions and labels show."""

from collections.abc import Sequence

from uq_cli.spec import NO_ANSWER, UqError
from uq_cli.store.layout.coded import Coded, as_number
from uq_cli.store.layout.labels import NO_LABEL, mark
from uq_cli.store.layout.numbering import Meaning, lookup
from uq_cli.store.locate import natural_order
from uq_cli.store.reading import Reading
from uq_cli.store.verify.checks import MOST_CLASSES
from uq_cli.text import listed

_RIGHT, _WRONG = 0, 1  # As labels, beside a prediction of 0.
_WORDS = {"yes": 1, "no": 0, "correct": 1, "incorrect": 0, "right": 1, "wrong": 0}


def judgements(correct: Coded) -> Meaning:
    """`correct` as labels: 0 where the answer was right, 1 where wrong, and -1 where unknown."""
    meaning = {"": -1}
    for text in correct.used():
        value = _WORDS.get(text.lower(), as_number(text))
        if value in (0, 1, -1):
            meaning[text] = {1.0: _RIGHT, 0.0: _WRONG, -1.0: -1}[value or 0.0]
    if others := [text for text in correct.used() if text not in meaning]:
        text, array, row = correct.first(others)
        raise UqError(
            f"{array} holds '{text}' in {row}. Save 1 or true for a right answer, 0 or false for a "
            "wrong one, and nothing where it is not known."
        )
    return meaning


def _position(text: str) -> int | None:
    value = as_number(text)
    is_position = value is not None and value.is_integer() and 0 <= value < MOST_CLASSES
    return int(value or 0) if is_position else None


class AnswerClasses:
    """`predicted` and `labelled` give each value's class, of `count` classes with these `names`.

    `names` are the file's own, or those of --class-names. Other names may join the expected ones.
    """

    def __init__(
        self, prediction: Coded, labels: Coded | None, names: list[str] | None, reading: Reading
    ) -> None:
        said = [text for text in prediction.used() if text]
        given = labels.used() if labels else []
        marks = {t: m for t in given if t not in said and (m := mark(t, reading)) is not None}
        marks |= {t: NO_LABEL for t in given if t == str(reading.options.ignore_label)}
        given = [text for text in given if text not in marks]
        first, expected = reading.options.first_label or 0, reading.expected.classes
        is_numbers = all(_position(text) is not None for text in (*said, *given))
        self.names: list[str] | None = None
        if names is None and is_numbers and not (expected and _are_among(said, expected)):
            self.names = list(expected) if expected else None
            self.labelled = _by_position(labels, given, first, MOST_CLASSES) if labels else {}
            first *= 0 not in map(_position, said)
            self.predicted = _by_position(prediction, said, first, MOST_CLASSES)
            highest = max((*self.predicted.values(), *self.labelled.values()), default=-1)
            self.count = max(highest + 1, len(self.names or ()))
            self.names = self.names if len(self.names or ()) == self.count else None
        else:
            if names is None and labels:
                _check_same_form(prediction, said, labels, given)
            own = names or _names_of(said, given)
            self.names = [*(expected or ()), *_not_among(own, expected or ())]
            numbers = [text for text in (*said, *given) if _position(text) is not None]
            self._numbers_are_names = _are_among(numbers, own)
            self.predicted = self._read(prediction, said, own, first * ("0" not in said))
            self.labelled = self._read(labels, given, own, first) if labels else {}
            self.count = len(self.names)
        self.predicted[""] = NO_ANSWER
        self.labelled |= marks

    def _read(self, coded: Coded, texts: list[str], own: list[str], first: int) -> Meaning:
        find = lookup(self.names or ())
        is_numbers = all(_position(text) is not None for text in texts)
        if is_numbers and (coded.are_positions or not self._numbers_are_names):
            positions = _by_position(coded, texts, first, len(own))
            return {text: find(own[k]) or 0 for text, k in positions.items()}
        if unknown := _not_among(texts, own):
            text, array, row = coded.first(unknown)
            raise UqError(
                f"{array} holds '{text}', which is not among the classes {listed(own, 6)} ({row}). "
                "Correct it, or give every class in --class-names."
            )
        return {text: find(text) or 0 for text in texts}


def _not_among(texts: Sequence[str], names: Sequence[str]) -> list[str]:
    find = lookup(names)
    return [text for text in texts if find(text) is None]


def _are_among(texts: Sequence[str], names: Sequence[str]) -> bool:
    return not _not_among(texts, names)


def _names_of(said: list[str], given: list[str]) -> list[str]:
    return sorted([*said, *_not_among(given, said)], key=natural_order)


def _by_position(coded: Coded, texts: list[str], first: int, classes: int) -> Meaning:
    found = {text: (_position(text) or 0) - first for text in texts}
    if others := [text for text, k in found.items() if not 0 <= k < classes]:
        text, array, row = coded.first(others)
        raise UqError(
            f"{array} holds {text} in {row}, which is no class if they count from {first}. "
            "Check --first-label and --class-names."
        )
    return found


def _check_same_form(prediction: Coded, said: list[str], labels: Coded, given: list[str]) -> None:
    """Refuse names beside numbers, which would make every answer wrong."""
    has_numbers = any(all(_position(t) is not None for t in texts) for texts in (said, given))
    if said and given and has_numbers and _not_among(given, said) == given:
        raise UqError(
            f"{prediction.array} holds {listed(said, 3)}, but the labels ('{labels.array.key}') "
            f"are {listed(given, 3)}. Give the classes in order with --class-names."
        )
