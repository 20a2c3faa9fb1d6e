"""Combines the user's options with the defaults of the data set and the method."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from uq_cli.nn.cosine_head import default_margin
from uq_cli.spec import UqError, unknown
from uq_cli.train.data.catalogue import NAMED
from uq_cli.train.data.names import SetName
from uq_cli.train.data.prepare import TrainingData
from uq_cli.train.folder import Folder
from uq_cli.train.hub import HubModel
from uq_cli.train.methods import METHODS, Method
from uq_cli.train.methods.evidence import COLLAPSE_LIMIT, HEADS, ViEdl
from uq_cli.train.methods.natpn import FLOWS
from uq_cli.train.methods.softmax import LOSSES
from uq_cli.train.options import EDL_ONLY, ENSEMBLE_ONLY, TrainOptions
from uq_cli.train.settings import ENSEMBLE, HUB, DataChoice, Objective, Recipe, Settings
from uq_cli.train.user_code import CODE_OPTIONS, UserCode
from uq_cli.values import check_prior

KINDS = (ENSEMBLE, "edl")
_COSINE_ONLY = ("scale", "margin")
_CONSTANTS = ("head", "beta", "prior", "warmup", "fisher", "flow")  # Those that a method can use.
_RECIPE_OPTIONS = ("epochs", "batch_size", "lr", "weight_decay", "dropout", "pretrained", "freeze")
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


def choose_options(kind: str, given: Mapping[str, Any], code: UserCode) -> TrainOptions:
    """With the method and the members of this kind. Options that it does not use are refused."""
    options, is_ensemble = TrainOptions(**given), kind == ENSEMBLE
    evidential = sorted(METHODS.keys() - {ENSEMBLE})
    choices = {"loss": LOSSES, "head": HEADS, "method": evidential, "flow": FLOWS, "recipe": KINDS}
    for name, known in choices.items():
        if name in given and name not in code.objects and getattr(options, name) not in known:
            more = ", or give package.module:name" if name in CODE_OPTIONS else ""
            raise unknown(name, given[name], known, f"Choose from {', '.join(known)}{more}.")
    if is_ensemble and "method" in given:
        raise UqError("--method has no meaning for ensemble. Leave it out.")
    options = replace(options, method=ENSEMBLE) if is_ensemble else replace(options, members=1)
    defaults = method_class(options.method, code).defaults
    usable = {*defaults, "members" if is_ensemble else "method"}
    if (options.head or defaults.get("head")) == "cosine":
        usable.update(_COSINE_ONLY)
    for name in (*ENSEMBLE_ONLY, *EDL_ONLY):
        if name in given and name not in usable:
            what = "a linear head" if name in _COSINE_ONLY and "head" in usable else options.method
            raise UqError(f"--{name} has no meaning for {what}. Leave it out.")
    return options


def _given(options: TrainOptions, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def choose_data(name: SetName, options: TrainOptions) -> DataChoice:
    preset = NAMED[name.base].label_noise if name.family else None
    noise = preset if options.label_noise is None else options.label_noise
    return DataChoice(name.base, options.classes, noise, options.val_size, options.image_size)


def choose_settings(
    name: SetName,
    oods: list[SetName],
    data: TrainingData,
    options: TrainOptions,
    code: UserCode,
    hub: HubModel | None,
    earlier: Recipe | None,
) -> Settings:
    """`earlier` is the recipe of the run that this job joins."""
    method, spec, rows = options.method, data.input_spec, data.train.count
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
    members, runs = options.members, options.runs
    return Settings(choice, objective, recipe, spec, ood, members, runs, options.seed)


def _distinct_backbones(recipe: Recipe) -> tuple[int, int]:
    """Over how many runs and members the frozen backbones differ."""
    if not recipe.pretrained:
        return 1, 1
    source = Folder(Path(recipe.pretrained)).read_record().settings
    return source.recipe.backbones or (source.runs, source.members)


def choose_recipe(
    method: str, family: str, shape: tuple[int, ...], options: TrainOptions, rows: int
) -> Recipe:
    """`family` is the data set's name, or empty for the user's own."""
    as_ensemble = (options.recipe or method) == ENSEMBLE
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
    if options.freeze or model == _HEAD_ONLY.model:
        # Smaller batches give a small set enough steps.
        recipe = replace(_HEAD_ONLY, batch_size=min(max(rows // 32, 8), _HEAD_ONLY.batch_size))
    elif model.startswith(HUB):
        recipe = replace(_FINE_TUNING, augment=recipe.augment)
    return replace(recipe, model=model, **_given(options, _RECIPE_OPTIONS))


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
