"""The squared Mahalanobis distance to the nearest class (Lee et al. 2018), and its variants.

The relative one is by Ren et al. (2021), and the unit-length ones by Mueller and Hein (2025).
"""

from functools import partial

import numpy as np

from uq_cli.backend import Array, HostArray, Namespace
from uq_cli.measures.detectors.detector import Detector, DetectorState
from uq_cli.measures.detectors.reference import ReferenceRows, Unfit, unit_length

_RIDGE = 1e-6  # Of the covariance's mean diagonal.


def fit(rows: ReferenceRows, *, unit: bool, relative: bool) -> DetectorState:
    counts, means, within = rows.by_class(unit)
    shares = counts / counts.sum()
    centre = shares @ means
    offsets, whitening = means - centre, _whitening(within)
    state = {"centre": centre, "whitening": whitening, "means": offsets @ whitening}
    if relative:
        state["overall_whitening"] = _whitening(within + (offsets.T * shares) @ offsets)
    return state


def _whitening(covariance: HostArray) -> HostArray:
    """A matrix A for which |x A|^2 = x' S^-1 x."""
    ridge = _RIDGE * np.diagonal(covariance).mean()
    if not ridge > 0:
        raise Unfit("needs reference features that vary within a class, but these do not")
    lower = np.linalg.cholesky(covariance + ridge * np.eye(len(covariance)))
    return np.ascontiguousarray(np.linalg.inv(lower).T)


def score(xp: Namespace, state: DetectorState, features: Array, _: Array, *, unit: bool) -> Array:
    centred = (unit_length(features, xp) if unit else features) - state["centre"]
    white, means = centred @ state["whitening"], state["means"]
    # The expanded square only finds the class, since it cancels near that class's mean.
    nearest = xp.argmax(white @ means.T - xp.sum(means * means, axis=1) / 2, axis=1)
    distance = xp.sum((white - means[nearest]) ** 2, axis=1)
    if "overall_whitening" in state:
        return distance - xp.sum((centred @ state["overall_whitening"]) ** 2, axis=1)
    return distance


def _detector(name: str, summary: str, *, unit: bool = False, relative: bool = False) -> Detector:
    fitting = partial(fit, unit=unit, relative=relative)
    return Detector(name, summary, fitting, partial(score, unit=unit), uses_labels=True)


DETECTORS = [
    _detector("mahalanobis", "squared distance to the nearest class's mean"),
    _detector("relative_mahalanobis", "that, less the distance to the overall mean", relative=True),
    _detector("mahalanobis_unit", "mahalanobis, on features of length 1", unit=True),
    _detector(
        "relative_mahalanobis_unit",
        "relative_mahalanobis, on features of length 1",
        unit=True,
        relative=True,
    ),
]
