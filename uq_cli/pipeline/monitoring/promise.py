"""Follows a policy through a log, and tests its promise on the rows that have a label."""

from dataclasses import replace

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.budget import for_scores
from uq_cli.options import Options
from uq_cli.pipeline.monitoring.windows import judged_rows, rate, tally
from uq_cli.pipeline.policies.decisions import DecisionRows
from uq_cli.pipeline.slices import SampleSlices
from uq_cli.policy.record import Policy
from uq_cli.report.monitoring import Alarm, Window
from uq_cli.stats.alarm import first_alarm
from uq_cli.stats.metrics import WINDOW_METRICS
from uq_cli.store.files.scratch import Scratch, Spool
from uq_cli.store.source.source import Source


def follow_policy(
    policy: Policy,
    log: Source,
    group: int,
    options: Options,
    slices: SampleSlices,
    windows: list[Window],
    is_cut: bool,
) -> tuple[list[Window], Alarm | None]:
    """The windows with what the policy accepted in each and its risk there, and the alarm."""
    size, outcomes = len(windows), Spool(Scratch(for_scores(log.memory)))
    rows, accepted, judged, missed = np.zeros((4, size), np.int64)
    for block, _, decision in DecisionRows(policy, log, group, options).blocks():
        codes = slices.codes[block.samples]
        known, right = judged_rows(log, block, decision.prediction)
        counted = known & decision.accept & (codes >= 0)
        rows += tally(codes, codes >= 0, size)
        accepted += tally(codes, decision.accept, size)
        judged += tally(codes, counted, size)
        missed += tally(codes, counted & ~right, size)
        outcomes.add({"mistake": ~right[counted], "window": codes[counted].astype(np.int16)})
        if "label_order" in log.columns:
            outcomes.add({"order": log.columns["label_order"][block.samples][counted]})
    for n, window in enumerate(windows):
        figures = {**window.figures, "accepted": rate(accepted[n], rows[n], "no rows")}
        if "labelled" in figures:
            figures["risk"] = rate(missed[n], judged[n], "no accepted row has a label")
        ordered = {name: figures[name] for name in WINDOW_METRICS if name in figures}
        windows[n] = replace(window, figures=ordered)
    if "labelled" not in windows[0].figures or policy.risk is None:
        return windows, None
    return windows, _alarm(policy.risk.max_risk, outcomes, slices.values, accepted - judged, is_cut)


def _alarm(
    max_risk: float, outcomes: Spool, names: list[str], unlabelled: HostArray, is_cut: bool
) -> Alarm:
    """`outcomes` has the accepted rows with a label, and `unlabelled` counts those without."""
    mistakes, windows = outcomes["mistake"][0], outcomes["window"][0]
    arrival = np.argsort(outcomes["order"][0], kind="stable") if "order" in outcomes else None
    windows = windows if arrival is None else windows[arrival]
    may_come = int(unlabelled[windows[-1]]) if len(windows) else 0
    row, waiting = first_alarm(mistakes, max_risk, arrival, windows if is_cut else None, may_come)
    if row is None:
        return Alarm(max_risk, len(mistakes), waiting=waiting)
    return Alarm(max_risk, len(mistakes), names[windows[row - 1]], row)
