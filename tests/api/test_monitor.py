import csv
import io
import json
from pathlib import Path
from xml.etree import ElementTree

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import uq_cli

INTENTS = Path(__file__).parents[2] / "sample_data/intents"
LATE = {"labels": "late_labels.csv", "ood_where": "label=oos"}


@pytest.fixture(scope="module")
def policy():
    return uq_cli.calibrate("val", dir=INTENTS, measure="margin", max_risk=0.05)


@pytest.fixture(scope="module")
def watched(policy):
    return uq_cli.monitor("traffic", "val", dir=INTENTS, by="time:day", policy=policy, **LATE)


def model(rng, rows, sharpness=2.5, shares=(0.25,) * 4):
    """Calibrated logits, and their labels."""
    labels = rng.choice(4, rows, p=shares)
    return {"logits": 2.5 * rng.normal(sharpness * np.eye(4)[labels]), "labels": labels}


def test_the_twelve_days_get_their_verdicts_and_the_alarm_rings(watched):
    document = watched.to_dict()
    expected = ["steady"] * 4 + ["class_mix"] * 2 + ["steady"] * 2 + ["worse"] * 4
    assert [(w["name"], w["rows"], w["verdict"]) for w in document["windows"]] == [
        (f"2026-03-{day:02}", 500, verdict) for day, verdict in enumerate(expected, 1)
    ]
    assert document["alarm"]["raised"]
    assert document["alarm"]["window"] in ("2026-03-09", "2026-03-10")
    assert not watched.passed
    banking = set(pd.read_parquet(INTENTS / "val.parquet").query("domain == 'banking'")["label"])
    assert set(document["windows"][4]["grew"]) <= banking


def test_each_days_figures_agree_with_pandas(watched, policy):
    import pyarrow.parquet as pq

    names = json.loads(pq.read_schema(INTENTS / "val.parquet").metadata[b"class_names"])
    val, log = (pd.read_parquet(INTENTS / f"{name}.parquet") for name in ("val", "traffic"))
    z, y = np.stack(val["logits"]).astype(float), val["label"].map(names.index).to_numpy()
    t = optimize.minimize_scalar(
        lambda t: -special.log_softmax(z / t, 1)[np.arange(len(y)), y].mean(), bounds=(0.1, 9)
    ).x
    threshold = np.sort(special.softmax(z / t, 1).max(1))[np.sum(z.argmax(1) != y)]
    z = np.stack(log["logits"]).astype(float)
    second, first = np.sort(special.softmax(z, 1))[:, -2:].T
    log = log.assign(
        sure=special.softmax(z / t, 1).max(1) >= threshold,
        accepted=1 - (first - second) <= policy.risk.threshold,
        answer=np.array(names)[z.argmax(1)],
    ).merge(pd.read_csv(INTENTS / "late_labels.csv"), how="left")
    for window, (_, day) in zip(
        watched.to_dict()["windows"], log.groupby(log["time"].dt.date), strict=True
    ):
        labelled = day.dropna(subset="label")
        wrong = labelled["answer"] != labelled["label"]
        risk = stats.binomtest(
            int(wrong[labelled["accepted"]].sum()), int(labelled["accepted"].sum())
        )
        expected = {
            "estimated_accuracy": None if window["verdict"] == "worse" else day["sure"].mean(),
            "accepted": day["accepted"].mean(),
            "labelled": len(labelled),
            "accuracy": 1 - wrong.mean(),
            "risk": risk.statistic,
            "risk_high": risk.proportion_ci().high,
        }
        assert {name: window[name] for name in expected} == pytest.approx(expected)


def test_every_format(watched):
    rows = list(csv.DictReader(io.StringIO(watched.render("csv"))))
    assert {row["verdict"] for row in rows if row["slice"] == "2026-03-05"} == {"class_mix"}
    assert ElementTree.fromstring(watched.render("junit")).get("failures") == "1"
    for format in ("table", "md", "latex"):
        assert "2026-03-12" in watched.render(format)
    assert max(map(len, watched.render().splitlines()[:-2])) <= 80


def test_gates_test_the_last_window(uq, save, rng):
    save("val.npz", **model(rng, 1000))
    usual, blurred = model(rng, 400)["logits"], model(rng, 400, sharpness=1)["logits"]
    save("worse.npz", logits=np.concatenate([usual, blurred]))
    save("mended.npz", logits=np.concatenate([blurred, usual]))
    common = ["--reference", "val", "--by", "rows:400"]
    for gate in (["--fail-on-shift"], ["--require", "estimated_accuracy>=0.85"]):
        assert "400-799" in uq("monitor", "worse", *common, *gate, code=1).stderr
        uq("monitor", "mended", *common, *gate)
    assert (
        "--policy and" in uq("monitor", "worse", *common, "--require", "risk<=0.1", code=2).stderr
    )
    uq("monitor", "worse", *common[:3], "rows:390", "--fail-on-shift", code=1)
    uq("monitor", "mended", *common[:3], "rows:390", "--fail-on-shift")
    short = uq("monitor", "mended", *common[:3], "rows:20", "--fail-on-shift", code=1)
    assert "fewer than 30 rows" in short.stderr


@pytest.mark.slow
def test_the_page_plots_each_rate(uq, policy):
    Path("policy.json").write_text(policy.to_json())
    late = ["--labels", "late_labels.csv", "--ood-where", "label=oos", "--policy", "policy.json"]
    days = ["traffic", "--reference", "val", "--by", "time:day", "--dir", INTENTS]
    uq("monitor", *days, *late, "-o", "page.html", "--plots", "plots", code=1)
    assert Path("page.html").read_text().count("<img") == 3
    assert {p.name for p in Path("plots").iterdir()} == {"accuracy.png", "accepted.png", "risk.png"}


@pytest.mark.parametrize("form", ["logits", "ensemble", "evidence", "answers"])
@pytest.mark.parametrize(
    ("change", "verdict"),
    [({}, "steady"), ({"shares": (0.7, 0.1, 0.1, 0.1)}, "class_mix"), ({"sharpness": 1}, "worse")],
)
@pytest.mark.slow
def test_every_kind_gets_a_verdict(rng, form, change, verdict):
    def saved(outputs):
        z = outputs.pop("logits")
        return (
            outputs
            | {
                "logits": {"logits": z},
                "ensemble": {"logits": z + 0.1 * rng.normal(size=(3, *z.shape))},
                "evidence": {"evidence": 1e4 * special.softmax(z, 1)},
                "answers": {"prediction": z.argmax(1), "confidence": special.softmax(z, 1).max(1)},
            }[form]
        )

    log, val = saved(model(rng, 800, **change)), saved(model(rng, 2000))
    report = uq_cli.monitor(log, val)
    assert [(window.name, window.verdict) for window in report.windows] == [("all", verdict)]
    if verdict == "worse":
        del log["labels"]
        report = uq_cli.monitor(log, val, require="estimated_accuracy>=0.01")
        assert (report.windows[0].verdict, report.passed) == ("inputs", False)
        assert report.value("estimated_accuracy") is None
    else:
        assert report.value("estimated_accuracy") == pytest.approx(
            report.value("accuracy"), abs=0.04
        )


def days(rng, *sizes):
    """A table with so many rows on each day, from 1 March."""
    logits, labels = model(rng, sum(sizes)).values()
    times = np.repeat([f"2026-03-{n + 1:02}T12:00:00" for n in range(len(sizes))], sizes)
    return {"logits": logits, "labels": labels, "time": times, "ids": np.arange(len(labels))}


def verdicts(report):
    return [window.verdict for window in report.windows]


def monitor_with_labels(log, rows, val, **options):
    """With the labels of `rows` in a file of their own, in that order."""
    pd.DataFrame({"id": rows, "label": log["labels"][rows]}).to_csv("late.csv", index=False)
    outputs = {key: values for key, values in log.items() if key != "labels"}
    return uq_cli.monitor(outputs, val, labels="late.csv", **options)


@pytest.mark.parametrize("newer", [(), (300, 300)])
def test_labels_overrule_confidence_even_if_they_come_days_late(rng, newer):
    log, val = days(rng, 500, 500, *newer), model(rng, 1000)
    log["labels"][500:750] = rng.integers(4, size=250)
    log["labels"][1000:] = -1
    report = uq_cli.monitor(log, val, by="time:day", fail_on_shift=True)
    assert verdicts(report) == ["steady", "worse"] + ["steady"] * len(newer)
    assert not report.passed
    right = log["logits"].argmax(1) == log["labels"]
    assert report.value("accuracy", "2026-03-02") == pytest.approx(right[500:1000].mean())
    assert report.value("estimated_accuracy", "2026-03-02") is None
    assert "sampling error alone" in " ".join(report.render().split())


@pytest.mark.parametrize("stub", [12, 30])
@pytest.mark.parametrize("is_broken", [False, True])
def test_rows_after_midnight_neither_hide_a_broken_day_nor_fail_a_sound_one(rng, stub, is_broken):
    log = days(rng, 500, 500, stub)
    del log["labels"]
    log["logits"][500:1000] *= 0.5 if is_broken else 1
    gates = {"fail_on_shift": True, "require": "estimated_accuracy>=0.6"}
    report = uq_cli.monitor(log, model(rng, 1000), by="time:day", **gates)
    assert [gate.passed for gate in report.gates] == [not is_broken, *[True] * (stub == 30)] * 2


@pytest.mark.parametrize("is_broken", [False, True])
def test_gates_test_every_value_of_a_column_that_is_no_time(rng, is_broken):
    logits = model(rng, 905)["logits"]
    region = np.repeat(["", "asia", "europe", "oceania"], [300, 300, 300, 5])
    logits[:300] *= 0.4 if is_broken else 1
    log = {"logits": logits, "region": region}
    report = uq_cli.monitor(log, model(rng, 1000), by="region", fail_on_shift=True)
    assert [gate.passed for gate in report.gates] == [not is_broken, True, True]
    assert ("(empty): the inputs changed" in report.render()) == is_broken


def test_a_rare_class_that_grows(rng):
    log = model(rng, 20_000, shares=(0.32, 0.32, 0.32, 0.04))
    val = model(rng, 3000, shares=(0.335, 0.33, 0.33, 0.005))
    for outputs in (log, val):  # So that the rare class is seldom predicted by mistake.
        outputs["logits"][:, 3] += np.where(outputs["labels"] == 3, 3, -9)
    window = uq_cli.monitor(log, val).windows[0]
    assert (window.verdict, window.grew) == ("class_mix", ("3",))


def test_five_classes_of_150_that_vanish(rng):
    labels = np.arange(3000) % 150
    val, log = (8 * np.eye(150)[labels] + 1.5 * rng.normal(size=(3000, 150)) for _ in range(2))
    reference = {"logits": val, "labels": labels}
    assert verdicts(uq_cli.monitor(log, reference)) == ["steady"]
    log[:, 5:10], log[:, :5] = np.maximum(log[:, 5:10], log[:, :5]), -3
    window = uq_cli.monitor(log, reference).windows[0]
    assert window.verdict == "class_mix"
    assert set() < set(window.shrank) <= set("01234")


def test_complaints_that_are_labelled_first_raise_no_alarm_on_any_night(rng):
    log, val = days(rng, 2000, 2000), model(rng, 2000)
    policy = uq_cli.calibrate(val, max_risk=0.05)
    is_right = log["logits"].argmax(1) == log["labels"]
    order = np.lexsort((is_right, log["time"]))
    options = {"by": "time:day", "policy": policy, "allow": "selective-labels"}
    for labelled in (300, 2300, 4000):
        alarm = monitor_with_labels(log, order[:labelled], val, **options).alarm
        assert (alarm.raised, alarm.waiting > 0) == (False, labelled < 4000)


def test_the_alarm_takes_labels_in_the_order_in_which_they_came(rng):
    val, log = model(rng, 2000), days(rng, 1500)
    policy = uq_cli.calibrate(val, max_risk=0.05)
    log["labels"][-300:] = rng.integers(4, size=300)  # The latest rows, whose labels come first.
    alarm = monitor_with_labels(log, np.arange(1500)[::-1], val, policy=policy).alarm
    assert (alarm.rows, alarm.row) == (policy.decide(log["logits"]).accept.sum(), 250)


def test_labels_for_the_surest_rows_are_refused(rng):
    log, val = days(rng, 600, 600, 600), model(rng, 1000)
    is_right = log["logits"].argmax(1) == log["labels"]
    sure = np.flatnonzero(special.softmax(log["logits"], 1).max(1) > 0.99)
    with pytest.raises(uq_cli.UqError, match=r"differ in confidence.* Label a random sample"):
        monitor_with_labels(log, sure, val, by="time:day")
    drawn = rng.permutation(1800)[:600]
    report = monitor_with_labels(log, drawn, val, by="time:day")
    assert report.value("accuracy") == pytest.approx(is_right[drawn[drawn >= 1200]].mean())
    report = monitor_with_labels(log, sure, val, allow="selective-labels")
    assert report.value("accuracy") == pytest.approx(is_right[sure].mean())
    assert report.allowed == ("selective-labels",)


def test_labels_are_judged_within_each_window(rng):
    log, val = days(rng, 600, 600), model(rng, 1000)
    log["logits"][600:] /= 2
    with pytest.raises(uq_cli.UqError, match="--by time:day"):
        monitor_with_labels(log, np.arange(600), val)
    report = monitor_with_labels(log, np.arange(600), val, by="time:day")
    assert verdicts(report) == ["steady", "inputs"]


def test_the_log_is_not_its_own_reference_but_its_first_day_may_be(rng):
    log = days(rng, 300, 300, 300)
    first, last = (
        {key: log[key][rows] for key in ("logits", "labels")}
        for rows in (slice(300), slice(600, None))
    )
    for reference in (log, last):
        with pytest.raises(uq_cli.UqError, match=r"holds the latest rows.* reference-overlap"):
            uq_cli.monitor(log, reference, by="time:day")
    assert verdicts(uq_cli.monitor(log, first, by="time:day")) == ["steady"] * 3


def test_the_rows_that_trained_the_model_are_no_reference(rng, save):
    log, val = model(rng, 100), model(rng, 100)
    with pytest.raises(uq_cli.UqError, match=r"trained the model.* training-rows"):
        uq_cli.monitor(log, save("a.h5", **val, split="train"))
    report = uq_cli.monitor(log, save("b.h5", **val, split="val"))
    accuracy = np.mean(val["logits"].argmax(1) == val["labels"])
    assert report.to_dict()["reference"]["accuracy"] == accuracy


def test_ids_that_repeat_far_apart_in_a_long_log(rng):
    ids = rng.integers(400_000, size=140_000)
    report = uq_cli.monitor({"logits": model(rng, len(ids))["logits"], "ids": ids}, model(rng, 99))
    assert report.value("rows") == len(set(ids.tolist()))


def test_an_id_counts_once_in_each_window(rng):
    log = days(rng, 60, 60)
    log["ids"] %= 60
    right = log["logits"].argmax(1) == log["labels"]
    log = {key: values.repeat(5, axis=0) for key, values in log.items()}
    log["logits"] *= rng.uniform(0.9, 1.1, (600, 1))
    report = uq_cli.monitor(log, model(rng, 500), by="time:day")
    accuracy, expected = (
        report.windows[1].figures["accuracy"],
        stats.binomtest(right[60:].sum(), 60),
    )
    assert (accuracy.low, accuracy.high) == pytest.approx(expected.proportion_ci())
    assert report.blemishes == {"further rows of an id in one window": 480}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda val: {"logits": val["logits"]}, "0 labelled rows"),
        (lambda val: val | {"logits": np.pad(val["logits"], [(0, 0), (0, 1)])}, "same model"),
        (lambda val: val | {"logits": np.stack([val["logits"], 2 * val["logits"]])}, "same model"),
    ],
)
def test_a_reference_must_be_labelled_and_of_the_same_model(rng, change, message):
    with pytest.raises(uq_cli.UqError, match=message):
        uq_cli.monitor(model(rng, 100), change(model(rng, 100)))


def test_a_column_of_labels_that_only_the_reference_has(rng):
    reference, log = model(rng, 1000), model(rng, 500)
    truth = reference.pop("labels")
    report = uq_cli.monitor({"logits": log["logits"]}, reference | {"gold": truth}, labels="gold")
    accuracy = np.mean(reference["logits"].argmax(1) == truth)
    assert report.reference_figures["accuracy"].value == pytest.approx(accuracy)
    with pytest.raises(uq_cli.UqError, match="Name their column with --labels"):
        uq_cli.monitor({"logits": log["logits"]}, reference | {"gold": truth}, labels="glod")


def test_an_ensemble_is_judged_by_the_predictions_that_it_made(rng):
    reference, log = model(rng, 1000), model(rng, 3000)
    for each in (reference, log):  # Overconfident members, so that a temperature would be fitted.
        each["logits"] = 4 * rng.normal(each["logits"], 4, (3, *each["logits"].shape))
    right = special.softmax(log["logits"], -1).mean(0).argmax(1) == log["labels"]
    assert uq_cli.monitor(log, reference).value("accuracy") == pytest.approx(right.mean())


def test_a_new_class_mix_of_an_underconfident_dirichlet(rng):
    with h5py.File(INTENTS.parent / "vi_edl/cifar10.h5") as file:
        evidence, labels = file["evidence"][0], file["labels"][:]
    reference = {"evidence": evidence[:4000], "labels": labels[:4000]}
    kept = rng.random(6000) < np.where(np.isin(labels[4000:], (3, 5)), 1, 0.1)  # Cats and dogs.
    report = uq_cli.monitor({"evidence": evidence[4000:][kept]}, reference)
    assert report.windows[0].verdict == "class_mix"


def answers(rng, rows, classes=("no", "yes")):
    confidence, prediction = rng.uniform(0.5, 1, rows), rng.choice(classes, rows)
    label = np.where(rng.random(rows) < confidence, prediction, rng.choice(classes, rows))
    return pd.DataFrame({"prediction": prediction, "label": label, "confidence": confidence})


def only_judged(table):
    return table.assign(correct=table.prediction == table.label)[["confidence", "correct"]]


@pytest.mark.parametrize(("answer", "share"), [("yes", 1), ("no", 0)])
def test_class_1_is_the_references_although_the_log_has_one_answer(rng, answer, share):
    val = answers(rng, 500)
    report = uq_cli.monitor(answers(rng, 100, [answer]), val)
    assert report.value("positive_rate") == share
    recall = (val.prediction == "yes")[val.label == "yes"].mean()
    assert report.reference_figures["recall"].value == pytest.approx(recall)


def test_classes_are_not_compared_unless_both_sets_of_answers_have_them(rng):
    log, val = answers(rng, 300), answers(rng, 600)
    for pair in ((only_judged(log), val), (log, only_judged(val))):
        (window,) = uq_cli.monitor(*pair).windows
        assert (window.verdict, "recall" in window.figures) == ("steady", False)
        assert window.figures["accuracy"].value == (log.prediction == log.label).mean()


def test_answers_that_are_numbers_in_one_set_alone_are_matched_by_name(rng):
    log, val = answers(rng, 300, ["1", "2", "3"]), answers(rng, 600, ["1", "2", "3"])
    val.loc[0, "label"] = "other"
    assert uq_cli.monitor(log, val).windows[0].verdict == "steady"


def test_markdown_headings_repeat_no_word(rng):
    text = uq_cli.monitor(model(rng, 100), model(rng, 100)).render("markdown")
    assert "| overall rows | overall estimate ↑ | labelled rows | labelled accuracy ↑ |" in text
