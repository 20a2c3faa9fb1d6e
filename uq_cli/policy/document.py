"""A policy as JSON. A document with any missing, unknown or impossible field is refused."""

import dataclasses
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, BinaryIO

import msgspec

from uq_cli.measures.registry import ALIASES, MEASURES, find_measure
from uq_cli.policy.fields import PolicyFields
from uq_cli.policy.goals import SET_METHODS
from uq_cli.policy.wording import limits, promises
from uq_cli.spec import ANSWERS, KINDS, SAVED, UqError
from uq_cli.text import json_number, listed

POLICY_FORMAT = 3
_MOST_BYTES = 100_000_000
_HOW_TO_MAKE = "Make one with `uq calibrate FILE -o policy.json`, and name it before the outputs."

_MAY_BE_INFINITE = (
    *("threshold", "threshold_abstained", "nll_before", "nll_after"),
    *("ood", "risk", "budget", "sets", "sets_abstained"),  # Those of a slice.
)
_DEEPEST = 3  # Records within records, as in slices.thresholds[0].risk.


def to_document(policy: PolicyFields) -> dict[str, Any]:
    words = {"promised": promises(policy), "not_promised": limits(policy)}
    return {"format": POLICY_FORMAT, "type": "policy", **words, **_plain(policy, PolicyFields)}


def read_json(opener: Callable[[], AbstractContextManager[BinaryIO]], name: str) -> PolicyFields:
    """`opener` gives the stream to read, and `name` is what messages call the policy."""
    try:
        with opener() as stream:
            text = stream.read(_MOST_BYTES + 1)
    except OSError as error:
        why = f"the policy cannot be read ({error.strerror})"
        raise UqError(f"{name}: {why}. {_HOW_TO_MAKE}") from error
    if len(text) > _MOST_BYTES:
        raise UqError(f"{name}: this is not a policy, which is at most 100 MB. {_HOW_TO_MAKE}")

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, times in Counter(key for key, _ in pairs).items():
            if times > 1:
                raise _damaged(name, f"'{key}' is given twice")
        return dict(pairs)

    try:
        document = json.loads(text, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        at = f" at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise UqError(
            f"{name}: this is not a policy: it is not JSON{at}. {_HOW_TO_MAKE}"
        ) from error
    return from_document(document, name)


def from_document(document: object, name: str) -> PolicyFields:
    if not isinstance(document, Mapping) or document.get("type") != "policy":
        raise UqError(f'{name}: this is not a policy: it lacks "type": "policy". {_HOW_TO_MAKE}')
    version = document.get("format")
    if type(version) is not int or version < 1:
        raise _damaged(name, "'format' must be a whole number above 0")
    if version > POLICY_FORMAT:
        raise UqError(
            f"{name}: its format is {version}, but this uq reads up to {POLICY_FORMAT}. Upgrade uq."
        )
    given = _by_path(document)
    for path, value in given.items():
        if isinstance(value, float) and not math.isfinite(value):
            raise _damaged(name, f"'{path}' is {json.dumps(value)}, which JSON does not allow")
        if isinstance(value, int) and value.bit_length() > 1023:  # msgspec 0.19 misreads these.
            raise _damaged(name, f"'{path}' is {str(value)[:20]}..., which is too large")
    try:
        policy = msgspec.convert(_with_infinities(dict(document)), PolicyFields)
    except msgspec.ValidationError as error:
        raise _damaged(name, _explain(error, given)) from None
    # msgspec skips unknown fields of a dataclass, so they are looked for here.
    known = {"format", "type", "promised", "not_promised", *_by_path(msgspec.to_builtins(policy))}
    if unknown_paths := [path for path in given if path not in known]:
        raise _damaged(name, f"'{unknown_paths[0]}' is not a field of a policy")
    for fault, found in _impossible_values(policy).items():
        if found:
            raise _damaged(name, fault)
    return policy


def detectors_in(policy: PolicyFields) -> list[str]:
    """The checks' measures that need fitted state."""
    names = dict.fromkeys(check.measure for check in policy.checks.values())
    return [name for name in names if name in MEASURES and MEASURES[name].needs == "reference"]


def _damaged(name: str, fault: str) -> UqError:
    return UqError(f"{name}: {fault}. Restore the policy, or run `uq calibrate` again.")


def _plain(value: Any, record: Any = None) -> Any:
    """`value` in JSON's types, without the fields that have their default."""
    if dataclasses.is_dataclass(value):
        fields = ((f, getattr(value, f.name)) for f in dataclasses.fields(record or value))
        return {field.name: _plain(item) for field, item in fields if item != field.default}
    if isinstance(value, tuple):
        return list(map(_plain, value))
    return json_number(value) if isinstance(value, float) else value


def _with_infinities(part: Any, depth: int = _DEEPEST + 1) -> Any:
    """A part of the document, with "inf" and "-inf" as numbers where a field allows them."""
    if depth and isinstance(part, list):
        return [_with_infinities(item, depth - 1) for item in part]
    if depth and isinstance(part, dict):
        infinite = {k: float(part[k]) for k in _MAY_BE_INFINITE if part.get(k) in ("inf", "-inf")}
        return {key: _with_infinities(item, depth - 1) for key, item in part.items()} | infinite
    return part


def _by_path(record: Mapping[str, Any], prefix: str = "", depth: int = _DEEPEST) -> dict[str, Any]:
    """Every field, under a name such as 'risk' or 'risk.threshold'."""
    found = {}
    for name, value in record.items():
        path = f"{prefix}{name}"
        found[path], inner = value, {path: value}
        if isinstance(value, list | tuple):
            inner = {f"{path}[{number}]": item for number, item in enumerate(value)}
        for place, item in inner.items():
            if depth and isinstance(item, dict):
                found |= _by_path(item, f"{place}.", depth - 1)
    return found


def _explain(error: msgspec.ValidationError, given: Mapping[str, Any]) -> str:
    """msgspec's message, with the value that was found."""
    fault, _, place = str(error).partition(" - at `$.")
    path = place.removesuffix("`")
    if missing := re.fullmatch(r"Object missing required field `(\w+)`", fault):
        return f"'{path}.{missing[1]}' is missing" if path else f"'{missing[1]}' is missing"
    path = re.sub(r"\[\d+\]$", "", path)
    return f"'{path}' is {json.dumps(given.get(path), default=repr):.40} ({fault.lower()})"


def _impossible_values(policy: PolicyFields) -> dict[str, object]:
    """The faults that field types cannot rule out, each with whether the policy has it."""
    model, sets, risk, calibration = policy.model, policy.sets, policy.risk, policy.calibration
    if (kind := KINDS.get(model.kind)) is None:
        return {f"'model.kind' must be one of {listed(list(KINDS))}": True}
    priors = (1, model.classes) if kind.takes_prior else (0,)
    is_answers = model.kind == ANSWERS
    faults: dict[str, object] = {}
    for part, check in policy.checks.items():
        fault = f"'{part}.measure' is \"{check.measure}\", which `uq measures` does not list"
        is_saved = check.measure.startswith(SAVED)
        faults[fault] = not (is_saved or check.measure in [*MEASURES, *ALIASES, *policy.plugins])
        if measure := find_measure(check.measure):
            faults[f"'{part}.measure' uses the label, which new rows lack"] = measure.uses_label
            if measure.needs != "reference" and (obstacle := measure.obstacle(model.header)):
                faults[f"'{part}.measure' {obstacle}"] = True
        faults[f"'{part}.measure' must be a saved score, for answers"] = is_answers and not is_saved
    faults |= _impossible_slices(policy)
    has_parts = policy.abstains or sets or policy.temperature_fit or policy.recall
    return faults | {
        "'model.costs' must have a row and a column per class": model.costs is not None
        and {len(model.costs), *map(len, model.costs)} != {model.classes or None},
        "'model.threshold' is for two classes, and no costs": (
            model.threshold and (model.classes != 2 or model.costs)
        ),
        "'recall' needs 'model.threshold'": policy.recall and not model.threshold,
        "it has both 'risk' and 'budget'": risk and policy.budget,
        "'state' must be given exactly if a score is a detector": (
            bool(policy.state) != bool(detectors_in(policy))
        ),
        "'model.classes' must be 0 exactly for answers": (model.classes == 0) != is_answers,
        "answers can have neither sets nor a temperature": (
            is_answers and (sets or policy.temperature_fit)
        ),
        "'model.labels' does not suit the classes and axes": (
            model.labels and (model.classes, model.inner_axes) != (2, "l")
        ),
        "'sets.method' must be lac or aps": sets and sets.method not in SET_METHODS,
        "it has no check, sets or fitted temperature": not has_parts,
        "'model.prior' does not suit the kind and classes": len(model.prior) not in priors,
        "'model.class_names' does not name every class": (
            model.class_names is not None and model.classes not in (0, len(model.class_names))
        ),
        "'sets.threshold_abstained' must be given exactly if there is a check": (
            sets and (sets.threshold_abstained is not None) != policy.abstains
        ),
        "'calibration.abstained' exceeds its rows": calibration.abstained > calibration.rows,
        "'risk' counts more rows than it had": (
            risk and not risk.wrong <= risk.accepted <= risk.rows
        ),
    }


def _impossible_slices(policy: PolicyFields) -> dict[str, object]:
    if not (slices := policy.slices):
        return {}
    each, classes = slices.thresholds, policy.model.classes
    by_number = slices.by_class and classes
    return {
        "'slices.thresholds' must have one entry per class": by_number and len(each) != classes,
        "'slices.thresholds' names a slice twice": not by_number
        and len(slices.numbers) < len(each),
        "a slice abstains on more rows than it had": any(s.abstained > s.rows for s in each),
        "a slice lacks a threshold for its sets": policy.sets
        and any(
            one.sets is None or (policy.abstains and one.sets_abstained is None) for one in each
        ),
    }
