"""`uq inspect` says how a file is read, and which option would change that."""

import json
import re
import shutil
from pathlib import Path

import numpy as np

import uq_cli


def rows(uq, *arguments):
    lines = uq("inspect", *arguments).stdout.splitlines()
    return {title: rest for title, *rest in (re.split(r"  +", line.strip()) for line in lines)}


def test_each_choice_is_shown_with_its_option(uq):
    np.savez("a.npz", out=[[0.25, 0.75], [1, 0]], y_true=[1, -100], seconds=3)
    assert (
        rows(uq, "a.npz").items()
        >= {
            "file": ["a.npz (NPZ)"],
            "array": ["'out': float64 (2, 2)", "--key"],
            "kind": ["probs, since its rows sum to 1", "--kind"],
            "axes": ["nk, from its shape", "--axes"],
            "not used": ["seconds"],
            "labels": ["1 labelled, 1 unlabelled, from 'y_true'", "--labels"],
        }.items()
    )


def test_a_runs_folder_shows_its_diagnostics(uq):
    Path("run").mkdir()
    shutil.copy(Path(__file__).parents[1] / "stored/run-1/run.json", "run")
    assert rows(uq, "run")["diagnostics"][0].startswith("none")
    runs = [{"loss_gap": 1.0, "norm": None}, {"loss_gap": 2.0, "norm": 3.0}]
    record = {"uq_format": 1, "train_samples": 50_000, "runs": runs}
    Path("run/diagnostics.json").write_text(json.dumps(record))
    assert rows(uq, "run") == {
        "run": ["run"],
        "train_samples": ["50,000"],
        "loss_gap": ["1.5 ± 0.71"],
        "norm": ["not finite"],
    }
    printed = json.loads(uq("inspect", "run", "--format", "json").stdout)
    assert printed["diagnostics"] == uq_cli.diagnose("run")
