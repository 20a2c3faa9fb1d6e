"""One score per sequence or image, from those of its tokens or pixels."""

import math

from uq_cli.backend import Array, namespace


def reduce(how: str, scores: Array, kept: Array) -> Array:
    """(samples, places) -> (samples,), over the places that are `kept`. NaN if none is."""
    xp = namespace(scores)
    counts = xp.sum(kept, axis=1)
    if how == "max":
        reduced = xp.max(xp.where(kept, scores, -math.inf), axis=1)
    else:
        # Divided first, since the sum of finite scores can overflow where their mean does not.
        share = xp.clip(counts, 1, None)[:, None] if how == "mean" else 1
        reduced = xp.sum(xp.where(kept, scores, 0.0) / share, axis=1)
    return xp.where(counts > 0, reduced, math.nan)
