import numpy as np
import pytest
from scipy import stats

from uq_cli.stats import shift


def alarm_by_definition(mistakes, risk):
    bets = [min(b / (1 - risk), 0.5 / risk) for b in (0.25, 0.5, 1, 2, 4, 8)]
    wealth = [0.0] * len(bets)
    for t, x in enumerate(mistakes, 1):
        stake = 101 / ((t + 100) * (t + 101))
        wealth = [(a + stake) * (1 + b * (x - risk)) for a, b in zip(wealth, bets, strict=True)]
        if np.mean(wealth) + 101 / (t + 101) >= 20:
            return t - 1
    return None


@pytest.mark.parametrize("risk", [0.02, 0.2])
@pytest.mark.parametrize("factor", [0.5, 1.5, 4])
def test_the_alarm_follows_its_definition(monkeypatch, rng, risk, factor):
    monkeypatch.setattr(shift, "_BET_ROWS", 37)
    mistakes = rng.random(1500) < np.repeat([risk, factor * risk], [300, 1200])
    assert shift.first_alarm(mistakes, risk) == alarm_by_definition(mistakes, risk)


def test_four_mistakes_after_a_hundred_right_rows_raise_the_alarm():
    assert shift.first_alarm(np.arange(200) >= 100, 0.02) == 103
    assert shift.first_alarm(np.zeros(0, bool), 0.02) is None


@pytest.mark.slow
def test_the_alarm_is_seldom_false_however_long_one_looks(rng):
    raised = [shift.first_alarm(rng.random(10_000) < 0.02, 0.02) for _ in range(1000)]
    print(f"false alarms: {sum(row is not None for row in raised)} of 1000")
    assert sum(row is not None for row in raised) <= 50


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
