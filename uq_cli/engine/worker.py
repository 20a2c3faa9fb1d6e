"""What a cluster's worker does: open the files once, and score the samples that it is given."""

import dataclasses
import math
import socket
import threading
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

from uq_cli.backend import widened
from uq_cli.engine.plan import Plan, choose_gpu
from uq_cli.engine.run import ChunkScorer
from uq_cli.measures.compute import ChunkScores, Job
from uq_cli.measures.registry import MEASURES
from uq_cli.spec import Header, UqError, UqWarning
from uq_cli.store.digest import fingerprints
from uq_cli.store.source import Source


@dataclass(frozen=True)
class Request:
    """A job, in a form that can be sent to a worker. `token` names it while it runs."""

    token: str
    reopen: Callable[[ExitStack], Source]
    name: str
    identity: tuple[Header, int]
    measures: dict[str, str]  # Column -> name in the catalogue.
    temperature: float
    plan: Plan
    outcome: bool
    signed: bool


_OPEN: dict[str, tuple[ExitStack, Source, ChunkScorer]] = {}
_OPENING = threading.Lock()


def identity(source: Source) -> tuple[Header, int]:
    """The header and the first row's hash, to notice that a worker has a different file."""
    return source.header, int(fingerprints(widened(source.block(0, 0, 1).values))[0])


def whole_strides(source: Source, rows: int) -> int:
    """About `rows` rows as a number of samples, rounded so that no stored chunk is read twice."""
    samples = max(1, rows // source.header.rows_per_sample)
    return max(source.stride, samples - samples % source.stride)


def score(request: Request, group: int, start: int, stop: int) -> ChunkScores:
    try:
        with _OPENING:
            if request.token not in _OPEN:
                _OPEN[request.token] = _open(request)
            _, source, scorer = _OPEN[request.token]
    except UqError as error:
        raise UqError(
            f"worker on {socket.gethostname()}: {error} Each worker must see the same files at "
            "the same paths."
        ) from None
    step, parts = whole_strides(source, request.plan.block_rows(source.header)), []
    for first in range(start, stop, step):
        block = source.block(group, first, min(first + step, stop))
        parts += [scorer(block, row) for row in scorer.starts(block)]
    return ChunkScores.join(parts)


def forget(token: str) -> None:
    with _OPENING:
        if opened := _OPEN.pop(token, None):
            opened[0].close()


def _open(request: Request) -> tuple[ExitStack, Source, ChunkScorer]:
    from distributed import get_worker

    with ExitStack() as resources, warnings.catch_warnings():
        warnings.simplefilter("ignore", UqWarning)  # The client has shown them already.
        source = request.reopen(resources)
        if identity(source) != request.identity:
            raise UqError(f"{request.name} holds other values there.")
        measures = {column: MEASURES[name] for column, name in request.measures.items()}
        job = Job(source.header, measures, request.temperature)
        plan = dataclasses.replace(request.plan, scheduler=None)
        if gpu := choose_gpu(plan.worker_device, math.inf):
            plan = Plan.for_gpu(gpu, get_worker().state.nthreads, fused=False)
        scorer = ChunkScorer(job, plan, source, request.outcome, request.signed, group=None)
        return resources.pop_all(), source, scorer
