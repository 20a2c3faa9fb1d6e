import json

import h5py
import numpy as np
import pytest
from safetensors.numpy import load_file

import uq_cli

pytestmark = pytest.mark.slow

QUICK = {"epochs": 2, "device": "cpu", "threads": 1, "ood": [], "model": "mlp"}


def read(path, *keys):
    with h5py.File(path) as file:
        return [file[key][()] for key in keys]


def drawn_loss(rng, evidence, labels, prior):
    """E |y - p|^2, by drawing p."""
    draws = rng.gamma(evidence + prior, size=(2000, *evidence.shape))
    errors = draws / draws.sum(-1, keepdims=True) - np.eye(len(prior))[labels]
    return np.square(errors).sum(-1).mean()


def test_the_figures_follow_from_the_saved_weights_and_outputs(rng):
    prior = np.array([1.0, 2, 3])
    run = uq_cli.fit("edl", classes="0-2", prior=prior, **QUICK)
    [path] = uq_cli.predict(run.path, "digits", split="train", keep="features,inputs")
    inputs, features, evidence, labels = read(path, "inputs", "features", "evidence", "labels")
    weights = load_file(run.path / "weights/run0_member0.safetensors")
    scale, margin = (float(weights[f"method.head.{name}"]) for name in ("scale", "margin"))
    radius = np.linalg.norm((inputs.reshape(-1, 64) - 0.3053) / 0.3760, axis=1).max()
    least = (6 / (6 + evidence.sum(1))).min()
    norms = np.prod([np.linalg.norm(weights[f"backbone.{i}.weight"], 2) for i in (1, 4)])
    expected = {
        "train_samples": len(labels),
        "max_input_norm": radius,
        "max_feature_norm": np.linalg.norm(features, axis=1).max(),
        "min_vacuity": least,
        "vacuity_floor": 6 / (6 + 3 * np.logaddexp(0, scale * (1 - margin))),
        "scale": scale,
        "margin": margin,
        "log_spectral_norms": np.log(norms),
        "log_bound_term": np.log(6 * (1 / least - 1) * radius * norms / len(labels) ** 0.5),
    }
    found = uq_cli.diagnose(run.path)
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-5)
    train = drawn_loss(rng, evidence, labels, prior)
    test = drawn_loss(rng, *read(run.path / "digits.h5", "evidence", "labels"), prior)
    losses = [found[name] for name in ("train_loss", "test_loss", "loss_gap")]
    assert losses == pytest.approx([train, test, test - train], abs=2e-3)
    assert found["vacuity_floor"] <= found["min_vacuity"]


def test_runs_give_a_mean_and_a_deviation():
    run = uq_cli.fit("edl", method="edl", runs=2, **QUICK)
    saved = json.loads((run.path / "diagnostics.json").read_text())
    gaps, found = [each["loss_gap"] for each in saved["runs"]], uq_cli.diagnose(run.path)
    assert found["loss_gap"] == pytest.approx(np.mean(gaps))
    assert found["loss_gap_std"] == pytest.approx(np.std(gaps, ddof=1))
    assert "vacuity_floor" not in found

    (run.path / "diagnostics.json").write_text("{")
    with pytest.raises(uq_cli.UqError, match="damaged"):
        uq_cli.diagnose(run.path)
    uq_cli.fit("edl", out=run.path, resume=True, threads=1)
    assert uq_cli.diagnose(run.path) == found

    uq_cli.fit("ensemble", members=1, out=run.path, overwrite=True, **QUICK)
    assert uq_cli.diagnose(run.path) == {}


def test_only_a_run_is_diagnosed():
    with pytest.raises(uq_cli.UqError, match=r"no run\.json"):
        uq_cli.diagnose(".")
