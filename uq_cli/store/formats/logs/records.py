"""A log's records in batches, decoded straight into the few fields that a reader needs."""

import codecs
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import msgspec

from uq_cli.spec import UqError
from uq_cli.store.formats import json_records
from uq_cli.store.formats.json_records import DEEPEST
from uq_cli.store.formats.lines import LONGEST_LINE

Shape = TypeVar("Shape")
Lines: TypeAlias = Sequence[int]  # The line on which each record of a batch starts.

_BLOCK = 1 << 18  # Bytes in one batch.
_STRINGS = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"')
# Python writes these words, which JSON lacks. As a log-probability, -1e300 is as good as -inf.
_CONSTANTS = {"-Infinity": -1e300, "Infinity": 1e300, "NaN": None}


class Records:
    """Reads the file anew for each pass."""

    def __init__(self, path: Path, name: str) -> None:
        self._path, self.name = path.absolute(), name
        self.is_json_lines = json_records.is_json_lines(path, name)
        # Without JSON Lines: whether a list's items are the records, or the list is one itself.
        self.open_lists = True

    def error(self, line: int, problem: str) -> UqError:
        return UqError(f"{self.name}: line {line:,} {problem}")

    def first(self) -> Iterator[Any]:
        """The records of the first batch. Each is parsed only when it is reached."""
        lines, texts = next(self._texts(), ((), []))
        for line, text in zip(lines, texts, strict=True):
            if _is_too_deep(text):
                raise self._too_deep(line)
            yield self._decode(line, text, Any)

    def lines(self) -> Iterator[int]:
        for lines, _ in self._texts():
            yield from lines

    def batches(self, shape: type[Shape]) -> Iterator[tuple[Lines, list[Shape]]]:
        """Every record as a `shape`. The fields that it lacks are skipped, which is fast."""
        decode = msgspec.json.Decoder(shape, strict=False).decode
        for lines, texts in self._texts():
            try:
                records = list(map(decode, texts))
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                records = [self._decode(*pair, shape) for pair in zip(lines, texts, strict=True)]
            yield lines, records

    def _decode(self, line: int, text: bytes, shape: Any) -> Any:
        """Slowly, by way of the library that wrote most logs, which takes NaN too."""
        try:
            plain = _encoded(json.loads(text.decode(), parse_constant=_CONSTANTS.get))
            return msgspec.json.decode(plain, type=shape, strict=False)
        except json.JSONDecodeError as error:
            raise self.error(
                line,
                f"is cut off or is not valid JSON ({error.msg.removesuffix(' at')}). If the log is "
                "still being written, wait for it. Otherwise delete the line, and send its "
                "request again.",
            ) from error
        except UnicodeError as error:
            raise self.error(line, "is not UTF-8 text. Save the log as UTF-8.") from error
        except RecursionError as error:
            raise self._too_deep(line) from error
        except (ValueError, msgspec.DecodeError) as error:
            raise self.error(
                line,
                f"does not have the expected shape ({error}). Save each record as the tool gave "
                "it, and only one kind of record per file.",
            ) from error

    def _texts(self) -> Iterator[tuple[Lines, list[bytes]]]:
        """Records come before any error after them, since they may show that this is a log."""
        return self._split_lines() if self.is_json_lines else self._split_values()

    def _split_lines(self) -> Iterator[tuple[Lines, list[bytes]]]:
        with self._path.open("rb") as file:
            done = 0
            while block := file.read(_BLOCK):
                texts = (block if done else block.removeprefix(codecs.BOM_UTF8)).split(b"\n")
                texts[-1] += file.readline(LONGEST_LINE)
                lines: Lines = range(done + 1, done + len(texts) + 1)
                done += len(texts)
                if is_too_long := len(texts[-1]) >= LONGEST_LINE:
                    texts[-1] = b""
                if not all(map(bytes.strip, texts)):
                    lines = [line for line, text in zip(lines, texts, strict=True) if text.strip()]
                    texts = [text for text in texts if text.strip()]
                if texts:
                    yield lines, texts
                if is_too_long:
                    raise self.error(
                        done,
                        f"has over {LONGEST_LINE:,} bytes. Save one response per line, and ask "
                        "for fewer tokens or top_logprobs.",
                    )

    def _split_values(self) -> Iterator[tuple[Lines, list[bytes]]]:
        lines, texts, size = [], [], 0
        try:
            for record in json_records.records(self._path, self.name, open_lists=self.open_lists):
                lines.append(record.line)
                texts.append(_encoded(record.value))
                if (size := size + record.size) >= _BLOCK:
                    yield lines, texts
                    lines, texts, size = [], [], 0
        except UqError:
            if texts:
                yield lines, texts
            raise
        if texts:
            yield lines, texts

    def _too_deep(self, line: int) -> UqError:
        return self.error(line, f"is nested over {DEEPEST} levels deep. Remove the field that is.")


def _encoded(value: Any) -> bytes:
    """Half of a surrogate pair, as a token may be, becomes '?'."""
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")


def _is_too_deep(text: bytes) -> bool:
    depth = 0
    for bracket in re.findall(rb"[][{}]", _STRINGS.sub(b"", text)):
        if (depth := depth + (1 if bracket in b"[{" else -1)) > DEEPEST:
            return True
    return False
