"""The formulas of an ensemble's job as one compiled torch graph."""

import dataclasses
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from uq_cli.backend import Array, Backend, tracing
from uq_cli.measures.compute import ChunkScores, Job
from uq_cli.spec import warn

# Compiling takes many seconds, so graphs are kept for callers that loop over batches.
_GRAPHS: dict[tuple[object, ...], Callable[..., Any]] = {}
_COMPILING = threading.Lock()


def run_compiled(job: Job, backend: Backend, values: Array, labels: Array | None) -> ChunkScores:
    """As `Job.formulas`. Each new shape is compiled afresh."""
    # neg_log's centre loops until it converges, and a graph cannot hold such a loop.
    loops = {n: m for n, m in job.measures.items() if m.rule and m.rule.name == "neg_log"}
    straight = {name: m for name, m in job.measures.items() if name not in loops}
    key = (job.header.kind, job.temperature, *straight, values.shape, values.dtype, values.device)
    inputs = (values.contiguous(), labels)
    with _COMPILING:
        if (graph := _GRAPHS.get(key := (*key, labels is None))) is None:
            graph = _compile(dataclasses.replace(job, measures=straight), backend, inputs)
            _GRAPHS[key] = graph
    prediction, scores, outcome = graph(*inputs)
    if loops:
        scores |= dataclasses.replace(job, measures=loops).formulas(backend, values, None).scores
    return ChunkScores(prediction, dict(scores), dict(outcome))


def _compile(job: Job, backend: Backend, inputs: tuple[Array, Array]) -> Callable[..., Any]:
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
