"""The classes and the scores of answers, which only their predictions and labels show."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import NO_ANSWER, SAVED, UqError, refuse
from uq_cli.store.files.file import PIECE, pieces
from uq_cli.store.layout.record import ClassNames
from uq_cli.store.names import finder, folded, may_be_missing
from uq_cli.store.source.coded import first_of, looked_up, used, without
from uq_cli.store.source.labels import (
    MOST_CLASSES,
    doubt_word,
    encode_labels,
    is_ignored,
    is_predicted_as,
    mark,
)
from uq_cli.store.source.source import Coded, Source, shown
from uq_cli.text import as_number, listed, natural_order

_MARK = re.compile(r"-\d{2,}|9{2,}|255|65535")
_LEAST_ROWS = 10
_ROUNDED_ONE = 1 + 1e-6  # A probability in float32 may come to this.
_WORDS = {"yes": 1, "no": 0, "correct": 1, "incorrect": 0, "right": 1, "wrong": 0}


def with_answers(source: Source) -> Source:
    """With the columns `prediction`, `labels` and `failed`, and the confidence as a score."""
    how, columns, classes, names = source.reading, dict(source.columns), 0, None
    prediction, labels, correct = map(source.coded.get, ("prediction", "labels", "correct"))
    scratch, failed = how.scratch, source.failed
    if correct and (how.options.correct or not (prediction and labels)):
        # Without classes, every answer is class 0, and the label is 0 only if that was right.
        labels = without(correct, source.is_ood, scratch)
        columns["labels"] = judged = looked_up(labels, _judgements(labels), -1, scratch)
        if failed is not None and source.is_ood is None and np.all(failed | (judged >= 0)):
            columns["labels"] = np.where(failed, 1, judged)  # No one needs to judge an error.
        answers = (NO_ANSWER if prediction and not t else 0 for t in (prediction or labels).texts)
        columns["prediction"] = looked_up(prediction or labels, answers, 0, scratch)
    elif prediction:
        labels = labels and without(labels, source.is_ood, scratch)
        found, classes, names = _classes(without(prediction, failed, scratch), labels, source)
        columns |= found
    if "prediction" in columns:
        answered = columns["prediction"]
        if failed is not None:
            columns["prediction"] = scratch.mapped(
                lambda f, p: np.where(f, NO_ANSWER, p), failed, answered
            )
        elif any(NO_ANSWER in piece for piece in pieces(answered)):
            columns["failed"] = scratch.mapped(lambda piece: piece == NO_ANSWER, answered)
    columns = _with_confidence(source, columns) if "confidence" in columns else columns
    score = next((name.removeprefix(SAVED) for name in columns if name.startswith(SAVED)), None)
    return replace(
        source,
        header=replace(source.header, classes=classes, default_score=score),
        classes=ClassNames(names),
        columns=columns,
        coded={"labels": labels} if labels and "labels" in columns else {},
    )


def _judgements(correct: Coded) -> list[int]:
    """For each value of `correct`: 0 if the answer was right, 1 if wrong, and -1 if unknown."""
    values = {t: _WORDS.get(t.lower(), as_number(t)) if t else -1 for t in correct.texts}
    if others := {text for text in used(correct) if values[text] not in (0, 1, -1)}:
        text, array, row = first_of(correct, others)
        raise UqError(
            f"{array} holds '{text}' in {row}. Save 1 or true for a right answer, 0 or false for a "
            "wrong one, and nothing where it is not known."
        )
    return [1 - int(value) if value in (0, 1) else -1 for value in values.values()]


def _is_position(text: str) -> bool:
    value = as_number(text)
    return value is not None and value.is_integer() and 0 <= value < MOST_CLASSES


def _not_among(texts: Sequence[str], names: Sequence[str]) -> list[str]:
    find = finder(names)
    return [text for text in texts if find(text) is None]


def _classes(
    prediction: Coded, labels: Coded | None, source: Source
) -> tuple[dict[str, HostArray], int, list[str] | None]:
    """The predictions and labels as classes, how many classes there are, and their names."""
    how, names, expected = source.reading, source.classes.names, list(source.reading.classes)
    predicted = list(filter(None, used(prediction)))
    given = used(labels) if labels else []
    # As for outputs, -1 beside 1 alone is a class, even if it is never predicted.
    are_signs = {*predicted, *given} == {"-1", "1"} and how.options.ignore_label != -1
    given = [t for t in given if mark(t, how.options) is None or t in predicted or are_signs]
    if labels and names is None and not are_signs:
        kept = [text for text in given if not is_ignored(text, how.options)]
        _check_not_missing(prediction, labels, _not_among(kept, expected))
    are_numbers = all(map(_is_position, (*predicted, *given)))
    if names is None and not (are_numbers and (not expected or _not_among(predicted, expected))):
        names = predicted
        if labels:
            _check_same_form(prediction, predicted, labels, given)
            names = _merged(prediction, predicted, labels, given)
        names = sorted(names, key=natural_order)
    numbers = list(filter(_is_position, (*predicted, *given)))
    are_names = bool(names) and not _not_among(numbers, names or ())
    known, classes = ClassNames(names, are_stated=True), len(names) if names else MOST_CLASSES
    first = None if are_names else how.options.first_label or 0
    # --first-label is for the labels. Predictions follow it, unless one of them is 0.
    of_predictions = replace(
        how.options, first_label=first and int("0" not in predicted), ignore_label=None
    )
    columns = {
        "prediction": encode_labels(
            prediction, classes, known, replace(how, options=of_predictions), NO_ANSWER
        )[0]
    }
    if labels:
        of_labels = replace(how, options=replace(how.options, first_label=first))
        columns["labels"] = encode_labels(labels, classes, known, of_labels)[0]
    if names is None:
        classes = max(len(expected), *(int(column.max()) + 1 for column in columns.values()))
        return columns, classes, expected if len(expected) == classes > 0 else None
    # The classes of another set or a policy come first.
    joined, find = [*expected, *_not_among(names, expected)], finder(expected)
    new = itertools.count(len(expected))
    places = np.array([next(new) if (k := find(name)) is None else k for name in names], np.int64)

    def moved(piece: HostArray) -> HostArray:
        return np.where(piece < 0, piece, places[np.maximum(piece, 0)])

    return {key: how.scratch.mapped(moved, c) for key, c in columns.items()}, len(joined), joined


def _check_same_form(prediction: Coded, ours: list[str], labels: Coded, theirs: list[str]) -> None:
    """Refuse names beside numbers, which would make every answer wrong."""
    has_numbers = any(all(map(_is_position, texts)) for texts in (ours, theirs))
    if ours and theirs and has_numbers and _not_among(theirs, ours) == theirs:
        raise UqError(
            f"{prediction.file.name}: '{shown(prediction.key)}' holds {listed(ours, 3)}, but the "
            f"labels ('{shown(labels.key)}') are {listed(theirs, 3)}. Give the classes in order "
            "with --class-names."
        )


def _check_not_missing(prediction: Coded, labels: Coded, given: list[str]) -> None:
    """A label such as NA, -1 or 999 is a class only if its rows are apt to be predicted as it."""
    for word in given:
        if word == "-1":  # In a few rows, it is a class by the convention.
            is_doubtful = int(np.sum(labels.codes == labels.texts.index(word))) >= _LEAST_ROWS
        elif _MARK.fullmatch(word):
            others = (as_number(text) or 0 for text in (*given, *prediction.texts) if text != word)
            is_doubtful = not any(3 * abs(other) > abs(int(word)) for other in others)
        else:
            is_doubtful = may_be_missing(word)
        if is_doubtful and not is_predicted_as(word, prediction, labels):
            doubt_word(word, labels)


def _merged(prediction: Coded, predicted: list[str], labels: Coded, given: list[str]) -> list[str]:
    """The classes of predictions and labels, where one may be spelt in several ways."""
    ours, theirs = _twins(predicted), _twins(given)
    twins, words = ours + theirs, [text for text in ours + theirs if len(text) > 1]
    has_letters = len(words) < len(twins)
    if not has_letters and not (ours and theirs):
        first, others = (given, predicted) if ours else (predicted, given)
        return [*first, *{folded(text): text for text in _not_among(others, first)}.values()]
    # Single letters in both cases are classes, as in EMNIST, if both columns have them.
    names = list(dict.fromkeys([*predicted, *given]))
    doubtful = words or ([] if ours and theirs else twins)
    # Open-ended answers have a few such pairs by nature, which matter only if a row has both.
    if len({*doubtful}) > len(names) / 10 or (doubtful and _differ_in_spelling(prediction, labels)):
        a, b, *_ = (text for text in doubtful if folded(text) == folded(doubtful[0]))
        refuse(
            "label-spelling",
            f"{labels.file.name}: '{a}' and '{b}' are read as two classes. If they are one, "
            "spell it in one way, or list the classes with --class-names.",
        )
    return names


def _twins(texts: list[str]) -> list[str]:
    """Those that differ from another only in spelling."""
    counts = Counter(spellings := list(map(folded, texts)))
    return [text for text, spelling in zip(texts, spellings, strict=True) if counts[spelling] > 1]


def _differ_in_spelling(prediction: Coded, labels: Coded) -> bool:
    """Whether some answer is wrong only by its spelling."""
    ours, theirs = [*prediction.texts, ""], [*labels.texts, ""]  # The last is for ABSENT.
    for a, b in zip(pieces(prediction.codes, PIECE), pieces(labels.codes, PIECE), strict=True):
        pairs = ((ours[i], theirs[k]) for i, k in {*zip(a.tolist(), b.tolist(), strict=True)})
        if any(said != label and folded(said) == folded(label) for said, label in pairs):
            return True
    return False


def _with_confidence(source: Source, columns: dict[str, HostArray]) -> dict[str, HostArray]:
    """The confidence becomes the first score. It stays a column only if it is a probability."""
    confidence, how = columns["confidence"], source.reading
    outside = sum(np.count_nonzero((p < 0) | (p > _ROUNDED_ONE)) for p in pieces(confidence))
    if is_probability := not outside:
        confidence = how.scratch.mapped(lambda piece: np.minimum(piece, 1), confidence)
        columns = columns | {"confidence": confidence}
    if how.is_secondary and how.score == "msp" and outside > len(confidence) / 2:
        refuse(
            "different-sets",
            f"{source.name}: its confidence is mostly outside 0 to 1, but is compared with "
            "probabilities. If it is a percentage or a logarithm, save the probability.",
        )
    is_msp = how.score == "msp" or (is_probability and how.score != "negative_confidence")
    is_msp &= f"{SAVED}msp" not in columns
    name, top = (f"{SAVED}msp", 1) if is_msp else (f"{SAVED}negative_confidence", 0)
    columns = {name: how.scratch.mapped(lambda piece: top - piece, confidence)} | columns
    if not (is_msp and is_probability):
        del columns["confidence"]
    return columns
