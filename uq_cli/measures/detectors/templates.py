"""KL matching (Hendrycks et al. 2022): how far a prediction is from every class's usual one."""

import sys

import numpy as np

from uq_cli.backend import Array, Namespace
from uq_cli.measures.detectors.detector import Detector, DetectorState
from uq_cli.measures.detectors.reference import ReferenceRows, matrix
from uq_cli.measures.point import Point
from uq_cli.measures.rules.log import divergence


def fit(rows: ReferenceRows) -> DetectorState:
    sums = matrix(rows.classes, rows.classes, "classes")
    for logits in rows.logits():
        point = Point(np, logits)
        np.add.at(sums, point.top[:, 0], point.probs)
    sums = sums[sums.any(axis=1)]
    templates = sums / sums.sum(axis=1, keepdims=True)
    # The floor keeps 0 log 0 out of the product that finds the nearest one.
    return {"log_templates": np.log(templates.clip(sys.float_info.min))}


def score(xp: Namespace, state: DetectorState, _: Array, logits: Array) -> Array:
    point, log_templates = Point(xp, logits), state["log_templates"]
    nearest = xp.argmax(point.probs @ log_templates.T, axis=1)
    return xp.clip(divergence(point, Point(xp, log_templates[nearest]))[:, 0], 0.0, None)


DETECTORS = [
    Detector(
        "kl_matching",
        "KL divergence from the nearest class's mean prediction",
        fit,
        score,
        uses_features=False,
        uses_outputs=True,
    )
]
