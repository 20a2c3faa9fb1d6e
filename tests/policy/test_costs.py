"""Policies with costs or a threshold, and the goals --budget and --min-recall."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit, softmax
from scipy.stats import beta, binom

import uq_cli
from uq_cli import NotCertified, UqError, UqWarning

CREDIT = Path(__file__).parents[2] / "sample_data/credit"
VAL, TEST = CREDIT / "val.parquet", CREDIT / "test.parquet"
PAIR = "miss=15,false_alarm=1"


def read(path):
    table = pd.read_parquet(path)
    return table["probability"].to_numpy(np.float64), table["label"].to_numpy()


def drawn(rng, rows):
    """A calibrated model of a rare class. The probabilities of class 1's rows are Beta(2, 9)."""
    p = rng.beta(1, 9, rows)
    return {"probs": np.c_[1 - p, p], "labels": 1 * (rng.random(rows) < p)}


@pytest.fixture(scope="module")
def budget():
    return uq_cli.calibrate(VAL, costs=PAIR, budget=0.1)


def test_a_budget_on_the_credit_data(uq, budget):
    (known, _), (p, y) = read(VAL), read(TEST)
    limit = np.sort(np.minimum(15 * known, 1 - known))[4500]  # The ceil(0.9 * 5001)-th.
    accepted, said = np.minimum(15 * p, 1 - p) <= limit, p > 1 / 16
    cost = np.where(y == 1, 15 * ~said, said)
    decisions = uq_cli.apply(budget, TEST)
    assert_array_equal(decisions["decision"] == "accept", accepted)
    reached = decisions.reached
    assert reached.cost == pytest.approx(np.mean(cost * accepted)) == pytest.approx(0.3678)
    assert reached.cost_without_review == pytest.approx(cost.mean()) == pytest.approx(0.4704)
    assert reached.coverage == pytest.approx(1 - 0.106)
    by_entropy = uq_cli.calibrate(VAL, costs=PAIR, budget=0.1, measure="entropy")
    assert uq_cli.apply(by_entropy, TEST).reached.cost == pytest.approx(0.4006)

    shown = uq("calibrate", VAL, "--costs", PAIR, "--budget", "10%", "-o", "p.json").stdout
    assert "at most 10% of rows go to review" in shown
    shown = uq("apply", "p.json", TEST, "-o", "d.csv").stdout
    assert "Cost 0.3678 per row" in shown
    assert "Without review, 0.4704" in shown


def test_a_recall_on_the_credit_data():
    (known, labels), (p, y) = read(VAL), read(TEST)
    positives = np.sort(known[labels == 1])
    assert len(positives) == 308
    assert binom.cdf(49, 308, 0.2) <= 0.05 < binom.cdf(50, 308, 0.2)
    policy = uq_cli.calibrate(VAL, min_recall=0.8)
    assert positives[49] * (1 - 1e-5) < policy.model.threshold < positives[49]
    decisions = uq_cli.apply(policy, TEST)
    assert_array_equal(decisions["prediction"], p > policy.model.threshold)
    assert decisions.reached.recall == pytest.approx(0.8156, abs=1e-4)
    assert decisions.reached.cost is None
    assert decisions.passed
    broken = uq_cli.apply(policy, {"probs": np.c_[1 - p / 3, p / 3], "labels": y})
    assert "under the promised 80%" in broken.disproved[0]


def test_decide_gives_the_decision_and_its_probability(budget):
    p = read(TEST)[0][:300]
    batch, applied = budget.decide(p[:, None]), uq_cli.apply(budget, TEST)
    assert_array_equal(batch.prediction, p > 1 / 16)
    assert_array_equal(batch.accept, applied["decision"][:300] == "accept")
    assert_allclose(batch.confidence, np.where(p > 1 / 16, p, 1 - p))
    assert set(batch.reason) == {"", "budget"}
    assert budget.decide(0.0625)[:4] == (0, pytest.approx(0.9375), False, "budget")
    assert budget.decide(np.nan).reason == "invalid"


def test_a_table_of_costs_with_every_other_part(rng):
    table = np.array([[0, 1, 2], [5, 0, 1], [20, 3, 0]])
    logits = 3 * rng.normal(size=(3000, 3))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    goals = {"max_risk": 0.2, "coverage": 0.9, "fit_temperature": True}
    uq_cli.calibrate(2 * logits, labels=labels, costs=table, out="p.json", **goals)
    policy = uq_cli.Policy.load("p.json")
    probs, decisions = softmax(2 * logits / policy.temperature, 1), uq_cli.apply(policy, 2 * logits)
    assert_array_equal(decisions["prediction"], said := (probs @ table).argmin(1))
    assert_allclose(decisions["score"], (probs @ table).min(1))
    assert_allclose(decisions["confidence"], probs[np.arange(3000), said])
    assert_array_equal(policy.decide(2 * logits).set, decisions["set"])


def test_a_policy_keeps_the_files_own_threshold_at_a_new_temperature(rng):
    p, y = read(VAL)
    sure = expit(2 * logit(p))
    table = pd.DataFrame({"label": y, "probability": sure, "prediction": 1 * (sure > 0.01)})
    policy = uq_cli.calibrate(table, fit_temperature=True)
    assert policy.temperature == pytest.approx(2, rel=0.1)
    assert_array_equal(policy.decide(sure[:, None]).prediction, table["prediction"])


def test_the_policy_decides_and_not_the_file(budget):
    p, y = read(TEST)
    table = pd.DataFrame({"label": y, "probability": p, "prediction": 1 * (p > 0.2)})
    assert_array_equal(uq_cli.apply(budget, table)["prediction"], p > 1 / 16)
    with pytest.raises(UqError, match=r"--threshold 0.2, to `uq calibrate`"):
        uq_cli.apply(uq_cli.calibrate(VAL, budget=0.1), table)
    policy = uq_cli.calibrate(VAL, budget=0.1, threshold=0.2)
    assert_array_equal(uq_cli.apply(policy, table)["prediction"], table["prediction"])


def test_options_must_agree_with_the_policy(budget):
    for options in ({"threshold": 0.2}, {"costs": "miss=30,false_alarm=2"}):
        with pytest.raises(UqError, match=r"but the policy decides .*miss=15.* Leave them out"):
            uq_cli.apply(budget, TEST, **options)
    with pytest.raises(UqError, match="but the policy decides by the top class"):
        uq_cli.apply(uq_cli.calibrate(VAL, budget=0.1), TEST, costs=PAIR)
    for options in ({"threshold": 0.0625}, {"costs": PAIR}):
        assert uq_cli.apply(budget, TEST, **options).reached.cost == pytest.approx(0.3678)


def test_a_budget_needs_no_labels_and_covers_the_ood_check(rng):
    outputs = {"probs": drawn(rng, 4000)["probs"]}
    policy = uq_cli.calibrate(outputs, costs=PAIR, budget=0.1, accept_id=0.95)
    reasons = policy.decide(drawn(rng, 20_000)["probs"]).reason
    assert np.mean(reasons == "ood") == pytest.approx(0.05, abs=0.02)
    assert np.mean(reasons != "") == pytest.approx(0.1, abs=0.02)
    with pytest.raises(NotCertified, match=r"fail the OOD check.* Raise it"):
        uq_cli.calibrate(outputs, budget=0.1, accept_id=0.8)


def test_a_budget_holds_in_every_slice(rng):
    outputs = drawn(rng, 6000)
    outputs["site"] = np.where(outputs["probs"][:, 1] > 0.1, "north", "south")
    policy = uq_cli.calibrate(outputs, budget=0.1, by="site")
    accepted = uq_cli.apply(policy, outputs)["decision"] == "accept"
    for site in ("north", "south"):
        assert accepted[outputs["site"] == site].mean() == pytest.approx(0.9, abs=0.002)


def test_ties_that_leave_a_budget_unused():
    with pytest.warns(UqWarning, match="the budget's threshold is the highest value"):
        uq_cli.calibrate(np.tile([[0.5, 0.5], [0.9, 0.1]], (20, 1)), kind="probs", budget=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 0.1, "max_risk": 0.1}, "--budget limits .* Give one of the two"),
        ({"min_recall": 0.8, "costs": PAIR}, "--min-recall and --costs each set"),
        ({"min_recall": 0.8, "threshold": 0.1}, "--min-recall and --threshold each set"),
        ({"min_recall": 0.8, "by": "class"}, "Leave out --by"),
        ({"min_recall": 0.8, "labels": "none"}, "no labels, which --min-recall needs"),
        ({"min_recall": 0.995}, "has 308 rows of class 1, and needs 598 or more"),
        ({"min_recall": 80}, "--min-recall is '80'. Give a fraction"),
        ({"budget": 0}, "--budget is '0'. Give a fraction"),
    ],
)
def test_bad_goals(options, message):
    with pytest.raises(UqError, match=message):
        uq_cli.calibrate(VAL, **options)


def test_recall_needs_two_classes_and_enough_of_class_1(rng):
    with pytest.raises(UqError, match="two classes, but this holds 3 classes"):
        uq_cli.calibrate(rng.normal(size=(90, 3)), labels=np.arange(90) % 3, min_recall=0.8)
    p = np.linspace(0, 1, 40)

    def fit(labels):
        return uq_cli.calibrate(np.c_[1 - p, p], kind="probs", labels=labels, min_recall=0.8)

    with pytest.raises(UqError, match="has 13 rows of class 1, and needs 14"):
        fit(1 * (p > p[-14]))
    assert fit(1 * (p >= p[-14])).model.threshold == pytest.approx(p[-14], rel=1e-5)
    with pytest.raises(NotCertified, match="has a probability of 0"):
        fit(1 * ((p > p[-14]) | (p == 0)))


@pytest.mark.parametrize(
    "model",
    [{"costs": [[0, 1]]}, {"costs": [[0, 1], [-1, 0]]}, {"threshold": 0.1}],
)
def test_impossible_costs_in_a_file(budget, model):
    document = budget.to_dict()
    with pytest.raises(UqError, match=r"'model\.(costs|threshold).* Restore the policy"):
        uq_cli.apply(document | {"model": document["model"] | model}, TEST)


@pytest.mark.slow
def test_the_recall_holds_with_confidence(rng):
    policies = (uq_cli.calibrate(drawn(rng, 1000), min_recall=0.8) for _ in range(1000))
    recalls = beta(2, 9).sf([policy.model.threshold for policy in policies])
    print(f"broken in {np.sum(recalls < 0.8)} of 1,000; mean recall {recalls.mean():.1%}")
    assert 15 <= np.sum(recalls < 0.8) <= 50


@pytest.mark.slow
def test_the_budget_holds_on_average(rng):
    policies = (uq_cli.calibrate(drawn(rng, 205), costs=PAIR, budget=0.1) for _ in range(1000))
    limits = np.array([policy.budget.threshold for policy in policies])
    reviewed = beta(1, 9).cdf(1 - limits) - beta(1, 9).cdf(limits / 15)
    print(f"mean share reviewed {reviewed.mean():.2%}")
    assert 0.1 - 1 / 206 < reviewed.mean() <= 0.1
