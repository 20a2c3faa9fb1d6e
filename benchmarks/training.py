"""What `uq train` reaches, and what its loop costs.

Run from the checkout: python benchmarks/training.py [digits] [methods] [step] [fashion] [frozen]
`fashion` needs Fashion-MNIST, as in Debian's dataset-fashion-mnist, and takes ten minutes.
`frozen` needs the `hf` extra, and fetches DINOv2 once.
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from timing import fastest, processor
from torch.nn import functional

import uq_cli
from uq_cli.train.data.prepare import TrainingData
from uq_cli.train.data.samples import Samples, numbered
from uq_cli.train.folder import Folder
from uq_cli.train.loop import Trainer, make_optimizer
from uq_cli.train.network import Network
from uq_cli.train.run import TrainingRun
from uq_cli.train.settings import DataChoice, InputSpec, Objective, Recipe, Settings
from uq_cli.train.user_code import UserCode

OWN_SCORE = {"ensemble": "epkl", "f-edl": "variance", "natpn": "neg_log_density"}


def percent(report: uq_cli.Report) -> str:
    figures = {"accuracy": report.quality["accuracy"]}
    figures |= {
        f"{r.measure} on {r.set}": r
        for r in report.results
        if (r.task, r.metric) == ("ood", "auroc")
    }
    return ", ".join(
        f"{name} {100 * f.value:.1f}" + ("" if f.std is None else f" ± {100 * f.std:.1f}")
        for name, f in figures.items()
        if f.value is not None
    )


def digits(scratch: Path) -> None:
    """The default commands, whole, for five seeds."""
    for kind in ("edl", "ensemble"):
        for seed in range(5):
            out, start = scratch / f"{kind}{seed}", time.perf_counter()
            command = ["train", kind, "--seed", str(seed), "--out", str(out), "--quiet"]
            subprocess.run(
                [sys.executable, "-m", "uq_cli", *command], check=True, capture_output=True
            )
            seconds = time.perf_counter() - start
            report = uq_cli.evaluate(
                "digits", "photos", dir=out, measure=OWN_SCORE.get(kind, "vacuity")
            )
            print(f"{kind}, seed {seed}: {seconds:.1f} s, {percent(report)}")


def methods(scratch: Path) -> None:
    """Every method on digits, by its own OOD score, over five runs."""
    for name in ("ensemble", "vi-edl", "edl", "i-edl", "r-edl", "re-edl", "f-edl", "natpn"):
        fit = partial(uq_cli.fit, runs=5, out=scratch / name)
        run = fit(name) if name == "ensemble" else fit("edl", method=name)
        report = uq_cli.evaluate(
            run.id, run.ood, dir=run.path, measure=OWN_SCORE.get(name, "vacuity")
        )
        print(f"{name}: {percent(report)}")


def fashion(scratch: Path) -> None:
    for classes in (None, "0-5"):
        for kind, measures in (("edl", "vacuity,entropy"), ("ensemble", "epkl,entropy")):
            start = time.perf_counter()
            run = uq_cli.fit(
                kind, data="fashion-mnist", classes=classes, out=scratch / f"{kind}{classes}"
            )
            report = uq_cli.evaluate(run.id, run.ood, dir=run.path, measure=measures)
            seconds = time.perf_counter() - start
            print(f"{kind}, classes {classes or 'all'}: {seconds:.0f} s, {percent(report)}")


def frozen(scratch: Path) -> None:
    """Five members against one, on a frozen DINOv2 at its own size. Processor time, in Python."""
    images, labels = load_digits(return_X_y=True)
    data = images[:150].reshape(-1, 8, 8) / 16, labels[:150]
    fit = partial(uq_cli.fit, "ensemble", model="hf:facebook/dinov2-small", freeze=True)
    fit(data=(data[0][:10], np.arange(10) % 2), members=1, out=scratch / "warm-up")
    seconds = {}
    for members in (1, 5):
        start = time.process_time()
        run = fit(data=data, members=members, out=scratch / str(members))
        seconds[members] = time.process_time() - start
        size = sum(path.stat().st_size for path in run.path.glob("weights/*"))
        accuracy = uq_cli.evaluate(run.id, dir=run.path).quality["accuracy"].text()
        print(f"{members}: {seconds[members]:.1f} s, {size:,} bytes, accuracy {accuracy}")
    print(f"five members / one = {seconds[5] / seconds[1]:.2f}, where the goal is 1.3 or less")


def step(scratch: Path) -> None:
    """An epoch of uq's loop against a bare one: same layers, layout, optimiser and batches."""
    cases = [
        ("mlp", (1, 8, 8), 64, 12_800),
        ("cnn", (1, 28, 28), 128, 2560),
        ("resnet18", (3, 32, 32), 64, 128),
    ]
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if device.type == "cuda":
        cases[-1] = ("resnet18", (3, 32, 32), 128, 50_000)
    for model, shape, size, rows in cases:
        rng = np.random.default_rng(0)
        images, labels = (
            rng.integers(256, size=(rows, *shape), dtype=np.uint8),
            rng.integers(10, size=rows),
        )
        recipe, input_spec = (
            Recipe(model, batch_size=size),
            InputSpec(shape, True, (0.5,), (0.3,), numbered(10), ""),
        )
        settings = Settings(
            DataChoice(""), Objective("ensemble", "log"), recipe, input_spec, (), 1, 1, 0
        )
        samples = Samples(images.__getitem__, rows, labels, array=images)
        run = TrainingRun(Folder(scratch), settings, device, uq_cli.Monitor(), size, UserCode())
        data = TrainingData(samples, None, samples, None, None, None, input_spec)
        trainer, theirs = Trainer(run, data, (0, 0), 0, 1), run.untrained(0, 0)
        x = (torch.tensor(images, device=device) / 255 - 0.5) / 0.3
        y = torch.tensor(labels, device=device)
        bare = partial(bare_epoch, theirs, make_optimizer(theirs, recipe), x, y, size)
        seconds = fastest({"uq": partial(trainer.run_epoch, 1), "bare": bare}, 15)
        ratio, epoch = seconds["uq"] / seconds["bare"], seconds["uq"]
        print(f"{model} on {device}: uq / bare = {ratio:.2f} ({epoch:.2f} s for {rows:,} rows)")


def bare_epoch(
    network: Network, optimizer: torch.optim.Optimizer, x: torch.Tensor, y: torch.Tensor, size: int
) -> float:
    model = torch.nn.Sequential(network.backbone, network.method.head).train()
    for rows in torch.randperm(len(x), device=x.device).split(size):
        with torch.autocast(x.device.type, torch.bfloat16, enabled=network.mixed_precision):
            loss = functional.cross_entropy(model(x[rows]), y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return loss.item()


if __name__ == "__main__":
    parts = {part.__name__: part for part in (digits, methods, step, fashion, frozen)}
    print(
        f"{processor()}, {torch.get_num_threads()} threads; figures are percent, AUROC for OOD sets"
    )
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
