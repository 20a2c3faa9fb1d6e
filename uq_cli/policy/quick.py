"""NumPy without the Python wrappers around its reductions, which on one request cost the most.

The same routines run underneath, so the results are the same to the last bit.
"""

from functools import partial
from types import SimpleNamespace

import numpy as np

from uq_cli.backend import Backend, HostArray, Namespace


def _take_along_axis(values: HostArray, places: HostArray, axis: int) -> HostArray:
    if axis == -1 and values.size == values.shape[-1]:  # One request.
        return values.take(places)
    if axis == -1 and places.shape == (*values.shape[:-1], 1):
        starts = np.arange(0, values.size, values.shape[-1]).reshape(places.shape)
        return values.take(starts + places)
    return np.take_along_axis(values, places, axis)


_DIRECT = {
    "sum": partial(np.add.reduce, axis=None),
    "max": partial(np.maximum.reduce, axis=None),
    "min": partial(np.minimum.reduce, axis=None),
    "any": partial(np.logical_or.reduce, axis=None),
    "all": partial(np.logical_and.reduce, axis=None),
    "argmax": np.ndarray.argmax,
    "argmin": np.ndarray.argmin,
    "take_along_axis": _take_along_axis,
}
_NAMESPACE = SimpleNamespace(**vars(np) | _DIRECT)


class QuickNumPy(Backend):
    """For the built-in formulas on ensembles. Those of a Dirichlet look for NumPy itself."""

    @property
    def xp(self) -> Namespace:
        return _NAMESPACE
