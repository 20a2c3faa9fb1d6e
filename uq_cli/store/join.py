"""Matches the rows of two files by their ids."""

from collections.abc import Callable

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import UqError
from uq_cli.store.column import PIECE, Column
from uq_cli.store.layout.coded import spelt
from uq_cli.store.scratch import Scratch


def order_by_ids(
    ours: Column,
    theirs: Column,
    where: Callable[[int], tuple[str, str]],
    name: str,
    scratch: Scratch,
) -> Column | None:
    """For each of our rows, the row of theirs with its id, or -1. None if they match row by row.

    `where` names one of their rows: its file and column, and its place. `name` is our file's.
    Only theirs are held in memory, as 64 bits each.
    """
    as_text = not all(column.dtype.kind in "iu" for column in (ours, theirs))
    has_numbers = any(column.dtype.kind in "iuf" for column in (ours, theirs))

    def keys(piece: HostArray) -> HostArray:
        if not as_text:
            return piece.astype(np.int64)
        items = piece.tolist()
        if piece.dtype.kind not in "UT":
            items = map(spelt, items)
        elif has_numbers:  # pandas writes whole numbers as 7.0 once a column has had a gap.
            items = (item.removesuffix(".0") for item in items)
        return np.fromiter(map(hash, items), np.int64, len(piece))

    pairs = zip(ours.pieces(), theirs.pieces(), strict=False)
    if len(ours) == len(theirs) and all(np.array_equal(keys(a), keys(b)) for a, b in pairs):
        return None

    def refusal(row: int, fault: str) -> UqError:
        (array, place), found = where(row), spelt(theirs[row : row + 1].tolist()[0])
        return UqError(f"{array} has the id '{found[:80]}' in {place}, {fault}")

    known = np.empty(len(theirs), np.int64)
    for start in range(0, len(theirs), PIECE):
        known[start : start + PIECE] = keys(theirs[start : start + PIECE])
    rows = np.argsort(known, kind="stable")
    known.sort()
    if (repeats := rows[1:][known[1:] == known[:-1]]).size:
        raise refusal(int(repeats.min()), "and earlier too. Keep one row per id.")
    order, matched = Column(scratch), np.zeros(len(theirs) + 1, bool)
    for piece in map(keys, ours.pieces()):
        places = np.searchsorted(known, piece).clip(max=len(known) - 1)
        order.add(found := np.where(known[places] == piece, rows[places], -1))
        matched[found] = True
    if not matched[:-1].all():
        example = spelt(ours[:1].tolist()[0])[:80]
        raise refusal(
            int(matched.argmin()),
            f"which no row of {name} has (its first id is '{example}'). Drop that row, or name "
            "the ids with --ids.",
        )
    return order


def taken(column: Column, order: Column, scratch: Scratch) -> Column:
    """The rows at these places, with an empty value for -1. `column` is read whole."""
    values = column[:]
    has_gaps = any((piece < 0).any() for piece in order.pieces())
    if has_gaps:
        empty = {"U": "", "T": "", "M": "NaT"}.get(values.dtype.kind)
        gap = np.array([np.nan]) if empty is None else np.array([empty], values.dtype)
        values = np.concatenate([values, gap])
    return Column(scratch, (values[piece] for piece in order.pieces()))
