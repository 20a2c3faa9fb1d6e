"""Sequences with padding, against loops over the real tokens."""

import csv
import io

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import entropy
from sklearn.metrics import roc_auc_score

import uq_cli
from uq_cli.engine import plan

HOW = {"mean": np.mean, "max": np.max, "sum": np.sum}


class Sequences:
    def __init__(self, rng, scale=2.0, samples=30):
        logits = rng.normal(0, scale, (2, samples, 4, 5))
        self.mask = np.arange(4) < rng.integers(1, 5, samples)[:, None]
        self.mask[[7, 29]] = False
        mean = softmax(logits, -1).mean(0)
        self.entropy = entropy(mean, axis=-1)
        self.right = rng.random((samples, 4)) < 0.75
        labels = np.where(self.right, mean.argmax(-1), mean.argmin(-1))
        logits[:, ~self.mask] = np.nan
        self.file = {"logits": logits, "axes": "mntk", "labels": np.where(self.mask, labels, -100)}
        self.unlabelled = {"logits": logits, "axes": "mntk", "mask": self.mask}

    def each(self, values, how):
        if how is None:
            return values[self.mask]
        return [how(row[kept]) for row, kept in zip(values, self.mask, strict=True) if kept.any()]


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(plan, "_CPU_CHUNK", 130)
    monkeypatch.setattr(plan, "_LEAST_BLOCK", 1)


def test_padding_is_nan_in_arrays_and_absent_from_rows(uq, rng):
    data = Sequences(rng)
    scores = uq_cli.score(data.file, measure="entropy")
    assert_allclose(scores["entropy"], np.where(data.mask, data.entropy, np.nan))
    assert_array_equal(scores["prediction"] >= 0, data.mask)
    np.savez("in.npz", **data.unlabelled)
    rows = list(csv.DictReader(io.StringIO(uq("score", "in.npz", "--measure", "entropy").stdout)))
    assert [[int(row["index"]), int(row["t"])] for row in rows] == np.argwhere(data.mask).tolist()
    assert_allclose([float(row["entropy"]) for row in rows], data.entropy[data.mask])


@pytest.mark.parametrize("how", HOW)
def test_reduced_scores(rng, how):
    data = Sequences(rng)
    scores = uq_cli.score(data.file, measure="entropy", reduce=how, out="out.npz")
    assert list(scores) == ["index", "count", "entropy"]
    assert_array_equal(scores["count"], data.mask.sum(1))
    assert np.isnan(scores["entropy"][[7, 29]]).all()
    assert_allclose(scores["entropy"][data.mask.any(1)], data.each(data.entropy, HOW[how]))
    with np.load("out.npz") as file:
        assert file["axes"] == "n"
        assert f"|reduce:{how}|" in file["signature"].item()


@pytest.mark.parametrize("how", [None, *HOW])
@pytest.mark.parametrize("samples", [30, 2000], ids=["in memory", "on disk"])
@pytest.mark.slow
def test_reports_at_either_level(rng, how, samples):
    inside, outside = Sequences(rng, 2.0, samples), Sequences(rng, 1.0)
    report = uq_cli.evaluate(
        inside.file, {"ood": outside.unlabelled}, measure="entropy", reduce=how, memory="1MB"
    )
    ours, theirs = (data.each(data.entropy, HOW.get(how)) for data in (inside, outside))
    wrong = inside.each(~inside.right, how and np.any)
    found = {r.task: r.value for r in report.results if r.metric == "auroc"}
    is_ood = [0] * len(ours) + [1] * len(theirs)
    assert_allclose(found["ood"], roc_auc_score(is_ood, [*ours, *theirs]))
    assert_allclose(found["misclassification"], roc_auc_score(wrong, ours))
    assert_allclose(report.quality["accuracy"].value, inside.right[inside.mask].mean())


@pytest.mark.parametrize(
    ("options", "message"),
    [({"reduce": "mean"}, "has none"), ({"reduce": "maen"}, "Did you mean 'mean'")],
)
def test_a_reduction_that_cannot_be_made(options, message):
    with pytest.raises(uq_cli.UqError, match=message):
        uq_cli.score([[0.5, 2.0]], **options)
