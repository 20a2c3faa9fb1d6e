"""The Brier score: loss(q) = 1 - 2 q + norm(q)^2."""

from uq_cli.backend import Array
from uq_cli.measures.beliefs import DirichletForms, Rule
from uq_cli.measures.beliefs.dirichlet import Dirichlet
from uq_cli.measures.beliefs.mixture import Mixture
from uq_cli.measures.point import Point


def bayes(p: Point) -> Array:
    return p.impurity


def divergence(p: Point, q: Point) -> Array:
    difference = p.minus(q)
    return p.sum(difference * difference)


def dirichlet_bayes(belief: Dirichlet) -> Array:
    return belief.mean.impurity * (belief.strength / (belief.strength + 1))


def dirichlet_variance(belief: Dirichlet) -> Array:
    return belief.mean.impurity / (belief.strength + 1)


def mixture_bayes(belief: Mixture) -> Array:
    total = belief.strength
    return belief.mean.sum(belief.expect(lambda a, b: a / total * (b / (total + 1))))


def mixture_variance(belief: Mixture) -> Array:
    total = belief.strength
    between = belief.tau / total * (belief.tau / (total + 1)) * belief.chances.impurity
    return dirichlet_variance(belief) + between


RULE = Rule(
    name="brier",
    summary="Gini impurity and squared distance",
    bayes=bayes,
    divergence=divergence,
    symmetric=True,
    dirichlet=DirichletForms(dirichlet_bayes, dirichlet_variance, dirichlet_variance),
    mixture=DirichletForms(mixture_bayes, mixture_variance, mixture_variance),
)
