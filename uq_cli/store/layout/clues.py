"""Gathers what a file says about its axes, for `infer_axes` to weigh."""

import math
from functools import partial

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.store.column import PIECE
from uq_cli.store.layout.axes import Clues
from uq_cli.store.layout.columns import Side, side
from uq_cli.store.layout.keys import Found
from uq_cli.store.layout.kinds import normalised_kind
from uq_cli.store.layout.labels import is_one_hot
from uq_cli.store.reading import Reading

_LONGEST_AXIS = 1 << 16  # That is tried as the classes of probabilities.
_LINES = 4  # Tried along each other axis.


def gather_clues(
    outputs: Found,
    labels: Side | None,
    ids: Side | None,
    class_names: HostArray | None,
    reading: Reading,
) -> Clues:
    sizes = {} if class_names is None else {"k": len(class_names)}
    if like := reading.like:
        sizes = {"k": like.classes, "m": like.members, "g": like.groups}
    counted = next((each for each in (labels, ids) if each and each.shape), None)
    places = labels or side(outputs.container, "mask", outputs.key)
    if counted is None and not places:  # Beside labels or ids it may be a sequence classifier's.
        places = side(outputs.container, "attention_mask", outputs.key)
        places = places if places and places.stored.shape == outputs.stored.shape[:2] else None
    return Clues(
        samples=None if counted is None else _length(counted, outputs),
        samples_from="labels" if counted is labels else "ids",
        least_classes=partial(_least_classes, labels, reading),
        sizes=sizes,
        is_normalised=partial(is_normalised, outputs),
        place_shape=_place_shape(places, outputs),
        has_tokens=bool(like and len(like.inner) == 1),
    )


def _length(counted: Side, outputs: Found) -> int:
    is_one_row = counted.stored.shape == outputs.stored.shape[-2:]  # And one-hot.
    return (counted.stored.shape if is_one_row else counted.shape)[0]


def _head(labels: Side) -> HostArray:
    return labels.head(1 + PIECE // max(1, math.prod(labels.stored.shape[1:])))


def _place_shape(places: Side | None, outputs: Found) -> tuple[int, ...]:
    shape, whole = () if places is None else places.stored.shape, outputs.stored.shape
    if places is None or len(whole) != 3 or shape not in (whole[:2], whole[::2]) or shape[1] < 2:
        return ()
    if places.stored.size > PIECE * shape[0]:
        return shape
    head = _head(places)
    # Equal rows are more likely the labels of each member, and a lone row one of labels.
    return (
        ()
        if is_one_hot(head)
        or (len(head) > 1 and not places.key.endswith("mask") and (head == head[0]).all())
        else shape
    )


def _least_classes(labels: Side | None, reading: Reading) -> int:
    if labels is None or not labels.shape or labels.stored.dtype.kind not in "biuf":
        return 2
    if labels.stored.size > PIECE * labels.stored.shape[0]:
        return 2
    if is_one_hot(head := _head(labels)):
        return int(head.shape[-1])
    used = head[np.isfinite(head) & (head != reading.ignore_label)]
    return int(used.max(initial=1)) + 1 - reading.first_label


def is_normalised(outputs: Found, axis: int) -> bool:
    """Whether a corner of the array holds probabilities, or their logarithms, along this axis."""
    shape = outputs.stored.shape
    if not 1 < shape[axis] <= _LONGEST_AXIS:
        return False
    index = tuple(slice(None if other == axis else _LINES) for other in range(len(shape)))
    with outputs.container.reading():
        return bool(normalised_kind(np.moveaxis(outputs.stored[index], axis, -1), share=0.9))
