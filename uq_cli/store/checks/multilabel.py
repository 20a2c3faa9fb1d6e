"""Doubts that a multi-label model's labels are in the order of its rows and its outputs."""

import math

import numpy as np

from uq_cli.backend import HostArray, shared, to_host, widened
from uq_cli.store.checks.sample import LEAST_ROWS, WEAKEST, Sample, are_unrelated
from uq_cli.values import probabilities

_LABELS_TRIED = 1 << 16
_RAREST = 10  # Rows of a label.


@shared
def _by_label(sample: Sample) -> tuple[HostArray, HostArray] | None:
    """Probabilities and labels, (samples, labels), with each mean at 0."""
    if sample.labels_are_trusted or sample.reading.is_tolerant:
        return None
    values, labels = next(sample.whole_samples(_LABELS_TRIED))
    if len(labels) < LEAST_ROWS:
        return None
    probs = probabilities(sample.header, np.asarray(widened(to_host(values))))[..., 1].mean(axis=1)
    known = labels >= 0

    def centred(columns: HostArray) -> HostArray:
        return np.where(known, columns - np.mean(columns, axis=0, where=known | ~known.any(0)), 0)

    return centred(probs.reshape(labels.shape)), centred(labels)


def swapped(sample: Sample) -> str | None:
    """Outputs that each go with another's column of labels."""
    if not (found := _by_label(sample)):
        return None
    probs, labels = (columns / np.linalg.norm(columns, axis=0) for columns in found)
    fit = np.nan_to_num(probs.T @ labels)  # The correlation of each output with each label.
    rarer = np.minimum(np.sum(labels > 0, axis=0), np.sum(labels < 0, axis=0))
    fit[:, rarer < _RAREST] = 0  # A rare label may follow any output by chance.
    best, own = fit.argmax(axis=1), np.arange(len(fit))
    gain = fit[own, best] - np.maximum(abs(fit[own, own]), abs(fit[best, best]))
    is_moved = (fit.argmax(axis=0)[best] == own) & (gain * math.sqrt(len(probs)) > 4.5)
    # An output may predict a related label better, but that label's output then stays with it.
    if not (moved := np.flatnonzero(is_moved & is_moved[best])).size:
        return None
    names = sample.source.classes.names
    a, b = (k if names is None else f"'{names[k]}'" for k in (moved[0], best[moved[0]]))
    return (
        f"{sample.name}: output {a} predicts label {b} far better than its own. Save the labels' "
        "columns in the model's order."
    )


def unrelated(sample: Sample) -> str | None:
    if not (found := _by_label(sample)) or not are_unrelated(*found, WEAKEST):
        return None
    return (
        f"{sample.name}: the outputs say nothing of the labels in the {len(found[0]):,} samples "
        "tried. Check that the labels belong to these rows, with rows and columns in this order."
    )
