"""Spreads chunks over threads while the next are read, and gives the results back in order."""

from collections import deque
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import numpy as np

from uq_cli.backend import Array, widened
from uq_cli.digest import fingerprints
from uq_cli.engine.plan import Plan
from uq_cli.engine.reading import read_features
from uq_cli.measures.compute import ChunkScores, Job, rows_of
from uq_cli.store.source.source import Block, Source

_FEATURE_CHUNK = 1 << 18  # Features per chunk.

# glibc returns each chunk's memory to the system, until a larger allocation has been freed.
# Allocating and freeing this one saves four page faults in five.
np.empty(31 << 20, np.uint8)


def runner_for(job: Job, plan: Plan) -> Callable[..., ChunkScores]:
    """A function that scores a chunk. It takes what `Job.run` does, but for the back end."""
    if plan.backend.torch_device:
        from uq_cli.engine.gpu import TorchRunner

        return TorchRunner(job, plan)
    if plan.uses_kernel(job.header):
        from uq_cli.engine.fused.cpu import KernelRunner

        # The formulas that the kernel leaves over run in chunks of their usual size.
        return KernelRunner(job, Plan.for_cpu(1, fused=False).chunk_rows(job.header))
    return partial(job.run, plan.backend)


class ChunkScorer:
    """Checks and scores the chunks of a source's blocks.

    `jobs` has the job of each group that is to be scored. `outcome` adds the losses, and `signed`
    each row's fingerprint.
    """

    def __init__(
        self, source: Source, jobs: Mapping[int, Job], plan: Plan, outcome: bool, signed: bool
    ) -> None:
        self._source, self._plan, self._signed, header = source, plan, signed, source.header
        self._runners = {group: runner_for(job, plan) for group, job in jobs.items()}
        measures = next(iter(jobs.values())).measures.values()
        self._uses_labels = outcome or any(measure.uses_label for measure in measures)
        self._uses_features = any(measure.uses_features for measure in measures)
        self.chunk_rows, self.block_rows = plan.chunk_rows(header), plan.block_rows(header)
        if self._uses_features and (features := source.features):
            per_row = features.members * features.width
            most = max(1, max(_FEATURE_CHUNK, plan.chunk_values) // per_row)
            self.chunk_rows = min(self.chunk_rows, most)
            self.block_rows = min(self.block_rows, most)

    def tasks(self, block: Block) -> list[Callable[[], ChunkScores]]:
        """One per chunk, which any thread may run. Only the thread that reads may ask for them."""
        source, samples, features = self._source, block.samples, None
        if self._uses_features:
            features = read_features(source, block.group, samples.start, samples.stop)
        labels = votes = None
        if self._uses_labels:
            labels, votes = rows_of(block.rows, source.labels, source.votes)
        tasks: list[Callable[[], ChunkScores]] = []
        for start in range(0, len(block.values), self.chunk_rows):
            rows = slice(start, start + self.chunk_rows)
            chunk = rows_of(rows, block.values, labels, features, votes)
            tasks.append(partial(self._score, block.group, block.rows.start + start, *chunk))
        return tasks

    def _score(
        self, group: int, first: int, stored: Array, labels: Array, features: Array, votes: Array
    ) -> ChunkScores:
        values, runner = widened(stored), self._runners.get(group)
        check = partial(self._source.check, values, group, first)
        if runner is None:
            check()
            scored = ChunkScores(np.empty(0, np.int64), {}, {})
        elif self._plan.uses_kernel(self._source.header):
            scored = runner(values, labels, features, votes, check)
        else:
            check()
            scored = runner(stored, labels, features, votes)
        if not self._signed:
            return scored
        hashes = fingerprints(values)
        if features is not None:
            hashes ^= fingerprints(features)
        return scored._replace(fingerprints=hashes)


def run(
    source: Source, jobs: Mapping[int, Job], plan: Plan, *, outcome: bool, signed: bool
) -> Generator[tuple[Block, ChunkScores]]:
    """Every block and its scores. `ChunkScorer` explains the arguments.

    A signature covers the whole input, so a signed run also gives the blocks of groups that have no
    job, with fingerprints and no scores.
    """
    scorer, header = ChunkScorer(source, jobs, plan, outcome, signed), source.header
    every = source.blocks(scorer.block_rows, resident=plan.backend.resident)
    blocks = (block for block in every if signed or block.group in jobs)
    if plan.threads == 1 or header.groups * header.rows <= scorer.chunk_rows:
        for block in blocks:
            yield block, ChunkScores.join([task() for task in scorer.tasks(block)])
        return

    waiting: deque[tuple[Block, list[Future[ChunkScores]]]] = deque()

    def oldest() -> tuple[Block, ChunkScores]:
        block, futures = waiting.popleft()
        return block, ChunkScores.join([future.result() for future in futures])

    pool = ThreadPoolExecutor(plan.threads, thread_name_prefix="uq")
    try:
        for block in blocks:
            futures = [pool.submit(task) for task in scorer.tasks(block)]
            waiting.append((block, futures))
            if (len(waiting) - 1) * len(futures) > plan.threads:
                yield oldest()
        while waiting:
            yield oldest()
    finally:
        pool.shutdown(cancel_futures=True)
