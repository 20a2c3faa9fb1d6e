"""Gathers a pass over one set into whole columns, and finds each slice's rows in them."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from uq_cli import budget
from uq_cli.backend import HostArray
from uq_cli.engine.plan import Plan
from uq_cli.pipeline.scoring import ScoringPass
from uq_cli.pipeline.slices import SampleSlices
from uq_cli.report.results import DataSet
from uq_cli.report.scored_set import ScoredSet
from uq_cli.spec import NO_ANSWER, UqError
from uq_cli.store.files.scratch import Scratch, Spool


def score_set(data: DataSet, scoring: ScoringPass, plan: Plan, *, labelled: bool) -> ScoredSet:
    source, header = scoring.source, scoring.header
    labels = source.labels if labelled else None
    scratch = Scratch(budget.for_scores(source.memory))
    scores, outcome, predictions = (Spool(scratch, header.groups) for _ in range(3))
    shared = Spool(scratch)  # The columns that are the same in every group.

    for block, scored in scoring.run(plan, signed=True, outcome=True):
        kept = wanted = scoring.kept(block)
        if scoring.reduce and kept is not None:
            wanted = np.asarray(kept.reshape(-1, header.rows_per_sample).any(axis=1))
        scores.add(_only(wanted, scored.scores))
        outcome.add(_only(kept, scored.outcome))
        predictions.add(_only(kept, {"prediction": scored.prediction}))
        if block.group == 0:
            columns = {} if labels is None else {"labels": labels[block.rows]}
            if kept is not None:
                columns["places"] = np.arange(block.rows.start, block.rows.stop)
            shared.add(_only(kept, columns))
            if source.ids is not None:
                shared.add({"ids": source.ids[block.samples]})

    prediction = predictions["prediction"]
    if not prediction.size:
        raise UqError(
            f"{source.name}: every row is padding, so there is nothing to evaluate. "
            "Check its mask and its labels."
        )
    flat = {name: column[0] for name, column in shared.items()}
    places, starts = flat.get("places"), None
    if scoring.reduce:
        starts = np.arange(0, header.rows, header.rows_per_sample)
        starts = starts if places is None else np.unique(np.searchsorted(places, starts))
        starts = starts[starts < prediction.shape[1]]
    return ScoredSet(
        data=replace(data, failed=int(np.sum(np.any(prediction == NO_ANSWER, axis=0)))),
        scores=scores,
        prediction=prediction,
        labels=flat.get("labels"),
        outcome=outcome,
        class_names=source.class_names,
        ids=flat.get("ids"),
        places=places,
        starts=starts,
    )


def slice_rows(scored: ScoredSet, every: Iterable[SampleSlices]) -> dict[str, HostArray]:
    """Each slice's rows of `scored.prediction`, in ascending order."""
    found: dict[str, HostArray] = {}
    for slices in every:
        rows = np.arange(scored.prediction.shape[1]) if scored.places is None else scored.places
        codes = slices.codes[:][rows // scored.data.header.rows_per_sample]
        order = np.argsort(codes, kind="stable")
        starts = np.searchsorted(codes[order], np.arange(len(slices.values)))
        found |= zip(slices.names, np.split(order, starts)[1:], strict=True)
    return found


def _only(kept: HostArray | None, columns: dict[str, HostArray]) -> dict[str, HostArray]:
    return columns if kept is None else {name: values[kept] for name, values in columns.items()}
