"""`uq monitor` on files that are still being written."""

import json
import math
import threading
from pathlib import Path

import numpy as np
import pytest

import uq_cli
from tests.api.test_monitor import model

HEADER = "id,time,logit_0,logit_1,logit_2,logit_3\n"


def append(name, text):
    with Path(name).open("a") as file:
        file.write(text)


def csv_line(id_, time, logits):
    return ",".join(map(str, [id_, time, *("" if z is None else z for z in logits)])) + "\n"


def json_line(id_, time, logits):
    logits = None if logits[0] is None else list(logits)
    return json.dumps({"id": id_, "time": time or None, "logits": logits}) + "\n"


class Writer(uq_cli.Monitor):
    """Appends fifty more characters to each file whenever the run reports its progress."""

    def __init__(self, rest):
        self.rest, self.calls = rest, 0

    def progress(self, *_):
        for name, text in self.rest.items():
            append(name, text[self.calls * 50 : (self.calls + 1) * 50])
        self.calls += 1


@pytest.mark.parametrize(("name", "line"), [("log.csv", csv_line), ("log.jsonl", json_line)])
def test_every_blemish_is_counted_while_the_files_grow(rng, name, line):
    val, (logits, labels) = model(rng, 1000), model(rng, 500).values()
    policy = uq_cli.calibrate(val, max_risk=0.1)
    rows = [[f"r{n}", f"2026-03-0{1 + n // 200}", z] for n, z in enumerate(logits.tolist())]
    rows[210][2][1], rows[220][2], rows[230][1] = math.nan, [None] * 4, ""
    lines = [line(*row) for row in rows]
    late = [f"r{n},{label}\n" for n, label in enumerate(labels)]
    append(name, HEADER * (line is csv_line) + "".join(lines[:400]) + lines[400][:-9])
    append("late.csv", "".join(["id,label\n", "rotated,1\n", *late[:400], late[7], "r40"]))
    rest = {name: lines[400][-9:] + "".join(lines[401:]), "late.csv": "".join(late[400:])[3:]}
    options = {"by": "time:day", "policy": policy, "labels": "late.csv", "fail_on_shift": True}
    report = uq_cli.monitor(name, val, **options, monitor=(writer := Writer(rest)), strict=True)

    assert writer.calls > 2
    assert report.passed
    assert report.to_dict()["blemishes"] == {
        "rows with invalid outputs": 2,
        "rows with no time": 1,
        "unfinished last lines": 2,
        "labels given twice": 1,
        "labels for rows that the log lacks": 1,
    }
    assert "rows with no time (1)" in " ".join(report.render().split())
    right, accepted = logits.argmax(1) == labels, policy.decide(logits).accept
    right[[210, 220]] = accepted[[210, 220]] = False
    for window, day in zip(report.windows, (np.r_[:200], np.r_[200:230, 231:400]), strict=True):
        expected = {
            "rows": len(day),
            "labelled": len(day),
            "accuracy": right[day].mean(),
            "accepted": accepted[day].mean(),
            "risk": 1 - right[day][accepted[day]].mean(),
        }
        assert {key: window.figures[key].value for key in expected} == pytest.approx(expected)


@pytest.fixture
def watch(rng):
    """Monitor a sound log of 100 rows, with this text as its file of labels."""
    val, logits = model(rng, 200), model(rng, 100)["logits"]
    append("log.csv", HEADER + "".join(csv_line(n, "2026-03-01", z) for n, z in enumerate(logits)))

    def run(text, **options):
        Path("late.csv").write_text(text)
        return uq_cli.monitor("log.csv", val, labels="late.csv", **options)

    run.policy, run.predictions = uq_cli.calibrate(val, max_risk=0.3), logits.argmax(1)
    return run


def test_a_file_of_labels_with_only_its_header(watch):
    report = watch("id,label\n", policy=watch.policy)
    assert (report.value("labelled"), report.alarm.rows, report.passed) == (0, 0, True)
    assert report.blemishes == {"files of labels with no rows": 1}
    assert not watch("id,label\n", require="accuracy>=0.5").passed


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,label\n3,1\n3,2\n", "with another label"),
        ("id,label\n700,1\n701,2\n", "which no row of log.csv has"),
        ("ticket,label\n3,1\n4,2\n", "--ids"),
    ],
)
def test_labels_that_conflict_or_match_nothing_are_refused(watch, text, message):
    with pytest.raises(uq_cli.UqError, match=message):
        watch(text)
    assert watch(f"id,label\n3,{watch.predictions[3]}\n").value("accuracy") == 1


def test_invalid_rows_are_a_shift_once_they_are_many(rng):
    logits = model(rng, 500)["logits"]
    logits[:20] = np.nan
    report = uq_cli.monitor(logits, model(rng, 2000))
    assert (report.windows[0].verdict, report.value("rows")) == ("inputs", 500)


def test_a_language_models_log_is_read_as_it_stood_at_one_moment(rng):
    chances = rng.uniform(0.02, 0.98, 3000)
    is_yes = rng.random(3000) < chances

    def reply(n):
        top = {"yes": chances[n], "no": 1 - chances[n]}
        tokens = [{"token": t, "logprob": math.log(top[t])} for t in sorted(top, key=top.get)[::-1]]
        choice = {
            "message": {"content": tokens[0]["token"]},
            "logprobs": {"content": [tokens[0] | {"top_logprobs": tokens}]},
        }
        label = "yes" if is_yes[n] else "no"
        return json.dumps({"id": f"chat-{n}", "choices": [choice], "label": label}) + "\n"

    append("val.jsonl", "".join(map(reply, range(2800, 3000))))
    append("log.jsonl", "".join(map(reply, range(200))))
    text, done = "".join(map(reply, range(200, 2800))), threading.Event()

    def write():
        for start in range(0, len(text), 200):
            append("log.jsonl", text[start : start + 200])
            if done.wait(0.0005):
                return

    (writer := threading.Thread(target=write)).start()
    try:
        report = uq_cli.monitor("log.jsonl", "val.jsonl", labels="label", class_names="yes,no")
    finally:
        done.set()
        writer.join()
    rows = report.value("rows")
    assert rows >= 200
    assert report.value("accuracy") == pytest.approx(np.mean(((chances > 0.5) == is_yes)[:rows]))
