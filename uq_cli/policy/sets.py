"""The score of every class in every row. A prediction set holds the classes that score lowest."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from uq_cli.backend import Backend, HostArray
from uq_cli.digest import fingerprints
from uq_cli.measures.beliefs import Belief
from uq_cli.measures.compute import Job
from uq_cli.measures.registry import Measure
from uq_cli.policy.fields import PolicyFields

_CHUNK = 1 << 16  # Values scored at a time, few enough to stay in the cache.


@dataclass(frozen=True)
class SetScore:
    method: str
    seed: int | None  # None unless it is randomised.
    drops_masked: bool  # A class of probability 0 scores NaN, which passes no threshold.

    @staticmethod
    def of(policy: PolicyFields) -> "SetScore | None":
        if not (sets := policy.sets):
            return None
        seed = policy.calibration.seed if sets.randomised else None
        return SetScore(sets.method, seed, sets.drops_masked)

    def measure(self, values: HostArray) -> Measure:
        """A measure for a job on exactly these values. It gives one score per class of each row."""
        return Measure(self.method, "", partial(self._compute, values))

    def _compute(self, values: HostArray, belief: Belief) -> HostArray:
        mean = belief.mean
        if self.method == "lac":
            scores = mean.complements[:, 0]
        else:
            share = 1.0 if self.seed is None else uniform_per_row(values, self.seed)[:, None]
            scores = _likelier_mass(mean.probs[:, 0]) + share * mean.probs[:, 0]
        if self.drops_masked and mean.has_zeros:
            scores = np.where(mean.gaps[:, 0] == -np.inf, np.nan, scores)
        return np.asarray(scores)


def per_class(
    job: Job, values: HostArray, measure_of: Callable[[HostArray], Measure]
) -> Iterator[tuple[slice, HostArray]]:
    """A measure with a value per class, for a few rows at a time. `job` says what `values` are."""
    header = job.header
    step = max(1, _CHUNK // (header.members * header.classes))
    for start in range(0, len(values), step):
        rows = slice(start, start + step)
        piece = Job(header, {"": measure_of(values[rows])}, job.temperature)
        yield rows, piece.run(Backend(), values[rows]).scores[""].reshape(-1, header.classes)


def _likelier_mass(probs: HostArray) -> HostArray:
    """For each class, the sum of the probabilities that are strictly larger than its own."""
    order = np.argsort(-probs, axis=1)
    falling = np.take_along_axis(probs, order, axis=1)
    totals = np.zeros_like(probs)
    np.cumsum(falling[:, :-1], axis=1, out=totals[:, 1:])
    totals[:, 1:][falling[:, 1:] == falling[:, :-1]] = 0  # Ties share the total of their first.
    mass = np.empty_like(probs)
    np.put_along_axis(mass, order, np.maximum.accumulate(totals, axis=1), axis=1)
    return mass


def uniform_per_row(values: HostArray, seed: int) -> HostArray:
    """A number in [0, 1) from the seed and each row's outputs. Stored policies depend on it."""
    # Masked classes count as 0, so that padding a row with more of them changes nothing.
    single = np.where(values == -np.inf, 0, values).astype(np.float32) + np.float32(0)
    key = int.from_bytes(hashlib.sha256(str(seed).encode()).digest()[:8], "little")
    bits = fingerprints(single) + np.uint64(key)
    # SplitMix64's last step, since a fingerprint is linear in the row.
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> shift)) * np.uint64(factor)
    return np.asarray(((bits ^ (bits >> 31)) >> 11) * 2.0**-53)
