"""Cuts a log into windows, and sees that the labels of each are a fair sample of it."""

import re
from dataclasses import replace

import numpy as np

from uq_cli.pipeline.drawing import repeats, with_selective_labels
from uq_cli.pipeline.ood_rows import with_ood_sample
from uq_cli.pipeline.slices import SampleSlices, slices_of
from uq_cli.report.monitoring import LastWindow
from uq_cli.spec import refuse
from uq_cli.store.source.source import Source
from uq_cli.text import listed


def windows_of(log: Source, by: str | None, seed: int) -> tuple[SampleSlices, dict[str, int]]:
    """The log's windows, and the numbers of rows that are in none, by their cause."""
    slices, left_out = slices_of(log, by or f"rows:{log.header.samples}"), {}
    values, codes = slices.titles if by else ["all"], slices.codes
    if not (slices.recurs or slices.values[0]):
        values, codes = values[1:], codes - 1
        left_out["rows with no time"] = int(np.count_nonzero(codes < 0))
    if log.units is not None:
        further = repeats(log, np.random.default_rng(seed), codes)
        codes = np.where(further, -1, codes)
        left_out["further rows of an id in one window"] = int(np.count_nonzero(further))
    return replace(slices, values=values, codes=codes), left_out


def last_window(slices: SampleSlices, by: str | None) -> LastWindow:
    if not by:
        return LastWindow.WHOLE
    if not slices.recurs and (size := by.removeprefix("rows:")).isdecimal():
        return LastWindow.UNFINISHED if len(slices.codes) % int(size) else LastWindow.WHOLE
    if not slices.recurs or re.match(r"\d{4}-\d\d", slices.values[-1]):
        return LastWindow.UNFINISHED
    return LastWindow.ONE_OF_MANY


def with_fair_labels(source: Source, group: int, windows: SampleSlices) -> Source:
    """Refuse labels that are no fair sample of their window. A whole window may have none."""
    source, names = with_ood_sample(source, windows.codes), windows.values
    if found := with_selective_labels(source, group, windows.codes):
        where = f" in {listed([names[n] for n in found], 3)}" if len(names) > 1 else ""
        advice = "Label a random sample, as `uq score --random 200` draws one."
        if len(names) == 1 and not source.reading.is_secondary:
            advice += " If the newest rows have no labels yet, cut the log, as with --by time:day."
        refuse(
            "selective-labels",
            f"{source.name}: its labelled and unlabelled rows differ in confidence{where}, so "
            f"rates on the labelled ones would mislead. {advice}",
        )
    return source
