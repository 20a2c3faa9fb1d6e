"""JSON and JSON Lines as a table, or as named arrays."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa

from uq_cli.spec import UqError
from uq_cli.store import names
from uq_cli.store.files.cells import innermost
from uq_cli.store.files.file import LONE, EmptyError, File, from_memory
from uq_cli.store.files.records import DEEPEST, Records
from uq_cli.store.files.scratch import Scratch
from uq_cli.store.files.table import Spilled, Table

_BATCH = 1 << 21  # Bytes that are parsed at a time.
_MOST_RARE_KEYS = 1000  # An object with more keys that few rows have is a mapping, not columns.
_NOT_FINITE = ("inf", "-inf", "Infinity", "-Infinity", "NaN")


def open_json(records: Records, scratch: Scratch) -> File:
    name, rest = records.name, (batch for _, batch in records.batches(Any, _BATCH))
    start = list(itertools.islice(rest, 2))
    if not start:
        raise EmptyError(f"{name}: the table has no rows. Export the outputs again.")
    first, batches = start[0][0], itertools.chain(start, rest)

    def row_name(row: int) -> str:
        return f"line {records.line_of(row)}" if records.is_json_lines else f"row {row}"

    if not isinstance(first, dict):  # One bare array, as a .npy file holds.
        table = _table(name, ([{LONE: row} for row in rows] for rows in batches), scratch, row_name)
        return from_memory({LONE: table.array(LONE)}, name, "JSON")
    if records.is_list or sum(map(len, start)) > 1 or _is_one_sample(first, name):
        return _table(name, batches, scratch, row_name)
    settings = {key: first.pop(key) for key in names.SETTINGS if key in first}
    if (rows := _rows_of(first, name)) is None:
        arrays = {key: _unquoted(value) for key, value in first.items()}
        return from_memory(arrays | settings, name, "JSON")
    table = _table(name, [list(rows)], scratch, row_name)
    table.attrs = settings
    return table


def _is_one_sample(document: dict[str, Any], name: str) -> bool:
    """Whether a lone object is one record, and not a set of columns."""
    plain = [key for key, value in document.items() if not isinstance(value, list | dict)]
    return (
        name.removesuffix(".gz").endswith((".jsonl", ".ndjson"))
        or len(plain) == len(document)
        or any(names.snake_case(key) in ("id", *names.TABLE_LABELS) for key in plain)
    )


def _unquoted(value: Any, depth: int = 0) -> Any:
    """With numbers for those in quotes. One per row may be an id or a name, and stays text."""
    if isinstance(value, list):
        return [_unquoted(item, depth + 1) for item in value]
    if isinstance(value, str) and (depth > 1 or value in _NOT_FINITE):
        with suppress(ValueError):
            return float(value)
    return value


def _rows_of(document: dict[str, Any], name: str) -> Iterable[Any] | None:
    """The records in an object, if it is a table in one of the forms that pandas writes."""
    match document:
        case {"columns": list(keys), "data": [list(), *_] as rows} if all(
            isinstance(row, list) and len(row) == len(keys) for row in rows
        ):
            return (dict(zip(map(str, keys), row, strict=True)) for row in rows)
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    wrapped = [value for value in lists.values() if value and isinstance(value[0], dict)]
    if len(wrapped) == len(lists) == 1:
        return wrapped[0]
    if document and all(isinstance(value, dict) for value in document.values()):
        return _numbered_rows(document, name)
    # Three axes may start with the members, as they do in other files of arrays.
    is_flat = [not (value and isinstance(value[0], list)) for value in lists.values()]
    if len(set(map(len, lists.values()))) == 1 and any(is_flat):
        return (dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True))
    return None


def _numbered_rows(document: dict[str, dict[str, Any]], name: str) -> Iterable[Any]:
    """In an object of objects, the keys that are numbers are the rows."""
    inner = dict.fromkeys(key for each in document.values() for key in each)
    outer_numbered, inner_numbered = (all(map(str.isdecimal, keys)) for keys in (document, inner))
    if inner_numbered and (not outer_numbered or len(inner) > len(document)):
        return ({key: column.get(row) for key, column in document.items()} for row in inner)
    if outer_numbered and not inner_numbered:
        return document.values()
    raise UqError(
        f"{name}: it is an object of objects, whose keys could be rows or columns. Save a list "
        "with one object per sample, as pandas does with orient='records'."
    )


def _table(
    name: str, batches: Iterable[list[Any]], scratch: Scratch, row_name: Callable[[int], str]
) -> Table:
    """A field that some records lack is null there."""
    spilled = Spilled(scratch)
    types = spilled.types
    for batch in batches:
        for row, record in enumerate(batch, spilled.rows):
            if not isinstance(record, dict):
                raise UqError(
                    f"{name}: {row_name(row)} is not a JSON object, as those above it are. Correct "
                    "or delete it."
                )
        columns: dict[str, pa.Array] = {}
        for key, values in _fields(name, batch):
            if key in columns:
                raise UqError(f"{name}: two columns are named '{key}'. Rename one.")
            known = types.setdefault(key, pa.null())
            is_new = pa.types.is_null(innermost(known)[1])
            if (depth := _depth(values) if is_new else innermost(known)[0]) > DEEPEST:
                raise _too_deep(name)
            columns[key] = _to_arrow(values, depth)
            if is_new and not pa.types.is_null(columns[key].type):
                types[key] = columns[key].type
        # The extra column gives the batch its length, even if every value is null.
        filled = {key: array for key, array in columns.items() if array.null_count < len(batch)}
        spilled.add(pa.table(filled | {"\0": pa.nulls(len(batch))}))
    table = Table(name, "JSON", list(types.items()), spilled.batches, spilled.rows, scratch)
    table.row_name = row_name
    return table


def _fields(name: str, objects: list[Any], path: str = "") -> Iterator[tuple[str, list[Any]]]:
    """The values of each field, by its path."""
    keys = dict.fromkeys(itertools.chain.from_iterable(objects))
    if path.count(".") > DEEPEST:
        raise _too_deep(name)
    if len(keys) > _MOST_RARE_KEYS + 2 * max(map(len, objects), default=0):
        if not path:
            raise UqError(
                f"{name}: its records have {len(keys):,} different fields. Give every record the "
                "same ones."
            )
        yield path.removesuffix("."), [b""] * len(objects)  # Bytes are a type that uq never reads.
        return
    for key in keys:
        values = [each.get(key) for each in objects]
        found = set(map(type, values)) - {type(None)}
        if dict in found:
            inner = [value if isinstance(value, dict) else {} for value in values]
            yield from _fields(name, inner, f"{path}{key}.")
            values = [None if isinstance(value, dict) else value for value in values]
        if found != {dict}:
            yield path + key, values


def _too_deep(name: str) -> UqError:
    return UqError(f"{name}: its values are nested over {DEEPEST} levels deep. Save flat records.")


def _depth(values: list[Any]) -> int:
    """The levels of lists in the first value that shows them."""
    first = next((value for value in values if value is not None and value != []), None)
    return 1 + _depth(first) if isinstance(first, list) else int([] in values and first is None)


def _to_arrow(values: list[Any], depth: int) -> pa.Array:
    """Values of several types become text, in which the table tells numbers from words."""
    try:
        if innermost((array := pa.array(values)).type)[0] == depth:
            return array
    except (pa.ArrowException, OverflowError):
        pass
    return pa.array([_as_text(value, depth) for value in values])


def _as_text(value: Any, depth: int) -> Any:
    if value is None or not depth:
        return None if value is None else str(value)
    items = value if isinstance(value, list) else [f"{value} in place of a list"]
    return [_as_text(item, depth - 1) for item in items]
