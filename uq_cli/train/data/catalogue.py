"""The named data sets: how each is read and splits, and its published constants."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from uq_cli.train.data import readers
from uq_cli.train.data.readers import LoadRequest
from uq_cli.train.data.samples import Samples, Splits

# The mean and the deviation of each channel.
ChannelMoments = tuple[tuple[float, ...], tuple[float, ...]]


@dataclass(frozen=True)
class NamedSet:
    splits: Callable[[LoadRequest], Splits]
    moments: ChannelMoments | None = None  # The published values. If None, they are measured.
    family: str | None = None  # Another set, whose files, classes and recipe it shares.
    label_noise: str | None = None


def _each(
    read: Callable[[LoadRequest, str], Samples], splits: tuple[str, ...] = ("train", "test")
) -> Callable[[LoadRequest], Splits]:
    return lambda request: {split: partial(read, request, split) for split in splits}


_CIFAR10 = NamedSet(_each(readers.cifar10), ((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)))
_CIFAR100 = NamedSet(_each(readers.cifar100), ((0.5071, 0.4865, 0.4409), (0.2673, 0.2564, 0.2762)))
_CIFAR10_PAIRS = "1-7,3-8,2-5"
_CIFAR100_PAIRS = f"{_CIFAR10_PAIRS},10-20,40-50,90-99,25-75,17-71,13-31,24-42"
_IMAGENET = NamedSet(_each(readers.imagenet, ("test",)))
_MEDMNIST = NamedSet(readers.medmnist, ((0.5,), (0.5,)))

NAMED = {
    "digits": NamedSet(_each(readers.digits, ("all",)), ((0.3053,), (0.3760,))),
    "photos": NamedSet(_each(readers.photos, ("test",))),
    "mnist": NamedSet(_each(readers.mnist), ((0.1307,), (0.3081,))),
    "fashion-mnist": NamedSet(_each(readers.mnist), ((0.2860,), (0.3530,))),
    "cifar10": _CIFAR10,
    "cifar100": _CIFAR100,
    "cifar10-n": replace(_CIFAR10, family="cifar10", label_noise=_CIFAR10_PAIRS),
    "cifar100-n": replace(_CIFAR100, family="cifar100", label_noise=_CIFAR100_PAIRS),
    "cifar10-c": NamedSet(_each(readers.cifar10_c, ("test",))),
    "svhn": NamedSet(_each(readers.svhn), ((0.4377, 0.4438, 0.4728), (0.1980, 0.2010, 0.1970))),
    "tinyimagenet": NamedSet(
        _each(readers.tinyimagenet), ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    ),
    **dict.fromkeys(("imagenet-a", "imagenet-r", "imagenet-o"), _IMAGENET),
    "flowers102": NamedSet(_each(readers.flowers, ("train", "val", "test"))),
    **dict.fromkeys(("bloodmnist", "pathmnist", "tissuemnist", "organamnist"), _MEDMNIST),
    "bdd100k": NamedSet(readers.bdd100k),
}
ALIASES = {"organmnist": "organamnist", "flowers": "flowers102"}
