"""Where a typed table's batches come from: Parquet, an Arrow file or stream, or memory."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from uq_cli.store.formats.container import reading
from uq_cli.store.formats.tables.typed import BATCH_VALUES, MOST_ROWS, PANDAS_INDEX, Typed
from uq_cli.store.scratch import Scratch

_PAGES = 3 << 20  # Bytes that one Parquet column holds while it is read: a page and a dictionary.
_READING = 48 << 20  # Bytes for all the columns that are read together.


class Parquet(Typed):
    format = "Parquet"

    def __init__(self, path: Path, name: str, scratch: Scratch) -> None:
        self._path = path.absolute()
        self._file: pyarrow.parquet.ParquetFile | None = None
        with reading(name):
            file = self._opened()
            super().__init__(name, file.schema_arrow, scratch)
            self._set_rows(file.metadata.num_rows)
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            self._largest = max(groups, key=lambda group: group.num_rows)

    def _opened(self) -> pyarrow.parquet.ParquetFile:
        # With a buffer, a row group is read a page at a time, however large it is.
        self._file = self._file or pyarrow.parquet.ParquetFile(
            self._path, buffer_size=1 << 14, pre_buffer=False, page_checksum_verification=True
        )
        return self._file

    def close(self) -> None:
        super().close()
        if self._file is not None:
            self._file.close()
            self._file = None

    def _columns_at_once(self) -> int:
        return int(_READING // min(_PAGES, (1 << 15) + 24 * self._largest.num_rows))

    def _batches(self, titles: list[str], rows: int | None = None) -> Iterator[pa.RecordBatch]:
        paths = [".".join(self._paths[title]) for title in titles]
        size = len(titles) if titles[1:] else self._size(paths[0])
        step = min(max(1, BATCH_VALUES // size), rows or MOST_ROWS)
        yield from self._opened().iter_batches(step, columns=paths, use_threads=False)

    def _size(self, path: str) -> int:
        """About how many values one row of this column has."""
        group = self._largest
        for chunk in map(group.column, range(group.num_columns)):
            if f"{chunk.path_in_schema}.".startswith(f"{path}."):
                values = max(chunk.num_values, chunk.total_uncompressed_size // 8)
                return int(1 + values // group.num_rows)
        return 1


class Ipc(Typed):
    """Arrow's file format, which is Feather, or its stream format. A batch is read whole."""

    format = "Arrow"

    def __init__(self, path: Path, name: str, scratch: Scratch, *, is_stream: bool) -> None:
        self._path, self._is_stream = path.absolute(), is_stream
        with reading(name):
            with self._reader() as reader:
                super().__init__(name, reader.schema, scratch)
                self._positions = {title: i for i, title in enumerate(reader.schema.names)}
            some = (self.numeric or self.names())[:1]
            self._set_rows(sum(map(len, self._batches(some))))

    @contextmanager
    def _reader(self, fields: list[int] | None = None) -> Iterator[Any]:
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
        with pa.OSFile(str(self._path)) as file:
            open_reader = pa.ipc.open_stream if self._is_stream else pa.ipc.open_file
            yield open_reader(file, options=options)

    def _batches(self, titles: list[str], rows: int | None = None) -> Iterator[pa.RecordBatch]:
        fields = sorted({self._positions[self._paths[title][0]] for title in titles})
        with self._reader(fields) as reader:
            batches = reader
            if not self._is_stream:
                batches = map(reader.get_batch, range(reader.num_record_batches))
            for batch in batches:
                batch.validate(full=True)  # Damaged offsets would be followed out of bounds.
                yield batch


class Frame(Typed):
    """A pandas or polars data frame, or anything else that offers Arrow's stream of batches."""

    format = "data frame"

    def __init__(self, frame: Any, name: str, scratch: Scratch) -> None:
        pandas = sys.modules.get("pandas")
        is_pandas = pandas and isinstance(frame, pandas.DataFrame)
        self._table = _from_pandas(frame) if is_pandas else pa.table(frame)
        super().__init__(name, self._table.schema, scratch)
        self._set_rows(len(self._table))

    def _batches(self, titles: list[str], rows: int | None = None) -> Iterator[pa.RecordBatch]:
        outermost = list(dict.fromkeys(self._paths[title][0] for title in titles))
        yield from self._table.select(outermost).to_batches()


def _from_pandas(frame: Any) -> pa.Table:
    """Column by column, so that one of arbitrary objects is an error only if it is used."""
    columns = [(str(title), values) for title, values in frame.items()]
    index = frame.index
    if index.nlevels == 1 and index.name is not None and index.name not in frame.columns:
        columns.insert(0, (str(index.name), index))
    elif index.nlevels == 1 and index.dtype.kind not in "iu":
        columns.insert(0, (PANDAS_INDEX, index))
    return pa.table([_from_series(values) for _, values in columns], [t for t, _ in columns])


def _from_series(values: Any) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        pass
    try:  # Arrow takes neither tensors nor arrays of several axes.
        return pa.array([value.tolist() for value in values])
    except (pa.ArrowException, AttributeError):
        return pa.nulls(len(values), pa.binary())
