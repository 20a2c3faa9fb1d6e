"""Follows a policy through a log, and tests its promise on the rows that have a label."""

import numpy as np

from uq_cli.budget import for_scores
from uq_cli.pipeline.monitoring.outcomes import Outcomes
from uq_cli.pipeline.ood_rows import labels_of, with_ood_sample
from uq_cli.pipeline.policies.decisions import DecisionRows
from uq_cli.report.monitoring import Alarm
from uq_cli.stats.alarm import first_alarm
from uq_cli.store.files.scratch import Scratch, Spool


def follow_policy(decisions: DecisionRows, outcomes: Outcomes, is_cut: bool) -> Alarm | None:
    """Add to `outcomes` what the policy accepts in each window, and its risk there."""
    log, risk = decisions.source, decisions.policy.risk
    in_time = with_ood_sample(log, outcomes.windows.codes, in_time=True)
    tested = Spool(Scratch(for_scores(log.memory)))  # The accepted rows that the alarm judges.
    for block, _, decision in decisions.blocks():
        rows = np.arange(block.rows.start, block.rows.stop)
        labels, judged = labels_of(log, rows)
        codes, wrong = outcomes.windows.codes[block.rows], decision.prediction != labels
        outcomes.add("accepted", block.rows, decision.accept, True)
        outcomes.add("risk", block.rows, wrong, judged & decision.accept)
        counted = labels_of(in_time, rows)[1] & decision.accept & (codes >= 0)
        tested.add({"mistake": wrong[counted], "window": codes[counted].astype(np.int16)})
        if "label_order" in log.columns:
            tested.add({"order": in_time.columns["label_order"][block.rows][counted]})
    if not (risk and outcomes.has_labels):
        return None

    mistakes, windows = tested["mistake"][0], tested["window"][0]
    arrival = np.argsort(tested["order"][0], kind="stable") if "order" in tested else None
    windows = windows if arrival is None else windows[arrival]
    accepted = outcomes.sums["accepted"][0]
    unlabelled = accepted - np.bincount(windows, minlength=len(accepted))
    may_come = int(unlabelled[windows[-1]]) if len(windows) else 0
    cuts = windows if is_cut else None
    row, waiting = first_alarm(mistakes, risk.max_risk, arrival, cuts, may_come)
    window = None if row is None else outcomes.windows.values[windows[row - 1]]
    return Alarm(risk.max_risk, len(mistakes), window, row, waiting)
