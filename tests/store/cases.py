"""A simulated model, its right report by SciPy and scikit-learn, and ways to ask uq for one."""

import csv
import re
import shlex
import warnings

import h5py
import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

import uq_cli
from uq_cli import UqError, UqWarning

ANIMALS = np.array(["cat", "dog", "bird"])  # Not in sorted order.


def model(rng, rows=300, classes=3, scale=3):
    """Logits, and labels drawn from their probabilities."""
    logits = scale * rng.normal(size=(rows, classes))
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(1)


def auroc(negatives, positives):
    truth = np.repeat([0, 1], [len(negatives), len(positives)])
    return roc_auc_score(truth, np.concatenate([negatives, positives]))


def msp(logits):
    return 1 - softmax(logits, -1).max(-1)


def ece(confidence, right):
    bins = np.clip(np.ceil(confidence * 15), 1, 15)
    return sum(abs((right - confidence)[bins == b].sum()) for b in set(bins)) / len(bins)


def right_for_answers(prediction, labels, confidence):
    wrong = prediction != labels
    return {"accuracy": 1 - wrong.mean(), "auroc": roc_auc_score(wrong, -confidence)}


def right_for(logits, labels):
    probs = softmax(logits, -1)
    nll = -np.log(probs[np.arange(len(labels)), labels]).mean()
    numbers = right_for_answers(probs.argmax(1), labels, probs.max(1))
    return numbers | {"nll": nll, "classes": probs.shape[1], "ignored": 0}


def evaluate(id, ood=None, **options):
    """The report's numbers. Any warning is an error."""
    report = uq_cli.evaluate(id, ood, **{"measure": "msp", "strict": True} | options)
    return numbers_of(report.to_dict())


def evaluate_or_refuse(id, **options):
    """The report's numbers under default options, whatever the warnings. None if it is refused."""
    with warnings.catch_warnings(action="ignore", category=UqWarning):
        try:
            return evaluate(id, strict=False, **options)
        except UqError:
            return None


def numbers_of(report):
    aurocs = {r["task"]: r["value"] for r in report["results"] if r["metric"] == "auroc"}
    return report["id"] | {"auroc": aurocs.get("misclassification"), "ood": aurocs.get("ood")}


class Notes(uq_cli.Monitor):
    """Collects the notes that uq gives, one per line of `text`."""

    text = ""

    def note(self, message):
        self.text += f"{message}\n"


def converted(source, **options):
    """The arrays that uq reads from `source`, by the keys that `convert` gives them.

    A column that `keep` names is under its own name.
    """
    arrays = {}

    def add(key, item):
        if isinstance(item, h5py.Dataset):
            values = item.asstr() if h5py.check_string_dtype(item.dtype) else item
            arrays[key.removeprefix("metadata/")] = values[()]

    with h5py.File(uq_cli.convert(source, "converted.h5", **options)) as file:
        file.visititems(add)
    return arrays


def assert_gives(right, found, tolerance=1e-9):
    found = {name: found[name] for name in right}
    assert found == pytest.approx(right, abs=tolerance), f"{found} for {right}"


def doubt(cause, id, ood=None, **options):
    """The message with which the input must be refused, without --strict."""
    with pytest.raises(UqError, match=cause) as caught:
        evaluate(id, ood, **{"strict": False} | options)
    return str(caught.value)


def advice(message):
    """The first options that a message says to give, as keywords."""
    found = re.search(r"[Gg]ive ((?:--[a-z-]+(?: '[^']*'| (?!--)[^\s;]+)? ?)+)", message)
    assert found, f"no advice in: {message}"
    options = {}
    for flag, *value in (shlex.split(part.rstrip(",. ")) for part in found[1].split("--")[1:]):
        value = value[0] if value else True
        options[flag.replace("-", "_")] = int(value) if flag == "first-label" else value
    return options


def table(name, columns):
    with open(name, "w", newline="") as file:
        rows = zip(*(np.asarray(values).tolist() for values in columns.values()), strict=True)
        csv.writer(file).writerows([list(columns), *rows])
    return name


def titled(titles, values):
    return dict(zip(titles, values.T, strict=True))
