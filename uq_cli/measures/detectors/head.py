"""The last layer, `logits = weight @ features + bias`: as it was saved, or by least squares."""

from typing import NamedTuple

import numpy as np

from uq_cli.backend import HostArray, shared
from uq_cli.measures.detectors.reference import ReferenceRows, Unfit, matrix

# Dead units or a final LayerNorm leave directions that hold only rounding noise.
LEAST_SINGULAR_VALUE = 1e-4  # Of the largest.
_MOST_RESIDUAL = 0.05  # Of the logits' standard deviation. bfloat16 leaves about 0.01.


class Head(NamedTuple):
    weight: HostArray  # (classes, width)
    bias: HostArray
    mean_top_logit: float
    most_missed: float  # The squared distance from its logits that the same network may have.

    def contradicts(self, features: HostArray, logits: HostArray) -> bool:
        """Whether these rows are plainly another network's."""
        missed = features @ self.weight.T + self.bias - logits
        with np.errstate(invalid="ignore"):  # A masked class gives NaN, which contradicts nothing.
            missed -= missed.mean(axis=1, keepdims=True)  # log_softmax shifts each row.
        return bool(np.median(np.sum(missed**2, axis=1)) > self.most_missed)


def head_of(rows: ReferenceRows) -> Head:
    if isinstance(head := _head_or_obstacle(rows), str):
        raise Unfit(f"needs the last layer, but {head}")
    return head


@shared
def _head_or_obstacle(rows: ReferenceRows) -> Head | str:
    (size,), (centre,), covariance = rows.overall()
    origin = next(rows.logits())[0]  # Taken from every row, so that a large mean cancels nothing.
    cross = matrix(rows.classes, rows.width, "classes and features")
    sums, squares, tops = np.zeros(rows.classes), 0.0, 0.0
    for features, logits in zip(rows.features(), rows.logits(), strict=True):
        if not np.isfinite(logits).all():
            return "some of the logits are masked"
        shifted = logits - origin
        cross += shifted.T @ (features - centre) / size
        sums += shifted.sum(axis=0) / size
        squares += np.vdot(shifted, shifted) / size
        tops += logits.max(axis=1).sum() / size
    mean, variance = origin + sums, squares - sums @ sums
    if not variance > 0:
        return "the logits are the same in every row"
    if rows.head is not None:
        weight, bias = (np.array(values, np.float64, order="C") for values in rows.head)
        if weight.shape[1] != rows.width:
            return f"these {rows.width:,} features are not its {weight.shape[1]:,} inputs"
    elif size <= rows.width + 1:
        return (
            f"{size:,} rows cannot determine it from {rows.width:,} features. "
            "Save it as head/weight and head/bias"
        )
    else:
        weight = cross @ np.linalg.pinv(covariance, LEAST_SINGULAR_VALUE**2, hermitian=True)
        bias = mean - weight @ centre
    offset = mean - weight @ centre - bias
    missed = variance + np.vdot(weight, weight @ covariance - 2 * cross) + offset @ offset
    if not missed <= _MOST_RESIDUAL**2 * variance:
        which = "the best linear layer" if rows.head is None else "the saved head"
        return (
            f"these features are not its inputs: {which} misses the logits by "
            f"{np.sqrt(missed / variance):.0%} of their spread"
        )
    # Least squares gets a loose bound, since new rows may use units that were dead here.
    share = 1 / 2 if rows.head is None else (4 * _MOST_RESIDUAL) ** 2
    return Head(weight, bias, float(tops), float(share * variance))
