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


def test_a_rule_that_writes_to_a_point_spoils_no_measure_of_uq(ideas):
    def bayes(p):
        p.probs[...] = 7
        return p.sum(p.probs)

    rule = uq_cli.Rule("careless", "", bayes, ideas.divergence)
    scores = uq_cli.score(LOGITS, rule=rule, measure="brier_bayes_2")
    assert_allclose(scores["brier_bayes_2"], 1 - (PROBS.mean(0) ** 2).sum(1))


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
        ("measure", "ideas:per_member", r"shape \(3, 50\) for probs of shape \(3, 50, 4\)"),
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


FEATURES = np.random.default_rng(1).normal(size=(50, 7))


def test_each_parameter_gets_what_it_names(follow, plan):
    def of_logits(logits):
        return -logits.mean(0).max(1)

    def of_three(features, /, log_probs, *, probs=None):
        return features[0].sum(1) + log_probs[1, :, 0] - probs[2, :, 3]

    def renyi(p, alpha=2):
        return (p**alpha).sum((0, 2))

    follow(plan)
    given = {"logits": LOGITS, "features": FEATURES}
    scores = uq_cli.score(given, measure=[of_logits, of_three, renyi], temperature=2)
    probs = softmax(LOGITS / 2, axis=2)
    assert_allclose(scores["of_logits"], -(LOGITS / 2).mean(0).max(1))
    assert_allclose(scores["of_three"], FEATURES.sum(1) + np.log(probs[1, :, 0]) - probs[2, :, 3])
    assert_allclose(scores["renyi"], (probs**2).sum((0, 2)))


def test_alpha_includes_the_prior():
    scores = uq_cli.score({"evidence": 9 * PROBS[0]}, prior=2, measure=lambda alpha: alpha[0, :, 1])
    assert_allclose(scores["lambda"], 9 * PROBS[0, :, 1] + 2)


def test_a_modules_forward_names_its_inputs():
    class Top:
        def __call__(self, *arguments, **keywords):
            return self.forward(*arguments, **keywords)

        def forward(self, logits):
            return logits[0].max(1)

    assert_allclose(uq_cli.score(LOGITS, measure=[Top()])["Top"], LOGITS[0].max(1))


@pytest.mark.parametrize(
    ("given", "function", "message"),
    [
        ({"probs": PROBS}, lambda logits: 0, "needs raw logits, but this holds probs"),
        ({"logits": np.log(PROBS)}, lambda logits: 0, "these are log-probabilities"),
        ({"logits": LOGITS}, lambda alpha: 0, "needs evidence or alpha.*ask for 'alpha'"),
        ({"logits": LOGITS}, lambda features: 0, "it has no features, which 'lambda' needs"),
        ({"logits": LOGITS}, lambda x, logits: 0, "uq has no 'x' to give it"),
    ],
)
def test_a_parameter_that_the_set_lacks_is_refused(given, function, message):
    with pytest.raises(UqError, match=message):
        uq_cli.score(given, measure=function)


def test_a_policy_gives_its_plugin_the_features(rng):
    def length(features):
        return np.linalg.norm(features[0], axis=1)

    rows = {"logits": rng.normal(size=(300, 4)), "features": rng.normal(size=(300, 7))}
    uq_cli.calibrate(rows, accept_id=0.8, ood_measure=length, out="policy.json")
    policy = uq_cli.Policy.load("policy.json", measure=length)
    lengths = np.linalg.norm(FEATURES, axis=1)
    decision = policy.decide(LOGITS[0], features=FEATURES)
    assert_allclose(decision.score, lengths)
    assert decision.accept.tolist() == (lengths <= policy.ood.threshold).tolist()
    assert policy.decide(LOGITS[0, 0], features=FEATURES[0] * np.nan).reason == "invalid"
    with pytest.raises(UqError, match="Give them as features="):
        policy.decide(LOGITS[0])


def test_a_policy_that_was_fitted_on_probabilities_keeps_getting_them(rng):
    def top(logits):
        return -logits[0].max(1)

    uq_cli.calibrate(rng.normal(size=(300, 4)), accept_id=0.8, ood_measure=top, out="new.json")
    document = json.loads(Path("new.json").read_text())
    del document["by_name"]  # As 0.2.0 wrote it.
    Path("old.json").write_text(json.dumps(document))
    for name, values in {"new.json": LOGITS, "old.json": PROBS}.items():
        decision = uq_cli.Policy.load(name, measure=top).decide(LOGITS[0])
        assert_allclose(decision.score, -values[0].max(1))
