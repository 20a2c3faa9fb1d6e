"""The official addresses and checksums of the named data sets' files."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Remote:
    """A file that can be downloaded."""

    url: str
    md5: str
    unzipped_md5: str | None = None  # Recognises a file that was compressed again.

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2].partition("?")[0]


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


# The files that each data set needs. If one is an archive, it is the first.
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
