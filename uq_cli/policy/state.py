"""The fitted detectors of a policy, which are stored beside it as safetensors."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.measures.registry import Measure, restored
from uq_cli.policy.fields import State
from uq_cli.spec import UqError


def state_path(policy_path: Path) -> Path:
    """policy.state.safetensors for policy.json."""
    return policy_path.with_suffix(".state.safetensors")


def packed(measures: Mapping[str, Measure]) -> bytes:
    """The state file for the detectors among `measures`, each of which is fitted for one group."""
    from safetensors.numpy import save

    arrays = {
        f"{name}/{key}": np.asarray(array, order="C")
        for name, measure in measures.items()
        if measure.fitted
        for key, array in measure.fitted.arrays(0).items()
    }
    return save(arrays)


def state_of(content: bytes) -> State:
    return State(hashlib.sha256(content).hexdigest())


def read_detectors(policy_path: Path, state: State, names: list[str]) -> dict[str, Measure]:
    from safetensors import SafetensorError
    from safetensors.numpy import load

    path = state_path(policy_path)

    def refuse(fault: str) -> UqError:
        return UqError(
            f"{path}: the fitted state of {policy_path.name} {fault}. Restore the file that "
            "`uq calibrate` wrote beside the policy, or calibrate again."
        )

    try:
        content = path.read_bytes()
        if state_of(content) != state:
            raise refuse("has changed, or is another policy's")
        arrays = load(content)
    except FileNotFoundError:
        raise refuse("is missing") from None
    except OSError as error:
        raise refuse(f"cannot be read ({error.strerror})") from error
    except (SafetensorError, KeyError) as error:
        raise refuse("is damaged") from error
    return {name: restored(name, _under(f"{name}/", arrays)) for name in names}


def _under(prefix: str, arrays: Mapping[str, HostArray]) -> dict[str, HostArray]:
    return {key.removeprefix(prefix): a for key, a in arrays.items() if key.startswith(prefix)}
