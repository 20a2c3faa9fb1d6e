"""The negative log score: loss(q) = 1/q + sum(log q) - K."""

import math

from uq_cli.backend import Array, Namespace, logsumexp, safe_log
from uq_cli.measures.beliefs import DirichletForms, Rule
from uq_cli.measures.beliefs.dirichlet import Dirichlet
from uq_cli.measures.beliefs.ensemble import Ensemble
from uq_cli.measures.point import Point


def bayes(p: Point) -> Array:
    return p.sum(p.log_probs)


def divergence(p: Point, q: Point) -> Array:
    """Itakura-Saito: the sum of r - 1 - log r, with r = p / q."""
    ratio = p.log_ratio(q)
    return p.sum(p.xp.where(ratio == math.inf, ratio, p.xp.expm1(ratio) - ratio))


def total(p: Point, q: Point) -> Array:
    """As q falls to 0, p / q outgrows -log q."""
    growth = p.sum(p.xp.expm1(p.log_ratio(q)))
    return p.xp.where(growth == math.inf, growth, growth + bayes(q))


def centre(belief: Ensemble) -> Point:
    summed = logsumexp(belief.xp, -belief.members.log_probs, axis=1)
    return _harmonic_centre(belief.xp, summed[:, None, :] - math.log(belief.size))


def _harmonic_centre(xp: Namespace, log_inverse: Array) -> Point:
    """1 / (E[1/p] + mu), from log E[1/p], with the mu that makes it sum to 1."""
    least = xp.min(log_inverse, axis=-1, keepdims=True)
    log_surplus = log_inverse + safe_log(xp, -xp.expm1(least - log_inverse))
    surplus = xp.exp(log_surplus)
    mu = xp.ones_like(least)
    while True:
        # Newton's method on 1 / sum(c), which is concave in mu, so that the steps only go up. A
        # row that has arrived stays put, however long the rest of its chunk takes.
        c = 1 / (surplus + mu)
        mass = xp.sum(c, axis=-1, keepdims=True)
        better = mu + mass * (mass - 1) / xp.sum(c * c, axis=-1, keepdims=True)
        if not bool(xp.any(better > mu)):
            return Point(xp, -xp.logaddexp(log_surplus, xp.log(mu)))
        mu = xp.where(better > mu, better, mu)


def dirichlet_bayes(belief: Dirichlet) -> Array:
    return belief.mean.sum(belief.mean.log_probs + belief.log_bias)


def dirichlet_excess_to_mean(belief: Dirichlet) -> Array:
    return -belief.mean.sum(belief.log_bias)


def dirichlet_centre(belief: Dirichlet) -> Point:
    xp = belief.xp
    return _harmonic_centre(xp, xp.log1p(belief.inverse_bias) - belief.mean.log_probs)


def dirichlet_excess_from_centre(belief: Dirichlet) -> Array:
    xp, mean, c = belief.xp, belief.mean, belief.centre(RULE)
    bias = xp.exp(c.log_ratio(mean)) * belief.inverse_bias + belief.log_bias
    return divergence(c, mean) + mean.sum(bias)


_FORMS = DirichletForms(
    dirichlet_bayes, dirichlet_excess_to_mean, dirichlet_excess_from_centre, dirichlet_centre
)
RULE = Rule(
    name="neg_log",
    summary="sum(log p) and Itakura-Saito divergence",
    bayes=bayes,
    divergence=divergence,
    centre=centre,
    total=total,
    dirichlet=_FORMS,
    mixture=_FORMS,
)
