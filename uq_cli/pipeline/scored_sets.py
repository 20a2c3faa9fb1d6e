"""Scores a whole set for a report."""

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.engine.plan import Plan
from uq_cli.pipeline.scoring import ScoringPass
from uq_cli.report.record import DataSet
from uq_cli.report.scored import ScoredSet
from uq_cli.spec import UqError
from uq_cli.store.spool import Spool

_SHARE = 8  # A set whose columns would take more than an eighth of the budget waits on disk.


def score_set(name: str, scoring: ScoringPass, plan: Plan) -> ScoredSet:
    source, header = scoring.source, scoring.header
    rows = header.groups * header.rows
    on_disk = 8 * rows * (len(scoring.columns) + 5) > source.memory // _SHARE
    scores, outcome, predictions = (Spool(rows, header.groups, on_disk=on_disk) for _ in range(3))
    shared, ids = (Spool(size, 1, on_disk=on_disk) for size in (header.rows, header.samples))

    for block, scored in scoring.run(plan, signed=True, outcome=True):
        kept = wanted = scoring.kept(block)
        if scoring.reduce and kept is not None:
            wanted = np.asarray(kept.reshape(-1, header.rows_per_sample).any(axis=1))
        scores.add(_only(wanted, scored.scores))
        outcome.add(_only(kept, scored.outcome))
        predictions.add(_only(kept, {"prediction": scored.prediction}))
        if block.group == 0:
            columns = {} if source.labels is None else {"labels": source.labels[block.rows]}
            if kept is not None:
                columns["places"] = np.arange(block.rows.start, block.rows.stop)
            shared.add(_only(kept, columns))
            ids.add({} if source.ids is None else {"ids": source.ids[block.samples]})

    if not predictions["prediction"].size:
        raise UqError(
            f"{source.name}: every row is padding, so there is nothing to evaluate. "
            "Check its mask and its labels."
        )
    flat = {name: column[0] for name, column in (*shared.items(), *ids.items())}
    places, starts = flat.get("places"), None
    if scoring.reduce:
        starts = np.arange(0, header.rows, header.rows_per_sample)
        starts = starts if places is None else np.unique(np.searchsorted(places, starts))
        starts = starts[starts < predictions["prediction"].shape[1]]
    return ScoredSet(
        data=DataSet(name, header),
        scores=scores,
        prediction=predictions["prediction"],
        labels=flat.get("labels"),
        outcome=outcome,
        class_names=source.class_names,
        ids=flat.get("ids"),
        places=places,
        starts=starts,
    )


def _only(kept: HostArray | None, columns: dict[str, HostArray]) -> dict[str, HostArray]:
    return columns if kept is None else {name: values[kept] for name, values in columns.items()}
