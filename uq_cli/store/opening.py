"""Opens a set of outputs in five steps: open, guess the layout, load, join and check."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import numpy as np

from uq_cli import budget
from uq_cli.spec import Doubts, collecting
from uq_cli.store.checks.outputs import check
from uq_cli.store.files.file import EmptyError, File
from uq_cli.store.files.opening import Opener
from uq_cli.store.layout.guess import guess_layout, one_at_a_time
from uq_cli.store.layout.record import Part, Reading
from uq_cli.store.source.answers import with_answers
from uq_cli.store.source.concat import concat
from uq_cli.store.source.deciding import with_costs
from uq_cli.store.source.invalid import check_gaps, without_invalid_rows
from uq_cli.store.source.join import with_label_files
from uq_cli.store.source.labels import (
    with_labels,
    with_missing_as_empty,
    with_ood_rows,
    with_unlabelled,
)
from uq_cli.store.source.load import load
from uq_cli.store.source.predictions import check_groups_decide_alike, with_saved_predictions
from uq_cli.store.source.source import Reopen, Source
from uq_cli.store.source.stack import stack
from uq_cli.store.source.views import reordered, without_repeats
from uq_cli.store.source.votes import only_labelled
from uq_cli.text import count

if TYPE_CHECKING:
    from uq_cli.store.files.records import Records

# A file, or arrays in memory, and the key that the user gave for it.
Input: TypeAlias = tuple[Path | File, str | None]
Item = TypeVar("Item")
Value = TypeVar("Value")


def open_source(
    inputs: Sequence[Input], label_files: Sequence[Path | File], how: Reading, opener: Opener
) -> Source:
    is_sharded = how.options.join == "samples"
    skipped: list[EmptyError] = []

    def each(function: Callable[[Item], Value], items: Iterable[Item]) -> list[Value]:
        """A shard may be empty, as long as not all are."""
        found = []
        for item in items:
            try:
                found.append(function(item))
            except EmptyError as error:
                skipped.append(error)
        if skipped and not (is_sharded and found):
            raise skipped[0]
        return found

    open_file = partial(_open_file, opener, how, {})
    files = each(lambda pair: (open_file(pair[0], is_sharded), pair[1]), inputs)
    try:
        labels = each(lambda file: open_file(file, True), label_files) if label_files else []
    except EmptyError:
        if not how.is_growing:
            raise
        how.blemishes["files of labels with no rows"] += len(label_files)
        labels, skipped[:] = [], []
    parts, label_parts = guess_layout(files, labels, how)
    room = budget.for_read_ahead(how.options.memory) // (1 if is_sharded else len(parts))
    sources = each(lambda part: load(part, how, room), one_at_a_time(parts))
    source = _joined([concat(sources)] if is_sharded and sources[1:] else sources, label_parts)
    if how.purpose != "rows" and not how.is_growing and source.units is not None:
        source = without_repeats(source, source.units)
    if how.decides_like or how.options.costs or how.options.threshold:
        source = with_costs(source)
    if opener.verify:  # Otherwise another process has opened the same files, and checked them.
        check(source)
        if key := parts[0].layout.roles.get("prediction"):
            source = with_saved_predictions(source, key)
        if source.header.groups > 1 and not is_sharded:
            check_groups_decide_alike(sources, source.header.costs)
    note = f"skipped {count(len(skipped), 'empty shard')}" if skipped else None
    return replace(source, notes=(*source.notes, note)) if note else source


def _open_file(
    opener: Opener, how: Reading, opened: dict[Path, File], file: Path | File, close: bool
) -> File:
    def read_log(records: "Records") -> File | None:
        from uq_cli.store.logs.opening import open_log

        # A log of replies has classes only if it is told their names.
        options = replace(how.options, class_names=how.options.class_names or how.classes or None)
        return open_log(records, how.scratch, options, how.is_tolerant or how.is_secondary)

    if isinstance(file, File):
        return file
    if file not in opened:
        opened[file] = opener.open_file(file, read_log, how.blemishes if how.is_growing else None)
    if close:  # Shards may outnumber file handles.
        opened[file].close()
    return opened[file]


def _joined(sources: list[Source], label_parts: Sequence[Part]) -> Source:
    """One source, with its labels as classes, in the order that is expected of it."""
    how = sources[0].reading
    names = next((source.classes.names for source in sources if source.classes.names), None)
    if label_parts:
        for member in sources[1:]:  # Another member's ids serve to join the labels.
            if sources[0].ids is None and member.header.samples == sources[0].header.samples:
                sources[0] = replace(sources[0], ids=member.ids)
        sources[0] = with_label_files(sources[0], label_parts)
    for number, source in enumerate(sources):
        source = with_ood_rows(source) if how.options.ood_where else source
        source = with_missing_as_empty(source) if source.coded else source
        saved = source.coded.get("labels") or source.coded.get("correct")
        if source.header.is_answers:
            source = with_answers(source)
        elif source.coded:
            # Labels that are names may use those of another member, another set or a policy.
            known = list(names or how.classes)
            if not source.classes.names and len(known) == source.header.classes:
                classes = replace(source.classes, spellings=(*source.classes.spellings, known))
                source = replace(source, classes=classes)
            source = with_labels(source)
        source = with_unlabelled(source, saved) if saved and source.labels is not None else source
        if how.is_tolerant and not source.header.is_answers:
            source = without_invalid_rows(source)
        elif source.gap:
            check_gaps(source)
        names = names or source.classes.names
        for wanted in filter(None, (names if number else None, how.classes)):
            source = reordered(source, wanted)
        sources[number] = source
    is_plain = not (sources[1:] or how.options.members or how.options.join == "groups")
    source = sources[0] if is_plain else stack(sources)
    if (mask := source.mask) is not None and source.labels is not None:
        labels = how.scratch.mapped(lambda kept, y: np.where(kept, y, -1), mask, source.labels)
        source = replace(source, columns={**source.columns, "labels": labels})
    if (labels_now := source.labels) is not None and (votes := source.votes) is not None:
        votes = only_labelled(votes, labels_now, how.scratch)
        source = replace(source, columns={**source.columns, "votes": votes})
    if how.options.ood_where and source.is_ood is None and not how.is_secondary:
        raise source.parts[0].file.missing(how.options.ood_where[0], "Check --ood-where.")
    return source


def reopener(
    files: Sequence[tuple[Path, str | None]], labels: Sequence[Path | File], how: Reading
) -> Reopen:
    """A function that opens the same set in another process, whatever its current folder."""
    labels = [file.absolute() if isinstance(file, Path) else file for file in labels]
    return partial(_reopen, [(path.absolute(), key) for path, key in files], labels, how)


def _reopen(
    inputs: Sequence[Input], labels: Sequence[Path | File], how: Reading, resources: ExitStack
) -> Source:
    with collecting(Doubts(allow=how.options.allow)):
        return open_source(inputs, labels, how, Opener(resources, how.scratch, verify=False))
