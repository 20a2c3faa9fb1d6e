"""Which axis of an array is which."""

import itertools
import re
from collections.abc import Callable
from typing import NamedTuple

from uq_cli.spec import DIRICHLET_KINDS, UqError, warn
from uq_cli.text import count

_NOUNS = {"g": "group", "m": "member", "n": "sample", "k": "class", "t": "token"}


class Clues(NamedTuple):
    """What the rest of a file says about the shape of its outputs."""

    samples: int | None  # The length of its labels or ids.
    samples_from: str
    least_classes: Callable[[], int]  # One more than its highest label.
    sizes: dict[str, int]  # By letter, from its class names or from the ID set.
    is_normalised: Callable[[int], bool]  # Whether it holds probabilities along this axis.
    place_shape: tuple[int, ...] = ()  # Of its labels or mask, if they have one a token.
    has_tokens: bool = False  # The ID set has.


def check_axes(source: str, axes: str, shape: tuple[int, ...], kind: str) -> str:
    """Axes that the user or the file named."""
    axes = axes.strip().lower()
    if not re.fullmatch("[a-z]+", axes) or len(set(axes)) != len(axes) or "n" not in axes:
        raise UqError(
            f"{source}: the axes '{axes}' are not valid. Give one letter an axis, each once, "
            "with n for samples and k for classes, such as --axes mnk."
        )
    if len(axes) != len(shape):
        raise UqError(
            f"{source}: the axes '{axes}' do not fit the shape {shape}. "
            f"Give --axes {count(len(shape), 'letter')}."
        )
    if "m" in axes and kind in DIRICHLET_KINDS and shape[axes.index("m")] > 1:
        raise UqError(
            f"{source}: the axes '{axes}' give {kind} a member axis, but a Dirichlet has none. "
            f"For repeated runs use --axes {axes.replace('m', 'g')}."
        )
    return axes


def infer_axes(source: str, shape: tuple[int, ...], kind: str, clues: Clues) -> str:
    """The default axes, unless the shape contradicts them: then the one reading that fits."""
    if not shape:
        raise UqError(
            f"{source}: the outputs are one number. Save a row a sample, a column a class."
        )
    if len(shape) == 1:
        return "n"
    if len(shape) == 3 and (axes := _token_axes(shape, clues)):
        why = "as the ID set is" if clues.has_tokens else "since its labels or mask fit the tokens"
        warn(f"{source}: read as {describe(axes, shape)}, {why}. --axes {axes} says so.")
        return axes
    if len(shape) > 3:
        raise UqError(
            f"{source}: the outputs have shape {shape}, and more than three axes must be named: "
            "--axes gmnk for groups of ensembles, mntk for tokens, nkhw or mnkhw for pixels."
        )
    default = "nk" if len(shape) == 2 else "gnk" if kind in DIRICHLET_KINDS else "mnk"
    objection = _objection(default, shape, clues)
    if objection is None or 0 in shape:
        return default

    least_classes = clues.least_classes()

    def suits(axes: str) -> bool:
        expected = all(
            clues.sizes.get(a, size) == size for a, size in zip(axes, shape, strict=True)
        )
        return expected and shape[axes.index("k")] >= least_classes

    readings = ["".join(letters) for letters in itertools.permutations(default)]
    readings.sort(key=lambda axes: -axes.index("k"))
    fits = [axes for axes in readings if not _objection(axes, shape, clues) and suits(axes)]
    if not fits and clues.samples not in (None, shape[-2]):
        return default  # The labels are simply of the wrong length, which the caller reports.
    if clues.samples in (None, shape[-2]) and suits(default):
        # Members that outnumber samples are odd, but only labels could rule that reading out.
        fits.append(default)
    if len(fits) > 1:
        fits = [axes for axes in fits if clues.is_normalised(axes.index("k"))] or fits
    if len(fits) > 1:
        listed = "; ".join(f"--axes {axes} for {describe(axes, shape)}" for axes in fits)
        raise UqError(f"{source}: the shape {shape} is ambiguous: {objection}. Give {listed}.")
    axes = fits[0] if fits else default
    warn(
        f"{source}: read as {' x '.join(count(2, _NOUNS[a])[2:] for a in axes)} "
        f"({describe(axes, shape)}), the one reading that fits. --axes {axes} says so."
    )
    return axes


def _token_axes(shape: tuple[int, ...], clues: Clues) -> str | None:
    if clues.place_shape:
        return {shape[::2]: "nkt", shape[:2]: "ntk"}.get(clues.place_shape)
    if clues.has_tokens:
        return {shape[1]: "nkt", shape[2]: "ntk"}.get(clues.sizes["k"])
    return None


def _objection(axes: str, shape: tuple[int, ...], clues: Clues) -> str | None:
    sizes = dict(zip(axes, shape, strict=True))
    if clues.samples not in (None, sizes["n"]):
        return f"its {clues.samples:,} {clues.samples_from} do not fit the default axes"
    for letter in "mg":
        if sizes.get(letter, 0) > sizes["n"]:
            return f"by default it would have more {_NOUNS[letter]}s than samples"
    return None


def describe(axes: str, shape: tuple[int, ...]) -> str:
    return " x ".join(count(size, _NOUNS[letter]) for letter, size in zip(axes, shape, strict=True))
