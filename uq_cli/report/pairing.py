"""From several runs' scores on the same samples to a comparison."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from uq_cli.report.comparison import Compared, Comparison, RunResult
from uq_cli.report.evaluation import Estimator
from uq_cli.report.record import OOD, PREDICTION, Verdict
from uq_cli.spec import Monitor
from uq_cli.stats.inference import (
    ALPHA,
    Difference,
    Groups,
    difference,
    difference_figure,
    figure,
    holm,
)
from uq_cli.stats.metrics import METRICS, SHIFT

# A run's rows in the table: the score for OOD data, and the score for mistakes.
Measures = Sequence[tuple[str, str]]


def build_comparison(
    runs: Mapping[str, tuple[Estimator, Measures]], margin: float, gated: bool, monitor: Monitor
) -> Comparison:
    names, base = list(runs), next(iter(runs.values()))[0]
    results: list[RunResult] = []
    tests: dict[int, Difference | None] = {}  # By place in `results`.
    # The runs advance together, so that each holds only one task's estimates at a time.
    steps = 1 + len(base.tasks) * len(runs[names[0]][1])
    for done, step in enumerate(zip(*(_estimates(*r) for r in runs.values()), strict=True), 1):
        for name, (task, place, measure, metrics) in zip(names, step, strict=True):
            for metric, groups in metrics.items():
                baseline = None if name == names[0] or metric == SHIFT else step[0][3][metric]
                result = RunResult(
                    **vars(figure(metric, groups)),
                    run=name,
                    task=task,
                    set=[base.id, *base.ood][place].data.name,
                    measure=measure,
                    metric=metric,
                    difference=difference_figure(metric, groups, baseline) if baseline else None,
                )
                if baseline and result.is_tested and (task == OOD or base.id.labels is not None):
                    tests[len(results)] = difference(groups, baseline)
                results.append(result)
        monitor.progress("metrics", done, steps)

    p_values = [test.p_value() if test else None for test in tests.values()]
    adjusted = holm([1 if p is None else p for p in p_values])
    for index, raw, p in zip(tests, p_values, adjusted, strict=True):
        results[index] = dataclasses.replace(
            results[index], p_vs_baseline=raw if raw is None else p
        )
    worse = holm([test.p_below(-margin) if test else 1 for test in tests.values()])
    verdicts = [
        _verdict(results[index], p if test else None, margin)
        for (index, test), p in zip(tests.items(), worse, strict=True)
    ]
    return Comparison(
        runs=tuple(
            Compared(name, e.signature, e.id.data, tuple(s.data for s in e.ood), tuple(measures))
            for name, (e, measures) in runs.items()
        ),
        results=tuple(sorted(results, key=lambda result: names.index(result.run))),
        margin=margin,
        gates=tuple(verdicts) if gated else (),
        bootstrap=base.bootstrap.resamples * any(e.groups == 1 for e, _ in runs.values()),
        seed=base.bootstrap.seed,
        caveat=max(e.caveat for e, _ in runs.values()),
    )


def _estimates(
    run: Estimator, measures: Measures
) -> Iterator[tuple[str, int, str, dict[str, Groups]]]:
    """The task, the set's place (0 for the ID set), the measure, and its metrics."""
    yield PREDICTION, 0, "", run.quality()
    for for_ood, for_mistakes in measures:
        for place, (scored, metrics) in enumerate(run.detection(for_ood, run.ood), 1):
            yield OOD, place, for_ood, metrics | {SHIFT: run.shift(for_ood, scored)}
        for scored, metrics in run.detection(for_mistakes, run.tasks[len(run.ood) :]):
            yield run.task(scored), 0, for_mistakes, metrics


def _verdict(result: RunResult, p: float | None, margin: float) -> Verdict:
    assert result.difference
    gate, value = f"no regression beyond {margin:g}", result.difference.value
    subject = "/".join(filter(None, (result.run, result.set, result.measure, result.metric)))
    if p is None or value is None:
        reason = result.difference.reason or "too few rows"
        return Verdict(gate, subject, False, value, f"{subject} cannot be tested: {reason}")
    change = f"{METRICS[result.metric].text(abs(value))} points {'below' if value < 0 else 'above'}"
    shown = "p < 0.0001" if p < 1e-4 else f"p = {p:.2g}"
    shown += ": past the margin, but not significantly" * (p > ALPHA and value < -margin)
    return Verdict(gate, subject, p > ALPHA, value, f"{subject} is {change} the baseline ({shown})")
