"""From scores to the table of results, for a report."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain

import numpy as np

from uq_cli.report.best import BestMeasureTest
from uq_cli.report.correlations import against_truth, between_risks
from uq_cli.report.estimator import Estimates, Estimator
from uq_cli.report.evaluation import Report
from uq_cli.report.results import Result
from uq_cli.report.scored_set import ScoredSet
from uq_cli.report.slices import slice_detection, slice_quality
from uq_cli.spec import Monitor
from uq_cli.stats.inference import estimate, estimate_difference
from uq_cli.stats.metrics import SHIFT

_ROW_BYTES = 80  # The memory per row that a thread needs to rank one column.
_GROUP_BYTES = 100  # What each group adds to that, if there are several.
_SAMPLED_ROWS = 256


def to_results(found: Estimates, run: str = "", baseline: Estimates | None = None) -> list[Result]:
    """One row of the table per metric, with its difference from the baseline if there is one."""
    topic = {name: value for name, value in vars(found).items() if name != "metrics"}
    results = []
    for metric, seen in found.metrics.items():
        change = None
        if baseline and metric != SHIFT:
            change = estimate_difference(metric, seen, baseline.metrics[metric])
            if found.slice and change.low == change.high:
                # Two runs may agree on a slice's few rows by chance, so that is no certainty.
                change = replace(change, low=None, high=None)
        fields = topic | vars(estimate(metric, seen))
        results.append(Result(**fields, run=run, metric=metric, difference=change))
    return results


def build_report(
    run: Estimator, measures: Sequence[str], threads: int, memory: int, monitor: Monitor
) -> Report:
    """Measures whose scores are equal are ranked only once."""
    id = run.id
    equal, constant = _group_equal([id, *run.ood], measures)
    varying = [names[0] for names in equal if names[0] not in constant]
    rows = id.score_units.rows + max((ood.score_units.rows for ood in run.ood), default=0)
    row_bytes = _ROW_BYTES + (_GROUP_BYTES * run.groups if run.groups > 1 else 0)
    sets = [*(scored.data.name for scored in run.tasks), *run.families]
    tests = {name: BestMeasureTest() for name in sets}

    def rank(measure: str) -> list[list[Result]]:
        by_task = []
        for found in run.detection(measure, run.tasks):
            by_task.append(to_results(found))
            auroc = found.metrics["auroc"]
            if len(varying) > 1 and measure in varying and not isinstance(auroc, str):
                tests[found.set].add(measure, auroc)
        return [*by_task, *map(to_results, slice_detection(run, measure, run.tasks, paired=False))]

    results: dict[str, list[list[Result]]] = {}  # By measure, then for each set and slice.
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

    tasks = range(len(next(iter(results.values()), ())))
    table = [row(r, name) for task in tasks for name in measures for r in results[name][task]]
    correlations = chain(between_risks(run, measures), against_truth(run, measures))
    for found in chain([run.quality()], run.shifted_quality(), correlations, slice_quality(run)):
        table += to_results(found)
    return Report(
        table=tuple(sorted(table, key=lambda result: bool(result.slice))),
        signature=run.signature,
        id=id.data,
        ood=tuple(scored.data for scored in run.ood),
        ignored=0 if id.labels is None else int(np.sum(~id.known)),
        equal=equal,
        constant=constant,
        bootstrap=run.bootstrap.resamples,
        seed=run.bootstrap.seed,
    )


def _group_equal(
    sets: list[ScoredSet], measures: Sequence[str]
) -> tuple[tuple[tuple[str, ...], ...], tuple[str, ...]]:
    """The measures in groups whose scores are the same, and those that are constant."""

    def same(a: str, b: str) -> bool:
        having = (s.scores for s in sets if a in s.scores)
        return all(np.array_equal(scores[a], scores[b], equal_nan=True) for scores in having)

    groups: list[list[str]] = []
    # Most columns differ within a small sample of rows, which saves reading them again in pairs.
    by_sample: dict[object, list[list[str]]] = {}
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
                some = np.nan_to_num(scores[0, ::step]) + 0.0  # -0.0 becomes 0.0.
                sample.append((number, some.tobytes()))
        if not varies:
            constant.append(name)
        candidates = by_sample.setdefault(tuple(sample), [])
        if names := next((names for names in candidates if same(name, names[0])), None):
            names.append(name)
        else:
            groups.append([name])
            candidates.append(groups[-1])
    return tuple(map(tuple, groups)), tuple(constant)
