"""From the names that users type to the files that they mean."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

from uq_cli.spec import UqError
from uq_cli.text import natural_order

STDIN = "-"
STDIN_TWICE = "stdin: '-' is given twice, but can be read only once. Name a file."
ZARR_MARKS = ("zarr.json", ".zgroup", ".zarray")
# Suffixes for a bare name. The first line with a match wins, so a converted file is preferred.
_SUFFIXES = (
    (".h5", ".hdf5", ".npz"),
    (".npy", ".safetensors", ".pt", ".pth", ".zarr"),
    (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".txt.gz"),
    (".parquet", ".pq"),
    (".arrow", ".feather"),
    (".jsonl", ".ndjson", ".jsonl.gz"),
    (".json", ".json.gz"),
    (".xlsx", ".mat"),
)
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SAMPLE_DATA = Path("sample_data")
_TABLE = r"\.(parquet|pq|arrow|feather|jsonl?|ndjson|[ct]sv|xlsx)"
_PACKED = re.compile(r"(?i)\.(gz|bz2|xz)$")
_PART = re.compile(rf"(?i)[^_.].*{_TABLE}|part-\d+|\d+_\d+")
_CHECKSUMS = (".crc", ".md5", ".sha1", ".sha256")
# What marks a table that keeps the files of its earlier versions.
_VERSIONED = {
    "_delta_log": "a Delta",
    "metadata/*.metadata.json": "an Iceberg",
    ".hoodie": "a Hudi",
}
_DESCRIPTIONS = ("dataset_info.json", "state.json")  # `datasets` writes these beside its parts.
_COUNTER = re.compile(r"[0-9a-f]{8}[-0-9a-f]*|\d+")  # A number, or a job's random id.


class NotFoundError(UqError):
    """The name matches no file, so a caller may try it as a key."""


def is_zarr(path: Path) -> bool:
    return path.is_dir() and any((path / mark).is_file() for mark in ZARR_MARKS)


def root_folder(folder: str | os.PathLike[str] | None) -> Path:
    """Where relative names start: --dir, or else $UQ_DIR, or else the current folder."""
    return Path(folder or os.environ.get("UQ_DIR") or "").expanduser()


def locate(names: Sequence[str], folder: str | os.PathLike[str] | None) -> dict[str, list[Path]]:
    """The files for every name that one command was given: a path, a glob or a bare name."""
    is_chosen = folder or os.environ.get("UQ_DIR")
    folders = [root_folder(folder)] if is_chosen else [Path(), _SAMPLE_DATA]
    if not folders[0].is_dir():
        raise UqError(f"{folders[0]}: no such folder. Check --dir and UQ_DIR.")
    found = {name: _find(name, folders) for name in names if name != STDIN}

    fallen_back = [paths[0] for where, paths in found.values() if where != folders[0]]
    here = [
        paths[0]
        for name, (_, paths) in found.items()
        if not Path(name).expanduser().is_absolute() and _SAMPLE_DATA not in paths[0].parents
    ]
    if fallen_back and here:
        raise UqError(
            f"{here[0]} is in this folder but {fallen_back[0].name} only in {_SAMPLE_DATA}, and uq "
            f"does not mix the two. Write {fallen_back[0]} if you mean it, or choose with --dir."
        )
    return {name: found[name][1] if name in found else [Path(STDIN)] for name in names}


def exists(name: str, folder: str | os.PathLike[str] | None) -> bool:
    try:
        return bool(locate([name], folder))
    except NotFoundError:
        return False


def _find(name: str, folders: list[Path]) -> tuple[Path, list[Path]]:
    wanted = Path(os.path.expanduser(name))
    try:
        for folder in folders:
            if paths := _matches(wanted, folder):
                is_one_file = paths == [folder / wanted] and paths[0].is_file()
                for holder in () if is_one_file else {p if p.is_dir() else p.parent for p in paths}:
                    _check_unversioned(holder)
                return folder, paths
        if (folders[0] / wanted).is_dir():
            _check_unversioned(folders[0] / wanted)
            raise NotFoundError(
                f"{name}: this is a folder, and not one of a table's numbered parts. Name a file "
                f"in it, or a glob: '{wanted}/*.h5'."
            )
    except OSError as error:
        raise UqError(f"{name}: {error.strerror}. Check the path and its permissions.") from error
    if re.match(r"[a-zA-Z][a-zA-Z0-9+]+://", name):
        raise UqError(
            f"{name}: uq does not fetch URLs. Download the file, or pipe it in and give - as its "
            "name: curl -sL URL | uq score -"
        )
    places = " or ".join(str(folder) if folder != Path() else "this folder" for folder in folders)
    raise NotFoundError(
        f"{name}: no such file{'' if wanted.is_absolute() else f' in {places}'}. Check the name, "
        "or give its folder with --dir. `uq samples DIR` writes files to try."
    )


def _matches(wanted: Path, folder: Path) -> list[Path]:
    for suffixes in (("",), *_SUFFIXES):
        found = list(filter(_is_input, (Path(f"{folder / wanted}{end}") for end in suffixes)))
        if found[1:]:
            raise UqError(f"{wanted}: could be {' or '.join(map(str, found))}. Add the suffix.")
        if found:
            return found
    names = glob.glob(str(wanted), root_dir=folder, recursive=True)
    return sorted(filter(_is_input, (folder / name for name in names)), key=natural_order)


def _check_unversioned(folder: Path) -> None:
    """`folder` may be a table's own, or one inside it, such as data/day=3."""
    for root in (folder.resolve(), *folder.resolve().parents):
        for mark, kind in _VERSIONED.items():
            if any(root.glob(mark)):
                raise UqError(
                    f"{folder}: it is {kind} table, whose files also hold rows that were deleted "
                    "or replaced. Export its current rows to a Parquet file, and name that."
                )
        if root.name != "data" and "=" not in root.name:
            return


def _is_input(path: Path) -> bool:
    if path.is_dir():
        return is_zarr(path) or bool(parts_in(path))
    return path.exists() or is_sheet(path)


def is_sheet(path: Path) -> bool:
    """As in book.xlsx/test."""
    return path.parent.suffix.lower() in _WORKBOOKS and path.parent.is_file()


def parts_in(folder: Path) -> list[Path]:
    """The parts of one table. They are named alike but for a number, as train and test are not."""
    parts = sorted(_tables_in(folder), key=natural_order)
    patterns = {_COUNTER.sub("0", _plain_name(part)) for part in parts}
    is_counted = all(part.parent != folder or _COUNTER.search(part.stem) for part in parts)
    return parts if len(patterns) == 1 and is_counted else []


def check_none_left_out(folder: Path, parts: Sequence[Path]) -> None:
    """Refuse a folder that has a part twice, or a file that looks like a part but is not one."""
    seen: dict[Path, Path] = {}
    for part in parts:
        if (first := seen.setdefault(part.with_name(_plain_name(part)), part)) != part:
            raise UqError(f"{folder}: {first} and {part} seem to be one part. Keep only one.")
    stem = _COUNTER.sub("0", _plain_name(parts[0])).partition(".")[0]
    for path in sorted({*folder.rglob("*")} - {*parts}):
        steps, name = path.relative_to(folder).parts, _plain_name(path)
        is_aside = any(step[0] in "_." for step in steps) or name.endswith(_CHECKSUMS)
        is_alike = _COUNTER.sub("0", name).partition(".")[0] == stem
        is_table = re.search(rf"{_TABLE}\b", name) and name not in _DESCRIPTIONS
        if (is_alike or is_table) and not is_aside and path.is_file() and path.stat().st_size:
            raise UqError(
                f"{folder}: {'/'.join(steps)} would be left out of its table. Unpack it and name "
                f"it like {parts[0].name} in the same folder, or move it elsewhere."
            )


def _plain_name(path: Path) -> str:
    return _PACKED.sub("", path.name).lower()


def _tables_in(folder: Path) -> list[Path]:
    found = []
    for path in folder.iterdir():
        if path.is_dir():
            found += _tables_in(path) if "=" in path.name else []
        elif _PART.fullmatch(_plain_name(path)) and path.name not in _DESCRIPTIONS:
            found.append(path)
    return found
