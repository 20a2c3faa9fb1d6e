"""A temperature for Dirichlets, and --temperature-from."""

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

import uq_cli
from tests import oracle
from tests.conftest import ROOT


def tempered(alpha, temperature):
    return alpha.sum(-1, keepdims=True) * softmax(np.log(alpha) / temperature, axis=-1)


def best_temperature(logits, labels, smoothing):
    rows, others = np.arange(len(labels)), logits.copy()
    others[rows, labels] = -np.inf

    def loss(log_t):
        logs = log_softmax(logits / np.exp(log_t), axis=1)
        true, rival = logs[rows, labels], logs[rows, others.argmax(1)]
        return -np.mean((1 - smoothing) * true + smoothing * rival)

    return np.exp(minimize_scalar(loss, bounds=(-13, 4), options={"xatol": 1e-9}).x)


def drawn(rng, rows, scale=3.0, classes=4):
    """Logits whose right temperature is `scale`."""
    logits = 2 * rng.normal(size=(rows, classes))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    return {"logits": scale * logits, "labels": labels}


def test_measures_are_those_of_the_tempered_dirichlet(measure, rng):
    evidence = rng.gamma(1, 2, (5, 3))
    raw, found = (measure(evidence, "evidence", temperature) for temperature in (1, 0.4))
    for row, alpha in enumerate(tempered(evidence + 1, 0.4)):
        for name, value in oracle.dirichlet(alpha, prior=0).items():
            if name.startswith(("log_", "brier_")) or name in ("msp", "variance"):
                assert_allclose(found[name][row], value, 1e-9, 1e-14, err_msg=name)
    for name in ("vacuity", "dissonance"):
        assert_allclose(found[name], raw[name], 1e-14)


def test_a_low_temperature_leaves_every_score_defined(measure, rng):
    found = measure(rng.gamma(1, 50, (20, 4)), "evidence", 1e-4)
    for name in (name for name in found if not name.startswith("neg_log")):
        assert not np.isnan(found[name]).any(), name


def test_a_mixture_keeps_its_form(rng):
    alpha, q, tau = rng.gamma(2, 2, (4, 3)), rng.dirichlet([1] * 3, 4), rng.gamma(2, 2, 4)
    outputs = {"alpha": alpha, "q": q, "tau": tau}
    found = uq_cli.score(outputs, measure="all", temperature=0.5)
    mean = alpha + tau[:, None] * q
    factors = tempered(mean, 0.5) / mean
    for row, shares in enumerate(factors * q):
        exact = oracle.mixture((factors * alpha)[row], shares / sum(shares), tau[row] * sum(shares))
        for name in ("log_bayes_1", "log_excess_12", "brier_bayes_2", "brier_excess_12"):
            assert_allclose(found[name][row], exact[name], 1e-9, err_msg=name)
    logs, labels = np.log(mean), np.array([0, 1, 2, 0])
    labels[1:] = mean[1:].argmax(1)
    fitted = uq_cli.score(outputs, measure="msp", temperature_from=outputs | {"labels": labels})
    right = softmax(logs / best_temperature(logs, labels, 1 / 6), axis=1)
    assert_allclose(fitted["msp"], 1 - right.max(1), 1e-4)


def test_the_figures_of_vi_edl_on_cifar10():
    folder = ROOT / "sample_data/vi_edl"
    with h5py.File(folder / "cifar10.h5") as file:
        evidence, labels = file["evidence"][:], file["labels"][:]
    val, test = (
        {"evidence": evidence[:, rows], "labels": labels[rows]}
        for rows in (slice(5000), slice(5000, None))
    )
    ood = [folder / "svhn.h5", folder / "cifar100.h5"]
    measures = "log_bayes_1,mutual_information,vacuity"
    report = uq_cli.evaluate(test, ood, axes="gnk", measure=measures, temperature_from=val)
    fit = report.to_dict()["id"]["temperature"]
    assert_allclose(fit["values"], [0.05566, 0.05349, 0.05428], atol=5e-5)
    assert_allclose([fit["nll_before"], fit["nll_after"]], [2.0845, 0.4713], atol=2e-4)
    assert_allclose([fit["ece_before"], fit["ece_after"]], [0.755, 0.028], atol=6e-4)
    raw, fitted = (
        uq_cli.score(test, axes="gnk", measure="vacuity", temperature=t) for t in (1, 0.05)
    )
    for column in ("prediction", "vacuity"):
        assert_array_equal(fitted[column], raw[column])
    assert fit["nll_after"] == pytest.approx(report.quality["nll"].value)
    asked = [("log_bayes_1", "svhn"), ("mutual_information", "svhn")]
    asked += [("mutual_information", "cifar100"), ("vacuity", "svhn")]
    aurocs = [report.value(name, "auroc", set) for name, set in asked]
    assert_allclose(aurocs, [0.898, 0.900, 0.784, 0.891], atol=6e-4)
    policy = uq_cli.calibrate(val, axes="gnk", group=0, fit_temperature=True)
    assert policy.temperature == pytest.approx(0.05566, abs=5e-6)


def test_a_policy_keeps_a_dirichlets_temperature_below_a_hundredth(rng):
    data = drawn(rng, 400, scale=1e-4, classes=100)
    evidence = np.expm1(data["logits"] - data["logits"].min(1, keepdims=True))
    uq_cli.calibrate(
        {"evidence": evidence, "labels": data["labels"]}, fit_temperature=True, out="p.json"
    )
    policy = uq_cli.Policy.load("p.json")
    assert policy.temperature == pytest.approx(best_temperature(*data.values(), 0), rel=1e-5)
    expected = softmax(data["logits"] / policy.temperature, axis=1).max(1)
    assert_allclose(policy.decide(evidence).confidence, expected, 1e-8)


def test_each_group_gets_its_own_temperature(follow, plan, rng):
    follow(plan)
    val, logits = drawn(rng, 200), rng.normal(size=(2, 9, 4))
    scales = np.array([1, 0.1])[:, None, None]
    both = val | {"logits": scales * val["logits"]}
    found = uq_cli.score(logits, axes="gnk", measure="msp", temperature_from=both, device="cpu")
    each = scales * best_temperature(*val.values(), 1 / 202)
    assert_allclose(found["msp"], 1 - softmax(logits / each, axis=2).max(2).ravel(), 1e-4)


@pytest.mark.parametrize("mask", [-np.inf, -1e9])
def test_neither_a_set_without_mistakes_nor_a_mask_stops_the_fit(rng, mask):
    logits = rng.normal(size=(20, 3))
    logits[:, 0] += 6
    logits = np.array([np.roll(row, n) for n, row in enumerate(logits)])
    labels, masked = logits.argmax(1), np.column_stack([logits, np.full(20, mask)])
    found = uq_cli.score(
        masked, measure="msp", temperature_from={"logits": masked, "labels": labels}
    )
    right = softmax(logits / best_temperature(logits, labels, 1 / 22), axis=1)
    assert_allclose(found["msp"], 1 - right.max(1), 1e-4)


def test_compare_fits_each_run(uq, save, rng):
    val, test = drawn(rng, 300), drawn(rng, 200)
    for run, scale in (("a", 1), ("b", 0.125)):
        for name, data in (("val", val), ("test", test)):
            save(f"{run}/{name}.npz", logits=scale * data["logits"], labels=data["labels"])
    found = uq_cli.compare(["a", "b"], "test", temperature_from="val")
    temperature, rows = best_temperature(*val.values(), 1 / 302), np.arange(200)
    before, after = (
        -log_softmax(test["logits"] / t, axis=1)[rows, test["labels"]].mean()
        for t in (1, temperature)
    )
    assert_allclose([found.value(run, "nll") for run in "ab"], after, 1e-5)
    line = f"a: T = {temperature:.4g}, from a/val.npz, took NLL {before:.4f} to {after:.4f} and ECE"
    assert line in found.render("md")
    seeds = uq_cli.compare(["a", "[ab]"], "test", temperature_from="val").runs[1].signature
    assert_allclose(seeds.temperature, [temperature, temperature / 8], 1e-5)
    shared = uq("compare", "a", "b", "--id", "test", "--temperature-from", "../a/val", code=2)
    assert "would be the same for every run" in shared.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("test", "100% of its rows are also in"),
        ("half", "of its rows are also in"),
        ("train", "its rows trained the model"),
        ("bare", "no labels, which --temperature-from needs"),
        ("three", "differ in classes"),
        ("val --temperature 2", "Leave one out"),
    ],
)
def test_refusals(uq, save, rng, options, message):
    test, val = drawn(rng, 200), drawn(rng, 100)
    save("test.h5", **test), save("val.h5", **val), save("train.h5", **val, split="train")
    save("half.h5", **{key: values[::2] for key, values in test.items()})
    save("bare.h5", logits=val["logits"]), save("three.h5", **drawn(rng, 50, classes=3))
    refusal = uq("eval", "--id", "test", "--temperature-from", *options.split(), code=2)
    assert message in " ".join(refusal.stderr.split())
    found = uq_cli.evaluate("test", temperature_from="val", measure="msp").signature.temperature
    assert found == pytest.approx(best_temperature(*val.values(), 1 / 102), rel=1e-5)


def test_a_posterior_gets_the_temperature_of_its_members(rng):
    head = rng.normal(size=(5, 3))

    def rows(size):
        features = rng.normal(size=(size, 5))
        labels = (features @ head / 2 + rng.gumbel(size=(size, 3))).argmax(1)
        return {"logits": features @ head, "features": features, "labels": labels}

    val, posterior = rows(200), {"posterior": "laplace", "reference": rows(60)}
    fitted = uq_cli.evaluate(rows(100), temperature_from=val, **posterior).signature.temperature
    uq_cli.convert(val, out="members.h5", **posterior)
    with h5py.File("members.h5") as file:
        members, places = file["logits"][()], (np.arange(200), val["labels"])
    others = (members - members.max(axis=2, keepdims=True)).max(axis=0)
    others[places] = -np.inf

    def loss(temperature):
        logs = np.log(softmax(members / temperature, axis=2).mean(axis=0))
        return -np.mean(201 * logs[places] + logs[places[0], others.argmax(1)])

    assert fitted == pytest.approx(minimize_scalar(loss, bounds=(0.5, 5)).x, rel=1e-3)


def test_tokens_with_padding(rng):
    def tokens(data):
        labels = np.where(np.arange(240) % 6 < 4, data["labels"], -100)
        return {"logits": data["logits"].reshape(40, 6, 4), "labels": labels.reshape(40, 6)}

    val, kept = drawn(rng, 240), np.arange(240) % 6 < 4
    options = {"axes": "ntk", "measure": "msp", "reduce": "mean"}
    report = uq_cli.evaluate(tokens(drawn(rng, 240)), temperature_from=tokens(val), **options)
    expected = best_temperature(val["logits"][kept], val["labels"][kept], 1 / 162)
    assert report.signature.temperature == pytest.approx(expected, rel=1e-5)
    with pytest.raises(uq_cli.UqError, match="also in"):
        uq_cli.evaluate(tokens(val), temperature_from=tokens(val), **options)
