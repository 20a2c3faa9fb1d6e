"""Parts that follow one another along the samples, presented as one part."""

import bisect
import dataclasses
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from uq_cli.backend import Array, HostArray
from uq_cli.spec import SAVED, UqError, warn
from uq_cli.store.column import Column
from uq_cli.store.layout.coded import Coded
from uq_cli.store.layout.numbering import lookup
from uq_cli.store.member import Features, Head, Member
from uq_cli.store.part import Part
from uq_cli.store.scratch import Scratch
from uq_cli.store.verify.agreement import check_agree

_SAME = ("kind", "classes", "members", "groups", "inner", "prior", "class_names")
_ADVICE = "Shards are one model's outputs for different samples; export them in the same way."


class Shards(Member):
    """Only the shard that is being read is kept open."""

    def __init__(self, parts: Sequence[Part], name: str, scratch: Scratch) -> None:
        self._parts, self.name, self._scratch = parts, name, scratch
        self._starts = [0, *itertools.accumulate(part.header.samples for part in parts)]
        self._current, self._lock = parts[0], threading.Lock()
        first = parts[0]
        for part in parts[1:]:
            check_agree(first, part, _SAME, _ADVICE)
            if (first.class_names is None) != (part.class_names is None):
                raise UqError(f"{first.name} and {part.name} differ in class names. {_ADVICE}")
        self.header = dataclasses.replace(first.header, samples=self._starts[-1])
        self.seekable, self.stride = all(part.seekable for part in parts), first.stride
        self.is_binary, self.classes = first.is_binary, first.classes
        self.set_name = first.set_name if all(p.set_name == first.set_name for p in parts) else None
        self.columns, self.coded = {}, {}
        for key in dict.fromkeys(key for part in parts for key in part.columns):
            lacking = [part.name for part in parts if key not in part.columns]
            if not lacking or key == "failed":
                self.columns[key] = Column(scratch, self._pieces(key))
            elif key.startswith(SAVED):
                warn(f"{name}: '{key}' is left out, since only some shards have it.")
            else:
                raise _lacks(lacking[0], key)
        for key in dict.fromkeys(key for part in parts for key in part.coded):
            if lacking := [part.name for part in parts if key not in part.coded]:
                raise _lacks(lacking[0], key)
            _check_numbered_alike(parts, key)
            self.coded[key] = Coded.joined([part.coded[key] for part in parts])

    def metadata(self, name: str) -> Column | None:
        with self._lock:
            found = [self._turn_to(part).metadata(name) for part in self._parts]
        if any(found) and None in found:
            raise _lacks(self._parts[found.index(None)].name, name)
        pieces = (piece for column in filter(None, found) for piece in column.pieces())
        return Column(self._scratch, pieces) if any(found) else None

    def features(self) -> Features | None:
        with self._lock:
            found = {part: self._turn_to(part).features() for part in self._parts}
        held = {part: features for part, features in found.items() if features}
        if len(held) < len(found) or len({(f.width, f.members) for f in held.values()}) > 1:
            return None

        def read(group: int, start: int, stop: int) -> HostArray:
            return np.asarray(
                self._joined(start, stop, lambda p, *span: held[p].read(group, *span))
            )

        return dataclasses.replace(held[self._parts[0]], read=read)

    def head(self, group: int) -> Head | None:
        return self._parts[0].head(group)

    def _pieces(self, key: str) -> Iterator[HostArray]:
        """One column of every shard. A user's own score has one group after another."""
        groups = self.header.groups if key.startswith(SAVED) else 1
        for group, part in itertools.product(range(groups), self._parts):
            if key not in part.columns:  # No row of this shard failed.
                yield np.zeros(part.header.rows, bool)
                continue
            rows = len(part.columns[key]) // groups
            yield from part.columns[key].pieces(group * rows, (group + 1) * rows)

    def _spans(self, start: int, stop: int) -> Iterator[tuple[Part, int, int, int]]:
        """Per shard with some of these samples: it, its first sample, and their start and stop."""
        for number in range(bisect.bisect(self._starts, start) - 1, len(self._parts)):
            first, end = self._starts[number : number + 2]
            if first >= stop:
                return
            yield self._parts[number], first, max(start, first), min(stop, end)

    def _turn_to(self, part: Part) -> Part:
        if part is not self._current:
            self._current.release()
            if part.array.container is not self._current.array.container:
                self._current.array.container.close()
            self._current = part
        return part

    def _joined(self, start: int, stop: int, read: Callable[[Part, int, int], Array]) -> Array:
        with self._lock:
            pieces = [
                read(self._turn_to(part), low - first, high - first)
                for part, first, low, high in self._spans(start, stop)
            ]
        return np.concatenate(pieces) if pieces[1:] else pieces[0]

    def read(self, group: int, start: int, stop: int, *, resident: bool = False) -> Array:
        return self._joined(start, stop, lambda part, low, high: part.read(group, low, high))

    def check(self, values: Array, group: int, first: int) -> None:
        width, stop = self.header.rows_per_sample, first + len(values)
        for part, origin, low, high in self._spans(first // width, -(-stop // width)):
            low, high = max(low * width, first), min(high * width, stop)
            part.check(values[low - first : high - first], group, low - origin * width)


def _check_numbered_alike(parts: Sequence[Part], key: str) -> None:
    """A number would mean another class in a shard whose classes were put in order."""
    for part in parts[1:]:
        is_moved = part.classes.positions != parts[0].classes.positions
        if is_moved and not part.header.is_multilabel:
            find = lookup(part.classes.names or ())
            if any(text and find(text) is None for text in part.coded[key].values):
                raise UqError(
                    f"{parts[0].name} and {part.name} have their classes in different orders, so "
                    f"their numbered {key} are ambiguous. Give the right order with --class-names."
                )


def _lacks(shard: str, key: str) -> UqError:
    return UqError(f"{shard}: it has no '{key}', but other shards do. {_ADVICE}")
