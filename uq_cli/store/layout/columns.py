"""Finds the labels, ids, mask and own scores that go with outputs, and reads the last three."""

from collections.abc import Iterator, Sequence

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import OWN, Header, UqError
from uq_cli.store.column import Column
from uq_cli.store.formats.container import Container, folders
from uq_cli.store.formats.table import TextTable
from uq_cli.store.layout import names
from uq_cli.store.layout.kinds import KIND_WORD
from uq_cli.store.reading import NamedArray, OutputArray, Reading
from uq_cli.text import listed


def _find_any(
    container: Container, words: Sequence[str], near: str = "", taken: Sequence[str] = ()
) -> NamedArray | None:
    """The array nearest to `near` that has one of these names. The first is preferred."""
    held = {names.snake_case(name): name for name in container.names() if name not in taken}
    if isinstance(container, TextTable):  # A class may be called y, id or mask.
        held = {word: name for word, name in held.items() if name not in container.fractional}
    base = names.snake_case(near).rpartition("/")[2]
    # val_logits goes with val_labels.
    kind = KIND_WORD.search(base)
    paired = [base.replace(kind[0], word, 1) for word in words] if kind and kind[0] != base else []
    for folder in folders(names.snake_case(near)):
        for spellings in (paired[:1], paired, words[:1], words):
            paths = [f"{folder}/{word}" if folder else word for word in spellings]
            keys = [held[path] for path in paths if path in held]
            if keys[1:] and words[0] == "labels":
                raise UqError(
                    f"{container.name}: each of {listed(keys)} could be the labels. "
                    "Choose one with --labels KEY."
                )
            if keys:
                return NamedArray.find(container, keys[0])
    return None if isinstance(container, TextTable) else NamedArray.find(container, words[0], near)


def find_labels(
    container: Container, key: str | None, outputs: OutputArray | None
) -> NamedArray | None:
    """In the file of `outputs`, or without them in a file of labels."""
    near = outputs.near if outputs else ""
    words = names.TABLE_LABELS if isinstance(container, TextTable) else names.LABELS
    taken = (outputs.columns or [outputs.key]) if outputs else []
    found = (
        NamedArray.find(container, key, near) if key else _find_any(container, words, near, taken)
    )
    if found or (outputs and not key):
        return found
    free = [name for name in container.names() if not names.has_other_role(name)]
    if not key and len(free) == 1:
        return NamedArray.find(container, free[0])
    if not key and isinstance(container, TextTable) and free and not container.fractional:
        # One-hot, or all on one line.
        return NamedArray(container, "labels", container.columns(free))
    which = "file, array or column" if outputs else "array"
    raise UqError(
        f"{container.name}: no {which} is named '{key or 'labels'}'; {container.contents()}. "
        "Name the labels with --labels KEY, FILE or FILE:KEY."
    )


def find_ids(container: Container, outputs: OutputArray | None) -> NamedArray | None:
    if not isinstance(container, TextTable):
        return _find_any(container, ("ids",), outputs.key if outputs else "")
    # An index that pandas or R wrote has no title. It is an id unless it only numbers the rows.
    index = [""] if "" in container.names() and "" not in container.numeric else []
    taken = outputs.columns or () if outputs else ()
    return _find_any(container, (*names.TABLE_IDS, *index), taken=taken)


def read_ids(found: NamedArray, samples: int, reading: Reading) -> Column:
    def native(ids: HostArray) -> HostArray:
        is_number = ids.dtype.kind in "iuf"
        return ids.astype(ids.dtype.newbyteorder("=") if is_number else str)

    with found.container.reading():
        return Column(reading.scratch, map(native, found.rows((samples,), reading)))


def read_columns(
    outputs: OutputArray, ids: NamedArray | None, header: Header, reading: Reading
) -> dict[str, Column]:
    """Every column but the labels, by name. A `Source` joins whatever columns this returns."""
    container, shape = outputs.container, (header.samples, *header.inner_shape)
    columns = {"ids": read_ids(ids, header.samples, reading)} if ids else {}
    # A classifier of whole sequences may save its attention mask too.
    words = names.MASKS if header.inner else names.MASKS[:1]
    if mask := _find_any(container, words, outputs.near, outputs.columns or ()):
        _check_numbers(mask)
        columns["mask"] = Column(reading.scratch, (p != 0 for p in mask.rows(shape, reading)))
    for folder in folders(outputs.near):
        prefix = f"{folder}/{OWN}".lstrip("/")
        keys = [key for key in container.names() if key.startswith(prefix)]
        if keys and not outputs.key.startswith(prefix):
            for score in filter(None, (NamedArray.find(container, key) for key in keys)):
                pieces = _own_score(score, shape, header.groups, reading)
                columns[OWN + score.key.removeprefix(prefix)] = Column(reading.scratch, pieces)
            break
    return columns


def _own_score(
    found: NamedArray, shape: tuple[int, ...], groups: int, reading: Reading
) -> Iterator[HostArray]:
    """One group after another. A score without a group axis serves every group."""
    _check_numbers(found)
    grouped = found.stored.shape == (groups, *shape)
    for group in range(groups):
        pieces = found.pieces(reading, "gn", group) if grouped else found.rows(shape, reading)
        yield from (piece.astype(np.float64).ravel() for piece in pieces)


def _check_numbers(found: NamedArray) -> None:
    if found.stored.dtype.kind not in "biuf":
        raise UqError(f"{found} does not hold numbers. Save one number per sample.")
