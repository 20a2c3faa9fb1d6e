"""What a log's reader fills: arrays under the standard keys. Other fields are its metadata."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import msgspec
import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import FILE_FORMAT, METADATA, SAVED
from uq_cli.store.files.file import File, InMemory, Stored, as_text
from uq_cli.store.files.records import Records
from uq_cli.store.files.scratch import Appended, Scratch

Steps: TypeAlias = tuple[str | int, ...]  # The keys and list positions that lead to a field.


class Log(Mapping[str, Stored]):
    """A reader fills it, batch by batch with `add` or at once with `put`.

    As a mapping it also has each field of the records, by its path: metadata/usage.total_tokens.
    """

    def __init__(self, records: Records, scratch: Scratch) -> None:
        self.records, self.name, self.scratch = records, records.name, scratch
        self.arrays: dict[str, Stored] = {}
        self.notes: list[str] = []
        self.is_unordered = False  # Its rows are not in the order of the requests.
        self.join_fault: str | None = None
        # Which records are the rows, in rising order, if not all are.
        self.rows: HostArray | None = None
        # Other such choices of records, by name. Their fields are named NAME.FIELD.
        self.other_rows: dict[str, HostArray] = {}

    def add(self, key: str, values: HostArray) -> None:
        column = self.arrays.setdefault(key, Appended(self.scratch))
        assert isinstance(column, Appended)
        column.add(values)

    def put(self, key: str, values: HostArray | Sequence[str]) -> None:
        self.arrays[key] = InMemory(np.asarray(values))

    def as_file(self, format: str) -> File:
        file = File(self.name, format, self, {"uq_format": FILE_FORMAT}, seekable=False)
        file.row_name, file.notes, file.is_unordered = self.row_name, self.notes, self.is_unordered
        file.classes_vary, file.is_from_tool, file.labels_advice = True, True, self._labels_advice()
        file.join_fault = self.join_fault
        return file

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
        return f"line {self.line_of(row):,}"

    def line_of(self, row: int) -> int:
        return self.records.line_of(row if self.rows is None else int(self.rows[row]))

    def _labels_advice(self) -> str:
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
        rows = self.rows
        for name, others in self.other_rows.items():
            if path.startswith(f"{name}."):
                path, rows = path.removeprefix(f"{name}."), others
        steps = next(filter(None, (_steps(record, path) for record in self._examples)), None)
        return (steps, rows) if steps else None

    def field(self, path: str) -> Appended:
        """One value for each of the present `rows`."""
        if (found := self._find(path)) is None:
            raise self.as_file("").missing(path, "Name one.")
        steps, rows = found
        numbers = Appended(self.scratch)
        for values in self._values(steps, rows):
            if (piece := _as_numbers(values)) is None:
                return Appended(self.scratch, map(_as_text, self._values(steps, rows)))
            numbers.add(piece)
        return numbers

    @cached_property
    def _examples(self) -> list[Any]:
        return list(self.records.first())

    def _values(self, steps: Steps, rows: HostArray | None) -> Iterator[list[Any]]:
        shape: Any = Any
        if isinstance(steps[0], str):  # Only this key of each record needs to be decoded.
            shape = msgspec.defstruct("Record", [("value", Any, None)], rename={"value": steps[0]})
        done = 0
        for _, records in self.records.batches(shape):
            start, done = done, done + len(records)
            if rows is not None:
                first, last = np.searchsorted(rows, (start, done))
                records = [records[row - start] for row in rows[first:last].tolist()]
            if shape is Any:
                yield [_follow(record, steps) for record in records]
            else:
                yield [_follow(record.value, steps[1:]) for record in records]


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


def _as_numbers(values: list[Any]) -> HostArray | None:
    """With NaN for a missing value. None if any is text, or too long a number for 64 bits."""
    types = set(map(type, values))
    if not types <= {bool, int, float, type(None)}:
        return None
    try:
        if types <= {bool, int}:
            return np.array(values, np.int64 if int in types else bool)
        return np.array(values, np.float64)
    except OverflowError:
        return None


def _as_text(values: list[Any]) -> HostArray:
    """With '' for a missing value."""
    return as_text(["" if value is None else str(value) for value in values])
