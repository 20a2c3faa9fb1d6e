"""Checks that refuse an input: on its values, its columns, its prior and its size."""

from collections.abc import Callable, Iterator

import numpy as np

from uq_cli.backend import Array, HostArray, is_tensor, to_host
from uq_cli.spec import Header, UqError
from uq_cli.store.verify import values as looks

UNLABELLED = (-1, -100)
MOST_CLASSES = 10_000_000
_FEW_ROWS = 0.05  # As a share of a block.
_MOST_MEMBERS = 1_000_000  # And as many groups.
_MOST_SAMPLE_BYTES = 64_000_000_000  # All its members, tokens or pixels, and classes, as stored.


def check_values(source: str, kind: str, values: Array, place: Callable[[int, int], str]) -> None:
    """Refuse the first bad row of `values` (rows, members, classes), as `place` names it."""
    if is_tensor(values) and kind == "logits" and bool(values.amax(-1).isfinite().all()):
        return  # Cleared without leaving its device.
    values = to_host(values)
    if kind == "logits" and values.max() < np.inf and values[..., 0].min() > -np.inf:
        return  # Every row has a class that is not masked.
    with np.errstate(all="ignore"):
        # Two reductions clear most blocks. A NaN fails every comparison, and so clears nothing.
        low, high = values.min(), values.max()
        faults = [
            (np.atleast_3d(bad).any(axis=-1), describe, advice)
            for check in (_finite, *_CHECKS[kind])
            for bad, describe, advice in check(kind, values, low, high)
            if bad.any()
        ]
        if faults:
            bad, describe, advice = min(faults, key=lambda fault: int(fault[0].argmax()))
            row, member = divmod(int(bad.argmax()), values.shape[1])
            what = describe(values[row, member].astype(np.float64))
            raise UqError(f"{source}: {what} in {place(row, member)}. {advice}")


# Where a fault is, a function that describes it from such a row, and what to do.
Faults = Iterator[tuple[HostArray, Callable[[HostArray], str], str]]


def _finite(kind: str, values: HostArray, low: float, high: float) -> Faults:
    if not high < np.inf:
        advice = "Check the model for overflow, or drop that row."
        yield np.isnan(values), lambda _: f"NaN {kind}", advice
        yield values == np.inf, lambda _: f"+inf {kind}", advice


def _one_unmasked(kind: str, values: HostArray, low: float, high: float) -> Faults:
    if not low > -np.inf:
        advice = "Leave one class unmasked, or drop that row."
        yield (values == -np.inf).all(axis=-1), lambda _: "every logit is -inf", advice


def _not_negative(kind: str, values: HostArray, low: float, high: float) -> Faults:
    if not low >= 0:
        advice = "Save it after its softplus." if kind == "tau" else _advice(values, values < 0)
        yield values < 0, lambda row: f"negative {kind} ({row.min():g})", advice


def _positive(kind: str, values: HostArray, low: float, high: float) -> Faults:
    if not low > 0:
        advice = "If this is evidence, give --kind evidence."
        advice = f"It must be above 0. {_advice(values, values < 0) if low < 0 else advice}"
        yield values <= 0, lambda row: f"{kind} of {row.min():g}", advice


def _finite_sum(kind: str, values: HostArray, low: float, high: float) -> Faults:
    if not float(high) * values.shape[-1] < 1e308:
        huge = ~(values.sum(axis=-1, dtype=np.float64) < 1e308)
        yield huge, lambda _: f"{kind} that sums to over 1e308", "Cap the model's evidence."


def _sum_of_one(kind: str, values: HostArray, low: float, high: float) -> Faults:
    # A row with a NaN is reported by `_finite`, which comes first.
    if (off := ~looks.sums_to_one(kind, values)).any():
        advice = f"They must sum to 1 within 1%. {_advice(values, off)}"
        yield off, lambda row: f"probabilities that sum to {float(looks.sums(kind, row)):g}", advice


def _advice(values: HostArray, bad: HostArray) -> str:
    """A few bad rows among good ones are damage, which no other reading would mend."""
    if np.atleast_3d(bad).any(axis=-1).mean() <= _FEW_ROWS:
        return "Correct that row, or drop it."
    return looks.advice_for(values)


# By what an array holds. A mixture's three arrays are checked as alpha, probs and tau.
_CHECKS = {
    "logits": [_one_unmasked],
    "probs": [_not_negative, _sum_of_one],
    "log_probs": [_sum_of_one],
    "evidence": [_not_negative, _finite_sum],
    "alpha": [_positive, _finite_sum],
    "tau": [_not_negative],
}


def check_rows(source: str, key: str, found: tuple[int, ...], shape: tuple[int, ...]) -> None:
    """Refuse an array that lacks one entry for each row of outputs of this shape."""
    if found in (shape, (*shape, 1)):
        return
    if len(shape) == 1 and found[1:] in ((), (1,)) and found:
        has = f"has {found[0]:,} rows but the outputs have {shape[0]:,}"
    else:
        has = f"has shape {found} but the outputs need {shape}, one value per sample"
    raise UqError(f"{source}: '{key}' {has}. Export both from the same split, or check --axes.")


def per_row(source: str, key: str, values: HostArray, shape: tuple[int, ...]) -> HostArray:
    check_rows(source, key, values.shape, shape)
    return values.reshape(-1)


def check_prior(source: str, prior: object, classes: int) -> tuple[float, ...]:
    try:
        values = np.array(prior.split(",") if isinstance(prior, str) else prior, float).ravel()
    except (TypeError, ValueError):
        values = np.empty(0)
    if len(values) not in (1, classes) or not np.all((values > 0) & (values < 1e100)):
        raise UqError(
            f"{source}: the prior is {prior}. Give --prior one number above 0, or one for each of "
            f"the {classes:,} classes, separated by commas."
        )
    return tuple(np.broadcast_to(values, classes).tolist())


def check_limits(source: str, header: Header, itemsize: int) -> None:
    sample = header.members * header.rows_per_sample * header.classes * itemsize
    for found, most, what in (
        (header.classes, MOST_CLASSES, "classes"),
        (header.members, _MOST_MEMBERS, "members"),
        (header.groups, _MOST_MEMBERS, "groups"),
        (sample, _MOST_SAMPLE_BYTES, "bytes in one sample"),
    ):
        if found > most:
            raise UqError(
                f"{source}: it has {found:,} {what}, and uq takes up to {most:,}. "
                "Check --axes, and that the file is not damaged."
            )
