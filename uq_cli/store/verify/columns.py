"""Doubts that every column of the logits is a class. Probabilities show this by their sums."""

import math
import os
from collections.abc import Iterator

import numpy as np

from uq_cli.backend import HostArray, logsumexp
from uq_cli.store.verify.sample import LEAST_ROWS, Sample

_ROWS_COMPARED = 32
_COLUMNS_COMPARED = 4  # At each end of the table, where people add them.


def not_a_class(sample: Sample) -> str | None:
    if sample.header.kind != "logits" or sample.is_binary or sample.is_log or len(sample) < 5:
        return None
    values, titles = sample.members[:, 0], sample.titles
    is_titled = len(titles) == values.shape[1]
    reasons = dict(_whole(values))
    if is_titled and not _share_a_stem(titles):
        reasons = dict(_never_true(sample)) | dict(_bounded(values)) | reasons
    if is_titled:
        reasons |= _derived(values[:_ROWS_COMPARED])
    if not reasons:
        return None
    column = min(reasons)
    found = f"is read as a class, but {reasons[column]}. If it is not one,"
    if not is_titled:
        return f"{sample.name}: column {column} {found} save the outputs without it."
    others = [title for k, title in enumerate(titles) if k not in reasons]
    first = titles.index(others[0]) if others else 0
    is_run = len(others) > 6 and titles[first : first + len(others)] == others
    key = f"{others[0]}..{others[-1]}" if is_run else ",".join(others)
    advice = f"give --key '{key}'" if others[1:] else "name the classes with --key"
    return f"{sample.name}: column '{titles[column]}' {found} {advice}."


def _share_a_stem(titles: list[str]) -> bool:
    ends = (titles, [title[::-1] for title in titles])
    return any(os.path.commonprefix(words) for words in ends)  # noqa: RUF071


def _whole(values: HostArray) -> Iterator[tuple[int, str]]:
    """Such as a label or a count. A constant may be a reference class, or a masked one."""
    if not (values[0] == np.floor(values[0])).any() or len(values) < 10:
        return
    whole = values == np.floor(values)
    # Half precision has only whole numbers above 128, and a mask is a large number too.
    varies = (values.min(axis=0) < values.max(axis=0)) & (np.abs(values).min(axis=0) < 128)
    suspect = whole.all(axis=0) & varies
    if suspect.any() and not suspect.all() and whole[:, ~suspect].mean() < 0.5:
        for column in np.flatnonzero(suspect).tolist():
            yield column, "unlike the others it holds only whole numbers"


def _bounded(values: HostArray) -> Iterator[tuple[int, str]]:
    """Such as a probability, a loss or a time, which pile up above 0 and never pass it."""
    low, high = values.min(axis=0), values.max(axis=0)
    mean, spread = values.mean(axis=0), values.std(axis=0)
    is_small = high <= max(1, math.log(values.shape[1]))
    is_piled = (mean < 1.7 * spread) & (len(values) >= LEAST_ROWS)
    bounded = (low >= 0) & (low < high) & (is_small | is_piled)
    is_wide = ((high - low > 3) & (low < -spread / 2))[~bounded]
    if len(values) >= LEAST_ROWS // 2 and is_wide.size and is_wide.all():
        for column in np.flatnonzero(bounded).tolist():
            yield column, "unlike the others it is never negative"


def _never_true(sample: Sample) -> Iterator[tuple[int, str]]:
    if sample.labels is None or sample.predictions is None:
        return
    known, classes = sample.labels >= 0, sample.header.classes
    true = np.bincount(sample.labels[known], minlength=classes)
    predicted = np.bincount(sample.predictions[known], minlength=classes)
    absent = np.flatnonzero(true == 0).tolist()
    if len(absent) == 1 and predicted[absent[0]] >= max(10, 0.5 * known.sum() / classes):
        yield absent[0], "it is often the prediction and never the label"


def _derived(values: HostArray) -> Iterator[tuple[int, str]]:
    """A column that was computed from the others."""
    classes = values.shape[1]
    ends = {*range(classes)[:_COLUMNS_COMPARED], *range(classes)[-_COLUMNS_COMPARED:]}
    for column in ends if classes > 2 else ():
        own, others = values[:, column], np.delete(values, column, axis=1).astype(np.float64)
        tolerance = 0.02 * own.std()
        for name, summary in _summaries(others).items():
            if (
                min(np.abs(own - form).max() for form in (summary, -summary, 1 - summary))
                < tolerance
            ):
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
