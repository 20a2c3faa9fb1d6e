"""Runs a job through torch, so that one thread's copying overlaps another's computing."""

import threading
from contextlib import AbstractContextManager, nullcontext

import torch

from uq_cli.backend import Array, HostArray
from uq_cli.engine.plan import Plan
from uq_cli.measures.compute import ChunkScores, Job
from uq_cli.spec import UqError


class TorchRunner:
    def __init__(self, job: Job, plan: Plan) -> None:
        self._job, self._backend = job, plan.backend
        self._compiled = plan.fused and not job.header.is_dirichlet
        self._most_rows = self._full_rows = min(plan.chunk_rows(job.header), job.header.rows)
        self._own = threading.local()

    def __call__(self, values: Array, labels: HostArray | None) -> ChunkScores:
        parts, start = [], 0
        while start < len(values):
            rows = slice(start, start + self._most_rows)
            try:
                parts.append(self._run(values[rows], None if labels is None else labels[rows]))
                start = rows.stop
            except torch.cuda.OutOfMemoryError as error:
                if (tried := len(values[rows])) == 1:
                    raise UqError(
                        f"{self._backend.torch_device} has too little free memory for one sample. "
                        "Free some, or use --device cpu."
                    ) from error
                self._most_rows = tried // 2
        return ChunkScores.join(parts)

    def _run(self, values: Array, labels: HostArray | None) -> ChunkScores:
        backend = self._backend
        with self._stream():
            # A short last chunk would not repay a graph of its own.
            if not (self._compiled and len(values) == self._full_rows):
                return self._job.run(backend, values, labels)
            from uq_cli.engine.fused.graph import run_compiled

            truth = None if labels is None else backend.put(labels)
            return run_compiled(self._job, backend, backend.put(values), truth).fetch(backend)

    def _stream(self) -> AbstractContextManager[object]:
        """A caller's tensor stays on the caller's stream, which may still be filling it."""
        if self._backend.resident or not self._backend.is_cuda:
            return nullcontext()
        if not hasattr(self._own, "stream"):
            self._own.stream = torch.cuda.Stream(self._backend.torch_device)  # type: ignore[no-untyped-call]
        return torch.cuda.stream(self._own.stream)
