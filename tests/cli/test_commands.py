import json
from pathlib import Path

import h5py
import numpy as np
import pytest

import uq_cli
from uq_cli.cli.app import program

COMMANDS = [
    *(entry.name for entry in program().registered_commands),
    "train",
    "train edl",
    "train ensemble",
]


def test_score_writes_csv_to_a_pipe(uq, checkout):
    result = uq("score", "logits.h5", "--rule", "log", "--approx", "1,2")
    header, *rows = result.stdout.splitlines()
    assert header == "index,prediction,label,log_bayes_1,log_excess_12,log_total_12"
    assert len(rows) == 1000
    assert (
        result.stderr == "sample_data/logits.h5: logits, 4 members x 1,000 samples x 10 classes\n"
    )
    assert uq("score", "logits.h5", "--quiet").stderr == ""


def test_logits_h5_is_the_start_of_cifar10(checkout):
    with h5py.File("sample_data/logits.h5") as small, h5py.File("sample_data/cifar10.h5") as whole:
        assert np.array_equal(small["logits"], whole["logits"][:, :1000])
        assert np.array_equal(small["labels"], whole["labels"][:1000])


@pytest.mark.parametrize("name", ["a.h5", "a.npz"])
def test_standard_input(uq, save, name):
    saved = Path(save(name, logits=[[3, 3]])).read_bytes()
    result = uq("score", "-", "--measure", "msp", "--format", "jsonl", input=saved)
    assert json.loads(result.stdout) == {"index": 0, "prediction": 0, "msp": 0.5}


def test_the_overview_leads_with_the_most_uncertain(uq, save):
    names = np.array(["[red]", "dog"])
    save("a.npz", logits=[[9, 0], [0, 0], [0, 2]], ids=np.array(["x", "y", "z"]), class_names=names)
    lines = uq("score", "a", "--measure", "msp", "--format", "table").stdout.splitlines()
    assert lines[2].split() == ["msp", "0.0001234", "0.2064", "0.5"]
    assert [line.split() for line in lines[-3:-1]] == [
        ["1", "[red]", "y", "0.5"],
        ["2", "dog", "z", "0.1192"],
    ]


def test_warnings_survive_quiet(uq, save):
    save("a.h5", logits=[[[3, -1]], [[3, -1]]], axes="mnk")
    assert uq("score", "a", "-q").stderr.startswith("warning: a.h5: the members are identical")


def test_infinite_scores_are_only_a_note(uq, save):
    save("a.h5", logits=[[[0, -np.inf]], [[0, 0]]], axes="mnk")
    result = uq("score", "a", "--measure", "epkl", "--strict")
    assert "\na.h5: infinite scores in 1 row (epkl)" in result.stderr


def test_eval_writes_every_format(uq, checkout, tmp_path):
    formats = {"json": "json", "csv": "csv", "md": "md", "latex": "tex", "table": "txt"}
    uq("eval", "--id", "logits", *(f"--out={tmp_path}/r.{suffix}" for suffix in formats.values()))
    for form, suffix in formats.items():
        written = (tmp_path / f"r.{suffix}").read_text(encoding="utf-8")
        assert uq("eval", "--id", "logits", "--format", form).stdout == written
        assert "|members:4|" in written


def test_labels_from_another_file(uq, save):
    save("a.h5", logits=[[2, 0], [0, 2]], labels=[0, 1])
    save("y.npz", truth=[0, 0])
    report = uq("eval", "--id", "a", "--labels", "y.npz:truth", "--format", "json").stdout
    assert json.loads(report)["id"]["accuracy"] == 0.5


def test_inspect(uq, checkout):
    assert "evidence, 3 groups x 10,000 samples" in uq("inspect", "vi_edl/svhn").stdout
    found = json.loads(uq("inspect", "logits", "--format", "json").stdout)
    assert (found["members"], found["labelled"], found["set"]) == (4, 1000, "cifar10")


def test_measures(uq):
    listed, table = json.loads(uq("measures", "--format", "json").stdout), uq("measures").stdout
    assert len(listed) == 4 * 21 + 2 * 10 + 6 * 3 + 11 + 9
    assert all(name in table for m in listed for name in (m["name"], *m["aliases"]))


def test_samples_spare_the_users_files(uq):
    uq("samples", "d")
    uq("samples", "d")
    Path("d/svhn.h5").write_text("mine")
    assert "--overwrite" in uq("samples", "d", code=2).stderr
    assert Path("d/svhn.h5").read_text() == "mine"
    uq("samples", "d", "--overwrite")
    assert "97.30" in uq("eval", "--dir", "d", "--id", "cifar10", "--ood", "svhn").stdout


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_has_an_example(uq, command):
    assert f"   uq {command}" in uq(*command.split(), "--help").stdout.split("Example:")[1]


@pytest.mark.parametrize("words", [[], ["train"]])
def test_a_groups_switches_ask_for_no_value(uq, words):
    assert "<bool>" not in uq(*words, "--help").stdout


def test_version(uq):
    assert uq("--version").stdout == f"uq {uq_cli.__version__}\n"


@pytest.mark.parametrize(("flags", "written"), [((), "'-abc_1"), (("--raw-text",), "-abc_1")])
def test_an_id_like_a_formula_is_guarded_unless_raw_text_is_asked_for(uq, save, flags, written):
    save("a.npz", logits=[[1, -1]], ids=np.array(["-abc_1"]))
    uq("score", "a", "-o", "o.csv", *flags)
    for text in (uq("score", "a", *flags).stdout, Path("o.csv").read_text()):
        assert text.splitlines()[1].split(",")[2] == written


def test_top_refuses_a_score_that_one_network_cannot_have(uq, save):
    save("a.npz", logits=[[1, -1], [0, 0]])
    refused = uq("score", "a", "--top", 1, "--measure", "mutual_information", code=2)
    assert "needs two or more members" in refused.stderr
    assert uq("score", "a", "--top", 1, "--measure", "entropy").stdout.split()[1].startswith("1,")
