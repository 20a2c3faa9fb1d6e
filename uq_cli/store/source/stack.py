"""Joins sources on the same samples: as the members of one ensemble, or as groups."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import SAVED, UqError, warn
from uq_cli.store.files.file import Stored, pieces
from uq_cli.store.source.agreement import check_agree, first_difference
from uq_cli.store.source.join import order_by_ids
from uq_cli.store.source.load import check_limits
from uq_cli.store.source.source import Features, Head, Source
from uq_cli.store.source.views import first_members, take
from uq_cli.text import count, listed

_ADVICE = (
    "Files given together are models' outputs for the same samples in the same order. "
    "For parts of one set give --join samples, and score other sets one at a time."
)


def stack(sources: Sequence[Source]) -> Source:
    first, options = sources[0], sources[0].reading.options
    name = listed([source.name for source in sources], 4, quote="")
    if first.header.is_answers and sources[1:]:
        raise UqError(
            f"{name}: answers have no outputs to combine. For parts of one set give "
            "--join samples, and to compare models use `uq compare`."
        )
    are_groups = first.header.is_dirichlet or options.join == "groups"
    parts = tuple(part for source in sources for part in source.parts)
    if options.members:
        sources = list(_first(sources, name, options.members, are_groups))
    first, join = sources[0], options.join if parts[1:] or options.join == "groups" else "members"
    if not sources[1:]:
        return replace(first, name=name, parts=parts, join=join)
    same = ("prior", "members") if are_groups else ("groups",)
    for source in sources[1:]:
        check_agree(first, source, ("kind", "samples", "classes", "inner", *same), _ADVICE)
    sources = [first, *(_in_order(source, first) for source in sources[1:])]
    # For each group: the sources that make it up, and its number in each.
    if are_groups:
        groups = [[(source, g)] for source in sources for g in range(source.header.groups)]
        header = replace(first.header, groups=len(groups), grouped=True)
    else:
        groups = [[(source, g) for source in sources] for g in range(first.header.groups)]
        header = replace(first.header, members=sum(source.header.members for source in sources))
    dtype = np.result_type(*{source.dtype for source in sources})
    check_limits(name, header, dtype.itemsize)

    def read(group: int, start: int, stop: int, resident: bool) -> HostArray:
        values = [source.read(g, start, stop, False) for source, g in groups[group]]
        return np.concatenate(values, axis=1) if values[1:] else np.asarray(values[0])

    def locate(group: int, row: int, member: int) -> tuple[str, str]:
        places = [(s, g, m) for s, g in groups[group] for m in range(s.header.members)]
        source, g, m = places[member]
        return source.locate(g, row, m)

    def metadata(key: str) -> Stored | None:
        found = (source.find_metadata(key) for source in sources)
        return next((stored for stored in found if stored is not None), None)

    def head(group: int) -> Head | None:
        found = [source.head(g) for source, g in groups[group]]
        if len(heads := list(filter(None, found))) < len(found):
            return None
        return np.concatenate([h[0] for h in heads]), np.concatenate([h[1] for h in heads])

    return replace(
        first,
        name=name,
        header=header,
        read=read,
        locate=locate,
        parts=parts,
        dtype=dtype,
        members_by_file=tuple(pair for source, _ in groups[0] for pair in source.members_by_file),
        classes=_agreed([s for s in sources if s.classes.names] or sources, "class_names").classes,
        set_name=_agreed([s for s in sources if s.set_name] or sources, "set").set_name,
        ids=_agreed([s for s in sources if s.ids is not None] or sources, "ids").ids,
        columns=dict(_columns(sources, name, are_groups)),
        coded=next((source.coded for source in sources if source.coded), {}),
        find_metadata=metadata,
        find_features=lambda: _features(groups, name),
        head=head,
        seekable=all(source.seekable for source in sources),
        join=join,
        notes=tuple(note for source in sources for note in source.notes),
    )


def _first(sources: Sequence[Source], name: str, wanted: int, are_groups: bool) -> Iterator[Source]:
    """The first `wanted` models: of all the files, or of each if they are groups."""
    sizes = [source.header.members for source in sources]
    if wanted > (held := min(sizes) if are_groups else sum(sizes)):
        raise UqError(
            f"{name}: --members is {wanted:,}, but it has {count(held, 'member')}. "
            "Give fewer, or leave it out."
        )
    for source, size in zip(sources, sizes, strict=True):
        if wanted > 0:
            yield first_members(source, wanted)
        wanted -= 0 if are_groups else size


def _in_order(source: Source, first: Source) -> Source:
    """With its rows in the order of the first, if both have the same ids."""
    if source.ids is None or first.ids is None:
        return source
    try:
        order = order_by_ids(first, source.ids, lambda row: (source.name, f"row {row}"))
    except UqError:
        return source  # Where the ids differ is reported with the other columns.
    return source if order is None else replace(take(source, order), ids=first.ids)


def _agreed(sources: Sequence[Source], field: str) -> Source:
    """The first source, once the others are found to have the same `field`."""
    for source in sources[1:]:
        check_agree(sources[0], source, [field], _ADVICE)
    return sources[0]


def _columns(
    sources: Sequence[Source], name: str, are_groups: bool
) -> Iterator[tuple[str, HostArray]]:
    scratch = sources[0].reading.scratch
    for key in dict.fromkeys(key for source in sources for key in source.columns):
        having = [source for source in sources if key in source.columns]
        found = [source.columns[key] for source in having]
        if key in ("failed", "unlabelled"):
            yield key, scratch.mapped(lambda *each: np.any(each, axis=0), *found)
        elif not key.startswith(SAVED):
            yield key, _agreed(having, key).columns[key]
        elif are_groups and len(found) == len(sources):
            yield key, scratch.column(piece for column in found for piece in pieces(column))
        elif are_groups:
            warn(f"{name}: '{key}' is left out, since only some files have it.")
        elif not any(first_difference(found[0], other) for other in found[1:]):
            yield key, found[0]
        elif key == f"{SAVED}off_label":  # A share of probability, as the outputs are.
            yield key, scratch.mapped(lambda *each: np.mean(each, axis=0), *found)
        else:
            warn(
                f"{name}: '{key}' is left out, since it differs between members. "
                "Save one value per sample for the whole ensemble."
            )


def _features(groups: list[list[tuple[Source, int]]], name: str) -> Features | None:
    sources = {source for group in groups for source, _ in group}
    held = {source: found for source in sources if (found := source.features)}
    if len(held) < len(sources):
        return None
    if len(widths := {found.width for found in held.values()}) > 1:
        raise UqError(
            f"{name}: the features differ in width ({min(widths)} and {max(widths)}). "
            "Score these models one at a time."
        )
    is_shared = len(groups[0]) == 1 and all(found.members == 1 for found in held.values())

    def read(group: int, start: int, stop: int) -> HostArray:
        parts = []
        for source, g in groups[group]:
            values, members = held[source].read(g, start, stop), source.header.members
            parts.append(
                values
                if is_shared
                else np.broadcast_to(values, (len(values), members, values.shape[2]))
            )
        return np.concatenate(parts, axis=1)

    members = 1 if is_shared else sum(source.header.members for source, _ in groups[0])
    return Features(widths.pop(), members, read)
