"""CSV and other text tables. Arrow splits them into cells. Most stay text until they are used."""

import bisect
import io
import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import IO, TextIO, TypeAlias

import pyarrow as pa
import pyarrow.csv

from uq_cli.spec import UqError
from uq_cli.store.files.dialect import ADVICE, QUOTED, Dialect, line_ends, sniff
from uq_cli.store.files.file import LONGEST_LINE, EmptyError
from uq_cli.store.files.scratch import Scratch
from uq_cli.store.files.table import Spilled, Table
from uq_cli.store.names import has_other_role
from uq_cli.text import count

# Characters in a block. Arrow's time per column and block is large, so a wide table gets more.
_SMALLEST_BLOCK, _PER_COLUMN, _LARGEST_BLOCK = 1 << 21, 1 << 13, 1 << 24

OpenBytes: TypeAlias = Callable[[], IO[bytes]]


def open_text(open_bytes: OpenBytes, name: str, scratch: Scratch, all_text: bool = False) -> Table:
    with _as_text(open_bytes, name) as stream:
        dialect = sniff(_lines(stream, name), name)
    first, *others = dialect.header or map(str, range(dialect.width))
    keys = [first, *(key or f"({place})" for place, key in enumerate(others, 1))]
    spilled, starts = Spilled(scratch), list[int]()  # Each block's first row.
    types, measured = dict.fromkeys(keys, pa.string()), list[str]()
    for line, text in _blocks(open_bytes, name, dialect):
        if not (starts or all_text):
            _, first_row = next(dialect.rows(text, line), (0, []))
            measured = _measured(keys, first_row, dialect)
            types |= dict.fromkeys(measured, pa.float64())
        starts.append(spilled.rows)
        try:
            spilled.add(_cells(text, keys, types, dialect))
        except pa.ArrowInvalid:  # A cell is no number, which the table explains if it is used.
            types = dict.fromkeys(keys, pa.string())
            with _naming_odd_rows(text, line, name, dialect):
                spilled.add(_cells(text, keys, types, dialect))
    if not spilled.rows:
        raise EmptyError(f"{name}: the table has a header but no rows. Export the outputs again.")

    def row_name(row: int) -> str:
        number = bisect.bisect(starts, row) - 1
        line, text = next(itertools.islice(_blocks(open_bytes, name, dialect), number, None))
        lines = (line for line, cells in dialect.rows(text, line) if len(cells) == dialect.width)
        return f"line {next(itertools.islice(lines, row - starts[number], None))}"

    columns = [(key, pa.string()) for key in keys]
    table = Table(name, "text table", columns, spilled.batches, spilled.rows, scratch)
    table.row_name, table.decimal = row_name, dialect.decimal
    table.has_header = bool(dialect.header)
    again = cache(lambda: open_text(open_bytes, name, scratch, all_text=True))
    table.text_of = dict.fromkeys(measured, again)
    if dialect.title:
        table.notes.append(f"line {dialect.title} is a title; the header is below it")
    return table


@contextmanager
def _as_text(open_bytes: OpenBytes, name: str) -> Iterator[TextIO]:
    try:
        with io.TextIOWrapper(open_bytes(), "utf-8-sig", newline="") as stream:
            yield stream
    except UnicodeDecodeError as error:
        raise UqError(
            f"{name}: the file is in no known format, or is text that is not UTF-8. "
            "Save a table as UTF-8."
        ) from error


def _lines(stream: TextIO, name: str) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: stream.readline(LONGEST_LINE + 1), ""), 1):
        if len(line) > LONGEST_LINE:
            raise _too_long(name, number)
        yield line


def _too_long(name: str, line: int) -> UqError:
    return UqError(
        f"{name}: line {line} has over {LONGEST_LINE:,} characters. Save one sample per line, or "
        "use Parquet or HDF5."
    )


def _blocks(open_bytes: OpenBytes, name: str, dialect: Dialect) -> Iterator[tuple[int, str]]:
    """Whole rows, and the line on which they start.

    A row of empty cells counts only if a fuller one follows. There it is how pandas writes a sample
    of NaNs, while at the end it is a spreadsheet's margin.
    """
    size = min(max(_SMALLEST_BLOCK, _PER_COLUMN * dialect.width), _LARGEST_BLOCK)
    mark, blanks = dialect.mark, f'{dialect.delimiter} \t\r\n"'
    closed = re.compile(rf'(?:[^"]++|(?<=[^{mark}\r\n])"|{QUOTED}(?= *(?:[{mark}\r\n]|\Z)))*+')
    margin = re.compile(rf'(?:\A|\r\n?|\n)((?:[{mark} \t\r\n]|"")*+)\Z')
    line, text, unclosed = dialect.skipped + 1, "", 0  # `unclosed` counts from an open quote on.
    with _as_text(open_bytes, name) as stream:
        for _ in range(dialect.skipped):
            stream.readline()
        while unclosed <= LONGEST_LINE and (found := stream.read(size)):
            if len(rest := stream.readline(LONGEST_LINE + 1)) > LONGEST_LINE:
                raise _too_long(name, line + line_ends(text + found))
            text = dialect.unpadded(text + found + rest)
            whole = closed.match(text) if '"' in text else None
            if unclosed := len(text) - whole.end() if whole else 0:
                continue  # The block ends inside a quoted cell, or else a quote is wrong.
            empty = margin.search(text, len(text.rstrip(blanks)))
            rows, text = (text[: empty.start(1)], empty[1]) if empty else (text, "")
            if rows:
                yield line, _trimmed(rows, dialect)
            line += line_ends(rows)
    if unclosed:
        line += line_ends(text[:-unclosed])
        raise UqError(f"{name}: line {line} cannot be read. Check its quotes.")


def _trimmed(text: str, dialect: Dialect) -> str:
    """Without empty cells beyond the last column, and with no spaces on a blank line."""
    mark, cell = dialect.mark, dialect.cell
    if dialect.width == 1:
        text = re.sub(r"(?<![^\r\n])[^\S\r\n]+(?![^\r\n])", "", text)
    # Line ends are rarer than delimiters, and so quicker to look for.
    ends = (rf"{end}(?<={mark}{end})" for end in "\r\n" if end in text)
    if text[-1:] == dialect.delimiter or any(re.search(end, text) for end in ends):
        row = rf"((?:{cell}{mark}){{0,{dialect.width - 1}}}+{cell})(?:[{mark} ]++(?![^\r\n]))?"
        return re.sub(row, r"\1", text)
    return text


def _measured(keys: list[str], row: list[str], dialect: Dialect) -> list[str]:
    """The columns with many decimals. They are kept as numbers, which is quicker than text."""
    is_long = re.compile(rf"[-+]?\d+[{dialect.decimal}]\d{{6,}}([eE][-+]?\d+)?").fullmatch
    found = (key for key, cell in zip(keys, row, strict=False) if is_long(cell))
    return [key for key in found if not has_other_role(key)]


def _cells(text: str, keys: list[str], types: dict[str, pa.DataType], dialect: Dialect) -> pa.Table:
    def on_odd_row(row: pyarrow.csv.InvalidRow) -> str:
        return "skip" if re.fullmatch(rf'[{dialect.mark}\s"]*', row.text) else "error"

    data = text.encode()
    return pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=keys),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.delimiter,
            newlines_in_values='"' in text,
            invalid_row_handler=on_odd_row,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False, column_types=types, null_values=[], decimal_point=dialect.decimal
        ),
    )


@contextmanager
def _naming_odd_rows(text: str, line: int, name: str, dialect: Dialect) -> Iterator[None]:
    try:
        yield
    except pa.ArrowInvalid:
        for number, cells in dialect.rows(text, line):
            if len(cells) != dialect.width and any(cells):
                raise UqError(
                    f"{name}: line {number} has {count(len(cells), 'cell')}, but the first row has "
                    f"{dialect.width:,}. If it was cut off, export the file again. {ADVICE}"
                ) from None
        raise
