"""What `fit` and `predict` share."""

import math
import os
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import torch

from uq_cli.engine.plan import choose_gpu
from uq_cli.options import EngineOptions, PathLike
from uq_cli.spec import UqError
from uq_cli.train.backbones import is_users_own
from uq_cli.train.data.names import SetName
from uq_cli.train.folder import Folder
from uq_cli.train.members import torch_session
from uq_cli.train.settings import Settings


def device_for(
    device: str, threads: int | None, data: SetName
) -> AbstractContextManager[torch.device]:
    engine = EngineOptions(device, threads)
    # Only on digits is the CPU done before CUDA has started.
    gpu = choose_gpu(engine.device, 0 if data.base == "digits" else math.inf)
    # torch's own default follows OMP_NUM_THREADS. With more threads than free cores it crawls.
    return torch_session(gpu, engine.threads or torch.get_num_threads())


def data_folder(data_dir: PathLike | None) -> Path | None:
    folder = None if data_dir is None else Path(data_dir).expanduser()
    if folder and not folder.is_dir():
        raise UqError(f"{data_dir}: no such folder. Check --data-dir.")
    return folder


def listed(names: PathLike | Sequence[PathLike]) -> list[str]:
    return [
        os.fspath(name) for name in ([names] if isinstance(names, str | os.PathLike) else names)
    ]


def distinct(titles: Iterable[str]) -> list[str]:
    """Numbers any repeats: data, data_2."""
    names: list[str] = []
    for title in titles:
        name, number = title, 1
        while name.lower() in map(str.lower, names):
            number += 1
            name = f"{title}_{number}"
        names.append(name)
    return names


def check_model_is_named(folder: Folder, settings: Settings, model: str | None) -> None:
    """A run may come from anywhere, so uq imports only a module that the user names."""
    saved = settings.recipe.model
    if is_users_own(saved) and model is None:
        raise UqError(
            f"{folder.path}: its model is the code {saved}, which uq runs only when you name it. "
            "If you trust it, repeat it with --model."
        )
