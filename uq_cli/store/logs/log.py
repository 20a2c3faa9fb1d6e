"""What a log's reader fills: arrays under the standard keys. Other fields are its metadata."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeAlias, TypedDict

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import FILE_FORMAT, METADATA, SAVED, UqError
from uq_cli.store.files.file import File, InMemory, Stored, as_text
from uq_cli.store.files.records import Records
from uq_cli.store.files.scratch import Appended, Scratch

Steps: TypeAlias = tuple[str | int, ...]  # The keys and list positions that lead to a field.

_EXACT = 2**53  # A float holds every integer up to this.


class Log(Mapping[str, Stored]):
    """A reader fills it, batch by batch with `add` or at once with `put`.

    As a mapping it also has each field of the records, by its path: metadata/usage.total_tokens.
    """

    def __init__(
        self, records: Records, scratch: Scratch, format: str, may_be_off_topic: bool
    ) -> None:
        self.records, self.name, self.scratch = records, records.name, scratch
        self.may_be_off_topic = may_be_off_topic  # It is new traffic, or an OOD set.
        self.arrays: dict[str, Stored] = {}
        self.file = File(self.name, format, self, {"uq_format": FILE_FORMAT}, seekable=False)
        self.file.row_name, self.note = self.row_name, self.file.notes.append
        self.file.classes_vary = self.file.is_from_tool = True
        # For each record, whether it is a row. None if all are.
        self.is_row: HostArray | None = None
        # From the number of a retry that got an answer, to that of the failure which it replaces.
        self.retries: dict[int, int] = {}
        # Other such choices of records, by name. Their fields are named NAME.FIELD.
        self.other_rows: dict[str, HostArray] = {}

    def add(self, key: str, values: HostArray) -> None:
        column = self.arrays.setdefault(key, Appended(self.scratch))
        assert isinstance(column, Appended)
        column.add(values)

    def put(self, key: str, values: HostArray | Sequence[str]) -> None:
        self.arrays[key] = InMemory(np.asarray(values))

    def __iter__(self) -> Iterator[str]:
        paths = (METADATA + path for record in self._examples for path in _paths(record))
        return iter(dict.fromkeys([*self.arrays, *paths]))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __contains__(self, key: object) -> bool:
        is_field = str(key).startswith(METADATA) and self._find(str(key).removeprefix(METADATA))
        return key in self.arrays or bool(is_field)

    def __getitem__(self, key: str) -> Stored:
        if key in self and key not in self.arrays:
            self.arrays[key] = self.field(key.removeprefix(METADATA))
        return self.arrays[key]

    def row_name(self, row: int) -> str:
        record = row if self.is_row is None else int(np.flatnonzero(self.is_row)[row])
        return f"line {self.records.line_of(record):,}"

    def error(self, row: int, problem: str) -> UqError:
        return UqError(f"{self.name}: {self.row_name(row)} {problem}")

    def labels_advice(self) -> str:
        if f"{SAVED}sequence_nll" in self.arrays or f"{SAVED}answer_entropy" in self.arrays:
            advice = (
                "Its replies were read as free text. If they are classes, give --class-names and "
                "--labels. Otherwise save with each reply whether it was right, and give "
                "--correct FIELD."
            )
        elif "ids" in self.arrays:
            advice = (
                "Give each request a custom_id, and --labels a file with the columns id and "
                "label. Or save the true class in each record, and give --labels FIELD."
            )
        else:
            advice = "Give --labels a file with one label per input, in the same order."
        return f"{self.name}: {self.row_name(0)} has no label, nor has any other. {advice}"

    def _find(self, path: str) -> tuple[Steps, HostArray | None] | None:
        """The way to a field and the records to take it from, if the first batch has it."""
        is_row = self.is_row
        for name, others in self.other_rows.items():
            if path.startswith(f"{name}."):
                path, is_row = path.removeprefix(f"{name}."), others
        steps = next(filter(None, (_steps(record, path) for record in self._examples)), None)
        return (steps, is_row) if steps else None

    def field(self, path: str) -> Appended:
        """One value per row. If any is text, or a float would round an integer, all are text."""
        column, is_long = Appended(self.scratch), False
        for values in self.batches_of(path):
            column.add(as_column(values))
            is_long = is_long or any(type(v) is int and abs(v) > _EXACT for v in values)
            is_rounded = is_long and column.dtype.kind == "f"
            if is_rounded or column.dtype.kind in "UT":
                return Appended(self.scratch, map(_as_text, self.batches_of(path)))
        return column

    @cached_property
    def _examples(self) -> list[Any]:
        return list(self.records.first())

    def batches_of(self, path: str) -> Iterator[list[Any]]:
        """A field's value in each row, or None, in the batches of `Records`."""
        if (found := self._find(path)) is None:
            raise self.file.missing(path, "Name one.")
        steps, is_row = found
        # Of a record that is an object, only one key needs to be decoded.
        OneKey = TypedDict("OneKey", {str(steps[0]): Any}, total=False)  # type: ignore[misc]
        shape = OneKey if isinstance(steps[0], str) else Any
        wanted = itertools.repeat(True) if is_row is None else iter(is_row)
        batches = self.records.batches(shape) if self.retries else ()
        every = enumerate(record for _, records in batches for record in records)
        retried = {self.retries[n]: record for n, record in every if n in self.retries}
        numbers = itertools.count()
        for _, records in self.records.batches(shape):
            latest = (retried.get(n, record) for record, n in zip(records, numbers, strict=False))
            yield [_follow(record, steps) for record in itertools.compress(latest, wanted)]


def _paths(value: Any, prefix: str = "") -> Iterator[str]:
    """The fields that hold one value. Those inside lists can be named too, but are too many."""
    for key, item in value.items() if isinstance(value, dict) else ():
        if isinstance(item, dict):
            yield from _paths(item, f"{prefix}{key}.")
        elif item is not None and not isinstance(item, list):
            yield f"{prefix}{key}"


def _steps(value: Any, path: str) -> Steps | None:
    """The way to the single value that a path such as choices.0.text names. Keys may hold dots."""
    if not isinstance(value, dict | list):
        return None
    items: Mapping[Any, Any] = value if isinstance(value, dict) else dict(enumerate(value))
    for key, item in items.items():
        if path == str(key) and item is not None and not isinstance(item, dict | list):
            return (key,)
        if path.startswith(f"{key}.") and (rest := _steps(item, path.removeprefix(f"{key}."))):
            return (key, *rest)
    return None


def _follow(value: Any, steps: Steps) -> Any:
    try:
        for step in steps:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value


def as_column(values: list[Any]) -> HostArray:
    """Numbers, with NaN for a missing one. Text if any is text, or too long for 64 bits."""
    types = set(map(type, values))
    with suppress(OverflowError):
        if types <= {bool, int}:
            return np.array(values, np.int64 if int in types else bool)
        if types <= {bool, int, float, type(None)}:
            return np.array(values, np.float64)
    return _as_text(values)


def _as_text(values: list[Any]) -> HostArray:
    """With '' for a missing value."""
    return as_text(["" if value is None else str(value) for value in values])
