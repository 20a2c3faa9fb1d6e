"""From the names that users type to the files that they mean."""

import glob
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from uq_cli.spec import UqError
from uq_cli.store.folders import parts_in

STDIN = "-"
STDIN_TWICE = "stdin: '-' is given twice, but can be read only once. Name a file."
ZARR_MARKS = ("zarr.json", ".zgroup", ".zarray")
# Suffixes for a bare name. The first line with a match wins, so a converted file is preferred.
_SUFFIXES = (
    (".h5", ".hdf5", ".npz"),
    (".npy", ".safetensors", ".pt", ".pth", ".zarr"),
    (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".txt.gz"),
)
# These, and folders of parts, count only if nothing above is found in any folder.
_TABLE_SUFFIXES = (
    (".parquet", ".pq"),
    (".arrow", ".feather"),
    (".jsonl", ".ndjson", ".jsonl.gz"),
    (".json", ".json.gz"),
)
_SAMPLE_DATA = Path("sample_data")


class NotFoundError(UqError):
    """The name matches no file, so a caller may try it as a key."""


def is_zarr(path: Path) -> bool:
    return path.is_dir() and any((path / mark).is_file() for mark in ZARR_MARKS)


def root_folder(folder: str | os.PathLike[str] | None) -> Path:
    """Where relative names start: --dir, or else $UQ_DIR, or else the current folder."""
    return Path(folder or os.environ.get("UQ_DIR") or "").expanduser()


def locate(
    names: Sequence[str], folder: str | os.PathLike[str] | None, *, tables: bool = True
) -> dict[str, list[Path]]:
    """The files for every name that one command was given: a path, a glob or a bare name.

    Without `tables`, a bare name finds neither Parquet, Arrow and JSON files nor a folder of parts.
    """
    is_chosen = folder or os.environ.get("UQ_DIR")
    folders = [root_folder(folder)] if is_chosen else [Path(), _SAMPLE_DATA]
    if not folders[0].is_dir():
        raise UqError(f"{folders[0]}: no such folder. Check --dir and UQ_DIR.")
    found = {name: _find(name, folders, tables) for name in names if name != STDIN}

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


def _find(name: str, folders: list[Path], tables: bool) -> tuple[Path, list[Path]]:
    wanted = Path(os.path.expanduser(name))
    try:
        for match in (_matches, _table_matches) if tables else (_matches,):
            for folder in folders:
                if paths := match(wanted, folder):
                    return folder, paths
        if (folders[0] / wanted).is_dir():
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
    path = folder / wanted
    if _is_input(path):
        return [path]
    files = (file for file in _globbed(wanted, folder) if file.is_file() or is_zarr(file))
    return _completed(wanted, folder, _SUFFIXES, _is_input) or list(files)


def _table_matches(wanted: Path, folder: Path) -> list[Path]:
    if parts_in(folder / wanted):
        return [folder / wanted]
    folders = (path for path in _globbed(wanted, folder) if parts_in(path))
    return _completed(wanted, folder, _TABLE_SUFFIXES, _is_table) or list(folders)


def _completed(
    wanted: Path, folder: Path, choices: Sequence[Sequence[str]], fits: Callable[[Path], bool]
) -> list[Path]:
    for suffixes in choices:
        files = (Path(f"{folder / wanted}{suffix}") for suffix in suffixes)
        completed = list(filter(fits, files))
        if len(completed) > 1:
            raise UqError(f"{wanted}: could be {' or '.join(map(str, completed))}. Add the suffix.")
        if completed:
            return completed
    return []


def _globbed(wanted: Path, folder: Path) -> list[Path]:
    names = glob.glob(str(wanted), root_dir=folder, recursive=True)
    return sorted((folder / name for name in names), key=natural_order)


def _is_input(path: Path) -> bool:
    return is_zarr(path) or (path.exists() and not path.is_dir())


def _is_table(path: Path) -> bool:
    return path.is_file() or bool(parts_in(path))  # Spark names its folders like files.


def natural_order(name: object) -> list[str]:
    """Puts run2 before run10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(name))]
