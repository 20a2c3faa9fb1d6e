"""Reads one part of a set, as its layout says, into a `Source`."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from uq_cli import budget
from uq_cli.backend import Array, HostArray, is_tensor, namespace
from uq_cli.spec import ANSWERS, KINDS, METADATA, MIXTURE, SAVED, Header, UqError, warn
from uq_cli.store.files.buffers import SampleReader
from uq_cli.store.files.file import (
    PIECE,
    EmptyError,
    File,
    InMemory,
    Stored,
    index_of,
    per_row,
    reading,
)
from uq_cli.store.files.scratch import Appended
from uq_cli.store.layout.guess import outputs_key
from uq_cli.store.layout.record import Part, Reading
from uq_cli.store.layout.roles import classes_array, labels_are_classes, labels_array, named
from uq_cli.store.names import is_token_mask
from uq_cli.store.source.coded import per_place, read_coded, read_labels
from uq_cli.store.source.features import find_features, find_head
from uq_cli.store.source.labels import MOST_CLASSES
from uq_cli.store.source.source import Coded, Source
from uq_cli.text import count
from uq_cli.values import MASKED, MOST_CLIPPED, check_prior, two_classes

_MOST_MEMBERS = 1_000_000  # And as many groups.
_MOST_SAMPLE_BYTES = 64_000_000_000  # All its members, tokens or pixels, and classes, as stored.


def load(part: Part, how: Reading, room: int) -> Source:
    """`room` is the number of bytes that it may read ahead."""
    _, file, layout = part
    source = _answers(part, how) if layout.kind == ANSWERS else _outputs(part, how, room)
    if len(file.arrays) + len(file.attrs) == 1 and not (layout.roles or file.notes or layout.notes):
        return source

    def metadata(key: str) -> Stored | None:
        found = METADATA + key if METADATA + key in file.arrays else named(file, key, layout.near)
        return None if found is None else read_metadata(part, found, source.header.samples, how)

    letters = file.setting("set", layout.near)
    source = replace(
        source,
        ids=read_ids(part, source.header.samples, how),
        find_metadata=metadata,
        set_name=None if letters is None else "".join(map(str, letters.ravel())),
        notes=(*file.notes, *layout.notes, *source.notes),
    )
    return _with_columns(source, part, how)


def _answers(part: Part, how: Reading) -> Source:
    """Their classes are counted later, from the predictions and labels of the whole set."""
    name, file, layout = part
    shape = file.array(key := outputs_key(layout)).shape
    if not (samples := math.prod(shape) if shape[:1] == (1,) else sum(shape[:1])):
        raise EmptyError(f"{name}: '{key}' has no samples. Export the answers again.")

    def read(group: int, start: int, stop: int, resident: bool) -> HostArray:
        return np.empty((stop - start, 1, 0))

    header, dtype = Header(ANSWERS, samples, classes=0), np.dtype(np.float64)
    locate = partial(_locate, part, header)
    found = Source(name, header, read, locate, (part,), how, dtype, ((name, 1),), layout.classes)
    return replace(found, seekable=file.seekable)


def _outputs(part: Part, how: Reading, room: int) -> Source:
    name, file, layout = part
    stored, axes, order = file.numbers(layout.outputs), layout.axes, layout.order
    header = _header(part, stored, how)
    has_one_value = "k" not in axes or stored.shape[axes.index("k")] == 1
    if (gap := stored.blanks.get("empty")) and (has_one_value or layout.kind not in MASKED):
        if not how.is_tolerant:
            raise UqError(f"{name}: {gap}. Give every row all its outputs.")
        gap = None
    # A regression or a booster may give a probability that is a little outside.
    is_clipped = has_one_value and layout.kind == "probs" and not stored.in_memory
    arrays = _mixture(part, stored) if layout.kind == MIXTURE else [(stored, axes)]
    # Only a format with chunks or another order needs a buffer.
    readers = [
        None
        if each.in_memory or file.is_table
        else SampleReader(each, a, room // len(arrays), how.scratch)
        for each, a in arrays
    ]

    def read_array(number: int, group: int, start: int, stop: int, resident: bool) -> Array:
        (stored, axes), reader = arrays[number], readers[number]
        index = index_of(axes, group, start, stop)
        may_stay = resident and layout.kind != MIXTURE
        if may_stay and isinstance(stored, InMemory) and is_tensor(stored.values):
            values = stored.values[index]
        elif stored.in_memory:
            values = _as_floats(stored[index])
        else:
            with reading(file.name):
                values = _as_floats(reader.read(group, start, stop) if reader else stored[index])
        if is_clipped:
            is_near = np.abs(values - 0.5) <= 0.5 + MOST_CLIPPED
            values = np.where(is_near, np.clip(values, 0, 1), values)
        if gap:
            values = np.where(np.isnan(values), MASKED[layout.kind], values)
        if order and layout.is_multilabel:
            values = values[(slice(None),) * axes.index("l") + (order,)]
        turned = [axes.index(a) for a in ("g", "n", *dict(header.inner), "m", "k") if a in axes]
        width = stored.shape[axes.index("k")] if "k" in axes else 1
        return namespace(values).permute_dims(values, turned).reshape(-1, header.members, width)

    def read(group: int, start: int, stop: int, resident: bool) -> Array:
        values, *others = (read_array(n, group, start, stop, resident) for n in range(len(arrays)))
        if has_one_value:
            values = two_classes(values, layout.kind)
        elif others:
            values = np.concatenate(np.broadcast_arrays(values, *others), axis=1)
        return values[..., order] if order and not layout.is_multilabel else values

    def release() -> None:
        for reader in filter(None, readers):
            reader.release()

    types = [_as_floats(np.empty(0, each.dtype)).dtype for each, _ in arrays]
    source = Source(
        name,
        header,
        read,
        partial(_locate, part, header),
        (part,),
        how,
        np.dtype(np.float64)
        if has_one_value and layout.kind != "logits"
        else np.result_type(*types),
        ((name, header.members),),
        layout.classes,
        find_features=partial(find_features, part, header, how, room),
        head=partial(find_head, part, header) if not has_one_value else lambda _: None,
        seekable=file.seekable and all(reader.seekable for reader in filter(None, readers)),
        has_one_value=has_one_value,
        stride=readers[0].stride if readers[0] else 1,
        release=release,
    )
    if is_clipped and (np.abs(file.peek(stored, axes.index("n")) - 0.5) > 0.5).any():
        source = replace(source, notes=("clipped the probabilities that lie just outside 0 to 1",))
    return _with_gaps(source, stored, gap) if gap else source


def _as_floats(values: HostArray) -> HostArray:
    """torch has neither foreign byte orders, nor long doubles, nor most unsigned integers."""
    if values.dtype.char in "efd" and values.dtype.isnative:
        return values
    with np.errstate(all="ignore"):
        return values.astype(f"=f{min(values.itemsize, 8) if values.dtype.kind == 'f' else 8}")


def _locate(part: Part, header: Header, group: int, row: int, member: int) -> tuple[str, str]:
    sample, *inner = np.unravel_index(row, (header.samples, *header.inner_shape))
    where = [f"{a} = {i}" for (a, _), i in zip(header.inner, inner, strict=True)]
    where += [f"member {member}"] if header.members > 1 else []
    where += [f"group {group}"] if header.grouped else []
    return part.name, part.file.row_name(int(sample)) + (f" ({', '.join(where)})" if where else "")


def _header(part: Part, stored: Stored, how: Reading) -> Header:
    name, file, layout = part
    kind, options = layout.kind, how.options
    sizes = dict(zip(layout.axes, stored.shape, strict=True))

    def refusal(fault: str, error: type[UqError] = UqError) -> UqError:
        found = f"'{outputs_key(layout)}' has shape {stored.shape} with axes {layout.axes}"
        return error(f"{name}: {found}, {fault}")

    if 0 in stored.shape:
        letter = layout.axes[stored.shape.index(0)]
        what = {"m": "members", "g": "groups", "k": "classes"}.get(letter)
        fault = f"so no {what or 'samples'}. Export the outputs again."
        raise refusal(fault, UqError if what else EmptyError)
    if sizes.get("k", 1) == 1 and KINDS[kind].is_dirichlet:
        raise refusal("so one class; a Dirichlet needs two or more. Check --axes.")
    classes = max(2, sizes.get("k", 1))
    inner = tuple((letter, size) for letter, size in sizes.items() if letter not in "gmnk")
    shape = sizes["n"], classes, sizes.get("m", 1), sizes.get("g", 1), "g" in sizes, inner
    header = Header(kind, *shape, is_multilabel=layout.is_multilabel)
    check_limits(name, header, stored.dtype.itemsize)
    names = options.class_names or layout.classes.names
    if names is not None and len(names) != sizes.get("l" if layout.is_multilabel else "", classes):
        raise refusal(
            f"but 'class_names' has {count(len(names), 'name')}. Correct them, or check --axes."
        )
    chunk = math.prod(stored.chunks or ()) * stored.dtype.itemsize
    if chunk > budget.largest_file_chunk(options.memory):
        warn(
            f"{name}: '{outputs_key(layout)}' has chunks of {chunk / 1e6:,.0f} MB, each unpacked "
            "whole, so the run may exceed --memory. `uq convert` writes a file without them."
        )
    if KINDS[kind].takes_prior:
        given = file.setting("prior", layout.near) if options.prior is None else options.prior
        prior = check_prior(name, 1 if given is None else given, classes)
        # The file's prior follows its columns, and --prior follows --class-names.
        order = None if options.prior is not None and options.class_names else layout.order
        return replace(header, prior=tuple(prior[k] for k in order or range(classes)))
    if options.prior is not None:
        raise UqError(f"{name}: --prior is for evidence or alpha, but this holds {kind}.")
    return header


def check_limits(name: str, header: Header, itemsize: int) -> None:
    sample = header.members * header.rows_per_sample * header.classes * itemsize
    for found, most, what in (
        (header.classes, MOST_CLASSES, "classes"),
        (header.members, _MOST_MEMBERS, "members"),
        (header.groups, _MOST_MEMBERS, "groups"),
        (sample, _MOST_SAMPLE_BYTES, "bytes in one sample"),
    ):
        if found > most:
            raise UqError(
                f"{name}: it has {found:,} {what}, and uq takes up to {most:,}. "
                "Check --axes, and that the file is not damaged."
            )


def _mixture(part: Part, alpha: Stored) -> list[tuple[Stored, str]]:
    """alpha, q and tau, each with its axes."""
    name, file, layout = part
    arrays = [(alpha, layout.axes)]
    for key, axes in (("q", layout.axes), ("tau", layout.axes.replace("k", ""))):
        found = named(file, key, layout.near)
        stored = None if found is None else file.array(found)
        shape = tuple(alpha.shape[layout.axes.index(a)] for a in axes)
        if stored is None or stored.shape != shape or stored.dtype.kind not in "iuf":
            raise UqError(
                f"{name}: a mixture needs numbers '{key}' of shape {shape} beside "
                f"'{layout.near}'. Save them, or give --kind alpha for a plain Dirichlet."
            )
        file.check_whole(key, stored)
        arrays.append((stored, axes))
    return arrays


def _with_gaps(source: Source, stored: Stored, gap: str) -> Source:
    """A class with no value is ruled out, and a token with none is padding."""
    header, (name, file, layout) = source.header, source.parts[0]
    turned = [layout.axes.index(a) for a in ("n", *dict(header.inner))]

    def filled(start: int, stop: int) -> HostArray:
        is_held = ~np.isnan(stored[index_of(layout.axes, 0, start, stop)])
        is_held = np.moveaxis(is_held, turned, range(len(turned)))
        return np.asarray(is_held.any(axis=tuple(range(len(turned), is_held.ndim)))).ravel()

    step = 1 + PIECE * header.samples // stored.size
    mask = source.reading.scratch.column(
        filled(n, n + step) for n in range(0, header.samples, step)
    )
    if header.inner:
        return replace(
            source, columns={"mask": mask}, notes=(f"{gap}, so such tokens are padding",)
        )
    if not (mask.all() or source.reading.is_tolerant):
        row = file.row_name(int(mask.argmin()))
        raise UqError(
            f"{name}: {row} has nothing in '{outputs_key(layout)}'. Fill it in, or drop it."
        )
    return replace(source, gap=gap, notes=(f"{gap}, so such classes are masked",))


def _with_columns(source: Source, part: Part, how: Reading) -> Source:
    """With the masks and scores, and with the labels and predictions as they were saved."""
    (_, file, layout), header = part, source.header
    columns, coded, roles = dict(source.columns), {}, layout.roles
    rows = (header.samples, *header.inner_shape)
    has_tokens = header.inner and not header.is_multilabel
    for role, key in roles.items():
        is_mask = role == "mask" and (has_tokens or not is_token_mask(key))
        if is_mask or role in ("failed", "unlabelled"):
            columns[role] = how.scratch.column(_flags(file, key, rows))
        elif role.startswith(SAVED) or (role == "confidence" and header.is_answers):
            columns[role] = how.scratch.column(_score(part, key, header, how))
        elif role in ("prediction", "correct") and header.is_answers:
            saved = per_row(file, key, rows, classes_array(file, key))
            coded[role] = read_coded(file, key, saved, 1, how)
    if "confidence" in roles and not header.is_answers:
        negated = map(np.negative, _score(part, roles["confidence"], header, how))
        columns[f"{SAVED}negative_confidence"] = how.scratch.column(negated)
    if "labels" in roles:
        may_mark_padding = has_tokens and labels_array(file, layout).shape == rows
        if labels_are_classes(layout, how) or may_mark_padding:
            coded["labels"] = read_labels(part, header, source.classes, how)
    if "confidence" in columns and "failed" not in columns:
        columns |= _without_confidence(part, columns["confidence"], coded, how)
    return replace(source, columns=columns, coded=coded)


def _numeric(file: File, key: str) -> Stored:
    if (stored := file.array(key)).dtype.kind not in "biuf":
        raise UqError(f"{file.name}: '{key}' does not hold numbers. Save one number per sample.")
    return stored


def _flags(file: File, key: str, rows: tuple[int, ...]) -> Iterator[HostArray]:
    """The end of a shorter list is NaN, and counts as 0."""
    for piece in per_place(file, key, rows, _numeric(file, key)):
        if (piece < 0).any():  # As in a mask that is added to attention scores.
            raise UqError(
                f"{file.name}: '{key}' has negative values. Save 0 for padding and 1 for the rest."
            )
        if len(rows) > 2 and piece.max() > 1 and len(np.unique(piece[piece > 0])) > 1:
            raise UqError(
                f"{file.name}: '{key}' has several values above 0. If they are the pixels' "
                f"classes, give --labels {key}. If not, save 0 for padding and 1 for the rest."
            )
        yield piece > 0


def _score(part: Part, key: str, header: Header, how: Reading) -> Iterator[HostArray]:
    """One group after another. A score without a group axis serves every group."""
    file, rows = part.file, (header.samples, *header.inner_shape)
    stored = file.numbers((key,)) if file.is_table else _numeric(file, key)
    if not how.is_tolerant:
        file.check_cells(stored, ["word"] if header.is_answers else ["word", "null", "empty"])
    is_grouped = stored.shape == (header.groups, *rows)
    for _ in range(1 if is_grouped else header.groups):
        found = per_row(file, key, stored.shape if is_grouped else rows, stored)
        yield from (piece.astype(np.float64) for piece in found)


def _without_confidence(
    part: Part, confidence: HostArray, coded: dict[str, Coded], how: Reading
) -> dict[str, HostArray]:
    """The column `failed`, if some answers lack a confidence and that is tolerated."""
    lacking, answers = np.isnan(confidence), coded.get("prediction")
    unanswered = False
    if answers and "" in answers.texts:
        unanswered = answers.codes == answers.texts.index("")
    if not (invalid := lacking & np.logical_not(unanswered)).any():
        return {}
    if not how.is_tolerant or invalid.mean() > 0.5:
        key, row = part.layout.roles["confidence"], part.file.row_name(int(invalid.argmax()))
        raise UqError(f"{part.name}: '{key}' has no number in {row}. Correct it, or drop that row.")
    how.blemishes["rows with invalid outputs"] += int(invalid.sum())
    return {"failed": lacking | unanswered}


def read_metadata(part: Part, key: str, samples: int, how: Reading) -> Stored:
    file = part.file
    if (shape := file.array(key).shape) not in ((samples,), (samples, 1), (1, samples)):
        raise UqError(
            f"{file.name}: '{key}' has the shape {shape}, not one value for each of the "
            f"{samples:,} samples. Choose another column."
        )
    return Appended(how.scratch, per_row(file, key, (samples,), file.as_meant(key)))


def read_ids(part: Part, samples: int, how: Reading) -> Stored | None:
    if (key := part.layout.roles.get("ids")) is None:
        return None
    found = per_row(part.file, key, (samples,), part.file.verbatim(key))
    return Appended(how.scratch, (p if p.dtype.kind in "iufT" else p.astype(str) for p in found))
