"""The CPU kernel. The `measure` fixture also holds it to every oracle test of the formulas."""

import os
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import digamma, log_softmax, softmax
from scipy.stats import entropy

import uq_cli
from tests import oracle
from uq_cli.engine.fused import compiling, cpu, ensemble
from uq_cli.engine.plan import History

RISKS = {"rule": "all", "approx": "all", "axes": "mnk"}


@pytest.fixture
def redone(monkeypatch):
    """The number of rows in each call that the kernel left to the formulas."""
    calls, by_formulas = [], cpu.KernelRunner._by_formulas

    def counted(runner, names, values, *given):
        calls.append(len(values))
        return by_formulas(runner, names, values, *given)

    monkeypatch.setattr(cpu.KernelRunner, "_by_formulas", counted)
    return calls


@pytest.mark.slow  # float32 has a kernel of its own to compile.
@pytest.mark.parametrize("shape", [(1, 3, 2), (2, 9, 2), (5, 11, 10), (3, 2, 70), (2, 2, 259)])
@pytest.mark.parametrize("scale", [0.5, 12])
def test_the_kernel_alone_matches_the_oracle(rng, redone, shape, scale):
    logits = rng.normal(0, scale, shape).astype(np.float32)
    scores = uq_cli.score(logits, fuse=True, temperature=1.5, **RISKS)
    assert not redone
    for sample in (0, -1):
        exact = oracle.ensemble(logits[:, sample].tolist(), 1.5)
        for name in list(scores)[2:]:
            spread = exact[re.sub("_(bayes|excess|total).*", "_excess_11", name)]
            assert_allclose(
                scores[name][sample], exact[name], 1e-8, 1e-9 * spread + 1e-40, err_msg=name
            )
            may_be_negative = name.startswith(("neg_log_bayes", "neg_log_total"))
            assert may_be_negative or not np.signbit(scores[name]).any(), name


def test_hard_rows_go_to_the_formulas(rng, redone):
    logits = rng.normal(0, 3, (3, 20, 4))
    logits[:, 3] = logits[0, 3]
    logits[0, 8, 1] = -np.inf
    logits[:, 17, 2] += 900
    fused, plain = (uq_cli.score(logits, fuse=fuse, **RISKS) for fuse in (True, False))
    assert max(redone) == 3
    for name in plain:
        assert_allclose(fused[name], plain[name], rtol=1e-9, err_msg=name)
    assert_array_equal(fused["log_excess_12"][[3, 8, 17]], plain["log_excess_12"][[3, 8, 17]])


def test_a_part_that_is_redone_takes_no_other_part_with_it(rng):
    logits = rng.normal(0, 3, (3, 20, 4))
    logits[..., 1] = -np.inf  # For `neg_log`, every row is hard.
    alone = uq_cli.score(logits, fuse=True, **RISKS | {"rule": "log"})
    for name, values in uq_cli.score(logits, fuse=True, **RISKS).items():
        assert_array_equal(values, alone.get(name, values), name)


@pytest.mark.slow  # Many classes have a kernel of their own to compile.
@pytest.mark.parametrize(("members", "classes"), [(1, 257), (3, 256), (2, 1003)])
def test_many_classes_match_the_formulas(rng, redone, members, classes):
    logits = rng.normal(0, 3, (members, 13, classes)).astype(np.float32)
    logits[:, 0, -1] += 30  # Confident, in the last class.
    logits[0, 1, [5, 8, 13]] = 30  # A member's tie, within a lane and between lanes.
    logits[:, 2, 7:40] = -np.inf
    logits[0, 3, -1] = -np.inf
    logits[:, 4] = logits[0, 4]
    fused, plain = (uq_cli.score(logits, fuse=fuse, **RISKS) for fuse in (True, False))
    assert max(redone) <= 3
    strided = uq_cli.score(np.asfortranarray(logits), fuse=True, **RISKS)
    alone = uq_cli.score(logits[:, 9:10], fuse=True, **RISKS)
    for name in list(plain)[1:]:
        assert_allclose(fused[name], plain[name], 1e-9, 1e-30, err_msg=name)
        assert_array_equal(strided[name], fused[name], name)
        assert alone[name] == fused[name][9], name
    labels, mean = (
        np.append(classes - 1, rng.integers(40, 200, 12)),
        softmax(logits.astype(float), -1).mean(0),
    )
    outputs = {"logits": logits, "labels": labels}
    quality = uq_cli.evaluate(outputs, axes="mnk", rule="all", fuse=True).quality
    assert_allclose(quality["nll"].value, -np.log(mean[np.arange(13), labels]).mean(), 1e-12)
    assert_allclose(quality["brier"].value, ((mean - np.eye(classes)[labels]) ** 2).sum(1).mean())


@pytest.mark.parametrize("classes", [4, pytest.param(259, marks=pytest.mark.slow)])
@pytest.mark.parametrize("members", [1, 3])
@pytest.mark.parametrize(
    ("place", "value", "fault"),
    [
        (0, np.nan, "NaN logits"),
        (-1, np.nan, "NaN logits"),
        (-1, np.inf, "+inf logits"),
        (slice(None), -np.inf, "every logit is -inf"),
    ],
)
def test_the_kernel_lets_no_bad_logit_through(rng, classes, members, place, value, fault):
    """Logits that it can score skip the check, so each fault must stop it."""
    logits = rng.normal(0, 3, (members, 21, classes))
    logits[-1, 13, place] = value
    with pytest.raises(uq_cli.UqError, match=f"{re.escape(fault)} in .*13"):
        uq_cli.score(logits, fuse=True, axes="mnk")


@pytest.mark.slow
def test_real_outputs_stay_in_the_kernel(checkout, redone):
    uq_cli.score("cifar10", fuse=True, rule=RISKS["rule"], approx="all")
    assert sum(redone) < 100


@pytest.mark.parametrize("kind", ["logits", "probs"])
def test_quality_through_the_kernel(rng, kind):
    logits, labels = rng.normal(0, 5, (3, 50, 4)), rng.integers(4, size=50)
    logits[:, np.arange(40), labels[:40]] += 9
    logits[:, 49, labels[49]] -= 400
    values = logits if kind == "logits" else softmax(logits, -1)
    quality = uq_cli.evaluate({kind: values, "labels": labels}, fuse=True).quality
    mean = np.exp(log_softmax(logits, -1)).mean(0)
    assert quality["accuracy"].value == np.mean(mean.argmax(1) == labels)
    assert_allclose(quality["nll"].value, -np.log(mean[np.arange(50), labels]).mean(), 1e-12)
    assert_allclose(quality["brier"].value, ((mean - np.eye(4)[labels]) ** 2).sum(1).mean(), 1e-12)


@pytest.mark.parametrize("prior", ["1", "0.1,2,0.5,0.5"])
def test_a_dirichlet_stays_in_the_kernel(rng, redone, prior):
    evidence, labels = rng.gamma(0.5, 20, (60, 4)), rng.integers(4, size=60)
    evidence[:5], evidence[5], evidence[6] = 0, [0, 1e-30, 0, 0], [0, 0, 7, 7]
    alpha = evidence + np.array(prior.split(","), float)
    mean = alpha / (strength := alpha.sum(1, keepdims=True))
    outputs, options = {"evidence": evidence, "labels": labels}, {"prior": prior, "fuse": True}
    scores = uq_cli.score(outputs, **options)
    uq_cli.score(outputs, rule="all", approx="all", **options)
    expected = (mean * (digamma(strength + 1) - digamma(alpha + 1))).sum(1)
    assert_allclose(scores["log_bayes_1"], expected, 1e-12)
    assert_allclose(scores["vacuity"], (alpha - evidence).sum(1) / strength[:, 0], 1e-12)
    predictions = mean.argmax(1)
    predictions[5] = 1  # Adding the prior rounds its evidence away.
    assert_array_equal(scores["prediction"], predictions)
    nll = uq_cli.evaluate(outputs, **options).quality["nll"].value
    assert_allclose(nll, -np.log(mean[np.arange(60), labels]).mean(), 1e-12)
    assert not redone


@pytest.mark.parametrize("classes", [2, 7, 60])
@pytest.mark.slow
def test_compiled_integrals_match_the_formulas_whatever_rows_are_beside_them(rng, classes):
    scale = 10 ** np.append(rng.uniform(-3, 13, 17), [-9, -25])[:, None]
    alpha = scale * np.exp(rng.normal(size=(19, classes)) / np.sqrt(1 + scale))
    score = partial(uq_cli.score, kind="alpha", rule="spherical,zero-one", approx="all")
    fused, plain = score(alpha, fuse=True), score(alpha, fuse=False)
    alone = score(alpha[11:12], fuse=True)
    for name in plain:
        assert_allclose(fused[name], plain[name], 1e-8, 1e-9, err_msg=name)
        assert name == "index" or alone[name] == fused[name][11], name


def test_only_score_takes_the_kernel_once_the_process_has_earned_it(monkeypatch, rng, uq):
    monkeypatch.setattr("uq_cli.api.score._HISTORY", History())
    monkeypatch.setattr("uq_cli.engine.plan._KERNEL_EARNED", 40_000)
    calls, call = [], cpu.call
    monkeypatch.setattr(cpu, "call", lambda *given: (calls.append(1), call(*given)))
    np.save("logits.npy", logits := rng.normal(0, 3, (3, 20, 4)))

    def fuses(function, *arguments, **options):
        calls.clear()
        function(*arguments, **options)
        return bool(calls)

    assert [fuses(uq_cli.score, logits) for _ in range(5)] == [False] * 3 + [True] * 2
    assert not fuses(uq_cli.score, logits, fuse=False)
    assert not fuses(uq_cli.evaluate, logits, logits + 1)
    assert not fuses(uq, "score", "logits.npy")
    monkeypatch.setattr("uq_cli.api.score._HISTORY", History())
    assert [fuses(uq_cli.score, logits, fuse=fuse) for fuse in (None, True, None)] == [0, 1, 1]


def test_it_compiles_without_a_place_for_its_cache(monkeypatch):
    def njit(*_, cache=False, **__):
        if cache:
            raise RuntimeError("cannot cache function: no locator available")
        return lambda function: "compiled afresh"

    monkeypatch.setattr(numba, "njit", njit)
    assert compiling._compiled.__wrapped__(ensemble.fill, (float,)) == "compiled afresh"


@pytest.mark.parametrize("change", ["none", "source", "truncated", "one bit", "no checksum"])
def test_only_an_intact_cache_of_this_source_is_kept(monkeypatch, tmp_path, change):
    index, code = tmp_path / "kernel.fill-1.py311.nbi", tmp_path / "kernel.fill-1.py311.1.nbc"
    with compiling._checked_cache(tmp_path, "kernel.fill"):
        index.write_bytes(b"index")
        code.write_bytes(b"code")
    match change:
        case "source":
            monkeypatch.setattr(compiling, "_SOURCE_DIGEST", b"upgraded")
        case "truncated":
            index.write_bytes(b"in")
        case "one bit":
            code.write_bytes(b"codd")
        case "no checksum":
            (tmp_path / "kernel.fill.checksum").unlink()
    with compiling._checked_cache(tmp_path, "kernel.fill"):
        assert index.exists() == code.exists() == (change == "none")


@pytest.mark.slow
def test_an_upgrade_or_a_damaged_cache_recompiles_the_kernel(rng, tmp_path):
    ignore = shutil.ignore_patterns("__pycache__")
    fused = shutil.copytree(Path(uq_cli.__file__).parent, tmp_path / "uq_cli", ignore=ignore)
    fused /= "engine/fused"
    np.save("logits.npy", logits := rng.normal(0, 3, (3, 20, 4)))

    def check(compiles):
        line = "-m uq_cli score logits.npy --fuse --measure entropy -o scores.npz"
        settings = {"PYTHONPATH": ".", "NUMBA_CACHE_DIR": "cache", "NUMBA_DEBUG_CACHE": "1"}
        log = subprocess.check_output([sys.executable, *line.split()], env=os.environ | settings)
        assert (b"data saved" in log) == compiles
        with np.load("scores.npz") as scores:
            assert_allclose(scores["entropy"], entropy(softmax(logits, -1).mean(0), axis=-1))

    check(compiles=True)
    check(compiles=False)
    terms = (fused / "terms.py").read_text()  # One more row moves those that follow it.
    (fused / "terms.py").write_text(terms.replace('"nll", "brier")', '"nll", "brier", "new")'))
    check(compiles=True)
    (code,) = tmp_path.glob("cache/*/*.nbc")
    code.write_bytes(code.read_bytes()[:1000])
    check(compiles=True)


@pytest.mark.slow
def test_the_formulas_stand_in_where_numba_is_switched_off(monkeypatch, rng):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    np.savez("a.npz", logits=(logits := rng.normal(size=(50, 4))))
    command = "-m uq_cli score a.npz --fuse --measure entropy -o s.npz"
    subprocess.run([sys.executable, *command.split()], check=True)
    assert_allclose(np.load("s.npz")["entropy"], entropy(softmax(logits, axis=1), axis=1))
