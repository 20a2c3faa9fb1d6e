"""`--posterior laplace` beside laplace-torch's last-layer Kronecker form: time, memory and ranks.

Run from the checkout, after `pip install laplace-torch`: python benchmarks/laplace_posterior.py
"""

import tempfile
import time
from pathlib import Path

import h5py
import laplace
import numpy as np
import torch
from scipy.stats import spearmanr
from timing import command, processor, show

import uq_cli

CLASSES, WIDTH, DRAWS, BATCH = 100, 512, 32, 2_000
Rows = dict[str, np.ndarray]
_LAYER = np.random.default_rng(0).normal(size=(CLASSES, WIDTH + 1)).astype(np.float32) / 16
WEIGHT, BIAS = _LAYER[:, 1:], _LAYER[:, 0]
PRECISION = float(1 / np.mean(_LAYER**2))


def rows(size: int, seed: int) -> Rows:
    """Features after a ReLU, of various lengths, with their logits and labels."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(CLASSES, size=size)
    features = np.maximum(5 * WEIGHT[labels] + rng.standard_normal((size, WIDTH), np.float32), 0)
    features *= rng.uniform(0.5, 2, (size, 1)).astype(np.float32)
    return {"logits": features @ WEIGHT.T + BIAS, "features": features, "labels": labels}


def ours(reference: Rows, test: Rows) -> np.ndarray:
    options = {"prior_precision": PRECISION, "draws": DRAWS, "device": "cpu", "threads": 1}
    return uq_cli.score(test, posterior="laplace", reference=reference, measure="mi", **options)[
        "mi"
    ]


def theirs(reference: Rows, test: Rows) -> np.ndarray:
    """By its quickest route to the same score: draws of the layer, shared by all the test rows."""
    model = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Linear(WIDTH, CLASSES))
    model[1].load_state_dict({"weight": torch.tensor(WEIGHT), "bias": torch.tensor(BIAS)})
    posterior = laplace.KronLLLaplace(model, "classification", prior_precision=PRECISION)
    features, labels = (torch.from_numpy(reference[key]) for key in ("features", "labels"))
    # Whole batches are sliced out, since collating single rows would take longer than the fit.
    data = torch.utils.data.TensorDataset(features, labels)
    batches = [slice(start, start + BATCH) for start in range(0, len(data), BATCH)]
    posterior.fit(torch.utils.data.DataLoader(data, sampler=batches, batch_size=None))
    probs = posterior.predictive_samples(torch.from_numpy(test["features"]), "nn", n_samples=DRAWS)
    entropy = torch.special.entr
    return (entropy(probs.mean(0)).sum(1) - entropy(probs).sum(2).mean(0)).numpy()


def peak_megabytes(sets: dict[str, Rows]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        for name, arrays in sets.items():
            with h5py.File(Path(folder, f"{name}.h5"), "w") as file:
                file.update(arrays)
        line = "-m uq_cli score test --posterior laplace --reference train -o out.h5"
        return command(line.split(), folder)[1]


def main() -> None:
    torch.set_num_threads(1)
    sets = {"train": rows(50_000, 1), "test": rows(10_000, 2)}
    jobs = {"uq": ours, "laplace-torch": theirs}
    seconds, scores = dict.fromkeys(jobs, float("inf")), {}
    for name in [*jobs] * 2:  # CPU time, which other work on the machine hardly changes.
        start = time.process_time()
        scores[name] = jobs[name](*sets.values())
        seconds[name] = min(seconds[name], time.process_time() - start)
    print(processor())
    seconds["uq / laplace-torch"] = seconds["uq"] / seconds["laplace-torch"]
    show(f"Fitting on 50,000 x {WIDTH} features and scoring 10,000", {"CPU seconds": seconds})
    means = " and ".join(f"{each.mean():.4f}" for each in scores.values())
    correlation = spearmanr(*scores.values()).statistic
    print(f"Mutual information: means of {means}, Spearman's correlation {correlation:.3f}")
    print(f"`uq score` from files: {peak_megabytes(sets):.0f} MB at the peak")


if __name__ == "__main__":
    main()
