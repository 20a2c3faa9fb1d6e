"""The manual's examples run, and the layers hold."""

import ast
import re
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier

import uq_cli
from uq_cli.cli.app import COMMANDS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def commands(page):
    return [
        (int(line.endswith("# exits with 1")), *shlex.split(line, comments=True))
        for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
        if line
    ]


@pytest.fixture
def _sample_data():
    shutil.copytree(ROOT / "sample_data", "sample_data")


@pytest.mark.slow
@pytest.mark.usefixtures("_sample_data")
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "sh")], ids=lambda page: page.name)
def test_commands_in_the_manual_run(uq, page):
    for code, program, *arguments in commands(page):
        assert program == "uq"
        # Training at full length has tests of its own.
        assert uq(*arguments, *["--epochs", 2] * (arguments[0] == "train"), code=code).output


@pytest.mark.slow
@pytest.mark.usefixtures("_sample_data")
@pytest.mark.parametrize("name", ["walkthrough.md", "costs.md"])
def test_the_output_that_a_guide_shows_is_real(uq, name):
    page = ROOT / "docs" / name
    printed = [uq(*arguments, code=code).stdout for code, _, *arguments in commands(page)]
    words = " ".join(" ".join(printed).split())
    for line in "".join(blocks(page, "text")).splitlines():
        assert " ".join(line.split()) in words


def test_the_readme_shows_real_output_and_every_command(uq, checkout):
    command, shown = blocks(PAGES[0], "console")[0].split("\n", 1)
    assert uq(*command.split()[2:]).stdout.startswith(shown)
    used = {words[2] for words in commands(PAGES[0])}
    assert used == set(COMMANDS)


@pytest.mark.usefixtures("_sample_data")
def test_the_python_example_runs(capsys):
    exec(blocks(ROOT / "docs/usage.md", "python")[0], {})
    assert round(float(capsys.readouterr().out.splitlines()[1]), 4) == 0.973


@pytest.mark.filterwarnings("ignore:.*(scores in|accuracy is)")
def test_the_saving_recipes_give_files_that_uq_reads():
    x, y = load_iris(return_X_y=True)
    torch.manual_seed(0)
    inputs, models = torch.tensor(x, dtype=torch.float32), [torch.nn.Linear(4, 3) for _ in "ab"]
    loader = list(zip(inputs.split(64), torch.tensor(y).split(64), strict=True))
    forest = RandomForestClassifier(7, max_depth=2, random_state=0).fit(x, 10 * y)
    given = {"models": models, "loader": loader, "forest": forest, "X_test": x, "y_test": 10 * y}
    exec("".join(blocks(ROOT / "docs/files.md", "python")), given)
    summed = sum(model(inputs).softmax(1) for model in models)
    assert uq_cli.score("test.npz")["prediction"].tolist() == summed.argmax(1).tolist()
    assert uq_cli.evaluate("forest.npz").quality["accuracy"].value == forest.score(x, 10 * y)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_no_two_classes_share_a_name():
    files = list((ROOT / "uq_cli").rglob("*.py"))
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_bytes())))
    names = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, times in names.items() if times > 1] == []


def test_imports_go_one_way(checkout):
    lint = "import sys, importlinter.cli as c; sys.exit(c.lint_imports(no_cache=True))"
    result = subprocess.run([sys.executable, "-c", lint], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
