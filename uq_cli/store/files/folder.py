"""A folder of parts, as Spark, Hive and `datasets` write one table. They follow one another."""

import bisect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from uq_cli.spec import UqError
from uq_cli.store.files.file import EmptyError, File
from uq_cli.store.files.locate import check_none_left_out, parts_in
from uq_cli.store.files.table import Table
from uq_cli.text import count

_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def open_folder(folder: Path, open_part: Callable[[Path], File]) -> Table:
    parts = {}
    if paths := parts_in(folder):
        check_none_left_out(folder, paths)
    for path in paths:
        with suppress(EmptyError):
            if not isinstance(part := open_part(path), Table):
                raise UqError(
                    f"{path}: it is not a table, so the folder is not one either. Name its "
                    f"files with a glob: '{folder}/*{path.suffix}' --join samples."
                )
            parts[path.relative_to(folder).as_posix()] = part
            part.close()  # Parts may outnumber file handles.
    if not parts:
        raise EmptyError(f"{folder}: the folder has no table with rows. Name a file in it.")
    return _joined(str(folder), parts)


def _joined(name: str, parts: Mapping[str, Table]) -> Table:
    """The files of a folder, by their paths in it. A subfolder such as day=3/ adds a column."""
    paths, tables = list(parts), list(parts.values())
    constants = list(map(_partition, paths))
    first, starts = tables[0], [0, *itertools.accumulate(table.rows for table in tables)]
    types = first.types | {
        key: _repeated("", 0).type for key in constants[0] if key not in first.types
    }
    attrs: dict[str, object] = {}
    for path, table, constant in zip(paths, tables, constants, strict=True):
        if differing := types.keys() ^ {*table.types, *constant}:
            has, lacks = (paths[0], path) if min(differing) in types else (path, paths[0])
            raise UqError(
                f"{name}: {has} has the column '{min(differing)}', but {lacks} does not. Keep only "
                "the parts of one table in the folder."
            )
        for key, value in table.attrs.items():
            if attrs.setdefault(key, value) != value and key != "signature":
                raise UqError(
                    f"{name}: {paths[0]} and {path} differ in '{key}'. Keep only the parts of one "
                    "table in the folder."
                )

    def batches(keys: Sequence[str], rows: int) -> Iterator[list[pa.Array]]:
        for table, constant in zip(tables, constants, strict=True):
            held = [key for key in keys if key in table.types] or [next(iter(table.types))]
            for arrays in table.batches(held, rows):
                found = dict(zip(held, arrays, strict=True))
                yield [
                    found[key] if key in found else _repeated(constant[key], len(arrays[0]))
                    for key in keys
                ]
            table.close()

    def row_name(row: int) -> str:
        number = bisect.bisect(starts, row) - 1
        return f"{tables[number].row_name(row - starts[number])} of {paths[number]}"

    format = f"{first.format} in {count(len(parts), 'part')}"
    whole = Table(name, format, list(types.items()), batches, starts[-1], first.scratch)
    whole.attrs, whole.row_name, whole.has_header = attrs, row_name, first.has_header
    whole.decimal = min((table.decimal for table in tables if table.decimal), default=None)
    whole.columns_at_once = min(table.columns_at_once for table in tables)
    if paths[1:]:
        whole.notes.append(
            f"{len(paths):,} parts follow one another, from {paths[0]} to {paths[-1]}"
        )
    return whole


def _partition(path: str) -> dict[str, str]:
    pairs = (unquote(folder).partition("=") for folder in path.split("/")[:-1])
    return {key: "" if value == _NO_PARTITION else value for key, _, value in pairs}


def _repeated(text: str, rows: int) -> pa.Array:
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int8), [text])
