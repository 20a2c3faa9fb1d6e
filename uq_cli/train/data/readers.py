"""The official layouts of the named data sets. Each reader gives one split."""

import gzip
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import scipy.io

from uq_cli.backend import HostArray
from uq_cli.spec import UqError, unknown
from uq_cli.text import listed
from uq_cli.train.data.images import Size, from_files, images_under
from uq_cli.train.data.samples import Samples, numbered

_CIFAR_IMAGE = (3, 32, 32)
SEVERITIES = 5
# CIFAR-10-C's archive has four more, which are meant for validation.
_BENCHMARK = (
    *("brightness", "contrast", "defocus_blur", "elastic_transform", "fog", "frost"),
    *("gaussian_noise", "glass_blur", "impulse_noise", "jpeg_compression", "motion_blur"),
    *("pixelate", "shot_noise", "snow", "zoom_blur"),
)


@contextmanager
def _parsing(path: Path) -> Iterator[None]:
    try:
        yield
    except UqError:
        raise
    except Exception as error:  # SciPy's reader alone raises a dozen kinds.
        raise UqError(
            f"{path}: it is corrupt, half downloaded or not in the official layout ({error!r}). "
            "Download it again."
        ) from error


def _labelled(images: HostArray, labels: HostArray, names: tuple[str, ...]) -> Samples:
    if labels.size != len(images) or not 0 <= labels.min() <= labels.max() < len(names):
        raise ValueError("the labels do not fit the images")
    return Samples.of(images, labels, names)


def digits() -> Samples:
    from sklearn.datasets import load_digits

    bunch = load_digits()
    return Samples.of((bunch.images[:, None] / 16).astype(np.float32), bunch.target, numbered(10))


def photos(size: Size | None) -> Samples:
    """1,000 random patches of the two photographs that scikit-learn ships."""
    from sklearn.datasets import load_sample_images

    pictures, rng = np.stack(load_sample_images().images), np.random.default_rng(0)
    height, width = np.minimum(size or (8, 8), 256)
    corners = rng.integers(np.subtract(pictures.shape[:3], (0, height, width)), size=(1000, 3))
    patches = [pictures[i, top : top + height, left : left + width] for i, top, left in corners]
    return Samples.of(np.stack(patches).transpose(0, 3, 1, 2))


def idx(images: Path, labels: Path, names: tuple[str, ...]) -> Samples:
    def read(path: Path, axes: int) -> HostArray:
        with _parsing(path):
            raw = gzip.decompress(path.read_bytes())
            if raw[:4] != bytes([0, 0, 8, axes]):
                raise ValueError("not an IDX file of bytes")
            shape = np.frombuffer(raw, ">u4", axes, 4)
            return np.frombuffer(raw, np.uint8, offset=4 + 4 * axes).reshape(shape)

    with _parsing(labels):
        return _labelled(read(images, 3)[:, None], read(labels, 1), names)


def cifar(folder: Path, files: list[str], label_bytes: int, names_file: str) -> Samples:
    """A record is its labels, of which the last is the fine one, and then three colour planes."""
    with _parsing(folder):
        size = label_bytes + int(np.prod(_CIFAR_IMAGE))
        parts = [np.fromfile(folder / name, np.uint8).reshape(-1, size) for name in files]
        records = np.concatenate(parts)
        names = tuple((folder / names_file).read_text().split())
        images = records[:, label_bytes:].reshape(-1, *_CIFAR_IMAGE)
        return _labelled(images, records[:, label_bytes - 1], names)


def cifar10_c(
    folder: Path, corruption: str | None, severity: int, names: tuple[str, ...]
) -> Samples:
    """One corruption at one severity, or the benchmark's 15 one after another."""
    with _parsing(folder):
        known = [path.stem for path in sorted(folder.glob("*.npy")) if path.stem != "labels"]
        if corruption and corruption not in known:
            raise unknown("corruption", corruption, known)
        files = [folder / f"{name}.npy" for name in ([corruption] if corruption else _BENCHMARK)]
        if missing := [path.name for path in files if not path.exists()]:
            raise UqError(
                f"{folder}: it lacks {listed(missing)}. Unpack the whole archive, or name one "
                "corruption, as in cifar10-c:fog:3."
            )
        labels = np.load(folder / "labels.npy").reshape(SEVERITIES, -1)[severity - 1]
        blocks = [
            np.load(path, mmap_mode="r").reshape(SEVERITIES, len(labels), 32, 32, 3)[severity - 1]
            for path in files
        ]

    def read(rows: HostArray) -> HostArray:
        images = [blocks[row // len(labels)][row % len(labels)] for row in rows]
        return np.stack(images).transpose(0, 3, 1, 2)

    return Samples(read, len(blocks) * len(labels), np.tile(labels, len(blocks)).astype(int), names)


def svhn(path: Path) -> Samples:
    with _parsing(path):
        stored = scipy.io.loadmat(path, variable_names=["X", "y"])
        labels = stored["y"] % 10  # The digit 0 is stored as 10.
        return _labelled(stored["X"].transpose(3, 2, 0, 1), labels, numbered(10))


def tinyimagenet(folder: Path, split: str, size: Size | None) -> Samples:
    """Classes are in the order of wnids.txt. The test split is the official, labelled, `val`."""
    with _parsing(folder):
        names = tuple((folder / "wnids.txt").read_text().split())
        if split == "train":
            pairs = [(p, name) for name in names for p in images_under(folder / "train" / name)]
        else:
            lines = map(str.split, (folder / "val/val_annotations.txt").read_text().splitlines())
            images = folder / "val/images"
            pairs = [(images / Path(line[0]).name, line[1]) for line in lines if line]
        labels = [names.index(name) for _, name in pairs]
    return from_files(folder, [path for path, _ in pairs], size, labels, names)


def flowers(folder: Path, labels: Path, splits: Path, split: str, size: Size | None) -> Samples:
    with _parsing(splits):
        key = {"train": "trnid", "val": "valid", "test": "tstid"}[split]
        numbers = scipy.io.loadmat(splits)[key].ravel().astype(int)
    with _parsing(labels):
        classes = scipy.io.loadmat(labels)["labels"].ravel()[numbers - 1].astype(int) - 1
    paths = [folder / f"image_{number:05d}.jpg" for number in numbers]
    return from_files(folder, paths, size, classes, numbered(102, first=1))
