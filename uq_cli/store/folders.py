"""Which files of a folder are the parts of one table."""

import re
from pathlib import Path
from urllib.parse import unquote

_PART = re.compile(
    r"[^_.].*\.(parquet|pq|arrow|feather|jsonl?|ndjson|[ct]sv)(\.gz)?|part-\d+|\d+_\d+"
)
_DESCRIPTIONS = ("dataset_info.json", "state.json")  # `datasets` writes these beside its parts.
_COUNTER = re.compile(r"[0-9a-f]{8}[-0-9a-f]*|\d+")  # A number, or a job's random id.
_NULL = "__HIVE_DEFAULT_PARTITION__"


def parts_in(folder: Path) -> list[Path]:
    """Empty unless its tables are named alike but for a number, as train and test are not."""
    parts = _tables_in(folder) if folder.is_dir() else []
    patterns = {_COUNTER.sub("0", part.name) for part in parts}
    is_counted = all(part.parent != folder or _COUNTER.search(part.stem) for part in parts)
    return parts if len(patterns) == 1 and is_counted else []


def _tables_in(folder: Path) -> list[Path]:
    found = []
    for path in folder.iterdir():
        if path.is_dir():
            found += _tables_in(path) if "=" in path.name else []
        elif _PART.fullmatch(path.name) and path.name not in _DESCRIPTIONS:
            found.append(path)
    return found


def partition(part: Path) -> dict[str, str]:
    """The columns that a path such as day=3/part-0.parquet gives."""
    pairs = (unquote(folder).partition("=") for folder in part.parent.parts)
    return {title: "" if value == _NULL else value for title, _, value in pairs}
