"""The belief of an evidential network: a Dirichlet distribution."""

import math

from uq_cli.backend import Array, Namespace, digamma_minus_log, lazy, shared
from uq_cli.measures.beliefs import Belief, DirichletForms, Rule
from uq_cli.measures.point import Point

# An alpha saved in float16 can fall this far short of the prior that it was made from.
_STORAGE_ROUNDING = 1e-3
# A low temperature can take an alpha below any float, and the formulas divide by it.
LEAST_ALPHA = 1e-290


class Dirichlet(Belief):
    """From float64 evidence or alpha, shaped (samples, 1, classes), and one prior per class."""

    def __init__(self, xp: Namespace, values: Array, prior: Array, *, is_alpha: bool) -> None:
        self.xp = xp
        self.prior = prior
        # alpha is kept as two terms too, since adding the prior rounds small evidence away.
        self._values, self._offset = values, 0 * prior if is_alpha else prior
        self._is_alpha = is_alpha
        self.alpha = values + self._offset
        self.strength = xp.sum(self.alpha, axis=-1, keepdims=True)
        self.largest = xp.max(self.alpha, axis=-1, keepdims=True)
        share = self.alpha / self.largest
        underflowed = xp.log(self.alpha) - xp.log(self.largest)
        self.mean = Point(xp, xp.where(share > 1e-300, xp.log(share), underflowed))

    @lazy
    def evidence(self) -> Array:
        """alpha - prior, or NaN if that is negative."""
        if not self._is_alpha:
            return self._values
        xp = self.xp
        valid = self.alpha >= self.prior * (1 - _STORAGE_ROUNDING)
        return xp.where(valid, xp.clip(self.alpha - self.prior, 0.0, None), math.nan)

    @lazy
    def others(self) -> Array:
        """S - alpha."""
        return self.mean.complements * self.strength

    @lazy
    def log_bias(self) -> Array:
        """E log p - log mean, which is never positive."""
        return digamma_minus_log(self.xp, self.alpha) - digamma_minus_log(self.xp, self.strength)

    @lazy
    def inverse_bias(self) -> Array:
        """mean * E[1/p] - 1, or NaN where alpha <= 1 makes it diverge."""
        less_one = self._values + (self._offset - 1)
        return self.xp.where(less_one > 0, self.mean.complements / less_one, math.nan)

    def forms(self, rule: Rule) -> DirichletForms:
        assert rule.dirichlet, "the registry offers only the measures that a Dirichlet has"
        return rule.dirichlet

    @shared
    def centre(self, rule: Rule) -> Point:
        return form(self) if (form := self.forms(rule).centre) else self.mean

    def bayes(self, rule: Rule) -> Array:
        return self.forms(rule).bayes(self)

    def excess_to_mean(self, rule: Rule) -> Array:
        return self.forms(rule).excess_to_mean(self)

    def excess_from_centre(self, rule: Rule) -> Array:
        return self.forms(rule).excess_from_centre(self)

    def excess_between_draws(self, rule: Rule) -> Array | None:
        form = self.forms(rule).excess_between_draws
        return form(self) if form else None

    def prediction(self) -> Array:
        xp = self.xp
        lead = self._values + (self._offset - xp.max(self._offset))
        tied = xp.where(self.alpha == self.largest, lead, -math.inf)
        return xp.argmax(tied, axis=-1, keepdims=True)

    def tempered(self, temperature: float) -> "Dirichlet":
        return TemperedDirichlet(self, temperature)


class TemperedDirichlet(Dirichlet):
    """alpha' = S softmax(log(alpha) / T), which keeps the strength S and the prediction."""

    def __init__(self, raw: Dirichlet, temperature: float) -> None:
        self.xp, self.prior, self.strength, self._raw = raw.xp, raw.prior, raw.strength, raw
        self.mean = Point(raw.xp, raw.mean.gaps, temperature)
        self.alpha = self.xp.clip(self.strength * self.mean.probs, LEAST_ALPHA, None)
        self.largest = self.xp.max(self.alpha, axis=-1, keepdims=True)
        self._values, self._offset = self.alpha, 0 * raw.prior

    @lazy
    def evidence(self) -> Array:
        """As it was saved, since alpha' can be below the prior."""
        return self._raw.evidence

    def prediction(self) -> Array:
        return self._raw.prediction()
