"""The fitted detectors of a policy, which are stored beside it as safetensors."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.measures.registry import Measure, restored
from uq_cli.policy.fields import State
from uq_cli.spec import UqError

DIGITS = 12  # Of a state's digest, in the name that it has while it is being saved.
_SUFFIX = ".state.safetensors"


def state_path(policy_path: Path) -> Path:
    """policy.state.safetensors for policy.json, or for the file that a link of that name is to."""
    return (policy_path.resolve() if policy_path.is_symlink() else policy_path).with_suffix(_SUFFIX)


def pending_path(policy_path: Path, state: State) -> Path:
    """Where a new state waits until its policy is in place."""
    return state_path(policy_path).with_suffix(f".{state.sha256[:DIGITS]}.safetensors")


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

    fault = "is missing"
    try:
        # The last place is for tools that deploy each of the two files as a link of its own.
        for place in (pending_path(policy_path, state), path, policy_path.with_suffix(_SUFFIX)):
            with suppress(FileNotFoundError):
                if state_of(content := place.read_bytes()) == state:
                    arrays = load(content)
                    return {name: restored(name, _under(f"{name}/", arrays)) for name in names}
                fault = "has changed, or is another policy's"
    except OSError as error:
        raise refuse(f"cannot be read ({error.strerror})") from error
    except (SafetensorError, KeyError) as error:
        raise refuse("is damaged") from error
    raise refuse(fault)


def _under(prefix: str, arrays: Mapping[str, HostArray]) -> dict[str, HostArray]:
    return {key.removeprefix(prefix): a for key, a in arrays.items() if key.startswith(prefix)}
