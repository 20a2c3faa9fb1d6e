"""Runs a job through torch, so that one thread's copying overlaps another's computing."""

import dataclasses
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from uq_cli.backend import Array, Backend, HostArray, tracing
from uq_cli.engine.plan import Plan
from uq_cli.measures.compute import ChunkScores, Job
from uq_cli.spec import UqError, warn

# Compiling takes many seconds, so graphs are kept for callers that loop over batches.
_GRAPHS: dict[tuple[object, ...], Callable[..., Any]] = {}
_COMPILING = threading.Lock()


class Halving:
    """Scores a chunk in pieces, which are halved whenever the device's memory runs out."""

    def __init__(self, score: Callable[..., ChunkScores], backend: Backend, rows: int) -> None:
        self._score, self._device, self._most_rows = score, backend.torch_device, rows

    def __call__(self, values: Array, *columns: Array | None, **keywords: Any) -> ChunkScores:
        """Each of `columns` has an entry per row. The `keywords` are passed on whole."""
        parts, start = [], 0
        while start < len(values):
            rows = slice(start, start + self._most_rows)
            pieces = (None if column is None else column[rows] for column in (values, *columns))
            try:
                parts.append(self._score(*pieces, **keywords))
                start = rows.stop
            except torch.cuda.OutOfMemoryError as error:
                if (tried := len(values[rows])) == 1:
                    raise UqError(
                        f"{self._device} has too little free memory for one sample. "
                        "Free some, or use --device cpu."
                    ) from error
                self._most_rows = tried // 2
        return ChunkScores.join(parts)


class TorchRunner:
    def __init__(self, job: Job, plan: Plan) -> None:
        self._job, self._backend = job, plan.backend
        self._compiled = plan.fused and not job.header.is_dirichlet
        self._full_rows = min(plan.chunk_rows(job.header), job.header.rows)
        self._per_thread = threading.local()

    def __call__(self, values: Array, labels: HostArray | None) -> ChunkScores:
        backend = self._backend
        with self._stream():
            # A short last chunk would not repay a graph of its own.
            if not (self._compiled and len(values) == self._full_rows):
                return self._job.run(backend, values, labels)
            truth = None if labels is None else backend.put(labels)
            return _run_compiled(self._job, backend, backend.put(values), truth).fetch(backend)

    def _stream(self) -> AbstractContextManager[object]:
        """A caller's tensor stays on the caller's stream, which may still be filling it."""
        if self._backend.resident or not self._backend.is_cuda:
            return nullcontext()
        if not hasattr(self._per_thread, "stream"):
            self._per_thread.stream = torch.cuda.Stream(self._backend.torch_device)  # type: ignore[no-untyped-call]
        return torch.cuda.stream(self._per_thread.stream)


def _run_compiled(job: Job, backend: Backend, values: Array, labels: Array | None) -> ChunkScores:
    """As `Job.formulas`, but as one compiled graph. Each new shape is compiled afresh."""
    # neg_log's centre loops until it converges, and a graph cannot hold such a loop.
    looping = {n: m for n, m in job.measures.items() if m.rule and m.rule.name == "neg_log"}
    traceable = {name: m for name, m in job.measures.items() if name not in looping}
    key = (job.header.kind, job.temperature, *traceable, values.shape, values.dtype, values.device)
    inputs = (values.contiguous(), labels)
    with _COMPILING:
        if (graph := _GRAPHS.get(key := (*key, job.header.costs, labels is None))) is None:
            graph = _compile(dataclasses.replace(job, measures=traceable), backend, inputs)
            _GRAPHS[key] = graph
    prediction, scores, outcome = graph(*inputs)
    if looping:
        scores |= dataclasses.replace(job, measures=looping).formulas(backend, values, None).scores
    return ChunkScores(prediction, dict(scores), dict(outcome))


def _compile(job: Job, backend: Backend, inputs: tuple[Array, Array]) -> Callable[..., Any]:
    from torch.fx.experimental.proxy_tensor import make_fx

    def formulas(values: Array, labels: Array | None) -> tuple[Any, ...]:
        scored = job.formulas(backend, values, labels)
        return scored.prediction, scored.scores, scored.outcome

    with tracing():
        traced = make_fx(formulas)(*inputs)
    graph: Callable[..., Any] = torch.compile(traced, dynamic=False)
    try:
        graph(*inputs)
    except torch._dynamo.exc.TorchDynamoException as error:
        cause = str(getattr(error, "inner_exception", error)).partition("\n")[0]
        warn(f"torch.compile failed ({cause}). The scores are the same without it, but slower.")
        return formulas
    return graph
