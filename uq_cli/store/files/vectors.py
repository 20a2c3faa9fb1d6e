"""Spark ML's vectors. Each is saved as four fields, and is read as one column of lists."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from uq_cli.spec import UqError
from uq_cli.store import names
from uq_cli.store.files import cells
from uq_cli.store.files.table import BATCH_VALUES, Table

_FIELDS = ("type", "size", "indices", "values")  # In JSON, dense vectors lack the middle two.
_WIDEST_SPARSE = 1024  # Unless they are outputs. Hashed features would fill the disk with zeros.


def with_vectors(table: Table) -> Table:
    types = table.types
    fields = {
        vector: [f"{vector}.{field}" for field in _FIELDS if f"{vector}.{field}" in types]
        for vector in (key.removesuffix(".values") for key in types if key.endswith(".values"))
        if pa.types.is_integer(types.get(f"{vector}.type", pa.null()))
        and cells.is_list(types[f"{vector}.values"])
    }
    if not fields:
        return table

    def batches(keys: Sequence[str], rows: int) -> Iterator[list[pa.Array]]:
        read = [field for key in keys for field in fields.get(key, [key])]
        for arrays in table.batches(read, rows):
            found = dict(zip(read, arrays, strict=True))
            width = max((_width(table, key, found) for key in keys if key in fields), default=0)
            step = 1 + BATCH_VALUES // (1 + width)
            for start in range(0, len(arrays[0]), step):
                some = {key: array.slice(start, step) for key, array in found.items()}
                yield [_dense(key, some) if key in fields else some[key] for key in keys]

    inner = {field: vector for vector, held in fields.items() for field in held}
    columns = {inner.get(key, key): types[key] for key in types}
    columns |= dict.fromkeys(fields, pa.list_(pa.float64()))
    whole = Table(table.name, table.format, [*columns.items()], batches, table.rows, table.scratch)
    whole.attrs, whole.row_name = table.attrs, table.row_name
    return whole


def _width(table: Table, vector: str, found: dict[str, pa.Array]) -> int:
    """Of the sparse vectors."""
    sizes = found.get(f"{vector}.size")
    width = 0 if sizes is None else int(np.nanmax(cells.to_numpy(sizes), initial=0))
    if width > _WIDEST_SPARSE and not names.named_kind(vector):
        raise UqError(
            f"{table.name}: column '{vector}' holds sparse vectors of {width:,} values. Save them "
            "as arrays, with pyspark.ml.functions.vector_to_array."
        )
    return width


def _dense(vector: str, found: dict[str, pa.Array]) -> pa.Array:
    sparse = np.flatnonzero(cells.to_numpy(found[f"{vector}.type"]) == 0)
    if not sparse.size:
        return found[f"{vector}.values"]
    rows = found[f"{vector}.values"].to_pylist()
    sizes, indices = (found[f"{vector}.{field}"].to_pylist() for field in ("size", "indices"))
    for row in sparse:
        dense = np.zeros(sizes[row])
        dense[indices[row]] = rows[row]
        rows[row] = dense
    return pa.array(rows, pa.list_(pa.float64()))
