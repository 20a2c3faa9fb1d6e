import csv
import io
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt

import uq_cli
from uq_cli.cli.app import program

NAMES = [
    "<script>",
    "=1+1",
    "a_b&c|d",
    "[red]x[/]",
    "*a* _b_ `c`",
    "50% #1 $x^2~{y}\\",
    "\x1b[2J\n",
]


@pytest.fixture
def report(rng):
    def outputs():
        return {"logits": rng.normal(0, 2, (2, 3, 30, 4)), "scores/-my|own": rng.random(30)}

    labels = rng.integers(0, 4, 30)
    return uq_cli.evaluate(
        outputs(), {name: outputs() for name in NAMES}, labels=labels, axes="gmnk"
    )


def test_json_and_csv_hold_the_same_results(report):
    results = json.loads(report.render("json"))["results"]
    rows = list(csv.DictReader(io.StringIO(report.render("csv"))))
    assert len(results) == 25 * (5 * len(NAMES) + 8)
    quality = ["accuracy", "nll", "brier", "ece", "macro_f1", "balanced_accuracy"]
    assert [row["metric"] for row in rows[len(results) :]] == [
        *quality,
        *["spearman"] * (len(NAMES) + 1),
    ]
    for result, row in zip(results, rows, strict=False):
        assert (float(row["value"]), float(row["std"])) == (result["value"], result["std"])
        assert row["set"] == ("'=1+1" if result["set"] == "=1+1" else result["set"])


@pytest.mark.parametrize("metric", [None, "all"])
def test_the_table_fits_80_columns_and_keeps_text(report, metric):
    *lines, signature = report.render("table", metric).splitlines()
    assert signature == str(report.signature)
    assert max(map(len, lines)) <= 80
    assert all(name in "\n".join(lines) for name in [*NAMES[:-1], r"\x1b[2J\n"])


def test_markdown_keeps_text(report):
    tokens = MarkdownIt().enable("table").parse(report.render("md"))
    titles = [tokens[i + 1].children for i, token in enumerate(tokens) if token.type == "th_open"]
    assert all(child.type == "text" for title in titles for child in title)
    texts = ["".join(child.content for child in title) for title in titles]
    assert texts[1:7] == [f"{name} AUROC ↑" for name in NAMES[:-1]]


def test_latex_keeps_text(report):
    latex = report.render("latex")
    assert r"a\_b\&c\textbar{}d" in latex
    assert r"50\% \#1 \$x\textasciicircum{}2\textasciitilde{}\{y\}\textbackslash{}" in latex
    parts = re.findall(r"\\midrule\n(.*?)\\bottomrule", latex, re.DOTALL)
    widths = [{line.count(" & ") for line in part.splitlines()} for part in parts]
    assert sum(width for [width] in widths) == len(NAMES) + 1


def test_the_table_is_ordered_folded_and_without_constants():
    id = {"logits": np.zeros((3, 2))} | {f"scores/{name}": [1, 2, 3] for name in "abc"}
    ood = {"logits": np.zeros((2, 2)), "scores/a": [0, 2.5], "scores/b": [4, 5], "scores/c": [4, 5]}
    table = uq_cli.evaluate(id, ood, measure="a,b,c,msp").render()
    rows = table.split("─\n")[1].split("\n\n")[0].splitlines()
    assert [row.split()[0] for row in rows] == ["b", "a"]
    assert rows[0].split() == ["b", "c", "100.00", "*", "0.00"]
    assert rows[1].split()[1].startswith("33.33±")
    assert "Best at detecting ood: b, AUROC 100.00" in table
    assert "Constant, so left out: msp" in table


@pytest.fixture
def comparison(rng, save):
    """With a run and a failed gate for each name."""
    labels = np.arange(30) % 3
    save("good/val.npz", logits=5 * np.eye(3)[labels] + rng.random((30, 3)), labels=labels)
    save("poor/val.npz", logits=rng.normal(size=(30, 3)), labels=labels)
    runs = {"- base": "good"} | dict.fromkeys(NAMES, "poor")
    return uq_cli.compare(runs, "val", fail_on_regression=True)


def test_runs_names_stay_text_in_every_format(comparison):
    shown = [*NAMES[:-1], r"\x1b[2J\n"]
    assert [run["name"] for run in json.loads(comparison.render("json"))["runs"]][1:] == NAMES
    runs = {row["run"] for row in csv.DictReader(io.StringIO(comparison.render("csv")))}
    assert runs == {"'- base", "'=1+1", *NAMES} - {"=1+1"}
    assert all(f"\n{name} " in comparison.render() for name in shown)

    failures = ElementTree.fromstring(comparison.render("junit")).iter("failure")
    assert [*dict.fromkeys(failure.text.partition("/val/")[0] for failure in failures)] == shown

    lines = [t for t in MarkdownIt().enable("table").parse(comparison.render("md")) if t.children]
    kinds = {child.type for line in lines for child in line.children}
    assert kinds == {"text", "strong_open", "strong_close", "code_inline"}
    texts = {"".join(child.content for child in line.children) for line in lines}
    assert {f"{name} (entropy)" for name in shown} <= texts

    rows = [line for line in comparison.render("latex").splitlines() if " & entropy & " in line]
    assert [row.split(" & ")[0] for row in rows[1:5]] == [
        r"\textless{}script\textgreater{}",
        "=1+1",
        r"a\_b\&c\textbar{}d",
        "{[}red]x{[}/]",
    ]
    assert "\x1b" not in "".join(map(comparison.render, ("table", "md", "latex", "junit")))


@pytest.mark.parametrize("gates", [[], ["accuracy>=0.9", "nll<=9"]])
def test_junit_always_has_times_and_a_test(gates):
    report = uq_cli.evaluate([[2, 0], [0, 1], [3, 0]], labels=[0, 0, 0], require=gates)
    root = ElementTree.fromstring(report.render("junit"))
    cases = list(root.iter("testcase"))
    assert len(cases) == int(root.get("tests")) == max(1, len(gates))
    assert {float(each.get("time")) for each in (root, root.find("testsuite"), *cases)} == {0}


def test_a_slices_name_cannot_steer_a_terminal(uq, save, monkeypatch, capsys):
    values = np.array(["\x1b[2J", "b"])[np.arange(6) % 2]
    save("val.npz", logits=np.arange(12).reshape(6, 2) % 5, labels=np.arange(6) // 3, place=values)
    line = ["eval", "--id", "val", "--by", "place", "--format", "csv", "-q"]
    assert b"place=\x1b[2J" in uq(*line).stdout_bytes  # A program gets the value as it is.
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    program()(line, standalone_mode=False)
    shown = capsys.readouterr().out
    assert ("\x1b" in shown, r"place=\x1b[2J" in shown) == (False, True)


def test_a_stored_reports_fields_are_all_still_given():
    """Scripts read these files, so a later release may add fields but not drop or change one."""
    id = {"logits": [[3, 0], [0, 2], [1, 0.5], [0, 0.25], [1.5, 0]], "labels": [0, 1, 1, 0, 0]}
    ood = {"logits": [[0.5, 0.25], [0, 1.75], [0, 0]]}
    id["scores/own"] = [1, 2, 3, 4, 2]
    report = uq_cli.evaluate(
        id, {"far": ood}, measure="msp,own", require=["far/msp/auroc>=0.9", "accuracy>=0.5"]
    )

    def check(stored, now):
        if isinstance(stored, dict):
            free = {"signature", "message", "reason"}  # Those are prose.
            if stored.get("task") == "misclassification":  # That file's intervals were too narrow.
                free |= {"low", "high"}
            for name in stored.keys() - free:
                check(stored[name], now[name])
            assert stored.keys() <= now.keys()
        elif isinstance(stored, list):
            for pair in zip(stored, now, strict=True):
                check(*pair)
        else:
            assert now == (pytest.approx(stored, 1e-12) if isinstance(stored, float) else stored)

    stored = Path(__file__).parents[1] / "stored/report-1.json"
    check(json.loads(stored.read_text("utf-8")), json.loads(report.render("json")))
