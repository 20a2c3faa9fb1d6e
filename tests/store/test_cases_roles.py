"""Files whose columns were once given the wrong role."""

import json

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import uq_cli
from tests.store.cases import (
    ANIMALS,
    advice,
    assert_gives,
    auroc,
    doubt,
    ece,
    evaluate,
    model,
    msp,
    right_for,
    right_for_answers,
    table,
    titled,
)
from uq_cli import UqError


@pytest.mark.parametrize("names", [np.array(["neg", "pos"]), np.arange(2)], ids=["text", "numbers"])
def test_a_label_column_that_is_the_prediction(rng, names):
    logits, gold = model(rng, classes=2)
    probs = titled(["prob_neg", "prob_pos"], softmax(logits, 1))
    file = table("a.csv", {"label": names[logits.argmax(1)], **probs, "gold": names[gold]})
    message = doubt("gold", file)
    assert_gives(right_for(logits, gold), evaluate(file, **advice(message)))


def test_a_pipelines_label_and_score():
    rows = {"text": ["good", "bad"], "label": ["POSITIVE", "NEGATIVE"], "score": [0.99, 0.98]}
    scores = uq_cli.score(table("a.csv", rows), strict=True)
    assert scores["prediction"][0] != scores["prediction"][1]
    assert_allclose(scores["msp"], [0.01, 0.02])


@pytest.mark.parametrize("classes", [2, 10])
@pytest.mark.parametrize("title", ["confidence", "probability", "score"])
def test_a_prediction_and_its_confidence(rng, title, classes):
    logits, labels = model(rng, classes=classes)
    prediction, confidence = logits.argmax(1), 1 - msp(logits)
    file = table("a.csv", {"true_label": labels, "pred_label": prediction, title: confidence})
    right = right_for_answers(prediction, labels, confidence)
    right |= {"ece": ece(confidence, prediction == labels), "nll": None, "brier": None}
    assert_gives(right, evaluate(file))


def test_a_prediction_beside_the_probability_of_class_1(rng):
    logits, labels = model(rng, classes=2)
    columns = {"y_true": labels, "y_pred": logits.argmax(1), "score": softmax(logits, 1)[:, 1]}
    assert_gives(right_for(logits, labels), evaluate(table("a.csv", columns)))


def test_predictions_are_kept():
    rows = {"id": ["a", "b"], "prediction": [7, 3], "probability": [0.9, 0.4]}
    scores = uq_cli.score(table("a.csv", rows), strict=True)
    assert_array_equal(scores["prediction"], [7, 3])
    assert_allclose(scores["msp"], [0.1, 0.6])


def test_openood(rng):
    (logits, labels), (far, _) = model(rng, classes=10), model(rng, classes=10, scale=1.5)
    np.savez("id.npz", pred=logits.argmax(1), conf=1 - msp(logits), label=labels)
    np.savez("ood.npz", pred=far.argmax(1), conf=1 - msp(far), label=np.full(len(far), -1))
    right = right_for_answers(logits.argmax(1), labels, -msp(logits))
    assert_gives(right | {"ood": auroc(msp(logits), msp(far))}, evaluate("id.npz", "ood.npz"))


def test_only_an_own_score(rng):
    near, far = rng.uniform(0, 0.6, 300), rng.uniform(0.4, 1, 300)
    np.savez("id.npz", **{"scores/mine": near})
    np.savez("ood.npz", **{"scores/mine": far})
    report = uq_cli.evaluate("id.npz", "ood.npz", strict=True)
    assert report.value("mine", "auroc", "ood") == pytest.approx(auroc(near, far))


def test_a_prediction_is_not_a_class(rng):
    logits, labels = model(rng)
    probs = titled([f"pred_proba_{k}" for k in range(3)], softmax(logits, 1))
    file = table("a.csv", probs | {"y_true": labels, "y_pred": logits.argmax(1)})
    assert_gives(right_for(logits, labels), evaluate(file))


def test_a_class_named_loss(rng):
    logits, labels = model(rng)
    file = table("a.csv", titled(["win", "draw", "loss"], logits) | {"label": labels})
    assert_gives(right_for(logits, labels), evaluate(file))


DERIVED = {
    "max_prob": lambda z: 1 - msp(z),
    "top": lambda z: z.max(1),
    "h": lambda z: -(softmax(z, 1) * np.log(softmax(z, 1))).sum(1),
    "winner": lambda z: z.argmax(1),
    "step": lambda z: np.arange(len(z)),
}


@pytest.mark.parametrize("title", DERIVED)
def test_a_column_that_is_not_a_class(rng, title):
    logits, labels = model(rng)
    extra = {title: DERIVED[title](logits), "label": labels}
    file, options = table("a.csv", titled(ANIMALS, logits) | extra), {}
    try:
        evaluate(file)
    except UqError as error:
        options = advice(str(error).replace("as in", "give"))
    assert_gives(right_for(logits, labels), evaluate(file, **options))


@pytest.mark.parametrize("library", ["pyarrow", "pandas", "polars"])
def test_a_frame_in_python(rng, library):
    logits, labels = model(rng, classes=2)
    columns = titled(["logit_0", "logit_1"], logits) | {"label": labels}
    make = pa.table if library == "pyarrow" else pytest.importorskip(library).DataFrame
    assert_gives(right_for(logits, labels), evaluate(make(columns)))


def test_an_ood_set_named_like_a_kind(rng):
    id, a, b = (model(rng, scale=scale)[0] for scale in (3, 2, 1))
    with pytest.raises(UqError, match="far"):
        uq_cli.evaluate(id, {"logits": a, "far": b})
    report = uq_cli.evaluate(id, {"near": a, "far": b}, measure="msp")
    assert len(report.ood) == 2
    assert report.value("msp", "auroc", "far") == pytest.approx(auroc(msp(id), msp(b)))


def test_the_intent_data_needs_no_option(uq, checkout):
    """The values are those of its README, by scikit-learn."""
    options = "--dir sample_data/intents --id test --ood oos --format json"
    result = uq("eval", *options.split(), "--strict", "--measure", "entropy,energy,msp,margin")
    report = json.loads(result.stdout)
    assert report["id"]["accuracy"] == pytest.approx(0.939333, abs=1e-6)
    aurocs = {}
    for row in report["results"]:
        if row["metric"] == "auroc":
            aurocs.setdefault(row["set"], []).append(round(100 * row["value"], 2))
    assert aurocs == {"oos": [97.28, 97.22, 96.69, 94.91], "test": [87.33, 81.23, 91.40, 92.84]}
