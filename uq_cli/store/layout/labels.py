"""Labels, from any form in which they are saved to one class number per row."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import Header, UqError, warn
from uq_cli.store.column import Column
from uq_cli.store.formats.cells import number
from uq_cli.store.formats.container import Container
from uq_cli.store.reading import NamedArray, Reading
from uq_cli.store.verify.checks import UNLABELLED, check_rows, per_row
from uq_cli.text import count, listed

_NO_LABEL = {"": -100, "-1": -1, "-100": -100}
_TRUTH = {"false": 0.0, "true": 1.0}


def is_one_hot(values: HostArray) -> bool:
    if values.ndim < 2 or values.dtype.kind not in "biuf":
        return False
    return bool(np.isin(values, (0, 1)).all() and (values.sum(axis=-1) == 1).all())


def read_labels(
    arrays: Sequence[NamedArray], header: Header, names: HostArray | None, reading: Reading
) -> tuple[Column, HostArray | None]:
    """int64 classes or marks from `UNLABELLED`, and the class names. `arrays` are shards."""
    first = arrays[0]
    lengths = [array.shape[0] if array.shape else 0 for array in arrays]
    if arrays[1:]:
        check_rows(first.container.name, first.key, (sum(lengths),), (header.samples,))
    raw = Column(reading.scratch)
    for array, length in zip(arrays, lengths if arrays[1:] else [header.samples], strict=True):
        for piece in _raw_pieces(array, (length, *header.inner_shape), header.classes, reading):
            raw.add(piece)
        if arrays[1:]:
            array.container.close()
    pieces, shift = raw.pieces(), reading.options.first_label
    if raw.dtype.kind == "U":
        seen = _distinct(raw, header.classes) - {*_NO_LABEL, str(reading.options.ignore_label)}
        is_numbers = all(_number(text) is not None for text in seen)
        if is_numbers and not (names is not None and seen <= set(names.tolist())):
            pieces = (_as_numbers(piece, first, None, reading) for piece in pieces)
        else:
            names, shift = _sorted_names(first, seen, header) if names is None else names, 0
            pieces = (_as_numbers(piece, first, names, reading) for piece in pieces)
    return _checked(first, pieces, header, shift, reading), names


def _raw_pieces(
    array: NamedArray, shape: tuple[int, ...], classes: int, reading: Reading
) -> Iterator[HostArray]:
    if array.stored.dtype.kind not in "biufSUOT":
        raise UqError(f"{array} holds {array.stored.dtype} values. Save class numbers or names.")
    if array.stored.shape != (*shape, classes):
        yield from array.rows(shape, reading)
        return
    done = 0
    for piece in array.pieces(reading):
        if not is_one_hot(piece):
            row = done + next(i for i in range(len(piece)) if not is_one_hot(piece[i : i + 1]))
            raise UqError(
                f"{array} has a value for each class, but row {row} is not one-hot. "
                "Save one class per sample, such as the argmax of soft labels."
            )
        done += len(piece)
        yield piece.argmax(axis=-1).ravel()


def _distinct(raw: Column, classes: int) -> set[str]:
    """Its distinct values, or enough to show that they outnumber the classes."""
    seen: set[str] = set()
    for piece in raw.pieces():
        seen.update(np.unique(piece).tolist())
        if len(seen) > 2 * classes + len(_NO_LABEL):
            break
    return seen


def _number(text: str) -> float | None:
    return _TRUTH.get(text.lower(), number(text))


def _sorted_names(array: NamedArray, seen: set[str], header: Header) -> HostArray:
    ordered = sorted(seen)
    if len(seen) != header.classes:
        raise UqError(
            f"{array} holds {count(len(seen), 'name')} ({listed(ordered, 4)}) for "
            f"{header.classes:,} classes. Give each class's name in order with --class-names."
        )
    warn(
        f"{array} holds names, which are taken in sorted order ({listed(ordered, 4)}), as "
        "scikit-learn and ImageFolder number them. --class-names gives the model's own order."
    )
    return np.array(ordered)


def _as_numbers(
    piece: HostArray, array: NamedArray, names: HostArray | None, reading: Reading
) -> HostArray:
    known: dict[str, float] = {**_NO_LABEL, str(reading.options.ignore_label): -100}
    known |= {} if names is None else {name: k for k, name in enumerate(names.tolist())}
    # Titles are often in another case than the cells below them.
    folded = {name.casefold(): k for name, k in known.items()}
    folded = folded if len(folded) == len(known) else {}
    texts, places = np.unique(piece, return_inverse=True)
    values = [
        known.get(text, _number(text) if names is None else folded.get(text.casefold()))
        for text in texts.tolist()
    ]
    if None in values:
        among = "a number" if names is None else f"among the classes {listed(names.tolist(), 6)}"
        raise UqError(
            f"{array} holds '{texts[values.index(None)]}', which is not {among}. Correct it, give "
            "--class-names, or score without labels: --labels none."
        )
    return np.array(values, np.float64)[places]


def _checked(
    array: NamedArray, pieces: Iterator[HostArray], header: Header, shift: int, reading: Reading
) -> Column:
    ignored = reading.options.ignore_label
    labels, classes = Column(reading.scratch), header.classes
    low, high = np.inf, -np.inf
    fault: tuple[int, float] | None = None
    done = 0
    for piece in pieces:
        with np.errstate(all="ignore"):
            values = piece.astype(np.float64)
        if ignored is not None:
            values[values == ignored] = UNLABELLED[1]
        unlabelled = (values == UNLABELLED[0]) | (values == UNLABELLED[1])
        given = values[~unlabelled]
        low, high = given.min(initial=low), given.max(initial=high)
        valid = (values >= shift) & (values < classes + shift) & (values == np.floor(values))
        if not fault and not (valid := valid | unlabelled).all():
            fault = done + int(valid.argmin()), values[valid.argmin()]
        if not fault:
            labels.add(np.where(unlabelled, values, values - shift).astype(np.int64))
        done += len(values)
    if fault:
        row, value = fault
        advice = f"Number them from {shift} to {classes - 1 + shift}, and mark unlabelled rows "
        advice += "with -1 or -100, or name their mark with --ignore-label."
        if not shift and low >= 1 and high == classes and value == classes:
            advice = f"The labels run from {low:g} to {high:g}: give --first-label 1 to shift them."
        raise UqError(
            f"{array.container.name}: label {value:.15g} in row {row // header.rows_per_sample} is "
            f"not one of the {classes:,} classes. {advice} To score without labels, give "
            "--labels none."
        )
    return labels


def _are_signs(pieces: Iterable[HostArray]) -> bool:
    """Whether labels are -1 and +1, as for an SVM, so that -1 is a class."""
    seen: set[int] = set()
    for piece in pieces:
        seen.update(np.unique(piece).tolist())
    return seen - {UNLABELLED[1]} == {-1, 1}


def signs_as_classes(labels: Column, array: NamedArray, reading: Reading) -> Column:
    """For a model of two classes: labels of -1 and +1 become 0 and 1. Others are unchanged."""
    options = reading.options
    if options.first_label or options.ignore_label == -1 or not _are_signs(labels.pieces()):
        return labels
    texts = (t for p in array.pieces(reading) if p.dtype.kind == "U" for t in np.unique(p).tolist())
    if any(text and _number(text) is None for text in texts):
        return labels  # Class 1 was saved by its name.
    warn(
        f"{array} holds only -1 and 1, which are read as classes 0 and 1. "
        "If -1 marks unlabelled rows, give --ignore-label -1."
    )
    return Column(reading.scratch, (np.where(piece == -1, 0, piece) for piece in labels.pieces()))


def label_values(container: Container, key: str, rows: int) -> tuple[HostArray, HostArray]:
    """For training, where no classes are known yet: int64 or text, and which rows are labelled."""
    values = np.asarray(container.value(key))
    if values.ndim == 2 and values.shape[1] > 1 and is_one_hot(values):
        values = values.argmax(axis=1)
    values = per_row(container.name, key, values, (rows,))
    if values.dtype.kind not in "biuf":
        return values, np.ones(rows, bool)
    if not (whole := np.isfinite(values) & (values == np.floor(values.astype(float)))).all():
        row = int(whole.argmin())
        raise UqError(
            f"{container.name}: '{key}' is {values[row]} in row {row}. Save integers or text."
        )
    values = values.astype(np.int64)
    return values, ~np.isin(values, UNLABELLED[1:] if _are_signs([values]) else UNLABELLED)
