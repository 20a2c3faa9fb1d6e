"""Puts named classes in the order of --class-names, of another file, or of a policy."""

from collections.abc import Sequence

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import Header
from uq_cli.store.layout import titles
from uq_cli.store.layout.numbering import Classes, lookup, order_of
from uq_cli.store.reading import NamedArray, OutputArray, Reading


def aligned_classes(
    array: OutputArray, count: int, saved: list[str] | None, is_single: bool, reading: Reading
) -> tuple[Classes, list[int] | None]:
    """The classes, and which of the file's each one is, if not itself.

    `saved` are the file's class names. `is_single` is for one value per sample, of two classes.
    """
    said, option, expected = array.titles, reading.options.class_names, reading.expected.classes
    if is_single:
        return _two_classes(array, list(option or saved or ()), expected)
    spellings = [names for names in (said.names, *said.spellings) if names]
    names, order, positions = said.names or saved, None, None
    if model_order := option or saved:
        # Where the titles are the same names, they say which column is which.
        order = _first_order(spellings, model_order)
        if option or order:
            names, spellings = list(model_order), []
    places = None if order or (option and said.names) else said.places
    if expected and (positions := _first_order([names or [], *spellings], expected)):
        names, spellings = list(expected), [[each[k] for k in positions] for each in spellings]
        order = [order[k] for k in positions] if order else positions
        places = places and [places[k] for k in positions]
    elif expected and not names and len(expected) == count:
        spellings.append(list(expected))
    first_number = 0 if option and order else said.first_number
    classes = Classes(count, names, tuple(spellings), first_number, _moved(positions), places)
    return classes, _moved(order)


def _two_classes(
    array: OutputArray, given: list[str], expected: Sequence[str] | None
) -> tuple[Classes, list[int] | None]:
    """The column is for class 1, unless its title or the predictions name class 0."""
    positive, names = array.titles.positive, given or array.titles.names
    positions = order_of(names, expected) if names and expected else None
    if (
        not names
        and expected
        and len(expected) == 2
        and lookup(expected)(positive or "") is not None
    ):
        names = list(expected)
    place = lookup(names or ())(positive or "")
    is_first = positive == "0" if place is None else place == 0
    if names and _moved(positions):
        names, is_first = names[::-1], not is_first
    classes = Classes(2, names, positions=_moved(positions), positive=positive)
    return classes, [1, 0] if is_first else None


def _first_order(spellings: Sequence[Sequence[str]], wanted: Sequence[str]) -> list[int] | None:
    return next(filter(None, (order_of(names, wanted) for names in spellings)), None)


def _moved(order: list[int] | None) -> list[int] | None:
    return order if order and order != sorted(order) else None


def column_order(labels: NamedArray, classes: Classes, header: Header) -> HostArray | None:
    """For labels with a column per class or label: the order in which to take them."""
    order, positions = None, classes.positions
    if labels.columns and labels.columns[1:] and classes.names:
        said = titles.classes_of(labels.columns, labels.columns)
        order = _first_order([said.names or [], *said.spellings], classes.names)
    if header.is_multilabel:
        return np.array(order or positions) if order or positions else None
    # One-hot labels become positions, which count in the order of the outputs' own file.
    return np.array(order)[np.argsort(positions or range(len(order)))] if order else None
