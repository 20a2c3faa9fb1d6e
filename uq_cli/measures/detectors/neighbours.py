"""The distance to the k-th nearest reference row, at unit length (Sun et al. 2022)."""

import numpy as np

from uq_cli.backend import Array, Namespace, kth_largest
from uq_cli.measures.detectors.detector import Detector, DetectorState
from uq_cli.measures.detectors.reference import ReferenceRows, Unfit, lengths, unit_length

_MOST_BY_DEFAULT = 50
_PAIRS = 1 << 24  # Pairs of rows that are compared at a time.
_LEAST_QUERIES = 64  # With fewer, the product waits for memory.
_EXACT_VALUES = 1 << 18
_BUNDLE = 16


def fit(rows: ReferenceRows) -> DetectorState:
    size = sum(map(len, rows.labels()))
    k = rows.neighbours or int(np.clip(size // (4 * rows.classes), 1, _MOST_BY_DEFAULT))
    if k > size:
        raise Unfit(f"cannot find {k:,} neighbours among {size:,} rows. Lower --neighbours")
    kept, half_squares = np.empty((size, rows.width), np.float32), np.empty(size, np.float32)
    start = 0
    for features in rows.features():
        span = slice(start, start := start + len(features))
        kept[span] = unit_length(features)
        half_squares[span] = kept[span].any(axis=1) / 2
    return {"rows": kept, "half_squares": half_squares, "neighbours": np.array([k])}


def score(xp: Namespace, state: DetectorState, features: Array, _: Array) -> Array:
    queries, rows, k = unit_length(features, xp), state["rows"], int(state["neighbours"][0])
    step = max(_PAIRS // len(rows), _LEAST_QUERIES)
    pieces = (queries[start : start + step] for start in range(0, len(queries), step))
    return xp.concat([_kth_distance(xp, p, rows, state["half_squares"], k) for p in pieces])


def _kth_distance(xp: Namespace, queries: Array, rows: Array, half_squares: Array, k: int) -> Array:
    """float32 ranks the rows, twice as fast. Those that it cannot tell apart are measured again."""
    closeness = xp.astype(queries, rows.dtype) @ rows.T
    closeness -= half_squares
    rounding = (rows.shape[1] + 8) * 2.0**-23  # Twice the most that a closeness can be off.
    (pairs,) = xp.nonzero((closeness >= _at_most_kth(xp, closeness, k) - rounding).ravel())
    query, row, near = pairs // len(rows), pairs % len(rows), closeness.ravel()[pairs]
    firsts = xp.searchsorted(query, xp.arange(len(queries), device=queries.device))

    def kth_least(values: Array) -> Array:
        order = xp.argsort(values)
        return values[order[xp.argsort(query[order], stable=True)][firsts + k - 1]]

    ahead = near + kth_least(-near)[query]
    (doubtful,) = xp.nonzero(xp.abs(ahead) <= rounding)
    # Distances are from 0 to 2. So 0 stands for one surely below the k-th, and 3 for one above it.
    distances = 3 * xp.astype(ahead < 0, xp.float64)
    step = max(1, _EXACT_VALUES // rows.shape[1])
    for start in range(0, len(doubtful), step):
        some = doubtful[start : start + step]
        distances[some] = lengths(queries[query[some]] - rows[row[some]], xp)
    return kth_least(distances)


def _at_most_kth(xp: Namespace, closeness: Array, k: int) -> Array:
    """A close lower bound on each row's k-th largest value, which is much quicker to find.

    It is the k-th largest among the maxima of small bundles of columns.
    """
    size = max(1, min(_BUNDLE, closeness.shape[1] // (_BUNDLE * k)))
    bundles = closeness.shape[1] // size
    best = closeness[:, :bundles]
    for start in range(bundles, size * bundles, bundles):
        best = xp.maximum(best, closeness[:, start : start + bundles])
    return kth_largest(best, k)[:, None]


DETECTORS = [Detector("knn", "distance to the k-th nearest reference row", fit, score)]
