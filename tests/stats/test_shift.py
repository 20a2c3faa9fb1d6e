import numpy as np
import pytest
from scipy import stats

from uq_cli.stats import shift


@pytest.mark.parametrize("decimals", [1, 9])
def test_the_distance_is_scipys(rng, decimals):
    ours, theirs = rng.normal(size=400).round(decimals), rng.normal(0.2, size=300).round(decimals)
    reference = shift.ReferenceScores(ours, ours < 1, rng)
    distance, p = reference.test(reference.count(np.array_split(theirs, 3)))
    assert distance == pytest.approx(stats.ks_2samp(ours, theirs).statistic)
    assert p == pytest.approx(stats.kstwobign.sf(distance * np.sqrt(400 * 300 / 700)))


@pytest.mark.parametrize(
    ("scores", "right", "window", "expected"),
    [
        ([1, 2, 3, 4], 3, [0, 3, 3.5, 9], 0.5),
        ([1, 2, 2, 2, 2], 2, [1, 2, 2, 3], (1 + 2 / 4) / 4),  # A quarter of the ties count.
        ([1, 2], 0, [0, 1], 0),
    ],
)
def test_the_estimate_by_hand(rng, scores, right, window, expected):
    reference = shift.ReferenceScores(np.array(scores, float), np.arange(len(scores)) < right, rng)
    estimate = reference.estimated_accuracy(reference.count([np.array(window, float)]), rng)
    assert estimate.value == pytest.approx(expected)


def test_class_counts_differ_only_by_more_than_chance_and_a_little(rng):
    shares = rng.dirichlet(np.ones(40))
    usual = rng.multinomial(2000, shares)
    assert (
        sum(shift.counts_differ(rng.multinomial(200, shares), usual, rng) for _ in range(40)) == 0
    )
    assert shift.counts_differ(rng.multinomial(200, shares[::-1]), usual, rng)
    assert not shift.counts_differ(np.array([520_000, 480_000]), np.array([500_000] * 2), rng)


def test_em_finds_the_shares_of_a_calibrated_model(rng):
    means, shares = np.array([-1.5, 0, 1.5]), [0.7, 0.2, 0.1]
    x = rng.normal(rng.choice(means, 20_000, p=shares))
    probs = stats.norm.pdf(x[:, None], means)
    weights = shift.class_weights(probs / probs.sum(1, keepdims=True), np.full(3, 1 / 3))
    assert weights / 3 == pytest.approx(shares, abs=0.02)


@pytest.mark.parametrize(("rows", "before"), [(40, 300), (2000, 300), (300, 4000), (5000, 5000)])
@pytest.mark.parametrize("accuracy", [0.6, 0.95])
def test_a_fall_of_one_point_is_seldom_called_worse_and_one_of_forty_is(
    rng, rows, before, accuracy
):
    def share_found(fall):
        draws = rng.binomial([rows, before], [accuracy - fall, accuracy], (500, 2))
        return np.mean([shift.has_fallen(now, rows, then, before) for now, then in draws])

    assert share_found(0.01) <= 0.01
    assert share_found(0.4) >= 0.95
