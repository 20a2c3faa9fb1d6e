"""What the arguments of `compare` name: each run's folder or file, its score and its name."""

import glob
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from uq_cli.options import POSTERIORS, Options, PathLike
from uq_cli.pipeline.evaluation.ood_sets import is_input
from uq_cli.pipeline.inputs import Outputs
from uq_cli.spec import UqError
from uq_cli.store.files.locate import is_zarr, root_folder
from uq_cli.text import canonical, count, made_distinct, natural_order, split

Folders: TypeAlias = Sequence[PathLike] | Mapping[str, PathLike]


@dataclass(frozen=True)
class GivenRun:
    """One row of a comparison, from [NAME=]PATH[@[POSTERIOR:]SCORE]."""

    folder: Path
    file: str | None  # The ID set, if the path named that and not its folder.
    scores: list[str]  # Empty, one for both tasks, or one for OOD data and one for mistakes.
    posterior: str | None
    seeds: tuple[Path, ...] = ()  # The folders that a glob matched. `folder` is the first.


def parse_runs(dirs: Folders, id: Outputs, options: Options) -> dict[str, GivenRun]:
    root = root_folder(options.read.dir)
    if isinstance(dirs, Mapping):
        parts = [(str(name), *_split(path, root)[1:]) for name, path in dirs.items()]
    else:
        typed = [dirs] if isinstance(dirs, str | os.PathLike) else dirs
        parts = [_split(text, root) for text in typed]
    if len(parts) < 2:
        raise UqError(
            f"found {count(len(parts), 'folder')} to compare. Give the baseline and at least one "
            "more, or use `uq eval --dir DIR` for one."
        )
    runs = (_run(path, score, id, root) for _, path, score in parts)
    return dict(zip(_names(parts), runs, strict=True))


def _split(typed: PathLike, root: Path) -> tuple[str, str, str]:
    """Split [NAME=]PATH[@SCORE]. A path may hold = or @, so the longest that exists is taken."""
    text = os.fspath(typed)
    starts = [0, *(at + 1 for at, letter in enumerate(text) if letter == "=")]
    ends = [len(text), *(at for at, letter in enumerate(text) if letter == "@")]
    spans = [(start, end) for start in starts for end in ends if start < end] or [(0, 0)]
    spans.sort(key=lambda span: span[0] - span[1])
    found = (span for span in spans if _is_run(text[span[0] : span[1]], root))
    start, end = next(found, spans[-1])
    return text[: max(0, start - 1)], text[start:end], text[end + 1 :]


def _is_run(path: str, root: Path) -> bool:
    if os.path.exists(root / Path(path).expanduser()) or _seed_folders(path, root):
        return True
    return "@" not in path.rpartition(":")[2] and is_input(path, root)


def _names(parts: Sequence[tuple[str, str, str]]) -> list[str]:
    """Each run's given name, or else its path and score."""
    paths = {path: Path(path) for name, path, _ in parts if not name}
    shown = {text: str(path) for text, path in paths.items()}
    # A long path is shortened to its last part, if that tells the runs apart.
    is_long = max(map(len, shown.values()), default=0) > 16
    if is_long and len({path.name for path in paths.values()}) == len(paths):
        shown = {text: path.name or str(path) for text, path in paths.items()}
    # A report is shared, so an absolute path keeps only as much of its end as is needed.
    for text, path in paths.items():
        if path.is_absolute():
            others = [other.parts for other in paths.values() if other != path]
            ends = (path.parts[-size:] for size in range(1, len(path.parts)))
            own = (end for end in ends if all(other[-len(end) :] != end for other in others))
            shown[text] = "/".join(next(own, path.parts[1:]))
    names = [name or shown[path] + (f"@{score}" if score else "") for name, path, score in parts]
    return made_distinct(names)


def _run(text: str, score: str, id: Outputs, root: Path) -> GivenRun:
    first, _, rest = score.partition(":")
    posterior = canonical(first) if canonical(first) in POSTERIORS else None
    path, scores = root / Path(text).expanduser(), split((rest if posterior else score) or None)
    if os.path.isdir(path) and id is not None and not is_zarr(path):
        return GivenRun(path, None, scores, posterior)
    if (seeds := _seed_folders(text, root)) and id is not None:
        return GivenRun(seeds[0], None, scores, posterior, seeds if seeds[1:] else ())
    if not is_input(text, root):
        if seeds or os.path.isdir(path):
            raise UqError(f"{path} is a folder. Name the ID set in it with --id, or give a file.")
        what = "file" if id is None else "folder"
        raise UqError(f"{path}: no such {what}. Give files, or folders that hold one file per set.")
    folder = next(parent for parent in path.parents if parent.is_dir())  # A glob may span several.
    return GivenRun(folder, str(path.relative_to(folder)), scores, posterior)


def _seed_folders(pattern: str, root: Path) -> tuple[Path, ...]:
    """The folders that a glob matches. A log beside them is passed over."""
    found = (root / name for name in glob.glob(os.path.expanduser(pattern), root_dir=root))
    folders = (path for path in found if path.is_dir() and not is_zarr(path))
    return tuple(sorted(folders, key=natural_order))
