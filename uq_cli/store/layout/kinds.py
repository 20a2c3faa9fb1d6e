"""What kind of outputs an array holds, from its name or else from its values."""

import re
from collections.abc import Iterable

import numpy as np

from uq_cli.backend import Array, HostArray, logsumexp, namespace
from uq_cli.spec import KINDS, UqError, warn
from uq_cli.store.verify.checks import SUM_TOLERANCE

_PROBS = r"(?:prob(?:as?|s|abilit(?:y|ies))?|softmax)"
_WORDS = {"logits": r"logits?", "log_probs": rf"log[-_ .]?{_PROBS}", "probs": _PROBS}
KIND_WORD = re.compile(rf"(?<![a-z])(?:{'|'.join(_WORDS.values())})(?![a-z])", re.IGNORECASE)
WHY = {
    "probs": "its rows sum to 1",
    "log_probs": "its rows' exponentials sum to 1",
    "logits": "its rows are not normalised",
}


def named_kind(key: str) -> str | None:
    """The kind that a key such as val/logits, y_proba or evidence_2 names."""
    for part in reversed(key.lower().split("/")):
        if part in KINDS:
            return part
        # Within a longer name, alpha is more often a setting.
        if dirichlet := re.fullmatch(r"(evidence|alpha)s?[-_]?\d*", part):
            return dirichlet[1]
        if not re.search("(pre|before|no)[-_ ]?softmax", part) and (word := KIND_WORD.search(part)):
            return next(kind for kind, words in _WORDS.items() if re.fullmatch(words, word[0]))
    return None


def normalised_kind(rows: HostArray, share: float = 0.5) -> str | None:
    """probs or log_probs, if over that share of the rows are. The rest are refused when read."""
    rows = _without_padding(rows)
    with np.errstate(all="ignore"):
        sums = {
            "probs": np.where((rows >= 0).all(axis=-1), rows.sum(axis=-1), np.nan),
            "log_probs": np.exp(logsumexp(np, rows, -1)),
        }
    for kind, total in sums.items():
        if np.count_nonzero(np.abs(total - 1) <= SUM_TOLERANCE + 1e-6) > share * len(rows):
            return kind
    return None


def _without_padding(rows: HostArray) -> HostArray:
    """As float64 (rows, classes), without the constant rows, which may be padding."""
    with np.errstate(all="ignore"):
        rows = rows.reshape(-1, rows.shape[-1]).astype(np.float64)
        varied = rows.max(axis=-1) > rows.min(axis=-1)  # False for a row with a NaN.
    return np.asarray(rows[varied] if varied.any() else rows[~np.isnan(rows).any(axis=-1)])


def guess_kind(what: str, values: HostArray) -> str:
    """`values` has its classes last. Evidence looks like logits, and so is never the answer."""
    if kind := normalised_kind(values):
        return kind
    rows = _without_padding(values)
    if not rows.size or rows.min() < 0:
        return "logits"
    with np.errstate(all="ignore"):
        sums = rows.sum(axis=-1)
    if rows.max() <= 1:
        raise UqError(
            f"{what} lies between 0 and 1, but its rows do not sum to 1 (one sums to "
            f"{sums[np.abs(sums - 1).argmax()]:g}). Check --axes and --key, or give --kind logits "
            "or --kind evidence."
        )
    if np.allclose(sums, 100, rtol=SUM_TOLERANCE):
        raise UqError(
            f"{what} has rows that sum to 100. If they are percentages, divide them by 100; "
            "otherwise give --kind logits or --kind evidence."
        )
    warn(
        f"{what} is read as logits, though none of the values tried is negative. "
        "Give --kind logits to confirm it, or --kind evidence or --kind alpha."
    )
    return "logits"


def guess_binary_kind(what: str, pieces: Iterable[HostArray]) -> tuple[str, str]:
    """The kind of one value per sample, and why. All are read, as they may be sorted."""
    low, high, whole = np.inf, -np.inf, True
    for piece in pieces:
        low = np.fmin.reduce(piece, axis=None, dtype=np.float64, initial=low)
        high = np.fmax.reduce(piece, axis=None, dtype=np.float64, initial=high)
        whole = whole and bool(np.all(piece == np.floor(piece)))
    if whole:
        raise UqError(
            f"{what} has one whole number per sample, like labels. Give labels with --labels FILE; "
            "if these are a binary model's outputs, give --kind logits or --kind probs."
        )
    if low >= 0 and high <= 1:
        return "probs", "it lies between 0 and 1"
    if high <= 0 or low >= 0:
        also = " or --kind log_probs" if high <= 0 else ""
        raise UqError(
            f"{what} has one value per sample, from {low:g} to {high:g}, all of one sign. If they "
            f"are a binary model's, give --kind logits{also}."
        )
    return "logits", "it has both signs"


def two_classes(values: Array, kind: str) -> Array:
    """From (..., 1), the value for class 1, to (..., 2)."""
    xp = namespace(values)
    if kind == "logits":
        return xp.concat([xp.zeros_like(values), values], axis=-1)
    values = xp.astype(values, xp.float64)
    with np.errstate(all="ignore"):
        other = 1 - values if kind == "probs" else xp.log(xp.abs(xp.expm1(values)))
    return xp.concat([other, values], axis=-1)
