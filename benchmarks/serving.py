"""`Policy.decide` on one request, against the same check written in plain NumPy.

    python benchmarks/serving.py

It fails if a decision differs from `apply`'s or NumPy's, or if `decide` is over ten times slower.
"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np
from timing import fastest, processor, show

import uq_cli

REQUESTS = 100
ROUNDS = 200
MOST_TIMES = 10
# Members, classes, score and the options besides the risk.
CASES = [
    (1, 10, "entropy", {}),
    (1, 10, "msp", {}),
    (1, 150, "margin", {}),
    (1, 1000, "entropy", {}),
    (4, 10, "entropy", {}),
    (1, 150, "entropy", {"coverage": 0.8}),
    (1, 2, "expected_cost", {"costs": "miss=15,false_alarm=1"}),
    (1, 150, "expected_cost", {"costs": (1 - np.eye(150)) * np.linspace(1, 3, 150)[:, None]}),
    (4, 10, "expected_cost", {"costs": (1 - np.eye(10)) * np.linspace(1, 3, 10)[:, None]}),
]


def plain_check(policy: uq_cli.Policy) -> Callable[[np.ndarray], tuple]:
    """What one would write by hand, with no check of the input."""
    measure, threshold, sets = policy.risk.measure, policy.risk.threshold, policy.sets
    costs = policy.model.costs and np.array(policy.model.costs)

    def check(logits: np.ndarray) -> tuple:
        z = logits.astype(np.float64)
        p = np.exp(z - z.max(-1, keepdims=True))
        p /= p.sum(-1, keepdims=True)
        if p.ndim == 2:
            p = p.mean(0)
        if measure == "expected_cost":
            expected = p @ costs
            prediction = expected.argmin()
            return prediction, expected[prediction] <= threshold, None
        if measure == "entropy":
            score = -(p * np.log(p)).sum()
        elif measure == "msp":
            score = 1 - p.max()
        else:
            second, top = np.partition(p, -2)[-2:]
            score = 1 - top + second
        prediction, accept, in_set = p.argmax(), score <= threshold, None
        if sets:
            in_set = 1 - p <= (sets.threshold if accept else sets.threshold_abstained)
            in_set[prediction] = True
        return prediction, accept, in_set

    return check


def each(function: Callable[[np.ndarray], object], requests: list[np.ndarray]) -> list:
    return [function(request) for request in requests]


def main() -> None:
    rng = np.random.default_rng(0)
    columns = {"NumPy, µs": {}, "decide, µs": {}, "ratio": {}}
    for members, classes, measure, goals in CASES:
        truth = 8 * rng.normal(size=(4000 + REQUESTS, classes))
        labels = (truth + rng.gumbel(size=truth.shape)).argmax(1)
        logits = (truth + 0.3 * rng.normal(size=(members, *truth.shape))).astype(np.float32)
        old, new = np.split(logits[0] if members == 1 else logits, [4000], axis=-2)
        policy = uq_cli.calibrate(old, labels=labels[:4000], max_risk=0.1, measure=measure, **goals)
        requests, plain = list(np.moveaxis(new, -2, 0).copy()), plain_check(policy)

        applied = uq_cli.apply(policy, new)
        sets = applied.get("set", [None] * REQUESTS)
        expected = list(
            zip(applied["prediction"], applied["decision"] == "accept", sets, strict=True)
        )
        decided = [(d.prediction, d.accept, d.set) for d in each(policy.decide, requests)]
        np.testing.assert_equal(decided, expected)
        np.testing.assert_equal(each(plain, requests), expected)

        jobs = {"NumPy, µs": plain, "decide, µs": policy.decide}
        times = fastest({name: partial(each, job, requests) for name, job in jobs.items()}, ROUNDS)
        row = f"{members} x {classes}, {measure}" + (", sets" if "coverage" in goals else "")
        for name, seconds in times.items():
            columns[name][row] = seconds / REQUESTS * 1e6
        columns["ratio"][row] = times["decide, µs"] / times["NumPy, µs"]
    show(f"One request (members x classes), on {processor()}", columns)
    if max(columns["ratio"].values()) > MOST_TIMES:
        sys.exit(f"decide took over {MOST_TIMES} times as long as NumPy.")


if __name__ == "__main__":
    main()
