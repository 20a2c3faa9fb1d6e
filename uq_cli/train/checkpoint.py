"""Weights and checkpoints, as safetensors files: opening one runs no code."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec
import safetensors
import safetensors.torch
import torch

from uq_cli.spec import FILE_FORMAT, UqError
from uq_cli.store.write.atomic import replacing
from uq_cli.train.network import Network

_OPTIMIZER, _BACKBONE = "optimizer/", "backbone."
_READ_ERRORS = (OSError, KeyError, TypeError, ValueError, RuntimeError, safetensors.SafetensorError)


@dataclass(frozen=True)
class Epoch:
    """One point of a learning curve. `loss` and `accuracy` are on the augmented training rows."""

    loss: float
    accuracy: float
    val_accuracy: float | None

    def __str__(self) -> str:
        return f"loss {self.loss:.4f}, accuracy {self.accuracy:.1%}"


def save(
    path: Path, network: Network, curve: list[Epoch], optimizer: torch.optim.Optimizer | None = None
) -> None:
    tensors = dict(network.state_dict())
    states = optimizer.state_dict()["state"] if optimizer else {}
    for number, state in states.items():
        tensors |= {f"{_OPTIMIZER}{number}/{name}": value for name, value in state.items()}
    _write(path, tensors, {"curve": json.dumps(msgspec.to_builtins(curve))})


def save_backbone(path: Path, network: Network) -> None:
    _write(path, network.backbone.state_dict(prefix=_BACKBONE), {})


def _write(path: Path, tensors: dict[str, torch.Tensor], metadata: dict[str, str]) -> None:
    # Copies, since safetensors takes neither tied weights nor channels-last.
    tensors = {
        name: value.to("cpu", copy=True, memory_format=torch.contiguous_format).contiguous()
        for name, value in tensors.items()
    }
    metadata = {"uq_format": str(FILE_FORMAT), **metadata}
    with replacing(path) as temporary:
        path.parent.mkdir(exist_ok=True)
        temporary.write_bytes(safetensors.torch.save(tensors, metadata))


def load(path: Path, network: Network, optimizer: torch.optim.Optimizer | None = None) -> None:
    with _reading(path):
        tensors = safetensors.torch.load_file(path)
        network.load_state_dict({k: v for k, v in tensors.items() if not k.startswith(_OPTIMIZER)})
        if optimizer is None:
            return
        saved = optimizer.state_dict()
        parameters = [each for group in optimizer.param_groups for each in group["params"]]
        for key in (key for key in tensors if key.startswith(_OPTIMIZER)):
            _, number, name = key.split("/")
            value, parameter = tensors[key], parameters[int(number)]
            if value.shape == parameter.shape:
                # A fused optimizer needs its state in the same memory layout as the parameter.
                value = torch.empty_like(parameter).copy_(value)
            else:  # It is a view of the mapped file, which Windows could then not replace.
                value = value.clone()
            saved["state"].setdefault(int(number), {})[name] = value
        optimizer.load_state_dict(saved)


def load_backbone(path: Path | None, network: Network) -> None:
    """Without a file, the backbone keeps the weights that it came with."""
    if path is None:
        return
    with _reading(path):
        tensors = safetensors.torch.load_file(path).items()
        network.backbone.load_state_dict(
            {k.removeprefix(_BACKBONE): v for k, v in tensors if k.startswith(_BACKBONE)}
        )


def read_curve(path: Path) -> list[Epoch]:
    with _reading(path), safetensors.safe_open(path, "pt") as file:
        return msgspec.convert(json.loads(file.metadata()["curve"]), list[Epoch])


def is_out_of_memory(error: Exception) -> bool:
    """By its text too: torch's CPU allocator and `load_state_dict` raise plain RuntimeErrors."""
    says_so = re.search("out of memory|allocate memory", str(error)) is not None
    return says_so or isinstance(error, MemoryError | torch.cuda.OutOfMemoryError)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except _READ_ERRORS as error:
        if is_out_of_memory(error):
            raise MemoryError(path) from error
        cause = " ".join(str(error).split())[:200]
        raise UqError(
            f"{path}: it is damaged, or belongs to another model ({cause}). "
            "Restore it, or delete it and train that network again with --resume."
        ) from error
