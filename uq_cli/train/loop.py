"""Trains a run's networks one after another, with a checkpoint after each epoch."""

import itertools
import math
import time
from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor
from torch.optim import SGD, Adam, Optimizer

from uq_cli.spec import UqError, warn
from uq_cli.text import count
from uq_cli.train import checkpoint
from uq_cli.train.augment import augment
from uq_cli.train.backbones import WITH_LAYERS
from uq_cli.train.checkpoint import Epoch
from uq_cli.train.choose import method_class
from uq_cli.train.data.names import SetName
from uq_cli.train.data.prepare import TrainingData
from uq_cli.train.folder import derive_seed, pretrained_backbone
from uq_cli.train.network import Network
from uq_cli.train.run import TrainingRun
from uq_cli.train.settings import ENSEMBLE, Recipe

_REPORT_EVERY = 0.5  # Seconds. Each report has to wait for the GPU.
_MOST_OVERFITTED = 0.5  # The gap between training and validation accuracy.


def train_members(run: TrainingRun, data: TrainingData, members: Sequence[int]) -> None:
    """Train these members' networks, except those that are finished."""
    settings, folder = run.settings, run.folder
    _announce(run, data)
    places = list(itertools.product(range(settings.runs), members))
    for place in places:
        run.store_frozen(*place)
    unfinished = [place for place in places if not folder.weights(*place).exists()]
    for done, place in enumerate(unfinished):
        Trainer(run, data, place, done, len(unfinished)).fit()
    with suppress(OSError):  # Other jobs may still have checkpoints there.
        if len(folder.finished_members(settings)) == settings.members:
            folder.checkpoint(0, 0).parent.rmdir()


def _announce(run: TrainingRun, data: TrainingData) -> None:
    settings, note = run.settings, run.monitor.note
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
        f"{recipe.batch_size}, {recipe.optimizer} at {recipe.lr:g}, on {run.device}"
    )
    with run.code.running("method"):
        if advice := method_class(method, run.code).advice(objective, classes):
            note(advice)
    if recipe.freeze and not recipe.pretrained and recipe.model in WITH_LAYERS:
        warn("--freeze keeps this backbone at its random start. Add --pretrained RUN.")


def make_optimizer(network: Network, recipe: Recipe) -> Optimizer:
    """Each group has the `factor` by which its rate differs from the schedule's."""
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    # The groups keep the parameters' order, by which a checkpoint numbers them.
    grouped = itertools.groupby(parameters, lambda each: network.method.own_rate(each) or recipe.lr)
    groups = [{"params": list(group), "factor": rate / recipe.lr} for rate, group in grouped]
    if recipe.optimizer == "sgd":
        return SGD(groups, recipe.lr, 0.9, weight_decay=recipe.weight_decay, fused=True)
    return Adam(groups, recipe.lr, weight_decay=recipe.weight_decay, fused=True)


def learning_rate(recipe: Recipe, epoch: int, share: float) -> float:
    """The rate for the step that completes the fraction `share` of `epoch` (from 1)."""
    done = (epoch - 1) / recipe.epochs
    if recipe.schedule == "cosine":
        return recipe.lr * (1 + math.cos(math.pi * done)) / 2
    if recipe.schedule == "steps":
        drops = sum(done >= milestone for milestone in (0.3, 0.6, 0.8))
        return recipe.lr * (share if epoch == 1 else 0.2**drops)
    return recipe.lr


class Trainer:
    """`place` is the network's run and member. `done` of the `total` to train came before it."""

    def __init__(
        self, run: TrainingRun, data: TrainingData, place: tuple[int, int], done: int, total: int
    ) -> None:
        settings = run.settings
        self._run, self._place, self._recipe = run, place, settings.recipe
        self._done, self._total, self._partners = done, total, data.partners
        self._seed = derive_seed(settings.seed, *place)
        self._checkpoint = run.folder.checkpoint(*place)
        names = [f"run {place[0]}"] if settings.runs > 1 else []
        names += [f"member {place[1]}"] if settings.members > 1 else []
        self._name = ", ".join(names) or settings.objective.method
        self._train = run.inputs(data.train, *place)
        self._val = run.inputs(data.val, *place) if data.val else None
        self._network = run.untrained(*place)
        self._optimizer = make_optimizer(self._network, self._recipe)

    def fit(self) -> None:
        run, network, recipe, saved = self._run, self._network, self._recipe, self._checkpoint
        curve: list[Epoch] = []
        if saved.exists():
            checkpoint.load(saved, network, self._optimizer)
            curve = checkpoint.read_curve(saved)
            run.monitor.note(f"{self._name}: resuming after epoch {len(curve)}")
        elif not recipe.backbones:
            checkpoint.load_backbone(pretrained_backbone(recipe, *self._place), network)
        for epoch in range(len(curve) + 1, recipe.epochs + 1):
            curve.append(self.run_epoch(epoch))
            is_finite = all(bool(t.isfinite().all()) for t in network.parameters())
            self._report(epoch, self._train.count, curve[-1], is_finite=is_finite)
            checkpoint.save(saved, network, curve, self._optimizer)
        run.seed(self._seed, 0)
        network.eval().finish(inputs for _, inputs in self._train.in_order())
        checkpoint.save(run.folder.weights(*self._place), network, curve)
        saved.unlink()
        accuracy = curve[-1].val_accuracy
        on_val = "" if accuracy is None else f", on validation rows {accuracy:.1%}"
        run.monitor.note(f"{self._name}: {curve[-1]}{on_val}")
        if accuracy is not None and curve[-1].accuracy - accuracy > _MOST_OVERFITTED:
            warn(
                "the model is far worse on the validation rows than on those that it learnt. Give "
                "it more data, or for images a pretrained backbone: --model hf:NAME --freeze."
            )

    def run_epoch(self, epoch: int) -> Epoch:
        """Each draw follows from the seed and `epoch`, so a checkpoint needs no generator state."""
        self._run.seed(self._seed, epoch)
        network, recipe, labels = self._network.train(), self._recipe, self._train.labels
        assert labels is not None
        if self._partners is not None:
            swapped = torch.rand(len(labels), device=labels.device) < 0.5
            labels = torch.where(swapped, labels.new_tensor(self._partners)[labels], labels)

        losses, hits, seen, reported = [], [], 0, time.monotonic()
        for rows, inputs in self._train.shuffled(recipe.batch_size):
            seen += len(rows)
            for group in self._optimizer.param_groups:
                group["lr"] = group["factor"] * learning_rate(recipe, epoch, seen / len(labels))
            truth = labels.index_select(0, rows)
            outputs = network(augment(inputs, recipe.augment) if recipe.augment else inputs)
            loss = network.loss(outputs, truth, epoch)
            self._optimizer.zero_grad()
            network.backward(loss)
            self._optimizer.step()
            with torch.no_grad():
                losses.append(loss.detach())
                hits.append(network.predict(outputs) == truth)
            if time.monotonic() - reported > _REPORT_EVERY:
                losses, hits, reported = [torch.cat(losses)], [torch.cat(hits)], time.monotonic()
                self._report(epoch, seen, Epoch(_mean(losses), _mean(hits), None))
        return Epoch(_mean(losses), _mean(hits), self._val_accuracy())

    def _report(self, epoch: int, rows: int, so_far: Epoch, *, is_finite: bool = True) -> None:
        recipe, size = self._recipe, self._train.count
        if not (is_finite and math.isfinite(so_far.loss)):
            kept = f"{self._checkpoint} keeps epoch {epoch - 1}"
            raise UqError(
                f"{self._name}: the loss or the weights turned NaN or infinite in epoch {epoch}. "
                f"{kept if epoch > 1 else 'No epoch was finished'}. "
                f"Start again with a lower --lr than {recipe.lr:g}."
            )
        detail = f"{self._name}, epoch {epoch}/{recipe.epochs}: {so_far}"
        rows += (self._done * recipe.epochs + epoch - 1) * size
        self._run.monitor.progress("training", rows, self._total * recipe.epochs * size, detail)

    def _val_accuracy(self) -> float | None:
        if self._val is None or self._val.labels is None or (self._val.labels < 0).all():
            return None
        network, labels = self._network.eval(), self._val.labels
        with torch.no_grad():
            hits = [network.predict(network(x)) == labels[i] for i, x in self._val.in_order()]
        return _mean([torch.cat(hits)[labels >= 0]])


def _mean(parts: list[Tensor]) -> float:
    return float(torch.cat(parts).double().mean())
