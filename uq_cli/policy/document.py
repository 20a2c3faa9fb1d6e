"""Reads a policy's JSON. A policy that is not wholly understood is refused."""

import json
import os
import sys
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from uq_cli.policy.record import POLICY_FORMAT, Policy
from uq_cli.policy.schema import Malformed, from_plain
from uq_cli.spec import DIRICHLET_KINDS, UqError
from uq_cli.store.locate import STDIN

_MOST_BYTES = 100_000_000
# For people to read. The words that uq shows are made from the numbers.
_NOT_FIELDS = ("format", "type", "promised", "not_promised")
_REMEDY = "Make one with `uq calibrate FILE -o policy.json`, and name it before the outputs."


def read_policy(path: str | os.PathLike[str]) -> Policy:
    name = "stdin" if path == STDIN else os.fspath(path)
    try:
        if path == STDIN:
            text = sys.stdin.buffer.read(_MOST_BYTES + 1)
        else:
            with Path(path).expanduser().open("rb") as file:
                text = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise UqError(f"{name}: the policy cannot be read ({error.strerror}). {_REMEDY}") from error
    if len(text) > _MOST_BYTES:
        raise UqError(f"{name}: this is not a policy, which is at most 100 MB. {_REMEDY}")
    try:
        document = json.loads(text, object_pairs_hook=_without_repeats)
    except Malformed as fault:
        raise _damaged(name, fault) from None
    except (ValueError, RecursionError) as error:
        at = f" at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise UqError(f"{name}: this is not a policy: it is not JSON{at}. {_REMEDY}") from error
    return parse_policy(document, name)


def parse_policy(document: object, name: str) -> Policy:
    if not isinstance(document, Mapping) or document.get("type") != "policy":
        raise UqError(f'{name}: this is not a policy: it lacks "type": "policy". {_REMEDY}')
    found = document.get("format")
    if type(found) is int and found > POLICY_FORMAT:
        raise UqError(
            f"{name}: its format is {found}, but this uq reads up to {POLICY_FORMAT}. Upgrade uq."
        )
    try:
        if type(found) is not int or found < 1:
            raise Malformed("'format' must be a whole number above 0")
        fields = {key: value for key, value in document.items() if key not in _NOT_FIELDS}
        policy: Policy = from_plain(Policy, fields)
        _check_consistent(policy)
    except Malformed as fault:
        raise _damaged(name, fault) from None
    return policy


def _damaged(name: str, fault: Malformed) -> UqError:
    return UqError(f"{name}: {fault}. Restore the policy, or run `uq calibrate` again.")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, times in Counter(key for key, _ in pairs).most_common(1):
        if times > 1:
            raise Malformed(f"'{key}' is given twice")
    return dict(pairs)


def _check_consistent(policy: Policy) -> None:
    model, sets, calibration = policy.model, policy.sets, policy.calibration
    priors = (1, model.classes) if model.kind in ("evidence", "alpha") else (0,)
    faults = {
        "it has no check, sets or fitted temperature": not (
            policy.abstains or sets or policy.temperature_fit
        ),
        f"'temperature' must be 1 for {model.kind}": (
            model.kind in DIRICHLET_KINDS and policy.temperature != 1
        ),
        "'model.prior' does not suit the kind and classes": len(model.prior) not in priors,
        "'model.class_names' does not name every class": (
            model.class_names is not None and len(model.class_names) != model.classes
        ),
        "'sets.threshold_abstained' must be given exactly if there is a check": (
            sets and (sets.threshold_abstained is not None) != policy.abstains
        ),
        "'calibration.abstained' exceeds its rows": calibration.abstained > calibration.rows,
        "'risk' counts more rows than it had": (
            policy.risk and not policy.risk.wrong <= policy.risk.accepted <= policy.risk.rows
        ),
    }
    for fault, found in faults.items():
        if found:
            raise Malformed(fault)
