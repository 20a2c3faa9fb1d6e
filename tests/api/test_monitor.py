import csv
import io
import json
from pathlib import Path
from xml.etree import ElementTree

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
    expected = ["steady"] * 4 + ["class_mix"] * 2 + ["steady"] * 2 + ["inputs"] * 4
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
            "estimated_accuracy": day["sure"].mean(),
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
    short = uq("monitor", "mended", *common[:3], "rows:390", "--fail-on-shift", code=1)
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
    [({}, "steady"), ({"shares": (0.7, 0.1, 0.1, 0.1)}, "class_mix"), ({"sharpness": 1}, "inputs")],
)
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

    report = uq_cli.monitor(saved(model(rng, 800, **change)), saved(model(rng, 2000)))
    assert [(window.name, window.verdict) for window in report.windows] == [("all", verdict)]
    if verdict != "inputs":
        assert report.value("estimated_accuracy") == pytest.approx(
            report.value("accuracy"), abs=0.04
        )


def test_the_alarm_takes_labels_in_the_order_in_which_they_came(rng):
    val, log = model(rng, 2000), model(rng, 600)
    policy = uq_cli.calibrate(val, max_risk=0.05)
    sure = np.flatnonzero(uq_cli.apply(policy, {"logits": log["logits"]})["decision"] == "accept")
    ids, labels = sure[:200][::-1], log["logits"].argmax(1)
    labels[ids[:8]] = (labels[ids[:8]] + 1) % 4  # The first labels to come, of the latest rows.
    pd.DataFrame({"id": ids, "label": labels[ids]}).to_csv("late.csv", index=False)
    outputs = {"logits": log["logits"], "ids": np.arange(600)}
    alarm = uq_cli.monitor(outputs, val, policy=policy, labels="late.csv").alarm
    assert (alarm.rows, alarm.raised) == (200, True)
    assert alarm.row <= 8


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
