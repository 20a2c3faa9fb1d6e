"""Excel workbooks. A sheet is copied out as text, so that it is read just as its CSV would be."""

import io
from contextlib import suppress
from functools import partial
from pathlib import Path

import fastexcel
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from uq_cli.spec import UqError
from uq_cli.store.files import cells
from uq_cli.store.files.file import EmptyError
from uq_cli.store.files.scratch import Scratch
from uq_cli.store.files.table import Table
from uq_cli.store.files.text_table import open_text
from uq_cli.text import listed


def open_workbook(path: Path, name: str, sheet: str, scratch: Scratch) -> Table:
    """The sheet of this name, or else the first."""
    book = fastexcel.read_excel(path.read_bytes())  # From a path, the suffix would decide.
    if sheet and sheet not in book.sheet_names:
        raise UqError(f"{name}: no such sheet. Choose from {listed(book.sheet_names)}.")
    sheets = {each: _cells(book, each) for each in ([sheet] if sheet else book.sheet_names)}
    if not (filled := [each for each in sheets if len(sheets[each])]):
        raise EmptyError(f"{name}: the workbook has no rows. Export the outputs again.")

    def as_table(each: str) -> Table:
        options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t")
        pyarrow.csv.write_csv(sheets[each], copy := io.BytesIO(), options)
        return open_text(partial(io.BytesIO, copy.getvalue()), name, scratch)

    def columns(each: str) -> set[str]:
        with suppress(UqError):
            return set(as_table(each).types)
        return set()

    first, *others = filled
    for other in others:
        if len(sheets[other]) >= len(sheets[first]) or columns(other) & columns(first):
            longest = max(filled, key=lambda each: len(sheets[each]))
            raise UqError(
                f"{name}: it has the sheets {listed(filled)}. Name one after a slash, as in "
                f"'{name}/{longest}'."
            )
    table = as_table(first)
    table.format = "Excel"
    if others:
        table.notes.append(f"took the sheet '{first}', and left out {listed(others)}")
    return table


def _cells(book: fastexcel.ExcelReader, sheet: str) -> pa.Table:
    """Every cell as text, from the sheet's first row, so that a row's number is its line's."""
    load = partial(book.load_sheet, sheet, header_row=None, skip_rows=0, eager=False)
    if not (as_text := load(dtypes="string")).width:
        return pa.table({})
    texts, errors = as_text.to_arrow_with_errors()
    failed = np.zeros((as_text.width, len(texts)), bool)  # Formulas that gave #N/A and the like.
    for error in errors.errors if errors else ():
        failed[error.offset_position[::-1]] = True
    numbers, columns = load(dtypes="float").to_arrow(), []
    for text, number, is_error in zip(texts.columns, numbers.columns, failed, strict=True):
        # As text, fastexcel rounds a number to nine decimals.
        is_rounded = np.abs(cells.to_numpy(text, ".") - cells.to_numpy(number)) > 0
        exact = pc.if_else(is_rounded, number.cast(pa.string()), text)
        columns.append(pc.if_else(is_error, "#ERROR", exact))
    return pa.table(columns, texts.schema.names)
