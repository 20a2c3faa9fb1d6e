"""What every command has: `--config`, two helps, and a message for a missing package."""

import json
import re
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import typer.main

from uq_cli import UqError
from uq_cli.cli.app import program
from uq_cli.cli.command import COMMON
from uq_cli.cli.config import read_config
from uq_cli.engine import plan

PROGRAM = typer.main.get_command(program())
COMMANDS = {(name,): each for name, each in PROGRAM.commands.items() if name != "train"}
COMMANDS |= {("train", name): each for name, each in PROGRAM.commands["train"].commands.items()}


@pytest.fixture
def configured(uq, save):
    """Three of the four rows are right by `truth`, and one by `other`."""
    logits = [[2.0, 0], [0, 1], [3, 0], [0, 0.5]]
    save("a.npz", logits=logits, truth=[0, 1, 0, 0], other=[0, 0, 1, 0])

    def run(text, *arguments, code=0):
        Path("team.toml").write_text(text)
        return uq(*arguments, "--config", "team.toml", code=code)

    return run


def accuracy(result):
    return float(re.search(r"accuracy ([\d.]+)%", result.stdout)[1])


def test_the_command_line_beats_a_table_which_beats_the_top(configured):
    shared = 'id = "a"\nlabels = "truth"\n'
    own = shared + '[eval]\nlabels = "other"\n'
    result = configured(shared, "eval")
    assert accuracy(result) == 75
    assert "team.toml gives --id, --labels." in result.stderr
    assert accuracy(configured(own, "eval")) == 25
    assert accuracy(configured(own, "eval", "--labels", "truth")) == 75


def test_gates_from_the_file_decide_the_exit_code(configured):
    text = 'labels = "truth"\n[eval]\nrequire = ["accuracy>=0.5", "accuracy>=0.9"]'
    assert "accuracy>=0.9" in configured(text, "eval", "--id", "a", code=1).stderr
    configured(text, "eval", "--id", "a", "--require", "accuracy>=0.7")


def test_numbers_lists_and_switches_arrive_as_if_typed(configured):
    text = """temperature = 2
    class-names = ["cat", "dog"]
    max_risk = 0.1
    [score]
    measure = "entropy"
    names = true
    format = "jsonl"
    """
    row = json.loads(configured(text, "score", "a").stdout.splitlines()[0])
    p = 1 / (1 + np.exp([-1, 1]))
    assert (row["prediction"], row["entropy"]) == ("cat", pytest.approx(-p @ np.log(p)))


def test_a_shared_key_skips_the_commands_where_it_means_something_else():
    Path("t.toml").write_text(
        """margin = 0.02
        reference = "train"
        ood = {near = ["a", "b"], far = "c"}
        ood-where = {label = "oos"}
        [train]
        epochs = 3
        beta = 1
        [train.edl]
        epochs = 4
        [eval]
        ood = []
        """
    )
    read = {words[-1]: read_config("t.toml", PROGRAM, words) for words in COMMANDS}
    assert read["monitor"] == {"ood_where": "label=oos"}
    assert read["eval"] == read["monitor"] | {"reference": "train"}
    assert read["compare"] == read["eval"] | {"margin": 0.02, "ood": ["near=a,b", "far=c"]}
    assert (read["edl"], read["ensemble"]) == ({"epochs": 4, "beta": 1}, {"epochs": 3})


@pytest.mark.slow
def test_training_reads_its_table(configured):
    refused = configured("[train.edl]\nepochs = 0", "train", "edl", code=2)
    assert "--epochs is 0" in refused.stderr


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('lables = "x"', "unknown key 'lables'. Did you mean 'labels'?"),
        ("[evl]\nseed = 1", "Did you mean 'eval'?"),
        ("[monitor]\ntop = 1", "unknown [monitor] key 'top'"),
        ('[score]\nfiles = "a"', "unknown [score] key 'files'"),
        ("epochs = 1", "Put it under [train]"),
        ('out = "a.csv"', "'out' cannot be shared"),
        ("score = 1", "is a command"),
        ("first-label = 0\nfirst_label = 1", "two spellings"),
        ('strict = "false"', "Give true or false"),
        ("seed = 1.5", "Give a whole number"),
        ("temperature = true", "Give a number"),
        ("labels = false", "Give text"),
        ('class-names = ["a, b", "c"]', "parted by commas"),
        ('config = "team.toml"', "only for the command line"),
        ('scheduler = "somewhere"', "only for the command line"),
        ("labels = truth", "cannot be read as TOML"),
    ],
)
def test_a_wrong_file_is_refused(text, said):
    Path("t.toml").write_text(text)
    with pytest.raises(UqError, match=rf"^t\.toml: .*{re.escape(said)}"):
        read_config("t.toml", PROGRAM, ("score",))


def test_no_file_is_read_unasked(uq, configured):
    assert "team.toml: unknown key" in configured("gone = 1", "score", "a", code=2).stderr
    for name in ("uq.toml", ".uq.toml", "pyproject.toml"):
        Path(name).write_text("gone = 1\n[tool.uq]\ngone = 1")
    uq("score", "a")
    assert "No such file" in uq("score", "a", "--config", "none.toml", code=2).stderr


@pytest.mark.parametrize(
    ("text", "command"),
    [
        ('measure = "entropy,from_file:half"', "score a"),
        ('rule = ["from_file:half"]', "score a"),
        pytest.param('[train]\nmodel = "from_file:half"', "train edl", marks=pytest.mark.slow),
    ],
)
def test_a_plugin_is_named_on_the_command_line(configured, monkeypatch, text, command):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("from_file.py").write_text("def half(probs): return probs[0, :, 0] / 2")
    assert "on the command line" in configured(text, *command.split(), code=2).stderr
    assert "from_file" not in sys.modules


def test_a_plugin_in_the_file_runs_once_it_is_typed_too(configured, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("typed.py").write_text("def half(probs): return probs[0, :, 0] / 2")
    result = configured('measure = "typed:half"', "score", "a", "--measure", "typed:half")
    assert float(result.stdout.split()[1].split(",")[-1]) == pytest.approx(0.5 / (1 + np.exp(-2)))


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_help_is_short_and_help_all_is_whole(uq, words):
    def shown(text):
        return set(re.findall(r"^│ [* ]{0,3}(--[\w-]+)", text, re.M)) - {"--help"}

    options = {p.name: p for p in COMMANDS[words].params if p.param_type_name == "option"}
    short = uq(*words, "--help").stdout
    assert len(short.splitlines()) <= 66
    assert {options[name].opts[0] for name in COMMON[words[-1]].split()} < shown(short)
    whole = uq(*words, "--help-all", env={"COLUMNS": "120"}).stdout
    assert shown(whole) == {option.opts[0] for option in options.values() if not option.hidden}


def test_a_value_of_the_wrong_type_is_a_usage_error(uq):
    assert "--top" in uq("score", "a", "--top", "many", code=2).stderr


@pytest.fixture
def _no_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    for name in ("uq_cli.api.predict", "uq_cli.store.files.torch_file"):
        monkeypatch.delitem(sys.modules, name, raising=False)


@pytest.mark.usefixtures("_no_torch")
@pytest.mark.parametrize("command", ["predict run", "score a.pt", "score a.npz --device cuda"])
def test_a_missing_package_is_named(uq, save, command):
    save("a.npz", logits=[[2.0, -3]])
    with zipfile.ZipFile("a.pt", "w") as archive:
        archive.writestr("a/data.pkl", "")
    said = uq(*command.split(), code=2).stderr
    assert said.endswith("needs torch, which is not installed. Run: pip install torch\n")


@pytest.mark.usefixtures("_no_torch")
def test_auto_takes_the_cpu_beside_a_gpu_if_torch_is_missing(monkeypatch):
    monkeypatch.setattr(plan, "_has_driver", lambda: True)
    assert plan.choose_gpu("auto", cpu_seconds=1000) is None
