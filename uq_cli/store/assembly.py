"""From opened files to one source: their outputs are members, or shards."""

import dataclasses
from collections.abc import Iterable, Sequence

from uq_cli.spec import UqError
from uq_cli.store import budget
from uq_cli.store.formats.container import Container
from uq_cli.store.layout.columns import Side, Space, find_ids, find_labels, read_ids
from uq_cli.store.layout.keys import Found, find_outputs
from uq_cli.store.layout.labels import read_labels
from uq_cli.store.part import Part
from uq_cli.store.reading import Reading
from uq_cli.store.scratch import Scratch
from uq_cli.store.source import Source


def assemble(
    files: Iterable[tuple[Container, str | None]],
    label_files: Iterable[Container],
    reading: Reading,
    scratch: Scratch,
) -> Source:
    """Each file comes with the key that the user gave for it, if any."""
    sharded = reading.join == "samples"
    outputs: list[Found] = []
    for container, key in files:
        outputs += find_outputs(container, key, reading)
        if sharded:
            container.close()
    given: list[Side] = []
    for container in label_files:
        given += filter(None, [find_labels(container, reading.labels_key, None)])
        container.close()
    if given[1:] and not sharded:
        raise UqError(f"{given[1].container.name}: --labels matches several files. Give it one.")
    outputs = _told_apart(outputs)

    space = Space(
        budget.for_read_ahead(reading.memory) // (1 if sharded else len(outputs)), scratch
    )
    own = dataclasses.replace(reading, skip_labels=reading.skip_labels or bool(given))
    hint = given[0] if given and (not sharded or len(given) == len(outputs)) else None
    parts: list[Part] = []
    for found in outputs:
        parts.append(Part(found, own, space, hint, parts[0] if sharded and parts else None))
        if sharded:
            parts[-1].release()
    source = Source(parts, reading, scratch)
    if given:
        _add_labels(source, given, reading, space)
    source.finish(look=not reading.checked)
    return source


def _told_apart(outputs: list[Found]) -> list[Found]:
    """Adds the key to a name that would otherwise come twice."""
    keys: dict[str, set[str]] = {}
    for found in outputs:
        keys.setdefault(found.name, set()).add(found.key)
    return [
        found._replace(name=f"{found.name}:{found.key}") if len(keys[found.name]) > 1 else found
        for found in outputs
    ]


def _add_labels(source: Source, given: Sequence[Side], reading: Reading, space: Space) -> None:
    read = read_labels(given, source.header, source.class_names, reading, space)
    source.labels, source.class_names = read
    source.labels_from = given[0]
    ids = None if given[1:] or source.ids is None else find_ids(given[0].container, None)
    if (
        ids
        and source.ids
        and (found := source.ids.difference(read_ids(ids, len(source.ids), space)))
    ):
        row, ours, theirs = found
        raise UqError(
            f"{source.name} and {ids.container.name} differ in their ids in row {row} ({ours} "
            f"and {theirs}). Labels are paired with outputs by row, so sort both alike."
        )
