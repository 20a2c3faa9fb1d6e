"""The backbones of a run with --freeze. Each is stored once, and sees each row once."""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from uq_cli.backend import HostArray, to_host
from uq_cli.spec import Monitor
from uq_cli.store.files.scratch import Scratch
from uq_cli.train import checkpoint
from uq_cli.train.batches import Batches
from uq_cli.train.data.conform import IN_MEMORY
from uq_cli.train.data.samples import Samples
from uq_cli.train.folder import Folder, derive_seed
from uq_cli.train.loop import seed_torch
from uq_cli.train.network import Network
from uq_cli.train.settings import Settings
from uq_cli.train.user_code import UserCode

Place = tuple[int, int]  # The run and the member of the first network that has a backbone.


@dataclasses.dataclass
class FrozenBackbones:
    folder: Folder
    settings: Settings
    device: torch.device
    monitor: Monitor
    code: UserCode
    batches: Callable[[Samples], Batches]

    def __post_init__(self) -> None:
        self._scratch = Scratch(IN_MEMORY)
        self._loaded: tuple[Place, Network] | None = None
        # By the set's id. The set is kept too, so that no other can get that id.
        self._features: dict[tuple[Place, int], tuple[Samples, Samples]] = {}

    def store(self, run: int, member: int) -> None:
        """Save this network's backbone, unless the run or the hub has it already."""
        path, recipe = self.folder.backbone(self.settings, run, member), self.settings.recipe
        if path is None or path.exists():
            return
        network = self._make(recipe.backbone_of(run, member))
        if recipe.pretrained:
            source = Folder(Path(recipe.pretrained))
            checkpoint.load_backbone(source.matching_backbone(run, member), network)
        checkpoint.save_backbone(path, network)

    def network(self, run: int, member: int) -> Network:
        """A network that has this one's backbone. Its head means nothing."""
        place = self.settings.recipe.backbone_of(run, member)
        if self._loaded is None or self._loaded[0] != place:
            network = self._make(place)
            checkpoint.load_backbone(self.folder.backbone(self.settings, *place), network)
            self._loaded = place, network
        return self._loaded[1]

    def features(self, samples: Samples, run: int, member: int) -> Samples:
        """The same rows, as this network's head gets them."""
        key = self.settings.recipe.backbone_of(run, member), id(samples)
        if key not in self._features:
            flat = self._scratch.column(self._computed(self.network(run, member), samples))
            array = flat.reshape(samples.count, -1)
            found = samples.with_reader(array.__getitem__)
            # An array that cannot be written is mapped from a file, and is streamed.
            in_memory = array if array.flags.writeable else None
            self._features[key] = samples, dataclasses.replace(found, array=in_memory)
        return self._features[key][1]

    def _computed(self, network: Network, samples: Samples) -> Iterator[HostArray]:
        for rows, inputs in self.batches(samples).in_order():
            with torch.no_grad():
                features = network.features(inputs)
            yield to_host(features).ravel()
            self.monitor.progress("features", int(rows[-1]) + 1, samples.count)

    def _make(self, place: Place) -> Network:
        seed_torch(derive_seed(self.settings.seed, *place), self.device)
        return Network(self.settings, self.device, self.code).eval()
