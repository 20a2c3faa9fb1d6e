import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.special import softmax
from scipy.stats import binom, entropy

import uq_cli
from uq_cli import NotCertified, Policy, UqError, UqWarning


@pytest.fixture
def shops(rng, draw):
    """The model is good in `easy`, worse in `hard` and guesses in `lost`. `tiny` is rare."""

    def shops(rows):
        data = draw(rows, 3)
        shop = rng.choice(["easy", "hard", "lost", "tiny"], rows, p=[0.4, 0.4, 0.197, 0.003])
        noise = np.select([shop == "hard", shop == "lost"], [2, 99], 0)[:, None]
        return data | {"logits": data["logits"] + noise * rng.normal(size=(rows, 3)), "shop": shop}

    return shops


def conformal(scores, level):
    rank = math.ceil(round(level * (len(scores) + 1), 9))
    return np.sort(scores)[rank - 1] if rank <= len(scores) else np.inf


def test_each_slice_has_its_threshold_and_the_others_abstain(shops, assert_same):
    uq_cli.calibrate(shops(4000), max_risk=0.1, by="shop", out="p.json")
    policy, data = Policy.load("p.json"), shops(4000)
    limits = {each.value: each.risk for each in policy.slices.thresholds}
    assert limits["easy"] > limits["hard"]
    assert (limits["lost"], limits["tiny"]) == (None, None)
    assert "Not certified, so it always abstains (2 of 4): lost, tiny." in str(policy)
    assert "at most 10% of accepted rows are wrong in every certified shop" in str(policy)

    data["shop"][:9], data["shop"][9] = "new", ""
    limit = np.array([limits.get(shop) for shop in data["shop"]], float)
    scores = entropy(softmax(data["logits"], axis=1), axis=1)
    found = uq_cli.apply(policy, data)
    assert_array_equal(
        found["reason"], np.select([np.isnan(limit), scores > limit], ["slice", "risk"], "")
    )
    wrong = data["logits"].argmax(1) != data["labels"]
    for shop in ("easy", "hard"):
        assert wrong[(data["shop"] == shop) & (found["decision"] == "accept")].mean() <= 0.1
    assert_same(policy.decide(data["logits"], slice=data["shop"]), found)
    reasons = [policy.decide([30, 0, 0], slice=shop).reason for shop in ("easy", "lost", "new")]
    assert reasons == ["", "slice", "slice"]
    with pytest.raises(UqError, match="Give slice= the shop"):
        policy.decide([30, 0, 0])
    with pytest.raises(UqError, match="one value, or one per sample"):
        policy.decide(data["logits"], slice=["easy"])
    with pytest.raises(UqError, match="thresholds per 'shop'"):
        uq_cli.apply(policy, {"logits": data["logits"]})


def test_another_mix_of_slices_is_no_shift_but_a_change_within_one_is(shops, uq, save):
    uq_cli.calibrate(shops(4000), max_risk=0.1, by="shop", out="p.json")
    data = shops(4000)
    easy = {name: data[name][data["shop"] == "easy"] for name in ("logits", "shop")}
    easy["shop"][:30] = "new"
    result = uq("apply", "p.json", save("easy.npz", **easy), "--strict")
    assert "The shop is empty or new to the policy in 30 rows." in result.stderr
    with pytest.warns(UqWarning, match="seems to have shifted"):
        uq_cli.apply("p.json", easy | {"logits": easy["logits"] / 4})


def test_sets_per_true_class_are_those_of_mondrian_conformal_prediction(draw):
    logits, labels = draw(900, 5, scale=2).values()
    keep = (labels != 4) | (np.arange(900) < 20)  # Too few rows of class 4.
    logits, labels = logits[keep], labels[keep]
    policy = uq_cli.calibrate(logits, labels=labels, coverage=0.9, by="class")
    q = [conformal(1 - softmax(logits, axis=1)[labels == k, k], 0.9) for k in range(5)]
    new = draw(500, 5, scale=2)["logits"]
    expected = (1 - softmax(new, axis=1) <= q) | np.eye(5, dtype=bool)[new.argmax(1)]
    assert_array_equal(uq_cli.apply(policy, new)["set"], expected)
    assert expected[:, 4].all()
    assert "so the class joins every set (1 of 5): 4." in str(policy)


def test_sets_per_slice_and_the_full_set_for_an_unseen_one(shops):
    data = shops(900)
    policy, p = uq_cli.calibrate(data, coverage=0.9, by="shop"), softmax(data["logits"], axis=1)
    for shop in ("easy", "hard", "tiny", "new"):
        q = conformal((1 - p[np.arange(900), data["labels"]])[data["shop"] == shop], 0.9)
        decision = policy.decide(data["logits"], slice=shop)
        assert_array_equal(decision.set, (1 - p <= q + 1e-12) | (p == p.max(1, keepdims=True)))
        assert decision.accept.all()


def test_the_slices_that_are_large_enough_share_delta():
    shop = np.repeat([1, 2, 3, 4], [300, 300, 300, 5])
    data = {"logits": np.zeros((905, 2)), "scores/far": np.arange(905.0) % 300, "shop": shop}
    policy = uq_cli.calibrate(data, accept_id=0.9, delta=0.06, measure="far", by="shop")
    rank = next(k for k in range(1, 301) if binom.cdf(k - 1, 300, 0.9) >= 1 - 0.06 / 3)
    assert [each.ood for each in policy.slices.thresholds] == [rank - 1] * 3 + [None]
    for shop in (2, 2.0, "2", np.float32(2)):
        assert policy.decide([0, 0], slice=shop, scores={"far": rank - 1}).accept


def test_risk_is_per_predicted_class(rng, draw, assert_same):
    data = draw(3000, 3, scale=6)
    predicted = data["logits"].argmax(1)
    data["labels"][(predicted == 2) & (rng.random(3000) < 0.5)] = 0
    policy = uq_cli.calibrate(data, max_risk=0.1, coverage=0.8, by="class")
    assert [each.risk is None for each in policy.slices.thresholds] == [False, False, True]
    found = uq_cli.apply(policy, data)
    assert_array_equal(found["reason"] == "slice", predicted == 2)
    assert_same(policy.decide(data["logits"]), found)


def test_with_no_certified_slice_there_is_no_policy(shops):
    data = shops(600)
    with pytest.raises(NotCertified, match=r"no slice can be certified\. The largest slice has"):
        uq_cli.calibrate(data, max_risk=0.01, by="shop")
    with pytest.raises(NotCertified, match=r"In the largest, shop=(easy|hard): no threshold"):
        uq_cli.calibrate(data | {"labels": np.arange(600) % 3}, max_risk=0.1, by="shop")
    with pytest.warns(UqWarning, match="the sets hold every class"):
        uq_cli.calibrate(data, coverage=0.998, by="shop")


@pytest.mark.parametrize("by", ["time", "time:day"])
def test_times_are_refused(draw, by):
    logits, labels = draw(200, 2).values()
    time = np.datetime64("2026-03-01", "s") + np.arange(200) // 50 * 86400
    table = pd.DataFrame({"logits": list(logits), "label": labels, "time": time})
    with pytest.raises(UqError, match="new rows will never fall into"):
        uq_cli.calibrate(table, accept_id=0.9, by=by)


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"risk": "high"}, r"'slices.thresholds\[1\].risk' is \"high\""),
        ({"risk": math.nan}, r"'slices.thresholds\[1\].risk' is NaN"),
        ({"rsik": 1}, r"'slices.thresholds\[1\].rsik' is not a field"),
        ({"value": "easy"}, "names a slice twice"),
        ({"sets": None}, "lacks a threshold for its sets"),
    ],
)
def test_a_damaged_slice_is_named(shops, change, phrase):
    document = uq_cli.calibrate(shops(900), accept_id=0.8, coverage=0.8, by="shop").to_dict()
    document["slices"]["thresholds"][1] |= change
    Path("p.json").write_text(json.dumps(document))
    with pytest.raises(UqError, match=phrase):
        Policy.load("p.json")


def test_a_slice_is_found_however_a_server_spells_it(draw):
    data = draw(400, 3) | {"shop": np.tile(["true", "7", "", "a"], 100)}
    policy = uq_cli.calibrate(data, accept_id=0.9, by="shop")
    given = [True, "TRUE", 7.0, None, pd.NA, np.nan, b"a", "A", False]
    found = policy.decide([[99, 0, 0]] * 9, slice=given)
    assert found.reason.tolist() == [""] * 7 + ["slice"] * 2
    torch = pytest.importorskip("torch")
    found = policy.decide([[99, 0, 0]] * 2, slice=torch.tensor([7, 8]))
    assert found.reason.tolist() == ["", "slice"]


def test_slices_may_have_different_shares_of_labels(draw):
    easy, hard = draw(1000, 3, scale=8), draw(1000, 3, scale=1)
    easy["labels"][300:] = -1
    data = {key: np.r_[easy[key], hard[key]] for key in easy} | {"shop": np.arange(2000) // 1000}
    policy = uq_cli.calibrate(data, coverage=0.9, by="shop")
    for found, shop, rows in zip(policy.slices.thresholds, (easy, hard), (300, 1000), strict=True):
        scores = 1 - softmax(shop["logits"], axis=1)[range(rows), shop["labels"][:rows]]
        assert found.sets == pytest.approx(conformal(scores, 0.9))
    with pytest.raises(UqError, match="differ in confidence"):
        uq_cli.calibrate(data, coverage=0.9)
