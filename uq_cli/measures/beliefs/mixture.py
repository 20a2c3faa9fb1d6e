"""The belief of F-EDL: with chance q_k, the Dirichlet whose alpha has tau added to class k."""

import math
from collections.abc import Callable

from uq_cli.backend import Array, Namespace, digamma_minus_log, lazy
from uq_cli.measures.beliefs import DirichletForms, Rule
from uq_cli.measures.beliefs.dirichlet import LEAST_ALPHA, Dirichlet, TemperedDirichlet
from uq_cli.measures.point import Point


class Mixture(Dirichlet):
    """From alpha, q and tau, stacked as (samples, 3, classes).

    Every component has the same strength, so the mixture has the mean and strength of the
    Dirichlet with alpha + tau q, and each class's marginal is a mixture of just two Betas.
    """

    def __init__(self, xp: Namespace, values: Array) -> None:
        self.base, self.tau = values[:, :1], values[:, 2:, :1]
        self.chances = Point(xp, xp.log(values[:, 1:2]))
        centred = self.base + self.tau * self.chances.probs
        super().__init__(xp, centred, xp.zeros_like(centred[0, 0]), is_alpha=True)

    def tempered(self, temperature: float) -> "Mixture":
        return TemperedMixture(self, temperature)

    def forms(self, rule: Rule) -> DirichletForms:
        assert rule.mixture, "the registry offers only the measures that a mixture has"
        return rule.mixture

    def expect(self, function: Callable[[Array, Array], Array]) -> Array:
        """The mean of `function(a, b)` over each class's two marginals Beta(a, b)."""
        xp, q = self.xp, self.chances
        base = Dirichlet(xp, self.base, self.prior, is_alpha=True)
        chosen = q.probs * function(self.base + self.tau, base.others)
        not_chosen = q.complements * function(self.base, base.others + self.tau)
        return xp.where(q.probs == 0, 0.0, chosen) + xp.where(q.complements == 0, 0.0, not_chosen)

    @lazy
    def log_bias(self) -> Array:
        xp = self.xp
        of_classes = self.expect(lambda a, _: digamma_minus_log(xp, a) + xp.log(a / self.alpha))
        return of_classes - digamma_minus_log(xp, self.strength)

    @lazy
    def inverse_bias(self) -> Array:
        xp = self.xp

        def bias(a: Array, b: Array) -> Array:
            of_component = b / self.strength / (a - 1)
            return xp.where(a > 1, (of_component * self.alpha + (self.alpha - a)) / a, math.nan)

        return self.expect(bias)


class TemperedMixture(TemperedDirichlet, Mixture):
    """Each class's alpha and tau q change by one factor, which gives the mean its temperature."""

    def __init__(self, raw: Mixture, temperature: float) -> None:
        super().__init__(raw, temperature)
        xp = self.xp
        log_factors = xp.log(self.alpha) - xp.log(raw.alpha)
        self.base = xp.clip(self.alpha * (raw.base / raw.alpha), LEAST_ALPHA, None)
        self.chances = Point(xp, raw.chances.log_probs + log_factors)
        self.tau = raw.tau * xp.exp(self.chances.peak) * self.chances.total
