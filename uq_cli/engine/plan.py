"""Where a job runs, and in chunks of what size."""

import ctypes
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from importlib.util import find_spec

from uq_cli import budget
from uq_cli.backend import Backend
from uq_cli.engine.fused.terms import part_for
from uq_cli.measures.compute import Job
from uq_cli.measures.registry import Measure
from uq_cli.options import DEFAULT_MEMORY, EngineOptions
from uq_cli.spec import MIXTURE, Header, UqError, warn
from uq_cli.text import count

# Values per chunk. Larger chunks overflow the CPU's cache, and smaller ones wait for the GIL.
_CPU_CHUNK = 1 << 16
_KERNEL_CHUNK = 1 << 21
_GPU_CHUNK = 1 << 25
_LEAST_BLOCK = 1 << 18
_MOST_BLOCK_ROWS = 1 << 15
_KERNEL_ROWS = 8  # The kernel takes this many at a time.
# Working memory per value, and per row: with few classes, a row's scores outweigh its values.
_FORMULA_BYTES = 200
_KERNEL_BYTES = 8
_ROW_BYTES = 1024
_GPU_THREADS = 4

# From this much work, compiled code repays its start-up. One value of an ensemble is one unit.
_KERNEL_FROM = 1 << 24
_GRAPH_FROM = 1 << 39
_DIRICHLET_WORK = 3
# A process that has done this much by the formulas is likely to do more, and loads the kernel.
_KERNEL_EARNED = 1 << 22
_CALL_WORK = 1 << 14  # What the formulas cost however small the input.

# Rough costs in seconds, which only have to tell short jobs from long ones.
_CPU_PER_VALUE_AND_RULE = 4e-8
_KERNEL_PER_VALUE = 6e-9
_KERNEL_PER_WORK = 1e-9  # Which counts for a Dirichlet's integrals.
_CPU_PER_PRODUCT = 5e-11
_IMPORT_TORCH = 3.0
_START_CUDA = 2.0


@dataclass(frozen=True)
class Plan:
    backend: Backend
    threads: int
    chunk_values: int
    fused: bool = False
    scheduler: str | None = None  # A Dask cluster's address. Its workers then follow this plan.
    worker_device: str = "cpu"  # `--device` for the workers. One with a GPU makes its own plan.

    @staticmethod
    def for_cpu(threads: int, *, fused: bool, memory: int = DEFAULT_MEMORY) -> "Plan":
        """Memory holds one chunk per thread, and two more that are being read or written."""
        room = max(budget.for_chunks(memory) // (threads + 2), 1 << 20)
        most, cost = (_KERNEL_CHUNK, _KERNEL_BYTES) if fused else (_CPU_CHUNK, _FORMULA_BYTES)
        return Plan(Backend(), threads, min(most, room // cost), fused)

    @staticmethod
    def for_gpu(gpu: str, threads: int, *, fused: bool, resident: bool = False) -> "Plan":
        """One chunk per thread shares the GPU's free memory."""
        # A power of two, so that a little more or less free memory does not need a new graph.
        room = 1 << (_free_bytes(gpu) // (threads * _FORMULA_BYTES) // 2).bit_length()
        return Plan(Backend(gpu, resident), threads, min(room, _GPU_CHUNK), fused)

    def uses_kernel(self, header: Header) -> bool:
        return self.fused and not self.backend.torch_device and header.kind != MIXTURE

    def chunk_rows(self, header: Header) -> int:
        """How many rows a thread takes at a time."""
        rows = max(1, self.chunk_values // (header.members * header.classes))
        if not self.uses_kernel(header):
            return rows
        rows = min(rows, 1 + self.chunk_values * _KERNEL_BYTES // _ROW_BYTES)
        return max(rows - rows % _KERNEL_ROWS, _KERNEL_ROWS)

    def block_rows(self, header: Header) -> int:
        """How many rows to read and write at a time."""
        rows = self.chunk_rows(header)
        return rows * max(1, min(_LEAST_BLOCK // self.chunk_values, _MOST_BLOCK_ROWS // rows))


@dataclass
class History:
    """How much this process has scored for callers that may be in a loop."""

    work: float = 0

    def takes_kernel(self, work: float, wanted: bool) -> bool:
        """Record a call. `wanted` says that its size or `fuse` asks for the kernel anyway."""
        fuse = wanted or self.work >= _KERNEL_EARNED
        self.work += _KERNEL_EARNED if fuse else work + _CALL_WORK
        return fuse


def make_plan(
    jobs: list[Job],
    options: EngineOptions,
    memory: int,
    home: str | None,
    history: History | None = None,
) -> Plan:
    """`home` is the GPU that holds the values, if the scores are wanted there too.

    Without a `history`, the jobs and the options alone decide, so the digits never vary.
    """
    device, fuse, threads = options.device, options.fuse, options.threads or available_cores()
    work = sum(map(_work, jobs))
    kernel = work >= _KERNEL_FROM if fuse is None else fuse
    can_compile = os.environ.get("NUMBA_DISABLE_JIT", "0") in ("", "0")
    if not can_compile or any(job.header.kind == MIXTURE for job in jobs):
        kernel = False
    elif history and fuse is not False:
        kernel = history.takes_kernel(work, kernel)
    on_cpu = Plan.for_cpu(threads, fused=kernel, memory=memory)
    if options.scheduler is not None:
        return replace(on_cpu, scheduler=options.scheduler, worker_device=device)
    if device == "cpu":
        return on_cpu
    if home and device in ("auto", "cuda"):
        device = home
    gpu = choose_gpu(device, sum(_cpu_seconds(job, kernel) for job in jobs) / threads)
    if gpu is None:
        return on_cpu
    can_trace = not any(job.header.is_dirichlet for job in jobs)
    graph = can_trace and (work >= _GRAPH_FROM if fuse is None else fuse)
    threads = 1 if gpu == home else min(threads, _GPU_THREADS)
    return Plan.for_gpu(gpu, threads, fused=graph, resident=gpu == home)


def choose_gpu(device: str, cpu_seconds: float) -> str | None:
    """The GPU that `--device` picks for a job that takes the CPU this long. None for the CPU."""
    if device == "cpu" or (device == "auto" and not _gpu_is_faster(cpu_seconds)):
        return None
    index, gpus = int(device.partition(":")[2] or 0), _gpu_count()
    if index >= gpus:
        found = f"only {count(gpus, 'CUDA GPU')}" if gpus else "no CUDA GPU"
        raise UqError(
            f"--device {device}: torch finds {found}. "
            "Use --device cpu, or check the driver and that torch is a CUDA build."
        )
    gpu = f"cuda:{index}"
    if (fault := _gpu_fault(gpu)) is None:
        return gpu
    if device != "auto":
        raise UqError(f"--device {device}: the GPU cannot be used ({fault}). Use --device cpu.")
    warn(f"{gpu} cannot be used ({fault}), so this runs on the CPU.")
    return None


def available_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _passes(job: Job, measures: Iterable[Measure]) -> float:
    """What the formulas of these measures cost, if one rule of an ensemble costs 1."""
    rules = {measure.rule for measure in measures if measure.rule and not measure.of_mean}
    return sum(r.dirichlet.cost if job.header.is_dirichlet and r.dirichlet else 1 for r in rules)


def _work(job: Job) -> float:
    if not job.header.is_dirichlet:
        return job.header.size
    return job.header.size * max(_DIRICHLET_WORK, _passes(job, job.measures.values()))


def _cpu_seconds(job: Job, kernel: bool) -> float:
    slow = [m for m in job.measures.values() if not (kernel and part_for(m, job.header))]
    formulas = max(_passes(job, slow), bool(slow)) * _CPU_PER_VALUE_AND_RULE
    compiled = max(job.header.size * _KERNEL_PER_VALUE, _work(job) * _KERNEL_PER_WORK)
    # A row meets each number of a detector's state about once.
    states = [state for m in slow if m.fitted for group in m.fitted.states for state in group]
    products: int = job.header.rows * sum(
        values.size for state in states for values in state.values()
    )
    return job.header.size * formulas + kernel * compiled + products * _CPU_PER_PRODUCT


def _gpu_is_faster(cpu_seconds: float) -> bool:
    start_up = _START_CUDA + (0 if "torch" in sys.modules else _IMPORT_TORCH)
    if cpu_seconds <= start_up or not _has_driver():
        return False
    return find_spec("torch") is not None and _gpu_count() > 0


def _has_driver() -> bool:
    """A quick check, since importing torch to ask it takes seconds."""
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    return True


def _gpu_count() -> int:
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _gpu_fault(gpu: str) -> str | None:
    """Why one small operation fails: a listed GPU may be full, busy or too old for this torch."""
    import torch

    try:
        torch.ones(1, device=gpu).add(1).item()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        return str(error).strip().partition("\n")[0]
    return None


def _free_bytes(gpu: str) -> int:
    import torch

    cached = torch.cuda.memory_reserved(gpu) - torch.cuda.memory_allocated(gpu)
    return int(torch.cuda.mem_get_info(gpu)[0] + cached)
