import itertools

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.special import softmax
from scipy.stats import entropy

import uq_cli
from uq_cli.engine import plan


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
@pytest.mark.filterwarnings("ignore:the scores have no gradient")
def test_a_tensor_gives_tensors(rng, dtype):
    logits = torch.tensor(rng.normal(0, 3, (3, 10, 4)), dtype=dtype, requires_grad=True)
    expected = entropy(logits.detach().double().softmax(-1).mean(0), axis=-1)
    scores = uq_cli.score(logits, measure="entropy")["entropy"]
    assert scores.dtype == torch.float64
    assert_allclose(scores.numpy(), expected, rtol=1e-12)
    assert_allclose(uq_cli.score(list(logits), measure="entropy")["entropy"], expected, rtol=1e-12)


def test_iter_scores_streams_rows_in_order(monkeypatch, rng):
    monkeypatch.setattr(plan, "_CPU_CHUNK", 20)
    monkeypatch.setattr(plan, "_LEAST_BLOCK", 1)
    logits = rng.normal(size=(50, 4))
    chunks = list(uq_cli.iter_scores(logits, measure="entropy", threads=1))
    assert len(chunks) > 1
    assert np.concatenate([c["index"] for c in chunks]).tolist() == list(range(50))
    assert_allclose(
        np.concatenate([c["entropy"] for c in chunks]), entropy(softmax(logits, 1), axis=1)
    )


@pytest.mark.parametrize("seed", range(20))
def test_tied_means_predict_the_lowest_class(seed):
    rng = np.random.default_rng(seed)
    members = rng.permutation(list(itertools.permutations(rng.normal(0, 3, 3))))
    assert uq_cli.score(members[:, None], axes="mnk")["prediction"].tolist() == [0]


def test_tiny_evidence_still_predicts():
    assert uq_cli.score([[1e-30, 1e-20, 0]], kind="evidence")["prediction"].tolist() == [1]


def test_the_input_is_left_alone(rng):
    logits = rng.normal(size=(6, 3))
    before = logits.copy()
    uq_cli.score(logits, measure="all", temperature=2)
    assert (logits == before).all()


def test_an_unknown_keyword_is_refused():
    with pytest.raises(TypeError, match="temprature"):
        uq_cli.score([[0, 1]], temprature=2)


@pytest.mark.parametrize("top", [1, 7, 500])
def test_top_lists_the_most_uncertain_of_each_group(monkeypatch, rng, top):
    monkeypatch.setattr(plan, "_CPU_CHUNK", 20)
    monkeypatch.setattr(plan, "_LEAST_BLOCK", 1)
    logits = rng.normal(0, 2, (2, 10, 4))[:, rng.integers(10, size=60)]  # With many ties.
    ids = np.array([f"image {n}" for n in range(60)])
    scores = uq_cli.score({"logits": logits, "axes": "gnk", "ids": ids}, top=top, out="top.h5")
    values = entropy(softmax(logits, -1), axis=-1)
    order = [sorted(range(60), key=lambda n, row=row: -row[n])[:top] for row in values]
    assert list(scores) == ["group", "index", "prediction", "id", "entropy"]
    assert scores["id"].tolist() == ids[np.ravel(order)].tolist()
    assert_allclose(scores["entropy"], values[scores["group"], scores["index"]])


def test_top_ranks_by_the_first_measure_or_the_default():
    evidence = [[50, 50], [0, 3], [90, 0]]
    assert uq_cli.score(evidence, kind="evidence", top=2)["index"].tolist() == [1, 2]
    by_msp = uq_cli.score(evidence, kind="evidence", top=2, measure="msp,vacuity", rule="brier")
    assert by_msp["index"].tolist() == [0, 1]
    with pytest.raises(uq_cli.UqError, match="--top is 0"):
        uq_cli.score(evidence, top=0)
