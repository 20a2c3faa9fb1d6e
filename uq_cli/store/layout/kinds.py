"""What kind of outputs an array holds, from its name or else from its values."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from uq_cli.backend import Array, HostArray, logsumexp, namespace
from uq_cli.spec import OUTPUT_KINDS, UqError, warn
from uq_cli.store.verify.values import advice_for, are_percentages, sums_to_one

_PROBS = r"(?:prob(?:as?|s|abilit(?:y|ies))?|softmax)"
_WORDS = {"logits": r"logits?", "log_probs": rf"log[-_ .]?{_PROBS}", "probs": _PROBS}
KIND_WORD = re.compile(rf"(?<![a-z])(?:{'|'.join(_WORDS.values())})(?![a-z])", re.IGNORECASE)
# The value that rules a class out, for each kind that has one. The most exact kind is first.
MASKED = {"logits": -np.inf, "log_probs": -np.inf, "probs": 0.0}
_SAME = 0.002  # Half precision, or three decimals, moves a probability by less.
WHY = {
    "probs": "its rows sum to 1",
    "log_probs": "its rows' exponentials sum to 1",
    "logits": "its rows are not normalised",
}


def named_kind(key: str) -> str | None:
    """The kind that a key such as val/logits, y_proba or evidence_2 names."""
    for part in reversed(key.lower().split("/")):
        if part in OUTPUT_KINDS:
            return part
        # Within a longer name, alpha is more often a setting.
        if dirichlet := re.fullmatch(r"(evidence|alpha)s?[-_]?\d*", part):
            return dirichlet[1]
        if not re.search("(pre|before|no)[-_ ]?softmax", part) and (word := KIND_WORD.search(part)):
            return next(kind for kind, words in _WORDS.items() if re.fullmatch(words, word[0]))
    return None


def normalised_kind(rows: HostArray, share: float = 0.5) -> str | None:
    """probs or log_probs, if over that share of the rows are. The rest are refused when read."""
    for kind in ("probs", "log_probs"):
        some = _without_padding(np.where(np.isnan(rows), MASKED[kind], rows))
        fits = sums_to_one(kind, some) & ((some >= 0).all(axis=-1) | (kind != "probs"))
        if np.count_nonzero(fits) > share * len(some):
            return kind
    return None


def one_reading(kinds: Sequence[str | None], heads: Sequence[HostArray]) -> int | None:
    """Which to take of arrays that give the same probabilities, as logits and their softmax do."""
    if len(set(kinds)) < len(kinds) or len({head.shape[1:] for head in heads}) > 1:
        return None
    probs = []
    for kind, head in zip(kinds, heads, strict=True):
        if kind not in MASKED:
            return None
        values = head[: min(map(len, heads))].astype(np.float64)
        with np.errstate(all="ignore"):
            if values.ndim == 1:
                values = two_classes(values[:, None], str(kind))
            is_probs = kind == "probs"
            probs.append(
                values if is_probs else np.exp(values - logsumexp(np, values, -1)[..., None])
            )
    if not all(np.allclose(probs[0], other, rtol=0, atol=_SAME) for other in probs[1:]):
        return None
    return next(kinds.index(kind) for kind in MASKED if kind in kinds)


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
            f"{sums[np.abs(sums - 1).argmax()]:g}). {advice_for(rows)}"
        )
    if are_percentages(rows):
        raise UqError(f"{what} has rows that sum to 100. {advice_for(rows)}")
    warn(
        f"{what} is read as logits, though none of the values tried is negative. "
        "Give --kind logits to confirm it, or --kind evidence or --kind alpha."
    )
    return "logits"


def guess_binary_kind(what: str, key: str, pieces: Iterable[HostArray]) -> tuple[str, str]:
    """The kind of one value per sample, and why. All are read, as they may be sorted."""
    low, high, whole = np.inf, -np.inf, True
    for piece in pieces:
        low = np.fmin.reduce(piece, axis=None, dtype=np.float64, initial=low)
        high = np.fmax.reduce(piece, axis=None, dtype=np.float64, initial=high)
        whole = whole and bool(np.all(piece == np.floor(piece)))
    if whole:
        kind = "probs" if low >= 0 and high <= 1 else "logits"
        raise UqError(
            f"{what} has one whole number per sample, like labels. Give labels with --labels FILE. "
            f"If these are a binary model's outputs, give --kind {kind}."
        )
    if low >= 0 and high <= 1:
        return "probs", "it lies between 0 and 1"
    if high <= 0 or low >= 0:
        also = " or --kind log_probs" if high <= 0 else ""
        raise UqError(
            f"{what} has one value per sample, from {low:g} to {high:g}, all of one sign. If they "
            f"are a binary model's, give --kind logits{also}. If they are scores, give "
            f"--confidence {key} where higher is surer, or else --uncertainty {key}."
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
