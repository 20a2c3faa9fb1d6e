"""safetensors files."""

import json
from pathlib import Path

from safetensors import safe_open

from uq_cli.spec import UqError
from uq_cli.store.files.file import File, Lazy, Stored, json_or_text
from uq_cli.store.files.flat import BFLOAT16, Flat

_TYPES = {"BOOL": "?", "BF16": BFLOAT16, "F16": "<f2", "F32": "<f4", "F64": "<f8"} | {
    f"{sign.upper()}{8 * size}": f"<{sign}{size}" for sign in "iu" for size in (1, 2, 4, 8)
}


def open_safetensors(path: Path, name: str) -> File:
    """The library checks the file. Its own slices stay mapped, and need torch for bfloat16."""
    with safe_open(path, "numpy"), path.open("rb") as file:
        entries = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()

    def load(key: str) -> Stored:
        if (dtype := entries[key]["dtype"]) not in _TYPES:
            raise UqError(
                f"{name}: '{key}' holds {dtype} values. "
                "Save real numbers of 16 bits or more, or integers."
            )
        place = (lambda: path.open("rb"), start + entries[key]["data_offsets"][0])
        return Flat(lambda: place, entries[key]["shape"], _TYPES[dtype])

    attrs = {k: json_or_text(text) for k, text in (entries.pop("__metadata__", {}) or {}).items()}
    return File(name, "safetensors", Lazy(entries, load), attrs)
