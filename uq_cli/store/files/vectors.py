"""Spark ML's vectors. Each is saved as four fields, and is read as one column of lists."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from uq_cli.spec import UqError
from uq_cli.store import names
from uq_cli.store.files.cells import BATCH_VALUES, Batches, is_list, to_numpy

_FIELDS = ("type", "size", "indices", "values")  # In JSON, dense vectors lack the middle two.
_WIDEST_SPARSE = 1024  # Unless they are outputs. Hashed features would fill the disk with zeros.


def with_vectors(
    name: str, types: dict[str, pa.DataType], batches: Batches
) -> tuple[dict[str, pa.DataType], Batches]:
    """The types and the batches of a table, with each vector in the place of its fields."""
    fields = {
        vector: [f"{vector}.{field}" for field in _FIELDS if f"{vector}.{field}" in types]
        for vector in (key.removesuffix(".values") for key in types if key.endswith(".values"))
        if pa.types.is_integer(types.get(f"{vector}.type", pa.null()))
        and is_list(types[f"{vector}.values"])
    }

    def read(keys: Sequence[str], rows: int) -> Iterator[Sequence[pa.Array]]:
        vector = keys[0]  # A column of lists is always read alone.
        for arrays in batches(fields.get(vector, keys), rows):
            yield from _dense(name, vector, *arrays) if vector in fields else [arrays]

    owners = {field: vector for vector, held in fields.items() for field in held}
    columns = {owners.get(key, key): types[key] for key in types}
    return columns | dict.fromkeys(fields, pa.list_(pa.float64())), read


def _dense(name: str, vector: str, *fields: pa.Array) -> Iterator[list[pa.Array]]:
    kinds, *sparse_fields, values = fields
    if not (is_sparse := to_numpy(kinds) == 0).any():
        yield [values]
        return
    sizes, indices = (field.to_pylist() for field in sparse_fields)
    width = max(filter(None, sizes), default=0)
    if width > _WIDEST_SPARSE and not names.named_kind(vector):
        raise UqError(
            f"{name}: column '{vector}' holds sparse vectors of {width:,} values. Save them "
            "as arrays, with pyspark.ml.functions.vector_to_array."
        )
    step = 1 + BATCH_VALUES // (1 + width)
    for start in range(0, len(values), step):
        rows = values.slice(start, step).to_pylist()
        for row in np.flatnonzero(is_sparse[start : start + step]):
            dense = np.zeros(sizes[start + row])
            dense[indices[start + row]] = rows[row]
            rows[row] = dense
        yield [pa.array(rows, pa.list_(pa.float64()))]
