"""The steps of `fit` and `predict` that come before any network runs."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from uq_cli.engine.plan import choose_gpu
from uq_cli.options import EngineOptions
from uq_cli.spec import Monitor, UqError
from uq_cli.text import distinct_stems
from uq_cli.train.checkpoint import is_out_of_memory
from uq_cli.train.data.arrays import ArraySets
from uq_cli.train.data.names import SetName, parse_sets
from uq_cli.train.data.prepare import Loader, TrainingData
from uq_cli.train.data.samples import Samples
from uq_cli.train.hub import HubModel
from uq_cli.train.options import TrainOptions, given_options
from uq_cli.train.settings import HUB, Recipe, Settings
from uq_cli.train.user_code import UserCode

_DIGITS_OOD = ("photos", "noise:5")


@dataclass(frozen=True)
class CallOptions:
    given: dict[str, Any]  # Only those that the caller set: a resumed run supplies the others.
    arrays: ArraySets
    code: UserCode
    engine: EngineOptions
    monitor: Monitor

    @staticmethod
    def of(keywords: Mapping[str, Any]) -> "CallOptions":
        named = {name: value for name, value in keywords.items() if value is not None}
        named.pop("allow", None)  # `takes` acts on it.
        arrays, monitor = ArraySets(), named.pop("monitor", Monitor())
        if not (hasattr(monitor, "note") and hasattr(monitor, "progress")):
            raise UqError(f"monitor= is of type {type(monitor).__name__}. Give a uq_cli.Monitor.")
        if "data" in named:
            named["data"] = arrays.add(named["data"], "data")
        if "ood" in named:
            named["ood"] = arrays.add_all(named["ood"], "ood")
        device = named.pop("device", "auto")  # It may be a torch.device.
        given = given_options(named)
        engine = EngineOptions(device, given.pop("threads", None))
        return CallOptions(given, arrays, UserCode.load(keywords), engine, monitor)


@contextmanager
def torch_session(engine: EngineOptions, data: SetName) -> Iterator[torch.device]:
    """Choose the device and set torch up. Its settings and generators are restored afterwards."""
    # Only on digits is the CPU done before CUDA has started.
    gpu = choose_gpu(engine.device, 0 if data.base == "digits" else math.inf)
    threads = torch.get_num_threads()
    # torch's own default follows OMP_NUM_THREADS. With more threads than free cores it crawls.
    torch.set_num_threads(engine.threads or threads)
    try:
        with (
            _cudnn_settings(),
            torch.random.fork_rng(range(torch.cuda.device_count()) if gpu else []),
        ):
            yield torch.device(gpu or "cpu")
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise UqError(
            f"out of memory on {gpu or 'the CPU'}. Free some and try again, or lower --batch-size. "
            "Training can --resume only with the batch size that it started with."
        ) from error
    finally:
        torch.set_num_threads(threads)


@contextmanager
def _cudnn_settings() -> Iterator[None]:
    """The fastest algorithms, but no TF32, whose three digits are too few for outputs."""
    cudnn = torch.backends.cudnn
    # torch 2.9 added a switch per operation. `cudnn.flags` fails unless all agree with the old one.
    operations: list[Any] = [getattr(cudnn, name, None) for name in ("conv", "rnn")]
    operations = [each for each in operations if hasattr(each, "fp32_precision")]
    precisions = [operation.fp32_precision for operation in operations]
    before = cudnn.benchmark, "tf32" in precisions if operations else cudnn.allow_tf32
    cudnn.benchmark, cudnn.allow_tf32 = True, False
    for operation in operations:
        operation.fp32_precision = "ieee"
    try:
        yield
    finally:
        cudnn.benchmark, cudnn.allow_tf32 = before
        for operation, precision in zip(operations, precisions, strict=True):
            operation.fp32_precision = precision


def open_hub_model(model: str | None, earlier: Recipe | None, monitor: Monitor) -> HubModel | None:
    """The model that hf:NAME names. A run that has begun keeps its revision."""
    if not (model and model.startswith(HUB)):
        return None
    monitor.note(f"opening {model}")
    return HubModel.open(model, earlier.revision if earlier and earlier.model == model else None)


def parse_data(options: TrainOptions, data_dir: Path | None) -> tuple[SetName, list[SetName]]:
    """The set to train on, and the OOD sets."""
    name = parse_sets(options.data, None, data_dir)[0]
    if name.shift or name.severity:
        raise UqError(
            f"--data {options.data}: shifted sets are for --ood and `uq predict`, not training."
        )
    default = _DIGITS_OOD if name.base == "digits" else ()
    texts = default if options.ood is None else options.ood
    oods = [ood for text in texts for ood in parse_sets(text, name.base, data_dir)]
    always = SetName(name.base, held_out=True) if options.classes else None
    return name, [ood for ood in dict.fromkeys(oods) if ood != always]


@dataclass(frozen=True)
class OutputSets:
    """The sets that a run saves outputs on."""

    by_stem: dict[str, Samples]  # By the name of the set's file, without its suffix.
    val: str | None
    ood: tuple[str, ...]
    reference: str | None  # The training rows, if their features are kept.


def output_sets(
    oods: list[SetName],
    data: TrainingData,
    settings: Settings,
    loader: Loader,
    keep: Collection[str],
) -> OutputSets:
    stem = SetName(settings.data.name).stem
    candidates = [
        (stem, "id", data.test),
        (f"{stem}_val", "val", data.val),
        (f"{stem}_held_out", "ood", data.held_out),
        (f"{stem}_held_out_val", "other", data.held_out_val),
        *((o.stem, "ood", loader.other_set(o, settings.data, data.input_spec)) for o in oods),
        (f"{stem}_train", "reference", data.train if "features" in keep else None),
    ]
    stems, roles, samples = zip(*(each for each in candidates if each[2]), strict=True)
    check_keepable(keep, samples)
    sets = dict(zip(distinct_stems(stems, "_"), samples, strict=True))
    ood = tuple(stem for stem, role in zip(sets, roles, strict=True) if role == "ood")
    by_role = dict(zip(roles, sets, strict=True))
    return OutputSets(sets, by_role.get("val"), ood, by_role.get("reference"))


def check_keepable(keep: Collection[str], sets: Iterable[Samples]) -> None:
    if "inputs" in keep and any(samples.array is None for samples in sets):
        raise UqError("--keep inputs: a set is over 2 GiB. Leave it out, or split the set.")
