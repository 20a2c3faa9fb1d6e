"""How `uq monitor` grows with the log, and how far its estimate is off on each kind of shift.

python benchmarks/monitor.py growth | errors
"""

import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import h5py
import numpy as np

import uq_cli

DATA = Path(__file__).parents[1] / "sample_data"


def write(path: Path, rows: int) -> None:
    """Ten classes, with times that span thirty days."""
    rng, step = np.random.default_rng(rows), min(rows, 500_000)
    with h5py.File(path, "w") as file:
        logits = file.create_dataset("logits", (rows, 10), np.float32)
        labels, times = (file.create_dataset(n, (rows,), np.int64) for n in ("labels", "time"))
        for start in range(0, rows, step):
            span, drawn = slice(start, start + step), rng.integers(10, size=step)
            logits[span], labels[span] = 3 * rng.normal(3 * np.eye(10)[drawn]), drawn
            times[span] = 1_772_323_200 + np.arange(start, start + step) * 30 * 86_400 // rows


def growth() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, first = Path(name), None
        write(folder / "val.h5", 10_000)
        uq_cli.calibrate(folder / "val.h5", max_risk=0.05, out=folder / "policy.json")
        for rows in (1_000_000, 10_000_000):
            # In a process of its own, since a child's peak memory starts from its parent's.
            subprocess.run([sys.executable, __file__, "write", folder / "log.h5", str(rows)])
            command = [sys.executable, "-m", "uq_cli", "monitor", "log", "--reference", "val", "-q"]
            command += ["--by", "time:day", "--policy", folder / "policy.json", "--dir", name]
            _, status, used = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
            assert os.waitstatus_to_exitcode(status) in (0, 1)
            seconds = used.ru_utime + used.ru_stime
            first = first or seconds
            peak = used.ru_maxrss * 1024 / 1e6
            print(
                f"{rows:>11,} rows: {seconds:5.1f} CPU s, {seconds / first:4.1f} x, {peak:.0f} MB"
            )


def errors(draws: int = 30) -> None:
    """4,000 reference rows of CIFAR-10, and windows of 1,000 others."""
    sets = {
        n: h5py.File(DATA / f"{n}.h5") for n in ("cifar10", "cifar10_noise", "cifar100", "svhn")
    }
    logits, labels = {n: f["logits"][:] for n, f in sets.items()}, sets["cifar10"]["labels"][:]
    rng, found = np.random.default_rng(0), {}
    for _ in range(draws):
        known, rest = np.split(rng.permutation(10_000), [4000])
        weights = rng.dirichlet(np.ones(10))[labels[rest]]
        mixed = rng.choice(rest, 1000, replace=False, p=weights / weights.sum())
        rows, kept = rest[:1000], rest[:667]
        windows = {
            "nothing": (logits["cifar10"][:, rows], labels[rows]),
            "class shares": (logits["cifar10"][:, mixed], labels[mixed]),
            "noise": (logits["cifar10_noise"][:, rows], labels[rows]),
        }
        for name in ("cifar100", "svhn"):
            both = np.hstack([logits["cifar10"][:, kept], logits[name][:, rest[:333]]])
            windows[f"a third from {name}"] = both, np.append(labels[kept], [-1] * 333)
        reference = {"logits": logits["cifar10"][:, known], "labels": labels[known]}
        for name, (z, y) in windows.items():
            window = uq_cli.monitor(z, reference).windows[0]
            accuracy = np.mean(uq_cli.score(z)["prediction"] == y)
            error = 100 * (window.figures["estimated_accuracy"].value - accuracy)
            found.setdefault(name, []).append((window.verdict, error))
    for name, results in found.items():
        verdicts, off = zip(*results, strict=True)
        counts = {verdict: verdicts.count(verdict) for verdict in dict.fromkeys(verdicts)}
        print(
            f"{name}: {counts}, mean error {np.mean(off):+.1f}, absolute {np.abs(off).mean():.1f}"
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore", uq_cli.UqWarning)
    if sys.argv[1] == "write":
        write(Path(sys.argv[2]), int(sys.argv[3]))
    else:
        {"growth": growth, "errors": errors}[sys.argv[1]]()
