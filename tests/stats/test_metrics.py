import itertools
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pytest import approx  # noqa: PT013
from scipy.special import softmax
from sklearn import metrics

import uq_cli
from uq_cli.stats.ranking import Ranking, Sorted

A = np.array([1, 2, 2, 4, 5, 5, 7.0]), np.array([2, 5, 7, 8, 9.0])
B = np.array([3, 1, 4, 4, 2, 6, 5.0]), np.array([4, 3, 6, 2, 7.0])


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr("uq_cli.stats.ranking._BLOCK", 2)


def rank(negatives, positives):
    return Ranking.of(Sorted.of(negatives), Sorted.of(positives))


def test_ranking_vectors(rng):
    ranking = rank(*map(rng.permutation, A))
    assert ranking.ranking_metrics() | ranking.selective_metrics() == approx(
        {
            "auroc": 0.7857142857,
            "aupr_out": 0.7551948052,
            "aupr_in": 0.7857142857,
            "fpr95": 0.6,
            "fpr95_openood": 0.8571428571,
            "aurc": 0.2422739298,
            "eaurc": 0.1233134921,
            "augrc": 0.1388888889,
        },
        abs=1e-9,
    )
    assert ranking.fpr(Fraction(4, 5)) == approx(0.4, abs=1e-9)
    assert ranking.fpr_openood(Fraction(4, 5)) == approx(0.4285714286, abs=1e-9)
    assert rank(*B).auroc() == approx(0.6142857143, abs=1e-9)


@pytest.mark.parametrize("odd", [[], [np.inf, -np.inf, 0.0, -0.0, 5e-324], [np.nan, -np.nan]])
@pytest.mark.parametrize("spread", [0, 1e-15, 1e-12, 1, 1e300])
def test_sorting_keeps_the_last_bits(rng, odd, spread):
    scores = rng.choice([-3.0, 1.0], 3000) + spread * rng.normal(size=3000)
    scores = rng.permutation(np.append(scores, odd * 3))
    found = Sorted.of(scores)
    assert_array_equal(found.scores, np.sort(scores))
    assert_array_equal(scores[found.rows], found.scores)
    assert_array_equal(np.sort(found.rows), np.arange(len(scores)))


@pytest.mark.parametrize("levels", [1, 2, 7, 10**9])
@pytest.mark.parametrize("sizes", [(1, 1), (100, 20), (33, 260)])
def test_agrees_with_scikit_learn(levels, sizes):
    rng = np.random.default_rng([levels, *sizes])
    y = np.repeat([0, 1], sizes)
    scores = np.floor(levels * rng.beta(1 + y, 2 - y))

    def fpr_at_95(truth, values):
        fpr, tpr, _ = metrics.roc_curve(truth, values, drop_intermediate=False)
        return fpr[np.argmax(tpr >= 0.95)]

    # The extremes become infinite, which scikit-learn refuses but which changes no rank.
    ours = np.select([scores == scores.max(), scores == scores.min()], [np.inf, -np.inf], scores)
    assert rank(ours[y == 0], ours[y == 1]).ranking_metrics() == approx(
        {
            "auroc": metrics.roc_auc_score(y, scores),
            "aupr_out": metrics.average_precision_score(y, scores),
            "aupr_in": metrics.average_precision_score(1 - y, -scores),
            "fpr95": fpr_at_95(1 - y, -scores),
            "fpr95_openood": fpr_at_95(y, scores),
        },
        abs=1e-13,
    )


@pytest.mark.parametrize("seed", range(8))
def test_selective_metrics_average_over_tie_orders(seed):
    rng = np.random.default_rng(seed)
    scores, wrong = rng.integers(0, 3, 6), rng.random(6) < seed / 7
    orders = [
        list(o) for o in itertools.permutations(range(6)) if (np.diff(scores[list(o)]) >= 0).all()
    ]
    kept, curve = np.arange(1, 7), np.mean([np.cumsum(wrong[order]) for order in orders], axis=0)
    assert rank(scores[~wrong], scores[wrong]).selective_metrics() == approx(
        {
            "aurc": np.mean(curve / kept),
            "eaurc": np.mean((curve - np.cumsum(np.sort(wrong))) / kept),
            "augrc": np.trapezoid(np.append(0, curve) / 6, dx=1 / 6),
        },
        abs=1e-14,
    )


def quality(outputs, labels, **options):
    return uq_cli.evaluate(outputs, labels=labels, **options).to_dict()["id"]


def test_quality_vectors():
    logits = [
        [[2, 0, 0], [1, 1, 0], [0, 3, 1], [0, 0, 2]],
        [[2, 1, 0], [1, 1, 0], [2, 1, 0], [-1, 0, 1]],
    ]
    assert uq_cli.score(logits)["prediction"].tolist() == [0, 0, 1, 2]
    found = quality(logits, [0, 1, 1, 1])
    expected = {"accuracy": 0.5, "nll": 0.8824536673, "brier": 0.5528493998, "ece": 0.3325710484}
    assert {name: found[name] for name in expected} == approx(expected, abs=1e-9)


def test_ece_bin_edges():
    probs = [[0.6, 0.4], [0.65, 0.35], [0.95, 0.05], [1, 0]]
    found = quality(probs, [0, 1, 0, 1], kind="probs", measure="msp")
    assert found["ece"] == approx(0.3, abs=1e-9)
    assert found["nll"] == "inf"


@pytest.mark.parametrize("edge", range(6, 15))
def test_a_confidence_on_an_edge_is_in_the_upper_bin(edge):
    top = np.array([edge / 15, edge / 15 + 0.01])
    probs = np.stack([top, (1 - top) * 0.55, (1 - top) * 0.45], axis=1)
    assert quality(probs, [0, 1], kind="probs")["ece"] == approx(abs(1 - top.sum()) / 2)


def test_losses_agree_with_scikit_learn(rng):
    logits, labels = rng.normal(0, 2, (3, 200, 4)), rng.integers(0, 4, 200)
    probs = softmax(logits / 1.7, axis=-1).mean(axis=0)
    found = quality(logits, labels, temperature=1.7)
    assert found["accuracy"] == metrics.accuracy_score(labels, probs.argmax(1))
    assert found["nll"] == approx(metrics.log_loss(labels, probs), rel=1e-12)
    squares = metrics.mean_squared_error(np.eye(4)[labels], probs)
    assert found["brier"] == approx(4 * squares, rel=1e-12)
