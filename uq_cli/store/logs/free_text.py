"""The scores of replies that are not classes."""

from collections.abc import Sequence

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.options import ReadOptions
from uq_cli.store.logs.answer import answer_text, answer_tokens
from uq_cli.store.logs.censoring import LEAST_MASS
from uq_cli.store.logs.tokens import TEXT, TOKENS, Listing, Reply, Token, folded

TOKEN_SCORES = ("sequence_nll", "mean_nll", "max_nll", "token_entropy")
_UNKNOWN = -9999  # A log-probability this low only says that the token was not listed.


class FreeText:
    """Turns each reply into its `TOKEN_SCORES`, and then a number that equal answers share."""

    width = len(TOKEN_SCORES) + 1

    def __init__(self, options: ReadOptions) -> None:
        self._options = options

    def measure(self, replies: Sequence[Reply]) -> tuple[HostArray, HostArray]:
        """(replies, width), with NaN for a score that a reply does not allow, and their states."""
        rows = np.full((len(replies), self.width), np.nan)
        identities, sizes, states = [], [], []
        tokens: list[Token] = []
        for reply in replies:
            answer = folded(answer_text(reply.text, self._options))
            # As a float, a hash keeps 53 bits: plenty to tell one request's replies apart.
            identities.append(hash(answer if reply.cluster is None else str(reply.cluster)))
            found = answer_tokens(reply, self._options, needs_all=True)[0] if answer else ()
            states.append(TOKENS if found else TEXT if answer else reply.failure)
            sizes.append(len(found))
            tokens += found
        rows[:, -1] = identities
        if tokens:
            counts = np.array(sizes)
            surprise, entropy = _per_token(tokens, np.repeat(np.arange(len(counts)), counts))
            used = counts > 0
            starts, counts = (counts.cumsum() - counts)[used], counts[used]
            rows[used, 0] = np.add.reduceat(surprise, starts)
            rows[used, 1] = rows[used, 0] / counts
            rows[used, 2] = np.maximum.reduceat(surprise, starts)
            rows[used, 3] = np.add.reduceat(entropy, starts) / counts
        return rows, np.array(states, np.uint8)


def _per_token(tokens: list[Token], replies: HostArray) -> tuple[HostArray, HostArray]:
    """Each token's negative log-probability, and the entropy of its alternatives."""
    listing = Listing(tokens, replies)
    has_top = listing.has_top
    unlisted = np.maximum(1 - listing.mass, 0)
    # An unknown token gets what a censored class would.
    bound = np.where(has_top, unlisted.clip(LEAST_MASS, listing.least), LEAST_MASS)
    logprobs = np.array([token.logprob for token in tokens], np.float64)
    surprise = np.where(logprobs > _UNKNOWN, np.maximum(0 - logprobs, 0), -np.log(bound))
    entropy = np.bincount(listing.owners, _entropy_terms(listing.probs)) + _entropy_terms(unlisted)
    return surprise, np.where(has_top, entropy, np.nan)


def _entropy_terms(probs: HostArray) -> HostArray:
    return np.asarray(0 - probs * np.log(np.where((probs > 0) & (probs < 1), probs, 1)))


def answer_entropy(requests: HostArray, answers: HostArray, count: int) -> HostArray:
    """For each of `count` requests, the entropy of the shares of its equal answers."""
    order = np.lexsort((answers, requests))
    requests, answers = requests[order], answers[order]
    is_new = np.r_[True, (requests[1:] != requests[:-1]) | (answers[1:] != answers[:-1])]
    starts = np.flatnonzero(is_new)
    shares = np.diff(starts, append=len(order)) / np.bincount(requests)[requests[starts]]
    return np.bincount(requests[starts], shares * np.log(1 / shares), count)
