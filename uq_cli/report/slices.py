"""The metrics of each slice of the ID set, and the test of one run's slices against another's."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.report.estimator import Estimates, Estimator
from uq_cli.report.results import CLASS_SLICE
from uq_cli.report.scored_set import ScoredSet
from uq_cli.stats.classes import ClassCounts
from uq_cli.stats.inference import GroupEstimate, GroupMetrics, by_metric
from uq_cli.stats.significance import mcnemar

# Rates and means are exact facts about however few rows. ECE and rankings need this many.
FEWEST_ROWS = 10
_TOO_FEW = [f"fewer than {FEWEST_ROWS} rows, too few to judge"]


def slice_quality(run: Estimator) -> Iterator[Estimates]:
    """A class's slice also has its recall, precision and F1."""
    if not run.slices:
        return
    id = replace(run.id, scores={}, outcome=dict(run.id.outcome))
    classes = [name for name in run.slices if name.startswith(CLASS_SLICE)]  # In their order.
    numbers, counts = {name: number for number, name in enumerate(classes)}, []
    if classes and id.labels is not None:
        known = id.labels >= 0
        counts = [ClassCounts(id.labels[known], p[known], len(classes)) for p in id.prediction]
    for name, rows in run.slices.items():
        found = replace(run, id=id.only(rows)).quality(is_slice=True)
        metrics = found.metrics
        if 0 < len(rows) < FEWEST_ROWS:
            metrics["ece"] = _TOO_FEW
        if name in numbers:
            metrics["recall"] = metrics["accuracy"]
            metrics |= by_metric(_class_metrics(each, numbers[name]) for each in counts)
        yield replace(found, slice=name, rows=len(rows))


def _class_metrics(counts: ClassCounts, number: int) -> GroupMetrics:
    hits, labelled, predicted = (
        int(each[number]) for each in (counts.hits, counts.labelled, counts.predicted)
    )
    found: GroupMetrics = {"precision": "never predicted", "f1": "never a label or a prediction"}
    if predicted:
        found["precision"] = GroupEstimate(hits / predicted, trials=predicted)
    if both := labelled + predicted:
        found["f1"] = GroupEstimate(2 * hits / both, trials=both - hits)
    return found


def slice_detection(
    run: Estimator, measure: str, tasks: Sequence[ScoredSet]
) -> Iterator[Estimates]:
    """Each slice's mistakes, and each slice against the whole of each OOD set among `tasks`."""
    if not run.slices:
        return
    id = replace(run.id, scores={measure: run.id.scores[measure]}, outcome={})
    ood = [
        replace(scored, ranked={measure: scored.sorted(measure)})
        if measure in scored.scores
        else scored
        for scored in tasks
        if scored is not run.id
    ]
    for name, rows in run.slices.items():
        part = replace(run, id=id.only(rows))
        for found in part.detection(measure, [*ood, part.id][: len(tasks)]):
            metrics = found.metrics
            if part.id.score_rows < FEWEST_ROWS:
                metrics = dict.fromkeys(metrics, _TOO_FEW)
            yield replace(found, metrics=metrics, slice=name, rows=len(rows))


def slice_p_values(run: Estimator, base: Estimator) -> dict[str, tuple[float, float]]:
    """For each slice with labels, McNemar's p-values that `run` is worse, and that it is better."""
    found = {}
    sets = [replace(each.id, scores={}, outcome={}) for each in (run, base)]
    for name, rows in base.slices.items():
        ours, theirs = (_right_shares(scored.only(rows)) for scored in sets)
        if ours.size:
            found[name] = mcnemar(ours, theirs), mcnemar(theirs, ours)
    return found


def _right_shares(scored: ScoredSet) -> HostArray:
    """Per group and labelled row, 1 if it is right. With reduced scores, a sample's share."""
    if scored.labels is None:
        return np.empty(0)
    right, known = 1.0 * (scored.prediction == scored.labels), 1.0 * (scored.labels >= 0)
    if scored.starts is not None and len(scored.starts):
        right, known = (np.add.reduceat(each, scored.starts, axis=-1) for each in (right, known))
    return np.asarray(right[:, known > 0] / known[known > 0])
