"""Doubts that the values are of the kind that they are read as."""

import math

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.store.verify import values as looks
from uq_cli.store.verify.sample import LEAST_ROWS, Sample


def not_logits(sample: Sample) -> str | None:
    for name, values in zip(sample.file_names, sample.files, strict=True):
        if sample.header.kind != "logits" or not values.min() >= 0:
            continue
        found = f"{name}: read as logits, but"
        is_unit = 0 < values.max() <= 1
        if sample.is_binary:
            if is_unit and len(values) >= LEAST_ROWS:
                return (
                    f"{found} every value tried lies between 0 and 1. "
                    "If they are probabilities, give --kind probs."
                )
        elif is_unit and looks.are_probabilities(values):
            return f"{found} the rows sum to 1. {looks.advice_for(values)}"
        elif is_unit and values.size >= LEAST_ROWS:
            return f"{found} every value tried lies between 0 and 1. {looks.advice_for(values)}"
        elif looks.are_percentages(values):
            return (
                f"{found} the rows sum to 100. If they are percentages, divide them by 100 and "
                "give --kind probs."
            )
    return None


def not_evidence(sample: Sample) -> str | None:
    if sample.header.kind not in ("evidence", "alpha") or len(sample) < LEAST_ROWS:
        return None
    if not looks.sums_to_one("probs", sample.members).all():
        return None
    return (
        f"{sample.name}: read as {sample.header.kind}, but the rows sum to 1, so that vacuity is "
        "constant. If they are probabilities, give --kind probs."
    )


def softmax_twice(sample: Sample) -> str | None:
    """The softmax of a one-hot row is a ceiling, which a confident model often reaches."""
    if sample.header.kind != "probs" or len(sample) < LEAST_ROWS:
        return None
    classes = sample.header.classes
    ceiling = math.e / (math.e + classes - 1)
    if not sample.members.max() <= 1.001 * ceiling:
        return None
    logs = np.log(sample.members)
    inner = logs - logs.mean(axis=-1, keepdims=True) + 1 / classes
    if not (inner.min() > -0.01 and np.mean(inner.max(axis=-1) > 0.99) > 0.1):
        return None
    return (
        f"{sample.name}: the top probability often reaches {ceiling:.3g} and never passes it, as "
        "when softmax is applied to probabilities. Save the outputs before the second softmax."
    )


def top_classes(sample: Sample) -> str | None:
    """The top k of each row, or some classes' log-probabilities, which softmax would inflate."""
    header, values = sample.header, sample.members
    if sample.is_binary or sample.is_log or header.is_dirichlet or len(sample) < 3:
        return None
    is_partial = (
        header.kind == "logits" and values.max() <= 0 and looks.are_some_log_probabilities(values)
    )
    # With few classes, a sound model may put them in the same order for every sample.
    could_tell = is_partial or (header.classes > 3 and len(sample) >= LEAST_ROWS)
    if could_tell and _descend(values[0]) and _descend(values) and (values != values[0]).any():
        return (
            f"{sample.name}: every row tried runs from its highest value to its lowest, so the "
            f"columns seem to be the top {header.classes:,} and not classes. Save every class, in "
            "a fixed order."
        )
    if is_partial and sample.is_guessed:
        return (
            f"{sample.name}: the values look like the log-probabilities of only some classes, such "
            "as the top few, and are renormalised. If no other class matters, give --kind logits."
        )
    return None


def _descend(values: HostArray) -> bool:
    return bool((values[..., :-1] >= values[..., 1:]).all())
