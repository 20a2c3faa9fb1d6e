"""The user's own measures and rules, given as `package.module:name` or as the object itself."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from uq_cli import plugins
from uq_cli.backend import Array, to_host
from uq_cli.measures.beliefs import Belief, Rule
from uq_cli.measures.beliefs.ensemble import Ensemble
from uq_cli.measures.point import Point
from uq_cli.measures.registry import Measure, risks_of
from uq_cli.measures.rules import RULES
from uq_cli.spec import UqError

_MEASURE_ADVICE = (
    "A measure returns one number per sample. Its parameters name what it gets: probs, log_probs, "
    "logits, alpha or features, each as members x samples x values."
)
_RULE_ADVICE = "A rule is a uq_cli.Rule, whose functions give one value per Point, as p.sum does."


def _scaled_logits(belief: Any) -> Array:
    return belief.members.logits / belief.members.temperature


def _point(belief: Belief) -> Point:
    return belief.members if isinstance(belief, Ensemble) else belief.mean


# What a measure's parameters can name, each as (rows, members, values).
_INPUTS: dict[str, Callable[[Any], Array]] = {
    "probs": lambda belief: _point(belief).probs,
    "log_probs": lambda belief: _point(belief).log_probs,
    "logits": _scaled_logits,
    "alpha": lambda belief: belief.alpha,
    "features": lambda belief: belief.given.features,
}


def measure_from(given: object, *, by_name: bool = True) -> Measure:
    """The measure that a function, or the name of one, defines. A name is imported.

    Unless `by_name`, it gets probabilities whatever its parameters are called.
    """
    function = plugins.load("--measure", given) if isinstance(given, str) else given
    name = given if isinstance(given, str) else _name_of(function)
    if not callable(function):
        raise UqError(f"--measure {name}: its type is {type(function).__name__}. {_MEASURE_ADVICE}")
    placed, keywords = _inputs_of(name, function) if by_name else (("probs",), ())
    return Measure(
        name,
        "a plug-in",
        _Call(name, function, placed, keywords),
        undefined="the plug-in gave NaN",
        is_plugin=True,
        inputs=(*placed, *keywords),
    )


def _inputs_of(name: str, function: Any) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """What to pass by position, and what by keyword."""
    try:
        # A torch module takes anything, and hands it to `forward`.
        every = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except (TypeError, ValueError):  # Compiled code may have no signature.
        return ("probs",), ()
    # A later parameter with a default is the user's own setting, as in renyi(probs, alpha=2).
    asked = [
        p
        for place, p in enumerate(every)
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        and (not place or p.default is p.empty or (p.default is None and p.name in _INPUTS))
    ]
    others = [p.name for p in asked if p.name not in _INPUTS]
    if len(others) == len(asked) <= 1:
        return ("probs",), ()
    if others:
        raise UqError(f"--measure {name}: uq has no '{others[0]}' to give it. {_MEASURE_ADVICE}")
    # The first goes by position where it can, since a decorator's wrapper may rename it.
    placed = tuple(
        p.name
        for p in asked
        if p.kind is p.POSITIONAL_ONLY or (p is asked[0] and p.kind is not p.KEYWORD_ONLY)
    )
    return placed, tuple(p.name for p in asked if p.name not in placed)


def _name_of(function: object) -> str:
    named: Any = function if hasattr(function, "__name__") else type(function)
    return f"{getattr(named, '__module__', None)}:{named.__name__.strip('<>')}"


@dataclasses.dataclass(frozen=True)
class _Call:
    name: str
    function: Callable[..., Any]
    placed: tuple[str, ...]
    keywords: tuple[str, ...]

    def __call__(self, belief: Belief) -> Array:
        given = {  # Copies, since the function may write to them.
            key: np.array(to_host(_INPUTS[key](belief)).swapaxes(0, 1), np.float64, order="C")
            for key in (*self.placed, *self.keywords)
        }
        first, shape = next((key, values.shape) for key, values in given.items())
        placed = [given.pop(key) for key in self.placed]
        with plugins.running("--measure", self.name, _MEASURE_ADVICE):
            result = self.function(*placed, **given)
            scores = to_host(result)
        if scores.shape != shape[1:2] or scores.dtype.kind not in "biuf":
            found = "None" if result is None else f"{scores.dtype} of shape {scores.shape}"
            raise UqError(
                f"--measure {self.name}: it returned {found} for {first} of shape "
                f"{shape}. {_MEASURE_ADVICE}"
            )
        return belief.given.backend.put(scores.astype(np.float64))


def risks_from(given: object) -> tuple[str, dict[str, Measure]]:
    """The name and the risks of a `Rule`, or of the one that a name stands for."""
    rule = plugins.load("--rule", given) if isinstance(given, str) else given
    if not isinstance(rule, Rule):
        name = given if isinstance(given, str) else _name_of(given)
        raise UqError(f"--rule {name}: its type is {type(rule).__name__}. {_RULE_ADVICE}")
    if rule in RULES.values():
        return rule.name, {}
    if rule.name in RULES or not re.fullmatch("[a-z][a-z0-9_]*", str(rule.name)):
        raise UqError(
            f"--rule: a plug-in is named '{rule.name}'. Give it a name in lower-case letters, "
            f"digits and _, other than {', '.join(RULES)}."
        )
    return rule.name, _checked_risks(rule)


@functools.lru_cache(maxsize=32)  # So that one rule gives equal measures each time.
def _checked_risks(rule: Rule) -> dict[str, Measure]:
    def per_point(what: str) -> Callable[..., Array]:
        def call(*points: Point) -> Array:
            values = getattr(rule, what)(*points)
            shape = np.broadcast_shapes(*(tuple(point.peak.shape) for point in points))
            return _of_shape(shape, values, f"--rule {rule.name}: its {what}")

        return call

    def guarded(measure: Measure) -> Measure:
        def compute(belief: Belief) -> Array:
            with plugins.running("--rule", rule.name, _RULE_ADVICE):
                values = measure.compute(belief)
            shape = tuple(belief.mean.peak.shape)
            return _of_shape(shape, values, f"--rule {rule.name}: {measure.name}")

        return dataclasses.replace(measure, compute=compute, is_plugin=True)

    checked = dataclasses.replace(
        rule, bayes=per_point("bayes"), divergence=per_point("divergence")
    )
    return {measure.name: guarded(measure) for measure in risks_of(checked)}


def _of_shape(shape: tuple[int, ...], values: Array, whose: str) -> Array:
    if (found := tuple(getattr(values, "shape", ()))) != shape:
        raise UqError(f"{whose} has the shape {found}, not {shape}. {_RULE_ADVICE}")
    return values
