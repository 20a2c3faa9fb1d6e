"""JSON in batches of records: JSON Lines, the items of one list, or indented documents.

msgspec decodes straight into the few fields that a reader needs, which makes logs fast.
"""

import codecs
import io
import itertools
import mmap
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import msgspec

from uq_cli.spec import UqError
from uq_cli.store.files.file import LONGEST_LINE, drop_pages

DEEPEST = 64  # Levels of objects and lists inside a record.
Lines: TypeAlias = Sequence[int]  # The line on which each record of a batch starts.

_BATCH = 1 << 18  # Bytes.
_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_nested = b"(?!)"  # It grows into the pattern of an object or a list, one level at a time.
for _ in range(DEEPEST + 1):
    _nested = rb'[\[{](?:[^][{}"]++|%b|%b)*+[\]}]' % (_STRING, _nested)
_VALUE = re.compile(rb'\s*+(%b|%b|[^][{}",\s]++)\s*+' % (_nested, _STRING))  # Only its extent.
_MARK = re.compile(rb"\s*+(.?)")
_NOT_FINITE = re.compile(rb"(%b)|(NaN|-?Infinity)" % _STRING)
_HALF_PAIR = re.compile(rb"(?i)(\\ud[89ab]..\\ud[c-f]..|\\\\)|\\ud[89a-f]..")

_TOO_DEEP = f"is nested over {DEEPEST} levels deep. Remove the field that is."
_TOO_LONG = (
    f"has over {LONGEST_LINE:,} bytes in one record. Save one sample per line, or use Parquet or "
    "HDF5."
)
_MALFORMED = (
    "is cut off or is not valid JSON ({}). If the file is still being written, wait for it. "
    "Otherwise correct or delete that line."
)


class Records:
    """Reads the file anew for each pass."""

    def __init__(self, path: Path, name: str) -> None:
        self._path, self.name = path, name
        with path.open("rb") as file:
            lines = filter(bytes.strip, iter(lambda: file.readline(LONGEST_LINE), b""))
            first = next(lines, b"").removeprefix(codecs.BOM_UTF8).strip()
            is_whole = first[:1] + first[-1:] in (b"{}", b"[]") and len(first) < LONGEST_LINE - 4
            self.is_json_lines = is_whole and any(lines)
        self.is_list = first.startswith(b"[")
        # Without JSON Lines: whether a list's items are the records, or the list is one itself.
        self.open_lists = True

    def error(self, line: int, problem: str) -> UqError:
        return UqError(f"{self.name}: line {line:,} {problem}")

    def first(self) -> Iterator[Any]:
        """The records of the first batch. Each is parsed only when it is reached."""
        for line, text in zip(*next(self._texts(_BATCH), ((), ())), strict=True):
            record = self._decode(line, text, Any)
            if not _VALUE.fullmatch(text):
                raise self.error(line, _TOO_DEEP)
            yield record

    def line_of(self, record: int) -> int:
        """It takes a pass over the file, so it is for messages."""
        lines = (line for lines, _ in self._texts(_BATCH) for line in lines)
        return next(itertools.islice(lines, record, None))

    def batches(self, shape: Any, size: int = _BATCH) -> Iterator[tuple[Lines, list[Any]]]:
        """Every record as a `shape`. The fields that it lacks are skipped."""
        decode = msgspec.json.Decoder(shape, strict=False).decode
        for lines, texts in self._texts(size):
            try:
                records = list(map(decode, texts))
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                records = [self._decode(*pair, shape) for pair in zip(lines, texts, strict=True)]
            yield lines, records

    def _decode(self, line: int, text: bytes, shape: Any) -> Any:
        try:
            return msgspec.json.decode(
                _standard(text.rstrip(b"\n")).decode(), type=shape, strict=False
            )
        except msgspec.ValidationError as error:
            raise self.error(
                line,
                f"does not have the expected shape ({error}). Save each record as the tool gave "
                "it, and only one kind of record per file.",
            ) from error
        except msgspec.DecodeError as error:
            cause = str(error).removeprefix("JSON is malformed: ")
            raise self.error(line, _MALFORMED.format(cause)) from error
        except UnicodeError as error:
            raise self.error(line, "is not UTF-8 text. Save the file as UTF-8.") from error
        except RecursionError as error:
            raise self.error(line, _TOO_DEEP) from error

    def _texts(self, size: int) -> Iterator[tuple[Lines, list[bytes]]]:
        """Records come before any error after them, since they may show what the file is."""
        return self._split_lines(size) if self.is_json_lines else self._split_values(size)

    def _split_lines(self, size: int) -> Iterator[tuple[Lines, list[bytes]]]:
        with self._path.open("rb") as file:
            done = 0
            while block := file.read(size):
                block += file.readline(LONGEST_LINE)
                # This is several times as fast as `split`.
                texts = list(io.BytesIO(block if done else block.removeprefix(codecs.BOM_UTF8)))
                lines: Lines = range(done + 1, done + len(texts) + 1)
                done += len(texts)
                if is_too_long := len(texts[-1]) >= LONGEST_LINE:
                    texts[-1] = b" "
                if any(map(bytes.isspace, texts)):
                    lines = [n for n, text in zip(lines, texts, strict=True) if not text.isspace()]
                    texts = [text for text in texts if not text.isspace()]
                if texts:
                    yield lines, texts
                if is_too_long:
                    raise self.error(done, _TOO_LONG)

    def _split_values(self, size: int) -> Iterator[tuple[Lines, list[bytes]]]:
        with self._path.open("rb") as file:
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        lines, texts, line, counted, full_at = list[int](), list[bytes](), 1, 0, size
        for start, end in self._extents(data):
            line, counted = line + data[counted:start].count(b"\n"), start
            if texts and (end is None or start >= full_at):
                yield lines, texts
                lines, texts, full_at = [], [], start + size
                drop_pages(data)
            if end is None and len(data) - start > LONGEST_LINE:
                raise self.error(line, _TOO_LONG)
            if end is None:
                cause = f"unfinished, lacking a comma, or nested over {DEEPEST} levels deep"
                raise self.error(line, _MALFORMED.format(cause))
            lines.append(line)
            texts.append(data[start:end])
        if texts:
            yield lines, texts

    def _extents(self, data: mmap.mmap) -> Iterator[tuple[int, int | None]]:
        """Where each record starts and ends. One that has no end is the last."""
        place, in_list = 3 * (data[:3] == codecs.BOM_UTF8), False
        while (mark := _MARK.match(data, place)) and (mark[1] or in_list):
            if mark[1] == (b"]" if in_list else b"[") and self.open_lists:
                place, in_list = mark.end(), not in_list
            elif value := _VALUE.match(data, mark.start(1), mark.start(1) + LONGEST_LINE):
                yield value.span(1)
                place, after = value.end(), data[value.end() : value.end() + 1]
                if in_list and after not in (b",", b"]"):
                    yield place, None
                    return
                place += in_list and after == b","
            else:
                yield mark.start(1), None
                return


def _standard(text: bytes) -> bytes:
    """Python writes two things that JSON lacks: NaN or Infinity, and half of a surrogate pair.

    The first are put in quotes, where they are still read as numbers. The second becomes '?'.
    """
    if b"NaN" in text or b"Infinity" in text:
        text = _NOT_FINITE.sub(lambda found: found[1] or b'"%b"' % found[2], text)
    return _HALF_PAIR.sub(lambda found: found[1] or b"?", text)
