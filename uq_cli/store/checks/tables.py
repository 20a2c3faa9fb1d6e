"""Doubts about what tables add: a column that is no class, or a row that is no sample."""

import math
import re
from collections.abc import Iterator

import numpy as np

from uq_cli.backend import HostArray, logsumexp
from uq_cli.store.checks.sample import LEAST_ROWS, Sample
from uq_cli.text import listed
from uq_cli.values import normalised_kind

_ROWS_COMPARED = 32
_COLUMNS_COMPARED = 4  # At each end of the table, where people add them.
_SPREADSHEET_VALUES = 1 << 21  # A larger table was not edited by hand.
_SUMMARIES = {"total", "totals", "grand total", "sum", "mean", "average"}


def totals(sample: Sample) -> str | None:
    """A spreadsheet's last row, which sums or averages those above it."""
    header, last = sample.header, sample.header.samples - 1
    if sample.file.is_from_tool or header.inner or last < 3:
        return None
    found = None
    if sample.source.ids is not None:
        *above, name = (str(id).casefold() for id in sample.source.ids[max(0, last - 9) :].tolist())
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


def long_form(sample: Sample) -> str | None:
    """A row for each class of each sample, which looks like one probability per sample."""
    source, header = sample.source, sample.header
    has_chance = source.has_one_value and header.kind == "probs" and not header.inner
    if not (has_chance or "confidence" in source.columns) or header.size > _SPREADSHEET_VALUES:
        return None
    if sample.file.is_from_tool or (units := source.units) is None:
        return None
    chance = sample.read(0, header.samples)[:, 0, 1] if has_chance else source.columns["confidence"]
    sums = np.bincount(units, chance)
    if not 5 <= len(sums) <= len(units) / 2 or np.mean(np.abs(sums - 1) < 0.02) < 0.9:
        return None
    return (
        f"{sample.name}: the probabilities of each id's rows sum to 1, so each row seems to be one "
        "class of a sample. Save one row per sample, with a column per class."
    )


def other_stem(sample: Sample) -> str | None:
    """Such as u beside b_0, b_1 and b_2, unless the user chose it or some label names it."""
    numbered = [re.fullmatch(r"(.*?\D)(\d+)", column) for column in sample.columns]
    family = {found[0]: found for found in numbered if found}
    numbers = sorted(int(found[2]) for found in family.values())
    is_counted = numbers[1:] and numbers[0] < 2 and numbers[-1] - numbers[0] < len(numbers)
    if sample.layout.is_chosen or not is_counted or len({m[1] for m in family.values()}) > 1:
        return None
    labelled = set() if sample.labels is None else set(sample.labels.tolist())
    for k, column in enumerate(sample.columns):
        if column not in family and k not in labelled:
            return (
                f"{sample.name}: column '{column}' is read as a class, but is not named as "
                f"{listed(list(family), 3)} are. If it is not one, save the classes' values "
                "without it. Belief masses become probabilities if each gets an equal share of it."
            )
    return None


def odd_columns(sample: Sample) -> dict[int, str]:
    """Each named column that seems to be no class, and why."""
    values, reasons = sample.members[:, 0], {}
    if not _share_a_stem(sample.columns):
        reasons = dict(_bounded(values))
    return reasons | dict(_derived(values[:_ROWS_COMPARED]))


def _share_a_stem(columns: list[str]) -> bool:
    """Whether some word is in every name, and is not the whole of one."""
    words = ({*re.findall(r"[^\W\d_]+", column)} for column in columns)
    return bool(set.intersection(*words) - {*columns})


def _bounded(values: HostArray) -> Iterator[tuple[int, str]]:
    """Such as a setting; or a probability, a loss or a time, which pile up above 0."""
    low, high = values.min(axis=0), values.max(axis=0)
    if len(values) < LEAST_ROWS // 2:
        return
    # A reference class is always 0, and a masked one is negative.
    if (low < high).any():
        for column in np.flatnonzero((low == high) & (low > 0)).tolist():
            yield column, "unlike the others it never changes"
    mean, spread = values.mean(axis=0), values.std(axis=0)
    is_small = high <= max(1, math.log(values.shape[1]))
    is_piled = (mean < 1.7 * spread) & (len(values) >= LEAST_ROWS)
    bounded = (low >= 0) & (low < high) & (is_small | is_piled)
    if ((high - low > 3) & (low < -spread / 2)).any():
        for column in np.flatnonzero(bounded).tolist():
            yield column, "unlike the others it is never negative"


def _derived(values: HostArray) -> Iterator[tuple[int, str]]:
    """A column that was computed from the others."""
    if (classes := values.shape[1]) <= 2:
        return
    ends = {*range(classes)[:_COLUMNS_COMPARED], *range(classes)[-_COLUMNS_COMPARED:]}
    for column in ends:
        value, others = values[:, column], np.delete(values, column, axis=1).astype(np.float64)
        if normalised_kind(others, 0.9) and not normalised_kind(values):
            yield column, "without it the rows sum to 1, or their exponentials do"
        tolerance = 0.02 * value.std()
        for name, summary in _summaries(others).items():
            forms = (summary, -summary, 1 - summary)
            if any(np.abs(value - form).max() < tolerance for form in forms):
                yield column, f"it follows from the others' {name}"


def _summaries(logits: HostArray) -> dict[str, HostArray]:
    total = logsumexp(np, logits, -1)
    second, top = np.sort(logits, axis=-1)[:, -2:].T
    log_probs = logits - total[:, None]
    return {
        "highest value": top,
        "top probability": np.exp(top - total),
        "top log-probability": top - total,
        "margin": top - second,
        "margin in probability": np.exp(top - total) - np.exp(second - total),
        "entropy": -np.nansum(np.exp(log_probs) * log_probs, axis=-1),
        "energy": total,
    }
