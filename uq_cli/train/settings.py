"""Everything that decides what a training run learns."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

import msgspec

ENSEMBLE = "ensemble"
HUB = "hf:"  # What the name of a model from the Hugging Face hub, or in its layout, starts with.


@dataclass(frozen=True)
class Recipe:
    """How to train on a data set. Flags can override part of it."""

    model: str = "resnet18"
    epochs: int = 30
    batch_size: int = 256
    lr: float = 1e-3
    optimizer: Literal["adam", "sgd"] = "adam"
    weight_decay: float = 0.0
    schedule: Literal["constant", "cosine", "steps"] = "constant"
    augment: tuple[str, ...] = ()  # Any of crop, flip and rotate.
    pretrained: str | None = None  # The absolute path of the run whose backbones it starts from.
    dropout: float = 0.0
    freeze: bool = False  # Only the head is trained.
    # With `freeze`: over how many runs and members the backbones differ. They are then kept apart
    # from the heads. None in uq 0.2.0, where each network holds a copy.
    backbones: tuple[int, int] | None = None
    revision: str | None = None  # Of a model from the hub.

    def backbone_of(self, run: int, member: int) -> tuple[int, int]:
        """The run and the member of the first network that has the same backbone as this one."""
        runs, members = self.backbones or (run + 1, member + 1)
        return run % runs, member % members


@dataclass(frozen=True)
class Objective:
    """A method and its constants. Those that it does not use are None."""

    method: str
    loss: str | None = None
    head: str | None = None
    beta: float | None = None
    prior: tuple[float, ...] | None = None
    warmup: int | float | None = None
    scale: float | None = None
    margin: float | None = None
    fisher: float | None = None
    flow: str | None = None

    def __post_init__(self) -> None:
        if self.method == "natpn" and self.flow is None:  # uq 0.1.0 had this flow alone.
            object.__setattr__(self, "flow", "radial")


@dataclass(frozen=True)
class DataChoice:
    """Which rows a run learns from."""

    name: str
    classes: str | None = None
    label_noise: str | None = None
    val_size: int | None = None
    image_size: int | None = None


@dataclass(frozen=True)
class InputSpec:
    """The inputs and classes of a run's networks. Other data is converted to match."""

    shape: tuple[int, ...]  # (channels, height, width), or (features,)
    is_pixels: bool  # Values were scaled to [0, 1] before `mean` and `std` apply.
    mean: tuple[float, ...]
    std: tuple[float, ...]
    class_names: tuple[str, ...]
    digest: str  # Of the training rows, so that a resumed run notices other data.
    columns: tuple[str, ...] | None = None  # The features' names, if they came in a data frame.


class Settings(msgspec.Struct, frozen=True, rename={"input_spec": "intake"}):
    data: DataChoice
    objective: Objective
    recipe: Recipe
    input_spec: InputSpec
    ood: tuple[str, ...]
    members: int
    runs: int
    seed: int

    def by_name(self) -> dict[str, Any]:
        """Every setting, whichever part holds it."""
        found = msgspec.structs.asdict(self)
        for part in ("data", "objective", "recipe", "input_spec"):
            found |= asdict(found.pop(part))
        return {"data": found.pop("name"), **found}
