"""How `uq monitor` grows with the log and its distinct answers, and how far its estimate is off.

python benchmarks/monitor.py growth | answers | errors
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import h5py
import numpy as np

import uq_cli

DATA = Path(__file__).parents[1] / "sample_data"


def write(path: Path, rows: int) -> None:
    """Ten classes, with ids, and times that span thirty days."""
    rng, step = np.random.default_rng(rows), min(rows, 500_000)
    with h5py.File(path, "w") as file:
        logits = file.create_dataset("logits", (rows, 10), np.float32)
        labels, times = (file.create_dataset(n, (rows,), np.int64) for n in ("labels", "time"))
        file["ids"] = np.arange(rows)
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


def answers() -> None:
    """Free-text answers, each given twice. One in five is wrong."""
    rng = np.random.default_rng(0)

    def log(distinct: int) -> dict[str, np.ndarray]:
        labels = np.char.add("answer ", (rng.permutation(2 * distinct) % distinct).astype(str))
        confidence = rng.uniform(0.6, 1, len(labels))
        guesses = np.where(rng.random(len(labels)) < confidence, labels, np.roll(labels, 1))
        return {"prediction": guesses, "confidence": confidence, "labels": labels}

    uq_cli.monitor(log(100), log(100))  # So that imports are not timed.
    for distinct in (2_000, 20_000, 200_000):
        sets, start = (log(distinct), log(distinct)), time.process_time()
        uq_cli.monitor(*sets)
        print(f"{distinct:>7,} answers: {time.process_time() - start:5.2f} CPU s")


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
            estimate = window.figures["estimated_accuracy"].value
            error = np.nan if estimate is None else 100 * (estimate - accuracy)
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
        {"growth": growth, "answers": answers, "errors": errors}[sys.argv[1]]()
