"""What the figures show. They are caught before they are painted, which is the slow part."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx  # noqa: PT013
from scipy.special import softmax
from scipy.stats import entropy
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_auc_score, roc_curve

import uq_cli
from uq_cli.report.figures.curves import thinned


@pytest.fixture
def drawn(monkeypatch):
    """Calls a workflow, and gives each figure by the name of its file."""
    figures = []

    def keep(plot, formats):
        figures.append(plot.axes.figure)
        return dict.fromkeys(formats, b"%d" % (len(figures) - 1))

    def call(workflow, *arguments, **options):
        workflow(*arguments, plots="figures", out="page.html", **options)
        return {path.stem: figures[int(path.read_text())] for path in Path("figures").iterdir()}

    monkeypatch.setattr("uq_cli.report.figures.canvas.to_files", keep)
    return call


def texts(figure):
    return [text.get_text() for text in figure.axes[0].texts]


def test_an_ensembles_figures_show_its_scores(drawn, rng):
    labels = rng.integers(0, 3, 80)
    id = rng.normal(size=(3, 80, 3)) + 1.2 * np.eye(3)[labels]
    ood = rng.normal(size=(3, 50, 3))
    figures = drawn(uq_cli.evaluate, id, ood, labels=labels, measure="entropy,bald,log_bayes_1")
    members = softmax(np.concatenate([id, ood], axis=1), axis=-1)
    mean, is_ood = members.mean(0), np.arange(130) >= 80
    total, aleatoric = entropy(mean, axis=-1), entropy(members, axis=-1).mean(0)
    scores = {"entropy": total, "log_bayes_1": aleatoric, "bald": total - aleatoric}
    areas = {name: roc_auc_score(is_ood, column) for name, column in scores.items()}
    order, wrong = sorted(areas, key=areas.get, reverse=True), mean[:80].argmax(1) != labels

    roc = figures["roc-ood"].axes[0]
    legend = [text.get_text() for text in roc.get_legend().texts]
    assert legend == [f"{name} (AUROC {100 * areas[name]:.2f})" for name in order]
    for line, name in zip(roc.lines[1:], order, strict=True):
        expected = roc_curve(is_ood, scores[name], drop_intermediate=False)[:2]
        assert_allclose(line.get_xydata()[::-1].T, expected, atol=1e-12)

    risk = figures["risk-coverage"].axes[0]
    name = risk.get_legend().texts[0].get_text().split()[0]
    errors = np.cumsum(wrong[np.argsort(scores[name][:80])]) / np.arange(1, 81)
    assert_allclose(np.interp(np.arange(1, 81) / 80, *risk.lines[0].get_data()), errors)

    accuracy, confidence = calibration_curve(
        ~wrong, mean[:80].max(1), n_bins=15, strategy="uniform"
    )
    assert_allclose(figures["reliability"].axes[0].lines[1].get_data(), [confidence, accuracy])

    histograms, best = figures["scores-ood"].axes[0], scores[order[0]]
    for steps, side in zip(histograms.patches, (best[:80], best[80:]), strict=True):
        shares, edges, _ = steps.get_data()
        assert_allclose(shares * len(side), np.histogram(side.clip(edges[0], edges[-1]), edges)[0])
    assert histograms.lines[0].get_xdata()[0] == approx(np.sort(best[:80])[75])

    dots = np.asarray(figures["aleatoric-epistemic-ood"].axes[0].collections[0].get_offsets())
    assert np.median(dots[:, 0]) == approx(np.median(aleatoric))

    cells = [text for text in texts(figures["grid-ood"]) if "." in text]
    assert cells == [f"{100 * areas[name]:.1f}" for name in ("log_bayes_1", "entropy", "bald")]

    page = Path("page.html").read_text("utf-8").partition("most confident mistakes")[2]
    listed = [int(row.partition("<")[0]) for row in page.split('<th scope="row">')[1:]]
    assert listed == sorted(np.flatnonzero(wrong), key=lambda row: -mean[row].max())[:10]


def test_curves_and_legends_cover_every_group(drawn, rng):
    labels, leads = rng.integers(0, 3, 80), np.array([0.5, 1.5, 3])[:, None, None]
    id = rng.normal(size=(3, 80, 3)) + leads * np.eye(3)[labels]
    ood = rng.normal(size=(3, 50, 3))
    figures = drawn(uq_cli.evaluate, id, ood, labels=labels, axes="gnk", measure="msp")
    confidence = softmax(np.concatenate([id, ood], axis=1), axis=-1).max(axis=-1)
    area = np.mean([roc_auc_score(np.arange(130) >= 80, -each) for each in confidence])
    roc = figures["roc-ood"].axes[0]
    shown = roc.get_legend().texts[0].get_text().removeprefix("msp (AUROC ").removesuffix(")")
    assert float(shown) == approx(100 * area, abs=0.006)
    assert np.trapezoid(*roc.lines[1].get_data()[::-1]) == approx(area, abs=1e-3)
    right = id.argmax(axis=-1) == labels
    assert figures["risk-coverage"].axes[0].lines[0].get_ydata()[-1] == approx(1 - right.mean())
    pooled = calibration_curve(right.ravel(), confidence[:, :80].ravel(), n_bins=15)
    assert_allclose(figures["reliability"].axes[0].lines[1].get_data(), pooled[::-1])


def test_thinning_keeps_the_area_and_the_corners(rng):
    x = np.concatenate([np.sort(rng.random(50_000)) / 2, [0.5, 1]])
    y = np.concatenate([x[:-2] ** 0.5 / 2, [1, 1]])
    ours = thinned(x, y)
    assert len(ours[0]) < 610
    assert np.trapezoid(ours[1], ours[0]) == approx(np.trapezoid(y, x), abs=1e-5)


@pytest.mark.parametrize("reduce", [None, "mean"])
def test_a_chosen_sequence_shows_its_weakest_token(drawn, reduce):
    evidence = np.full((3, 4, 5), 20.0)
    evidence[2, 1], evidence[2, 3] = [0, 4, 0, 7, 2], 0
    id = {"evidence": evidence, "prior": 0.5, "class_names": list("abcde"), "axes": "ntk"}
    id["labels"] = np.tile([0, 0, 0, -100], (3, 1))
    figures = drawn(uq_cli.evaluate, id, measure="msp", sample=2, reduce=reduce)
    [simplex] = [name for name in figures if name.startswith("simplex")]
    assert simplex == "simplex-id-2-t-1"
    assert [text.split()[::3] for text in texts(figures[simplex])] == [
        ["d", "7.5"],
        ["b", "4.5"],
        ["e", "2.5"],
    ]


def test_samples_are_numbered_as_in_the_file_that_ood_where_parts(drawn):
    evidence, far = np.arange(1.0, 19).reshape(6, 3), np.array([1, 0, 1, 0, 0, 0])
    id = {"evidence": evidence, "far": far}
    options = {"ood_where": "far=1", "measure": "vacuity"}
    figures = drawn(uq_cli.evaluate, id, sample=["3", "far=1/2"], **options)
    for name, row in (("simplex-id-3", 3), ("simplex-far-1-2", 2)):
        assert texts(figures[name])[0].endswith(f"= {evidence[row, 2] + 1:g}")
    with pytest.raises(uq_cli.UqError, match="as in their file: 1, 3, 4, 5"):
        drawn(uq_cli.evaluate, id, sample=2, **options)


def test_runs_share_curves_and_samples(drawn, rng, save):
    labels, values = np.arange(30) % 3, rng.random((30, 3))
    save("soft/val.npz", logits=values - 0.5, labels=labels)
    save("edl/val.npz", alpha=1 + np.stack([values, values[::-1]]), labels=labels)
    save("mix/val.npz", alpha=1 + values, q=softmax(values, 1), tau=np.full(30, 5), labels=labels)
    figures = drawn(uq_cli.compare, ["soft", "edl", "mix"], "val", sample="val/7")
    assert len(figures["roc-mistakes"].axes[0].lines) == 1 + 3
    assert not {"aleatoric-epistemic-soft-val", "simplex-soft-val-7"} & set(figures)
    for run, alpha in ("edl", 1 + values[7]), ("mix", 1 + values[7] + 5 * softmax(values[7])):
        assert texts(figures[f"simplex-{run}-val-7"])[0].endswith(f"= {alpha.max():.3g}")
    right, flipped = (np.mean(v.argmax(1) == labels) for v in (values, values[::-1]))
    dots = figures["difference-val"].axes[0].lines[2::2]
    assert [dot.get_xdata()[0] for dot in dots] == approx([50 * (flipped - right), 0])


@pytest.mark.filterwarnings("ignore:.*scores in")
@pytest.mark.parametrize(
    ("own", "labels", "expected"),
    [
        ([5, 5, 5], [0, 0, 0], "reliability"),
        ([1, np.nan, 2], [-1, -1, -1], ""),
        ([-np.inf, np.inf, 1e308], [1, 1, 1], "reliability roc-ood scores-ood"),
    ],
)
def test_only_what_is_defined_is_drawn(drawn, own, labels, expected):
    outputs = {"logits": [[2, 0]] * 3, "scores/own": own}
    figures = drawn(uq_cli.evaluate, outputs, {"ood": outputs}, labels=labels, measure="own")
    assert sorted(figures) == expected.split()
    assert ("No measure can be ranked" in Path("page.html").read_text("utf-8")) == (
        len(figures) < 2
    )


def test_a_page_of_many_figures_stays_under_3_mb(monkeypatch, rng):
    monkeypatch.setattr("uq_cli.report.figures.canvas.to_files", lambda *_: {"svg": bytes(500_000)})
    id, *ood = rng.normal(size=(4, 5, 2))
    uq_cli.evaluate(id, ood, measure="msp", out="page.html")
    page = Path("page.html").read_bytes()
    assert 2_000_000 < len(page) < 3_000_000
    assert (page.count(b"<img"), page.count(b"Some figures are left out")) == (3, 1)


def test_no_name_can_leave_the_folder_or_take_anothers_file(drawn, rng):
    sets = {name: rng.normal(size=(5, 2)) for name in ("../a", "a", "A", "x" * 300)}
    figures = drawn(uq_cli.evaluate, rng.normal(size=(5, 2)), sets, measure="msp")
    assert {name for name in figures if name.startswith("roc")} == {
        *("roc-a", "roc-a-2", "roc-A-3", f"roc-{'x' * 24}")
    }


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ("--plots edl.npz", "edl.npz: this is not a folder"),
        ("--plots edl.npz/new", "edl.npz: this is not a folder"),
        ("--plots new --plot-format jpg", "unknown plot format 'jpg'"),
        ("--plot-format svg", "Add --plots DIR"),
        ("--sample 1", "Add -o report.html"),
        ("--plots new --sample 4", "edl has 4 samples"),
        ("--plots new --sample -1", "is not [SET/]INDEX"),
        ("--plots new --sample svhn/1", "unknown set 'svhn'"),
        ("--plots new --sample 1 --kind logits --key evidence", "draws a Dirichlet"),
        ("--plots new" + " --sample 1" * 25, "up to 24"),
        ("--plots new -o nowhere/page.html", "no folder nowhere"),
    ],
)
def test_bad_usage(uq, save, line, phrase):
    save("edl.npz", evidence=np.ones((4, 3)), labels=[0, 1, 2, 0])
    message = uq("eval", "--id", "edl", *line.split(), code=2).stderr
    assert phrase in message
    assert (message.count("\n"), Path("new").exists()) == (1, False)
