"""A report's rates are those of the model, and its first line says which model that is."""

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from scipy.special import softmax

import uq_cli


@pytest.fixture
def outputs(rng):
    """Calibrated logits, their labels, and which rows the model is sure of."""
    logits = rng.normal(0, 3, (600, 4))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    return logits, labels, softmax(logits, 1).max(1) > 0.8


@pytest.mark.parametrize("line", ["eval --id a", "compare a.npz a.npz", "eval --id b --shifted a"])
def test_labels_for_the_sure_rows_only_are_refused(uq, save, outputs, line):
    logits, labels, is_sure = outputs
    save("a.npz", logits=logits, labels=np.where(is_sure, labels, -1))
    save("b.npz", logits=logits, labels=labels)
    assert "a.npz: its labelled and unlabelled rows" in uq(*line.split(), code=2).stderr
    uq(*line.split(), "--allow", "selective-labels")


@pytest.mark.parametrize("layout", ["logits", "multilabel", "confidence", "uncertainty"])
def test_labels_for_a_random_part_give_its_rate(rng, outputs, layout):
    logits, labels, is_sure = outputs

    def accuracy(kept):
        given, sureness = np.where(kept, labels, -1), softmax(logits, 1).max(1)
        arrays, options = {"logits": logits, "labels": given}, {}
        if layout == "multilabel":  # Each label is as sure, and as right, as one of the rows.
            is_on = np.where(kept, logits.argmax(1) == labels, -1)
            arrays = {"logits": 5 * sureness.reshape(-1, 3), "labels": is_on.reshape(-1, 3)}
            options = {"multilabel": True}
        elif layout != "logits":
            score = sureness if layout == "confidence" else -9 * np.log(sureness)
            arrays = {"prediction": logits.argmax(1), "labels": given, layout: score}
        return uq_cli.evaluate(arrays, **options).quality["accuracy"].value

    with pytest.raises(uq_cli.UqError, match="a random part"):
        accuracy(is_sure)
    drawn = rng.random(600) < 0.3
    assert accuracy(drawn) == approx(np.mean((logits.argmax(1) == labels)[drawn]))


@pytest.mark.parametrize(
    ("mark", "options"), [(-100, {}), (9, {"ignore_label": 9}), (9, {"ood_where": "labels=9"})]
)
def test_ignored_and_ood_rows_are_not_unlabelled(outputs, mark, options):
    logits, labels, is_sure = outputs
    arrays = {"logits": logits, "labels": np.where(is_sure, labels, mark)}
    found = uq_cli.evaluate(arrays, measure="msp", **options).quality["accuracy"].value
    assert found == approx(np.mean((logits.argmax(1) == labels)[is_sure]))


def test_seeds_in_one_glob_are_called_an_ensemble(rng, save, outputs):
    logits, labels, _ = outputs
    for seed in range(3):
        save(f"seed{seed}/test.npz", logits=logits + rng.normal(size=(600, 4)), labels=labels)
    report = uq_cli.evaluate("seed*/test.npz", measure="msp")
    assert report.render().startswith("test (3 files were taken as one ensemble;")
    comparison = uq_cli.compare(["one=seed0/test.npz", "all=seed*/test.npz"])
    assert "The files of all were taken as one ensemble" in comparison.summary().model
    assert (
        "ensemble" not in uq_cli.evaluate("seed*/test.npz", measure="msp", join="groups").render()
    )
