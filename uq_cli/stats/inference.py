"""Intervals and paired tests."""

import math
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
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
    values: tuple[float, ...] = ()  # Each group's, if there are several.

    def to_fields(self, *, std: bool, interval: bool, prefix: str = "") -> dict[str, Any]:
        """For JSON. `std` and `interval` ask for those fields even if they are null."""
        more: dict[str, Any] = {"std": self.std} if std else {}
        more |= {"low": self.low, "high": self.high} if interval or self.low is not None else {}
        more |= {"skipped": self.skipped} if self.skipped else {}
        more |= {"values": list(map(json_number, self.values))} if self.values else {}
        named = {f"{prefix}_{name}" if prefix else name: value for name, value in more.items()}
        reason = {"reason": self.reason} if self.reason else {}
        return {prefix or "value": json_number(self.value)} | named | reason


@dataclass(frozen=True)
class GroupEstimate:
    """A metric in one group."""

    value: float
    # Each row's effect on the value, scaled so that the squares sum to the variance. For two
    # estimates on the same rows, the squared differences sum to the variance of their difference.
    # With several groups it is the effect on their mean, which they share: see `by_metric`.
    influence: HostArray | None = None
    draws: HostArray | None = None  # The value in each resample, or NaN if it has none there.
    trials: int = 0  # For a rate that gets an exact interval, the rows that it is a share of.


# For each group, an estimate or the reason why there is none.
Groups: TypeAlias = Sequence[GroupEstimate | str]
GroupMetrics: TypeAlias = dict[str, GroupEstimate | str]  # The same for one group, by metric.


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
    """A value with two independent errors: from the test rows, and from retraining."""

    value: float
    error: float  # The standard error over rows.
    group_error: float = 0  # The standard error over groups.
    freedom: float = 1  # Its degrees of freedom.

    @property
    def half_width(self) -> float:
        """Half the width of the 95% interval.

        Each error gets its own quantile (Banerjee, 1961). Satterthwaite's pooled degrees of
        freedom would cover too little with two or three groups.
        """
        if not self.group_error:
            return _Z * self.error
        t = float(special(np).stdtrit(self.freedom, 1 - ALPHA / 2))
        return math.hypot(_Z * self.error, t * self.group_error)

    @property
    def over_rows(self) -> "Difference":
        """The test of these trained models, and not of the recipe that made them."""
        return Difference(self.value, self.error)

    def p_below(self, bound: float) -> float:
        """One-sided: small if the true difference is below `bound`, over rows or over groups."""
        gap, found = self.value - bound, []
        if self.error:
            found.append(math.erfc(-gap / self.error / math.sqrt(2)) / 2)
        if self.group_error:
            found.append(float(special(np).stdtr(self.freedom, gap / self.group_error)))
        return min(found, default=float(gap >= 0))

    def p_value(self) -> float | None:
        """Two-sided, against no difference: the level at which the interval would reach 0."""
        gap = abs(self.value)
        if not self.group_error:
            if not self.error:
                return None if gap else 1.0
            return math.erfc(gap / self.error / math.sqrt(2))
        functions, low, high = special(np), 0.0, gap / self.group_error
        for _ in range(48):  # Bisect for Student's quantile.
            tail = float(functions.stdtr(self.freedom, -(t := (low + high) / 2)))
            over_rows = self.error and self.error * functions.ndtri(tail)
            low, high = (t, high) if math.hypot(over_rows, t * self.group_error) < gap else (low, t)
        return 2 * tail


def group_metrics(
    values: Mapping[str, float],
    draws: Iterable[Mapping[str, float]],
    influences: Mapping[str, HostArray],
) -> GroupMetrics:
    """`draws` gives the metrics that each resample has."""
    drawn = list(draws)
    return {
        metric: GroupEstimate(
            value,
            influences.get(metric),
            np.array([draw.get(metric, math.nan) for draw in drawn]) if drawn else None,
        )
        for metric, value in values.items()
    }


def by_metric(groups: Iterable[GroupMetrics]) -> dict[str, Groups]:
    """Each metric's groups. Their influences are averaged as they come, to hold few at once."""
    found: dict[str, list[GroupEstimate | str]] = {}
    totals: dict[str, HostArray] = {}
    for group in groups:
        for metric, each in group.items():
            if not isinstance(each, str) and (influence := each.influence) is not None:
                totals[metric] = totals[metric] + influence if metric in totals else influence
                each = replace(each, influence=None)
            found.setdefault(metric, []).append(each)
    for metric, total in totals.items():
        mean = total / len(found[metric]) if found[metric][1:] else total
        found[metric] = [
            each if isinstance(each, str) else replace(each, influence=mean)
            for each in found[metric]
        ]
    return dict(found)


def average(sets: Sequence[Groups]) -> Groups:
    """The mean of one metric over several sets, taken within each group.

    Influences are added row by row. That is right for the rows of the ID set and of its shifted
    copies, and for unrelated rows the products that it adds to the variance average to zero.
    """
    if reason := next(filter(None, map(_reason, sets)), None):
        return [reason]
    firsts, influence = [_estimates(groups)[0] for groups in sets], None
    influences = [first.influence for first in firsts if first.influence is not None]
    if len(influences) == len(sets):
        influence = np.zeros(max(map(len, influences)))
        for each in influences:
            influence[: len(each)] += each / len(sets)
    drawn = [first.draws for first in firsts if first.draws is not None]
    draws = np.mean(drawn, axis=0) if drawn else None
    within = zip(*map(_values, sets), strict=True)
    return [GroupEstimate(sum(values) / len(sets), influence, draws) for values in within]


def estimate(metric: str, groups: Groups) -> Estimate:
    """The interval is exact, DeLong's or the bootstrap's. With groups, Student's t widens it."""
    if reason := _reason(groups):
        return Estimate(None, reason=reason)
    estimates, values = _estimates(groups), _values(groups)
    if not all(map(math.isfinite, values)):
        total = sum(values)
        return Estimate(None, reason="infinite scores") if math.isnan(total) else Estimate(total)
    if len(values) == 1:
        if estimates[0].trials or metric == "auroc":
            return _over_rows(metric, values[0], estimates)
        return _percentiles(values[0], estimates[0].draws)
    mean, limits = _mean(values), METRICS[metric]
    rows = _over_rows(metric, mean.value, estimates)
    below, above = (
        math.hypot(mean.half_width, 0 if end is None else end - mean.value)
        for end in (rows.low, rows.high)
    )
    found = Estimate(mean.value, statistics.stdev(values), values=tuple(values))
    if not below and not above:
        return found
    low, high = max(mean.value - below, limits.least), min(mean.value + above, limits.most)
    return replace(found, low=float(low), high=float(high))


def difference(run: Groups, base: Groups) -> Difference | None:
    """`run` minus `base` with its standard errors, or None if they cannot be estimated."""
    ours, theirs = _values(run), _values(base)
    if _reason(run) or _reason(base) or not all(map(math.isfinite, ours + theirs)):
        return None
    a, b = _estimates(run)[0].influence, _estimates(base)[0].influence
    error = None if a is None or b is None else _norm(a - b)
    if len(ours) == len(theirs) == 1:
        return None if error is None else Difference(ours[0] - theirs[0], error)
    if len(ours) == len(theirs):
        found = _mean([a - b for a, b in zip(ours, theirs, strict=True)])
    else:
        found = _unpaired(ours, theirs)
    return replace(found, error=error or 0)


def estimate_difference(metric: str, run: Groups, base: Groups) -> Estimate:
    """`run` minus `base`, with the interval of their test, or else of the bootstrap."""
    if reason := _reason(run) or _reason(base):
        return Estimate(None, reason=reason)
    if test := difference(run, base):
        span, reach = float(METRICS[metric].most - METRICS[metric].least), test.half_width
        low, high = max(test.value - reach, -span), min(test.value + reach, span)
        return Estimate(test.value, None, low, high)
    value = statistics.fmean(_values(run)) - statistics.fmean(_values(base))
    if not math.isfinite(value):
        return Estimate(None, reason="both are infinite") if math.isnan(value) else Estimate(value)
    a, b = _estimates(run)[0].draws, _estimates(base)[0].draws
    return _percentiles(value, None if a is None or b is None else a - b)


def exact_interval(successes: float, trials: int) -> tuple[float, float]:
    """Clopper and Pearson's 95% interval for a rate."""
    quantile, failures = special(np).betaincinv, trials - successes
    low = quantile(successes, failures + 1, ALPHA / 2) if successes > 0 else 0
    high = quantile(successes + 1, failures, 1 - ALPHA / 2) if failures > 0 else 1
    return float(low), float(high)


def mcnemar(run: HostArray, base: HostArray) -> float:
    """The exact one-sided p-value that `run` is right less often. Both are (groups, rows).

    With groups, a row counts by how far its share of right answers moved.
    """
    gains = run.mean(axis=0) - base.mean(axis=0)
    lost, gained = -gains[gains < 0].sum(), gains[gains > 0].sum()
    if not lost:
        return 1.0
    # In units of a typical move, so that one bad seed of five shows as clearly as it would alone.
    # That needs gains and losses of equal models to be alike, as they are with equally many groups.
    unit = np.sum(gains**2) / (lost + gained) if len(run) == len(base) else 1
    return float(special(np).betainc(lost / unit, gained / unit + 1, 0.5))


def holm_verdicts(tests: Sequence[Difference | None]) -> list[tuple[float | None, bool]]:
    """Each test's `holm_p_values`, and whether only a lack of groups keeps it from significance."""
    p_values = holm_p_values(tests)
    if not any(test and test.group_error for test in tests):
        return [(p, False) for p in p_values]
    over_rows = holm_p_values([test.over_rows if test else None for test in tests])
    return [
        (p, p is not None and rows is not None and rows <= ALPHA < p)
        for p, rows in zip(p_values, over_rows, strict=True)
    ]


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
    return Difference(statistics.mean(values), 0, error, len(values) - 1)


def _unpaired(ours: list[float], theirs: list[float]) -> Difference:
    value = statistics.mean(ours) - statistics.mean(theirs)
    fewer, more = sorted((ours, theirs), key=len)
    if len(fewer) == 1:  # Assume that a single training varies as much as the other run's do.
        error = statistics.stdev(more) * math.sqrt(1 + 1 / len(more))
        return Difference(value, 0, error, len(more) - 1)
    means = _mean(ours), _mean(theirs)
    if not (error := math.hypot(*(mean.group_error for mean in means))):
        return Difference(value, 0)
    freedom = 1 / sum((mean.group_error / error) ** 4 / mean.freedom for mean in means)
    return Difference(value, 0, error, freedom)


def _over_rows(metric: str, value: float, groups: list[GroupEstimate]) -> Estimate:
    """The interval that the sampling of the test rows gives the groups' mean, `value`."""
    if trials := min(group.trials for group in groups):
        if metric != "f1":
            return Estimate(value, None, *exact_interval(value * trials, trials))
        # F1 is 2 J / (1 + J), for the rate J of hits among rows with that label or prediction.
        low, high = exact_interval(value / (2 - value) * trials, trials)
        return Estimate(value, None, 2 * low / (1 + low), 2 * high / (1 + high))
    if groups[0].influence is None or not (reach := _Z * _norm(groups[0].influence)):
        return Estimate(value)
    if metric != "auroc":
        return Estimate(value, None, value - reach, value + reach)
    # DeLong's, on the logit scale, which keeps its coverage near 1, where AUROCs usually are.
    odds = math.exp(reach / (value * (1 - value)))
    low, high = (value / (value + (1 - value) * factor) for factor in (odds, 1 / odds))
    return Estimate(value, None, low, high)


def _percentiles(value: float, draws: HostArray | None) -> Estimate:
    if draws is None:
        return Estimate(value)
    defined = draws[~np.isnan(draws)]
    ends = np.quantile(defined, [ALPHA / 2, 1 - ALPHA / 2]).tolist() if len(defined) else [None] * 2
    return Estimate(value, None, ends[0], ends[1], skipped=len(draws) - len(defined))
