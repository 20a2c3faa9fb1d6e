"""Which arrays of a file are the outputs."""

import os
from collections.abc import Collection, Sequence

import numpy as np

from uq_cli.backend import HostArray, logsumexp
from uq_cli.spec import MIXTURE, OUTPUT_KINDS, UqError
from uq_cli.store import names
from uq_cli.store.files.file import folders, reading
from uq_cli.store.layout.record import Layout
from uq_cli.store.layout.roles import Index, NoOutputsError
from uq_cli.text import listed, natural_order
from uq_cli.values import MASKED, two_classes

_CORNER = 16  # How much of each axis but the last is compared between two arrays.
_SAME = 0.002  # Half precision, or three decimals, moves a probability by less.


def find_arrays(
    index: Index, key: str | None, kind: str | None, taken: Collection[str]
) -> list[Layout]:
    """Several keys are members or shards. `taken` are those that options gave another role."""
    if not key:
        return [array_layout(index, _likely(index, "", kind, taken))]
    keys = [
        each if each in index.keys else _likely(index, f"{each}/", kind, taken)
        for each in _chosen(index, key)
    ]
    return [array_layout(index, each, is_chosen=True) for each in keys]


def array_layout(index: Index, key: str, *, is_chosen: bool = False) -> Layout:
    kind = names.named_kind(key) or ""
    siblings = (f"{folders(key)[0]}/{name}".lstrip("/") for name in ("q", "tau"))
    if kind == "alpha" and all(sibling in index.keys for sibling in siblings):
        kind = MIXTURE
    return Layout((key,), kind, near=key, is_chosen=is_chosen or key in OUTPUT_KINDS)


def _chosen(index: Index, key: str) -> list[str]:
    """The arrays and groups that a list of names, globs or ranges picks."""
    if key in index.keys:
        return [key]
    held, keys = dict.fromkeys(sorted(index.keys, key=natural_order)), []
    for pattern in (part.strip().strip("/") for part in key.split(",")):
        if found := names.matching(pattern, held):
            keys += [name for name in found if name not in index.predictions] or found
        elif pattern in index.groups:
            keys.append(pattern)
        else:
            raise index.file.missing(pattern, "Check --key.")
    return keys


def _likely(index: Index, group: str, kind: str | None, taken: Collection[str]) -> str:
    """The one array in `group` that is most likely the outputs."""
    file = index.file
    held = [key for key in index.keys if key.startswith(group) and key not in taken]
    free = [key for key in held if not names.has_other_role(key)]
    free = [key for key in free if not (names.is_score(key) and _is_top(index, key, free))]
    for keys in (
        [key for key in held if key == f"{group}{kind}"],
        [key for key in held if key.removeprefix(group) in OUTPUT_KINDS],
        list(filter(names.named_kind, free)),
    ):
        if keys:
            return _only(index, keys)
    if index.is_scores:
        raise NoOutputsError(
            f"{file.name}: it holds scores that uq wrote. Give the model's outputs.", free
        )
    if len(held) == 1 and not taken and _may_be_outputs(index, held[0], kind):
        return held[0]
    if wide := [key for key in free if file.holds(key) == "numbers"]:
        return _only(index, wide)
    try:
        arrays = {key: file.array(key) for key in free}
    except UqError as refusal:  # Such as outputs that were pickled.
        raise NoOutputsError(str(refusal), free) from refusal
    floats = [key for key, stored in arrays.items() if stored.dtype.kind == "f" and stored.shape]
    if keys := [key for key in floats if key not in index.predictions]:
        return _only(index, keys)
    raise NoOutputsError(
        f"{file.name}: no array looks like a model's outputs; {file.contents()}. "
        "Name them with --key."
    )


@np.errstate(all="ignore")
def _is_top(index: Index, key: str, others: Sequence[str]) -> bool:
    """Whether it is the top probability of another array, and so no binary model's output."""
    if not others[1:] or (top := index.readable(key)) is None or len(top.shape) != 1:
        return False
    for other in (index.readable(each) for each in others if each != key):
        if other is None or top.shape not in (other.shape, other.shape[-2:-1]):
            continue
        if top.dtype.kind == other.dtype.kind == "f" and len(top) > 1:
            with reading(index.file.name):
                rows = other[(slice(None),) * (len(other.shape) - 2) + (slice(_CORNER),)]
                wanted = top[:_CORNER]
            rows = rows.astype(np.float64).reshape(-1, len(wanted), *other.shape[1:][-1:] or (1,))
            if any(is_top_of(wanted, rows, kind) for kind in MASKED):
                return True
    return False


@np.errstate(all="ignore")
def is_top_of(top: HostArray, members: HostArray, kind: str) -> bool:
    if np.array_equal(members.ravel(), top):  # A copy.
        return False
    return bool(np.allclose(_probs(members, kind).mean(axis=0).max(axis=-1), top, 0, _SAME))


def _probs(values: HostArray, kind: str) -> HostArray:
    """Classes are the last axis. If that has one value, it is a binary model's for class 1."""
    values = two_classes(values, kind) if values.shape[-1] == 1 else values
    return values if kind == "probs" else np.exp(values - logsumexp(np, values, -1)[..., None])


def _may_be_outputs(index: Index, key: str, kind: str | None) -> bool:
    """For a file's only array, which needs no suitable name."""
    is_score = (
        index.saved_scores(key)
        or index.find("confidence", key, words=names.TOP_PROBABILITY)
        or index.find("uncertainty", key)
    )
    is_wide = index.file.holds(key) == "numbers"
    return names.snake_case(key) not in index.words["labels"] and bool(
        kind or is_wide or not is_score
    )


def _only(index: Index, keys: list[str]) -> str:
    if len(keys) == 1:
        return keys[0]
    keys = sorted(keys, key=natural_order)
    kinds = list(map(names.named_kind, keys))
    arrays = [s for s in map(index.readable, keys) if s is not None and s.dtype.kind in "iuf"]
    shapes = {stored.shape for stored in arrays}
    if len(set(kinds)) == len(arrays) == len(keys) and len(shapes) == 1:
        corner = (slice(_CORNER),) * max(1, len(arrays[0].shape) - 1)
        with reading(index.file.name):
            if (best := most_exact(kinds, [stored[corner] for stored in arrays])) is not None:
                return keys[best]
    advice = "Choose one with --key"
    if len(set(kinds)) == 1 and len({(len(shape), shape[1:][-1:]) for shape in shapes}) <= 1:
        start = os.path.commonprefix(keys)  # noqa: RUF071
        end = os.path.commonprefix([key[len(start) :][::-1] for key in keys])[::-1]  # noqa: RUF071
        is_exact = set(names.matching(f"{start}*{end}", index.keys)) == set(keys)
        pattern = f"{start}*{end}" if is_exact else ",".join(keys)
        how = "for an ensemble, with --join samples" if len(shapes) == 1 else "--join samples"
        advice += f", or give --key '{pattern}' {how} for batches"
    holds = " and ".join(keys) if len(keys) == 2 else listed(keys)
    message = f"{index.file.name}: it holds {holds}. {advice}."
    if any(len(shape) != 1 for shape in shapes):
        raise UqError(message)
    raise NoOutputsError(
        f"{message} If they are scores, give --uncertainty {','.join(keys[:6])} (or --confidence "
        "KEY where higher is surer), and --ood-where KEY=VALUE for any OOD rows.",
        keys,
    )


@np.errstate(all="ignore")
def most_exact(kinds: Sequence[str | None], samples: Sequence[HostArray]) -> int | None:
    """Which to take of arrays that give the same probabilities, as logits and their softmax do."""
    is_distinct = len(set(kinds)) == len(kinds) and set(kinds) <= set(MASKED)
    if not is_distinct or len({sample.shape for sample in samples}) > 1:
        return None
    probs = []
    for kind, sample in zip(kinds, samples, strict=True):
        values = sample.astype(np.float64)
        if values.size == len(values):
            values = values.reshape(-1, 1)
        probs.append(_probs(values, str(kind)))
    if not all(np.allclose(probs[0], other, rtol=0, atol=_SAME) for other in probs[1:]):
        return None
    return next(kinds.index(kind) for kind in MASKED if kind in kinds)
