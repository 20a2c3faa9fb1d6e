"""CSV and other text tables. Arrow splits them into cells, which stay text until they are used."""

import bisect
import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import pyarrow as pa
import pyarrow.csv

from uq_cli.spec import UqError
from uq_cli.store.files.dialect import ADVICE, QUOTED, Dialect, line_ends, sniff
from uq_cli.store.files.file import LONGEST_LINE, EmptyError
from uq_cli.store.files.scratch import Scratch
from uq_cli.store.files.table import Spilled, Table
from uq_cli.text import count

# Characters in a block. Arrow's time per column and block is large, so a wide table gets more.
_SMALLEST_BLOCK, _PER_COLUMN, _LARGEST_BLOCK = 1 << 21, 1 << 13, 1 << 24


def open_text(path: Path, name: str, scratch: Scratch) -> Table:
    with _opened(path, name) as stream:
        dialect = sniff(_lines(stream, name, 1), name)
    first, *others = dialect.header or map(str, range(dialect.width))
    keys = [first, *(key or f"({place})" for place, key in enumerate(others, 1))]
    spilled = Spilled(scratch)
    for line, text in _blocks(path, name, dialect):
        spilled.add(_cells(text, line, keys, name, dialect))
    if not (rows := spilled.starts[-1]):
        raise EmptyError(f"{name}: the table has a header but no rows. Export the outputs again.")

    def row_name(row: int) -> str:
        number = bisect.bisect(spilled.starts, row) - 1
        line, text = next(itertools.islice(_blocks(path, name, dialect), number, None))
        lines = (line for line, cells in dialect.rows(text, line) if len(cells) == dialect.width)
        return f"line {next(itertools.islice(lines, row - spilled.starts[number], None))}"

    columns = [(key, pa.string()) for key in keys]
    table = Table(name, "text table", columns, spilled.batches, rows, scratch)
    table.row_name, table.decimal, table.has_header = (
        row_name,
        dialect.decimal,
        bool(dialect.header),
    )
    if dialect.title:
        table.notes.append(f"line {dialect.title} is a title; the header is below it")
    return table


@contextmanager
def _opened(path: Path, name: str) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as stream:
            yield stream
    except UnicodeDecodeError as error:
        raise UqError(
            f"{name}: the file is in no known format, or is text that is not UTF-8. "
            "Save a table as UTF-8."
        ) from error


def _lines(stream: TextIO, name: str, first: int) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: stream.readline(LONGEST_LINE + 1), ""), first):
        if len(line) > LONGEST_LINE:
            raise UqError(
                f"{name}: line {number} has over {LONGEST_LINE:,} characters. Save one sample per "
                "line, or use Parquet or HDF5."
            )
        yield line


def _blocks(path: Path, name: str, dialect: Dialect) -> Iterator[tuple[int, str]]:
    """Whole rows, and the line on which they start.

    A row of empty cells counts only if a fuller one follows. There it is how pandas writes a sample
    of NaNs, while at the end it is a spreadsheet's margin.
    """
    size = min(max(_SMALLEST_BLOCK, _PER_COLUMN * dialect.width), _LARGEST_BLOCK)
    mark, blanks = dialect.mark, f'{dialect.delimiter} \t\r\n"'
    closed = re.compile(rf'(?:[^"]++|(?<=[^{mark}\r\n])"|{QUOTED}(?= *(?:[{mark}\r\n]|\Z)))*+')
    margin = re.compile(rf'(?:\A|\r\n?|\n)((?:[{mark} \t\r\n]|"")*+)\Z')
    with _opened(path, name) as stream:
        for _ in itertools.islice(_lines(stream, name, 1), dialect.skipped):
            pass
        line, waiting = dialect.skipped + 1, ""

        def more(text: str) -> str:
            found = stream.read(size)
            return found + next(_lines(stream, name, line + line_ends(text + found)), "")

        while added := more(waiting):
            text = dialect.unpadded(waiting + added)
            while '"' in text and (whole := closed.match(text)) and whole.end() < len(text):
                # The block ends inside a quoted cell, or else a quote is wrong.
                if len(text) - whole.end() > LONGEST_LINE or not (added := more(text)):
                    line += line_ends(text[: whole.end()])
                    raise UqError(f"{name}: line {line} cannot be read. Check its quotes.")
                text = dialect.unpadded(text + added)
            empty = margin.search(text, len(text.rstrip(blanks)))
            text, waiting = (text[: empty.start(1)], empty[1]) if empty else (text, "")
            if text:
                yield line, _trimmed(text, dialect)
            line += line_ends(text)


def _trimmed(text: str, dialect: Dialect) -> str:
    """Without empty cells beyond the last column, and with no spaces on a blank line."""
    mark, cell = dialect.mark, dialect.cell
    if dialect.width == 1:
        text = re.sub(r"(?<![^\r\n])[ \t]+(?![^\r\n])", "", text)
    # Line ends are rarer than delimiters, and so quicker to look for.
    ends = (rf"{end}(?<={mark}{end})" for end in "\r\n" if end in text)
    if text[-1:] == dialect.delimiter or any(re.search(end, text) for end in ends):
        row = rf"((?:{cell}{mark}){{0,{dialect.width - 1}}}+{cell})(?:[{mark} ]++(?![^\r\n]))?"
        return re.sub(row, r"\1", text)
    return text


def _cells(text: str, line: int, keys: list[str], name: str, dialect: Dialect) -> pa.Table:
    def on_odd_row(row: pyarrow.csv.InvalidRow) -> str:
        return "error" if row.text.strip(f'{dialect.delimiter} \t"') else "skip"

    data = text.encode()
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=keys),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter,
                newlines_in_values='"' in text,
                invalid_row_handler=on_odd_row,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(keys, pa.string())
            ),
        )
    except pa.ArrowInvalid:
        for number, cells in dialect.rows(text, line):
            if len(cells) != dialect.width and any(cells):
                raise UqError(
                    f"{name}: line {number} has {count(len(cells), 'cell')}, but the first row has "
                    f"{dialect.width:,}. If it was cut off, export the file again. {ADVICE}"
                ) from None
        raise
