"""Each row's effect on the ranking metrics other than AUROC, for their intervals with groups.

An effect is the metric's derivative by the row's weight. Rows with tied scores share one, so here
it is shaped (2, groups of ties): that of a negative, and that of a positive.
"""

import math
from collections.abc import Iterator

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.stats.ranking import Ranking

_LEVEL = 0.95


def influences(
    ranking: Ranking, negatives: HostArray, positives: HostArray, rows: int, *, selective: bool
) -> Iterator[tuple[str, HostArray]]:
    """As `Ranking.influence`, by metric. Without `selective`, each side's size counts as fixed."""
    ties = ranking.ties
    for metric, effects in _effects(np.array(ties, float), selective):
        influence = np.zeros(rows)
        for side, effect, sizes in zip((negatives, positives), effects, ties, strict=True):
            each = np.repeat(effect, sizes)
            influence[side] = each if selective else each - each.mean()
        yield metric, influence


def _effects(counts: HostArray, selective: bool) -> Iterator[tuple[str, HostArray]]:
    flipped = counts[::-1, ::-1]  # The sides swapped, and the scores negated.
    if counts.sum(axis=1).all():
        yield "aupr_in", _mean_precision(counts, np.array([[1], [0]]))
        yield "aupr_out", _mean_precision(flipped, np.array([[1], [0]]))[::-1, ::-1]
        yield "fpr95", _false_positives(counts)
        yield "fpr95_openood", _false_positives(flipped)[::-1, ::-1]
    if not selective:
        return
    rows, sizes = counts.sum(), counts.sum(axis=0)
    risk = counts[1].sum() / rows
    aurc = -_mean_precision(counts, np.ones((2, 1)))
    yield "aurc", aurc
    # A perfect ranking's AURC is r + (1 - r) log(1 - r), for an error rate r.
    slope = -math.log1p(-risk) if risk < 1 else 0
    yield "eaurc", aurc - slope * np.array([[-risk], [1 - risk]]) / rows
    mistakes_below = np.cumsum(counts[1]) - counts[1] / 2
    rows_above = _from_here(sizes) - sizes / 2
    twice_area = 2 * np.sum(sizes * mistakes_below) / rows
    yield "augrc", (np.array([mistakes_below, mistakes_below + rows_above]) - twice_area) / rows**2


def _mean_precision(counts: HostArray, averaged: HostArray) -> HostArray:
    """For the share of negatives up to a row's score, as a mean over the `averaged` sides' rows."""
    kept, weights = np.cumsum(counts.sum(axis=0)), np.sum(counts * averaged, axis=0)
    precision = np.cumsum(counts[0]) / kept
    on_itself = averaged * (precision - np.average(precision, weights=weights))
    on_others = _from_here(weights * np.array([1 - precision, -precision]) / kept)
    return np.asarray((on_itself + on_others) / weights.sum())


def _false_positives(counts: HostArray) -> HostArray:
    """For the share of positives accepted with 95% of negatives, which also set the threshold."""
    totals = counts.sum(axis=1, keepdims=True)
    negatives, positives = shares = np.cumsum(counts, axis=1) / totals
    step = 2 * math.sqrt(_LEVEL * (1 - _LEVEL) / totals[0, 0])  # How far the threshold can move.
    low, at, high = np.searchsorted(negatives, np.clip(_LEVEL + step * np.arange(-1, 2), 0, 1))
    slope = (positives[high] - positives[low]) / (min(_LEVEL + step, 1) - max(_LEVEL - step, 0))
    is_accepted = np.arange(counts.shape[1]) <= at
    return np.asarray(np.array([[-slope], [1]]) * (is_accepted - shares[:, at, None]) / totals)


def _from_here(values: HostArray) -> HostArray:
    """The sum of each value and all that follow it."""
    return np.cumsum(values[..., ::-1], axis=-1)[..., ::-1]
