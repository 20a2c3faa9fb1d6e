"""Estimates of a metric, or of its difference between two runs, with their intervals."""

import math
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from uq_cli.backend import HostArray, special
from uq_cli.spec import UqError
from uq_cli.stats.costs import MeanCost
from uq_cli.stats.metrics import BINARY_METRICS, METRICS
from uq_cli.stats.significance import ALPHA, Difference, Z
from uq_cli.stats.units import Units
from uq_cli.text import json_number

_FEWEST_RESAMPLES = 40  # With fewer, 2.5% of them is less than one.
_MOST_RESAMPLES = 1_000_000
_UNSEEN = 0.25  # See `_with_unseen_mistake`.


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
        more |= {"reason": self.reason} if self.reason else {}
        named = {f"{prefix}_{name}" if prefix else name: value for name, value in more.items()}
        return {prefix or "value": json_number(self.value)} | named


@dataclass(frozen=True)
class Observed:
    """A metric's value in each group, and what its interval is made from."""

    values: Sequence[float]
    # Each unit's effect on the groups' mean, scaled so that the squares sum to the variance. For
    # two metrics on the same rows, the squared differences sum to the variance of their difference.
    influence: HostArray | None = None
    draws: HostArray | None = None  # The value in each resample, or NaN if it has none there.
    trials: float = 0  # For a rate that gets an exact interval, its `Units.trials`.
    # For an area under a curve of mistakes or of class 1: the units on the smaller side.
    mistakes: int = 0
    step: float = 0  # For a cost, its `MeanCost.step`.


ByMetric: TypeAlias = dict[str, Observed | str]  # Text is the reason why a metric has no value.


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

    def picks(self, units: Units, *, ood: bool = False) -> Iterator[HostArray]:
        """The rows of each resample. All scores and runs get the same, for paired tests."""
        rng = np.random.default_rng([self.seed, ood])
        return (units.resample(rng) for _ in range(self.resamples))


def in_one_group(
    values: Mapping[str, float],
    draws: Iterable[Mapping[str, float]],
    influences: Mapping[str, HostArray],
) -> ByMetric:
    """`draws` gives the metrics that each resample has."""
    drawn, found = list(draws), ByMetric()
    for metric, value in values.items():
        resampled = np.array([draw.get(metric, math.nan) for draw in drawn]) if drawn else None
        found[metric] = Observed([value], influences.get(metric), resampled)
    return found


def over_groups(groups: Iterable[ByMetric]) -> ByMetric:
    """Each metric's groups as one record. Influences are added as they come, to hold few."""
    found: dict[str, list[Observed | str]] = {}
    totals: dict[str, HostArray] = {}
    for group in groups:
        for metric, each in group.items():
            if not isinstance(each, str) and (influence := each.influence) is not None:
                totals[metric] = totals[metric] + influence if metric in totals else influence
                each = replace(each, influence=None)
            found.setdefault(metric, []).append(each)
    return {metric: _joined(each, totals.get(metric)) for metric, each in found.items()}


def _joined(groups: Sequence[Observed | str], influences: HostArray | None) -> Observed | str:
    known = [each for each in groups if isinstance(each, Observed)]
    for number, reason in enumerate(groups):
        if isinstance(reason, str):
            return f"{reason} in group {number}" if known else reason
    if len(known) == 1:
        return replace(known[0], influence=influences)
    return Observed(
        [each.values[0] for each in known],
        None if influences is None else influences / len(known),
        trials=min(each.trials for each in known),
        mistakes=min(each.mistakes for each in known),
        step=max(each.step for each in known),
    )


def average(sets: Sequence[Observed | str]) -> Observed | str:
    """The mean of one metric over several sets, taken within each group.

    Influences are added row by row. That is right for the rows of the ID set and of its shifted
    copies, and for unrelated rows the products that it adds to the variance average to zero.
    """
    known = [each for each in sets if isinstance(each, Observed)]
    if len(known) < len(sets):
        return next(reason for reason in sets if isinstance(reason, str))
    influences, influence = [each.influence for each in known if each.influence is not None], None
    if len(influences) == len(sets):
        influence = np.zeros(max(map(len, influences)))
        for effects in influences:
            influence[: len(effects)] += effects / len(sets)
    drawn = [each.draws for each in known if each.draws is not None]
    means = [sum(group) / len(sets) for group in zip(*(each.values for each in known), strict=True)]
    draws = np.mean(drawn, axis=0) if drawn else None
    mistakes, step = min(each.mistakes for each in known), max(each.step for each in known)
    return Observed(means, influence, draws, mistakes=mistakes, step=step)


def estimate(metric: str, seen: Observed | str) -> Estimate:
    """The interval is exact, DeLong's or the bootstrap's. With groups, Student's t widens it."""
    if isinstance(seen, str):
        return Estimate(None, reason=seen)
    values = seen.values
    if not all(map(math.isfinite, values)):
        total = sum(values)
        return Estimate(None, reason="infinite scores") if math.isnan(total) else Estimate(total)
    if len(values) == 1:
        if seen.trials or metric in ("auroc", "cost", *BINARY_METRICS):
            return Estimate(values[0], None, *_over_rows(metric, values[0], seen) or (None, None))
        return _percentiles(values[0], seen.draws)
    mean, limits = _mean(values), METRICS[metric]
    ends = _over_rows(metric, mean.value, seen) or (mean.value, mean.value)
    below, above = (math.hypot(mean.half_width, end - mean.value) for end in ends)
    found = Estimate(mean.value, statistics.stdev(values), values=tuple(values))
    if not below and not above:
        return found
    low, high = max(mean.value - below, limits.least), min(mean.value + above, limits.most)
    return replace(found, low=float(low), high=float(high))


def difference(run: Observed | str, base: Observed | str) -> Difference | None:
    """`run` minus `base` with its standard errors, or None if they cannot be estimated."""
    if isinstance(run, str) or isinstance(base, str):
        return None
    ours, theirs = run.values, base.values
    if not all(map(math.isfinite, [*ours, *theirs])):
        return None
    a, b = run.influence, base.influence
    error = None if a is None or b is None else _norm(a - b)
    if len(ours) == len(theirs) == 1:
        return None if error is None else Difference(ours[0] - theirs[0], error)
    if len(ours) == len(theirs):
        found = _mean([a - b for a, b in zip(ours, theirs, strict=True)])
    else:
        found = _unpaired(ours, theirs)
    return replace(found, error=error or 0)


def estimate_difference(metric: str, run: Observed | str, base: Observed | str) -> Estimate:
    """`run` minus `base`, with the interval of their test, or else of the bootstrap."""
    if isinstance(run, str) or isinstance(base, str):
        return estimate(metric, run if isinstance(run, str) else base)
    if test := difference(run, base):
        span, reach = float(METRICS[metric].most - METRICS[metric].least), test.half_width
        low, high = max(test.value - reach, -span), min(test.value + reach, span)
        return Estimate(test.value, None, low, high)
    value = statistics.fmean(run.values) - statistics.fmean(base.values)
    if not math.isfinite(value):
        return Estimate(None, reason="both are infinite") if math.isnan(value) else Estimate(value)
    a, b = run.draws, base.draws
    return _percentiles(value, None if a is None or b is None else a - b)


def exact_interval(successes: float, trials: float) -> tuple[float, float]:
    """Clopper and Pearson's 95% interval for a rate."""
    quantile, failures = special(np).betaincinv, trials - successes
    low = quantile(successes, failures + 1, ALPHA / 2) if successes > 0 else 0
    high = quantile(successes + 1, failures, 1 - ALPHA / 2) if failures > 0 else 1
    return float(low), float(high)


def _norm(values: HostArray) -> float:
    return math.sqrt(np.einsum("i,i", values, values))  # BLAS would start threads of its own.


def _mean(values: Sequence[float]) -> Difference:
    error = statistics.stdev(values) / math.sqrt(len(values))
    return Difference(statistics.mean(values), 0, error, len(values) - 1)


def _unpaired(ours: Sequence[float], theirs: Sequence[float]) -> Difference:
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


def _over_rows(metric: str, value: float, seen: Observed) -> tuple[float, float] | None:
    """The interval that the sampling of the test rows gives the groups' mean, `value`."""
    if trials := seen.trials:
        if metric != "f1":
            return exact_interval(value * trials, trials)
        # F1 is 2 J / (1 + J), for the rate J of hits among rows with that label or prediction.
        low, high = exact_interval(value / (2 - value) * trials, trials)
        return 2 * low / (1 + low), 2 * high / (1 + high)
    if seen.influence is None:
        return None
    error = _norm(seen.influence)
    if metric == "cost":
        return MeanCost(value, error, seen.step).bounds(ALPHA / 2)
    if metric == "average_precision":
        # On few positives it reads too high, so it reaches as low as a rate among them would.
        low, high = _with_unseen_mistake(value, error, seen.mistakes, 1)
        return min(low, exact_interval(value * seen.mistakes, seen.mistakes)[0]), high
    if seen.mistakes:
        return _with_unseen_mistake(value, error, seen.mistakes, _UNSEEN)
    if not error:
        return None
    if metric not in ("auroc", *BINARY_METRICS):
        return value - Z * error, value + Z * error
    return _logit_end(value, -Z * error), _logit_end(value, Z * error)


def _logit_end(auroc: float, reach: float) -> float:
    """One end of DeLong's interval. The logit scale keeps its coverage near an AUROC of 1."""
    if not 0 < auroc < 1:
        return auroc
    logit = math.log(auroc / (1 - auroc)) + reach / (auroc * (1 - auroc))
    return (1 + math.tanh(logit / 2)) / 2


def _with_unseen_mistake(
    auroc: float, error: float, mistakes: int, unseen: float
) -> tuple[float, float]:
    """Each end is found as if there were `unseen` mistakes more, ranked at that extreme.

    A few confident mistakes make most of the variance, and a small set often has none of them.
    On 150 to 3,000 rows of CIFAR-10, a tenth was too little to cover 93%.
    """
    ends, total = [], mistakes + unseen
    for extreme, side in ((0, -1), (1, 1)):
        mean = (mistakes * auroc + unseen * extreme) / total
        widened = math.sqrt((mistakes * error) ** 2 + unseen * (extreme - mean) ** 2) / total
        ends.append(_logit_end(mean, side * Z * widened))
    return ends[0], ends[1]


def _percentiles(value: float, draws: HostArray | None) -> Estimate:
    if draws is None:
        return Estimate(value)
    defined = draws[~np.isnan(draws)]
    ends = np.quantile(defined, [ALPHA / 2, 1 - ALPHA / 2]).tolist() if len(defined) else [None] * 2
    return Estimate(value, None, ends[0], ends[1], skipped=len(draws) - len(defined))
