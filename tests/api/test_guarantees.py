"""Each promise, over many calibration sets drawn from a population whose truth is known.

`pytest -m '' -rP` shows the figures.
"""

import contextlib
import functools
import json
import re

import numpy as np
import pyarrow.parquet
import pytest
from scipy.special import softmax
from scipy.stats import entropy

import uq_cli
from uq_cli.pipeline.policies.choice import rank
from uq_cli.policy.fields import Calibration, Model
from uq_cli.policy.fit import ScoredRows, Slicing, fit_thresholds
from uq_cli.policy.goals import Goals
from uq_cli.policy.parts import CHOICE, OOD, RISK, TEMPERATURE, split_rows
from uq_cli.stats.temperature import Batch, best_temperature

pytestmark = pytest.mark.slow

RUNS = 1000  # For the risk. The other promises take fewer.
FEWER = 300


class Population:
    """Equally likely kinds of sample, so scores tie. `truth` has their classes' real chances."""

    def __init__(self, logits, truth):
        self.logits, self.truth = logits, truth
        self.own = logits[:, 1].round(1)
        self.error = 1 - truth[np.arange(len(truth)), logits.argmax(1)]
        self.shop = np.arange(len(logits)) % 4
        self.noise = {f"scores/{n}": np.random.default_rng(n).random(len(logits)) for n in range(9)}
        self.scores = functools.lru_cache(1)(self._scores)

    @classmethod
    def overconfident(cls, rng):
        logits = 3 * rng.normal(size=(1500, 3))
        return cls(2 * logits, softmax(logits, axis=1))

    def _scores(self, temperature):
        """Per kind of sample: the scores for the checks, and each class's for the sets."""
        p = softmax(self.logits / temperature, axis=1)
        second, top = np.sort(p)[:, -2:].T
        checks = {"entropy": entropy(p, axis=1), "msp": 1 - top, "margin": 1 - top + second}
        return checks | {"scores/own": self.own} | self.noise, 1 - p

    def calibrate(self, rng, rows, goals, seed):
        kinds = rng.integers(len(self.logits), size=rows)
        labels = (rng.random((rows, 1)) > self.truth[kinds].cumsum(1)[:, :-1]).sum(1)
        parts, temperature = split_rows(goals, rows, np.random.default_rng(seed)), 1.0
        if (own := parts.get(TEMPERATURE)) is not None:
            batch = Batch(self.logits[kinds[own], None], labels[own])
            temperature, _, _ = best_temperature(lambda _: [batch], members=1)
        checks, classes = self.scores(temperature)
        scores = {name: values[kinds] for name, values in checks.items()}
        prediction, score = self.logits.argmax(1)[kinds], "entropy"
        if (own := parts.get(CHOICE)) is not None:
            ranked = rank({n: s[own] for n, s in scores.items()}, (prediction != labels)[own])
            score = next(iter(ranked), score)
        measures = {OOD: goals.ood_measure or "entropy", RISK: score}
        scored = ScoredRows(measures, scores, prediction, labels, classes[kinds, labels])
        calibration = Calibration("drawn", "", rows, seed, rows, 0)
        model = Model("logits", self.logits.shape[1], 1, None, "", (), None)
        policy = uq_cli.Policy(temperature, None, None, None, None, calibration, model)
        if goals.by:
            values, numbers = ("012", None) if goals.by == "class" else ("0123", self.shop[kinds])
            return fit_thresholds(policy, goals, parts, scored, Slicing(goals.by, values, numbers))
        return fit_thresholds(policy, goals, parts, scored)

    def policies(self, rng, rows, runs=RUNS, **goals):
        """Those that were certified."""
        for run in range(runs):
            with contextlib.suppress(uq_cli.NotCertified):
                yield self.calibrate(rng, rows, Goals(**goals), seed=run)

    def rates(self, policy):
        """What the policy really does, from its numbers alone."""
        scores, classes = self.scores(policy.temperature)
        passed, accepted = (
            scores[check.measure] <= check.threshold if check else np.ones(len(self.own), bool)
            for check in (policy.ood, policy.risk)
        )
        accepted &= passed
        rates = {"risk": self.error[accepted].mean(), "accepted": accepted.mean()}
        if sets := policy.sets:
            is_top = self.logits == self.logits.max(1, keepdims=True)
            reach = np.where(accepted, sets.threshold, sets.threshold_abstained or 0)[:, None]
            members = (classes <= reach) | is_top
            covered = (members * self.truth).sum(1)
            rates["covered"] = covered[accepted].mean()
            rates["covered_abstained"] = 1 if accepted.all() else covered[~accepted].mean()
        return rates | {"passed": passed.mean()}

    def simulate(self, rng, rows, **goals):
        runs = [self.rates(policy) for policy in self.policies(rng, rows, **goals)]
        found = {name: np.array([run[name] for run in runs]) for name in runs[0]}
        print(len(runs), "policies; means", {n: float(v.mean().round(4)) for n, v in found.items()})
        return found


def share_of_runs(broken, runs=RUNS):
    print(f"broken in {np.sum(broken)} of {runs} runs")
    return np.sum(broken) / runs


def assert_on_average(rates, level):
    """No lower, and little higher, but for the simulation's own error."""
    assert level - 3 * rates.std() / np.sqrt(len(rates)) <= rates.mean() <= level + 0.015


def test_the_risk_holds(rng):
    population = Population.overconfident(rng)
    found = population.simulate(rng, 2000, max_risk=0.05)
    ranked = population.error[np.argsort(entropy(softmax(population.logits, axis=1), axis=1))]
    best = np.mean(ranked.cumsum() / np.arange(1, len(ranked) + 1) <= 0.05)
    print(f"best possible coverage {best:.4f}")
    assert share_of_runs(found["risk"] > 0.05) <= 0.05
    assert found["accepted"].sum() / RUNS > 0.8 * best


def test_a_risk_just_out_of_reach_is_seldom_certified(rng):
    logits = np.stack([rng.uniform(1, 9, 1500), np.zeros(1500)], axis=1)
    population = Population(logits, np.tile([0.9499, 0.0501], (1500, 1)))
    assert share_of_runs([1 for _ in population.policies(rng, 2000, max_risk=0.05)]) <= 0.05


def test_accept_id_holds_on_average(rng):
    found = Population.overconfident(rng).simulate(rng, 100, runs=FEWER, accept_id=0.95)
    assert_on_average(found["accepted"], 0.95)


def test_coverage_holds_on_average(rng):
    found = Population.overconfident(rng).simulate(rng, 100, runs=FEWER, coverage=0.95)
    assert_on_average(found["covered"], 0.95)


def test_the_risk_holds_for_a_score_that_auto_chose(rng, checkout):
    table = pyarrow.parquet.read_table("sample_data/intents/val.parquet")
    names = json.loads(table.schema.metadata[b"class_names"])
    truth = np.eye(150)[[names.index(name) for name in table["label"].to_pylist()]]
    population = Population(np.array(table["logits"].to_pylist()), truth)
    found = population.simulate(rng, 3000, max_risk=0.02, measure="auto")
    assert found["accepted"].sum() / RUNS > 0.8
    assert share_of_runs(found["risk"] > 0.02) <= 0.05


@pytest.mark.parametrize("goals", [{"measure": "auto"}, {"by": "shop"}, {"by": "class"}])
def test_many_scores_or_slices_are_not_many_chances_to_certify_by_luck(rng, goals):
    logits = np.eye(3)[rng.integers(3, size=1500)] * rng.uniform(1, 9, (1500, 1))
    population = Population(logits, np.where(logits > 0, 0.9799, 0.0201 / 2))
    certified = [1 for _ in population.policies(rng, 8000, max_risk=0.02, **goals)]
    assert share_of_runs(certified) <= 0.05


@pytest.mark.parametrize("by", ["shop", "class"])
@pytest.mark.parametrize(
    "goals", [{"max_risk": 0.05}, {"max_risk": 0.1, "accept_id": 0.9, "coverage": 0.9}]
)
def test_the_promises_hold_in_every_slice_at_once(rng, by, goals):
    logits = 4 * rng.normal(size=(1500, 3))
    hardness = np.array([1, 1, 1.5, 2])[np.arange(1500) % 4, None]
    population = Population(logits, softmax(logits / hardness + [0, 0, 1], axis=1))
    (scores, classes), truth = population.scores(1.0), population.truth
    slice_of = population.shop if by == "shop" else logits.argmax(1)
    broken, shares = [], []
    for policy in population.policies(rng, 8000, by=by, delta=0.05, **goals):
        accepted, kept = np.zeros(1500, bool), []
        for number, each in enumerate(policy.slices.thresholds):
            passed = inside = slice_of == number
            if policy.ood and each.ood is not None:
                passed = inside & (scores["entropy"] <= each.ood)
                kept.append(passed[inside].mean() >= 0.9)
            if each.risk is not None:
                accepted |= (own := passed & (scores["entropy"] <= each.risk))
                kept.append(population.error[own].mean() <= goals["max_risk"])
        for number, each in enumerate(policy.slices.thresholds if policy.sets else []):
            cell = population.shop[:, None] == number if by == "shop" else np.arange(3) == number
            for rows, limit in ((accepted, each.sets), (~accepted, each.sets_abstained)):
                held = (classes <= limit) | (logits == logits.max(1, keepdims=True))
                weights = truth * cell * rows[:, None]
                kept.append((weights * held).sum() >= 0.9 * weights.sum())
        broken.append(not all(kept))
        shares.append(accepted.mean())
    print(f"{len(broken)} policies, which accept {np.mean(shares):.4f}")
    assert len(broken) > 0.9 * RUNS
    assert share_of_runs(broken) <= 0.05


def test_the_promises_of_a_combined_policy_hold_together(rng):
    goals = {"max_risk": 0.08, "accept_id": 0.9, "coverage": 0.9, "fit_temperature": True}
    population = Population.overconfident(rng)
    found = population.simulate(rng, 3000, ood_measure="scores/own", delta=0.05, **goals)
    least = np.min([found[rate] for rate in ("passed", "covered", "covered_abstained")], axis=0)
    assert len(least) > 0.95 * RUNS
    assert share_of_runs((found["risk"] > 0.08) | (least < 0.9)) <= 0.05


def test_tokens_that_repeat_their_sample_do_not_count_as_more_evidence(rng):
    """Long samples are always right and short ones often wrong: 5.5% of samples, 2% of tokens."""
    certified = []
    for run in range(FEWER):
        is_long = rng.random((400, 1)) < 0.5
        wrong = ~is_long & (rng.random((400, 1)) < 0.11)
        logits = np.tile(rng.uniform(1, 9, (400, 1, 1)) * [1, 0], (1, 8, 1))
        labels = np.where(np.arange(8) < np.where(is_long, 8, 2), wrong, -100)
        with contextlib.suppress(uq_cli.NotCertified):
            data = {"logits": logits, "labels": labels, "axes": "ntk"}
            certified.append(bool(uq_cli.calibrate(data, max_risk=0.05, seed=run, threads=1)))
    assert share_of_runs(certified, FEWER) <= 0.05


def test_the_risk_holds_when_ids_repeat(rng):
    """Each id has 1 to 19 similar rows, and 5.01% of ids are wrong at every score."""

    def certified(ids, rate, run, has_ids=True):
        rows = np.arange(ids).repeat(rng.integers(1, 20, ids))
        logits = rng.uniform(1, 9, (ids, 1))[rows] + np.arange(len(rows))[:, None] % 20 / 50
        data = {"logits": logits * [1, 0], "labels": (rng.random(ids) < rate).astype(int)[rows]}
        data |= {"ids": rows} if has_ids else {}
        options = {"measure": "msp", "seed": run, "threads": 1, "allow": "unrelated-labels"}
        with contextlib.suppress(uq_cli.NotCertified):
            return bool(uq_cli.calibrate(data, max_risk=0.05, **options))
        return False

    assert share_of_runs([certified(400, 0.0501, run) for run in range(FEWER)], FEWER) <= 0.05
    assert share_of_runs([certified(400, 0.0501, run, False) for run in range(100)], 100) > 0.15
    assert np.mean([certified(400, 0.005, run) for run in range(20)]) > 0.9


def test_one_half_of_the_sample_data_vouches_for_the_other(checkout):
    page, example = (checkout / "docs/abstention.md").read_text("utf-8"), {}
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], example)
    decisions, labels = example["decisions"], example["labels"]
    logits = example["logits"].astype(np.float64)

    p = softmax(logits[:, 5000:], axis=-1).mean(0)
    wrong, accepted = p.argmax(1) != labels[5000:], decisions["decision"] == "accept"
    risks = wrong[np.argsort(entropy(p, axis=1))].cumsum() / np.arange(1, 5001)
    best = (np.flatnonzero(risks <= 0.02)[-1] + 1) / 5000
    print(f"risk {wrong[accepted].mean():.4f}, coverage {accepted.mean()}, best possible {best}")
    assert decisions.reached.risk == pytest.approx(wrong[accepted].mean())
    assert wrong[accepted].mean() <= 0.02
    assert accepted.mean() > best - 0.05
    for figure in (f"{wrong[accepted].mean():.2%}", f"{accepted.mean():.1%}", f"{best:.1%}"):
        assert figure in page
