"""Trains a run's networks one after another, with a checkpoint after each epoch."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch

from uq_cli.spec import Monitor, UqError
from uq_cli.store.write.atomic import replacing
from uq_cli.text import count
from uq_cli.train import checkpoint
from uq_cli.train.batches import Batches, Device
from uq_cli.train.data.names import SetName
from uq_cli.train.data.prepare import TrainingData
from uq_cli.train.folder import Folder, derive_seed
from uq_cli.train.loop import Epoch, Trainer, make_optimizer, seed_torch
from uq_cli.train.methods import METHODS
from uq_cli.train.network import Network
from uq_cli.train.settings import ENSEMBLE, Settings


class TrainingRun:
    """The part of a run that this process trains."""

    def __init__(
        self,
        folder: Folder,
        settings: Settings,
        data: TrainingData,
        device: Device,
        monitor: Monitor,
    ) -> None:
        self._folder, self._settings, self._data = folder, settings, data
        self._device, self._monitor = device.torch, monitor
        self._train = Batches(data.train, device)
        self._val = Batches(data.val, device) if data.val else None
        self._done = self._total = 0  # In training rows.

    def train(self, members: Sequence[int]) -> None:
        """Train these members' networks, except those that are finished."""
        self._announce()
        networks = [(run, member) for run in range(self._settings.runs) for member in members]
        networks = [network for network in networks if not self._folder.weights(*network).exists()]
        self._total = len(networks) * self._settings.recipe.epochs * self._train.count
        for run, member in networks:
            self._fit(run, member)
        with suppress(OSError):  # Other jobs may still have checkpoints there.
            if len(self._folder.finished_members(self._settings)) == self._settings.members:
                self._folder.checkpoint(0, 0).parent.rmdir()

    def write_curves(self, members: Sequence[int]) -> None:
        lines = ["run,member,epoch,loss,accuracy,val_accuracy"]
        for run, member in itertools.product(range(self._settings.runs), members):
            curve = checkpoint.read_curve(self._folder.weights(run, member))
            for number, epoch in enumerate(curve, 1):
                fields = (run, member, number, *dataclasses.astuple(epoch))
                lines.append(",".join("" if field is None else repr(field) for field in fields))
        with replacing(self._folder.curves) as temporary:
            temporary.write_text("\n".join(lines) + "\n")

    def _announce(self) -> None:
        settings, data, note = self._settings, self._data, self._monitor.note
        recipe, objective = settings.recipe, settings.objective
        classes, val_rows = len(data.input_spec.class_names), data.val.count if data.val else 0
        note(
            f"{SetName(settings.data.name).title}: {data.train.count:,} training, {val_rows:,} "
            f"validation and {data.test.count:,} test rows, {count(classes, 'class')}"
        )
        what = (
            count(settings.members, "member") if objective.method == ENSEMBLE else objective.method
        )
        beta = "" if objective.beta is None else f", beta {objective.beta:g}"
        note(
            f"{what}{beta}: {recipe.model}, {count(recipe.epochs, 'epoch')} of batch "
            f"{recipe.batch_size}, {recipe.optimizer} at {recipe.lr:g}, on {self._device}"
        )
        if advice := METHODS[objective.method].advice(objective, classes):
            note(advice)

    def _fit(self, run: int, member: int) -> None:
        settings, recipe = self._settings, self._settings.recipe
        names = [f"run {run}"] if settings.runs > 1 else []
        names += [f"member {member}"] if settings.members > 1 else []
        name = ", ".join(names) or settings.objective.method
        seed, saved = derive_seed(settings.seed, run, member), self._folder.checkpoint(run, member)
        seed_torch(seed, self._device)
        network = Network(settings, self._device)
        optimizer = make_optimizer(network, recipe)
        pairs = self._data.partners
        partners = None if pairs is None else torch.tensor(pairs, device=self._device)
        trainer = Trainer(network, optimizer, recipe, self._train, self._val, partners)
        curve: list[Epoch] = []
        if saved.exists():
            checkpoint.load(saved, network, optimizer)
            curve = checkpoint.read_curve(saved)
            self._total -= len(curve) * self._train.count
            self._monitor.note(f"{name}: resuming after epoch {len(curve)}")
        elif recipe.pretrained:
            source = Folder(Path(recipe.pretrained))
            checkpoint.load_backbone(source.matching_weights(run, member), network)

        def report(epoch: int, rows: int, so_far: Epoch, *, is_finite: bool = True) -> None:
            if not (is_finite and math.isfinite(so_far.loss)):
                kept = f"{saved} keeps epoch {epoch - 1}" if curve else "No epoch was finished"
                raise UqError(
                    f"{name}: the loss or the weights turned NaN or infinite in epoch {epoch}. "
                    f"{kept}. Start again with a lower --lr than {recipe.lr:g}."
                )
            detail = f"{name}, epoch {epoch}/{recipe.epochs}: {_describe(so_far)}"
            self._monitor.progress("training", self._done + rows, self._total, detail)

        for epoch in range(len(curve) + 1, recipe.epochs + 1):
            result = trainer.run_epoch(epoch, seed, partial(report, epoch))
            is_finite = all(bool(t.isfinite().all()) for t in network.parameters())
            report(epoch, self._train.count, result, is_finite=is_finite)
            self._done += self._train.count
            curve.append(result)
            checkpoint.save(saved, network, curve, optimizer)
        trainer.finish(seed)
        checkpoint.save(self._folder.weights(run, member), network, curve)
        saved.unlink()
        val = curve[-1].val_accuracy
        held_out = "" if val is None else f", on validation rows {val:.1%}"
        self._monitor.note(f"{name}: {_describe(curve[-1])}{held_out}")


def _describe(epoch: Epoch) -> str:
    return f"loss {epoch.loss:.4f}, accuracy {epoch.accuracy:.1%}"
