"""The log score: loss(q) = -log q."""

from uq_cli.backend import Array, digamma_minus_log, logsumexp
from uq_cli.measures.beliefs import DirichletForms, Rule
from uq_cli.measures.beliefs.dirichlet import Dirichlet
from uq_cli.measures.beliefs.ensemble import Ensemble
from uq_cli.measures.beliefs.mixture import Mixture
from uq_cli.measures.point import Point


def bayes(p: Point) -> Array:
    """Entropy."""
    return p.log_total - p.sum(p.weigh(p.gaps))


def divergence(p: Point, q: Point) -> Array:
    """KL(p, q), as the sum of p log(p/q) - p + q: no term is negative, so none cancel."""
    xp = p.xp
    ratio = p.log_ratio(q)
    q_less_p = xp.where(ratio > 0, p.probs, -q.probs) * xp.expm1(-xp.abs(ratio))
    return p.sum(p.weigh(ratio) + q_less_p)


def centre(belief: Ensemble) -> Point:
    """softmax(E log p)."""
    return Point(belief.xp, belief.highest + belief.average(belief.below_highest))


def _beta_entropy(belief: Dirichlet, a: Array, b: Array) -> Array:
    """E[-p log p] under Beta(a, b), which is (a / S) (psi(S + 1) - psi(a + 1))."""
    xp, total = belief.xp, belief.strength
    curvature = digamma_minus_log(xp, total + 1) - digamma_minus_log(xp, a + 1)
    return a / total * (xp.log1p(b / (a + 1)) + curvature)


def _beta_information(belief: Dirichlet, a: Array) -> Array:
    """E[p log(p / E p)] under Beta(a, S - a)."""
    xp, total = belief.xp, belief.strength

    def above_log(x: Array) -> Array:
        """psi(x + 1) - log x."""
        return digamma_minus_log(xp, x + 1) + xp.logaddexp(0 * x, -xp.log(x))

    return a / total * (above_log(a) - above_log(total))


def dirichlet_bayes(belief: Dirichlet) -> Array:
    return belief.mean.sum(_beta_entropy(belief, belief.alpha, belief.others))


def dirichlet_excess_to_mean(belief: Dirichlet) -> Array:
    return belief.mean.sum(_beta_information(belief, belief.alpha))


def mixture_bayes(belief: Mixture) -> Array:
    return belief.mean.sum(belief.expect(lambda a, b: _beta_entropy(belief, a, b)))


def mixture_excess_to_mean(belief: Mixture) -> Array:
    def information(a: Array, _: Array) -> Array:
        between = (a * belief.xp.log(a / belief.alpha) - (a - belief.alpha)) / belief.strength
        return _beta_information(belief, a) + between

    return belief.mean.sum(belief.expect(information))


def dirichlet_centre(belief: Dirichlet) -> Point:
    return Point(belief.xp, belief.mean.gaps + belief.log_bias)


def dirichlet_excess_from_centre(belief: Dirichlet) -> Array:
    """-log sum exp(E log p), by log1p where that sum is close to 1."""
    xp, mean = belief.xp, belief.mean
    deficit = mean.sum(mean.probs * xp.expm1(belief.log_bias))
    direct = logsumexp(xp, mean.log_probs + belief.log_bias, axis=-1)[..., None]
    return -xp.where(deficit > -0.5, xp.log1p(deficit), direct)


def dirichlet_excess_between_draws(belief: Dirichlet) -> Array:
    return (belief.alpha.shape[-1] - 1) / belief.strength


RULE = Rule(
    name="log",
    summary="entropy and KL divergence",
    bayes=bayes,
    divergence=divergence,
    centre=centre,
    dirichlet=DirichletForms(
        dirichlet_bayes,
        dirichlet_excess_to_mean,
        dirichlet_excess_from_centre,
        dirichlet_centre,
        dirichlet_excess_between_draws,
    ),
    mixture=DirichletForms(
        mixture_bayes, mixture_excess_to_mean, dirichlet_excess_from_centre, dirichlet_centre
    ),
)
