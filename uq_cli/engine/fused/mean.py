"""What the kernels of ensembles and Dirichlets share: the mean prediction, and its losses."""

import math
from typing import NamedTuple

from uq_cli.backend import HostArray
from uq_cli.engine.fused import lanes
from uq_cli.engine.fused.lanes import (
    Lanes,
    Row,
    class_at,
    larger,
    log1p,
    spread,
    total,
    where,
    write,
)
from uq_cli.engine.fused.terms import OUTCOME

# A sum of weights above this loses nothing to those that `exp` flushes to zero.
LEAST_REST = 1e-90


class Mean(NamedTuple):
    top: Lanes
    confidence: Lanes
    tail: Lanes  # The sum of the other probabilities,
    squares: Lanes  # and of their squares.
    trust: Lanes  # 0, or NaN for a sample that the formulas must redo.


@lanes.inline
def trust_if(condition: Lanes) -> Lanes:
    return where(condition, 0, math.nan)


@lanes.inline
def impurity_of(mean: Mean) -> Lanes:
    return 2 * mean.confidence * mean.tail + (mean.tail * mean.tail - mean.squares)


@lanes.inline
def norm_of(mean: Mean) -> Lanes:
    return lanes.sqrt(mean.confidence * mean.confidence + mean.squares)


@lanes.inline
def write_outcome(
    wide: bool | None,
    out: HostArray,
    first: int,
    labels: HostArray,
    probs: Row,
    steps: int,
    mean: Mean,
) -> None:
    """The confidence, log loss and Brier score. `labels` are shaped (rows, 1, 1)."""
    label = lanes.gather(None, labels, first, 0, 0) if wide is None else spread(labels[first, 0, 0])
    given = others = squares = spread(0)
    for k in range(steps):
        other = where(label == class_at(wide, k), 0, probs[k])
        given, others, squares = given + (probs[k] - other), others + other, squares + other * other
    given, others, squares = total(wide, given), total(wide, others), total(wide, squares)
    confidence = 1 / (1 + mean.tail / mean.confidence) + mean.trust + trust_if(given > LEAST_REST)
    nll = log1p(others / larger(given, LEAST_REST))
    write(out, OUTCOME, first, (confidence, nll, squares + others * others))
