"""Reports on answers, failed replies, multi-label outputs and OOD rows inside the ID file."""

from pathlib import Path

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from scipy.special import expit, softmax
from sklearn import metrics

import uq_cli

ROWS = 80


@pytest.fixture
def answers(rng):
    labels, confidence = rng.integers(0, 3, ROWS), rng.uniform(0.4, 1, ROWS)
    prediction = np.where(rng.random(ROWS) < confidence, labels, (labels + 1) % 3)
    return {"prediction": prediction, "confidence": confidence, "labels": labels}


def skilled(rng):
    return rng.normal(size=(ROWS, 3)) + np.eye(3)[np.arange(ROWS) % 3]


def ece(confidence, right):
    bins = np.minimum((15 * confidence).astype(int), 14)
    return sum(abs(np.sum((right - confidence)[bins == n])) for n in range(15)) / len(right)


def test_answers_have_accuracy_and_ece_but_no_losses(answers):
    right, report = answers["prediction"] == answers["labels"], uq_cli.evaluate(answers)
    model = report.to_dict()["id"]
    assert (model["accuracy"], model["ece"]) == approx(
        (right.mean(), ece(answers["confidence"], right))
    )
    assert (model["nll"], model["brier"]) == (None, None)
    assert "probability" in model["nll_reason"]
    assert report.value("msp") == approx(metrics.roc_auc_score(right, answers["confidence"]))
    assert "No NLL or Brier" in report.render()


def test_correct_needs_no_classes_and_not_even_a_score(answers, save, uq):
    right = answers["prediction"] == answers["labels"]
    for name, correct in ("a", right), ("b", right & (np.arange(ROWS) % 2 == 0)):
        save(f"{name}.npz", correct=correct, **{"scores/nll": -answers["confidence"]})
    found = uq_cli.compare(["a.npz", "b.npz"], correct="correct", fail_on_regression=True)
    assert found.result("b.npz", "accuracy").difference.value == approx(-right[1::2].sum() / ROWS)
    assert not found.passed
    assert found.result("a.npz", "ece").reason == "there is no confidence between 0 and 1"
    assert found.result("a.npz", "macro_f1").reason == "there are no classes"
    save("bare.npz", prediction=answers["prediction"], labels=answers["labels"])
    for command in ["eval", "--id", "bare.npz"], ["compare", "bare.npz", "bare.npz"]:
        assert f"{100 * right.mean():.2f}" in uq(*command).stdout


def test_failed_rows_count_against_accuracy_and_nothing_else(rng, save):
    logits, labels, far = skilled(rng), np.arange(ROWS) % 3, rng.normal(size=(30, 3))
    failed = np.arange(ROWS) % 8 == 0
    for name, mask in ("a", failed), ("b", failed[::-1]):
        save(f"{name}/val.npz", logits=logits, labels=labels, failed=mask, uq_format=1)
        save(f"{name}/far.npz", logits=far, failed=np.arange(30) < 2, uq_format=1)
    report = uq_cli.evaluate("val", "far", dir="a", measure="msp", bootstrap=40)
    p, right = softmax(logits[~failed], axis=1), (logits.argmax(1) == labels)[~failed]
    model = report.to_dict()["id"]
    assert (model["failed"], model["accuracy"]) == (10, right.sum() / ROWS)
    assert model["nll"] == approx(metrics.log_loss(labels[~failed], p))
    assert model["ece"] == approx(ece(p.max(1), right))
    assert report.value("msp") == approx(metrics.roc_auc_score(right, p.max(1)))
    scores = np.r_[p.max(1), softmax(far[2:], axis=1).max(1)]
    expected = metrics.roc_auc_score(np.arange(98) < 70, scores)
    assert report.value("msp", set="far") == approx(expected)
    assert "no answer in 10 rows" in " ".join(report.render().split())
    change = uq_cli.compare(["b", "a"], "val", "far").result("a", "auroc", "far").difference
    assert change.low < change.value < change.high


@pytest.mark.slow
def test_pages_of_answers(answers):
    bare = {key: answers[key] for key in ("prediction", "labels")}
    failed = answers | {"failed": np.arange(ROWS) < 5, "uq_format": 1}
    for outputs, figures in (failed, 4), (bare, 0):
        uq_cli.evaluate(outputs, out="r.html")
        assert Path("r.html").read_text("utf-8").count("<img") == figures


def test_each_label_of_a_multilabel_model_is_a_binary_problem(rng):
    labels = (rng.random((ROWS, 4)) < 0.4).astype(int)
    logits = rng.normal(size=(ROWS, 4)) + 2 * labels - 1
    report = uq_cli.evaluate(logits, labels=labels, multilabel=True, measure="msp")
    found = {name: result.value for name, result in report.quality.items()}
    assert found["accuracy"] == approx(1 - metrics.hamming_loss(labels, logits > 0))
    assert found["macro_f1"] == approx(metrics.f1_score(labels, logits > 0, average="macro"))
    assert found["nll"] == approx(metrics.log_loss(labels.ravel(), expit(logits).ravel()))


def test_a_model_that_always_says_no_has_its_macro_f1_beside_its_accuracy(rng):
    labels = (rng.random((300, 50)) < 0.02).astype(int)
    logits = 0.3 * rng.normal(size=labels.shape) - 5
    report = uq_cli.evaluate(logits, labels=labels, measure="msp", require="accuracy>=0.95")
    start = f"id: per-label accuracy {100 - 100 * labels.mean():.2f}%, macro F1 0.00%"
    assert report.render().startswith(start)
    assert "(per label)" in report.gates[0].message


def test_matching_rows_become_an_ood_set(rng, save):
    logits, labels = skilled(rng), np.arange(ROWS) % 3
    is_far = np.arange(ROWS) % 5 == 0
    for name in "ab":
        save(f"{name}.npz", logits=logits, labels=labels, origin=np.where(is_far, "web", "lab"))
    expected = metrics.roc_auc_score(~is_far, softmax(logits, axis=1).max(1))
    report = uq_cli.evaluate("a", ood_where="origin=web", measure="msp", by="origin")
    assert report.value("msp", set=report.ood[0].name) == approx(expected)
    assert report.quality["accuracy"].value == np.mean((logits.argmax(1) == labels)[~is_far])
    assert {r.slice for r in report.slices} == {"origin=lab"}
    found = uq_cli.compare(["a.npz", "b.npz"], ood_where="origin=web", measure="msp")
    assert found.value("b.npz", "auroc", report.ood[0].name) == approx(expected)
    gate = f"{report.ood[0].name}/msp/auroc>=0.1"
    assert uq_cli.evaluate("a", ood_where="origin=web", require=gate).gates[0].value == approx(
        expected
    )


def test_a_run_with_its_classes_in_another_order_is_aligned(rng, save):
    logits, labels, names = skilled(rng), np.arange(ROWS) % 3, np.array(list("xyz"))
    save("a.npz", logits=logits, labels=labels, class_names=names)
    save("b.npz", logits=logits[:, ::-1], labels=2 - labels, class_names=names[::-1])
    found = uq_cli.compare(["a.npz", "b.npz"], by="class")
    assert {r.difference.value for r in found.slices if r.metric == "recall" and r.difference} == {
        0
    }


@pytest.mark.parametrize(
    "option", [{"measure": "label_doubt"}, {"require": "label_doubt/auroc>=0.5"}]
)
def test_label_doubt_is_refused(rng, option):
    with pytest.raises(uq_cli.UqError, match="uses the label"):
        uq_cli.evaluate(rng.normal(size=(9, 3)), labels=np.arange(9) % 3, **option)
