"""A test of a promised risk that stays valid however often a growing stream of labels is read."""

import itertools
from collections.abc import Iterator

import numpy as np

from uq_cli.backend import HostArray

_LEVEL = 20  # It rings falsely with a chance of at most one in this many.
_BETS = np.array([0.5, 1, 2, 4, 8, 16, 32])
_RUN = 10  # Rows that share one bet, so that their mistakes need not be independent.
_LEAST_BLOCK = 250


def first_alarm(
    mistakes: HostArray,
    risk: float,
    arrival: HostArray | None = None,
    windows: HostArray | None = None,
    may_come: int = 0,
) -> tuple[int | None, int]:
    """After how many labels a bet against `risk` was won, and how many await the end of a block.

    `mistakes` is in the order of the log. `arrival` lists its rows as their labels came, and
    `windows` gives their windows in that order. The last window has `may_come` rows with no label.

    A new bet starts with every block, so a late rise is found too. The stakes add up to 1, so by
    Ville's inequality the level is seldom ever reached while the risk is at most `risk`.
    """
    edges = [0, *_block_ends(len(mistakes), windows)]
    rest = len(mistakes) - edges[-1]
    bets, wealth = np.minimum(_BETS / (1 - risk), 0.75 / risk), np.zeros(len(_BETS))
    for n, (start, stop) in enumerate(itertools.pairwise(edges + [len(mistakes)] * bool(rest)), 1):
        # In the order of the log, so that it does not matter which of its labels came first.
        block = mistakes[start:stop] if arrival is None else mistakes[np.sort(arrival[start:stop])]
        if n == len(edges):  # It may hold only complaints so far, so rows to come count as right.
            block = np.pad(block, (0, may_come))
        excess = np.add.reduceat(block - risk, np.arange(0, len(block), _RUN)) / _RUN
        gains = np.log1p(np.outer(bets, excess)).sum(axis=1)
        with np.errstate(over="ignore"):
            wealth = (wealth + 1 / (n * (n + 1))) * np.exp(gains)
            if wealth.mean() + 1 / (n + 1) >= _LEVEL:
                return stop, 0
    return None, rest if may_come else 0


def _block_ends(labels: int, windows: HostArray | None) -> Iterator[int]:
    """Later labels never move an end, so every look at a growing log continues the same test."""
    if windows is None:
        yield from range(_LEAST_BLOCK, labels + 1, _LEAST_BLOCK)
        return
    changes, end = np.flatnonzero(windows[1:] != windows[:-1]) + 1, 0
    while (place := changes.searchsorted(end + _LEAST_BLOCK)) < len(changes):
        yield (end := int(changes[place]))
