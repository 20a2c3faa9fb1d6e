"""Columns that options named for `calibrate` are not passed over in silence later."""

import numpy as np
import pandas as pd
import pytest

import uq_cli


@pytest.fixture
def table(rng):
    """Two binary models' outputs, with rough labels and checked ones."""
    new, old = rng.beta(0.3, 0.3, (2, 600)).clip(1e-6, 1 - 1e-6)
    checked = (rng.random(600) < new).astype(int)
    rough = np.where(rng.random(600) < 0.5, new > 0.5, checked)
    return pd.DataFrame({"probability": old, "p|new": new, "label": rough, "checked": checked})


def test_another_models_column_is_not_taken_for_the_calibrated_one(uq, table):
    outputs = table[["probability", "p|new"]]
    outputs.to_csv("a.csv", index=False)
    uq("calibrate", "a.csv", "--key", "p|new", "--budget", 0.2, "-o", "p.json")
    assert "--key for 'p|new'" in uq("apply", "p.json", "a.csv", code=2).stderr
    with pytest.raises(uq_cli.UqError, match="takes 'probability'"):
        uq_cli.monitor(outputs, table, policy="p.json")
    for column, source, key in (
        ("p|new", "a.csv", "p|new"),
        ("probability", "a.csv:probability", None),
        ("probability", table[["probability"]], None),
    ):
        found = uq_cli.apply("p.json", source, key=key)
        assert np.array_equal(found["prediction"], table[column] > 0.5)


def test_one_of_two_columns_stays_class_1(table):
    both = pd.DataFrame({"prob_good": table["p|new"], "prob_bad": 1 - table["p|new"]})
    policy = uq_cli.calibrate(both, key="prob_good", budget=0.2)
    with pytest.raises(uq_cli.UqError, match="--key for 'prob_good'"):
        uq_cli.apply(policy, both)
    policy = uq_cli.calibrate(both, key="prob_bad,prob_good", budget=0.2)
    assert np.array_equal(uq_cli.apply(policy, both)["prediction"], both["prob_good"] > 0.5)


@pytest.mark.parametrize(
    "named",
    [{"labels": "checked"}, {"prediction": "b"}, {"ids": "patient"}, {"ood_where": "origin=web"}],
)
def test_the_other_columns(table, named):
    p = table.pop("p|new")
    answers = table.drop(columns="probability").assign(
        confidence=np.maximum(p, 1 - p),
        prediction=(p > 0.5).astype(int),
        b=np.where(p > 0.45, "1", "0"),
        patient=np.arange(600) // 2,
        origin=np.where(np.arange(600) % 50, "app", "web"),
    )
    policy = uq_cli.calibrate(answers, max_risk=0.3, confidence="confidence", **named)
    with pytest.raises(uq_cli.UqError, match="give it again"):
        uq_cli.apply(policy, answers)
    assert uq_cli.apply(policy, answers, **named).passed
    # A file with none of those columns, or without labels for the rates, needs no option.
    uq_cli.apply(policy, answers[["confidence", "prediction", "label"]])
    uq_cli.apply(policy, answers[["confidence", "prediction", "patient", "origin"]])


@pytest.mark.parametrize(("option", "first"), [("first_label", 1), ("ignore_label", 0)])
def test_what_the_labels_mean(draw, option, first):
    logits, labels = draw(600, 5, scale=8).values()
    policy = uq_cli.calibrate(logits, labels=labels + first, max_risk=0.3, **{option: first})
    few = [*np.flatnonzero(labels == 0)[:3], *np.flatnonzero(labels == 2)[:4]]
    new = {"logits": logits[few], "labels": labels[few] + first}
    with pytest.raises(uq_cli.UqError, match=f"--{option.replace('_', '-')} {first}, which"):
        uq_cli.apply(policy, new)
    wrong = (logits.argmax(1) != labels)[few if first else few[3:]]
    assert uq_cli.apply(policy, new, **{option: first}).reached.error == wrong.mean()


@pytest.mark.parametrize(
    ("column", "names", "options"),
    [("prob_0", [0, 1], {}), ("prob_ok", ["ok", "fraud"], {"class_names": "ok,fraud"})],
)
def test_one_output_that_is_for_class_0_is_served_so(rng, assert_same, column, names, options):
    p = rng.random(500)
    table = pd.DataFrame({column: p, "label": np.take(names, 1 * (rng.random(500) > p))})
    uq_cli.calibrate(table, budget=0.1, coverage=0.9, set_method="aps", out="p.json", **options)
    policy = uq_cli.Policy.load("p.json")
    assert policy.decide(p[:, None]).prediction.tolist() == (p < 0.5).tolist()
    assert_same(policy.decide(p[:, None]), uq_cli.apply(policy, table))
    with pytest.raises(uq_cli.UqError, match="names no class"):
        uq_cli.apply(policy, pd.DataFrame({"probability": p}))
    for other in (pd.DataFrame({"prob_0": p}), pd.DataFrame({"prob_1": 1 - p})):
        assert uq_cli.apply(policy, other)["prediction"].tolist() == (p < 0.5).tolist()
