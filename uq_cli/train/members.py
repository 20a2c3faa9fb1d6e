"""Trains a run's networks one after another, keeping a checkpoint of each epoch."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

import torch

from uq_cli.spec import Monitor, UqError
from uq_cli.store.write.atomic import replacing
from uq_cli.train import checkpoint
from uq_cli.train.data.prepare import TrainingData
from uq_cli.train.feed import Feed
from uq_cli.train.folder import Folder, network_seed
from uq_cli.train.loop import Epoch, Trainer, make_optimizer
from uq_cli.train.network import Network
from uq_cli.train.pretrained import load_pretrained
from uq_cli.train.settings import Settings


@contextmanager
def torch_session(gpu: str | None, threads: int) -> Iterator[torch.device]:
    """Leaves the caller's generators and thread count as they were."""
    device = torch.device(gpu or "cpu")
    before = torch.get_num_threads(), torch.backends.cudnn.benchmark
    torch.set_num_threads(threads)
    torch.backends.cudnn.benchmark = True
    try:
        with torch.random.fork_rng([device] if gpu else []):
            yield device
    except torch.cuda.OutOfMemoryError as error:
        raise UqError(f"{gpu} ran out of memory. Lower --batch-size, or free the GPU.") from error
    finally:
        torch.set_num_threads(before[0])
        torch.backends.cudnn.benchmark = before[1]


class Course:
    """The training that one process has to do."""

    def __init__(
        self,
        folder: Folder,
        settings: Settings,
        data: TrainingData,
        device: torch.device,
        monitor: Monitor,
    ) -> None:
        self._folder, self._settings, self._device, self._monitor = (
            folder,
            settings,
            device,
            monitor,
        )
        self._train = Feed(data.train, device)
        self._val = Feed(data.val, device) if data.val else None
        self._partners = (
            None if data.partners is None else torch.tensor(data.partners, device=device)
        )
        self._done = self._total = 0  # In training rows.

    def complete(self, members: Sequence[int]) -> None:
        networks = [(run, member) for run in range(self._settings.runs) for member in members]
        networks = [network for network in networks if not self._folder.weights(*network).exists()]
        self._total = len(networks) * self._settings.recipe.epochs * self._train.count
        for run, member in networks:
            self._fit(run, member)
        with suppress(OSError):  # Other jobs may still have checkpoints there.
            if len(self._folder.finished_members(self._settings)) == self._settings.members:
                self._folder.checkpoint(0, 0).parent.rmdir()

    def _fit(self, run: int, member: int) -> None:
        settings, recipe = self._settings, self._settings.recipe
        names = [f"run {run}"] * (settings.runs > 1) + [f"member {member}"] * (settings.members > 1)
        name = ", ".join(names) or settings.objective.method
        seed, saved = network_seed(settings, run, member), self._folder.checkpoint(run, member)
        torch.manual_seed(seed)
        network = Network(settings, self._device)
        optimizer = make_optimizer(network, recipe)
        trainer = Trainer(network, optimizer, recipe, self._train, self._val, self._partners)
        curve: list[Epoch] = []
        if saved.exists():
            checkpoint.load(saved, network, optimizer)
            curve = checkpoint.read_curve(saved)
            self._total -= len(curve) * self._train.count
            self._monitor.note(f"{name}: resuming after epoch {len(curve)}")
        elif recipe.pretrained:
            load_pretrained(recipe.pretrained, run, member, network)

        def report(epoch: int, rows: int, so_far: Epoch, *, is_sound: bool = True) -> None:
            if not (is_sound and math.isfinite(so_far.loss)):
                kept = f"{saved} keeps epoch {epoch - 1}" if curve else "No epoch was finished"
                raise UqError(
                    f"{name}: the loss or the weights turned NaN or infinite in epoch {epoch}. "
                    f"{kept}. Start again with a lower --lr than {recipe.lr:g}."
                )
            detail = f"{name}, epoch {epoch}/{recipe.epochs}: {_describe(so_far)}"
            self._monitor.progress("training", self._done + rows, self._total, detail)

        for epoch in range(len(curve) + 1, recipe.epochs + 1):
            result = trainer.run_epoch(epoch, seed, partial(report, epoch))
            is_sound = all(bool(t.isfinite().all()) for t in network.parameters())
            report(epoch, self._train.count, result, is_sound=is_sound)
            self._done += self._train.count
            curve.append(result)
            checkpoint.save(saved, network, curve, optimizer)
        trainer.finish(seed)
        checkpoint.save(self._folder.weights(run, member), network, curve)
        saved.unlink()
        val = curve[-1].val_accuracy
        held_out = "" if val is None else f", on held-out rows {val:.1%}"
        self._monitor.note(f"{name}: {_describe(curve[-1])}{held_out}")


def _describe(epoch: Epoch) -> str:
    return f"loss {epoch.loss:.4f}, accuracy {epoch.accuracy:.1%}"


def write_curves(folder: Folder, settings: Settings, members: Sequence[int]) -> None:
    lines = ["run,member,epoch,loss,accuracy,val_accuracy"]
    for run in range(settings.runs):
        for member in members:
            for number, epoch in enumerate(checkpoint.read_curve(folder.weights(run, member)), 1):
                fields = (run, member, number, *dataclasses.astuple(epoch))
                lines.append(",".join("" if field is None else repr(field) for field in fields))
    with replacing(folder.curves) as temporary:
        temporary.write_text("\n".join(lines) + "\n")
