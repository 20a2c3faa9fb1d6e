"""Image files, and folders of them."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from uq_cli.backend import HostArray
from uq_cli.spec import UqError
from uq_cli.train.data.samples import Samples, Splits

Size = tuple[int, int]  # Height and width.

_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_LARGEST_SIDE = 64  # The limit when no --image-size is given.
SPLIT_NAMES = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
_LIKE_A_SPLIT = re.compile(r"(?<![a-z])(train|val|test)(ing|id|idation)?(set)?(?![a-z])", re.I)


def read_image(path: Path, size: Size | None) -> HostArray:
    """As RGB, upright, with its short side resized and its centre cropped."""
    try:
        with Image.open(path, formats=_FORMATS) as file:
            image = ImageOps.exif_transpose(file)
        if image.mode.startswith("I;16"):  # `convert` would clip these to white.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.mode in ("I", "F"):
            raise ValueError("32-bit pixels have no known range")
        image = image.convert("RGBA" if image.mode == "P" else image.mode).convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UqError(f"{path}: this image cannot be read ({error}). Fix or remove it.") from error
    if size and image.size != size[::-1]:
        image = ImageOps.fit(image, size[::-1], Image.Resampling.BILINEAR)
    return np.asarray(image).transpose(2, 0, 1)


def _default_size(paths: Sequence[Path]) -> Size:
    """The first image's size if that is small, and otherwise 64 x 64."""
    if paths and max(shape := read_image(paths[0], None).shape[1:]) <= _LARGEST_SIDE:
        return shape[0], shape[1]
    return _LARGEST_SIDE, _LARGEST_SIDE


def from_files(
    root: Path,
    paths: Sequence[Path],
    size: Size | None,
    labels: Sequence[int] | HostArray | None = None,
    names: tuple[str, ...] = (),
) -> Samples:
    if not paths:
        raise UqError(f"{root}: it has no images. uq reads {', '.join(sorted(_SUFFIXES))}.")
    size = size or _default_size(paths)
    return Samples(
        read=lambda rows: np.stack([read_image(paths[row], size) for row in rows]),
        count=len(paths),
        labels=None if labels is None else np.asarray(labels, np.int64),
        class_names=names,
        ids=np.array([path.relative_to(root).as_posix() for path in paths]),
    )


def _entries(folder: Path) -> list[Path]:
    return sorted(p for p in folder.iterdir() if not p.name.startswith((".", "__MACOSX")))


def images_under(folder: Path) -> list[Path]:
    found = []
    for path in _entries(folder):
        if path.is_dir():
            found += images_under(path)
        elif path.suffix.lower() in _SUFFIXES:
            found.append(path)
    return found


def read_folder(folder: Path, size: Size | None) -> Samples:
    """Its subfolders are the classes. Loose images make the whole folder unlabelled."""
    paths = images_under(folder)
    if any(path.parent == folder for path in paths):
        return from_files(folder, paths, size)
    classes = [path.relative_to(folder).parts[0] for path in paths]
    names = sorted(set(classes), key=lambda name: name.zfill(20) if name.isdigit() else name)
    number = {name: label for label, name in enumerate(names)}
    return from_files(folder, paths, size, [number[name] for name in classes], tuple(names))


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in _entries(folder) if path.is_dir()]


def _split_folders(folder: Path) -> dict[str, Path]:
    """The subfolder of each split, or nothing if the subfolders are classes."""
    paths = _subfolders(folder)
    named = {SPLIT_NAMES[name]: p for p in paths if (name := p.name.lower()) in SPLIT_NAMES}
    if all(path.name.lower() in SPLIT_NAMES for path in paths):
        return named
    # Such as Training, or seg_test.
    alike = {m[1].lower(): p for p in reversed(paths) if (m := _LIKE_A_SPLIT.search(p.name))}
    splits = named if "train" in named else alike | named
    if "train" not in splits:
        return {}
    # A class may be named train as well, so one sign is not enough.
    signs = ["train" in named, len(alike) > 1, len(_subfolders(splits["train"])) > 1]
    return splits if sum(signs) > 1 else {}


def folder_splits(folder: Path, size: Size | None) -> Splits:
    if not (named := _split_folders(folder)):
        return {"all": partial(read_folder, folder, size)}
    # Every split takes the size that suits the training images.
    size = size or _default_size(images_under(named.get("train", folder)))
    return {split: partial(read_folder, path, size) for split, path in named.items()}
