"""Gives a source the labels of other files, row by row or joined on ids."""

import bisect
import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import UqError, refuse
from uq_cli.store.files.file import PIECE, Stored, check_rows, pieces
from uq_cli.store.files.scratch import Appended, blank
from uq_cli.store.layout.guess import one_at_a_time
from uq_cli.store.layout.record import Part
from uq_cli.store.layout.roles import labels_array, named
from uq_cli.store.source.coded import read_labels
from uq_cli.store.source.concat import concat_coded
from uq_cli.store.source.load import read_ids, read_metadata
from uq_cli.store.source.source import ABSENT, Source, id_keys
from uq_cli.store.source.votes import in_order
from uq_cli.text import count, spelt

_IDS_TRIED = 1000


def with_label_files(source: Source, parts: Sequence[Part]) -> Source:
    how, header, (_, file, layout) = source.reading, source.header, parts[0]
    scratch, width = how.scratch, header.rows_per_sample
    are_joined = source.ids is not None and all("ids" in part.layout.roles for part in parts)
    lengths = _lengths_to_join(source, parts) if are_joined else _lengths_to_pair(source, parts)
    found, theirs = [], Appended(scratch)
    for part, length in zip(one_at_a_time(parts), lengths, strict=True):
        if not length:
            continue
        found.append(read_labels(part, replace(header, samples=length), source.classes, how))
        if are_joined and (ids := read_ids(part, length, how)) is not None:
            for piece in pieces(ids):
                theirs.add(piece)
    coded = concat_coded(found, scratch) if found[1:] else found[0]
    columns, notes, order = dict(source.columns), (*source.notes, *file.notes), None

    def where(row: int) -> tuple[str, str]:
        starts = [0, *itertools.accumulate(lengths)]
        _, file, layout = parts[number := bisect.bisect(starts, row) - 1]
        return f"{file.name}: '{layout.roles['ids']}'", file.row_name(row - starts[number])

    if are_joined and (order := order_by_ids(source, theirs, where, coded.codes)) is not None:
        codes, locate = np.append(coded.codes, np.full(width, ABSENT, np.int32)), coded.locate
        taken = (codes.reshape(-1, width)[some].ravel() for some in pieces(order))
        coded = coded._replace(
            codes=scratch.column(taken), locate=lambda r: locate(order[r // width] * width)
        )
        if (votes := coded.votes) is not None:
            coded = coded._replace(votes=in_order(votes, width * header.classes, order, scratch))
        columns["label_order"] = order
        notes += (f"joined {count(len(theirs), 'label')} to its {header.samples:,} rows by id",)
    elif are_joined:
        spans = (range(header.samples)[n : n + PIECE] for n in range(0, header.samples, PIECE))
        columns["label_order"] = scratch.column(np.arange(s.start, s.stop) for s in spans)

    def metadata(column: str) -> Stored | None:
        """A column of the outputs' files, or else of these."""
        if (stored := source.find_metadata(column)) is not None:
            return stored
        joined = Appended(scratch)
        for part, length in zip(one_at_a_time(parts), lengths, strict=True):
            if (held := named(part.file, column)) is None:
                return None
            for piece in pieces(read_metadata(part, held, length, how)):
                joined.add(piece)
        if order is None:
            return joined
        values = np.append(joined[:], blank((1,), joined.dtype)) if order.min() < 0 else joined[:]
        return Appended(scratch, (values[some] for some in pieces(order)))

    classes = source.classes
    if header.is_multilabel and layout.roles["labels"] == "labels" and not classes.names:
        classes = replace(classes, names=list(layout.label_columns) or None)
    role = "correct" if layout.why.get("labels") == "--correct" else "labels"
    source = replace(source, columns=columns, coded={**source.coded, role: coded})
    return replace(source, classes=classes, notes=notes, find_metadata=metadata)


def _lengths_to_join(source: Source, parts: Sequence[Part]) -> list[int]:
    """The number of labels in each part, where they are joined on ids."""
    for part in source.parts:
        if part.file.join_fault:
            raise UqError(part.file.join_fault)
    if not sum(lengths := list(map(_length, one_at_a_time(parts)))):
        name, _, layout = parts[0]
        raise UqError(f"{name}: '{layout.roles['labels']}' has no rows. Leave out --labels.")
    return lengths


def _lengths_to_pair(source: Source, parts: Sequence[Part]) -> list[int]:
    """The number of labels in each part, where they are taken row by row."""
    (name, file, layout), samples = parts[0], source.header.samples
    key = layout.roles["labels"]
    if parts[1:] and source.reading.options.join != "samples":
        what = "arrays" if parts[1].file is file else "files"
        raise UqError(f"{parts[1].name}: --labels matches several {what}. Give it one.")
    if source.parts[0].file.is_unordered:
        raise UqError(
            f"{name}: it has no ids, but the replies in {source.name} come in any order. "
            "Add a column custom_id."
        )
    is_counted = parts[1:] or (file.is_table and not layout.label_columns)
    lengths = list(map(_length, one_at_a_time(parts))) if is_counted else [samples]
    if file.is_table and lengths[0]:
        _check_no_ids_missed(source, parts[0], lengths[0])
    if file.is_table and file.arrays.keys() - {key} and sum(lengths) != samples:
        raise UqError(
            f"{name}: it has {count(sum(lengths), 'label')} for {samples:,} rows, and no "
            f"ids to join them on; {file.contents()}. Name the ids of both files with --ids."
        )
    check_rows(name, key, (sum(lengths),), (samples,))
    return lengths


def _check_no_ids_missed(source: Source, labels: Part, length: int) -> None:
    """Refuse to pair row by row if a column of both files shows that the rows differ."""
    (_, file, layout), (_, outputs, found) = labels, source.parts[0]
    ours = [key for key in (found.roles.get("ids"), *source.unused(outputs)) if key]
    taken = {layout.roles["labels"], *layout.label_columns}
    for theirs, key in itertools.product(sorted(file.arrays.keys() - taken), ours):
        # A numbered index from pandas says only where a row once was, in some other table.
        is_index = not theirs and file.holds(theirs) == "whole"
        if is_index or (theirs != key and file.holds(theirs) != outputs.holds(key)):
            continue
        if len(outputs.array(key).shape) != 1 or file.array(theirs).shape != (length,):
            continue
        first = id_keys(file.array(theirs)[: min(length, _IDS_TRIED)])
        if len(np.unique(first)) < len(first) or file.holds(theirs) == "fraction":
            continue
        column = source.metadata(key)
        if np.array_equal(first, id_keys(column[: len(first)])):
            continue
        # The last shows row numbers that only count from another start.
        tried = np.append(first, id_keys(file.array(theirs)[length - 1 : length]))
        if np.all(sum(np.isin(tried, id_keys(piece)) for piece in pieces(column))):
            is_found = theirs in (key, layout.roles.get("ids"))
            advice = "Give" if is_found else f"Rename '{theirs}' to '{key}', and give"
            return refuse(
                "row-order",
                f"{file.name}: '{theirs}' holds the ids that {source.name} has in '{key}', in "
                f"other rows, so the labels must be joined on them. {advice} --ids {key}.",
            )


def _length(part: Part) -> int:
    """MATLAB's row vector counts as a column."""
    shape = labels_array(part.file, part.layout).shape
    return shape[1] if len(shape) == 2 and shape[0] == 1 else sum(shape[:1])


def order_by_ids(
    source: Source,
    theirs: Stored,
    where: Callable[[int], tuple[str, str]],
    labels: HostArray | None = None,
) -> HostArray | None:
    """For each sample, the row of `theirs` with its id, or -1. None if they match row by row.

    `where` names one of their rows: its file and column, and its place. The `labels` of a log that
    is growing may come twice, or be for rows that it no longer has.
    """
    ours = source.ids
    assert ours is not None
    kinds = {ours.dtype.kind, theirs.dtype.kind}

    def has_folders(ids: Stored) -> bool:
        return any(re.search(r"[/\\]", " ".join(piece.tolist())) for piece in pieces(ids))

    # Labels often name each file by its path, and outputs by its name alone.
    are_paths = kinds <= set("UT") and has_folders(theirs) and not has_folders(ours)

    def keys(piece: HostArray) -> HostArray:
        """64 bits for each id, so that long ones take no more memory."""
        if kinds <= set("iu"):
            return piece.astype(np.int64)
        items: Any = piece.tolist()
        if piece.dtype.kind not in "UT":
            items = map(spelt, items)
        elif are_paths:
            items = (re.split(r"[/\\]", item)[-1] for item in items)
        elif kinds & set("iuf"):  # pandas writes whole numbers as 7.0 once a column has had a gap.
            items = (item.removesuffix(".0") for item in items)
        return np.fromiter(map(hash, items), np.int64, len(piece))

    pairs = zip(pieces(ours, PIECE), pieces(theirs, PIECE), strict=False)
    if len(ours) == len(theirs) and all(np.array_equal(keys(a), keys(b)) for a, b in pairs):
        return None

    def refusal(row: int, fault: str) -> UqError:
        (array, place), found = where(row), spelt(theirs[row : row + 1].tolist()[0])
        return UqError(f"{array} has the id '{found[:80]}' in {place}, {fault}")

    known = np.concatenate(list(map(keys, pieces(theirs))))
    rows = np.argsort(known, kind="stable")
    known.sort()
    is_lenient = labels is not None and source.reading.is_growing
    is_repeat = known[1:] == known[:-1]
    refused = repeats = rows[1:][is_repeat]
    if labels is not None and is_lenient:
        each = labels.reshape(len(theirs), -1)
        refused = repeats[(each[repeats] != each[rows[:-1][is_repeat]]).any(axis=1)]
    if refused.size:
        other = ", with another label" if is_lenient else ""
        raise refusal(int(refused.min()), f"and earlier too{other}. Keep one row per id.")
    matched = np.zeros(len(theirs) + 1, bool)

    def matches(piece: HostArray) -> HostArray:
        places = np.searchsorted(known, wanted := keys(piece)).clip(max=len(known) - 1)
        matched[found := np.where(known[places] == wanted, rows[places], -1)] = True
        return found

    order = source.reading.scratch.mapped(matches, ours)
    gone = len(theirs) - len(repeats) - int(matched[:-1].sum())
    if gone and not (is_lenient and matched[:-1].any()):
        raise refusal(
            int(matched.argmin()),
            f"which no row of {source.name} has (its first id is "
            f"'{spelt(ours[:1].tolist()[0])[:80]}'). Drop that row, or name the ids with --ids.",
        )
    source.reading.blemishes.update(
        +Counter({"labels given twice": len(repeats), "labels for rows that the log lacks": gone})
    )
    return order
