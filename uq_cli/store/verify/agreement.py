"""Checks that two inputs agree: members, shards, an ID and an OOD set, or two runs."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from uq_cli.spec import UqError
from uq_cli.store.column import PIECE

_KEYS = {"set_name": "set", "padding": "mask"}  # What files call these fields.


def check_agree(a: Any, b: Any, fields: Iterable[str], advice: str) -> None:
    """Refuse two inputs that differ in one of the fields that `differences` takes."""
    for message in differences(a, b, fields):
        raise UqError(f"{message}. {advice}")


def differences(a: Any, b: Any, fields: Iterable[str]) -> Iterator[str]:
    """A sentence, without its full stop, per field in which two sources or parts differ.

    A field is one of `Header`, or else class_names, set_name or a column, which are compared
    only if both inputs have them. `padding` is the mask, where a missing one keeps every row.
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
        if found := first_difference(ours, theirs, labels=field == "labels"):
            yield f"{a.name} and {b.name} differ in '{_KEYS.get(field, field)}' {found}"


def _values(source: Any, field: str) -> Any:
    if field == "padding":
        return source.columns.get("mask", np.broadcast_to(True, source.header.rows))
    if field not in ("class_names", "set_name"):
        return source.columns.get(field)
    value = getattr(source, field)
    return np.array([value]) if isinstance(value, str) else value


def first_difference(ours: Any, theirs: Any, *, labels: bool = False) -> str | None:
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
            where = f"in row {start + rows[0]} " if len(ours) > 1 else ""
            return f"{where}({a[rows[0]]} and {b[rows[0]]})"
    return None
