"""From a reply to classes: by the alternatives of its answer's first token, or as one vote."""

import functools
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.options import ReadOptions
from uq_cli.spec import UqError
from uq_cli.store.logs.answer import answer_text, answer_tokens
from uq_cli.store.logs.censoring import completed
from uq_cli.store.logs.tokens import (
    MARKUP,
    PROSE,
    TEXT,
    TOKENS,
    BadReply,
    Listing,
    Reply,
    Token,
    folded,
    token_bytes,
)
from uq_cli.text import listed

_LIKELY = 0.05  # A token that starts two classes is refused from this probability on.
_TRACE = 0.05  # A reply that is no class stands for one only if the classes have this much.
_REMEMBERED = 1 << 16  # Distinct tokens whose class is not looked up again.
_NONE, _BLANK, _SEVERAL = -1, -2, -3  # What a token is, if it does not start one class.
_PROSE = -4  # A reply whose answer starts with no class, but which names one elsewhere.
_NO_TOKEN = (None, b"", _NONE)


class ClassReader:
    """Turns each reply into one value per class, and then `off_label`."""

    def __init__(self, names: Sequence[str], options: ReadOptions) -> None:
        self._names, self._options = names, options
        self._folded = [folded(name.encode(errors="replace")) for name in names]
        if not all(self._folded) or len(set(self._folded)) < len(names):
            raise UqError(
                f"--class-names has a blank name, or two that differ only in case or quotes "
                f"({listed(names)}). Replies cannot tell those apart: rename them in the prompt."
            )
        self._markup = "".join(set(MARKUP).difference(*names))
        choices = "|".join(re.escape(name.decode()) for name in self._folded)
        self._any_name = re.compile(rf"(?<!\w)({choices})(?!\w)", re.ASCII)
        self._class_of = functools.lru_cache(_REMEMBERED)(self._classify)
        self._vote_of = functools.lru_cache(_REMEMBERED)(self._vote)
        # Bytes of an answer that decide its vote: a name, and the character after it.
        self._longest = max(map(len, self._folded)) + 4
        self.width = len(names) + 1
        self.censored = 0  # Replies that do not list every class.
        self.strayed = 0  # Replies that list a class, but are none.
        self.answered: set[int] = set()  # The classes that some reply's text gives.
        self.other_answers: Counter[bytes] = Counter()  # How those that give none start.

    def measure(self, replies: Sequence[Reply]) -> tuple[HostArray, HostArray]:
        """(replies, width), and their states."""
        rows = np.zeros((len(replies), self.width))
        states = np.array([reply.failure for reply in replies], np.uint8)
        firsts = []
        readings = {text: self._read_text(text) for text in {reply.text for reply in replies}}
        for number, reply in enumerate(replies):
            answer, vote = readings[reply.text]
            token, lead, started = self._first_token(reply) if answer else _NO_TOKEN
            if vote != _NONE:
                self.answered.add(vote)
            elif answer and (answer in self.other_answers or len(self.other_answers) < _REMEMBERED):
                self.other_answers[answer] += 1
            # A word that only starts as a class does may be that class, or any other word.
            if vote == _PROSE or (vote == _NONE and started >= 0):
                states[number] = PROSE
            elif token and (started != _NONE or vote == _NONE):  # Or else the token is garbled.
                firsts.append((number, token, lead, started))
            elif vote == _SEVERAL:
                raise self._ambiguous(answer, number)
            elif vote != _NONE:
                rows[number, vote], states[number] = 1, TEXT
        if firsts:
            states[self._add_tokens(rows, firsts)] = TOKENS
        return rows, states

    def _read_text(self, text: str) -> tuple[bytes, int]:
        """The start of a reply's answer, and its class."""
        answer = folded(answer_text(text, self._options), self._markup)
        vote = self._vote_of(answer[: self._longest]) if answer else _NONE
        if vote == _NONE:
            within = answer.decode() if answer and self._options.answer_field else text.casefold()
            vote = _PROSE if self._any_name.search(within) else _NONE
        return answer[: self._longest], vote

    def _first_token(self, reply: Reply) -> tuple[Token | None, bytes, int]:
        """The answer's first token that is not blank, its bytes before the answer, its class."""
        tokens, lead = answer_tokens(reply, self._options, needs_all=False)
        for token in tokens:
            if (started := self._class_of(token.token, token.utf8, lead)) != _BLANK:
                return token, lead, started
            lead = b""
        return _NO_TOKEN

    def _add_tokens(
        self, rows: HostArray, firsts: list[tuple[int, Token, bytes, int]]
    ) -> HostArray:
        """Fill rows from their number and `_first_token`, and give those that get a class."""
        in_rows, tokens, leads, started = zip(*firsts, strict=True)
        numbers, chosen, count = np.array(in_rows), np.array(started), len(self._names)
        listing, strays = Listing(tokens, numbers), chosen == _NONE
        owners, others = listing.owners, listing.alternatives
        texts, data = [one.token for one in others], [one.utf8 for one in others]
        their_leads = np.array(leads, object)[owners].tolist()
        classes = np.fromiter(map(self._class_of, texts, data, their_leads), np.intp, len(others))
        is_likely = (listing.probs >= _LIKELY) | (chosen[owners] == _SEVERAL)
        if (found := np.flatnonzero((classes == _SEVERAL) & is_likely)).size:
            piece, owner = token_bytes(texts[found[0]], data[found[0]]), owners[found[0]]
            raise self._ambiguous(piece.removeprefix(leads[owner]), numbers[owner])
        probs, counted = np.zeros((len(tokens), count)), classes >= 0
        np.add.at(probs, (owners[counted], classes[counted]), listing.probs[counted])
        has_class = probs.sum(axis=1) > np.where(strays, _TRACE, 0)
        probs, numbers = probs[has_class], numbers[has_class]
        least, mass = listing.least[has_class], listing.mass[has_class]
        # An unlisted class must not tie with the likeliest.
        least = np.where(least == probs.max(axis=1), least * (1 - 1e-6), least)
        rows[numbers, :-1] = completed(probs, probs == 0, least, mass)
        rows[numbers, -1] = np.maximum(1 - probs.sum(axis=1), 0)
        self.censored += int((probs == 0).any(axis=1).sum())
        self.strayed += int(strays[has_class].sum())
        return np.asarray(numbers)

    def _classify(self, text: str, utf8: tuple[int, ...] | None, lead: bytes) -> int:
        """The class that a token starts, once past `lead`."""
        if not (data := token_bytes(text, utf8)).startswith(lead):
            return _NONE
        start = folded(data.removeprefix(lead), self._markup)
        if not start:
            return _BLANK
        return self._vote(start) if (found := self._only_class(start)) == _NONE else found

    def _vote(self, answer: bytes) -> int:
        """The longest class that an answer starts with, or else the one that it was cut from."""
        named = [
            name
            for name in self._folded
            if answer.startswith(name) and not _continues_word(answer[len(name) :])
        ]
        return self._folded.index(max(named, key=len)) if named else self._only_class(answer)

    def _only_class(self, start: bytes) -> int:
        found = [number for number, name in enumerate(self._folded) if name.startswith(start)]
        if len(found) > 1:
            return _SEVERAL
        return found[0] if found else _NONE

    def _ambiguous(self, token: bytes, index: int) -> BadReply:
        pairs = zip(self._names, self._folded, strict=True)
        names = [name for name, plain in pairs if plain.startswith(folded(token, self._markup))]
        return BadReply(
            f"has the likely token '{token.decode(errors='replace')}', which starts the classes "
            f"{listed(names)}, so the log cannot tell them apart. In the prompt, give the classes "
            "names that start differently, or letters (A, B, C).",
            index,
        )


def _continues_word(rest: bytes) -> bool:
    return re.match(r"\w", rest[:4].decode(errors="ignore")) is not None
