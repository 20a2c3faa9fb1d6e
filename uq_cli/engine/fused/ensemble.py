"""The terms of an ensemble's grid, for eight samples at a time.

One pass over the logits gathers moments, and gives the log rule. A second, which needs the mean,
gives the other rules. Some terms are differences of moments, so each rule checks afterwards that
enough digits were left. Where not, it writes NaN, and the formulas redo that sample.

As in `Point`, a prediction is weights whose largest is 1, and `rest` is the sum of the others.
"""

import math
from typing import NamedTuple

from uq_cli.backend import HostArray
from uq_cli.engine.fused import lanes
from uq_cli.engine.fused.lanes import (
    Lanes,
    Row,
    exp,
    larger,
    log,
    log1p,
    row,
    spread,
    sqrt,
    where,
    write,
)
from uq_cli.engine.fused.mean import LEAST_REST, Mean, trust_if, write_outcome
from uq_cli.engine.fused.terms import BRIER, LOG, MEAN, SPHERICAL, ZERO_ONE


class Work(NamedTuple):
    """Scratch space: four rows by class, and three by member."""

    weights: Row
    probs: Row  # E p
    gaps: Row  # E (z - max z) / T
    drift: Row  # E unit(p) - unit(E p)
    peak: Row
    total: Row
    length: Row


class Moments(NamedTuple):
    """Means over the members."""

    peak: Lanes
    log_total: Lanes
    entropy: Lanes
    impurity: Lanes
    shortness: Lanes  # 1 - norm(p)
    error: Lanes  # 1 - max p
    masks: Lanes  # Logits that are -inf; a sum, not a mean.


class Scatter(NamedTuple):
    """Means over the members of how far each is from the mean."""

    variance: Lanes
    chord: Lanes  # norm(unit p - unit mean)^2
    weighted_chord: Lanes  # The same, times norm(p).
    member_regret: Lanes  # max p - p[top of mean]
    mean_regret: Lanes  # max mean - mean[top of p]


@lanes.inline
def _moments(
    logits: HostArray, first: int, inverse_t: float, work: Work, norms: bool | None
) -> Moments:
    _, members, classes = logits.shape
    weights, probs, gaps, share = work.weights, work.probs, work.gaps, 1 / members
    peaks = log_totals = entropy = impurity = shortness = error = masks = spread(0)
    for k in range(classes):
        probs[k] = gaps[k] = spread(0)
    for m in range(members):
        peak = spread(-math.inf)
        for k in range(classes):
            weights[k] = z = lanes.gather(logits, first, m, k)
            peak = larger(z, peak)
            masks += where(z == -math.inf, 1, 0)
        ties, rest, squares, moment = spread(-1), spread(0), spread(0), spread(0)
        for k in range(classes):
            gap = (weights[k] - peak) * inverse_t
            weights[k] = weight = exp(gap)
            gaps[k] += gap * share
            lesser = where(gap < 0, weight, 0)
            ties += weight - lesser
            rest += lesser
            squares += lesser * lesser
            moment -= weight * larger(gap, lanes.LOWEST_POWER)
        rest, squares = rest + ties, squares + ties
        inverse, log_total = 1 / (1 + rest), log1p(rest)
        for k in range(classes):
            probs[k] += weights[k] * (inverse * share)
        peaks += peak * share
        log_totals += log_total * share
        entropy += (log_total + moment * inverse) * share
        error += rest * inverse * share
        if norms is not None:
            length = sqrt(1 + squares)
            gini = (2 * rest + (rest * rest - squares)) * inverse * inverse * share
            impurity += gini
            shortness += gini / (1 + length * inverse)
            work.peak[m], work.total[m], work.length[m] = peak, 1 + rest, length
    return Moments(peaks, log_totals, entropy, impurity, shortness, error, masks)


@lanes.inline
def _mean(probs: Row, classes: int, moments: Moments) -> Mean:
    top = best = second = tail = squares = spread(0)
    for k in range(classes):
        leads = probs[k] > best
        beaten = where(leads, best, probs[k])
        top, best = where(leads, k, top), where(leads, probs[k], best)
        second = larger(beaten, second)
        tail += beaten
        squares += beaten * beaten
    clear = (second < best * (1 - 1e-6)) & (moments.error > LEAST_REST)
    return Mean(top, best, tail, squares, trust_if(clear))


@lanes.inline
def _log_rule(
    work: Work, members: int, classes: int, moments: Moments, mean: Mean, temperature: float
) -> tuple[Lanes, ...]:
    highest, lowest, ruled_out = spread(-math.inf), spread(0), spread(0)
    for k in range(classes):
        gap = work.gaps[k]
        highest = larger(gap, highest)
        ruled_out += where(gap == -math.inf, 1, 0)
        lowest = where((gap < lowest) & (gap > -math.inf), gap, lowest)
    # The sums of p or c, the mean or the centre, times minus the gaps of p or c.
    pp = pc = cp = cc = rest = spread(0)
    ties, inverse = spread(-1), 1 / mean.confidence
    for k in range(classes):
        p, c_gap = work.probs[k], larger(work.gaps[k] - highest, -1e41)
        p_gap = where(mean.top == k, 0, log(larger(p, 1e-150) * inverse))
        c = exp(c_gap)
        lesser = where(c_gap < 0, c, 0)
        ties, rest = ties + (c - lesser), rest + lesser
        pp, pc, cp, cc = pp - p * p_gap, pc - p * c_gap, cp - c * p_gap, cc - c * c_gap
    rest += ties
    p_total, c_total = log1p(mean.tail * inverse), log1p(rest)
    cp, cc = cp / (1 + rest), cc / (1 + rest)
    bayes_2, bayes_3 = p_total + pp, c_total + cc
    excess_12, excess_31 = bayes_2 - moments.entropy, moments.log_total - highest - c_total
    excess_23, excess_32 = (c_total + pc) - bayes_2, (p_total + cp) - bayes_3

    # Rounding leaves errors of about eps * size, and they must stay under 1e-9 of excess_11.
    size = (c_total + pc + p_total + cp + moments.log_total - highest) * (4 + classes**0.5 / 2)
    apart = excess_12 + excess_23 + excess_31 > size * 1e-7
    in_range = (highest > -250) & (lowest > -1e40) & (rest > LEAST_REST)
    trust = mean.trust + trust_if(apart & in_range & (moments.masks == ruled_out * members))
    return (
        moments.entropy + trust,
        bayes_2,
        bayes_3,
        excess_12,
        larger(excess_23, 0),
        excess_31,
        larger(excess_32, 0),
        0 - (moments.peak + temperature * (highest + c_total)),
        0 - (moments.peak + temperature * moments.log_total),
    )


@lanes.inline
def _scatter(logits: HostArray, first: int, inverse_t: float, work: Work, mean: Mean) -> Scatter:
    """The top class's differences come from the others', where subtraction would lose them."""
    _, members, classes = logits.shape
    share, to_unit = 1 / members, 1 / sqrt(mean.confidence * mean.confidence + mean.squares)
    variance = chords = weighted = member_regret = mean_regret = top_drift = spread(0)
    for k in range(classes):
        work.drift[k] = spread(0)
    for m in range(members):
        peak, by_total, by_length = work.peak[m], 1 / work.total[m], 1 / work.length[m]
        moved = squared = chord = stretch = top_weight = chosen = spread(0)
        for k in range(classes - 1, -1, -1):  # Downwards, so that a tie goes to the lowest.
            z, p, is_top = lanes.gather(logits, first, m, k), work.probs[k], mean.top == k
            weight = exp((z - peak) * inverse_t)
            chosen, top_weight = where(z == peak, p, chosen), where(is_top, weight, top_weight)
            weight, p = where(is_top, 0, weight), where(is_top, 0, p)
            step, u, v = weight * by_total - p, weight * by_length, p * to_unit
            moved, squared = moved + step, squared + step * step
            chord, stretch = chord + (u - v) * (u - v), stretch + (u - v) * (u + v)
            work.drift[k] += (u - v) * share
        drop = stretch / (top_weight * by_length + mean.confidence * to_unit)
        chord = (chord + drop * drop) * share
        variance += (squared + moved * moved) * share
        chords += chord
        weighted += chord * work.length[m] * by_total
        member_regret += (1 - top_weight) * by_total * share
        mean_regret += (mean.confidence - chosen) * share
        top_drift -= drop * share
    for k in range(classes):
        work.drift[k] = where(mean.top == k, top_drift, work.drift[k])
    return Scatter(variance, chords, weighted, member_regret, mean_regret)


@lanes.inline
def _impurity(mean: Mean) -> Lanes:
    return 2 * mean.confidence * mean.tail + (mean.tail * mean.tail - mean.squares)


@lanes.inline
def _spherical_rule(
    work: Work, classes: int, least: Lanes, moments: Moments, mean: Mean, scatter: Scatter
) -> tuple[Lanes, ...]:
    """unit(centre) is E unit(p) + lift, and E D(centre, p) is the lift itself."""
    norm = sqrt(mean.confidence * mean.confidence + mean.squares)
    drift = squared = chord = spread(0)
    for k in range(classes):
        drift, squared = drift + work.drift[k], squared + work.drift[k] * work.drift[k]
    mass, variance = 1 / norm + drift, scatter.chord - squared
    lift = variance / (mass + sqrt(mass * mass + classes * variance))
    for k in range(classes):
        chord += (work.drift[k] + lift) * (work.drift[k] + lift)
    bayes_2 = _impurity(mean) / (1 + norm)
    surplus = bayes_2 / norm + drift + classes * lift  # 1 / norm(centre) - 1
    return (
        moments.shortness + mean.trust + trust_if(scatter.chord * norm * norm > least),
        bayes_2,
        surplus / (1 + surplus),
        scatter.weighted_chord / 2,
        norm * chord / 2,
        lift,
        chord / (1 + surplus) / 2,
    )


@lanes.inline
def _log_rule_of_one(moments: Moments, mean: Mean, temperature: float) -> tuple[Lanes, ...]:
    """One member is its own mean and centre."""
    entropy, zero = moments.entropy + mean.trust, spread(0)
    energy = 0 - (moments.peak + temperature * moments.log_total)
    return entropy, entropy, entropy, zero, zero, zero, zero, energy, energy


@lanes.inline
def _other_rules(
    logits: HostArray,
    first: int,
    inverse_t: float,
    work: Work,
    moments: Moments,
    mean: Mean,
    out: HostArray,
) -> None:
    _, members, classes = logits.shape
    scatter = _scatter(logits, first, inverse_t, work, mean)
    # Squared distances below this are mostly rounding.
    least = mean.tail * mean.tail * 1e-10 if members > 1 else spread(-1)
    bayes_1 = moments.impurity + mean.trust + trust_if(scatter.variance > least)
    write(out, BRIER, first, (bayes_1, _impurity(mean), scatter.variance))
    write(out, SPHERICAL, first, _spherical_rule(work, classes, least, moments, mean, scatter))
    bayes_1 = where(scatter.member_regret == 0, mean.tail, moments.error) + mean.trust
    write(out, ZERO_ONE, first, (bayes_1, scatter.member_regret, scatter.mean_regret))


def fill(
    logits: HostArray,
    temperature: float,
    with_log_rule: bool,
    with_other_rules: bool | None,
    with_outcome: bool,
    scratch: HostArray,
    out: HostArray,
) -> None:
    """Write the parts of `terms.py`. Row OUTCOME brings the labels.

    If `with_other_rules` is None, numba does not compile them.
    """
    rows, members, classes = logits.shape
    weights, probs, gaps, drift = row(scratch, 0), row(scratch, 1), row(scratch, 2), row(scratch, 3)
    work = Work(weights, probs, gaps, drift, row(scratch, 4), row(scratch, 5), row(scratch, 6))
    for first in range(0, rows, lanes.WIDTH):
        moments = _moments(logits, first, 1 / temperature, work, with_other_rules)
        mean = _mean(probs, classes, moments)
        write(out, MEAN, first, (mean.top + mean.trust, mean.tail))
        if with_outcome:
            write_outcome(out, first, probs, classes, mean)
        if with_log_rule and members == 1:
            write(out, LOG, first, _log_rule_of_one(moments, mean, temperature))
        elif with_log_rule:
            write(out, LOG, first, _log_rule(work, members, classes, moments, mean, temperature))
        if with_other_rules is not None:
            _other_rules(logits, first, 1 / temperature, work, moments, mean, out)
