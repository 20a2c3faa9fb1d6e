"""The terms of a Dirichlet's log rule, for eight samples at a time.

With mean p and strength S, they all follow from one function, g(x) = psi(x + 1) - log x:

    E[p log(p / E p)] = p (g(alpha) - g(S))
    E log p - log p   = (g(alpha) - 1 / alpha) - (g(S) - 1 / S)

A sample whose alphas are too extreme for this gets NaN, and the formulas redo it.
"""

import math

from uq_cli.backend import BERNOULLI, HostArray
from uq_cli.engine.fused import lanes
from uq_cli.engine.fused.lanes import (
    Lanes,
    Row,
    exp,
    expm1,
    larger,
    log,
    log1p,
    row,
    spread,
    where,
    write,
)
from uq_cli.engine.fused.mean import LEAST_REST, Mean, trust_if, write_outcome
from uq_cli.engine.fused.terms import LOG, MEAN, STRENGTH

_LEAST_ALPHA, _MOST_STRENGTH = 1e-6, 1e15
_SHIFT = 16  # The asymptotic series is taken at x + _SHIFT.
_series = lanes.polynomial([b / n for n, b in reversed(BERNOULLI.items())])


@lanes.inline
def _above_log(x: Lanes) -> Lanes:
    """g(x). psi(x + 1) is psi(x + _SHIFT) less some reciprocals, summed as one fraction."""
    numerator, denominator = spread(1), x + 1
    for n in range(2, _SHIFT):
        numerator, denominator = numerator * (x + n) + denominator, denominator * (x + n)
    inverse = 1 / (x + _SHIFT)
    tail = (0.5 + _series(inverse * inverse) * inverse) * inverse
    return log1p(_SHIFT / x) - numerator / denominator - tail


@lanes.inline
def _mean(
    values: HostArray, first: int, offset: HostArray, lag: HostArray, alpha: Row, probs: Row
) -> tuple[Mean, Lanes, Lanes]:
    """The mean, the strength, and the largest alpha. Also fills `alpha` and `probs`."""
    classes = values.shape[2]
    top = largest = strength = tail = spread(0)
    best_lead, least = spread(-math.inf), spread(math.inf)
    for k in range(classes):
        value = lanes.gather(values, first, 0, k)
        alpha[k] = a = value + offset[k]
        # Evidence that adding the prior rounds away still breaks a tie.
        lead = value + lag[k]
        leads = (a > largest) | ((a == largest) & (lead > best_lead))
        tail += where(leads, largest, a)
        top, best_lead = where(leads, k, top), where(leads, lead, best_lead)
        largest, least, strength = larger(a, largest), where(a < least, a, least), strength + a
    for k in range(classes):
        probs[k] = alpha[k] / strength
    trust = trust_if((least > _LEAST_ALPHA) & (strength < _MOST_STRENGTH))
    return Mean(top, largest / strength, tail / strength, spread(0), trust), strength, largest


@lanes.inline
def _log_rule(
    alpha: Row, probs: Row, classes: int, mean: Mean, strength: Lanes, largest: Lanes
) -> tuple[Lanes, ...]:
    """`bias` is E log p - log p, and the centre's weights are exp(`c_gap`)."""
    whole = _above_log(strength)
    whole_bias = whole - 1 / strength
    top_bias = _above_log(largest) - 1 / largest - whole_bias
    pp = cc = excess_12 = deficit = p_bias = c_bias = rest = spread(0)
    for k in range(classes):
        a, p, is_top = alpha[k], probs[k], mean.top == k
        g = _above_log(a)
        bias, p_gap = g - 1 / a - whole_bias, log(a / largest)
        c_gap = where(is_top, 0, p_gap + (bias - top_bias))
        c = exp(c_gap)
        rest += where(is_top, 0, c)
        pp, cc = pp - p * p_gap, cc - c * c_gap
        excess_12 += p * (g - whole)
        deficit += p * expm1(bias)
        p_bias, c_bias = p_bias + p * bias, c_bias + c * bias
    p_total, c_total = log1p(mean.tail / mean.confidence), log1p(rest)
    bayes_2 = p_total + pp
    is_near_one = deficit > -0.5
    excess_31 = where(is_near_one, 0 - log1p(larger(deficit, -0.5)), p_total - top_bias - c_total)
    return (
        larger(bayes_2 - excess_12, 0) + mean.trust + trust_if(rest > LEAST_REST),
        bayes_2,
        c_total + cc / (1 + rest),
        larger(excess_12, 0),
        larger(0 - p_bias - excess_31, 0),
        larger(excess_31, 0),
        larger(c_bias / (1 + rest) + excess_31, 0),
    )


def fill(
    values: HostArray,
    offset: HostArray,
    lag: HostArray,
    prior: float,
    with_log_rule: bool,
    with_outcome: bool,
    scratch: HostArray,
    out: HostArray,
) -> None:
    """Write the parts of `terms.py`. Row OUTCOME brings the labels.

    alpha is `values + offset`, `lag` is `offset` less its largest, and `prior` is the priors' sum.
    """
    rows, _, classes = values.shape
    alpha, probs = row(scratch, 0), row(scratch, 1)
    for first in range(0, rows, lanes.WIDTH):
        mean, strength, largest = _mean(values, first, offset, lag, alpha, probs)
        write(out, MEAN, first, (mean.top + mean.trust, mean.tail))
        write(out, STRENGTH, first, (prior / strength, (classes - 1) / strength))
        if with_outcome:
            write_outcome(out, first, probs, classes, mean)
        if with_log_rule:
            write(out, LOG, first, _log_rule(alpha, probs, classes, mean, strength, largest))
