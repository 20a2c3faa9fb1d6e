import csv
import inspect
import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file
from sklearn.metrics import roc_auc_score

import uq_cli
from uq_cli.train.data import conform
from uq_cli.train.loop import Trainer
from uq_cli.train.methods.softmax import LOSSES
from uq_cli.train.network import Network

ROOT = Path(__file__).parents[2]
QUICK = {"epochs": 2, "device": "cpu", "threads": 1, "ood": []}
# Two epochs can be too few to gather evidence.
pytestmark = pytest.mark.filterwarnings("ignore:.*the evidence has collapsed")


def stored(path, key="logits"):
    with h5py.File(path) as file:
        return file[key][()]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """VI-EDL on three of the digits. Tests that change it take `copied`."""
    out = tmp_path_factory.mktemp("trained")
    return uq_cli.fit("edl", classes="0-2", prior=[1, 2, 3], out=out, **QUICK)


@pytest.fixture
def copied(trained):
    return shutil.copytree(trained.path, Path("runs/1"))


@pytest.fixture
def watch(monkeypatch):
    """Record `what(batch)` for every batch that a network takes outside training."""

    def start(what):
        seen, features = set(), Network.features

        def watched(network, batch):
            if not network.training:
                seen.add(what(batch))
            return features(network, batch)

        monkeypatch.setattr(Network, "features", watched)
        return seen

    return start


@pytest.fixture
def images(save, rng):
    y = np.arange(120) % 3
    return save(
        "own.h5",
        x=(rng.integers(0, 100, (120, 3, 8, 8)) + 60 * y[:, None, None, None]).astype(np.uint8),
        y=y,
    )


@pytest.mark.parametrize(
    ("command", "measure"), [("edl --beta 0.5", "vacuity"), ("ensemble", "epkl")]
)
@pytest.mark.slow
def test_the_printed_command_shows_a_good_model(uq, command, measure):
    line = uq("train", *command.split(), "--threads", 1).output.splitlines()[-1]
    tuning = " --temperature-from digits_val" if measure == "vacuity" else ""
    assert line == f"uq eval --dir runs/1 --id digits --ood photos --ood digits_noise5{tuning}"
    report = json.loads(uq(*shlex.split(line)[1:], "--measure", measure, "--format", "json").stdout)
    assert report["id"]["accuracy"] >= 0.96
    assert report["id"]["ece"] < 0.05
    assert (report["results"][0]["set"], report["results"][0]["metric"]) == ("photos", "auroc")
    assert report["results"][0]["value"] >= 0.9
    assert len(stored("runs/1/digits_val.h5", "labels")) == 180


@pytest.mark.parametrize(
    ("kind", "options", "own_score"),
    [
        *(("edl", {"method": name}, "vacuity") for name in ("edl", "i-edl", "r-edl", "re-edl")),
        ("edl", {"method": "f-edl"}, "variance"),
        ("edl", {"head": "linear", "beta": 0}, "vacuity"),
        *(("ensemble", {"loss": name, "members": 1}, "msp") for name in ("brier", "spherical")),
    ],
    ids=str,
)
@pytest.mark.slow
def test_every_method_learns_digits(kind, options, own_score):
    run = uq_cli.fit(kind, epochs=15, threads=1, **options)
    report = uq_cli.evaluate(run.id, run.ood, dir=run.path)
    assert report.quality["accuracy"].value >= 0.95
    # Scores that carry no information give 0.5, give or take 0.02 on this many rows.
    assert report.value(own_score, "auroc", "digits_noise5") > 0.7


@pytest.mark.parametrize("method", ["vi-edl", "f-edl", "natpn"])
@pytest.mark.slow
def test_runs_become_groups(monkeypatch, method):
    monkeypatch.setattr("uq_cli.train.methods.natpn._FLOW_STEPS", 2)
    run = uq_cli.fit("edl", method=method, runs=2, classes="0-5", **QUICK)
    report = uq_cli.evaluate(run.id, run.ood, dir=run.path).to_dict()
    assert (run.ood, report["id"]["groups"], report["id"]["classes"]) == (
        ("digits_held_out",),
        2,
        6,
    )
    assert report["results"][0]["std"] > 0
    with open(run.path / "curves.csv") as file:
        assert [row["run"] + row["epoch"] for row in csv.DictReader(file)] == [
            "01",
            "02",
            "11",
            "12",
        ]


def test_the_prior_is_stored_with_the_evidence(trained):
    run = trained
    evidence = stored(run.path / "digits.h5", "evidence").astype(float)
    assert_allclose(uq_cli.score(run.path / "digits.h5")["vacuity"], 6 / (6 + evidence.sum(1)))


@pytest.mark.slow
def test_natpns_evidence_and_score_come_from_one_density():
    run = uq_cli.fit("edl", method="natpn", epochs=15, threads=1)
    report = uq_cli.evaluate(run.id, run.ood, dir=run.path)
    assert report.quality["accuracy"].value >= 0.95
    assert report.value("neg_log_density", "auroc", "photos") > 0.9
    paths = [run.path / "digits.h5", run.path / "photos.h5"]
    scores = [stored(path, "scores/neg_log_density") for path in paths]
    # The paper's evidence is the density times sqrt(4 pi) per latent dimension.
    log_evidence = np.clip(8 * np.log(4 * np.pi) - scores[0], -30, 30)
    assert_allclose(np.log(stored(paths[0], "evidence").sum(1)), log_evidence, atol=1e-4)
    expected = roc_auc_score(np.repeat([0, 1], list(map(len, scores))), np.concatenate(scores))
    assert report.value("neg_log_density", "auroc", "photos") == pytest.approx(expected)


def test_each_file_of_the_runs_own_data_says_its_split(trained):
    def split(path):
        with h5py.File(path) as file:
            return file.attrs.get("split")

    files = [trained.path / f"digits{end}.h5" for end in ("", "_val", "_held_out_val")]
    files += uq_cli.predict(trained.path, ["digits", "held-out"], split="train", out="more")
    files += uq_cli.predict(trained.path, "photos", out="more")
    assert list(map(split, files)) == ["test", "val", "val", "train", None, None]
    uq_cli.convert("more/digits_train.h5", out="copy.h5")
    assert split("copy.h5") == "train"


@pytest.mark.slow
def test_members_that_have_learnt_nothing_are_not_called_shuffled():
    run = uq_cli.fit("ensemble", members=3, epochs=1, lr=1e-5)
    assert len(uq_cli.score(run.val, dir=run.path)["prediction"]) > 100


def test_held_out_classes_have_validation_rows_of_their_own(trained):
    run = trained
    rows = [
        len(stored(run.path / f"digits{part}.h5", "evidence")) for part in ("_val", "_held_out_val")
    ]
    assert sum(rows) == 180


@pytest.mark.slow
def test_a_pretrained_backbone_is_where_training_starts():
    uq_cli.fit("ensemble", members=1, runs=2, out="source", **QUICK)
    uq_cli.fit("edl", pretrained="source", classes="0-2", runs=3, lr=1e-9, out="tuned", **QUICK)
    source, tuned = (
        [load_file(path)["backbone.0.0.0.weight"] for path in sorted(Path(run).glob("weights/*"))]
        for run in ("source", "tuned")
    )
    assert_allclose(tuned, [source[0], source[1], source[0]], atol=1e-6)
    with pytest.raises(uq_cli.UqError, match=r"its model is cnn .* but this run's is mlp"):
        uq_cli.fit("edl", pretrained="source", model="mlp", **QUICK)
    with pytest.raises(uq_cli.UqError, match="it is the --pretrained run"):
        uq_cli.fit("edl", pretrained="source", out="source", overwrite=True, **QUICK)
    assert not Path("runs").exists()


def test_kept_arrays_are_the_rows_and_what_the_head_was_given(uq, images):
    uq_cli.fit("ensemble", data=images, members=2, out="run", **QUICK)
    np.savez("more.npz", x=stored(images, "x")[:7])
    uq("predict", "run", "--data", "more.npz", "--keep", "features", "--keep", "inputs")
    assert_array_equal(stored("run/more.h5", "inputs"), stored(images, "x")[:7])
    head = load_file("run/weights/run0_member1.safetensors")
    features = stored("run/more.h5", "features")[1]
    logits = features @ head["method.head.weight"].T + head["method.head.bias"]
    assert_allclose(stored("run/more.h5")[1], logits, atol=1e-5)
    assert len(uq_cli.score("run/more.h5")["index"]) == 7
    assert (
        "features" in uq("predict", "run", "--data", "photos", "--keep", "feature", code=2).stderr
    )


@pytest.mark.slow
def test_seeds_decide_everything_and_the_callers_generator_is_spared():
    torch.manual_seed(5)
    before = torch.get_rng_state()
    a, b, c = (
        stored(uq_cli.fit("ensemble", members=2, seed=s, **QUICK).path / "digits.h5")
        for s in (0, 0, 1)
    )
    assert_array_equal(a, b)
    assert len({member.tobytes() for member in (*a, *c)}) == 4
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.slow
def test_a_job_array_gives_the_same_ensemble():
    options = {"members": 2, "runs": 2, **QUICK}
    uq_cli.fit("ensemble", out="whole", **options)
    with pytest.warns(uq_cli.UqWarning, match="1 of 2 members"):
        uq_cli.fit("ensemble", out="array", member=1, **options)
    with pytest.raises(uq_cli.UqError, match="1 of its 2 members"):
        uq_cli.predict("array", "photos")
    with pytest.raises(uq_cli.UqError, match="member 1 has been started"):
        uq_cli.fit("ensemble", out="array", member=1, **options)
    uq_cli.fit("ensemble", out="array", member=0, **options)
    assert_array_equal(stored("array/digits.h5"), stored("whole/digits.h5"))


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_outputs(uq):
    command = shlex.split("train ensemble --members 2 --epochs 6 --label-noise 1-7 --model cnn")
    machine = ["--device", "cpu", "--threads", "1"]
    process = subprocess.Popen(
        [sys.executable, "-m", "uq_cli", *command, *machine, "-q"],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
    )
    while (
        process.poll() is None and not Path("runs/1/checkpoints/run0_member1.safetensors").exists()
    ):
        time.sleep(0.005)
    process.kill()
    process.wait()
    assert not Path("runs/1/weights/run0_member1.safetensors").exists()
    assert "member 1: resuming after epoch" in uq("train", "ensemble", "--resume", *machine).stderr
    uq(*command, *machine)
    for name in ("digits.h5", "photos.h5"):
        assert_array_equal(stored(f"runs/1/{name}"), stored(f"runs/2/{name}"))
    assert Path("runs/1/curves.csv").read_text() == Path("runs/2/curves.csv").read_text()


@pytest.mark.parametrize("recipe", ["_RISK_PAPER", "_VI_EDL_PAPER"])
def test_a_nan_loss_stops_the_run_and_keeps_the_last_checkpoint(monkeypatch, images, recipe):
    from uq_cli.train import choose

    monkeypatch.setattr(choose, "_SMALL_CNN", getattr(choose, recipe))
    options = QUICK | {"data": images, "members": 1, "model": "cnn", "epochs": 4, "batch_size": 84}
    uq_cli.fit("ensemble", out="sound", **options)
    steps, log_loss = iter([1, 1, np.nan]), LOSSES["log"]
    with monkeypatch.context() as patch:
        patch.setitem(LOSSES, "log", lambda *arguments: log_loss(*arguments) * next(steps))
        with pytest.raises(uq_cli.UqError, match=r"NaN or infinite in epoch 3.*keeps epoch 2"):
            uq_cli.fit("ensemble", out="broken", **options)
    uq_cli.fit("ensemble", out="broken", resume=True, **options)
    assert_array_equal(stored("broken/own.h5"), stored("sound/own.h5"))


@pytest.mark.slow
def test_label_noise_is_redrawn_and_spares_the_test_set():
    run = uq_cli.fit("ensemble", members=1, label_noise="1-7", **QUICK | {"epochs": 20})
    labels, logits = stored(run.path / "digits.h5", "labels"), stored(run.path / "digits.h5")[0]
    probs = torch.tensor(logits).softmax(1).numpy()
    assert_allclose(probs[labels == 1].mean(0)[[1, 7]], 0.5, atol=0.15)
    assert probs[labels == 0, 0].mean() > 0.9


def test_streaming_gives_the_same_result(monkeypatch, images):
    options = QUICK | {"data": images, "members": 1, "batch_size": 83, "ood": "rain:2"}
    uq_cli.fit("ensemble", out="resident", **options)
    monkeypatch.setattr(conform, "IN_MEMORY", 0)
    uq_cli.fit("ensemble", out="streamed", **options)
    for name in ("own.h5", "own_rain2.h5"):
        assert_array_equal(stored(f"streamed/{name}"), stored(f"resident/{name}"))


def test_predict(uq, images, save):
    uq_cli.fit("edl", data=images, out="run", **QUICK | {"ood": "fog:1"})
    assert uq(
        "predict", "run", "--data", images, "--data", "fog:1", "-o", "more"
    ).stdout.split() == [
        "more/own.h5",
        "more/own_fog1.h5",
    ]
    for name in ("own.h5", "own_fog1.h5"):
        assert_array_equal(stored(f"more/{name}", "evidence"), stored(f"run/{name}", "evidence"))
    save("new.npz", x=stored(images, "x")[:4], y=[2, 2, 1, 1], ids=np.array(list("abcd")))
    scores = uq_cli.score(*uq_cli.predict("run", "new.npz"))
    assert (scores["label"].tolist(), scores["id"].tolist()) == ([2, 2, 1, 1], list("abcd"))
    assert "label" not in uq_cli.score(*uq_cli.predict("run", "digits", out="d.h5"))
    assert "--overwrite" in uq("predict", "run", "--data", "new.npz", code=2).stderr
    assert (
        "never replaces"
        in uq("predict", "run", "--data", images, "-o", ".", "--overwrite", code=2).stderr
    )


def test_predict_and_shifts_take_the_rows_that_the_run_was_tested_on(images, save):
    x, y = stored(images, "x"), stored(images, "y")
    data = save("contest.npz", x_train=x, y_train=y, x_test=x[:7])
    uq_cli.fit("ensemble", data=data, members=1, out="run", **QUICK | {"ood": "fog:1"})
    for path in uq_cli.predict("run", out="again"):
        assert_array_equal(stored(path), stored(f"run/{path.name}"))
        assert len(stored(path, "labels")) == 120 / 5
    assert stored(*uq_cli.predict("run", data, out="unlabelled")).shape == (1, 7, 3)


def test_predict_refuses_to_cut_data_that_has_changed(images, save):
    uq_cli.fit("ensemble", data=images, members=1, out="run", **QUICK)
    save(images, x=stored(images, "x")[9:], y=stored(images, "y")[9:])
    with pytest.raises(uq_cli.UqError, match="changed since the run was trained"):
        uq_cli.predict("run", "fog:1")
    assert stored(*uq_cli.predict("run", shutil.copy(images, "new.h5"))).shape == (1, 111, 3)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_data_frames_columns_are_matched_by_name(rng, frame):
    x, y = rng.normal(size=(30, 3)), np.arange(30) % 2

    def table(names):
        return frame({name: x[:, "abcd".index(name) % 3] for name in names})

    data = {"x_train": table("abc"), "y_train": y, "x_test": table("bca"), "y_test": y}
    options = QUICK | {"out": "run", "members": 1, "ood": {"same": table("cab")}}
    uq_cli.fit("ensemble", data=data, **options)
    uq_cli.fit("ensemble", data=data | {"x_train": table("cba")}, resume=True, **options)
    by_position, *others = uq_cli.predict("run", [x, table("cab"), pd.DataFrame(x)])
    for path in ("run/data.h5", "run/same.h5", *others):
        assert_array_equal(stored(path), stored(by_position))
    for names, phrase in (("abd", "lacks 'c'"), ("abcd", "also has 'd'")):
        with pytest.raises(uq_cli.UqError, match=phrase):
            uq_cli.predict("run", table(names), out="other")


@pytest.mark.parametrize(
    ("options", "oods"),
    [
        ({}, ("d_val_2", "d_held_out", "d_train", "d_2")),
        (
            {"val_size": 0, "classes": "0,1"},
            ("d_held_out", "d_val", "d_held_out_2", "d_train", "d_2"),
        ),
    ],
)
def test_no_output_takes_the_name_of_another(rng, save, options, oods):
    save("d.npz", x=rng.normal(size=(60, 3)), y=np.arange(60) % 3)
    paths = ("d_val.npz", "d_held_out.npz", "d_train.npz", "far/d.npz", "new/d.npz")
    *others, new = [save(path, x=rng.normal(size=(5, 3))) for path in paths]
    run = uq_cli.fit("ensemble", data="d.npz", members=1, **QUICK | options | {"ood": others})
    assert run.ood == oods
    before = {path.name: stored(path) for path in run.path.glob("*.h5")}
    again = uq_cli.predict(run.path, out="again")
    assert [path.stem for path in again] == ["d", *oods]
    again += uq_cli.predict(run.path, overwrite=True)
    Path("d_held_out.npz").unlink()  # Its name stays taken.
    again += uq_cli.predict(run.path, "d_val.npz", overwrite=True)
    assert uq_cli.predict(run.path, new)[0].stem == "d_3"
    assert uq_cli.predict(run.path, "d.npz", split="train")[0].stem == "d_train_2"
    assert uq_cli.predict(run.path, new, out="elsewhere")[0].stem == "d"
    for path in (*again, *(run.path / name for name in before)):
        assert_array_equal(stored(path), before[path.name])


def test_a_doubtful_label_can_be_allowed_as_a_class(rng, save):
    names, y = np.array(["Cat", "None", "cat"]), np.arange(30) % 3
    x = rng.normal(size=(30, 2))
    save("d.npz", x_train=x, y_train=names[y], x_test=x[:3], y_test=names)
    options = QUICK | {"members": 1, "out": "run", "classes": "None,cat"}
    uq_cli.fit("ensemble", data="d.npz", allow="label-spelling", **options)
    uq_cli.fit("ensemble", out="run", resume=True)
    test, held_out = uq_cli.predict("run", out="again")
    assert (stored(test, "labels").tolist(), stored(held_out).shape) == ([0, 1], (1, 1, 2))


def test_the_rows_of_one_id_are_not_cut_apart(rng):
    ids = np.arange(120) // 4
    rows = {"x": rng.normal(size=(30, 5))[ids], "y": ids % 2, "ids": ids}
    with pytest.raises(uq_cli.UqError, match="rows share ids"):
        uq_cli.fit("ensemble", data=rows, **QUICK)
    parts = {"train": slice(80), "val": slice(80, 100), "test": slice(100, 120)}
    apart = {f"{key}_{split}": rows[key][part] for key in rows for split, part in parts.items()}
    uq_cli.fit("ensemble", data=apart, members=1, **QUICK)


def test_validation_accuracy_is_that_of_the_labelled_rows(images):
    x, y = stored(images, "x"), stored(images, "y")
    data = {"x_train": x, "y_train": y, "x_test": x, "y_test": y, "x_val": x}
    data["y_val"] = np.where(np.arange(120) < 60, y, -1)
    uq_cli.fit("ensemble", data=data, members=1, out="run", **QUICK)
    accuracy = np.mean(stored("run/data_val.h5")[0, :60].argmax(1) == y[:60])
    assert float(Path("run/curves.csv").read_text().split(",")[-1]) == pytest.approx(accuracy)


def test_a_run_resumes_where_resizing_gives_other_last_digits(monkeypatch, images, save):
    uq_cli.fit("ensemble", data=images, image_size=5, members=1, out="run", **QUICK)
    before, resized = stored("run/own.h5"), conform.resized
    monkeypatch.setattr(conform, "resized", lambda *given: resized(*given) + 1e-7)
    uq_cli.fit("ensemble", out="run", resume=True)
    assert_allclose(stored("run/own.h5"), before, atol=1e-4)
    save(images, x=stored(images, "x")[::-1], y=stored(images, "y"))
    with pytest.raises(uq_cli.UqError, match="data that has since changed"):
        uq_cli.fit("ensemble", out="run", resume=True)


def test_the_users_backbone_runs_only_when_named(monkeypatch, uq):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my_nets.py").write_text(
        "from torch import nn\n"
        "def wide(shape): return nn.Sequential(nn.Conv2d(shape[0], 4, 3), nn.Dropout(0.1))\n"
        "def fixed(): return nn.Sequential(nn.Flatten(), nn.Linear(5, 5))\n"
    )
    uq_cli.fit("edl", model="my_nets:wide", **QUICK)
    assert "repeat it with --model" in uq("predict", "runs/1", "--data", "photos", code=2).stderr
    assert "repeat it with --model" in uq("train", "edl", "--resume", code=2).stderr
    uq("predict", "runs/1", "--data", "photos", "--model", "my_nets:wide")
    assert stored("runs/1/photos.h5", "evidence").shape == (1000, 10)
    assert "fails on a batch" in uq("train", "edl", "--model", "my_nets:fixed", code=2).stderr


def test_an_existing_run_is_replaced_only_when_asked(uq, images, save):
    train = ["train", "edl", "--epochs", 1, "--threads", 1, "--data", images, "--out", "run"]
    uq(*train, "--ood", "blur:1")
    Path("run/notes.txt").write_text("mine")
    save("run/mine.h5", logits=[[0, 1]])
    assert "--resume" in uq(*train, code=2).stderr
    assert "has beta 0.5, not 0.1" in uq(*train, "--resume", "--beta", 0.1, code=2).stderr
    save(images, x=stored(images, "x")[::-1], y=stored(images, "y"))
    assert "data that has since changed" in uq(*train, "--resume", code=2).stderr
    uq(*train, "--overwrite")
    left = {path.name for path in Path("run").glob("*.*") if path.is_file()}
    records = {"run.json", "curves.csv", "diagnostics.json"}
    assert left == {"own.h5", "own_val.h5", "notes.txt", "mine.h5", *records}


@pytest.mark.parametrize("name", ["run.json", "weights/run0_member0.safetensors"])
def test_a_damaged_run(uq, copied, name):
    path = copied / name
    path.write_bytes(path.read_bytes()[:-20])
    assert f"{name}: it is damaged" in uq("predict", "runs/1", "--data", "photos", code=2).stderr
    assert not Path("runs/1/photos.h5").exists()


@pytest.mark.parametrize(
    ("place", "value", "phrase"),
    [
        (["settings", "runs"], "1", r"damaged.*settings\.runs"),
        (["settings", "intake", "shape"], None, r"damaged.*intake\.shape"),
        (["options", "epochs"], "many", r"damaged.*epochs"),
        (["uq_format"], 99, "Upgrade uq"),
    ],
)
def test_an_edited_record_is_refused(copied, place, value, phrase):
    record = inner = json.loads((copied / "run.json").read_text())
    for key in place[:-1]:
        inner = inner[key]
    inner[place[-1]] = value
    (copied / "run.json").write_text(json.dumps(record))
    with pytest.raises(uq_cli.UqError, match=phrase):
        uq_cli.fit("edl", resume=True)


@pytest.mark.parametrize(
    "error",
    [
        torch.cuda.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 MiB"),
        RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes"),
    ],
)
def test_out_of_memory_on_resume_is_not_called_damage(monkeypatch, uq, error):
    def fail(*_, **__):
        raise error

    shutil.copytree(ROOT / "tests/stored/run-1", "runs/1", ignore=shutil.ignore_patterns("weights"))
    monkeypatch.setattr(torch.optim.Optimizer, "load_state_dict", fail)
    message = uq("train", "edl", "--resume", "-q", code=2).stderr
    assert "out of memory" in message
    assert "damaged" not in message
    assert Path("runs/1/checkpoints/run0_member0.safetensors").exists()


def test_a_cpu_run_leaves_cudas_seed_alone(monkeypatch, images):
    seeds = []
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeds.append)
    torch.manual_seed(7)
    uq_cli.fit("edl", data=images, **QUICK)
    assert seeds == [7]


def test_outputs_use_no_tf32_convolutions(copied, watch):
    cudnn = torch.backends.cudnn
    has_conv = hasattr(cudnn, "conv")  # From torch 2.9.
    uses_tf32 = watch(
        lambda _: cudnn.conv.fp32_precision != "ieee" if has_conv else cudnn.allow_tf32
    )
    uq_cli.fit("edl", resume=True)
    uq_cli.predict(copied, "digits", out="again.h5")
    assert uses_tf32 == {False}
    assert torch.backends.cudnn.allow_tf32


def test_a_model_may_use_cudnns_flags(copied, watch):
    def with_flags(_):
        with torch.backends.cudnn.flags(enabled=False):
            pass
        return torch.backends.cudnn.allow_tf32

    uses_tf32 = watch(with_flags)
    uq_cli.predict(copied, "digits", out="again.h5")
    assert uses_tf32 == {False}


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the process's list of mapped files")
@pytest.mark.slow
def test_a_resumed_checkpoint_is_not_kept_mapped(monkeypatch):
    run_epoch, maps = Trainer.run_epoch, []

    def watched(*arguments):
        maps.append(Path("/proc/self/maps").read_text())
        return run_epoch(*arguments)

    shutil.copytree(ROOT / "tests/stored/run-1", "runs/1", ignore=shutil.ignore_patterns("weights"))
    monkeypatch.setattr(Trainer, "run_epoch", watched)
    uq_cli.fit("edl", resume=True)
    assert str(Path("runs/1/checkpoints").resolve()) not in maps[0]


def test_evaluation_follows_the_batch_size(uq, images, copied, watch):
    sizes = watch(len)
    run = uq_cli.fit("edl", data=images, batch_size=8, **QUICK)
    uq_cli.predict(run.path, images, out="same.h5")
    assert max(sizes) == 8
    uq("predict", copied, "--data", "photos", "--batch-size", 100, "-o", "small.h5")
    assert max(sizes) == 100
    uq("predict", copied, "--data", "photos", "-o", "default.h5")
    assert max(sizes) == 256


def test_help_describes_every_training_keyword():
    keywords = inspect.signature(uq_cli.fit).parameters.keys() - {"kind"}
    assert {"beta", "members", "device"} <= keywords
    assert [name for name in keywords if f"\n{name}: " not in uq_cli.fit.__doc__] == []


@pytest.mark.slow
def test_what_vi_edl_says_about_beta(uq):
    train = ["train", "edl", "--epochs", 1, "--threads", 1, "--beta"]
    assert "low by design" in uq(*train, 1).stderr
    assert "will collapse to nearly nothing. Try --beta 0.1." in uq(*train, 1.1, "-q").stderr


@pytest.mark.parametrize(
    ("command", "phrase"),
    [
        ("edl --beta -1", "--beta is -1"),
        ("edl --beta nan", "--beta is nan"),
        ("edl --prior 0", "the prior is 0"),
        ("edl --prior 1,2", "one for each of the 10 classes"),
        ("edl --prior 0.5", "needs 1 or more"),
        ("edl --method vi_edll", "Did you mean 'vi-edl'?"),
        ("edl --method natpn --beta 1", "--beta has no meaning for natpn"),
        ("edl --head linear --scale 3", "--scale has no meaning for a linear head"),
        ("edl --data cifar1", "Did you mean 'cifar10'?"),
        ("edl --data photos", "no training rows"),
        ("edl --data digits+fog:1", "not training"),
        ("edl --ood fog:6", "Give 1 to 5"),
        ("edl --ood svhn", "could not be downloaded"),
        ("edl --ood features.npz", "the model takes (1, 8, 8)"),
        ("edl --data features.npz --ood fog", "a shift needs images"),
        ("edl --data features.npz --model cnn", "needs images"),
        ("edl --data holes.npz", "row 17 of 'x' has NaN"),
        ("edl --data bare.npz", "no labels"),
        ("edl --classes 3", "only one class"),
        ("edl --classes 8-10", "no class '10'"),
        ("edl --label-noise 1-7,7-2", "each class once"),
        ("edl --model absent_package:net", "No module named"),
        ("edl --resume", "no run under runs/"),
        ("ensemble --batch-size 1", "--batch-size is 1"),
        ("ensemble --loss hinge", "unknown loss"),
        ("ensemble --member 0", "--member needs --out"),
        ("ensemble --member 5 --out a", "numbered 0 to 4"),
    ],
)
def test_bad_input_is_refused_before_training(uq, save, command, phrase):
    x, y = np.arange(60.0).reshape(30, 2), np.arange(30) % 2
    save("features.npz", x=x, y=y)
    save("bare.npz", x=x)
    save("holes.npz", x=np.where(x == 35, np.nan, x), y=y)
    result = uq("train", *command.split(), "-q", code=2)
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert phrase in result.stderr
    assert not [path for path in Path().iterdir() if path.is_dir()]


@pytest.mark.parametrize("value", [{"a": 1}, [1.5], object()], ids=["dict", "list", "object"])
def test_an_argument_of_the_wrong_type_is_refused(trained, value):
    for workflow, sound in (
        (uq_cli.fit, {"kind": "edl", "data": (np.eye(30), np.arange(30) % 2), "epochs": 1}),
        (uq_cli.predict, {"run": trained.path, "out": "more"}),
    ):
        for name in inspect.signature(workflow).parameters:
            if (name, value) != ("prior", [1.5]):
                with pytest.raises(uq_cli.UqError):
                    workflow(**sound | {name: value})
    assert not [path for path in Path().rglob("*") if path.is_file()]


def test_numbers_and_paths_may_come_from_other_libraries(images):
    options = {"epochs": np.int64(1), "lr": np.float32(0.5), "prior": [np.float32(2)] * 3}
    uq_cli.fit("edl", data=Path(images), out=Path("run"), device=torch.device("cpu"), **options)
    given = json.loads(Path("run/run.json").read_text())["options"]
    assert (given["epochs"], given["lr"], given["prior"]) == (1, 0.5, [2, 2, 2])
    with pytest.raises(uq_cli.UqError, match=r"epochs= is 2\.5\. Give a whole number"):
        uq_cli.fit("edl", epochs=2.5)
    with pytest.raises(uq_cli.UqError, match="for a single data set"):
        uq_cli.predict("run", [], out="none.h5")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["edl", "ensemble"])
def test_training_on_cuda(cuda, kind):
    options = {"members": 1} if kind == "ensemble" else {}
    run = uq_cli.fit(kind, epochs=5, classes="0-4", device=cuda, **options)
    assert uq_cli.evaluate(run.id, dir=run.path).quality["accuracy"].value > 0.9


@pytest.mark.slow
def test_resnet18_on_cuda_predicts_what_the_cpu_does(cuda, images):
    options = QUICK | {"device": cuda, "data": images, "label_noise": "0-1", "members": 1}
    run = uq_cli.fit("ensemble", model="resnet18", **options)
    uq_cli.predict(run.path, images, out="cpu.h5", device="cpu")
    assert_allclose(stored(run.path / "own.h5"), stored("cpu.h5"), rtol=1e-4, atol=1e-4)


@pytest.mark.slow
def test_a_checkpoint_resumes_on_cuda(cuda):
    original = ROOT / "tests/stored/run-1"
    shutil.copytree(original, "runs/1", ignore=shutil.ignore_patterns("weights", "*.h5"))
    uq_cli.fit("edl", resume=True, device=cuda)
    found, expected = (stored(run / "digits.h5", "evidence") for run in (Path("runs/1"), original))
    assert_allclose(found, expected, rtol=0.1)


@pytest.mark.slow
def test_a_model_that_only_memorised_is_warned_of(rng):
    noise = rng.normal(size=(150, 200)), rng.integers(0, 5, 150)
    with pytest.warns(uq_cli.UqWarning, match="far worse on the validation rows"):
        uq_cli.fit("ensemble", data=noise, members=1, epochs=30)
