import json
from pathlib import Path

import numpy as np
import pytest

import uq_cli
from uq_cli import UqError

LAYOUTS = {
    "lines": lambda rows: "\n".join(map(json.dumps, rows)),
    "windows": lambda rows: "\ufeff" + "\r\n\r\n".join(map(json.dumps, rows)) + "\r\n",
    "list": json.dumps,
    "pretty list": lambda rows: json.dumps(rows, indent=2, ensure_ascii=False),
    "pretty objects": lambda rows: "\n" + "\n".join(json.dumps(row, indent=1) for row in rows),
}


@pytest.fixture
def rows(chat):
    return [
        chat({"yes": p, "no": 1 - p}, id=f"r{n}", meta={"text": f'é"}}{n}', "n": n})
        for n, p in enumerate((0.9, 0.6, 0.7))
    ]


@pytest.mark.parametrize("long_id", [2**63 + 1, 2**70 + 1])
def test_long_ids_keep_every_digit(read, rows, long_id):
    """The long prompts put each record in a batch of its own."""
    ids = [long_id, 1, 2]
    rows = [row | {"id": id, "prompt": "a" * 300_000} for row, id in zip(rows, ids, strict=True)]
    assert read(rows, class_names="yes,no")["ids"].tolist() == list(map(str, ids))


@pytest.mark.parametrize("padding", [0, 400_000], ids=["short", "longer than a block"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_rows(read, rows, chat, layout, padding):
    rows = [row | {"prompt": "a" * padding} for row in rows]
    Path("log").write_bytes(LAYOUTS[layout](rows).encode())
    log = read("log", class_names="yes,no", keep="meta.text")
    assert log["probs"][:, 0] == pytest.approx([0.9, 0.6, 0.7])
    assert log["meta.text"].tolist() == [row["meta"]["text"] for row in rows]

    text = LAYOUTS[layout]([*rows[:2], chat({"yes": 20, "no": 3}, id="r2")])
    Path("log").write_bytes(text.encode())
    line = 1 + text.count("\n", 0, text.rindex("{", 0, text.rindex('"choices"')))
    with pytest.raises(UqError, match=f"line {line} .*sum to 23"):
        read("log", class_names="yes,no")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_log_that_is_cut_anywhere_in_its_last_record_names_the_line(read, rows, layout):
    text = LAYOUTS[layout](rows).rstrip()
    for end in range(text.rindex('"choices"'), len(text), 7):
        Path("log").write_bytes(text[:end].encode())
        with pytest.raises(UqError, match=r"log: line \d+ is cut off") as caught:
            read("log", class_names="yes,no")
        if layout == "lines":
            assert caught.match("line 3 .*wait for it")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"Traceback (most recent call last):", "is cut off or is not valid JSON"),
        (b'{"choices": [{"text": "caf\xe9"}]}', "is not UTF-8"),
        (b'{"choices": 3}', r"does not have the expected shape.*\$.choices"),
        (b'{"messages": []}', "holds neither a response nor an `error`"),
        (b'{"x":' + b"[" * 50_000 + b"]" * 50_000 + b"}", "is nested over"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_named(read, rows, line, message):
    Path("log").write_bytes(LAYOUTS["lines"](rows * 33).encode() + b"\n" + line + b"\n")
    with pytest.raises(UqError, match=f"log: line 100 {message}"):
        read("log", class_names="yes,no")


@pytest.mark.slow
def test_a_record_past_the_limit(read, rows):
    with pytest.raises(UqError, match="line 100 has over 64,000,000"):
        read([*rows * 33, {"x": "a" * 65_000_000}], class_names="yes,no")


def test_what_python_writes_beyond_json_is_read(read, chat):
    row = chat({"yes": 0.75, "no": 0.25, "x": 1}, doc={"x": float("nan"), "text": "\ud83d"})
    row["choices"][0]["logprobs"]["content"][0]["top_logprobs"][2]["logprob"] = -np.inf
    assert read([row], class_names="yes,no")["probs"][0] == pytest.approx([0.75, 0.25])


@pytest.mark.parametrize(
    ("text", "key", "values"),
    [
        ('{"logits": [1, 2], "label": 0}', "logits", [[1, 2]]),
        ('{"question": "q", "choices": ["a", "b"], "scores": [0.1, 0.9]}', "probs", [[0.1, 0.9]]),
        ('{"label": 1, "score": 0.2}', "probs", [[0.8, 0.2]]),
        ('{"error": 0.3, "logits": [-1, 2]}\n' * 2, "logits", [[-1, 2], [-1, 2]]),
        ("[[0.1, 0.9], [0.3, 0.7]]", "probs", [[0.1, 0.9], [0.3, 0.7]]),
    ],
)
def test_other_json_is_not_a_log(read, text, key, values):
    Path("other.jsonl").write_text(text)
    np.testing.assert_allclose(read("other.jsonl")[key], values)


def test_a_label_and_score_beside_other_fields_are_a_table(jsonl):
    found = uq_cli.inspect(
        jsonl([{"text": "t", "label": "spam", "score": 0.2}]), class_names="ham,spam"
    )
    table = uq_cli.inspect(jsonl([{"logits": [-1, 2]}]))
    assert found["files"][0]["format"] == table["files"][0]["format"]


@pytest.mark.parametrize(
    ("text", "message"), [("[]", "no rows"), ("[0.1 0.9]", "not valid JSON"), ("{", "cut off")]
)
def test_broken_json_is_not_called_a_log(read, text, message):
    Path("other").write_text(text)
    with pytest.raises(UqError, match=message) as caught:
        read("other")
    assert "request" not in str(caught.value)


def test_fields_are_named_by_their_paths(read, chat):
    extras = [{"n": 1, "ok": True, "a.b": {"c": "x"}, "mixed": 1}, {"ok": False, "mixed": "two"}]
    log = read(
        [chat("yes", **extra) for extra in extras],
        keep="n,ok,a.b.c,mixed,choices.0.message.content",
    )
    np.testing.assert_equal(log["n"], [1, np.nan])
    assert log["ok"].tolist() == [True, False]
    assert log["a.b.c"].tolist() == ["x", ""]
    assert log["mixed"].tolist() == ["1", "two"]
    assert log["choices.0.message.content"].tolist() == ["yes", "yes"]
    for name in ("choices", "missing"):
        with pytest.raises(UqError, match=f"'{name}'"):
            read("log.jsonl", keep=name)
