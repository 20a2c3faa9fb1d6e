"""How good the mean prediction is."""

from collections.abc import Mapping

import numpy as np

from uq_cli.backend import HostArray

_BINS = 15


def quality(correct: HostArray, outcome: Mapping[str, HostArray]) -> dict[str, float]:
    """Those of nll, brier and ece that `outcome` allows. `correct` says which rows are right."""
    found = {}
    if "nll" in outcome:  # Divided first, so that huge losses do not overflow.
        found["nll"] = float(np.sum(outcome["nll"] / len(correct)))
        found["brier"] = float(np.mean(outcome["brier"]))
    if "confidence" in outcome:
        gaps = np.bincount(_bins(outcome["confidence"]), correct - outcome["confidence"])
        found["ece"] = float(np.abs(gaps).sum()) / len(correct)
    return found


def quality_terms(correct: HostArray, outcome: Mapping[str, HostArray]) -> dict[str, HostArray]:
    """For each metric of `quality`, the values per row whose mean it is."""
    found = {name: outcome[name] for name in ("nll", "brier") if name in outcome}
    if "confidence" in outcome:
        bins, gaps = _bins(outcome["confidence"]), correct - outcome["confidence"]
        found["ece"] = gaps * np.sign(np.bincount(bins, gaps))[bins]
    return found


def reliability(confidence: HostArray, correct: HostArray) -> tuple[HostArray, ...]:
    """The rows, mean confidence and accuracy of each of ECE's bins that has any rows."""
    bins = _bins(confidence)
    rows = np.bincount(bins)
    means = (
        np.bincount(bins, values)[rows > 0] / rows[rows > 0] for values in (confidence, correct)
    )
    return rows[rows > 0], *means


def _bins(confidence: HostArray) -> HostArray:
    # A confidence on an edge, such as a forest's 0.6, can come out of the softmax one ulp short.
    return np.asarray(np.minimum(np.floor(_BINS * confidence + 1e-13), _BINS - 1), dtype=np.intp)
