"""The shapes of Ollama's api/types.go, llama.cpp's server, and Gemini's API reference."""

import json
import math
import re
from pathlib import Path

import pytest

from uq_cli import UqError

TOPS = [{"Hm": 0.5}, {"</think>": 1}, {"no": 0.6, "yes": 0.2}]
TOKENS = [
    listed[0] | {"top_logprobs": listed}
    for listed in ([{"token": t, "logprob": math.log(p)} for t, p in top.items()] for top in TOPS)
]
STEPS = [[{"token": t, "logProbability": math.log(p)} for t, p in top.items()] for top in TOPS]
CANDIDATE = {
    "content": {"parts": [{"text": "Hm", "thought": True}, {"text": "no"}], "role": "model"},
    "finishReason": "STOP",
    "logprobsResult": {
        "topCandidates": [{"candidates": step} for step in STEPS],
        "chosenCandidates": [step[0] for step in STEPS],
    },
}
OLLAMA = {"model": "m", "done": True, "logprobs": TOKENS}
GEMINI = {"candidates": [CANDIDATE], "responseId": "a"}
BODIES = {
    "ollama chat": OLLAMA | {"message": {"role": "assistant", "content": "no", "thinking": "Hm"}},
    "ollama generate": OLLAMA | {"response": "no", "thinking": "Hm"},
    "llama.cpp": {"content": "no", "stop": True, "completion_probabilities": TOKENS},
    "gemini": GEMINI,
    "gemini sdk": json.loads(
        re.sub(r"(?<=[a-z])[A-Z]", lambda found: f"_{found[0].lower()}", json.dumps(GEMINI))
    ),
}


@pytest.mark.parametrize("server", BODIES)
def test_a_response_may_be_bare_or_wrapped(read, server):
    body = BODIES[server]
    log = read(
        [{"error": "busy"}, body, {"custom_id": "q", "response": body}], class_names="yes,no"
    )
    assert log["failed"].tolist() == [True, False, False]
    assert log["probs"][1:, 0] == pytest.approx([0.25, 0.25])
    assert log["ids"][1:].tolist() == ["a" if "gemini" in server else "line 2", "q"]
    assert read([body])["scores/sequence_nll"] == pytest.approx([-math.log(0.6)])


def test_what_gemini_blocks_has_failed(read):
    rows = [
        {"promptFeedback": {"blockReason": "SAFETY"}},
        {"candidates": [{"finishReason": "SPII"}]},
    ]
    log = read([*rows, GEMINI], class_names="yes,no", keep="failure")
    assert log["failure"].tolist() == ["refusal", "refusal", ""]


def test_a_batch_of_gemini_is_joined_on_its_keys(read):
    rows = [{"key": key, "response": GEMINI} for key in "ba"]
    Path("y.csv").write_text("id,label\na,yes\nb,no\n")
    assert read(rows, class_names="yes,no", labels="y.csv")["labels"].tolist() == [1, 0]
    Path("y.csv").write_text("label\nyes\nno\n")
    with pytest.raises(UqError, match="any order"):
        read(rows, class_names="yes,no", labels="y.csv")


@pytest.mark.parametrize(
    ("row", "advice"),
    [
        ({"model": "m", "response": "n", "done": False}, '"stream": false'),
        ({"model": "m", "response": "no", "done": True}, '"top_logprobs": 20'),
        ({"content": "n", "stop": False, "tokens_predicted": 1}, '"stream": false'),
        ({"content": "no", "tokens_predicted": 1}, '"n_probs": 20'),
        ({"content": "no", "completion_probabilities": [{"prob": 1}]}, "post_sampling_probs"),
        ({"candidates": [CANDIDATE | {"logprobsResult": None}]}, '"responseLogprobs": true'),
        ({"candidates": [CANDIDATE | {"content": 3}]}, "Save the response unchanged"),
    ],
)
def test_a_refusal_names_the_servers_own_setting(read, row, advice):
    with pytest.raises(UqError, match=f"line 1 .*{advice}"):
        read([row], class_names="yes,no")
