"""From scores to the table of results, for a report or a comparison."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from uq_cli.report.best import BestMeasureTest
from uq_cli.report.comparison import ComparedRun, Comparison, MeasurePair
from uq_cli.report.estimator import Estimates, Estimator, ScoredSet
from uq_cli.report.evaluation import Report
from uq_cli.report.gates import judge_regressions
from uq_cli.report.results import OOD, Result
from uq_cli.spec import Monitor
from uq_cli.stats.inference import (
    Difference,
    Estimate,
    difference,
    estimate,
    estimate_difference,
    holm_p_values,
)
from uq_cli.stats.metrics import SHIFT

_ROW_BYTES = 80  # The memory per row that a thread needs to rank one column.
_SAMPLED_ROWS = 256


def to_results(found: Estimates, run: str = "", baseline: Estimates | None = None) -> list[Result]:
    """One row of the table per metric, with its difference from the baseline if there is one."""
    results = []
    for metric, groups in found.metrics.items():
        fields: dict[str, Any] = {"task": found.task, "set": found.set, "measure": found.measure}
        fields |= vars(estimate(metric, groups))
        if baseline and metric != SHIFT:
            fields["difference"] = estimate_difference(metric, groups, baseline.metrics[metric])
        results.append(Result(**fields, run=run, metric=metric, definition=found.definition))
    return results


def build_report(
    run: Estimator, measures: Sequence[str], threads: int, memory: int, monitor: Monitor
) -> Report:
    """Measures whose scores are equal are ranked only once."""
    id, sets = run.id, [scored.data.name for scored in run.tasks]
    equal, constant = _group_equal([id, *run.ood], measures)
    varying = [names[0] for names in equal if names[0] not in constant]
    rows = id.prediction.size + max((ood.prediction.size for ood in run.ood), default=0)
    tests = {name: BestMeasureTest() for name in sets}

    def rank(measure: str) -> dict[str, list[Result]]:
        by_set = {}
        for found in run.detection(measure, run.tasks):
            by_set[found.set] = to_results(found)
            if len(varying) > 1 and measure in varying:
                tests[found.set].add(measure, found.metrics["auroc"])
        return by_set

    results: dict[str, dict[str, list[Result]]] = {}  # By measure, then by set.
    pool = ThreadPoolExecutor(max(1, min(threads, memory // (_ROW_BYTES * rows))))
    try:
        ranked = pool.map(rank, [names[0] for names in equal])
        for done, (names, by_set) in enumerate(zip(equal, ranked, strict=True), 1):
            results |= dict.fromkeys(names, by_set)
            monitor.progress("metrics", done, len(equal))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C does not wait for the rest.
    p_values = {name: test.p_values(varying) for name, test in tests.items()}

    def row(result: Result, measure: str) -> Result:
        p = p_values[result.set].get(result.measure) if result.metric == "auroc" else None
        return replace(result, measure=measure, definition=run.definition(measure), p_vs_best=p)

    detection = [row(r, measure) for s in sets for measure in measures for r in results[measure][s]]
    return Report(
        table=(*detection, *to_results(run.quality())),
        signature=run.signature,
        id=id.data,
        ood=tuple(scored.data for scored in run.ood),
        ignored=0 if id.labels is None else int(np.sum(id.labels < 0)),
        equal=equal,
        constant=constant,
        bootstrap=run.resamples,
        seed=run.bootstrap.seed,
        caveat=run.caveat,
    )


def build_comparison(
    runs: Mapping[str, tuple[Estimator, Sequence[MeasurePair]]],
    margin: float,
    gated: bool,
    monitor: Monitor,
) -> Comparison:
    names = list(runs)
    base, base_measures = runs[names[0]]
    table: list[Result] = []
    tests: dict[int, Difference | None] = {}  # By index in `table`.
    # The runs advance together, so that each holds only one task's estimates at a time.
    steps = zip(*(_each_task(*run) for run in runs.values()), strict=True)
    for done, (baseline, *others) in enumerate(steps, 1):
        table += to_results(baseline, names[0])
        for name, found in zip(names[1:], others, strict=True):
            for result in to_results(found, name, baseline):
                metric = result.metric
                if result.difference and found.constant != baseline.constant:
                    which = name if found.constant else names[0]
                    reason = f"{found.measure} needs two or more members, but {which} has one"
                    result = replace(result, difference=Estimate(None, reason=reason))
                    if result.is_tested and found.constant:  # Losing a score is a regression.
                        tests[len(table)] = None
                elif result.is_tested and (result.task == OOD or base.id.labels is not None):
                    tests[len(table)] = difference(found.metrics[metric], baseline.metrics[metric])
                table.append(result)
        monitor.progress("metrics", done, 1 + len(base.tasks) * len(base_measures))

    for index, p in zip(tests, holm_p_values(list(tests.values())), strict=True):
        table[index] = replace(table[index], p_vs_baseline=p)
    tested = [(table[index], test) for index, test in tests.items()]
    return Comparison(
        table=tuple(sorted(table, key=lambda result: names.index(result.run))),
        runs=tuple(
            ComparedRun(name, r.signature, r.id.data, tuple(s.data for s in r.ood), tuple(pairs))
            for name, (r, pairs) in runs.items()
        ),
        margin=margin,
        gates=judge_regressions(tested, margin) if gated else (),
        bootstrap=max(run.resamples for run, _ in runs.values()),
        seed=base.bootstrap.seed,
        caveat=max(run.caveat for run, _ in runs.values()),
    )


def _each_task(run: Estimator, pairs: Sequence[MeasurePair]) -> Iterator[Estimates]:
    yield run.quality()
    for for_ood, for_mistakes in pairs:
        for scored, found in zip(run.ood, run.detection(for_ood, run.ood), strict=True):
            yield replace(found, metrics=found.metrics | {SHIFT: run.shift(for_ood, scored)})
        if run.id.labels is not None:
            yield from run.detection(for_mistakes, [run.id])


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
