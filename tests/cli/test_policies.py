"""`uq calibrate` and `uq apply`."""

import csv
import json
import math
import re
import shlex
import subprocess
import sys
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

import uq_cli

ROOT = Path(__file__).parents[2]
STORED = (ROOT / "tests/stored/policy-1.json").read_text()
HOSTILE = ["<script>", "=1+1", "a_b&c|d", "[red]", "\x1b[2J"]


@pytest.fixture
def data(rng, save, uq):
    logits = 6 * rng.normal(size=(600, 5))
    data = {"logits": logits, "labels": (logits + rng.gumbel(size=logits.shape)).argmax(1)}
    save("val.h5", **data, class_names=[b"a", b"b", b"c", b"d", b"e"])
    uq("calibrate", "val.h5", "--max-risk", "10%", "-o", "policy.json")
    return data


@pytest.fixture
def refused(uq):
    def run(command, *phrases, code=2):
        before = {path: path.read_bytes() for path in Path().iterdir()}
        result = uq(*shlex.split(command), "--quiet", code=code)
        assert result.stdout == ""
        assert result.stderr.count("\n") == 1
        for phrase in phrases:
            assert phrase in result.stderr
        assert {path: path.read_bytes() for path in Path().iterdir()} == before

    return run


@pytest.mark.usefixtures("data")
def test_calibrate_says_what_is_promised_and_what_is_not(uq):
    shown = uq("calibrate", "val", "--max-risk", 0.1).stdout
    assert "With 95% confidence, at most 10% of accepted rows are wrong." in shown
    assert "Not promised\n- Anything on shifted or OOD data" in shown
    piped = uq("calibrate", "val", "--max-risk", 0.1, "-o", "-").stdout
    assert piped == Path("policy.json").read_text()
    assert (json.loads(piped)["format"], json.loads(piped)["risk"]["max_risk"]) == (3, 0.1)


def test_apply_streams_rows_and_reports_beside_them(uq, data):
    result = uq("apply", "policy.json", "val.h5")
    rows = list(csv.DictReader(result.stdout.splitlines()))
    assert list(rows[0]) == ["index", "prediction", "label", "score", "decision"]
    accepted = np.array([row["decision"] == "accept" for row in rows])
    wrong = (data["logits"].argmax(1) != data["labels"])[accepted]
    assert f"Accepted {accepted.mean():.2%}: {accepted.sum()} of 600" in result.stderr
    assert f"Risk {wrong.mean():.2%}: {wrong.sum()} wrong" in result.stderr
    assert "fitted on these rows" in result.stderr
    assert uq("apply", "policy.json", "val.h5", "-q").stderr == ""
    assert uq("apply", "-", "val.h5", input=Path("policy.json").read_text()).stdout == result.stdout
    assert (
        uq("apply", "policy.json", "-", input=Path("val.h5").read_bytes()).stdout == result.stdout
    )


@pytest.mark.usefixtures("data")
def test_outputs_on_stdin_can_be_read_for_every_pass(uq):
    goals = ["--fit-temperature", "--coverage", 0.9]
    piped = uq("calibrate", "-", *goals, input=Path("val.h5").read_bytes())
    assert piped.stdout == uq("calibrate", "val.h5", *goals).stdout


@pytest.mark.usefixtures("data")
@pytest.mark.slow
def test_neither_command_loads_torch_or_scikit_learn():
    script = (
        "import sys; from uq_cli.cli.app import program\n"
        "program()('calibrate val --max-risk 0.2 --fit-temperature -o p.json'.split(), "
        "standalone_mode=False)\n"
        "program()('apply p.json val'.split(), standalone_mode=False)\n"
        "sys.exit(bool({'torch', 'sklearn'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", f"import sys; sys.path.insert(0, {str(ROOT)!r})\n{script}"]
    assert b"decision" in subprocess.run(command, capture_output=True, check=True).stdout


def test_names_stay_text(uq, save, data, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    own = data["logits"].std(1)
    texts = {"class_names": HOSTILE, "ids": [f"={n}+1" for n in range(600)], "set": "[red]"}
    data["logits"][:5] = 9 * np.eye(5)
    save("[red]=1+1.npz", **data, **texts, **{"scores/[bold]<b>": own})
    goals = ["--accept-id", 0.9, "--coverage", 0.6, "--measure", "[bold]<b>"]
    result = uq("calibrate", "[red]=1+1.npz", *goals, "-o", "p.json")
    assert "unless scores/[bold]<b> <=" in result.stdout
    assert "[red]=1+1.npz: logits" in result.stderr
    assert json.loads(Path("p.json").read_text())["model"]["class_names"] == HOSTILE

    def applied(form):
        return uq("apply", "p.json", "[red]=1+1.npz", "--format", form).stdout

    table = applied("table")
    assert all(name in table for name in [*HOSTILE[:4], "\\x1b[2J", "=0+1"])
    assert "\x1b" not in table
    assert next(csv.DictReader(applied("csv").splitlines()))["id"] == "'=0+1"
    assert json.loads(applied("jsonl").splitlines()[0])["id"] == "=0+1"
    command = ["apply", "p.json", "[red]=1+1.npz", "--raw-text"]
    uq(*command, "-o", "command.csv")
    uq_cli.apply("p.json", "[red]=1+1.npz", out="function.csv", raw_text=True)
    files = [Path(name).read_text() for name in ("command.csv", "function.csv")]
    for text in (uq(*command).stdout, *files):
        assert next(csv.DictReader(text.splitlines()))["id"] == "=0+1"


def test_the_table_fits_80_columns_with_every_goal(uq):
    stored, ood = ROOT / "tests/stored/policy-1.json", ROOT / "sample_data/svhn.h5"
    for data, code in ((ood, 0), (ROOT / "sample_data/cifar10_noise.h5", 1)):
        lines = uq("apply", stored, data, "--format", "table", code=code).stdout.splitlines()
        rows = list(csv.DictReader(uq("apply", stored, data, code=code).stdout.splitlines()))
        assert max(map(len, lines)) <= 80
        assert {"prediction", "score", "decision", "set"} <= set(lines[0].split())
        for line, row in zip(lines[2:12], rows, strict=False):
            index, prediction, *_ = line.split()
            names, _, more = line[lines[0].index("set") :].partition(" +")
            assert (index, names.split(",")[0].strip()) == (row["index"], prediction)
            assert names.count(",") + 1 + int(more or 0) == int(row["set_size"])


def test_what_cannot_be_certified_exits_with_1_and_says_why(refused, save, data):
    save("poor.h5", logits=data["logits"], labels=(data["labels"] + (np.arange(600) % 3 == 0)) % 5)
    command = "calibrate poor.h5 --max-risk 0.1 -o new.json"
    refused(command, "not certified", "a better model", "No policy was written.", code=1)
    command = "calibrate val.h5 --max-risk 0.01 -o policy.json"
    refused(command, "too few rows", "policy.json is unchanged", code=1)


def test_the_number_of_rows_that_is_asked_for_is_enough(uq, refused, save, rng):
    logits = rng.uniform(1, 9, (94, 1)) * [1, 0]
    save("few.h5", logits=logits[:93], labels=np.zeros(93, int))
    refused(
        "calibrate few.h5 --max-risk 0.05", "93 labelled rows", "needs 94 or more", "90 to test"
    )
    uq("calibrate", save("all.h5", logits=logits, labels=np.zeros(94, int)), "--max-risk", 0.05)


BAD_OPTIONS = {
    "": "nothing to calibrate",
    "--max-risk 2": "--max-risk is '2'. Give a fraction",
    "--max-risk 0": "--max-risk is '0'",
    "--coverage nan": "--coverage is 'nan'",
    "--accept-id 100%": "--accept-id is '100%'",
    "--accept-id 0.9 --delta much": "--delta is 'much'",
    "--accept-id 0.999": "600 rows, but this --accept-id needs 999 or more",
    "--max-risk 1e-12": "needs 4,605,170,18",
    "--coverage 0.998 --accept-id 0.998": "998 (499 for --accept-id, 499 for --coverage)",
    "--max-risk 0.1 --labels none": "no labels, which --max-risk needs",
    "--fit-temperature --labels none": "no labels, which --fit-temperature needs",
    "--fit-temperature --temperature 2": "Leave one out",
    "--fit-temperature --delta 0.1": "--delta is for",
    "--max-risk 0.1 --temperature 0": "--temperature is 0",
    "--max-risk 0.1 --measure entropi": "Did you mean 'entropy'?",
    "--max-risk 0.1 --measure msp,entropy": "a threshold is for one",
    "--max-risk 0.1 --measure all": "a threshold is for one",
    "--max-risk 0.1 --ood-measure msp": "Add --accept-id",
    "--max-risk 0.1 --set-method aps": "Add --coverage",
    "--coverage 0.9 --set-method raps": "unknown set method 'raps'",
    "--coverage 0.9 --measure msp": "--measure is not used by these goals",
    "--max-risk 0.1 --measure mutual_information": "needs two or more members",
    "--accept-id 0.9 --ood-measure epkl": "needs two or more members",
    "--max-risk 0.1 --measure label_doubt": "uses the label",
    "--accept-id 0.9 --measure auto": "best finds mistakes, for --max-risk",
    "--fit-temperature --by class": "--by is for",
    "--max-risk 0.1 --by rows:100": "new rows will never fall into",
    "--max-risk 0.1 --by shop": "shop",
    "--max-risk 0.1 --reference val.h5 --measure kl_matching -o -": "give -o policy.json",
    "--max-risk 0.1 --group 1": "holds 1 group",
    "--max-risk 0.1 --seed -1": "--seed is -1",
    "--max-risk 0.1 -o val.h5": "Use one of .json",
}


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize("options", BAD_OPTIONS)
def test_bad_options_of_calibrate(refused, options):
    refused(f"calibrate val.h5 {options}", BAD_OPTIONS[options])


def test_outputs_that_cannot_be_calibrated(refused, save, data):
    save("ignored.h5", logits=data["logits"], labels=np.full(600, -1))
    refused("calibrate ignored.h5 --coverage 0.9", "no labels, which --coverage needs")
    save("runs.h5", evidence=abs(np.stack([data["logits"]] * 3)), labels=data["labels"])
    refused("calibrate runs.h5 --accept-id 0.9", "3 groups", "--group, from 0 to 2")


OTHER_OUTPUTS = {
    "4 classes, but the policy is for 5": {"logits": np.zeros((9, 4))},
    "probs, but the policy is for logits": {"probs": np.full((9, 5), 0.2)},
    "2 members, but the policy is for 1": {"logits": np.arange(90).reshape(2, 9, 5)},
    "sample axes nt, but the policy is for n": {"logits": np.zeros((9, 2, 5)), "axes": "ntk"},
    "'x'": {
        "logits": np.zeros((9, 5)),
        "class_names": [b"a", b"b", b"c", b"x", b"d"],
    },
    "Choose it with --group": {"logits": np.zeros((2, 9, 5)), "axes": "gnk"},
    "NaN logits in row 1": {"logits": np.vstack([np.zeros((1, 5)), np.full((8, 5), np.nan)])},
}


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize("phrase", OTHER_OUTPUTS)
def test_outputs_that_the_policy_is_not_for(refused, save, phrase):
    save("other.h5", **OTHER_OUTPUTS[phrase])
    refused("apply policy.json other.h5", "other.h5", phrase)
    refused("apply policy.json other.h5 -o out.csv", phrase)


def test_another_prior_or_a_missing_score_is_refused(uq, refused, save, data):
    evidence = abs(data["logits"])
    save("a.h5", evidence=evidence, **{"scores/far": evidence[:, 0]})
    uq("calibrate", "a.h5", "--accept-id", 0.9, "--measure", "far", "-o", "p.json")
    refused("apply p.json a.h5 --prior 0.5", "the prior 0.5, but the policy is for 1.0")
    refused(f"apply p.json {save('b.h5', evidence=evidence)}", "'scores/far', which this lacks")


def edited(place, value):
    """The stored policy with one field changed, or without it if `value` is `...`."""
    document, (*parents, name) = json.loads(STORED), place.split(".")
    record = reduce(dict.get, parents, document)
    record[name] = value
    if value is ...:
        del record[name]
    return json.dumps(document)


BAD_POLICIES = {
    "not JSON at line 1": "",
    "not JSON at line 2": STORED[:9],
    "not JSON.": "[" * 100_000,
    'lacks "type": "policy"': '{"format": 1, "results": []}',
    "format is 4, but this uq reads up to 3. Upgrade uq": edited("format", 4),
    "'risk.threshold' is Infinity": edited("risk.threshold", np.inf),
    "'risk.measure' uses the label": edited("risk.measure", "label_doubt"),
    "'risk.measure' needs evidence": edited("risk.measure", "vacuity"),
    "'state' must be given": edited("risk.measure", "knn"),
    "'model.classes' must be 0 exactly": edited("model.classes", 0),
    "'format' must be a whole number": edited("format", True),
    "'risk' is missing": edited("risk", ...),
    "'risk.treshold' is not a field": edited("risk.treshold", 1),
    "'risk.threshold' is NaN": edited("risk.threshold", np.nan),
    "'risk.threshold' is null": edited("risk.threshold", None),
    "'ood.threshold' is \"0.5\"": edited("ood.threshold", "0.5"),
    "'risk.max_risk' is 2 (expected `float` < 1.0)": edited("risk.max_risk", 2),
    "'risk.measure' is \"luck\"": edited("risk.measure", "luck"),
    "'risk.rows' is missing": edited("risk.rows", ...),
    "'notes' is not a field": edited("notes", {"a": 1}),
    "'model.kind' must be one of": edited("model.kind", "odds"),
    "'sets.method' must be lac or aps": edited("sets.method", "raps"),
    "'model.class_names' is [1]": edited("model.class_names", [1]),
    "'temperature' is \"inf\"": edited("temperature", "inf"),
    "'temperature' is 1000": edited("temperature", 10**400),
    "'sets.threshold' is 1000": edited("sets.threshold", 10**400),
    "'sets.rows' is true": edited("sets.rows", True),
    "'temperature' is -1": edited("temperature", -1),
    "'sets' is [] (expected `object | null`": edited("sets", []),
    "'sets.threshold_abstained' must be given": edited("sets.threshold_abstained", None),
    "does not name every class": edited("model.class_names", ["a"]),
    "'model.classes' is 10.5": edited("model.classes", 10.5),
    "'threshold' is given twice": STORED.replace('"threshold"', '"threshold": 1, "threshold"'),
}


@pytest.mark.parametrize("phrase", BAD_POLICIES)
def test_malformed_policies(refused, phrase):
    Path("bad.json").write_text(BAD_POLICIES[phrase])
    refused(
        f"apply bad.json {shlex.quote(str(ROOT / 'sample_data/logits.h5'))}", "bad.json", phrase
    )


@pytest.mark.usefixtures("data")
def test_bad_usage_of_apply(refused):
    refused("apply val.h5 policy.json", "val.h5: this is not a policy", "before the outputs")
    refused("apply lost.json val.h5", "lost.json: the policy cannot be read")
    refused("apply - -", "'-' is given twice")
    refused("apply policy.json val.h5 -o val.h5", "never replaces")
    refused("apply policy.json val.h5 -o out.csv --format jsonl", "suffix picks the format")


@pytest.mark.usefixtures("data")
def test_the_output_never_replaces_the_policy(refused):
    Path("policy.jsonl").write_bytes(Path("policy.json").read_bytes())
    refused("apply policy.jsonl val.h5 -o policy.jsonl", "never replaces")
    Path("link.csv").hardlink_to("policy.json")
    refused("apply policy.json val.h5 -o link.csv", "never replaces")


@pytest.mark.parametrize(
    ("measure", "words"),
    [
        ("msp", "top probability"),
        ("zero_one_bayes_2", "top probability"),
        ("margin", "gap between the top two probabilities"),
        ("max_logit", "top logit"),
    ],
)
def test_a_reversed_score_is_shown_as_the_familiar_quantity(uq, data, measure, words):
    second, top = np.sort(softmax(data["logits"], axis=1))[:, -2:].T
    quantity = {"margin": top - second, "max_logit": data["logits"].max(1)}.get(measure, top)
    shown = uq("calibrate", "val", "--accept-id", 0.9, "--measure", measure).stdout
    least = re.search(rf"unless {words} >= (\S+) \(score: {measure}", " ".join(shown.split()))[1]
    rank = math.ceil(0.9 * 601)
    assert float(least) == pytest.approx(np.sort(quantity)[-rank], rel=1e-5)


def test_apply_never_calls_the_share_accepted_coverage(uq):
    stored, data = ROOT / "tests/stored/policy-1.json", ROOT / "sample_data/cifar10_noise.h5"
    shown = uq("apply", stored, data, "--format", "table", code=1).output
    assert "Accepted" in shown
    assert "cover" not in shown.lower()


def test_a_score_that_is_0_by_definition_is_refused(refused, save, data):
    save("two.h5", logits=np.stack([data["logits"], -data["logits"]]))
    refused("calibrate two.h5 --accept-id 0.9 --measure log_excess_22", "is zero for every sample")
