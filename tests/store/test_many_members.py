import tracemalloc

import numpy as np
import pytest
from scipy.special import softmax

import uq_cli


@pytest.mark.slow
def test_checking_members_takes_no_memory_per_pair_of_them(rng):
    logits = rng.normal(0, 3, (256, 3)) + rng.normal(0, 0.5, (500, 256, 3))
    np.savez("members.npz", **{f"seed_{m}": member for m, member in enumerate(logits)})
    tracemalloc.start()
    try:
        scores = uq_cli.score("members.npz", key="seed_*", kind="logits", threads=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.array_equal(scores["prediction"], softmax(logits, -1).mean(0).argmax(1))
    assert peak < 500 * 500 * 256  # One byte per row of each pair.
