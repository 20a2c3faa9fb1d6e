"""Whether the rows that have labels are a fair sample of all rows."""

import math

import numpy as np

from uq_cli.backend import HostArray

_LEVEL = 0.001
_LEAST_GAP = 0.05  # Between the two distribution functions. A smaller one moves no rate by much.


def are_selective(score: HostArray, labelled: HostArray, tests: int = 1) -> bool:
    """Whether labelled and unlabelled rows differ in `score`, by Kolmogorov and Smirnov's test.

    Padding, ignored rows, OOD rows and failed replies are neither: leave them out first. The
    level is shared among `tests`.
    """
    ours, theirs = np.sort(score[labelled]), np.sort(score[~labelled])
    if not (len(ours) and len(theirs)):
        return False
    below = [np.searchsorted(each, score, "right") / len(each) for each in (ours, theirs)]
    gap, size = np.abs(below[0] - below[1]).max(), len(ours) * len(theirs) / len(score)
    return bool(gap > _LEAST_GAP and 2 * math.exp(-2 * size * gap**2) < _LEVEL / tests)
