"""tests/stored/policy-2.json has every field of format 2. It was fitted on `outputs(0)`."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import softmax

import uq_cli

STORED = Path(__file__).parents[1] / "stored/policy-2.json"


def outputs(seed, rows=3000):
    rng = np.random.RandomState(seed)  # Its stream never changes.
    labels = rng.randint(3, size=rows)
    features = rng.normal(2.5 * np.eye(3)[labels])
    site = np.array(["north", "south"])[rng.randint(2, size=rows)]
    return {"logits": 2.5 * features, "features": features, "labels": labels, "site": site}


def test_it_opens_whole():
    assert uq_cli.Policy.load(STORED).to_dict() == json.loads(STORED.read_text())


def test_it_decides_by_its_thresholds_and_its_state():
    document, known, new = json.loads(STORED.read_text()), outputs(1), outputs(2, 500)
    assert (document["format"], len(document["warnings"])) == (2, 1)
    means = np.array([known["features"][known["labels"] == k].mean(0) for k in range(3)])
    covariance = np.cov((known["features"] - means[known["labels"]]).T, bias=True)
    distances = cdist(new["features"], means, "mahalanobis", VI=np.linalg.inv(covariance))
    decisions = uq_cli.apply(STORED, new)
    assert decisions["ood_score"] == pytest.approx(distances.min(1) ** 2, rel=1e-4)
    doubts = 1 - softmax(new["logits"], 1).max(1)
    for site in document["slices"]["thresholds"]:
        expected = (decisions["ood_score"] <= site["ood"]) & (doubts <= site["risk"])
        rows = new["site"] == site["value"]
        assert np.array_equal(decisions["decision"][rows] == "accept", expected[rows])
    assert 0.85 < decisions["set"][np.arange(500), new["labels"]].mean() < 0.97
