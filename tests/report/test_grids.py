"""Text shows the familiar measures and the winners as rows, and each rule's risks as a grid."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import entropy
from sklearn.metrics import roc_auc_score

import uq_cli

FAMILIAR = {"entropy", "expected_entropy", "mutual_information", "epkl", "msp", "energy"}


@pytest.fixture
def sets(rng):
    return 3 * rng.normal(size=(1, 60, 4)) + rng.normal(size=(3, 60, 4)), rng.normal(
        size=(3, 40, 4)
    )


def rows(text):
    """The names in the first table."""
    body = text.rpartition("─\n")[2].partition("\n\n")[0]
    return {line.split()[0] for line in body.splitlines()}


def test_the_default_report_fits_one_screen(uq, checkout):
    lines = uq("eval", "--id", "cifar10", "--ood", "svhn").output.splitlines()  # With stderr.
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80
    winners = {line.split(": ")[1].split(",")[0] for line in lines if line.startswith("Best at")}
    assert rows("\n".join(lines)) == FAMILIAR | winners


def test_a_grid_has_the_truth_down_and_the_forecast_across(sets):
    members = softmax(np.concatenate(sets, axis=1), axis=-1)
    stand_ins = members, members.mean(axis=0)[None], softmax(np.log(members).mean(axis=0), -1)[None]

    def cell(scores):
        auroc = roc_auc_score(np.arange(100) >= 60, scores)
        return f"{100 * auroc:.1f}" if np.ptp(scores) > 1e-12 else "\N{EN DASH}"

    report = uq_cli.evaluate(*sets)
    text = [line.split() for line in report.render().splitlines()]
    markdown = report.render("md").replace("**", "")
    for index, p in enumerate(stand_ins, 1):
        bayes = entropy(p, axis=-1).mean(axis=0)
        excess = [entropy(p[:, None], q[None], axis=-1).mean(axis=(0, 1)) for q in stand_ins]
        row = [str(index), *map(cell, [bayes, *excess, *(bayes + each for each in excess)])]
        assert row in text
        assert f"| {' | '.join(row)} |" in markdown
    assert " = " not in report.render() + markdown


def test_what_was_asked_for_keeps_its_row(sets):
    id, ood = ({"logits": z, "scores/own": z[0, :, 0]} for z in sets)
    report = uq_cli.evaluate(
        id, ood, rule="log", measure="log_excess_23", require="log_excess_32/auroc>=0.1"
    )
    assert {"own", "log_excess_23", "log_excess_32"} <= rows(report.render())
    assert "log_excess_31" not in report.render()
    for whole in (report.render(metric="auroc"), report.render("json"), report.render("csv")):
        assert "log_excess_31" in whole
    assert r"log\_excess\_31" in report.render("latex")


def test_a_named_measure_that_shares_a_row_is_said_to(sets):
    text = uq_cli.evaluate(*sets, measure="log_total_11,log_total_21").render()
    assert "log_total_11 = log_total_21" in text
