"""From a reply to classes: by the alternatives of its answer's first token, or as one vote."""

import functools
import re
from collections.abc import Sequence

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.options import ReadOptions
from uq_cli.spec import UqError
from uq_cli.store.logs.censoring import completed
from uq_cli.store.logs.tokens import (
    Alternative,
    BadReply,
    Listing,
    Reply,
    Token,
    answer_text,
    answer_tokens,
    folded,
    pieces_of,
    token_bytes,
)
from uq_cli.text import listed

_LIKELY = 0.05  # A token that starts two classes is refused from this probability on.
_REMEMBERED = 1 << 16  # Distinct tokens whose class is not looked up again.
_NONE, _BLANK, _SEVERAL = -1, -2, -3  # What a token is, if it does not start one class.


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
        self._class_of = functools.lru_cache(_REMEMBERED)(self._classify)
        self._vote_of = functools.lru_cache(_REMEMBERED)(self._vote)
        # Bytes of an answer that decide its vote: a name, and the character after it.
        self._longest = max(map(len, self._folded)) + 4
        self.width = len(names) + 1
        self.censored = 0  # Replies that do not list every class.
        self.strayed = 0  # Replies that list a class, but whose own token starts none.

    def measure(self, replies: Sequence[Reply]) -> HostArray:
        """(replies, width). The last value is NaN for a reply with no class."""
        rows = np.full((len(replies), self.width), np.nan)
        numbers, tokens, leads = [], [], []
        for number, reply in enumerate(replies):
            if reply.tokens:
                answer, lead = answer_tokens(reply.tokens, self._options)
                for token in answer:
                    if self._class_of(token.token, token.utf8, lead) != _BLANK:
                        numbers.append(number)
                        tokens.append(token)
                        leads.append(lead)
                        break
                    lead = b""
            elif text := answer_text(reply, self._options)[: self._longest]:
                if (vote := self._vote_of(text)) == _SEVERAL:
                    raise self._ambiguous(text, number)
                if vote != _NONE:
                    rows[number] = 0
                    rows[number, vote] = 1
        if tokens:
            self._add_tokens(rows, np.array(numbers), tokens, leads)
        return rows

    def _add_tokens(
        self, rows: HostArray, numbers: HostArray, tokens: list[Token], leads: list[bytes]
    ) -> None:
        """Fill the rows `numbers`. A token's `lead` is its bytes that come before the answer."""
        listing, class_of, count = Listing(tokens, numbers), self._class_of, len(self._names)
        owners = listing.owners

        def classify(some: Sequence[Alternative], their_leads: Sequence[bytes]) -> HostArray:
            pairs = zip(some, their_leads, strict=True)
            return np.array([class_of(one.token, one.utf8, lead) for one, lead in pairs])

        chosen = classify(tokens, leads)
        classes = classify(listing.alternatives, [leads[owner] for owner in owners.tolist()])
        is_likely = (listing.probs >= _LIKELY) | (chosen[owners] == _SEVERAL)
        if (found := np.flatnonzero((classes == _SEVERAL) & is_likely)).size:
            [data], owner = pieces_of([listing.alternatives[found[0]]]), owners[found[0]]
            raise self._ambiguous(data.removeprefix(leads[owner]), numbers[owner])
        probs, counted = np.zeros((len(tokens), count)), classes >= 0
        np.add.at(probs, (owners[counted], classes[counted]), listing.probs[counted])
        has_class = probs.any(axis=1)
        probs, numbers = probs[has_class], numbers[has_class]
        least, mass = listing.least[has_class], listing.mass[has_class]
        rows[numbers, :-1] = completed(probs, probs == 0, least, mass)
        rows[numbers, -1] = np.maximum(1 - probs.sum(axis=1), 0)
        self.censored += int((probs == 0).any(axis=1).sum())
        self.strayed += int((chosen[has_class] == _NONE).sum())

    def _classify(self, text: str, utf8: tuple[int, ...] | None, lead: bytes) -> int:
        """The class that a token starts, once past `lead`."""
        if not (data := token_bytes(text, utf8)).startswith(lead):
            return _NONE
        start = folded(data.removeprefix(lead))
        return self._only_class(start) if start else _BLANK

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
        names = [name for name, plain in pairs if plain.startswith(folded(token))]
        return BadReply(
            f"has the likely token '{token.decode(errors='replace')}', which starts the classes "
            f"{listed(names)}, so the log cannot tell them apart. In the prompt, give the classes "
            "names that start differently, or letters (A, B, C).",
            index,
        )


def _continues_word(rest: bytes) -> bool:
    return re.match(r"\w", rest[:4].decode(errors="ignore")) is not None
