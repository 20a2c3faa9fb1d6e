"""Decides how each file of a set is read: its outputs, roles, axes, kind and classes.

Options, names and shapes decide, with one sample of rows. How well the outputs match the labels
never does: that would flatter a bad model. Where two readings remain, the file is refused.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import ANSWERS, OUTPUT_KINDS, UNLABELLED, UqError
from uq_cli.store import names
from uq_cli.store.files.file import File, Stored
from uq_cli.store.layout import roles
from uq_cli.store.layout.answers import Answers
from uq_cli.store.layout.arrays import find_arrays
from uq_cli.store.layout.axes import Clues, check_axes, describe, is_normalised, label_axes
from uq_cli.store.layout.columns import find_columns
from uq_cli.store.layout.record import ClassNames, Layout, Part, Reading
from uq_cli.text import as_number
from uq_cli.values import advice_for, are_nearly_unit, are_percentages, normalised_kind, varied_rows

_WHY = {
    "probs": "its rows sum to 1",
    "log_probs": "its rows' exponentials sum to 1",
    "logits": "its rows are not normalised",
}


def guess_layout(
    inputs: Sequence[tuple[File, str | None]], label_files: Sequence[File], reading: Reading
) -> tuple[list[Part], list[Part]]:
    """The parts of a set, from its files and their keys; and the parts of its labels, if apart."""
    parts: list[Part] = []
    indexes: dict[File, roles.Index] = {}
    for file, key in inputs:
        parts += [Part(file.name, file, found) for found in _arrays(file, key, reading, indexes)]
        if inputs[1:]:
            file.close()
            reading = replace(reading, kind=reading.kind or parts[0].layout.kind or "logits")
    if parts[1:]:
        parts = list(_told_apart(parts))
    labels = [part for file in label_files for part in roles.find_label_parts(file, parts, reading)]
    if (labels or "labels" in parts[0].layout.roles) and not reading.multilabel:
        reading = replace(reading, multilabel=_is_multilabel(parts, labels, reading))
    is_sharded, done = reading.options.join == "samples", list[Part]()
    # Labels that are joined on ids may be fewer than the samples.
    are_joined = labels and "ids" in labels[0].layout.roles and "ids" in parts[0].layout.roles
    labels_show_samples = len(labels) == (len(parts) if is_sharded else 1) and not are_joined
    for part in one_at_a_time(parts):
        # Only one member may have the labels or the mask that show an axis of tokens.
        first = done[0].layout if done and (is_sharded or "t" in done[0].layout.axes) else None
        done.append(_completed(part, labels[0] if labels_show_samples else None, first, reading))
    return done, labels


def one_at_a_time(parts: Sequence[Part]) -> Iterator[Part]:
    """Each file is closed after its turn, since shards may outnumber file handles."""
    for number, part in enumerate(parts, 1):
        yield part
        if parts[1:] and (number == len(parts) or parts[number].file is not part.file):
            part.file.close()


def _arrays(
    file: File, key: str | None, reading: Reading, indexes: dict[File, roles.Index]
) -> list[Layout]:
    """The outputs and the roles: one layout for each member or shard that `key` picks."""
    options = reading.options
    asked = options.ids, options.prediction, options.confidence, options.correct
    names_more = any(asked) or options.uncertainty or (reading.labels_key and reading.has_labels)
    if key in OUTPUT_KINDS and [*file.arrays, *file.attrs] == [key] and not names_more:
        return [Layout((key,), key, why={"outputs": "--key"}, near=key, is_chosen=True)]
    index = indexes[file] = indexes.get(file) or roles.Index(file)
    group = (key or "").strip("/")
    is_group = group in index.groups and group not in index.keys
    is_named = bool(key) and not is_group
    given = Layout(near=f"{group}/" if is_group else "")
    given = given if is_named else roles.with_given_roles(index, given, reading)
    may_be_answers = options.kind == ANSWERS or not (is_named or options.kind)
    try:
        if file.is_table:
            found = [find_columns(index, key, options.kind, roles.taken_keys(given))]
        else:
            found = find_arrays(index, key, options.kind, roles.taken_keys(given))
    except roles.NoOutputsError as error:
        if not may_be_answers:
            raise
        answers = Answers(index, given, reading).settle(error)
        return [roles.with_usual_roles(index, answers, reading)]
    is_clear = found[0].kind and file.numbers(found[0].outputs).shape[1:] not in ((), (1,))
    if may_be_answers and not found[1:] and (options.kind == ANSWERS or not is_clear):
        found = [Answers(index, replace(given, near=found[0].near), reading).settle(found[0])]
    else:
        why = {"outputs": "--key"} if is_named else {}
        found = [roles.with_given_roles(index, replace(each, why=why), reading) for each in found]
    return [roles.with_usual_roles(index, layout, reading) for layout in found]


def _told_apart(parts: Sequence[Part]) -> Iterator[Part]:
    """With the key added to a name that would otherwise come twice."""
    keys = Counter(name for name, _ in {(part.name, part.layout.outputs) for part in parts})
    for part in parts:
        is_shared = keys[part.name] > 1 and part.layout.outputs
        yield part._replace(name=f"{part.name}:{outputs_key(part.layout)}") if is_shared else part


def outputs_key(layout: Layout) -> str:
    """The outputs' key, or a short list of their columns. For answers, the first of theirs."""
    answers = [key for role, key in layout.roles.items() if role not in ("ids", "labels")]
    keys = layout.outputs or answers[:1]
    return ",".join(keys if len(keys) <= 6 else [*keys[:2], "...", keys[-1]])


def _is_multilabel(parts: Sequence[Part], labels: Sequence[Part], reading: Reading) -> bool:
    """Whether the labels have a 0 or 1 for each output, and some sample has several ones."""
    if reading.id_header or not parts[0].layout.outputs:
        return False
    shape, axes = parts[0].file.numbers(parts[0].layout.outputs).shape, reading.options.axes or ""
    if len(axes) == len(shape):
        shape = tuple(shape[axes.lower().index(a)] for a in "nk" if a in axes.lower())
    elif len(shape) == 3 and shape[0] == shape[1]:
        return False  # They could as well be the labels of tokens.
    several, ignored = False, as_number(str(reading.options.ignore_label)) or 0
    labelled = labels or [part for part in parts if "labels" in part.layout.roles]
    for _, file, layout in one_at_a_time(labelled):
        stored = roles.labels_array(file, layout)
        if len(stored.shape) != 2 or stored.shape[1:] != shape[1:][-1:]:
            return False
        has_other_length = layout is parts[0].layout and len(stored) != shape[-2]
        if stored.dtype.kind not in "biuf" or has_other_length:
            return False
        for piece in file.read(layout.roles["labels"], stored):
            if not (np.isin(piece, (0, 1, ignored, *UNLABELLED)) | np.isnan(piece)).all():
                return False
            several = several or bool(((piece == 1).sum(axis=1) > 1).any())
    return several


def _completed(part: Part, labels: Part | None, first: Layout | None, reading: Reading) -> Part:
    """With the axes, the kind and the classes. `first` is a layout whose axes it shares."""
    name, file, layout = part
    options, saved = reading.options, saved_names(file, layout)
    shift = file.attrs.get("shift"), file.attrs.get("strength")
    if isinstance(shift[0], str) and isinstance(shift[1], Integral):
        layout = replace(layout, shift=(shift[0], int(shift[1])))
    if layout.kind == ANSWERS:
        why = {**layout.why, "kind": "it has no outputs", "axes": "its columns"}
        classes = ClassNames(list(options.class_names or ()) or saved)
        return Part(name, file, replace(layout, why=why, classes=classes))
    stored = file.numbers(layout.outputs)
    if stored.dtype.kind == "b":
        raise UqError(f"{name}: '{outputs_key(layout)}' holds bool values. Save real numbers.")
    file.check_whole(layout.outputs[0], stored, outputs=True)
    file.check_cells(stored, () if reading.is_tolerant else ("word", "null", "nan"))
    kind = options.kind or layout.kind
    why = {**layout.why, "kind": "--kind" if options.kind else "its name"}
    marked = file.setting("multilabel", layout.near)
    is_multilabel = reading.multilabel or (marked is not None and bool(marked.any()))
    letters = file.setting("axes", layout.near)
    if axes := options.axes or (letters is not None and "".join(map(str, letters.ravel()))):
        axes = check_axes(name, axes, stored.shape, kind or "logits")
        why["axes"] = "--axes" if options.axes else "the file"
    elif first and len(first.axes) == len(stored.shape):
        axes = first.axes
        why["axes"] = "the first shard" if options.join == "samples" else "the first member"
    else:
        count = len(options.class_names or layout.classes.names or saved or ())
        clues = _clues(Part(name, file, layout), stored, labels, count, reading)
        is_multilabel |= (is_stacked := clues.is_stacked(is_multilabel))
        axes, why["axes"] = "lnk" if is_stacked else clues.axes(kind or "logits"), "its shape"
        if axes not in ("n", "nk", "mnk", "gnk"):
            note = f"read its shape as {describe(axes, stored.shape)} (--axes changes that)"
            layout = replace(layout, notes=(*layout.notes, note))
    if is_multilabel and not (axes == "lnk" and is_normalised(file, stored, 2)):
        axes = label_axes(name, axes, kind or "logits")
    if not kind and 0 not in stored.shape:
        kind, why["kind"] = _guess_kind(part, stored, axes)
    classes, order = layout.classes, None
    if saved or options.class_names or classes.positive or classes.names:
        is_single = not is_multilabel and ("k" not in axes or stored.shape[axes.index("k")] == 1)
        classes, order = _classes(classes, saved, is_single, reading)
    found = replace(layout, kind=kind or "logits", axes=axes, why=why, classes=classes, order=order)
    return Part(name, file, replace(found, is_multilabel=True) if is_multilabel else found)


def saved_names(file: File, layout: Layout) -> list[str] | None:
    """The class names in the file. A table's column of labels may have its own."""
    near = layout.roles.get("labels", "") if file.is_table else layout.near
    found = file.setting("class_names", near)
    return None if found is None else list(map(str, found.ravel().tolist()))


def _clues(part: Part, stored: Stored, apart: Part | None, classes: int, reading: Reading) -> Clues:
    name, file, layout = part
    has_classes = "labels" in layout.roles and roles.labels_are_classes(layout, reading)
    holder = apart or (part if has_classes else None)
    labels = roles.labels_array(holder.file, holder.layout) if holder else None
    ids, mask = (
        file.array(layout.roles[r]) if r in layout.roles else None for r in ("ids", "mask")
    )
    # With labels or ids, an attention mask may be that of a classifier of whole sequences.
    is_of_tokens = "mask" in layout.roles and names.is_token_mask(layout.roles["mask"])
    if mask is not None and is_of_tokens and (ids is not None or mask.shape != stored.shape[:2]):
        mask = None
    return Clues(name, file, stored, reading, classes, labels, ids, mask)


def _guess_kind(part: Part, stored: Stored, axes: str) -> tuple[str, str]:
    """The kind, and why. Evidence looks like logits, and so is never the answer."""
    key = outputs_key(part.layout)
    what, values = f"{part.name}: '{key}'", part.file.peek(stored, axes.index("n"))
    if "k" not in axes or stored.shape[axes.index("k")] == 1:
        return _binary_kind(what, key, values[~np.isnan(values)])
    values = np.moveaxis(values, axes.index("k"), -1)
    if kind := normalised_kind(values):
        return kind, _WHY[kind]
    for axis, letter in enumerate(axes):
        if letter != "k" and is_normalised(part.file, stored, axis):
            swapped = axes.translate({ord(letter): "k", ord("k"): letter})
            raise UqError(
                f"{what} of shape {stored.shape} is normalised along axis {axis}, but is read as "
                f"{axes}. Give --axes {swapped}."
            )
    if (rows := varied_rows(values)).size and rows.min() >= 0:
        if rows.max() <= 1:
            sums = rows.sum(axis=-1)
            raise UqError(
                f"{what} lies between 0 and 1, but its rows do not sum to 1 (one sums to "
                f"{sums[np.abs(sums - 1).argmax()]:g}). {advice_for(rows)}"
            )
        if are_percentages(rows):
            raise UqError(f"{what} has rows that sum to 100. {advice_for(rows)}")
        raise UqError(
            f"{what} could be logits or a Dirichlet's, since none of the values tried is negative. "
            "Give --kind logits, --kind evidence or --kind alpha."
        )
    return "logits", _WHY["logits"]


def _binary_kind(what: str, key: str, values: HostArray) -> tuple[str, str]:
    """The kind of one value per sample, and why."""
    low, high = (float(values.min()), float(values.max())) if values.size else (-np.inf, np.inf)
    if values.size and (values == np.floor(values)).all():
        kind = "probs" if low >= 0 and high <= 1 else "logits"
        raise UqError(
            f"{what} has one whole number per sample, like labels. Give labels with --labels FILE. "
            f"If these are a binary model's outputs, give --kind {kind}."
        )
    if values.size and are_nearly_unit(values):
        return "probs", "it lies between 0 and 1"
    if high <= 0 or low >= 0:
        advice = "give --kind logits or --kind log_probs" if high <= 0 else "give --kind logits"
        if 0 < high <= 100:
            advice = "divide percentages by 100, or for logits give --kind logits"
        raise UqError(
            f"{what} has one value per sample, from {low:g} to {high:g}, all of one sign. If they "
            f"are a binary model's, {advice}. If they are scores, give "
            f"--confidence {key} where higher is surer, or else --uncertainty {key}."
        )
    return "logits", "it has both signs"


def _classes(
    found: ClassNames, saved: list[str] | None, is_single: bool, reading: Reading
) -> tuple[ClassNames, list[int] | None]:
    """The classes, and which of the file's each one is. `found` is what column names say."""
    option, order = reading.options.class_names, None
    listed = list(option or saved or ())
    if is_single:  # The column is for class 1, unless its name or the predictions say class 0.
        expected, classes = list(reading.classes), listed or found.names
        is_expected = names.finder(expected)(found.positive or "") is not None
        if not classes and len(expected) == 2 and is_expected:
            classes = expected
        place = names.finder(classes or ())(found.positive or "")
        order = [1, 0] if (found.positive == "0" if place is None else place == 0) else None
        return replace(found, names=classes, are_stated=found.are_stated or bool(option)), order
    if not listed:
        return found, None
    # Where the column names are the same names, they say which column is which.
    order = names.order_of((found.names, *found.spellings), listed)
    if option or order:
        first = 0 if option and order else found.first_number
        found = ClassNames(listed, first_number=first, are_stated=bool(option or order))
    elif not found.names:
        found = replace(found, names=listed)
    return found, None if order == sorted(order or ()) else order
