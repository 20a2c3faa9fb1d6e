"""Opens a set of outputs in five steps: open, guess the layout, load, join and check."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import numpy as np

from uq_cli import budget
from uq_cli.backend import HostArray, to_host, widened
from uq_cli.spec import SAVED, Doubts, UqError, collecting
from uq_cli.store.checks.outputs import check_sample
from uq_cli.store.checks.sample import ROWS_TRIED, Sample
from uq_cli.store.files.file import EmptyError, File, spans_to_peek
from uq_cli.store.files.opening import Opener
from uq_cli.store.layout.guess import guess_layout, one_at_a_time
from uq_cli.store.layout.record import Part, Reading
from uq_cli.store.source.answers import with_answers
from uq_cli.store.source.concat import concat
from uq_cli.store.source.deciding import with_costs
from uq_cli.store.source.invalid import check_gaps, without_invalid_rows
from uq_cli.store.source.join import with_label_files
from uq_cli.store.source.labels import with_labels, with_ood_rows, with_unlabelled
from uq_cli.store.source.load import load
from uq_cli.store.source.predictions import with_saved_predictions
from uq_cli.store.source.source import Reopen, Source, shown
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

_VALUES_TRIED = 1 << 21
_VALUES_TRIED_IN_MEMORY = 1 << 16  # A caller may be in a loop over batches.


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
    if how.purpose != "rows" and source.ids is not None and not how.is_growing:
        source = without_repeats(source)
    if how.decides_like or how.options.costs or how.options.threshold:
        source = with_costs(source)
    if opener.verify:  # Otherwise another process has opened the same files, and checked them.
        check_sample(partial(sample_of, source))
        if key := parts[0].layout.roles.get("prediction"):
            source = with_saved_predictions(source, key)
    note = f"skipped {count(len(skipped), 'empty shard')}" if skipped else None
    return replace(source, notes=(*source.notes, note)) if note else source


def _open_file(
    opener: Opener, how: Reading, opened: dict[Path, File], file: Path | File, close: bool
) -> File:
    def read_log(records: "Records") -> File | None:
        from uq_cli.store.logs.opening import open_log

        # A log of replies has classes only if it is told their names.
        options = replace(how.options, class_names=how.options.class_names or how.classes)
        return open_log(records, how.scratch, options)

    if isinstance(file, File):
        return file
    if file not in opened:
        opened[file] = opener.open_file(file, read_log, how.blemishes if how.is_growing else None)
    if close:  # Shards may outnumber file handles.
        opened[file].close()
    return opened[file]


def _joined(sources: list[Source], label_parts: Sequence[Part]) -> Source:
    """One source, with its labels as classes, in the order that is expected of it."""
    how, names = (
        sources[0].reading,
        next((s.classes.names for s in sources if s.classes.names), None),
    )
    if label_parts:
        sources[0] = with_label_files(sources[0], label_parts)
    for number, source in enumerate(sources):
        source = with_ood_rows(source) if how.options.ood_where else source
        saved = source.coded.get("labels") or source.coded.get("correct")
        if source.header.is_answers:
            source = with_answers(source)
        elif source.coded:
            # Labels that are names may use those of another member, another set or a policy.
            known = list(names or how.classes or ())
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


def sample_of(source: Source, group: int = 0, most: int = ROWS_TRIED) -> Sample:
    """Some rows of one group, without padding or failed rows, for the checks."""
    header, width, (_, file, layout) = source.header, source.header.rows_per_sample, source.parts[0]
    in_memory = file.format == "memory"
    limit = min(
        _VALUES_TRIED_IN_MEMORY if in_memory else _VALUES_TRIED,
        budget.values_per_check(source.memory),
    )
    per_row = header.members * (1 if header.is_answers else header.classes)
    rows = min(most, 1 + limit // per_row)
    is_small = header.rows * per_row <= limit and most == ROWS_TRIED
    # Rows are often sorted by class, so take them from all over, unless chunks make that slow.
    places = 1 if in_memory or source.stride > 1 else 8
    spans = spans_to_peek(header.samples, header.samples if is_small else -(-rows // width), places)

    def is_real(start: int, stop: int) -> HostArray:
        mask, failed = source.mask, source.failed
        real = np.ones(stop - start, bool) if mask is None else mask[start:stop]
        return real if failed is None else real & ~failed[start:stop]

    kept = np.concatenate([is_real(s.start * width, s.stop * width) for s in spans]).nonzero()[0]
    kept = kept[np.arange(rows) * len(kept) // rows] if len(kept) > rows else kept

    def tried(found: list[HostArray]) -> HostArray:
        values = np.concatenate(found) if found[1:] else found[0]
        return values if len(kept) == len(values) else values[kept]

    def column(name: str) -> HostArray | None:
        held = source.columns.get(name)
        return (
            None if held is None else tried([held[s.start * width : s.stop * width] for s in spans])
        )

    def read(start: int, stop: int, group: int = 0) -> HostArray:
        if header.is_answers:
            scores = [score[group, start:stop] for score in source.saved_scores.values()]
            return np.array(scores).reshape(-1, 1, stop - start).T
        return np.asarray(widened(to_host(source.read(group, start, stop, True))))

    def metadata(key: str) -> HostArray | None:
        with suppress(UqError):  # Only a column that is used must be readable.
            stored = source.metadata(key)
            return tried([stored[span] for span in spans])
        return None

    def unused() -> Iterator[tuple[str, HostArray]]:
        for key in [] if header.inner else source.unused(file):
            if (values := metadata(key)) is not None:
                yield shown(key), values

    coded = source.coded.get("labels")
    is_from_training = all(map(file.find, ("uq_format", "settings")))
    is_ours = file.is_from_tool or is_from_training
    ours, sound = source.labels, source.reading.sound_labels
    is_sound = ours is not None and sound is not None and np.array_equal(ours, sound)
    is_plain = not (header.is_answers or header.inner or header.groups > 1)
    has_predictions = is_plain and header.classes > 2 and "prediction" in layout.roles
    return Sample(
        source.name,
        header,
        tried([read(span.start, span.stop, group) for span in spans]),
        source.members_by_file,
        column("labels"),
        column("prediction"),
        metadata(layout.roles["prediction"]) if has_predictions else None,
        column("confidence"),
        column(f"{SAVED}{header.default_score}"),
        source.ids,
        source.class_names,
        layout,
        is_binary=source.is_binary,
        is_table=layout.is_columns or header.is_answers,
        is_from_tool=file.is_from_tool,
        is_aligned=is_from_training or "posterior" in file.attrs,
        is_from_python=in_memory and (coded is None or coded.file.format == "memory"),
        labels_are_trusted=is_sound or bool(coded and coded.file is file and is_ours),
        labels_key=shown(coded.key) if coded else "labels",
        label_texts=coded.texts if coded else (),
        reading=source.reading,
        read=read,
        is_real=is_real,
        unused=unused,
    )
