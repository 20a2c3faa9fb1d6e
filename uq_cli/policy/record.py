"""`Policy` and its JSON. A document with any missing, unknown or impossible field is refused."""

import dataclasses
import json
import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from uq_cli.measures.registry import ALIASES, MEASURES
from uq_cli.policy.fields import PolicyFields
from uq_cli.policy.goals import SET_METHODS
from uq_cli.policy.wording import describe, limits, promises
from uq_cli.spec import KINDS, OWN, UqError
from uq_cli.text import json_number, listed

POLICY_FORMAT = 1
MOST_BYTES = 100_000_000
HOW_TO_MAKE = "Make one with `uq calibrate FILE -o policy.json`, and name it before the outputs."

_MAY_BE_INFINITE = ("threshold", "threshold_abstained", "nll_before", "nll_after")


@dataclass(frozen=True)
class Policy(PolicyFields):
    """What `calibrate` fits and `apply` follows. `str()` gives its promises in words."""

    def to_dict(self) -> dict[str, Any]:
        """The JSON document. Its sentences are for people, and are ignored when it is read."""
        words = {"promised": promises(self), "not_promised": limits(self)}
        fields = dataclasses.asdict(self, dict_factory=lambda part: {k: _plain(v) for k, v in part})
        return {"format": POLICY_FORMAT, "type": "policy", **words, **fields}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False) + "\n"

    def __str__(self) -> str:
        return "\n\n".join(
            "\n".join([title, *(f"- {line}" for line in lines)])
            for title, lines in describe(self).items()
        )


def from_json(text: bytes, name: str) -> Policy:
    """`name` is what messages call the policy."""
    if len(text) > MOST_BYTES:
        raise UqError(f"{name}: this is not a policy, which is at most 100 MB. {HOW_TO_MAKE}")

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, times in Counter(key for key, _ in pairs).items():
            if times > 1:
                raise _damaged(name, f"'{key}' is given twice")
        return dict(pairs)

    try:
        document = json.loads(text, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        at = f" at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise UqError(f"{name}: this is not a policy: it is not JSON{at}. {HOW_TO_MAKE}") from error
    return from_dict(document, name)


def from_dict(document: object, name: str) -> Policy:
    if not isinstance(document, Mapping) or document.get("type") != "policy":
        raise UqError(f'{name}: this is not a policy: it lacks "type": "policy". {HOW_TO_MAKE}')
    version = document.get("format")
    if type(version) is not int or version < 1:
        raise _damaged(name, "'format' must be a whole number above 0")
    if version > POLICY_FORMAT:
        raise UqError(
            f"{name}: its format is {version}, but this uq reads up to {POLICY_FORMAT}. Upgrade uq."
        )
    given = _by_path(document)
    try:
        policy = msgspec.convert({key: _infinities(v) for key, v in document.items()}, Policy)
    except msgspec.ValidationError as error:
        raise _damaged(name, _explain(error, given)) from None
    # msgspec skips unknown fields of a dataclass, so they are looked for here.
    known = {"format", "type", "promised", "not_promised", *_by_path(dataclasses.asdict(policy))}
    faults = {f"'{path}' is not a field of a policy": path not in known for path in given}
    for fault, found in (faults | _impossible_values(policy)).items():
        if found:
            raise _damaged(name, fault)
    return policy


def _damaged(name: str, fault: str) -> UqError:
    return UqError(f"{name}: {fault}. Restore the policy, or run `uq calibrate` again.")


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(value)
    return json_number(value) if isinstance(value, float) else value


def _infinities(part: Any) -> Any:
    """A part of the document, with "inf" and "-inf" as numbers where a field allows them."""
    if not isinstance(part, dict):
        return part
    return part | {k: float(part[k]) for k in _MAY_BE_INFINITE if part.get(k) in ("inf", "-inf")}


def _by_path(document: Mapping[str, Any]) -> dict[str, Any]:
    """Every field, under a name such as 'risk' or 'risk.threshold'."""
    parts = {name: part for name, part in document.items() if isinstance(part, dict)}
    return {**document, **{f"{name}.{k}": v for name in parts for k, v in parts[name].items()}}


def _explain(error: msgspec.ValidationError, given: Mapping[str, Any]) -> str:
    """msgspec's message, with the value that was found."""
    fault, _, place = str(error).partition(" - at `$.")
    path = re.split(r"[\[`]", place)[0]
    if missing := re.fullmatch(r"Object missing required field `(\w+)`", fault):
        return f"'{path}.{missing[1]}' is missing" if path else f"'{missing[1]}' is missing"
    return f"'{path}' is {json.dumps(given.get(path), default=repr):.40} ({fault.lower()})"


def _impossible_values(policy: Policy) -> dict[str, object]:
    """The faults that field types cannot rule out, each with whether the policy has it."""
    model, sets, risk, calibration = policy.model, policy.sets, policy.risk, policy.calibration
    if (kind := KINDS.get(model.kind)) is None:
        return {f"'model.kind' must be one of {listed(list(KINDS))}": True}
    priors = (1, model.classes) if kind.takes_prior else (0,)
    faults: dict[str, object] = {
        f"'{path}' is NaN, but must be a number": isinstance(value, float) and math.isnan(value)
        for path, value in _by_path(dataclasses.asdict(policy)).items()
    }
    for part, check in policy.checks.items():
        fault = f"'{part}.measure' is \"{check.measure}\", which `uq measures` does not list"
        faults[fault] = not (check.measure in MEASURES | ALIASES or check.measure.startswith(OWN))
    return faults | {
        "'sets.method' must be lac or aps": sets and sets.method not in SET_METHODS,
        "it has no check, sets or fitted temperature": not (
            policy.abstains or sets or policy.temperature_fit
        ),
        f"'temperature' must be 1 for {model.kind}": kind.is_dirichlet and policy.temperature != 1,
        "'model.prior' does not suit the kind and classes": len(model.prior) not in priors,
        "'model.class_names' does not name every class": (
            model.class_names is not None and len(model.class_names) != model.classes
        ),
        "'sets.threshold_abstained' must be given exactly if there is a check": (
            sets and (sets.threshold_abstained is not None) != policy.abstains
        ),
        "'calibration.abstained' exceeds its rows": calibration.abstained > calibration.rows,
        "'risk' counts more rows than it had": (
            risk and not risk.wrong <= risk.accepted <= risk.rows
        ),
    }
