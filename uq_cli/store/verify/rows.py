"""Doubts that every row is a sample of its own."""

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.store.column import PIECE
from uq_cli.store.verify.sample import Sample
from uq_cli.text import count

_SPREADSHEET_VALUES = 1 << 21  # A larger table was not edited by hand.
_SUMMARIES = {"total", "totals", "grand total", "sum", "mean", "average"}
_IDS_TRIED = 1 << 14


def totals(sample: Sample) -> str | None:
    """A spreadsheet's last row, which sums or averages those above it."""
    header, last = sample.header, sample.header.samples - 1
    if not (sample.titles or header.is_answers) or sample.is_log or header.inner or last < 3:
        return None
    found = None
    if sample.ids is not None:
        *above, name = (str(id).casefold() for id in sample.ids[max(0, last - 9) :].tolist())
        # Where the ids are words, one of these may be among them.
        if name in _SUMMARIES and not all(id.isalpha() for id in above):
            found = f"is named '{name}'"
    if header.size <= _SPREADSHEET_VALUES:
        values = sample.read(0, last + 1).reshape(last + 1, -1).astype(np.float64)
        rest, spread = values[:-1], values[:-1].std(axis=0)
        # The more columns, the less likely is a near miss, and the more rounding is allowed for.
        tolerance = spread * (1e-2 if np.count_nonzero(spread) > 2 else 1e-4)
        for name, summary in (("sum", rest.sum(axis=0)), ("mean", rest.mean(axis=0))):
            is_near = (np.abs(values[-1] - summary) <= tolerance).all()
            if is_near and spread.any() and not (rest == values[-1]).all(axis=1).any():
                found = f"is the {name} of the rows above it"
    return found and f"{sample.name}: the last row {found}. If it is not a sample, delete it."


def _zeros(values: HostArray) -> HostArray:
    """Per row of (rows, members, classes): whether some member's values are all 0."""
    return np.asarray(~values.any(axis=-1).all(axis=-1))


def _start_of_zeros(sample: Sample) -> int:
    """The first sample of the run of zeros that ends the last group, which may be empty."""
    header = sample.header
    stop, step = header.samples, 1
    while stop:
        start = max(0, stop - step)
        zeros = _zeros(sample.read(start, stop, header.groups - 1))
        if not zeros.all():
            return start + int(np.flatnonzero(~zeros)[-1]) // header.rows_per_sample + 1
        stop, step = start, min(8 * step, 1 + PIECE * header.samples * header.groups // header.size)
    return 0


def unwritten(sample: Sample) -> str | None:
    """Space that was set aside for more samples than were written reads as zeros."""
    header = sample.header
    if header.kind not in ("logits", "evidence") or sample.is_log:
        return None
    if len(sample) == header.groups * header.rows and sample.members[-1].all():
        return None
    first = _start_of_zeros(sample)
    if first == header.samples or sample.is_left_out(first * header.rows_per_sample):
        return None
    if not sample.members.any():  # Outputs that are all zeros stand in beside a user's own scores.
        return None
    # Zeros may be real, as evidence after a ReLU often is. Then they also come between other rows.
    zeros = _zeros(sample.members)
    before = zeros[: np.flatnonzero(~zeros).max(initial=-1) + 1]
    if ((before.sum() + 1) / (len(before) + 2)) ** (header.samples - first) > 1e-4:
        return None
    return (
        f"{sample.name}: from row {first:,} of {header.samples:,} on, the outputs are all zeros, "
        "as if they were never written. Export it again, or cut those rows off."
    )


def blank(sample: Sample) -> str | None:
    """Rows of one value among real logits: a gap, or padding that nothing marks."""
    if sample.header.kind != "logits" or sample.is_binary or sample.is_log:
        return None
    values = sample.members[:, 0]
    if np.count_nonzero(values[:, 0] == values[:, 1]) < 3:
        return None
    flat = (values == values[:, :1]).all(axis=-1)
    if not sample.header.inner:
        flat &= values[:, 0] == 0
    others = values[~flat]
    if flat.sum() < 3 or 2 * np.count_nonzero(others % 1 > 0) <= others.size:
        return None
    advice = "If they are not samples, drop them."
    if sample.header.inner:
        advice = "If they are padding, save a 'mask' that is 0 there, or labels that are -100."
    return (
        f"{sample.name}: {flat.sum():,} of the {count(len(flat), 'row')} tried hold "
        f"{values[flat][0, 0]:g} for every class. {advice}"
    )


def repeated_ids(sample: Sample) -> str | None:
    if sample.ids is None or not (pairs := _repeats(sample)):
        return None
    id, first, second = pairs[0]
    # Ids that repeat often, with other values, name something larger, such as a patient.
    if len(pairs) > max(8, 0.05 * min(len(sample.ids), _IDS_TRIED)):
        ours, theirs = (sample.read(row, row + 1) for row in (first, second))
        if not np.allclose(ours, theirs, rtol=1e-3):
            return None
    return (
        f"{sample.name}: id {id!r} is in rows {first:,} and {second:,}, so that sample counts "
        "twice. A distributed sampler repeats some to fill its last batch: keep one row per id."
    )


def _repeats(sample: Sample) -> list[tuple[object, int, int]]:
    """Ids with two of their rows. Of a long column, only the first id is sought in all of it.

    That is enough for a sampler, which starts its repeats with that one.
    """
    assert sample.ids is not None
    head = sample.ids[:_IDS_TRIED]
    ids, pairs = head.tolist(), []
    if len(set(ids)) < len(ids):
        seen: dict[object, int] = {}
        pairs = [
            (id, seen[id], row) for row, id in enumerate(ids) if seen.setdefault(id, row) < row
        ]
    start = len(ids)
    for piece in () if pairs else sample.ids.pieces(start):
        if (same := piece == head[0]).any():
            pairs = [(ids[0], 0, start + int(same.argmax()))]
            break
        start += len(piece)
    return [pair for pair in pairs if pair[0] != ""]
