"""The rows that `score` writes: all of them in chunks, or only the most uncertain."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from uq_cli.backend import Array
from uq_cli.engine.plan import Plan
from uq_cli.pipeline.scoring import ScoringPass
from uq_cli.spec import Signature
from uq_cli.store.source import Block, Source
from uq_cli.store.write.rows import Chunk, flatten


def leading_columns(
    source: Source, block: Block, prediction: Array, reduced: bool = False
) -> Chunk:
    """The columns that start every row of scores or decisions: which sample, and its classes."""
    index = np.arange(block.samples.start, block.samples.stop)
    shape = (len(index), *source.header.inner_shape)
    columns = {"index": index}
    if reduced:
        columns["count"] = (prediction.reshape(len(index), -1) >= 0).sum(1)
    else:
        columns["prediction"] = prediction.reshape(shape)
        if source.labels is not None:
            columns["label"] = source.labels[block.rows].reshape(shape)
    if source.ids is not None:
        columns["id"] = source.ids[block.samples]
    return columns


class ScoreRows:
    """`header` gives the shape of the rows, which reducing or keeping the top ones changes."""

    def __init__(self, scoring: ScoringPass, plan: Plan, *, signed: bool) -> None:
        self.scoring, self._plan, self._signed = scoring, plan, signed
        self.header = scoring.header
        if scoring.reduce:
            self.header = dataclasses.replace(self.header, inner=())
        self._top: Chunk | None = None

    @property
    def signature(self) -> Signature:
        return self.scoring.signature

    def keep_top(self, size: int, by: str) -> None:
        top = TopRows(by, size)
        for chunk in self.chunks():
            top.add(flatten(chunk, self.header))
        self._top = top.rows()
        rows = len(self._top[by])
        self.header = dataclasses.replace(self.header, samples=rows, groups=1, inner=())

    def chunks(self) -> Iterator[Chunk]:
        if self._top is not None:
            yield self._top
            return
        source, shape = self.scoring.source, (-1, *self.header.inner_shape)
        for block, scored in self.scoring.run(self._plan, signed=self._signed):
            columns = leading_columns(source, block, scored.prediction, bool(self.scoring.reduce))
            if source.header.grouped:
                columns = {"group": np.full_like(columns["index"], block.group)} | columns
            yield columns | {name: values.reshape(shape) for name, values in scored.scores.items()}


class TopRows:
    """The `size` rows that are highest in column `by`, for each group. Ties go to the earliest."""

    def __init__(self, by: str, size: int) -> None:
        self._by, self._size = by, size
        self._groups: dict[int, list[Chunk]] = {}
        self._waiting = 0

    def add(self, rows: Chunk) -> None:
        """`rows` are flat, and all of one group."""
        group = int(rows["group"].max(initial=0)) if "group" in rows else 0
        chunks = self._groups.setdefault(group, [])
        chunks.append(self._highest(rows))
        self._waiting += len(chunks[-1][self._by])
        if self._waiting > 2 * self._size:
            chunks[:], self._waiting = [self._highest(_joined(chunks))], 0

    def rows(self) -> Chunk:
        return _joined([self._highest(_joined(chunks)) for chunks in self._groups.values()])

    def _highest(self, rows: Chunk) -> Chunk:
        return highest(rows, self._by, self._size)


def highest(rows: Chunk, by: str, size: int) -> Chunk:
    order = np.argsort(-rows[by], kind="stable")[:size]
    return {name: values[order] for name, values in rows.items()}


def _joined(chunks: list[Chunk]) -> Chunk:
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
