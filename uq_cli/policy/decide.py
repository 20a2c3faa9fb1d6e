"""From scores to decisions and prediction sets. It needs only NumPy, and opens no file."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from uq_cli.backend import Backend, HostArray
from uq_cli.measures.compute import Job
from uq_cli.measures.point import Point
from uq_cli.measures.registry import Measure
from uq_cli.policy.fields import PolicyFields

_CHUNK = 1 << 16  # Values scored at a time, few enough to stay in the cache.


@dataclass(frozen=True)
class Decision:
    """One entry per row. Padding has the prediction -1, is not accepted, and has an empty set."""

    prediction: HostArray
    accept: HostArray
    failed: HostArray  # As `Policy.failed` gives it.
    set: HostArray | None  # Booleans, (rows, classes).


def decide(
    policy: PolicyFields,
    job: Job,
    values: HostArray,
    prediction: HostArray,
    scores: Mapping[str, HostArray],
) -> Decision:
    """`prediction` and `scores` are what `job` made of `values`, (rows, members, classes)."""
    real = prediction >= 0
    failed = policy.failed(scores, len(prediction)) * real
    accept, in_set = real & (failed == 0), None
    if sets := policy.sets:
        thresholds = np.full(len(accept), sets.threshold)
        if sets.threshold_abstained is not None:
            thresholds[~accept] = sets.threshold_abstained
        in_set = np.empty((len(accept), policy.model.classes), bool)
        for rows, per_class in class_scores(job, sets.method, values):
            in_set[rows] = per_class <= thresholds[rows, None]
        in_set[np.arange(len(in_set)), prediction] = True
        in_set[~real] = False
    return Decision(prediction, accept, failed, in_set)


def class_scores(job: Job, method: str, values: HostArray) -> Iterator[tuple[slice, HostArray]]:
    """Every class's score, for a few rows at a time. A set holds the classes that score lowest."""
    measure = Measure(method, "", lambda belief: _SET_SCORES[method](belief.mean))
    job = dataclasses.replace(job, measures={method: measure})
    step = max(1, _CHUNK // (job.header.members * job.header.classes))
    for start in range(0, len(values), step):
        rows = slice(start, start + step)
        yield rows, job.run(Backend(), values[rows]).scores[method].reshape(-1, job.header.classes)


def _lac(mean: Point) -> HostArray:
    """Least ambiguous classifier: 1 - p."""
    return np.asarray(mean.complements[:, 0])


def _aps(mean: Point) -> HostArray:
    """Adaptive prediction sets: p, plus every strictly larger probability."""
    probs = mean.probs[:, 0]
    order = np.argsort(-probs, axis=1)
    falling = np.take_along_axis(probs, order, axis=1)
    totals = np.cumsum(falling, axis=1)
    totals[:, 1:][falling[:, 1:] == falling[:, :-1]] = 0  # Ties share the total of their first.
    scores = np.empty_like(probs)
    np.put_along_axis(scores, order, np.maximum.accumulate(totals, axis=1), axis=1)
    return np.asarray(scores)


_SET_SCORES: dict[str, Callable[[Point], HostArray]] = {"lac": _lac, "aps": _aps}
