"""A converted file needs no options, and gives what its source gave."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import entropy

import uq_cli

STORED = Path(__file__).parents[1] / "stored/outputs-1.h5"


def sources(rng, rows):
    labels = np.where(rng.random((rows, 3)) < 0.3, -100, rng.integers(4, size=(rows, 3)))
    saved = {
        "scores/a/b": rng.normal(size=(2, rows)),
        "ids": [f"é{i}" for i in range(rows)],
        "set": "x",
    }
    mixture = {"q": rng.dirichlet(np.ones(4), (2, rows)), "tau": rng.gamma(2, size=(2, rows))}
    return [
        ({"out": rng.normal(size=(4, rows, 3)).astype(">f2")}, {"axes": "knm"}),
        ({"logits": rng.normal(size=(rows, 4, 3, 2, 2)), "labels": labels}, {"axes": "nktgm"}),
        (
            {"probs": rng.random(rows).astype("f4"), "y": np.arange(rows) % 2 + 1},
            {"axes": "n", "first_label": 1},
        ),
        ({"evidence": rng.integers(9, size=(2, rows, 4)), **saved}, {"prior": "1,2,3,4"}),
        ({"alpha": 1 + rng.gamma(2, size=(2, rows, 4)).astype("f4"), **mixture}, {}),
    ]


@pytest.mark.filterwarnings("ignore:.*accuracy is")  # The labels are random.
@pytest.mark.parametrize("rows", [7, pytest.param(140_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("number", range(5))
def test_nothing_is_lost(rng, number, rows):
    """The larger sets take many blocks within this memory."""
    source, options = sources(rng, rows)[number]
    options |= (random := {"allow": "unrelated-labels"})
    assert uq_cli.convert(source, "a.h5", memory="1MB", **options) == Path("a.h5")
    before, after = uq_cli.score(source, **options), uq_cli.score("a.h5", **random)
    assert list(before) == list(after)
    for name, column in before.items():
        assert_array_equal(after[name], column, strict=True)
    before, after = uq_cli.inspect(source, **options), uq_cli.inspect("a.h5", **random)
    for record in (before, after):
        del record["files"], record["labels_from"]
    assert before == after


def test_the_command_writes_the_standard_keys(uq, rng):
    probs = softmax(rng.normal(size=(2, 9, 3)), -1).astype("f4")
    for member, values in enumerate(probs):
        np.save(f"m{member}.npy", values)
    Path("y.txt").write_text("cat\ndog\nant\n" * 3)
    uq("convert", "m*.npy", "--labels", "y.txt", "--class-names", "dog,cat,ant", "-o", "a.h5")
    with h5py.File("a.h5") as file:
        assert_array_equal(file["probs"], probs, strict=True)
        assert file["labels"][:].tolist() == [1, 0, 2] * 3
        assert (file.attrs["axes"], file.attrs["uq_format"]) == ("mnk", 1)


def test_a_fault_leaves_no_file(uq, save):
    save("a.h5", logits=[[0, 1], [np.nan, 0]])
    for out, phrase in (("b.h5", "NaN"), ("a.h5", "never replaces"), ("b.csv", "suffix")):
        assert phrase in uq("convert", "a.h5", "-o", out, code=2).stderr
    assert list(Path().iterdir()) == [Path("a.h5")]


def test_saved_scores_keep_their_order():
    uq_cli.convert({"probs": [[0.1, 0.9]], "scores/z": [1.0], "scores/a": [2.0]}, "a.h5")
    assert uq_cli.inspect("a.h5")["scores"] == ["z", "a"]


def test_the_ood_rows_can_be_found_again(uq):
    Path("a.csv").write_text("p_a,p_b,label\n0.9,0.1,a\n0.4,0.6,oos\n0.2,0.8,b\n0.7,0.3,b\n")
    shown = uq("convert", "a.csv", "--ood-where", "label=oos", "-o", "a.h5").output
    assert "--ood-where is_ood=1" in shown
    report = uq_cli.evaluate("a.h5", ood_where="is_ood=1", measure="msp")
    assert report.value("msp", "auroc", "is_ood=1") == 1


@pytest.mark.parametrize("write", [uq_cli.convert, uq_cli.score])
def test_text_that_hdf5_cannot_hold_is_refused(write):
    with pytest.raises(uq_cli.UqError, match=r"cannot hold.*'text'.*\.parquet"):
        write({"probs": [[0.1, 0.9]], "text": ["a\0b"]}, out="a.h5", keep="text")
    assert not list(Path().iterdir())


def test_a_stored_file_opens_whole():
    """Written by `uq convert` from these logits, 2 members x 3 samples x 2 tokens x 3 classes."""
    logits = (np.arange(36).reshape(2, 3, 2, 3) * 7 % 11 - 5) / 2
    labels = np.array([[0, 2], [1, -1], [2, 0]])
    expected = entropy(softmax(logits, -1).mean(0), axis=-1)
    scores = uq_cli.score(STORED, measure="entropy,distance")
    assert_allclose(scores["entropy"], np.where(labels < 0, np.nan, expected))
    assert_array_equal(scores["distance"], [[0, 0.5], [1, np.nan], [2, 2.5]])
    assert_array_equal(scores["label"], labels)
    assert scores["id"].tolist() == ["a", "b", "é"]
    found = uq_cli.inspect(STORED)
    assert (found["set"], found["class_names"]) == ("toy", ["cat", "dog", "eel"])


def test_selective_labels_are_still_refused_once_converted(rng):
    logits = 3 * rng.normal(size=(600, 3))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    is_sure = softmax(logits, 1).max(1) > 0.7
    uq_cli.convert({"logits": logits, "labels": np.where(is_sure, labels, np.nan)}, "a.h5")
    with pytest.raises(uq_cli.UqError, match="selective-labels"):
        uq_cli.evaluate("a.h5")
    found = uq_cli.evaluate("a.h5", labels=labels).to_dict()["id"]["accuracy"]
    assert found == pytest.approx(np.mean(logits.argmax(1) == labels))


def test_a_kept_column_is_not_hidden_by_a_standard_key():
    Path("a.csv").write_text("prediction,confidence\ndog,0.9\ncat,0.6\n")
    uq_cli.convert("a.csv", "a.h5", keep="prediction")
    assert uq_cli.score("a.h5", keep="prediction")["kept_prediction"].tolist() == ["dog", "cat"]
