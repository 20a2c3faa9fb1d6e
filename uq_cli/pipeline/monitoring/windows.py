"""Cuts a log into windows, and counts the rows of each."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.pipeline.slices import MOST_SLICES, SampleSlices, slices_of
from uq_cli.report.monitoring import LastWindow
from uq_cli.stats.inference import Estimate, exact_interval
from uq_cli.store.files.file import pieces
from uq_cli.store.source.source import Block, Source


def windows_of(log: Source, by: str | None, seed: int) -> tuple[SampleSlices, dict[str, int]]:
    """The log's windows, and the numbers of rows that are in none, by their cause."""
    slices, left_out = slices_of(log, by or f"rows:{log.header.samples}"), {}
    values, codes = slices.titles if by else ["all"], slices.codes
    if not (slices.recurs or slices.values[0]):
        values, codes = values[1:], codes - 1
        left_out["rows with no time"] = int(np.count_nonzero(codes < 0))
    if log.units is not None:
        repeats = further_rows(log.units, seed, codes) & (codes >= 0)
        codes = np.where(repeats, -1, codes)
        left_out["further rows of an id in one window"] = int(np.count_nonzero(repeats))
    return replace(slices, values=values, codes=codes), left_out


def last_window(slices: SampleSlices, by: str | None) -> LastWindow:
    if not by:
        return LastWindow.WHOLE
    if not slices.recurs and (size := by.removeprefix("rows:")).isdecimal():
        return LastWindow.UNFINISHED if len(slices.codes) % int(size) else LastWindow.WHOLE
    if not slices.recurs or re.match(r"\d{4}-\d\d", slices.values[-1]):
        return LastWindow.UNFINISHED
    return LastWindow.ONE_OF_MANY


def further_rows(units: HostArray, seed: int, windows: HostArray | None = None) -> HostArray:
    """All rows but a random one of each unit in each window, since those are not independent.

    A row's draw depends only on its position, so a log that grows keeps its earlier choices.
    """
    is_shared, highest = np.zeros(len(units), bool), -1
    for piece in pieces(units):  # Units are numbered as they appear, so a new one is the highest.
        before = np.maximum.accumulate(np.append(highest, piece))
        is_shared[piece[piece <= before[:-1]]], highest = True, before[-1]
    found = np.concatenate([is_shared[piece] for piece in pieces(units)])
    rows = np.flatnonzero(found)
    rows = rows[np.random.default_rng(seed).random(len(units), np.float32)[rows].argsort()]
    keys = units[rows] if windows is None else units[rows] * (MOST_SLICES + 1) + windows[rows]
    found[rows[np.unique(keys, return_index=True)[1]]] = False
    return found


def labels_of(source: Source, block: Block) -> HostArray:
    rows = block.rows
    return np.full(rows.stop - rows.start, -1) if source.labels is None else source.labels[rows]


def judged_rows(source: Source, block: Block, predicted: HostArray) -> tuple[HostArray, HostArray]:
    """Which rows have a label, and which are right. A row that is marked as OOD is wrong."""
    labels = labels_of(source, block)
    known, right = labels >= 0, (labels >= 0) & (labels == predicted)
    if source.is_ood is not None and source.labels is not None:
        known |= source.is_ood[block.samples]
    return known, right


def rows_by_window(codes: HostArray) -> Iterator[tuple[int, HostArray]]:
    """Each window's code with its rows."""
    order = np.argsort(codes, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        if codes[rows[0]] >= 0:
            yield int(codes[rows[0]]), rows


def tally(codes: HostArray, events: HostArray, size: int) -> HostArray:
    return np.bincount(codes[events & (codes >= 0)], minlength=size)


def rate(hits: int, rows: int, if_none: str) -> Estimate:
    if not rows:
        return Estimate(None, reason=if_none)
    return Estimate(float(hits / rows), None, *exact_interval(int(hits), int(rows)))
