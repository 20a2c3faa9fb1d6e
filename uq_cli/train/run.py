"""Trains a run's networks one after another, with a checkpoint after each epoch."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

import torch

from uq_cli.spec import Monitor, UqError, warn
from uq_cli.store.write.atomic import replacing
from uq_cli.text import count
from uq_cli.train import checkpoint
from uq_cli.train.backbones import WITH_LAYERS
from uq_cli.train.batches import Batches
from uq_cli.train.choose import method_class
from uq_cli.train.data.names import SetName
from uq_cli.train.data.prepare import TrainingData
from uq_cli.train.data.samples import Samples
from uq_cli.train.folder import Folder, derive_seed
from uq_cli.train.frozen import FrozenBackbones
from uq_cli.train.loop import Epoch, Trainer, make_optimizer, seed_torch
from uq_cli.train.network import Network
from uq_cli.train.settings import ENSEMBLE, Settings
from uq_cli.train.user_code import UserCode

_EVAL_BATCH = 256  # Rows per batch outside training, unless a smaller --batch-size is given.
_HUB_BATCH = 16  # The same for a model from the hub, whose images are large.


@dataclasses.dataclass(frozen=True)
class TrainingRun:
    """A run, and the device on which this process works on it."""

    folder: Folder
    settings: Settings
    device: torch.device
    monitor: Monitor
    batch_size: int | None  # --batch-size, if it was given.
    code: UserCode

    def batches(self, samples: Samples) -> Batches:
        most = _HUB_BATCH if self.settings.recipe.revision and samples.shape[1:] else _EVAL_BATCH
        return Batches(samples, self.device, min(self.batch_size or most, _EVAL_BATCH))

    def inputs(self, samples: Samples, run: int, member: int) -> Samples:
        """The rows as that network takes them: with --freeze, their features."""
        return self._frozen.features(samples, run, member) if self._frozen else samples

    @cached_property
    def _frozen(self) -> FrozenBackbones | None:
        if not self.settings.recipe.backbones:
            return None
        return FrozenBackbones(
            self.folder, self.settings, self.device, self.monitor, self.code, self.batches
        )

    def _untrained(self, run: int, member: int) -> Network:
        features = self._frozen.network(run, member).width if self._frozen else None
        seed_torch(derive_seed(self.settings.seed, run, member), self.device)
        return Network(self.settings, self.device, self.code, features)

    def trained(self, run: int, member: int) -> Network:
        """A finished network, ready to predict."""
        # A backbone may draw what its weights do not hold, so it is made as it was for training.
        network = self._untrained(run, member)
        checkpoint.load(self.folder.weights(run, member), network)
        return network.eval()

    def train(self, data: TrainingData, members: Sequence[int]) -> None:
        """Train these members' networks, except those that are finished."""
        settings = self.settings
        self._announce(data)
        wanted = list(itertools.product(range(settings.runs), members))
        if self._frozen:
            for pair in wanted:
                self._frozen.store(*pair)
        unfinished = [pair for pair in wanted if not self.folder.weights(*pair).exists()]
        for done, (run, member) in enumerate(unfinished):
            train = self.batches(self.inputs(data.train, run, member))
            val = self.batches(self.inputs(data.val, run, member)) if data.val else None
            seed, network = derive_seed(settings.seed, run, member), self._untrained(run, member)
            optimizer = make_optimizer(network, settings.recipe)
            trainer = Trainer(network, optimizer, settings.recipe, train, val, data.partners, seed)
            self._fit(trainer, run, member, done, len(unfinished))
            del train, val, trainer  # Or the device would hold the rows twice.
        with suppress(OSError):  # Other jobs may still have checkpoints there.
            if len(self.folder.finished_members(settings)) == settings.members:
                self.folder.checkpoint(0, 0).parent.rmdir()

    def write_curves(self, members: Sequence[int]) -> None:
        lines = ["run,member,epoch,loss,accuracy,val_accuracy"]
        for run, member in itertools.product(range(self.settings.runs), members):
            curve = checkpoint.read_curve(self.folder.weights(run, member))
            for number, epoch in enumerate(curve, 1):
                fields = (run, member, number, *dataclasses.astuple(epoch))
                lines.append(",".join("" if field is None else repr(field) for field in fields))
        with replacing(self.folder.curves) as temporary:
            temporary.write_text("\n".join(lines) + "\n")

    def _announce(self, data: TrainingData) -> None:
        settings, note = self.settings, self.monitor.note
        recipe, objective, method = settings.recipe, settings.objective, settings.objective.method
        classes, val_rows = len(data.input_spec.class_names), data.val.count if data.val else 0
        note(
            f"{SetName(settings.data.name).stem}: {data.train.count:,} training, {val_rows:,} "
            f"validation and {data.test.count:,} test rows, {count(classes, 'class')}"
        )
        what = count(settings.members, "member") if method == ENSEMBLE else method
        beta = "" if objective.beta is None else f", beta {objective.beta:g}"
        note(
            f"{what}{beta}: {recipe.model}, {count(recipe.epochs, 'epoch')} of batch "
            f"{recipe.batch_size}, {recipe.optimizer} at {recipe.lr:g}, on {self.device}"
        )
        with self.code.running("method"):
            if advice := method_class(method, self.code).advice(objective, classes):
                note(advice)
        if recipe.freeze and not recipe.pretrained and recipe.model in WITH_LAYERS:
            warn("--freeze keeps this backbone at its random start. Add --pretrained RUN.")

    def _fit(self, trainer: Trainer, run: int, member: int, done: int, total: int) -> None:
        """Train one network. For the progress bar, `done` of `total` networks came before it."""
        settings, recipe, network = self.settings, trainer.recipe, trainer.network
        names = [f"run {run}"] if settings.runs > 1 else []
        names += [f"member {member}"] if settings.members > 1 else []
        name = ", ".join(names) or settings.objective.method
        saved, size = self.folder.checkpoint(run, member), trainer.train.count
        curve: list[Epoch] = []
        if saved.exists():
            checkpoint.load(saved, network, trainer.optimizer)
            curve = checkpoint.read_curve(saved)
            self.monitor.note(f"{name}: resuming after epoch {len(curve)}")
        elif recipe.pretrained and not self._frozen:
            source = Folder(Path(recipe.pretrained))
            checkpoint.load_backbone(source.matching_backbone(run, member), network)

        def report(epoch: int, rows: int, so_far: Epoch, *, is_finite: bool = True) -> None:
            if not (is_finite and math.isfinite(so_far.loss)):
                kept = f"{saved} keeps epoch {epoch - 1}" if curve else "No epoch was finished"
                raise UqError(
                    f"{name}: the loss or the weights turned NaN or infinite in epoch {epoch}. "
                    f"{kept}. Start again with a lower --lr than {recipe.lr:g}."
                )
            detail = f"{name}, epoch {epoch}/{recipe.epochs}: {_describe(so_far)}"
            rows += (done * recipe.epochs + epoch - 1) * size
            self.monitor.progress("training", rows, total * recipe.epochs * size, detail)

        for epoch in range(len(curve) + 1, recipe.epochs + 1):
            result = trainer.run_epoch(epoch, partial(report, epoch))
            is_finite = all(bool(t.isfinite().all()) for t in network.parameters())
            report(epoch, size, result, is_finite=is_finite)
            curve.append(result)
            checkpoint.save(saved, network, curve, trainer.optimizer)
        trainer.finish()
        checkpoint.save(self.folder.weights(run, member), network, curve)
        saved.unlink()
        val = curve[-1].val_accuracy
        held_out = "" if val is None else f", on validation rows {val:.1%}"
        self.monitor.note(f"{name}: {_describe(curve[-1])}{held_out}")


def _describe(epoch: Epoch) -> str:
    return f"loss {epoch.loss:.4f}, accuracy {epoch.accuracy:.1%}"
