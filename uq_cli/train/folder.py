"""A run's folder: its files, and whether a job may start, join or replace the run in it."""

import dataclasses
import json
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar

import filelock
import h5py
import msgspec
import numpy as np

from uq_cli.options import PathLike
from uq_cli.spec import FILE_FORMAT, VERSION, UqError, writing
from uq_cli.store.write.atomic import check_output, replacing
from uq_cli.train.options import TRAINING, TrainOptions
from uq_cli.train.settings import ENSEMBLE, InputSpec, Recipe, Settings
from uq_cli.train.user_code import CODE_OPTIONS, is_user_code

_RUNS = Path("runs")
Parsed = TypeVar("Parsed")


class _Versioned(msgspec.Struct):
    uq_format: int


class _RunRecord(_Versioned):
    uq: str
    options: dict[str, Any]  # Only those that the user gave.
    seeds: list[list[int]]
    settings: Settings

    def __post_init__(self) -> None:
        msgspec.convert(self.options, TrainOptions)


class Diagnostics(_Versioned):
    train_samples: int
    runs: Annotated[list[dict[str, float | None]], msgspec.Meta(min_length=1)]

    def __post_init__(self) -> None:
        if any(run.keys() != self.runs[0].keys() for run in self.runs):
            raise ValueError("its runs have different figures")


def derive_seed(*numbers: int) -> int:
    """Unrelated seeds for related numbers, so that seed 0's member 1 is not seed 1's member 0."""
    return int(np.random.SeedSequence([len(numbers), *numbers]).generate_state(1)[0])


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = path / "run.json"
        self.curves = path / "curves.csv"
        self.diagnostics = path / "diagnostics.json"

    def weights(self, run: int, member: int) -> Path:
        """A network is finished when this exists."""
        return self.path / "weights" / f"run{run}_member{member}.safetensors"

    def backbone(self, settings: Settings, run: int, member: int) -> Path | None:
        """The file that has this network's backbone. None if that is a hub's model, unchanged."""
        recipe = settings.recipe
        path = self.weights(*recipe.backbone_of(run, member))
        if not recipe.backbones:
            return path
        is_unchanged = recipe.revision and not recipe.pretrained
        return None if is_unchanged else path.with_stem(f"{path.stem}_backbone")

    def matching_backbone(self, run: int, member: int) -> Path | None:
        """The backbone with these numbers, which wrap around if there are fewer networks."""
        settings, _ = self.read_record()
        return self.backbone(settings, run % settings.runs, member % settings.members)

    def recipe(self) -> Recipe | None:
        """That of the run here, if there is one."""
        return self.read_record()[0].recipe if self.record.exists() else None

    def checkpoint(self, run: int, member: int) -> Path:
        return self.path / "checkpoints" / self.weights(run, member).name

    def outputs(self, name: str) -> Path:
        return self.path / f"{name}.h5"

    def finished_members(self, settings: Settings) -> list[int]:
        runs, members = range(settings.runs), range(settings.members)
        return [m for m in members if all(self.weights(r, m).exists() for r in runs)]

    @contextmanager
    def lock(self, member: int | None = None) -> Iterator[None]:
        """Lock the files that jobs share, waiting if need be; or lock one member, if it is free."""
        name = "run" if member is None else f"member{member}"
        lock = filelock.FileLock(self.path / ".locks" / name, timeout=-1 if member is None else 0)
        with writing(self.path):
            (self.path / ".locks").mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise UqError(
                    f"{self.path}: another process is training member {member}. Wait for it."
                ) from None
        try:
            yield
        finally:
            lock.release()

    def claim(
        self,
        settings: Settings,
        given: dict[str, Any],
        sets: Collection[str],
        inputs: list[Path],
        resume: bool,
        overwrite: bool,
        member: int | None,
    ) -> None:
        """Join the run that is in the folder, or start one there."""
        with self.lock():
            for stem in sets:
                check_output(self.outputs(stem), [".h5"], inputs)
            if self.record.exists() and (resume or member is not None):
                self._check_same(settings)
                if member is not None and not resume and self._has_started(member):
                    raise UqError(f"{self.path}: member {member} has been started. Add --resume.")
                # The run can gain members, and arrays to keep.
                before, earlier = self.read_record()
                changes = {name: given[name] for name in ("members", "keep") if name in given}
                if settings.members > before.members or earlier | changes != earlier:
                    self._write_record(settings, earlier | changes)
                return
            if (old := self._files_to_replace(sets)) and not overwrite:
                raise UqError(
                    f"{old[0]} exists already. Continue that run with --resume, replace it with "
                    "--overwrite, or choose another --out."
                )
            with writing(self.path), ExitStack() as locks:
                for number in range(settings.members):
                    locks.enter_context(self.lock(number))
                for path in old:
                    path.unlink()
            self._write_record(settings, given | {"data": settings.data.name, "ood": settings.ood})

    def _write_record(self, settings: Settings, given: dict[str, Any]) -> None:
        runs, members = range(settings.runs), range(settings.members)
        seeds = [[derive_seed(settings.seed, r, m) for m in members] for r in runs]
        _write_json(self.record, _RunRecord(FILE_FORMAT, VERSION, given, seeds, settings))

    def resumed_options(self, kind: str, given: dict[str, Any]) -> dict[str, Any]:
        """`given`, completed by the options that the run here was started with."""
        if not self.record.exists():
            return given
        settings, earlier = self.read_record()
        if ((method := settings.objective.method) == ENSEMBLE) != (kind == ENSEMBLE):
            raise UqError(f"{self.path}: the run there is {method}. Choose another --out.")
        self.check_code_is_named(settings, given, CODE_OPTIONS)
        if settings.objective.flow and given.get("method", method) == method:
            earlier = {"flow": settings.objective.flow} | earlier  # Its default has changed.
        if settings.objective.margin is not None and not given.keys() & {"method", "head"}:
            earlier = {"margin": settings.objective.margin} | earlier  # So has this.
        return {name: value for name, value in earlier.items() if name in TRAINING} | given

    def check_code_is_named(
        self, settings: Settings, given: Collection[str], needed: Iterable[str]
    ) -> None:
        """A run may come from anywhere, so uq imports only a module that the user names."""
        saved = _flat(settings)
        for name in (name for name in needed if is_user_code(saved[name]) and name not in given):
            raise UqError(
                f"{self.path}: its {name} is the code {saved[name]}, which uq runs only when you "
                f"name it. If you trust it, repeat it with --{name}."
            )

    def read_record(self) -> tuple[Settings, dict[str, Any]]:
        """The settings, and the options that the user gave."""
        if not self.record.is_file():
            raise UqError(f"{self.path}: there is no run.json. Name a folder that `uq train` made.")
        record = _read_json(self.record, _RunRecord, "Restore it.")
        return record.settings, record.options

    def read_diagnostics(self) -> Diagnostics:
        return _read_json(self.diagnostics, Diagnostics, "`uq train` with --resume rewrites it.")

    def write_diagnostics(self, train_samples: int, runs: list[dict[str, float | None]]) -> None:
        _write_json(self.diagnostics, Diagnostics(FILE_FORMAT, train_samples, runs))

    def outputs_with_fewer(self, members: int) -> list[Path]:
        """Files that `uq predict` wrote here before the run gained members."""
        found = []
        for path in sorted(filter(_is_run_output, self.path.glob("*.h5"))):
            with h5py.File(path) as file:
                if len(file.attrs.get("members", range(members))) < members:
                    found.append(path)
        return found

    def _has_started(self, member: int) -> bool:
        return self.weights(0, member).exists() or self.checkpoint(0, member).exists()

    def _check_same(self, settings: Settings) -> None:
        before, now = _flat(self.read_record()[0]), _flat(settings)
        before["members"] = max(before["members"], now["members"])  # More can be added.
        for name in (name for name in now if before[name] != now[name]):
            what = f"has {name.replace('_', '-')} {before[name]}, not {now[name]}"
            if name in {field.name for field in dataclasses.fields(InputSpec)}:
                what = "was trained on data that has since changed"
            raise UqError(
                f"{self.path}: the run there {what}. Keep its settings, or choose another --out."
            )

    def _files_to_replace(self, sets: Iterable[str]) -> list[Path]:
        """The files of an earlier run here, and any others that a new run would replace."""
        paths = [self.record, self.curves, self.diagnostics, *map(self.outputs, sets)]
        if self.record.exists():
            paths += filter(_is_run_output, self.path.glob("*.h5"))
        for name in ("weights", "checkpoints"):
            paths += self.path.glob(f"{name}/run*_member*.safetensors")
        return [path for path in dict.fromkeys(paths) if path.exists()]


def _is_run_output(path: Path) -> bool:
    with suppress(OSError), h5py.File(path) as file:
        return "uq_format" in file.attrs and "settings" in file.attrs
    return False


def _flat(settings: Settings) -> dict[str, Any]:
    fields = msgspec.structs.asdict(settings)
    names = ("data", "objective", "recipe", "input_spec")
    parts = [dataclasses.asdict(fields.pop(name)) for name in names]
    flat = {"data": parts[0].pop("name"), **fields}
    return flat | {name: value for part in parts for name, value in part.items()}


def _read_json(path: Path, record: type[Parsed], advice: str) -> Parsed:
    try:
        # msgspec's own parser refuses the escapes that stand for a non-UTF-8 file name.
        fields = json.loads(path.read_bytes())
        if (found := msgspec.convert(fields, _Versioned).uq_format) > FILE_FORMAT:
            raise UqError(f"{path}: it has uq_format {found}. Upgrade uq.")
        return msgspec.convert(fields, record)
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise UqError(f"{path}: it is damaged ({error}). {advice}") from error


def _write_json(path: Path, record: _Versioned) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(msgspec.to_builtins(record), indent=1) + "\n")


def choose_folder(
    out: PathLike | None, *, resume: bool, overwrite: bool, member: int | None
) -> Folder | None:
    """The folder that the flags name. None means a new one, made once the data has been read."""
    if overwrite and (resume or member is not None):
        raise UqError("--overwrite starts the whole run again. Leave out --resume and --member.")
    if out is not None:
        return Folder(Path(out))
    if member is not None:
        raise UqError("--member needs --out, so that every job writes to the same run.")
    if resume and not _run_numbers():
        raise UqError("--resume: there is no run under runs/. Name its folder with --out.")
    return Folder(_RUNS / str(max(_run_numbers()))) if resume else None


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


def check_pretrained(settings: Settings, out: Folder | None) -> None:
    if settings.recipe.pretrained is None:
        return
    folder = Folder(Path(settings.recipe.pretrained))
    if out and out.path.resolve() == folder.path:
        raise UqError(f"{out.path}: it is the --pretrained run. Choose another --out.")
    source, _ = folder.read_record()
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
