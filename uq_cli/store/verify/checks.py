"""Checks on the values of model outputs, and on what is saved beside them."""

from collections.abc import Callable

import numpy as np

from uq_cli.backend import Array, HostArray, is_tensor, to_host
from uq_cli.spec import UqError

UNLABELLED = (-1, -100)
SUM_TOLERANCE = 0.01


def check_values(source: str, kind: str, values: Array, place: Callable[[int, int], str]) -> None:
    """Refuse the first bad row of `values` (rows, members, classes), as `place` names it."""
    if is_tensor(values) and kind == "logits" and bool(values.amax(-1).isfinite().all()):
        return  # Cleared without leaving its device.
    values = to_host(values)
    with np.errstate(all="ignore"):
        faults = [fault for fault in _faults(kind, values) if fault[0].any()]
    if faults:
        bad, found, advice = min(faults, key=lambda fault: int(fault[0].argmax()))
        row, member = divmod(int(bad.argmax()), values.shape[1])
        with np.errstate(all="ignore"):
            what = found(values[row, member].astype(np.float64))
        raise UqError(f"{source}: {what} in {place(row, member)}. {advice}")


# Which rows and members have the fault, its description from such a row, and what to do.
Fault = tuple[HostArray, Callable[[HostArray], str], str]


def _faults(kind: str, values: HostArray) -> list[Fault]:
    low, high = values.min(), values.max()
    faults: list[Fault] = []

    def add(bad: HostArray, found: Callable[[HostArray], str], advice: str) -> None:
        faults.append((np.any(np.atleast_3d(bad), axis=-1), found, advice))

    # Two reductions clear a good block. A NaN fails every comparison, and so enters every branch.
    if not high < np.inf:
        advice = "Check the model for overflow, or drop that row."
        add(np.isnan(values), lambda _: f"NaN {kind}", advice)
        add(values == np.inf, lambda _: f"+inf {kind}", advice)
    if kind == "logits" and not low > -np.inf:
        masked = (values == -np.inf).all(axis=-1)
        add(masked, lambda _: "every logit is -inf", "Leave one class unmasked, or drop that row.")
    other_kind = "If these are logits, give --kind logits."
    if kind in ("probs", "evidence") and not low >= 0:
        add(values < 0, lambda row: f"negative {kind} ({row.min():g})", other_kind)
    if kind == "tau" and not low >= 0:
        add(values < 0, lambda row: f"negative tau ({row.min():g})", "Save it after its softplus.")
    if kind == "alpha" and not low > 0:
        advice = "It must be above 0. If this is evidence, give --kind evidence."
        add(values <= 0, lambda row: f"alpha of {row.min():g}", advice)
    if kind in ("alpha", "evidence") and not float(high) * values.shape[-1] < 1e308:
        huge = ~(values.sum(axis=-1, dtype=np.float64) < 1e308)
        add(huge, lambda _: f"{kind} that sums to over 1e308", "Cap the model's evidence.")
    if kind in ("probs", "log_probs"):

        def sums(rows: HostArray) -> HostArray:
            probs = rows if kind == "probs" else np.exp(rows, dtype=np.float64)
            return np.asarray(probs.sum(axis=-1, dtype=np.float64))

        # The margin lets in rows such as (0.33, 0.33, 0.33), which round to just outside.
        off = np.abs(sums(values) - 1) > SUM_TOLERANCE + 1e-6
        advice = f"They must sum to 1 within 1%. Check --axes. {other_kind}"
        add(off, lambda row: f"probabilities that sum to {float(sums(row)):g}", advice)
    return faults


def check_rows(source: str, key: str, found: tuple[int, ...], shape: tuple[int, ...]) -> None:
    """Refuse an array that lacks one entry for each row of outputs of this shape."""
    if found in (shape, (*shape, 1)):
        return
    if len(shape) == 1 and found[1:] in ((), (1,)) and found:
        has = f"has {found[0]:,} rows but the outputs have {shape[0]:,}"
    else:
        has = f"has shape {found} but the outputs need {shape}, one value a sample"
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
