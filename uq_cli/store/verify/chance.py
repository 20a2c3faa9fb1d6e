"""Whether two things that were said about the same rows agree only by chance."""

import math

import numpy as np

from uq_cli.backend import HostArray

_REAL = 3  # Standard errors by which agreement must pass chance.


def by_chance(a: HostArray, b: HostArray) -> float:
    """How often two columns of classes would agree if one were shuffled."""
    classes = int(max(a.max(), b.max())) + 1
    ours, theirs = (np.bincount(column, minlength=classes) / len(column) for column in (a, b))
    return float(ours @ theirs)


def error(chance: float, rows: int) -> float:
    return math.sqrt(max(chance * (1 - chance), 0) / rows)


def clearly_agree(a: HostArray, b: HostArray) -> bool:
    """A cheap test that most sound columns of classes pass."""
    chance = by_chance(a, b)
    return bool(np.mean(a == b) > chance + (_REAL + 1) * error(chance, len(a)))


def clearly_agreeing(votes: HostArray, classes: int) -> HostArray:
    """`clearly_agree` for every pair of rows of `votes`, shaped (members, samples)."""
    members, rows = votes.shape
    cells = (votes + classes * np.arange(members)[:, None]).ravel()
    shares = np.bincount(cells, minlength=members * classes).reshape(members, -1) / rows
    chance, seen = shares @ shares.T, (votes[:, None] == votes).sum(axis=-1) / rows
    return np.asarray(seen > chance + (_REAL + 1) * np.sqrt(np.abs(chance * (1 - chance)) / rows))


def are_unrelated(a: HostArray, b: HostArray, expected: float) -> bool:
    """Whether rows of `a` and `b`, each (rows, classes), are no more alike than shuffled ones.

    This compares whole rows, since a sound model of a rare class may never predict it. `expected`
    is the correlation that sound rows would have. The rows must be enough to rule out half of it.
    """
    a, b = a - a.mean(axis=0), b - b.mean(axis=0)
    rows = len(a)
    # The spread under shuffling, by whichever product is the smaller.
    grams = (a.T @ a, b.T @ b) if a.shape[1] < rows else (a @ a.T, b @ b.T)
    noise = np.sqrt(np.vdot(*grams) / (rows - 1))
    seen, full = np.vdot(a, b), np.sqrt(np.vdot(a, a) * np.vdot(b, b))
    return bool(seen < _REAL * noise and seen + 2 * noise < 0.5 * expected * full)
