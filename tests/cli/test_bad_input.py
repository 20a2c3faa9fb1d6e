"""Each fault gives one line on stderr, exit code 2, and leaves the folder as it was."""

import shlex
from pathlib import Path

import numpy as np
import pytest

GOOD = np.random.default_rng(0).normal(size=(2, 9, 3))


def spoilt(value, base=GOOD):
    values = base.copy()
    values[0, 7, 0] = values[1, 4, 1] = value
    return values


@pytest.fixture
def refused(uq, save):
    save("good.h5", logits=GOOD, labels=np.arange(9) % 3)

    def run(command, *phrases):
        before = {path: path.read_bytes() for path in Path().iterdir()}
        result = uq(*shlex.split(command), "--quiet", code=2)
        assert result.stdout == ""
        assert result.stderr.startswith("error: ")
        assert result.stderr.count("\n") == 1
        for phrase in phrases:
            assert phrase in result.stderr
        assert {path: path.read_bytes() for path in Path().iterdir()} == before

    return run


FILES = {
    "holds a and b": {"a": GOOD, "b": GOOD},
    "logits and probs": {"logits": GOOD, "probs": GOOD},
    "NaN logits in row 4 (member 1)": {"logits": spoilt(np.nan)},
    "+inf logits in row 4": {"logits": spoilt(np.inf)},
    "every logit is -inf in row 1": {"logits": [[0, 1], [-np.inf, -np.inf], [np.nan, 0]]},
    "negative evidence (-2) in row 7 (group 0)": {"evidence": spoilt(-2, abs(GOOD))},
    "alpha of 0 in row 0": {"alpha": [[0, 1]]},
    "sums to over 1e308": {"alpha": [[1e308, 1e308]]},
    "sum to 0.9 in row 1": {"probs": [[0.5, 0.5], [0.5, 0.4]]},
    "sum to 2 in row 0": {"log_probs": [[0.0, 0.0]]},
    "no samples": {"logits": np.zeros((2, 0, 3))},
    "one class": {"evidence": np.zeros((9, 1))},
    "like labels": {"out": np.arange(9) % 2},
    "must be named": {"logits": np.zeros((2, 2, 9, 3))},
    "complex128": {"logits": GOOD + 1j},
    "label 3 in row 2": {"logits": GOOD, "labels": np.arange(9) % 3 + 1},
    "label -2 in row 0": {"logits": GOOD, "labels": np.full(9, -2)},
    "label 0.5 in row 1": {"logits": GOOD, "labels": np.arange(9) / 2},
    "'labels' has 8 rows but the outputs have 9": {"logits": GOOD, "labels": np.zeros(8)},
    "'ids' has 8 rows": {"logits": GOOD, "ids": np.arange(8)},
    "'scores/a' has 8 rows": {"logits": GOOD, "scores/a": np.arange(8)},
    "'class_names' has 2 names": {"logits": GOOD, "class_names": [b"a", b"b"]},
    "do not fit the shape": {"logits": GOOD, "axes": "nk"},
    "a Dirichlet has none": {"evidence": abs(GOOD), "axes": "mnk"},
    "the prior is 0": {"evidence": abs(GOOD), "prior": 0},
    "Upgrade uq": {"logits": GOOD, "uq_format": 2},
}


@pytest.mark.parametrize("name", ["bad.h5", "bad.npz"])
@pytest.mark.parametrize("phrase", FILES)
def test_bad_files(refused, save, name, phrase):
    save(name, **FILES[phrase])
    for command in (f"score {name}", f"score {name} -o out.h5", f"inspect {name}"):
        refused(command, name, phrase)


@pytest.mark.parametrize("name", ["bad.h5", "bad.npz"])
@pytest.mark.parametrize(
    ("kept", "phrase"), [(0, "empty"), (0.5, "truncated"), (0.99, "truncated")]
)
def test_truncated_files(refused, save, name, kept, phrase):
    whole = Path(save(name, logits=GOOD)).read_bytes()
    Path(name).write_bytes(whole[: int(kept * len(whole))])
    refused(f"score {name} -o out.csv", name, phrase)


def test_nothing_is_unpickled(refused, save):
    class Marker:
        def __reduce__(self):
            return Path.touch, (Path("unpickled"),)

    refused("score " + save("bad.npz", logits=np.array([Marker()])), "pickled")


@pytest.mark.parametrize(
    ("command", "phrase"),
    [
        ("score absent.h5", "absent.h5: no such file"),
        ("score .", "this is a folder"),
        ("score good --dir absent", "absent: no such folder"),
        ("score good --key x", "no array is named 'x'"),
        ("score good --labels good.h5:y", "no array is named 'y'"),
        ("score absent --rule brer", "Did you mean 'brier'?"),
        ("score absent --approx 4,1", "--approx 4,1 is not a pair"),
        ("score absent --temperature 0", "--temperature is 0"),
        ("score good --temperature -1", "--temperature is -1"),
        ("score good --temperature nan", "--temperature is nan"),
        ("score good --measure entrpy", "Did you mean 'entropy'?"),
        ("score good --measure zero_one_excess_13", "not strictly proper"),
        ("score good --rule zero-one --approx 3,1", "not strictly proper"),
        ("score good --measure vacuity", "good.h5: 'vacuity' needs evidence or alpha"),
        ("score good --prior 2", "--prior is for evidence"),
        ("score good --kind logit", "Did you mean 'logits'?"),
        ("score good --device tpu", "unknown device"),
        ("score good --device cuda:99", "torch finds"),
        ("score good --threads 0", "--threads is 0"),
        ("score good -o good.h5", "never replaces"),
        ("score good -o out.xlsx", "suffix"),
        ("score good -o absent/out.csv", "no folder absent"),
        ("score - -", "only once"),
        ("eval --id good --format yaml", "unknown format"),
        ("eval --id good --metric auc", "unknown metric"),
        ("eval --id good -o a.json -o b.pdf", "b.pdf"),
    ],
)
def test_bad_options(refused, command, phrase):
    refused(command, phrase)


@pytest.mark.parametrize(
    ("other", "phrase"),
    [
        ({"logits": GOOD[..., :2]}, "differ in classes"),
        ({"evidence": abs(GOOD[0])}, "differ in kind"),
        ({"logits": GOOD[0]}, "holds one model"),
        ({"logits": spoilt(np.nan)}, "NaN logits in row 4"),
    ],
)
def test_ood_sets_must_match(refused, save, other, phrase):
    refused(f"eval --id good --ood {save('ood.h5', **other)} -o out.json", "ood.h5", phrase)


@pytest.mark.parametrize(
    ("key", "value"),
    [("labels", np.ones(9)), ("ids", -np.arange(9)), ("set", "b"), ("class_names", [5, 6, 7])],
)
def test_members_must_match(refused, save, key, value):
    usual = {"labels": np.zeros(9), "ids": np.arange(9), "set": "a", "class_names": [0, 1, 2]}
    save("a.h5", logits=GOOD[0], **usual)
    save("b.h5", logits=GOOD[1], **usual | {key: value})
    refused("score a b", f"a.h5 and b.h5 differ in '{key}'")


def test_nothing_to_evaluate(refused, save):
    refused("eval --id " + save("a.h5", logits=GOOD), "a.h5", "no labels")


def test_a_late_fault_keeps_the_old_output(refused, save):
    logits = np.zeros((700_000, 4), np.float16)
    logits[-1, 0] = np.nan
    Path("out.npz").write_text("earlier scores")
    save("late.h5", logits=logits)
    for command in ("score late -o out.npz --measure msp", "score late"):
        refused(command, "row 699999")
