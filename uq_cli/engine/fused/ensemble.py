"""The terms of an ensemble's grid.

One pass over the logits gathers moments, and gives the log rule. A second, which needs the mean,
gives the other rules. Some terms are differences of moments, so each rule checks afterwards that
enough digits were left. Where not, it writes NaN, and the formulas redo that sample.

As in `Point`, a prediction is weights whose largest is 1, and `rest` is the sum of the others.

The processor overlaps only so many steps of a loop, so a long chain of operations sets its speed.
That is why `exp` and `log` never share a loop, and why each member is read a round before its use.
"""

import math
from typing import NamedTuple

from uq_cli.backend import HostArray
from uq_cli.engine.fused import lanes, neg_log
from uq_cli.engine.fused.lanes import (
    Lanes,
    Row,
    class_at,
    exp,
    larger,
    log,
    log1p,
    most,
    row,
    spread,
    sqrt,
    total,
    where,
    write,
)
from uq_cli.engine.fused.mean import LEAST_REST, Mean, impurity_of, norm_of, trust_if, write_outcome
from uq_cli.engine.fused.terms import BRIER, LOG, MEAN, NEG_LOG, SPHERICAL, ZERO_ONE

_MASKED = -1e40  # Below any gap of float32 logits.


class Work(NamedTuple):
    """What is scored, and scratch space: six rows by class, and three by member."""

    logits: HostArray
    members: int
    classes: int
    temperature: float
    inverse_t: float
    steps: int  # Of a loop over the classes.
    ahead: Row  # The logits of the member that comes next.
    weights: Row  # Of one prediction at a time.
    probs: Row  # E p
    gaps: Row  # E (z - max z) / T
    drift: Row  # E unit(p) - unit(E p)
    inverses: Row  # E 1 / p
    peak: Row
    total: Row
    length: Row


class Moments(NamedTuple):
    """Means over the members, and then what the rows `probs` and `gaps` hold."""

    peak: Lanes
    log_total: Lanes
    entropy: Lanes
    impurity: Lanes
    shortness: Lanes  # 1 - norm(p)
    error: Lanes  # 1 - max p
    confidence: Lanes  # The largest of `probs`.
    highest_gap: Lanes
    masked: Lanes  # How many gaps are huge or -inf.


class Scatter(NamedTuple):
    """Means over the members of how far each is from the mean."""

    variance: Lanes
    chord: Lanes  # norm(unit p - unit mean)^2
    weighted_chord: Lanes  # The same, times norm(p).
    member_regret: Lanes  # max p - p[top of mean]
    mean_regret: Lanes  # max mean - mean[top of p]


@lanes.inline
def _moments(
    wide: bool | None, work: Work, first: int, peak: Lanes, norms: bool | None
) -> tuple[Moments, Lanes]:
    """`peak` is the largest of `work.ahead`. The second result is that for the next call.

    A member's probabilities are added in the next member's round, once their total is known.
    """
    members, steps, share = work.members, work.steps, 1 / work.members
    samples = lanes.WIDTH if wide is None else 1
    ahead, weights, probs, gaps = work.ahead, work.weights, work.probs, work.gaps
    peaks = log_totals = entropy = impurity = shortness = error = inverse = spread(0)
    for m in range(members):
        next_first, next_m = (first, m + 1) if m + 1 < members else (first + samples, 0)
        next_peak = spread(-math.inf)
        whole = rest = squares = moment = spread(0)
        for k in range(steps):
            gap = (ahead[k] - peak) * work.inverse_t
            ahead[k] = z = lanes.gather(wide, work.logits, next_first, next_m, k)
            next_peak = larger(z, next_peak)
            if m == 0:
                probs[k], gaps[k] = spread(0), gap * share
            else:
                probs[k] += weights[k] * (inverse * share)
                gaps[k] += gap * share
            weights[k] = weight = exp(gap)
            lesser = where(gap < 0, weight, 0)
            whole, rest = whole + weight, rest + lesser
            squares += lesser * lesser
            moment -= weight * larger(lanes.LOWEST_POWER, gap)
        ties = lanes.rounded(total(wide, whole - rest)) - 1
        rest, squares = total(wide, rest) + ties, total(wide, squares) + ties
        inverse, log_total = 1 / (1 + rest), log1p(rest)
        peaks += peak * share
        log_totals += log_total * share
        entropy += (log_total + total(wide, moment) * inverse) * share
        error += rest * inverse * share
        if norms is not None:
            length = sqrt(1 + squares)
            gini = (2 * rest + (rest * rest - squares)) * inverse * inverse * share
            impurity += gini
            shortness += gini / (1 + length * inverse)
            work.peak[m], work.total[m], work.length[m] = peak, 1 + rest, length
        peak = most(wide, next_peak)
    best, highest, masked = spread(0), spread(-math.inf), spread(0)
    for k in range(steps):
        probs[k] += weights[k] * (inverse * share)
        best, highest = larger(probs[k], best), larger(gaps[k], highest)
        masked += where(gaps[k] < _MASKED, 1, 0)
    of_rows = most(wide, best), most(wide, highest), total(wide, masked)
    return Moments(peaks, log_totals, entropy, impurity, shortness, error, *of_rows), peak


@lanes.inline
def _mean(wide: bool | None, work: Work, moments: Moments) -> Mean:
    probs, best = work.probs, moments.confidence
    top = leaders = tail = squares = spread(0)
    for k in range(work.steps):
        leads = probs[k] > best * (1 - 1e-8)
        beaten = where(leads, 0, probs[k])
        top, leaders = top + where(leads, class_at(wide, k), 0), leaders + where(leads, 1, 0)
        tail, squares = tail + beaten, squares + beaten * beaten
    # The entropy is NaN if a logit is NaN or +inf, or all are -inf.
    clear = (total(wide, leaders) == 1) & (moments.error > LEAST_REST) & (moments.entropy > 0)
    return Mean(total(wide, top), best, total(wide, tail), total(wide, squares), trust_if(clear))


@lanes.inline
def _trust_masks(wide: bool | None, work: Work, first: int, masked: Lanes) -> Lanes:
    """0, or NaN unless every member rules out each class whose mean gap is huge or -inf."""
    trust, padding = spread(0), 0 if wide is None else -work.classes % lanes.WIDTH
    if not lanes.any_of(masked > padding):
        return trust
    for k in range(work.steps):
        if lanes.any_of(work.gaps[k] < _MASKED):
            for m in range(work.members):
                z = lanes.gather(wide, work.logits, first, m, k)
                trust += where((work.gaps[k] < _MASKED) & (z > -math.inf), math.nan, 0)
    return total(wide, trust)


@lanes.inline
def _log_rule(
    wide: bool | None, work: Work, first: int, moments: Moments, mean: Mean
) -> tuple[Lanes, ...]:
    highest, classes, temperature = moments.highest_gap, work.classes, work.temperature
    # The sums of p or c, the mean or the centre, times minus the gaps of p or c.
    pp = pc = cp = cc = rest = whole = spread(0)
    inverse = 1 / mean.confidence
    for k in range(work.steps):
        p = work.probs[k]
        work.weights[k] = where(p == mean.confidence, 0, log(larger(p, 1e-150) * inverse))
    for k in range(work.steps):
        p, p_gap = work.probs[k], work.weights[k]
        c, c_gap = exp(work.gaps[k] - highest), larger(work.gaps[k] - highest, 10 * _MASKED)
        lesser = where(c_gap < 0, c, 0)
        whole, rest = whole + c, rest + lesser
        pp, pc, cp, cc = pp - p * p_gap, pc - p * c_gap, cp - c * p_gap, cc - c * c_gap
    pp, pc, cp, cc = total(wide, pp), total(wide, pc), total(wide, cp), total(wide, cc)
    rest = total(wide, rest) + (lanes.rounded(total(wide, whole - rest)) - 1)
    p_total, c_total = log1p(mean.tail * inverse), log1p(rest)
    cp, cc = cp / (1 + rest), cc / (1 + rest)
    bayes_2, bayes_3 = p_total + pp, c_total + cc
    excess_12, excess_31 = bayes_2 - moments.entropy, moments.log_total - highest - c_total
    excess_23, excess_32 = (c_total + pc) - bayes_2, (p_total + cp) - bayes_3

    # Rounding leaves errors of about eps * size, and they must stay under 1e-9 of excess_11.
    size = (c_total + pc + p_total + cp + moments.log_total - highest) * (4 + classes**0.5 / 2)
    apart = excess_12 + excess_23 + excess_31 > size * 1e-7
    in_range = (highest > -250) & (rest > LEAST_REST)
    trust = mean.trust + trust_if(apart & in_range)
    trust += _trust_masks(wide, work, first, moments.masked)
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
def _scatter(wide: bool | None, work: Work, first: int, mean: Mean) -> Scatter:
    """The top class's differences come from the others', where subtraction would lose them."""
    members, steps = work.members, work.steps
    share, to_unit = 1 / members, 1 / norm_of(mean)
    variance = chords = weighted = member_regret = mean_regret = top_drift = spread(0)
    for k in range(steps):
        work.drift[k] = work.inverses[k] = spread(0)
    for m in range(members):
        peak, by_total, by_length = work.peak[m], 1 / work.total[m], 1 / work.length[m]
        moved = squared = chord = stretch = top_weight = chosen = spread(0)
        vote = spread(math.inf)
        for k in range(steps - 1, -1, -1):  # Downwards, so that a tie goes to the lowest.
            z = lanes.gather(wide, work.logits, first, m, k)
            work.weights[k] = exp((z - peak) * work.inverse_t)
            vote = where(z == peak, class_at(wide, k), vote)
        vote = 0 - most(wide, 0 - vote)
        for k in range(steps):
            weight, p, is_top = work.weights[k], work.probs[k], mean.top == class_at(wide, k)
            work.inverses[k] += work.total[m] * share / weight
            chosen += where(vote == class_at(wide, k), p, 0)
            top_weight += where(is_top, weight, 0)
            weight, p = where(is_top, 0, weight), where(is_top, 0, p)
            step, u, v = weight * by_total - p, weight * by_length, p * to_unit
            moved, squared = moved + step, squared + step * step
            chord, stretch = chord + (u - v) * (u - v), stretch + (u - v) * (u + v)
            work.drift[k] += (u - v) * share
        moved, top_weight = total(wide, moved), total(wide, top_weight)
        drop = total(wide, stretch) / (top_weight * by_length + mean.confidence * to_unit)
        chord = (total(wide, chord) + drop * drop) * share
        variance += (total(wide, squared) + moved * moved) * share
        chords += chord
        weighted += chord * work.length[m] * by_total
        member_regret += (1 - top_weight) * by_total * share
        mean_regret += (mean.confidence - total(wide, chosen)) * share
        top_drift -= drop * share
    for k in range(steps):
        work.drift[k] = where(mean.top == class_at(wide, k), top_drift, work.drift[k])
    return Scatter(variance, chords, weighted, member_regret, mean_regret)


@lanes.inline
def _spherical_rule(
    wide: bool | None, work: Work, least: Lanes, moments: Moments, mean: Mean, scatter: Scatter
) -> tuple[Lanes, ...]:
    """unit(centre) is E unit(p) + lift, and E D(centre, p) is the lift itself."""
    norm, classes = norm_of(mean), work.classes
    drift = squared = chord = spread(0)
    for k in range(work.steps):
        drift, squared = drift + work.drift[k], squared + work.drift[k] * work.drift[k]
    drift, squared = total(wide, drift), total(wide, squared)
    mass, variance = 1 / norm + drift, scatter.chord - squared
    lift = variance / (mass + sqrt(mass * mass + classes * variance))
    for k in range(work.steps):
        lifted = where(class_at(wide, k) < classes, work.drift[k] + lift, 0)
        chord += lifted * lifted
    chord = total(wide, chord)
    bayes_2 = impurity_of(mean) / (1 + norm)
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
def _neg_log_rule(wide: bool | None, work: Work, moments: Moments, mean: Mean) -> tuple[Lanes, ...]:
    members, classes = work.members, work.classes
    bayes_1 = bayes_2 = spread(0)
    for k in range(work.steps):
        is_class, p = class_at(wide, k) < classes, work.probs[k]
        bayes_1 += where(is_class, work.gaps[k] - moments.log_total, 0)
        bayes_2 += where(is_class, log(p), 0)
        work.weights[k] = p * work.inverses[k] - 1
    bayes_1, bayes_2 = total(wide, bayes_1), total(wide, bayes_2)
    excess_12 = bayes_2 - bayes_1
    bayes_3, excess_23, excess_31, excess_32 = neg_log.terms(
        wide, classes, work.steps, work.probs, work.weights, work.inverses, bayes_2, excess_12
    )
    # As for the log rule, rounding must stay under 1e-9 of excess_11.
    least = (classes - bayes_1) * (4 + classes**0.5 / 2) * 1e-7 if members > 1 else spread(-1)
    trust = mean.trust + trust_if((excess_12 + excess_23 + excess_31 > least) & (bayes_3 < 0))
    return bayes_1 + trust, bayes_2, bayes_3, larger(excess_12, 0), excess_23, excess_31, excess_32


@lanes.inline
def _log_rule_of_one(moments: Moments, mean: Mean, temperature: float) -> tuple[Lanes, ...]:
    """One member is its own mean and centre."""
    entropy, zero = moments.entropy + mean.trust, spread(0)
    energy = 0 - (moments.peak + temperature * moments.log_total)
    return entropy, entropy, entropy, zero, zero, zero, zero, energy, energy


@lanes.inline
def _other_rules(
    wide: bool | None, work: Work, first: int, moments: Moments, mean: Mean, out: HostArray
) -> None:
    scatter = _scatter(wide, work, first, mean)
    # Squared distances below this are mostly rounding.
    least = mean.tail * mean.tail * 1e-10 if work.members > 1 else spread(-1)
    bayes_1 = moments.impurity + mean.trust + trust_if(scatter.variance > least)
    write(out, BRIER, first, (bayes_1, impurity_of(mean), scatter.variance))
    write(out, SPHERICAL, first, _spherical_rule(wide, work, least, moments, mean, scatter))
    bayes_1 = where(scatter.member_regret == 0, mean.tail, moments.error) + mean.trust
    write(out, ZERO_ONE, first, (bayes_1, scatter.member_regret, scatter.mean_regret))


def fill(
    wide: bool | None,
    logits: HostArray,
    labels: HostArray,
    temperature: float,
    with_log_rule: bool,
    with_other_rules: bool | None,
    with_neg_log: bool,
    scratch: HostArray,
    out: HostArray,
) -> None:
    """Write the parts of `terms.py`, in a column per sample. `labels` may be empty.

    `out` needs WIDTH spare columns, since lanes are written whole even if they hold one sample.
    If `with_other_rules` is None, numba does not compile them, nor `neg_log`.
    """
    _, members, classes = logits.shape
    steps = classes if wide is None else -(-classes // lanes.WIDTH)
    for_log_rule = row(scratch, 0), row(scratch, 1), row(scratch, 2), row(scratch, 3)
    for_others = row(scratch, 4), row(scratch, 5), row(scratch, 6), row(scratch, 7), row(scratch, 8)
    work = Work(
        logits, members, classes, temperature, 1 / temperature, steps, *for_log_rule, *for_others
    )
    peak = spread(-math.inf)
    for k in range(steps):
        work.ahead[k] = z = lanes.gather(wide, logits, 0, 0, k)
        peak = larger(z, peak)
    peak = most(wide, peak)
    for first in range(0, len(logits), lanes.WIDTH if wide is None else 1):
        moments, peak = _moments(wide, work, first, peak, with_other_rules)
        mean = _mean(wide, work, moments)
        write(out, MEAN, first, (mean.top + mean.trust, mean.tail))
        if len(labels):
            write_outcome(wide, out, first, labels, work.probs, steps, mean)
        if with_log_rule and members == 1:
            write(out, LOG, first, _log_rule_of_one(moments, mean, temperature))
        elif with_log_rule:
            write(out, LOG, first, _log_rule(wide, work, first, moments, mean))
        if with_other_rules is not None:
            _other_rules(wide, work, first, moments, mean, out)
            if with_neg_log:
                write(out, NEG_LOG, first, _neg_log_rule(wide, work, moments, mean))
