"""A Dirichlet's two rules that are integrals, for eight samples at a time.

Their files in `measures/rules/` give the maths. A row of `scratch` has one `Lanes` per class.
"""

import functools
import math

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.engine.fused import lanes
from uq_cli.engine.fused.compiling import table
from uq_cli.engine.fused.dirichlet import Alphas, log_peak_density, read
from uq_cli.engine.fused.lanes import (
    WIDTH,
    Lanes,
    Row,
    class_at,
    exp,
    expm1,
    larger,
    log,
    log1p,
    pick,
    row,
    spread,
    sqrt,
    total,
    where,
    write,
)
from uq_cli.engine.fused.mean import Mean, impurity_of, norm_of, trust_if
from uq_cli.engine.fused.terms import SPHERICAL, ZERO_ONE
from uq_cli.measures.rules import spherical
from uq_cli.measures.rules.spherical import ALPHA_STEP, EXPAND_FROM, TAU_STEP
from uq_cli.measures.rules.zero_one import EVEN_SPAN, TAIL

_LEAST_ALPHA = 1e-30
_STENCILS = 4  # The first of their seven rows of `scratch`.
_FIRST_LOG_TAU, _FIRST_LOG_ALPHA = float(spherical.LOG_TAUS[0]), float(spherical.LOG_ALPHAS[0])
_BLOCKS = len(spherical.LOG_TAUS) // WIDTH
_LAST_PLACE = len(spherical.LOG_ALPHAS) - 4.0
# The nodes before the first sum to this many times the first, since they fall as sqrt(tau).
_BEFORE = 1 / math.expm1(TAU_STEP / 2)


@lanes.inline
def _share(step: Lanes, slope: Lanes, x: Lanes) -> Lanes:
    """What one end adds to the integral of a density over a step in u, per unit of density there.

    This is Hermite's rule with four derivatives. Those of the log density are `slope`, -x, -x, -x.
    """
    second = slope * slope - x
    third = slope * (second - 2 * x) - x
    fourth = slope * third - x * (3 * (second + slope) + 1)
    higher = second * (1 / 72) + step * (third * (1 / 1008) + step * fourth * (1 / 30240))
    return step * (0.5 + step * (slope * (1 / 9) + step * higher))


@lanes.inline
def _place(v: Lanes) -> tuple[Lanes, Lanes]:
    """How far u is below the highest, and the derivative of that."""
    rise = expm1(v)
    fall = rise / (1 + rise)
    return EVEN_SPAN / 2 * (rise + fall), EVEN_SPAN / 2 * (2 + rise - fall)


def zero_one_rule(
    values: HostArray, offsets: HostArray, scratch: HostArray, out: HostArray
) -> None:
    """Instead of an incomplete gamma function at each node, add up each density on the way down.

    `passed` is each class's mass above this node, and `above` adds its share of the next step.
    """
    at_zero, density, above = row(scratch, 2), row(scratch, 3), row(scratch, 4)
    passed = row(scratch, 5)
    log_classes = math.log(values.shape[2])
    for first in range(0, len(values), WIDTH):
        alpha, _, classes, mean, strength, least, largest = read(values, first, offsets, scratch)
        trust = trust_if((least > _LEAST_ALPHA) & (largest < 1e12))
        reach = (TAIL + log_classes) / largest
        high = log1p(sqrt(2 * reach) + reach)
        length = (high + sqrt(2 * TAIL / largest) + TAIL / largest) / EVEN_SPAN
        step = 1 / (EVEN_SPAN * (0.8 + 0.4 * log_classes) * sqrt(largest + 9))
        nodes = log(length + sqrt(1 + length * length)) / step + 1 + trust
        for k in range(classes):
            a = alpha[k]
            at_zero[k] = log_peak_density(a) - ((largest - a) - a * log1p((largest - a) / a))
            above[k] = spread(0)
        gain = regret = depth = before = spread(0)
        node, width = 0, EVEN_SPAN * step
        while lanes.any_of(nodes > node):
            next_depth, next_width = _place(step * (node + 1))
            u, after = high - depth, next_depth - depth
            growth, x = largest * expm1(u), largest * exp(u)
            for k in range(classes):
                density[k] = exp(at_zero[k] + (alpha[k] * u - growth))
            for k in range(classes):
                slope = (alpha[k] - largest) - growth
                share = 1 / (1 - slope) if node == 0 else _share(before, slope, x)  # The far tail.
                passed[k] = so_far = above[k] + density[k] * share
                above[k] = so_far - density[k] * _share(0 - after, slope, x)
            # `chance` sums each class's density of winning, times how far it is behind.
            # Tiny products are dropped before they become denormals, which are slow.
            top_below, some_rival, all_below, chance = spread(0), spread(0), spread(1), spread(0)
            for k in range(classes):
                cdf, is_top = larger(1 - passed[k], 1e-16), mean.top == k
                top_below += where(is_top, cdf, 0)
                some_rival += where(is_top, 0, passed[k]) * (1 - some_rival)
                chance = chance * cdf + density[k] * (largest - alpha[k]) * all_below
                all_below = where(all_below > 1e-100, all_below * cdf, 0)
                chance = where(chance > 1e-200, chance, 0)
            gain += where(nodes > node, width * x * top_below * some_rival, 0)
            regret += where(nodes > node, width * chance, 0)
            node, depth, before, width = node + 1, next_depth, after, next_width * step
        gain, regret = larger(gain / strength, 0), regret / strength
        write(out, ZERO_ONE, first, (larger(mean.tail - gain, 0) + trust, gain, regret))


@functools.cache
def spherical_table() -> HostArray:
    """The rule's two tables, as pairs of rows by alpha. A last row holds sqrt(tau)."""
    pairs = spherical.table().transpose(2, 1, 0).reshape(-1, len(spherical.LOG_TAUS))
    aligned = table(len(pairs) + 1, pairs.shape[1])
    aligned[:-1], aligned[-1] = pairs, np.exp(spherical.LOG_TAUS / 2)
    return aligned


@lanes.inline
def _stencil(a: Lanes) -> tuple[Lanes, ...]:
    """Six Lagrange weights times alpha, and the first of their columns."""
    place = larger((log(a) - _FIRST_LOG_ALPHA) / ALPHA_STEP, 2)
    place = where(place < _LAST_PLACE, place, _LAST_PLACE)
    cell = lanes.rounded(place - 0.5)
    t = place - cell
    low, middle, high = (t + 2) * (t + 1), t * (t - 1), (t - 2) * (t - 3)
    no_low, no_middle, no_high = a * middle * high, a * low * high, a * low * middle
    return (
        no_low * (t + 1) * (-1 / 120),
        no_low * (t + 2) * (1 / 24),
        no_middle * (t - 1) * (-1 / 12),
        no_middle * t * (1 / 12),
        no_high * (t - 3) * (-1 / 24),
        no_high * (t - 2) * (1 / 120),
        cell - 2,
    )


@lanes.inline
def _look_up(tables: HostArray, which: int, scratch: HostArray, at: int, block: int) -> Lanes:
    """Eight nodes of one table, times alpha, for the class and sample in column `at`."""
    first, found = 2 * int(scratch[_STENCILS + 6, at]) + which, spread(0)
    for i in range(6):
        found += row(tables, first + 2 * i)[block] * scratch[_STENCILS + i, at]
    return found


@lanes.inline
def _integrate(
    belief: Alphas, lane: int, tables: HostArray, scratch: HostArray, sums: Row
) -> tuple[Lanes, Lanes]:
    """The lead and the deficit of one sample, eight nodes at a time. `sums` gets its direction.

    It starts where the integrands leave their power law, and stops once phi(alpha_t) has vanished.
    """
    top, largest = int(pick(belief.mean.top, lane)), pick(belief.largest, lane)
    strength, roots = pick(belief.strength, lane), row(tables, len(tables) - 1)
    start = (-17 - math.log((largest + 3) * (strength + 3)) - _FIRST_LOG_TAU) / TAU_STEP
    lead = deficit = spread(0)
    for k in range(belief.classes):
        sums[k] = spread(0)
    share = where(class_at(True, 0) == 0, 1 + _BEFORE, 1)
    for block in range(max(int(start) // WIDTH, 0), _BLOCKS):
        rivals = spread(0)
        for k in range(belief.classes):
            if k != top:
                rivals += _look_up(tables, 0, scratch, k * WIDTH + lane, block)
        decay = _look_up(tables, 0, scratch, top * WIDTH + lane, block)
        phi, rivalry, root = exp(0 - decay), 0 - expm1(0 - rivals), roots[block]
        alone = _look_up(tables, 1, scratch, top * WIDTH + lane, block) * phi * root
        lead_share = share
        if block == _BLOCKS - 1:
            is_last, slow = class_at(True, 0) == WIDTH - 1, _beyond(strength / 2)
            lead_share += where(is_last, _beyond((largest + 1) / 2), 0)
            share += where(is_last, slow, 0)
            deficit += where(is_last, alone * (_beyond(largest / 2) - slow), 0)
        lead += lead_share * phi * rivalry / (2 * root)
        deficit += share * alone * rivalry
        weight = share * phi * exp(0 - rivals) * root
        for k in range(belief.classes):
            sums[k] += _look_up(tables, 1, scratch, k * WIDTH + lane, block) * weight
        if lanes.any_of(decay > 28):
            break
        share = spread(1)
    return total(True, lead), total(True, deficit)


@lanes.inline
def _beyond(rate: float) -> float:
    """The sum of the nodes past the end, over the last, where the integrand is tau^-rate."""
    return 1 / math.expm1(min(TAU_STEP * rate, 300.0))


@lanes.inline
def _norm(
    belief: Alphas, tables: HostArray, scratch: HostArray, direction: Row, sums: Row
) -> tuple[Lanes, Lanes]:
    """The gain and the spread of the rule's `Norm`. Also fills `direction`."""
    alpha, probs, classes, mean, strength, _, largest = belief
    norm, weight = norm_of(mean), TAU_STEP / math.sqrt(math.pi)
    size = norm * strength
    scatter = cubes = lead = deficit = squares = spread(0)
    for k in range(classes):
        unit = probs[k] / norm
        scatter += unit * where(mean.top == k, mean.squares / (norm * norm), 1 - unit * unit) / size
        cubes += unit * unit * unit
        write(scratch, _STENCILS, k * WIDTH, _stencil(alpha[k]))
    for k in range(classes):
        unit = probs[k] / norm
        direction[k] = unit * (1 - (unit - cubes) / size - scatter / 2)
    for lane in range(WIDTH):
        if pick(largest, lane) <= EXPAND_FROM:
            is_lane = class_at(True, 0) == lane
            its_lead, its_deficit = _integrate(belief, lane, tables, scratch, sums)
            lead, deficit = where(is_lane, its_lead, lead), where(is_lane, its_deficit, deficit)
            for k in range(classes):
                direction[k] = where(is_lane, total(True, sums[k]) * weight, direction[k])
    for k in range(classes):
        squares += where(mean.top == k, 0, direction[k] * direction[k])
    gain = lead * weight / strength - mean.squares / (norm + mean.confidence)
    integrated = deficit * weight * (2 - deficit * weight) - squares
    is_narrow = largest > EXPAND_FROM
    gain = where(is_narrow, scatter * norm / 2, gain)
    return larger(gain, 0), larger(where(is_narrow, scatter, integrated), 0)


def spherical_rule(
    values: HostArray, offsets: HostArray, tables: HostArray, scratch: HostArray, out: HostArray
) -> None:
    """All but bayes_2, which `dirichlet.fill` writes. `v` and `w` are weights, as in `Point`."""
    direction, sums = row(scratch, 2), row(scratch, 3)
    for first in range(0, len(values), WIDTH):
        belief = read(values, first, offsets, scratch)
        alpha, _, classes, mean, strength, least, largest = belief
        gain, scatter = _norm(belief, tables, scratch, direction, sums)
        mass = peak = rest = squares = stretch = spread(0)
        for k in range(classes):
            mass, peak = mass + direction[k], where(mean.top == k, direction[k], peak)
        lift = scatter / (mass + sqrt(mass * mass + classes * scatter))
        for k in range(classes):
            direction[k] = v = where(mean.top == k, 0, (direction[k] + lift) / (peak + lift))
            alpha[k] = w = where(mean.top == k, 0, alpha[k] / largest)
            rest, squares, stretch = rest + v, squares + v * v, stretch + (w - v) * (w + v)
        norm, inverse = norm_of(mean), 1 / (1 + rest)
        centre = Mean(mean.top, inverse, rest * inverse, squares * inverse * inverse, mean.trust)
        v_length, w_length = sqrt(1 + squares), norm / mean.confidence
        stretch = stretch / ((w_length + v_length) * v_length)
        chord = stretch * stretch
        for k in range(classes):
            change = (alpha[k] - direction[k]) - direction[k] * stretch
            chord += change * change
        chord = chord / (2 * w_length * w_length)
        trust = trust_if((least > _LEAST_ALPHA) & (strength < 1e60))
        write(out, SPHERICAL, first, (larger(impurity_of(mean) / (1 + norm) - gain, 0) + trust,))
        bayes_3 = impurity_of(centre) / (1 + norm_of(centre))
        terms = bayes_3, gain, norm * chord, lift, norm_of(centre) * chord
        write(out, SPHERICAL + 2, first, terms)
