"""A run's folder: its files, its records and its locks."""

import json
from collections.abc import Collection
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar

import filelock
import h5py
import msgspec
import numpy as np

from uq_cli.spec import FILE_FORMAT, VERSION, UqError, writing
from uq_cli.store.write.atomic import replacing
from uq_cli.train.options import TrainOptions
from uq_cli.train.settings import Recipe, Settings
from uq_cli.train.user_code import is_user_code

Parsed = TypeVar("Parsed")


class _Versioned(msgspec.Struct):
    uq_format: int


class RunRecord(_Versioned):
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

    def checkpoint(self, run: int, member: int) -> Path:
        return self.path / "checkpoints" / self.weights(run, member).name

    def outputs(self, name: str) -> Path:
        return self.path / f"{name}.h5"

    def has_started(self, member: int) -> bool:
        return self.weights(0, member).exists() or self.checkpoint(0, member).exists()

    def finished_members(self, settings: Settings) -> list[int]:
        runs, members = range(settings.runs), range(settings.members)
        return [m for m in members if all(self.weights(r, m).exists() for r in runs)]

    def lock(self, member: int | None = None) -> AbstractContextManager[object]:
        """Lock the files that jobs share, waiting if need be; or lock one member, if it is free."""
        name = "run" if member is None else f"member{member}"
        lock = filelock.FileLock(self.path / ".locks" / name, timeout=-1 if member is None else 0)
        with writing(self.path):
            (self.path / ".locks").mkdir(parents=True, exist_ok=True)
            try:
                return lock.acquire()
            except filelock.Timeout:
                raise UqError(
                    f"{self.path}: another process is training member {member}. Wait for it."
                ) from None

    def write_record(self, settings: Settings, given: dict[str, Any]) -> None:
        runs, members = range(settings.runs), range(settings.members)
        seeds = [[derive_seed(settings.seed, r, m) for m in members] for r in runs]
        _write_json(self.record, RunRecord(FILE_FORMAT, VERSION, given, seeds, settings))

    def read_record(self) -> RunRecord:
        if not self.record.is_file():
            raise UqError(f"{self.path}: there is no run.json. Name a folder that `uq train` made.")
        return _read_json(self.record, RunRecord, "Restore it.")

    def check_code_is_named(self, given: Collection[str], needed: Collection[str]) -> None:
        """A run may come from anywhere, so uq imports only a module that the user names."""
        for name, saved in self.read_record().settings.by_name().items():
            if name in needed and is_user_code(saved) and name not in given:
                raise UqError(
                    f"{self.path}: its {name} is the code {saved}, which uq runs only when you "
                    f"name it. If you trust it, repeat it with --{name}."
                )

    def read_diagnostics(self) -> Diagnostics:
        return _read_json(self.diagnostics, Diagnostics, "`uq train` with --resume rewrites it.")

    def write_diagnostics(self, train_samples: int, runs: list[dict[str, float | None]]) -> None:
        _write_json(self.diagnostics, Diagnostics(FILE_FORMAT, train_samples, runs))

    def saved_outputs(self) -> dict[Path, int]:
        """Each file of outputs that `uq train` or `uq predict` wrote here, with its members."""
        found = {}
        for path in sorted(self.path.glob("*.h5")):
            with suppress(OSError), h5py.File(path) as file:
                if all(key in file.attrs for key in ("uq_format", "settings", "members")):
                    found[path] = len(file.attrs["members"])
        return found


def pretrained_backbone(recipe: Recipe, run: int, member: int) -> Path | None:
    """The --pretrained run's backbone with these numbers, which wrap around if it has fewer."""
    if recipe.pretrained is None:
        return None
    folder = Folder(Path(recipe.pretrained))
    source = folder.read_record().settings
    return folder.backbone(source, run % source.runs, member % source.members)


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
