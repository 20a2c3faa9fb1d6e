"""Copies of the sample data."""

import filecmp
import shutil
from contextlib import ExitStack
from pathlib import Path

from uq_cli.options import PathLike
from uq_cli.spec import UqError, writing
from uq_cli.store.write.atomic import replacing

_PACKAGE = Path(__file__).parents[1]


def samples(dir: PathLike, *, overwrite: bool = False) -> list[Path]:
    """Copy the sample outputs into `dir`. Replacing a different file needs `overwrite`."""
    # A wheel carries them inside the package, and a checkout beside it.
    packaged = _PACKAGE / "sample_data"
    origin = packaged if packaged.is_dir() else _PACKAGE.parent / "sample_data"
    # The folders' READMEs hold their data's credit and licence, so they go along.
    found = (f for f in sorted(origin.rglob("*")) if f.is_file() and f != origin / "README.md")
    copies = {Path(dir) / file.relative_to(origin): file for file in found}
    if not copies:
        raise UqError(f"{origin}: the sample data is missing. Install uq again.")
    with writing(dir), ExitStack() as files:
        stale = [
            c for c, file in copies.items() if not (c.is_file() and filecmp.cmp(c, file, False))
        ]
        for copy in stale:
            if copy.exists() and not overwrite:
                raise UqError(
                    f"{copy}: another file has this name. Give --overwrite, or choose a new folder."
                )
        for copy in stale:
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(copies[copy], files.enter_context(replacing(copy)))
    return list(copies)
