"""Where a reply's answer is: first in its text, and then in the tokens that spell that text."""

import bisect
import itertools
import json
import re
from collections.abc import Sequence

from uq_cli.options import ReadOptions
from uq_cli.store.logs.tokens import MARKUP, Reply, Token, folded, token_bytes

_JSON_PARTS = re.compile(rb'"([^"\\]*(?:\\.[^"\\]*)*)"(\s*:\s*)?|[{}]')
# The bytes that are left out when tokens are compared with a text, since servers lose the spaces
# of tokens. If that is not enough, so is all but ASCII: they also garble a part of a character.
_SPACES = b" \t\r\n"
_IGNORED = (_SPACES, _SPACES + bytes(range(128, 256)))
_LONGEST_STOP = 40  # Bytes. If more follow a match, it is only a word of the hidden reasoning.


def answer_span(data: bytes, options: ReadOptions) -> tuple[int, int] | None:
    """Where the answer starts and ends in a reply's bytes, or None if it is not there."""
    start = 0
    if options.answer_after:
        before, marker, _ = data.rpartition(options.answer_after.encode(errors="replace"))
        names = (_bare(name.encode(errors="replace")) for name in options.class_names or ())
        if not marker and _bare(data) not in names:  # A class alone needs no marker.
            return None
        start = len(before) + len(marker)
    if options.answer_field:
        return _value_span(data, start, options.answer_field.encode(errors="replace"))
    return start, len(data)


def _bare(data: bytes) -> bytes:
    return folded(data, f"{MARKUP}.!")


def _value_span(data: bytes, start: int, path: bytes) -> tuple[int, int] | None:
    """The value at a dotted path, in JSON that may have text around it or be cut off."""
    keys: list[bytes] = []
    for part in _JSON_PARTS.finditer(data, max(start, data.find(b"{", start))):
        if part[0] == b"{":
            keys.append(b"")
        elif part[0] == b"}":
            del keys[-1:]
        elif part[2] and keys:
            keys[-1] = part[1]
            if b".".join(keys) == path:
                rest = data[part.end() :].decode("latin-1")  # One character per byte.
                try:
                    return part.end(), part.end() + json.JSONDecoder().raw_decode(rest)[1]
                except (ValueError, RecursionError):
                    return part.end(), len(data)
    return None


def answer_text(text: str, options: ReadOptions) -> bytes:
    """Empty if a reply's text has no answer."""
    data = text.encode()
    span = answer_span(data, options)
    return data[span[0] : span[1]] if span else b""


def answer_tokens(
    reply: Reply, options: ReadOptions, *, needs_all: bool
) -> tuple[Sequence[Token], bytes]:
    """The tokens that hold the answer, and the bytes of the first that come before it.

    There are none unless the reply's tokens spell its text, or without `needs_all` its start.
    """
    tokens, is_whole = reply.tokens or (), not (options.answer_after or options.answer_field)
    if is_whole and "".join([token.token for token in tokens]) == reply.text:
        return tokens, b""
    data, pieces = reply.text.encode(), [token_bytes(token.token, token.utf8) for token in tokens]
    if not (tokens and (span := answer_span(data, options))):
        return (), b""
    for ignored in _IGNORED:
        kept = [piece.translate(None, ignored) for piece in pieces]
        starts = [0, *itertools.accumulate(map(len, kept))]
        text, spelt = data.translate(None, ignored), b"".join(kept)
        origin = 0 if text.startswith(spelt) and not needs_all else _find(text, spelt, starts)
        if origin is not None:
            break
    else:
        return (), b""
    start, stop = (origin + len(data[:place].translate(None, ignored)) for place in span)
    if start > starts[-1]:
        return (), b""
    # The token that ends a reply is a part of its answer, but what follows a field is not.
    last = bisect.bisect_left(starts, stop) if options.answer_field else len(tokens)
    first = bisect.bisect_left(starts, start)
    if starts[first] > start:  # The answer starts inside a token.
        first -= 1
        places = [place for place, byte in enumerate(pieces[first]) if byte not in ignored]
        return tokens[first:last], pieces[first][: places[start - starts[first] - 1] + 1]
    while is_whole and origin and first < last and not pieces[first].strip():
        first += 1  # Blank lines after reasoning.
    return tokens[first:last], b""


def _find(text: bytes, spelt: bytes, starts: list[int]) -> int | None:
    """The last token's start at which the tokens spell a text.

    Before it there may be reasoning that the server hid, and after it a stop word.
    """
    for start in reversed(starts[:-1]):
        end = start + len(text)
        if len(spelt) - end > _LONGEST_STOP:
            break
        is_match = spelt.startswith(text, start) and (text or not spelt)
        if is_match and (end in starts or not spelt[end : end + 1].isalnum()):
            return start
    return None
