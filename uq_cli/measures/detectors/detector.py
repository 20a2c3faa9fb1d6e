"""What a detector is, before and after it has been fitted."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from uq_cli.backend import Array, Backend, HostArray, Namespace
from uq_cli.measures.detectors.reference import ReferenceRows
from uq_cli.spec import UqError

DetectorState: TypeAlias = dict[str, Array]  # What a detector has learnt about one network.


@dataclass(frozen=True)
class Detector:
    """`score` takes one network's float64 features (rows, width) and logits (rows, classes)."""

    name: str
    summary: str
    fit: Callable[[ReferenceRows], DetectorState]
    score: Callable[[Namespace, DetectorState, Array, Array], Array]
    uses_features: bool = True
    uses_labels: bool = False
    uses_outputs: bool = False  # Then each member is fitted, even if they share their features.

    @property
    def uses_head(self) -> bool:
        return self.uses_features and self.uses_outputs


@dataclass(eq=False, repr=False)
class Fitted:
    """A detector with a state per group and member. It is the `compute` of a `Measure`.

    The features were `feature_members` x `width` per row, and `width` is 0 if none are needed.
    `digest` identifies the reference.
    """

    detector: Detector
    states: Sequence[Sequence[DetectorState]] = ()
    feature_members: int = 1
    width: int = 0
    digest: str = ""

    def __post_init__(self) -> None:
        self._placed: dict[tuple[str | None, int], list[DetectorState]] = {}
        self._placing = threading.Lock()

    def arrays(self, group: int = 0) -> dict[str, HostArray]:
        """One group's state, for saving. `restore` takes it back."""
        arrays = {"features": np.array([self.feature_members, self.width], np.int64)}
        for member, state in enumerate(self.states[group]):
            arrays |= {f"{member}/{key}": np.ascontiguousarray(a) for key, a in state.items()}
        return arrays

    @staticmethod
    def restore(detector: Detector, arrays: Mapping[str, HostArray]) -> "Fitted":
        states: dict[str, DetectorState] = {}
        for name, values in arrays.items():
            member, _, key = name.partition("/")
            if key:
                states.setdefault(member, {})[key] = values
        members = [states.get(str(member), {}) for member in range(len(states))]
        if "features" not in arrays or not members or not all(members):
            raise UqError(f"the fitted state of '{detector.name}' is incomplete. Fit it again.")
        feature_members, width = arrays["features"].tolist()
        return Fitted(detector, [members], feature_members, width)

    def __call__(self, belief: Any) -> Array:
        """The mean of the members' scores, or NaN for a row whose features are not finite."""
        xp, features, detector = belief.xp, belief.given.features, self.detector
        if self.width:
            features = xp.astype(features, xp.float64)
            finite = xp.all(xp.isfinite(features), axis=(1, 2))
            features[~finite] = 0.0
        states = self._on_device(belief.given.backend, belief.given.group)
        mean: Array = 0.0
        for member, state in enumerate(states):
            inputs = features[:, member % self.feature_members] if self.width else None
            logits = None
            if detector.uses_outputs:
                # A posterior's draws share one state, and their mean logits are the network's.
                every = belief.members.logits
                logits = every[:, member] if states[1:] else xp.mean(every, axis=1)
            mean = mean + detector.score(xp, state, inputs, logits) / len(states)
        return xp.where(finite, mean, math.nan) if self.width else mean

    def _on_device(self, backend: Backend, group: int) -> list[DetectorState]:
        with self._placing:
            if (key := (backend.torch_device, group)) not in self._placed:
                self._placed[key] = [
                    {name: _placed(backend, values) for name, values in state.items()}
                    for state in self.states[group]
                ]
            return self._placed[key]


def _placed(backend: Backend, values: HostArray) -> Array:
    """For torch in float64, since it can be set to multiply float32 with fewer bits than it has.

    Unlike `put`, this waits for the copy, which other threads will read on streams of their own.
    """
    if backend.torch_device is None:
        return values
    values = values.astype(np.float64 if values.dtype == np.float32 else values.dtype)
    return backend.xp.asarray(values, device=backend.torch_device)
