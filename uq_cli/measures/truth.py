"""The true risks of the mean prediction, where votes give each row's true distribution."""

import math

from uq_cli.backend import Array, safe_log, shared
from uq_cli.measures.beliefs import Belief, Rule
from uq_cli.measures.point import Point
from uq_cli.spec import UqError


@shared
def voted(belief: Belief) -> Point:
    """The shares of the votes. They are even in a row that has none: see `where_voted`."""
    xp, votes = belief.xp, belief.given.votes
    if votes is None:
        raise UqError("a true risk needs votes as labels, but none were given.")
    return Point(xp, safe_log(xp, xp.where(xp.isnan(votes), 1.0, votes))[:, None, :])


def where_voted(belief: Belief, values: Array) -> Array:
    assert belief.given.votes is not None
    return belief.xp.where(belief.xp.isnan(belief.given.votes[:, None, :1]), math.nan, values)


@shared
def _parts(belief: Belief, rule: Rule) -> tuple[Array, Array]:
    excess = rule.divergence(voted(belief), belief.mean)  # It is below zero only by rounding.
    return rule.bayes(voted(belief)), belief.xp.where(excess <= 0, 0.0, excess)


def bayes(belief: Belief, rule: Rule) -> Array:
    return where_voted(belief, _parts(belief, rule)[0])


def excess(belief: Belief, rule: Rule) -> Array:
    return where_voted(belief, _parts(belief, rule)[1])


def total(belief: Belief, rule: Rule) -> Array:
    risk = bayes(belief, rule) + excess(belief, rule)
    if rule.total is None:
        return risk
    direct = where_voted(belief, rule.total(voted(belief), belief.mean))
    return belief.xp.where(belief.xp.isnan(risk), direct, risk)
