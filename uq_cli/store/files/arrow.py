"""Tables with a schema: Parquet, Arrow files and streams, and data frames."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from uq_cli.store import names
from uq_cli.store.files.cells import BATCH_VALUES
from uq_cli.store.files.file import json_or_text
from uq_cli.store.files.scratch import Scratch
from uq_cli.store.files.table import Table

_PAGES = 3 << 20  # Bytes that one Parquet column holds while it is read: a page and a dictionary.
_READING = 48 << 20  # Bytes for all the columns that are read together.
_PANDAS_INDEX = "__index_level_0__"

Steps: TypeAlias = tuple[str, ...]  # A column's names in the schema, from the outermost.


def open_parquet(path: Path, name: str, scratch: Scratch) -> Table:
    @cache  # Opening takes time in the number of columns, and a wide table is read in many parts.
    def opened() -> pyarrow.parquet.ParquetFile:
        # With a buffer, a row group is read a page at a time, however large it is.
        return pyarrow.parquet.ParquetFile(
            path, buffer_size=1 << 14, pre_buffer=False, page_checksum_verification=True
        )

    def read(columns: list[Steps], rows: int) -> Iterator[pa.RecordBatch]:
        file, paths = opened(), list(map(".".join, columns))
        size = len(paths) if paths[1:] else _values_per_row(_largest_group(file), paths[0])
        step = min(max(1, BATCH_VALUES // size), rows)
        yield from file.iter_batches(step, columns=paths, use_threads=False)

    schema, rows = opened().schema_arrow, opened().metadata.num_rows
    table = _table(name, "Parquet", schema, read, rows, scratch)
    longest = _largest_group(opened()).num_rows
    table.columns_at_once = _READING // min(_PAGES, (1 << 15) + 24 * longest)
    table.close = opened.cache_clear
    return table


def _largest_group(file: pyarrow.parquet.ParquetFile) -> Any:
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    return max(groups, key=lambda group: group.num_rows)


def _values_per_row(group: Any, path: str) -> int:
    for chunk in map(group.column, range(group.num_columns)):
        if f"{chunk.path_in_schema}.".startswith(f"{path}."):
            values = max(chunk.num_values, chunk.total_uncompressed_size // 8)
            return int(1 + values // group.num_rows)
    return 1


def open_arrow(path: Path, name: str, scratch: Scratch, *, is_stream: bool) -> Table:
    """Arrow's file format, which is Feather, or its stream format. A batch is read whole."""

    @contextmanager
    def opened(fields: list[int] | None = None) -> Iterator[Any]:
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
        with pa.OSFile(str(path)) as file:
            yield (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(file, options=options)

    def read(columns: list[Steps], rows: int) -> Iterator[pa.RecordBatch]:
        with opened(sorted({places[steps[0]] for steps in columns})) as reader:
            numbers = () if is_stream else range(reader.num_record_batches)
            for batch in reader if is_stream else map(reader.get_batch, numbers):
                batch.validate(full=True)  # Damaged offsets would be followed out of bounds.
                yield batch

    with opened() as reader:
        schema = reader.schema
    places = {column: place for place, column in enumerate(schema.names)}
    small = [field.name for field in schema if pa.types.is_primitive(field.type)] or schema.names
    rows = sum(map(len, read([(small[0],)], 0))) if small else 0
    return _table(name, "Arrow", schema, read, rows, scratch)


def from_frame(frame: Any, name: str, scratch: Scratch) -> Table:
    """A pandas or polars data frame, or anything else that offers Arrow's stream of batches."""
    pandas = sys.modules.get("pandas")
    whole = (
        _from_pandas(frame) if pandas and isinstance(frame, pandas.DataFrame) else pa.table(frame)
    )

    def read(columns: list[Steps], rows: int) -> Iterator[pa.RecordBatch]:
        yield from whole.select(list({steps[0] for steps in columns})).to_batches()

    return _table(name, "data frame", whole.schema, read, len(whole), scratch)


def _from_pandas(frame: Any) -> pa.Table:
    """Column by column, so that one of arbitrary objects is an error only if it is used."""
    columns, index = [(str(key), values) for key, values in frame.items()], frame.index
    if index.nlevels == 1 and index.name is not None and index.name not in frame.columns:
        columns.insert(0, (str(index.name), index))
    elif index.nlevels == 1 and index.dtype.kind not in "iu":
        columns.insert(0, (_PANDAS_INDEX, index))
    return pa.table([_from_series(values) for _, values in columns], [key for key, _ in columns])


def _from_series(values: Any) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        pass
    try:  # Arrow takes neither tensors nor arrays of several axes.
        return pa.array([value.tolist() for value in values])
    except (pa.ArrowException, AttributeError):
        return pa.nulls(len(values), pa.binary())


def _table(
    name: str,
    format: str,
    schema: pa.Schema,
    read: Callable[[list[Steps], int], Iterator[pa.RecordBatch]],
    rows: int,
    scratch: Scratch,
) -> Table:
    leaves = [
        ("" if steps == (_PANDAS_INDEX,) else ".".join(steps), steps, dtype)
        for steps, dtype in _leaves(schema, ())
    ]
    steps_to = {key: steps for key, steps, _ in leaves}

    def batches(keys: Sequence[str], rows: int) -> Iterator[list[pa.Array]]:
        columns = [steps_to[key] for key in keys]
        for batch in read(columns, rows):
            yield [_leaf(batch, steps) for steps in columns]

    table = Table(name, format, [(key, dtype) for key, _, dtype in leaves], batches, rows, scratch)
    table.attrs = _settings(schema.metadata or {})
    return table


def _leaves(fields: Iterable[pa.Field], above: Steps) -> Iterator[tuple[Steps, pa.DataType]]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _leaves(field.type, (*above, field.name))
        else:
            yield (*above, field.name), field.type


def _leaf(batch: pa.RecordBatch, steps: Steps) -> pa.Array:
    array = batch.column(steps[0])
    return pc.struct_field(array, list(steps[1:])) if steps[1:] else array


def _settings(metadata: Mapping[bytes, bytes]) -> dict[str, object]:
    """With the class names of each column that Hugging Face's `datasets` saved as a ClassLabel."""
    found: dict[str, object] = {}
    match json_or_text(metadata.get(b"huggingface", b"")):
        case {"info": {"features": dict(features)}}:
            for key, feature in features.items():
                match feature:
                    case {"names": list(known)} | {"feature": {"names": list(known)}}:
                        found[f"{key}/class_names"] = list(map(str, known))
                        if names.snake_case(key) in names.TABLE_LABELS:
                            found.setdefault("class_names", list(map(str, known)))
    keys = (key for key in (*names.SETTINGS, "signature") if key.encode() in metadata)
    return found | {key: json_or_text(metadata[key.encode()]) for key in keys}
