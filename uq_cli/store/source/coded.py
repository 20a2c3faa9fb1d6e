"""Reads labels and predictions as they were saved, before it is known what they mean."""

import itertools
from collections.abc import Collection, Iterable, Iterator

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.options import ReadOptions
from uq_cli.spec import Header, UqError
from uq_cli.store import names
from uq_cli.store.files.file import File, Stored, per_row, pieces
from uq_cli.store.files.scratch import Scratch
from uq_cli.store.layout.axes import is_one_hot
from uq_cli.store.layout.columns import bare_names, class_names
from uq_cli.store.layout.guess import saved_names
from uq_cli.store.layout.record import ClassNames, Part, Reading
from uq_cli.store.layout.roles import labels_array
from uq_cli.store.source.source import ABSENT, Coded, shown
from uq_cli.store.source.votes import by_rows, most_voted, read_votes
from uq_cli.text import listed, spelt

_OTHER_VALUES = 100_000  # How many may be no class, such as the labels of OOD rows.
_SMALL_RANGE = 1 << 16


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
    are_ours = kinds <= set("iu") and file.find("uq_format") is not None and shown(key) == key
    return Coded(list(seen), column, file, key, locate, are_ours, bool(kinds & set("UT")))


def read_labels(part: Part, header: Header, classes: ClassNames, how: Reading) -> Coded:
    """One per row of outputs with this `header`. A column per class is one-hot, or votes."""
    (_, file, layout), shape = part, (header.samples, *header.inner_shape)
    key, stored = layout.roles["labels"], labels_array(file, layout)
    order = _label_order(part, classes) if stored.shape[1:] and not header.is_answers else None
    is_wide, votes = stored.shape == (*shape, header.classes) and not header.is_multilabel, None
    if is_wide and all(map(is_one_hot, file.read(key, stored))):
        parts = from_one_hot(file, key, stored, order)
    elif is_wide:
        votes = read_votes(file, key, stored, order, how.scratch)
        parts = map(most_voted, by_rows(votes, header.classes))
    elif header.is_multilabel and _are_class_lists(part, stored, shape, how.options):
        parts = _from_class_lists(file, key, stored, shape[1], classes, how.options)
    elif header.is_multilabel and stored.shape == shape:
        parts = (p[:, order or layout.order or slice(None)].ravel() for p in file.read(key, stored))
    else:
        parts = per_place(file, key, shape, stored)
    most = np.inf if header.is_answers else header.classes + _OTHER_VALUES
    coded = read_coded(file, key, parts, header.rows_per_sample, how, most)
    return coded._replace(are_positions=True, votes=votes) if is_wide else coded


def per_place(file: File, key: str, shape: tuple[int, ...], stored: Stored) -> Iterator[HostArray]:
    """As `per_row`, but pixels may also have one channel, in front."""
    has_channel = len(shape) > 1 and stored.shape == (shape[0], 1, *shape[1:])
    return per_row(file, key, stored.shape if has_channel else shape, stored)


def _label_order(part: Part, classes: ClassNames) -> list[int] | None:
    """For labels with a value per class: where each class is among them, if names say so."""
    _, file, layout = part
    columns = layout.label_columns
    if not columns[1:]:
        saved = None if layout.outputs else saved_names(file, layout)  # In a file of labels.
        return names.order_of([saved], classes.names) if classes.names else None
    found, bare = class_names(columns), bare_names(columns)
    ours = [each for each in (classes.names, *classes.spellings) if each]
    for wanted in ours:
        if order := names.order_of((found.names, *found.spellings, bare), wanted):
            return order
    for wanted in (each for each in ours if len(each) == len(columns)):
        for place, named in enumerate(map(names.finder(wanted), bare)):
            if named not in (None, place) and not bare[place].isdecimal():
                raise UqError(
                    f"{file.name}: the columns of labels {listed(columns, 6)} are in another order "
                    f"than the classes {listed(wanted, 6)}, and only some names match. Name "
                    "each class alike in both."
                )
    if found.names and all(name.isdecimal() for name in found.names):  # Sorted, 10 is before 2.
        numbers = list(map(int, found.names))
        if sorted(numbers) in ([*range(len(numbers))], [*range(1, len(numbers) + 1)]):
            return [numbers.index(number) for number in sorted(numbers)]
    return None


def _are_class_lists(
    part: Part, stored: Stored, shape: tuple[int, ...], options: ReadOptions
) -> bool:
    """Whether each row lists the labels that it has, and not a 0 or 1 for every label."""
    _, file, layout = part
    is_list = file.is_table and not layout.label_columns and len(stored.shape) == 2
    if not is_list or len(stored) != shape[0]:
        return False
    if stored.dtype.kind in "UT" or "empty" in stored.blanks:
        return True
    values = file.peek(stored)
    return stored.shape[1] == 1 or bool((values[values != options.ignore_label] > 1).any())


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


def from_one_hot(
    file: File, key: str, stored: Stored, order: list[int] | None
) -> Iterator[HostArray]:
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
