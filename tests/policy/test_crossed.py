"""Random mixes of outputs and goals: `apply` and `decide` against the definitions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import uq_cli

ROWS, CLASSES = 600, 5
NAMES = np.array(["eel", "dog", "cat", "bee", "ant"])


@pytest.mark.parametrize("seed", range(16))
def test_decisions_and_rates_follow_the_policys_numbers(assert_same, seed):
    rng = np.random.default_rng(seed)
    kind, members = [("logits", 1), ("logits", 3), ("probs", 3), ("alpha", 1)][seed % 4]
    centre = 3 * rng.normal(size=(ROWS, CLASSES))
    logits = centre + rng.normal(size=(members, ROWS, CLASSES))
    outputs = {"logits": logits, "probs": softmax(logits, -1), "alpha": np.exp(logits) + 1}[kind]
    labels = (centre + rng.gumbel(size=centre.shape)).argmax(1)
    labels[rng.random(ROWS) < rng.choice([0, 0.3])] = -1
    shop, ids = rng.integers(2, size=ROWS), np.arange(ROWS) // rng.integers(1, 3) * 2
    data = {kind: outputs.squeeze(), "labels": labels, "shop": shop, "ids": ids}
    costs = rng.integers(1, 5, (CLASSES, CLASSES)) * (1 - np.eye(CLASSES))
    shuffled = pd.DataFrame(costs, NAMES, NAMES).iloc[rng.permutation(CLASSES), ::-1]
    shuffled.to_csv("costs.csv", sep=";", decimal=",")
    by = rng.choice(["shop", "class"])
    goals = {"budget": 0.2, "coverage": 0.8, "fit_temperature": seed > 7, "by": str(by)}
    policy = uq_cli.calibrate(data, class_names=NAMES.tolist(), costs="costs.csv", **goals)

    scaled = (logits if kind == "logits" else np.log(outputs)) / policy.temperature
    probs = softmax(scaled, -1).mean(0)
    score, prediction = (probs @ costs).min(1), (probs @ costs).argmin(1)
    limits = pd.DataFrame(map(vars, policy.slices.thresholds)).astype({"budget": float})
    accept = score <= limits.budget.to_numpy()[shop if by == "shop" else prediction]
    cell = shop[:, None] if by == "shop" else np.arange(CLASSES)
    usual, abstained = (limits[name].to_numpy()[cell] for name in ("sets", "sets_abstained"))
    sets = 1 - probs <= np.where(accept[:, None], usual, abstained)
    sets[range(ROWS), prediction] = True

    found = uq_cli.apply(policy, data)
    assert_array_equal(found["prediction"], prediction)
    assert_array_equal(found["decision"] == "accept", accept)
    assert_array_equal(found["set"], sets)
    assert_same(policy.decide(data[kind], slice=shop if by == "shop" else None), found)
    known, reached = labels >= 0, found.reached
    each = prediction != labels, costs[labels, prediction] * accept, sets[range(ROWS), labels]
    expected = [rate[known].mean() for rate in each]
    assert_allclose([reached.error, reached.cost, reached.set_coverage], expected)
