"""The scripts that reproduce the papers run at their tiny size, and skip what is done."""

import csv
import importlib
import math
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from torch import nn

import uq_cli

# The tiny size trains for one epoch, too few to gather evidence or for members to agree.
pytestmark = pytest.mark.filterwarnings("ignore:.*(has collapsed|predict the same class)")
SCRIPTS = Path(__file__).parents[1] / "benchmarks/papers"


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """One folder for all, since the scripts share runs."""
    return tmp_path_factory.mktemp("papers")


@pytest.fixture
def study(monkeypatch, out):
    monkeypatch.syspath_prepend(SCRIPTS)
    # A fifth of the time would go to NatPN's flow, which has tests of its own.
    monkeypatch.setattr("uq_cli.train.methods.natpn._FLOW_STEPS", 2)
    arguments = ["tiny", "--out", str(out), "--threads", "1"]
    return importlib.import_module("study").Study.parse(None, arguments)


def run(script, study, table):
    """One of its tables, as rows of {column: the cell's leading number, or else its text}."""
    importlib.import_module(script).main(study)
    header, _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]]
        for line in (study.folder / f"{table}.md").read_text("utf-8").splitlines()
    )
    numbers = [[float(m[0]) if (m := re.match(r"[-+]?[\d.]+", c)) else c for c in r] for r in rows]
    return [dict(zip(header, row, strict=True)) for row in numbers]


def aurocs(study, folder, key, score):
    """In percent, one per run, for photos against digits."""
    sides = []
    for name in ("digits", "photos"):
        with h5py.File(study.folder / folder / f"{name}.h5") as file:
            sides.append(score(file[key][()].astype(float)))
    truth = np.repeat([0, 1], [side.shape[1] for side in sides])
    return [100 * roc_auc_score(truth, scores) for scores in np.hstack(sides)]


@pytest.mark.slow
def test_the_main_table(study):
    importlib.import_module("main_table").main(study)
    with open(study.folder / "main_table.csv") as file:
        rows = [r for r in csv.DictReader(file) if (r["set"], r["metric"]) == ("far", "auroc")]
    far = {row["run"]: 100 * float(row["value"]) for row in rows}
    assert {
        "MSP",
        "Laplace",
        "MC dropout",
        "Ensemble",
        "EDL",
        "VI-EDL",
        "Mahalanobis",
        "kNN",
    } <= far.keys()
    found = aurocs(study, "main/edl", "evidence", lambda e: -e.sum(2))
    assert (len(found), far["EDL"]) == (3, pytest.approx(np.mean(found)))
    if shutil.which("pdflatex"):
        page = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{main_table}"
        command = ["pdflatex", "-halt-on-error", page + r"\end{document}"]
        done = subprocess.run(command, cwd=study.folder, input="", capture_output=True, text=True)
        assert (done.returncode, "Overfull \\hbox" in done.stdout) == (0, False)


@pytest.mark.slow
def test_the_claims(study):
    against_re_edl = run("claims", study, "claims_vi_edl_digits")[1]
    ours, theirs = (
        np.mean(aurocs(study, f"vi-edl/digits/{name}", "evidence", lambda e: -e.sum(2)))
        for name in ("vi-edl", "re-edl")
    )
    assert against_re_edl["photos"] == pytest.approx(ours - theirs, abs=0.06)


@pytest.mark.slow
def test_the_risk_paper(study):
    rows = run("risk", study, "energy_digits")
    found = aurocs(study, "risk/digits/log", "logits", lambda z: -np.log(np.exp(z).sum(3)).mean(1))
    assert rows[1][""] == "mean_energy"
    assert rows[1]["photos"] == pytest.approx(np.mean(found), abs=0.06)


@pytest.mark.slow
def test_the_sample_data_is_within_a_point_of_the_published_figures(study):
    rows = run("published", study, "published_gaps")
    assert [(row["measures"], row["largest difference"] < 1) for row in rows] == [(21, True)] * 4


@pytest.mark.slow
def test_the_coin(study):
    flat = run("beta_bernoulli", study, "beta_bernoulli")[0]
    assert flat["0"] == pytest.approx(1000 * (math.log(2) - 1 / 2), abs=0.01)


@pytest.mark.slow
def test_the_vi_edl_paper(study):
    last = run("vi_edl", study, "methods_digits")[-1]
    found = aurocs(study, "vi-edl/digits/vi-edl", "evidence", lambda e: -e.sum(2))
    assert last[""] == "vi-edl"
    assert last["photos auroc"] == pytest.approx(np.mean(found), abs=0.06)


@pytest.mark.slow
def test_its_plots(study):
    last = run("plots", study, "evidence_digits")[-1]
    medians = []
    for name in ("digits", "photos"):
        with h5py.File(study.folder / f"vi-edl/digits/vi-edl/{name}.h5") as file:
            medians.append(np.median(file["evidence"][()].sum(2), axis=1))
    assert last["median total evidence"] == "vi-edl"
    assert last["ratio"] == pytest.approx(np.mean(medians[1] / medians[0]), rel=0.05)
    assert (study.folder / "simplex_digits.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_validation_rows_choose_the_reading(study):
    rows = [row for row in run("readings", study, "readings_digits") if "plain" not in row[""]]
    (chosen,) = (row for row in rows if row[""].startswith("**"))
    assert chosen["validation"] == max(row["validation"] for row in rows)


@pytest.mark.slow
def test_the_imagenet_script_trains_both_heads_on_timms_backbone(study, monkeypatch):
    def create_model(name, num_classes, in_chans, channels):
        return nn.Sequential(nn.Conv2d(in_chans, channels[0], 3), nn.Flatten())

    # timm is not a dependency, so a stand-in gives the backbone.
    monkeypatch.setitem(sys.modules, "timm", SimpleNamespace(create_model=create_model))
    rows = run("imagenet", study, "imagenet_digits")
    assert [row[""] for row in rows] == ["vi-edl", "plain head"]
    folder = "vi-edl/digits/vi-edl_model-imagenet-narrow"
    found = aurocs(study, folder, "evidence", lambda e: -e.sum(2))
    assert rows[0]["photos"] == pytest.approx(np.mean(found), abs=0.06)


def test_a_finished_run_is_skipped_unless_its_options_change(study, monkeypatch):
    options = {"data": "digits", "model": "mlp", "epochs": 1, "ood": ["noise:1"]}
    first = study.train("once", "edl", **options)
    with pytest.raises(uq_cli.UqError, match=r"has beta 0\.5, not 0\.1"):
        study.train("once", "edl", beta=0.1, **options)
    monkeypatch.setattr(uq_cli, "fit", None)
    assert study.train("once", "edl", **options) == first


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*T stays 1")
def test_the_frozen_backbone(study):
    rows = run("frozen", study, "frozen")
    (chosen,) = (row for row in rows if row[""].startswith("**"))
    assert chosen["validation"] == max(row["validation"] for row in rows if "vi-edl" in row[""])
    with h5py.File(study.folder / "frozen/softmax/data.h5") as file:
        logits, labels = file["logits"][:, 0].astype(float), file["labels"][()]
    losses = np.log(np.exp(logits).sum(2)) - logits[:, np.arange(len(labels)), labels]
    assert rows[0]["NLL"] == pytest.approx(losses.mean(), abs=6e-4)
