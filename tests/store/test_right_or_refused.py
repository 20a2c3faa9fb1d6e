"""Under default options a file gives its right numbers, or a refusal whose advice gives them."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from scipy.stats import entropy
from sklearn.metrics import roc_auc_score

import uq_cli
from tests.store.cases import (
    ANIMALS,
    Notes,
    advice,
    assert_gives,
    doubt,
    evaluate,
    model,
    right_for,
    table,
    titled,
)
from uq_cli import UqError, UqWarning


def npz(**arrays):
    np.savez("a.npz", **arrays)
    return "a.npz"


def columns(logits):
    return titled([f"logit_{k}" for k in range(logits.shape[1])], logits)


def probs_as_logits(rng):
    logits, labels = model(rng)
    return npz(logits=softmax(logits, 1), labels=labels), right_for(logits, labels)


def sigmoids_as_logits(rng):
    logits, labels = model(rng, classes=2)
    return npz(logits=softmax(logits, 1)[:, 1], labels=labels), right_for(logits, labels)


def label_is_prediction(rng):
    logits, labels = model(rng)
    saved = columns(logits) | {"label": logits.argmax(1), "human": labels}
    return table("a.csv", saved), right_for(logits, labels)


def signs_unlabelled(rng):
    logits, labels = model(rng, 1000, classes=2)
    known = (labels == 1) & (rng.random(1000) < 0.3)
    right = {"accuracy": np.mean(logits[known].argmax(1) == 1), "ignored": np.sum(~known)}
    return npz(logits=logits, labels=np.where(known, 1, -1)), right


def seldom_sure(rng):
    """The probability of class 4, with a few predictions on the other side of a half."""
    logits, labels = model(rng, classes=2)
    names, chance = np.array([2, 4]), softmax(logits, 1)[:, 1]
    saved = {"label": names[labels], "prediction": names[logits.argmax(1)], "probability": chance}
    return table("a.csv", saved), right_for(logits, labels)


def max_prob_column(rng):
    logits, labels = model(rng)
    saved = titled(ANIMALS, logits) | {"top": softmax(logits, 1).max(1), "label": labels}
    return table("a.csv", saved), right_for(logits, labels)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (probs_as_logits, "rows sum to 1"),
        (sigmoids_as_logits, "between 0 and 1"),
        (label_is_prediction, "equal the prediction"),
        (signs_unlabelled, "marks unlabelled rows"),
        (max_prob_column, "'top' is read as a class"),
    ],
)
def test_a_refusals_advice_gives_the_right_numbers(rng, case, cause):
    file, right = case(rng)
    assert_gives(right, evaluate(file, **advice(doubt(cause, file))), 1e-6)


def test_labels_that_are_the_prediction_certify_nothing(rng, uq):
    file, _ = label_is_prediction(rng)
    uq("calibrate", file, "--max-risk", 0.01, "-o", "p.json", code=2)
    assert not Path("p.json").exists()


def test_predictions_settle_which_class_a_probability_is_of(rng):
    file, right = seldom_sure(rng)
    assert_gives(right, evaluate(file), 1e-6)


def test_a_bare_array_that_could_be_evidence(rng):
    logits, labels = model(rng)
    np.save("a.npy", evidence := 200 * softmax(logits, 1))
    np.save("y.npy", labels)
    doubt("--kind evidence", "a.npy", labels="y.npy")
    found = evaluate("a.npy", labels="y.npy", kind="evidence")
    assert_gives(right_for(np.log(evidence + 1), labels), found)


def test_a_second_softmax_over_many_classes(rng):
    """No row is sure enough to reach the ceiling, but each inverts to a distribution."""
    logits, labels = model(rng, classes=150, scale=2.5)
    doubt("second softmax", npz(probs=softmax(softmax(logits, 1), 1), labels=labels))
    assert_gives(right_for(logits, labels), evaluate(npz(probs=softmax(logits, 1), labels=labels)))


def test_one_column_a_little_outside_0_to_1_is_clipped(rng):
    chance = np.r_[-0.03, 1.04, rng.random(298)]
    labels, notes = np.r_[0, 1, rng.random(298) < chance[2:]], Notes()
    found = evaluate(table("a.csv", {"p": chance, "label": labels}), monitor=notes)
    clipped = chance.clip(0, 1)
    assert found["accuracy"] == np.mean((chance > 0.5) == labels)
    assert found["nll"] == pytest.approx(-np.log(np.where(labels, clipped, 1 - clipped)).mean())
    assert "clipped" in notes.text


def test_belief_masses_beside_their_uncertainty(rng):
    logits, labels = model(rng)
    masses = softmax(np.column_stack([logits, np.zeros(300)]), 1)
    doubt(
        "'u'.*equal share",
        table("a.csv", titled(["b_0", "b_1", "b_2", "u"], masses) | {"y": labels}),
    )
    probs = masses[:, :3] + masses[:, 3:] / 3
    file = table("a.csv", titled(["p_0", "p_1", "p_2"], probs) | {"y": labels})
    assert_gives(right_for(np.log(probs), labels), evaluate(file))


def test_a_class_that_the_set_lacks_is_confirmed_with_key(rng):
    logits, labels = model(rng)
    logits, labels = logits[labels < 2], labels[labels < 2]
    file = table("a.csv", titled(ANIMALS, logits) | {"label": labels})
    found = doubt("'bird' is read as a class, but is never the label", file)
    assert_gives(right_for(logits, labels), evaluate(file, **advice(found)))


@pytest.mark.parametrize("spread", [1, 3])
@pytest.mark.parametrize("features", [["f1"], ["depth", "tilt"]])
@pytest.mark.parametrize("are_first", [False, True])
def test_features_that_look_like_logits_are_no_classes(rng, spread, features, are_first):
    logits, labels = model(rng)
    classes = titled(ANIMALS, logits)
    others = titled(features, spread * rng.normal(size=(len(labels), len(features))))
    found = others | classes if are_first else classes | others
    file = table("a.csv", found | {"label": np.array(ANIMALS)[labels]})
    doubt(f"'{features[0]}' is read as a class", file)
    assert_gives(right_for(logits, labels), evaluate(file, key=",".join(ANIMALS)))


@pytest.mark.parametrize("extra", ["a sum", "another model"])
def test_other_columns_with_the_stem_of_the_classes(rng, extra):
    logits, labels = model(rng)
    classes = titled([f"logit_{name}" for name in ANIMALS], logits)
    others = {"logit_sum": logits.sum(1)}
    if extra == "another model":
        others = {f"{key}.1": column + rng.normal(size=300) for key, column in classes.items()}
    file = table("a.csv", classes | others | {"label": ANIMALS[labels]})
    doubt("never the label", file)
    assert_gives(right_for(logits, labels), evaluate(file, key="logit_cat..logit_bird"))


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("is_judged", [False, True])
def test_a_row_for_each_class_of_each_sample(rng, classes, is_judged):
    logits, labels = model(rng, classes=classes)
    ids, choice = np.tile(np.arange(300), classes), np.arange(classes).repeat(300)
    truth = {"correct": choice == labels[ids]} if is_judged else {"prediction": choice}
    chance = softmax(logits, 1)[ids, choice]
    file = table("a.csv", {"id": ids, "confidence": chance, "label": labels[ids]} | truth)
    doubt("each id's rows sum to 1|confidence in one of two", file)


def test_numbered_ids_under_another_name_in_the_file_of_labels(rng):
    logits, labels = model(rng)
    order = np.r_[rng.permutation(30), 30:300]  # Too few are moved for the labels to show it.
    file = table("a.csv", {"id": np.arange(300)} | columns(logits))
    doubt("Rename 'key' to 'id'", file, labels=table("y.csv", {"key": order, "y": labels[order]}))
    renamed = table("y.csv", {"id": order, "y": labels[order]})
    assert_gives(right_for(logits, labels), evaluate(file, labels=renamed, ids="id"))
    ranked = table("y.csv", {"rank": order, "y": labels})
    assert_gives(right_for(logits, labels), evaluate(file, labels=ranked, allow="row-order"))


def test_row_numbers_from_another_start_are_no_ids(rng):
    logits, labels = model(rng, rows=1100)
    file = table("a.csv", {"id": np.arange(1100)} | columns(logits))
    numbered = table("y.csv", {"row": np.arange(1, 1101), "y": labels})
    assert_gives(right_for(logits, labels), evaluate(file, labels=numbered))


@pytest.mark.parametrize("scale", [1, 0.01])
def test_a_set_that_lacks_several_classes(rng, scale):
    logits, labels = model(rng, rows=600, classes=5)
    kept = np.isin(labels, [1, 3] if scale == 1 else [0, 1, 2, 3])
    logits, labels = scale * logits[kept], labels[kept]
    file = table("a.csv", titled([f"logit_{c}" for c in "abcde"], logits) | {"label": labels})
    assert_gives(right_for(logits, labels), evaluate(file))


def test_logits_with_one_decimal_are_neither_probabilities_nor_stand_ins(rng):
    logits, labels = model(rng, rows=2000, classes=2, scale=0.6)
    logits = (logits + 0.3).round(1)
    found = evaluate(npz(logits=logits, labels=labels))
    assert found["nll"] == pytest.approx(right_for(logits, labels)["nll"])


def test_a_model_that_always_takes_the_first_class_is_no_ranking(rng):
    logits, labels = model(rng, rows=500, classes=2, scale=0.5)
    logits += [5, 0]
    assert_gives(right_for(logits, labels), evaluate(npz(logits=logits, labels=labels)))


def test_distances_in_place_of_logits(rng):
    logits, labels = model(rng, classes=5)
    doubt("by the lowest output.*opposite sign", npz(distances=5 - logits, labels=labels))


@pytest.mark.parametrize(
    ("kind", "saved", "cause"),
    [
        ("log_probs", np.log10, "base 10"),
        ("log_probs", np.log2, "base 2"),
        ("probs", lambda probs: np.round(255 * probs).astype("u1"), "8 bits"),
    ],
)
def test_probabilities_in_other_units_are_not_called_logits(rng, kind, saved, cause):
    logits, labels = model(rng, scale=1)
    doubt(cause, npz(labels=labels, **{kind: saved(softmax(logits, 1))}))


@pytest.mark.parametrize("scale", [lambda sure: 100 * sure, np.log])
@pytest.mark.parametrize("scaled", ["id", "ood", "both"])
def test_confidences_on_two_scales(rng, scale, scaled):
    sure = {"id": rng.beta(8, 2, 200), "ood": rng.beta(3, 3, 200)}
    id, ood = (
        table(f"{name}.csv", {"confidence": scale(values) if scaled in (name, "both") else values})
        for name, values in sure.items()
    )
    if scaled != "both":
        doubt("0 (to|and) 1.*different-sets", id, ood, measure=None, kind="answers")
        return
    right = roc_auc_score(np.arange(400) < 200, np.concatenate([*sure.values()]))
    assert evaluate(id, ood, measure=None, kind="answers")["ood"] == pytest.approx(right)


def test_the_top_two_of_two_classes(rng):
    logits, labels = model(rng, classes=2)
    ranked = titled(["prob1", "prob2"], -np.sort(-softmax(logits, 1)))
    doubt("the top 2", table("a.csv", ranked | {"label": labels}))


def test_a_rare_class_that_is_never_predicted_is_no_ranking(rng):
    chance = 0.4 * rng.random(2000)
    probs, labels = np.column_stack([1 - chance, chance]), 1 * (rng.random(2000) < chance)
    assert_gives(right_for(np.log(probs), labels), evaluate(npz(probs=probs, labels=labels)))


@pytest.mark.parametrize("mark", [-1, -999])
def test_rows_that_hold_a_stand_in_for_every_class(rng, mark):
    logits, labels = model(rng)
    logits[::10] = mark
    doubt(f"hold {mark} for every class", npz(logits=logits, labels=labels))


def test_probabilities_appended_to_logits(rng):
    logits, labels = model(rng)
    logits[250:] = softmax(logits[250:], 1)
    doubt("50 of the 300 rows tried hold probabilities", npz(logits=logits, labels=labels))


def test_a_class_is_not_missed_in_a_large_file_that_is_sorted(rng):
    labels = np.repeat([0, 1, 2], [9000, 9000, 60])[np.r_[:8000, 18000:18060, 8000:18000]]
    logits = rng.normal(size=(len(labels), 3)) + 2 * np.eye(3)[labels]
    file = table("a.csv", titled(ANIMALS, logits) | {"label": labels})
    assert_gives(right_for(logits, labels), evaluate(file))


@pytest.mark.parametrize("names", [["low", "medium", "high"], ["a", "b", "c"]])
def test_names_sort_unless_the_values_contradict_it(rng, names):
    logits, labels = model(rng)
    file = table("a.csv", columns(logits) | {"label": np.array(names)[labels]})
    options = {}
    if names != sorted(names):
        doubt("--class-names", file)
        options = {"class_names": ",".join(names)}
    assert_gives(right_for(logits, labels), evaluate(file, **options))


def test_yes_comes_before_no(rng):
    logits, labels = model(rng, classes=2)
    saved = titled(["p_yes", "p_no"], softmax(logits, 1)[:, ::-1]) | {"label": labels}
    doubt("--class-names", file := table("a.csv", saved))
    assert_gives(right_for(logits, labels), evaluate(file, class_names="no,yes"))


def test_labels_that_say_nothing_of_the_outputs(rng):
    logits, labels = model(rng, 2000, 10)
    doubt("belong to these rows", npz(logits=logits, labels=rng.permutation(labels)))
    small = npz(logits=logits[:300], labels=rng.permutation(labels[:300]))
    with pytest.raises(UqError, match="belong to these rows"):
        uq_cli.calibrate(small, coverage=0.9)
    with pytest.warns(UqWarning, match="belong to these rows"):  # A weak model looks the same.
        uq_cli.evaluate(small)
    assert_gives(right_for(logits, labels), evaluate(npz(logits=logits, labels=labels)))


def test_a_prediction_column_that_the_outputs_do_not_give(rng):
    logits, labels = model(rng)
    said = np.where(rng.random(300) < 0.3, 0, logits.argmax(1))
    file = table("a.csv", columns(logits) | {"label": labels, "prediction": said})
    options = advice(doubt("'prediction' is not the class with the highest output", file))
    assert evaluate(file, measure=None, **options)["accuracy"] == np.mean(said == labels)
    assert_gives(right_for(logits, labels), evaluate(file, allow="other-predictions"))


@pytest.mark.parametrize("first", [0, 1])
def test_the_saved_prediction_settles_a_tie_by_rounding(rng, first):
    logits, labels = model(rng, scale=1)
    probs, said = softmax(logits, 1).round(2), logits.argmax(1)
    assert (probs.argmax(1) != said).any()
    saved = titled(["p0", "p1", "p2"], probs) | {"label": labels, "prediction": said + first}
    file = table("a.csv", saved)
    assert evaluate(file)["accuracy"] == np.mean(said == labels)
    assert (uq_cli.score(uq_cli.convert(file, "a.h5"))["prediction"] == said).all()


def mutual_information(members):
    probs = softmax(members, -1)
    return entropy(probs.mean(0), axis=-1) - entropy(probs, axis=-1).mean(0)


def test_a_member_that_is_there_twice(rng):
    members = model(rng)[0] + rng.normal(size=(2, 300, 3))
    with pytest.raises(UqError, match="members 1 and 2 are identical"):
        uq_cli.score(npz(logits=members[[0, 1, 1, 1]]))
    scores = uq_cli.score(npz(logits=members), measure="mutual_information")
    assert_allclose(scores["mutual_information"], mutual_information(members), 1e-6)


@pytest.mark.parametrize("form", ["shards", "tokens"])
def test_rows_that_are_not_members(rng, form):
    logits = model(rng, 2000, 10, scale=4)[0]
    if form == "shards":
        np.save("batch_0.npy", logits[:1000]), np.save("batch_1.npy", logits[1000:])
    source = "batch_*.npy" if form == "shards" else npz(logits=logits.reshape(20, 100, 10))
    with pytest.raises(UqError, match="chance gives") as caught:
        uq_cli.score(source)
    scores = uq_cli.score(source, measure="entropy", **advice(str(caught.value)))
    assert_allclose(scores["entropy"].ravel(), entropy(softmax(logits, 1), axis=1), 1e-6)


@pytest.mark.parametrize("where", ["at the end", "anywhere"])
def test_empty_cells_that_are_no_masked_classes(rng, where):
    logits, labels = model(rng, classes=5)
    is_empty = logits > 5 if where == "anywhere" else np.arange(1500).reshape(300, 5) % 10 > 7
    cells = np.where(is_empty, "", logits.astype(str))
    doubt("empty", table("a.csv", columns(cells) | {"label": labels}))


def test_repeated_ids_with_other_outputs_are_all_counted(rng):
    logits, labels = model(rng)
    found = evaluate(npz(logits=logits, labels=labels, ids=np.arange(300) % 270))
    assert_gives(right_for(logits, labels) | {"samples": 300}, found)


@pytest.mark.parametrize("form", ["stacked", "numbers", "names"])
def test_multilabel_outputs_as_other_libraries_save_them(rng, form):
    chances = expit(2 * rng.normal(size=(200, 3)))
    truth, options = rng.random(chances.shape) < chances, {"multilabel": True}
    if form == "stacked":  # scikit-learn's predict_proba: an array of (no, yes) per label.
        file = npz(probs=np.stack([1 - chances.T, chances.T], -1), labels=1 * truth)
    else:
        names = ANIMALS if form == "names" else np.arange(3)
        pairs = zip(chances.tolist(), truth, strict=True)
        rows = (json.dumps({"probs": p, "labels": names[y].tolist()}) for p, y in pairs)
        Path(file := "a.jsonl").write_text("\n".join(rows))
        options |= {"class_names": ",".join(ANIMALS)} if form == "names" else {}
    wrong = ((chances > 0.5) != truth).ravel()
    auroc = roc_auc_score(wrong, -np.abs(chances - 0.5).ravel())
    assert_gives({"accuracy": 1 - wrong.mean(), "auroc": auroc}, evaluate(file, **options))


def test_inspect_shows_the_reading_of_a_refused_file(rng, uq):
    file, _ = probs_as_logits(rng)
    result = uq("inspect", file, code=2)
    assert "logits" in result.stdout
    assert "--kind probs" in result.stderr
    assert "--kind probs" in uq_cli.inspect(file)["refused"][0]
    with pytest.raises(UqError, match="--kind probs"):
        uq_cli.inspect(file, strict=True)
