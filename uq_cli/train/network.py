"""A whole network: normalisation, backbone and method. It checks what the user's code returns."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from uq_cli.train.backbones import CONVOLUTIONAL, WITH_LAYERS, make_backbone
from uq_cli.train.batches import Batches
from uq_cli.train.choose import method_class
from uq_cli.train.data.samples import Samples, as_float
from uq_cli.train.methods import Evidential
from uq_cli.train.methods.method import Outputs, check_outputs
from uq_cli.train.methods.softmax import Softmax
from uq_cli.train.settings import Settings
from uq_cli.train.user_code import CODE_OPTIONS, UserCode

_DROPOUT = nn.modules.dropout._DropoutNd
_TRIAL_ROWS = 16


class Network(nn.Module):
    """With `features` it is a head alone, and takes rows of so many from a frozen backbone."""

    mean: Tensor
    std: Tensor

    def __init__(
        self, settings: Settings, device: torch.device, code: UserCode, features: int | None = None
    ) -> None:
        super().__init__()
        spec, recipe, objective = settings.input_spec, settings.recipe, settings.objective
        self._code, self._frozen, self._classes = code, recipe.freeze, len(spec.class_names)
        if features:
            spec = replace(spec, shape=(features,), mean=(0.0,), std=(1.0,))
        is_image, model = len(spec.shape) == 3, None if features else recipe.model
        for name, values in (("mean", spec.mean), ("std", spec.std)):
            # Feature vectors need float64: their mean can be far larger than their spread.
            tensor = torch.tensor(values, dtype=torch.float32 if is_image else torch.float64)
            tensor = tensor[:, None, None] if is_image else tensor
            self.register_buffer(name, tensor, persistent=False)
        self.backbone = nn.Identity() if features else make_backbone(settings, code)
        self.width = _feature_count(self.backbone, spec.shape, code)
        if recipe.freeze:
            self.backbone.requires_grad_(False)
        needs_dropout = recipe.dropout and model not in WITH_LAYERS
        self.dropout = nn.Dropout(recipe.dropout) if needs_dropout else None
        method = method_class(objective.method, code)
        with code.running("method", "It is made with (features, classes, objective)."):
            self.method = method(self.width, self._classes, objective)
        self.to(device)

        # The user's backbone may call `view`, which channels-last breaks.
        self._channels_last = model in CONVOLUTIONAL
        if self._channels_last:
            self.backbone.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.mixed_precision = device.type == "cuda" and torch.cuda.is_bf16_supported(False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if mode and self._frozen:
            self.backbone.eval()  # Or batch norm would go on updating its statistics.
            self.enable_dropout()
        return self

    @property
    def dropout_layers(self) -> list[nn.Module]:
        return [layer for layer in self.modules() if isinstance(layer, _DROPOUT) and layer.p]

    def enable_dropout(self) -> None:
        for layer in self.dropout_layers:
            layer.train()

    @property
    def linear_head(self) -> nn.Linear | None:
        """The head, if it is linear. It gives logits, or evidence before its softplus."""
        if "method" in self._code.objects or not isinstance(self.method, Softmax | Evidential):
            return None
        return self.method.head if isinstance(self.method.head, nn.Linear) else None

    def forward(self, batch: Tensor) -> Outputs:
        return self.outputs(self.features(batch))

    def normalised(self, batch: Tensor) -> Tensor:
        return ((as_float(batch) - self.mean) / self.std).float()

    def features(self, batch: Tensor) -> Tensor:
        x = self.normalised(batch)
        if self._channels_last:
            x = x.contiguous(memory_format=torch.channels_last)
        with self._code.running("model"):
            # Saved outputs stay in float32, whose low digits the scores need.
            if self.mixed_precision and self.training:
                with torch.autocast(x.device.type, torch.bfloat16):
                    features: Tensor = self.backbone(x).float()
            else:
                features = self.backbone(x)
            features = _rows(features, len(x))
        return self.dropout(features) if self.dropout else features

    def outputs(self, features: Tensor) -> Outputs:
        with self._code.running("method"):
            outputs: Outputs = self.method(features)
            if "method" in self._code.objects:
                check_outputs(outputs, len(features), self._classes)
        return outputs

    def predict(self, outputs: Outputs) -> Tensor:
        with self._code.running("method"):
            return self.method.predict(outputs)

    def loss(self, outputs: Outputs, labels: Tensor, epoch: int) -> Tensor:
        """One value per sample."""
        if (user_loss := self._code.objects.get("loss")) is not None:
            with self._code.running("loss"):
                return _per_sample(user_loss(outputs["logits"], labels), len(labels))
        with self._code.running("method"):
            return _per_sample(self.method.loss(outputs, labels, epoch), len(labels))

    def backward(self, loss: Tensor) -> None:
        # A failure here cannot be traced to one part, so the user's last part is named.
        given = [option for option in CODE_OPTIONS if option in self._code.objects]
        with self._code.running(
            given[-1] if given else "", "Check that your code is differentiable."
        ):
            loss.mean().backward()  # type: ignore[no-untyped-call]

    def finish(self, batches: Iterable[Tensor]) -> None:
        with self._code.running("method"):
            self.method.finish(map(self.features, batches))

    def try_out(self, samples: Samples, device: torch.device) -> None:
        """Take a few rows as training does, so that faulty code fails at once."""
        few = Batches(samples.take(np.arange(min(samples.count, _TRIAL_ROWS))), device, _TRIAL_ROWS)
        (_, batch), labels = next(few.in_order()), few.labels
        assert labels is not None
        outputs = self.train()(batch)
        self.backward(self.loss(outputs, labels, 1))
        self.predict(outputs)


def _feature_count(backbone: nn.Module, shape: tuple[int, ...], code: UserCode) -> int:
    advice = (
        f"It fails on a batch of shape {(2, *shape)}, for which it must return one tensor, "
        "with one row of features per sample."
    )
    with code.running("model", advice), torch.no_grad():
        return _rows(backbone.eval()(torch.zeros(2, *shape)), 2).shape[1]


def _rows(features: object, rows: int) -> Tensor:
    if not isinstance(features, Tensor) or features.ndim < 2 or len(features) != rows:
        raise ValueError(f"it returned {_describe(features)} for {rows} samples")
    return features.flatten(1)


def _per_sample(loss: object, rows: int) -> Tensor:
    """torch's own losses give the batch's mean, which is as good."""
    if not isinstance(loss, Tensor) or loss.shape not in ((), (rows,)):
        raise ValueError(f"the loss of {rows} samples is {_describe(loss)}")
    return loss if loss.ndim else loss.expand(rows)


def _describe(value: object) -> str:
    if isinstance(value, Tensor):
        return f"a tensor of shape {tuple(value.shape)}"
    return f"a {type(value).__name__}"
