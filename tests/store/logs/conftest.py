import gzip
import json
import math
from pathlib import Path

import pytest

from tests.store.cases import converted


@pytest.fixture
def real():
    """Copy a log of `data/` into the test's folder, and give its name."""

    def copy(name):
        path = Path(__file__).parent / "data" / name
        packed = path.with_name(f"{name}.gz")
        Path(name).write_bytes(
            path.read_bytes() if path.exists() else gzip.decompress(packed.read_bytes())
        )
        return name

    return copy


@pytest.fixture
def jsonl():
    def write(records, name="log.jsonl"):
        Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
        return name

    return write


@pytest.fixture
def read(jsonl):
    """The arrays that uq reads from a log, which is a file or a list of records."""

    def run(log, **options):
        return converted(jsonl(log) if isinstance(log, list) else log, **options)

    return run


@pytest.fixture
def choice():
    """A choice of a chat completion. Each token is text, or {text: p} with the chosen one first."""

    def entry(token, p):
        data = token if isinstance(token, bytes) else token.encode()
        return {"token": data.decode(errors="replace"), "logprob": math.log(p), "bytes": [*data]}

    def build(*tokens, text=None):
        tops = [token if isinstance(token, dict) else {token: 1} for token in tokens]
        listed = [[entry(*pair) for pair in top.items()] for top in tops]
        content = [top[0] | {"top_logprobs": top} for top in listed]
        if text is None:
            text = bytes(byte for token in content for byte in token["bytes"]).decode()
        return {
            "message": {"role": "assistant", "content": text},
            "logprobs": {"content": content} if tokens else None,
        }

    return build


@pytest.fixture
def chat(choice):
    """A chat completion with one choice."""
    return lambda *tokens, text=None, **fields: {"choices": [choice(*tokens, text=text)], **fields}


@pytest.fixture
def votes(choice):
    """A chat completion with several choices, and no log-probabilities."""
    return lambda *texts, **fields: {"choices": [choice(text=text) for text in texts], **fields}
