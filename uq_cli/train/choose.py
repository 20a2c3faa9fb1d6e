"""From the options that the user gave, and the data set's defaults, to a run's settings."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from uq_cli.spec import UqError, unknown
from uq_cli.store.verify.checks import check_prior
from uq_cli.text import canonical
from uq_cli.train.backbones import is_users_own
from uq_cli.train.methods import METHODS
from uq_cli.train.methods.evidence import COSINE_DEFAULTS, HEADS
from uq_cli.train.methods.softmax import LOSSES
from uq_cli.train.methods.vi_edl import COLLAPSE, ViEdl
from uq_cli.train.settings import ENSEMBLE, Objective, Recipe

_KINDS = (ENSEMBLE, "edl")
_SMALL_MLP = Recipe("mlp", batch_size=64)
# On digits, VI-EDL's vacuity fails on photos for some seeds with the MLP or with fewer steps.
_TINY_IMAGES = Recipe("cnn", batch_size=32)
_SMALL_CNN = Recipe("cnn", epochs=10, batch_size=128, lr=2e-3, schedule="cosine")
_VI_EDL_PAPER = Recipe()
_CROP_AND_FLIP = ("crop", "flip")
_RISK_PAPER = Recipe("resnet18", 200, 128, 0.1, "sgd", 5e-4, "cosine", _CROP_AND_FLIP)

# The lowest value of each numeric option, and whether that value itself is allowed.
_BOUNDS = {
    "members": (1, True),
    "runs": (1, True),
    "epochs": (1, True),
    "batch_size": (2, True),
    "lr": (0, False),
    "seed": (0, True),
    "val_size": (0, True),
    "image_size": (1, True),
    "beta": (0, True),
    "warmup": (0, True),
    "fisher": (0, True),
    "scale": (0, False),
    "margin": (-1, True),
}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def check_options(kind: str, options: Mapping[str, Any]) -> str:
    """Refuse what is wrong whatever the data. Gives the method's name."""
    if kind not in _KINDS:
        raise unknown("kind of model", kind, _KINDS)
    for name, (least, allowed) in _BOUNDS.items():
        value = options.get(name)
        if value is not None and not (least < value < math.inf or (allowed and value == least)):
            bound = f"of {least} or more" if allowed else f"above {least}"
            raise UqError(f"{flag(name)} is {value}. Give a finite number {bound}.")
    rivals = [name for name in METHODS if name != ENSEMBLE]
    choices = {"loss": list(LOSSES), "head": list(HEADS), "method": rivals, "recipe": list(_KINDS)}
    for name, known in choices.items():
        if name in options and _spelt(options[name]) not in known:
            raise unknown(name, options[name], known)
    method = ENSEMBLE if kind == ENSEMBLE else _spelt(options.get("method", ViEdl.name))
    usable = {*METHODS[method].defaults, *(("members",) if kind == ENSEMBLE else ("method",))}
    if _spelt(options.get("head", METHODS[method].defaults.get("head", ""))) == "cosine":
        usable |= set(COSINE_DEFAULTS)
    for name in ("members", *(field.name for field in dataclasses.fields(Objective))):
        if name in options and name not in usable:
            user = "a linear head" if name in COSINE_DEFAULTS and "head" in usable else method
            raise UqError(f"{flag(name)} has no meaning for {user}. Leave it out.")
    return method


def _spelt(name: str) -> str:
    return canonical(name).replace("_", "-")


def choose_recipe(
    method: str, family: str, shape: tuple[int, ...], options: Mapping[str, Any]
) -> Recipe:
    """`family` is the data set's name, or empty for the user's own."""
    as_ensemble = _spelt(options.get("recipe", method)) == ENSEMBLE
    if len(shape) == 1:
        recipe = _SMALL_MLP
    elif math.prod(shape) <= 64:
        recipe = dataclasses.replace(_TINY_IMAGES, epochs=12 if as_ensemble else 50)
    elif family in ("mnist", "fashion-mnist"):
        recipe = _SMALL_CNN
    elif not family:
        recipe = dataclasses.replace(_SMALL_CNN, epochs=30, batch_size=64)
    elif family not in ("cifar10", "cifar100", "tinyimagenet"):
        recipe = _VI_EDL_PAPER
    elif not as_ensemble:
        recipe = dataclasses.replace(_VI_EDL_PAPER, augment=_CROP_AND_FLIP)
    elif family == "cifar100":
        recipe = dataclasses.replace(
            _RISK_PAPER, schedule="steps", augment=(*_CROP_AND_FLIP, "rotate")
        )
    else:
        recipe = _RISK_PAPER
    settable = ("model", "epochs", "batch_size", "lr", "pretrained")
    given = {name: options[name] for name in settable if name in options}
    if "model" in given and not is_users_own(given["model"]):
        given["model"] = canonical(given["model"]).replace("_", "")
    return dataclasses.replace(recipe, **given)


def choose_objective(
    method: str, family: str, classes: int, epochs: int, options: Mapping[str, Any]
) -> Objective:
    chosen = METHODS[method]
    values: dict[str, Any] = {**chosen.defaults, **chosen.defaults_on.get(family, {})}
    if "warmup" in values:  # A short run must still reach the full penalty.
        values["warmup"] = min(values["warmup"], math.ceil(2 * epochs / 3))
    if chosen is ViEdl and values["beta"] * classes > COLLAPSE:
        values["beta"] = 1 / classes
    values |= {name: _spelt(options[name]) for name in ("head", "loss") if name in options}
    values |= COSINE_DEFAULTS if values.get("head") == "cosine" else {}
    values |= {n: float(options[n]) for n in ("beta", "scale", "margin", "fisher") if n in options}
    values |= {name: options[name] for name in ("prior", "warmup") if name in options}
    if "prior" in values:
        values["prior"] = check_prior(method, values["prior"], classes)
        if min(values["prior"]) < chosen.least_prior:
            raise UqError(
                f"{method}: the prior is {options['prior']}, but this method needs "
                f"{chosen.least_prior:g} or more for each class. For less, use --method r-edl."
            )
    return Objective(method, **values)
