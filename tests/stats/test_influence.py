"""Influences against the spread of each metric over fresh samples, and against scikit-learn."""

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from sklearn import metrics

from uq_cli.stats.classes import ClassCounts
from uq_cli.stats.influence import influences
from uq_cli.stats.ranking import Ranking, Sorted


def found_by(scores, positive, *, selective):
    ordered = Sorted.of(scores)
    low, high = ordered.where(~positive), ordered.where(positive)
    ranking = Ranking.of(low, high)
    return ranking, dict(influences(ranking, low.rows, high.rows, len(scores), selective=selective))


def derivatives(metric, rows):
    """By each row's weight."""
    return [(metric(1 + 1e-6 * step) - metric(1 - 1e-6 * step)) / 2e-6 for step in np.eye(rows)]


def test_average_precisions_move_as_scikit_learns_do(rng):
    positive = rng.random(25) < 0.4
    scores = (rng.normal(size=25) + positive).round(1)
    found = found_by(scores, positive, selective=True)[1]
    for name, sign, wanted in ("aupr_out", 1, positive), ("aupr_in", -1, ~positive):

        def metric(weights, sign=sign, wanted=wanted):
            return metrics.average_precision_score(wanted, sign * scores, sample_weight=weights)

        assert found[name] == approx(derivatives(metric, 25), abs=1e-7)


def test_means_over_classes_move_as_scikit_learns_do(rng):
    labels, prediction = rng.integers(0, 4, (2, 25))
    counts = ClassCounts(labels, prediction, 5)
    oracles = {
        "macro_f1": lambda w: metrics.f1_score(
            labels, prediction, average="macro", sample_weight=w
        ),
        "balanced_accuracy": lambda w: metrics.balanced_accuracy_score(
            labels, prediction, sample_weight=w
        ),
    }
    for name, metric in oracles.items():
        assert counts.means()[name] == approx(metric(None))
        assert counts.influences()[name] == approx(derivatives(metric, 25), abs=1e-7)


@pytest.mark.parametrize("selective", [False, True])
@pytest.mark.slow
def test_squares_sum_to_the_variance_over_fresh_samples(rng, selective):
    values, variances = [], []
    for _ in range(300):
        positive = rng.random(1500) < 0.3 if selective else np.arange(1500) < 450
        ranking, found = found_by(
            rng.normal(size=1500) + 1.5 * positive, positive, selective=selective
        )
        every = ranking.ranking_metrics() | ranking.selective_metrics()
        values.append([every[name] for name in found])
        variances.append([np.sum(influence**2) for influence in found.values()])
    assert len(found) == (7 if selective else 4)
    assert np.sqrt(np.mean(variances, axis=0)) == approx(np.std(values, axis=0), rel=0.15)
