"""The rows that `score` writes: all of them in chunks, or only some."""

import dataclasses
from collections.abc import Collection, Iterator
from itertools import groupby
from pathlib import Path

import numpy as np

from uq_cli.backend import Array, HostArray, to_host
from uq_cli.engine.plan import Plan
from uq_cli.measures.registry import ALIASES, MEASURES
from uq_cli.options import Options
from uq_cli.pipeline.scoring import ScoringPass
from uq_cli.spec import PADDING, Signature, UqError
from uq_cli.store.source.source import Block, Source
from uq_cli.store.source.votes import is_most_voted
from uq_cli.store.write.earlier import check_replaceable
from uq_cli.store.write.rows import Chunk, flatten

# A kept column with one of these names is written as kept_NAME.
_WRITTEN = {"group", "index", "count", "prediction", "label", "id", "correct", "failed"}
_WRITTEN |= {"score", "ood_score", "confidence", "decision", "reason", "set", "set_size", "slice"}
_WRITTEN |= {"axes", "signature", "uq_format"}


def check_earlier_rows(path: Path, options: Options, scores: Collection[str] = ()) -> None:
    """Refuse to replace anything but rows that `score` or `apply` wrote."""
    columns = [*MEASURES, *ALIASES, *scores, *options.read.keep]
    check_replaceable(path, "scores or decisions", options.overwrite, columns)


def leading_columns(
    source: Source,
    block: Block,
    prediction: Array,
    reduced: bool = False,
    scores: Collection[str] = (),
) -> Chunk:
    """The columns that start every row of scores or decisions: which sample, and its classes.

    Those that --keep names come last. One with the name of a score becomes kept_NAME.
    """
    header, index = source.header, np.arange(block.samples.start, block.samples.stop)
    shape = (len(index), *header.inner_shape)
    labels = None if source.labels is None else source.labels[block.rows].reshape(shape)
    if labels is not None and (votes := source.votes) is not None:
        # Of classes that tie, the predicted one is the label, so that the row reads as right.
        predicted = to_host(prediction)
        is_right = is_most_voted(votes[block.rows], predicted).reshape(shape)
        labels = np.where(is_right, predicted.reshape(shape), labels)
    columns: Chunk = {"index": index}
    if reduced:
        columns["count"] = (prediction.reshape(len(index), -1) >= 0).sum(1)
    elif header.classes:
        if not header.is_answers or source.prediction is not None:
            columns["prediction"] = prediction.reshape(shape)
        if labels is not None:
            columns["label"] = labels
    elif labels is not None:
        columns["correct"] = np.where(labels < 0, -1, labels == prediction)
    if source.failed is not None:
        columns["failed"] = source.failed[block.rows].reshape(shape)
    if source.ids is not None:
        columns["id"] = source.ids[block.samples]
    for name, column in source.kept.items():
        values = column[block.samples]
        is_taken = name in _WRITTEN or name in scores or name in dict(header.inner)
        columns[f"kept_{name}" if is_taken else name] = (
            np.datetime_as_string(values) if values.dtype.kind == "M" else values
        )
    return columns


def names_of(source: Source) -> HostArray:
    """The class names that --names asks for."""
    if source.class_names is None:
        raise UqError(
            f"{source.name}: --names writes class names, but this has none. "
            "Give them with --class-names."
        )
    return source.class_names


def with_names(columns: Chunk, class_names: HostArray) -> Chunk:
    """Predictions and labels as names. Padding, and a missing label, become empty text."""
    names = np.append(class_names, ["(no answer)", ""])  # Found by NO_ANSWER and by PADDING.
    named = {}
    if "prediction" in columns:
        named["prediction"] = names[to_host(columns["prediction"])]
    if "label" in columns:
        named["label"] = names[np.maximum(columns["label"], PADDING)]
    return columns | named


class ScoreRows:
    """`header` gives the shape of the rows, which reducing or keeping only some changes."""

    def __init__(self, scoring: ScoringPass, plan: Plan, *, signed: bool, names: bool) -> None:
        self.scoring, self._plan, self._signed = scoring, plan, signed
        self.header = scoring.header
        if scoring.reduce:
            self.header = dataclasses.replace(self.header, inner=())
        self._names = names_of(scoring.source) if names else None
        self._top: Chunk | None = None
        self._drawn: HostArray | None = None

    @property
    def signature(self) -> Signature:
        return self.scoring.signature

    def keep_top(self, size: int, by: str) -> None:
        """Keep the `size` rows of each group that are highest in column `by`."""
        tops = []
        for _, chunks in groupby(self.chunks(), lambda chunk: chunk.get("group", [0])[0]):
            best: list[Chunk] = []
            for chunk in chunks:
                best.append(highest([flatten(chunk, self.header)], by, size))
                if sum(len(rows[by]) for rows in best) > 2 * size:  # So that few sorts are large.
                    best = [highest(best, by, size)]
            tops.append(highest(best, by, size))
        self._top = _joined(tops)
        rows = len(self._top[by])
        self.header = dataclasses.replace(self.header, samples=rows, groups=1, inner=())

    def keep_random(self, size: int, seed: int) -> None:
        """Keep `size` samples, drawn uniformly, in the order of the file."""
        samples = self.header.samples
        self._drawn = np.sort(
            np.random.default_rng(seed).choice(samples, min(size, samples), False)
        )
        self.header = dataclasses.replace(self.header, samples=len(self._drawn))

    def chunks(self) -> Iterator[Chunk]:
        if self._top is not None:
            yield self._top
            return
        source, shape = self.scoring.source, (-1, *self.header.inner_shape)
        reduced = bool(self.scoring.reduce)
        for block, scored in self.scoring.run(self._plan, signed=self._signed):
            columns = leading_columns(source, block, scored.prediction, reduced, scored.scores)
            if source.header.grouped:
                columns = {"group": np.full_like(columns["index"], block.group)} | columns
            columns |= {name: values.reshape(shape) for name, values in scored.scores.items()}
            if self._drawn is not None:
                wanted = np.flatnonzero(np.isin(columns["index"], self._drawn))
                if not len(wanted):
                    continue
                columns = {name: values[wanted] for name, values in columns.items()}
            yield columns if self._names is None else with_names(columns, self._names)


def highest(chunks: list[Chunk], by: str, size: int) -> Chunk:
    """The `size` rows of flat chunks that are highest in column `by`. Ties go to the earliest."""
    rows = _joined(chunks)
    order = np.argsort(-rows[by], kind="stable")[:size]
    return {name: values[order] for name, values in rows.items()}


def _joined(chunks: list[Chunk]) -> Chunk:
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
