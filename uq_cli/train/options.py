"""The options of a training run. Each field is both a flag of `uq train` and a keyword of `fit`."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from uq_cli.options import choose, fields_of, flag
from uq_cli.spec import UqError
from uq_cli.text import split
from uq_cli.train.settings import HUB
from uq_cli.train.user_code import CODE_OPTIONS, name_of


def _flag(panel: str, metavar: str, help: str, parsed_as: Any = str, default: Any = None) -> Any:
    help = help if default is None else f"{help} Default: {default}."
    return flag(metavar, help, default, parsed_as, panel=panel)


_data, _training, _method = (partial(_flag, panel) for panel in ("Data", "Training", "Method"))

_KEEPABLE = ("features", "inputs")
_MINIMUM = {"members": 1, "runs": 1, "epochs": 1, "batch_size": 2, "image_size": 1, "margin": -1}
_MINIMUM |= dict.fromkeys(("seed", "val_size", "beta", "warmup", "fisher", "weight_decay"), 0)


@dataclass(frozen=True)
class TrainOptions:
    """What decides a run's result. None leaves the choice to the data set or the method."""

    data: str = _data(
        "NAME",
        "digits, mnist, fashion-mnist, cifar10, cifar100, cifar10-n, cifar100-n, svhn, "
        "tinyimagenet, flowers102, bloodmnist, pathmnist, tissuemnist, organamnist; or your own "
        "NPZ, HDF5 or image folder.",
        default="digits",
    )
    ood: Sequence[str] | None = _data(
        "NAME",
        "An OOD set: any --data; photos, cifar10-c, imagenet-a, -r, -o, bdd100k; or the test set "
        "under noise, blur, rain or fog, with a strength as in fog:3. Repeatable.",
        list[str],
    )
    classes: str | None = _data("LIST", "Train on these classes, such as 0-5. The rest are OOD.")
    label_noise: str | None = _data("PAIRS", "Swap paired labels half the time, such as 1-7,3-8.")
    val_size: int | None = _data("N", "Validation rows. Default: 10%, at most 5,000.", int)
    image_size: int | None = _data("N", "Resize images to N x N.", int)
    keep: Sequence[str] | None = _data(
        "ARRAY",
        "Also save features (the backbone's, which detectors need) or inputs. Repeatable.",
        list[str],
    )

    recipe: str | None = _training("KIND", "Use the training defaults of edl or of ensemble.")
    model: str | None = _training(
        "MODEL",
        "linear, mlp, cnn, resnet18; hf:NAME, a pretrained model from the Hugging Face hub or a "
        "folder; or package.module:factory.",
    )
    pretrained: str | None = _training("RUN", "Start from the backbones of an earlier run.")
    epochs: int | None = _training("N", "Passes over the data. Default: set by --data.", int)
    batch_size: int | None = _training("N", "Rows per batch. Lower it to save memory.", int)
    lr: float | None = _training("RATE", "Learning rate. Default: set by --data.", float)
    weight_decay: float | None = _training("W", "L2 penalty. Default: set by --data.", float)
    dropout: float | None = _training("P", "Share of units to drop, as for MC dropout.", float)
    freeze: bool = flag(
        "",
        "Train only the head, on features that are computed once.",
        False,
        bool,
        panel="Training",
    )
    seed: int = _training("N", "Seed for the weights, batches and augmentation.", int, 0)
    runs: int = _training("R", "Repeat with R seeds, for a mean and deviation.", int, 1)

    members: int = _method("M", "Networks in an ensemble; 1 is the softmax baseline.", int, 5)
    loss: str | None = _method(
        "LOSS", "An ensemble's loss: log (default), brier, spherical, or package.module:function."
    )

    method: str = _method(
        "NAME",
        "vi-edl, edl, i-edl, r-edl, re-edl, f-edl, natpn, or package.module:Class.",
        str,
        "vi-edl",
    )
    beta: float | None = _method("B", "Weight of the KL term. VI-EDL's default: 0.5.", float)
    prior: float | str | Sequence[float] | None = _method(
        "P", "The Dirichlet's prior: one number, or one per class. VI-EDL's default: 1."
    )
    warmup: float | None = _method("N", "Epochs until the KL term has its full weight.", int)
    head: str | None = _method("HEAD", "The last layer: cosine (VI-EDL's default) or linear.")
    scale: float = _method("S", "The cosine head's starting scale.", float, 10)
    margin: float | None = _method(
        "M", "Its starting margin. Default: 50 / scale^2, up to 0.5.", float
    )
    fisher: float | None = _method("C", "Weight of I-EDL's log determinant. Default: 0.05.", float)
    flow: str | None = _method("FLOW", "NatPN's density: maf (default) or radial.")

    def __post_init__(self) -> None:
        for name, least in _MINIMUM.items():
            if (value := getattr(self, name)) is not None and not least <= value < math.inf:
                option = name.replace("_", "-")
                raise UqError(f"--{option} is {value}. Give a finite number of {least} or more.")
        for name in ("lr", "scale"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise UqError(f"--{name} is {value}. Give a finite number above 0.")
        if self.dropout is not None and not 0 <= self.dropout < 1:
            raise UqError(f"--dropout is {self.dropout}. Give a share from 0 to below 1.")


TRAINING = fields_of(TrainOptions)
PREDICTING = {name: TRAINING[name] for name in ("keep", "batch_size")}
ENSEMBLE_ONLY = ("members", "loss")
EDL_ONLY = ("method", "beta", "prior", "warmup", "head", "scale", "margin", "fisher", "flow")


def with_full_path(model: str) -> str:
    """hf:FOLDER as it is found from any other folder. Any other model stays as it is."""
    folder = os.path.expanduser(model.removeprefix(HUB))
    return (
        HUB + os.path.realpath(folder) if model.startswith(HUB) and os.path.isdir(folder) else model
    )


def given_options(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The training options that the caller set, in the form that run.json keeps.

    `data` and `ood` must be names by now.
    """
    given = {name: v for name, v in keywords.items() if name in TRAINING and v is not None}
    given |= {name: name_of(given[name]) for name in CODE_OPTIONS if name in given}
    if "model" in given:
        given["model"] = with_full_path(given["model"])
    if "pretrained" in given:
        given["pretrained"] = str(Path(given["pretrained"]).expanduser().resolve())
    if "keep" in given:
        given["keep"] = [choose("array to keep", key, _KEEPABLE) for key in split(given["keep"])]
    return {name: v.tolist() if hasattr(v, "tolist") else v for name, v in given.items()}
