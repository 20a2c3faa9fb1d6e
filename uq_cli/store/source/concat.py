"""Joins shards: sources that follow one another along the samples."""

import bisect
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import SAVED, UqError, warn
from uq_cli.store.files.file import PIECE, Stored, pieces
from uq_cli.store.files.scratch import Appended, Scratch
from uq_cli.store.names import finder, order_of
from uq_cli.store.source.agreement import check_agree
from uq_cli.store.source.source import ABSENT, Coded, Features, Source
from uq_cli.store.source.views import reordered
from uq_cli.text import listed

_SAME = ("kind", "classes", "members", "groups", "inner", "prior", "class_names")
_ADVICE = "Shards are one model's outputs for different samples; export them in the same way."
Value = TypeVar("Value")


def concat(sources: Sequence[Source]) -> Source:
    """Only the shard that is being read is kept open."""
    first, scratch = sources[0], sources[0].reading.scratch
    name, width = listed([s.name for s in sources], 4, quote=""), first.header.rows_per_sample
    shards = [first, *(_like(first, source) for source in sources[1:])]
    starts = [0, *itertools.accumulate(shard.header.samples for shard in shards)]
    dtype = np.result_type(*{shard.dtype for shard in shards})
    current, lock = first, threading.Lock()

    def turn_to(shard: Source) -> Source:
        nonlocal current
        if shard is not current:
            current.release()
            if shard.parts[0].file is not current.parts[0].file:
                current.parts[0].file.close()
        current = shard
        return shard

    def each(function: Callable[[Source], Value]) -> list[Value]:
        with lock:
            return [function(turn_to(shard)) for shard in shards]

    def joined(start: int, stop: int, read: Callable[[Source, int, int], HostArray]) -> HostArray:
        found = []
        with lock:
            for n in range(
                bisect.bisect(starts, start) - 1, min(bisect.bisect_left(starts, stop), len(shards))
            ):
                low, high = max(start, starts[n]), min(stop, starts[n + 1])
                found.append(read(turn_to(shards[n]), low - starts[n], high - starts[n]))
        return np.concatenate(found) if found[1:] else found[0]

    def read(group: int, start: int, stop: int, resident: bool) -> HostArray:
        values = joined(start, stop, lambda shard, *span: shard.read(group, *span, False))
        return values.astype(dtype, copy=False)  # A row's hash depends on its type.

    def locate(group: int, row: int, member: int) -> tuple[str, str]:
        number = bisect.bisect(starts, row // width) - 1
        return shards[number].locate(group, row - starts[number] * width, member)

    def appended(key: str, found: Sequence[Stored | None]) -> Stored | None:
        held = _of_all(shards, key, found)
        return Appended(scratch, (p for stored in held for p in pieces(stored))) if held else None

    def features() -> Features | None:
        found = {s: f for s, f in zip(shards, each(lambda s: s.features), strict=True) if f}
        if len(found) < len(shards) or len({(f.width, f.members) for f in found.values()}) > 1:
            return None
        return replace(
            found[first],
            read=lambda g, a, b: joined(a, b, lambda s, *span: found[s].read(g, *span)),
        )

    keys = dict.fromkeys(key for shard in shards for key in shard.coded)
    coded = {key: _of_all(shards, key, [shard.coded.get(key) for shard in shards]) for key in keys}
    return replace(
        first,
        name=name,
        header=replace(first.header, samples=starts[-1]),
        read=read,
        locate=locate,
        parts=tuple(part for shard in shards for part in shard.parts),
        dtype=dtype,
        members_by_file=((name, first.header.members),),
        columns=dict(_columns(shards, name)),
        coded={key: concat_coded(found, scratch) for key, found in coded.items()},
        ids=appended("ids", [shard.ids for shard in shards]),
        find_metadata=lambda key: appended(key, each(lambda shard: shard.find_metadata(key))),
        find_features=features,
        seekable=all(shard.seekable for shard in shards),
        set_name=first.set_name if all(s.set_name == first.set_name for s in shards) else None,
        join="samples",
        gap=next(filter(None, (shard.gap for shard in shards)), None),
        notes=tuple(note for shard in shards for note in shard.notes),
    )


def _like(first: Source, shard: Source) -> Source:
    """The shard with its classes in the order of the first, once it is found to be alike."""
    ours, theirs = first.classes.names, shard.classes.names
    if (ours is None) != (theirs is None):
        raise UqError(f"{first.name} and {shard.name} differ in class names. {_ADVICE}")
    order = order_of([theirs], ours) if ours and theirs != ours else None
    if order and order != sorted(order):
        for key, coded in shard.coded.items():  # A number would mean another class in this shard.
            find = finder(theirs or ())
            is_by_place = shard.header.is_multilabel or coded.votes is not None
            if is_by_place or any(t and find(t) is None for t in coded.texts):
                raise UqError(
                    f"{first.name} and {shard.name} have their classes in different orders, so "
                    f"their numbered {key} are ambiguous. Give the right order with --class-names."
                )
    shard = reordered(shard, ours) if order else shard
    check_agree(first, shard, _SAME, _ADVICE)
    return shard


def _of_all(shards: Sequence[Source], key: str, found: Sequence[Value | None]) -> list[Value]:
    """What every shard has, or none does."""
    held = [value for value in found if value is not None]
    for shard, value in zip(shards, found, strict=True):
        if held and value is None:
            raise UqError(f"{shard.name}: it has no '{key}', but other shards do. {_ADVICE}")
    return held


def _columns(shards: Sequence[Source], name: str) -> Iterator[tuple[str, HostArray]]:
    for key in dict.fromkeys(key for shard in shards for key in shard.columns):
        found = [shard.columns.get(key) for shard in shards]
        if key in ("failed", "unlabelled"):  # A shard lacks it if it has no such rows.
            found = [s.columns.get(key, np.broadcast_to(False, s.header.rows)) for s in shards]
        if key.startswith(SAVED) and any(column is None for column in found):
            warn(f"{name}: '{key}' is left out, since only some shards have it.")
            continue
        groups = shards[0].header.groups if key.startswith(SAVED) else 1
        held = [column.reshape(groups, -1) for column in _of_all(shards, key, found)]
        parts = (piece for g in range(groups) for column in held for piece in pieces(column[g]))
        yield key, shards[0].reading.scratch.column(parts)


def concat_coded(parts: Sequence[Coded], scratch: Scratch) -> Coded:
    seen: dict[str, int] = {}
    starts = [0, *itertools.accumulate(len(part.codes) for part in parts)]

    def recoded(part: Coded) -> Iterator[HostArray]:
        known = np.array([*(seen.setdefault(t, len(seen)) for t in part.texts), ABSENT], np.int32)
        return map(known.take, pieces(part.codes))

    def locate(row: int) -> tuple[str, str]:
        number = bisect.bisect(starts, row) - 1
        return parts[number].locate(row - starts[number])

    codes = scratch.column(piece for part in parts for piece in recoded(part))
    votes = _concat_votes(parts, scratch)
    return parts[0]._replace(texts=list(seen), codes=codes, locate=locate, votes=votes)


def _concat_votes(parts: Sequence[Coded], scratch: Scratch) -> HostArray | None:
    classes = max((len(p.votes) // len(p.codes) for p in parts if p.votes is not None), default=0)

    def votes(part: Coded) -> Iterator[HostArray]:
        if part.votes is not None:
            return pieces(part.votes)
        if not part.are_positions:
            raise UqError(f"{part.file.name}: it has no votes, but other shards do. {_ADVICE}")
        # The shares of a small shard may all be 0 and 1, and so were read as one-hot.
        marks = np.array(part.texts, int)[:, None] == np.arange(classes)
        return (marks[c].astype(float).ravel() for c in pieces(part.codes, 1 + PIECE // classes))

    return scratch.column(piece for part in parts for piece in votes(part)) if classes else None
