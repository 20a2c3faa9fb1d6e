"""`predict`: save a finished run's outputs on more data."""

import dataclasses
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from uq_cli.options import PathLike, choose, takes
from uq_cli.pipeline.training import SHARED, CallOptions, check_keepable, torch_session
from uq_cli.spec import KINDS, UqError, writing
from uq_cli.store.write.atomic import check_output
from uq_cli.text import count, distinct_stems
from uq_cli.train.data.in_memory import ArraySets
from uq_cli.train.data.names import SetName, parse_sets
from uq_cli.train.data.prepare import Loader
from uq_cli.train.data.samples import Samples
from uq_cli.train.export import Exporter
from uq_cli.train.folder import Folder
from uq_cli.train.methods.method import kind_of
from uq_cli.train.options import PREDICTING, TrainOptions, with_full_path
from uq_cli.train.run import TrainingRun
from uq_cli.train.settings import Settings
from uq_cli.train.user_code import UserCode, is_user_code, name_of


@takes(PREDICTING | SHARED, build=CallOptions.of)
def predict(
    run: PathLike,
    data: Any = None,
    *,
    out: PathLike | None = None,
    split: str = "test",
    mc_samples: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    model: Any = None,
    method: Any = None,
    data_dir: PathLike | None = None,
    options: CallOptions,
) -> list[Path]:
    """Save a run's outputs on each data set, as `uq predict` does. Returns the files.

    `data` is a name, a path, arrays as `x` or `(x, y)`, a list of those, or a dict of arrays by
    name. The default is the run's own test and OOD sets. The files go into the run's folder, or
    into `out`: another folder, or for one set an `.h5` file. `mc_samples` keeps dropout on for that
    many passes, drawn from `seed`. A run on your own `model` or `method` needs it again.
    """
    monitor, folder = options.monitor, Folder(Path(run))
    settings, trained_with = folder.read_record()
    chosen = TrainOptions(**options.training, seed=seed)
    batch_size = chosen.batch_size or trained_with.get("batch_size")
    settings, code = _with_code(folder, settings, model, method)
    split = choose("split", split, ("test", "val", "train"))
    if mc_samples is not None and mc_samples < 1:
        raise UqError(f"--mc-samples is {mc_samples}. Give 1 or more, such as 20.")
    members = folder.finished_members(settings)
    if len(members) < settings.members:
        raise UqError(
            f"{run}: {len(members)} of its {count(settings.members, 'member')} are trained. "
            "Finish it with `uq train` and --resume."
        )
    with ExitStack() as resources:
        trained = settings.data.name
        loader = Loader.of(data_dir, resources, monitor, ArraySets(trained))
        texts = (
            _default_sets(folder, settings)
            if data is None
            else loader.arrays.add_all(data, "arrays")
        )
        names = [name for text in texts for name in parse_sets(text, trained, loader.data_dir)]
        suffix = "" if split == "test" else f"_{split}"
        stems = distinct_stems((name.stem + suffix for name in names), "_")
        paths = _paths(Path(run if out is None else out), stems)
        for path in (path for path in paths if path.parent.exists()):
            check_output(path, [".h5", ".hdf5"], [Path(name.base) for name in names])
            if path.exists() and not overwrite:
                raise UqError(f"{path} exists already. Give --overwrite, or choose another --out.")
        device = resources.enter_context(torch_session(options.engine, SetName(trained)))
        sets = [loader.other_set(name, settings.data, settings.input_spec, split) for name in names]
        check_keepable(chosen.keep or (), sets)
        trained_run = TrainingRun(folder, settings, device, monitor, batch_size, code)
        if mc_samples and sets:
            _check_dropout(trained_run, sets[0])
        exporter = Exporter(trained_run, members, chosen.keep or (), mc_samples, seed)
        for path, stem, samples in zip(paths, stems, sets, strict=True):
            with writing(path):
                path.parent.mkdir(parents=True, exist_ok=True)
            exporter.save(path, stem, samples)
            monitor.note(f"{stem}: {count(samples.count, 'row')}")
    return paths


def _with_code(
    folder: Folder, settings: Settings, model: Any, method: Any
) -> tuple[Settings, UserCode]:
    """The settings with the caller's model and method, whose names may have changed."""
    given = {name: v for name, v in (("model", model), ("method", method)) if v is not None}
    folder.check_code_is_named(settings, given, ("model", "method"))
    recipe, objective = settings.recipe, settings.objective
    if model is not None:
        recipe = dataclasses.replace(recipe, model=with_full_path(name_of(model)))
    if method is not None and is_user_code(objective.method):
        objective = dataclasses.replace(objective, method=name_of(method))
    elif method is not None and name_of(method) != objective.method:
        raise UqError(f"{folder.path}: the run there is {objective.method}. Leave out --method.")
    settings = msgspec.structs.replace(settings, recipe=recipe, objective=objective)
    return settings, UserCode.load(given)


def _default_sets(folder: Folder, settings: Settings) -> list[str]:
    held_out = SetName(settings.data.name, held_out=True)
    if folder.outputs(held_out.stem).exists():
        return [settings.data.name, str(held_out), *settings.ood]
    return [settings.data.name, *settings.ood]


def _check_dropout(run: TrainingRun, samples: Samples) -> None:
    network, first = run.trained(0, 0), run.inputs(samples.take(np.arange(1)), 0, 0)
    with torch.no_grad():
        outputs = network(torch.tensor(first.read(np.arange(1)), device=run.device))
    if KINDS[str(kind_of(outputs))].is_dirichlet:
        raise UqError(
            f"--mc-samples: {run.folder.path} gives a Dirichlet, which has no members. "
            "Leave it out, or use `uq train ensemble --members 1 --dropout 0.2`."
        )
    if not network.dropout_layers:
        raise UqError(
            f"--mc-samples: {run.folder.path} has no dropout, so every pass would be the same. "
            "Train it with --dropout."
        )


def _paths(out: Path, stems: list[str]) -> list[Path]:
    if out.is_dir() or not out.suffix:
        return [out / f"{stem}.h5" for stem in stems]
    if out.suffix.lower() not in (".h5", ".hdf5") or len(stems) > 1:
        raise UqError(f"{out}: give --out a folder, or for a single data set an .h5 file.")
    return [out]
