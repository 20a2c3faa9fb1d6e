"""`predict`: save a finished run's outputs on more data."""

import dataclasses
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from uq_cli.options import PathLike, takes
from uq_cli.pipeline.training import (
    CallOptions,
    check_keepable,
    file_stems,
    torch_session,
    with_stems,
)
from uq_cli.spec import KINDS, UqError, writing
from uq_cli.store.write.atomic import check_output
from uq_cli.text import count
from uq_cli.train.data.arrays import ArraySets
from uq_cli.train.data.names import SetName, parse_sets, recorded_set
from uq_cli.train.data.prepare import Loader
from uq_cli.train.data.samples import Samples
from uq_cli.train.export import Exporter
from uq_cli.train.folder import Folder
from uq_cli.train.methods.method import kind_of
from uq_cli.train.options import PREDICTING, PredictOptions
from uq_cli.train.run import TrainingRun
from uq_cli.train.settings import Settings
from uq_cli.train.user_code import is_user_code


@takes(PREDICTING, build=CallOptions.of)
def predict(run: PathLike, data: Any = None, *, options: CallOptions) -> list[Path]:
    """Save a run's outputs on each data set, as `uq predict` does. Returns the files.

    `data` is a name, a path, arrays as `x` or `(x, y)`, a list of those, or a dict of arrays by
    name. The default is the run's own test and OOD sets. The files go into the run's folder, or
    into `out`: another folder, or for one set an `.h5` file. `mc_samples` keeps dropout on for that
    many passes, drawn from `seed`. A run on your own `model` or `method` needs it again.
    """
    if not isinstance(run, str | os.PathLike):
        raise UqError(f"predict: the run is of type {type(run).__name__}. Give its folder's path.")
    chosen, monitor, folder = PredictOptions(**options.given), options.monitor, Folder(Path(run))
    folder.check_code_is_named(options.given, ("model", "method"))
    record, split, keep = folder.read_record(), chosen.split, chosen.keep or ()
    settings = _with_code(record.settings, chosen, folder)
    batch_size = chosen.batch_size or record.options.get("batch_size")
    members = folder.finished_members(settings)
    if len(members) < settings.members:
        raise UqError(
            f"{run}: {len(members)} of its {count(settings.members, 'member')} are trained. "
            "Finish it with `uq train` and --resume."
        )
    with ExitStack() as resources:
        trained = settings.data.name
        loader = Loader(chosen.data_dir, resources, monitor, ArraySets(trained))
        if data is None:
            names = _default_sets(folder, settings)
        else:
            texts = loader.arrays.add_all(data, "arrays")
            names = [name for text in texts for name in parse_sets(text, trained, loader.data_dir)]
        names, out = list(dict.fromkeys(names)), Path(run if chosen.out is None else chosen.out)
        stems = _stems(names, split, settings, is_beside_run=out.resolve() == folder.path.resolve())
        paths = _paths(out, stems)
        for path in (path for path in paths if path.parent.exists()):
            check_output(path, [".h5", ".hdf5"], [Path(name.base) for name in names])
            if path.exists() and not chosen.overwrite:
                raise UqError(f"{path} exists already. Give --overwrite, or choose another --out.")
        device = resources.enter_context(torch_session(options.engine, SetName(trained)))
        sets = [
            loader.other_set(
                name, settings.data, settings.input_spec, split, as_trained=data is None
            )
            for name in names
        ]
        check_keepable(keep, sets)
        trained_run = TrainingRun(folder, settings, device, monitor, batch_size, options.code)
        if chosen.mc_samples and sets:
            _check_dropout(trained_run, sets[0])
        exporter = Exporter(trained_run, members, keep, chosen.mc_samples, chosen.seed)
        saved = [each for each in zip(paths, stems, sets, strict=True) if each[2].count]
        for path, stem, samples in saved:
            with writing(path):
                path.parent.mkdir(parents=True, exist_ok=True)
            exporter.save(path, stem, samples)
            monitor.note(f"{stem}: {count(samples.count, 'row')}")
    return [path for path, _, _ in saved]


def _with_code(settings: Settings, chosen: PredictOptions, folder: Folder) -> Settings:
    """The settings with the caller's model and method, whose names may have changed."""
    method = settings.objective.method
    if not is_user_code(method) and chosen.method not in (None, method):
        raise UqError(f"{folder.path}: the run there is {method}. Leave out --method.")
    recipe = dataclasses.replace(settings.recipe, model=chosen.model or settings.recipe.model)
    objective = dataclasses.replace(settings.objective, method=chosen.method or method)
    return msgspec.structs.replace(settings, recipe=recipe, objective=objective)


def _default_sets(folder: Folder, settings: Settings) -> list[SetName]:
    own, held_out = SetName(settings.data.name), SetName(settings.data.name, held_out=True)
    oods = [recorded_set(text, own.base) for text in settings.ood]
    has_held_out = folder.outputs(file_stems(settings)[held_out, "test"]).exists()
    return [own, held_out, *oods] if has_held_out else [own, *oods]


def _stems(names: list[SetName], split: str, settings: Settings, is_beside_run: bool) -> list[str]:
    """The run's sets have the names that `fit` gave them. In its folder, no other set has those."""
    wanted = [(name, split) for name in names]
    kept = {key: s for key, s in file_stems(settings).items() if is_beside_run or key in wanted}
    stems = with_stems(kept, wanted)
    return [stems[key] for key in wanted]


@torch.no_grad()
def _check_dropout(run: TrainingRun, samples: Samples) -> None:
    network = run.trained(0, 0)
    _, first = next(run.inputs(samples.take(np.arange(1)), 0, 0).in_order())
    if KINDS[str(kind_of(network(first)))].is_dirichlet:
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
    if out.suffix.lower() not in (".h5", ".hdf5") or len(stems) != 1:
        raise UqError(f"{out}: give --out a folder, or for a single data set an .h5 file.")
    return [out]
