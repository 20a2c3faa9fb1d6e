"""Whether some rows are also in a reference, and whether they come from the same network."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.measures.detectors.reference import unit_length

_DIMENSIONS = 8  # Random directions. They keep a copy near its original, and other rows apart.
_COPY = 0.1  # A copy's distance, as a share of that to the next nearest row.
_FEW = 5  # So many rows may always repeat.
_CLEAR = 4  # Standard errors.
_LEAST_ROWS = 100


class TriedRows(NamedTuple):
    """Some rows of one set, for one network."""

    vectors: HostArray  # (rows, width)
    predictions: HostArray


def shares_copied(
    sets: Sequence[TriedRows], own: TriedRows, reference: Iterable[HostArray]
) -> list[float]:
    """For each set, the share of its rows that the reference has too, or 0 if chance explains it.

    `own` are rows of the reference. How often one of them occurs a second time there is how often
    a new row does by chance. A copy need not be exact, since it may have been exported again.
    """
    from scipy.spatial import KDTree

    if not len(own.vectors):
        return [0.0] * len(sets)
    directions = np.random.default_rng(0).normal(size=(own.vectors.shape[1], _DIMENSIONS))
    points = [np.unique(rows.vectors, axis=0) @ directions for rows in (own, *sets)]
    every = np.concatenate(points)
    nearest = np.full((len(every), 3), np.inf)
    for batch in reference:
        distances, _ = KDTree(batch @ directions).query(every, k=3)
        nearest = np.sort(np.hstack([nearest, distances]), axis=1)[:, :3]
    nearest[np.isinf(nearest)] = np.nan  # The reference has too few rows to tell.
    nearest += 1e-6 * np.linalg.norm(points[0].std(axis=0))  # Below this, all is rounding.
    ours, *others = np.split(nearest, np.cumsum([len(each) for each in points[:-1]]))
    by_chance = ours[:, 1] < _COPY * ours[:, 2]  # Its nearest row is itself.
    return [
        1.0  # The reference itself, however often its rows repeat.
        if np.array_equal(rows.vectors, own.vectors)
        else _beyond_chance(each[:, 0] < _COPY * each[:, 1], by_chance)
        for rows, each in zip(sets, others, strict=True)
    ]


def _beyond_chance(found: HostArray, by_chance: HostArray) -> float:
    if found.sum() <= _FEW:
        return 0.0
    error = np.concatenate([found, by_chance]).std() * np.sqrt(1 / len(found) + 1 / len(by_chance))
    return float(found.mean()) if found.mean() - by_chance.mean() > _CLEAR * error else 0.0


def features_differ(rows: TriedRows, own: TriedRows) -> bool:
    """Whether rows with similar features get the same prediction within each set, but not across.

    OOD rows can look like that too. So the two sets must predict the classes about equally often.
    """
    if min(len(rows.vectors), len(own.vectors)) < _LEAST_ROWS:
        return False
    classes = 1 + max(rows.predictions.max(), own.predictions.max())
    mixes = [np.bincount(r.predictions, minlength=classes) / len(r.vectors) for r in (rows, own)]
    if np.minimum(*mixes).sum() < 0.6:
        return False
    within = min(_agreement(rows, rows), _agreement(own, own))
    return within > 0.4 and _agreement(rows, own) < within / 4


def _agreement(rows: TriedRows, known: TriedRows) -> float:
    """How often the nearest known row has the same prediction: 0 as by chance, and 1 always."""
    centre = known.vectors.mean(axis=0)
    closeness = (rows.vectors - centre) @ unit_length(known.vectors - centre).T
    if rows is known:
        np.fill_diagonal(closeness, -np.inf)
    found = known.predictions[closeness.argmax(axis=1)]
    chance = np.mean(rows.predictions[:, None] == found)
    return float((np.mean(rows.predictions == found) - chance) / (1 - chance)) if chance < 1 else 0
