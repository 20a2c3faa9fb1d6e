import numpy as np
import pytest

import uq_cli
from uq_cli.measures.registry import MEASURES
from uq_cli.spec import Header

LOGITS = np.arange(24.0).reshape(2, 4, 3) ** 1.1
PAIR = ["log_bayes_1", "log_excess_12", "log_total_12"]


def columns(source=LOGITS, **options):
    return list(uq_cli.score(source, **options))[2:]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, PAIR),
        ({"approx": (1, 2)}, PAIR),
        ({"approx": ["1,2", (1, 3)]}, [*PAIR, "log_excess_13", "log_total_13"]),
        ({"rule": "Zero-One"}, ["zero_one_bayes_1", "zero_one_excess_12", "zero_one_total_12"]),
        ({"measure": "BALD,mutual-information"}, ["BALD", "mutual-information"]),
        ({"measure": "msp", "rule": "log"}, [*PAIR, "msp"]),
        ({"kind": "evidence", "axes": "gnk"}, ["prediction", *PAIR, "vacuity"]),
    ],
)
def test_columns(options, expected):
    assert columns(**options) == expected


def test_all_leaves_out_what_does_not_exist():
    assert len(columns(approx="all")) == 21
    assert len(columns(rule="log,brier", approx="all")) == 42
    assert len(columns(rule="all", approx="all")) == 4 * 21 + 10
    assert not [name for name in columns(rule="all", approx="3,3") if "zero_one" in name]
    of_one_model = columns(np.full((4, 2), 0.5), kind="probs", measure="all")
    assert set(columns(measure="all")) - set(of_one_model) == {
        "energy_of_mean",
        "mean_energy",
        "max_logit",
        "pnorm_logit",
        "variation_ratio",
    }


@pytest.mark.parametrize(
    ("alias", "name"),
    {
        "entropy": "log_bayes_2",
        "expected_entropy": "log_bayes_1",
        "mutual_information": "log_excess_12",
        "bald": "log_excess_12",
        "epkl": "log_excess_11",
        "rmi": "log_excess_21",
        "variance": "brier_excess_12",
        "msp": "zero_one_bayes_2",
        "energy": "energy_of_mean",
        "mi": "log_excess_12",
        "mls": "max_logit",
    }.items(),
)
def test_aliases(alias, name):
    scores = uq_cli.score(LOGITS, measure=[alias, name])
    assert scores[alias].tolist() == scores[name].tolist()


def test_saved_scores_never_hide_a_column():
    saved = {f"scores/{name}": np.arange(4.0) for name in ("mine", "energy", "index")}
    file = {"logits": LOGITS} | saved
    assert columns(file) == [*PAIR, "mine", "scores/energy", "scores/index"]
    scores = uq_cli.score(file, measure="energy,scores/energy,mine,scores/mine")
    for name in ("scores/energy", "mine", "scores/mine"):
        assert scores[name].tolist() == [0, 1, 2, 3]
    assert (scores["energy"] < 0).all()


@pytest.mark.parametrize("name", ["entropy", "mi", "MLS", "pnorm_logit", "label_doubt"])
def test_uqs_names_mean_uqs_measures_and_a_note_says_so(uq, save, name):
    plain = {"logits": LOGITS, "labels": np.array([0, 1, -1, -1])}
    file = plain | {f"scores/{name}": np.arange(4.0)}
    assert columns(file)[-1] == f"scores/{name}"
    found = uq_cli.score(file, measure=[name, f"scores/{name}"])
    np.testing.assert_array_equal(found[name], uq_cli.score(plain, measure=name)[name])
    assert found[f"scores/{name}"].tolist() == [0, 1, 2, 3]
    assert f"The saved score is 'scores/{name}'" in uq("score", save("a.npz", **file)).stderr


def test_a_measure_that_cannot_be_computed_points_to_the_saved_score():
    with pytest.raises(uq_cli.UqError, match="The saved score is 'scores/knn'"):
        uq_cli.score({"logits": LOGITS, "scores/knn": np.arange(4.0)}, measure="knn")


@pytest.mark.parametrize(("kind", "members"), [("logits", 1), ("logits", 3), ("evidence", 1)])
def test_constant_measures_are_those_whose_scores_do_not_vary(rng, kind, members):
    values = 2 + rng.gamma(2, size=(members, 30, 4)).squeeze()
    header = Header(kind, 30, 4, members)
    scores = uq_cli.score(values, kind=kind, measure="all")
    constant = {name for name in MEASURES if name in scores and np.ptp(scores[name]) == 0}
    known = {name: m for name, m in MEASURES.items() if not name.startswith("cost_")}
    assert {name for name, m in known.items() if m.is_constant(header)} == constant


def test_all_is_in_the_order_of_the_list_of_measures():
    *found, saved = columns({"logits": LOGITS, "scores/mine": np.arange(4.0)}, measure="all")
    assert found == [each["name"] for each in uq_cli.list_measures() if each["name"] in found]
    assert (found[-1], saved) == ("pnorm_logit", "mine")


def test_answers_have_only_their_saved_scores():
    confidence = np.array([0.9, 0.6, 0.7])
    file = {"confidence": confidence, "scores/entropy": np.arange(3.0)}
    for asked in (None, "all"):
        scores = uq_cli.score(file, measure=asked)
        assert list(scores) == ["index", "msp", "entropy"]
    assert scores["msp"].tolist() == (1 - confidence).tolist()
    assert uq_cli.score(file, top=1)["index"].tolist() == [1]
    assert uq_cli.score(file, measure="Entropy")["Entropy"].tolist() == [0, 1, 2]
    for options in ({"measure": "energy"}, {"rule": "log"}, {"measure": "typo"}):
        with pytest.raises(uq_cli.UqError, match="Its scores are 'msp', 'entropy'"):
            uq_cli.score(file, **options)
