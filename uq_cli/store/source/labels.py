"""From labels as they were saved to class numbers. A label may be a name, a position or a mark."""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.options import ReadOptions
from uq_cli.spec import UNLABELLED, Header, UqError
from uq_cli.store import names
from uq_cli.store.files.file import File, Stored, per_row, pieces
from uq_cli.store.files.scratch import Scratch
from uq_cli.store.layout.axes import is_one_hot
from uq_cli.store.layout.columns import class_names
from uq_cli.store.layout.record import ClassNames, Layout, Part, Reading
from uq_cli.store.layout.roles import labels_array
from uq_cli.store.source.source import ABSENT, Coded, Source, shown
from uq_cli.store.source.votes import by_rows, most_voted, read_votes
from uq_cli.text import as_number, count, listed, spelt

MOST_CLASSES = 10_000_000
NO_LABEL = UNLABELLED[1]
_OTHER_VALUES = 100_000  # How many may be no class, such as the labels of OOD rows.
_SMALL_RANGE = 1 << 16
_WITHOUT = "To score without labels, give --labels none."


def distinct(piece: HostArray) -> tuple[list[str], HostArray]:
    """The values as text, and each row's place among them."""
    if piece.dtype.kind in "biu" and piece.size and piece.dtype != np.uint64:
        low = int(piece.min())
        if int(piece.max()) - low < _SMALL_RANGE:  # Counting is much quicker than sorting.
            offsets = piece.astype(np.int64) - low
            present = np.bincount(offsets) > 0
            values = np.flatnonzero(present) + low
            return list(map(str, values.tolist())), (np.cumsum(present) - 1)[offsets]
    values, places = np.unique(piece, return_inverse=True)
    return [spelt(value).strip() for value in values.tolist()], places


def read_coded(
    file: File, key: str, parts: Iterable[HostArray], width: int, how: Reading, most: float = np.inf
) -> Coded:
    """`most` limits the distinct values, so that a wrong column is refused quickly."""
    seen, kinds = dict[str, int](), set[str]()

    def codes(piece: HostArray) -> HostArray:
        if piece.dtype.kind not in "biufUT":
            raise UqError(
                f"{file.name}: '{key}' holds {piece.dtype} values. Save class numbers or names."
            )
        kinds.add(piece.dtype.kind)
        texts, places = distinct(piece)
        known = [seen.setdefault(text, len(seen)) for text in texts]
        if len(seen) > most:
            raise UqError(
                f"{file.name}: '{key}' holds far more values than there are classes "
                f"({listed([*seen], 3)}). Name the labels with --labels, or give --labels none."
            )
        return np.array(known, np.int32)[places]

    def locate(row: int) -> tuple[str, str]:
        return file.name, file.row_name(row // width)

    column = how.scratch.column(map(codes, parts))
    are_ours = kinds <= set("iu") and file.find("uq_format") is not None
    return Coded(list(seen), column, file, key, locate, are_ours, bool(kinds & set("UT")))


def read_labels(part: Part, header: Header, classes: ClassNames, how: Reading) -> Coded:
    """One per row of outputs with this `header`. A column per class is one-hot, or votes."""
    (_, file, layout), shape = part, (header.samples, *header.inner_shape)
    key, stored, order = layout.roles["labels"], labels_array(file, layout), None
    if layout.label_columns[1:] and classes.names:
        found = class_names(layout.label_columns)
        order = names.order_of((found.names, *found.spellings), classes.names)
    is_wide, votes = stored.shape == (*shape, header.classes) and not header.is_multilabel, None
    if is_wide and all(map(is_one_hot, file.read(key, stored))):
        parts = _one_hot(file, key, stored, order)
    elif is_wide:
        votes = read_votes(file, key, stored, order, how.scratch)
        parts = map(most_voted, by_rows(votes, header.classes))
    elif header.is_multilabel and file.is_table and _are_class_lists(file, layout, stored, shape):
        parts = _from_class_lists(file, key, stored, shape[1], classes, how.options)
    elif header.is_multilabel and stored.shape == shape:
        parts = (p[:, order or layout.order or slice(None)].ravel() for p in file.read(key, stored))
    else:
        parts = per_row(file, key, shape, stored)
    most = np.inf if header.is_answers else header.classes + _OTHER_VALUES
    coded = read_coded(file, key, parts, header.rows_per_sample, how, most)
    return coded._replace(are_positions=True, votes=votes) if is_wide else coded


def _are_class_lists(file: File, layout: Layout, stored: Stored, shape: tuple[int, ...]) -> bool:
    """Whether each row lists the labels that it has, and not a 0 or 1 for every label."""
    if layout.label_columns or len(stored.shape) != 2 or len(stored) != shape[0]:
        return False
    if stored.dtype.kind in "UT" or "empty" in stored.blanks:
        return True
    return stored.shape[1] == 1 or bool((file.peek(stored) > 1).any())


def _from_class_lists(
    file: File, key: str, stored: Stored, labels: int, classes: ClassNames, options: ReadOptions
) -> Iterator[HostArray]:
    file.check_cells(stored, ("word", "null", "nan"))
    first, is_text = options.first_label or 0, stored.dtype.kind in "UT"
    find = names.finder(
        (classes.names or ()) if is_text else [str(first + k) for k in range(labels)]
    )
    for piece in file.read(key, stored):
        texts, places = distinct(piece.ravel())
        found = [find(text) if text else labels for text in texts]  # The last is for padding.
        if None in found:
            raise UqError(
                f"{file.name}: '{key}' lists '{texts[found.index(None)]}', which is not one of the "
                f"{labels:,} labels. Check --first-label, or name them in order with --class-names."
            )
        marks = np.zeros((len(piece), labels + 1), np.int8)
        np.put_along_axis(marks, np.array(found, int)[places].reshape(piece.shape), 1, axis=1)
        yield marks[:, :-1].ravel()


def _one_hot(file: File, key: str, stored: Stored, order: list[int] | None) -> Iterator[HostArray]:
    done = 0
    for piece in file.read(key, stored):
        if not is_one_hot(piece):
            row = next(i for i in range(len(piece)) if not is_one_hot(piece[i : i + 1]))
            raise UqError(
                f"{file.name}: '{key}' has a value for each class, but {file.row_name(done + row)} "
                "is not one-hot. Save one class per sample."
            )
        done += len(piece)
        yield piece[..., order or slice(None)].argmax(axis=-1).ravel()


def looked_up(
    coded: Coded, values: Iterable[object], absent: object, scratch: Scratch
) -> HostArray:
    """For each row, the one of `values` that stands for its text."""
    return scratch.mapped(np.array([*values, absent]).take, coded.codes)


def used(coded: Coded) -> list[str]:
    """The values that some row has."""
    found = np.zeros(len(coded.texts) + 1, bool)
    for piece in pieces(coded.codes):
        found[piece] = True
    return list(itertools.compress(coded.texts, found.tolist()))


def without(coded: Coded, marks: HostArray | None, scratch: Scratch) -> Coded:
    """With no value in the rows, or in the samples, that are marked."""
    if marks is None:
        return coded
    marks = marks.repeat(width) if (width := len(coded.codes) // len(marks)) > 1 else marks
    return coded._replace(
        codes=scratch.mapped(lambda c, m: np.where(m, ABSENT, c), coded.codes, marks)
    )


def first_of(coded: Coded, texts: Collection[str]) -> tuple[str, str, str]:
    """Of the first row that has one of these values: the value, its file and key, and its place."""
    row = int(np.array([*(text in texts for text in coded.texts), False])[coded.codes].argmax())
    file, place = coded.locate(row)
    return coded.texts[coded.codes[row]], f"{file}: '{shown(coded.key)}'", place


def mark(text: str, options: ReadOptions) -> int | None:
    """-1 or -100, if this label says that its row has none."""
    value = as_number(text) if text else NO_LABEL
    if value is not None and value == options.ignore_label:
        return NO_LABEL
    return int(value) if value is not None and value in UNLABELLED else None


class _Labels:
    """The readings of some labels, as `classes` classes. Each maps a label to a class or a mark."""

    def __init__(self, coded: Coded, classes: int, options: ReadOptions) -> None:
        self.coded, self.classes, self.options, self.used = coded, classes, options, used(coded)
        self.marks = {t: found for t in self.used if (found := mark(t, options)) is not None}
        self.given = [text for text in self.used if text not in self.marks]
        self.name = f"{coded.file.name}: '{shown(coded.key)}'"

    def by_name(self, classes: list[str]) -> dict[str, int]:
        find, ignored = names.finder(classes), str(self.options.ignore_label)
        found = {text: find(text) for text in self.used if text != ignored}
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
                f"distribution, give --ood-where '{shown(self.coded.key)}={text}'. {_WITHOUT}"
            )
        ordered = sorted(self.given)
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
        file, _, key = array.rpartition(": '")
        return UqError(
            f"{file}: label {text} in {row} of '{key} is not one of the {self.classes:,} classes. "
            f"{advice} {_WITHOUT}"
        )


def encode_labels(
    coded: Coded, classes: int, known: ClassNames, how: Reading, absent: int = NO_LABEL
) -> tuple[HostArray, list[str] | None, list[str]]:
    """Each row's class or mark, the names of the classes, and notes on what was assumed.

    This is the one reading of labels, for outputs, answers and training. It never sees outputs.
    """
    labels, found, notes = _Labels(coded, classes, how.options), known.names, list[str]()
    if all(as_number(text) is not None for text in labels.given):
        meaning = labels.of_numbers(known, notes)
    else:
        meaning, found = labels.of_names(known, notes)
    values = (meaning.get(text, absent) if text else absent for text in coded.texts)
    return looked_up(coded, values, absent, how.scratch), found, notes


def with_labels(source: Source) -> Source:
    """With the column `labels`. A token or pixel that is marked as unlabelled is padding."""
    if (coded := source.coded.get("labels")) is None:
        return source
    header, how, columns = source.header, source.reading, dict(source.columns)
    is_marked = [mark(text, how.options) is not None for text in coded.texts]
    if how.id_header and not (how.is_labelled or source.shift):  # They are of other classes.
        source, is_marked = replace(source, coded={}), [] if all(is_marked) else is_marked
    else:
        known = ClassNames() if header.is_multilabel else source.classes
        in_distribution = without(coded, source.is_ood, how.scratch)
        columns["labels"], found, notes = encode_labels(in_distribution, header.classes, known, how)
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

    def matches(texts: Iterable[str]) -> list[bool]:
        return [t == wanted or (number is not None and as_number(t) == number) for t in texts]

    labels = None if source.header.inner else source.coded.get("labels")
    column = None if labels and name == shown(labels.key) else source.find_metadata(name)
    if column is not None:
        found = (
            np.array(matches(texts))[places] for texts, places in map(distinct, pieces(column))
        )
        is_ood = scratch.column(found)
    elif labels and name in (shown(labels.key), "label", "labels"):
        is_ood = looked_up(labels, matches(labels.texts), False, scratch)
    else:
        return source
    return replace(source, columns={**source.columns, "is_ood": is_ood})


def training_labels(file: File, key: str, rows: int) -> tuple[HostArray, list[str]]:
    """Each row's class, or -1, where the classes are the distinct labels in sorted order."""
    how, stored = Reading(ReadOptions(), Scratch(math.inf)), file.array(key)
    is_wide = len(stored.shape) == 2 and stored.shape[1] > 1 and len(stored) == rows
    parts = _one_hot(file, key, stored, None) if is_wide else per_row(file, key, (rows,))
    coded = read_coded(file, key, parts, 1, how)._replace(are_positions=False)
    if not coded.are_names and (odd := {t for t in coded.texts if not t.lstrip("-").isdecimal()}):
        text, array, row = first_of(coded, odd)
        raise UqError(
            f"{array} is {text or 'nan'} in {row}. uq trains classifiers, not regressions. "
            "Save integers or text."
        )
    are_signs = set(coded.texts) - {str(NO_LABEL)} == {"-1", "1"}
    found = [t for t in coded.texts if mark(t, how.options) is None or (are_signs and t == "-1")]
    found.sort(key=str if coded.are_names else int)
    labels, _, _ = encode_labels(coded, len(found), ClassNames(found, are_stated=True), how)
    return np.maximum(labels, -1), found
