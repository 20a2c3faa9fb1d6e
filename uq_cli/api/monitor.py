"""Production outputs beside a labelled reference, window by window."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from uq_cli.options import takes
from uq_cli.pipeline.evaluation.destinations import Destinations, Paths
from uq_cli.pipeline.inputs import Inputs, Outputs
from uq_cli.pipeline.monitoring.drift import DriftTest, check_reference
from uq_cli.pipeline.monitoring.outcomes import Outcomes
from uq_cli.pipeline.monitoring.promise import follow_policy
from uq_cli.pipeline.monitoring.windows import last_window, windows_of, with_fair_labels
from uq_cli.pipeline.policies.decisions import DecisionRows, without_invalid_features
from uq_cli.pipeline.policies.following import (
    PolicyLike,
    as_fitted,
    choose_group,
    group_for,
    open_for,
    read_policy,
)
from uq_cli.pipeline.slices import CLASS
from uq_cli.report.monitoring import MonitorReport, judge, parse_gate, results_of
from uq_cli.report.options import MONITORING, ReportOptions
from uq_cli.report.results import DataSet
from uq_cli.spec import UqError
from uq_cli.store.source.source import Source


@takes(MONITORING, ReportOptions.of)
def monitor(
    source: Outputs,
    reference: Outputs,
    *,
    by: str | None = None,
    policy: PolicyLike | None = None,
    require: str | Sequence[str] | None = None,
    fail_on_shift: bool = False,
    group: int | None = None,
    measure: Any = None,
    seed: int = 0,
    out: Paths = None,
    options: ReportOptions,
) -> MonitorReport:
    """Each window of a log beside `reference`, as `uq monitor` reports it.

    `reference` is labelled outputs of the same model, and `by` cuts the log into windows, as in
    "time:day". With a `policy` and `labels` there is an alarm on its risk; `measure` repeats the
    policy's plug-in, if it has one. A failed gate raises nothing: see the result's `passed`.

        >>> report = uq_cli.monitor("traffic.parquet", "val.parquet", by="time:day")
        >>> report.windows[-1].verdict, report.value("estimated_accuracy")
    """
    gates = list(map(parse_gate, [require] if isinstance(require, str) else require or ()))
    if by == CLASS:
        raise UqError("--by class needs every label. Cut the log by a column, as in time:day.")
    if seed < 0:
        raise UqError(f"--seed is {seed}. Give 0 or more.")
    destinations, shared = Destinations(out, [], options), options.scoring
    fitted, policy_files = (None, []) if policy is None else read_policy(policy, measure)
    shared = as_fitted(fitted, shared) if fitted else shared
    with ExitStack() as resources:
        inputs = Inputs([source, reference], shared, resources)
        destinations.check([], [*inputs.paths, *policy_files])
        if fitted:
            log = open_for(fitted, inputs, source, shared, growing=True)
        else:
            how = replace(inputs.reading(), is_tolerant=True, is_growing=True)
            log = inputs.open(source, how, "log")
        known = inputs.open(reference, inputs.reading_like(log), "reference")
        check_reference(log, known)
        group = group_for(fitted, log, group) if fitted else choose_group(log, group)
        log = without_invalid_features(fitted, log, group) if fitted else log
        slices, left_out = windows_of(log, by, seed)
        drift = DriftTest(log, known, group, shared, seed, fitted.temperature if fitted else 1.0)
        log = with_fair_labels(log, group, slices)
        outcomes, alarm = Outcomes(log, slices), None
        if fitted:
            alarm = follow_policy(DecisionRows(fitted, log, group, shared), outcomes, bool(by))
        windows = drift.windows(outcomes)
        report = MonitorReport(
            table=tuple(results_of(_named(log).name, windows, alarm)),
            data=_named(log),
            signature=drift.log.signature,
            reference=_named(known),
            reference_signature=drift.reference.signature,
            reference_figures=drift.usual.figures(0),
            windows=tuple(windows),
            alarm=alarm,
            blemishes={what: n for what, n in {**log.blemishes, **left_out}.items() if n},
            last_window=last_window(slices, by),
        )
        report = judge(report, gates, fail_on_shift)
        return destinations.write(report, {})


def _named(source: Source) -> DataSet:
    return DataSet(source.set_name or Path(source.parts[0].name).stem, source.header)
