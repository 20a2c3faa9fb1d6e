"""The temperature that minimises the log loss of an ensemble's mean prediction."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import TypeAlias

import numpy as np

from uq_cli.backend import HostArray, logsumexp, special

LOWEST, HIGHEST = 0.01, 100.0
# With many classes a Dirichlet's evidence is a tiny part of its prior, and so are its log-odds.
LOWEST_FOR_DIRICHLETS = 1e-6
_GRID = 41
_TOLERANCE = 1e-10  # In log T.
_LEAST_GAIN = 1e-12  # In the mean loss. Less is rounding.
# A weight of exp(-700) adds nothing to a sum of 1 or more, and `exp` is slow where it underflows.
_FLOOR = -700.0


class Batch:
    """Float64 logits, (rows, members, classes). Each label needs a finite logit in some member.

    `smoothing` is the share of each label that goes to the likeliest other class. Spread over all
    classes, it would let a mask such as -1e9 decide the temperature.
    """

    def __init__(self, logits: HostArray, labels: HostArray, smoothing: float = 0.0) -> None:
        with np.errstate(over="ignore"):
            gaps = logits - logits.max(axis=-1, keepdims=True)
        rows = np.arange(len(labels))
        # The gaps of the classes that the loss asks for, (rows, members), each with its share.
        self._targets = [(gaps[rows, :, labels], 1 - smoothing)]
        if smoothing:
            others = gaps.max(axis=1)
            others[rows, labels] = -np.inf
            rivals = np.where(others.max(axis=1) > _FLOOR, others.argmax(axis=1), labels)
            self._targets.append((gaps[rows, :, rivals], smoothing))
        self._gaps = np.maximum(gaps, _FLOOR * HIGHEST)

    def __len__(self) -> int:
        return len(self._gaps)

    def loss(self, temperature: float) -> float:
        log_totals, loss = np.log(np.einsum("nmk->nm", self._weights(temperature))), 0.0
        for true, share in self._targets:
            members = true / temperature - log_totals
            loss += share * np.sum(math.log(members.shape[1]) - logsumexp(np, members, axis=1))
        return float(loss)

    def slope(self, temperature: float) -> float:
        """d loss / d(1 / T): the members' slopes, weighted by their probability of the label."""
        weights = self._weights(temperature)
        totals = np.einsum("nmk->nm", weights)
        expected, slope = np.einsum("nmk,nmk->nm", weights, self._gaps) / totals, 0.0
        for true, share in self._targets:
            chances = special(np).softmax(true / temperature - np.log(totals), axis=1)
            slope += share * np.sum(chances * (expected - true), where=chances > 0)
        return float(slope)

    def _weights(self, temperature: float) -> HostArray:
        scaled = self._gaps * (1 / temperature)
        return np.asarray(np.exp(np.maximum(scaled, _FLOOR, out=scaled), out=scaled))


# Each call is one pass over the rows. It is given the number of temperatures tried, for progress.
Batches: TypeAlias = Callable[[int], Iterable[Batch]]


def expected_trials(members: int) -> int:
    """About how many temperatures `best_temperature` tries."""
    return 22 if members == 1 else _GRID + 14


def best_temperature(
    batches: Batches, members: int, lowest: float = LOWEST
) -> tuple[float | None, float, float]:
    """T, and the mean loss before and after. T is None if a bound is as good, which is no fit."""
    low, best, high = lowest, 1.0, HIGHEST
    with np.errstate(all="ignore"):
        if members > 1:  # One model's loss is convex in 1 / T. An ensemble's can have many minima.
            grid: list[float] = np.geomspace(lowest, HIGHEST, _GRID).tolist()
            index = int(np.argmin(_losses(batches, grid)))
            low, best, high = (grid[min(max(index + i, 0), _GRID - 1)] for i in (-1, 0, 1))
        tried = list(dict.fromkeys([1.0, _minimum_between(batches, low, high), best]))
        *losses, at_lowest, at_highest = _losses(batches, [*tried, lowest, HIGHEST])
    least = min(losses)
    is_fit = least < min(at_lowest, at_highest) - _LEAST_GAIN
    return tried[losses.index(least)] if is_fit else None, losses[0], least


def _minimum_between(batches: Batches, low: float, high: float) -> float:
    """Where the slope is 0 between two temperatures, or the end towards which the loss falls."""
    from scipy.optimize import brentq  # Slow to load, and most policies need no temperature.

    @cache
    def slope(log_t: float) -> float:
        return sum(batch.slope(math.exp(log_t)) for batch in batches(1))

    if not slope(math.log(low)) > 0:
        return low
    if not slope(math.log(high)) < 0:
        return high
    return math.exp(brentq(slope, math.log(low), math.log(high), xtol=_TOLERANCE))


def _losses(batches: Batches, temperatures: Sequence[float]) -> list[float]:
    totals, rows = np.zeros(len(temperatures)), 0
    for batch in batches(len(temperatures)):
        totals += [batch.loss(temperature) for temperature in temperatures]
        rows += len(batch)
    return [float(total) / rows for total in totals]
