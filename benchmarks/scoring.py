"""How fast uq scores, against what users would otherwise write.

Run from the checkout: python benchmarks/scoring.py [PART ...], with any of arrays, formulas,
memory, compiling, growth, metrics, commands, start and gpu. Each table's ratios come from one run.
"""

import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from timing import command, fastest, peak_megabytes, processor, show

import uq_cli
from uq_cli.engine.fused import lanes
from uq_cli.engine.fused.compiling import call, table
from uq_cli.engine.plan import available_cores

SHAPES = [(5, 400_000, 10), (10, 2_000, 1_000), (1, 20_000, 1_000), (2, 400, 50_257)]
SMALL_SHAPES = [(4, 10_000, 10), (5, 256, 10)]
BATCHES = (1 << 15, 1 << 16, 1 << 17, 1 << 18)  # Values at a time. The fastest of these counts.

grid = partial(uq_cli.score, rule="log", approx="all", device="cpu", threads=1)


def logits(*shape: int) -> np.ndarray:
    return 3 * np.random.default_rng(0).standard_normal(shape, dtype=np.float32)


def five_lines(z: torch.Tensor) -> tuple[torch.Tensor, ...]:
    log_p = torch.log_softmax(z, dim=-1)
    mean = (p := log_p.exp()).mean(0)
    total = -(mean * mean.log()).sum(-1)
    aleatoric = -(p * log_p).sum(-1).mean(0)
    return total, aleatoric, total - aleatoric


def with_digamma(evidence: torch.Tensor) -> tuple[torch.Tensor, ...]:
    strength = (alpha := evidence + 1).sum(-1, keepdim=True)
    mean = alpha / strength
    total = -(mean * mean.log()).sum(-1)
    aleatoric = (mean * (torch.digamma(strength + 1) - torch.digamma(alpha + 1))).sum(-1)
    return total, aleatoric, total - aleatoric


def exponentials(count: int, out: np.ndarray) -> None:
    """The floor: the kernel's float64 `exp` alone, on values that stay in the cache."""
    given, results = lanes.row(out, 0), lanes.row(out, 1)
    for step in range(count // lanes.WIDTH):
        results[step % 64] = lanes.exp(given[step % 64])


def in_batches(lines: Callable, values: torch.Tensor, size: int) -> object:
    """Batches that fit the processor's cache, which is how those lines run fastest."""
    rows = max(1, size * values.shape[-2] // values.numel())
    if rows >= values.shape[-2]:
        return lines(values)
    return [torch.cat(parts) for parts in zip(*map(lines, values.split(rows, -2)), strict=True)]


def against(lines: Callable, values: np.ndarray, jobs: dict[str, Callable]) -> dict[str, float]:
    """Each job's time over that of the lines by hand, on one thread of a warm process."""
    torch.set_num_threads(1)
    by_hand = {size: partial(in_batches, lines, torch.from_numpy(values), size) for size in BATCHES}
    cached = table(2, 64 * lanes.WIDTH)
    cached[:] = -1
    floor = {"floor: one exp per value": partial(call, exponentials, values.size, cached)}
    seconds = fastest(by_hand | floor | jobs, max(15, min(1000, 20_000_000 // values.size // 10)))
    base = min(seconds.pop(size) for size in BATCHES)
    return {"by hand, ms": base * 1e3} | {name: time / base for name, time in seconds.items()}


def title(shape: tuple[int, ...]) -> str:
    return " x ".join(f"{size:,}" for size in shape)


def arrays() -> None:
    columns = {}
    for shape in SHAPES + SMALL_SHAPES:
        z = logits(*shape)
        jobs = {
            "log rule, 21 risks": partial(grid, z),
            "the same on two threads": partial(grid, z, threads=2),
            "five rules, 94 risks": partial(grid, z, rule="all"),
        }
        columns[title(shape)] = against(five_lines, z, jobs)
    show("Ensembles, members x samples x classes: uq / by hand", columns)
    columns = {}
    for samples, rule in ((200_000, "log"), (10_000, "all")):
        evidence = np.exp(logits(samples, 10) / 1.5)
        jobs = {"uq": partial(grid, evidence, kind="evidence", rule=rule)}
        columns[f"{title(evidence.shape)}, --rule {rule}"] = against(with_digamma, evidence, jobs)
    show("Dirichlets, samples x classes: uq / by hand", columns)


def formulas() -> None:
    z, evidence = logits(*SMALL_SHAPES[0]), np.exp(logits(10_000, 10) / 1.5)
    plain = partial(grid, fuse=False)
    of_dirichlet = {"log": partial(plain, evidence, kind="evidence")}
    columns = {
        title(z.shape): against(five_lines, z, {"log": partial(plain, z)}),
        f"Dirichlet, {title(evidence.shape)}": against(with_digamma, evidence, of_dirichlet),
    }
    show("Without the kernel: uq / by hand", columns)


def memory() -> None:
    extra = {}
    for shape in SHAPES:
        peak = peak_megabytes(
            "import numpy, uq_cli; rng = numpy.random.default_rng(0); "
            f"z = rng.standard_normal({shape}, 'f4')",
            "s = uq_cli.score(z, rule='all', approx='all', device='cpu')",
        )
        extra[title(shape)] = round(peak - 96 * 8 * shape[1] / 1e6)
    show("Five rules", {"MB beyond the input and the scores": extra})


def compiling() -> None:
    """What the kernel adds to a command, with an empty cache and with a full one."""
    lines = {
        "ensemble, log rule": ["logits.npy"],
        "ensemble, five rules": ["logits.npy", "--rule", "all"],
        "Dirichlet, log rule": ["evidence.npz"],
        "Dirichlet, five rules": ["evidence.npz", "--rule", "all"],
    }
    columns = {"first use": {}, "later uses": {}}
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/logits.npy", logits(5, 64, 10))
        np.savez(f"{folder}/evidence.npz", evidence=np.exp(logits(64, 10)))
        for name, line in lines.items():
            runs, score = [], ["-m", "uq_cli", "score", *line]
            for _ in range(3):
                with mock.patch.dict(os.environ, NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=folder)):
                    flags = ("--no-fuse", "--fuse", "--fuse")
                    runs.append([command([*score, flag], folder)[0] for flag in flags])
            plain, first, later = np.min(runs, axis=0)
            columns["first use"][name], columns["later uses"][name] = first - plain, later - plain
    show("Seconds that the kernel adds to a command", columns)


def growth() -> None:
    shapes = {"base": (5, 40_000, 100), "members": (50, 40_000, 100)}
    shapes |= {"samples": (5, 400_000, 100), "classes": (5, 40_000, 1000)}
    seconds = fastest({name: partial(grid, logits(*shape)) for name, shape in shapes.items()})
    base = seconds.pop("base")
    ratios = {f"ten times the {name}": time / base for name, time in seconds.items()}
    show("Growth from 5 x 40,000 x 100", {"time": ratios})


def metrics() -> None:
    rng, rows = np.random.default_rng(0), 1_000_000
    inside, outside = (
        {"logits": logits(rows, 2)}
        | {f"scores/s{n}": rng.normal(shift, 1, rows) for n in range(20)}
        for shift in (0, 1)
    )
    names, truth = [f"s{n}" for n in range(20)], np.arange(2 * rows) >= rows
    pooled = [np.concatenate([inside[f"scores/{n}"], outside[f"scores/{n}"]]) for n in names]
    report = partial(uq_cli.evaluate, inside, outside, measure=names, threads=1)
    jobs = {
        "scikit-learn": lambda: [roc_auc_score(truth, scores) for scores in pooled],
        "OOD, one thread": report,
        "OOD, two threads": partial(report, threads=2),
        "OOD and mistakes, one thread": partial(report, labels=rng.integers(2, size=rows)),
    }
    seconds = fastest(jobs, 2)
    base = seconds.pop("scikit-learn")
    ratios = {name: time / base for name, time in seconds.items()}
    show("All metrics of 20 measures on 2 million rows", {"/ scikit-learn's AUROC": ratios})


def commands() -> None:
    script = (
        "import h5py, numpy, torch; z = torch.from_numpy(h5py.File('in.h5')['logits'][:]); "
        "l = z.log_softmax(-1); p = l.exp(); m = p.mean(0); t = -(m * m.log()).sum(-1); "
        "a = -(p * l).sum(-1).mean(0); numpy.savez('five.npz', t, a, t - a)"
    )
    data = Path(__file__).parents[1] / "sample_data"
    score = ["-m", "uq_cli", "score", "--device", "cpu"]
    lines = {
        "the five lines as a script": ["-c", script],
        "score, 21 risks, to HDF5": [*score, "in.h5", "--approx", "all", "-o", "out.h5"],
        "score, 21 risks, to CSV": [*score, "in.h5", "--approx", "all", "-o", "out.csv"],
        "score, 3 risks, to HDF5": [*score, "in.h5", "-o", "out.h5"],
        "score, 3 risks, to CSV": [*score, "in.h5", "-o", "out.csv"],
        "score, 100,000 Dirichlets, all": [*score, "edl.npz", "--measure", "all", "-o", "out.h5"],
        "eval of the sample data": [
            *["-m", "uq_cli", "eval", "--dir", str(data), "--id", "cifar10", "--ood", "svhn"]
        ],
    }
    with tempfile.TemporaryDirectory() as folder:
        with h5py.File(f"{folder}/in.h5", "w") as file:
            file["logits"] = logits(*SHAPES[0])
        np.savez(f"{folder}/edl.npz", evidence=np.exp(logits(100_000, 10) / 1.5))
        runs = [{name: command(line, folder) for name, line in lines.items()} for _ in range(3)]
    best = {name: min(run[name] for run in runs) for name in lines}
    base = best["the five lines as a script"][0]
    columns = {
        "seconds": {name: seconds for name, (seconds, _) in best.items()},
        "/ the script": {name: seconds / base for name, (seconds, _) in best.items()},
        "peak MB": {name: round(megabytes) for name, (_, megabytes) in best.items()},
    }
    show(f"Whole commands on {available_cores()} threads; in.h5 is 5 x 400,000 x 10", columns)


def start() -> None:
    """CPU seconds, which other work on the machine disturbs less than it does the clock."""
    logits_file = str(Path(__file__).parents[1] / "sample_data/logits.h5")
    lines = {
        "import numpy, h5py, typer, rich": ["-c", "import numpy, h5py, typer, rich"],
        "uq score logits.h5": ["-m", "uq_cli", "score", logits_file],
    }
    best = dict.fromkeys(lines, float("inf"))
    with tempfile.TemporaryDirectory() as folder:
        # An installed package has its bytecode, and a checkout may not. The first round writes it.
        env = os.environ | {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        for name in [*lines] * 20:
            before = resource.getrusage(resource.RUSAGE_CHILDREN)
            subprocess.run([sys.executable, *lines[name]], env=env, check=True, capture_output=True)
            after = resource.getrusage(resource.RUSAGE_CHILDREN)
            seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
            best[name] = min(best[name], seconds)
    ratios = {name: seconds / next(iter(best.values())) for name, seconds in best.items()}
    show("Start-up", {"CPU seconds": best, "/ the imports": ratios})


def gpu() -> None:
    if not torch.cuda.is_available():
        print("No CUDA GPU, so no GPU table.")
        return

    def waited(job: Callable[..., object], *arguments: object, **options: object) -> None:
        job(*arguments, **options)
        torch.cuda.synchronize()

    columns, run = {}, partial(waited, grid, device="cuda", threads=None)
    for shape in SHAPES:
        z = logits(*shape)
        tensor = torch.from_numpy(z).cuda()
        jobs = {
            "five lines": partial(waited, five_lines, tensor),
            "uq, tensor": partial(run, tensor),
            "uq, tensor, fused": partial(run, tensor, fuse=True),
            "uq, from the host": partial(run, z),
        }
        columns[str(shape)] = {name: z.size / t / 1e9 for name, t in fastest(jobs).items()}
    show(f"Billions of logits a second on {torch.cuda.get_device_name()}", columns)


if __name__ == "__main__":
    parts = {
        part.__name__: part
        for part in (arrays, formulas, memory, compiling, growth, metrics, commands, start, gpu)
    }
    print(processor())
    for name in sys.argv[1:] or parts:
        parts[name]()
