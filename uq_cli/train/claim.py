"""Which folder a job works in, and whether it may start, join or replace the run there."""

import dataclasses
import re
from collections.abc import Collection
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from uq_cli.spec import UqError, writing
from uq_cli.train.folder import Folder
from uq_cli.train.options import TRAINING, FolderOptions
from uq_cli.train.settings import ENSEMBLE, InputSpec, Settings
from uq_cli.train.user_code import CODE_OPTIONS

_RUNS = Path("runs")


def choose_folder(job: FolderOptions) -> Folder | None:
    """The folder that the flags name. None means a new one, made once the data has been read."""
    if job.out is not None:
        return Folder(Path(job.out))
    if job.resume and not _run_numbers():
        raise UqError("--resume: there is no run under runs/. Name its folder with --out.")
    return Folder(_RUNS / str(max(_run_numbers()))) if job.resume else None


def new_folder() -> Folder:
    with writing(_RUNS):
        _RUNS.mkdir(exist_ok=True)
        number = max(_run_numbers(), default=0)
        while True:
            number += 1
            with suppress(FileExistsError):  # Another job took that number.
                (_RUNS / str(number)).mkdir()
                return Folder(_RUNS / str(number))


def _run_numbers() -> list[int]:
    return [int(path.name) for path in _RUNS.glob("*") if re.fullmatch("[0-9]+", path.name)]


def resumed_options(folder: Folder, kind: str, given: dict[str, Any]) -> dict[str, Any]:
    """`given`, completed by the options that the folder's run was started with."""
    record = folder.read_record()
    objective = record.settings.objective
    if (objective.method == ENSEMBLE) != (kind == ENSEMBLE):
        raise UqError(f"{folder.path}: the run there is {objective.method}. Choose another --out.")
    folder.check_code_is_named(given, CODE_OPTIONS)
    earlier = record.options
    if all(given.get(name) in (None, getattr(objective, name)) for name in ("method", "head")):
        # These defaults differ between releases, and a run keeps those that it began with.
        earlier = {"flow": objective.flow, "margin": objective.margin} | earlier
    return {name: v for name, v in earlier.items() if name in TRAINING and v is not None} | given


def join_run(folder: Folder, settings: Settings, given: dict[str, Any], job: FolderOptions) -> None:
    """The run must have these settings, but it can gain members, and arrays to keep."""
    record = folder.read_record()
    before, now = record.settings.by_name(), settings.by_name()
    before["members"] = max(before["members"], now["members"])
    for name in (name for name in now if before[name] != now[name]):
        what = f"has {name.replace('_', '-')} {before[name]}, not {now[name]}"
        if name in {field.name for field in dataclasses.fields(InputSpec)}:
            what = "was trained on data that has since changed, or that another torch resized"
        raise UqError(
            f"{folder.path}: the run there {what}. Keep its settings, or choose another --out."
        )
    if job.member is not None and not job.resume and folder.has_started(job.member):
        raise UqError(f"{folder.path}: member {job.member} has been started. Add --resume.")
    options = record.options | {name: given[name] for name in ("members", "keep") if name in given}
    if settings.members > record.settings.members or options != record.options:
        folder.write_record(settings, options)


def start_run(
    folder: Folder,
    settings: Settings,
    given: dict[str, Any],
    sets: Collection[str],
    overwrite: bool,
) -> None:
    """It replaces the files of an earlier run, and any others that have the names of its own."""
    paths = [folder.record, folder.curves, folder.diagnostics, *map(folder.outputs, sets)]
    if folder.record.exists():
        paths += folder.saved_outputs()
    for name in ("weights", "checkpoints"):
        paths += folder.path.glob(f"{name}/run*_member*.safetensors")
    old = [path for path in dict.fromkeys(paths) if path.exists()]
    if old and not overwrite:
        raise UqError(
            f"{old[0]} exists already. Continue that run with --resume, replace it with "
            "--overwrite, or choose another --out."
        )
    with writing(folder.path), ExitStack() as locks:
        for member in range(settings.members):
            locks.enter_context(folder.lock(member))
        for path in old:
            path.unlink()
    folder.write_record(settings, given | {"data": settings.data.name, "ood": settings.ood})


def check_pretrained(settings: Settings, out: Folder | None) -> None:
    if settings.recipe.pretrained is None:
        return
    folder = Folder(Path(settings.recipe.pretrained))
    if out and out.path.resolve() == folder.path:
        raise UqError(f"{out.path}: it is the --pretrained run. Choose another --out.")
    source = folder.read_record().settings
    theirs, ours = (
        f"{s.recipe.model} on rows of shape {s.input_spec.shape}" for s in (source, settings)
    )
    if theirs != ours:
        raise UqError(
            f"--pretrained {folder.path}: its model is {theirs}, but this run's is {ours}. "
            "Give both the same --model and --image-size."
        )
    if len(folder.finished_members(source)) < source.members:
        raise UqError(f"--pretrained {folder.path}: it is unfinished. Finish it with --resume.")
