"""Combines the user's options with the defaults of the data set and the method."""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from uq_cli.nn.cosine_head import default_margin
from uq_cli.spec import UqError, unknown
from uq_cli.text import canonical
from uq_cli.train.data.catalogue import NAMED
from uq_cli.train.data.names import SetName
from uq_cli.train.data.prepare import TrainingData
from uq_cli.train.folder import Folder
from uq_cli.train.hub import HubModel
from uq_cli.train.methods import METHODS, Method
from uq_cli.train.methods.evidence import HEADS
from uq_cli.train.methods.natpn import FLOWS
from uq_cli.train.methods.softmax import LOSSES
from uq_cli.train.methods.vi_edl import COLLAPSE_LIMIT, ViEdl
from uq_cli.train.options import EDL_ONLY, ENSEMBLE_ONLY, TrainOptions
from uq_cli.train.settings import (
    ENSEMBLE,
    HUB,
    DataChoice,
    Objective,
    Recipe,
    Settings,
)
from uq_cli.train.user_code import CODE_OPTIONS, UserCode, is_user_code
from uq_cli.values import check_prior

_KINDS = (ENSEMBLE, "edl")
_COSINE_ONLY = ("scale", "margin")
_CONSTANTS = ("head", "beta", "prior", "warmup", "fisher", "flow")  # Those that a method can use.
_SMALL_MLP = Recipe("mlp", batch_size=64)
# On digits, VI-EDL's vacuity fails on photos for some seeds with the MLP or with fewer steps.
_TINY_IMAGES = Recipe("cnn", batch_size=32)
_SMALL_CNN = Recipe("cnn", epochs=10, batch_size=128, lr=2e-3, schedule="cosine")
_HEAD_ONLY = Recipe("linear", batch_size=64, lr=5e-3, schedule="cosine")
_FINE_TUNING = Recipe(epochs=10, batch_size=32, lr=5e-5, schedule="cosine")
_VI_EDL_PAPER = Recipe()
_CROP_AND_FLIP = ("crop", "flip")
_RISK_PAPER = Recipe("resnet18", 200, 128, 0.1, "sgd", 5e-4, "cosine", _CROP_AND_FLIP)


def method_class(name: str, code: UserCode) -> type[Method]:
    if "method" not in code.objects:
        if name not in METHODS:
            raise unknown("method", name, METHODS)
        return METHODS[name]
    method = code.objects["method"]
    if not (isinstance(method, type) and issubclass(method, Method)):
        raise UqError(f"--method {name}: give a subclass of uq_cli.train.methods.Method.")
    if unknown_names := method.defaults.keys() - _CONSTANTS:
        raise UqError(
            f"--method {name}: its defaults have '{min(unknown_names)}'. They can have "
            f"{', '.join(_CONSTANTS)}; make any other constant an attribute of the class."
        )
    return method


def choose_method(kind: str, options: TrainOptions, given: Collection[str], code: UserCode) -> str:
    """The method's name. Unknown names, and `given` options that it does not use, are refused."""
    if kind not in _KINDS:
        raise unknown("kind of model", kind, _KINDS)
    evidential = [name for name in METHODS if name != ENSEMBLE]
    choices = {"loss": LOSSES, "head": HEADS, "method": evidential, "flow": FLOWS, "recipe": _KINDS}
    for name, known in choices.items():
        value = getattr(options, name)
        if name in given and name not in code.objects and _hyphenated(value) not in known:
            more = ", or give package.module:name" if name in CODE_OPTIONS else ""
            raise unknown(name, value, known, f"Choose from {', '.join(known)}{more}.")
    if kind == ENSEMBLE and "method" in given:
        raise UqError("--method has no meaning for ensemble. Leave it out.")
    method = ENSEMBLE if kind == ENSEMBLE else _hyphenated(options.method)
    defaults = method_class(method, code).defaults
    usable = {*defaults, "members" if kind == ENSEMBLE else "method"}
    if _hyphenated(options.head or str(defaults.get("head"))) == "cosine":
        usable.update(_COSINE_ONLY)
    for name in (*ENSEMBLE_ONLY, *EDL_ONLY):
        if name in given and name not in usable:
            what = "a linear head" if name in _COSINE_ONLY and "head" in usable else method
            raise UqError(f"--{name} has no meaning for {what}. Leave it out.")
    return method


def _hyphenated(name: str) -> str:
    return name if is_user_code(name) else canonical(name).replace("_", "-")


def _given(options: TrainOptions, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def choose_data(name: SetName, options: TrainOptions) -> DataChoice:
    preset = NAMED[name.base].label_noise if name.family else None
    noise = preset if options.label_noise is None else options.label_noise
    return DataChoice(name.base, options.classes, noise, options.val_size, options.image_size)


def choose_settings(
    method: str,
    name: SetName,
    oods: list[SetName],
    data: TrainingData,
    options: TrainOptions,
    code: UserCode,
    hub: HubModel | None,
    earlier: Recipe | None,
) -> Settings:
    """`earlier` is the recipe of the run that this job joins."""
    spec, rows = data.input_spec, data.train.count
    # A run of uq 0.2.0 goes on as it began, with a copy of the backbone in each network.
    apart = options.freeze and not (earlier and earlier.freeze and not earlier.backbones)
    recipe = choose_recipe(method, name.family, spec.shape, replace(options, freeze=apart), rows)
    recipe = replace(recipe, freeze=options.freeze)
    if apart:
        recipe = replace(recipe, backbones=_distinct_backbones(recipe))
    if hub:
        if not spec.is_pixels or spec.shape[0] not in (1, 3):
            raise UqError(
                f"--model {hub.name} needs grey or RGB images of plain pixels, from 0 to 1 or to "
                f"255, but {name.base} holds other values. For feature vectors, use --model linear."
            )
        recipe = replace(recipe, revision=hub.revision)
        spec = replace(spec, mean=hub.mean, std=hub.std)
    objective = choose_objective(
        method, name.family, len(spec.class_names), recipe.epochs, options, code
    )
    choice, ood = choose_data(name, options), tuple(map(str, oods))
    members = options.members if method == ENSEMBLE else 1
    return Settings(choice, objective, recipe, spec, ood, members, options.runs, options.seed)


def _distinct_backbones(recipe: Recipe) -> tuple[int, int]:
    """Over how many runs and members the frozen backbones differ."""
    if not recipe.pretrained:
        return 1, 1
    source, _ = Folder(Path(recipe.pretrained)).read_record()
    return source.recipe.backbones or (source.runs, source.members)


def choose_recipe(
    method: str, family: str, shape: tuple[int, ...], options: TrainOptions, rows: int
) -> Recipe:
    """`family` is the data set's name, or empty for the user's own."""
    as_ensemble = _hyphenated(options.recipe or method) == ENSEMBLE
    if len(shape) == 1:
        recipe = _SMALL_MLP
    elif math.prod(shape) <= 64:
        recipe = replace(_TINY_IMAGES, epochs=12 if as_ensemble else 50)
    elif family in ("mnist", "fashion-mnist"):
        recipe = _SMALL_CNN
    elif not family:
        recipe = replace(_SMALL_CNN, epochs=30, batch_size=64)
    elif family not in ("cifar10", "cifar100", "tinyimagenet"):
        recipe = _VI_EDL_PAPER
    elif not as_ensemble:
        recipe = replace(_VI_EDL_PAPER, augment=_CROP_AND_FLIP)
    elif family == "cifar100":
        recipe = replace(_RISK_PAPER, schedule="steps", augment=(*_CROP_AND_FLIP, "rotate"))
    else:
        recipe = _RISK_PAPER
    model = options.model or recipe.model
    if not (is_user_code(model) or model.startswith(HUB)):
        model = canonical(model).replace("_", "")
    if options.freeze or model == _HEAD_ONLY.model:
        # Smaller batches give a small set enough steps.
        recipe = replace(_HEAD_ONLY, batch_size=min(max(rows // 32, 8), _HEAD_ONLY.batch_size))
    elif model.startswith(HUB):
        recipe = replace(_FINE_TUNING, augment=recipe.augment)
    given = _given(options, ("epochs", "batch_size", "pretrained", "freeze"))
    given |= {n: float(x) for n, x in _given(options, ("lr", "weight_decay", "dropout")).items()}
    return replace(recipe, model=model, **given)


def choose_objective(
    method: str, family: str, classes: int, epochs: int, options: TrainOptions, code: UserCode
) -> Objective:
    chosen = method_class(method, code)
    values: dict[str, Any] = {**chosen.defaults, **chosen.defaults_by_dataset.get(family, {})}
    if "warmup" in values:  # A short run must still reach the full penalty.
        values["warmup"] = min(values["warmup"], math.ceil(2 * epochs / 3))
    if issubclass(chosen, ViEdl) and values["beta"] * classes > COLLAPSE_LIMIT:
        values["beta"] = 1 / classes
    values |= _given(options, chosen.defaults)
    values |= {
        name: _hyphenated(values[name]) for name in ("head", "loss", "flow") if name in values
    }
    if values.get("head") == "cosine":
        values |= {"margin": default_margin(options.scale)} | _given(options, _COSINE_ONLY)
    values |= {n: float(values[n]) for n in ("beta", "fisher", *_COSINE_ONLY) if n in values}
    if "prior" in values:
        values["prior"] = check_prior(method, values["prior"], classes)
        if min(values["prior"]) < chosen.least_prior:
            raise UqError(
                f"{method}: the prior is {options.prior}, but this method needs "
                f"{chosen.least_prior:g} or more for each class. For less, use --method r-edl."
            )
    return Objective(method, **values)
