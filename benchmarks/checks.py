"""How often the checks refuse or warn of a sound file, and how often they find a shuffled one.

python benchmarks/checks.py [FILES]
"""

import sys
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.special import softmax

import uq_cli

ROWS = (10, 40, 100, 300, 2000)
SCALES = {"good": (2, 4), "weak": (0.5, 1)}  # Of the true logits.


def simulated(rng, rows, scale):
    """One or three noisy members, under- or overconfident, and labels that may be imbalanced."""
    classes = rng.choice([2, 3, 10, 100])
    true = scale * rng.normal(size=(rows, classes)) + rng.choice([0, 0, 1.5]) * rng.normal(
        size=classes
    )
    labels = (true + rng.gumbel(size=true.shape)).argmax(1)
    if rng.random() < 0.3:
        true, labels = true[np.argsort(labels)], np.sort(labels)
    noise = (
        rng.choice([0.2, 0.5, 0.8]) * scale * rng.normal(size=(rng.choice([1, 1, 3]), *true.shape))
    )
    logits = rng.choice([0.5, 1, 1, 3]) * (true + noise)
    kind, values = ("logits", logits) if rng.random() < 0.5 else ("probs", softmax(logits, -1))
    return kind, values.astype(rng.choice(["f2", "f4"])), labels


def outcome(path, kind, values, labels):
    members, rows, classes = values.shape
    if members == 1 and classes <= 10:
        titles = list("abcdefghij") if kind == "logits" else [f"p{k}" for k in range(10)]
        header = ",".join(["id", *titles[:classes], "label"])
        cells = np.column_stack([np.arange(rows), values[0], labels])
        np.savetxt(path, cells, "%.6g", ",", header=header, comments="")
    else:
        with path.open("wb") as file:
            np.savez(file, labels=labels, axes="mnk", **{kind: values})
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            is_refused = uq_cli.inspect(path)["refused"]
        except uq_cli.UqError:
            is_refused = True
    return "refused" if is_refused else "warned" if caught else "read"


def shares(outcomes):
    return " / ".join(f"{outcomes.count(o) / len(outcomes):.1%}" for o in ("refused", "warned"))


def main(files):
    rng = np.random.default_rng(0)
    print("Refused / warned of:\n\n| Model | Rows | Sound | Shuffled labels | A shuffled member |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "outputs")
        for name, rows in ((name, rows) for name in SCALES for rows in ROWS):
            found = defaultdict(list)
            for _ in range(files):
                kind, values, labels = simulated(rng, rows, rng.choice(SCALES[name]))
                found["sound"].append(outcome(path, kind, values, labels))
                found["labels"].append(outcome(path, kind, values, rng.permutation(labels)))
                if len(values) > 1:
                    values[-1] = rng.permutation(values[-1])
                    found["member"].append(outcome(path, kind, values, labels))
            print(f"| {name} | {rows:,} | {' | '.join(map(shares, found.values()))} |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 400)
