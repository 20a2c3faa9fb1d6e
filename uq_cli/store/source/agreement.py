"""Whether two sources agree: members, shards, an ID and an OOD set, or two runs."""

from collections.abc import Iterable, Iterator

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import UqError
from uq_cli.store.files.file import PIECE, Stored
from uq_cli.store.source.source import Source


def check_agree(a: Source, b: Source, fields: Iterable[str], advice: str) -> None:
    """Refuse two sources that differ in one of the fields that `differences` takes."""
    for message in differences(a, b, fields):
        raise UqError(f"{message}. {advice}")


def differences(a: Source, b: Source, fields: Iterable[str]) -> Iterator[str]:
    """A sentence, without its full stop, for each field in which two sources differ.

    A field is one of `Header`, or else class_names, set, ids or a column, which are compared only
    if both have them. `padding` is the mask, where a missing one keeps every row.
    """
    for field in fields:
        if hasattr(a.header, field):
            if getattr(a.header, field) != getattr(b.header, field):
                what = "axes" if field == "inner" else field
                yield f"{a.name} ({a.header}) and {b.name} ({b.header}) differ in {what}"
            continue
        ours, theirs = _values(a, field), _values(b, field)
        if ours is None or theirs is None:
            continue
        width = a.header.classes if field == "votes" else 1
        if found := first_difference(ours, theirs, labels=field == "labels", width=width):
            yield f"{a.name} and {b.name} differ in '{field.replace('padding', 'mask')}' {found}"


def _values(source: Source, field: str) -> HostArray | Stored | None:
    if field == "padding":
        return source.columns.get("mask", np.broadcast_to(True, source.header.rows))
    if field in ("class_names", "set"):
        value = source.classes.names if field == "class_names" else source.set_name
        return None if value is None else np.array(value, ndmin=1)
    return source.ids if field == "ids" else source.columns.get(field)


def first_difference(
    ours: HostArray | Stored, theirs: HostArray | Stored, *, labels: bool = False, width: int = 1
) -> str | None:
    """Where two columns first differ, and their values there: 'in row 3 (7 and 9)'."""
    if len(ours) != len(theirs):
        return f"in length ({len(ours):,} and {len(theirs):,})"
    for start in range(0, len(ours), PIECE):
        a, b = ours[start : start + PIECE], theirs[start : start + PIECE]
        if labels:  # -1 and -100 both mean unlabelled.
            a, b = np.maximum(a, -1), np.maximum(b, -1)
        elif (a.dtype.kind in "UT") != (b.dtype.kind in "UT"):
            a, b = a.astype("T"), b.astype("T")
        both_nan = (a != a) & (b != b)
        if (rows := np.flatnonzero((a != b) & ~both_nan)).size:
            where = f"in row {(start + rows[0]) // width} " if len(ours) > 1 else ""
            return f"{where}({a[rows[0]]} and {b[rows[0]]})"
    return None
