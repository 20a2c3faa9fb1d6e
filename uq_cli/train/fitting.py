"""Trains a run's networks one after another, with a checkpoint after each epoch."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from uq_cli.spec import UqError, warn
from uq_cli.store.write.atomic import replacing
from uq_cli.text import count
from uq_cli.train import checkpoint
from uq_cli.train.backbones import WITH_LAYERS
from uq_cli.train.choose import method_class
from uq_cli.train.data.names import SetName
from uq_cli.train.data.prepare import TrainingData
from uq_cli.train.folder import derive_seed, pretrained_backbone
from uq_cli.train.loop import Epoch, Trainer, make_optimizer
from uq_cli.train.run import TrainingRun
from uq_cli.train.settings import ENSEMBLE


def train_members(run: TrainingRun, data: TrainingData, members: Sequence[int]) -> None:
    """Train these members' networks, except those that are finished."""
    settings, folder = run.settings, run.folder
    _announce(run, data)
    places = list(itertools.product(range(settings.runs), members))
    for place in places:
        run.store_frozen(*place)
    unfinished = [place for place in places if not folder.weights(*place).exists()]
    for done, place in enumerate(unfinished):
        _train_network(run, data, place, done, len(unfinished))
    with suppress(OSError):  # Other jobs may still have checkpoints there.
        if len(folder.finished_members(settings)) == settings.members:
            folder.checkpoint(0, 0).parent.rmdir()


def write_curves(run: TrainingRun, members: Sequence[int]) -> None:
    lines = ["run,member,epoch,loss,accuracy,val_accuracy"]
    for place in itertools.product(range(run.settings.runs), members):
        for number, epoch in enumerate(checkpoint.read_curve(run.folder.weights(*place)), 1):
            fields = (*place, number, *dataclasses.astuple(epoch))
            lines.append(",".join("" if field is None else repr(field) for field in fields))
    with replacing(run.folder.curves) as temporary:
        temporary.write_text("\n".join(lines) + "\n")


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


def _train_network(
    run: TrainingRun, data: TrainingData, place: tuple[int, int], done: int, total: int
) -> None:
    """`place` is its run and member. For the progress bar, `done` of `total` came before it."""
    settings, recipe, size = run.settings, run.settings.recipe, data.train.count
    names = [f"run {place[0]}"] if settings.runs > 1 else []
    names += [f"member {place[1]}"] if settings.members > 1 else []
    name = ", ".join(names) or settings.objective.method
    train, val = run.inputs(data.train, *place), run.inputs(data.val, *place) if data.val else None
    network, seed = run.untrained(*place), derive_seed(settings.seed, *place)
    optimizer = make_optimizer(network, recipe)
    trainer = Trainer(network, optimizer, recipe, train, val, data.partners, seed)

    curve: list[Epoch] = []
    if (saved := run.folder.checkpoint(*place)).exists():
        checkpoint.load(saved, network, optimizer)
        curve = checkpoint.read_curve(saved)
        run.monitor.note(f"{name}: resuming after epoch {len(curve)}")
    elif not recipe.backbones:
        checkpoint.load_backbone(pretrained_backbone(recipe, *place), network)

    def report(epoch: int, rows: int, so_far: Epoch, *, is_finite: bool = True) -> None:
        if not (is_finite and math.isfinite(so_far.loss)):
            kept = f"{saved} keeps epoch {epoch - 1}" if curve else "No epoch was finished"
            raise UqError(
                f"{name}: the loss or the weights turned NaN or infinite in epoch {epoch}. "
                f"{kept}. Start again with a lower --lr than {recipe.lr:g}."
            )
        detail = f"{name}, epoch {epoch}/{recipe.epochs}: {so_far}"
        rows += (done * recipe.epochs + epoch - 1) * size
        run.monitor.progress("training", rows, total * recipe.epochs * size, detail)

    for epoch in range(len(curve) + 1, recipe.epochs + 1):
        result = trainer.run_epoch(epoch, partial(report, epoch))
        is_finite = all(bool(t.isfinite().all()) for t in network.parameters())
        report(epoch, size, result, is_finite=is_finite)
        curve.append(result)
        checkpoint.save(saved, network, curve, optimizer)
    trainer.finish()
    checkpoint.save(run.folder.weights(*place), network, curve)
    saved.unlink()
    accuracy = curve[-1].val_accuracy
    on_val = "" if accuracy is None else f", on validation rows {accuracy:.1%}"
    run.monitor.note(f"{name}: {curve[-1]}{on_val}")
