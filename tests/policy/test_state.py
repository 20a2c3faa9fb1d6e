"""Policies whose score is a fitted detector, or the user's own code."""

import hashlib
import json
import multiprocessing
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import softmax

import uq_cli
from uq_cli import Policy, UqError

STATE = Path("p.state.safetensors")
CALIBRATE = ["calibrate", "val.h5", "--reference", "train.h5", "--accept-id", 0.9, "-o", "p.json"]


@pytest.fixture
def sets(rng, save):
    centres, found = 2 * rng.normal(size=(3, 6)), {}
    for name in ("train", "val", "new"):
        labels = rng.integers(3, size=300)
        features = centres[labels] + rng.normal(size=(300, 6))
        found[name] = {"logits": features @ centres.T / 9, "features": features, "labels": labels}
        save(f"{name}.h5", **found[name])
    return found


def test_a_policy_on_mahalanobis_needs_no_reference_later(uq, sets):
    assert str(STATE) in uq(*CALIBRATE, "--measure", "mahalanobis").stderr
    stored = json.loads(Path("p.json").read_text())
    assert (stored["format"], stored["state"]["sha256"]) == (
        3,
        hashlib.sha256(STATE.read_bytes()).hexdigest(),
    )
    assert "the policy uses none" in uq(*CALIBRATE, code=2).stderr
    Path("train.h5").unlink()

    features, labels = sets["train"]["features"], sets["train"]["labels"]
    means = np.array([features[labels == k].mean(0) for k in range(3)])
    spread = np.cov((features - means[labels]).T, bias=True)
    inverse = np.linalg.inv(spread + 1e-6 * spread.diagonal().mean() * np.eye(6))
    val, new = (
        cdist(sets[name]["features"], means, "mahalanobis", VI=inverse).min(1) ** 2
        for name in ("val", "new")
    )
    found = uq_cli.apply("p.json", "new.h5")
    assert found["score"] == pytest.approx(new)
    assert_array_equal(found["decision"] == "accept", new <= np.sort(val)[270])


@pytest.mark.parametrize(
    "name", ["relative_mahalanobis_unit", "knn", "vim", "fdbd", "react", "kl_matching"]
)
def test_decide_and_apply_agree_on_every_detector(sets, assert_same, name):
    goals = {"accept_id": 0.9, "ood_measure": name, "max_risk": 0.2, "coverage": 0.6}
    fitted = uq_cli.calibrate("val.h5", reference="train.h5", **goals, out="p.json")
    policy, (logits, features, _) = Policy.load("p.json"), sets["new"].values()
    found = uq_cli.apply(fitted, "new.h5")
    assert found["ood_score"] == pytest.approx(
        uq_cli.score("new.h5", reference="train.h5", measure=name)[name]
    )
    assert_same(policy.decide(logits, features=features), found)
    assert_same(policy.decide(logits[3], features=features[3]), {n: c[3] for n, c in found.items()})


def test_the_state_is_that_of_the_policys_group(sets):
    groups = {
        name: {"logits": np.stack([-each["logits"], each["logits"]]), "axes": "gnk"}
        for name, each in sets.items()
    }
    goals = {"accept_id": 0.9, "measure": "kl_matching"}
    policy = uq_cli.calibrate(groups["val"], reference=groups["train"], group=1, **goals)
    alone = uq_cli.calibrate("val.h5", reference="train.h5", **goals)
    expected = alone.decide(sets["new"]["logits"]).score
    for new in (groups["new"], "new.h5"):
        assert uq_cli.apply(policy, new)["score"] == pytest.approx(expected)


def test_features_that_are_missing_or_wrong(uq, sets, save):
    uq(*CALIBRATE, "--measure", "knn")
    policy, (logits, features, _) = Policy.load("p.json"), sets["new"].values()
    for given in (None, features[:, :5], features[:9]):
        with pytest.raises(UqError, match=r"\(N, 6\) for a batch"):
            policy.decide(logits, features=given)
    assert policy.decide(logits[0], features=[np.nan] * 6).reason == "invalid"
    features[3, 0] = np.nan
    found = uq_cli.apply(policy, sets["new"])
    assert_array_equal(found["reason"], policy.decide(logits, features=features).reason)
    watched = uq_cli.monitor(sets["new"], sets["val"], policy=policy)
    assert watched.blemishes == {"rows with invalid features": 1}
    assert watched.value("accepted") == np.mean(found["decision"] == "accept")
    for more in ({}, {"features": features[:, :5]}):
        result = uq("apply", "p.json", save("other.h5", logits=logits, **more), "-q", code=2)
        assert "features" in result.stderr
        assert "--reference" not in result.stderr


def test_state_that_is_missing_or_changed_is_one_message(uq, sets):
    uq(*CALIBRATE, "--measure", "knn")
    content = STATE.read_bytes()
    STATE.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    for fault in ("has changed", "is missing"):
        message = uq("apply", "p.json", "new.h5", code=2).stderr
        assert (message.count("\n"), str(STATE) in message, fault in message) == (1, True, True)
        with pytest.raises(UqError, match=fault):
            Policy.load("p.json")
        STATE.unlink(missing_ok=True)
    with pytest.raises(UqError, match="lies beside its file"):
        uq_cli.apply(json.loads(Path("p.json").read_text()), "new.h5")


def test_a_failure_to_write_the_state_leaves_both_old_files(uq, sets, monkeypatch):
    uq(*CALIBRATE, "--measure", "knn")
    before = {path: path.read_bytes() for path in Path().iterdir()}

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full_disk)
    assert "No space" in uq(*CALIBRATE, "--measure", "mahalanobis", code=2).stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def fit(measure, out="p.json"):
    return uq_cli.calibrate("val.h5", reference="train.h5", accept_id=0.9, measure=measure, out=out)


@pytest.mark.usefixtures("sets")
def test_a_whole_pair_is_there_before_and_after_every_rename(monkeypatch):
    """A kill leaves the files as they are at that moment."""
    fit("knn")
    seen, replace = [], Path.replace

    def watched(path, target):
        replace(path, target)
        seen.append(Policy.load("p.json").ood.measure)

    monkeypatch.setattr(Path, "replace", watched)
    Path("p.state.0123456789ab.safetensors").touch()  # From an earlier kill.
    fit("mahalanobis")
    assert seen == ["knn", "mahalanobis", "mahalanobis"]
    assert sorted(map(str, Path().glob("p.*"))) == ["p.json", str(STATE)]


def save_often(folder, measure, barrier):
    from uq_cli.pipeline.policies.saving import save_policy

    os.chdir(folder)
    policy = fit(measure, out=None)
    for _ in range(40):
        barrier.wait(60)
        save_policy(policy, Path("p.json"))
        barrier.wait(60)


@pytest.mark.slow
@pytest.mark.usefixtures("sets")
def test_two_runs_at_once_leave_a_whole_pair():
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(3)
    for measure in ("knn", "mahalanobis"):
        context.Process(target=save_often, args=(Path.cwd(), measure, barrier), daemon=True).start()
    for _ in range(40):
        barrier.wait(60)
        barrier.wait(60)
        assert Policy.load("p.json").state.sha256 == hashlib.sha256(STATE.read_bytes()).hexdigest()


@pytest.mark.skipif(os.name == "nt", reason="needs links and POSIX permissions")
@pytest.mark.usefixtures("sets")
def test_the_state_follows_the_policys_link_permissions_and_life():
    Path("real").mkdir()
    Path("real/v1.json").touch(0o600)
    Path("p.json").symlink_to("real/v1.json")
    assert "every reference row's features" in str(fit("knn"))
    state = Path("real/v1.state.safetensors")
    assert (state.stat().st_mode & 0o777, STATE.exists()) == (0o600, False)
    assert Policy.load("p.json") == Policy.load("real/v1.json")
    state.rename(STATE)  # Where earlier releases wrote it.
    assert Policy.load("p.json").ood.measure == "knn"
    assert "none of its rows" in str(fit("mahalanobis"))
    uq_cli.calibrate("val.h5", accept_id=0.9, out="p.json")
    assert not state.exists()


def test_a_plug_in_is_imported_only_if_the_user_names_it_again(uq, sets, monkeypatch):
    Path("policy_idea.py").write_text("def least(p):\n    return p.mean(0).min(-1)\n")
    monkeypatch.syspath_prepend(Path.cwd())
    name = "policy_idea:least"
    uq("calibrate", "val.h5", "--accept-id", 0.9, "--measure", name, "-o", "p.json")
    function = sys.modules.pop("policy_idea").least
    assert f"give --measure {name}" in uq("apply", "p.json", "new.h5", code=2).stderr
    with pytest.raises(UqError, match="never imports"):
        Policy.load("p.json")
    assert "policy_idea" not in sys.modules

    logits = sets["new"]["logits"]
    least = softmax(logits, axis=1).min(1)
    uq("apply", "p.json", "new.h5", "--measure", name, "-o", "out.npz")
    assert np.load("out.npz")["score"] == pytest.approx(least)
    assert Policy.load("p.json", measure=function).decide(logits).score == pytest.approx(least)
    policy = uq_cli.calibrate("val.h5", accept_id=0.9, measure=lambda p: p[0].min(-1), out="q.json")
    assert uq_cli.apply(policy, logits)["score"] == pytest.approx(least)
    with pytest.raises(UqError, match="never imports"):
        Policy.load("q.json", measure=function)
    sys.modules.pop("policy_idea")
