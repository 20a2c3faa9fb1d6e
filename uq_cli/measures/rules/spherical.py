"""The spherical score: loss(q) = 1 - q / norm(q)."""

from uq_cli.backend import Array, Namespace
from uq_cli.measures.beliefs import DirichletForms, Rule
from uq_cli.measures.beliefs.dirichlet import Dirichlet
from uq_cli.measures.beliefs.dirichlet_norm import norm
from uq_cli.measures.beliefs.ensemble import Ensemble
from uq_cli.measures.point import Point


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
    return Point(xp, xp.logaddexp(g.gaps, xp.log(lift / scale)))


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
