"""Policies on answers, multi-label outputs and logs, and the options that choose rows and names."""

import csv
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.special import expit, log_softmax, softmax
from scipy.stats import entropy

import uq_cli
from uq_cli import Policy, UqError, UqWarning

pytestmark = pytest.mark.filterwarnings("ignore:.*seems to have shifted")
NAMES = np.array(["bill", "card", "lost card"])


@pytest.fixture
def answers(rng):
    def answers(rows):
        sure, predicted = rng.beta(6, 1, rows), rng.integers(3, size=rows)
        true = (predicted + (rng.random(rows) > sure)) % 3
        columns = {"prediction": NAMES[predicted], "confidence": sure, "label": NAMES[true]}
        return pd.DataFrame(columns)

    return answers


def rows_of(text):
    return list(csv.DictReader(text.splitlines()))


def test_answers_are_accepted_by_their_confidence(uq, answers, assert_same):
    answers(3000).to_csv("val.csv", index=False)
    shown = uq("calibrate", "val.csv", "--max-risk", 0.1, "-o", "p.json").stdout
    assert "abstain unless confidence >= 0." in shown
    policy, new = Policy.load("p.json"), answers(3000)
    assert json.loads(Path("p.json").read_text())["format"] == 3
    accepted = (1 - new.confidence <= policy.risk.threshold).to_numpy()
    found = uq_cli.apply(policy, new)
    assert_array_equal(found["decision"] == "accept", accepted)
    assert found.reached.risk == pytest.approx((new.prediction != new.label)[accepted].mean())
    assert found.reached.risk <= 0.1
    assert_same(policy.decide(confidence=new.confidence), found)
    reasons = [policy.decide(confidence=c).reason for c in (1, 0.1, np.nan, 97)]
    assert reasons == ["", "risk", "invalid", "invalid"]
    with pytest.raises(UqError, match="Give confidence="):
        policy.decide()
    with pytest.raises(UqError, match=r"a confidence outside \[0, 1\]"):
        uq_cli.apply(policy, new.assign(confidence=100 * new.confidence))
    single = new.astype({"confidence": np.float32})
    assert_same(policy.decide(confidence=single.confidence), uq_cli.apply(policy, single))

    new[["prediction", "confidence"]].to_csv("new.csv", index=False)
    rows = rows_of(uq("apply", "p.json", "new.csv", "--names").stdout)
    assert [row["prediction"] for row in rows] == new.prediction.tolist()
    assert "Accepted" in uq("apply", "p.json", "new.csv", "--format", "table").stdout


def test_answers_that_are_only_right_or_wrong_remember_their_confidence_column(uq, answers):
    table = answers(3000)
    graded = {"ok": table.prediction == table.label, "judge": 10 * table.confidence}
    pd.DataFrame(graded).to_csv("val.csv", index=False)
    roles = {"correct": "ok", "confidence": "judge"}
    policy = uq_cli.calibrate("val.csv", max_risk=0.1, measure="auto", **roles, out="p.json")
    new = pd.DataFrame({"confidence": [0.0, 1.0], "judge": [9.99, 1.0]})
    assert uq_cli.apply(policy, new)["decision"].tolist() == ["accept", "abstain"]
    assert policy.decide(confidence=new.judge).accept.tolist() == [True, False]
    assert uq_cli.apply(policy, new / 10)["decision"].tolist() == ["abstain"] * 2
    new.to_csv("new.csv", index=False)
    assert "abstain" in uq("apply", "p.json", "new.csv", "--format", "table").stdout


def test_answers_are_sliced_by_the_name_of_their_class(answers):
    table = answers(6000)
    table.loc[table.prediction == "bill", "label"] = "card"
    policy = uq_cli.calibrate(table, max_risk=0.15, by="class")
    for answer, reason in {"bill": "slice", "card": "", "lost card": "", "new": "slice"}.items():
        new = pd.DataFrame({"prediction": [answer, "zebra"], "confidence": 0.999})
        assert uq_cli.apply(policy, new)["reason"].tolist() == [reason, "slice"]
        assert policy.decide(confidence=0.999, slice=answer).reason == reason
    with pytest.raises(UqError, match="has no predictions"):
        uq_cli.apply(policy, pd.DataFrame({"correct": [True, False], "confidence": 0.9}))


@pytest.mark.parametrize(
    ("goal", "phrase"),
    [({"coverage": 0.9}, "only answers"), ({"fit_temperature": True}, "scales logits")],
)
def test_answers_have_no_sets_or_temperature(answers, goal, phrase):
    with pytest.raises(UqError, match=phrase):
        uq_cli.calibrate(answers(99), **goal)


def test_each_label_of_a_multi_label_model_is_decided(rng, assert_same):
    logits = 4 * rng.normal(size=(2000, 5))
    data = {"logits": logits, "labels": (rng.random((2000, 5)) < expit(logits)).astype(int)}
    uq_cli.calibrate(data, max_risk=0.05, coverage=0.9, set_method="aps", out="p.json")
    policy, new = Policy.load("p.json"), 4 * rng.normal(size=(50, 5))
    accepted = entropy([expit(new), expit(-new)]) <= policy.risk.threshold
    found = uq_cli.apply(policy, new)
    assert_array_equal(found["decision"] == "accept", accepted)
    assert_array_equal(found["prediction"], new > 0)
    assert_same(policy.decide(new), found)
    assert_array_equal(policy.decide(new[0]).accept, accepted[0])
    assert "one label of a new sample" in str(policy)
    with pytest.raises(UqError, match="4 labels per sample, but the policy is for 5"):
        uq_cli.apply(policy, new[:, :4])
    with pytest.raises(UqError, match=r"takes \(5,\)"):
        policy.decide(new[:, :4])


def test_a_failed_reply_is_always_abstained_on_and_moves_no_set(draw):
    logits, labels = draw(600, 3).values()
    failed, classes = np.arange(600) % 10 == 5, ["A", "B", "C"]
    with Path("log.jsonl").open("w") as log:
        for n, row in enumerate(log_softmax(logits, axis=1)):
            top = [{"token": classes[k], "logprob": row[k]} for k in np.argsort(-row)]
            reply = {"message": {"content": top[0]["token"]}, "finish_reason": "stop"}
            reply["logprobs"] = {"content": [top[0] | {"top_logprobs": top}]}
            line = {"error": {"message": "busy"}} if failed[n] else {"choices": [reply]}
            print(json.dumps(line | {"label": classes[labels[n]]}), file=log)
    given = {"class_names": classes, "labels": "label"}
    policy = uq_cli.calibrate("log.jsonl", coverage=0.9, **given)
    scores = 1 - softmax(logits, axis=1)[np.arange(600), labels]
    assert policy.sets.threshold == pytest.approx(np.sort(scores[~failed])[486])
    goals = {"max_risk": 0.3, "coverage": 0.8, "measure": "auto", "fit_temperature": True}
    with warnings.catch_warnings(action="ignore", category=UqWarning):
        combined = uq_cli.calibrate("log.jsonl", **goals, **given)
    for each in (policy, combined):
        found = uq_cli.apply(each, "log.jsonl")
        assert_array_equal(found["reason"] == "failed", failed)
        assert set(found["decision"][failed]) == {"abstain"}
        assert found["set"][failed].all()
        assert found.reached.rows == 600


def test_a_policy_reads_a_new_log_as_it_read_its_own(rng, draw):
    def write(name, logits, labels):
        """An lm-evaluation-harness log whose k-th choice has k + 1 letters."""
        with Path(name).open("w") as log:
            for n, (row, label) in enumerate(zip(log_softmax(logits, axis=1), labels, strict=True)):
                choices = {
                    f"gen_args_{k}": {"arg_0": f"Q{n}", "arg_1": " " + chr(97 + n % 26) * (k + 1)}
                    for k in range(len(row))
                }
                scores = [[str(value * (k + 1)), "False"] for k, value in enumerate(row)]
                line = {"doc_id": n, "doc": {}, "target": str(label), "arguments": choices}
                print(json.dumps(line | {"filtered_resps": scores, "resps": scores}), file=log)

    write("val.jsonl", *draw(300, 4).values())
    policy = uq_cli.calibrate("val.jsonl", accept_id=0.8, coverage=0.7, length_norm=True)
    logits, labels = draw(40, 3).values()
    write("new.jsonl", logits, labels)
    found = uq_cli.apply(policy.to_dict(), "new.jsonl")
    assert found["score"] == pytest.approx(entropy(softmax(logits, axis=1), axis=1))
    assert found["set"].shape == (40, 3)
    with pytest.raises(UqError, match="fitted without it"):
        uq_cli.apply(uq_cli.calibrate("val.jsonl", accept_id=0.8), "new.jsonl", length_norm=True)


def test_rows_marked_as_ood_are_left_out_of_a_fit_without_a_risk_check(uq, draw):
    logits, labels = draw(900, 3).values()
    is_ood = np.arange(900) % 3 == 0
    logits[is_ood] /= 4
    table = pd.DataFrame(
        {"logits": list(logits), "label": labels, "from": np.where(is_ood, "web", "app")}
    )
    table.to_parquet("all.parquet")
    goals = {"accept_id": 0.9, "coverage": 0.6}
    policy = uq_cli.calibrate("all.parquet", ood_where="from=web", **goals, out="p.json")
    clean = uq_cli.calibrate(logits[~is_ood], labels=labels[~is_ood], **goals)
    assert (policy.checks, policy.sets) == (clean.checks, clean.sets)
    accepted = clean.decide(logits[is_ood]).accept.sum()
    result = uq("apply", "p.json", "all.parquet", "--ood-where", "from=web", "--strict")
    assert f"Of 300 OOD rows it accepted {accepted}, which count as wrong." in result.stderr
    assert len(rows_of(result.stdout)) == 900


@pytest.mark.parametrize("spaces", [False, True])
def test_names_and_kept_columns_with_the_classes_in_another_order(uq, draw, save, spaces):
    data, names = draw(600, 3, scale=1), NAMES if spaces else np.char.replace(NAMES, " ", "_")
    policy = uq_cli.calibrate(
        data | {"class_names": names}, coverage=0.9, set_method="aps", out="p.json"
    )
    expected, order = policy.decide(data["logits"]), [2, 0, 1]
    text = np.array([f"query {n}" for n in range(600)])
    save("new.npz", logits=data["logits"][:, order], class_names=names[order], text=text)
    command = ["apply", "p.json", "new.npz", "--names", "--keep", "text"]
    lines = list(map(json.loads, uq(*command, "--format", "jsonl").stdout.splitlines()))
    assert [line["set"] for line in lines] == [names[held].tolist() for held in expected.set]
    assert [line["prediction"] for line in lines] == names[expected.prediction].tolist()
    assert [line["text"] for line in lines] == text.tolist()
    read = json.loads if spaces else str.split
    assert [read(row["set"]) for row in rows_of(uq(*command).stdout)] == [n["set"] for n in lines]
    assert names[expected.prediction[0]] in uq(*command, "--format", "table").stdout
    for suffix in ("h5", "npz", "parquet"):
        uq(*command, "-o", f"out.{suffix}")


def test_a_policy_holds_its_warnings_and_strict_writes_nothing(uq, draw, save):
    data = draw(300, 3)
    Path("kept").mkdir()
    path = save(Path("kept/val.npz").absolute(), **data, ids=[f"anna{n // 2}" for n in range(300)])
    with pytest.warns(UqWarning) as given:
        uq_cli.calibrate(path, accept_id=0.95, coverage=0.98, out="p.json")
    stored = json.loads(text := Path("p.json").read_text())
    assert stored["warnings"] == [str(w.message).replace(str(path), "val.npz") for w in given]
    assert (stored["calibration"]["source"], "kept" in text, "anna" in text) == ("val.npz", 0, 0)
    assert "val.npz: the sets of" in str(Policy.load("p.json"))
    assert "fitted despite a warning" in uq("apply", "p.json", path).stderr
    goals = ["--accept-id", 0.95, "--coverage", 0.98]
    uq("calibrate", path, *goals, "--strict", "-o", "q.json", code=2)
    save("new.h5", logits=data["logits"] / 9)
    assert uq("apply", "p.json", "new.h5", "--strict", code=2).stdout == ""
    uq("apply", "p.json", "new.h5", "--strict", "-o", "q.csv", code=2)
    assert not list(Path().glob("q.*"))
