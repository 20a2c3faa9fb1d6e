"""The scores of replies that are not classes."""

from collections.abc import Sequence

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.options import ReadOptions
from uq_cli.store.logs.censoring import LEAST_MASS
from uq_cli.store.logs.tokens import Listing, Reply, Token, answer_text, answer_tokens

TOKEN_SCORES = ("sequence_nll", "mean_nll", "max_nll", "token_entropy")
_UNKNOWN = -9999  # A log-probability this low only says that the token was not listed.


class FreeText:
    """Turns each reply into its `TOKEN_SCORES`, and then a number that equal answers share."""

    width = len(TOKEN_SCORES) + 1

    def __init__(self, options: ReadOptions) -> None:
        self._options = options

    def measure(self, replies: Sequence[Reply]) -> HostArray:
        """(replies, width). NaN for a score that a reply does not allow, and last for no answer."""
        rows = np.full((len(replies), self.width), np.nan)
        identities, sizes = [], []
        tokens: list[Token] = []
        for reply in replies:
            answer = answer_text(reply, self._options)
            # As a float, a hash keeps 53 bits: plenty to tell one request's replies apart.
            identity = hash(answer if reply.cluster is None else str(reply.cluster))
            identities.append(identity if answer else np.nan)
            found, _ = answer_tokens(reply.tokens or (), self._options)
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
        return rows


def _per_token(tokens: list[Token], replies: HostArray) -> tuple[HostArray, HostArray]:
    """Each token's negative log-probability, and the entropy of its alternatives."""
    listing = Listing(tokens, replies)
    has_top = listing.has_top
    unlisted = np.maximum(1 - listing.mass, 0)
    # An unknown token gets what a censored class would.
    bound = np.where(
        has_top, np.minimum(listing.least, np.maximum(unlisted, LEAST_MASS)), LEAST_MASS
    )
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
