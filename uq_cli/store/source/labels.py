"""From labels as they were saved to class numbers. A label may be a name, a position or a mark."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.options import ReadOptions
from uq_cli.spec import UNLABELLED, UqError, refuse
from uq_cli.store import names
from uq_cli.store.files.file import File, per_row, pieces
from uq_cli.store.files.scratch import Scratch
from uq_cli.store.layout.record import ClassNames, Reading
from uq_cli.store.layout.roles import labels_are_classes
from uq_cli.store.source.coded import (
    distinct,
    first_of,
    from_one_hot,
    looked_up,
    read_coded,
    used,
    without,
)
from uq_cli.store.source.source import ABSENT, Coded, Source, shown
from uq_cli.text import as_number, count, listed

MOST_CLASSES = 10_000_000
NO_LABEL = UNLABELLED[1]
_MOST_LISTED = 12
_WITHOUT = "To score without labels, give --labels none."


def is_ignored(text: str, options: ReadOptions) -> bool:
    if isinstance(ignored := options.ignore_label, str):
        return names.is_spelling_of(text, ignored)
    return ignored is not None and as_number(text) == ignored


def mark(text: str, options: ReadOptions) -> int | None:
    """-1 or -100, if this label says that its row has none."""
    value = as_number(text) if text and not is_ignored(text, options) else NO_LABEL
    return int(value) if value is not None and value in UNLABELLED else None


class _Labels:
    """The readings of some labels, as `classes` classes. Each maps a label to a class or a mark."""

    def __init__(self, coded: Coded, classes: int, options: ReadOptions) -> None:
        self.coded, self.classes, self.options, self.used = coded, classes, options, used(coded)
        self.marks = {t: found for t in self.used if (found := mark(t, options)) is not None}
        self.given = [text for text in self.used if text not in self.marks]
        self.name = f"{coded.file.name}: '{shown(coded.key)}'"

    def by_name(self, classes: list[str]) -> dict[str, int]:
        find = names.finder(classes)
        found = {text: find(text) for text in self.used if not is_ignored(text, self.options)}
        return self.marks | {text: k for text, k in found.items() if k is not None}

    def by_position(self, first: int) -> dict[str, int]:
        found = {text: (as_number(text) or 0.0) - first for text in self.given}
        fitting = {t: int(k) for t, k in found.items() if k.is_integer() and 0 <= k < self.classes}
        return self.marks | fitting

    def fits(self, meaning: dict[str, int]) -> bool:
        return len(meaning) == len(self.used)

    def of_names(self, known: ClassNames, notes: list[str]) -> tuple[dict[str, int], list[str]]:
        spellings = list(filter(None, (known.names, *known.spellings)))
        for spelling in spellings:
            if self.fits(meaning := self.by_name(spelling)):
                return meaning, spelling
        if known.names:
            text, array, row = first_of(self.coded, {*self.given} - {*self.by_name(known.names)})
            raise UqError(
                f"{array} holds '{text}', which is not among the classes {listed(known.names, 6)} "
                f"({row}). Correct it, or give --class-names. If such rows are out of "
                f"distribution, give --ood-where '{shown(self.coded.key)}={text}', and if they "
                f"have no label, --ignore-label '{text}'. {_WITHOUT}"
            )
        ordered = sorted(self.given)
        if len(ordered) > self.classes:  # Perhaps they are spelt in several ways.
            ordered = sorted({names.folded(text) for text in ordered})
        if (place := names.finder(ordered)(known.positive or "")) is not None and len(ordered) <= 2:
            positive = ordered.pop(place)
            notes.append(f"took '{positive}' as class 1, since the column is named for it")
            ordered = [*(ordered or [f"not {positive}"]), positive]
        elif len(ordered) != self.classes:
            raise UqError(
                f"{self.name} holds {count(len(ordered), 'name')} ({listed(ordered, 4)}) for "
                f"{self.classes:,} classes. Give each class's name in order with --class-names."
            )
        else:
            notes.append(
                f"took the labels' names in sorted order ({listed(ordered, 4)}), as scikit-learn "
                "and ImageFolder number them (--class-names changes that)"
            )
        return self.by_name(ordered), ordered

    def of_numbers(self, known: ClassNames, notes: list[str]) -> dict[str, int]:
        coded, first = self.coded, self.options.first_label
        by_name = self.by_name(known.names or [])
        are_names = bool(known.names) and self.fits(by_name) and not coded.are_positions
        # Neither a class named -1 nor one named True can be a position.
        if are_names and any(
            k >= 0 and (t in self.marks or t.isalpha()) for t, k in by_name.items()
        ):
            return by_name
        if signs := self._signs():
            notes.append(
                "took the labels -1 and 1 as classes 0 and 1 (--ignore-label changes that)"
            )
            return signs
        if coded.are_positions:
            first = 0
        elif first is None and known.first_number and 0 not in map(as_number, self.given):
            first = 1
            notes.append(
                "took the labels to count from 1, as the columns do (--first-label changes that)"
            )
        by_position = self.by_position(first or 0)
        are_positions = self.fits(by_position) and (first is not None or not known.were_sorted)
        if are_names and (not are_positions or by_name == by_position):
            return by_name
        if are_names and first is None:
            if known.are_stated or coded.are_names:
                return by_name
            raise UqError(
                f"{self.name} could hold the classes' names ({listed(known.names or [], 4)}) or "
                "their positions. For positions give --first-label 0, and for names give "
                "--class-names the same names."
            )
        if not are_positions:
            raise self._refusal(by_name if self.fits(by_position) else by_position, first or 0)
        return by_position

    def _signs(self) -> dict[str, int] | None:
        """For a model of two classes, labels of -1 and +1, as for an SVM, are 0 and 1."""
        signs = {text: as_number(text) for text in self.used if self.marks.get(text) != NO_LABEL}
        if self.classes != 2 or self.options.first_label or set(signs.values()) != {-1, 1}:
            return None
        if self.coded.votes is not None:
            return None
        return self.marks | {text: int(sign == 1) for text, sign in signs.items()}

    def _refusal(self, known: dict[str, int], first: int) -> UqError:
        text, array, row = first_of(self.coded, {*self.given} - {*known})
        advice = (
            f"Number them from {first} to {self.classes - 1 + first}, and mark unlabelled rows "
            "with -1 or -100, or name their mark with --ignore-label."
        )
        values = [as_number(text) or 0.0 for text in self.given]
        if self.fits(self.by_position(first)):
            advice = "If the labels are positions among the sorted columns, give --first-label 0."
        elif not first and self.fits(self.by_position(1)):
            span = f"from {min(values):g} to {max(values):g}"
            advice = f"The labels run {span}: give --first-label 1 to shift them."
        elif len(self.given) == self.classes <= _MOST_LISTED:  # As in a mask of 0 and 255.
            listing = ",".join(sorted(self.given, key=lambda text: as_number(text) or 0.0))
            advice = f"If each value is a class, give --class-names {listing}. If not: {advice}"
        file, _, key = array.rpartition(": '")
        return UqError(
            f"{file}: label {text} in {row} of '{key} is not one of the {self.classes:,} classes. "
            f"{advice} {_WITHOUT}"
        )


def encode_labels(
    coded: Coded, classes: int, known: ClassNames, how: Reading, absent: int = NO_LABEL
) -> tuple[HostArray, list[str] | None, list[str]]:
    """Each row's class or mark, the names of the classes, and notes on what was assumed.

    This is the one reading of labels, for outputs and answers. It never sees outputs.
    """
    labels, found, notes = _Labels(coded, classes, how.options), known.names, list[str]()
    if all(as_number(text) is not None for text in labels.given):
        meaning = labels.of_numbers(known, notes)
    else:
        meaning, found = labels.of_names(known, notes)
    values = (meaning.get(text, absent) if text else absent for text in coded.texts)
    return looked_up(coded, values, absent, how.scratch), found, notes


def with_missing_as_empty(source: Source) -> Source:
    """A word such as NA is a missing label or prediction, wherever it cannot be a class."""
    coded, notes, words = dict(source.coded), source.notes, _missing_words(source)
    for role, saved in source.coded.items():
        possible = filter(names.may_be_missing, saved.texts)
        if missing := [text for text in possible if role == "correct" or text in words]:
            places = dict[str, int]()
            codes = [places.setdefault("" if t in missing else t, len(places)) for t in saved.texts]
            coded[role] = saved._replace(
                texts=list(places),
                codes=looked_up(saved, codes, ABSENT, source.reading.scratch),
                are_names=any(text and as_number(text) is None for text in places),
            )
            notes += (f"took {listed(missing)} in '{shown(saved.key)}' as missing",)
    return replace(source, coded=coded, notes=notes)


def _missing_words(source: Source) -> list[str]:
    """Those beside class numbers, or beside as many names as the outputs have classes."""
    how, classes = source.reading, source.header.classes
    prediction, labels = map(source.coded.get, ("prediction", "labels"))
    if "correct" in source.coded and (how.options.correct or not labels):
        return []  # It judges any answer, whatever that says.
    if not any(any(map(names.may_be_missing, c.texts)) for c in (prediction, labels) if c):
        return []
    labels = labels and without(labels, source.is_ood, how.scratch)
    texts = [text for column in (prediction, labels) if column for text in used(column)]
    texts = [text for text in dict.fromkeys(texts) if mark(text, how.options) is None]
    words = list(filter(names.may_be_missing, texts))
    others = {names.folded(text) for text in texts if text not in words}
    for known in filter(None, (source.classes.names, *source.classes.spellings, how.classes)):
        words = [word for word in words if names.finder(known)(word) is None]
    if 0 < classes <= len(others):
        return words
    if any(as_number(text) is None for text in others):
        return []
    # As in 1, 2 and none: a word may be the one class that is left, or one that is predicted.
    is_left = len(others) == classes - 1 > 1 and len(words) == 1 and not source.classes.names
    for word in words[:]:
        if labels and (is_predicted_as(word, prediction, labels) if prediction else is_left):
            doubt_word(word, labels)
            words.remove(word)
    return words


def is_predicted_as(word: str, prediction: Coded, labels: Coded) -> bool:
    """Whether the rows with this label get it as their prediction, mostly or beyond chance."""
    is_same = np.array([*(names.is_spelling_of(text, word) for text in prediction.texts), False])
    predicted = is_same[prediction.codes]
    hits = predicted[np.array([*(text == word for text in labels.texts), False])[labels.codes]]
    expected = predicted.mean() * len(hits)
    return bool(hits.any() and hits.sum() >= min(len(hits) / 2, expected + 3 * np.sqrt(expected)))


def doubt_word(word: str, labels: Coded) -> None:
    _, array, row = first_of(labels, {word})
    refuse(
        "label-spelling",
        f"{array} holds '{word}' ({row}), which is read as a class. If it means that a row has no "
        f"label, give --ignore-label '{word}', or leave such cells empty.",
    )


def with_labels(source: Source) -> Source:
    """With the column `labels`. A token or pixel that is marked as unlabelled is padding."""
    if (coded := source.coded.get("labels")) is None:
        return source
    header, how, columns = source.header, source.reading, dict(source.columns)
    is_marked = [mark(text, how.options) is not None for text in coded.texts]
    if not labels_are_classes(source.parts[0].layout, how):
        source = replace(source, coded={})
        if all(is_marked):  # Then they do not tell padding from the rest.
            return source
    else:
        known = ClassNames() if header.is_multilabel else source.classes
        given_labels = without(coded, source.is_ood, how.scratch)
        # Padding may have any label, unless that is needed to count the classes' names.
        if header.inner and source.mask is not None and (known.names or not coded.are_names):
            is_padding = how.scratch.mapped(np.logical_not, source.mask)
            given_labels = without(given_labels, is_padding, how.scratch)
        columns["labels"], found, notes = encode_labels(given_labels, header.classes, known, how)
        if coded.votes is not None:
            columns["votes"] = coded.votes
            notes.append("took the labels as votes for each class")
        classes = source.classes if header.is_multilabel else replace(known, names=found)
        source = replace(source, classes=classes, notes=(*source.notes, *notes))
    if header.inner and not header.is_multilabel and any(is_marked):
        padding = looked_up(coded, is_marked, False, how.scratch)
        everywhere = np.broadcast_to(-1, padding.shape), np.broadcast_to(True, padding.shape)
        given = columns.get("labels", everywhere[0]), columns.get("mask", everywhere[1])
        mask = how.scratch.mapped(lambda p, y, kept: kept & ~(p & (y < 0)), padding, *given)
        columns |= {} if mask.all() else {"mask": mask}
    return replace(source, columns=columns)


def with_unlabelled(source: Source, saved: Coded) -> Source:
    """With the column `unlabelled`, if some rows could have a label and do not."""
    if "unlabelled" in source.columns:  # `convert` saved it.
        return source
    options, scratch = source.reading.options, source.reading.scratch
    is_missing = [not text or mark(text, options) == -1 for text in saved.texts]
    if source.header.inner or not (any(is_missing) or "label_order" in source.columns):
        return source
    others = [column for column in (source.is_ood, source.failed) if column is not None]

    def unlabelled(missing: HostArray, labels: HostArray, *set_aside: HostArray) -> HostArray:
        return np.asarray(missing & (labels < 0) & ~np.any(set_aside, axis=0))

    missing = looked_up(saved, is_missing, True, scratch)
    found = scratch.mapped(unlabelled, missing, source.columns["labels"], *others)
    return (
        replace(source, columns={**source.columns, "unlabelled": found}) if found.any() else source
    )


def with_ood_rows(source: Source) -> Source:
    """With the column `is_ood`, if it has the column that --ood-where names."""
    name, wanted = map(str, source.reading.options.ood_where or ())
    number, scratch = as_number(wanted), source.reading.scratch
    number = math.nan if number is None else number  # Which equals nothing.

    def matches(texts: Iterable[str], are_numbers: bool = False) -> list[bool]:
        value = number if are_numbers or number.is_integer() else math.nan  # 1.10 is not 1.1.
        return [names.is_spelling_of(t, wanted) or as_number(t) == value for t in texts]

    labels = None if source.header.inner else source.coded.get("labels")
    column = None if labels and name == shown(labels.key) else source.find_metadata(name)
    if column is not None:
        are_numbers, found = column.dtype.kind == "f", map(distinct, pieces(column))
        is_ood = scratch.column(np.take(matches(texts, are_numbers), at) for texts, at in found)
    elif labels and name in (shown(labels.key), "label", "labels"):
        is_ood = looked_up(labels, matches(labels.texts), False, scratch)
    else:
        return source
    return replace(source, columns={**source.columns, "is_ood": is_ood})


def training_labels(file: File, key: str, rows: int) -> tuple[HostArray, list[str]]:
    """Each row's place among the sorted distinct labels, and those, with any such as -1 or NA."""
    how, stored = Reading(ReadOptions(), Scratch(math.inf)), file.array(key)
    is_wide = len(stored.shape) == 2 and stored.shape[1] > 1 and len(stored) == rows
    parts = from_one_hot(file, key, stored, None) if is_wide else per_row(file, key, (rows,))
    values = np.concatenate(list(parts))
    coded = read_coded(file, key, [values], 1, how)
    if not coded.are_names and (odd := {t for t in coded.texts if not t.lstrip("-").isdecimal()}):
        text, array, row = first_of(coded, odd)
        raise UqError(
            f"{array} is {text or 'nan'} in {row}. uq trains classifiers, not regressions. "
            "Save integers or text."
        )
    found, places = np.unique(values, return_inverse=True)
    return places, [str(label if coded.are_names else int(label)) for label in found.tolist()]
