"""Detectors that use the last layer as well as its inputs.

ViM is by Wang et al. (2022), fDBD by Liu and Qin (2024), and ReAct by Sun et al. (2021).
"""

import sys
from collections.abc import Callable, Iterator

import numpy as np

from uq_cli.backend import Array, HostArray, Namespace, logsumexp
from uq_cli.measures.detectors.detector import Detector, DetectorState
from uq_cli.measures.detectors.head import LEAST_SINGULAR_VALUE, head_of
from uq_cli.measures.detectors.reference import ReferenceRows, Unfit, lengths

_REACT_QUANTILE = 0.9


def fit_vim(rows: ReferenceRows) -> DetectorState:
    head, ((size,), (centre,), covariance) = head_of(rows), rows.overall()
    origin = -np.linalg.pinv(head.weight, LEAST_SINGULAR_VALUE) @ head.bias
    spreads, directions = np.linalg.eigh(covariance + np.outer(centre - origin, centre - origin))
    minor = rows.width - rows.width // 2
    if not spreads[minor - 1] > 1e-14 * spreads[-1]:
        raise Unfit("needs features that fill more than half of their dimensions, but these do not")
    basis = np.ascontiguousarray(directions[:, :minor])
    residual = sum(lengths((h - origin) @ basis).sum() for h in rows.features()) / size
    return {"origin": origin, "basis": basis, "scale": np.array([head.mean_top_logit / residual])}


def vim(xp: Namespace, state: DetectorState, features: Array, logits: Array) -> Array:
    residual = lengths((features - state["origin"]) @ state["basis"], xp)
    return state["scale"] * residual - logsumexp(xp, logits, axis=1)


def fit_fdbd(rows: ReferenceRows) -> DetectorState:
    weight = head_of(rows).weight
    return {"weight": weight - weight.mean(axis=0), "centre": rows.overall().means[0]}


def fdbd(xp: Namespace, state: DetectorState, features: Array, logits: Array) -> Array:
    weight, top = state["weight"], xp.argmax(logits, axis=1)
    squares = xp.sum(weight * weight, axis=1)
    both = squares[top][:, None] + squares
    apart = both - 2 * (weight[top] @ weight.T)
    lead = xp.max(logits, axis=1, keepdims=True) - logits
    # A class has no boundary with itself, nor with another of the same weights.
    to_boundaries = xp.where(apart > 1e-12 * both, lead / xp.sqrt(apart), 0.0)
    from_centre = xp.clip(lengths(features - state["centre"], xp), sys.float_info.min, None)
    return -xp.sum(to_boundaries, axis=1) / (len(weight) - 1) / from_centre


def fit_react(rows: ReferenceRows) -> DetectorState:
    head, ceiling = head_of(rows), quantile(rows.features, _REACT_QUANTILE)
    return {"weight": head.weight, "bias": head.bias, "ceiling": np.array([ceiling])}


def react(xp: Namespace, state: DetectorState, features: Array, _: Array) -> Array:
    clipped = xp.minimum(features, state["ceiling"])
    return -logsumexp(xp, clipped @ state["weight"].T + state["bias"], axis=1)


def quantile(batches: Callable[[], Iterator[HostArray]], share: float) -> float:
    """As `numpy.quantile`, in two passes: one counts values in bins, and one sorts a bin or two."""
    ends = np.cumsum(sum(np.bincount(_bins(b).ravel(), minlength=1 << 16) for b in batches()))
    position = share * (ends[-1] - 1)
    ranks = np.array([np.floor(position), np.ceil(position)])
    first, last = np.searchsorted(ends, ranks, side="right")
    found = [np.unique(b[np.isin(_bins(b), [first, last])], return_counts=True) for b in batches()]
    values, counts = (np.concatenate(part) for part in zip(*found, strict=True))
    order = np.argsort(values)
    reached = (ends[first - 1] if first else 0) + np.cumsum(counts[order])
    low, high = values[order[np.searchsorted(reached, ranks, side="right")]].tolist()
    return float(low + (high - low) * (position - ranks[0]))


def _bins(values: HostArray) -> HostArray:
    """The first 16 bits of each value as a float32, renumbered so that they rise with the value."""
    with np.errstate(over="ignore"):
        bits = values.astype(np.float32).view(np.int32) >> 16
    return np.where(bits < 0, ~bits, bits + (1 << 15))


DETECTORS = [
    Detector("vim", "energy, plus the features' residual", fit_vim, vim, uses_outputs=True),
    Detector("fdbd", "nearness to the decision boundaries", fit_fdbd, fdbd, uses_outputs=True),
    Detector("react", "energy, with large features clipped", fit_react, react, uses_outputs=True),
]
