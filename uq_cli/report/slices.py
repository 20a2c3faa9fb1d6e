"""The metrics of each slice of the ID set."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from uq_cli.backend import HostArray
from uq_cli.report.estimator import Estimates, Estimator
from uq_cli.report.results import CLASS_SLICE
from uq_cli.report.scored_set import ScoredSet
from uq_cli.stats.classes import ClassCounts
from uq_cli.stats.inference import ByMetric, Observed, over_groups
from uq_cli.stats.metrics import BINARY_METRICS, CURVE_METRICS

# Rates and means are exact facts about however few rows. ECE and rankings need this many.
FEWEST_ROWS = 10
_TOO_FEW = f"fewer than {FEWEST_ROWS} rows, too few to judge"


def slice_quality(run: Estimator) -> Iterator[Estimates]:
    """A class's slice also has its recall, precision and F1."""
    if not run.slices:
        return
    id = replace(run.id, scores={}, outcome=dict(run.id.outcome))
    classes = [name for name in run.slices if name.startswith(CLASS_SLICE)]  # In their order.
    # In a comparison the slices are the baseline's, and this run may know only right and wrong.
    has_classes = id.labels is not None and id.data.header.classes
    rates = _class_rates(id, classes) if classes and has_classes else {}
    for name, rows in run.slices.items():
        found = run.quality(id.only(rows), is_slice=True)
        metrics = found.metrics
        if 0 < len(rows) < FEWEST_ROWS:
            metrics |= {m: _TOO_FEW for m in ("ece", *CURVE_METRICS) if m in metrics}
        if name.startswith(CLASS_SLICE):
            for metric in BINARY_METRICS:  # Its rows are of one class, which the rates are then of.
                metrics.pop(metric, None)
            metrics |= {"recall": metrics["accuracy"]} | rates.get(name, {})
        yield replace(found, slice=name, rows=len(rows))


def class_recalls(run: Estimator, classes: Mapping[str, HostArray]) -> Iterator[Estimates]:
    """For classes that --by did not ask for. Each is given by its rows."""
    id = replace(run.id, scores={}, outcome={})
    for name, rows in classes.items():
        found = run.quality(id.only(rows), is_slice=True)
        metrics = {"recall": found.metrics["accuracy"]}
        yield replace(found, metrics=metrics, slice=name, rows=len(rows))


def _class_rates(id: ScoredSet, classes: Sequence[str]) -> dict[str, ByMetric]:
    """The precision and F1 of each class."""
    labels = id.as_classes(id.labels)
    known = labels >= 0
    counts = [ClassCounts(labels[known], group[known], len(classes)) for group in id.prediction]

    def rates(number: int, counted: ClassCounts, prediction: HostArray) -> ByMetric:
        hits, predicted = int(counted.hits[number]), int(counted.predicted[number])
        both = predicted + int(counted.labelled[number])
        trials: list[float] = [predicted, both - hits]
        if id.units.is_shared:  # The counts do not tell how many units these rows are in.
            is_label, is_predicted = labels == number, (prediction == number) & known
            rows = (is_predicted, is_predicted | is_label)
            trials = [id.units.only(x).trials((is_label & is_predicted)[x]) for x in rows]
        found: ByMetric = {"precision": "never predicted", "f1": "never a label or a prediction"}
        if predicted:
            found["precision"] = Observed([hits / predicted], trials=trials[0])
        if both:
            found["f1"] = Observed([2 * hits / both], trials=trials[1])
        return found

    return {
        name: over_groups(map(partial(rates, number), counts, id.prediction))
        for number, name in enumerate(classes)
    }


def slice_detection(
    run: Estimator, measure: str, tasks: Sequence[ScoredSet], *, paired: bool
) -> Iterator[Estimates]:
    """Each slice's mistakes, and each slice against the whole of each OOD set among `tasks`.

    Unless they are `paired` with another run's, the time per slice need not grow with that set.
    """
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
        part = replace(run, id=id.only(rows), needs_ood_rows=paired)
        for found in part.detection(measure, [*ood, part.id][: len(tasks)]):
            metrics = found.metrics
            if part.id.score_units.rows < FEWEST_ROWS:
                metrics = dict.fromkeys(metrics, _TOO_FEW)
            yield replace(found, metrics=metrics, slice=name, rows=len(rows))
