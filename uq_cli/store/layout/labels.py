"""Labels, from any form in which they are saved to one class number a row."""

from collections.abc import Iterator, Sequence

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import Header, UqError, warn
from uq_cli.store.column import Column
from uq_cli.store.formats.cells import number
from uq_cli.store.layout.columns import Side, Space
from uq_cli.store.reading import Reading
from uq_cli.store.verify.checks import UNLABELLED, check_rows
from uq_cli.text import count, listed

_NO_LABEL = {"": -100, "-1": -1, "-100": -100}
_TRUTH = {"false": 0.0, "true": 1.0}


def is_one_hot(values: HostArray) -> bool:
    if values.ndim < 2 or values.dtype.kind not in "biuf":
        return False
    return bool(np.isin(values, (0, 1)).all() and (values.sum(axis=-1) == 1).all())


def read_labels(
    sides: Sequence[Side], header: Header, names: HostArray | None, reading: Reading, space: Space
) -> tuple[Column, HostArray | None]:
    """int64 classes or values from `UNLABELLED`, and the class names. `sides` follow each other."""
    first = sides[0]
    lengths = [side.shape[0] if side.shape else 0 for side in sides]
    if sides[1:]:
        check_rows(first.container.name, first.key, (sum(lengths),), (header.samples,))
    raw = Column(space.scratch)
    for side, length in zip(sides, lengths if sides[1:] else [header.samples], strict=True):
        for piece in _flat(side, (length, *header.inner_shape), header.classes, space):
            raw.add(piece)
        if sides[1:]:
            side.container.close()
    pieces, shift = raw.pieces(), reading.first_label
    if raw.dtype.kind == "U":
        seen = _distinct(raw, header.classes) - {*_NO_LABEL, str(reading.ignore_label)}
        is_numbers = all(_number(text) is not None for text in seen)
        if is_numbers and not (names is not None and seen <= set(names.tolist())):
            pieces = (_looked_up(piece, first, None, reading) for piece in pieces)
        else:
            names, shift = _in_order(first, seen, header) if names is None else names, 0
            pieces = (_looked_up(piece, first, names, reading) for piece in pieces)
    return _checked(first, pieces, header, shift, reading.ignore_label, space), names


def _flat(side: Side, shape: tuple[int, ...], classes: int, space: Space) -> Iterator[HostArray]:
    if side.stored.dtype.kind not in "biufSUOT":
        raise UqError(f"{side} holds {side.stored.dtype} values. Save class numbers or names.")
    if side.stored.shape != (*shape, classes):
        yield from side.rows(shape, space)
        return
    done = 0
    for piece in side.pieces(space):
        if not is_one_hot(piece):
            row = done + next(i for i in range(len(piece)) if not is_one_hot(piece[i : i + 1]))
            raise UqError(
                f"{side} has a value for each class, but row {row} is not one-hot. "
                "Save one class a sample, such as the argmax of soft labels."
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


def _in_order(side: Side, seen: set[str], header: Header) -> HostArray:
    ordered = sorted(seen)
    if len(seen) != header.classes:
        raise UqError(
            f"{side} holds {count(len(seen), 'name')} ({listed(ordered, 4)}) for "
            f"{header.classes:,} classes. Give each class's name in order with --class-names."
        )
    warn(
        f"{side} holds names, which are taken in sorted order ({listed(ordered, 4)}), as "
        "scikit-learn and ImageFolder number them. --class-names gives the model's own order."
    )
    return np.array(ordered)


def _looked_up(
    piece: HostArray, side: Side, names: HostArray | None, reading: Reading
) -> HostArray:
    known: dict[str, float] = {**_NO_LABEL, str(reading.ignore_label): -100}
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
            f"{side} holds '{texts[values.index(None)]}', which is not {among}. Correct it, give "
            "--class-names, or score without labels: --labels none."
        )
    return np.array(values, np.float64)[places]


def _checked(
    side: Side,
    pieces: Iterator[HostArray],
    header: Header,
    shift: int,
    ignored: int | None,
    space: Space,
) -> Column:
    labels, classes = Column(space.scratch), header.classes
    low, high, minus_one = np.inf, -np.inf, False
    fault: tuple[int, float] | None = None
    done = 0
    for piece in pieces:
        with np.errstate(all="ignore"):
            values = piece.astype(np.float64)
        if ignored is not None:
            values[values == ignored] = UNLABELLED[1]
        unlabelled = (values == UNLABELLED[0]) | (values == UNLABELLED[1])
        minus_one = minus_one or bool((values == -1).any())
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
            f"{side.container.name}: label {value:.15g} in row {row // header.rows_per_sample} is "
            f"not one of the {classes:,} classes. {advice} To score without labels, give "
            "--labels none."
        )
    if classes == 2 and minus_one and low == high == 1 and not shift and ignored != -1:
        warn(
            f"{side} holds only -1 and 1, and -1 is read as unlabelled. If it is a class, save it "
            "as 0; if not, give --ignore-label -1."
        )
    return labels
