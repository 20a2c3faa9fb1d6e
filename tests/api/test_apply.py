import csv
import json
import tracemalloc
import warnings
from pathlib import Path

import h5py
import numpy as np
import pyarrow.parquet
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from scipy.stats import entropy

import uq_cli
from uq_cli import UqError, UqWarning

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests/stored/policy-1.json"


def draw(rng, *shape, scale=3):
    logits = scale * rng.normal(size=(*shape, 3))
    return {"logits": logits, "labels": (logits + rng.gumbel(size=logits.shape)).argmax(-1)}


def test_a_policy_of_format_1_opens_whole():
    stored, opened = json.loads(STORED.read_text()), uq_cli.Policy.load(STORED).to_dict()
    for name in stored.keys() - {"format", "promised", "not_promised"}:
        if isinstance(stored[name], dict):  # A later format may add fields.
            assert stored[name].items() <= opened[name].items()
        else:
            assert stored[name] == opened[name]


def test_a_policy_of_format_1_still_gives_the_right_decisions(plan, follow):
    stored, path = json.loads(STORED.read_text()), ROOT / "sample_data/cifar10_noise.h5"
    with h5py.File(path) as file:
        logits, labels = file["logits"][:].astype(np.float64), file["labels"][:]
    t = stored["temperature"]
    p = softmax(logits / t, axis=-1).mean(0)
    energy, spread = -t * logsumexp(logits.mean(0) / t, axis=1), entropy(p, axis=1)
    ood, risky = energy > stored["ood"]["threshold"], spread > stored["risk"]["threshold"]
    accepted, wrong = ~ood & ~risky, p.argmax(1) != labels
    reach = np.where(accepted, stored["sets"]["threshold"], stored["sets"]["threshold_abstained"])
    sets = (1 - p <= reach[:, None]) | (p == p.max(1, keepdims=True))

    follow(plan)
    with pytest.warns(UqWarning, match="abstains on .* seems to have shifted"):
        found = uq_cli.apply(STORED, path)
    assert f"the risk is {wrong[accepted].mean():.1%}" in found.disproved[0]
    assert_array_equal(found["decision"], np.where(accepted, "accept", "abstain"))
    assert_array_equal(found["reason"], np.select([ood, risky], ["ood", "risk"], ""))
    assert set(found["reason"]) == {"", "ood", "risk"}
    assert_array_equal(found["prediction"], p.argmax(1))
    assert_array_equal(found["set"], sets)
    assert_array_equal(found["set_size"], sets.sum(1))
    for name, expected in {"score": spread, "ood_score": energy, "confidence": p.max(1)}.items():
        assert_allclose(found[name], expected, rtol=1e-10)
    assert vars(found.reached) == pytest.approx(
        {
            "rows": 10_000,
            "accepted": accepted.sum(),
            "labelled": 10_000,
            "coverage": accepted.mean(),
            "risk": wrong[accepted].mean(),
            "error": wrong.mean(),
            **dict.fromkeys(["recall", "cost", "cost_without_review"]),
            "set_coverage": sets[np.arange(10_000), labels].mean(),
            "set_size": sets.sum(1).mean(),
        }
    )


def test_a_policy_is_an_object_a_file_or_a_dict_and_outputs_may_be_tensors(rng):
    policy = uq_cli.calibrate(draw(rng, 900), max_risk=0.2, coverage=0.6, out="policy.json")
    logits = draw(rng, 50)["logits"]
    expected = uq_cli.apply(policy, logits)
    assert expected.reached.risk is None
    for given in ("policy.json", Path("policy.json"), policy.to_dict()):
        np.testing.assert_equal(dict(uq_cli.apply(given, torch.tensor(logits))), dict(expected))
    with pytest.raises(TypeError, match="'temperature': the policy fixes it"):
        uq_cli.apply(policy, logits, temperature=2)


@pytest.mark.filterwarnings("ignore:.*scores in")
def test_a_tie_with_the_threshold_is_accepted_and_an_undefined_score_is_not():
    own = np.arange(1.0, 101)
    data = {"logits": np.zeros((100, 2)), "scores/own": own}
    policy = uq_cli.calibrate(data, accept_id=0.95, measure="own")
    own[:5] = [96, np.nextafter(96, 97), np.nan, np.inf, -np.inf]
    accepted = uq_cli.apply(policy, data)["decision"][:5] == "accept"
    assert accepted.tolist() == [True, False, False, False, True]


def test_unlabelled_rows_are_decided_but_not_judged(rng):
    policy, data = uq_cli.calibrate(draw(rng, 500), accept_id=0.8), draw(rng, 200)
    data["labels"][::2] = -100
    found = uq_cli.apply(policy, data)
    judged = (found["decision"] == "accept") & (data["labels"] >= 0)
    assert (found.reached.rows, found.reached.labelled) == (200, 100)
    wrong = data["logits"].argmax(1) != data["labels"]
    assert found.reached.risk == pytest.approx(wrong[judged].mean())


@pytest.mark.parametrize("kind", ["evidence", "alpha", "mixture"])
def test_the_sets_of_a_dirichlet_come_from_its_mean(rng, kind):
    alpha, q = 1 + rng.gamma(1, 5, (99, 3)), rng.dirichlet([1] * 3, 99)
    tau = rng.gamma(2, 2, 99) if kind == "mixture" else np.zeros(99)
    mean = (alpha + tau[:, None] * q) / (alpha.sum(1) + tau)[:, None]
    data = {"evidence": alpha - 1} if kind == "evidence" else {"alpha": alpha}
    data |= {"q": q, "tau": tau} if kind == "mixture" else {}
    labels = rng.integers(3, size=99)
    policy = uq_cli.calibrate(data, labels=labels, coverage=0.55)
    least = np.sort(mean[np.arange(99), labels])[-55]
    assert_array_equal(uq_cli.apply(policy, data)["set"], mean >= least)


def read_back(path):
    if path.endswith(".csv"):
        rows = list(csv.DictReader(Path(path).read_text().splitlines()))
        return [row | {"set": list(map(int, row["set"].split()))} for row in rows]
    if path.endswith(".jsonl"):
        return list(map(json.loads, Path(path).read_text().splitlines()))
    if path.endswith(".parquet"):
        return pyarrow.parquet.read_table(path).to_pylist()
    with h5py.File(path) if path.endswith(".h5") else np.load(path) as file:
        decisions, sets = file["decision"][:].astype(str), file["set"][:]
    return [
        {"index": n, "t": t, "decision": decisions[n, t], "set": sets[n, t].nonzero()[0].tolist()}
        for n, t in np.argwhere(decisions != "")
    ]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "h5", "npz"])
@pytest.mark.slow
def test_tokens_reach_every_format_without_their_padding(rng, save, uq, suffix):
    def tokens(samples, padded):
        mask = np.arange(4) < rng.integers(1, 5, (samples, 1))
        mask[:padded] = False
        return draw(rng, samples, 4) | {"mask": mask, "axes": "ntk"}

    policy = uq_cli.calibrate(tokens(900, 0), accept_id=0.8, coverage=0.9, out="policy.json")
    data = tokens(9000, 8900)  # Whole blocks of padding come first.
    p, mask = softmax(data["logits"], axis=-1), data["mask"]
    accepted = entropy(p, axis=-1) <= policy.ood.threshold
    reach = np.where(accepted, policy.sets.threshold, policy.sets.threshold_abstained)
    sets = (1 - p <= reach[..., None]) | (p == p.max(-1, keepdims=True))
    expected = [
        (n, t, "accept" if accepted[n, t] else "abstain", np.flatnonzero(sets[n, t]).tolist())
        for n, t in np.argwhere(mask)
    ]

    uq("apply", "policy.json", save("test.h5", **data), "-o", f"command.{suffix}")
    reached = uq_cli.apply(policy, data, out=f"function.{suffix}").reached
    for name in ("command", "function"):
        rows = read_back(f"{name}.{suffix}")
        assert [(int(r["index"]), int(r["t"]), r["decision"], r["set"]) for r in rows] == expected
    assert reached.rows == mask.sum()
    assert reached.coverage == pytest.approx(accepted[8900:].mean(1, where=mask[8900:]).mean())
    with pytest.raises(UqError, match="every row is padding"):
        uq_cli.apply(policy, tokens(9, 9), out=f"none.{suffix}")


def test_shift_is_reported_in_either_direction_and_seldom_by_chance(rng):
    def warns(policy, rows, scale):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            found = uq_cli.apply(policy, draw(rng, rows, scale=scale), threads=1)
        return not found.passed or any("shifted" in str(warning.message) for warning in caught)

    alarms = 0
    for rows in (3, 30, 300, 3000) * 25:
        policy = uq_cli.calibrate(draw(rng, 1000), accept_id=0.8, coverage=0.8, threads=1)
        alarms += warns(policy, rows, 3)
    assert alarms <= 1
    assert warns(policy, 1000, 1.5)
    assert warns(policy, 1000, 6)
    assert warns(uq_cli.calibrate(draw(rng, 1000), coverage=0.9), 1000, 0.5)


@pytest.mark.slow
def test_the_command_streams(rng, save, uq):
    uq_cli.calibrate(draw(rng, 900), accept_id=0.8, coverage=0.9, out="policy.json")
    peaks = []
    for rows in (100_000, 500_000):
        save("test.h5", logits=3 * rng.normal(size=(rows, 3)))
        tracemalloc.start()
        uq("apply", "policy.json", "test.h5", "-o", "out.npz", "--threads", 1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 1_000_000
