"""Rows whose outputs cannot be scored as they are: with empty cells, or with invalid values."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from uq_cli.backend import Array, HostArray, to_host, widened
from uq_cli.spec import refuse
from uq_cli.store.files.file import PIECE
from uq_cli.store.source.source import Block, Source
from uq_cli.values import valid_rows


def _blocks(source: Source, group: int) -> Iterator[Block]:
    header = source.header
    step = 1 + 4 * PIECE * header.samples * header.groups // header.size
    return (source.block(group, start, start + step) for start in range(0, header.samples, step))


def _has_hole(source: Source, block: Block) -> HostArray:
    """Per row: whether a logit is missing that cannot be a choice which the row lacks."""
    if not source.gap or source.header.kind != "logits":  # Probabilities show it by their sums.
        return np.zeros(len(block.values), bool)
    missing = (block.values == -np.inf).any(axis=1)
    found = (missing[:, :-1] & ~missing[:, 1:]).any(axis=1)
    if source.labels is not None:
        labels = source.labels[block.rows]
        found |= (labels >= 0) & missing[np.arange(len(labels)), np.maximum(labels, 0)]
    return np.asarray(found)


def check_gaps(source: Source) -> None:
    for block in _blocks(source, 0):
        if (holes := _has_hole(source, block)).any():
            file, place = source.locate(0, block.rows.start + int(holes.argmax()), 0)
            return refuse(
                "empty-cells",
                f"{file}: {place} lacks the logit of its label, or of a class before others that "
                "it has. pandas writes NaN as an empty cell: fill it in, or drop that row. An "
                "empty cell would rule its class out.",
            )


def without_invalid_rows(source: Source) -> Source:
    """With such rows marked as failed. If most are invalid, the reading is at fault instead."""
    header, scratch, read_saved = source.header, source.reading.scratch, source.read

    def invalid(block: Block) -> HostArray:
        return ~valid_rows(header.kind, widened(block.values)).all(axis=1) | _has_hole(
            source, block
        )

    groups = [scratch.column(map(invalid, _blocks(source, g))) for g in range(header.groups)]
    marks = scratch.mapped(lambda *each: np.any(each, axis=0), *groups)
    if not 0 < (found := int(np.count_nonzero(marks))) <= header.rows / 2:
        if found and source.gap:
            check_gaps(source)
        return source

    def read(group: int, start: int, stop: int, resident: bool) -> Array:
        here = marks[start * header.rows_per_sample : stop * header.rows_per_sample, None, None]
        values = to_host(read_saved(group, start, stop, False))
        return np.where(here, header.traits.uniform(header.classes), values)

    source.reading.blemishes["rows with invalid outputs"] += found
    failed = marks if source.failed is None else scratch.mapped(np.logical_or, marks, source.failed)
    return replace(source, read=read, columns={**source.columns, "failed": failed})
