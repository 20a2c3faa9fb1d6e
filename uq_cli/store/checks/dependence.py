"""Whether members saw the same rows, where they need not agree on any of them."""

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.store.checks.sample import Sample

_ROWS = 1024
_MEMBERS = 8
_CLEAR = 6  # Standard errors. So many, since with few classes the statistic has a long tail.


def members_depend(sample: Sample) -> bool:
    """Whether rows that are alike for the first member are alike for each of the others.

    On OOD data a sound ensemble may agree no more than by chance. Only shuffling breaks this, too.
    """
    rows, members = slice(None, None, -(-len(sample) // _ROWS)), range(1, sample.header.members)
    first = _likeness(sample, rows, 0)
    for member in {*members[:_MEMBERS], *members[-1:]}:
        other = _likeness(sample, rows, member)
        noise = np.sqrt(2 * np.vdot(first, first) * np.vdot(other, other)) / len(first)
        if not np.vdot(first, other) > _CLEAR * noise:
            return False
    return True


def _likeness(sample: Sample, rows: slice, member: int) -> HostArray:
    """How alike each pair of rows is, less the mean. Ranks keep a few rows from deciding it."""
    from scipy.stats import rankdata

    values = np.hstack([sample.members[rows, member], sample.probabilities[rows, member]])
    ranks = rankdata(values, axis=0)
    ranks -= ranks.mean(axis=0)
    pairs = ranks @ ranks.T
    pairs += np.trace(pairs) / (len(pairs) * (len(pairs) - 1))
    np.fill_diagonal(pairs, 0)
    return np.asarray(pairs)
