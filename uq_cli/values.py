"""Which rows of outputs are valid, and what they look like. Classes are the last axis."""

import math
from collections import Counter
from collections.abc import Callable

import numpy as np

from uq_cli.backend import Array, HostArray, is_tensor, namespace, to_host
from uq_cli.spec import MIXTURE, Header, UqError

SUM_TOLERANCE = 0.01
MOST_CLIPPED = 0.1  # How far outside 0 to 1 the one probability of a binary model may lie.
# The value that rules a class out, for each kind that has one. The most exact kind is first.
MASKED = {"logits": -np.inf, "log_probs": -np.inf, "probs": 0.0}
_MIXTURE_PARTS = ("alpha", "probs", "tau")
_MOST_LOST = 0.5  # Of a row's sum, to rounding.
_DECIMALS = range(2, 7)  # Whole tenths are taken as exact, since people type them.
_FEW_ROWS = 0.05  # As a share of a block.


def valid_rows(kind: str, values: HostArray) -> HostArray:
    """For `values` shaped (rows, members, classes): which can be scored, as (rows, members)."""
    if kind == MIXTURE:
        parts = zip(_MIXTURE_PARTS, np.split(values, 3, axis=1), strict=True)
        return np.concatenate([valid_rows(*part) for part in parts], axis=1)
    is_normalised = kind in ("probs", "log_probs")
    valid = sums_to_one(kind, values) if is_normalised else np.full(values.shape[:-1], True)
    # The extremes of the whole block spare most of the slower tests per row. NaN spares none.
    low = np.minimum.reduce(values[..., 0] if kind == "logits" else values, None, initial=np.inf)
    high = np.maximum.reduce(values, None, initial=-np.inf)
    if not (low > -np.inf and high < np.inf):
        valid &= np.isfinite(values.max(axis=-1))
    is_above = np.greater if kind == "alpha" else np.greater_equal
    if kind not in ("logits", "log_probs") and not is_above(low, 0):
        valid &= is_above(values.min(axis=-1), 0)
    if kind in ("evidence", "alpha") and not float(high) * values.shape[-1] < 1e308:
        valid &= sums("probs", values) < 1e308
    return valid


def check_values(kind: str, values: Array, locate: Callable[[int, int], tuple[str, str]]) -> None:
    """Refuse the first invalid row. `locate` gives the file and the place of a row and member."""
    if is_tensor(values) and kind == "logits" and bool(values.amax(-1).isfinite().all()):
        return  # Cleared without leaving its device.
    values = to_host(values)
    if (valid := valid_rows(kind, values)).all():
        return
    row, member = divmod(int(valid.argmin()), valid.shape[1])
    if kind == MIXTURE:
        kind, values, member = _MIXTURE_PARTS[member], values[:, member : member + 1], 0
    # A few bad rows among good ones are damage, which no other reading would mend.
    is_damage = np.mean(~valid.all(axis=1)) <= _FEW_ROWS
    advice = "Correct that row, or drop it." if is_damage else advice_for(values)
    fault, advice = _fault(kind, values[row, member].astype(np.float64), advice)
    file, place = locate(row, member)
    raise UqError(f"{file}: {fault} in {place}. {advice}")


def _fault(kind: str, row: HostArray, advice: str) -> tuple[str, str]:
    """What is wrong with an invalid row, and what to do."""
    if not row.max() < np.inf:
        found = "NaN" if np.isnan(row).any() else "+inf"
        return f"{found} {kind}", "Check the model for overflow, or drop that row."
    if kind == "logits":
        return "every logit is -inf", "Leave one class unmasked, or drop that row."
    if kind == "alpha" and row.min() <= 0:
        advice = advice if row.min() < 0 else "If this is evidence, give --kind evidence."
        return f"alpha of {row.min():g}", f"It must be above 0. {advice}"
    if kind == "probs" and _is_one_column(row):
        return f"a probability of {row[1]:g}", advice
    if kind != "log_probs" and row.min() < 0:
        advice = "Save it after its softplus." if kind == "tau" else advice
        return f"negative {kind} ({row.min():g})", advice
    if kind in ("evidence", "alpha"):
        return f"{kind} that sums to over 1e308", "Cap the model's evidence."
    total = float(sums(kind, row))
    return f"probabilities that sum to {total:g}", f"They must sum to 1 within 1%. {advice}"


def _is_one_column(rows: HostArray) -> bool:
    """Whether they look as `two_classes` makes them from a binary model's probabilities."""
    return rows.shape[-1] == 2 and bool(np.all(rows[..., 0] == 1 - rows[..., 1]))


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


def two_classes(values: Array, kind: str) -> Array:
    """From (..., 1), the value for class 1, to (..., 2)."""
    xp = namespace(values)
    if kind == "logits":
        return xp.concat([xp.zeros_like(values), values], axis=-1)
    values = xp.astype(values, xp.float64)
    with np.errstate(all="ignore"):
        other = 1 - values if kind == "probs" else xp.log(xp.abs(xp.expm1(values)))
    return xp.concat([other, values], axis=-1)


def as_members(header: Header, values: HostArray) -> HostArray:
    """(rows, members, classes). A mixture's three arrays become one member."""
    return values[:, :1] + values[:, 1:2] * values[:, 2:] if header.kind == MIXTURE else values


@np.errstate(all="ignore")
def probabilities(header: Header, values: HostArray) -> HostArray:
    """Each member's, by plain formulas. They serve checks and decisions, but no score."""
    weights = as_members(header, values).astype(np.float64)
    if header.kind in ("logits", "log_probs"):
        weights = np.exp(weights - weights.max(axis=-1, keepdims=True))
    elif header.kind == "evidence":
        weights += header.prior
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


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


@np.errstate(all="ignore")
def varied_rows(values: HostArray) -> HostArray:
    """As float64 (rows, classes), without the constant rows, which may be padding."""
    rows = values.reshape(-1, values.shape[-1]).astype(np.float64)
    varied = rows.max(axis=-1) > rows.min(axis=-1)  # False for a row with a NaN.
    return np.asarray(rows[varied] if varied.any() else rows[~np.isnan(rows).any(axis=-1)])


def normalised_kind(values: HostArray, share: float = 0.5) -> str | None:
    """probs or log_probs, if over that share of the rows are. A NaN counts as a masked class."""
    for kind in ("probs", "log_probs"):
        rows = varied_rows(np.where(np.isnan(values), MASKED[kind], values))
        if np.count_nonzero(valid_rows(kind, rows[:, None])) > share * len(rows):
            return kind
    return None


def are_nearly_unit(values: HostArray) -> bool:
    """Whether they lie almost wholly between 0 and 1, as logits do not."""
    return bool(np.mean((values >= 0) & (values <= 1)) >= 0.95)


def mismatches(saved: HostArray, votes: HostArray) -> HostArray:
    """Per row: whether a saved prediction is not the vote, however it spells the classes."""
    pairs = list(zip(saved.tolist(), votes.tolist(), strict=False))
    meaning, taken = {}, set()
    for (value, vote), _ in Counter(pairs).most_common():
        if value not in meaning and vote not in taken:
            meaning[value] = vote
            taken.add(vote)
    return np.array([meaning.get(value) != vote for value, vote in pairs], bool)


def are_percentages(rows: HostArray) -> bool:
    return not (rows < 0).any() and normalised_kind(rows.astype(np.float64) / 100) == "probs"


def are_some_log_probabilities(rows: HostArray) -> bool:
    """Whether they could be the log-probabilities of some classes, with others left out."""
    total = sums("log_probs", rows)
    return not (total > 1 + SUM_TOLERANCE).any() and bool((total < 1 - SUM_TOLERANCE).any())


@np.errstate(all="ignore")
def advice_for(rows: HostArray) -> str:
    """What to do with rows that do not fit their kind. It offers only readings that they fit."""
    if kind := normalised_kind(rows):
        what = "probabilities" if kind == "probs" else "log-probabilities"
        return f"If they are {what}, give --kind {kind}."
    if _is_one_column(rows) and rows[..., 1].max() <= 0:
        return "If they are log-probabilities, give --kind log_probs."
    if are_percentages(rows) or (_is_one_column(rows) and np.all(abs(rows[..., 1] - 50) <= 50)):
        return "If they are percentages, divide them by 100."
    for base in (2, 10):
        if normalised_kind(rows.astype(np.float64) * math.log(base)) == "log_probs":
            return f"If they are logarithms to base {base}, multiply them by ln {base}."
    if not (rows < 0).any() and normalised_kind(rows / 255) == "probs":
        return "If they are probabilities in 8 bits, divide each row by its sum."
    if not ((rows < 0) | (rows > 1)).any():
        return (
            "If each is the probability of a label of its own, give --multilabel --kind probs. "
            "If each is a member of a binary model, give --axes nm or mn. "
            "Otherwise check that --key and --axes take every class, and nothing else."
        )
    if are_some_log_probabilities(rows):
        return "If some classes were left out, save them all; --kind logits ignores the others."
    if not (rows < 0).any() and np.mean(rows.max(axis=-1) <= 1) > 0.5:
        return "Correct that row, or drop it."
    return "If they are logits, give --kind logits."
