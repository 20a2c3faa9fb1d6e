import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import uq_cli


def test_label_doubt(follow, plan, rng):
    follow(plan)
    logits, labels = rng.normal(size=(3, 20, 4)), rng.integers(4, size=20)
    logits[:, np.arange(20), labels] += 2
    logits[:, 0], labels[0], labels[1] = [0, 0, 100, 0], 2, -1
    expected = 1 - softmax(logits, axis=2).mean(0)[np.arange(20), labels]
    expected[:2] = 3 * np.exp(-100), np.nan
    found = uq_cli.score({"logits": logits, "labels": labels}, measure="label_doubt,msp")
    assert_allclose(found["label_doubt"], expected, rtol=1e-12)


def test_label_doubt_of_a_dirichlet_finds_the_wrong_label():
    file = {"alpha": np.array([[8.0, 2], [1, 4], [9, 1]]), "labels": np.array([0, 1, 1])}
    found = uq_cli.score(file, measure="label_doubt", top=1)
    assert [found[n].item() for n in ("index", "prediction", "label")] == [2, 0, 1]
    assert_allclose(found["label_doubt"], 0.9)
    assert "label_doubt" not in uq_cli.score(file, measure="all")
    with pytest.raises(uq_cli.UqError, match="no labels, which 'label_doubt' needs"):
        uq_cli.score({"alpha": file["alpha"]}, measure="label_doubt")


def test_pnorm_logit_has_the_known_aurc(checkout):
    with h5py.File("sample_data/cifar10.h5") as file:
        logits, labels = file["logits"][0], file["labels"][:]
    order = np.argsort(uq_cli.score(logits, measure="pnorm_logit")["pnorm_logit"])
    risks = np.cumsum((logits.argmax(1) != labels)[order]) / np.arange(1, len(order) + 1)
    assert risks.mean() == pytest.approx(0.004734, abs=5e-7)


def test_pnorm_logit_cannot_rank_two_classes(rng):
    with pytest.raises(uq_cli.UqError, match="the same for every sample with two classes"):
        uq_cli.score(rng.normal(size=(9, 2)), measure="pnorm_logit", top=3)
