"""Labels that give each class a number of votes, or a share of them."""

from collections.abc import Iterator

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import UqError
from uq_cli.store.files.file import PIECE, File, Stored, pieces
from uq_cli.store.files.scratch import Scratch

_ROUNDING = 0.05  # How far from 1 the sum of rounded shares may be.
_LISTS = "If each row lists the labels that it has, give --multilabel."


def read_votes(
    file: File, key: str, stored: Stored, order: list[int] | None, scratch: Scratch
) -> HostArray:
    """Flat, with a value per row and class. A row of NaN is unlabelled."""
    if stored.dtype.kind not in "biuf":
        raise UqError(
            f"{file.name}: '{key}' has text for each class. Save numbers of votes. {_LISTS}"
        )
    file.check_cells(stored, ["word"])
    classes, width = stored.shape[-1], stored.size // len(stored) // stored.shape[-1]
    votes = scratch.column(
        piece[..., order or slice(None)].astype(np.float64).ravel()
        for piece in file.read(key, stored)
    )
    are_shares, done = not any((rows > 1).any() for rows in by_rows(votes, classes)), 0
    for rows in by_rows(votes, classes):
        for is_faulty, fault in _faults(rows, are_shares):
            if is_faulty.any():
                row = file.row_name((done + int(is_faulty.argmax())) // width)
                raise UqError(f"{file.name}: '{key}' has a value for each class, but {row} {fault}")
        done += len(rows)
    return votes


def _faults(rows: HostArray, are_shares: bool) -> Iterator[tuple[HostArray, str]]:
    unlabelled = "If it has no label, make all its values NaN or empty."
    multilabel = "If a sample may have any number of labels, give --multilabel."
    with np.errstate(all="ignore"):
        totals = rows.sum(axis=1)
    yield (
        np.asarray((rows < 0).any(axis=1)),
        f"has a negative one. Save votes or shares. {unlabelled}",
    )
    yield (
        ~np.isfinite(totals) & ~np.isnan(rows).all(axis=1),
        f"has one that is missing or infinite. Give 0 to a class that got no votes. {_LISTS}",
    )
    is_marks = are_shares and np.isin(rows, (0, 1)).all()
    yield totals == 0, f"has no votes. {unlabelled}{f' {multilabel}' if is_marks else ''}"
    advice = multilabel if is_marks else "Save shares that do, or the numbers of votes."
    yield are_shares & (np.abs(totals - 1) > _ROUNDING), f"does not sum to 1. {advice}"


def by_rows(votes: HostArray, classes: int) -> Iterator[HostArray]:
    """Pieces shaped (rows, classes)."""
    return (piece.reshape(-1, classes) for piece in pieces(votes, classes * (1 + PIECE // classes)))


def most_voted(votes: HostArray) -> HostArray:
    """The first class with the most votes, or -1 for a row that has none."""
    return np.where(np.isnan(votes[:, 0]), -1, votes.argmax(axis=1))


def is_tied(votes: HostArray) -> HostArray:
    return np.asarray((votes == votes.max(axis=1, keepdims=True)).sum(axis=1) > 1)


def is_most_voted(votes: HostArray, prediction: HostArray) -> HostArray:
    """Whether no class has more votes than the predicted one, which makes it right."""
    got = votes[np.arange(len(votes)), np.maximum(prediction, 0)]
    return np.asarray((prediction >= 0) & (got == votes.max(axis=1)))


def in_order(votes: HostArray, size: int, order: HostArray, scratch: Scratch) -> HostArray:
    """The samples at these places, each of `size` values. One at -1 is unlabelled."""
    samples = votes.reshape(-1, size)
    return scratch.column(
        np.where(some[:, None] < 0, np.nan, samples[some]).ravel()
        for some in pieces(order, 1 + PIECE // size)
    )


def only_labelled(votes: HostArray, labels: HostArray, scratch: Scratch) -> HostArray:
    """Flat, and without the votes of rows that were set aside: padding, ignored or OOD."""
    if labels.min() >= 0:
        return votes.ravel()
    places = np.where(labels < 0, -1, np.arange(len(labels)))
    return in_order(votes, votes.shape[1], places, scratch)
