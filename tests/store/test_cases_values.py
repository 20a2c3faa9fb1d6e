"""Files whose values or shapes once gave a wrong number, or a needless refusal."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, log_softmax, logsumexp, softmax

import uq_cli
from tests.store.cases import (
    ANIMALS,
    advice,
    assert_gives,
    auroc,
    doubt,
    ece,
    evaluate,
    model,
    msp,
    right_for,
    table,
    titled,
)
from uq_cli import UqError


@pytest.mark.parametrize("reduce", [None, "mean"])
@pytest.mark.parametrize(("mark", "options"), [(-100, {}), (255, {"ignore_label": 255})])
def test_an_ood_sets_labels_mark_its_padding(rng, mark, options, reduce):
    scores = []
    for name in ("id.npz", "ood.npz"):
        logits, labels = (a.reshape(40, 10, *a.shape[1:]) for a in model(rng, 400, 4))
        real = np.arange(10) < rng.integers(2, 8, (40, 1))
        logits[~real], labels[~real] = -100, mark
        np.savez(name, logits=logits, labels=labels, axes="ntk")
        scores.append(msp(logits).mean(1, where=real) if reduce else msp(logits)[real])
    found = evaluate("id.npz", "ood.npz", reduce=reduce, **options)
    assert found["ood"] == pytest.approx(auroc(*scores))


def test_an_ood_set_whose_labels_are_all_marks(rng):
    (logits, labels), far = model(rng, 400, 4), model(rng, 400, 4, scale=1)[0]
    np.savez("id.npz", logits=logits.reshape(40, 10, 4), labels=labels.reshape(40, 10), axes="ntk")
    np.savez("ood.npz", logits=far.reshape(40, 10, 4), labels=np.full((40, 10), -100), axes="ntk")
    assert evaluate("id.npz", "ood.npz")["ood"] == pytest.approx(auroc(msp(logits), msp(far)))


@pytest.mark.parametrize("name", ["cifar10", "svhn"])
@pytest.mark.parametrize("shuffled", [[3], [1, 2, 3]])
def test_members_in_different_row_orders(rng, request, name, shuffled):
    sets = {}
    for each in ("cifar10", "svhn"):
        with h5py.File(request.config.rootpath / "sample_data" / f"{each}.h5") as file:
            sets[each] = file["logits"][:, :500]
    for member in shuffled:
        sets[name][member] = rng.permutation(sets[name][member])
    for each, logits in sets.items():
        np.savez(each, logits=logits)
    doubt(f"{name}.*row order", "cifar10.npz", "svhn.npz")


def test_a_glob_that_matches_two_ood_sets(rng):
    id, a, b = (model(rng, scale=scale)[0] for scale in (3, 2, 1))
    for name, logits in (("id", id), ("near_a", a), ("near_b", b)):
        np.savez(name, logits=logits)
    with pytest.raises(UqError, match="repeat --ood"):
        uq_cli.evaluate("id.npz", "near_*.npz")
    report = uq_cli.evaluate("id.npz", ["near_a.npz", "near_b.npz"], measure="msp")
    assert report.value("msp", "auroc", "near_b") == pytest.approx(auroc(msp(id), msp(b)))


def test_matlab_reverses_the_axes(rng):
    logits = model(rng, 200, 5)[0]
    with h5py.File("a.mat", "w", userblock_size=512) as file:
        file["logits"] = logits.T
        file["logits"].attrs["MATLAB_class"] = np.bytes_("double")
    assert_allclose(uq_cli.score("a.mat", measure="msp", strict=True)["msp"], msp(logits), 1e-9)


@pytest.mark.parametrize("form", ["probs", "bare", "csv"])
def test_rounded_probabilities(rng, form):
    logits, labels = model(rng, classes=150)
    saved = softmax(logits, 1).round(3)
    assert abs(saved.sum(1) - 1).max() > 0.011
    file = "a.npz"
    if form == "csv":
        file = table("a.csv", titled([f"p{k}" for k in range(150)], saved) | {"label": labels})
    else:
        np.savez(file, labels=labels, **{"probs" if form == "probs" else "out": saved.astype("f4")})
    right = saved.argmax(1) == labels
    expected = {"accuracy": right.mean(), "ece": ece(saved.max(1) / saved.sum(1), right)}
    assert_gives(expected, evaluate(file), 0.01)  # Some rounded values lie on the edge of a bin.


@pytest.mark.parametrize("key", ["probs", "out"])
def test_missing_classes_are_not_called_logits(rng, key):
    logits, labels = model(rng, classes=10, scale=1)
    np.savez("a.npz", labels=labels % 5, **{key: softmax(logits, 1)[:, :5]})
    assert "--kind logits" not in doubt("sum", "a.npz")


@pytest.mark.parametrize("key", ["logits", "probs", "out"])
def test_sigmoids(rng, key):
    logits = 3 * rng.normal(size=(100, 4))
    labels = (rng.random(logits.shape) < expit(logits)).astype(int)
    np.savez("a.npz", **{key: expit(logits)})
    np.save("y.npy", labels)
    options = advice(doubt("--multilabel", "a.npz", "a.npz"))
    found = evaluate("a.npz", labels="y.npy", **options)
    assert found["accuracy"] == pytest.approx(np.mean((logits > 0) == labels))


@pytest.mark.parametrize("key", ["logits", "probs", "out"])
def test_percentages(rng, key):
    logits, labels = model(rng)
    np.savez("a.npz", labels=labels, **{key: 100 * softmax(logits, 1)})
    message = doubt("percentages, divide them by 100", "a.npz")
    assert "--kind logits" not in message
    np.savez("a.npz", labels=labels, **{key: softmax(logits, 1)})
    options = advice(message) if key == "logits" else {}
    assert_gives(right_for(logits, labels), evaluate("a.npz", **options))


@pytest.mark.parametrize(
    ("key", "saved"),
    [("logits", softmax), ("log_probs", softmax), ("probs", log_softmax), ("probs", None)],
)
def test_a_key_that_names_the_wrong_kind(rng, key, saved):
    logits, labels = model(rng)
    np.savez("a.npz", labels=labels, **{key: saved(logits, 1) if saved else logits})
    assert_gives(right_for(logits, labels), evaluate("a.npz", **advice(doubt("--kind", "a.npz"))))


@pytest.mark.parametrize("normalised", [0, 1])
def test_log_softmax_beside_raw_logits(rng, normalised):
    sets = [model(rng)[0], model(rng, scale=2)[0]]
    for n, name in enumerate(("id", "ood")):
        np.savez(name, logits=log_softmax(sets[n], 1) if n == normalised else sets[n])
    doubt("log-probabilities", "id.npz", "ood.npz", measure="energy")
    for logits, name in zip(sets, ("id", "ood"), strict=True):
        np.savez(name, logits=logits)
    right = auroc(*(-logsumexp(logits, 1) for logits in sets))
    assert evaluate("id.npz", "ood.npz", measure="energy")["ood"] == pytest.approx(right)


@pytest.mark.parametrize("top", [2, 5])
@pytest.mark.parametrize("options", [{}, {"kind": "logits"}])
def test_top_log_probabilities(rng, top, options):
    np.save("a.npy", -np.sort(-log_softmax(model(rng, classes=50)[0], 1))[:, :top])
    doubt("top", "a.npy", "a.npy", **options)


@pytest.mark.parametrize("rows", [300, 30_000])
def test_a_tail_that_was_never_written(rng, rows):
    logits, written = model(rng, rows, 100)[0], rows * 9 // 10
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("logits", logits.shape, "f4")[:written] = logits[:written]
    with pytest.raises(UqError, match=f"row {written:,}.* zeros"):
        uq_cli.score("a.h5")


@pytest.mark.parametrize("rows", [300, 30_000])
def test_ids_that_a_distributed_sampler_repeated(rng, rows):
    logits, labels = model(rng, rows)
    order = np.arange(rows + 2) % rows
    order = np.concatenate([order[0::2], order[1::2]])
    np.savez("a.npz", logits=logits[order], labels=labels[order], ids=order)
    assert_gives(right_for(logits, labels), evaluate("a.npz"))
    assert len(uq_cli.score("a.npz")["id"]) == rows + 2  # Each row that was given gets its scores.


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_questions_with_fewer_options(uq, rng, form):
    logits = model(rng, classes=4)[0]
    logits[::3, 3] = -np.inf
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    if form == "csv":
        cells = np.where(np.isinf(logits), "", logits.astype(str))
        table("a.csv", titled([f"logit_{k}" for k in range(4)], cells) | {"label": labels})
    else:
        pairs = zip(logits, labels.tolist(), strict=True)
        rows = ({"logits": z[z > -np.inf].tolist(), "label": y} for z, y in pairs)
        Path("a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert_gives(right_for(logits, labels), evaluate(f"a.{form}"))
    assert "mask" in uq("score", f"a.{form}").stderr


def test_one_column_of_decimal_commas():
    Path("a.csv").write_text("logit\n-1,2345\n0,5012\n-0,7500\n")
    scores = uq_cli.score("a.csv", measure="msp", strict=True)
    assert_array_equal(scores["prediction"], [0, 1, 0])
    assert_allclose(scores["msp"], expit([-1.2345, -0.5012, -0.75]))


def test_a_first_row_of_whole_numbers():
    Path("a.csv").write_text("1,2,7\n-0.5,1.5,0.25\n2.5,-1.5,0.75\n")
    doubt("first row.*add a header", "a.csv", "a.csv")
    Path("a.csv").write_text("a,b,c\n" + Path("a.csv").read_text())
    assert_array_equal(uq_cli.score("a.csv", strict=True)["prediction"], [2, 1, 0])


@pytest.mark.parametrize(
    ("title", "word", "summary"),
    [("id", "Total", np.sum), ("text", "Summe", np.sum), ("id", "Average", np.mean)],
)
def test_a_last_row_of_totals(rng, title, word, summary):
    logits = model(rng)[0].round(4)
    names = [*(f"s{n}" for n in range(len(logits))), word]
    values = np.vstack([logits, summary(logits, axis=0).round(4)])
    file = table("a.csv", {title: names} | titled([f"logit_{a}" for a in ANIMALS], values))
    doubt("last row", file, file)


@pytest.mark.parametrize("empty", [0, 1, 2])
def test_an_empty_shard(rng, empty):
    logits, labels = model(rng)
    parts = [slice(100), slice(100, None)]
    parts.insert(empty, slice(0))
    for n, part in enumerate(parts):
        np.savez(f"s{n}", logits=logits[part], labels=labels[part])
    assert_gives(right_for(logits, labels), evaluate("s*.npz", join="samples"))


def test_a_url_is_to_be_piped(uq, rng, address):
    assert "pipe" in uq("score", f"https://{address}/a.csv", code=2).stderr.lower()
    logits = model(rng)[0]
    text = Path(table("a.csv", titled(ANIMALS, logits))).read_text()
    lines = uq("score", "-", "--measure", "msp", "--format", "jsonl", input=text).stdout
    assert_allclose([json.loads(line)["msp"] for line in lines.splitlines()], msp(logits), 1e-9)
