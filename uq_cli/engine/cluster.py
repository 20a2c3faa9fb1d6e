"""Spreads a job over a Dask cluster, whose workers read the files themselves."""

import dataclasses
import importlib
import math
import socket
import threading
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

from uq_cli.backend import widened
from uq_cli.digest import fingerprints
from uq_cli.engine.plan import Plan, choose_gpu
from uq_cli.engine.run import ChunkScorer
from uq_cli.measures.compute import ChunkScores, Job
from uq_cli.measures.registry import MEASURES
from uq_cli.spec import VERSION, Header, UqError, UqWarning
from uq_cli.store.source.source import Block, Source

# A task is long enough to outweigh the scheduler's millisecond, and its scores take a few MB.
_TASK_VALUES = 1 << 25
_TASK_ROWS = 1 << 15
_TASKS_PER_THREAD = 2  # Running, or finished and not yet collected.
_CONNECT_SECONDS = 10
_WORKER_SECONDS = 120  # How long the cluster may be without workers.


@dataclasses.dataclass(frozen=True)
class _RemoteJob:
    """A job, in a form that can be sent to a worker. `token` names it while it runs."""

    token: str
    reopen: Callable[[ExitStack], Source]
    identity: tuple[Header, int]
    measures: dict[str, str]  # Column -> name in the registry.
    jobs: dict[int, Job]  # By group, and without their measures.
    plan: Plan
    outcome: bool
    signed: bool


def run_on_cluster(
    source: Source, jobs: Mapping[int, Job], plan: Plan, *, outcome: bool, signed: bool
) -> Generator[tuple[Block, ChunkScores]]:
    """As `run.run`, but the blocks come back without their values."""
    assert plan.scheduler is not None
    if source.reopen is None or not source.seekable:
        raise UqError(
            f"{source.name}: workers cannot each read a part of this. Save it as HDF5 on storage "
            "that they share (uq convert FILE -o FILE.h5), or leave out --scheduler."
        )
    measures = next(iter(jobs.values())).measures
    for column, measure in measures.items():
        if measure.is_plugin or measure.fitted:
            what = "a plug-in" if measure.is_plugin else "a fitted detector"
            raise UqError(
                f"'{column}' is {what}, which a cluster's workers do not have. "
                "Leave out --scheduler."
            )
    names = {column: measure.name for column, measure in measures.items()}
    bare = {group: job.only(()) for group, job in jobs.items()}
    token, identity = uuid.uuid4().hex, _identity(source)
    remote = _RemoteJob(token, source.reopen, identity, names, bare, plan, outcome, signed)
    with _connection(plan.scheduler) as client:
        threads = _wait_for_workers(client, plan.scheduler)
        _check_versions(client)
        waiting: deque[tuple[Block, Any]] = deque()
        try:
            for block in _blocks(source, threads):
                task = (_score, remote, block.group, block.samples.start, block.samples.stop)
                waiting.append((block, client.submit(*task, pure=False)))
                if len(waiting) > _TASKS_PER_THREAD * threads:
                    yield _oldest(waiting, client, plan.scheduler)
            while waiting:
                yield _oldest(waiting, client, plan.scheduler)
        finally:
            waiting.clear()
            if client.status == "running":
                with suppress(OSError):
                    client.run(_forget, remote.token, on_error="ignore")


def _blocks(source: Source, threads: int) -> Iterator[Block]:
    header = source.header
    rows = min(_TASK_VALUES // (header.members * header.classes), _TASK_ROWS)
    rows = min(rows, header.rows // (_TASKS_PER_THREAD * threads))
    step = _whole_strides(source, rows)
    for group in range(header.groups):
        for start in range(0, header.samples, step):
            stop = min(start + step, header.samples)
            span = slice(start * header.rows_per_sample, stop * header.rows_per_sample)
            yield Block(group, slice(start, stop), span, np.empty(0))


@contextmanager
def _connection(address: str) -> Iterator[Any]:
    try:
        import distributed
    except ImportError as error:
        advice = "Run: pip install distributed"
        raise UqError(f"--scheduler needs the 'cluster' extra. {advice}") from error
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UqError(
            f"--scheduler {address}: no Dask scheduler answers ({error}). Give the address that "
            "`dask scheduler` printed, such as tcp://HOST:8786."
        ) from error
    try:
        yield client
    except distributed.KilledWorker as error:
        raise UqError(
            f"--scheduler {address}: several workers died on one chunk. See their logs; they may "
            "need more memory."
        ) from error
    except (distributed.CancelledError, distributed.comm.CommClosedError) as error:
        raise UqError(
            f"--scheduler {address}: the scheduler went away or cancelled the job. Run it again."
        ) from error
    finally:
        client.close()


def _wait_for_workers(client: Any, address: str) -> int:
    """Wait until the cluster has workers, and return their number of threads."""
    deadline = time.monotonic() + _WORKER_SECONDS
    while not (threads := sum(client.nthreads().values())):
        if time.monotonic() > deadline:
            raise UqError(
                f"--scheduler {address}: it has had no workers for {_WORKER_SECONDS} s. "
                f"Start some with: dask worker {address}"
            )
        time.sleep(0.2)
    return int(threads)


def _check_versions(client: Any) -> None:
    def version() -> str:  # Nested, so that Dask sends its code and it runs without uq.
        try:
            return f"uq {importlib.import_module('uq_cli').__version__}"
        except ImportError:
            return "no uq"

    for address, found in client.run(version, on_error="ignore").items():
        if found != f"uq {VERSION}":
            raise UqError(f"worker {address}: it has {found}. Install uq {VERSION} there too.")


def _oldest(
    waiting: deque[tuple[Block, Any]], client: Any, address: str
) -> tuple[Block, ChunkScores]:
    block, future = waiting.popleft()
    while True:
        try:
            return block, future.result(timeout=5)
        except TimeoutError:
            _wait_for_workers(client, address)


def _identity(source: Source) -> tuple[Header, int]:
    """The header and the first row's hash, to notice that a worker has a different file."""
    header = dataclasses.replace(source.header, costs=None)  # The jobs bring the costs.
    return header, int(fingerprints(widened(source.block(0, 0, 1).values))[0])


def _whole_strides(source: Source, rows: int) -> int:
    """About `rows` rows as a number of samples, rounded so that no stored chunk is read twice."""
    samples = max(1, rows // source.header.rows_per_sample)
    return max(source.stride, samples - samples % source.stride)


# What follows runs on the workers, which open the files once per job.
_OPEN: dict[str, tuple[ExitStack, Source, ChunkScorer]] = {}
_OPENING = threading.Lock()


def _score(remote: _RemoteJob, group: int, start: int, stop: int) -> ChunkScores:
    try:
        with _OPENING:
            if remote.token not in _OPEN:
                _OPEN[remote.token] = _open(remote)
            _, source, scorer = _OPEN[remote.token]
    except UqError as error:
        raise UqError(
            f"worker on {socket.gethostname()}: {error} Each worker must see the same files at "
            "the same paths."
        ) from None
    step, parts = _whole_strides(source, remote.plan.block_rows(source.header)), []
    for first in range(start, stop, step):
        block = source.block(group, first, min(first + step, stop))
        parts += [task() for task in scorer.tasks(block)]
    return ChunkScores.join(parts)


def _forget(token: str) -> None:
    with _OPENING:
        if opened := _OPEN.pop(token, None):
            opened[0].close()


def _open(remote: _RemoteJob) -> tuple[ExitStack, Source, ChunkScorer]:
    from distributed import get_worker

    with ExitStack() as resources, warnings.catch_warnings():
        warnings.simplefilter("ignore", UqWarning)  # The client has shown them already.
        source = remote.reopen(resources)
        if _identity(source) != remote.identity:
            raise UqError(f"{source.name} holds other values there.")
        measures = {column: MEASURES[name] for column, name in remote.measures.items()}
        jobs = {g: dataclasses.replace(job, measures=measures) for g, job in remote.jobs.items()}
        plan = remote.plan
        if gpu := choose_gpu(plan.worker_device, math.inf):
            plan = Plan.for_gpu(gpu, get_worker().state.nthreads, fused=False)
        scorer = ChunkScorer(source, jobs, plan, remote.outcome, remote.signed)
        return resources.pop_all(), source, scorer
