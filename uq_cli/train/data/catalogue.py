"""The named data sets: where each comes from, and how it splits."""

import dataclasses
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from uq_cli.spec import UqError
from uq_cli.train.data import readers
from uq_cli.train.data.arrays import file_splits
from uq_cli.train.data.download import DatasetFiles, Remote
from uq_cli.train.data.images import Size, folder_splits, read_folder
from uq_cli.train.data.samples import Samples, Splits, numbered

# The mean and the deviation of each channel.
ChannelMoments = tuple[tuple[float, ...], tuple[float, ...]]


@dataclass(frozen=True)
class LoadRequest:
    """What a named set needs in order to load its splits."""

    files: DatasetFiles
    size: Size | None
    resources: ExitStack
    corruption: str | None = None  # These two are for CIFAR-10-C.
    severity: int = 0


@dataclass(frozen=True)
class NamedSet:
    splits: Callable[[LoadRequest], Splits]
    family: str | None = None  # The set whose files, classes and recipe it shares.
    moments: ChannelMoments | None = None  # The published values. If None, they are measured.
    label_noise: str | None = None


def _each(
    load: Callable[[LoadRequest, str], Samples], *splits: str
) -> Callable[[LoadRequest], Splits]:
    return lambda request: {split: partial(load, request, split) for split in splits}


_TORONTO = "https://www.cs.toronto.edu/~kriz/"
_STANFORD = "http://ufldl.stanford.edu/housenumbers/"
_CS231N = "http://cs231n.stanford.edu/"
_ZENODO = "https://zenodo.org/record/2535967/files/"
_BERKELEY = "https://people.eecs.berkeley.edu/~hendrycks/"
_OXFORD = "https://www.robots.ox.ac.uk/~vgg/data/flowers/102/"
_MEDMNIST = "https://zenodo.org/records/10519652/files/{}.npz?download=1"
_MNIST = "https://ossci-datasets.s3.amazonaws.com/mnist/"
_FASHION = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"


def _idx_files(base: str, *checksums: str) -> list[Remote]:
    """Each checksum is a file's MD5, a space, and its MD5 when unzipped."""
    names = [f"{s}-{part}" for s in ("train", "t10k") for part in ("images-idx3", "labels-idx1")]
    pairs = zip(names, checksums, strict=True)
    return [Remote(f"{base}{name}-ubyte.gz", *md5s.split()) for name, md5s in pairs]


# The files that each data set needs.
REMOTES = {
    "cifar10": [Remote(f"{_TORONTO}cifar-10-binary.tar.gz", "c32a1d4ab5d03f1284b67883e8d87530")],
    "cifar100": [Remote(f"{_TORONTO}cifar-100-binary.tar.gz", "03b5dce01913d631647c71ecec9e9cb8")],
    "cifar10-c": [Remote(f"{_ZENODO}CIFAR-10-C.tar", "56bf5dcef84df0e2308c6dcbcbbd8499")],
    "svhn": [
        Remote(f"{_STANFORD}train_32x32.mat", "e26dedcc434d2e4c54c9b2d4a06d8373"),
        Remote(f"{_STANFORD}test_32x32.mat", "eb5a983be6a315427106f1b164d9cef3"),
    ],
    "tinyimagenet": [Remote(f"{_CS231N}tiny-imagenet-200.zip", "90528d7ca1a48142e341f4ef8d21d0de")],
    "imagenet-a": [Remote(f"{_BERKELEY}imagenet-a.tar", "c3e55429088dc681f30d81f4726b6595")],
    "imagenet-r": [Remote(f"{_BERKELEY}imagenet-r.tar", "a61312130a589d0ca1a8fca1f2bd3337")],
    "imagenet-o": [Remote(f"{_BERKELEY}imagenet-o.tar", "86bd7a50c1c4074fb18fc5f219d6d50b")],
    "flowers102": [
        Remote(f"{_OXFORD}102flowers.tgz", "52808999861908f626f3c1f4e79d11fa"),
        Remote(f"{_OXFORD}imagelabels.mat", "e0620be6f572b9609742df49c70aed4d"),
        Remote(f"{_OXFORD}setid.mat", "a5357ecc9cb78c4bef273ce3793fc85c"),
    ],
    "bloodmnist": [Remote(_MEDMNIST.format("bloodmnist"), "7053d0359d879ad8a5505303e11de1dc")],
    "pathmnist": [Remote(_MEDMNIST.format("pathmnist"), "a8b06965200029087d5bd730944a56c1")],
    "tissuemnist": [Remote(_MEDMNIST.format("tissuemnist"), "ebe78ee8b05294063de985d821c1c34b")],
    "organamnist": [Remote(_MEDMNIST.format("organamnist"), "68e3f8846a6bd62f0c9bf841c0d9eacc")],
    "mnist": _idx_files(
        _MNIST,
        "f68b3c2dcbeaaa9fbdd348bbdeb94873 6bbc9ace898e44ae57da46a324031adb",
        "d53e105ee54ea40749a09fcbcd1e9432 a25bea736e30d166cdddb491f175f624",
        "9fb629c4189551a2d022fa330f9573f3 2646ac647ad5339dbf082846283269ea",
        "ec29112dd5afa0611ce80d1b7f02629c 27ae3e4e09519cfbb04c329615203637",
    ),
    "fashion-mnist": _idx_files(
        _FASHION,
        "8d4fb7e6c68d591d4c3dfef9ec88bf0d f4a8712d7a061bf5bd6d2ca38dc4d50a",
        "25c81989df183df01b3e8a0aad5dffbe 9018921c3c673c538a1fc5bad174d6f9",
        "bef4ecab320f06d8554ea6380940ec79 8181f5470baa50b63fa0f6fddb340f0a",
        "bb300cfdad3c16e7a12a480ee83cd310 15d484375f8d13e6eb1aabb0c3f46965",
    ),
}

_CIFAR10_CLASSES = "airplane automobile bird cat deer dog frog horse ship truck"
_CLOTHES = "T-shirt trouser pullover dress coat sandal shirt sneaker bag boot"


def _idx(name: str, request: LoadRequest, split: str) -> Samples:
    """MNIST or Fashion-MNIST, whose files have the same names."""
    other = "fashion-mnist" if name == "mnist" else "mnist"
    pair = slice(0, 2) if split == "train" else slice(2, 4)
    images, labels = map(request.files.file, REMOTES[name][pair], REMOTES[other][pair])
    return readers.idx(images, labels, numbered(10) if name == "mnist" else tuple(_CLOTHES.split()))


def _cifar10(request: LoadRequest, split: str) -> Samples:
    folder = request.files.folder(REMOTES["cifar10"][0], "cifar-10-batches-bin")
    files = [f"data_batch_{i}.bin" for i in range(1, 6)] if split == "train" else ["test_batch.bin"]
    return readers.cifar(folder, files, 1, "batches.meta.txt")


def _cifar100(request: LoadRequest, split: str) -> Samples:
    folder = request.files.folder(REMOTES["cifar100"][0], "cifar-100-binary")
    return readers.cifar(folder, [f"{split}.bin"], 2, "fine_label_names.txt")


def _cifar10_c(request: LoadRequest, _: str) -> Samples:
    folder = request.files.folder(REMOTES["cifar10-c"][0], "CIFAR-10-C")
    classes = tuple(_CIFAR10_CLASSES.split())
    return readers.cifar10_c(folder, request.corruption, request.severity, classes)


def _svhn(request: LoadRequest, split: str) -> Samples:
    return readers.svhn(request.files.file(REMOTES["svhn"][split == "test"]))


def _tinyimagenet(request: LoadRequest, split: str) -> Samples:
    folder = request.files.folder(REMOTES["tinyimagenet"][0], "tiny-imagenet-200")
    return readers.tinyimagenet(folder, split, request.size)


def _imagenet(name: str, request: LoadRequest, _: str) -> Samples:
    images = read_folder(request.files.folder(REMOTES[name][0], name), request.size)
    return dataclasses.replace(images, labels=None, class_names=())


def _flowers(request: LoadRequest, split: str) -> Samples:
    archive, *tables = REMOTES["flowers102"]
    labels, splits = map(request.files.file, tables)
    return readers.flowers(
        request.files.folder(archive, "jpg"), labels, splits, split, request.size
    )


def _medmnist(name: str, request: LoadRequest) -> Splits:
    return file_splits(request.files.file(REMOTES[name][0]), request.resources)


def _bdd100k(request: LoadRequest) -> Splits:
    if not (found := request.files.find("images/100k")):
        raise UqError(
            "bdd100k: it needs a manual download. Get '100K Images' from "
            "https://dl.cv.ethz.ch/bdd100k/data/, and give --data-dir the folder that holds "
            "bdd100k/images/100k."
        )
    return folder_splits(found[0], request.size)


_BOTH = ("train", "test")
_CIFAR10 = NamedSet(
    _each(_cifar10, *_BOTH), "cifar10", ((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010))
)
_CIFAR100 = NamedSet(
    _each(_cifar100, *_BOTH), "cifar100", ((0.5071, 0.4865, 0.4409), (0.2673, 0.2564, 0.2762))
)
_NOISY_PAIRS = "1-7,3-8,2-5"

NAMED = {
    "digits": NamedSet(lambda _: {"all": readers.digits}, moments=((0.3053,), (0.3760,))),
    "photos": NamedSet(lambda request: {"test": partial(readers.photos, request.size)}),
    "mnist": NamedSet(_each(partial(_idx, "mnist"), *_BOTH), moments=((0.1307,), (0.3081,))),
    "fashion-mnist": NamedSet(
        _each(partial(_idx, "fashion-mnist"), *_BOTH), moments=((0.2860,), (0.3530,))
    ),
    "cifar10": _CIFAR10,
    "cifar100": _CIFAR100,
    "cifar10-n": dataclasses.replace(_CIFAR10, label_noise=_NOISY_PAIRS),
    "cifar100-n": dataclasses.replace(
        _CIFAR100, label_noise=f"{_NOISY_PAIRS},10-20,40-50,90-99,25-75,17-71,13-31,24-42"
    ),
    "cifar10-c": NamedSet(_each(_cifar10_c, "test")),
    "svhn": NamedSet(
        _each(_svhn, *_BOTH), moments=((0.4377, 0.4438, 0.4728), (0.1980, 0.2010, 0.1970))
    ),
    "tinyimagenet": NamedSet(
        _each(_tinyimagenet, *_BOTH), moments=((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    ),
    **{
        f"imagenet-{x}": NamedSet(_each(partial(_imagenet, f"imagenet-{x}"), "test")) for x in "aro"
    },
    "flowers102": NamedSet(_each(_flowers, "train", "val", "test")),
    **{
        name: NamedSet(partial(_medmnist, name), moments=((0.5,), (0.5,)))
        for name in ("bloodmnist", "pathmnist", "tissuemnist", "organamnist")
    },
    "bdd100k": NamedSet(_bdd100k),
}
ALIASES = {"organmnist": "organamnist", "flowers": "flowers102"}
