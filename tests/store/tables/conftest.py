from contextlib import ExitStack
from pathlib import Path

import pytest

from uq_cli.store.formats.opening import open_container


@pytest.fixture
def opened():
    """Open a file by its name, or text or bytes as a file with no suffix."""
    with ExitStack() as resources:

        def run(name="t", text=None):
            if text is not None:
                Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
            return open_container(Path(name), resources)

        yield run
