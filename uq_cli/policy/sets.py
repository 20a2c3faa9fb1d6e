"""The class scores behind prediction sets. A lower score makes a class more plausible."""

from collections.abc import Callable

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.measures.point import Point


def _lac(mean: Point) -> HostArray:
    """1 - p."""
    return np.asarray(mean.complements[:, 0])


def _aps(mean: Point) -> HostArray:
    """p, plus every strictly larger probability."""
    probs = mean.probs[:, 0]
    order = np.argsort(-probs, axis=1)
    falling = np.take_along_axis(probs, order, axis=1)
    totals = np.cumsum(falling, axis=1)
    totals[:, 1:][falling[:, 1:] == falling[:, :-1]] = 0  # Ties share the total of their first.
    scores = np.empty_like(probs)
    np.put_along_axis(scores, order, np.maximum.accumulate(totals, axis=1), axis=1)
    return np.asarray(scores)


METHODS: dict[str, Callable[[Point], HostArray]] = {"lac": _lac, "aps": _aps}
