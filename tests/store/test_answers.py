"""Files with no outputs, and what tells them from a binary model's."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

import uq_cli
from uq_cli import UqError

NAMES = np.array(["ant", "bee", "cat"])


@pytest.fixture
def answers(rng):
    """Predictions, a confidence that is higher where they are right, and labels."""
    labels = rng.integers(0, 3, 200)
    right = rng.random(200) < 0.7
    return (
        np.where(right, labels, (labels + 1) % 3),
        0.4 + 0.4 * rng.random(200) + right / 5,
        labels,
    )


def judged(source, score="msp", **options):
    report = uq_cli.evaluate(source, strict=True, **options)
    return report.to_dict()["id"]["accuracy"], report.value(score, "auroc", report.id.name)


@pytest.mark.parametrize("form", ["numbers", "names", "capitals", "mixed", "from 1", "correct"])
def test_any_spelling_gives_the_same_report(answers, save_table, form):
    said, sure, labels = answers
    columns, options = {
        "numbers": ({"pred": said, "label": labels}, {}),
        "names": ({"pred": NAMES[said], "gold": NAMES[labels]}, {}),
        "capitals": ({"label": np.char.upper(NAMES)[said], "gold": NAMES[labels]}, {}),
        "mixed": ({"pred": NAMES[said], "label": labels}, {"class_names": "ant,bee,cat"}),
        "from 1": ({"pred": said, "label": labels + 1}, {"first_label": 1}),
        "correct": ({"is_correct": said == labels}, {}),
    }[form]
    others = {"latency": np.arange(200) / 7, "x1": np.cos(labels), "x2": np.sin(np.arange(200))}
    found = judged(save_table("a.csv", columns | others | {"confidence": sure}), **options)
    assert_allclose(found, [np.mean(said == labels), roc_auc_score(said != labels, -sure)])


def test_options_name_the_columns(answers, save_table):
    said, sure, labels = answers
    save_table(
        "a.csv", {"a": said, "b": 100 * sure, "c": labels, "d": 1 / sure, "e": said == labels}
    )
    wanted = [np.mean(said == labels), roc_auc_score(said != labels, -sure)]
    options = {"prediction": "a", "labels": "c"}
    assert_allclose(judged("a.csv", "negative_confidence", confidence="b", **options), wanted)
    assert_allclose(judged("a.csv", "d", uncertainty="d", **options), wanted)
    assert_allclose(judged("a.csv", "d", uncertainty="d", correct="e"), wanted)
    with pytest.raises(UqError, match=r"a\.csv: no column is named 'f'.*--confidence"):
        judged("a.csv", confidence="f")


def test_a_score_of_unknown_direction_is_refused(answers, save_table):
    said, sure, labels = answers
    with pytest.raises(UqError, match=r"--confidence energy .* --uncertainty energy"):
        judged(save_table("a.csv", {"pred": said, "energy": -sure, "label": labels}))


def test_names_beside_numbers_are_refused(answers, save_table):
    said, sure, labels = answers
    with pytest.raises(UqError, match="--class-names"):
        judged(save_table("a.csv", {"pred": NAMES[said], "conf": sure, "label": labels}))


def test_gaps(save_table):
    save_table("a.csv", {"pred": ["a", "", "b"], "conf": [0.9, "", 0.8]})
    scores = uq_cli.score("a.csv")
    assert (scores["prediction"].tolist(), scores["failed"].tolist()) == ([0, -2, 1], [0, 1, 0])
    with pytest.raises(UqError, match="'conf' has no number in line 3"):
        uq_cli.inspect(save_table("a.csv", {"pred": [3, 4, 5], "conf": [0.9, "", 0.8]}))
    with pytest.raises(UqError, match="'correct' holds 'maybe' in line 3"):
        uq_cli.inspect(save_table("a.csv", {"correct": ["yes", "maybe"], "conf": [0.9, 0.8]}))


@pytest.mark.parametrize("classes", [[0, 1], [1, 0], ["ham", "spam"], ["legit", "fraud"]])
@pytest.mark.parametrize("title", ["score", "confidence", "risk"])
def test_a_column_that_separates_two_classes(rng, save_table, uq, classes, title):
    p, classes = rng.random(100), np.array(classes)
    labels = rng.random(100) < p
    save_table("a.csv", {"pred": classes[1 * (p > 0.3)], title: p, "label": classes[1 * labels]})
    assert "so uq decides that way too" in uq("eval", "--id", "a.csv").stderr
    assert judged("a.csv", measure="msp")[0] == np.mean((p > 0.3) == labels)
    assert uq_cli.inspect("a.csv", confidence=title)["kind"] == "answers"


def test_a_column_that_nearly_separates_them(rng, save_table):
    p = rng.random(100)
    said = np.r_[p[:2] < 0.5, p[2:] > 0.5] * 1
    with pytest.raises(UqError, match="--key score"):
        uq_cli.inspect(save_table("a.csv", {"pred": said, "score": p}))
    assert uq_cli.inspect("a.csv", key="score")["kind"] == "probs"


def test_true_labels_beside_a_probability_stay_labels(rng, save_table):
    p = rng.random(100)
    labels = rng.random(100) < p
    save_table("a.csv", {"label": 1 * labels, "score": p, "correct": (p > 0.5) == labels})
    assert judged("a.csv", measure="msp")[0] == np.mean((p > 0.5) == labels)


def test_another_set_is_read_like_the_first(save_table):
    """Alone, b.csv would have a probability for its score."""
    save_table("a.csv", {"pred": ["b", "c", "d"] * 10, "score": [9.5, 3, 0.5] * 10})
    save_table("b.csv", {"pred": ["a", "d", "d"], "score": [0.1, 0.8, 0.9]})
    report = uq_cli.evaluate("a.csv", "b.csv")
    assert report.value("negative_confidence", "auroc", "b") == pytest.approx(7 / 9)
    policy = uq_cli.calibrate("a.csv", accept_id=0.5)
    decisions = uq_cli.apply(policy, "b.csv", names=True)
    assert decisions["score"].tolist() == [-0.1, -0.8, -0.9]
    assert decisions["prediction"].tolist() == ["a", "d", "d"]


def test_shards_share_their_classes(save_table):
    files = [
        save_table(f"{n}.csv", {"pred": said, "confidence": [0.9, 0.8]})
        for n, said in enumerate([["c", "b"], ["a", "c"]])
    ]
    assert_array_equal(uq_cli.score(files, join="samples")["prediction"], [2, 1, 0, 2])
    with pytest.raises(UqError, match="--join samples"):
        uq_cli.inspect(files)


@pytest.mark.parametrize("judge", ["label", "correct"])
@pytest.mark.parametrize("scale", [1, 100])
def test_convert(answers, save_table, judge, scale):
    said, sure, labels = answers
    truth = NAMES[labels] if judge == "label" else said == labels
    scores = {"scores/z": 1 / sure, "scores/a": -sure, "confidence": scale * sure}
    save_table("a.csv", {"pred": NAMES[said], judge: truth, "cost": sure / 3} | scores)
    uq_cli.convert("a.csv", "a.h5", keep="cost")
    before, after = (uq_cli.inspect(name) for name in ("a.csv", "a.h5"))
    for field in ("data", "reading", "scores", "class_names", "labelled"):
        assert before[field] == after[field]
    assert_array_equal(uq_cli.score("a.h5", keep="cost")["cost"], sure / 3)


@pytest.mark.parametrize("said", [["1", "", "2"], ["-1", "1", ""], ["b", "", "a"]])
def test_convert_keeps_classes_and_failures(save_table, said):
    save_table("a.csv", {"pred": said, "confidence": [0.7, 0.7, 0.7], "label": said[::-1]})
    uq_cli.convert("a.csv", "a.h5")
    before, after = (uq_cli.score(name) for name in ("a.csv", "a.h5"))
    assert_array_equal(after["failed"], [not text for text in said])
    for column in ("prediction", "label"):
        assert_array_equal(after[column], before[column])


def test_correct_may_be_in_a_data_frame_of_labels(answers):
    said, sure, labels = answers
    found = judged({"confidence": sure}, labels=pd.DataFrame({"ok": said == labels}), correct="ok")
    assert_allclose(found, [np.mean(said == labels), roc_auc_score(said != labels, -sure)])


@pytest.mark.parametrize("none", ["none", "None", "NONE"])
def test_no_labels_in_any_letter_case(answers, save_table, none):
    said, sure, _ = answers
    save_table("a.csv", {"pred": NAMES[said], "confidence": sure})
    with pytest.raises(UqError, match="Check --correct"):
        uq_cli.score("a.csv", labels=none, correct="ok")
