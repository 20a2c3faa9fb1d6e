"""The thresholds, against published vectors and exact arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest

from uq_cli.policy.goals import Goals
from uq_cli.policy.parts import least_rows, split_rows
from uq_cli.stats.thresholds import (
    RiskTests,
    binomial_cdf,
    conformal_rank,
    conformal_rows,
    conformal_threshold,
    risk_rows,
)


def exact_cdf(hits, trials, chance):
    p = Fraction(str(chance))
    return sum(math.comb(trials, k) * p**k * (1 - p) ** (trials - k) for k in range(hits + 1))


def learn_then_test(grid, scores, wrong, alpha, delta):
    level, best = 0, None
    for j, threshold in enumerate(grid, 1):
        accepted = [miss for score, miss in zip(scores, wrong, strict=True) if score <= threshold]
        level += sum(Fraction(str(delta)) / 5 for i in range(1, 6) if -(-i * len(grid) // 5) == j)
        if level and exact_cdf(sum(accepted), len(accepted), alpha) <= level:
            best = j - 1
        else:
            level = 0
    return best


def test_the_level_is_carried_forward(rng):
    scores = rng.permutation(np.arange(1.0, 1001))
    wrong = (scores % 50 == 0) | ((scores > 700) & (scores % 2 == 0))
    tests = RiskTests(np.append(np.arange(40.0, 961, 40), np.inf), scores, wrong)
    best = tests.certify(0.05, 0.05)
    assert (tests.grid[best], tests.accepted[best], tests.wrong[best]) == (720, 720, 24)
    assert binomial_cdf(24, 720, 0.05) == pytest.approx(0.0199658667, abs=1e-9)


def test_risk_tests_follow_the_definition_with_ties_and_odd_scores(rng):
    found = set()
    for _ in range(60):
        scores = rng.choice([-np.inf, *range(12), np.inf, np.nan], rng.integers(1, 150))
        wrong = rng.random(len(scores)) < np.nan_to_num(scores, posinf=12).clip(0) / 25
        grid = np.append(np.unique(rng.integers(0, 12, rng.integers(0, 12))), np.inf)
        best = RiskTests(grid, scores, wrong).certify(0.25, 0.1)
        assert best == learn_then_test(grid, scores, wrong.tolist(), 0.25, 0.1)
        found.add(best)
    assert None in found
    assert len(found) > 4


@pytest.mark.parametrize(
    ("rows", "on_average", "with_confidence"), [(19, 19, 20), (100, 96, 99), (1000, 951, 962)]
)
def test_ranks_that_accept_95_percent(rows, on_average, with_confidence):
    assert conformal_rank(rows, 0.95) == on_average
    assert conformal_rank(rows, 0.95, 0.05) == with_confidence


def test_ranks_are_taken_in_exact_fractions():
    assert conformal_rank(99, 0.55) == 55


@pytest.mark.parametrize(("level", "delta"), [(0.9, 0.05), (0.55, 0.3), (0.8, 1e-9)])
def test_confident_ranks_are_the_smallest(level, delta):
    for rows in (1, 7, 40, 120):
        enough = (k for k in range(1, rows + 2) if 1 - exact_cdf(k - 1, rows, level) <= delta)
        assert conformal_rank(rows, level, delta) == next(enough)


@pytest.mark.parametrize(("delta", "least"), [(None, 19), (0.05, 59)])
def test_the_fewest_rows_for_a_threshold(delta, least):
    assert conformal_rows(0.95, delta) == least
    assert conformal_threshold(np.arange(least), 0.95, delta) == least - 1
    assert conformal_threshold(np.arange(least - 1), 0.95, delta) == math.inf


def test_the_fewest_rows_for_a_risk_include_the_grid():
    assert risk_rows(0.05, 0.05) == 90 + 4


def test_no_row_serves_two_parts(rng):
    goals = Goals(max_risk=0.05, accept_id=0.95, coverage=0.9, fit_temperature=True)
    least = least_rows(goals)
    for rows in (sum(least.values()), 143, 5000):
        parts = split_rows(goals, rows, rng)
        assert sorted(np.concatenate(list(parts.values()))) == list(range(rows))
        assert all(len(parts[part]) >= least[part] for part in least)
