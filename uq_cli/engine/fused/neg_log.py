"""The terms of the `neg_log` rule that need its centre, for an ensemble or a Dirichlet."""

import math

from uq_cli.engine.fused import lanes
from uq_cli.engine.fused.lanes import Lanes, Row, class_at, larger, log, most, spread, total, where
from uq_cli.engine.fused.mean import trust_if


@lanes.inline
def terms(
    wide: bool | None,
    classes: int,
    steps: int,
    probs: Row,
    biases: Row,
    surplus: Row,
    bayes_2: Lanes,
    excess_12: Lanes,
) -> tuple[Lanes, ...]:
    """bayes_3, or NaN if the formulas must redo the sample, and excess_23, 31 and 32.

    `biases` holds E[p] E[1/p] - 1, and `surplus` is scratch. The centre is 1 / (surplus + mu).
    """
    least, overflows = spread(math.inf), spread(0)
    for k in range(steps):
        is_class = class_at(wide, k) < classes
        surplus[k] = inverse = where(is_class, (1 + biases[k]) / probs[k], math.inf)
        least = where(inverse < least, inverse, least)
        overflows += where(is_class, where(inverse < 1e100, 0, 1), 0)
    least, trust = 0 - most(wide, 0 - least), trust_if(total(wide, overflows) == 0)
    for k in range(steps):
        surplus[k] -= least
    mu, change = 1 + trust, spread(1)
    # Newton's method, as in the rule's formulas. A change of 1e-8 leaves an error of its square.
    while lanes.any_of(change > 1e-8 * mu):
        mass = squares = spread(0)
        for k in range(steps):
            c = 1 / (surplus[k] + mu)
            mass, squares = mass + c, squares + c * c
        mass = total(wide, mass)
        change = where(change > 1e-8 * mu, mass * (mass - 1) / total(wide, squares), 0)
        mu += change
    logs = excess_23 = excess_32 = bias = spread(0)
    for k in range(steps):
        is_class = class_at(wide, k) < classes
        ratio = where(is_class, probs[k] * (surplus[k] + mu), 1)  # mean / centre
        log_ratio, inverse = log(ratio), 1 / ratio
        logs, bias = logs + log_ratio, bias + where(is_class, biases[k], 0) * inverse
        excess_23 += (ratio - 1) - log_ratio
        excess_32 += log_ratio - (ratio - 1) * inverse
    excess_32 = total(wide, excess_32)
    return (
        bayes_2 - total(wide, logs) + trust,
        larger(total(wide, excess_23), 0),
        larger(excess_32 + (total(wide, bias) - excess_12), 0),
        larger(excess_32, 0),
    )
