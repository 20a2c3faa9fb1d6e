"""OOD rows count as mistakes with their true weight, whichever rows have labels."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from scipy.stats import entropy

import uq_cli

WEB = {"ood_where": "origin=web"}


@pytest.fixture
def traffic(draw, rng):
    """A tenth of it is OOD, and sorted last within each of two days. `seen` rows have a label."""

    def traffic(rows, shares=(0.2, 0.2)):
        logits, truth = draw(rows, 4, scale=8).values()
        is_ood, day = np.arange(rows) % (rows // 2) >= 0.45 * rows, np.arange(rows) * 2 // rows
        logits[is_ood] /= 3
        seen = rng.random(rows) < np.take(shares, day)
        log = {"logits": logits, "labels": np.where(seen & ~is_ood, truth, -1), "day": day}
        wrong = is_ood | (logits.argmax(1) != truth)
        return log | {"origin": np.where(is_ood, "web", "app")}, wrong, seen

    return traffic


@pytest.fixture
def policy(traffic):
    return uq_cli.calibrate(traffic(8000, (1, 1))[0], max_risk=0.08, **WEB)


def accepted(policy, log):
    return entropy(softmax(log["logits"], axis=1), axis=1) <= policy.risk.threshold


def test_apply_takes_as_many_of_the_ood_rows_as_the_others_have_labels(traffic, policy):
    log, wrong, _ = traffic(20_000)
    found = uq_cli.apply(policy, log, **WEB)
    assert found.passed
    assert found.reached.risk == pytest.approx(wrong[accepted(policy, log)].mean(), abs=0.012)
    assert found.reached.error == pytest.approx(wrong.mean(), abs=0.018)
    found = uq_cli.apply(policy, log | {"labels": np.full(20_000, -1)}, **WEB)
    assert (found.passed, found.reached.risk) == (True, None)
    log["logits"][log["origin"] == "web"] *= 9
    with pytest.warns(uq_cli.UqWarning, match="shifted"):
        assert not uq_cli.apply(policy, log, **WEB).passed


@pytest.mark.parametrize("goals", [{}, {"by": "day"}])
def test_calibrate_does_so_in_each_slice(traffic, goals):
    log, _, _ = traffic(30_000, (0.1, 0.5))
    policy = uq_cli.calibrate(log, max_risk=0.08, **WEB, **goals)
    assert policy.calibration.ood_rows / policy.calibration.rows == pytest.approx(0.1, abs=0.01)
    new, wrong, _ = traffic(20_000)
    is_accepted = policy.decide(new["logits"], slice=new["day"] if goals else None).accept
    for day in (0, 1):
        assert 0.035 < wrong[is_accepted & (new["day"] == day)].mean() <= 0.08


def test_ood_ids_keep_their_share_where_ids_repeat(traffic):
    log, _, _ = traffic(20_000)
    ids = np.where(log["origin"] == "web", np.arange(20_000), np.arange(20_000) // 4 * 4)
    fitted = uq_cli.calibrate(log | {"ids": ids}, max_risk=0.2, **WEB).calibration
    assert fitted.ood_rows / fitted.rows == pytest.approx(2000 / (2000 + 4500), abs=0.04)


def test_monitor_does_so_in_each_window_and_in_its_reference(traffic, policy):
    (log, wrong, seen), (val, val_wrong, _) = traffic(20_000, (0.3, 0)), traffic(6000)
    known = np.flatnonzero(seen & (log["origin"] == "app"))
    pd.DataFrame({"id": known, "label": log.pop("labels")[known]}).to_csv("y.csv", index=False)
    log["ids"] = np.arange(20_000)
    report = uq_cli.monitor(log, val, policy=policy, by="day", labels="y.csv", **WEB)
    assert [window.verdict for window in report.windows] == ["steady", "steady"]
    assert (report.alarm.raised, report.value("labelled", "1")) == (False, 0)
    risk = wrong[accepted(policy, log) & (log["day"] == 0)].mean()
    assert report.value("risk", "0") == pytest.approx(risk, abs=0.015)
    usual = report.to_dict()["reference"]["accuracy"]
    assert usual == pytest.approx(1 - val_wrong.mean(), abs=0.03)


@pytest.mark.parametrize("form", ["label", "pending", "empty", "file of labels"])
def test_marks_that_came_with_the_labels_all_count(traffic, policy, form):
    log, wrong, seen = traffic(6000)
    is_ood, options = log["origin"] == "web", dict(WEB)
    if form == "label":
        log["labels"][seen & is_ood], options = 9, {"ood_where": "labels=9"}
    elif form == "file of labels":
        marks = np.where(log.pop("origin") == "web", "web", "")
        table = pd.DataFrame({"id": range(6000), "label": log.pop("labels"), "origin": marks})
        table[seen].to_csv("y.csv", index=False)
        log["ids"], options["labels"] = np.arange(6000), "y.csv"
    else:
        log["origin"] = np.where(seen, log["origin"], "" if form == "empty" else form)
    found = uq_cli.apply(policy, log, **options).reached
    assert found.risk == pytest.approx(wrong[accepted(policy, log) & seen].mean())


def test_a_column_that_is_empty_but_for_its_marks_could_be_either(traffic, policy):
    log, wrong, _ = traffic(4000)
    log["origin"][log["origin"] == "app"] = ""
    with pytest.raises(uq_cli.UqError, match="'origin' is empty both with a label and without"):
        uq_cli.apply(policy, log, **WEB)
    labels = log.pop("labels")  # Apart from the labels, it is known for every row.
    found = uq_cli.apply(policy, log, labels=labels, **WEB)
    assert found.reached.error == pytest.approx(wrong.mean(), abs=0.04)


def watch(draw, policy, is_ood, seen, form):
    """The alarm on a log whose other rows are accepted and right. Its promise is 8%."""
    labels, ids = np.arange(len(seen)) % 4, np.arange(len(seen))
    log = {"logits": 20 * np.eye(4)[labels] - 3, "origin": np.where(is_ood, "web", "app")}
    known, options = seen & ~is_ood, {}
    if form == "column":
        log["labels"] = np.where(known, labels, -1)
    else:
        pd.DataFrame({"id": ids, "label": labels})[known].to_csv("y.csv", index=False)
        log["ids"], options = ids, {"labels": "y.csv"}
    return uq_cli.monitor(log, draw(100, 4), policy=policy, **WEB, **options).alarm


@pytest.mark.parametrize("form", ["column", "file"])
@pytest.mark.parametrize("labelled", [20_000, 40_000])
def test_the_alarm_counts_an_ood_row_when_its_neighbours_get_labels(draw, policy, form, labelled):
    rows = np.arange(40_000)
    alarm = watch(draw, policy, rows % 14 == 1, rows < labelled, form)
    assert (alarm.raised, alarm.rows) == (False, labelled)
    surge = (rows >= labelled - 500) & (rows < labelled) & (rows % 2 == 1)
    assert watch(draw, policy, surge, rows < labelled, form).row > labelled - 500


@pytest.mark.slow
@pytest.mark.parametrize("burst", [1, 10])
@pytest.mark.parametrize("form", ["column", "file"])
def test_false_alarms_on_a_growing_log_with_ood_rows(rng, draw, policy, form, burst):
    def rings():
        is_ood, seen = (rng.random(6000 // burst) < 0.08).repeat(burst), rng.random(6000) < 0.9
        for rows in (2000, 4000, 6000):  # The newest 1,000 have no labels yet.
            known = seen[:rows] & (np.arange(rows) < rows - 1000)
            if watch(draw, policy, is_ood[:rows], known, form).raised:
                return True
        return False

    assert sum(rings() for _ in range(40)) <= 4
