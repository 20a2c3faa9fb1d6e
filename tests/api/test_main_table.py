"""Named runs with their own scores, families of OOD sets, and shifted sets."""

import csv
import io
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from scipy import stats
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize

import uq_cli

LABELS = np.arange(60) % 3
FAMILIES = ["near=a,b", "far=c"]


@pytest.fixture
def run(rng, save):
    """Saves a model with three seeds, and gives its logits by set."""

    def make(folder, sets=("a", "b", "c"), **more):
        found = {name: rng.normal(size=(3, 40 + n, 3)) for n, name in enumerate(sets)}
        found["val"] = rng.normal(size=(3, 60, 3)) + 2 * np.eye(3)[LABELS]
        for name, logits in found.items():
            labels = {"labels": LABELS} if name == "val" else {}
            save(f"{folder}/{name}.npz", logits=logits, axes="gnk", **labels, **more)
        return found

    return make


def aurocs(logits, name, score=lambda z: -softmax(z, axis=-1).max(-1)):
    scores = score(np.concatenate([logits["val"], logits[name]], axis=1))
    return np.array([roc_auc_score(np.arange(len(each)) >= 60, each) for each in scores])


def test_each_row_has_its_name_and_score_and_a_family_is_averaged_within_each_seed(run):
    soft, _ = run("soft"), run("other")
    found = uq_cli.compare(["MSP=soft@msp", "Top=soft@max_logit", "other"], "val", FAMILIES)
    assert [each.name for each in found.runs] == ["MSP", "Top", "other"]
    seeds = (aurocs(soft, "a") + aurocs(soft, "b")) / 2
    near = found.result("MSP", "auroc", "near")
    assert (near.value, near.std, *near.values) == approx((seeds.mean(), seeds.std(ddof=1), *seeds))
    top = aurocs(soft, "c", lambda z: -z.max(-1))
    assert (
        found.value("Top", "auroc", "far") == found.value("Top", "auroc", "c") == approx(top.mean())
    )

    def of_near(rows):
        return next(r for r in rows if (r["set"], r["metric"]) == ("near", "auroc"))

    assert of_near(found.to_dict()["results"])["values"] == approx(seeds)
    in_csv = of_near(csv.DictReader(io.StringIO(found.render("csv"))))["values"]
    assert list(map(float, in_csv.split())) == approx(seeds)
    assert found.to_dict()["families"] == {"near": ["a", "b"], "far": ["c"]}
    best = max(
        (r for r in found.results if (r.set, r.metric) == ("near", "auroc")), key=lambda r: r.value
    )
    assert f"**{100 * best.value:.2f} ± {100 * best.std:.2f}**" in found.render("md")


def test_families_in_eval_and_in_its_gates(run):
    logits = run("m")
    report = uq_cli.evaluate("val", [*FAMILIES, "all=a,c"], dir="m", require="near/msp/auroc>=0.1")
    assert [data.name for data in report.ood] == ["a", "b", "c"]
    assert report.gates[0].value == approx(np.mean([aurocs(logits, name) for name in "ab"]))
    assert report.value("msp", set="all") == approx(
        np.mean([aurocs(logits, name) for name in "ac"])
    )


def test_an_existing_name_is_never_split(run):
    logits = run("lr=0.1@a,b", sets=["x=y,z", "p,q", "r"])
    run("lr", sets=["x=y,z", "p,q", "r"])
    runs = ["lr=0.1@a,b", "N=lr=0.1@a,b@msp", Path("lr")]
    found = uq_cli.compare(runs, "val", ["x=y,z", "near=p,q,r"])
    assert [each.name for each in found.runs] == ["lr=0.1@a,b", "N", "lr"]
    assert found.to_dict()["families"] == {"near": ["p,q", "r"]}
    assert found.value("N", "auroc", "x=y,z") == approx(aurocs(logits, "x=y,z").mean())


def test_files_stand_for_folders(run, save):
    old, new = run("old"), run("new")
    shutil.copy("new/val.npz", "old/second.npz")
    found = uq_cli.compare(["old/val.npz", "New=old/second.npz@msp"])
    assert found.value("New", "accuracy") == approx(np.mean(new["val"].argmax(-1) == LABELS))
    found = uq_cli.compare(["new", "Old=old/val.npz@msp"], "val", "a")
    assert found.value("Old", "auroc", "a") == approx(aurocs(old, "a").mean())
    for seed, logits in enumerate(new["val"]):
        save(f"seeds/{seed}.npz", logits=logits, labels=LABELS)
    found = uq_cli.compare(["new/val.npz", "S=seeds/*.npz"], join="groups")
    assert found.result("S", "accuracy").values == approx((new["val"].argmax(-1) == LABELS).mean(1))


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ("m n", "--id"),
        ("m X=nope@msp --id val", "nope: no such folder"),
        ("m n@mps --id val", "Did you mean 'msp'"),
        ("m n@all --id val", "give one score"),
        ("m n@msp --id val --measure msp,energy", "has one row"),
        ("m n@label_doubt --id val", "uses the label"),
        ("m n --id val --ood near=a,nope", "nope: no such file"),
        ("m n --id val --ood near=", "neither a file nor a family"),
        ("m n --id val --ood a=a,b", "'a' is taken"),
        ("m n --id val --ood near=../m/a", "the same for every run"),
        ("m/val.npz m/b.npz --ood a", "the same for both"),
    ],
)
def test_bad_usage(uq, run, line, phrase):
    run("m"), run("n")
    assert phrase in uq("compare", *line.split(), "-q", code=2).stderr


@pytest.fixture
def noisy(rng, save):
    """A model's logits by the strength of the noise."""
    found = {n: rng.normal(size=(60, 3)) + (3 - n) * np.eye(3)[LABELS] for n in range(4)}
    for n, logits in found.items():
        shift = {"shift": "noise", "strength": n} if n else {}
        save(f"m/digits_noise{n}.h5" if n else "m/digits.h5", logits=logits, labels=LABELS, **shift)
    return found


def test_a_shift_means_all_its_strengths_and_their_labels_give_accuracy(noisy):
    right = [np.mean(logits.argmax(1) == LABELS) for logits in noisy.values()]
    report = uq_cli.evaluate("digits", "noise", dir="m", require="digits_noise3/accuracy>=0.9")
    found = [(data["strength"], data["accuracy"]) for data in report.to_dict()["ood"]]
    assert found == list(zip((1, 2, 3), right[1:], strict=True))
    assert [(v.passed, v.value) for v in report.gates] == [(False, right[3])]
    assert "Under shift" in report.render()
    assert [data.name for data in uq_cli.evaluate("m/digits", "noise:2").ood] == ["digits_noise2"]
    comparison = uq_cli.compare(["m", "m@msp"], "digits", "noise")
    assert comparison.value("m@msp", "accuracy", "noise") == approx(np.mean(right[1:]))


@pytest.mark.slow
def test_figures_against_strength(noisy):
    uq_cli.evaluate("digits", "noise", dir="m", measure="msp", plots="plots", plot_format="svg")
    names = {path.stem for path in Path("plots").glob("strength-*")}
    assert names == {f"strength-noise-{metric}" for metric in ("accuracy", "ece", "auroc")}


def test_only_a_shifted_set_has_its_labels_read(noisy, save):
    for strength in 1, 2:
        save(f"m/digits_other{strength}.npz", logits=noisy[strength], labels=LABELS)
    assert not uq_cli.evaluate("m/digits", "other").shifted
    assert uq_cli.evaluate("m/digits", shifted="other").shifted
    other = {"logits": noisy[2], "labels": LABELS}
    assert not uq_cli.evaluate("m/digits", other).shifted
    accuracy = uq_cli.evaluate("m/digits", shifted=other).shifted[0]
    assert (accuracy.metric, accuracy.value) == ("accuracy", np.mean(noisy[2].argmax(1) == LABELS))


def test_the_rank_correlation_of_bayes_and_excess_risk(rng):
    logits = rng.normal(size=(50, 3)) + rng.normal(size=(4, 50, 3))
    p = softmax(logits, axis=-1)
    bayes = stats.entropy(p, axis=-1).mean(0)
    expected = stats.spearmanr(bayes, stats.entropy(p.mean(0), axis=-1) - bayes).statistic
    report = uq_cli.evaluate(logits, labels=p.mean(0).argmax(1) * (np.arange(50) % 2))
    assert [r["value"] for r in report.to_dict()["correlations"]] == approx([expected])
    note = f"Rank correlation of Bayes and Excess risk: {expected:.2f} on id"
    assert note in report.render("markdown")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles_and_fits_the_page(checkout, tmp_path):
    runs = [
        "MSP=sample_data@msp",
        "Ens=sample_data@mutual_information",
        "VI-EDL=sample_data/vi_edl",
    ]
    main = uq_cli.compare(runs, "cifar10", ["near=cifar100,svhn", "far=svhn"]).render("latex")
    assert re.search(r"\\begin\{tabular\}\{(\w+)\}", main)[1] == "llrrrr"
    others = [
        uq_cli.compare(runs, "cifar10", ["cifar100", "svhn"]).render("latex", "all"),
        uq_cli.evaluate("cifar10", "svhn", shifted="noise", by="class").render("latex"),
        uq_cli.evaluate("cifar10", "svhn", dir="sample_data/vi_edl").render("latex"),
    ]
    body = "\n".join([main, *others])
    source = (
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    (tmp_path / "paper.tex").write_text(source, "utf-8")
    command = ["pdflatex", "-halt-on-error", "paper.tex"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert r"Overfull \hbox" not in log


def test_many_runs_with_long_names_stay_one_table_with_a_few_findings(run):
    run("m")
    scores = ["msp", "entropy", "max_logit", "energy_of_mean", "spherical_total_12", "margin"]
    found = uq_cli.compare(
        [f"A method called {n}=m@{s}" for n, s in enumerate(scores)], "val", FAMILIES
    )
    latex = found.render("latex")
    assert re.findall(r"\\begin\{tabular\}\{(\w+)\}", latex) == ["lrrrr"]
    assert r"A method called 2: max\_logit" in latex
    findings = found.summary().findings
    assert len(findings) <= 4
    assert all(f"called {n}" in " ".join(findings).partition(":")[2] for n in range(1, 6))


def test_a_reference_is_opened_only_for_the_rows_that_need_it(rng, save):
    sets = {name: rng.normal(size=(60, 4)) for name in ("train", "val", "far")}
    sets["far"] += 1
    for name, features in sets.items():
        arrays = {"logits": rng.normal(size=(60, 3)) + 2 * np.eye(3)[LABELS], "labels": LABELS}
        save(f"m/{name}.npz", features=features, **arrays)
        if name != "train":
            save(f"plain/{name}.npz", **arrays)
    unit = {name: normalize(features) for name, features in sets.items()}
    distances = cdist(np.r_[unit["val"], unit["far"]], unit["train"]).min(axis=1)
    expected = roc_auc_score(np.arange(120) >= 60, distances)
    options = {"reference": "train", "neighbours": 1}
    found = uq_cli.compare(["plain", "kNN=m@knn"], "val", "far", **options)
    assert found.value("kNN", "auroc", "far") == approx(expected)
    assert uq_cli.evaluate("val", "far", dir="m", **options).value("knn", set="far") == approx(
        expected
    )
    with pytest.raises(uq_cli.UqError, match="--reference is not used"):
        uq_cli.compare(["plain", "m"], "val", "far", **options)


def test_a_glob_of_folders_is_one_runs_seeds(run, save):
    logits = run("m")
    for place, seed in enumerate((1, 2, 10)):
        for name, values in logits.items():
            labels = {"labels": LABELS} if name == "val" else {}
            save(f"seed{seed}/{name}.npz", logits=values[place], **labels)
    with pytest.raises(uq_cli.UqError, match="Name the ID set in it with --id"):
        uq_cli.compare(["m/val.npz", "seed*"])
    Path("seed1.log").touch()
    found = uq_cli.compare(["m", "MSP=seed*@msp"], "val", FAMILIES)
    assert found.result("MSP", "auroc", "c").values == approx(aurocs(logits, "c"))

    with pytest.raises(uq_cli.UqError, match=r"seed1: '\[ab\].npz' is several files"):
        uq_cli.compare(["seed*", "m"], "val", "[ab].npz")
    Path("seed2/c.npz").unlink()
    with pytest.raises(uq_cli.UqError, match="c: no such file in seed2"):
        uq_cli.compare(["m", "seed*"], "val", "c")
