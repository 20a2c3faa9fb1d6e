"""From scores to the table of results, for a report or a comparison."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from uq_cli.report.best import BestMeasureTest
from uq_cli.report.comparison import ComparedRun, Comparison, MeasurePair
from uq_cli.report.estimator import Estimates, Estimator
from uq_cli.report.evaluation import Report
from uq_cli.report.regressions import judge_regressions, judge_slices
from uq_cli.report.results import OOD, Result
from uq_cli.report.scored_set import ScoredSet
from uq_cli.report.slices import slice_detection, slice_p_values, slice_quality
from uq_cli.spec import Monitor, warnings_so_far
from uq_cli.stats.inference import (
    Difference,
    Estimate,
    difference,
    estimate,
    estimate_difference,
    holm,
    holm_verdicts,
)
from uq_cli.stats.metrics import SHIFT

_ROW_BYTES = 80  # The memory per row that a thread needs to rank one column.
_GROUP_BYTES = 100  # What each group adds to that, if there are several.
_SAMPLED_ROWS = 256


def to_results(found: Estimates, run: str = "", baseline: Estimates | None = None) -> list[Result]:
    """One row of the table per metric, with its difference from the baseline if there is one."""
    about = {name: v for name, v in vars(found).items() if name not in ("metrics", "constant")}
    results = []
    for metric, groups in found.metrics.items():
        fields = about | vars(estimate(metric, groups))
        if baseline and metric != SHIFT:
            change = estimate_difference(metric, groups, baseline.metrics[metric])
            # That two runs agree on a slice's few rows does not make their difference certain.
            is_flat = found.slice and change.low == change.high
            fields["difference"] = replace(change, low=None, high=None) if is_flat else change
        results.append(Result(**fields, run=run, metric=metric))
    return results


def build_report(
    run: Estimator, measures: Sequence[str], threads: int, memory: int, monitor: Monitor
) -> Report:
    """Measures whose scores are equal are ranked only once."""
    id = run.id
    equal, constant = _group_equal([id, *run.ood], measures)
    varying = [names[0] for names in equal if names[0] not in constant]
    rows = id.score_rows + max((ood.score_rows for ood in run.ood), default=0)
    row_bytes = _ROW_BYTES + (_GROUP_BYTES * run.groups if run.groups > 1 else 0)
    sets = [*(scored.data.name for scored in run.tasks), *run.families]
    tests = {name: BestMeasureTest() for name in sets}

    def rank(measure: str) -> dict[tuple[str, str], list[Result]]:
        by_task = {}
        for found in run.detection(measure, run.tasks):
            by_task["", found.set] = to_results(found)
            if len(varying) > 1 and measure in varying:
                tests[found.set].add(measure, found.metrics["auroc"])
        slices = slice_detection(run, measure, run.tasks)
        return by_task | {(found.slice, found.set): to_results(found) for found in slices}

    # By measure, then by slice and set.
    results: dict[str, dict[tuple[str, str], list[Result]]] = {}
    pool = ThreadPoolExecutor(max(1, min(threads, memory // (row_bytes * rows))))
    try:
        ranked = pool.map(rank, [names[0] for names in equal])
        for done, (names, by_task) in enumerate(zip(equal, ranked, strict=True), 1):
            results |= dict.fromkeys(names, by_task)
            monitor.progress("metrics", done, len(equal))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C does not wait for the rest.
    against_best = {name: test.verdicts(varying) for name, test in tests.items()}

    def row(result: Result, measure: str) -> Result:
        if result.metric == "auroc" and not result.slice:
            p, needs_groups = against_best[result.set].get(result.measure, (None, False))
            result = replace(result, p_vs_best=p, needs_groups=needs_groups)
        if measure == result.measure:
            return result
        return replace(result, measure=measure, definition=run.definition(measure))

    tasks = next(iter(results.values()), {})
    table = [row(r, name) for task in tasks for name in measures for r in results[name][task]]
    for found in (run.quality(), *run.shifted_quality(), *run.correlations(measures)):
        table += to_results(found)
    table += [result for found in slice_quality(run) for result in to_results(found)]
    return Report(
        table=tuple(sorted(table, key=lambda result: bool(result.slice))),
        signature=run.signature,
        id=id.data,
        ood=tuple(scored.data for scored in run.ood),
        ignored=0 if id.labels is None else int(np.sum(id.labels < 0)),
        equal=equal,
        constant=constant,
        bootstrap=run.resamples,
        seed=run.bootstrap.seed,
        caveat=run.caveat,
        warnings=warnings_so_far(),
    )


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
        warnings=warnings_so_far(),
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


def _group_equal(
    sets: list[ScoredSet], measures: Sequence[str]
) -> tuple[tuple[tuple[str, ...], ...], tuple[str, ...]]:
    """The measures in groups whose scores are the same, and those that are constant."""

    def same(a: str, b: str) -> bool:
        having = (s.scores for s in sets if a in s.scores)
        return all(np.array_equal(scores[a], scores[b], equal_nan=True) for scores in having)

    groups: list[list[str]] = []
    # Most columns differ within a small sample of rows, which saves reading them again in pairs.
    by_sample: dict[str, list[list[str]]] = {}
    constant = []
    for name in measures:
        sample, varies, first = [], False, None
        for number, scored in enumerate(sets):
            if name in scored.scores and (scores := scored.scores[name]).size:
                if scored.data.failed:  # Their scores are NaN, which equals nothing.
                    scores = np.where(np.isnan(scores), np.fmax.reduce(scores, axis=None), scores)
                first = scores[:, :1].copy() if first is None else first
                varies = varies or bool(np.any(scores != first))
                step = 1 + scores.size // _SAMPLED_ROWS
                sample.append((number, (scores[0, ::step] + 0.0).tolist()))  # -0.0 becomes 0.0.
        if not varies:
            constant.append(name)
        candidates = by_sample.setdefault(repr(sample), [])
        if names := next((names for names in candidates if same(name, names[0])), None):
            names.append(name)
        else:
            groups.append([name])
            candidates.append(groups[-1])
    return tuple(map(tuple, groups)), tuple(constant)
