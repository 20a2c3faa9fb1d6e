"""The options of training and predicting. Each field is both a flag and a Python keyword."""

import math
import os
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from uq_cli.options import SCORING, choose, fields_of, flag
from uq_cli.spec import UqError
from uq_cli.text import canonical, split
from uq_cli.train.settings import HUB
from uq_cli.train.user_code import CODE_OPTIONS, name_of


def _flag(panel: str, metavar: str, help: str, parsed_as: Any = str, default: Any = None) -> Any:
    if default is not None and parsed_as is not bool:
        help += f" Default: {default}."
    return flag(metavar, help, default, parsed_as, panel=panel)


_data, _training, _method, _option = (
    partial(_flag, panel) for panel in ("Data", "Training", "Method", "Options")
)

_KEEPABLE = ("features", "inputs")
_KEEP_HELP = "Also save features (the backbone's, which detectors need) or inputs. Repeatable."
_DATA_DIR_HELP = "Look here for data sets before downloading them."
_MINIMUM = {"members": 1, "runs": 1, "epochs": 1, "batch_size": 2, "image_size": 1, "margin": -1}
_MINIMUM |= dict.fromkeys(("seed", "val_size", "beta", "warmup", "fisher", "weight_decay"), 0)
_IN_WORDS = {int: "a whole number", float: "a number", bool: "True or False"}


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
    keep: Sequence[str] | None = _data("ARRAY", _KEEP_HELP, list[str])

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
    freeze: bool = _training(
        "", "Train only the head, on features that are computed once.", bool, False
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
    warmup: int | float | None = _method("N", "Epochs until the KL term has its full weight.", int)
    head: str | None = _method("HEAD", "The last layer: cosine (VI-EDL's default) or linear.")
    scale: float = _method("S", "The cosine head's starting scale.", float, 10)
    margin: float | None = _method(
        "M", "Its starting margin. Default: 50 / scale^2, up to 0.5.", float
    )
    fisher: float | None = _method("C", "Weight of I-EDL's log determinant. Default: 0.05.", float)
    flow: str | None = _method("FLOW", "NatPN's density: maf (default) or radial.")

    def __post_init__(self) -> None:
        _check_minimums(self)
        for name in ("lr", "scale"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise UqError(f"--{name} is {value}. Give a finite number above 0.")
        if self.dropout is not None and not 0 <= self.dropout < 1:
            raise UqError(f"--dropout is {self.dropout}. Give a share from 0 to below 1.")
        for name in ("recipe", "model", "loss", "method", "head", "flow"):
            value = getattr(self, name)
            if value and ":" not in value:  # The names of code and of hub models stay as they are.
                vars(self)[name] = canonical(value).replace("_", "" if name == "model" else "-")


@dataclass(frozen=True)
class FolderOptions:
    """Where a run's files are, and which part of it this job does. No result depends on them."""

    data_dir: str | None = _data("DIR", _DATA_DIR_HELP)
    out: str | None = _option("DIR", "Default: a new numbered folder under runs/.")
    resume: bool = _option("", "Continue the run in --out, or the newest under runs/.", bool, False)
    overwrite: bool = _option("", "Replace what is there already.", bool, False)
    member: int | None = _method("I", "Train only member I, from 0: one job of an array.", int)

    @property
    def joins(self) -> bool:
        """Whether the job goes on with a run that it finds in the folder."""
        return self.resume or self.member is not None

    def __post_init__(self) -> None:
        if self.overwrite and self.joins:
            raise UqError(
                "--overwrite starts the whole run again. Leave out --resume and --member."
            )
        if self.member is not None and self.out is None:
            raise UqError("--member needs --out, so that every job writes to the same run.")


@dataclass(frozen=True)
class PredictOptions:
    split: str = flag("SPLIT", "test (default), val or train.", "test", panel="Data")
    data_dir: str | None = _data("DIR", _DATA_DIR_HELP)
    keep: Sequence[str] | None = _data("ARRAY", _KEEP_HELP, list[str])
    mc_samples: int | None = _flag(
        "MC dropout", "N", "Keep dropout on, and save N passes as members.", int
    )
    seed: int = _flag("MC dropout", "N", "Seed for every random draw.", int, 0)
    batch_size: int | None = _training("N", "Rows per batch. Lower it to save memory.", int)
    out: str | None = _option("PATH", "A folder or an .h5 file. Default: RUN.")
    overwrite: bool = _option("", "Replace what is there already.", bool, False)
    model: str | None = _option("MODEL", "Needed again if it was your own code.")
    method: str | None = _option("NAME", "Needed again if it was your own code.")

    def __post_init__(self) -> None:
        _check_minimums(self)
        if self.mc_samples is not None and self.mc_samples < 1:
            raise UqError(f"--mc-samples is {self.mc_samples}. Give 1 or more, such as 20.")
        vars(self)["split"] = choose("split", self.split, ("test", "val", "train"))


_SHARED = {name: SCORING[name] for name in ("device", "threads", "allow")}
TRAINING = fields_of(TrainOptions)
FITTING = TRAINING | fields_of(FolderOptions) | _SHARED
PREDICTING = fields_of(PredictOptions) | _SHARED
ENSEMBLE_ONLY = ("members", "loss")
EDL_ONLY = ("method", "beta", "prior", "warmup", "head", "scale", "margin", "fisher", "flow")


def _check_minimums(options: object) -> None:
    for name, least in _MINIMUM.items():
        if (value := getattr(options, name, None)) is not None and not least <= value < math.inf:
            option = name.replace("_", "-")
            raise UqError(f"--{option} is {value}. Give a finite number of {least} or more.")


def given_options(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The options that the caller set, each of its field's type, as run.json keeps them.

    `data` and `ood` must be names by now.
    """
    given = {name: name_of(v) if name in CODE_OPTIONS else v for name, v in keywords.items()}
    if "keep" in given:
        given["keep"] = [choose("array to keep", key, _KEEPABLE) for key in split(given["keep"])]
    given = {name: _converted(name, value) for name, value in given.items()}
    if given.get("model", "").startswith(HUB):
        folder = os.path.expanduser(given["model"].removeprefix(HUB))
        if os.path.isdir(folder):
            given["model"] = HUB + os.path.realpath(folder)
    if "pretrained" in given:
        given["pretrained"] = str(Path(given["pretrained"]).expanduser().resolve())
    return given


def _converted(name: str, value: Any) -> Any:
    field = FITTING.get(name) or PREDICTING[name]
    try:
        plain = msgspec.to_builtins(value, builtin_types=[bytes], enc_hook=_as_builtin)
        return msgspec.convert(plain, field.type, strict=False)
    except (TypeError, msgspec.ValidationError):
        wanted = _IN_WORDS.get(field.metadata["parsed_as"], "text")
        raise UqError(
            f"{name}= is {reprlib.repr(value)}. Give {wanted}, as on the command line."
        ) from None


def _as_builtin(value: Any) -> Any:
    if hasattr(value, "tolist"):  # An array, a tensor or one of NumPy's numbers.
        return value.tolist()
    return list(value) if isinstance(value, Iterable) else os.fspath(value)
