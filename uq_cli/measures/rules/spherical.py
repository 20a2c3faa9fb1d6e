"""The spherical score: loss(q) = 1 - q / norm(q).

Under a Dirichlet it needs the norm and the direction of a draw, which are found by quadrature.
A draw is x / sum(x) with independent x_k ~ Gamma(alpha_k). Powers of norm(x) are integrals of
exp(-tau norm(x)^2) over tau, and its expectation is the product over classes of
phi(alpha_k) = E exp(-tau x_k^2). With t the class of largest alpha, Q = prod_{l != t} phi(alpha_l)
and all integrals over log tau:

    E norm(x) - alpha_t = int phi(alpha_t) (1 - Q) / (2 sqrt(pi tau))
    1 - E unit(x)_t     = int alpha_t phi(alpha_t + 1) (1 - Q) sqrt(tau / pi)
    E unit(x)_k         = int alpha_k phi(alpha_k + 1) prod_{l != k} phi(alpha_l) sqrt(tau / pi)

Setting the top class apart keeps confident rows from cancelling. The trapezoid rule runs on one
fixed lattice of tau, so phi(a) and phi(a + 1) / phi(a) come from tables, interpolated in log a.
"""

import functools
import itertools
import math
import operator
from typing import NamedTuple

import numpy as np

from uq_cli.backend import Array, HostArray, Namespace, safe_log, shared
from uq_cli.measures.beliefs import DirichletForms, Rule
from uq_cli.measures.beliefs.dirichlet import Dirichlet
from uq_cli.measures.beliefs.ensemble import Ensemble
from uq_cli.measures.point import Point

# Above this alpha a second-order expansion is closer than the integrals, whose terms cancel.
EXPAND_FROM = 2e5
TAU_STEP = 0.4
LOG_TAUS = -49.2 + TAU_STEP * np.arange(208)  # The kernel takes eight at a time.
ALPHA_STEP = 0.06
LOG_ALPHAS = np.arange(-20, math.log(EXPAND_FROM) + 0.5, ALPHA_STEP)
_STENCIL = range(-2, 4)


def bayes(p: Point) -> Array:
    """1 - norm(p)."""
    return p.impurity / (1 + p.length / p.total)


def divergence(p: Point, q: Point) -> Array:
    return p.length / p.total * _squared_chord(p, q) / 2


def _squared_chord(p: Point, q: Point) -> Array:
    """norm(unit p - unit q)^2."""
    change = p.weights - q.weights
    stretch = p.sum(change * (p.weights + q.weights)) / (p.length + q.length)
    chord = change - q.weights * (stretch / q.length)
    return p.sum(chord * chord) / (p.length * p.length)


def _lift(xp: Namespace, direction: Array, spread: Array) -> Array:
    """The s >= 0 that makes norm(g + s) = 1, from g = E unit p and spread = 1 - norm(g)^2."""
    mass = xp.sum(direction, axis=-1, keepdims=True)
    return spread / (mass + xp.sqrt(mass * mass + direction.shape[-1] * spread))


def centre(belief: Ensemble) -> Point:
    xp, shares = belief.xp, 1 / belief.members.length
    g = Point(xp, belief.blend(shares))
    scale = belief.average(shares) * xp.exp(g.peak)  # E unit p = scale * g.weights
    # norm(E unit p) is the mean cosine between the members and g.
    slack = belief.average(_squared_chord(belief.members, g)) / 2
    lift = _lift(xp, scale * g.weights, slack * (2 - slack))
    return Point(xp, xp.logaddexp(g.gaps, safe_log(xp, lift / scale)))


def dirichlet_bayes(belief: Dirichlet) -> Array:
    return belief.xp.clip(bayes(belief.mean) - norm(belief).gain, 0.0, None)


def dirichlet_excess_to_mean(belief: Dirichlet) -> Array:
    return norm(belief).gain


def dirichlet_excess_from_centre(belief: Dirichlet) -> Array:
    """E D(c, p) = <c, unit c - g>, which is the lift itself."""
    return _lift(belief.xp, norm(belief).direction, norm(belief).spread)


def dirichlet_centre(belief: Dirichlet) -> Point:
    lifted = norm(belief).direction + dirichlet_excess_from_centre(belief)
    return Point(belief.xp, belief.xp.log(lifted))


class Norm(NamedTuple):
    gain: Array  # E norm(p) - norm(mean)
    direction: Array  # E unit p
    spread: Array  # 1 - norm(direction)^2


@shared
def norm(belief: Dirichlet) -> Norm:
    xp, narrow = belief.xp, belief.largest > EXPAND_FROM
    expanded, integrated = _expand(belief), _integrate(belief)
    return Norm(
        xp.where(narrow, expanded.gain, integrated.gain),
        xp.where(narrow, expanded.direction, integrated.direction),
        xp.clip(xp.where(narrow, expanded.spread, integrated.spread), 0.0, None),
    )


def _rival_squares(belief: Dirichlet, values: Array) -> Array:
    return belief.mean.sum(belief.xp.where(belief.mean.is_top, 0.0, values * values))


def _expand(belief: Dirichlet) -> Norm:
    """The delta method about x = alpha. Its relative error falls as 1 / alpha_t."""
    mean = belief.mean
    unit, size = mean.weights / mean.length, belief.largest * mean.length
    sine_squared = belief.xp.where(mean.is_top, _rival_squares(belief, unit), 1 - unit * unit)
    spread = mean.sum(unit * sine_squared) / size
    direction = unit * (1 - (unit - mean.sum(unit * unit * unit)) / size - spread / 2)
    return Norm(spread * mean.length / mean.total / 2, direction, spread)


def _integrate(belief: Dirichlet) -> Norm:
    xp, mean = belief.xp, belief.mean
    # Larger alphas are left to `_expand`, and would overflow here.
    alpha, largest = (xp.clip(a, None, EXPAND_FROM) for a in (belief.alpha, belief.largest))
    tables, (first, weights) = xp.asarray(table(), device=alpha.device), _stencil(xp, alpha)

    def beyond(rate: Array) -> Array:
        """The sum of the nodes past an end, over the last, where the integrand is tau^-rate."""
        return 1 / xp.expm1(xp.clip(TAU_STEP * rate, None, 300.0))

    lead = deficit = direction = 0.0
    for node, log_tau in enumerate(LOG_TAUS):
        decay, ratio = (
            sum(weight * row[i:][first] for i, weight in enumerate(weights)) for row in tables[node]
        )
        rivals, root = mean.sum(xp.where(mean.is_top, 0.0, decay)), math.exp(log_tau / 2)
        phi, rivalry = xp.exp(-xp.take_along_axis(decay, mean.top, axis=-1)), -xp.expm1(-rivals)
        alone = xp.take_along_axis(ratio, mean.top, axis=-1) * phi * root
        share = lead_share = 1.0 if node else 1 + 1 / math.expm1(TAU_STEP / 2)
        if node == len(LOG_TAUS) - 1:
            # For large tau, phi(a) falls as tau^(-a/2): slowly, if alpha is small.
            slow = beyond(belief.strength / 2)
            share, lead_share = 1 + slow, 1 + beyond((largest + 1) / 2)
            deficit = deficit + alone * (beyond(largest / 2) - slow)
        lead = lead + lead_share * phi * rivalry / (2 * root)
        deficit = deficit + share * alone * rivalry
        direction = direction + ratio * (share * phi * xp.exp(-rivals) * root)

    weight = TAU_STEP / math.sqrt(math.pi)
    lead, deficit, direction = lead * weight, deficit * weight, direction * weight
    mean_lead = _rival_squares(belief, mean.weights) / (mean.length + 1)  # norm(weights) - 1
    return Norm(
        gain=(lead / largest - mean_lead) / mean.total,
        direction=direction,
        spread=deficit * (2 - deficit) - _rival_squares(belief, direction),
    )


def _stencil(xp: Namespace, alpha: Array) -> tuple[Array, list[Array]]:
    """The first of six table columns, and their Lagrange weights times alpha."""
    place = (xp.log(alpha) - float(LOG_ALPHAS[0])) / ALPHA_STEP
    # Below the table, its values are constant. Above it, `_expand` takes over.
    place = xp.clip(place, float(-_STENCIL[0]), float(len(LOG_ALPHAS) - 1 - _STENCIL[-1]))
    cell = xp.floor(place)
    # Each weight is the product of the other columns' offsets: those before it, and those after.
    fraction = place - cell
    offsets = [fraction - j for j in _STENCIL]
    before = itertools.accumulate(offsets[:-1], operator.mul, initial=alpha)
    after = reversed([1.0, *itertools.accumulate(offsets[:0:-1], operator.mul)])
    scales = (1 / math.prod(i - j for j in _STENCIL if j != i) for i in _STENCIL)
    weights = [a * b * scale for a, b, scale in zip(before, after, scales, strict=True)]
    return xp.astype(cell, xp.int64) + _STENCIL[0], weights


@functools.cache
def table() -> HostArray:
    """-log phi(a) / a and phi(a + 1) / phi(a), as (tau, 2, a), by the trapezoid rule in log x."""
    values = np.empty((len(LOG_TAUS), 2, len(LOG_ALPHAS)))
    taus = np.exp(LOG_TAUS)[:, None]
    for column, a in enumerate(np.exp(LOG_ALPHAS)):
        reach = math.sqrt(2 * 80 / a) + 80 / a  # Each tail beyond it holds under exp(-80).
        step = 0.6 / math.sqrt(a + 12)
        u = np.arange(max(-reach, -30 - math.log(a)), math.log1p(reach), step)
        mass = np.exp(-a * (np.expm1(u) - u))
        below = mass[0] / math.expm1(a * step)
        whole = mass.sum() + below
        exponent = -taus * np.square(a * np.exp(u))
        damped = mass * np.exp(exponent)
        kept = (damped.sum(axis=1) + below) / whole
        lost = (mass * -np.expm1(exponent)).sum(axis=1) / whole
        log_phi = np.where(lost < 0.5, np.log1p(-lost.clip(max=0.5)), np.log(kept))
        next_below = mass[0] * math.exp(u[0]) / math.expm1((a + 1) * step)
        next_kept = ((damped * np.exp(u)).sum(axis=1) + next_below) / whole
        values[:, 0, column], values[:, 1, column] = -log_phi / a, next_kept / kept
    return values


RULE = Rule(
    name="spherical",
    summary="1 - norm(p) and the angle between predictions",
    bayes=bayes,
    divergence=divergence,
    centre=centre,
    dirichlet=DirichletForms(
        dirichlet_bayes,
        dirichlet_excess_to_mean,
        dirichlet_excess_from_centre,
        dirichlet_centre,
        cost=100,
    ),
)
