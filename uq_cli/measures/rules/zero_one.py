"""The zero-one loss: 1 unless the class is argmax q. It has no central prediction.

Under a Dirichlet it needs the largest entry of a draw, which is found by quadrature.
A draw is x / sum(x) with independent x_k ~ Gamma(alpha_k), so with their CDFs F and densities f,
and t the class of largest alpha:

    E max p - max mean = (1/S) integral of F_t (1 - prod_{l != t} F_l)
    P(argmax p = k)    = integral of f_k prod_{l != k} F_l

Both use the trapezoid rule in u = log(x / alpha_t), on nodes that depend on the row's alpha alone.
"""

import math
from typing import NamedTuple

from uq_cli.backend import Array, shared, special, stirling_error
from uq_cli.measures.beliefs import DirichletForms, Rule
from uq_cli.measures.beliefs.dirichlet import Dirichlet
from uq_cli.measures.point import Point

TAIL = 19.0  # Each tail that is left out holds less than exp(-TAIL).
EVEN_SPAN = 3.0  # Nodes are evenly spaced for about this far in u, and then spread out.
_TINY_LOG_X = -40.0  # Below this, F(x) is x^alpha / Gamma(alpha + 1) to the last digit.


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


class Maximum(NamedTuple):
    gain: Array  # E max p - max mean
    chances: Array  # P(argmax p = k)


@shared
def maximum(belief: Dirichlet) -> Maximum:
    xp, mean, alpha = belief.xp, belief.mean, belief.alpha
    functions = special(xp)
    high, step, nodes = _window(belief)
    log_factorial = functions.gammaln(alpha + 1)

    gain, chances = xp.zeros_like(high), xp.zeros_like(alpha)
    for node in range(int(xp.max(nodes))):
        v = step * xp.clip(nodes, None, float(node))
        u = high - EVEN_SPAN * xp.sinh(v)
        width = xp.where(nodes > node, EVEN_SPAN * xp.cosh(v) * step, 0.0)
        log_x, x = xp.log(belief.largest) + u, belief.largest * xp.exp(u)

        above = xp.clip(functions.gammaincc(alpha, x), None, 1 - 1e-16)
        log_cdf = xp.where(log_x < _TINY_LOG_X, alpha * log_x - log_factorial, xp.log1p(-above))
        log_top = xp.take_along_axis(log_cdf, mean.top, axis=-1)
        log_rivals = mean.sum(xp.where(mean.is_top, 0.0, log_cdf))
        gain = gain - width * xp.exp(u + log_top) * xp.expm1(log_rivals)

        log_chance = _log_density(belief, u) + log_top + log_rivals - log_cdf
        chances = chances + width * xp.exp(log_chance)
    return Maximum(gain / mean.total, chances)


def _log_density(belief: Dirichlet, u: Array) -> Array:
    """Of each class's Gamma variable, as a density in u."""
    r = u - belief.mean.gaps  # log(x / alpha_k)
    return _log_peak_density(belief) - belief.alpha * (belief.xp.expm1(r) - r)


@shared
def _log_peak_density(belief: Dirichlet) -> Array:
    return belief.xp.log(belief.alpha / (2 * math.pi)) / 2 - stirling_error(belief.xp, belief.alpha)


def _window(belief: Dirichlet) -> tuple[Array, Array, Array]:
    """The highest u, the step in v, and the number of nodes, where u = high - span * sinh(v)."""
    xp, log_classes = belief.xp, math.log(belief.alpha.shape[-1])

    def reach(tail: float) -> Array:
        """Chernoff's bound on the tails of Gamma(alpha_t)."""
        return xp.sqrt(2 * tail / belief.largest) + tail / belief.largest

    high = xp.log1p(reach(TAIL + log_classes))
    length = xp.asinh(xp.clip(high + reach(TAIL), None, 1e300) / EVEN_SPAN)
    # The maximum of many classes has a narrower distribution than any one of them.
    step = 1 / (EVEN_SPAN * (0.8 + 0.4 * log_classes) * xp.sqrt(belief.largest + 9))
    return high, step, xp.ceil(length / step) + 1


RULE = Rule(
    name="zero_one",
    summary="chance of a wrong class; no index 3",
    bayes=bayes,
    divergence=divergence,
    dirichlet=DirichletForms(
        dirichlet_bayes, dirichlet_excess_to_mean, dirichlet_excess_from_mean, cost=150
    ),
)
