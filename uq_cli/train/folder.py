"""A run's folder: its settings, and where its weights, checkpoints and outputs go."""

import dataclasses
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import h5py

from uq_cli.spec import FILE_FORMAT, VERSION, UqError
from uq_cli.store.write.atomic import replacing, writing
from uq_cli.train.loop import derive_seed
from uq_cli.train.settings import DataChoice, Intake, Objective, Recipe, Settings

_RUNS = Path("runs")
_PARTS = {"data": DataChoice, "objective": Objective, "recipe": Recipe, "intake": Intake}


def network_seed(settings: Settings, run: int, member: int) -> int:
    return derive_seed(settings.seed, run, member)


def _numbered() -> list[int]:
    return [int(path.name) for path in _RUNS.glob("*") if re.fullmatch("[0-9]+", path.name)]


def newest_folder() -> Path | None:
    numbers = _numbered()
    return _RUNS / str(max(numbers)) if numbers else None


def new_folder() -> Path:
    with writing(_RUNS):
        _RUNS.mkdir(exist_ok=True)
        number = max(_numbered(), default=0)
        while True:
            number += 1
            with suppress(FileExistsError):  # Another job took that number.
                (_RUNS / str(number)).mkdir()
                return _RUNS / str(number)


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = path / "run.json"
        self.curves = path / "curves.csv"
        self.diagnostics = path / "diagnostics.json"

    def weights(self, run: int, member: int) -> Path:
        """A network is finished when this exists."""
        return self.path / "weights" / f"run{run}_member{member}.safetensors"

    def checkpoint(self, run: int, member: int) -> Path:
        return self.path / "checkpoints" / self.weights(run, member).name

    def outputs(self, name: str) -> Path:
        return self.path / f"{name}.h5"

    def finished_members(self, settings: Settings) -> list[int]:
        runs = range(settings.runs)
        return [
            m for m in range(settings.members) if all(self.weights(r, m).exists() for r in runs)
        ]

    @contextmanager
    def lock(self, member: int | None = None) -> Iterator[None]:
        """Wait for the files that jobs share, or claim a member that no other job is training."""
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

    def write_record(self, settings: Settings, options: Mapping[str, object]) -> None:
        seeds = [
            [network_seed(settings, r, m) for m in range(settings.members)]
            for r in range(settings.runs)
        ]
        record = {
            "uq_format": FILE_FORMAT,
            "uq": VERSION,
            "options": options,
            "seeds": seeds,
            "settings": dataclasses.asdict(settings),
        }
        with replacing(self.record) as temporary:
            temporary.write_text(json.dumps(record, indent=1) + "\n")

    def read_record(self) -> tuple[Settings, dict[str, Any]]:
        """The settings, and the options that the user gave."""
        if not self.record.is_file():
            raise UqError(f"{self.path}: there is no run.json. Name a folder that `uq train` made.")
        try:
            record = json.loads(self.record.read_bytes())
            if record["uq_format"] > FILE_FORMAT:
                raise UqError(f"{self.record}: it has uq_format {record['uq_format']}. Upgrade uq.")
            fields = _frozen(record["settings"])
            fields |= {name: part(**_frozen(fields[name])) for name, part in _PARTS.items()}
            return Settings(**fields), dict(record["options"])
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise UqError(f"{self.record}: it is damaged ({error!r}). Restore it.") from error

    def check_same(self, settings: Settings) -> None:
        before, now = _flat(self.read_record()[0]), _flat(settings)
        changed = [name for name in now if before[name] != now[name]]
        if not changed:
            return
        name = changed[0]
        what = f"has {name.replace('_', '-')} {before[name]}, not {now[name]}"
        if name in {field.name for field in dataclasses.fields(Intake)}:
            what = "was trained on data that has since changed"
        raise UqError(
            f"{self.path}: the run there {what}. Keep its settings, or choose another --out."
        )

    def in_the_way(self, sets: Iterable[str]) -> list[Path]:
        """The files of an earlier run here, and any others that a new run would replace."""
        mine = [self.record, self.curves, self.diagnostics, *map(self.outputs, sets)]
        if self.record.exists():
            mine += filter(_is_run_output, self.path.glob("*.h5"))
        networks = (
            self.path.glob(f"{f}/run*_member*.safetensors") for f in ("weights", "checkpoints")
        )
        return [path for path in dict.fromkeys(itertools.chain(mine, *networks)) if path.exists()]


def _is_run_output(path: Path) -> bool:
    with suppress(OSError), h5py.File(path) as file:
        return "uq_format" in file.attrs and "settings" in file.attrs
    return False


def _frozen(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(v) if isinstance(v, list) else v for name, v in fields.items()}


def _flat(settings: Settings) -> dict[str, object]:
    fields = dataclasses.asdict(settings)
    parts = [fields.pop(name) for name in _PARTS]
    flat = {"data": parts[0].pop("name"), **fields}
    return flat | {name: value for part in parts for name, value in part.items()}
