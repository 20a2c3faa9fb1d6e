"""A source with some of its samples, with its first members, or with its classes reordered."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import UqError
from uq_cli.store.files.file import PIECE, Stored, pieces
from uq_cli.store.files.scratch import Appended
from uq_cli.store.names import order_of
from uq_cli.store.source.source import PER_SAMPLE, Features, Head, Reopen, Source
from uq_cli.store.source.votes import by_rows, most_voted
from uq_cli.text import count

_ROWS_COMPARED = 256


def take(source: Source, order: HostArray) -> Source:
    """The samples at these places."""
    header, scratch, width = source.header, source.reading.scratch, source.header.rows_per_sample

    def taken(column: HostArray, width: int) -> HostArray:
        groups = column.reshape(-1, header.samples, width)
        return scratch.column(
            g[some].ravel() for g in groups for some in pieces(order, 1 + PIECE // width)
        )

    def picked(stored: Stored | None) -> Stored | None:
        if stored is None:
            return None
        found = (_gather(lambda a, b: stored[a:b], some, 1, 1) for some in pieces(order))
        return Appended(scratch, found)

    def origin(row: int) -> int:
        return int(order[row // width]) * width + row % width

    def read(group: int, start: int, stop: int, resident: bool) -> HostArray:
        size = header.members * header.classes
        return _gather(lambda a, b: source.read(group, a, b, False), order[start:stop], width, size)

    def features() -> Features | None:
        if (found := source.features) is None:
            return None
        size = found.members * found.width
        return replace(
            found, read=lambda g, a, b: _gather(partial(found.read, g), order[a:b], 1, size)
        )

    return replace(
        source,
        header=replace(header, samples=len(order)),
        read=read,
        locate=lambda group, row, member: source.locate(group, origin(row), member),
        columns={n: taken(c, source.per_sample(n)) for n, c in source.columns.items()},
        ids=picked(source.ids),
        find_metadata=lambda name: picked(source.find_metadata(name)),
        find_features=features,
        stride=1,
    )


def _gather(
    read: Callable[[int, int], HostArray], wanted: HostArray, width: int, size: int
) -> HostArray:
    """The wanted samples, each of `width` rows of `size` values, from reads of bounded length."""
    step = max(len(wanted), 1 + PIECE // max(1, width * size))
    order = np.argsort(wanted, kind="stable")
    rising, parts, done = wanted[order], [], 0
    while done < len(rising):
        some = rising[done : np.searchsorted(rising, rising[done] + step)]
        values = read(int(some[0]), int(some[-1]) + 1)
        parts.append(values.reshape(len(values) // width, width, *values.shape[1:])[some - some[0]])
        done += len(some)
    found = np.concatenate(parts)[np.argsort(order)]
    return found.reshape(len(wanted) * width, *found.shape[2:])


def without_repeats(source: Source, units: HostArray) -> Source:
    """With each sample once, where a distributed sampler or a retry gave it again."""
    failed = None if source.header.inner else source.failed
    if failed is not None and np.bincount(units[~failed]).max(initial=0) <= 1:
        order = np.argsort(failed, kind="stable")  # Only failures repeat an id. An answer wins.
        kept = np.sort(order[np.unique(units[order], return_index=True)[1]])
        note = f"left out {count(len(units) - len(kept), 'failure')} that had a retry"
        return replace(take(source, kept), notes=(*source.notes, note))
    # Units are numbered as they appear, so a new one is the highest so far.
    is_first = np.append(True, units[1:] > np.maximum.accumulate(units[:-1]))
    first, later = np.flatnonzero(is_first), np.flatnonzero(~is_first)
    width = source.header.rows_per_sample

    def are_equal(samples: HostArray) -> HostArray:
        ours, theirs = take(source, samples), take(source, first[units[samples]])
        pairs = zip(ours.blocks(_ROWS_COMPARED), theirs.blocks(_ROWS_COMPARED), strict=True)
        # Another batch may change the last digits.
        found = [np.all(np.isclose(a.values, b.values, 1e-4, 0), axis=(1, 2)) for a, b in pairs]
        equal = np.concatenate(found).reshape(-1, len(samples), width).all(axis=(0, 2))
        for name in ours.columns.keys() - {*PER_SAMPLE}:
            same = np.isclose(ours.columns[name], theirs.columns[name], 1e-4, 0, equal_nan=True)
            equal &= np.reshape(same, (-1, len(samples), source.per_sample(name))).all(axis=(0, 2))
        return np.asarray(equal)

    # Where an id is a patient's, say, a few rows are equal by chance: rounded, or saturated.
    if are_equal(later[:_ROWS_COMPARED]).mean() < 0.9:
        return source
    if _is_coarse(take(source, first[:: 1 + len(first) // _ROWS_COMPARED])):
        return source
    repeats = later[are_equal(later)]
    once = take(source, np.delete(np.arange(len(units)), repeats))
    note = f"left out {count(len(repeats), 'row')} with the id and outputs of an earlier one"
    return replace(once, notes=(*source.notes, note))


def _is_coarse(source: Source) -> bool:
    """Whether two samples often have the same outputs and scores, as hard answers do."""
    samples, scores = source.header.samples, source.saved_scores.values()
    blocks = (source.block(0, sample, sample + 1) for sample in range(samples))
    seen = (hash((b.values.tobytes(), *(s[0, b.rows].tobytes() for s in scores))) for b in blocks)
    return sum(math.comb(alike, 2) for alike in Counter(seen).values()) > math.comb(samples, 2) / 4


def side(source: Source, *, is_ood: bool) -> Source:
    """The samples that --ood-where matches, or the others."""
    marks, (name, value) = source.columns["is_ood"], source.reading.options.ood_where or ("", "")
    starts = range(0, len(marks), PIECE)
    found = (start + np.flatnonzero(marks[start : start + PIECE] == is_ood) for start in starts)
    order = source.reading.scratch.column(found)
    if len(order) in (0, len(marks)):
        raise UqError(
            f"{source.name}: {'every' if marks[0] else 'no'} row has '{value}' in '{name}'. "
            "Give --ood-where a value that only the OOD rows have."
        )
    dropped = ("is_ood", "labels", "votes", "label_order", "unlabelled") if is_ood else ("is_ood",)
    columns = {key: column for key, column in source.columns.items() if key not in dropped}
    reopen = source.reopen and partial(_reopen_side, source.reopen, is_ood)
    part = take(replace(source, columns=columns, reopen=reopen), order)
    if not is_ood:
        return part
    is_word = any(map(str.isalpha, value)) and value.lower() not in ("true", "false")
    set_name = value if is_word else f"{name}={value}"
    return replace(part, name=f"{source.name} ({name}={value})", set_name=set_name, coded={})


def _reopen_side(reopen: Reopen, is_ood: bool, resources: ExitStack) -> Source:
    return side(reopen(resources), is_ood=is_ood)


def first_members(source: Source, members: int) -> Source:
    if members >= source.header.members:
        return source

    def features() -> Features | None:
        if (found := source.features) is None:
            return None
        kept = min(found.members, members)
        return Features(found.width, kept, lambda *span: found.read(*span)[:, :kept])

    def head(group: int) -> Head | None:
        found = source.head(group)
        return found and (found[0][:members], found[1][:members])

    return replace(
        source,
        header=replace(source.header, members=members),
        read=lambda *span: source.read(*span)[:, :members],
        members_by_file=((source.name, members),),
        find_features=features,
        head=head,
    )


def reordered(source: Source, wanted: Sequence[str] | None) -> Source:
    """With its classes in the order of `wanted`, if it has the same ones by name."""
    classes, header, scratch = source.classes, source.header, source.reading.scratch
    order = order_of((classes.names, *classes.spellings), wanted) if wanted else None
    if order is None or header.is_answers:
        return source
    source = replace(source, classes=replace(classes, names=list(wanted or ()), spellings=()))
    if order == sorted(order):
        return source
    columns, read, places = dict(source.columns), source.read, np.argsort(order)
    if header.is_multilabel:  # Each label is a row of its sample.

        def by_row(values: HostArray) -> HostArray:
            return values.reshape(-1, len(order), *values.shape[1:])[:, order].reshape(values.shape)

        for name in columns.keys() - PER_SAMPLE:
            columns[name] = scratch.column(map(by_row, pieces(columns[name], len(order) << 10)))
        return replace(source, read=lambda *span: by_row(read(*span)), columns=columns)
    if "labels" in columns:
        moved = (np.where(y < 0, y, places[np.maximum(y, 0)]) for y in pieces(columns["labels"]))
        columns["labels"] = scratch.column(moved)
    if "votes" in columns:
        votes = by_rows(columns["votes"], header.classes)
        columns["votes"] = scratch.column(rows[:, order].ravel() for rows in votes)
        # The first of several tied classes depends on their order.
        first = map(most_voted, by_rows(columns["votes"], header.classes))
        pairs = zip(pieces(columns["labels"]), pieces(scratch.column(first)), strict=True)
        columns["labels"] = scratch.column(np.where(y < 0, y, k) for y, k in pairs)

    def head(group: int, of: Source = source) -> Head | None:
        found = of.head(group)
        return found and (found[0][:, order], found[1][:, order])

    header = replace(header, prior=tuple(header.prior[k] for k in order if header.prior))
    return replace(
        source,
        header=header,
        read=lambda *span: read(*span)[..., order],
        columns=columns,
        head=head,
    )
