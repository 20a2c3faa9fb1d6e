"""The output of `score`, as chunks of columns."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from uq_cli.engine.plan import Plan
from uq_cli.pipeline.scoring import ScoringPass
from uq_cli.pipeline.top import Top
from uq_cli.spec import Signature
from uq_cli.store.write.rows import Chunk, flatten


class ScoreRows:
    """`header` gives the table's own shape, which reducing or keeping the top rows changes."""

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
        top = Top(by, size)
        for chunk in self.chunks():
            top.add(flatten(chunk, self.header))
        self._top = top.rows()
        rows = len(self._top[by])
        self.header = dataclasses.replace(self.header, samples=rows, groups=1, inner=())

    def chunks(self) -> Iterator[Chunk]:
        if self._top is not None:
            yield self._top
            return
        source, header = self.scoring.source, self.scoring.header
        shape = (-1, *self.header.inner_shape)
        for block, scored in self.scoring.run(self._plan, signed=self._signed):
            index = np.arange(block.samples.start, block.samples.stop)
            columns = {"group": np.full_like(index, block.group)} if header.grouped else {}
            columns["index"] = index
            if self.scoring.reduce:
                columns["count"] = (scored.prediction.reshape(len(index), -1) >= 0).sum(1)
            else:
                columns["prediction"] = scored.prediction.reshape(shape)
                if source.labels is not None:
                    columns["label"] = source.labels[block.rows].reshape(shape)
            if source.ids is not None:
                columns["id"] = source.ids[block.samples]
            yield columns | {name: values.reshape(shape) for name, values in scored.scores.items()}
