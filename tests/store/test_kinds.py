"""Kinds from names and values, binary outputs, and values at the edge of their type."""

import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.special import expit, log_expit, log_softmax, softmax

import uq_cli
from uq_cli import UqError

FORMS = {"logits": lambda z, axis: z, "probs": softmax, "log_probs": log_softmax}


@pytest.mark.parametrize("kind", FORMS)
def test_the_values_tell_the_kind_and_uq_says_so(uq, reads_as, logits, kind):
    np.savez("a.npz", FORMS[kind](logits, -1))
    reads_as(logits, "a.npz")
    assert f"took 'arr_0' as {kind}, since" in uq("score", "a.npz").stderr


def test_half_precision_probabilities_with_zeros(logits):
    np.save("a.npy", (0.996 * softmax(logits[0], -1)).astype("f2"))
    assert uq_cli.inspect("a.npy")["kind"] == "probs"


@pytest.mark.parametrize(
    ("key", "kind"),
    [("val/Logits", "logits"), ("y_proba", "probs"), ("test_log_probs", "log_probs")],
)
def test_a_word_in_the_key_tells_the_kind(save, logits, key, kind):
    found = uq_cli.inspect(save("a.h5", **{key: FORMS[kind](logits, -1), "other": logits}))
    assert (found["kind"], found["files"][0]["kind_from"]) == (kind, "its name")


def test_evidence_is_never_guessed(logits):
    np.save("a.npy", np.exp(logits[0] / 4))
    with pytest.raises(UqError, match=r"--kind logits, --kind evidence"):
        uq_cli.score("a.npy")
    assert uq_cli.inspect("a.npy", kind="evidence")["kind"] == "evidence"


def test_one_bad_row_does_not_turn_probabilities_into_logits(logits):
    probs = softmax(logits[0], -1)
    probs[3] *= 2
    np.save("a.npy", probs)
    with pytest.raises(UqError, match="sum to 2 in row 3"):
        uq_cli.score("a.npy")


@pytest.mark.parametrize(
    ("spoil", "phrase"),
    [
        (expit, "do not sum to 1"),
        (lambda z: 100 * softmax(z, -1), "percentages"),
        (lambda z: softmax(z, -1).T, "--axes kn"),
        (lambda z: log_softmax(z, -1).T, "--axes kn"),
        (lambda z: -abs(z[:, 0]) - 0.5, "--kind logits or --kind log_probs"),
    ],
)
def test_values_that_could_mislead(logits, spoil, phrase):
    np.save("a.npy", spoil(logits[0]))
    with pytest.raises(UqError, match=phrase):
        uq_cli.score("a.npy")


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_binary_outputs(rng, reads_as, save, shape):
    z = np.sort(3 * rng.normal(size=50))
    both = np.stack([0 * z, z], axis=1)
    for values in (z, expit(z)):
        np.save("a.npy", values.reshape(shape))
        assert (reads_as(both, "a.npy")["prediction"] == (z > 0)).all()
    reads_as(both, save("a.h5", log_probs=log_expit(z).reshape(shape)))
    with pytest.raises(UqError, match="--kind probs"):
        uq_cli.score(save("a.h5", logits=expit(z).reshape(shape)))
    reads_as(both, "a.h5", kind="probs")
    with pytest.raises(UqError, match="in row 1"):
        uq_cli.score(save("a.h5", probs=np.reshape([0.5, 1.2], shape)))


def test_binary_members_and_tensors(rng, reads_as):
    z = rng.normal(size=(3, 50))
    both = np.stack([0 * z, z], axis=-1)
    reads_as(both, z, axes="mn")
    reads_as(both, torch.tensor(expit(z)), axes="mn", kind="probs")
    with pytest.raises(UqError, match=r"binary model.*axes='n'"):
        uq_cli.score(z[0])
    reads_as(both[0], z[0], axes="n")


@pytest.mark.parametrize(
    ("values", "entropy"),
    [
        (np.float32([[0, 0, -200]]), math.log(2)),
        (np.float32([[3, 3, -np.inf]]), math.log(2)),
        (np.float16([[60000, -60000]]), 0),
    ],
)
def test_extreme_logits(save, values, entropy):
    np.save("a.npy", values)
    for source in (values, save("a.h5", logits=values), "a.npy"):
        assert_allclose(uq_cli.score(source, measure="entropy")["entropy"], [entropy], 1e-15)


def test_own_scores_are_not_squashed(save):
    save("id.npz", logits=[[0, 2], [3, 0]], **{"scores/far": [40, 41]})
    save("ood.npz", logits=[[0, 2], [3, 0]], **{"scores/far": [42, 43]})
    assert uq_cli.evaluate("id", "ood").value("far", "auroc", "ood") == 1
