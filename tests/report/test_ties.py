"""A forest's votes give equal scores, which must tie as they do in whole numbers."""

import numpy as np
import pytest
from scipy.stats import entropy
from sklearn.metrics import average_precision_score, roc_auc_score

import uq_cli


def exact_scores(votes):
    ordered = np.sort(votes, axis=1)
    margin = ordered[:, -2] - ordered[:, -1]
    return {"msp": -ordered[:, -1], "margin": margin, "entropy": entropy(ordered, axis=1).round(9)}


@pytest.mark.parametrize("fuse", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("trees", "classes"), [(10, 5), (100, 3), (7, 4)])
def test_equal_votes_tie(rng, trees, classes, fuse):
    truth, vague = (rng.dirichlet([a] * classes, 1000) for a in (0.5, 3))
    votes, far = rng.multinomial(trees, truth), rng.multinomial(trees, vague)
    labels = rng.multinomial(1, truth).argmax(1)
    id, ood = {"probs": votes / trees, "labels": labels}, {"far": {"probs": far / trees}}
    report = uq_cli.evaluate(id, ood, measure="msp,margin,entropy", fuse=fuse)
    wrong, is_far = votes.argmax(1) != labels, np.repeat([0, 1], 1000)
    for name, both in exact_scores(np.r_[votes, far]).items():
        assert report.value(name) == pytest.approx(roc_auc_score(wrong, both[:1000]), abs=1e-12)
        found = report.value(name, "aupr_out", "far")
        assert found == pytest.approx(average_precision_score(is_far, both), abs=1e-12)


@pytest.mark.parametrize("kind", ["logits", "evidence"])
def test_whole_numbers_in_another_order_tie(rng, kind):
    counts = rng.multinomial(7, rng.dirichlet([0.5] * 6, 600))
    labels = (np.log(counts + 0.2) + rng.gumbel(size=counts.shape)).argmax(1)
    values = counts - 2 if kind == "logits" else counts
    weights = np.exp(counts) if kind == "logits" else counts + 1
    expected = roc_auc_score(counts.argmax(1) != labels, entropy(weights, axis=1).round(9))
    report = uq_cli.evaluate({kind: values, "labels": labels}, measure="entropy")
    assert report.value("entropy") == pytest.approx(expected, abs=1e-12)
