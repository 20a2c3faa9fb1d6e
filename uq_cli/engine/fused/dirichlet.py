"""The terms of a Dirichlet's closed forms, for eight samples at a time.

With mean p and strength S, they follow from one function, g(x) = psi(x + 1) - log x:

    E[p log(p / E p)] = p (g(alpha) - g(S))
    E log p - log p   = (g(alpha) - 1 / alpha) - (g(S) - 1 / S)

A sample whose alphas are too extreme for this gets NaN, and the formulas redo it.
"""

import math
from typing import NamedTuple

import numpy as np

from uq_cli.backend import BERNOULLI, HostArray
from uq_cli.engine.fused import lanes, neg_log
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
from uq_cli.engine.fused.mean import LEAST_REST, Mean, impurity_of, norm_of, trust_if, write_outcome
from uq_cli.engine.fused.terms import BRIER, LOG, MEAN, NEG_LOG, SPHERICAL, STRENGTH

_LEAST_ALPHA, _MOST_STRENGTH = 1e-6, 1e15
_SHIFT = 10  # The asymptotic series are taken at x + _SHIFT.
_digamma_series = lanes.polynomial(b / n for n, b in BERNOULLI.items())
_stirling_series = lanes.polynomial(b / (n * (n - 1)) for n, b in BERNOULLI.items())
_RISING = np.polynomial.Polynomial.fromroots(range(-1, -_SHIFT, -1))  # (x + 1) (x + 2) ...
_rising, _rising_slope = lanes.polynomial(_RISING.coef), lanes.polynomial(_RISING.deriv().coef)


class Alphas(NamedTuple):
    """Eight samples. `alpha` and `probs` are rows 0 and 1 of the scratch space."""

    alpha: Row
    probs: Row
    classes: int
    mean: Mean
    strength: Lanes
    least: Lanes
    largest: Lanes


@lanes.inline
def _above_log(x: Lanes) -> Lanes:
    """g(x). psi(x + 1) is psi(x + _SHIFT) less some reciprocals, summed as one fraction."""
    inverse = 1 / (x + _SHIFT)
    tail = (0.5 + _digamma_series(inverse * inverse) * inverse) * inverse
    return log1p(_SHIFT * (1 / x)) - _rising_slope(x) / _rising(x) - tail


@lanes.inline
def log_peak_density(x: Lanes) -> Lanes:
    """x log x - x - lgamma(x), whose terms would cancel."""
    inverse = 1 / (x + _SHIFT)
    scale = log(x * _rising(x) / math.sqrt(2 * math.pi)) + (_SHIFT - 0.5) * log(inverse)
    return (_SHIFT - x * log1p(_SHIFT / x)) + scale - _stirling_series(inverse * inverse) * inverse


@lanes.inline
def read(values: HostArray, first: int, offsets: HostArray, scratch: HostArray) -> Alphas:
    """alpha is `values + offsets[0]`, and `offsets[1]` is `offsets[0]` less its largest."""
    classes, alpha, probs = values.shape[2], row(scratch, 0), row(scratch, 1)
    top = largest = strength = tail = squares = spread(0)
    best_lead, least = spread(-math.inf), spread(math.inf)
    for k in range(classes):
        value = lanes.gather(None, values, first, 0, k)
        alpha[k] = a = value + offsets[0, k]
        # Evidence that adding the prior rounds away still breaks a tie.
        lead = value + offsets[1, k]
        leads = (a > largest) | ((a == largest) & (lead > best_lead))
        beaten = where(leads, largest, a)
        tail, squares = tail + beaten, squares + beaten * beaten
        top, best_lead = where(leads, k, top), where(leads, lead, best_lead)
        largest, least, strength = larger(a, largest), where(a < least, a, least), strength + a
    inverse = 1 / strength
    for k in range(classes):
        probs[k] = alpha[k] * inverse
    trust = trust_if((least > _LEAST_ALPHA) & (strength < _MOST_STRENGTH))
    mean = Mean(top, largest * inverse, tail * inverse, squares * inverse * inverse, trust)
    return Alphas(alpha, probs, classes, mean, strength, least, largest)


@lanes.inline
def _log_rule(belief: Alphas, biases: Row, gaps: Row) -> tuple[Lanes, ...]:
    """Fills `biases` with E log p - log p, and `gaps` with log(p / max p).

    The centre is p exp(bias), normalised.
    """
    alpha, probs, classes, mean, strength, _, largest = belief
    whole, inverse = _above_log(strength), 1 / largest
    pp = cc = excess_12 = deficit = p_bias = c_bias = rest = top_bias = spread(0)
    for k in range(classes):
        biases[k] = _above_log(alpha[k]) - whole
    for k in range(classes):
        excess_12 += probs[k] * biases[k]
        biases[k] -= 1 / alpha[k] - 1 / strength
        top_bias = where(mean.top == k, biases[k], top_bias)
        gaps[k] = where(mean.top == k, 0, log(alpha[k] * inverse))
    for k in range(classes):
        p, bias = probs[k], biases[k]
        c = where(mean.top == k, 0, p * exp(bias))
        deficit += p * expm1(bias)
        pp, cc, rest = pp - p * gaps[k], cc - c * (gaps[k] + (bias - top_bias)), rest + c
        p_bias, c_bias = p_bias + p * bias, c_bias + c * bias
    trust = mean.trust + trust_if(rest > LEAST_REST)
    c_top = mean.confidence * exp(top_bias)
    p_total, c_total = log1p(mean.tail / mean.confidence), log1p(rest / c_top)
    bayes_2, mass = p_total + pp, c_top + rest
    is_near_one = deficit > -0.5
    excess_31 = where(is_near_one, 0 - log1p(larger(deficit, -0.5)), p_total - top_bias - c_total)
    return (
        larger(bayes_2 - excess_12, 0) + trust,
        bayes_2,
        c_total + cc / mass,
        larger(excess_12, 0),
        larger(0 - p_bias - excess_31, 0),
        larger(excess_31, 0),
        larger((c_bias + c_top * top_bias) / mass + excess_31, 0),
    )


@lanes.inline
def _neg_log_rule(
    values: HostArray, first: int, offsets: HostArray, belief: Alphas, biases: Row, gaps: Row
) -> tuple[Lanes, ...]:
    """From the rows that `_log_rule` filled. There is no centre if any alpha is 1 or less."""
    probs, classes, mean = belief.probs, belief.classes, belief.mean
    bayes_2, excess_12 = -classes * log1p(mean.tail / mean.confidence), spread(0)
    has_centre = spread(0)
    for k in range(classes):
        bayes_2, excess_12 = bayes_2 + gaps[k], excess_12 - biases[k]
        less_one = lanes.gather(None, values, first, 0, k) + (offsets[0, k] - 1)
        complement = where(mean.top == k, mean.tail, 1 - probs[k])
        biases[k] = where(less_one > 0, complement / less_one, 0)
        has_centre += trust_if(less_one > 0)
    bayes_3, excess_23, excess_31, excess_32 = neg_log.terms(
        None, classes, classes, probs, biases, gaps, bayes_2, excess_12
    )
    return (
        bayes_2 - excess_12 + mean.trust + trust_if(bayes_3 < 0),
        bayes_2,
        bayes_3 + has_centre,
        excess_12,
        excess_23 + has_centre,
        excess_31 + has_centre,
        excess_32 + has_centre,
    )


def fill(
    values: HostArray,
    offsets: HostArray,
    labels: HostArray,
    prior: float,
    with_log_rule: bool,
    with_neg_log: bool | None,
    scratch: HostArray,
    out: HostArray,
) -> None:
    """Write the parts of `terms.py` that need no integral. `labels` may be empty.

    `prior` is the priors' sum. `with_neg_log` needs `with_log_rule`, and None is not compiled.
    """
    biases, gaps = row(scratch, 2), row(scratch, 3)
    for first in range(0, len(values), lanes.WIDTH):
        belief = read(values, first, offsets, scratch)
        _, probs, classes, mean, strength, _, _ = belief
        write(out, MEAN, first, (mean.top + mean.trust, mean.tail))
        write(out, STRENGTH, first, (prior / strength, (classes - 1) / strength))
        impurity = impurity_of(mean)
        variance = impurity / (strength + 1)
        write(out, BRIER, first, (variance * strength + mean.trust, impurity, variance))
        write(out, SPHERICAL + 1, first, (impurity / (1 + norm_of(mean)),))
        if len(labels):
            write_outcome(None, out, first, labels, probs, classes, mean)
        if with_log_rule:
            write(out, LOG, first, _log_rule(belief, biases, gaps))
        if with_neg_log is not None:
            write(out, NEG_LOG, first, _neg_log_rule(values, first, offsets, belief, biases, gaps))
