"""The work on one chunk. It depends on no other chunk, so any thread or device can do it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from uq_cli.backend import Array, Backend, HostArray, lazy, namespace, safe_log
from uq_cli.measures import truth
from uq_cli.measures.beliefs import Belief, Given
from uq_cli.measures.beliefs.dirichlet import Dirichlet
from uq_cli.measures.beliefs.ensemble import Ensemble
from uq_cli.measures.beliefs.mixture import Mixture
from uq_cli.measures.point import Point
from uq_cli.measures.registry import Measure, cost_risks
from uq_cli.measures.rules import RULES, cost
from uq_cli.spec import MIXTURE, Header


class ChunkScores(NamedTuple):
    """The results for a chunk. Every array has one value per row."""

    prediction: Array
    scores: dict[str, Array]
    # Empty unless labels were given: the losses, and the top class's probability as `confidence`.
    # With costs `prediction` is the decision, so this also has that `top_class`.
    # With two classes it has `log_odds`.
    outcome: dict[str, Array]
    fingerprints: HostArray | None = None  # A hash per row, if the run needs a signature.

    @staticmethod
    def join(parts: list["ChunkScores"]) -> "ChunkScores":
        if len(parts) == 1:
            return parts[0]
        first, concat = parts[0], namespace(parts[0].prediction).concat
        return ChunkScores(
            concat([part.prediction for part in parts]),
            {name: concat([part.scores[name] for part in parts]) for name in first.scores},
            {name: concat([part.outcome[name] for part in parts]) for name in first.outcome},
            None if first.fingerprints is None else concat([part.fingerprints for part in parts]),
        )

    def fetch(self, backend: Backend) -> "ChunkScores":
        return ChunkScores(
            backend.fetch(self.prediction),
            {name: backend.fetch(column) for name, column in self.scores.items()},
            {name: backend.fetch(column) for name, column in self.outcome.items()},
        )


@dataclass(frozen=True)
class Job:
    """The measures to compute, by column name, and the kind of outputs to compute them from."""

    header: Header
    measures: Mapping[str, Measure]
    temperature: float
    group: int = 0  # Which of its states a detector uses.

    @lazy
    def _prepared(self) -> tuple[Mapping[str, Measure], cost.CostTable | None]:
        """The measures, with the header's costs in the rule `cost`; and the table of those.

        Plug-ins come last, since a rule may write to the arrays of a `Point`.
        """
        measures = sorted(self.measures.items(), key=lambda item: item[1].is_plugin)
        if not (costs := self.header.costs):
            return dict(measures), None
        risks = cost_risks(costs)
        found = {name: risks[m.name] if m.rule is cost.RULE else m for name, m in measures}
        return found, cost.table_of(costs)

    def only(self, names: Iterable[str]) -> "Job":
        return replace(self, measures={name: self.measures[name] for name in names})

    def run(self, backend: Backend, values: Array, *given: HostArray | None) -> ChunkScores:
        """`formulas`, from arrays on the host and back to it."""
        return self.formulas(backend, *map(backend.put, (values, *given))).fetch(backend)

    def formulas(
        self,
        backend: Backend,
        values: Array,
        labels: Array | None = None,
        features: Array | None = None,
        votes: Array | None = None,
    ) -> ChunkScores:
        """Score `values`, shaped (rows, members, classes), of any real type and on the device.

        Some measures need `features`, shaped (rows, members or 1, width). `labels` add the outcome.
        """
        # The formulas meet infinities on purpose, and compute both sides of each `where`.
        with np.errstate(all="ignore"):
            belief = self._belief(backend, values)
            belief.given = Given(backend, labels, features, self.group, votes)
            measures, table = self._prepared
            losses = {} if labels is None else _outcome(belief, labels)
            if table and losses:
                losses["top_class"] = belief.prediction().ravel()
            if losses and self.header.is_binary:
                losses["log_odds"] = _log_odds(belief, self.header.members)
            decided = table.decision(belief.mean) if table else belief.prediction()
            # Adding zero turns -0.0 into 0.0.
            scores = {name: m.compute(belief).ravel() + 0.0 for name, m in measures.items()}
            return ChunkScores(decided.ravel(), scores, losses)

    def _belief(self, backend: Backend, stored: Array) -> Belief:
        xp, kind, temperature = backend.xp, self.header.kind, self.temperature
        # Copied into C order, since memory layout sets the order of sums, and so their rounding.
        values = xp.empty(stored.shape, dtype=xp.float64, device=stored.device)
        values[...] = stored
        if not self.header.is_dirichlet:
            logits = safe_log(xp, values) if kind == "probs" else values
            return Ensemble(Point(xp, logits, temperature))
        if kind == MIXTURE:
            raw: Dirichlet = Mixture(xp, values)
        else:
            prior = backend.put(np.array(self.header.prior, dtype=np.float64))
            raw = Dirichlet(xp, values, prior, is_alpha=kind == "alpha")
        return raw if temperature == 1 else raw.tempered(temperature)


def rows_of(rows: slice | HostArray, *arrays: Array | None) -> list[Array]:
    """Those rows of each array. None stays None."""
    return [None if array is None else array[rows] for array in arrays]


def to_compute(columns: Mapping[str, Measure]) -> dict[str, Measure]:
    """The columns for a `Job`: all but the saved scores."""
    return {name: measure for name, measure in columns.items() if not measure.is_saved}


def confidence_of(header: Header) -> Measure:
    """The probability of the prediction, which with costs need not be the highest."""
    table = header.costs and cost.table_of(header.costs)

    def compute(belief: Belief) -> Array:
        mean = belief.mean
        if not table:
            return 1 / mean.total
        return mean.xp.take_along_axis(mean.weights, table.decision(mean), axis=-1) / mean.total

    return Measure("confidence", "the probability of the prediction", compute)


def _outcome(belief: Belief, labels: Array) -> dict[str, Array]:
    """Confidence, log loss and Brier score. The losses of an unlabelled sample mean nothing."""
    xp, mean = belief.xp, belief.mean
    label = xp.clip(labels, 0, None)[:, None, None]
    miss = xp.where(mean.marks(label), mean.complements, mean.probs)
    confidence, brier = 1 / mean.total, mean.sum(miss * miss)
    nll = mean.log_total - xp.take_along_axis(mean.gaps, label, axis=-1)
    found = {"confidence": confidence, "nll": nll, "brier": brier}
    if belief.given.votes is not None:
        found["nll_of_most_voted"] = nll
        found["nll"], found["brier"] = (truth.total(belief, RULES[r]) for r in ("log", "brier"))
    return {name: values.ravel() for name, values in found.items()}


def _log_odds(belief: Belief, members: int) -> Array:
    """Of class 1. Unlike its probability, they still rank the rows where that rounds to 1."""
    xp, gaps = belief.xp, belief.mean.gaps
    odds = (gaps[..., 1] - gaps[..., 0]).ravel()
    if members == 1:
        return odds
    # Equal means, such as a forest's votes, must tie although they were summed in other orders.
    return xp.where(xp.abs(odds) < 1e3, xp.round(odds * 2.0**36) / 2.0**36, odds)
