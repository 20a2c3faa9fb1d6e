"""Gathers a pass over one set into whole columns, and finds each slice's rows in them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from uq_cli import budget
from uq_cli.backend import HostArray
from uq_cli.engine.plan import Plan
from uq_cli.options import Options
from uq_cli.pipeline.drawing import has_selective_labels, rows_by_window
from uq_cli.pipeline.scoring import ScoringPass
from uq_cli.pipeline.slices import SampleSlices
from uq_cli.pipeline.temperature_set import TemperatureSet
from uq_cli.report.quality import estimate_quality
from uq_cli.report.results import CLASS_SLICE, DataSet, Tempering
from uq_cli.report.scored_set import ScoredSet
from uq_cli.spec import NO_ANSWER, UqError, refuse
from uq_cli.stats.inference import Bootstrap
from uq_cli.stats.ranking import to_twelve_digits
from uq_cli.stats.units import Units
from uq_cli.store.files.scratch import Scratch, Spool
from uq_cli.store.source.source import Source
from uq_cli.store.source.votes import is_most_voted, is_tied
from uq_cli.text import made_distinct


def score_set(data: DataSet, scoring: ScoringPass, plan: Plan, *, labelled: bool) -> ScoredSet:
    source, header = scoring.source, scoring.header
    labels, votes = (source.labels, source.votes) if labelled else (None, None)
    if votes is not None and header.costs:
        raise UqError(
            f"{source.name}: its labels are votes, but judging decisions by costs or a threshold "
            "needs one class per row. Save such labels."
        )
    if labelled and has_selective_labels(source, 0):
        refuse(
            "selective-labels",
            f"{source.name}: its labelled and unlabelled rows differ in confidence, so rates on "
            "the labelled ones would mislead. Label all rows, or a random part of them.",
        )
    scratch = Scratch(budget.for_scores(source.memory))
    scores, outcome, predictions = (Spool(scratch, header.groups) for _ in range(3))
    rounded = _rounded_columns(scoring)
    for block, scored in scoring.run(plan, signed=True, outcome=True):
        kept = wanted = scoring.kept(block)
        if scoring.reduce and kept is not None:
            wanted = np.asarray(kept.reshape(-1, header.rows_per_sample).any(axis=1))
        tying = {name: to_twelve_digits(scored.scores[name]) for name in rounded}
        scores.add(_only(wanted, scored.scores | tying))
        outcome.add(_only(kept, scored.outcome))
        answers = {"prediction": scored.prediction}
        if votes is not None:
            answers["right"] = is_most_voted(votes[block.rows], scored.prediction)
            answers["tied"] = is_tied(votes[block.rows])
        predictions.add(_only(kept, answers))

    prediction = predictions["prediction"]
    if not prediction.size:
        raise UqError(
            f"{source.name}: every row is padding, so there is nothing to evaluate. "
            "Check its mask and its labels."
        )
    places, starts = None if source.mask is None else np.flatnonzero(source.mask), None
    if scoring.reduce:
        starts = np.arange(0, header.rows, header.rows_per_sample)
        starts = starts if places is None else np.unique(np.searchsorted(places, starts))
        starts = starts[starts < prediction.shape[1]]
    if header.is_binary and source.class_names is not None:
        data = replace(data, class_names=tuple(map(str, source.class_names)))
    return ScoredSet(
        data=replace(data, failed=int(np.sum(np.any(prediction == NO_ANSWER, axis=0)))),
        scores=scores,
        prediction=prediction,
        labels=labels if labels is None or places is None else labels[places],
        outcome=outcome,
        most_voted=predictions.get("right"),
        tied=None if votes is None else predictions["tied"][0],
        places=places,
        starts=starts,
        shared=_units(source, places),
    )


def _units(source: Source, places: HostArray | None) -> Units | None:
    """The id where ids repeat, or else the sample, if that has several rows."""
    header = source.header
    if source.units is None and header.rows_per_sample == 1:
        return None
    samples = (np.arange(header.rows) if places is None else places) // header.rows_per_sample
    return Units.of(samples if source.units is None else source.units[samples])


def with_tempering(
    scored: ScoredSet, source: Source, tuning: TemperatureSet, options: Options, plan: Plan
) -> ScoredSet:
    """`scored`, with what its temperature did. For that, its `source` is read again without one."""
    before = {}
    if scored.labels is not None:
        untempered = ScoringPass(source, {}, options)
        before = _mean_losses(score_set(scored.data, untempered, plan, labelled=True))
    each = tuple(np.ravel(tuning.temperature).tolist())
    tempering = Tempering(tuning.source.name, tuning.rows, each, before, _mean_losses(scored))
    return replace(scored, data=replace(scored.data, tempering=tempering))


def _mean_losses(scored: ScoredSet) -> dict[str, float]:
    """NLL and ECE, as means over the groups. Empty without labelled rows."""
    found = estimate_quality(scored, Bootstrap(), all_influences=False, is_slice=True)
    losses = {name: found[name] for name in ("nll", "ece")}
    return {n: sum(x.values) / len(x.values) for n, x in losses.items() if not isinstance(x, str)}


def slice_rows(scored: ScoredSet, every: Iterable[SampleSlices]) -> dict[str, HostArray]:
    """Each slice's rows of `scored.prediction`, in ascending order."""
    found: dict[str, HostArray] = {}
    for slices in every:
        codes = slices.codes[scored.in_file() // scored.data.header.rows_per_sample]
        rows = rows_by_window(codes)
        found |= {name: rows.get(n, np.arange(0)) for n, name in enumerate(slices.names)}
    return found


def class_rows(scored: ScoredSet, names: Sequence[str] | None) -> dict[str, HostArray]:
    """As `slice_rows`, for each class that is a label."""
    if scored.labels is None or not scored.data.header.classes:
        return {}
    found = rows_by_window(scored.as_classes(scored.labels))
    names = names and made_distinct(list(names))
    return {f"{CLASS_SLICE}{names[n] if names else n}": rows for n, rows in found.items()}


def _rounded_columns(scoring: ScoringPass) -> set[str]:
    """Those in which arithmetic would set equal scores apart, as by summing in another order.

    Scores of votes, counts or rounded probabilities are often equal, and so are saved ones.
    """
    is_summed = scoring.reduce in ("mean", "sum")
    if not (is_coarse := scoring.header.kind in ("probs", "log_probs")):
        first = next(scoring.source.checked_blocks()).values
        is_coarse = np.array_equal(first, np.rint(first))
    return {n for n, m in scoring.columns.items() if (is_summed if m.is_saved else is_coarse)}


def _only(kept: HostArray | None, columns: dict[str, HostArray]) -> dict[str, HostArray]:
    return columns if kept is None else {name: values[kept] for name, values in columns.items()}
