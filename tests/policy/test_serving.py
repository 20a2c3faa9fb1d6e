import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from scipy.special import log_softmax, softmax
from scipy.stats import entropy

import uq_cli
from uq_cli import Policy, UqError

pytestmark = pytest.mark.filterwarnings("ignore:.*seems to have shifted")
ROOT = Path(__file__).parents[2]
GOALS = {"max_risk": 0.2, "accept_id": 0.8, "coverage": 0.8}


@pytest.fixture
def outputs_of(rng, draw):
    """A file's arrays for each kind of outputs, and the same as `decide` takes them."""

    def outputs(kind):
        logits, labels = draw(900, 4).values()
        evidence, q = np.exp(logits), softmax(logits, axis=1)
        arrays = {
            "logits": {"logits": logits.astype(np.float32)},
            "ensemble": {"logits": logits + rng.normal(size=(3, 900, 4))},
            "probs": {"probs": q},
            "log_probs": {"log_probs": log_softmax(logits, axis=1)},
            "evidence": {"evidence": evidence},
            "alpha": {"alpha": evidence + 1},
            "mixture": {"alpha": evidence + 1, "q": q, "tau": rng.gamma(2, size=900)},
        }[kind]
        first = next(iter(arrays.values()))
        return arrays | {"labels": labels}, arrays if kind == "mixture" else first

    return outputs


@pytest.mark.parametrize("method", ["lac", "aps"])
@pytest.mark.parametrize(
    "kind", ["logits", "ensemble", "probs", "log_probs", "evidence", "alpha", "mixture"]
)
def test_a_batch_and_single_requests_get_the_decisions_of_apply(
    outputs_of, assert_same, kind, method
):
    uq_cli.calibrate(outputs_of(kind)[0], **GOALS, set_method=method, out="p.json")
    policy, (data, outputs) = Policy.load("p.json"), outputs_of(kind)
    applied = uq_cli.apply(policy, data)
    assert_same(policy.decide(outputs), applied)
    top = 1 - uq_cli.score(data, measure="msp", temperature=policy.temperature)["msp"]
    assert policy.decide(outputs).confidence == pytest.approx(top)
    for n in range(20):
        one = {k: v[n] for k, v in outputs.items()} if kind == "mixture" else outputs[..., n, :]
        decision = policy.decide(one)
        assert list(map(type, decision[:4])) == [int, float, bool, str]
        assert_same(decision, {name: column[n] for name, column in applied.items()})


@pytest.mark.parametrize("members", [1, 3])
def test_every_measure_is_served_to_the_last_bit(rng, members):
    logits = 9 * rng.normal(size=(members, 30, 4))
    logits[:, :5, 0] = -np.inf
    data = {"logits": logits, "axes": "mnk"}
    policy = uq_cli.calibrate(data, accept_id=0.9)
    scores = uq_cli.score(data, measure="all", fuse=False, device="cpu")
    for name in scores.keys() - {"index", "prediction"}:
        other = replace(policy, ood=replace(policy.ood, measure=name))
        assert_array_equal(other.decide(logits.squeeze()).score, scores[name])


def test_decisions_follow_the_numbers_in_the_policy(draw):
    policy = uq_cli.calibrate(draw(900, 3), max_risk=0.1, temperature=2)
    logits = draw(3, 3)["logits"] * [[0.1], [1], [9]]  # As many rows as classes.
    scores = entropy(softmax(logits / 2, axis=1), axis=1)
    for given in (logits, logits.tolist(), torch.tensor(logits, requires_grad=True)):
        decision = policy.decide(given)
        assert decision.score == pytest.approx(scores)
        assert_array_equal(decision.prediction, logits.argmax(1))
        assert_array_equal(decision.reason, np.where(scores <= policy.risk.threshold, "", "risk"))
    assert set(decision.accept) == {True, False}
    assert policy.decide([90, 0, 0]).accept is True
    assert policy.decide(np.empty((0, 3))).accept.shape == (0,)


@pytest.mark.parametrize(
    ("kind", "row"),
    [
        ("logits", [np.nan, 9, 0, 0]),
        ("logits", [np.inf, 0, 0, 0]),
        ("logits", [-np.inf] * 4),
        ("ensemble", [np.nan, 9, 0, 0]),
        ("probs", [2, 0, 0, 0]),
        ("probs", [1.1, -0.1, 0, 0]),
        ("log_probs", [9, 0, 0, 0]),
        ("evidence", [99, -1, 0, 0]),
        ("evidence", [1e308] * 4),
        ("alpha", [99, 0, 1, 1]),
        ("mixture", [99, 0, 1, 1]),
    ],
)
def test_an_invalid_row_abstains_and_spoils_no_other(outputs_of, assert_same, kind, row):
    data, outputs = outputs_of(kind)
    policy = uq_cli.calibrate(data, **GOALS)
    before = policy.decide(outputs)
    values = outputs["alpha"] if kind == "mixture" else outputs
    (values[1] if kind == "ensemble" else values)[7] = row
    after = policy.decide(outputs)
    assert_same(after, uq_cli.apply(policy, data))
    assert (after.accept[7], after.reason[7], after.prediction[7]) == (False, "invalid", -2)
    assert np.isnan([after.score[7], after.confidence[7]]).all()
    assert after.set[7].all()
    for old, new in zip(before, after, strict=True):
        assert_array_equal(np.delete(old, 7, axis=0), np.delete(new, 7, axis=0))


@pytest.mark.parametrize(
    ("kind", "outputs", "more", "phrase"),
    [
        ("logits", np.zeros(5), {}, r"shape \(5,\), but this policy takes \(4,\) for one request"),
        ("logits", np.zeros((2, 3, 4)), {}, r"or \(N, 4\) for a batch"),
        ("ensemble", np.zeros(4), {}, r"takes \(3, 4\) for one request, or \(3, N, 4\)"),
        ("ensemble", np.zeros((9, 3, 4)), {}, r"shape \(9, 3, 4\)"),
        ("logits", "val.h5", {}, "must be an array of numbers"),
        ("logits", [[1, 2], [3]], {}, "must be an array of numbers"),
        ("logits", None, {}, "must be an array of numbers"),
        ("mixture", np.ones(4), {}, "'alpha' and 'q'"),
        ("logits", np.zeros(4), {"slice": "a"}, "has no slices"),
    ],
)
def test_a_call_that_does_not_suit_the_policy_is_an_error(outputs_of, kind, outputs, more, phrase):
    policy = uq_cli.calibrate(outputs_of(kind)[0], accept_id=0.9)
    with pytest.raises(UqError, match=phrase):
        policy.decide(outputs, **more)


def test_binary_models_tokens_and_saved_scores(rng, draw, assert_same):
    chance = rng.random(500)
    binary = {"probs": chance, "labels": (rng.random(500) < chance).astype(int), "axes": "n"}
    policy = uq_cli.calibrate(binary, accept_id=0.8, coverage=0.8, set_method="aps")
    assert_same(policy.decide(chance[:, None]), uq_cli.apply(policy, binary))
    one = policy.decide(0.999)
    assert (one.prediction, one.accept, one.set.tolist()) == (1, True, [False, True])
    assert (one.label, one.confidence) == (None, pytest.approx(0.999))

    tokens = draw(300, 5, 3) | {"axes": "ntk", "scores/far": rng.random((300, 5))}
    policy = uq_cli.calibrate(tokens, accept_id=0.8, measure="far", coverage=0.8)
    decision = policy.decide(tokens["logits"], scores={"far": tokens["scores/far"]})
    assert_same(decision, uq_cli.apply(policy, tokens))
    with pytest.raises(UqError, match=r"Give scores=\{'far': ...\}"):
        policy.decide(tokens["logits"])
    with pytest.raises(UqError, match="one value per row"):
        policy.decide(tokens["logits"], scores={"far": 0.5})


def test_the_label_is_never_a_class_for_an_invalid_row(draw):
    logits, names = draw(2, 300, 3)["logits"], ["cat", "dog", "bird"]
    policy = uq_cli.calibrate(logits, class_names=names, accept_id=0.9, temperature=2)
    p = softmax(logits / 2, axis=-1).mean(0)
    logits[1, 0, 0] = np.nan
    batch = policy.decide(logits)
    assert batch.label.tolist() == [None, *(names[k] for k in p.argmax(1)[1:])]
    assert batch.confidence[1:] == pytest.approx(p.max(1)[1:])
    assert [policy.decide(logits[:, n]).label for n in (0, 1)] == batch.label[:2].tolist()


def test_threads_and_processes_can_share_a_policy(draw):
    policy = uq_cli.calibrate(draw(900, 4), **GOALS, set_method="aps")
    logits = draw(400, 4)["logits"]
    with ThreadPoolExecutor(8) as pool:
        singles = list(pool.map(policy.decide, logits))
    batch = pickle.loads(pickle.dumps(policy)).decide(logits)
    for column, entries in zip(batch, zip(*singles, strict=True), strict=True):
        assert_array_equal(column, entries)


def test_the_example_in_the_manual_runs(capsys):
    uq_cli.calibrate(ROOT / "sample_data/cifar10.h5", max_risk=0.02, out="policy.json")
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/serving.md").read_text(), re.S)[1], {})
    assert capsys.readouterr().out == "ask a person: risk\n"


SERVER = """
import sys, threading

class OnlyWhatIsInstalled:
    def find_spec(self, name, path, target=None):
        if name.partition(".")[0] not in {*sys.stdlib_module_names, "uq_cli", *sys.argv[1:]}:
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, OnlyWhatIsInstalled())
import uq_cli

policy, opened = uq_cli.Policy.load("tests/stored/policy-1.json"), []
sys.addaudithook(lambda event, about: event == "open" and opened.append(about))
print(policy.decide([[15] + [0] * 9] * 4).accept, policy.decide([[0] * 10] * 4).reason)
print(opened, threading.active_count())
"""


def test_serving_needs_only_the_documented_packages_and_no_file_or_thread(checkout):
    page = (ROOT / "docs/serving.md").read_text("utf-8")
    packages = re.search(r"--no-deps .*\npip install (.*)", page)[1].split()
    assert packages == ["numpy", "msgspec"]
    printed = subprocess.check_output([sys.executable, "-c", SERVER, *packages], text=True)
    assert printed.splitlines() == ["True ood", "[] 1"]
