"""One column of a JSON table, whose type only its values tell."""

import bisect
import math
from typing import Any

import pyarrow as pa

from uq_cli.store.formats.json_records import DEEPEST, too_deep
from uq_cli.store.formats.tables.field import NOTHING, NUMBERS, OTHER, TEXT, Field, describe
from uq_cli.store.scratch import Scratch

_INFINITE = {"inf": math.inf, "-inf": -math.inf, "Infinity": math.inf, "-Infinity": -math.inf}
_NO_ONE_TYPE = (pa.ArrowException, OverflowError, UnicodeError)


class JsonField(Field):
    """The first values set its type. `name` is the file's."""

    def __init__(self, name: str, scratch: Scratch) -> None:
        super().__init__(scratch)
        self._name = name
        self.depth, self.holds = 0, NOTHING
        # Each is a row and its value, shown as in a message.
        self.fault: tuple[int, str] | None = None  # The first of another type. The rest are null.
        self.word: tuple[int, str] | None = None  # The first text among whole numbers.

    def add_values(self, values: list[Any]) -> None:
        if self.fault:
            self.add_nulls(len(values))
        elif (array := self._typed(values)) is not None:
            if (found := describe(array.type))[1] != NOTHING or found[0] > self.depth:
                self.depth, self.holds = found
            self.add(array)
        elif self._could_be_names(values):
            self._add_as_text(values)
        else:
            rows = range(len(values))
            bad = bisect.bisect(rows, False, key=lambda row: self._typed(values[: row + 1]) is None)
            self.add_values(values[:bad])
            self.fault = len(self), f"{values[bad]!r:.60}"
            self.add_nulls(len(values) - bad)

    def _typed(self, values: list[Any]) -> pa.Array | None:
        """The values as one array, or None if they differ in type or from those above."""
        if (array := _to_arrow(values)) is None:
            return None
        depth, holds = describe(array.type)
        if depth > DEEPEST:
            raise too_deep(self._name)
        # Nulls and empty lists do not show how deep a column's lists are.
        fits = (
            (depth, holds) == (self.depth, self.holds)
            or (holds == NOTHING and depth <= self.depth)
            or (self.holds == NOTHING and depth >= self.depth)
        )
        return array if fits and holds != OTHER else None

    def _could_be_names(self, values: list[Any]) -> bool:
        """Ids and labels may mix whole numbers and text."""
        is_plain = not self.depth and self.holds in (NUMBERS, TEXT, NOTHING)
        is_whole = set(map(type, values)) <= {int, str, type(None)} and not self.has_fraction
        return is_plain and is_whole

    def _add_as_text(self, values: list[Any]) -> None:
        given = [(row, value) for row, value in enumerate(values, len(self)) if value is not None]
        if self.holds == NOTHING:
            self.holds = TEXT if isinstance(given[0][1], str) else NUMBERS
        row, word = next((pair for pair in given if isinstance(pair[1], str)), given[0])
        self.word = self.word or (row, f"{word!r:.60}")
        # Half of an emoji, which JSON can spell, is no UTF-8.
        texts = [None if v is None else str(v).encode(errors="backslashreplace") for v in values]
        self.add(pa.array(texts, pa.string()))


def _to_arrow(values: list[Any]) -> pa.Array | None:
    """None if they have no one type."""
    try:
        array = pa.array(values)
        if describe(array.type)[1] != TEXT or _holds_words(values):
            return array
    except _NO_ONE_TYPE:
        pass
    try:
        return pa.array(_with_infinities(values))
    except (*_NO_ONE_TYPE, RecursionError):
        return None


def _holds_words(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_holds_words, value))
    return isinstance(value, str) and value not in _INFINITE


def _with_infinities(value: Any) -> Any:
    """JSON has no infinity, so uq and others write it as text."""
    if isinstance(value, list):
        return list(map(_with_infinities, value))
    return _INFINITE.get(value, value) if isinstance(value, str) else value
