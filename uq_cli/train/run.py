"""A run's networks, and the rows that each one takes."""

import dataclasses
from collections.abc import Iterator
from functools import cache, lru_cache

import torch

from uq_cli.backend import HostArray, to_host
from uq_cli.spec import Monitor
from uq_cli.store.files.scratch import Scratch
from uq_cli.train import checkpoint
from uq_cli.train.batches import Batches
from uq_cli.train.data.conform import IN_MEMORY
from uq_cli.train.data.samples import Samples
from uq_cli.train.folder import Folder, derive_seed, pretrained_backbone
from uq_cli.train.network import Network
from uq_cli.train.settings import Settings
from uq_cli.train.user_code import UserCode

_EVAL_BATCH = 256  # Rows per batch outside training, unless a smaller --batch-size is given.
_HUB_BATCH = 16  # The same for a model from the hub, whose images are large.


@dataclasses.dataclass
class TrainingRun:
    """A run, and the device on which this process works on it.

    With --freeze its networks are heads alone. Each backbone is stored once and sees each row once.
    """

    folder: Folder
    settings: Settings
    device: torch.device
    monitor: Monitor
    batch_size: int | None  # --batch-size, if it was given.
    code: UserCode

    def __post_init__(self) -> None:
        self._frozen = lru_cache(1)(self._load_frozen)
        self._features = cache(self._compute_features)
        self._scratch = Scratch(IN_MEMORY)

    def seed(self, *numbers: int) -> None:
        """Work on the CPU seeds only the CPU, since `torch.manual_seed` also reseeds every GPU."""
        generator = torch.default_generator if self.device.type == "cpu" else torch
        generator.manual_seed(derive_seed(*numbers))

    def untrained(self, run: int, member: int) -> Network:
        recipe = self.settings.recipe
        if not recipe.backbones:
            return self._new(run, member)
        return self._new(run, member, self._frozen(*recipe.backbone_of(run, member)).width)

    def trained(self, run: int, member: int) -> Network:
        """A finished network, ready to predict."""
        # A backbone may draw what its weights do not hold, so it is made as it was for training.
        network = self.untrained(run, member)
        checkpoint.load(self.folder.weights(run, member), network)
        return network.eval()

    def inputs(
        self, samples: Samples, run: int, member: int, rows: HostArray | None = None
    ) -> Batches:
        """The set, or its `rows`, as that network takes it: with --freeze, as features."""
        if self.settings.recipe.backbones:
            samples = self._features(samples, *self.settings.recipe.backbone_of(run, member))
        return self._batches(samples if rows is None else samples.take(rows))

    def store_frozen(self, run: int, member: int) -> None:
        """Save this network's frozen backbone, unless the run or the hub has it already."""
        path, recipe = self.folder.backbone(self.settings, run, member), self.settings.recipe
        if recipe.backbones and path and not path.exists():
            network = self._new(*recipe.backbone_of(run, member))
            checkpoint.load_backbone(pretrained_backbone(recipe, run, member), network)
            checkpoint.save_backbone(path, network)

    def _new(self, run: int, member: int, features: int | None = None) -> Network:
        self.seed(self.settings.seed, run, member)
        return Network(self.settings, self.device, self.code, features)

    def _batches(self, samples: Samples) -> Batches:
        most = _HUB_BATCH if self.settings.recipe.revision and samples.shape[1:] else _EVAL_BATCH
        return Batches(samples, self.device, min(self.batch_size or most, _EVAL_BATCH))

    def _load_frozen(self, run: int, member: int) -> Network:
        """A network that has this frozen backbone. Its head means nothing."""
        network = self._new(run, member).eval()
        checkpoint.load_backbone(self.folder.backbone(self.settings, run, member), network)
        return network

    def _compute_features(self, samples: Samples, run: int, member: int) -> Samples:
        @torch.no_grad()
        def pieces(network: Network) -> Iterator[HostArray]:
            for rows, inputs in self._batches(samples).in_order():
                yield to_host(network.features(inputs)).ravel()
                self.monitor.progress("features", int(rows[-1]) + 1, samples.count)

        array = self._scratch.column(pieces(self._frozen(run, member))).reshape(samples.count, -1)
        # An array that cannot be written is mapped from a file, and is streamed.
        in_memory = array if array.flags.writeable else None
        return dataclasses.replace(samples, read=array.__getitem__, array=in_memory)
