"""A whole network: normalisation, backbone and method."""

import torch
from torch import Tensor, nn

from uq_cli.spec import UqError
from uq_cli.train.backbones import make_backbone
from uq_cli.train.data.samples import as_float
from uq_cli.train.methods import METHODS
from uq_cli.train.methods.method import Outputs
from uq_cli.train.settings import Settings, is_custom_model


class Network(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, settings: Settings, device: torch.device) -> None:
        super().__init__()
        spec, model = settings.input_spec, settings.recipe.model
        is_image = len(spec.shape) == 3
        for name, values in (("mean", spec.mean), ("std", spec.std)):
            # Feature vectors need float64: their mean can be far larger than their spread.
            tensor = torch.tensor(values, dtype=torch.float32 if is_image else torch.float64)
            tensor = tensor[:, None, None] if is_image else tensor
            self.register_buffer(name, tensor, persistent=False)
        self.backbone = make_backbone(model, spec.shape)
        features = _feature_count(self.backbone, spec.shape, model)
        objective = settings.objective
        self.method = METHODS[objective.method](features, len(spec.class_names), objective)
        self.to(device)

        # The user's backbone may call `view`, which channels-last breaks.
        self._channels_last = is_image and model != "mlp" and not is_custom_model(model)
        if self._channels_last:
            self.backbone.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.mixed_precision = device.type == "cuda" and torch.cuda.is_bf16_supported(False)

    def forward(self, batch: Tensor) -> Outputs:
        outputs: Outputs = self.method(self.features(batch))
        return outputs

    def normalised(self, batch: Tensor) -> Tensor:
        return ((as_float(batch) - self.mean) / self.std).float()

    def features(self, batch: Tensor) -> Tensor:
        x = self.normalised(batch)
        if self._channels_last:
            x = x.contiguous(memory_format=torch.channels_last)
        # Saved outputs stay in float32, whose low digits the scores need.
        if self.mixed_precision and self.training:
            with torch.autocast(x.device.type, torch.bfloat16):
                features: Tensor = self.backbone(x).float()
        else:
            features = self.backbone(x)
        return features.flatten(1)


def _feature_count(backbone: nn.Module, shape: tuple[int, ...], model: str) -> int:
    try:
        with torch.no_grad():
            features = backbone.eval()(torch.zeros(2, *shape))
        return int(features.reshape(2, -1).shape[1])
    except Exception as error:  # The user's code may raise anything.
        raise UqError(
            f"--model {model} fails on a batch of shape {(2, *shape)} ({error}). "
            "It must return one tensor, with one row of features per sample."
        ) from error
