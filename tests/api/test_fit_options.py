"""Features for detectors, MC dropout, frozen backbones, more members and collapsed evidence."""

import json
import shlex
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

import uq_cli

pytestmark = pytest.mark.slow

QUICK = {"epochs": 2, "device": "cpu", "threads": 1}


def stored(path, key="logits"):
    with h5py.File(path) as file:
        return file[key][()]


def clusters(classes, rows, size=8):
    rng, y = np.random.default_rng(0), np.arange(rows) % classes
    x = 3 * rng.normal(size=(classes, size))[y] + rng.normal(size=(rows, size)) / 2
    return x.astype(np.float32), y


@pytest.fixture
def data(save):
    x, y = clusters(4, 200)
    return save("own.npz", x=x, y=y)


def test_features_and_heads_are_kept_for_every_set(uq, data):
    train = f"train ensemble --data {data} --classes 0-2 --members 2 --runs 2 --epochs 1 -o run"
    line = uq(*shlex.split(train), "--keep", "features").stdout.strip()
    assert line == "uq eval --dir run --id own --ood own_held_out --reference own_train"
    rows = {"": 30, "_val": 15, "_held_out": 10, "_held_out_val": 5, "_train": 105}
    for suffix, count in rows.items():
        path = f"run/own{suffix}.h5"
        features, weight, bias = (stored(path, k) for k in ("features", "head/weight", "head/bias"))
        assert features.shape == (2, 2, count, 128)
        logits = features @ weight.swapaxes(2, 3) + bias[:, :, None]
        assert_allclose(stored(path), logits, atol=1e-5)
    assert np.bincount(stored("run/own_train.h5", "labels")).tolist() == [35, 35, 35]


@pytest.mark.filterwarnings("ignore:.*the evidence has collapsed")
def test_only_a_linear_head_is_kept(data):
    uq_cli.fit("edl", method="edl", data=data, keep="features", out="linear", **QUICK)
    features, weight, bias, evidence = (
        stored("linear/own.h5", key) for key in ("features", "head/weight", "head/bias", "evidence")
    )
    assert_allclose(evidence, np.logaddexp(0, features @ weight.T + bias), atol=1e-5)
    uq_cli.fit("edl", data=data, keep="features", out="cosine", **QUICK)
    with h5py.File("cosine/own.h5") as file:
        assert ("features" in file, "head" in file) == (True, False)


def test_mc_dropout_is_seeded(uq, data):
    uq_cli.fit("ensemble", data=data, classes="0-2", members=2, dropout=0.5, out="run", **QUICK)
    for out, seed in (("a", 1), ("b", 1), ("c", 2)):
        paths = uq("predict", "run", "--mc-samples", 3, "--seed", seed, "-o", out).stdout.split()
    assert paths == ["c/own.h5", "c/own_held_out.h5"]
    a, b, c = (stored(f"{out}/own.h5") for out in "abc")
    assert a.shape == (6, 30, 3)
    assert_array_equal(a, b)
    assert len({member.tobytes() for member in (*a, *c)}) == 12
    uq_cli.predict("run", data, out="plain.h5", seed=5)
    assert_array_equal(stored("plain.h5"), stored("run/own.h5"))


def test_mc_dropout_drops_units_and_leaves_batch_norm_alone():
    def backbone():
        return torch.nn.BatchNorm1d(8)

    x, y = clusters(2, 100)
    uq_cli.fit("ensemble", data=(x, y), model=backbone, members=1, dropout=0.25, out="run", **QUICK)
    options = {"model": backbone, "keep": "features"}
    uq_cli.predict("run", x[y == 0], out="plain.h5", **options)
    uq_cli.predict("run", x[y == 0], out="mc.h5", mc_samples=20, **options)
    plain, sampled = stored("plain.h5", "features"), stored("mc.h5", "features")
    assert (sampled == 0).mean() == pytest.approx(0.25, abs=0.02)
    assert_allclose(sampled, np.where(sampled == 0, 0, plain / 0.75), rtol=1e-5)
    assert stored("mc.h5", "head/weight").shape == (20, 2, 8)


@pytest.mark.filterwarnings("ignore:.*the evidence has collapsed")
@pytest.mark.parametrize(
    ("kind", "options", "phrase"),
    [
        ("ensemble", {"members": 1}, "has no dropout"),
        ("edl", {"dropout": 0.1}, "gives a Dirichlet"),
    ],
)
def test_mc_samples_that_would_mean_nothing(data, kind, options, phrase):
    run = uq_cli.fit(kind, data=data, **options, **QUICK)
    with pytest.raises(uq_cli.UqError, match=phrase):
        uq_cli.predict(run.path, mc_samples=5, out="mc")
    assert not Path("mc").exists()


def test_a_frozen_backbone_keeps_its_weights_and_statistics(uq, data):
    uq_cli.fit("ensemble", data=data, members=1, out="source", **QUICK)
    tune = "train ensemble --members 1 --epochs 2 --classes 0-1 --dropout 0.2 --freeze -o tuned"
    uq(*tune.split(), "--data", data, "--pretrained", "source")
    source = load_file("source/weights/run0_member0.safetensors")
    tuned = load_file("tuned/weights/run0_member0_backbone.safetensors")
    assert "backbone.2.running_mean" in tuned
    for name in (name for name in source if name.startswith("backbone")):
        assert_array_equal(tuned[name], source[name])
    assert "Add --pretrained" in uq(*tune.split(), "--data", data, "--overwrite").stderr


def test_weight_decay_shrinks_the_weights(data):
    norms = []
    for decay in (0, 1):
        run = uq_cli.fit("ensemble", data=data, members=1, weight_decay=decay, lr=0.01, **QUICK)
        weights = load_file(run.path / "weights/run0_member0.safetensors")
        norms.append(np.linalg.norm(weights["backbone.4.weight"]))
    assert norms[1] < 0.7 * norms[0]


def test_a_finished_run_gains_members(uq, data):
    options = {"data": data, "keep": "features", **QUICK}
    uq_cli.fit("ensemble", members=3, out="whole", **options)
    uq_cli.fit("ensemble", members=2, out="grown", **options)
    uq_cli.predict("grown", {"more": clusters(4, 9)})
    first = Path("grown/weights/run0_member0.safetensors").stat().st_mtime_ns
    resume = ["train", "ensemble", "--resume", "--out", "grown", "--threads", 1, "--members"]
    assert "the new members are not in 'more.h5'" in uq(*resume, 3).stderr
    assert Path("grown/weights/run0_member0.safetensors").stat().st_mtime_ns == first
    for name in ("own.h5", "own_train.h5"):
        assert_array_equal(stored(f"grown/{name}", "features"), stored(f"whole/{name}", "features"))
    assert json.loads(Path("grown/run.json").read_text()) == json.loads(
        Path("whole/run.json").read_text()
    )
    assert "has members 3, not 2" in uq(*resume, 2, code=2).stderr


def test_predict_reaches_held_out_classes_and_records_shifts(uq):
    uq_cli.fit("ensemble", classes="0-2", members=1, model="mlp", ood="fog:2", out="run", **QUICK)
    uq("predict", "run", "--data", "held-out", "--data", "digits_held_out+noise:3", "-o", "more")
    uq("predict", "run", "--data", "digits_held_out", "--split", "val", "-o", "more")
    for name in ("digits_held_out.h5", "digits_held_out_val.h5"):
        assert_array_equal(stored(f"more/{name}"), stored(f"run/{name}"))
    assert_array_equal(stored("run/digits_fog2.h5", "labels"), stored("run/digits.h5", "labels"))
    for path, expected in {
        "run/digits.h5": (None, None),
        "run/digits_fog2.h5": ("fog", 2),
        "more/digits_held_out_noise3.h5": ("digits_held_out+noise", 3),
    }.items():
        with h5py.File(path) as file:
            assert (file.attrs.get("shift"), file.attrs.get("strength")) == expected


def test_arrays_train_as_their_file_does(data):
    x, y = clusters(4, 200)
    options = {"members": 1, **QUICK}
    uq_cli.fit("ensemble", data=data, out="file", **options)
    tensors = torch.tensor(x), torch.tensor(y)
    run = uq_cli.fit("ensemble", data=tensors, ood={"far": -x, "data": 2 * x}, **options)
    assert (run.id, run.ood) == ("data", ("far", "data_2"))
    assert_array_equal(stored(run.path / "data.h5"), stored("file/own.h5"))
    far, labelled = uq_cli.predict(run.path, [-x, {"x": x[:5], "y": y[:5]}])
    assert_array_equal(stored(far), stored(run.path / "far.h5"))
    assert stored(labelled, "labels").tolist() == y[:5].tolist()
    with pytest.raises(uq_cli.UqError, match="had this set as arrays"):
        uq_cli.fit("ensemble", resume=True)


def test_collapsed_evidence_is_reported_with_advice_that_cures_it():
    options = {"method": "edl", "data": clusters(100, 4000, 32), "threads": 1}
    with pytest.warns(uq_cli.UqWarning, match=r"edl: the evidence has collapsed.*--beta 0\.01"):
        run = uq_cli.fit("edl", **options)
    accuracies = [
        (stored(path, "evidence").argmax(1) == stored(path, "labels")).mean()
        for path in (r.path / "data.h5" for r in (run, uq_cli.fit("edl", beta=0.01, **options)))
    ]
    assert accuracies[0] < 0.5 < 0.99 < accuracies[1]
