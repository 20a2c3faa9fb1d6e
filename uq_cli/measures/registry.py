"""Every measure by name: what it is, what it needs, and how to compute it."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, Literal

from uq_cli.backend import Array, HostArray, lazy
from uq_cli.measures import grid, scores, truth
from uq_cli.measures.beliefs import Rule
from uq_cli.measures.detectors import DETECTORS
from uq_cli.measures.detectors.detector import Fitted
from uq_cli.measures.rules import RULES, cost
from uq_cli.spec import MIXTURE, SAVED, Costs, Header
from uq_cli.text import canonical

Needs = Literal["any", "logits", "members", "dirichlet", "labels", "votes", "reference", "saved"]


@dataclass(frozen=True)
class Measure:
    name: str
    summary: str
    compute: Callable[[Any], Array]  # Takes the kind of belief that `needs` implies.
    needs: Needs = "any"
    rule: Rule | None = None
    undefined: str = "the value is undefined"  # Why a score can be NaN.
    of_mean: bool = False  # A risk that needs only the belief's mean.
    pair: tuple[int, int] | None = None  # The indices i and j, if this is an Excess risk.
    is_plugin: bool = False
    inputs: tuple[str, ...] = ()  # What a plug-in function's parameters name.

    @lazy
    def uses_label(self) -> bool:
        """Such a measure finds wrong labels. It knows the answer, so it must not judge a model."""
        return self.needs in ("labels", "votes")

    @lazy
    def is_saved(self) -> bool:
        """Whether its values are read from beside the outputs. A `Job` cannot compute it."""
        return self.needs == "saved"

    @property
    def saved_name(self) -> str:
        """Which saved score it reads: NAME, for `scores/NAME`."""
        return self.name.removeprefix(SAVED)

    @lazy
    def fitted(self) -> Fitted | None:
        """A detector's state. That of one in `MEASURES` is still empty."""
        return self.compute if isinstance(self.compute, Fitted) else None

    @lazy
    def is_plain(self) -> bool:
        """Whether it is a built-in formula of the outputs alone, and so can be compiled."""
        return not (self.uses_label or self.fitted or self.is_plugin or self.is_saved)

    @lazy
    def needs_raw_logits(self) -> bool:
        """Whether it changes if a row's logits are shifted, as log_softmax shifts them."""
        names = ("energy_of_mean", "mean_energy", "max_logit", "vim")
        return self.name in names or "logits" in self.inputs

    @lazy
    def uses_features(self) -> bool:
        return "features" in self.inputs or bool(self.fitted and self.fitted.width)

    @property
    def aliases(self) -> list[str]:
        return [alias for alias, name in ALIASES.items() if name == self.name]

    def is_constant(self, header: Header) -> bool:
        """Whether every sample of such outputs scores alike, so that the measure ranks nothing."""
        if self.compute is scores.pnorm_logit:
            return header.classes == 2
        if self.rule is None or self.pair is None:
            return False
        if header.members == 1 and not header.is_dirichlet:
            return True
        i, j = self.pair
        return 1 not in self.pair and (i == j or self.rule.symmetric)

    def obstacle(self, header: Header) -> str | None:
        """Why outputs like these do not have this measure, or None if they do."""
        if "logits" in (self.needs, *self.inputs) and header.kind != "logits":
            return f"needs raw logits, but this holds {header.kind}"
        if (self.needs == "dirichlet" or "alpha" in self.inputs) and not header.prior:
            return f"needs evidence or alpha, but this holds {header.kind}"
        if self.rule is cost.RULE and not header.costs:
            return "needs --costs or --threshold"
        if self.rule and header.is_dirichlet and not self.of_mean:
            if header.kind == MIXTURE and not self.rule.mixture:
                return "has no closed form for a mixture"
            if header.kind != MIXTURE and not self.rule.dirichlet:
                return "has no closed form for a Dirichlet"
        if self.fitted and not self.fitted.states:
            return "must be fitted on other rows: add --reference SET, usually the training set"
        if self.needs == "members" and header.members < 2:
            return "needs an ensemble of two or more members, but this holds one model"
        return None


ALIASES = {
    "entropy": "log_bayes_2",
    "expected_entropy": "log_bayes_1",
    "mutual_information": "log_excess_12",
    "bald": "log_excess_12",
    "epkl": "log_excess_11",
    "rmi": "log_excess_21",
    "variance": "brier_excess_12",
    "msp": "zero_one_bayes_2",
    "expected_cost": "cost_bayes_2",
    "energy": "energy_of_mean",
    "mi": "log_excess_12",
    "mls": "max_logit",
}

_STAND_INS = {1: "draw", 2: "mean", 3: "centre"}
_TRUE_RISKS = {
    truth.bayes: "aleatoric: the truth",
    truth.excess: "epistemic: the truth vs mean",
    truth.total: "total: the truth vs mean",
}


def risks_of(rule: Rule) -> Iterator[Measure]:
    risk = partial(Measure, rule=rule, undefined="there is no central prediction")
    index = {1: 1, 2: 2, 3: 2 if rule.symmetric else 3}
    for i in rule.indices:
        compute = partial(grid.bayes, rule=rule, i=index[i])
        yield risk(f"{rule.name}_bayes_{i}", f"aleatoric: {_STAND_INS[i]}", compute, of_mean=i == 2)
    for i, j in itertools.product(rule.indices, repeat=2):
        summary = f"epistemic: {_STAND_INS[i]} vs {_STAND_INS[j]}"
        compute = partial(grid.excess, rule=rule, i=index[i], j=index[j])
        yield risk(f"{rule.name}_excess_{i}{j}", summary, compute, of_mean=i == j == 2, pair=(i, j))
    for i, j in itertools.product(rule.indices, repeat=2):
        summary = f"total: {_STAND_INS[i]} vs {_STAND_INS[j]}"
        compute = partial(grid.total, rule=rule, i=index[i], j=index[j])
        yield risk(f"{rule.name}_total_{i}{j}", summary, compute, of_mean=i != 3 and j == 2)
    risk = partial(
        Measure, needs="votes", rule=rule, undefined="the row has no label", of_mean=True
    )
    for part, summary in _TRUE_RISKS.items():
        yield risk(f"{rule.name}_true_{part.__name__}", summary, partial(part, rule=rule))


def _named(compute: Callable[[Any], Array], summary: str, needs: Needs, nan: str = "") -> Measure:
    return Measure(compute.__name__, summary, compute, needs, undefined=nan or Measure.undefined)


_LOW_ALPHA = "alpha is below the prior (set it with --prior)"
_MASKED = "a class is masked"
_OTHERS = [
    _named(scores.energy_of_mean, "energy of the mean logits", "logits"),
    _named(scores.mean_energy, "mean of the members' energies", "logits"),
    _named(scores.max_logit, "minus the largest mean logit", "logits"),
    _named(scores.margin, "1 - the top class's lead over the next", "any"),
    _named(scores.gen, "generalised entropy, top 100 classes", "any"),
    _named(scores.variation_ratio, "share of members outvoted", "members"),
    _named(scores.vacuity, "the prior's share of alpha", "dirichlet"),
    _named(scores.dissonance, "conflict between evidence for classes", "dirichlet", _LOW_ALPHA),
    _named(scores.differential_entropy, "entropy of the Dirichlet density", "dirichlet"),
    _named(scores.pnorm_logit, "minus the top centred logit, over their norm", "logits", _MASKED),
    _named(scores.label_doubt, "1 - the label's probability", "labels", "the row has no label"),
    *(Measure(name, d.summary, Fitted(d), "reference") for name, d in DETECTORS.items()),
]

MEASURES = {m.name: m for m in [*(m for rule in RULES.values() for m in risks_of(rule)), *_OTHERS]}


@lru_cache(maxsize=16)
def cost_risks(costs: Costs) -> dict[str, Measure]:
    """The risks of the rule `cost` for these costs. Those in `MEASURES` only stand for them."""
    return {measure.name: measure for measure in risks_of(cost.table_of(costs).rule)}


def find_measure(name: str) -> Measure | None:
    """The measure of uq that has this name or alias, however it is spelt."""
    return MEASURES.get(ALIASES.get(canonical(name), canonical(name)))


def saved_score(name: str) -> Measure:
    """The measure that reads the score saved as `scores/NAME`."""
    undefined = "the saved score is NaN"
    return Measure(SAVED + name, "a saved score", _not_computed, "saved", undefined=undefined)


def _not_computed(belief: object) -> Array:
    raise AssertionError("a saved score is read, not computed")


def restored(name: str, arrays: Mapping[str, HostArray]) -> Measure:
    """The detector of that name, with the state that `Fitted.arrays` gave."""
    return replace(MEASURES[name], compute=Fitted.restore(DETECTORS[name], arrays))
