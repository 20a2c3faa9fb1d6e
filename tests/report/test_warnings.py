import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import uq_cli

SUFFIXES = ("json", "csv", "md", "tex", "txt", "xml", "html")
PHRASE = "groups give every interval"


@pytest.fixture(autouse=True)
def _model(rng, save):
    labels = np.arange(30) % 3
    logits = rng.normal(size=(2, 30, 3)) + 2 * np.eye(3)[labels]
    save("val.npz", logits=logits, labels=labels, axes="gnk")


def doubtful(*suffixes):
    files = [word for suffix in suffixes for word in ("-o", f"r.{suffix}")]
    return ["eval", "--id", "val", "--measure", "msp", "--bootstrap", "50", *files]


@pytest.mark.slow
def test_a_warning_is_in_every_format(uq):
    assert uq(*doubtful(*SUFFIXES)).stderr.count(PHRASE) == 1
    for suffix in SUFFIXES:
        assert Path(f"r.{suffix}").read_text("utf-8").count(PHRASE) == 1


def test_json_always_has_a_list_of_warnings(uq):
    [warning] = json.loads(uq(*doubtful(), "--format", "json").stdout)["warnings"]
    assert PHRASE in warning
    assert uq_cli.evaluate("val").to_dict()["warnings"] == []


def test_a_report_holds_no_absolute_path(tmp_path, save):
    for folder in "a/run", "b/run":
        (tmp_path / folder).mkdir(parents=True)
        save(f"{folder}/val.npz", **np.load("val.npz"))
    sets = [tmp_path / "a/run/val.npz", tmp_path / "b/run/val.npz"]
    with pytest.warns(uq_cli.UqWarning, match=PHRASE):
        report = uq_cli.evaluate("val", sets, dir=tmp_path, bootstrap=50, out="eval.json")
    with pytest.warns(uq_cli.UqWarning, match=PHRASE):
        comparison = uq_cli.compare(sets, bootstrap=50, out="compare.json")
    assert [run.name for run in comparison.runs] == ["a/run/val.npz", "b/run/val.npz"]
    for name, found in ("eval", report), ("compare", comparison):
        assert found.warnings[0].startswith("val.npz: --bootstrap")
        assert tmp_path.name not in Path(f"{name}.json").read_text()


def test_strict_fails_before_anything_is_written(uq):
    run = uq(*doubtful(*SUFFIXES), "--strict", code=2)
    assert (PHRASE in run.stderr, run.stdout, list(Path().glob("r.*"))) == (True, "", [])


@pytest.mark.slow
def test_a_terminal_shows_a_warning_once():
    pty, shown = pytest.importorskip("pty"), b""
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "uq_cli", *doubtful()]
    with subprocess.Popen(command, stdout=theirs, stderr=theirs), suppress(OSError):
        os.close(theirs)
        while piece := os.read(ours, 4096):
            shown += piece
    os.close(ours)
    assert (b"AUROC" in shown, shown.count(b"--bootstrap")) == (True, 1)
