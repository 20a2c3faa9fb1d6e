"""A backbone, a method and a loss from outside the package."""

import importlib
import json
import re
import shlex
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

import uq_cli

pytestmark = pytest.mark.slow

QUICK = {"data": "own.npz", "epochs": 4, "device": "cpu", "threads": 1}
IDEAS = """
import torch
from torch import nn
from uq_cli.nn import edl_loss
from uq_cli.train.methods import Evidential, Method

def brier(logits, labels):
    return (logits.softmax(1) - nn.functional.one_hot(labels, 3)).square().sum(1)

class MyEdl(Evidential):
    defaults = {"head": "linear", "prior": 1.0, "beta": 1.0, "warmup": 10}
    def loss(self, outputs, labels, epoch):
        return edl_loss(outputs["evidence"], labels, beta=self.beta(epoch), prior=self.prior)

class Distance(Method):
    def __init__(self, features, classes, objective):
        super().__init__(features, classes, objective)
        self.centres = nn.Parameter(torch.randn(classes, features) / 10)
    def forward(self, features):
        distances = torch.cdist(features, self.centres)
        return {"logits": -distances, "scores/nearest": distances.amin(1)}
    def loss(self, outputs, labels, epoch):
        return nn.functional.cross_entropy(outputs["logits"], labels)

class Wide(Distance):
    def forward(self, features): return {"logits": features}
class Bare(Distance):
    def forward(self, features): return features
class Unfinished(Method): pass
class Odd(MyEdl): defaults = {"gamma": 2}
def per_class(logits, labels): return logits
def detached(logits, labels): return brier(logits, labels).detach()
def failing(logits, labels): return 1 / 0
"""


def stored(run, key):
    with h5py.File(f"{run}/own.h5") as file:
        return file[key][()]


@pytest.fixture(autouse=True)
def ideas(monkeypatch, save, rng):
    y = np.arange(600) % 3
    save("own.npz", x=6 * np.eye(3)[y] + rng.normal(size=(600, 3)), y=y)
    Path("ideas.py").write_text(IDEAS)
    monkeypatch.syspath_prepend(Path.cwd())
    yield importlib.import_module("ideas")
    sys.modules.pop("ideas", None)


def test_a_loss_trains_as_the_same_built_in_one_does(uq, ideas):
    uq_cli.fit("ensemble", loss="brier", members=1, out="built-in", **QUICK)
    uq_cli.fit("ensemble", loss=ideas.brier, members=1, out="object", **QUICK)
    train = ["train", "ensemble", "--members", 1, "--epochs", 4, "--threads", 1, "-o", "named"]
    uq(*train, "--data", "own.npz", "--loss", "ideas:brier")
    assert_array_equal(stored("object", "logits"), stored("named", "logits"))
    assert_allclose(stored("named", "logits"), stored("built-in", "logits"), atol=1e-2)
    uq("predict", "named", "-o", "more")  # This needs no loss.
    assert "repeat it with --loss" in uq(*train, "--resume", code=2).stderr


def test_a_method_trains_as_the_same_built_in_one_does(ideas):
    uq_cli.fit("edl", method="edl", beta=0.3, out="built-in", **QUICK)
    uq_cli.fit("edl", method=ideas.MyEdl, beta=0.3, out="own", **QUICK)
    uq_cli.predict("own", method="ideas:MyEdl", out="again")
    for run in ("own", "again"):
        assert_array_equal(stored(run, "evidence"), stored("built-in", "evidence"))


def test_a_method_with_its_own_head_and_score_from_end_to_end(uq):
    train = "train edl --method ideas:Distance --data own.npz --epochs 5 --runs 2 -o run"
    line = uq(*train.split()).stdout
    report = json.loads(uq(*shlex.split(line)[1:], "--format", "json").stdout)
    assert report["id"]["accuracy"] > 0.95
    nearest = uq_cli.score("run/own.h5", measure="nearest")["nearest"]
    assert_allclose(nearest, -stored("run", "logits").max(2).ravel())


def test_code_that_only_a_file_names_is_never_imported(uq):
    uq_cli.fit("edl", method="ideas:Distance", out="run", **QUICK)
    del sys.modules["ideas"]
    assert "repeat it with --method" in uq("predict", "run", "-o", "more", code=2).stderr
    assert "repeat it with --method" in uq("train", "edl", "--resume", "-o", "run", code=2).stderr
    uq_cli.fit("ensemble", members=1, out="plain", **QUICK)
    for option in ("model", "loss"):
        record = json.loads(Path("plain/run.json").read_text())
        record["options"] = {"data": "own.npz", option: "ideas:brier"}
        Path("plain/run.json").write_text(json.dumps(record))
        uq("train", "ensemble", "--resume", "-o", "plain", code=2)
    assert "ideas" not in sys.modules


def test_a_module_is_copied_and_starts_from_its_own_weights():
    module = nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5))
    before = {name: value.clone() for name, value in module.state_dict().items()}
    uq_cli.fit("ensemble", model=module, members=1, out="trained", **QUICK)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    uq_cli.predict("trained", model=module, out="again")
    assert_array_equal(stored("again", "logits"), stored("trained", "logits"))

    options = {"freeze": True, "keep": "features,inputs"}
    uq_cli.fit("ensemble", model=module, members=1, out="frozen", **options, **QUICK)
    spec = json.loads(Path("frozen/run.json").read_text())["settings"]["intake"]
    inputs = torch.tensor((stored("frozen", "inputs") - spec["mean"]) / spec["std"]).float()
    assert_allclose(stored("frozen", "features")[0], module.eval()(inputs).detach(), atol=1e-6)


@pytest.mark.parametrize(
    ("command", "phrase"),
    [
        ("ensemble --loss absent:f", "No module named 'absent'"),
        ("ensemble --loss ideas:absent", "has no attribute 'absent'"),
        ("ensemble --loss ideas:failing", "--loss ideas:failing: ZeroDivisionError"),
        ("ensemble --loss ideas:per_class", "a tensor of shape (16, 3)"),
        ("ensemble --loss ideas:detached", "differentiable"),
        ("edl --method ideas:brier", "give a subclass"),
        ("edl --method ideas:Wide", "'logits' has the shape (16, 128), not (16, 3)"),
        ("edl --method ideas:Bare", "not a dict"),
        ("edl --method ideas:Unfinished", "NotImplementedError"),
        ("edl --method ideas:Odd", "its defaults have 'gamma'"),
        ("edl --method ideas:Distance --beta 1", "--beta has no meaning for ideas:Distance"),
    ],
)
def test_faulty_code_gets_one_message_and_leaves_nothing(uq, command, phrase):
    result = uq("train", *command.split(), "--data", "own.npz", "-q", code=2)
    assert result.stderr.count("\n") == 1
    assert phrase in result.stderr
    assert not Path("runs").exists()


@pytest.mark.filterwarnings("ignore:.*the evidence has collapsed")
def test_the_manuals_examples_run():
    page = (Path(__file__).parents[2] / "docs/extending.md").read_text("utf-8")
    names = {"__name__": "manual"}
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)), names)
    assert len(uq_cli.score(names["path"])["prediction"]) == 10
