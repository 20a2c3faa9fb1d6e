"""Outputs with a yes-or-no problem per label."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from scipy.stats import bernoulli

import uq_cli
from uq_cli import UqError


@pytest.fixture
def tags(rng):
    logits = 3 * rng.normal(size=(60, 4))
    return logits, 1 * (rng.random((60, 4)) < expit(logits))


@pytest.mark.parametrize("key", ["logits", "probs", "out"])
def test_labels_with_several_ones(tags, save, key):
    logits, labels = tags
    save("a.npz", **{key: logits if key == "logits" else expit(logits)}, labels=labels)
    uq_cli.convert("a.npz", "a.h5")
    for name in ("a.npz", "a.h5"):
        scores = uq_cli.score(name, measure="entropy", strict=True)
        assert_allclose(scores["entropy"], bernoulli.entropy(expit(logits)))
        assert_array_equal([scores["prediction"], scores["label"]], [logits > 0, labels])
    assert uq_cli.inspect("a.npz")["data"] == uq_cli.inspect("a.h5")["data"]


def test_members_and_an_ood_set(tags, rng):
    logits, labels = tags
    members = logits + rng.normal(size=(3, 60, 4))
    scores = uq_cli.score(members, multilabel=True, measure="entropy", reduce="max")
    assert_allclose(scores["entropy"], bernoulli.entropy(expit(members).mean(0)).max(1))
    report = uq_cli.evaluate(members, members[:, :9] / 9, labels=labels, measure="entropy")
    assert str(report.ood[0].header) == "logits, 3 members x 9 samples x 4 labels"


def test_columns_are_matched_by_name_and_rows_by_id(tags, save_table):
    logits, labels = tags
    names, rows = ["red", "big", "old", "wet"], np.arange(59, 9, -1)
    outputs = {f"logit_{name}": z for name, z in zip(names, logits.T, strict=True)}
    save_table("a.csv", {"id": np.arange(60)} | outputs)
    save_table("y.csv", {"id": rows} | {n: labels[rows, names.index(n)] for n in sorted(names)})
    scores = uq_cli.score("a.csv", labels="y.csv", measure="entropy")
    assert_array_equal(scores["label"][10:], labels[10:])
    assert (scores["label"][:10] < 0).all()
    assert_allclose(scores["entropy"], bernoulli.entropy(expit(logits)))
    save_table("b.csv", outputs | {f"y_{n}": labels[:, names.index(n)] for n in sorted(names)})
    assert_array_equal(uq_cli.score("b.csv", labels="y_*")["label"], labels)
    as_ood = uq_cli.evaluate("b.csv", {"again": "b.csv"}, labels="y_*", measure="entropy")
    assert as_ood.value("entropy", "auroc", "again") == 0.5


def test_labels_with_at_most_one(tags):
    logits, labels = tags
    labels[:, 1:] = 0
    with pytest.raises(UqError, match="--multilabel"):
        uq_cli.score(logits, labels=labels)
    assert_array_equal(uq_cli.score(logits, labels=labels, multilabel=True)["label"], labels)
    with pytest.raises(UqError, match="leave out --multilabel"):
        uq_cli.score(abs(logits), kind="evidence", multilabel=True)
