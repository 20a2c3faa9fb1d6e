"""The loops over nodes of a Dirichlet's two integrals, compiled. Their rules give the maths."""

import functools

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.engine.fused import lanes
from uq_cli.engine.fused.compiling import call, table
from uq_cli.engine.fused.lanes import (
    WIDTH,
    Lanes,
    add_lanes,
    exp,
    expm1,
    gather,
    larger,
    row,
    spread,
    where,
    write,
)
from uq_cli.measures.beliefs import Compiled
from uq_cli.measures.beliefs.dirichlet import Dirichlet
from uq_cli.measures.rules import spherical, zero_one

_LEAST_ALPHA, _MOST_ALPHA = 1e-30, 1e12
# Lobatto's five-point rule for a step of length 1, without its start.
_PLACES = (0.5 - (3 / 28) ** 0.5, 0.5, 0.5 + (3 / 28) ** 0.5, 1.0)
_SHARES = (49 / 180, 16 / 45, 49 / 180, 1 / 20)


def _maximum(belief: Dirichlet) -> zero_one.Maximum:
    rows, _, classes = belief.alpha.shape
    extreme = (belief.alpha.min(axis=-1) < _LEAST_ALPHA) | (belief.largest[:, 0] > _MOST_ALPHA)
    extreme = extreme.ravel()
    high, step, nodes = zero_one.window(belief)
    nodes[extreme] = 0
    by_row = np.concatenate([high, step, nodes, belief.mean.top, belief.largest], axis=-1)
    gammas = np.concatenate([belief.alpha, zero_one.log_density(belief, 0.0)], axis=1)
    out = table(1 + classes, rows)
    call(zero_one_sums, gammas, by_row, zero_one.EVEN_SPAN, table(5, classes * WIDTH), out)
    sums = np.ascontiguousarray(out[:, :rows].T)[:, None]
    found = zero_one.Maximum(sums[..., :1] / belief.mean.total, sums[..., 1:])
    if extreme.any():
        others = Dirichlet(np, belief.alpha[extreme], belief.prior, is_alpha=True)
        found.gain[extreme], found.chances[extreme] = zero_one.integrate(others)
    return found


@lanes.inline
def _place(v: Lanes, high: Lanes, span: float) -> tuple[Lanes, Lanes]:
    """u, and -du / dv."""
    rise = expm1(v)
    fall = rise / (1 + rise)
    return high - span / 2 * (rise + fall), span / 2 * (2 + rise - fall)


def zero_one_sums(
    gammas: HostArray, by_row: HostArray, span: float, by_class: HostArray, out: HostArray
) -> None:
    """For eight samples at a time. `gammas` has each alpha, and its log density at u = 0.

    Instead of an incomplete gamma function at each node, it adds up each density on the way down.
    """
    rows, _, classes = gammas.shape
    alpha, at_zero, density = row(by_class, 0), row(by_class, 1), row(by_class, 2)
    above, chances = row(by_class, 3), row(by_class, 4)
    for first in range(0, rows, WIDTH):
        high, step = gather(by_row, first, 0, 0), gather(by_row, first, 0, 1)
        nodes, top = gather(by_row, first, 0, 2), gather(by_row, first, 0, 3)
        largest = gather(by_row, first, 0, 4)
        u, width, growth = high, span * step, largest * expm1(high)
        for k in range(classes):
            alpha[k], at_zero[k] = gather(gammas, first, 0, k), gather(gammas, first, 1, k)
            density[k] = exp(at_zero[k] + (alpha[k] * u - growth))
            above[k] = density[k] / (growth + (largest - alpha[k]) + 1)  # The far tail.
            chances[k] = spread(0)
        gain, node = spread(0), 0
        while add_lanes(where(nodes > node, 1, 0)):
            is_node = nodes > node
            top_below, some_rival, all_below = spread(0), spread(0), spread(1)
            for k in range(classes):
                below = larger(1 - above[k], 1e-16)
                top_below = where(top == k, below, top_below)
                some_rival += where(top == k, 0, above[k]) * (1 - some_rival)
                all_below = larger(all_below * below, 1e-100)
            gain += where(is_node, width * exp(u) * top_below * some_rival, 0)
            for k in range(classes):
                chance = width * density[k] * all_below / larger(1 - above[k], 1e-16)
                chances[k] += where(is_node, chance, 0)
                above[k] += density[k] * width * _SHARES[-1]
            for point in range(len(_PLACES)):
                u, slope = _place(step * (node + _PLACES[point]), high, span)
                width, growth = slope * step, largest * expm1(u)
                for k in range(classes):
                    density[k] = exp(at_zero[k] + (alpha[k] * u - growth))
                    above[k] += density[k] * (width * _SHARES[point])
            node += 1
        write(out, 0, first, (gain,))
        for k in range(classes):
            write(out, 1 + k, first, (chances[k],))


def _inner_sums(belief: Dirichlet) -> spherical.Sums:
    rows, _, classes = belief.alpha.shape
    columns, weights = (
        np.array(each)[..., 0, :] for each in zip(*spherical.stencils(belief), strict=True)
    )
    decays, by_node = _decays(), table(2, len(spherical.LOG_TAUS) - 2)
    by_node[0] = np.exp(spherical.LOG_TAUS[1:-1] / 2)
    sums = np.empty((rows, 1, 2 + classes))
    call(spherical_sums, decays, columns, weights, belief.mean.top.ravel(), by_node, sums)
    alpha, largest = spherical.clipped(belief)
    return spherical.Sums(sums[..., :1] / 2, sums[..., 1:2] * largest, sums[..., 2:] * alpha)


@functools.cache
def _decays() -> HostArray:
    """The rule's table with one row per alpha. Its inner nodes are a multiple of `WIDTH`."""
    inner = spherical.table()[1:-1].T
    aligned = table(*inner.shape)
    aligned[:] = inner
    return aligned


@lanes.inline
def _decay(decays: HostArray, column: int, weights: HostArray, node: int) -> Lanes:
    total = spread(0)
    for i in range(6):
        total += row(decays, column + i)[node] * weights[i]
    return total


def spherical_sums(
    decays: HostArray,
    columns: HostArray,
    weights: HostArray,
    tops: HostArray,
    by_node: HostArray,
    out: HostArray,
) -> None:
    """For eight nodes at a time. The first axis of `columns` and `weights` is alpha, alpha + 1."""
    _, rows, classes = columns.shape
    roots, rivals, nodes = row(by_node, 0), row(by_node, 1), by_node.shape[1] // WIDTH
    for sample in range(rows):
        top = tops[sample]
        for node in range(nodes):
            rivals[node] = spread(0)
        for k in range(classes):
            column, shares = columns[0, sample, k], weights[0, :, sample, k]
            for node in range(nodes if k != top else 0):
                rivals[node] += _decay(decays, column, shares, node)
        lead = deficit = spread(0)
        for node in range(nodes):
            decay = _decay(decays, columns[0, sample, top], weights[0, :, sample, top], node)
            next_decay = _decay(decays, columns[1, sample, top], weights[1, :, sample, top], node)
            rivalry = 0 - expm1(0 - rivals[node])
            lead += exp(0 - decay) * rivalry / roots[node]
            deficit += exp(0 - next_decay) * rivalry * roots[node]
            rivals[node] += decay  # From here on, of every class.
        out[sample, 0, 0], out[sample, 0, 1] = add_lanes(lead), add_lanes(deficit)
        for k in range(classes):
            column, shares = columns[0, sample, k], weights[0, :, sample, k]
            next_column, next_shares = columns[1, sample, k], weights[1, :, sample, k]
            direction = spread(0)
            for node in range(nodes):
                decay = _decay(decays, column, shares, node)
                next_decay = _decay(decays, next_column, next_shares, node)
                direction += exp(decay - next_decay - rivals[node]) * roots[node]
            out[sample, 0, 2 + k] = add_lanes(direction)


COMPILED: Compiled = {zero_one.integrate: _maximum, spherical.inner_sums: _inner_sums}
