"""From the scores of several runs to the table of results of their comparison."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from uq_cli.report.build import to_results
from uq_cli.report.comparison import ComparedRun, Comparison, MeasurePair
from uq_cli.report.estimator import Estimates, Estimator
from uq_cli.report.regressions import judge_regressions, judge_slices
from uq_cli.report.results import OOD, Result
from uq_cli.report.slices import slice_detection, slice_p_values, slice_quality
from uq_cli.spec import Monitor, doubts_so_far
from uq_cli.stats.inference import Estimate, difference
from uq_cli.stats.significance import Difference, holm, holm_verdicts


def build_comparison(
    runs: Mapping[str, tuple[Estimator, Sequence[MeasurePair]]],
    margin: float,
    gated: bool,
    monitor: Monitor,
    *,
    strict: bool = False,
) -> Comparison:
    """With `strict`, an inconclusive gate fails."""
    table, tests = _paired_results(runs, monitor)
    for index, (p, few) in zip(tests, holm_verdicts(list(tests.values())), strict=True):
        table[index] = replace(table[index], p_vs_baseline=p, needs_groups=few)
    gates = judge_regressions([(table[i], test) for i, test in tests.items()], margin, strict)

    # Slices have a correction of their own, so that they do not weaken the tests above.
    base, *_ = estimators = [run for run, _ in runs.values()]
    others = list(runs.items())[1:]
    by_run = {name: slice_p_values(run, base) for name, (run, _) in others}
    sided = {
        index: both
        for index, result in enumerate(table)
        if result.is_tested and (both := by_run.get(result.run, {}).get(result.slice))
    }
    for index, p in zip(sided, holm([min(1, 2 * min(p)) for p in sided.values()]), strict=True):
        table[index] = replace(table[index], p_vs_baseline=p)
    gates += judge_slices([(table[index], worse) for index, (worse, _) in sided.items()], margin)

    order = {name: place for place, name in enumerate(runs)}
    return Comparison(
        table=tuple(sorted(table, key=lambda result: (bool(result.slice), order[result.run]))),
        runs=tuple(
            ComparedRun(name, r.signature, r.id.data, tuple(s.data for s in r.ood), tuple(pairs))
            for name, (r, pairs) in runs.items()
        ),
        margin=margin,
        gates=gates if gated else (),
        bootstrap=max(run.resamples for run in estimators),
        seed=base.bootstrap.seed,
        caveat=max(run.caveat for run in estimators),
        warnings=tuple(doubts_so_far().warnings),
        allowed=tuple(doubts_so_far().allowed),
    )


def _paired_results(
    runs: Mapping[str, tuple[Estimator, Sequence[MeasurePair]]], monitor: Monitor
) -> tuple[list[Result], dict[int, Difference | None]]:
    """Every run's results, and the tests on whole sets by their index among those."""
    names = list(runs)
    base, base_measures = runs[names[0]]
    grouped = any(run.groups > 1 for run, _ in runs.values())
    table: list[Result] = []
    tests: dict[int, Difference | None] = {}
    # The runs advance together, so that each holds only one task's estimates at a time.
    each = (_each_task(replace(run, beside_groups=grouped), pairs) for run, pairs in runs.values())
    done, total = 0, (1 + len(base.tasks) * len(base_measures)) * (1 + len(base.slices))
    for baseline, *others in zip(*each, strict=True):
        table += to_results(baseline, names[0])
        for name, found in zip(names[1:], others, strict=True):
            for result in to_results(found, name, baseline):
                metric, is_tested = result.metric, result.is_tested and not result.slice
                if result.difference and found.constant != baseline.constant:
                    which = name if found.constant else names[0]
                    measure = found.measure if found.constant else baseline.measure
                    reason = f"{measure} needs two or more members, but {which} has one"
                    result = replace(result, difference=Estimate(None, reason=reason))
                    if is_tested and found.constant:  # Losing a score is a regression.
                        tests[len(table)] = None
                elif is_tested and (result.task == OOD or base.id.labels is not None):
                    tests[len(table)] = difference(found.metrics[metric], baseline.metrics[metric])
                table.append(result)
        monitor.progress("metrics", done := min(done + 1, total), total)
    monitor.progress("metrics", total, total)
    return table, tests


def _each_task(run: Estimator, pairs: Sequence[MeasurePair]) -> Iterator[Estimates]:
    yield run.quality()
    yield from run.shifted_quality()
    yield from slice_quality(run)
    mistakes = run.tasks[len(run.ood) :]
    for pair in pairs:
        for measure, tasks in zip(pair, (run.ood, mistakes), strict=True):
            if tasks:
                yield from run.detection(measure, tasks, shift=True)
                yield from slice_detection(run, measure, tasks)
