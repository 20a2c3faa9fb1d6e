"""safetensors files."""

import json
from pathlib import Path

from safetensors import safe_open

from uq_cli.spec import UqError
from uq_cli.store.formats.container import Container, Stored
from uq_cli.store.formats.flat import BFLOAT16, Flat
from uq_cli.store.scratch import FileBytes

_TYPES = {"BOOL": "?", "BF16": BFLOAT16, "F16": "<f2", "F32": "<f4", "F64": "<f8"} | {
    f"{sign.upper()}{8 * size}": f"<{sign}{size}" for sign in "iu" for size in (1, 2, 4, 8)
}


class Safetensors(Container):
    """The library checks the file. Its own slices stay mapped, and need torch for bfloat16."""

    format = "safetensors"

    def __init__(self, path: Path, name: str) -> None:
        super().__init__(name)
        self._bytes = FileBytes(path)
        with self.reading(), safe_open(path, "numpy"), path.open("rb") as file:
            self._entries = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            self._start = file.tell()
        self._metadata = self._entries.pop("__metadata__", None) or {}

    def names(self) -> list[str]:
        return list(self._entries)

    def array(self, key: str) -> Stored | None:
        if (entry := self._entries.get(key)) is None:
            return None
        if entry["dtype"] not in _TYPES:
            raise UqError(
                f"{self.name}: '{key}' holds {entry['dtype']} values. "
                "Save real numbers of 16 bits or more, or integers."
            )
        place = self._bytes, self._start + entry["data_offsets"][0]
        return Flat(lambda: place, entry["shape"], _TYPES[entry["dtype"]])

    def attribute(self, key: str, owner: str) -> object | None:
        """Metadata is text, so numbers and lists are saved in it as JSON."""
        text: str | None = None if owner else self._metadata.get(key)
        try:
            return text if text is None or key == "set" else json.loads(text)
        except ValueError:
            return text
