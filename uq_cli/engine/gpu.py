"""Runs a job through torch, so that one thread's copying overlaps another's computing."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from uq_cli.backend import Array, Backend, tracing
from uq_cli.engine.plan import Plan
from uq_cli.measures.compute import ChunkScores, Job, rows_of
from uq_cli.spec import UqError, warn

# Compiling takes many seconds, so graphs are kept for callers that loop over batches.
_GRAPHS: dict[tuple[object, ...], Callable[..., Any]] = {}
_COMPILING = threading.Lock()


class TorchRunner:
    """Scores chunks as `Job.run` does, in pieces that are halved whenever memory runs out."""

    def __init__(self, job: Job, plan: Plan) -> None:
        self._job, self._backend = job, plan.backend
        self._compiled = plan.fused and not job.header.is_dirichlet
        self._most_rows = self._full_rows = min(plan.chunk_rows(job.header), job.header.rows)
        self._per_thread = threading.local()

    def __call__(self, values: Array, *given: Array | None) -> ChunkScores:
        parts, start = [], 0
        while start < len(values):
            rows = slice(start, start + self._most_rows)
            try:
                parts.append(self._score(*rows_of(rows, values, *given)))
                start = rows.stop
            except torch.cuda.OutOfMemoryError as error:
                if (tried := len(values[rows])) == 1:
                    raise UqError(
                        f"{self._backend.torch_device} has too little free memory for one sample. "
                        "Free some, or use --device cpu."
                    ) from error
                self._most_rows = tried // 2
        return ChunkScores.join(parts)

    def _score(self, values: Array, *given: Array | None) -> ChunkScores:
        backend = self._backend
        with self._stream():
            # A short last chunk would not repay a graph of its own.
            if not (self._compiled and len(values) == self._full_rows):
                return self._job.run(backend, values, *given)
            placed = map(backend.put, (values, *given))
            return _run_compiled(self._job, backend, *placed).fetch(backend)

    def _stream(self) -> AbstractContextManager[object]:
        """A caller's tensor stays on the caller's stream, which may still be filling it."""
        if self._backend.resident or not self._backend.is_cuda:
            return nullcontext()
        if not hasattr(self._per_thread, "stream"):
            self._per_thread.stream = torch.cuda.Stream(self._backend.torch_device)  # type: ignore[no-untyped-call]
        return torch.cuda.stream(self._per_thread.stream)


def _run_compiled(
    job: Job,
    backend: Backend,
    values: Array,
    labels: Array | None = None,
    features: Array | None = None,
    votes: Array | None = None,
) -> ChunkScores:
    """As `Job.formulas`, but as one compiled graph. Each new shape is compiled afresh."""
    # neg_log's centre loops until it converges, and a graph cannot hold such a loop.
    traceable = {
        column: measure.name
        for column, measure in job.measures.items()
        if measure.is_plain and not (measure.rule and measure.rule.name == "neg_log")
    }
    work = (job.header.kind, job.header.costs, job.temperature, *traceable.items())
    key = (*work, values.shape, values.dtype, values.device, labels is None)
    inputs = (values.contiguous(), labels)
    with _COMPILING:
        if key not in _GRAPHS:
            _GRAPHS[key] = _compile(job.only(traceable), backend, inputs)
    prediction, scores, outcome = _GRAPHS[key](*inputs)
    if (others := [name for name in job.measures if name not in traceable]) or votes is not None:
        rest = job.only(others).formulas(backend, values, labels, features, votes)
        scores, outcome = scores | rest.scores, outcome if votes is None else rest.outcome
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
