import json

import numpy as np
import pyarrow.parquet
import pytest
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

import uq_cli
from uq_cli.pipeline.policies.choice import rank
from uq_cli.policy.goals import Goals
from uq_cli.policy.parts import CHOICE, split_rows


def test_scores_are_ranked_by_auroc_and_nan_is_the_most_uncertain(rng):
    wrong = rng.random(300) < 0.2
    scores = {f"s{n}": (n * wrong + rng.normal(size=300)).round(1) for n in range(3)}
    ranked = rank(scores | {"nan": np.where(wrong, np.nan, 0)}, wrong)
    assert list(ranked) == ["nan", "s2", "s1", "s0"]
    for name, values in scores.items():
        assert ranked[name].auroc == pytest.approx(roc_auc_score(wrong, values))
    assert rank(scores, np.arange(300) == 0) == {}


def test_the_choice_and_the_threshold_see_different_rows(rng):
    """One score finds the mistakes among the rows set aside, and the other among the rest."""
    aside = np.zeros(2000, bool)
    goals = Goals(max_risk=0.2, measure="auto")
    aside[split_rows(goals, 2000, np.random.default_rng(0))[CHOICE]] = True
    wrong, noise = rng.random(2000) < 0.1, rng.random(2000)
    data = {"logits": np.tile([2.0, 0], (2000, 1)), "labels": wrong.astype(int)}
    data |= {"scores/aside": noise + (wrong & aside), "scores/rest": noise + (wrong & ~aside)}
    policy = uq_cli.calibrate(data, max_risk=0.2, measure="auto")
    assert (policy.risk.measure, policy.risk.rows) == ("scores/aside", (~aside).sum())
    assert policy.to_dict()["format"] == 3


def test_saved_scores_never_stand_in_for_a_measure(rng, draw):
    data = draw(900, 4) | {"scores/auto": rng.random(900)}
    assert uq_cli.calibrate(data, accept_id=0.9, measure="scores/auto").ood.measure == "scores/auto"
    policy = uq_cli.calibrate(data, accept_id=0.9, measure="pnorm_logit")
    centred = data["logits"] - data["logits"].mean(1, keepdims=True)
    found = uq_cli.apply(policy, data | {"scores/pnorm_logit": np.zeros(900)})
    assert found["score"] == pytest.approx(-centred.max(1) / np.linalg.norm(centred, axis=1))


def test_candidates_that_are_undefined_cause_no_warning(draw):
    data = draw(900, 4)
    data["logits"] = np.column_stack([data["logits"], np.full(900, -np.inf)])
    for measure in (None, "auto"):
        assert uq_cli.calibrate(data, max_risk=0.2, measure=measure).warnings == ()


def test_without_mistakes_auto_takes_msp(uq, save, rng):
    save("sure.h5", logits=rng.uniform(1, 9, (400, 1)) * [1, 0], labels=np.zeros(400, int))
    result = uq("calibrate", "sure.h5", "--max-risk", 0.05, "--measure", "auto")
    assert "chose msp, since" in result.stderr


def test_the_hint_comes_only_when_another_score_is_clearly_better(
    uq, save, draw, checkout, tmp_path
):
    command = ["calibrate", "sample_data/intents/val.parquet", "--max-risk", 0.02]
    assert "margin finds mistakes better than entropy" in uq(*command).stderr
    assert "auto" not in uq(*command, "--measure", "entropy").stderr
    assert (
        "auto"
        not in uq("calibrate", save(tmp_path / "a.h5", **draw(3000, 2)), "--max-risk", 0.1).stderr
    )


def test_auto_accepts_four_fifths_of_the_intents_at_a_risk_of_two_percent(checkout):
    policy = uq_cli.calibrate("sample_data/intents/val.parquet", max_risk=0.02, measure="auto")
    table = pyarrow.parquet.read_table("sample_data/intents/test.parquet")
    names = np.array(json.loads(table.schema.metadata[b"class_names"]))
    p = softmax(np.array(table["logits"].to_pylist()), axis=1)
    second, top = np.sort(p)[:, -2:].T
    accepted = 1 - (top - second) <= policy.risk.threshold
    assert policy.risk.measure == "margin"
    assert accepted.mean() >= 0.8
    assert (names[p.argmax(1)] != table["label"].to_numpy())[accepted].mean() <= 0.02
    assert (
        uq_cli.apply(policy, "sample_data/intents/test.parquet").reached.accepted == accepted.sum()
    )
