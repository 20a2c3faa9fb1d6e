import json
import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.special import softmax
from scipy.stats import kstest

import uq_cli
from uq_cli import UqWarning
from uq_cli.policy.sets import uniform_per_row

MASKED = np.array([0, -40, -np.inf, -np.inf])


def test_aps_is_the_likelier_mass_plus_a_share_of_the_class(draw):
    logits, labels = draw(199, 6, scale=2).values()
    logits = logits.round()  # So that classes tie.
    p, u = softmax(logits, axis=1), uniform_per_row(logits[:, None], 3)
    scores = np.array(
        [
            [row[row > own].sum() + share * own for own in row]
            for row, share in zip(p, u, strict=True)
        ]
    )
    policy = uq_cli.calibrate(logits, labels=labels, coverage=0.9, set_method="aps", seed=3)
    q = np.sort(scores[np.arange(199), labels])[179]
    assert policy.sets.threshold == pytest.approx(q, rel=1e-10)
    expected = (scores <= q + 1e-12) | np.eye(6, dtype=bool)[p.argmax(1)]
    assert_array_equal(policy.decide(logits).set, expected)
    assert policy.to_dict()["format"] == 3


def test_the_share_is_uniform_and_depends_on_the_seed_and_the_row_alone(rng):
    grid = np.indices((16, 16, 16)).reshape(3, -1).T[:, None].astype(float)
    shares = uniform_per_row(grid, 0)
    assert kstest(shares, "uniform").pvalue > 0.01
    for other in (uniform_per_row(grid, 1), uniform_per_row(grid, 2**70), np.roll(shares, 1)):
        assert abs(np.corrcoef(shares, other)[0, 1]) < 0.05
    padded = np.concatenate([grid, np.full((4096, 1, 1), -np.inf)], axis=2)
    negative_zeros = np.where(grid == 0, -0.0, grid)
    for same in (grid.astype(np.float16), np.asfortranarray(grid), padded, negative_zeros):
        assert_array_equal(uniform_per_row(same[::-1], 0), shares[::-1])


def test_randomised_sets_cover_as_asked_and_are_far_smaller(draw):
    policy = uq_cli.calibrate(draw(3000, 100, scale=8), coverage=0.9, set_method="aps")
    test = draw(3000, 100, scale=8)
    reached = uq_cli.apply(policy, test).reached
    assert 0.885 < reached.set_coverage < 0.97  # Adding the prediction covers more than asked.
    assert reached.set_size < 2.5


@pytest.mark.parametrize("method", ["lac", "aps"])
def test_only_old_policies_offer_a_masked_class(method):
    logits, labels = np.tile(MASKED, (40, 1)), np.arange(40) % 2
    policy = uq_cli.calibrate(logits, labels=labels, coverage=0.9, set_method=method, out="p.json")
    assert uq_cli.Policy.load("p.json").decide(MASKED).set.tolist() == [True, True, False, False]
    old = json.loads(policy.to_json()) | {"format": 1}
    old["sets"] = {k: v for k, v in old["sets"].items() if k not in ("randomised", "drops_masked")}
    assert uq_cli.apply(old, logits)["set"].all()


def test_masked_labels_count_as_misses_and_never_break_the_promise(draw):
    logits, labels = draw(99, 4).values()
    logits[np.arange(5), labels[:5]] = -np.inf
    policy = uq_cli.calibrate(logits, labels=labels, coverage=0.9, set_method="aps")
    held = policy.decide(logits).set[np.arange(99), labels]
    assert not held[:5].any()
    assert held.sum() >= 90
    with pytest.warns(UqWarning, match="probability of 0 in 5 rows"):
        policy = uq_cli.calibrate(logits, labels=labels, coverage=0.98)
    assert policy.sets.threshold == math.inf
    assert policy.decide(logits).set.all()
