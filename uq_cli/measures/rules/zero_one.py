"""The zero-one loss: 1 unless the class is argmax q. It has no central prediction."""

from uq_cli.backend import Array
from uq_cli.measures.beliefs import DirichletForms, Rule
from uq_cli.measures.beliefs.dirichlet import Dirichlet
from uq_cli.measures.beliefs.dirichlet_max import maximum
from uq_cli.measures.point import Point


def bayes(p: Point) -> Array:
    """1 - max p."""
    return p.rest / p.total


def divergence(p: Point, q: Point) -> Array:
    """max p - p[argmax q]."""
    return -p.xp.expm1(p.xp.take_along_axis(p.gaps, q.top, axis=-1)) / p.total


def dirichlet_bayes(belief: Dirichlet) -> Array:
    return belief.xp.clip(bayes(belief.mean) - maximum(belief).gain, 0.0, None)


def dirichlet_excess_to_mean(belief: Dirichlet) -> Array:
    return maximum(belief).gain


def dirichlet_excess_from_mean(belief: Dirichlet) -> Array:
    mean = belief.mean
    return mean.sum(maximum(belief).chances * -belief.xp.expm1(mean.gaps)) / mean.total


RULE = Rule(
    name="zero_one",
    summary="chance of a wrong class; no index 3",
    bayes=bayes,
    divergence=divergence,
    dirichlet=DirichletForms(
        dirichlet_bayes, dirichlet_excess_to_mean, dirichlet_excess_from_mean, cost=150
    ),
)
