"""A reply and its tokens, and where in them the answer is."""

import itertools
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from uq_cli.backend import HostArray
from uq_cli.options import ReadOptions
from uq_cli.store.logs.censoring import ROUNDING

# What is stripped from both ends of a token or an answer. The escapes are curly quotes.
_BLANK = " \t\r\n\u00a0\"'`\u2018\u2019\u201c\u201d"
_JSON_PARTS = re.compile(rb'"([^"\\]*(?:\\.[^"\\]*)*)"(\s*:\s*)?|[{}]')


class BadReply(Exception):
    """What is wrong with a reply, and what to do. The reader adds the file and the line."""

    def __init__(self, problem: str, index: int = 0) -> None:
        super().__init__(problem)
        self.index = index  # Which of a batch of replies it is.


class Alternative(msgspec.Struct, gc=False):
    """A token that the model could have written."""

    token: str
    logprob: float | None
    utf8: tuple[int, ...] | None = msgspec.field(default=None, name="bytes")


class Token(Alternative, gc=False):
    """A token that it wrote."""

    # They are most of a log, and a class needs only one token's, so they stay JSON until then.
    top_logprobs: msgspec.Raw = msgspec.Raw(b"null")


_ALTERNATIVES: msgspec.json.Decoder[list[Alternative] | None] = msgspec.json.Decoder(
    list[Alternative] | None, strict=False
)


def token_bytes(text: str, utf8: tuple[int, ...] | None) -> bytes:
    r"""A token's bytes, which may be only a part of a character.

    Completions have no list of them, and write such a part as `bytes:\xe2\x80`.
    """
    if utf8 is not None:
        with suppress(ValueError):  # Some servers list code points instead.
            return bytes(utf8)
    data = text.encode()
    if data.startswith(b"bytes:") and b"\\x" in data:
        escaped = data.removeprefix(b"bytes:").decode("unicode_escape", "replace")
        return escaped.encode("latin-1", "replace")
    return data


def pieces_of(tokens: Sequence[Alternative]) -> list[bytes]:
    return [token_bytes(token.token, token.utf8) for token in tokens]


class Listing:
    """The alternatives of many tokens, end to end. Each token is among its own once.

    A value that marks unknown or zero, such as -9999, gives a probability of 0. `replies` says
    which reply each token is from.
    """

    def __init__(self, tokens: Sequence[Token], replies: HostArray) -> None:
        tops: list[Sequence[Alternative]] = []
        self.has_top = np.ones(len(tokens), bool)
        for token in tokens:
            try:
                top = _ALTERNATIVES.decode(token.top_logprobs)
            except (msgspec.DecodeError, UnicodeError) as error:
                raise BadReply(
                    f"has `top_logprobs` of another shape ({error}). Save the response unchanged.",
                    replies[len(tops)],
                ) from error
            if not top:
                self.has_top[len(tops)] = False
            tops.append(top or [token])
        sizes = np.fromiter(map(len, tops), np.intp)
        outside = [  # These were sampled from beyond the top k.
            number
            for number, (token, top) in enumerate(zip(tokens, tops, strict=True))
            if top[0].token != token.token and token.token not in [other.token for other in top]
        ]
        self.alternatives = list(itertools.chain(*tops, [tokens[number] for number in outside]))
        # For each alternative: the number of its token, and its probability.
        self.owners = np.append(np.repeat(np.arange(len(tops)), sizes), np.array(outside, np.intp))
        logprobs = np.array([other.logprob for other in self.alternatives], np.float64)
        with np.errstate(over="ignore"):
            self.probs = np.exp(np.fmax(logprobs, -np.inf))
        # For each token: the probability that is listed, and the most that another can have.
        self.mass = np.bincount(self.owners, self.probs, len(tops))
        in_top = self.probs[: sizes.sum()]
        self.least = np.minimum.reduceat(np.where(in_top > 0, in_top, 1), sizes.cumsum() - sizes)
        if (is_over := self.mass > 1 + ROUNDING).any():
            raise BadReply(
                f"has a token whose alternatives sum to {self.mass[is_over][0]:.3g}. "
                "Have the server return log-probabilities, not logits.",
                replies[is_over][0],
            )


class Reply(msgspec.Struct, gc=False):
    text: str = ""
    tokens: Sequence[Token] | None = None
    failure: str = ""  # Why there is no answer: "error" or "refusal".
    cluster: Any = None  # The user's own id for replies that mean the same.


def folded(data: bytes) -> bytes:
    """The form in which tokens, answers and class names are compared."""
    text = data.decode(errors="surrogateescape")
    return text.strip(_BLANK).casefold().encode(errors="surrogateescape")


def answer_span(data: bytes, options: ReadOptions) -> tuple[int, int] | None:
    """Where the answer starts and ends in a reply's bytes, or None if it is not there."""
    start = 0
    if options.answer_after:
        before, marker, _ = data.rpartition(options.answer_after.encode(errors="replace"))
        if not marker:
            return None
        start = len(before) + len(marker)
    if options.answer_field:
        return _value_span(data, start, options.answer_field.encode(errors="replace"))
    return start, len(data)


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


def answer_text(reply: Reply, options: ReadOptions) -> bytes:
    """The answer, folded. It is empty if there is none."""
    data = reply.text.encode()
    span = answer_span(data, options)
    return folded(data[span[0] : span[1]]) if span else b""


def answer_tokens(tokens: Sequence[Token], options: ReadOptions) -> tuple[Sequence[Token], bytes]:
    """The tokens that hold the answer, and the bytes of the first that come before it."""
    if not (options.answer_after or options.answer_field):
        return tokens, b""
    pieces = pieces_of(tokens)
    start, stop = answer_span(b"".join(pieces), options) or (0, 0)
    found: list[Token] = []
    lead, offset = b"", 0
    for token, piece in zip(tokens, pieces, strict=True):
        if offset < stop and offset + len(piece) > start:
            if not found:
                lead = piece[: start - offset]
            found.append(token)
        offset += len(piece)
    return found, lead
