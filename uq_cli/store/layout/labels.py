"""Labels, from any shape in which they are saved to one value per row."""

from collections.abc import Iterator

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import Header, UqError
from uq_cli.store.formats.container import Container
from uq_cli.store.layout.coded import Coded, as_number
from uq_cli.store.reading import NamedArray, Reading
from uq_cli.store.verify.checks import UNLABELLED, per_row

NO_LABEL = UNLABELLED[1]
_OTHER_VALUES = 100_000  # How many may be no class, such as the labels of OOD rows.


def is_one_hot(values: HostArray) -> bool:
    if values.ndim < 2 or values.dtype.kind not in "biuf":
        return False
    return bool(np.isin(values, (0, 1)).all() and (values.sum(axis=-1) == 1).all())


def has_several_ones(labels: NamedArray, outputs: NamedArray, reading: Reading) -> bool:
    """Whether the labels have a 0 or 1 for each output, and some sample has several ones."""
    shape, axes = outputs.stored.shape, (reading.options.axes or "").lower()
    if len(axes) == len(shape):
        shape = tuple(shape[axes.index(a)] for a in "nk" if a in axes)
    elif len(shape) == 3 and shape[0] == shape[1]:
        return False  # They could as well be the labels of tokens.
    found = labels.stored.shape
    if len(found) != 2 or found[1:] != shape[1:][-1:] or labels.stored.dtype.kind not in "biuf":
        return False
    several = False
    for piece in labels.pieces(reading):
        if not (np.isin(piece, (0, 1, *UNLABELLED)) | np.isnan(piece)).all():
            return False
        several = several or bool(((piece == 1).sum(axis=1) > 1).any())
    return several and (found[0] == shape[-2] or labels.container is not outputs.container)


def mark(text: str, reading: Reading) -> int | None:
    """-1 or -100, if this label says that its row has none."""
    value = as_number(text) if text else NO_LABEL
    if value is not None and value == reading.options.ignore_label:
        return NO_LABEL
    return int(value) if value is not None and value in UNLABELLED else None


def read_labels(
    array: NamedArray, samples: int, header: Header, order: HostArray | None, reading: Reading
) -> Coded:
    """If the labels have a column per class, `order` puts those in the order of the outputs."""
    shape = (samples, *header.inner_shape)
    if array.stored.shape == (*shape, header.classes) and not header.is_multilabel:
        pieces = _one_hot(array, order, reading)
    elif header.is_multilabel and order is not None and array.stored.shape == shape:
        pieces = (piece[:, order].ravel() for piece in array.pieces(reading))
    else:
        pieces = array.rows(shape, reading)
    most = np.inf if header.is_answers else header.classes + _OTHER_VALUES
    return Coded.of(array, pieces, shape, reading.scratch, most)


def _one_hot(array: NamedArray, order: HostArray | None, reading: Reading) -> Iterator[HostArray]:
    done = 0
    for piece in array.pieces(reading):
        if not is_one_hot(piece):
            row = next(i for i in range(len(piece)) if not is_one_hot(piece[i : i + 1]))
            advice = "Save one class per sample, such as the argmax of soft labels."
            if piece.ndim == 2 and np.isin(piece, (0, 1)).all():
                advice = "If a sample may have any number of labels, give --multilabel."
            raise UqError(
                f"{array} has a value for each class, but {array.row_name(done + row)} is not "
                f"one-hot. {advice}"
            )
        done += len(piece)
        yield (piece if order is None else piece[..., order]).argmax(axis=-1).ravel()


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
    are_signs = set(np.unique(values).tolist()) - {NO_LABEL} == {-1, 1}
    return values, ~np.isin(values, UNLABELLED[1:] if are_signs else UNLABELLED)
