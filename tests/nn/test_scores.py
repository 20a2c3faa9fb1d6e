"""`measure` gives the scores of `uq_cli.score`, and their true gradients."""

import math

import pytest
import torch
from numpy.testing import assert_allclose
from torch.autograd import gradcheck
from torch.distributions import Categorical

import uq_cli
from uq_cli.measures.registry import MEASURES
from uq_cli.nn import measure
from uq_cli.spec import Header


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def available(header):
    return [name for name, each in MEASURES.items() if each.is_plain and not each.obstacle(header)]


# It counts votes, so it has no gradient. The others are smooth wherever no classes tie.
OF_LOGITS = [n for n in available(Header("logits", 2, 3, 3)) if n != "variation_ratio"]
OF_EVIDENCE = available(Header("evidence", 2, 3, prior=(1, 1, 1)))


@pytest.mark.parametrize("name", OF_LOGITS)
@pytest.mark.slow
def test_gradients_for_an_ensemble(name):
    assert gradcheck(lambda x: measure(x, name), normal(3, 2, 3).requires_grad_(), fast_mode=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", OF_EVIDENCE)
def test_gradients_for_evidence(name):
    evidence = (2 * normal(2, 3)).exp().requires_grad_()
    assert gradcheck(lambda x: measure(x, name, kind="evidence"), evidence, fast_mode=True)


@pytest.mark.parametrize("name", ["entropy", "epkl", "spherical_total_33", "brier_excess_11"])
@pytest.mark.parametrize("case", ["huge", "masked", "agreed", "zero probability"])
def test_gradients_stay_finite(name, case):
    logits = normal(3, 8, 4)
    masked = logits.index_fill(2, torch.tensor(1), -math.inf)
    values, kind = {
        "huge": (1000 * logits, "logits"),
        "masked": (masked, "logits"),
        "agreed": (logits[:1].repeat(3, 1, 1), "logits"),
        "zero probability": (masked.softmax(2), "probs"),
    }[case]
    measure(values.requires_grad_(), name, kind=kind).sum().backward()
    assert values.grad.isfinite().all()


def test_entropy_and_its_gradient_are_torchs():
    logits = normal(5, 4).float().requires_grad_()
    ours, theirs = (
        measure(logits, "entropy", temperature=2),
        Categorical(logits=logits / 2).entropy(),
    )
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), logits) for x in (ours, theirs)))


def test_members_come_first():
    probs = normal(3, 5, 4).softmax(2)
    expected = Categorical(probs.mean(0)).entropy() - Categorical(probs).entropy().mean(0)
    assert_allclose(measure(probs, "mutual_information", kind="probs"), expected)


def test_the_prior_counts():
    evidence = normal(5, 3).exp()
    vacuity = measure(evidence, "vacuity", kind="evidence", prior=[1, 2, 3])
    assert_allclose(vacuity, 6 / (6 + evidence.sum(1)))


@pytest.mark.parametrize(
    ("values", "name", "options", "phrase"),
    [
        (normal(2, 3).numpy(), "entropy", {}, "takes a tensor"),
        (normal(3), "entropy", {}, r"the shape is \(3,\)"),
        (normal(2, 3), "entropi", {}, "Did you mean 'entropy'"),
        (normal(2, 3), "vacuity", {}, "needs evidence"),
        (normal(2, 3), "numpy:std", {}, "Use uq_cli.score"),
        (normal(2, 3), "msp,entropy", {}, "one per call"),
        (normal(2, 3), "msp", {"temperature": 0}, "temperature"),
    ],
)
def test_bad_input(values, name, options, phrase):
    with pytest.raises(uq_cli.UqError, match=phrase):
        measure(values, name, **options)
