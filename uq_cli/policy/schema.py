"""Between records and strict JSON values, by the records' own annotations."""

import dataclasses
import json
import math
import sys
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from uq_cli.text import json_number

_NOUNS = {float: "a finite number", int: "a whole number", str: "text"}
_SHOWN = 40


@dataclass(frozen=True)
class Check:
    expected: str
    holds: Callable[[Any], bool]


_UNBOUNDED = Check('a number, "inf" or "-inf"', lambda _: True)
Unbounded = Annotated[float, _UNBOUNDED]


class Malformed(Exception):
    """Says which field is wrong, and how."""


def to_plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: to_plain(item) for name, item in value.items()}
    if isinstance(value, tuple):
        return list(value)
    return json_number(value) if isinstance(value, float) else value


def from_plain(form: Any, value: Any, place: str = "") -> Any:
    """`value` as the type `form`. A record needs every one of its fields, and takes no other."""
    parts = typing.get_args(form)
    if type(None) in parts:
        return None if value is None else from_plain(parts[0], value, place)
    if typing.get_origin(form) is tuple:
        _expect(isinstance(value, list), "a list", value, place)
        return tuple(from_plain(parts[0], item, f"{place}[{n}]") for n, item in enumerate(value))
    if isinstance(form, type) and dataclasses.is_dataclass(form):
        _expect(isinstance(value, dict), "an object", value, place)
        fields = {field.name: field.type for field in dataclasses.fields(form)}
        prefix = place and f"{place}."
        for name in (*value, *fields):
            if (name in fields) != (name in value):
                fault = "is missing" if name in fields else "is not a field of a policy"
                raise Malformed(f"'{prefix}{name}' {fault}")
        return form(
            **{name: from_plain(f, value[name], prefix + name) for name, f in fields.items()}
        )
    base, check = parts or (form, Check(_NOUNS[form], lambda _: True))
    if check is _UNBOUNDED and value in ("inf", "-inf"):
        return math.inf if value == "inf" else -math.inf
    fits = type(value) is base
    if base is float:
        fits = type(value) in (int, float) and abs(value) <= sys.float_info.max
    _expect(fits and check.holds(value), check.expected, value, place)
    return base(value)


def _expect(holds: bool, expected: str, value: Any, place: str) -> None:
    if not holds:
        found = json.dumps(value, default=repr)
        found = found if len(found) <= _SHOWN else f"{found[:_SHOWN]}..."
        raise Malformed(f"'{place}' is {found}, but must be {expected}")
