"""How well a score ranks positives (OOD rows, or mistakes) above negatives."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from uq_cli.backend import HostArray, lazy, special
from uq_cli.stats.metrics import RANKING_METRICS, SELECTIVE_METRICS

_LEVEL = Fraction(95, 100)  # Exact, since ceil(0.55 * 100) is 56 in floats.
_BLOCK = 1 << 14  # Groups of ties at a time, so that temporaries stay in the cache.


@dataclass(frozen=True)
class Sorted:
    """Scores in ascending order, NaN last, and the row of each. Every task reuses one sort."""

    scores: HostArray
    rows: HostArray

    @staticmethod
    def of(scores: HostArray) -> "Sorted":
        if scores.dtype != np.float64 or np.isnan(scores).any():
            return Sorted(scores[rows := np.argsort(scores)], rows)
        # NumPy sorts integers five times faster than it finds an order. So each score becomes an
        # integer of the same rank, whose last bits are replaced by the number of its row.
        bits, last = scores.view(np.int64), (1 << len(scores).bit_length()) - 1
        keys = bits >> 63
        keys &= np.iinfo(np.int64).max
        keys ^= bits
        keys &= ~last
        keys |= np.arange(len(keys))
        keys.sort()
        rows = keys & last
        ordered = scores[rows]
        if np.any(ordered[1:] < ordered[:-1]):  # Some differ only in the replaced bits.
            keys -= rows
            alike = keys[1:] == keys[:-1]
            places = np.flatnonzero(np.append(alike, False) | np.append(False, alike))
            fixed = places[np.argsort(ordered[places])]
            rows[places], ordered[places] = rows[fixed], ordered[fixed]
        return Sorted(ordered, rows)

    def where(self, wanted: HostArray) -> "Sorted":
        """Only the rows for which `wanted` is true."""
        places = np.flatnonzero(wanted[self.rows])
        return Sorted(self.scores[places], self.rows[places])

    @property
    def nans(self) -> int:
        return len(self.scores) - int(np.searchsorted(self.scores, np.nan))

    @lazy
    def tie_ends(self) -> HostArray:
        """The places at which two or more equal scores start or stop."""
        same = np.r_[False, self.scores[1:] == self.scores[:-1], False]  # As the one before.
        starts, stops = np.flatnonzero(same[1:] != same[:-1]).reshape(-1, 2).T
        return np.union1d(starts, stops + 1)


@np.errstate(all="ignore")
def to_twelve_digits(scores: HostArray) -> HostArray:
    """Decimal digits, so that no score such as 0.3 lies where rounding could go either way."""
    scale = 10 ** (11 - np.floor(np.log10(np.abs(scores))))
    rounded = np.rint(scores * scale) / scale
    return np.where(np.isfinite(rounded), rounded, scores)


def spearman(a: HostArray, b: HostArray) -> float:
    """The rank correlation, or NaN if either has a NaN or only one value."""
    if np.isnan(a).any() or np.isnan(b).any():
        return math.nan
    x, y = _centred_ranks(a), _centred_ranks(b)
    scale = math.sqrt(np.sum(x * x) * np.sum(y * y))
    return float(np.sum(x * y) / scale) if scale else math.nan


def _centred_ranks(scores: HostArray) -> HostArray:
    ordered, ranks = Sorted.of(scores), np.empty(len(scores))
    ends = np.flatnonzero(np.r_[True, ordered.scores[1:] != ordered.scores[:-1], True])
    ranks[ordered.rows] = np.repeat((ends[:-1] + ends[1:] - len(scores)) / 2, np.diff(ends))
    return ranks


class Ranking:
    """How many negatives and positives score at most as high as each group of tied scores.

    Every metric is a function of these counts, so none depends on the order of rows. Both start
    with a 0, for below the first group.
    """

    def __init__(self, neg_up_to: HostArray, pos_up_to: HostArray) -> None:
        self.negatives, self.positives = int(neg_up_to[-1]), int(pos_up_to[-1])
        self._neg_up_to, self._pos_up_to = neg_up_to, pos_up_to

    @staticmethod
    def of(negatives: Sorted, positives: Sorted) -> "Ranking":
        pooled = np.concatenate([negatives.scores, positives.scores])
        order = np.argsort(pooled, kind="stable")  # A merge of the two sorted runs.
        pooled = pooled[order]
        is_end = np.ones(len(pooled) + 1, bool)
        np.not_equal(pooled[1:], pooled[:-1], out=is_end[1:-1])
        pos_up_to = np.zeros(len(is_end), np.intp)
        np.greater_equal(order, len(negatives.scores), out=pos_up_to[1:])
        np.cumsum(pos_up_to, out=pos_up_to)
        ends = np.flatnonzero(is_end)
        pos_up_to = pos_up_to if len(ends) == len(is_end) else pos_up_to[ends]
        return Ranking(np.subtract(ends, pos_up_to, out=ends), pos_up_to)

    def repeated(self, negatives: HostArray, positives: HostArray) -> "Ranking":
        """A resample, from how often it draws each row, in sorted order. It needs no new sort."""
        neg_up_to = np.append(0, np.cumsum(negatives))[self._neg_up_to]
        pos_up_to = np.append(0, np.cumsum(positives))[self._pos_up_to]
        filled = np.flatnonzero(np.diff(neg_up_to + pos_up_to, prepend=-1) > 0)
        return Ranking(neg_up_to[filled], pos_up_to[filled])

    def _blocks(self) -> Iterator[tuple[HostArray, HostArray]]:
        """The counts, a few groups at a time. Each block starts with the end of the one before."""
        for start in range(0, len(self._neg_up_to) - 1, _BLOCK):
            block = slice(start, start + _BLOCK + 1)
            yield self._neg_up_to[block], self._pos_up_to[block]

    def influence(self, negatives: HostArray, positives: HostArray, rows: int = 0) -> HostArray:
        """DeLong's placements, as `Observed.influence`, from each side's row numbers.

        `rows` is the number of all rows, if some are on neither side.
        """
        q, p, total = self.negatives, self.positives, self._twice_wins
        influence = np.zeros(rows or q + p)
        for neg, pos in self._blocks():
            # Twice the number of pairs that each row gets right, so that a tie is a whole number.
            wins = np.repeat(2 * p - pos[:-1] - pos[1:], np.diff(neg)) - total / q
            influence[negatives[neg[0] : neg[-1]]] = wins / (2 * p * math.sqrt(q * (q - 1)))
            wins = np.repeat(neg[:-1] + neg[1:], np.diff(pos)) - total / p
            influence[positives[pos[0] : pos[-1]]] = wins / (2 * q * math.sqrt(p * (p - 1)))
        return influence

    @property
    def ties(self) -> tuple[HostArray, HostArray]:
        """The number of negatives and of positives in each group of tied scores."""
        return np.diff(self._neg_up_to), np.diff(self._pos_up_to)

    def roc_curve(self) -> tuple[HostArray, HostArray]:
        """The shares of negatives and of positives rejected, as the threshold rises."""
        return 1 - self._neg_up_to / self.negatives, 1 - self._pos_up_to / self.positives

    def risk_curve(self) -> tuple[HostArray, HostArray]:
        """The share of rows accepted, and the share of positives among those."""
        kept = self._neg_up_to[1:] + self._pos_up_to[1:]
        return kept / kept[-1], self._pos_up_to[1:] / kept

    def ranking_metrics(self) -> dict[str, float]:
        values = (self.auroc(), *self._precisions(), self.fpr(), self.fpr_openood())
        return dict(zip(RANKING_METRICS, values, strict=True))

    @lazy
    def _twice_wins(self) -> int:
        return sum(int(np.diff(pos) @ (neg[:-1] + neg[1:])) for neg, pos in self._blocks())

    def auroc(self) -> float:
        return self._twice_wins / (2 * self.positives * self.negatives)

    def _precisions(self) -> tuple[float, float]:
        """The average precision in finding negatives, and in finding positives."""
        inside, outside = [], []
        for neg, pos in self._blocks():
            neg, pos = neg.astype(float), pos.astype(float)
            kept = neg + pos
            inside.append(np.sum(np.diff(neg) * (neg[1:] / kept[1:])))
            rejected = self.negatives + self.positives - kept[:-1]
            outside.append(np.sum(np.diff(pos) * ((self.positives - pos[:-1]) / rejected)))
        return math.fsum(inside) / self.negatives, math.fsum(outside) / self.positives

    def fpr(self, level: Fraction = _LEVEL) -> float:
        """The share of positives accepted when `level` of the negatives are."""
        group = np.searchsorted(self._neg_up_to, math.ceil(level * self.negatives))
        return int(self._pos_up_to[group]) / self.positives

    def fpr_openood(self, level: Fraction = _LEVEL) -> float:
        """The share of negatives rejected when `level` of the positives are."""
        rank = self.positives - math.ceil(level * self.positives) + 1
        group = np.searchsorted(self._pos_up_to, rank)
        return int(self.negatives - self._neg_up_to[group - 1]) / self.negatives

    def selective_metrics(self) -> dict[str, float]:
        """Areas under the risk-coverage curves, averaged over all orders of tied rows."""
        rows, sums = self.negatives + self.positives, []
        for neg, pos in self._blocks():
            ends, mistakes = neg + pos, pos[1:].astype(float)
            kept = np.arange(ends[0] + 1.0, ends[-1] + 1)
            if len(kept) > len(mistakes):
                # Counted back from the end of each group, where the number of mistakes is exact.
                sizes = np.diff(ends)
                group = np.repeat(np.arange(len(sizes)), sizes)
                to_end = ends[1:][group] - kept
                mistakes = mistakes[group] - to_end * (np.diff(pos) / sizes)[group]
            excess = mistakes - np.maximum(kept - self.negatives, 0)
            sums.append((np.sum(mistakes / kept), np.sum(excess / kept), np.sum(mistakes)))
        risk, avoidable, total = map(math.fsum, zip(*sums, strict=True))
        values = (risk / rows, avoidable / rows, (total - self.positives / 2) / rows**2)
        return dict(zip(SELECTIVE_METRICS, values, strict=True))


def rank_few(
    negatives: Sorted, positives: Sorted, rows: int
) -> tuple[dict[str, float], HostArray, float]:
    """Rank a slice against a large set of positives, without a pass over those.

    Gives the metrics, the `Ranking.influence` of the slice's `rows`, and the part of the AUROC's
    standard error that comes from the positives. Each side needs two rows or more.
    """
    ours, theirs = negatives.scores, positives.scores
    q, p, distinct = len(ours), len(theirs), np.unique(ours)
    # The positives between two negatives count as tied, which changes only `aupr_out`.
    neg, pos = (
        np.r_[0, np.c_[each.searchsorted(distinct), each.searchsorted(distinct, "right")].flat, n]
        for each, n in ((ours, q), (theirs, p))
    )
    filled = np.diff(neg + pos, prepend=-1) > 0
    neg, pos = neg[filled], pos[filled]
    found = Ranking(neg, pos).ranking_metrics()

    # Between two cuts the positives are all tied, or all distinct. With n negatives above it, the
    # r-th highest has a precision of 1 - n / (r + n), and digamma gives the sum over r.
    cuts, digamma = np.union1d(pos, positives.tie_ends), special(np).digamma
    first, last, above = cuts[:-1], cuts[1:] - 1, q - ours.searchsorted(theirs[cuts[:-1]])
    if_distinct = digamma(p - first + above + 1) - digamma(p - last + above)
    if_tied = np.diff(cuts) / (p - first + above)
    lost = above * np.where(theirs[first] == theirs[last], if_tied, if_distinct)
    found["aupr_out"] = 1 - float(lost.sum()) / p

    influence = np.zeros(rows)
    wins = np.repeat(1 - (pos[:-1] + pos[1:]) / (2 * p), np.diff(neg)) - found["auroc"]
    influence[negatives.rows] = wins / math.sqrt(q * (q - 1))
    wins = (neg[:-1] + neg[1:]) / (2 * q) - found["auroc"]
    return found, influence, math.sqrt(np.sum(np.diff(pos) * wins**2) / (p * (p - 1)))
