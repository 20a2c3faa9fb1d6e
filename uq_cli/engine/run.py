"""Spreads chunks over threads while the next are read, and gives the results back in order."""

import dataclasses
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import numpy as np

from uq_cli.backend import Array, HostArray, widened
from uq_cli.digest import fingerprints
from uq_cli.engine.plan import Plan
from uq_cli.measures.compute import ChunkScores, Job
from uq_cli.spec import MIXTURE, UqError
from uq_cli.store.source.source import Block, Source

_FEATURE_CHUNK = 1 << 18  # Features per chunk.


def runner_for(job: Job, plan: Plan) -> Callable[[Array, HostArray | None], ChunkScores]:
    """A function that scores the values of a chunk, with or without their labels."""
    if plan.backend.torch_device:
        from uq_cli.engine.gpu import Halving, TorchRunner

        return Halving(TorchRunner(job, plan), plan.backend, plan.chunk_rows(job.header))
    if plan.fused and job.header.kind != MIXTURE:
        from uq_cli.engine.fused.cpu import KernelRunner

        return KernelRunner(job, Plan.for_cpu(1, fused=False).chunk_rows(job.header))
    return partial(job.run, plan.backend)


def read_features(source: Source, group: int, start: int, stop: int) -> HostArray:
    """The checked features of those samples, shaped (samples, members or 1, width)."""
    assert source.features is not None
    features: HostArray = source.features.read(group, start, stop)
    features = features.astype(np.result_type(features.dtype, np.float32), copy=False)
    if not (finite := np.isfinite(features)).all():
        row = int(finite.all(axis=(1, 2)).argmin())
        raise UqError(
            f"{source.name}: the features of sample {start + row:,} hold "
            f"{features[row][~finite[row]][0]}. Save them again, in float32 if they overflowed."
        )
    return features


class ChunkScorer:
    """Checks and scores one chunk of a block. `run` explains the arguments."""

    def __init__(
        self, job: Job, plan: Plan, source: Source, outcome: bool, signed: bool, group: int | None
    ) -> None:
        plain = {name: m for name, m in job.measures.items() if m.is_plain}
        others = {name: m for name, m in job.measures.items() if not m.is_plain}
        self._job = dataclasses.replace(job, measures=plain)
        groups = {job.temperature_of(g): g for g in range(job.header.groups)}
        self._runners = {t: runner_for(self._job.for_group(g), plan) for t, g in groups.items()}
        # The formulas compute what needs labels, features or a plug-in, whatever the runner.
        self._others, self._backend = dataclasses.replace(job, measures=others), plan.backend
        self._source, self._outcome, self._signed, self._group = source, outcome, signed, group
        self.chunk_rows, self.block_rows = plan.chunk_rows(job.header), plan.block_rows(job.header)
        self._has_voted_losses = outcome and source.votes is not None  # No kernel computes those.
        self._run_others: Callable[..., ChunkScores] = partial(self._others.run, plan.backend)
        if plan.backend.torch_device:
            from uq_cli.engine.gpu import Halving

            self._run_others = Halving(self._run_others, plan.backend, self.chunk_rows)
        elif others or self._has_voted_losses:
            self.chunk_rows = min(
                self.chunk_rows, Plan.for_cpu(1, fused=False).chunk_rows(job.header)
            )
        self._uses_features = any(measure.uses_features for measure in others.values())
        if self._uses_features and (features := source.features):
            per_row = features.members * features.width
            most = max(1, max(_FEATURE_CHUNK, plan.chunk_values) // per_row)
            self.chunk_rows = min(self.chunk_rows, most)
            self.block_rows = min(self.block_rows, most)

    def features(self, block: Block) -> HostArray | None:
        """The block's features, if they are needed. Only the thread that reads may call this."""
        if not self._uses_features:
            return None
        return read_features(self._source, block.group, block.samples.start, block.samples.stop)

    def starts(self, block: Block) -> range:
        return range(0, len(block.values), self.chunk_rows)

    def __call__(self, block: Block, start: int, features: HostArray | None = None) -> ChunkScores:
        stored = block.values[start : start + self.chunk_rows]
        features = None if features is None else features[start : start + self.chunk_rows]
        values, first = widened(stored), block.rows.start + start
        self._source.check(values, block.group, first)
        if self._group in (None, block.group):
            given = stored if self._backend.torch_device else values
            scored = self._score(given, features, block.group, first)
        else:
            scored = ChunkScores(np.empty(0, np.int64), {}, {})
        if not self._signed:
            return scored
        hashes = fingerprints(values)
        if features is not None:
            hashes ^= fingerprints(features)
        return dataclasses.replace(scored, fingerprints=hashes)

    def _score(
        self, values: Array, features: HostArray | None, group: int, first: int
    ) -> ChunkScores:
        def labels(needed: bool) -> HostArray | None:
            column = self._source.labels
            return column[first : first + len(values)] if needed and column is not None else None

        scored = self._runners[self._job.temperature_of(group)](values, labels(self._outcome))
        if (others := self._others.measures) or self._has_voted_losses:
            truth = labels(self._has_voted_losses or any(m.uses_label for m in others.values()))
            votes = None if truth is None else self._source.votes
            votes = None if votes is None else votes[first : first + len(values)]
            more = self._run_others(values, truth, features, votes, group=group)
            scored.scores.update(more.scores)
            scored.outcome.update(more.outcome if self._has_voted_losses else {})
        return scored


def run(
    job: Job, plan: Plan, source: Source, *, outcome: bool, signed: bool, group: int | None = None
) -> Generator[tuple[Block, ChunkScores]]:
    """Every block and its scores. `outcome` adds the losses, and `signed` each row's fingerprint.

    With `group`, only that group is scored. A signature covers the whole input, so a signed run
    still gives the other groups' blocks, with fingerprints and no scores.
    """
    scorer = ChunkScorer(job, plan, source, outcome, signed, group)
    # glibc returns each chunk's memory to the system, until a larger allocation has been freed.
    # Allocating and freeing this one saves four page faults in five.
    np.empty(31 << 20, np.uint8)
    blocks = source.blocks(scorer.block_rows, resident=plan.backend.resident)
    if group is not None and not signed:
        blocks = (block for block in blocks if block.group == group)
    if plan.threads == 1 or job.header.groups * job.header.rows <= scorer.chunk_rows:
        for block in blocks:
            features = scorer.features(block)
            chunks = [scorer(block, start, features) for start in scorer.starts(block)]
            yield block, ChunkScores.join(chunks)
        return

    waiting: deque[tuple[Block, list[Future[ChunkScores]]]] = deque()

    def oldest() -> tuple[Block, ChunkScores]:
        block, futures = waiting.popleft()
        return block, ChunkScores.join([future.result() for future in futures])

    pool = ThreadPoolExecutor(plan.threads, thread_name_prefix="uq")
    try:
        for block in blocks:
            starts, features = scorer.starts(block), scorer.features(block)
            waiting.append((block, [pool.submit(scorer, block, i, features) for i in starts]))
            if (len(waiting) - 1) * len(starts) > plan.threads:
                yield oldest()
        while waiting:
            yield oldest()
    finally:
        pool.shutdown(cancel_futures=True)
