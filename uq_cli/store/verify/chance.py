"""Whether two things that were said about the same rows agree only by chance."""

import numpy as np

from uq_cli.backend import HostArray

_REAL = 3  # Standard errors by which agreement must pass chance.


def by_chance(a: HostArray, b: HostArray) -> float:
    """How often two columns of classes would agree if one were shuffled."""
    return float(_chances(a, b)[0])


def error(chance: float | HostArray, rows: int) -> HostArray:
    return np.asarray(np.sqrt(np.maximum(chance * (1 - chance), 0) / rows))


def clearly_agree(a: HostArray, b: HostArray) -> HostArray:
    """A cheap test that most sound columns of classes pass. It gives one answer per pair.

    Each of `a` and `b` is one column, or several, shaped (columns, rows).
    """
    chance, rows = _chances(a, b), a.shape[-1]
    return np.asarray((a == b).sum(axis=-1) / rows > chance + (_REAL + 1) * error(chance, rows))


def _chances(a: HostArray, b: HostArray) -> HostArray:
    classes, rows = int(max(a.max(), b.max())) + 1, a.shape[-1]

    def shares(columns: HostArray) -> HostArray:
        starts = classes * np.arange(columns.size // rows)[:, None]
        counts = np.bincount((columns + starts).ravel(), minlength=classes * len(starts))
        return np.asarray(counts.reshape(-1, classes) / rows)

    return np.asarray((shares(a) * shares(b)).sum(axis=1))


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
