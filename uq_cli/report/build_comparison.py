"""From the scores of several runs to the table of results of their comparison."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from uq_cli.backend import HostArray
from uq_cli.report.build import to_results
from uq_cli.report.comparison import ComparedRun, Comparison, MeasurePair
from uq_cli.report.estimator import Estimates, Estimator, in_common
from uq_cli.report.regressions import compare_slices, judge_regressions, judge_slices
from uq_cli.report.results import OOD, PREDICTION, Result
from uq_cli.report.slices import class_recalls, slice_detection, slice_quality
from uq_cli.spec import Monitor
from uq_cli.stats.inference import Estimate, difference
from uq_cli.stats.significance import ALPHA, Difference, holm_verdicts

Runs: TypeAlias = Mapping[str, tuple[Estimator, Sequence[MeasurePair]]]  # The baseline first.


def build_comparison(
    runs: Runs, classes: Mapping[str, HostArray], margin: float, gated: bool, monitor: Monitor
) -> Comparison:
    """`classes` has the rows of each class. All are tested, and those that differ are shown."""
    base, *_ = estimators = [run for run, _ in runs.values()]
    # Slices have a correction of their own, so that they do not weaken the tests of whole sets.
    id_sets = {name: run.id for name, (run, _) in runs.items()}
    by_run = compare_slices(id_sets, {**classes, **base.slices}, margin)
    differing = {n for found in by_run.values() for n, ps in found.items() if min(ps) <= ALPHA}
    shown = {n: rows for n, rows in classes.items() if n in differing and n not in base.slices}
    table, tests = _paired_results(runs, shown, monitor)

    tested = [(table[index], test, _rows(base, table[index])) for index, test in tests.items()]
    gates = judge_regressions(tested, margin)
    p_values = holm_verdicts(list(tests.values()))
    for index, (p, few), verdict in zip(tests, p_values, gates, strict=True):
        regressed = gated and not verdict.passed
        table[index] = replace(table[index], p_vs_baseline=p, needs_groups=few, regressed=regressed)
    for index, result in enumerate(table):
        if result.is_tested and (test := by_run.get(result.run, {}).get(result.slice)):
            regressed = gated and test.regressed <= ALPHA
            table[index] = replace(result, p_vs_baseline=test.differs, regressed=regressed)
    for name, found in by_run.items():
        gates += judge_slices(name, found, table, margin)

    order = {name: place for place, name in enumerate(runs)}
    return Comparison(
        table=tuple(sorted(table, key=lambda result: (bool(result.slice), order[result.run]))),
        runs=tuple(
            ComparedRun(name, r.signature, r.id.data, tuple(s.data for s in r.ood), tuple(pairs))
            for name, (r, pairs) in runs.items()
        ),
        tested_slices=tuple(next(iter(by_run.values()))),
        margin=margin,
        gates=tuple(gates) if gated else (),
        bootstrap=max(run.bootstrap.resamples for run in estimators),
        seed=base.bootstrap.seed,
    )


def _rows(base: Estimator, result: Result) -> int:
    """How many rows a result on a whole set rests on."""
    scored = next(each for each in (base.id, *base.ood) if each.data.name == result.set)
    if result.task == OOD or scored.labels is None:
        return base.id.score_units.rows + scored.score_units.rows
    return int(scored.known.sum())


def _paired_results(
    runs: Runs, classes: Mapping[str, HostArray], monitor: Monitor
) -> tuple[list[Result], dict[int, Difference | None]]:
    """Every run's results, and the tests on whole sets by their index among those."""
    names = list(runs)
    base, base_measures = runs[names[0]]
    grouped = any(run.groups > 1 for run, _ in runs.values())
    table: list[Result] = []
    tests: dict[int, Difference | None] = {}
    # The runs advance together, so that each holds only one task's estimates at a time.
    each = (
        _each_task(replace(run, beside_groups=grouped), pairs, classes)
        for run, pairs in runs.values()
    )
    done, total = 0, (1 + len(base.tasks) * len(base_measures)) * (1 + len(base.slices))
    for baseline, *others in map(in_common, zip(*each, strict=True)):
        table += to_results(baseline, names[0])
        for name, found in zip(names[1:], others, strict=True):
            is_zero, base_is_zero = _is_zero(runs[name][0], found), _is_zero(base, baseline)
            for result in to_results(found, name, baseline):
                metric, is_tested = result.metric, result.is_tested and not result.slice
                if result.difference and is_zero != base_is_zero:
                    which, zero = (name, found) if is_zero else (names[0], baseline)
                    reason = f"{zero.measure} needs two or more members, but {which} has one"
                    result = replace(result, difference=Estimate(None, reason=reason))
                    if is_tested and is_zero:  # Losing a score is a regression.
                        tests[len(table)] = None
                elif is_tested and (result.task != PREDICTION or base.id.labels is not None):
                    test = difference(found.metrics[metric], baseline.metrics[metric])
                    if test or metric != "roc_auc":  # Answers have none, nor has a single class.
                        tests[len(table)] = test
                table.append(result)
        monitor.progress("metrics", done := min(done + 1, total), total)
    monitor.progress("metrics", total, total)
    return table, tests


def _is_zero(run: Estimator, found: Estimates) -> bool:
    """Whether outputs of this shape make the measure 0 by its definition."""
    return bool(found.measure) and run.measures[found.measure].is_constant(run.id.data.header)


def _each_task(
    run: Estimator, pairs: Sequence[MeasurePair], classes: Mapping[str, HostArray]
) -> Iterator[Estimates]:
    yield run.quality()
    yield from run.shifted_quality()
    yield from slice_quality(run)
    yield from class_recalls(run, classes)
    mistakes = run.tasks[len(run.ood) :]
    for pair in pairs:
        for measure, tasks in zip(pair, (run.ood, mistakes), strict=True):
            if tasks:
                yield from run.detection(measure, tasks, shift=True)
                yield from slice_detection(run, measure, tasks, paired=True)
