"""Writes a policy and its state, so that a kill or another run always leaves one whole pair."""

import glob
import shutil
from pathlib import Path

from uq_cli.policy import state
from uq_cli.policy.record import Policy
from uq_cli.spec import writing
from uq_cli.store.write.atomic import replacing


def save_policy(policy: Policy, path: Path) -> None:
    """Two files cannot be replaced in one step, so the new state first gets a name of its own.

    Readers look under that name too, so replacing the policy is the step that changes the pair.
    """
    beside = state.state_path(path)
    pending = f"{glob.escape(beside.stem)}.{'[0-9a-f]' * state.DIGITS}{beside.suffix}"
    if not (policy.state or beside.exists() or any(beside.parent.glob(pending))):
        _write(policy, path)
        return
    import filelock

    with writing(path), filelock.FileLock(beside.with_name(f".{beside.stem}.lock")):
        _write(policy, path)
        if policy.state:
            state.pending_path(path, policy.state).replace(beside)
        else:
            beside.unlink(missing_ok=True)
        for left_by_a_kill in beside.parent.glob(pending):
            left_by_a_kill.unlink()


def _write(policy: Policy, path: Path) -> None:
    with replacing(path) as document:
        document.write_text(policy.to_json(), "utf-8", newline="")
        if policy.state:
            with replacing(state.pending_path(path, policy.state)) as arrays:
                arrays.touch(0o600)  # Private until it gets the policy's permissions.
                arrays.write_bytes(state.packed(policy.supplied))
                shutil.copymode(path if path.exists() else document, arrays)
