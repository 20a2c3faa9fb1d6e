"""Files whose labels were once matched with the wrong classes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.special import softmax

import uq_cli
from tests.store.cases import (
    ANIMALS,
    advice,
    assert_gives,
    auroc,
    doubt,
    evaluate,
    evaluate_or_refuse,
    model,
    msp,
    right_for,
    table,
    titled,
)
from uq_cli import UqError


def test_a_class_named_minus_one(rng):
    logits, labels = model(rng)
    columns = titled(["logit_-1", "logit_0", "logit_1"], logits) | {"label": labels - 1}
    assert_gives(right_for(logits, labels), evaluate(table("a.csv", columns)))


@pytest.mark.parametrize("one_column", [False, True])
def test_labels_of_minus_and_plus_one(rng, one_column):
    logits, labels = model(rng, classes=2)
    saved = logits[:, 1] - logits[:, 0] if one_column else logits
    np.savez("a.npz", logits=saved, labels=2 * labels - 1)
    assert_gives(right_for(logits, labels), evaluate("a.npz"))


@pytest.mark.parametrize(
    ("title", "names"), [("prob_fraud", ["fraud", "legit"]), ("prob_0", [0, 1])]
)
def test_one_columns_title_names_its_class(rng, title, names):
    logits, labels = model(rng, classes=2)
    columns = {title: softmax(logits, 1)[:, 0], "label": np.array(names)[labels]}
    assert_gives(right_for(logits, labels), evaluate(table("a.csv", columns)))


@pytest.mark.parametrize(("first", "options"), [(1, {}), (1, {"first_label": 1}), (0, {})])
def test_titles_give_the_labels_numbers(rng, first, options):
    logits, labels = model(rng, classes=5)
    logits, labels = logits[labels < 3], labels[labels < 3]
    probs = titled([f"p_{k}" for k in range(1, 6)], softmax(logits, 1))
    file = table("a.csv", probs | {"label": labels + first})
    assert_gives(right_for(logits, labels), evaluate(file, **options))
    scores = uq_cli.score(file, **options)
    assert_array_equal([scores["prediction"], scores["label"]], [logits.argmax(1), labels])


def test_labels_from_one(rng):
    logits, labels = model(rng)
    for kept in (labels >= 0, labels < 2):  # Without the last class, every label is in range.
        np.savez("a.npz", logits=logits[kept], labels=labels[kept] + 1)
        options = advice(doubt("first-label", "a.npz"))
        assert_gives(right_for(logits[kept], labels[kept]), evaluate("a.npz", **options))


def assert_gives_or_refuses(right, file):
    if found := evaluate_or_refuse(file):
        assert_gives(right, found)


def test_labels_that_could_be_positions_or_names_are_refused(rng):
    logits, labels = model(rng)
    names = np.array([0, 2, 1])
    for saved, options in ((labels, {"first_label": 0}), (names[labels], {"class_names": "0,2,1"})):
        np.savez("a.npz", logits=logits, labels=saved, class_names=names)
        with pytest.raises(UqError, match=r"--first-label 0.*--class-names"):
            evaluate("a.npz")
        assert_gives(right_for(logits, labels), evaluate("a.npz", **options))


def test_numbers_sorted_as_text_name_their_classes(rng):
    logits, places = model(rng, classes=12)
    names = np.array(sorted(map(str, range(12))))
    columns, by_number = titled(names, logits), logits[:, np.argsort(names.astype(int))]
    file = table("a.csv", columns | {"label": names[places]})
    assert_gives(right_for(logits, places), evaluate(file))
    # These labels would be far more accurate as the columns' places in the file.
    file = table("b.csv", columns | {"label": places})
    assert_gives_or_refuses(right_for(by_number, places), file)


@pytest.mark.parametrize("stem", ["prob_", "p_", "p", ""])
def test_a_good_model_whose_numbered_columns_are_swapped(rng, stem):
    logits, labels = model(rng, classes=2)
    columns = titled([f"{stem}1", f"{stem}0"], softmax(logits, 1)[:, ::-1]) | {"label": labels}
    assert_gives(right_for(logits, labels), evaluate(table("a.csv", columns)))


@pytest.mark.parametrize("stem", ["prob_", "p_", "p", ""])
def test_a_bad_model_whose_numbered_columns_are_swapped(rng, uq, stem):
    """It would be nearly always right, if the first column were class 0."""
    logits, opposite = model(rng, 500, classes=2, scale=20)
    labels = 1 - opposite
    columns = titled([f"{stem}1", f"{stem}0"], softmax(logits, 1)[:, ::-1]) | {"label": labels}
    accuracy = np.mean(logits.argmax(1) == labels)
    assert accuracy < 0.05
    if found := evaluate_or_refuse(table("a.csv", columns)):
        assert found["accuracy"] == pytest.approx(accuracy)
    uq("eval", "--id", "a.csv", "--require", "accuracy>=0.9", code=1 if found else 2)


def test_class_names_that_end_in_numbers(rng):
    logits, labels = model(rng)
    names = np.array(["CD8", "CD4", "CD19"])
    for saved in (labels, names[labels]):
        file = table("a.csv", titled(names, logits) | {"label": saved})
        assert_gives(right_for(logits, labels), evaluate(file, class_names="CD8,CD4,CD19"))


@pytest.mark.parametrize(
    ("prefix", "names"), [("", ["n01440764", "n01443537", "n01484850"]), (".pred_", ANIMALS)]
)
def test_titles_that_hold_the_labels(rng, prefix, names):
    logits, labels = model(rng)
    probs = titled([prefix + name for name in names], softmax(logits, 1))
    file = table("a.csv", probs | {"truth": np.array(names)[labels]})
    assert_gives(right_for(logits, labels), evaluate(file))


def animals(name, logits, order=(0, 1, 2), **others):
    return table(name, {f"logit_{ANIMALS[k]}": logits[:, k] for k in order} | others)


def test_a_members_classes_in_another_order(rng):
    logits, labels = model(rng)
    other = logits + rng.normal(size=logits.shape)
    files = [animals("a.csv", logits, label=ANIMALS[labels]), animals("b.csv", other, (2, 0, 1))]
    mean = np.log(softmax([logits, other], -1).mean(0))
    assert_gives(right_for(mean, labels), evaluate(files))


def test_an_ood_sets_classes_in_another_order(rng):
    logits, far = model(rng)[0], model(rng, scale=1)[0]
    found = evaluate(animals("a.csv", logits), animals("b.csv", far, (2, 0, 1)))
    assert found["ood"] == pytest.approx(auroc(msp(logits), msp(far)))


def test_a_policys_classes_in_another_order(rng):
    (logits, labels), new = model(rng), model(rng)[0]
    policy = uq_cli.calibrate(animals("a.csv", logits, label=ANIMALS[labels]), coverage=0.8)
    decisions = uq_cli.apply(policy, animals("b.csv", new, (2, 0, 1)), strict=True)
    assert_array_equal(decisions["prediction"], new.argmax(1))


@pytest.mark.parametrize("with_ids", [False, True])
def test_an_empty_first_label(rng, with_ids):
    logits, labels = model(rng)
    ids = {"id": np.arange(len(labels))} if with_ids else {}
    table("y.csv", ids | {"label": ["", *map(str, labels[1:])]})
    np.savez("a.npz", logits=logits)
    right = right_for(logits[1:], labels[1:]) | {"ignored": 1}
    assert_gives(right, evaluate("a.npz", labels="y.csv"))


def test_a_key_per_batch_in_both_files(rng):
    logits, labels = model(rng)
    for name, values in (("a.npz", logits), ("labels.npz", labels)):
        np.savez(name, **{str(n): part for n, part in enumerate(np.array_split(values, 13))})
    found = evaluate("a.npz", key="*", join="samples", labels="labels.npz:*")
    assert_gives(right_for(logits, labels), found)


def test_labels_are_joined_by_id(rng):
    logits, labels = model(rng)
    ids, some = np.char.add("q", np.arange(300).astype(str)), rng.permutation(300)[:200]
    np.savez("a.npz", logits=logits, ids=ids)
    table("y.csv", {"id": ids[some], "label": labels[some]})
    right = right_for(logits[some], labels[some]) | {"ignored": 100}
    assert_gives(right, evaluate("a.npz", labels="y.csv"))
    for bad in ("q300", ids[some[0]]):
        table("y.csv", {"id": [*ids[some], bad], "label": [*labels[some], 0]})
        with pytest.raises(UqError, match=rf"y\.csv.*{bad}"):
            evaluate("a.npz", labels="y.csv")
