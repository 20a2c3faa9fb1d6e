"""A belief is a distribution over probability vectors. A rule scores the vectors."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from uq_cli.backend import Array, Backend, Namespace, shared
from uq_cli.measures.point import Point

if TYPE_CHECKING:
    from uq_cli.measures.beliefs.ensemble import Ensemble


@dataclass(frozen=True, eq=False)
class DirichletForms:
    """A rule's expectations under a `Dirichlet` or a `Mixture`. `Belief` says what each one is."""

    bayes: Callable[[Any], Array]
    excess_to_mean: Callable[[Any], Array]
    excess_from_centre: Callable[[Any], Array]
    centre: Callable[[Any], Point] | None = None
    excess_between_draws: Callable[[Any], Array] | None = None
    cost: float = 1.0  # Time per value, relative to a closed form.


@dataclass(frozen=True, eq=False)
class Rule:
    """A scoring rule. A file in `rules/` that defines `RULE` adds one."""

    name: str
    summary: str
    bayes: Callable[[Point], Array]
    divergence: Callable[[Point, Point], Array]
    # Without these, a Dirichlet or a mixture has only the risks of its mean.
    dirichlet: DirichletForms | None = None
    mixture: DirichletForms | None = None
    # An ensemble's central prediction. None if it is the mean, or if the rule has none.
    centre: Callable[["Ensemble"], Point] | None = None
    # D(p, q) = D(q, p), which makes the mean the central prediction.
    symmetric: bool = False
    # <p, loss(q)>, for a rule whose Bayes + Excess can come to -inf + inf.
    total: Callable[[Point, Point], Array] | None = None

    @property
    def indices(self) -> tuple[int, ...]:
        return (1, 2, 3) if self.centre or self.symmetric else (1, 2)


class Given(NamedTuple):
    """What a measure may need to know of a chunk, besides its outputs."""

    backend: Backend
    labels: Array | None = None
    features: Array | None = None  # (rows, members or 1, width)
    group: int = 0
    votes: Array | None = None  # (rows, classes), where the labels are votes.


class Terms(ABC):
    """The few risks of a chunk of samples from which `grid` builds all the others."""

    xp: Namespace

    @abstractmethod
    def bayes_risk(self, rule: Rule, i: int) -> Array: ...

    @abstractmethod
    def excess_risk(self, rule: Rule, i: int, j: int) -> Array:
        """Defined for ij = 12, 22, 23, 31, 32 and 33, and for 21 if the rule has no centre."""

    def excess_between_draws(self, rule: Rule) -> Array | None:
        """E D(p, p') in closed form, if there is one. A sum of two risks would break its ties."""
        return None

    def total_risk(self, rule: Rule, i: int, j: int) -> Array | None:
        """The Total risk computed directly, for a rule whose Bayes + Excess can be NaN."""
        return None


class Belief(Terms):
    """Points are shaped (samples, 1, classes) and risks (samples, 1, 1)."""

    mean: Point
    given: Given

    @shared
    def bayes_risk(self, rule: Rule, i: int) -> Array:
        risk = self.bayes(rule) if i == 1 else rule.bayes(self._point(rule, i))
        return risk if i == 2 else self.where_agreed(self.bayes_risk(rule, 2), risk)

    def excess_risk(self, rule: Rule, i: int, j: int) -> Array:
        xp = self.xp
        if i == j:
            risk = xp.zeros_like(self.mean.peak)
        elif 1 in (i, j):
            risk = self.excess_to_mean(rule) if i == 1 else self.excess_from_centre(rule)
        else:
            risk = rule.divergence(self._point(rule, i), self._point(rule, j))
        if 3 in (i, j):
            risk = xp.where(xp.isfinite(self.centre(rule).peak), risk, math.nan)
        # A divergence is below zero only by rounding.
        return self.where_agreed(0.0, xp.where(risk <= 0, 0.0, risk))

    def total_risk(self, rule: Rule, i: int, j: int) -> Array | None:
        truth = self._point(rule, i)
        if j == 1 or rule.total is None:
            return self.total(rule, truth)
        return rule.total(truth, self._point(rule, j))

    def _point(self, rule: Rule, index: int) -> Point:
        return self.mean if index == 2 else self.centre(rule)

    @abstractmethod
    def centre(self, rule: Rule) -> Point:
        """argmin_z E D(z, p); NaN if that is infinite for all z; the mean if the rule has none."""

    @abstractmethod
    def bayes(self, rule: Rule) -> Array:
        """E Bayes(p)."""

    @abstractmethod
    def excess_to_mean(self, rule: Rule) -> Array:
        """E D(p, mean)."""

    @abstractmethod
    def excess_from_centre(self, rule: Rule) -> Array:
        """E D(centre, p)."""

    def total(self, rule: Rule, truth: Point) -> Array | None:
        """E Total(truth, p), for a rule whose Bayes + Excess can be NaN."""
        return None

    def where_agreed(self, agreed: Array, otherwise: Array) -> Array:
        """`agreed` for the samples on which all members agree, and `otherwise` for the rest."""
        return otherwise

    def prediction(self) -> Array:
        return self.mean.top
