"""However labels are saved, they give the same classes."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest

import uq_cli
from uq_cli import UqError

NAMES = np.array(["dog", "cat", "sea lion", "ant", "émeu"])


@pytest.fixture
def truth(logits):
    np.save("z.npy", logits)
    return logits.mean(0).argmax(1)


def read(source="z.npy", **options):
    return uq_cli.score(source, measure="msp", **options)["label"].tolist()


FORMS = {
    "column": lambda y: y[:, None].astype("u1"),
    "row": lambda y: y[None],
    "floats": lambda y: y.astype(">f4"),
    "one-hot": lambda y: np.eye(5)[y],
    "one-hot flags": lambda y: np.eye(5, dtype=bool)[y],
}


@pytest.mark.parametrize("form", FORMS)
def test_forms(save, logits, truth, form):
    np.save("y.npy", labels := FORMS[form](truth))
    np.savetxt("y.txt", labels, "%g")
    for options in ({"labels": "y.npy"}, {"labels": "y.txt"}, {"labels": labels}):
        assert read(**options) == truth.tolist()
    assert read(save("a.h5", logits=logits, labels=labels)) == truth.tolist()


def test_where_they_may_be(save, logits, truth):
    other = np.roll(truth, 1)
    np.savez("pair.npz", logits, truth)
    save("y.h5", a=other, b=truth)
    save("hf.npz", predictions=logits, label_ids=truth)
    save("splits.npz", val_logits=logits, val_y=truth, test_logits=logits, labels=other)
    save("tree.h5", **{"val/logits": logits, "val/labels": truth, "labels": other})
    Path("y.csv").write_text("\n".join(["id,Label", *(f"a{i},{y}" for i, y in enumerate(truth))]))
    found = [read("pair", labels="arr_1"), read(labels="y.h5:b"), read(labels="y.csv")]
    found += [read("hf"), read("splits.npz:val_logits"), read("tree")]
    assert found == [truth.tolist()] * 6
    with pytest.raises(UqError, match="could be the labels"):
        read(save("two.npz", logits=logits, y=truth, targets=other))
    with pytest.raises(UqError, match=r"absent\.npy: no such file"):
        read(labels="absent.npy")


def test_class_names(save, logits, truth):
    Path("y.txt").write_text("\n".join(NAMES[truth]), "utf-8")
    Path("names.txt").write_text("\n".join(NAMES) + "\n", "utf-8")
    for names in (",".join(NAMES), "names.txt", NAMES):
        assert read(labels="y.txt", class_names=names) == truth.tolist()
    text = h5py.string_dtype()
    save("a.h5", logits=logits, labels=NAMES[truth].astype(text), class_names=NAMES.astype(text))
    assert read("a.h5") == truth.tolist()
    with pytest.raises(UqError, match="'ant', which is not among"):
        read(labels="y.txt", class_names="dog,cat,sea lion,bee,émeu")


def test_names_alone_are_taken_in_sorted_order(truth):
    assert read(labels=np.sort(NAMES)[truth]) == truth.tolist()
    with pytest.raises(UqError, match=r"4 names .* 5 classes.*--class-names"):
        read(labels=NAMES[truth % 4])


def test_labels_that_count_from_one(truth):
    with pytest.raises(UqError, match="run from 1 to 5: give --first-label 1"):
        read(labels=truth + 1)
    assert read(labels=np.r_[-100, truth[1:] + 1], first_label=1) == [-100, *truth[1:]]
    with pytest.raises(UqError, match="label 0 in row"):
        read(labels=truth, first_label=1)
    with pytest.raises(UqError, match="--first-label 1"):  # The last class happens to be absent.
        read(labels=np.minimum(truth + 1, 4))


def test_a_mark_of_the_users_own(truth):
    labels = np.r_[255, truth[1:]].astype("u1")
    with pytest.raises(UqError, match="--ignore-label"):
        read(labels=labels)
    assert read(labels=labels, ignore_label=255) == [-100, *truth[1:]]


def test_soft_labels_name_their_likeliest_class(truth):
    assert read(labels=0.9 * np.eye(5)[truth] + 0.02) == list(truth)


def test_minus_one_and_one_are_two_classes(save):
    logits = [[2, 0], [0, 2], [1, 0]]
    assert read(logits, labels=[-1, 1, -100]) == [0, 1, -100]
    shards = [save(f"s{y}.npz", logits=logits, labels=[y] * 3) for y in (-1, 1)]
    assert read(shards, join="samples") == [0, 0, 0, 1, 1, 1]
    assert read(logits, labels=[-1, 1, 1], ignore_label=-1) == [-100, 1, 1]
    assert read(logits, labels=[-1, 1, 0]) == [-1, 1, 0]
    assert read(logits, labels=["-1", "b", "b"], class_names="a,b") == [-1, 1, 1]


def test_ignored_labels(uq, save):
    def report(labels):
        save("a.npz", logits=[[2, 0], [0, 2], [2, 0]], labels=labels)
        return json.loads(uq("eval", "--id", "a.npz", "--format", "json").stdout)

    assert report([0, -100, 1])["id"]["accuracy"] == 0.5
    assert uq_cli.inspect("a.npz")["unlabelled"] == 1
    none = report([-100] * 3)
    assert none["id"]["accuracy"] is None
    assert all(row["value"] is None and row["reason"] for row in none["results"])


@pytest.mark.parametrize("axes", ["ntk", "nkt"])
def test_labels_for_each_token_show_the_axes(rng, save, axes):
    logits = rng.normal(size=(6, 4, 9))
    stored, labels = np.einsum(f"ntk->{axes}", logits), logits.argmax(-1)
    assert read(save("a.npz", logits=stored, labels=labels)) == labels.tolist()
    report = uq_cli.evaluate("a.npz", stored[:3] / 9)
    assert str(report.ood[0].header) == "logits, 3 samples x 4 (t) x 9 classes"


def test_probabilities_show_their_class_axis(rng, reads_as):
    logits = rng.normal(size=(5, 40, 5))
    probs = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
    reads_as(logits, probs.transpose(1, 2, 0), kind="probs", labels=np.arange(40) % 5)


def test_an_attention_mask_shows_the_axes(rng, save):
    mask = np.arange(4) < rng.integers(1, 5, (6, 1))
    save("a.npz", logits=rng.normal(size=(6, 4, 9)), attention_mask=mask)
    assert ((uq_cli.score("a.npz")["prediction"] >= 0) == mask).all()
