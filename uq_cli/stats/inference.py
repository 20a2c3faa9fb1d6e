"""Intervals and paired tests."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from uq_cli.backend import HostArray, special
from uq_cli.spec import UqError
from uq_cli.stats.metrics import METRICS
from uq_cli.text import json_number

ALPHA = 0.05  # The significance level of every interval and test.
_Z = statistics.NormalDist().inv_cdf(1 - ALPHA / 2)
_FEWEST_RESAMPLES = 40  # With fewer, 2.5% of them is less than one.
_MOST_RESAMPLES = 1_000_000


@dataclass(frozen=True)
class Estimate:
    """A metric's value and 95% interval, or the reason why it has none.

    With groups, the value is their mean and `std` their standard deviation.
    """

    value: float | None
    std: float | None = None
    low: float | None = None
    high: float | None = None
    reason: str | None = None
    skipped: int = 0  # Resamples in which the metric was undefined.

    def to_fields(self, *, std: bool, interval: bool, prefix: str = "") -> dict[str, Any]:
        """For JSON. `std` and `interval` ask for those fields even if they are null."""
        more: dict[str, Any] = {"std": self.std} if std else {}
        more |= {"low": self.low, "high": self.high} if interval or self.low is not None else {}
        more |= {"skipped": self.skipped} if self.skipped else {}
        named = {f"{prefix}_{name}" if prefix else name: value for name, value in more.items()}
        reason = {"reason": self.reason} if self.reason else {}
        return {prefix or "value": json_number(self.value)} | named | reason


@dataclass(frozen=True)
class GroupEstimate:
    """A metric in one group."""

    value: float
    # Each row's effect on the value, scaled so that the squares sum to the variance. For two
    # estimates on the same rows, the squared differences sum to the variance of their difference.
    influence: HostArray | None = None
    draws: HostArray | None = None  # The value in each resample, or NaN if it has none there.


# For each group, an estimate or the reason why there is none.
Groups: TypeAlias = Sequence[GroupEstimate | str]


@dataclass(frozen=True)
class Bootstrap:
    resamples: int = 0
    seed: int = 0

    def __post_init__(self) -> None:
        if self.resamples and not _FEWEST_RESAMPLES <= self.resamples <= _MOST_RESAMPLES:
            raise UqError(
                f"--bootstrap is {self.resamples}. Give {_FEWEST_RESAMPLES} to "
                f"{_MOST_RESAMPLES:,} resamples; 1000 is usual."
            )
        if self.seed < 0:
            raise UqError(f"--seed is {self.seed}. Give 0 or more.")

    def picks(self, rows: int, *, ood: bool = False) -> Iterator[HostArray]:
        """The rows of each resample. All scores and runs get the same, for paired tests."""
        rng = np.random.default_rng([self.seed, ood])
        return (rng.integers(rows, size=rows) for _ in range(self.resamples))


@dataclass(frozen=True)
class Difference:
    value: float
    error: float  # The standard error.
    freedom: float = math.inf  # Degrees of freedom.

    @property
    def half_width(self) -> float:
        """Half the width of the 95% interval."""
        if self.freedom == math.inf:
            return _Z * self.error
        return float(special(np).stdtrit(self.freedom, 1 - ALPHA / 2)) * self.error

    def p_below(self, bound: float) -> float:
        """One-sided: small if the true difference is below `bound`."""
        if not self.error:
            return float(self.value >= bound)
        t = (self.value - bound) / self.error
        if self.freedom == math.inf:
            return math.erfc(-t / math.sqrt(2)) / 2
        return float(special(np).stdtr(self.freedom, t))

    def p_value(self) -> float | None:
        """Two-sided, against no difference."""
        if not self.error:
            return None if self.value else 1.0
        return 2 * Difference(-abs(self.value), self.error, self.freedom).p_below(0)


def estimate(metric: str, groups: Groups) -> Estimate:
    """The interval is Student's t over groups, or else DeLong's or the bootstrap's."""
    if reason := _reason(groups):
        return Estimate(None, reason=reason)
    first, values = _estimates(groups)[0], _values(groups)
    if not all(map(math.isfinite, values)):
        total = sum(values)
        return Estimate(None, reason="infinite scores") if math.isnan(total) else Estimate(total)
    if len(values) > 1:
        mean, limits = _mean(values), METRICS[metric]
        low = max(mean.value - mean.half_width, float(limits.least)) if mean.error else None
        high = min(mean.value + mean.half_width, float(limits.most)) if mean.error else None
        return Estimate(mean.value, statistics.stdev(values), low, high)
    if metric == "auroc":
        return _delong(first)
    return _percentiles(first.value, first.draws)


def difference(run: Groups, base: Groups) -> Difference | None:
    """`run` minus `base` with its standard error, or None if that cannot be estimated."""
    ours, theirs = _values(run), _values(base)
    if _reason(run) or _reason(base) or not all(map(math.isfinite, ours + theirs)):
        return None
    if len(ours) == len(theirs) > 1:
        return _mean([a - b for a, b in zip(ours, theirs, strict=True)])
    if len(ours) != len(theirs):
        return _unpaired(ours, theirs)
    a, b = _estimates(run)[0].influence, _estimates(base)[0].influence
    return None if a is None or b is None else Difference(ours[0] - theirs[0], _norm(a - b))


def estimate_difference(metric: str, run: Groups, base: Groups) -> Estimate:
    """`run` minus `base`, with the interval of their test, or else of the bootstrap."""
    if reason := _reason(run) or _reason(base):
        return Estimate(None, reason=reason)
    if test := difference(run, base):
        span = float(METRICS[metric].most - METRICS[metric].least)
        low, high = (
            max(test.value - test.half_width, -span),
            min(test.value + test.half_width, span),
        )
        return Estimate(test.value, None, low, high)
    value = statistics.fmean(_values(run)) - statistics.fmean(_values(base))
    if not math.isfinite(value):
        return Estimate(None, reason="both are infinite") if math.isnan(value) else Estimate(value)
    a, b = _estimates(run)[0].draws, _estimates(base)[0].draws
    return _percentiles(value, None if a is None or b is None else a - b)


def holm_p_values(tests: Sequence[Difference | None]) -> list[float | None]:
    """Two-sided, after Holm's correction. A test that has no p-value still counts in it."""
    raw = [test.p_value() if test else None for test in tests]
    adjusted = holm([1 if p is None else p for p in raw])
    return [None if p is None else corrected for p, corrected in zip(raw, adjusted, strict=True)]


def holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    scaled = np.array(p_values)[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return [float(p) for p in adjusted]


def _estimates(groups: Groups) -> list[GroupEstimate]:
    return [group for group in groups if not isinstance(group, str)]


def _values(groups: Groups) -> list[float]:
    return [group.value for group in _estimates(groups)]


def _reason(groups: Groups) -> str | None:
    for number, reason in enumerate(groups):
        if isinstance(reason, str):
            return f"{reason} in group {number}" if _estimates(groups) else reason
    return None


def _norm(values: HostArray) -> float:
    return math.sqrt(np.einsum("i,i", values, values))  # BLAS would start threads of its own.


def _mean(values: list[float]) -> Difference:
    error = statistics.stdev(values) / math.sqrt(len(values))
    return Difference(statistics.mean(values), error, len(values) - 1)


def _unpaired(ours: list[float], theirs: list[float]) -> Difference:
    value = statistics.mean(ours) - statistics.mean(theirs)
    fewer, more = sorted((ours, theirs), key=len)
    if len(fewer) == 1:  # Assume that a single training varies as much as the other run's do.
        error = statistics.stdev(more) * math.sqrt(1 + 1 / len(more))
        return Difference(value, error, len(more) - 1)
    means = _mean(ours), _mean(theirs)
    error = math.hypot(*(mean.error for mean in means))
    if not error:
        return Difference(value, 0)
    return Difference(value, error, 1 / sum((m.error / error) ** 4 / m.freedom for m in means))


def _delong(auroc: GroupEstimate) -> Estimate:
    """On the logit scale, which keeps its coverage near 1, where AUROCs usually are."""
    value, error = auroc.value, 0 if auroc.influence is None else _norm(auroc.influence)
    if not error:
        return Estimate(value)
    odds = math.exp(_Z * error / (value * (1 - value)))
    low, high = (value / (value + (1 - value) * factor) for factor in (odds, 1 / odds))
    return Estimate(value, None, low, high)


def _percentiles(value: float, draws: HostArray | None) -> Estimate:
    if draws is None:
        return Estimate(value)
    defined = draws[~np.isnan(draws)]
    ends = np.quantile(defined, [ALPHA / 2, 1 - ALPHA / 2]).tolist() if len(defined) else [None] * 2
    return Estimate(value, None, ends[0], ends[1], skipped=len(draws) - len(defined))
