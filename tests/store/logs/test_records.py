import json
from pathlib import Path

import numpy as np
import pytest

from uq_cli.spec import UqError
from uq_cli.store.formats.logs import records as module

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


@pytest.mark.parametrize("block", [7, 1 << 18])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_rows(read, rows, layout, block, monkeypatch):
    monkeypatch.setattr(module, "_BLOCK", block)
    text = LAYOUTS[layout](rows)
    Path("log").write_bytes(text.encode())
    log = read("log", class_names="yes,no")
    assert log.value("probs")[:, 0] == pytest.approx([0.9, 0.6, 0.7])
    assert log.value("meta.text").tolist() == [row["meta"]["text"] for row in rows]
    start = text.rindex("{", 0, text.rindex('"choices"'))
    assert log.line_of(2) == 1 + text.count("\n", 0, start)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_log_that_is_cut_anywhere_in_its_last_record_names_the_line(read, rows, layout):
    text = LAYOUTS[layout](rows).rstrip()
    for end in range(text.rindex('"choices"'), len(text), 7):
        Path("log").write_bytes(text[:end].encode())
        with pytest.raises(UqError, match=r"log: line \d+ is cut off") as caught:
            read("log", class_names="yes,no")
        if layout == "lines":
            assert caught.match("line 3 .*send its request again")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"Traceback (most recent call last):", "is cut off or is not valid JSON"),
        (b'{"choices": [{"text": "caf\xe9"}]}', "is not UTF-8"),
        (b'{"choices": 3}', r"does not have the expected shape.*\$.choices"),
        (b'{"messages": []}', "holds neither a response nor an `error`"),
        (b'{"x":' + b"[" * 50_000 + b"]" * 50_000 + b"}", "is nested over"),
        (b'{"x": "' + b"a" * 900_000 + b'"}', "has over 500,000 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_named(read, rows, line, message, monkeypatch):
    monkeypatch.setattr(module, "LONGEST_LINE", 500_000)
    Path("log").write_bytes(LAYOUTS["lines"](rows * 33).encode() + b"\n" + line + b"\n")
    with pytest.raises(UqError, match=f"log: line 100 {message}"):
        read("log", class_names="yes,no")


def test_what_python_writes_beyond_json_is_read(read, chat):
    row = chat({"yes": 0.75, "no": 0.25, "x": 1}, doc={"x": float("nan"), "text": "\ud83d"})
    row["choices"][0]["logprobs"]["content"][0]["top_logprobs"][2]["logprob"] = -np.inf
    assert read([row], class_names="yes,no").value("probs")[0] == pytest.approx([0.75, 0.25])


@pytest.mark.parametrize(
    "text",
    [
        '{"logits": [1, 2], "label": 0}',
        '{"question": "q", "choices": ["a", "b"], "scores": [0.1, 0.9]}',
        '{"text": "t", "label": "spam", "score": 0.2}',
        '{"label": 1, "score": 0.2}',
        '{"error": 0.3, "p": 0.2}\n{"error": 0.1, "p": 0.2}',
        "[[0.1, 0.9], [0.3, 0.7]]",
        "[]",
        "[0.1 0.9]",
        "{",
    ],
)
def test_other_json_is_not_a_log(read, text):
    Path("other").write_text(text)
    assert read("other") is None


def test_fields_are_named_by_their_paths(read, chat):
    extras = [{"n": 1, "ok": True, "a.b": {"c": "x"}, "mixed": 1}, {"ok": False, "mixed": "two"}]
    log = read([chat("yes", **extra) for extra in extras])
    np.testing.assert_equal(log.value("n"), [1, np.nan])
    assert log.value("ok").tolist() == [True, False]
    assert log.value("a.b.c").tolist() == ["x", ""]
    assert log.value("mixed").tolist() == ["1", "two"]
    assert log.value("choices.0.message.content").tolist() == ["yes", "yes"]
    assert log.array("choices") is log.array("missing") is None
    assert {"n", "a.b.c"} <= set(log.names())
