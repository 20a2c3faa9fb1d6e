"""The official layouts of the named data sets."""

import gzip
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.io

from uq_cli.backend import HostArray
from uq_cli.spec import UqError, unknown
from uq_cli.text import listed
from uq_cli.train.data.arrays import file_splits
from uq_cli.train.data.download import DatasetFiles
from uq_cli.train.data.images import Size, folder_splits, from_files, images_under
from uq_cli.train.data.samples import Samples, Splits, numbered

_CIFAR_IMAGE = (3, 32, 32)
_CIFAR10_CLASSES = "airplane automobile bird cat deer dog frog horse ship truck"
_CLOTHES = "T-shirt trouser pullover dress coat sandal shirt sneaker bag boot"
SEVERITIES = 5
# CIFAR-10-C's archive has four more, which are meant for validation.
_BENCHMARK = (
    *("brightness", "contrast", "defocus_blur", "elastic_transform", "fog", "frost"),
    *("gaussian_noise", "glass_blur", "impulse_noise", "jpeg_compression", "motion_blur"),
    *("pixelate", "shot_noise", "snow", "zoom_blur"),
)


@dataclass(frozen=True)
class LoadRequest:
    """What a named set needs in order to load its splits."""

    files: DatasetFiles
    size: Size | None
    resources: ExitStack
    corruption: str | None = None  # These two are for CIFAR-10-C.
    severity: int = 0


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


def digits(request: LoadRequest, split: str) -> Samples:
    from sklearn.datasets import load_digits

    bunch = load_digits()
    return Samples.of((bunch.images[:, None] / 16).astype(np.float32), bunch.target, numbered(10))


def photos(request: LoadRequest, split: str) -> Samples:
    """1,000 random patches of the two photographs that scikit-learn ships."""
    from sklearn.datasets import load_sample_images

    pictures, rng = np.stack(load_sample_images().images), np.random.default_rng(0)
    height, width = np.minimum(request.size or (8, 8), 256)
    corners = rng.integers(np.subtract(pictures.shape[:3], (0, height, width)), size=(1000, 3))
    patches = [pictures[i, top : top + height, left : left + width] for i, top, left in corners]
    return Samples.of(np.stack(patches).transpose(0, 3, 1, 2))


def mnist(request: LoadRequest, split: str) -> Samples:
    """MNIST or Fashion-MNIST."""

    def read(path: Path, axes: int) -> HostArray:
        with _parsing(path):
            raw = gzip.decompress(path.read_bytes())
            if raw[:4] != bytes([0, 0, 8, axes]):
                raise ValueError("not an IDX file of bytes")
            shape = np.frombuffer(raw, ">u4", axes, 4)
            return np.frombuffer(raw, np.uint8, offset=4 + 4 * axes).reshape(shape)

    prefix = "train" if split == "train" else "t10k"
    images = request.files.file(f"{prefix}-images-idx3-ubyte.gz")
    labels = request.files.file(f"{prefix}-labels-idx1-ubyte.gz")
    names = numbered(10) if request.files.name == "mnist" else tuple(_CLOTHES.split())
    with _parsing(labels):
        return _labelled(read(images, 3)[:, None], read(labels, 1), names)


def cifar10(request: LoadRequest, split: str) -> Samples:
    files = [f"data_batch_{i}.bin" for i in range(1, 6)] if split == "train" else ["test_batch.bin"]
    return _cifar(request.files.folder("cifar-10-batches-bin"), files, 1, "batches.meta.txt")


def cifar100(request: LoadRequest, split: str) -> Samples:
    folder = request.files.folder("cifar-100-binary")
    return _cifar(folder, [f"{split}.bin"], 2, "fine_label_names.txt")


def _cifar(folder: Path, files: list[str], label_bytes: int, names_file: str) -> Samples:
    """A record is its labels, of which the last is the fine one, and then three colour planes."""
    with _parsing(folder):
        size = label_bytes + int(np.prod(_CIFAR_IMAGE))
        parts = [np.fromfile(folder / name, np.uint8).reshape(-1, size) for name in files]
        records = np.concatenate(parts)
        names = tuple((folder / names_file).read_text().split())
        images = records[:, label_bytes:].reshape(-1, *_CIFAR_IMAGE)
        return _labelled(images, records[:, label_bytes - 1], names)


def cifar10_c(request: LoadRequest, split: str) -> Samples:
    """One corruption at one severity, or the benchmark's 15 one after another."""
    folder, names = request.files.folder("CIFAR-10-C"), tuple(_CIFAR10_CLASSES.split())
    corruption, severity = request.corruption, request.severity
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


def svhn(request: LoadRequest, split: str) -> Samples:
    path = request.files.file(f"{split}_32x32.mat")
    with _parsing(path):
        stored = scipy.io.loadmat(path, variable_names=["X", "y"])
        labels = stored["y"] % 10  # The digit 0 is stored as 10.
        return _labelled(stored["X"].transpose(3, 2, 0, 1), labels, numbered(10))


def tinyimagenet(request: LoadRequest, split: str) -> Samples:
    """Classes are in the order of wnids.txt. The test split is the official, labelled, `val`."""
    folder = request.files.folder("tiny-imagenet-200")
    with _parsing(folder):
        names = tuple((folder / "wnids.txt").read_text().split())
        if split == "train":
            pairs = [(p, name) for name in names for p in images_under(folder / "train" / name)]
        else:
            lines = map(str.split, (folder / "val/val_annotations.txt").read_text().splitlines())
            images = folder / "val/images"
            pairs = [(images / Path(line[0]).name, line[1]) for line in lines if line]
        labels = [names.index(name) for _, name in pairs]
    return from_files(folder, [path for path, _ in pairs], request.size, labels, names)


def imagenet(request: LoadRequest, split: str) -> Samples:
    """ImageNet-A, -R or -O, without labels."""
    folder = request.files.folder(request.files.name)
    return from_files(folder, images_under(folder), request.size)


def flowers(request: LoadRequest, split: str) -> Samples:
    labels, splits = map(request.files.file, ("imagelabels.mat", "setid.mat"))
    folder = request.files.folder("jpg")
    with _parsing(splits):
        key = {"train": "trnid", "val": "valid", "test": "tstid"}[split]
        numbers = scipy.io.loadmat(splits)[key].ravel().astype(int)
    with _parsing(labels):
        classes = scipy.io.loadmat(labels)["labels"].ravel()[numbers - 1].astype(int) - 1
    paths = [folder / f"image_{number:05d}.jpg" for number in numbers]
    return from_files(folder, paths, request.size, classes, numbered(102, first=1))


def medmnist(request: LoadRequest) -> Splits:
    return file_splits(request.files.file(f"{request.files.name}.npz"), request.resources)


def bdd100k(request: LoadRequest) -> Splits:
    if not (found := request.files.find("images/100k")):
        raise UqError(
            "bdd100k: it needs a manual download. Get '100K Images' from "
            "https://dl.cv.ethz.ch/bdd100k/data/, and give --data-dir the folder that holds "
            "bdd100k/images/100k."
        )
    return folder_splits(found[0], request.size)
