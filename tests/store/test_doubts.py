"""Each doubt has a sound file that resembles it, and that must pass. See also test_cases_*."""

import numpy as np
import pytest
from scipy.special import log_softmax, softmax

import uq_cli
from tests.store.cases import advice, assert_gives, doubt, evaluate, model, right_for, table, titled
from uq_cli import UqError


def rare_class(rng):
    """It never predicts the rare class, and so has just the accuracy of chance."""
    z = np.minimum(rng.normal(-3, 1.5, 2000), -0.1)
    return {"logits": z, "labels": z + rng.logistic(size=2000) > 0}


def weak_model(rng):
    logits, labels = model(rng, 60, 2, scale=0.4)
    return {"logits": logits, "labels": labels}


def lost_class(rng):
    logits, labels = model(rng, 600, 5)
    logits[:, 0] -= 50
    return {"logits": logits, "labels": labels}


SOUND = [
    rare_class,
    weak_model,
    lost_class,
    lambda rng: {"logits": model(rng)[0] * [0, 1, 1]},  # A reference class.
    lambda rng: {"logits": model(rng)[0].round()},
    lambda rng: {"logits": log_softmax(model(rng)[0], 1)},
    lambda rng: {"logits": model(rng)[0] + [40, 20, 0]},
    lambda rng: {"logits": model(rng)[0], "ids": np.arange(300) // 5},  # Patients.
    lambda rng: {"logits": np.zeros((300, 2)), "scores/mine": rng.random(300)},
    lambda rng: {"logits": rng.normal(size=(4, 300, 5))},
    lambda rng: {"evidence": np.maximum(model(rng)[0] - 2, 0) * (np.arange(300) < 297)[:, None]},
    lambda rng: {"probs": softmax(model(rng, scale=0.1)[0], 1)},
]


@pytest.mark.parametrize("arrays", SOUND)
def test_sound_files_pass(rng, arrays):
    np.savez("a.npz", **(saved := arrays(rng)))
    outputs = next(iter(saved.values()))
    assert uq_cli.inspect("a.npz", strict=True)["samples"] in outputs.shape


def test_a_perfect_model_beside_other_columns(rng):
    logits = model(rng)[0]
    labels = logits.argmax(1)
    others = {"fold": rng.integers(0, 3, 300), "domain": labels // 2, "copy": labels}
    file = table("a.csv", titled(["p0", "p1", "p2"], softmax(logits, 1)) | {"y": labels} | others)
    assert evaluate(file)["accuracy"] == 1


def test_shuffled_labels_of_a_rare_class(rng):
    saved = rare_class(rng)
    np.savez("a.npz", logits=saved["logits"], labels=rng.permutation(saved["labels"]))
    doubt("belong to these rows", "a.npz")


def test_two_classes_of_many_have_changed_places(rng):
    logits, labels = model(rng, 600, 10)
    np.savez("a.npz", logits=logits[:, [0, 1, 2, 7, 4, 5, 6, 3, 8, 9]], labels=labels)
    doubt("labelled [37] are mostly predicted as [37]", "a.npz")


def test_minus_one_as_a_class_that_nothing_names(rng):
    logits, labels = model(rng)
    np.savez("a.npz", logits=logits, labels=labels - 1)
    doubt("If -1 is a class", "a.npz")
    np.savez("a.npz", logits=logits, labels=np.where(labels == 2, -1, labels))
    right = right_for(logits[labels < 2], labels[labels < 2]) | {"ignored": np.sum(labels == 2)}
    assert_gives(right, evaluate("a.npz", **advice(doubt("labelled -1", "a.npz"))))


def test_a_group_in_another_row_order(rng):
    logits, labels = model(rng, 2000)
    np.savez(
        "a.npz", logits=[logits, logits / 2, rng.permutation(logits)], labels=labels, axes="gnk"
    )
    doubt(r"group 2\): accuracy", "a.npz")


def test_members_that_only_the_labels_or_the_id_set_show_to_be_shuffled(rng):
    logits, labels = model(rng)
    sound = logits + rng.normal(size=(2, 300, 3))
    np.savez("sound.npz", logits=sound)
    np.savez("a.npz", logits=[sound[0], rng.permutation(sound[1])], labels=labels)
    doubt("row order", "a.npz")
    doubt("a.npz.*row order", "sound.npz", "a.npz")


def test_softmax_twice(rng):
    logits, labels = model(rng, scale=5)
    np.savez("a.npz", probs=softmax(softmax(logits, 1), 1), labels=labels)
    doubt("second softmax", "a.npz")


def test_probabilities_as_evidence(rng):
    logits, labels = model(rng)
    np.savez("a.npz", evidence=softmax(logits, 1), labels=labels)
    assert_gives(right_for(logits, labels), evaluate("a.npz", **advice(doubt("sum to 1", "a.npz"))))


def test_log_probabilities_of_some_choices(rng):
    logits, labels = model(rng)
    np.savez("a.npz", out=log_softmax(logits, 1) - rng.random((300, 1)), labels=labels)
    options = advice(doubt("only some classes", "a.npz"))
    assert_gives(right_for(logits, labels), evaluate("a.npz", **options))


def test_labels_stacked_beside_the_logits(rng):
    np.save("a.npy", np.column_stack(model(rng)))
    doubt("column 3 .* whole numbers", "a.npy", "a.npy")


@pytest.mark.parametrize("filler", [0, -100])
def test_padding_that_nothing_marks(rng, filler):
    logits = model(rng)[0].reshape(30, 10, 3)
    logits[:, 7:] = filler
    np.savez("a.npz", logits=logits, axes="ntk")
    doubt("90 of the 300 rows.*mask", "a.npz", "a.npz")


def test_a_file_that_was_appended_to_twice(rng):
    (logits, labels), rows = model(rng), np.arange(400) % 300
    np.savez("a.npz", logits=logits[rows], labels=labels[rows], ids=rows)
    assert_gives(right_for(logits, labels) | {"samples": 300}, evaluate("a.npz"))


def test_an_uncertainty_saved_as_a_confidence(rng):
    logits, labels = model(rng)
    columns = {"label": labels, "pred": logits.argmax(1), "score": 1 - softmax(logits, 1).max(1)}
    doubt("surer of its mistakes", table("a.csv", columns))
    found = evaluate("a.csv", uncertainty="score", measure="score")
    assert found["auroc"] == pytest.approx(right_for(logits, labels)["auroc"])


@pytest.mark.parametrize(
    ("first", "is_read"), [(0.9, True), (0.86, True), (0.84, False), (0.9001, False), (1.02, False)]
)
def test_rounding_explains_only_so_much(first, is_read):
    """Thirty classes at two decimals can lose 0.15. Zeros cannot have been rounded up."""
    probs = np.array([[first, *[0] * 29]])
    if is_read:
        assert uq_cli.score(probs, kind="probs", measure="msp")["msp"] == [0]
    else:
        with pytest.raises(UqError, match=f"sum to {first}"):
            uq_cli.score(probs, kind="probs")


def test_one_bad_row_is_not_blamed_on_the_kind(rng):
    probs = softmax(model(rng)[0], 1)
    probs[7] = [3, -1, 2]
    with pytest.raises(UqError, match=r"in row 7\. Correct that row"):
        uq_cli.score(probs, kind="probs")
