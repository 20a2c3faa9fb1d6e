"""What rows of numbers look like, whatever they are called. Classes are the last axis."""

import numpy as np

from uq_cli.backend import HostArray

SUM_TOLERANCE = 0.01
_MOST_LOST = 0.5  # Of a row's sum, to rounding.
_DECIMALS = range(2, 7)  # Whole tenths are taken as exact, since people type them.


@np.errstate(all="ignore")
def sums(kind: str, rows: HostArray) -> HostArray:
    """Each row's total probability, if the rows are `probs` or `log_probs`."""
    probs = rows if kind == "probs" else np.exp(rows, dtype=np.float64)
    return np.asarray(probs.sum(axis=-1, dtype=np.float64))


@np.errstate(all="ignore")
def sums_to_one(kind: str, rows: HostArray) -> HostArray:
    """Per row: whether its probabilities sum to 1 within 1%, or as nearly as rounding allows."""
    excess = sums(kind, rows) - 1
    # The margin lets in rows such as (0.33, 0.33, 0.33), which round to just outside.
    fits = np.asarray(np.abs(excess) <= SUM_TOLERANCE + 1e-6)
    if kind == "probs" and (near := ~fits & (np.abs(excess) < _MOST_LOST)).any():
        fits[near] = _rounding_explains(rows[near], excess[near])
    return fits


def _rounding_explains(rows: HostArray, excess: HostArray) -> HostArray:
    """Rounding moves each value by up to half a step, and a zero cannot have been raised."""
    movable = np.where(excess > 0, np.count_nonzero(rows, axis=-1), rows.shape[-1])
    exact, explained = rows.astype(np.float64), np.zeros(len(rows), bool)
    for decimals in _DECIMALS:
        # Single precision holds 0.123 to seven digits, also once it has been widened.
        is_rounded = (np.abs(exact - exact.round(decimals)) <= 2e-7 * exact).all(axis=-1)
        explained |= is_rounded & (np.abs(excess) <= movable * 0.5 * 10.0**-decimals + 1e-6)
    return explained


def _most(found: HostArray) -> bool:
    return bool(2 * np.count_nonzero(found) > found.size)


def are_probabilities(rows: HostArray) -> bool:
    return _most((rows >= 0).all(axis=-1) & sums_to_one("probs", rows))


def are_log_probabilities(rows: HostArray) -> bool:
    return _most((rows <= 0).all(axis=-1) & sums_to_one("log_probs", rows))


def are_percentages(rows: HostArray) -> bool:
    return not (rows < 0).any() and are_probabilities(rows.astype(np.float64) / 100)


def are_some_log_probabilities(rows: HostArray) -> bool:
    """Whether they could be the log-probabilities of some classes, with others left out."""
    total = sums("log_probs", rows)
    return not (total > 1 + SUM_TOLERANCE).any() and bool((total < 1 - SUM_TOLERANCE).any())


def advice_for(rows: HostArray) -> str:
    """What to do with rows that do not fit their kind. It offers only readings that they fit."""
    if are_probabilities(rows):
        return "If they are probabilities, give --kind probs."
    if are_log_probabilities(rows):
        return "If they are log-probabilities, give --kind log_probs."
    if are_percentages(rows):
        return "If they are percentages, divide them by 100."
    if not ((rows < 0) | (rows > 1)).any():
        return (
            "If each is the probability of a label of its own, give --multilabel --kind probs. "
            "Otherwise check that --key and --axes take every class, and nothing else."
        )
    if are_some_log_probabilities(rows):
        return "If some classes were left out, save them all; --kind logits ignores the others."
    if not (rows < 0).any() and _most(rows.max(axis=-1) <= 1):
        return "Correct that row, or drop it."
    return "If they are logits, give --kind logits."
