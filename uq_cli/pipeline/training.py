"""The steps of `fit` and `predict` that come before any network runs."""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import torch

from uq_cli.engine.plan import choose_gpu
from uq_cli.options import EngineOptions
from uq_cli.spec import Monitor, UqError
from uq_cli.text import distinct_stems
from uq_cli.train.checkpoint import is_out_of_memory
from uq_cli.train.data.arrays import ArraySets
from uq_cli.train.data.names import SetName, parse_sets, recorded_set
from uq_cli.train.data.prepare import Loader, TrainingData
from uq_cli.train.data.samples import Samples
from uq_cli.train.hub import HubModel
from uq_cli.train.options import TrainOptions, given_options
from uq_cli.train.settings import HUB, Recipe, Settings
from uq_cli.train.user_code import UserCode

_DIGITS_OOD = ("photos", "noise:5")

SetSplit: TypeAlias = tuple[SetName, str]  # A set, and which of its rows a file holds.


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


def file_stems(settings: Settings) -> dict[SetSplit, str]:
    """The file name, without a suffix, of each set that `fit` can save for this run.

    They follow from the settings alone, so that `predict` gives a set the same name.
    """
    data = settings.data
    own, held_out = SetName(data.name), SetName(data.name, held_out=True)
    splits = ["test"] if data.val_size == 0 else ["test", "val"]
    expected = itertools.product([own, held_out] if data.classes else [own], splits)
    possible = [(held_out, "test"), (held_out, "val"), (own, "val"), (own, "train")]
    return with_stems({}, [*expected, *_ood_sets(settings), *possible])


def _ood_sets(settings: Settings) -> list[SetSplit]:
    """The run's own data may be among them, and then has a second file."""
    names = (recorded_set(text, settings.data.name) for text in settings.ood)
    return [(name, "again" if name == SetName(settings.data.name) else "test") for name in names]


def with_stems(stems: Mapping[SetSplit, str], more: Iterable[SetSplit]) -> dict[SetSplit, str]:
    """`stems`, and for each other set of `more` a name that is not yet taken."""
    new = {
        (name, split): f"{name.stem}_{split}" if split in ("train", "val") else name.stem
        for name, split in more
        if (name, split) not in stems
    }
    distinct = distinct_stems([*stems.values(), *new.values()], "_")
    return dict(zip([*stems, *new], distinct, strict=True))


@dataclass(frozen=True)
class OutputSets:
    """The sets that a run saves outputs on."""

    by_stem: dict[str, Samples]  # By the name of the set's file, without its suffix.
    val: str | None
    ood: tuple[str, ...]
    reference: str | None  # The training rows, if their features are kept.


def output_sets(
    data: TrainingData, settings: Settings, loader: Loader, keep: Collection[str]
) -> OutputSets:
    own, held_out = SetName(settings.data.name), SetName(settings.data.name, held_out=True)
    oods = _ood_sets(settings)
    candidates = {
        (own, "test"): data.test,
        (own, "val"): data.val,
        (held_out, "test"): data.held_out,
        (held_out, "val"): data.held_out_val,
        **{ood: loader.other_set(ood[0], settings.data, data.input_spec) for ood in oods},
        (own, "train"): data.train if "features" in keep else None,
    }
    sets = {key: samples for key, samples in candidates.items() if samples}
    check_keepable(keep, sets.values())
    stems = {key: stem for key, stem in file_stems(settings).items() if key in sets}
    ood = tuple(stems[key] for key in sets if key in (*oods, (held_out, "test")))
    by_stem = {stems[key]: samples for key, samples in sets.items()}
    return OutputSets(by_stem, stems.get((own, "val")), ood, stems.get((own, "train")))


def check_keepable(keep: Collection[str], sets: Iterable[Samples]) -> None:
    if "inputs" in keep and any(samples.array is None for samples in sets):
        raise UqError("--keep inputs: a set is over 2 GiB. Leave it out, or split the set.")
