"""The work on one chunk. It depends on no other chunk, so any thread or device can do it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from uq_cli.backend import Array, Backend, HostArray, namespace
from uq_cli.measures.belief import Belief
from uq_cli.measures.dirichlet import Dirichlet
from uq_cli.measures.ensemble import Ensemble
from uq_cli.measures.mixture import Mixture
from uq_cli.measures.outcome import outcome
from uq_cli.measures.registry import Measure
from uq_cli.spec import MIXTURE, Header


@dataclass(frozen=True)
class ChunkScores:
    """One value a row in every array."""

    prediction: Array
    scores: dict[str, Array]
    outcome: dict[str, Array]  # Empty unless labels were given.
    fingerprints: HostArray | None = None  # For the digest, if the run is signed.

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
    header: Header
    measures: Mapping[str, Measure]
    temperature: float = 1.0

    def run(self, backend: Backend, values: Array, labels: HostArray | None = None) -> ChunkScores:
        """Score `values`, shaped (rows, members, classes) and of any real type."""
        truth = None if labels is None else backend.put(labels)
        return self.formulas(backend, backend.put(values), truth).fetch(backend)

    def formulas(self, backend: Backend, values: Array, labels: Array | None) -> ChunkScores:
        """As `run`, from and to the back end's own arrays."""
        # The formulas meet infinities on purpose, and compute both sides of each `where`.
        with np.errstate(all="ignore"):
            belief = self._belief(backend, values)
            # Adding zero turns -0.0 into 0.0.
            scores = {name: m.compute(belief).ravel() + 0.0 for name, m in self.measures.items()}
            losses = {} if labels is None else outcome(belief, labels)
            losses = {name: column.ravel() for name, column in losses.items()}
            return ChunkScores(belief.prediction().ravel(), scores, losses)

    def _belief(self, backend: Backend, stored: Array) -> Belief:
        xp, kind = backend.xp, self.header.kind
        # The layout decides the order of sums, so it must not vary with the file's.
        values = xp.empty(stored.shape, dtype=xp.float64, device=stored.device)
        values[...] = stored
        if kind == MIXTURE:
            return Mixture(xp, values)
        if self.header.is_dirichlet:
            prior = backend.put(np.array(self.header.prior, dtype=np.float64))
            return Dirichlet(xp, values, prior, is_alpha=kind == "alpha")
        return Ensemble(xp, xp.log(values) if kind == "probs" else values, self.temperature)
