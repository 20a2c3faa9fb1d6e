"""Rows that would void a promise, and files that disprove one."""

import json
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import uq_cli
from uq_cli import UqError, UqWarning


def test_the_rows_that_trained_the_model_are_refused(uq, save, draw):
    for split in ("train", "val"):
        with h5py.File(save(f"{split}.h5", **draw(200, 4)), "a") as file:
            file.attrs["split"] = split
    goals = ["--accept-id", 0.9, "-o", "p.json"]
    assert "trained the model" in uq("calibrate", "train.h5", *goals, code=2).stderr
    assert not Path("p.json").exists()
    uq("calibrate", "val.h5", *goals)
    uq("calibrate", "train.h5", *goals, "--allow", "training-rows")
    assert json.loads(Path("p.json").read_text())["allowed"] == ["training-rows"]


def risk_of(policy, data):
    wrong = data["logits"].argmax(-1) != data["labels"]
    return wrong[policy.decide(data["logits"]).accept].mean()


def test_a_repeated_id_counts_once(draw, rng):
    def copies(ids):
        rows = np.arange(ids).repeat(20)
        data = {name: column[rows] for name, column in draw(ids, 10, scale=8).items()}
        data["logits"] += rng.normal(0, 0.01, data["logits"].shape)
        return data | {"ids": rows}

    with pytest.raises(UqError, match=r"100 labelled distinct ids, but .* needs 239"):
        uq_cli.calibrate(copies(100), max_risk=0.02)
    policy = uq_cli.calibrate(copies(1500), max_risk=0.02)
    assert (policy.risk.rows, "Each new id counts once" in str(policy)) == (1500, True)
    assert risk_of(policy, draw(20_000, 10, scale=8)) <= 0.02


def test_copies_of_one_mistake_disprove_nothing(uq, save, draw, rng):
    uq_cli.calibrate(draw(2000, 4), max_risk=0.05, out="p.json")
    ids = np.r_[np.zeros(99, int), np.arange(100)]
    logits = np.eye(4)[ids % 4] * rng.uniform(9, 10, (199, 1))
    save("new.h5", logits=logits, labels=np.where(ids, ids % 4, 1), ids=ids)
    shown = uq("apply", "p.json", "new.h5", "-o", "d.csv").stdout
    assert "Risk 50.25%: 100 wrong of 199 accepted rows.\n" in shown
    assert "With equal weight per id, 1.00%. Promised: at most 5%." in shown


def test_each_rate_on_tokens_stands_beside_its_own_counts(uq, save, rng):
    """Long sequences are harder."""
    lengths = np.where(rng.random((1000, 1)) < 0.85, 3, 30)
    real = np.arange(30) < lengths
    wrong = real & (rng.random(real.shape) < np.where(lengths > 3, 0.15, 0.005))
    prediction = rng.integers(3, size=real.shape)
    logits = np.eye(3)[prediction] * rng.uniform(2, 9, (*real.shape, 1))
    save("a.h5", logits=logits, labels=np.where(real, (prediction + wrong) % 3, -100), axes="ntk")
    policy = uq_cli.calibrate("a.h5", max_risk=0.06, out="p.json")
    accepted = real & policy.decide(logits).accept
    mistakes = wrong & accepted
    shown = uq("apply", "p.json", "a.h5", "-o", "d.npz").stdout
    counts = f"{mistakes.sum():,} wrong of {accepted.sum():,} accepted tokens."
    assert f"Risk {mistakes.sum() / accepted.sum():.2%}: {counts}\n" in shown
    by_sample = (mistakes / lengths).sum() / (accepted / lengths).sum()
    assert f"With equal weight per sample, {by_sample:.2%}. Promised: at most 6%." in shown


def test_a_temperature_at_its_bound_exits_with_1(uq, save, draw):
    data = draw(30, 10)
    save("a.h5", logits=data["logits"], labels=data["logits"].argmin(1))
    command = ["calibrate", "a.h5", "--fit-temperature", "-o", "p.json"]
    assert "no temperature between" in uq(*command, code=1).stderr
    assert not Path("p.json").exists()
    save("a.h5", **draw(3000, 10))
    uq(*command)
    assert uq_cli.Policy.load("p.json").temperature == pytest.approx(1, abs=0.1)


def test_apply_writes_its_rows_and_fails_when_labels_disprove_the_promise(uq, save, draw):
    policy, data = uq_cli.calibrate(draw(4000, 10), max_risk=0.05, out="p.json"), draw(2000, 10)
    uq("apply", "p.json", save("same.h5", **data))
    data["logits"] *= 3
    result = uq("apply", "p.json", save("b.h5", **data), "-o", "d.csv", "-q", code=1)
    assert f"the risk is {risk_of(policy, data):.1%}, above the promised 5%" in result.stderr
    assert len(pd.read_csv("d.csv")) == 2000


def test_a_promise_per_slice_is_tested_in_each(draw):
    def shops(rows):
        return draw(rows, 4, scale=8) | {"shop": np.where(np.arange(rows) % 10, "big", "small")}

    policy, data = uq_cli.calibrate(shops(6000), max_risk=0.2, by="shop"), shops(2000)
    assert uq_cli.apply(policy, data).passed
    data["labels"][::20] = (data["labels"][::20] + 1) % 4
    found = uq_cli.apply(policy, data)
    assert found.reached.risk < 0.2
    assert "for shop=small" in found.disproved[0]


@pytest.mark.parametrize("more", [{}, {"accept_id": 0.9, "coverage": 0.6, "fit_temperature": True}])
def test_an_accepted_ood_row_is_a_mistake_to_every_command(draw, rng, more):
    data, is_ood = draw(6000, 5), rng.random(6000) < 0.1
    data["logits"][is_ood] /= 2
    log = data | {"labels": np.where(is_ood, "oos", data["labels"].astype(str))}
    policy = uq_cli.calibrate(log, ood_where="labels=oos", max_risk=0.08, measure="auto", **more)
    assert "An accepted OOD row counts as wrong" in str(policy)
    risk = risk_of(policy, data | {"labels": np.where(is_ood, -1, data["labels"])})
    assert risk <= 0.08
    assert uq_cli.apply(policy, log, ood_where="labels=oos").reached.risk == pytest.approx(risk)
    report = uq_cli.monitor(log, draw(500, 5), policy=policy, ood_where="labels=oos")
    assert (report.value("risk"), report.alarm.row) == (pytest.approx(risk), None)


def test_ood_rows_that_look_like_the_others_leave_nothing_to_certify(draw, rng):
    data = draw(6000, 10)
    data["labels"] = np.where(rng.random(6000) < 0.1, "oos", data["labels"].astype(str))
    with pytest.raises(uq_cli.NotCertified, match="Allow more risk"):
        uq_cli.calibrate(data, ood_where="labels=oos", max_risk=0.05)


def test_labels_for_the_confident_rows_only(draw, rng):
    data = draw(4000, 10)
    is_sure = softmax(data["logits"], axis=1).max(1) > 0.9
    selective = data | {"labels": np.where(is_sure, data["labels"], -1)}
    with pytest.raises(UqError, match=r"a random part.* --allow selective-labels"):
        uq_cli.calibrate(selective, max_risk=0.05)
    allowed = uq_cli.calibrate(selective, max_risk=0.05, allow="selective-labels")
    assert allowed.allowed == ("selective-labels",)
    uq_cli.calibrate(selective, accept_id=0.9)
    ignored = np.where(is_sure, data["labels"], 255)
    uq_cli.calibrate(data | {"labels": ignored}, max_risk=0.05, ignore_label=255)

    at_random = np.where(rng.random(4000) < 0.5, data["labels"], -1)
    policy = uq_cli.calibrate(data | {"labels": at_random}, max_risk=0.05)
    assert risk_of(policy, draw(20_000, 10)) <= 0.05
    with pytest.warns(UqWarning, match="rates that need labels are left out"):
        found = uq_cli.apply(policy, selective)
    accepted = policy.decide(data["logits"]).accept
    assert (found.reached.risk, found.reached.accepted) == (None, accepted.sum())
    found = uq_cli.apply(policy, selective, allow="selective-labels")
    sure = {name: column[is_sure] for name, column in data.items()}
    assert found.reached.risk == pytest.approx(risk_of(policy, sure))


def test_apply_counts_the_invalid_rows_of_a_table(uq, draw):
    uq_cli.calibrate(draw(200, 3), accept_id=0.9, out="p.json")
    table = pd.DataFrame(draw(50, 3)["logits"]).add_prefix("logit_")
    table.iloc[7] = table.iloc[9, 0] = np.nan
    table.to_csv("new.csv", index=False)
    assert "2 rows with invalid outputs" in uq("apply", "p.json", "new.csv", "-o", "d.csv").stdout
    assert pd.read_csv("d.csv").query("reason == 'invalid'")["index"].tolist() == [7, 9]


@pytest.mark.parametrize(
    ("ours", "theirs", "labelled"),
    [("ticket", "ticket", 300), ("ticket", "id", 100), ("id", "ticket", 300)],
)
def test_labels_that_need_ids_say_so(uq, draw, rng, ours, theirs, labelled):
    policy, data = uq_cli.calibrate(draw(2000, 3), max_risk=0.1, out="p.json"), draw(300, 3)
    ids, rows = [f"T-{n}" for n in range(300)], rng.permutation(300)[:labelled]
    pd.DataFrame({"logits": list(data["logits"]), ours: ids}).to_parquet("a.parquet")
    labels = pd.DataFrame({theirs: ids, "label": data["labels"]})
    command = ["apply", "p.json", "a.parquet", "--labels", "y.csv", "-o", "d.csv"]
    labels.to_csv("y.csv", index=False)  # In the same order, they need no ids.
    assert f"Risk {risk_of(policy, data):.2%}" in uq(*command).stdout

    labels.iloc[rows].to_csv("y.csv", index=False)
    message = uq(*command, code=2).stderr
    assert (f"--ids {ours}." in message, "Rename 'ticket' to 'id'" in message) == (1, ours == "id")
    if ours == "id":
        labels.rename(columns={theirs: ours}).iloc[rows].to_csv("y.csv", index=False)
    risk = risk_of(policy, {name: column[rows] for name, column in data.items()})
    assert f"Risk {risk:.2%}" in uq(*command, "--ids", ours).stdout


@pytest.mark.parametrize("labelled", ["random rows", "a row per id"])
def test_ids_with_many_rows_weigh_no_more_for_having_more_labels(rng, draw, labelled):
    once, often = draw(4000, 4, scale=1), draw(40_000, 4, scale=8)
    data = {key: np.r_[once[key], often[key]] for key in once}
    ids = np.r_[:4000, np.arange(4000, 8000).repeat(10)]
    seen = rng.random(len(ids)) < 0.1 if labelled == "random rows" else np.diff(ids, prepend=-1) > 0
    known = data | {"ids": ids, "labels": np.where(seen, data["labels"], -1)}
    allow = [] if labelled == "random rows" else ["selective-labels"]
    policy = uq_cli.calibrate(known, coverage=0.9, allow=allow)
    holds = policy.decide(data["logits"]).set[range(len(ids)), data["labels"]]
    assert np.average(holds, weights=1 / np.bincount(ids)[ids]) == pytest.approx(0.9, abs=0.03)
