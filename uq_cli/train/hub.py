"""A pretrained vision model, from the Hugging Face hub or a folder: `--model hf:NAME`.

Only its settings and safetensors weights are read, so no code that comes with a model is run.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from PIL import Image
from torch import Tensor, nn

from uq_cli.spec import UqError
from uq_cli.text import listed
from uq_cli.train.data.conform import resized
from uq_cli.train.data.images import Size
from uq_cli.train.settings import HUB

_WEIGHTS = ("model.safetensors", "model-*-of-*.safetensors")
_FILES = ("config.json", "preprocessor_config.json", *_WEIGHTS)
_ANOTHER = "Choose a vision model that transformers supports, such as hf:facebook/dinov2-small."


@dataclass(frozen=True)
class HubModel:
    name: str  # With its prefix.
    folder: Path
    revision: str  # The hub's commit, or a digest of a folder's files.
    config: Any
    size: Size
    mean: tuple[float, ...]  # By channel, for pixels from 0 to 1.
    std: tuple[float, ...]
    is_bgr: bool

    @staticmethod
    def open(name: str, revision: str | None = None) -> "HubModel":
        """`revision` is the one that a run recorded. None takes the newest."""
        with _transformers(name, _ANOTHER) as transformers:
            folder, found = _locate(name, revision)
            if revision not in (None, found):
                raise UqError(
                    f"--model {name}: its files have changed since the run began. Restore them, "
                    "or train a new run."
                )
            config = _config(name, folder, transformers)
            processor = transformers.AutoImageProcessor.from_pretrained(
                folder, trust_remote_code=False
            )
            # Processors spell their settings in many ways. What they make of two images does not.
            plain = [Image.new("RGB", (64, 64), colour) for colour in ("black", "white")]
            images = processor(plain, return_tensors="pt")["pixel_values"].double()
            height, width = images.shape[2:]
            black, white = images[:, :, height // 2, width // 2]
        std = 1 / (white - black)
        mean, std = (tuple(round(x, 6) + 0.0 for x in m.tolist()) for m in (-black * std, std))
        is_bgr = bool(getattr(processor, "do_flip_channel_order", False))
        return HubModel(name, folder, found, config, (height, width), mean, std, is_bgr)

    def backbone(self, size: Size | None) -> nn.Module:
        """With its weights. Images are brought to `size`, or else to the model's own."""
        with _transformers(self.name, _ANOTHER) as transformers:
            weights: dict[str, Tensor] = {}
            for path in _files(self.folder, _WEIGHTS):
                weights |= safetensors.torch.load_file(path)
            # Given a folder, transformers would follow its settings to pickles and to kernels on
            # the hub, which are code.
            model, loaded = transformers.MODEL_MAPPING[type(self.config)].from_pretrained(
                None,
                config=self.config,
                state_dict=weights,
                dtype=torch.float32,
                attn_implementation=None,
                experts_implementation=None,
                use_kernels=False,
                output_loading_info=True,
            )
        if missing := sorted(key for key in loaded["missing_keys"] if "pooler." not in key):
            raise UqError(
                f"--model {self.name}: its weights lack {listed(missing, 3)}, which would be "
                "random. Save the whole model with save_pretrained."
            )
        if loaded["missing_keys"]:  # A classifier, such as ViT's, does not use or save the pooler.
            model.pooler = None
        backbone = _Pooled(model, size or self.size, self.is_bgr)
        with _transformers(self.name, "Leave out --image-size." if size else _ANOTHER):
            backbone.eval()(torch.zeros(1, 3, *backbone.size))
        return backbone


class _Pooled(nn.Module):
    """The model's pooled output; or else its class token, or the mean over the image."""

    def __init__(self, model: nn.Module, size: Size, is_bgr: bool) -> None:
        super().__init__()
        self.model, self.size, self._is_bgr = model, size, is_bgr
        self._has_class_token = any("cls_token" in name for name, _ in model.named_parameters())

    def forward(self, images: Tensor) -> Tensor:
        images = resized(images, self.size).expand(-1, 3, -1, -1)
        found = self.model(pixel_values=images.flip(1) if self._is_bgr else images)
        pooled: Tensor | None = found.get("pooler_output")
        if pooled is not None:
            return pooled
        last: Tensor = found["last_hidden_state"]
        if last.ndim == 4:
            return last.mean((2, 3))
        return last[:, 0] if self._has_class_token else last.mean(1)


def _locate(name: str, revision: str | None) -> tuple[Path, str]:
    """The folder that has the model's files, and their revision."""
    from huggingface_hub import snapshot_download

    place = name.removeprefix(HUB)
    if (folder := Path(place)).is_dir():
        digest = hashlib.sha256()
        for path in _files(folder, _FILES):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return folder, digest.hexdigest()[:16]
    advice = "No folder has that name, and it cannot be fetched. Check the name and the network."
    with _transformers(name, advice):
        folder = Path(snapshot_download(place, revision=revision, allow_patterns=list(_FILES)))
    return folder, folder.name


def _config(name: str, folder: Path, transformers: Any) -> Any:
    for patterns in (_FILES[:1], _WEIGHTS, _FILES[1:2]):
        if not _files(folder, patterns):
            why = ", and uq loads no pickled weights" if patterns is _WEIGHTS else ""
            raise UqError(f"--model {name}: it has no {patterns[0]}{why}. {_ANOTHER}")
    fields = json.loads((folder / _FILES[0]).read_bytes())
    if "auto_map" in fields and fields.get("model_type") not in transformers.CONFIG_MAPPING:
        raise UqError(f"--model {name}: it needs remote code, which uq never runs. {_ANOTHER}")
    if "quantization_config" in fields:  # Their kernels are remote code too.
        raise UqError(f"--model {name}: it is quantised. Choose the model that it was made from.")
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    return getattr(config, "vision_config", config)  # CLIP and its like have a text model too.


def _files(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return [path for pattern in patterns for path in sorted(folder.glob(pattern))]


@contextmanager
def _transformers(name: str, advice: str) -> Iterator[Any]:
    """The library, without its own reports. Whatever it raises becomes one message."""
    try:
        import transformers
    except ImportError as error:
        raise UqError(
            f"--model {name} needs the 'hf' extra. Run: pip install 'transformers>=5.27'"
        ) from error
    logging = transformers.logging
    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    except (UqError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:200].rstrip(".")
        raise UqError(f"--model {name}: {cause or type(error).__name__}. {advice}") from error
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()
