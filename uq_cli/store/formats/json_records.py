"""JSON as a stream of records: JSON Lines, the items of one array, or indented documents."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import orjson

from uq_cli.spec import UqError
from uq_cli.store.formats.lines import LONGEST_LINE, next_line, opened_text, too_long

DEEPEST = 64  # Levels of objects, or of lists, inside a record.
_PIECE = 1 << 20  # Characters that are read at a time.
_BLANK = re.compile(r"\s*")
_ADVICE = "Correct or delete it, or export the file again."


class Record(NamedTuple):
    line: int  # Where it starts, counted from 1.
    value: Any
    size: int  # In characters.


def records(path: Path, name: str, *, open_lists: bool = True) -> Iterator[Record]:
    """Python's NaN and Infinity are read as numbers.

    With `open_lists`, a document that is a list gives its items. A line of JSON Lines never does.
    """
    with opened_text(path, name) as stream:
        try:
            if is_json_lines(path, name):
                yield from _lines(stream, name)
            else:
                yield from _documents(stream, name, open_lists)
        except RecursionError as error:
            raise too_deep(name) from error


def too_deep(name: str) -> UqError:
    return UqError(f"{name}: its values are nested over {DEEPEST} levels deep. Save flat records.")


def is_json_lines(path: Path, name: str) -> bool:
    """Whether the first line is a whole value, and more follows."""
    with opened_text(path, name) as stream:
        lines = (line for line in iter(lambda: stream.readline(LONGEST_LINE), "") if line.strip())
        first = next(lines, "")
        ends = first.lstrip()[:1] + first.rstrip()[-1:]
        return len(first) < LONGEST_LINE and ends in ("{}", "[]") and any(lines)


def _lines(stream: TextIO, name: str) -> Iterator[Record]:
    number = 1
    while line := next_line(stream, name, number):
        if not line.isspace():
            try:
                value = orjson.loads(line)
            except orjson.JSONDecodeError:
                value = _with_nan(line, name, number)
            yield Record(number, value, len(line))
        number += 1


def _with_nan(line: str, name: str, number: int) -> Any:
    """orjson is several times faster than the standard library, but refuses NaN."""
    try:
        return json.loads(line)
    except ValueError as error:
        raise _malformed(name, number, error) from error


def _malformed(name: str, line: int, error: ValueError) -> UqError:
    cause = error.msg.removesuffix(" at") if isinstance(error, json.JSONDecodeError) else error
    return UqError(f"{name}: line {line} is cut off or is not valid JSON ({cause}). {_ADVICE}")


def _documents(stream: TextIO, name: str, open_lists: bool) -> Iterator[Record]:
    text = _Text(stream, name)
    while start := text.peek():
        if start != "[" or not open_lists:
            yield text.record()
            continue
        text.expect("[")
        while text.peek() != "]":
            yield text.record()
            if text.peek() != "]":
                text.expect(",")
        text.expect("]")


class _Text:
    """A window on a stream, which grows until it holds the next value."""

    def __init__(self, stream: TextIO, name: str) -> None:
        self._stream, self._name = stream, name
        self._text, self._place, self._line = "", 0, 1
        self._decoder = json.JSONDecoder()

    def peek(self) -> str:
        """The next character that is not blank, or nothing at the end."""
        while True:
            blank = _BLANK.match(self._text, self._place)
            assert blank is not None
            self._move(blank.end())
            if self._place < len(self._text) or not self._grow():
                return self._text[self._place : self._place + 1]

    def expect(self, mark: str) -> None:
        if self.peek() != mark:
            raise _malformed(self._name, self._line, ValueError(f"Expecting '{mark}'"))
        self._move(self._place + 1)

    def record(self) -> Record:
        self.peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._place)
            except json.JSONDecodeError as error:
                is_at_end = error.pos > len(self._text) - 16 or error.msg.startswith("Unterminated")
                if is_at_end and self._grow():
                    continue
                line = self._line + self._text.count("\n", self._place, error.pos)
                raise _malformed(self._name, line, error) from error
            except ValueError as error:  # An integer of thousands of digits.
                raise _malformed(self._name, self._line, error) from error
            # A number that ends near the window's edge may go on beyond it.
            if end < len(self._text) - 16 or not self._grow():
                record = Record(self._line, value, end - self._place)
                self._move(end)
                return record

    def _move(self, place: int) -> None:
        self._line += self._text.count("\n", self._place, place)
        self._place = place

    def _grow(self) -> bool:
        held = len(self._text) - self._place
        if held > LONGEST_LINE:
            raise too_long(self._name, f"the JSON value in line {self._line}")
        if more := self._stream.read(min(max(_PIECE, 3 * held), LONGEST_LINE + 1 - held)):
            self._text, self._place = self._text[self._place :] + more, 0
        return bool(more)
