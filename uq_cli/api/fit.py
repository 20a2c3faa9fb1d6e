"""Training runs."""

import os
import shlex
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict, Unpack

from uq_cli.options import PathLike
from uq_cli.pipeline.training import check_model_is_named, data_folder, device_for, distinct, listed
from uq_cli.spec import Monitor, UqError, warn
from uq_cli.store.write.atomic import check_output, writing
from uq_cli.text import count
from uq_cli.train.bound import write_diagnostics
from uq_cli.train.choose import check_options, choose_objective, choose_recipe
from uq_cli.train.data.catalogue import NAMED
from uq_cli.train.data.names import SetName, parse_sets
from uq_cli.train.data.prepare import Loader, TrainingData
from uq_cli.train.data.samples import Samples
from uq_cli.train.export import Exporter
from uq_cli.train.folder import Folder, new_folder, newest_folder
from uq_cli.train.members import Course, write_curves
from uq_cli.train.methods import METHODS
from uq_cli.train.network import Network
from uq_cli.train.pretrained import check_pretrained
from uq_cli.train.settings import ENSEMBLE, DataChoice, Settings

_DIGITS_OOD = ("photos", "noise:5")


class FitOptions(TypedDict, total=False):
    """What decides a run's result. None means the default."""

    data: PathLike | None
    ood: PathLike | Sequence[PathLike] | None
    classes: str | None
    label_noise: str | None
    val_size: int | None
    image_size: int | None
    recipe: str | None
    model: str | None
    pretrained: PathLike | None
    epochs: int | None
    batch_size: int | None
    lr: float | None
    seed: int | None
    runs: int | None
    members: int | None
    loss: str | None
    method: str | None
    head: str | None
    beta: float | None
    prior: float | str | Sequence[float] | None
    warmup: int | None
    scale: float | None
    margin: float | None
    fisher: float | None


@dataclass(frozen=True)
class Run:
    """A run's folder, and the names of the sets whose outputs it holds."""

    path: Path
    id: str
    val: str | None
    ood: tuple[str, ...]

    @property
    def eval_command(self) -> str:
        oods = [word for name in self.ood for word in ("--ood", name)]
        return shlex.join(["uq", "eval", "--dir", str(self.path), "--id", self.id, *oods])


def fit(
    kind: str,
    *,
    out: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    member: int | None = None,
    data_dir: PathLike | None = None,
    device: str = "auto",
    threads: int | None = None,
    monitor: Monitor | None = None,
    **options: Unpack[FitOptions],
) -> Run:
    """Train an `"ensemble"` or an `"edl"` model and save its outputs, as `uq train` does.

    >>> run = uq_cli.fit("edl", beta=0.5)
    >>> uq_cli.evaluate(run.id, run.ood, dir=run.path)
    """
    for word in options.keys() - FitOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword '{word}'")
    monitor = monitor or Monitor()
    if overwrite and (resume or member is not None):
        raise UqError("--overwrite starts the whole run again. Leave out --resume and --member.")
    if out is None and member is not None:
        raise UqError("--member needs --out, so that every job writes to the same run.")
    if out is None and resume and (out := newest_folder()) is None:
        raise UqError("--resume: there is no run under runs/. Name its folder with --out.")
    folder = None if out is None else Folder(Path(out))
    given = _given(options)
    if folder and resume and folder.record.exists():
        earlier, earlier_options = folder.read_record()
        check_model_is_named(folder, earlier, given.get("model"))
        if (earlier.objective.method == ENSEMBLE) != (kind == ENSEMBLE):
            raise UqError(
                f"{out}: the run there is {earlier.objective.method}. Choose another --out."
            )
        given = earlier_options | given
    method = check_options(kind, given)
    members = given.get("members", 5 if method == ENSEMBLE else 1)
    if member is not None and not 0 <= member < members:
        raise UqError(f"--member is {member}, but the members are numbered 0 to {members - 1}.")

    with ExitStack() as resources:
        loader = Loader(data_folder(data_dir), resources, monitor)
        name, others = _name_sets(given, loader)
        given |= {"data": name.base, "ood": list(map(str, others))}
        torch_device = resources.enter_context(device_for(device, threads, name))
        data, settings = _prepare(method, name, members, given, loader)
        sets, roles = _sets_to_predict(name, others, data, settings, loader)
        Network(settings, torch_device)  # A model that does not fit fails before a folder is made.
        check_pretrained(settings, folder.path if folder else None)

        folder = folder or Folder(new_folder())
        inputs = [Path(n.base) for n in (name, *others) if not n.family]
        with folder.lock():
            _claim(folder, settings, given, sets, inputs, resume, overwrite, member)
        mine = range(members) if member is None else [member]
        for number in mine:
            resources.enter_context(folder.lock(number))
        _introduce(name, data, settings, str(torch_device), monitor)
        Course(folder, settings, data, torch_device, monitor).complete(mine)

        # Each job of an array leaves the outputs of all the members that are finished by then.
        with folder.lock():
            finished = folder.finished_members(settings)
            exporter = Exporter(folder, settings, finished, torch_device, monitor)
            for title, samples in sets.items():
                exporter.write(folder.outputs(title), title, samples)
            write_diagnostics(folder, settings, data, torch_device)
            write_curves(folder, settings, finished)
    monitor.note(f"wrote {folder.path}: {', '.join(f'{title}.h5' for title in sets)}")
    if len(finished) < members:
        warn(f"{folder.path}: its outputs hold {len(finished)} of {members} members so far.")
    titles = {
        role: [t for t, r in zip(sets, roles, strict=True) if r == role] for role in ("val", "ood")
    }
    return Run(folder.path, next(iter(sets)), next(iter(titles["val"]), None), tuple(titles["ood"]))


def _given(options: FitOptions) -> dict[str, Any]:
    """The options that were set, as JSON can hold them."""
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if "data" in given:
        given["data"] = os.fspath(given["data"])
    if "pretrained" in given:
        given["pretrained"] = str(Path(given["pretrained"]).expanduser().resolve())
    if "ood" in given:
        given["ood"] = listed(given["ood"])
    return {name: v.tolist() if hasattr(v, "tolist") else v for name, v in given.items()}


def _name_sets(given: dict[str, Any], loader: Loader) -> tuple[SetName, list[SetName]]:
    text = given.get("data", "digits")
    name = parse_sets(text, None, loader.data_dir)[0]
    if name.shift or name.severity:
        raise UqError(f"--data {text}: shifted sets are for --ood and `uq predict`, not training.")
    texts = given.get("ood", _DIGITS_OOD if name.base == "digits" else ())
    others = [other for text in texts for other in parse_sets(text, name.base, loader.data_dir)]
    return name, list(dict.fromkeys(others))


def _prepare(
    method: str, name: SetName, members: int, given: dict[str, Any], loader: Loader
) -> tuple[TrainingData, Settings]:
    preset = NAMED[name.base].label_noise if name.family else None
    choice = DataChoice(
        name=name.base,
        classes=given.get("classes"),
        label_noise=given.get("label_noise", preset),
        val_size=given.get("val_size"),
        image_size=given.get("image_size"),
    )
    data = loader.training_data(choice)
    intake = data.intake
    recipe = choose_recipe(method, name.family, intake.shape, given)
    objective = choose_objective(method, name.family, len(intake.class_names), recipe.epochs, given)
    runs, seed = given.get("runs", 1), given.get("seed", 0)
    return data, Settings(
        choice, objective, recipe, intake, tuple(given["ood"]), members, runs, seed
    )


def _sets_to_predict(
    name: SetName, others: list[SetName], data: TrainingData, settings: Settings, loader: Loader
) -> tuple[dict[str, Samples], list[str]]:
    """The sets by the names of their files, with the ID set first, and the role of each."""
    found = [
        (name.title, "id", data.test),
        (f"{name.title}_val", "val", data.val),
        (f"{name.title}_held_out", "ood", data.held_out),
        (f"{name.title}_held_out_val", "ood_val", data.held_out_val),
        *((o.title, "ood", loader.other_set(o, settings.data, data.intake)) for o in others),
    ]
    titles, roles, sets = zip(*(entry for entry in found if entry[2]), strict=True)
    return dict(zip(distinct(titles), sets, strict=True)), list(roles)


def _claim(
    folder: Folder,
    settings: Settings,
    given: dict[str, Any],
    sets: Iterable[str],
    inputs: list[Path],
    resume: bool,
    overwrite: bool,
    member: int | None,
) -> None:
    """Join the run that is in the folder, or start one there."""
    for title in sets:
        check_output(folder.outputs(title), [".h5"], inputs)
    joins = folder.record.exists() and (resume or member is not None)
    if joins:
        folder.check_same(settings)
    if joins and not resume:
        assert member is not None
        if folder.weights(0, member).exists() or folder.checkpoint(0, member).exists():
            raise UqError(f"{folder.path}: member {member} has been started. Add --resume.")
    if joins:
        return
    if (old := folder.in_the_way(sets)) and not overwrite:
        raise UqError(
            f"{old[0]} exists already. Continue that run with --resume, replace it with "
            "--overwrite, or choose another --out."
        )
    with writing(folder.path), ExitStack() as idle:
        for number in range(settings.members):
            idle.enter_context(folder.lock(number))
        for path in old:
            path.unlink()
    folder.write_record(settings, given)


def _introduce(
    name: SetName, data: TrainingData, settings: Settings, device: str, monitor: Monitor
) -> None:
    recipe, objective, classes = settings.recipe, settings.objective, len(data.intake.class_names)
    monitor.note(
        f"{name.title}: {data.train.count:,} training, {data.val.count if data.val else 0:,} "
        f"validation and {data.test.count:,} test rows, {count(classes, 'class')}"
    )
    what = (
        f"{count(settings.members, 'member')}" if objective.method == ENSEMBLE else objective.method
    )
    beta = "" if objective.beta is None else f", beta {objective.beta:g}"
    monitor.note(
        f"{what}{beta}: {recipe.model}, {count(recipe.epochs, 'epoch')} of batch "
        f"{recipe.batch_size}, {recipe.optimizer} at {recipe.lr:g}, on {device}"
    )
    if remark := METHODS[objective.method].remark(objective, classes):
        monitor.note(remark)
