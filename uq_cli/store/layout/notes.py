"""Says what was taken from a file where its names did not settle it."""

from collections.abc import Iterator

from uq_cli.spec import OWN
from uq_cli.store.formats.numpy_files import LONE
from uq_cli.store.layout import names
from uq_cli.store.layout.columns import Side
from uq_cli.store.part import Part
from uq_cli.store.source import Source
from uq_cli.text import listed


def taken(source: Source) -> Iterator[str]:
    """Notes on the first file. The others must agree with it."""
    part = source.parts[0]
    found, kind = part.found, source.header.kind
    what = "its array" if found.key == LONE else f"'{found.key}'"
    what = f"columns {what}" if (found.columns or [])[1:] else what
    if part.is_guessed:
        yield f"{part.name}: took {what} as {kind}, since {part.kind_from} (--kind changes that)"
    elif not found.chosen and found.key != LONE:
        yield f"{part.name}: took {what} as {kind} (--key and --kind change that)"
    if part.is_binary:
        yield f"{part.name}: took its one value a sample as class 1 of a binary model"
    if (labels := part.labels_from) and labels.key.rpartition("/")[2] not in ("labels", "label"):
        yield f"{part.name}: took '{labels.key}' as the labels (--labels changes that)"
    left = [name for name in unused(part, source.labels_from) if not names.is_side(name)]
    if left and not found.chosen:
        hint = " (--labels KEY takes one as the labels)" * (source.labels is None)
        yield f"{part.name}: left out {listed(left, 6)}{hint}"


def unused(part: Part, labels: Side | None) -> list[str]:
    """The arrays or columns of a file that play no part."""
    found = part.found
    sides = [side for side in (labels, part.ids_from) if side and side.container is found.container]
    used = {*(found.columns or [found.key]), *(side.key for side in sides)}
    known = [*names.SETTINGS, *names.MASKS * (part.mask is not None)]
    known += ["q", "tau"] * (part.header.kind == "mixture")
    return [
        name
        for name in found.container.names()
        if name not in used and name.rpartition("/")[2] not in known and OWN not in name
    ]
