"""Spreads chunks over threads while the next are read, and gives the results back in order."""

import dataclasses
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import numpy as np

from uq_cli.backend import Array, HostArray, widened
from uq_cli.engine.plan import Plan
from uq_cli.measures.compute import ChunkScores, Job
from uq_cli.store.digest import fingerprints
from uq_cli.store.source import Block, Source


def runner_for(job: Job, plan: Plan) -> Callable[[Array, HostArray | None], ChunkScores]:
    """A function that scores the values of a chunk, with or without their labels."""
    if plan.backend.torch_device:
        from uq_cli.engine.gpu import TorchRunner

        return TorchRunner(job, plan)
    if plan.fused and not job.header.is_dirichlet:
        from uq_cli.engine.fused.cpu import KernelRunner

        return KernelRunner(job, Plan.for_cpu(1, fused=False).chunk_rows(job.header))
    return partial(job.run, plan.backend)


class ChunkScorer:
    """Checks and scores one chunk of a block. `run` explains the arguments."""

    def __init__(
        self, job: Job, plan: Plan, source: Source, outcome: bool, signed: bool, group: int | None
    ) -> None:
        self._runner, self._rows = runner_for(job, plan), plan.chunk_rows(job.header)
        self._source, self._signed, self._group = source, signed, group
        self._labels = source.labels if outcome else None
        self._as_stored = bool(plan.backend.torch_device)

    def starts(self, block: Block) -> range:
        return range(0, len(block.values), self._rows)

    def __call__(self, block: Block, start: int) -> ChunkScores:
        stored = block.values[start : start + self._rows]
        values, first = widened(stored), block.rows.start + start
        self._source.check(values, block.group, first)
        if self._group in (None, block.group):
            truth = None if self._labels is None else self._labels[first : first + len(values)]
            scored = self._runner(stored if self._as_stored else values, truth)
        else:
            scored = ChunkScores(np.empty(0, np.int64), {}, {})
        if self._signed:
            return dataclasses.replace(scored, fingerprints=fingerprints(values))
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
    blocks = source.blocks(plan.block_rows(job.header), resident=plan.backend.resident)
    if group is not None and not signed:
        blocks = (block for block in blocks if block.group == group)
    if plan.threads == 1:
        for block in blocks:
            yield block, ChunkScores.join([scorer(block, i) for i in scorer.starts(block)])
        return

    waiting: deque[tuple[Block, list[Future[ChunkScores]]]] = deque()

    def oldest() -> tuple[Block, ChunkScores]:
        block, futures = waiting.popleft()
        return block, ChunkScores.join([future.result() for future in futures])

    pool = ThreadPoolExecutor(plan.threads, thread_name_prefix="uq")
    try:
        for block in blocks:
            starts = scorer.starts(block)
            waiting.append((block, [pool.submit(scorer, block, start) for start in starts]))
            if (len(waiting) - 1) * len(starts) > plan.threads:
                yield oldest()
        while waiting:
            yield oldest()
    finally:
        pool.shutdown(cancel_futures=True)
