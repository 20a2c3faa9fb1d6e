"""How a text table is written: its delimiter, its decimal mark, and its header if it has one."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from uq_cli.spec import UqError, refuse
from uq_cli.store.files.file import EmptyError
from uq_cli.store.names import has_other_role

ADVICE = "Keep only one header and one row per sample, or start the lines above them with #."
QUOTED = r'"(?:[^"]++|"")*+"'
_LINES_TRIED = 200
_TEXT_TRIED = 1 << 20  # Fewer lines are tried if they hold more characters than this.
_TITLE_ROWS = 10  # How far below the top the header is looked for.
_INTEGER = re.compile(r"[-+]?\d+")
_DECIMAL = re.compile(r"[-+]?\d*([.,])\d+([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")

Row = tuple[int, list[str]]  # The number of its first line, and its cells.


@dataclass(frozen=True)
class Dialect:
    delimiter: str  # A space stands for any run of spaces and tabs.
    decimal: str = "."
    header: list[str] | None = None
    width: int = 0
    skipped: int = 0  # Lines above the first sample.
    title: int = 0  # The first line of a title above the header, if there is one.

    @property
    def mark(self) -> str:
        return re.escape(self.delimiter)

    @property
    def cell(self) -> str:
        return rf"(?:{QUOTED})?+[^{self.mark}\r\n]*+"

    def unpadded(self, text: str) -> str:
        """Without spaces before a quoted cell, and with one space for a run that is a delimiter."""
        quoted = rf"(?<![^{self.mark}\r\n]) *+({QUOTED}?)"
        if self.delimiter != " ":
            return re.sub(quoted, r"\1", text) if '"' in text and ' "' in text else text
        text = text.replace("\t", " ")
        if any(run in f"\n{text}\n" for run in ("  ", "\n ", " \n", " \r", "\r ")):
            return re.sub(rf"{quoted}|(?<![^\r\n]) +| +(?= |[\r\n]|\Z)", r"\1", text)
        return text

    def rows(self, text: str, line: int) -> Iterator[Row]:
        """A few rows, for a look at them or to find a line. `text` starts on that `line`."""
        cells, start = list[str](), line
        for found in re.finditer(rf"({self.cell})({self.mark}|\r\n?|\n|\Z)", self.unpadded(text)):
            cell = found[1].strip()
            is_quoted = len(cell) > 1 and cell[0] == cell[-1] == '"'
            cells.append(cell[1:-1].replace('""', '"').strip() if is_quoted else cell)
            line += line_ends(found[0])
            if found[2] != self.delimiter:
                if cells[1:] or cell:
                    yield start, cells
                cells, start = [], line

    def is_number(self, cell: str) -> bool:
        try:
            float(cell.replace(self.decimal, "."))
        except ValueError:
            return False
        return True


def line_ends(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


def sniff(stream: Iterator[str], name: str) -> Dialect:
    """From the first lines of a file."""
    above, lines = _opening(stream)
    for line, text in enumerate(lines[:2], len(above) + 1):
        if line > 1 and text.startswith('{"'):
            raise UqError(
                f"{name}: line {line} is JSON, but line 1 is not. Delete what is above it."
            )
    stated = next((line[4] for line in above if line.startswith("sep=")), None)
    dialect = Dialect(stated or _delimiter(lines))
    if not (rows := _filled_rows(dialect, lines, len(above))):
        raise EmptyError(f"{name}: the table has no rows. Export the outputs again.")
    if dialect.delimiter == "," and not stated and _is_one_column(name, [row for _, row in rows]):
        dialect = Dialect(";")
        rows = _filled_rows(dialect, lines, len(above))
    dialect = replace(dialect, decimal=_decimal(dialect, rows))
    comment = next((line for line in above[-1:] if line.startswith("#")), "#")
    return _with_header(name, dialect, rows, comment)


def _opening(stream: Iterator[str]) -> tuple[list[str], list[str]]:
    """The comments, blank lines and Excel's `sep=;` at the top, and the first lines after them."""
    above, lines, size = list[str](), list[str](), 0
    for line in stream:
        if not lines and re.match(r"#|\s*$|sep=[^\r\n][,;\s]*$", line):
            above.append(line)
            continue
        lines.append(line)
        size += len(line)
        if len(lines) >= _LINES_TRIED or (size > _TEXT_TRIED and len(lines) > 2):
            break
    return above, lines


def _filled_rows(dialect: Dialect, lines: list[str], above: int) -> list[Row]:
    rows = (row for row in dialect.rows("".join(lines), above + 1) if any(row[1]))
    # These lines may end inside a quoted cell. If the file is at fault, reading it names the line.
    return [*itertools.islice(rows, 1), *itertools.takewhile(_is_closed, rows)]


def _is_closed(row: Row) -> bool:
    return not any(cell[:1] == '"' and cell.count('"') % 2 for cell in row[1])


def _delimiter(lines: list[str]) -> str:
    """The first that most rows have. csv.Sniffer would split 0,7;0,3 at its commas."""
    unquoted = re.sub(r'"[^"]*"', "x", "".join(lines))
    rows = [row.strip() for row in unquoted.splitlines() if row.strip()]
    for mark in "\t;,|":
        if 2 * sum(mark in row for row in rows) > len(rows):
            return mark
    words = rows[-1].split() if rows else []
    return " " if words[1:] and any(map(Dialect(" ").is_number, words)) else ","


def _is_one_column(name: str, rows: list[list[str]]) -> bool:
    """Whether rows such as -1,25 are one number each, and not two whole numbers."""
    has_header = len(rows[0]) == 1 and not Dialect(",").is_number(rows[0][0])
    body = rows[1:] if has_header else rows
    pairs = [row for row in body if len(row) > 1]
    if not pairs or not all(_DECIMAL.fullmatch(",".join(row)) for row in pairs):
        return False
    wholes = [row[0] for row in pairs]
    if has_header:  # Unless they are R's row names, whose column has no name.
        counted = [str(row) for row in range(len(body) + 1)]
        return wholes != counted[1:] and (wholes != counted[:-1] or len(body) < 3)
    if len(pairs) < len(body) or any(re.match(r"-0,|.*,0\d", ",".join(row)) for row in pairs):
        return True
    # Beside a column of row numbers, labels of one or two digits leave no doubt.
    plain_digits = 1 if len(set(wholes)) < len(wholes) else 2
    if any(len(digits) > max(plain_digits, len(whole)) for whole, digits in pairs):
        raise UqError(
            f"{name}: rows such as {','.join(pairs[0])} could be one number or two. If the "
            "comma is a decimal mark, add a header with one name, and if not, one with two."
        )
    return False


def _decimal(dialect: Dialect, rows: list[Row]) -> str:
    found = [match for _, row in rows for cell in row if (match := _DECIMAL.fullmatch(cell))]
    commas = [match[0] for match in found if match[1] == ","]
    # Between commas, a quoted "1,234" is more likely a thousand and more.
    if dialect.delimiter == "," and all(map(_THOUSANDS.fullmatch, commas)):
        return "."
    return "," if 2 * len(commas) > len(found) else "."


def _with_header(name: str, dialect: Dialect, rows: list[Row], comment: str) -> Dialect:
    start = _below_title(dialect, [row for _, row in rows])
    title, rows = rows[0][0] if start else 0, rows[start:]
    (line, first), rest = rows[0], [row for _, row in rows[1:]]
    if not _is_header(dialect, first, rest):
        commented = _commented_header(dialect, comment)
        header = commented if len(commented) == len(first) else None
        return replace(dialect, header=header, width=len(first), skipped=line - 1)
    has_numbers = [any(map(dialect.is_number, row)) for row in rest]
    if rest and not has_numbers[0] and has_numbers[-1] and len(first) > 1:
        raise UqError(f"{name}: line {rows[1][0]} has no numbers. {ADVICE}")
    if _could_be_sample(dialect, first, rest):
        shown = ", ".join(first[:4]) + (", ..." if first[4:] else "")
        refuse(
            "numbered-header",
            f"{name}: the first row ({shown}) is taken as a header, but could be a sample. If it "
            "is one, add a header above it, such as p0, p1.",
        )
    skipped = line + sum(map(line_ends, first))
    if rest and all(len(row) == len(first) + 1 and row[-1] for row in rest):
        _check_row_names(name, dialect, [row[0] for row in rest])
        first = ["", *first]  # R does not name its column of row names.
    return replace(dialect, header=first, width=len(first), skipped=skipped, title=title)


def _check_row_names(name: str, dialect: Dialect, cells: list[str]) -> None:
    """Under `logit,label`, the row -1,25,0 has a decimal comma and no name."""
    are_names = 2 * len(set(cells)) > len(cells) and not any(cell[:1] == "-" for cell in cells)
    if dialect.delimiter == "," and not are_names and all(map(_INTEGER.fullmatch, cells)):
        raise UqError(
            f"{name}: its rows have one more cell than its header, perhaps from a decimal comma. "
            "Separate the cells with semicolons, or give every column a name."
        )


def _below_title(dialect: Dialect, rows: list[list[str]]) -> int:
    """How many rows are a title: they start with words, and fill few of the header's cells."""
    widest = 0
    for place, row in enumerate(rows[:_TITLE_ROWS]):
        filled = sum(map(bool, row))
        if 0 < 2 * widest <= filled and _is_header(dialect, row, rows[place + 1 :]):
            return place
        if not row[0] or dialect.is_number(row[0]) or any(map(_DECIMAL.fullmatch, row)):
            break
        widest = max(widest, filled)
    return 0


def _commented_header(dialect: Dialect, comment: str) -> list[str]:
    """As np.savetxt writes a header."""
    _, words = next(dialect.rows(comment[1:], 0), (0, []))
    # Between spaces, a remark may have as many words as there are columns.
    is_remark = dialect.delimiter == " " and not re.search(r"[\d_]", comment)
    return [] if is_remark and not any(map(has_other_role, words)) else words


def _is_header(dialect: Dialect, first: list[str], rest: list[list[str]]) -> bool:
    def is_fraction(cell: str) -> bool:
        return dialect.is_number(cell) and not _INTEGER.fullmatch(cell)

    if any(map(has_other_role, first)) and not any(map(is_fraction, first)) and first not in rest:
        return True
    if not rest:
        return not any(map(dialect.is_number, first))
    last = zip(first, rest[-1][-len(first) :], strict=False)
    over_numbers = [cell for cell, below in last if dialect.is_number(below)]
    if not over_numbers:
        # In a column of labels the values repeat, so a first cell that never recurs is the header.
        below = [row[-1] for row in rest]
        return first[-1] not in below and len(set(below)) <= len(below) // 10
    if any(map(is_fraction, over_numbers)):
        return False
    if any(cell and not _INTEGER.fullmatch(cell) for cell in over_numbers):
        return True
    # pandas names columns 0, 1, 2 unless told otherwise, and writes floats with a point.
    cells = [cell for cell in over_numbers if cell]
    numbers = list(map(float, cells))
    is_sorted = numbers == sorted(set(numbers)) or cells == sorted(map(str, range(len(cells))))
    are_whole = [[bool(_INTEGER.fullmatch(cell)) for cell in row[-len(cells) :]] for row in rest]
    if not is_sorted:
        return len(set(cells)) == len(cells) and not any(map(any, are_whole))
    return bool(cells) and not any(map(all, are_whole))


def _could_be_sample(dialect: Dialect, header: list[str], rest: list[list[str]]) -> bool:
    """Whether a header of whole numbers might be values like those below it."""
    last = zip(header, rest[-1][-len(header) :] if rest else [], strict=False)
    pairs = [(cell, below) for cell, below in last if dialect.is_number(below)]
    cells = [cell for cell, _ in pairs]
    if not cells or not all(map(_INTEGER.fullmatch, cells)) or any(map(has_other_role, header)):
        return False
    if header == ["0", "1"]:  # As pandas names two columns, and as %g writes a sure prediction.
        return any(_INTEGER.fullmatch(cell) for row in rest for cell in row)
    are_probabilities = all(0 <= float(below.replace(",", ".")) <= 1 for _, below in pairs)
    if are_probabilities and len(cells) > 1 and max(map(float, cells)) > 1:
        return False
    counted = list(map(str, range(len(cells))))
    return cells not in (counted, sorted(counted))
