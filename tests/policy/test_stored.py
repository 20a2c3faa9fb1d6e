"""tests/stored/policy-2.json has every field of format 2. It was fitted on `outputs(0)`.

The two files of format 3 have every field that it adds. They were fitted on sample_data/credit/val.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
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


@pytest.mark.parametrize("name", ["policy-2.json", "policy-3.json", "policy-3-recall.json"])
def test_it_opens_whole(name):
    path = STORED.with_name(name)
    assert uq_cli.Policy.load(path).to_dict() == json.loads(path.read_text()) | {"format": 3}


def test_format_3_decides_by_its_costs_and_its_threshold(checkout):
    test = checkout / "sample_data/credit/test.parquet"
    p = pd.read_parquet(test)["probability"].to_numpy(np.float64)
    path = STORED.with_name("policy-3.json")
    limits = np.array([s["budget"] for s in json.loads(path.read_text())["slices"]["thresholds"]])
    decisions = uq_cli.apply(path, test)
    assert np.array_equal(decisions["prediction"], p > 1 / 16)
    accepted = np.minimum(15 * p, 1 - p) <= limits[decisions["prediction"]]
    assert np.array_equal(decisions["decision"] == "accept", accepted)
    recalled = uq_cli.apply(STORED.with_name("policy-3-recall.json"), test)
    assert np.array_equal(recalled["prediction"], p > 0.0360228)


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
