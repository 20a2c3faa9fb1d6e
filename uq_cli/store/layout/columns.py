"""What is saved beside the outputs, one value a sample: how it is found, checked and kept."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import OWN, Header, UqError
from uq_cli.store.bands import Bands
from uq_cli.store.column import Column, OwnScore
from uq_cli.store.formats.container import Container, Stored, decoded, folders
from uq_cli.store.formats.table import TextTable
from uq_cli.store.layout import names
from uq_cli.store.layout.keys import Found
from uq_cli.store.layout.kinds import KIND_WORD
from uq_cli.store.scratch import Scratch
from uq_cli.store.verify.checks import check_rows
from uq_cli.text import listed


class Space(NamedTuple):
    """Where reading may put things: `room` bytes for each array's band, and the scratch."""

    room: int
    scratch: Scratch


class Side(NamedTuple):
    container: Container
    key: str
    stored: Stored

    def __str__(self) -> str:
        return f"{self.container.name}: '{self.key}'"

    @property
    def shape(self) -> tuple[int, ...]:
        """MATLAB's row vector counts as a column."""
        shape = self.stored.shape
        return shape[::-1] if len(shape) == 2 and shape[0] == 1 else shape

    def pieces(self, space: Space, lead: str = "n", group: int = 0) -> Iterator[HostArray]:
        """`lead` names its first axes."""
        self.container.check_whole(self.key, self.stored)
        axes = lead.ljust(len(self.stored.shape), "_")
        with self.container.reading():
            yield from Bands(self.stored, axes, space.room, space.scratch).pieces(group)

    def rows(self, shape: tuple[int, ...], space: Space) -> Iterator[HostArray]:
        """Flat pieces, if it has one value for each place in `shape`."""
        turned = len(shape) == 1 and self.stored.shape == (1, *shape)
        check_rows(self.container.name, self.key, shape if turned else self.stored.shape, shape)
        return (piece.ravel() for piece in self.pieces(space, "_n" if turned else "n"))

    def head(self, rows: int) -> HostArray:
        with self.container.reading():
            return decoded(self.stored[:rows])


def side(container: Container, key: str, beside: str = "") -> Side | None:
    found = container.find(key, beside)
    return None if found is None else Side(container, *found)


def _spelt(
    container: Container, words: Sequence[str], beside: str = "", taken: Sequence[str] = ()
) -> Side | None:
    """The array nearest to `beside` that has one of these names, of which the first is best."""
    held = {names.spelt(name): name for name in container.names() if name not in taken}
    if isinstance(container, TextTable):  # A class may be called y, id or mask.
        held = {word: name for word, name in held.items() if name not in container.fractional}
    base = names.spelt(beside).rpartition("/")[2]
    # val_logits goes with val_labels.
    kind = KIND_WORD.search(base)
    paired = [base.replace(kind[0], word, 1) for word in words] if kind and kind[0] != base else []
    for folder in folders(names.spelt(beside)):
        for spellings in (paired[:1], paired, words[:1], words):
            paths = [f"{folder}/{word}" if folder else word for word in spellings]
            keys = [held[path] for path in paths if path in held]
            if keys[1:] and words[0] == "labels":
                raise UqError(
                    f"{container.name}: each of {listed(keys)} could be the labels. "
                    "Choose one with --labels KEY."
                )
            if keys:
                return side(container, keys[0])
    return None if isinstance(container, TextTable) else side(container, words[0], beside)


def find_labels(container: Container, key: str | None, outputs: Found | None) -> Side | None:
    """Beside `outputs`, or else in a file of their own."""
    beside = outputs.key if outputs and not outputs.columns else ""
    words = names.TABLE_LABELS if isinstance(container, TextTable) else names.LABELS
    taken = (outputs.columns or [outputs.key]) if outputs else []
    found = side(container, key, beside) if key else _spelt(container, words, beside, taken)
    if found or (outputs and not key):
        return found
    free = [name for name in container.names() if not names.is_side(name)]
    if not key and len(free) == 1:
        return side(container, free[0])
    if not key and isinstance(container, TextTable) and free and not container.fractional:
        # One-hot, or all on one line.
        return Side(container, "labels", container.columns(free))
    which = "file, array or column" if outputs else "array"
    raise UqError(
        f"{container.name}: no {which} is named '{key or 'labels'}'; {container.contents()}. "
        "Name the labels with --labels KEY, FILE or FILE:KEY."
    )


def find_ids(container: Container, outputs: Found | None) -> Side | None:
    if not isinstance(container, TextTable):
        return _spelt(container, ("ids",), outputs.key if outputs else "")
    # An index that pandas or R wrote has no title. It is an id unless it only numbers the rows.
    index = [""] if "" in container.names() and "" not in container.numeric else []
    taken = outputs.columns or () if outputs else ()
    return _spelt(container, (*names.TABLE_IDS, *index), taken=taken)


def read_ids(found: Side, samples: int, space: Space) -> Column:
    def native(ids: HostArray) -> HostArray:
        is_number = ids.dtype.kind in "iuf"
        return ids.astype(ids.dtype.newbyteorder("=") if is_number else str)

    with found.container.reading():
        return Column(space.scratch, map(native, found.rows((samples,), space)))


def read_mask(outputs: Found, header: Header, space: Space) -> Column | None:
    beside = "" if outputs.columns else outputs.key
    # A classifier of whole sequences may save its attention mask too.
    words = names.MASKS if header.inner else names.MASKS[:1]
    if not (found := _spelt(outputs.container, words, beside, outputs.columns or ())):
        return None
    _check_numbers(found)
    pieces = found.rows((header.samples, *header.inner_shape), space)
    return Column(space.scratch, (piece != 0 for piece in pieces))


def read_own_scores(outputs: Found, header: Header, space: Space) -> dict[str, OwnScore]:
    container = outputs.container
    for folder in folders("" if outputs.columns else outputs.key):
        prefix = f"{folder}/{OWN}".lstrip("/")
        keys = [key for key in container.names() if key.startswith(prefix)]
        if keys and not outputs.key.startswith(prefix):
            sides = {key.removeprefix(prefix): side(container, key) for key in keys}
            return {name: _own_score(s, header, space) for name, s in sides.items() if s}
    return {}


def _own_score(found: Side, header: Header, space: Space) -> OwnScore:
    def column(pieces: Iterator[HostArray]) -> Column:
        return Column(space.scratch, (piece.astype(np.float64).ravel() for piece in pieces))

    _check_numbers(found)
    shape = (header.samples, *header.inner_shape)
    if found.stored.shape == (header.groups, *shape):
        return OwnScore([column(found.pieces(space, "gn", g)) for g in range(header.groups)])
    return OwnScore([column(found.rows(shape, space))] * header.groups)


def _check_numbers(found: Side) -> None:
    if found.stored.dtype.kind not in "biuf":
        raise UqError(f"{found} does not hold numbers. Save one number a sample.")
