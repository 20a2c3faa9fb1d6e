"""Scores that are not risks: the energies, the usual baselines, and those of a Dirichlet."""

import math
import sys

from uq_cli.backend import Array, digamma_minus_log, logsumexp, shared, stirling_error
from uq_cli.measures.beliefs import Belief
from uq_cli.measures.beliefs.dirichlet import Dirichlet
from uq_cli.measures.beliefs.ensemble import Ensemble
from uq_cli.measures.point import Point
from uq_cli.measures.truth import voted, where_voted
from uq_cli.spec import UqError

_GEN_CLASSES = 100
_GEN_POWER = 0.1


@shared
def _mean_logits(belief: Ensemble) -> Point:
    members = belief.members
    return Point(belief.xp, belief.average(members.logits), members.temperature)


def _energy(p: Point) -> Array:
    return p.xp.where(p.peak == -math.inf, math.inf, -(p.peak + p.temperature * p.log_total))


def energy_of_mean(belief: Ensemble) -> Array:
    return _energy(_mean_logits(belief))


def mean_energy(belief: Ensemble) -> Array:
    return belief.average(_energy(belief.members))


def max_logit(belief: Ensemble) -> Array:
    return -_mean_logits(belief).peak


def pnorm_logit(belief: Ensemble) -> Array:
    """-max(d) / norm(d) for the centred mean logits d. 0 if they are equal, NaN with a -inf."""
    xp, logits = belief.xp, belief.average(belief.members.logits)
    # Halved and rescaled, so that neither the gaps nor their squares overflow or underflow.
    gaps = logits / 2 - xp.max(logits, axis=-1, keepdims=True) / 2
    widest = -xp.min(gaps, axis=-1, keepdims=True)
    # Means that differ only by the rounding of their sums are equal.
    largest = xp.max(xp.abs(belief.members.logits), axis=(1, 2), keepdims=True)
    is_flat = (widest == 0) | (widest < (belief.size - 1) * sys.float_info.epsilon * largest)
    gaps = xp.where(is_flat, 0.0, gaps) / xp.where(is_flat, 1.0, widest)
    mean = xp.mean(gaps, axis=-1, keepdims=True)
    squares = xp.sum((gaps - mean) ** 2, axis=-1, keepdims=True)
    return mean / xp.sqrt(xp.where(is_flat, 1.0, squares))


def label_doubt(belief: Belief) -> Array:
    """1 - the mean probability of the label, or NaN without one. With votes, its mean over them."""
    xp, given = belief.xp, belief.given.labels
    if given is None:
        raise UqError("label_doubt needs labels, but none were given.")
    if belief.given.votes is not None:
        return where_voted(belief, belief.mean.sum(voted(belief).probs * belief.mean.complements))
    labels = xp.astype(given, xp.int64)[:, None, None]
    doubt = xp.take_along_axis(belief.mean.complements, xp.clip(labels, 0, None), axis=-1)
    return xp.where(labels < 0, math.nan, doubt)


def margin(belief: Belief) -> Array:
    """1 - (p1 - p2), for the two largest mean probabilities."""
    xp, mean = belief.xp, belief.mean
    second = xp.max(xp.where(mean.is_top, 0.0, mean.weights), axis=-1, keepdims=True)
    return (mean.rest + second) / mean.total


def gen(belief: Belief) -> Array:
    """The sum of (p (1 - p))^0.1. In logs, since even a p that underflows adds to it."""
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


def vacuity(belief: Dirichlet) -> Array:
    return belief.xp.sum(belief.prior) / belief.strength


def differential_entropy(belief: Dirichlet) -> Array:
    """Written with the entropies of Gamma variables, in which the large terms have cancelled."""
    xp, strength = belief.xp, belief.strength

    def gamma_entropy(a: Array) -> Array:
        leading = (xp.log(a) + math.log(2 * math.pi)) / 2
        return leading + stirling_error(xp, a) - (a - 1) * digamma_minus_log(xp, a)

    digamma = xp.log(strength) + digamma_minus_log(xp, strength)
    whole = gamma_entropy(strength) + (belief.alpha.shape[-1] - 1) * digamma
    return belief.mean.sum(gamma_entropy(belief.alpha)) - whole


def dissonance(belief: Dirichlet) -> Array:
    """Conflict between classes that have evidence. It visits every pair, so it is O(K^2)."""
    xp = belief.xp
    mass = xp.sort(belief.evidence / belief.strength, axis=-1)
    classes = mass.shape[-1]
    lower = belief.mean.sum(mass[..., :-1])
    others = xp.concat([lower + mass[..., -1:] - mass[..., :-1], lower], axis=-1)
    # Where the others hold nothing, every term that they divide is 0, and 0/0 counts as 0.
    others = xp.where(others == 0, 1.0, others)
    total = 0 * lower
    for k in range(1, classes):
        small, large = mass[..., :k], mass[..., k : k + 1]
        balance = 2 * small / (small + xp.where(large == 0, 1.0, large))
        shares = large * (small / others[..., k : k + 1]) + small * (large / others[..., :k])
        total = total + belief.mean.sum(balance * shares)
    return total
