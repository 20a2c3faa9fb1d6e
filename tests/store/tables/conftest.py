from pathlib import Path

import pytest

from tests.store.cases import converted


@pytest.fixture
def read():
    """The arrays that uq reads from text or bytes, or else from the file or folder `t`.

    `key` names the columns of outputs. They are taken as logits, which may be any numbers.
    """

    def run(text=None, key=None, name="t", **options):
        if text is not None:
            Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return converted(name, key=key, **{"kind": "logits"} | options)

    return run
