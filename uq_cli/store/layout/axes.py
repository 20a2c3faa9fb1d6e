"""Which axis of an array is which."""

import itertools
import math
import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import KINDS, UqError, warn
from uq_cli.store.column import PIECE
from uq_cli.store.layout.kinds import normalised_kind
from uq_cli.store.layout.labels import is_one_hot
from uq_cli.store.reading import NamedArray, OutputArray, Reading
from uq_cli.text import count

_LONGEST_CLASS_AXIS = 1 << 16  # A longer axis is not tested for probabilities.
_LINES = 4  # How many lines of values along each other axis are tested.
_NOUNS = {"g": "group", "m": "member", "n": "sample", "k": "class", "t": "token"}


class Clues(NamedTuple):
    """What the rest of a file says about the shape of its outputs."""

    samples: int | None  # The length of its labels or ids.
    samples_from: str
    least_classes: Callable[[], int]  # One more than its highest label.
    sizes: dict[str, int]  # Expected lengths by letter, from its class names or the ID set.
    is_normalised: Callable[[int], bool]  # Whether it holds probabilities along this axis.
    token_shape: tuple[int, ...] = ()  # The shape of its labels or mask, if they are per token.
    has_tokens: bool = False  # This is an OOD set, and the ID set has a token axis.
    is_reversed: bool = False  # Its writer, such as MATLAB, shows the axes in the opposite order.


def check_axes(source: str, axes: str, shape: tuple[int, ...], kind: str) -> str:
    """Refuse axes, named by the user or the file, that are malformed or do not fit."""
    axes = axes.strip().lower()
    if not re.fullmatch("[a-z]+", axes) or len(set(axes)) != len(axes) or "n" not in axes:
        raise UqError(
            f"{source}: the axes '{axes}' are not valid. Give one letter per axis, each once, "
            "with n for samples and k for classes, such as --axes mnk."
        )
    if len(axes) != len(shape):
        raise UqError(
            f"{source}: the axes '{axes}' do not fit the shape {shape}. "
            f"Give --axes {count(len(shape), 'letter')}."
        )
    if "m" in axes and KINDS[kind].is_dirichlet and shape[axes.index("m")] > 1:
        raise UqError(
            f"{source}: the axes '{axes}' give {kind} a member axis, but a Dirichlet has none. "
            f"For repeated runs use --axes {axes.replace('m', 'g')}."
        )
    return axes


def infer_axes(source: str, shape: tuple[int, ...], kind: str, clues: Clues) -> str:
    """The default axes, unless the shape contradicts them: then the one reading that fits."""
    if not shape:
        raise UqError(
            f"{source}: the outputs are one number. Save a row per sample and a column per class."
        )
    if len(shape) == 1:
        return "n"
    if len(shape) == 3 and (axes := _token_axes(shape, clues)):
        why = "as the ID set is" if clues.has_tokens else "since its labels or mask fit the tokens"
        warn(f"{source}: read as {_describe(axes, shape)}, {why}. --axes {axes} says so.")
        return axes
    if len(shape) > 3:
        raise UqError(
            f"{source}: the outputs have shape {shape}, and more than three axes must be named: "
            "--axes gmnk for groups of ensembles, mntk for tokens, nkhw or mnkhw for pixels."
        )
    default = "nk" if len(shape) == 2 else "gnk" if KINDS[kind].is_dirichlet else "mnk"
    objection = _objection(default, shape, clues)
    if clues.is_reversed and _suits_reversed(default, shape, clues):
        if shape[0] > shape[1] and clues.samples is None and not clues.is_normalised(0):
            warn(
                f"{source}: read as MATLAB shows it, {_describe(default, shape[::-1])}. "
                f"--axes {default[::-1]} says so, and --axes {default} the opposite."
            )
        return default[::-1]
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
        choices = "; ".join(f"--axes {axes} for {_describe(axes, shape)}" for axes in fits)
        raise UqError(f"{source}: the shape {shape} is ambiguous: {objection}. Give {choices}.")
    axes = fits[0] if fits else default
    warn(
        f"{source}: read as {' x '.join(count(2, _NOUNS[a])[2:] for a in axes)} "
        f"({_describe(axes, shape)}), the one reading that fits. --axes {axes} says so."
    )
    return axes


def _suits_reversed(default: str, shape: tuple[int, ...], clues: Clues) -> bool:
    axes = default[::-1]
    if _objection(axes, shape, clues) or clues.sizes.get("k", shape[0]) != shape[0]:
        return False
    if clues.is_normalised(len(shape) - 1):
        return False
    return len(shape) == 2 or _objection(default, shape, clues) is not None


def label_axes(source: str, axes: str, kind: str) -> str:
    """The axes of multi-label outputs, where l, for the labels, takes the place of k."""
    found = axes if "l" in axes else axes.replace("k", "l")
    if set(found) - set("gm") != set("nl") or KINDS[kind].is_dirichlet:
        raise UqError(
            f"{source}: multi-label outputs have one logit or probability per sample and label, "
            f"but this has {kind} with the axes {axes}. Check --axes, or leave out --multilabel."
        )
    return found


def _token_axes(shape: tuple[int, ...], clues: Clues) -> str | None:
    if clues.token_shape:
        return {shape[::2]: "nkt", shape[:2]: "ntk"}.get(clues.token_shape)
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


def _describe(axes: str, shape: tuple[int, ...]) -> str:
    return " x ".join(count(size, _NOUNS[letter]) for letter, size in zip(axes, shape, strict=True))


def check_class_axis(outputs: OutputArray, axes: str) -> None:
    """Refuse outputs that hold probabilities along another axis than that of the classes."""
    for axis, letter in enumerate(axes):
        if letter != "k" and _is_normalised(outputs, axis):
            swapped = axes.translate({ord(letter): "k", ord("k"): letter})
            raise UqError(
                f"{outputs.name}: '{outputs.key}' of shape {outputs.stored.shape} is normalised "
                f"along axis {axis}, but is read as {axes}. Give --axes {swapped}."
            )


def gather_clues(
    outputs: OutputArray,
    labels: NamedArray | None,
    ids: NamedArray | None,
    classes: int,
    reading: Reading,
) -> Clues:
    """`classes` is the number of class names, or 0."""
    sizes = {"k": classes} if classes else {}
    if like := reading.id_header:
        sizes = {
            "k": like.rows_per_sample if like.is_multilabel else like.classes,
            "m": like.members,
            "g": like.groups,
        }
    counted = next((each for each in (labels, ids) if each and each.shape), None)
    places = labels or NamedArray.find(outputs.container, "mask", outputs.key)
    if counted is None and not places:  # With labels or ids it may be a sequence classifier's.
        places = NamedArray.find(outputs.container, "attention_mask", outputs.key)
        places = places if places and places.stored.shape == outputs.stored.shape[:2] else None
    return Clues(
        samples=None if counted is None else _length(counted, outputs),
        samples_from="labels" if counted is labels else "ids",
        least_classes=partial(_least_classes, labels, reading),
        sizes=sizes,
        is_normalised=partial(_is_normalised, outputs),
        token_shape=() if reading.multilabel else _token_shape(places, outputs),
        has_tokens=bool(like and len(like.inner) == 1 and not like.is_multilabel),
        is_reversed=outputs.stored.reversed_axes,
    )


def _length(counted: NamedArray, outputs: OutputArray) -> int:
    one_hot = counted.stored.shape == outputs.stored.shape[-2:]  # Even if it has only one row.
    return (counted.stored.shape if one_hot else counted.shape)[0]


def _head(labels: NamedArray) -> HostArray:
    return labels.head(1 + PIECE // max(1, math.prod(labels.stored.shape[1:])))


def _token_shape(places: NamedArray | None, outputs: OutputArray) -> tuple[int, ...]:
    shape, whole = () if places is None else places.stored.shape, outputs.stored.shape
    if places is None or len(whole) != 3 or shape not in (whole[:2], whole[::2]) or shape[1] < 2:
        return ()
    if places.stored.size > PIECE * shape[0]:
        return shape
    head = _head(places)
    # Equal rows are more likely a copy of the labels per member than labels per token.
    repeats = len(head) > 1 and not places.key.endswith("mask") and (head == head[0]).all()
    return () if repeats or is_one_hot(head) else shape


def _least_classes(labels: NamedArray | None, reading: Reading) -> int:
    if labels is None or not labels.shape or labels.stored.dtype.kind not in "biuf":
        return 2
    if labels.stored.size > PIECE * labels.stored.shape[0]:
        return 2
    if is_one_hot(head := _head(labels)):
        return int(head.shape[-1])
    used = head[np.isfinite(head) & (head != reading.options.ignore_label)]
    return int(used.max(initial=1)) + 1 - (reading.options.first_label or 0)


def _is_normalised(outputs: OutputArray, axis: int) -> bool:
    """Whether a corner of the array holds probabilities, or their logarithms, along this axis."""
    shape = outputs.stored.shape
    if not 1 < shape[axis] <= _LONGEST_CLASS_AXIS:
        return False
    index = tuple(slice(None if other == axis else _LINES) for other in range(len(shape)))
    with outputs.container.reading():
        return bool(normalised_kind(np.moveaxis(outputs.stored[index], axis, -1), share=0.9))
