"""`-o` replaces an earlier result, and anything else only with --overwrite."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import uq_cli
from tests.store.cases import model
from uq_cli import UqError

OTHER_ROWS = ["jsonl", "npz", "h5", "parquet"]
REPORTS = ["csv", "json", "txt", "md", "tex", "xml"]


@pytest.fixture(autouse=True)
def _inputs(rng, save):
    for name in ("val.npz", "new.npz"):
        logits, labels = model(rng, 100)
        save(name, logits=logits, labels=labels, weight=rng.random(100))


def refused(workflow, *arguments, out, **options):
    """The file stays as it was, until `overwrite` is given."""
    before = Path(out).read_bytes()
    with pytest.raises(UqError, match=rf"{out}: it exists.*--overwrite"):
        workflow(*arguments, out=out, **options)
    assert Path(out).read_bytes() == before
    workflow(*arguments, out=out, overwrite=True, **options)
    assert Path(out).read_bytes() != before


@pytest.mark.parametrize(
    ("command", "out"),
    [
        ("score val.npz", "test.npz"),
        ("score val.npz", "labels.csv"),
        ("apply policy.json new.npz", "labels.csv"),
        ("eval --id val.npz", "labels.csv"),
        ("compare val.npz copy.npz", "labels.json"),
        ("monitor new.npz --reference val.npz", "labels.csv"),
        ("calibrate val.npz --coverage 0.9", "labels.json"),
        ("convert val.npz", "test.h5"),
    ],
)
@pytest.mark.slow
def test_every_command_keeps_a_users_file(uq, save, command, out):
    uq_cli.calibrate("val.npz", coverage=0.9, out="policy.json")
    Path("copy.npz").write_bytes(Path("val.npz").read_bytes())
    Path("labels.csv").write_text("id,label\n0,1\n")
    Path("labels.json").write_text('{"format": 1, "labels": [1]}')
    for name in ("test.npz", "test.h5"):
        save(name, logits=[[0.5, -1.0]])
    before = Path(out).read_bytes()
    assert "--overwrite" in uq(*command.split(), "-o", out, code=2).stderr
    assert Path(out).read_bytes() == before
    uq(*command.split(), "-o", out, "--overwrite")
    assert Path(out).read_bytes() != before
    uq(*command.split(), "-o", out)


@pytest.mark.parametrize(
    "suffix", ["csv", *(pytest.param(each, marks=pytest.mark.slow) for each in OTHER_ROWS)]
)
def test_earlier_rows_are_replaced(suffix):
    Path(out := f"rows.{suffix}").touch()
    policy = uq_cli.calibrate("val.npz", coverage=0.9, fit_temperature=True)
    contents = set()
    for write in (
        lambda: uq_cli.score("val.npz", out=out, measure="mls,margin"),
        lambda: uq_cli.apply(policy, "new.npz", out=out),
        lambda: uq_cli.score("val.npz", out=out, keep="weight"),
        lambda: uq_cli.score("new.npz", out=out, keep="weight"),
    ):
        write()
        contents.add(Path(out).read_bytes())
    assert len(contents) == 4


@pytest.mark.parametrize(
    "options", [{}, {"reduce": "mean"}, {"keep": "label,ids"}, {"measure": "scores/own"}]
)
def test_rows_with_every_leading_column_are_replaced(rng, save, options):
    logits, labels = model(rng, 200)
    grouped = np.stack([logits, 2 * logits]).reshape(2, 50, 4, 3)
    arrays = {"ids": np.arange(50), "label": np.arange(50), "scores/own": rng.random((50, 4))}
    save("t.npz", logits=grouped, labels=labels.reshape(50, 4), axes="gntk", **arrays)
    for _ in range(2):
        uq_cli.score("t.npz", out="rows.csv", labels="labels", **options)


@pytest.mark.slow
def test_earlier_reports_are_replaced():
    paths = [Path(f"report.{suffix}") for suffix in REPORTS]
    uq_cli.monitor("new.npz", "val.npz", out=paths)
    before = [path.read_bytes() for path in paths]
    for name in ("val.npz", "new.npz"):
        uq_cli.evaluate(name, out=paths, measure="msp")
    assert all(path.read_bytes() != old for path, old in zip(paths, before, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        "index,cat_logit,dog_logit\n0,1.5,0.5\n",
        "index,prediction,p0,p1,entropy\n0,1,0.25,0.75,0.56\n",
        "index,prediction,entropy,checked\n0,1,0.56,cat\n",  # Scores that were labelled by hand.
        "index,prediction,checked,entropy\n0,1,cat,0.56\n",
        "index,text,label,msp\n0,a cat,1,0.25\n",
        "label,index,entropy\n1,0,0.56\n",
        "index,y,entropy\n0,1,0.56\n",
        "index,prediction,entropy\n0,0.75,0.56\n",
        "index,prediction,label,confidence\n0,1,1,0.75\n",
        "cat\ndog\n",
        "1",
    ],
)
def test_a_table_that_resembles_scores_is_kept(text):
    Path("t.csv").write_text(text)
    refused(uq_cli.score, "val.npz", out="t.csv")


def test_a_result_of_another_sort_is_kept(save):
    uq_cli.calibrate("val.npz", coverage=0.9, out="policy.json")
    refused(uq_cli.evaluate, "val.npz", out="policy.json")
    uq_cli.convert("new.npz", "new.h5")
    refused(uq_cli.score, "val.npz", out="new.h5")
    trained = save("run.h5", logits=[[0.5, -1.0]], uq_format=1, uq="0.2.0", settings="{}")
    refused(uq_cli.convert, "val.npz", out=trained)
    pd.DataFrame({"index": [0], "entropy": [0.5]}).to_parquet("t.parquet")
    refused(uq_cli.score, "val.npz", out="t.parquet")


def test_a_paper_with_a_report_in_it_is_kept():
    Path("paper.tex").write_text(uq_cli.evaluate("val.npz").render("latex") + "\\end{document}\n")
    refused(uq_cli.evaluate, "val.npz", out="paper.tex")


def test_an_input_is_never_replaced():
    with pytest.raises(UqError, match="this is an input"):
        uq_cli.score("val.npz", out="val.npz", overwrite=True)
