"""A run of format 1, which every release must open. Never write it again.

It is VI-EDL after its three epochs, together with the checkpoint of the second.
"""

import hashlib
import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import uq_cli

STORED = Path(__file__).parents[1] / "stored/run-1"


@pytest.fixture
def run():
    return shutil.copytree(STORED, Path("run"))


def evidence(path):
    with h5py.File(path) as file:
        return file["evidence"][()]


def test_its_outputs_and_diagnostics_open():
    vacuity = 3 / (3 + evidence(STORED / "digits.h5").astype(float).sum(1))
    assert_allclose(uq_cli.score(STORED / "digits.h5")["vacuity"], vacuity)
    record = json.loads((STORED / "diagnostics.json").read_text())
    assert uq_cli.diagnose(STORED).items() >= record["runs"][0].items()


def test_its_weights_predict_what_they_did(uq, run):
    uq("predict", run, "--data", "digits", "--out", "again.h5")
    assert_allclose(evidence("again.h5"), evidence(STORED / "digits.h5"), rtol=1e-3)


@pytest.mark.slow
def test_its_checkpoint_resumes_to_the_same_end(uq, run):
    shutil.rmtree(run / "weights")
    (run / "digits.h5").unlink()
    assert "resuming after epoch 2" in uq("train", "edl", "--resume", "--out", run).stderr
    curves = [(folder / "curves.csv").read_text().splitlines() for folder in (run, STORED)]
    assert curves[0][:3] == curves[1][:3]
    # Another processor rounds otherwise, and Adam magnifies that where a gradient is near zero.
    assert_allclose(evidence(run / "digits.h5"), evidence(STORED / "digits.h5"), rtol=0.05)


@pytest.mark.parametrize("name", ["run-1-natpn", "run-1-natpn-maf"])
def test_natpn_predicts_and_resumes_with_either_flow(uq, name):
    """The first record names no flow, and means radial. The second has later optional fields."""
    original = STORED.with_name(name)
    run = shutil.copytree(original, Path("run"))
    uq("predict", run, "--data", "digits", "--out", "again.h5")
    uq("train", "edl", "--resume", "--out", run)
    for path in ("again.h5", run / "digits.h5"):
        assert_allclose(evidence(path), evidence(original / "digits.h5"), rtol=1e-3)


@pytest.mark.filterwarnings("ignore:.*(random start|has collapsed)")
@pytest.mark.parametrize("name", ["run-1-frozen", "run-1-frozen-apart"])
def test_a_frozen_run_predicts_and_trains_again(uq, name):
    """The first holds its backbone in its network's file. The second has it in a file apart."""
    original = STORED.with_name(name)
    run = shutil.copytree(original, Path("run"))
    uq("predict", run, "--data", "digits", "--out", "again.h5")
    assert_allclose(evidence("again.h5"), evidence(original / "digits.h5"), rtol=1e-3)
    if torch.__version__ < "2.13":
        pytest.skip("it resizes these images with other last digits, so the data's digest differs")
    (run / "weights/run0_member0.safetensors").unlink()
    uq("train", "edl", "--resume", "--out", run)
    assert_allclose(evidence(run / "digits.h5"), evidence(original / "digits.h5"), rtol=0.05)


@pytest.mark.filterwarnings("ignore:.*takes classes of one name as one")
@pytest.mark.parametrize(
    ("saved", "names", "labels"),
    [
        (
            {"y": [0, 1, 2], "class_names": ["crane", "b", "crane"]},
            ["crane", "b", "crane"],
            [2, 1, 2],
        ),
        ({"y": ["Cat", "NA", "cat"]}, ["Cat", "NA", "cat"], [0, 1, 2]),
        ({"y": ["", "cat", " cat"]}, ["", " cat", "cat"], [0, 2, 1]),
    ],
)
def test_a_run_keeps_the_classes_that_release_0_2_read(rng, save, saved, names, labels):
    """The record is edited to what that release wrote, which also held out the label 'nan'."""
    x, y = rng.normal(size=(3, 2)), saved["y"]
    save("d.npz", x_train=x, y_train=[0, 1, 2], x_test=x, y_test=[0, 1, 2])
    uq_cli.fit("ensemble", data="d.npz", members=1, epochs=1, val_size=0, out="run")
    shutil.copy("run/d.h5", "run/d_held_out.h5")
    record = json.loads(Path("run/run.json").read_text())
    digest = hashlib.sha256(np.array(labels).tobytes() + x.tobytes()).hexdigest()[:16]
    record["settings"]["intake"] |= {"class_names": names, "digest": digest}
    del record["settings"]["intake"]["columns"]
    Path("run/run.json").write_text(json.dumps(record))
    save("d.npz", x_train=x, y_train=y, x_test=x, y_test=y, **saved)

    uq_cli.fit("ensemble", out="run", resume=True)
    (again,) = uq_cli.predict("run", out="again")
    for path in ("run/d.h5", again):
        with h5py.File(path) as file:
            assert file["labels"][()].tolist() == labels
