"""--freeze, --model linear, and --model hf:NAME on tiny models that are built here."""

import json
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from safetensors.numpy import load_file, save_file
from sklearn.datasets import load_diabetes
from torch import nn

import uq_cli
from uq_cli.train.loop import Trainer

pytestmark = pytest.mark.filterwarnings("ignore:.*has collapsed")
SIDE, MEAN, STD = 16, [0.4, 0.5, 0.6], [0.2, 0.25, 0.5]
LAYERS = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = LAYERS | {"intermediate_size": 8, "image_size": SIDE, "patch_size": 8}


def stored(path, key):
    with h5py.File(path) as file:
        return file[key][()]


def clusters(rng, rows=100):
    y = np.arange(rows) % 3
    return 4 * np.eye(3, 5)[y] + rng.normal(size=(rows, 5)), y


class Counting(nn.Linear):
    rows = 0

    def forward(self, x):
        Counting.rows += len(x) * bool(x.any())  # uq tries a backbone out on zeros.
        return super().forward(x)


def test_each_row_meets_the_backbone_once_and_that_is_stored_once(rng, monkeypatch):
    monkeypatch.setattr(Counting, "rows", 0)
    (x, y), backbone = clusters(rng), Counting(5, 40)
    options = {"members": 3, "runs": 2, "epochs": 3, "keep": "features", "dropout": 0.1}
    run = uq_cli.fit("ensemble", data=(x, y), model=backbone, freeze=True, **options)
    assert Counting.rows == 100 + 16  # Some rows try the user's code first.
    files = {path.name: load_file(path) for path in run.path.glob("weights/*")}
    holding = [name for name, found in files.items() if "backbone.weight" in found]
    assert (len(files), holding) == (7, ["run0_member0_backbone.safetensors"])
    logits = stored(run.path / "data.h5", "logits")
    assert len(np.unique(logits[:, :, 0, 0])) == 6

    # The stored weights count, and not those of the module that is given again.
    (again,) = uq_cli.predict(run.path, x, model=Counting(5, 40))
    spec = json.loads((run.path / "run.json").read_text())["settings"]["intake"]
    features = backbone(torch.tensor((x - spec["mean"]) / spec["std"]).float()).detach().numpy()
    head = files["run1_member2.safetensors"]
    expected = features @ head["method.head.weight"].T + head["method.head.bias"]
    assert_allclose(stored(again, "logits")[1, 2], expected, atol=1e-5)
    (sampled,) = uq_cli.predict(run.path, x, model=backbone, mc_samples=2, out="mc.h5")
    assert len(np.unique(stored(sampled, "logits")[0, :, 0, 0])) == 6


def test_each_pretrained_member_keeps_its_own_backbone(rng, monkeypatch):
    monkeypatch.setattr("uq_cli.train.run.IN_MEMORY", 100)  # Features go to the disk.
    options = {"data": clusters(rng), "epochs": 1, "keep": "features"}
    uq_cli.fit("ensemble", members=2, out="source", **options)
    uq_cli.fit("ensemble", members=3, pretrained="source", freeze=True, out="heads", **options)
    uq_cli.fit("edl", pretrained="heads", freeze=True, out="third", **options)
    source, heads, third = (
        stored(f"{r}/data.h5", "features") for r in ("source", "heads", "third")
    )
    assert_array_equal(heads, source[[0, 1, 0]])
    assert_array_equal(third, source[0])
    assert len(list(Path("heads").glob("weights/*_backbone.*"))) == 2


def test_linear_is_a_head_alone(rng):
    run = uq_cli.fit("ensemble", data=clusters(rng, 300), model="linear", members=1)
    weights = load_file(run.path / "weights/run0_member0.safetensors")
    shapes = {name: values.shape for name, values in weights.items()}
    assert shapes == {"method.head.weight": (3, 5), "method.head.bias": (3,)}
    assert uq_cli.evaluate(run.id, dir=run.path).quality["accuracy"].value > 0.95


@pytest.mark.slow
def test_the_default_margin_follows_the_scale():
    run = uq_cli.fit("edl", scale=100, beta=0.01, ood=[], model="mlp", epochs=8)
    record = json.loads((run.path / "run.json").read_text())
    assert record["settings"]["objective"]["margin"] == 0.005
    assert uq_cli.evaluate(run.id, dir=run.path).quality["accuracy"].value > 0.9
    # A run that began under the earlier default keeps it.
    record["settings"]["objective"]["margin"] = 0.5
    (run.path / "run.json").write_text(json.dumps(record))
    assert uq_cli.fit("edl", resume=True).path == run.path
    assert uq_cli.fit("edl", resume=True, method="vi-edl", head="cosine").path == run.path


@pytest.mark.slow
@pytest.mark.filterwarnings("error::uq_cli.spec.UqWarning")
def test_a_large_scale_loses_no_class_and_resumes(monkeypatch):
    options = {"scale": 100, "beta": 0.5, "ood": [], "model": "mlp", "epochs": 15, "threads": 1}
    uq_cli.fit("edl", out="whole", **options)
    evidence, labels = (stored("whole/digits.h5", key) for key in ("evidence", "labels"))
    assert min((evidence[labels == k].argmax(1) == k).mean() for k in range(10)) > 0.8

    run_epoch = Trainer.run_epoch
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "run_epoch", lambda t, n: run_epoch(t, n) if n < 3 else sys.exit())
        with pytest.raises(SystemExit):
            uq_cli.fit("edl", out="stopped", **options)
    uq_cli.fit("edl", out="stopped", resume=True, threads=1)
    assert_array_equal(stored("stopped/digits.h5", "evidence"), evidence)


def test_regression_targets_are_refused(rng):
    x, y = load_diabetes(return_X_y=True)
    quick = {"epochs": 1, "members": 1, "model": "linear"}
    with pytest.raises(uq_cli.UqError, match=r"442 labels are 214 different numbers.*regression"):
        uq_cli.fit("ensemble", data=(x, y), **quick)
    with pytest.raises(uq_cli.UqError, match="not regressions"):
        uq_cli.fit("ensemble", data=(x, y / 7), **quick)
    binned = uq_cli.fit("ensemble", data=(x, y // 100), **quick)
    assert stored(binned.path / "data.h5", "logits").shape[-1] == 4
    allowed = uq_cli.fit("ensemble", data=(x, y), allow="regression-targets", **quick)
    assert stored(allowed.path / "data.h5", "logits").shape[-1] == 214
    long_tail = np.concatenate([np.arange(30), np.arange(412) % 20])
    run = uq_cli.fit("ensemble", data=(x, long_tail), **quick)
    assert stored(run.path / "data.h5", "logits").shape[-1] == 30


def test_without_the_extra(uq, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert "needs the 'hf' extra" in uq("train", "edl", "--model", "hf:a/b", code=2).stderr


@pytest.fixture
def transformers(monkeypatch, tmp_path):
    library = pytest.importorskip("transformers")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    torch.manual_seed(0)
    return library


def saved(model, folder="tiny"):
    model.save_pretrained(folder)
    processor = {"image_processor_type": "ViTImageProcessor", "image_mean": MEAN, "image_std": STD}
    processor["size"] = {"height": SIDE, "width": SIDE}
    Path(folder, "preprocessor_config.json").write_text(json.dumps(processor))
    return model.eval()


@pytest.fixture
def vit(transformers):
    return saved(transformers.ViTForImageClassification(transformers.ViTConfig(**VISION)))


@pytest.fixture
def images(rng):
    pixels = rng.integers(256, size=(30, SIDE, SIDE, 3), dtype=np.uint8)
    for number, image in enumerate(pixels):
        Path(f"images/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"images/{number % 2}/{number}.png")
    return pixels


def frozen(model="hf:tiny", **options):
    options = {"data": "images", "freeze": True, "epochs": 1, "keep": "features"} | options
    return uq_cli.fit("edl", model=model, **options)


def normalised(images, run):
    rows = [int(Path(name.decode()).stem) for name in stored(run.path / "images.h5", "ids")]
    return torch.tensor((images[rows] / 255 - MEAN) / STD).float().permute(0, 3, 1, 2)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["vit", "resnet", "clip"])
def test_features_are_the_models_own(transformers, images, family):
    if family == "vit":  # Its file has no pooler, which must not be left at random.
        model = transformers.ViTForImageClassification(transformers.ViTConfig(**VISION))
    elif family == "resnet":
        config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
        model = transformers.ResNetModel(config)
    else:
        text = LAYERS | {"intermediate_size": 8}
        model = transformers.CLIPModel(
            transformers.CLIPConfig(text_config=text, vision_config=VISION)
        )
    saved(model)
    run = frozen()
    x = normalised(images, run)
    if family == "vit":
        expected = model.vit(x).last_hidden_state[:, 0]
    else:
        expected = getattr(model, "vision_model", model)(x).pooler_output.flatten(1)
    assert_allclose(stored(run.path / "images.h5", "features"), expected.detach(), atol=1e-5)
    assert [path.name for path in run.path.glob("weights/*")] == ["run0_member0.safetensors"]


@pytest.mark.slow
def test_a_run_keeps_its_revision_of_a_hub_model(vit, transformers, images, monkeypatch):
    first, second = "a" * 40, "b" * 40
    shutil.move("tiny", first)
    saved(transformers.ViTModel(transformers.ViTConfig(**VISION)), second)
    newest = [first]
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda name, revision, **_: revision or newest[0]
    )
    run = frozen("hf:some/model")
    record = json.loads((run.path / "run.json").read_text())
    assert record["settings"]["recipe"]["revision"] == first
    before, newest[0] = stored(run.path / "images.h5", "evidence"), second
    uq_cli.fit("edl", resume=True)
    for path in (run.path / "images.h5", *uq_cli.predict(run.path, out="again.h5")):
        assert_array_equal(stored(path, "evidence"), before)


@pytest.mark.slow
def test_a_folder_may_move_but_not_change(vit, transformers, images):
    run = frozen()
    shutil.move("tiny", "moved")
    (again,) = uq_cli.predict(run.path, model="hf:moved", out="again.h5")
    assert_array_equal(stored(again, "evidence"), stored(run.path / "images.h5", "evidence"))
    saved(transformers.ViTModel(transformers.ViTConfig(**VISION)))
    with pytest.raises(uq_cli.UqError, match="its files have changed"):
        uq_cli.predict(run.path, out="other.h5")


@pytest.mark.slow
def test_without_freeze_it_is_tuned_on_small_grey_images(vit):
    run = uq_cli.fit("ensemble", model="hf:tiny", classes="0-1", ood=[], members=1, epochs=1)
    tuned = load_file(run.path / "weights/run0_member0.safetensors")
    change = tuned["backbone.model.layernorm.weight"] - vit.vit.layernorm.weight.detach().numpy()
    assert 0 < abs(change).max() < 0.01
    (again,) = uq_cli.predict(run.path, "digits", out="again.h5")
    assert_array_equal(stored(again, "logits"), stored(run.path / "digits.h5", "logits"))


def configure(**fields):
    path = Path("tiny/config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


@pytest.mark.slow
def test_settings_that_name_code_are_not_followed(vit, images):
    expected = stored(frozen().path / "images.h5", "features")
    Path("tiny/own.py").write_text("open('ran', 'w')")
    configure(
        auto_map={"AutoConfig": "own.Config", "AutoModel": "own.Model"},
        attn_implementation="some/kernel",
        transformers_weights="adapter_model.bin",
    )
    assert_array_equal(stored(frozen().path / "images.h5", "features"), expected)
    configure(model_type="own")
    with pytest.raises(uq_cli.UqError, match="it needs remote code"):
        frozen()
    assert not Path("ran").exists()


@pytest.mark.slow
def test_bad_input(vit, images, rng):
    def refused(message, *model, **options):
        with pytest.raises(uq_cli.UqError, match=message):
            frozen(*model, **options)

    refused("cannot be fetched", "hf:some/model")
    refused("No folder has that name", "hf:./missing/folder")
    refused("use --model linear", data=clusters(rng))
    refused("Leave out --image-size", image_size=24)
    weights = load_file("tiny/model.safetensors")
    save_file({k: v for k, v in weights.items() if "cls" not in k}, "tiny/model.safetensors")
    refused("its weights lack 'embeddings.cls_token'")
    configure(quantization_config={"quant_method": "fp8"})
    refused("it is quantised")
    shutil.move("tiny/model.safetensors", "tiny/pytorch_model.bin")
    refused("no pickled weights")
    assert not Path("runs").exists()
