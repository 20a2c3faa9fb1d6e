"""The detectors beside pytorch-ood's: their speed, their ranks, and the memory of a large fit.

Run from the checkout: python benchmarks/detectors.py [speed] [ranks] [memory]
The first two need `pip install pytorch-ood`, and the last needs 2 GB in TMPDIR.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial

import h5py
import numpy as np
from scipy.stats import spearmanr
from timing import command, processor, show

import uq_cli

CLASSES, WIDTH = 10, 512
Rows = dict[str, np.ndarray]
_LAYER = np.random.default_rng(0).normal(size=(CLASSES, WIDTH + 1)).astype(np.float32) / 8
WEIGHT, BIAS = _LAYER[:, 1:], _LAYER[:, 0]


def rows(size: int, seed: int) -> Rows:
    """Features after a ReLU, with their logits and labels."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(CLASSES, size=size)
    features = np.maximum(3 * WEIGHT[labels] + rng.standard_normal((size, WIDTH), np.float32), 0)
    return {"logits": features @ WEIGHT.T + BIAS, "features": features, "labels": labels}


def ours(name: str, reference: Rows, test: Rows) -> np.ndarray:
    return uq_cli.score(test, reference=reference, measure=name, device="cpu", threads=1)[name]


def theirs(name: str, reference: Rows, test: Rows) -> np.ndarray:
    import torch
    from pytorch_ood import detector

    known, new = ({key: torch.from_numpy(a) for key, a in r.items()} for r in (reference, test))
    head = torch.nn.Linear(WIDTH, CLASSES).requires_grad_(False)
    head.load_state_dict({"weight": torch.tensor(WEIGHT), "bias": torch.tensor(BIAS)})
    if name == "kl_matching":
        fitted = detector.KLMatching(None).fit_logits(known["logits"])
        return fitted.predict_logits(new["logits"]).numpy()
    if name == "react":
        fitted = detector.ReAct(None, head).fit_feature_maps(known["features"], known["labels"])
        return fitted.predict_feature_maps(new["features"]).numpy()
    build = {
        "mahalanobis": detector.Mahalanobis,
        "relative_mahalanobis": detector.RMD,
        "knn": partial(detector.KNN, k=50),
        "vim": partial(detector.ViM, d=WIDTH // 2, w=head.weight, b=head.bias),
        "fdbd": partial(detector.fDBD, head=head),
    }[name]
    fitted = build(None).fit_features(known["features"], known["labels"])
    return fitted.predict_features(new["features"]).numpy()


def cpu_seconds(jobs: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Each job's least CPU time, which other work on the machine hardly changes."""
    best = dict.fromkeys(jobs, float("inf"))
    for _ in range(rounds):
        for name, job in jobs.items():
            start = time.process_time()
            job()
            best[name] = min(best[name], time.process_time() - start)
    return best


def speed() -> None:
    sets, found = (rows(50_000, 1), rows(10_000, 2)), {}
    for name, rounds in (("mahalanobis", 5), ("knn", 2)):
        jobs = {"uq": partial(ours, name, *sets), "pytorch-ood": partial(theirs, name, *sets)}
        seconds = cpu_seconds(jobs, rounds)
        found[name] = seconds | {"uq / pytorch-ood": seconds["uq"] / seconds["pytorch-ood"]}
    show("CPU seconds to fit on 50,000 x 512 features and score 10,000", found)


def ranks() -> None:
    sets = rows(5_000, 1), rows(2_000, 2)
    for name in [
        "mahalanobis",
        "relative_mahalanobis",
        "knn",
        "vim",
        "fdbd",
        "react",
        "kl_matching",
    ]:
        correlation = spearmanr(ours(name, *sets), theirs(name, *sets)).statistic
        print(f"{name}: Spearman's correlation with pytorch-ood is {correlation:.6f}")


def memory() -> None:
    size, step = 1_000_000, 20_000
    with tempfile.TemporaryDirectory() as folder:
        with h5py.File(f"{folder}/train.h5", "w") as file:
            for start in range(0, size, step):
                for key, values in rows(step, start).items():
                    stored = file.require_dataset(key, (size, *values.shape[1:]), values.dtype)
                    stored[start : start + step] = values
        np.savez(f"{folder}/test.npz", **rows(10_000, 2))
        line = "-m uq_cli score test.npz --reference train.h5 --measure mahalanobis -o out.h5"
        seconds, peak = command(line.split(), folder)
    print(f"mahalanobis on {size:,} x {WIDTH} features: {seconds:.0f} s, {peak:.0f} MB at the peak")


def main() -> None:
    parts = {"speed": speed, "ranks": ranks, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART")
    names = parser.parse_args().parts or parts
    if not set(names) <= set(parts):
        parser.error(f"choose from {', '.join(parts)}")
    print(processor())
    for name in names:
        parts[name]()


if __name__ == "__main__":
    main()
