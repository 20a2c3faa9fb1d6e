"""From score columns to a report."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np

from uq_cli.report.contest import Contest
from uq_cli.report.evaluation import Estimator
from uq_cli.report.record import Report, Result
from uq_cli.report.scored import ScoredSet
from uq_cli.spec import Monitor
from uq_cli.stats.inference import Estimate, figure

_ROW_BYTES = 80  # What a thread needs to rank one column.
_GLANCE = 256


def build_report(
    evaluation: Estimator, measures: Sequence[str], threads: int, memory: int, monitor: Monitor
) -> Report:
    id, tasks = evaluation.id, evaluation.tasks
    equal, constant = _gather_equal([id, *evaluation.ood], measures)
    contestants = [names[0] for names in equal if names[0] not in constant]
    rows = id.prediction.size + max((ood.prediction.size for ood in evaluation.ood), default=0)
    figures: dict[str, dict[str, dict[str, Estimate]]] = {}
    with ExitStack() as resources:
        contests = {scored.data.name: Contest(resources) for scored in tasks}

        def assess(measure: str) -> dict[str, dict[str, Estimate]]:
            found = {}
            for scored, metrics in evaluation.detection(measure, tasks):
                found[scored.data.name] = {m: figure(m, groups) for m, groups in metrics.items()}
                if len(contestants) > 1 and measure in contestants:
                    contests[scored.data.name].enter(measure, metrics["auroc"])
            return found

        pool = ThreadPoolExecutor(max(1, min(threads, memory // (_ROW_BYTES * rows))))
        resources.callback(pool.shutdown, wait=False, cancel_futures=True)
        assessed = pool.map(assess, [names[0] for names in equal])
        for done, (names, found) in enumerate(zip(equal, assessed, strict=True), 1):
            figures |= dict.fromkeys(names, found)
            monitor.progress("metrics", done, len(equal))
        p_values = {name: contest.p_values(contestants) for name, contest in contests.items()}

    leader = {name: names[0] for names in equal for name in names}
    return Report(
        signature=evaluation.signature,
        id=id.data,
        ood=tuple(scored.data for scored in evaluation.ood),
        ignored=0 if id.labels is None else int(np.sum(id.labels < 0)),
        quality={metric: figure(metric, groups) for metric, groups in evaluation.quality().items()},
        results=tuple(
            Result(
                **vars(found),
                task=evaluation.task(scored),
                set=(name := scored.data.name),
                measure=measure,
                metric=metric,
                p_vs_best=p_values[name].get(leader[measure]) if metric == "auroc" else None,
            )
            for scored in tasks
            for measure in measures
            for metric, found in figures[measure][scored.data.name].items()
        ),
        equal=equal,
        constant=constant,
        bootstrap=evaluation.bootstrap.resamples if evaluation.groups == 1 else 0,
        seed=evaluation.bootstrap.seed,
        caveat=evaluation.caveat,
    )


def _gather_equal(
    sets: list[ScoredSet], measures: Sequence[str]
) -> tuple[tuple[tuple[str, ...], ...], tuple[str, ...]]:
    """The measures, gathered where their scores are the same, and those that are constant."""

    def same(a: str, b: str) -> bool:
        having = (s.scores for s in sets if a in s.scores)
        return all(np.array_equal(scores[a], scores[b], equal_nan=True) for scores in having)

    gathered: list[list[str]] = []
    # Most columns differ at a glance, which saves reading them again in pairs.
    alike: dict[str, list[list[str]]] = {}
    constant = []
    for name in measures:
        glance, varies, first = [], False, None
        for number, scored in enumerate(sets):
            if name in scored.scores and (scores := scored.scores[name]).size:
                first = scores[:, :1].copy() if first is None else first
                varies = varies or bool(np.any(scores != first))
                glance.append((number, (scores[0, :: 1 + scores.size // _GLANCE] + 0.0).tolist()))
        constant += [] if varies else [name]
        candidates = alike.setdefault(repr(glance), [])
        if names := next((names for names in candidates if same(name, names[0])), None):
            names.append(name)
        else:
            gathered.append([name])
            candidates.append(gathered[-1])
    return tuple(map(tuple, gathered)), tuple(constant)
