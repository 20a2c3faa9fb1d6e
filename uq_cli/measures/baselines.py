"""Scores that are not risks: the energies and the usual baselines."""

import math

from uq_cli.backend import Array, logsumexp, shared
from uq_cli.measures.belief import Belief
from uq_cli.measures.ensemble import Ensemble
from uq_cli.measures.point import Point

_GEN_CLASSES = 100
_GEN_POWER = 0.1


@shared
def _mean_logits(belief: Ensemble) -> Point:
    return Point(belief.xp, belief.average(belief.logits), belief.temperature)


def _energy(p: Point, temperature: float) -> Array:
    return p.xp.where(p.peak == -math.inf, math.inf, -(p.peak + temperature * p.log_total))


def energy_of_mean(belief: Ensemble) -> Array:
    return _energy(_mean_logits(belief), belief.temperature)


def mean_energy(belief: Ensemble) -> Array:
    return belief.average(_energy(belief.members, belief.temperature))


def max_logit(belief: Ensemble) -> Array:
    return -_mean_logits(belief).peak


def margin(belief: Belief) -> Array:
    """1 - (p1 - p2), for the two largest mean probabilities."""
    xp, mean = belief.xp, belief.mean
    second = xp.max(xp.where(mean.is_top, 0.0, mean.weights), axis=-1, keepdims=True)
    return (mean.rest + second) / mean.total


def gen(belief: Belief) -> Array:
    """The sum of (p (1 - p))^0.1. In logs, since that power lifts what would underflow."""
    xp, mean = belief.xp, belief.mean
    rivals = xp.sort(mean.log_probs, axis=-1)[..., :-1]
    top = logsumexp(xp, rivals, axis=-1)[..., None] - mean.log_total
    rivals = rivals[..., -(_GEN_CLASSES - 1) :]
    terms = xp.exp(_GEN_POWER * (rivals + xp.log1p(-xp.exp(rivals))))
    return xp.exp(_GEN_POWER * top) + mean.sum(terms)


def variation_ratio(belief: Ensemble) -> Array:
    xp = belief.xp
    votes = xp.sum(xp.astype(belief.members.is_top, xp.float64), axis=1, keepdims=True)
    return (belief.size - xp.max(votes, axis=-1, keepdims=True)) / belief.size
