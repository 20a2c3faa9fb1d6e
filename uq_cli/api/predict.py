"""`predict`: save a finished run's outputs on more data."""

import dataclasses
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import msgspec

from uq_cli.options import PathLike, choose, takes
from uq_cli.pipeline.training import DEVICE, CallOptions, distinct, torch_session
from uq_cli.spec import UqError
from uq_cli.store.write.atomic import check_output, writing
from uq_cli.text import count
from uq_cli.text import split as split_names
from uq_cli.train.data.names import SetName, parse_sets
from uq_cli.train.data.prepare import Loader
from uq_cli.train.export import KEEPABLE, export
from uq_cli.train.folder import Folder
from uq_cli.train.options import PREDICTING, TrainOptions, as_list
from uq_cli.train.run import TrainingRun


@takes(PREDICTING | DEVICE, build=CallOptions.of)
def predict(
    run: PathLike,
    data: PathLike | Sequence[PathLike],
    *,
    out: PathLike | None = None,
    split: str = "test",
    keep: str | Sequence[str] | None = None,
    overwrite: bool = False,
    model: str | None = None,
    data_dir: PathLike | None = None,
    options: CallOptions,
) -> list[Path]:
    """Save a run's outputs on each data set, as `uq predict` does. Returns the files.

    They go into the run's folder, or into `out`: another folder, or for one set an `.h5` file.
    `keep` adds the backbone's `features`, or the `inputs` before normalisation.
    """
    monitor, folder = options.monitor, Folder(Path(run))
    settings, trained_with = folder.read_record()
    batch_size = TrainOptions(**options.training).batch_size or trained_with.get("batch_size")
    folder.check_model_is_named(settings, model)
    if model:
        recipe = dataclasses.replace(settings.recipe, model=model)
        settings = msgspec.structs.replace(settings, recipe=recipe)
    split = choose("split", split, ("test", "val", "train"))
    kept = [choose("array to keep", key, KEEPABLE) for key in split_names(keep or ())]
    members = folder.finished_members(settings)
    if len(members) < settings.members:
        raise UqError(
            f"{run}: {len(members)} of its {count(settings.members, 'member')} are trained. "
            "Finish it with `uq train` and --resume."
        )
    with ExitStack() as resources:
        loader = Loader.of(data_dir, resources, monitor)
        trained, texts = settings.data.name, as_list(data)
        names = [name for text in texts for name in parse_sets(text, trained, loader.data_dir)]
        suffix = "" if split == "test" else f"_{split}"
        titles = distinct(name.title + suffix for name in names)
        paths = _paths(Path(run if out is None else out), titles)
        for path in (path for path in paths if path.parent.exists()):
            check_output(path, [".h5", ".hdf5"], [Path(name.base) for name in names])
            if path.exists() and not overwrite:
                raise UqError(f"{path} exists already. Give --overwrite, or choose another --out.")
        device = resources.enter_context(torch_session(options.engine, SetName(trained)))
        sets = [loader.other_set(name, settings.data, settings.input_spec, split) for name in names]
        if "inputs" in kept and any(samples.array is None for samples in sets):
            raise UqError("--keep inputs: a set is over 2 GiB. Leave it out, or split the set.")
        trained_run = TrainingRun(folder, settings, device, monitor, batch_size)
        for path, title, samples in zip(paths, titles, sets, strict=True):
            with writing(path):
                path.parent.mkdir(parents=True, exist_ok=True)
            export(trained_run, members, path, title, samples, *kept)
            monitor.note(f"{title}: {count(samples.count, 'row')}")
    return paths


def _paths(out: Path, titles: list[str]) -> list[Path]:
    if out.is_dir() or not out.suffix:
        return [out / f"{title}.h5" for title in titles]
    if out.suffix.lower() not in (".h5", ".hdf5") or len(titles) > 1:
        raise UqError(f"{out}: give --out a folder, or for a single data set an .h5 file.")
    return [out]
