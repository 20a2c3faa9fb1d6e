"""Doubts that the members of an ensemble are different models, on the same rows."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.store.verify import chance
from uq_cli.store.verify.sample import LEAST_ROWS, Sample
from uq_cli.text import count

_MEMBERS_TRIED = 16
_ROWS_FIRST = 256  # Enough to clear most ensembles.
_CORRELATION = 0.8  # Of sound members' probabilities.
_LEAST_LOG = -690  # For a masked class.


def identical(sample: Sample) -> str | None:
    if sample.header.members == 1:
        return None
    files = sample.files
    first, tried = files[0][:, :1], f"in the {count(len(sample), 'row')} tried"
    if all((values[:1] == first[:1]).all() and (values == first).all() for values in files):
        return (
            f"{sample.name}: the members are identical {tried}, so Excess risk is zero. Check that "
            "each has its own weights, or that dropout was on."
        )
    seen: dict[bytes, str] = {}
    for name, values in zip(sample.file_names, files, strict=True) if files[1:] else ():
        if (key := values.tobytes()) in seen:
            return (
                f"{seen[key]} and {name} are identical {tried}, which lowers Excess risk. "
                "Give each member once."
            )
        seen[key] = name
    return None


def shuffled(sample: Sample, *, is_model: bool = False) -> str | None:
    """`is_model` says that these are known to be a real ensemble's outputs."""
    if sample.header.members == 1 or len(sample) < LEAST_ROWS // 2:
        return None
    starts = [0, *itertools.accumulate(values.shape[1] for values in sample.files[:-1])]
    tried, votes = _votes(sample, starts)
    agree = chance.clearly_agree(votes[0], votes[1:])
    apart = [member for member, fits in zip(tried[1:], agree, strict=True) if not fits]
    if apart and not (is_model or _neighbours_agree(votes) or _is_model(sample)):
        apart = [member for member in apart if member in starts]
    for member in apart:
        ours, theirs = sample.probabilities[:, 0], sample.probabilities[:, member]
        if chance.are_unrelated(ours, theirs, _CORRELATION):
            pair = f"{sample.name}: members 0 and {member}"
            if member in starts:
                pair = f"{sample.file_names[0]} and {sample.file_names[starts.index(member)]}"
            ours, theirs = votes[0], votes[tried.index(member)]
            return (
                f"{pair} predict the same class for {np.mean(ours == theirs):.0%} of rows, and "
                f"chance gives {chance.by_chance(ours, theirs):.0%}. Check that their row order "
                "is the same."
            )
    return None


def _votes(sample: Sample, also: Sequence[int] = ()) -> tuple[list[int], HostArray]:
    """Some members, and their predictions for some rows."""
    members = range(sample.header.members)
    tried = sorted({*members[:_MEMBERS_TRIED], members[-1], *also})
    values = sample.members[:: max(1, len(sample) // _ROWS_FIRST)].swapaxes(0, 1)
    return tried, values[tried].argmax(axis=-1)


def some_agree(sample: Sample) -> bool:
    return sample.header.members > 1 and _neighbours_agree(_votes(sample)[1])


def _neighbours_agree(votes: HostArray) -> bool:
    """Whether some member agrees with the next one."""
    return bool(chance.clearly_agree(votes[:-1], votes[1:]).any())


def _is_model(sample: Sample) -> bool:
    """Random numbers, as in a unit test or a benchmark, have no row order to get wrong."""
    if sample.labels is not None and (known := sample.labels >= 0).any():
        labels, votes = sample.labels[known], sample.members[known].argmax(axis=-1).T
        gains = [np.mean(vote == labels) - chance.by_chance(vote, labels) for vote in votes]
        if min(gains) < max(gains) / 3 and chance.clearly_agree(votes[np.argmax(gains)], labels):
            return True  # One member predicts the labels, and another does not.
    # A classifier lifts one class above the rest, which skews its logits.
    if sample.header.kind in ("logits", "log_probs"):
        logs = sample.members[:, 0].astype(np.float64)
    else:
        logs = np.log(sample.probabilities[:, 0])
    if not logs.min() - logs.max() > _LEAST_LOG:
        logs = np.maximum(logs - logs.max(axis=-1, keepdims=True), _LEAST_LOG)
    logs -= logs @ np.full((logs.shape[1], 1), 1 / logs.shape[1])  # Quicker than `mean`.
    squares, cubes = np.vdot(logs, logs) / logs.size, np.vdot(logs * logs, logs) / logs.size
    return bool(cubes / squares**1.5 > 5 * math.sqrt(6 / logs.size))
