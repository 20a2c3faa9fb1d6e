"""The rule `cost`, on every back end."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import uq_cli
from tests import oracle
from uq_cli import UqError

PAIR = "miss=15,false_alarm=1"


@pytest.fixture
def score(plan, follow):
    follow(plan)
    return uq_cli.score


def test_the_published_vector(score):
    probs = np.array([[[0.98, 0.02]], [[0.8, 0.2]]])
    scores = score(probs, kind="probs", axes="mnk", costs=PAIR, rule="cost", approx="all")
    expected = {"bayes_1": 0.55, "bayes_2": 0.89, "excess_12": 0.34, "excess_11": 0.72}
    for name, value in (expected | {"excess_21": 0.38}).items():
        assert_allclose(scores[f"cost_{name}"], [value], rtol=1e-12)
    assert scores["prediction"].tolist() == [1]


@pytest.mark.parametrize("spread", [1, 40])
def test_it_agrees_with_the_oracle(score, rng, spread):
    logits = spread * (rng.normal(size=(6, 4)) + 0.5 * rng.normal(size=(3, 6, 4)))
    logits[0, 1, 2] = -np.inf
    costs = rng.uniform(1, 9, (4, 4)) * (1 - np.eye(4)) + np.diag([0, 0, 0.5, 0])
    scores = score(logits, axes="mnk", costs=costs, rule="cost", approx="all")
    for row in range(6):
        expected = oracle.costly(logits[:, row], costs)
        assert len(expected) == 11
        for name, value in expected.items():
            assert_allclose(scores[name][row], value, rtol=1e-9, atol=1e-100, err_msg=name)


def test_equal_costs_give_the_zero_one_rule(score, rng):
    logits = 4 * rng.normal(size=(200, 5)) + rng.normal(size=(3, 200, 5))
    logits[:, :50] = logits[:, :50].round()  # Ties.
    logits[:, 50:60] *= 30
    scores = score(logits, costs=1 - np.eye(5), rule="cost,zero-one", approx="all")
    twins = [name for name in scores if name.startswith("cost_")]
    assert len(twins) == 10
    for name in twins:
        assert_allclose(scores[name], scores[name.replace("cost", "zero_one")], rtol=1e-9)
    assert_array_equal(scores["prediction"], uq_cli.score(logits)["prediction"])


@pytest.mark.parametrize("threshold", [0.01, 0.07, 0.3, 0.5, 0.99])
def test_a_probability_at_the_threshold_is_not_above_it(score, threshold):
    p = np.arange(101) / 100
    scores = score(p, kind="probs", axes="n", threshold=threshold)
    assert_array_equal(scores["prediction"], p > threshold)
    expected = np.minimum(p * (1 - threshold), (1 - p) * threshold)
    assert_allclose(scores["expected_cost"], expected, rtol=1e-12)


def test_a_dirichlet_has_the_risks_of_its_mean(score, rng):
    evidence = rng.gamma(1, [30, 2], size=(50, 2))
    p = (evidence[:, 1] + 1) / (evidence.sum(1) + 2)
    scores = score(evidence, kind="evidence", costs=PAIR)
    assert_array_equal(scores["prediction"], p > 1 / 16)
    assert_allclose(scores["expected_cost"], np.minimum(15 * p, 1 - p))
    with pytest.raises(UqError, match="no closed form"):
        score(evidence, kind="evidence", costs=PAIR, measure="cost_excess_12")


def test_only_the_accuracy_follows_the_decision(plan, follow, rng):
    follow(plan)
    p = np.append(rng.beta(1, 6, 480), [0.5] * 20)  # The kernel leaves ties to the formulas.
    outputs = {"probs": np.c_[1 - p, p], "labels": 1 * (rng.random(500) < p)}
    plain, costly = (uq_cli.evaluate(outputs, costs=c).to_dict()["id"] for c in (None, PAIR))
    assert costly["accuracy"] == np.mean((p > 1 / 16) == outputs["labels"])
    assert all(costly[metric] == plain[metric] for metric in ("nll", "brier", "ece"))


@pytest.mark.parametrize("asked", [{"rule": "cost"}, {"measure": "expected_cost"}])
def test_it_needs_costs(rng, asked):
    with pytest.raises(UqError, match="--costs"):
        uq_cli.score(rng.normal(size=(9, 3)), **asked)


def test_its_gradient_is_that_of_the_chosen_decision():
    import torch

    from uq_cli.nn import measure

    logits = torch.tensor([[0.0, -4.0], [0.0, 1.0]], dtype=torch.float64, requires_grad=True)
    measure(logits, "expected_cost", costs=PAIR).sum().backward()
    slopes = logits.detach().softmax(1).prod(1).numpy()
    assert_allclose(logits.grad[:, 1], [15, -1] * slopes)


def test_votes_give_its_true_risks(rng):
    p, votes = rng.beta(1, 6, 50), rng.integers(1, 9, (50, 2))
    scores = uq_cli.score({"probs": np.c_[1 - p, p], "labels": votes}, costs=PAIR, rule="cost")
    true = votes[:, 1] / votes.sum(1)
    assert_allclose(scores["cost_true_total"], np.where(p > 1 / 16, 1 - true, 15 * true))


def test_a_tensor_takes_no_frame_of_costs_in_another_order():
    import pandas as pd
    import torch

    from uq_cli.nn import measure

    costs, logits = pd.DataFrame([[0, 1, 2], [5, 0, 1], [20, 3, 0]]), torch.tensor([[0.0, 1, 2]])
    right = (logits.double().softmax(1).numpy() @ costs.to_numpy()).min()
    assert measure(logits, "expected_cost", costs=costs).item() == pytest.approx(right)
    for shuffled in (costs.iloc[::-1], costs.iloc[::-1, ::-1]):
        with pytest.raises(UqError, match="classes' order"):
            measure(logits, "expected_cost", costs=shuffled)
