"""Measures and rules from a module outside the package."""

import importlib
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

import uq_cli
from uq_cli import UqError

MODULE = """
from dataclasses import replace
from uq_cli import Rule

def spread(probs):
    return probs.std(axis=0).sum(axis=1)

def bayes(p):
    return 1 - p.sum(p.probs**3)

def divergence(p, q):
    return p.sum(p.probs**3 + 2 * q.probs**3 - 3 * p.probs * q.probs**2)

CUBIC = Rule("cubic", "the power score of order 3", bayes, divergence)
FLAT = replace(CUBIC, bayes=lambda p: 1 - (p.probs**3).sum(-1))
BROKEN = replace(CUBIC, divergence=lambda p, q: 1 / 0)
TAKEN = replace(CUBIC, name="log")
NUMBER = 3
raises = lambda probs: probs["a"]
per_member = lambda probs: probs.max(axis=2)
forgets = lambda probs: None
"""
LOGITS = np.random.default_rng(0).normal(size=(3, 50, 4))
PROBS = softmax(LOGITS, axis=2)


@pytest.fixture(autouse=True)
def ideas(monkeypatch, tmp_path):
    Path("ideas.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("ideas")
    del sys.modules["ideas"]


def cubic_excess(probs):
    """The Jensen gap of the rule's Bayes risk, which is its Excess risk 12."""
    return (probs**3).sum(2).mean(0) - (probs.mean(0) ** 3).sum(1)


def test_they_score_on_every_back_end(follow, plan):
    follow(plan)
    scores = uq_cli.score(LOGITS, measure="ideas:spread,entropy", rule="ideas:CUBIC")
    assert_allclose(scores["ideas:spread"], PROBS.std(0).sum(1))
    assert_allclose(scores["cubic_bayes_1"], 1 - (PROBS**3).sum(2).mean(0))
    assert_allclose(scores["cubic_excess_12"], cubic_excess(PROBS))


def test_the_objects_serve_in_python(ideas):
    def entropy(probs):  # It takes no built-in's name, and spoils no other score.
        probs[...] = 7
        return probs[0, :, 0]

    scores = uq_cli.score(LOGITS, measure=[entropy, ideas.spread], rule=ideas.CUBIC, top=50)
    assert scores[f"{__name__}:entropy"].tolist() == [7] * 50
    assert_allclose(scores["spread"], PROBS.std(0).sum(1))
    assert_allclose(scores["cubic_excess_12"], cubic_excess(PROBS))
    with pytest.raises(UqError, match="several measures are named"):
        uq_cli.score(LOGITS, measure=[lambda p: 0, lambda p: 1, lambda p: 2])
    file = {"logits": LOGITS, "scores/spread": np.zeros(50)}
    both = uq_cli.score(file, measure=[ideas.spread, "scores/spread"])
    assert both["spread"].all()
    assert not both["scores/spread"].any()


def test_a_dirichlet_gives_its_mean_to_a_rule_without_its_forms(ideas):
    given = {"alpha": 10 * PROBS[0] + 1}
    scores = uq_cli.score(given, rule=ideas.CUBIC, measure=lambda probs: probs[0, :, 0])
    mean = given["alpha"] / 14
    assert_allclose(scores["lambda"], mean[:, 0])
    assert_allclose(scores["cubic_total_12"], 1 - (mean**3).sum(1))
    with pytest.raises(UqError, match="no closed form for a Dirichlet"):
        uq_cli.score(given, rule=ideas.CUBIC, measure="cubic_excess_12")


@pytest.mark.parametrize(
    ("option", "name", "message"),
    [
        ("measure", "absent:spread", "No module named 'absent'"),
        ("measure", "ideas:absent", "has no attribute 'absent'"),
        ("measure", "ideas:NUMBER", "its type is int"),
        ("measure", "ideas:raises", "ideas:raises: IndexError"),
        ("measure", "ideas:per_member", r"shape \(3, 50\) for probabilities of shape \(3, 50, 4\)"),
        ("measure", "ideas:forgets", "returned None"),
        ("rule", "ideas:spread", "its type is function"),
        ("rule", "ideas:FLAT", r"its bayes has the shape \(50, 3\), not \(50, 3, 1\)"),
        ("rule", "ideas:BROKEN", "--rule cubic: ZeroDivisionError"),
        ("rule", "ideas:TAKEN", "a plug-in is named 'log'"),
        ("rule", "ideas:CUBIC,ideas:FLAT", "two plug-ins are named 'cubic'"),
    ],
)
def test_a_faulty_one_gets_one_message(option, name, message):
    with pytest.raises(UqError, match=message):
        uq_cli.score(LOGITS, threads=2, **{option: name})


def test_a_score_that_a_file_names_is_not_imported():
    file = {"logits": LOGITS, "scores/ideas:raises": np.arange(50.0)}
    for asked in (None, "ideas:raises"):
        assert uq_cli.score(file, measure=asked)["ideas:raises"].tolist() == list(range(50))


def test_a_cluster_refuses_them(uq, save):
    line = ["score", save("a.h5", logits=LOGITS), "--scheduler", "tcp://127.0.0.1:0"]
    assert "is a plug-in" in uq(*line, "--measure", "ideas:spread", code=2).stderr


@pytest.mark.parametrize(
    ("plugin", "name", "definition"),
    [
        ("--measure=ideas:spread", "ideas:spread", lambda probs: probs.std(0).sum(1)),
        ("--rule=ideas:CUBIC", "cubic_excess_12", cubic_excess),
    ],
)
def test_eval_and_its_gates_take_them(uq, save, rng, plugin, name, definition):
    other = rng.normal(0, 1.3, (3, 40, 4))
    scores = np.r_[definition(PROBS), definition(softmax(other, axis=2))]
    auroc = roc_auc_score(np.arange(90) >= 50, scores)
    line = [
        "eval",
        "--id",
        save("a.h5", logits=LOGITS),
        "--ood",
        save("b.h5", logits=other),
        plugin,
    ]
    results = json.loads(uq(*line, "--format=json").stdout)["results"]
    (found,) = (r["value"] for r in results if (r["measure"], r["metric"]) == (name, "auroc"))
    assert found == pytest.approx(auroc)
    uq(*line, "--require", f"b/{name}/auroc>={auroc - 0.001:.4f}")
    uq(*line, "--require", f"b/{name}/auroc>={auroc + 0.001:.4f}", code=1)
    assert name in uq(*line, "--format=markdown", "--metric=auroc").stdout.replace("\\", "")
