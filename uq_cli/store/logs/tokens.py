"""A reply, its tokens, and the alternatives that were listed for each."""

import itertools
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from uq_cli.backend import HostArray
from uq_cli.store.logs.censoring import ROUNDING

# What is stripped from both ends of a token or an answer. The escapes are curly quotes.
_BLANK = " \t\r\n\u00a0\"'`\u2018\u2019\u201c\u201d"
MARKUP = "*_#>~:()[]"  # It may stand around an answer, unless a class's name has it.
# How vocabularies spell the spaces and line breaks that start a token. The last is SentencePiece's.
_SPELT_SPACES = re.compile("^(\u0120|\u010a|\u2581|<0x0A>)+".encode())

# What became of a reply. The first two have an answer, and the rest say why there is none.
STATES = ("tokens", "text", "no log-probabilities", "prose", "no answer", "refusal", "error")
TOKENS, TEXT, NO_TOKENS, PROSE, NO_ANSWER, REFUSAL, ERROR = range(len(STATES))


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


def token_of(chosen: Alternative, top: Sequence[Alternative]) -> Token:
    return Token(chosen.token, chosen.logprob, None, msgspec.Raw(msgspec.json.encode(top)))


def token_bytes(text: str, utf8: tuple[int, ...] | None) -> bytes:
    r"""A token's bytes, which may be only a part of a character.

    Completions have no list of them, and write such a part as `bytes:\xe2\x80`.
    """
    data = text.encode()
    if utf8:
        with suppress(ValueError):  # Some servers list code points instead.
            data = bytes(utf8)
    elif data.startswith(b"bytes:") and b"\\x" in data:
        escaped = data.removeprefix(b"bytes:").decode("unicode_escape", "replace")
        data = escaped.encode("latin-1", "replace")
    return _SPELT_SPACES.sub(b" ", data)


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
        starts = sizes.cumsum() - sizes
        pairs = zip(tokens, tops, strict=True)  # The chosen token is mostly the first.
        places = np.array([0 if top[0].token == t.token else _place(t, top) for t, top in pairs])
        outside = np.flatnonzero(places < 0)  # These were sampled from beyond the top k.
        self.alternatives = list(itertools.chain(*tops, [tokens[n] for n in outside.tolist()]))
        # For each alternative: the number of its token, and its probability.
        self.owners = np.append(np.repeat(np.arange(len(tops)), sizes), outside)
        logprobs = np.array([other.logprob for other in self.alternatives], np.float64)
        with np.errstate(over="ignore"):
            self.probs = np.exp(np.fmax(logprobs, -np.inf))
        # For each token: the probability that is listed, and the most that another can have.
        self.mass = np.bincount(self.owners, self.probs, len(tops))
        in_top = self.probs[: sizes.sum()].copy()
        # vLLM lists the chosen token however unlikely it is, so it bounds no other.
        in_top[(starts + places)[(places >= 0) & (sizes > 1)]] = 0
        self.least = np.minimum.reduceat(np.where(in_top > 0, in_top, 1), starts)
        if (is_over := self.mass > 1 + ROUNDING).any():
            raise BadReply(
                f"has a token whose alternatives sum to {self.mass[is_over][0]:.3g}. "
                "Have the server return log-probabilities, not logits.",
                replies[is_over][0],
            )


def _place(token: Token, top: Sequence[Alternative]) -> int:
    for place, other in enumerate(top):
        if other.token == token.token:
            return place
    # Near a stop word, llama.cpp holds a token's text back and sends it with the next token.
    for place, other in enumerate(top):
        is_part = token.token in other.token or other.token in token.token
        if is_part and other.logprob == token.logprob:
            return place
    return -1


class Reply(msgspec.Struct, gc=False):
    text: str = ""
    tokens: Sequence[Token] | None = None
    failure: int = NO_ANSWER  # Its state, unless an answer is found.
    cluster: Any = None  # The user's own id for replies that mean the same.


def folded(data: bytes, markup: str = "") -> bytes:
    """The form in which tokens, answers and class names are compared."""
    text = data.decode(errors="surrogateescape").replace("\u2019", "'").strip(_BLANK + markup)
    return unicodedata.normalize("NFC", text.casefold()).encode(errors="surrogateescape")
