"""The user's own backbone, method and loss."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from uq_cli import plugins
from uq_cli.train.settings import HUB

CODE_OPTIONS = ("model", "method", "loss")
_ADVICE = {
    "model": "It must take a batch of inputs, and return one row of features per sample.",
    "method": "Its `forward` gets features, and its `loss` the outputs, the labels and the epoch.",
    "loss": "It must take logits and labels, and return one loss per sample.",
}


def is_user_code(name: object) -> bool:
    """Whether an option's value names the user's code, as package.module:name."""
    return isinstance(name, str) and ":" in name and not name.startswith(HUB)


def name_of(value: Any) -> str:
    """What a run records for a name, a function, a class or an instance."""
    if isinstance(value, str):
        return value
    named = value if hasattr(value, "__qualname__") else type(value)
    return f"{named.__module__}:{named.__qualname__}"


@dataclass(frozen=True)
class UserCode:
    """By option, the code that the caller gave. A name in a run's files never gets in here."""

    objects: Mapping[str, Any] = field(default_factory=dict)
    names: Mapping[str, str] = field(default_factory=dict)

    @staticmethod
    def load(keywords: Mapping[str, Any]) -> "UserCode":
        objects = {}
        for option in CODE_OPTIONS:
            if is_user_code(value := keywords.get(option)):
                objects[option] = plugins.load(f"--{option}", str(value))
            elif value is not None and not isinstance(value, str):
                objects[option] = value
        return UserCode(objects, {option: name_of(keywords[option]) for option in objects})

    def running(self, option: str, advice: str = "") -> AbstractContextManager[None]:
        """If this option is the user's code, turn whatever it raises into one message."""
        if option not in self.objects:
            return nullcontext()
        return plugins.running(f"--{option}", self.names[option], advice or _ADVICE[option])
