"""`fit`: train a model, and save its outputs."""

import shlex
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from uq_cli.options import PathLike, takes
from uq_cli.pipeline.training import (
    SHARED,
    CallOptions,
    open_hub_model,
    output_sets,
    parse_data,
    torch_session,
)
from uq_cli.spec import UqError, warn
from uq_cli.text import listed
from uq_cli.train.bound import write_diagnostics
from uq_cli.train.choose import choose_data, choose_method, choose_settings
from uq_cli.train.collapse import warn_if_collapsed
from uq_cli.train.data.prepare import Loader
from uq_cli.train.export import Exporter
from uq_cli.train.folder import check_pretrained, choose_folder, new_folder
from uq_cli.train.network import Network
from uq_cli.train.options import TRAINING, TrainOptions
from uq_cli.train.run import TrainingRun
from uq_cli.train.settings import ENSEMBLE


@dataclass(frozen=True)
class Run:
    """A run's folder, and the names of the sets whose outputs it holds."""

    path: Path
    id: str
    val: str | None
    ood: tuple[str, ...]
    reference: str | None = None  # The training rows, if their features were kept.
    is_evidential: bool = False

    @property
    def eval_command(self) -> str:
        oods = [word for name in self.ood for word in ("--ood", name)]
        words = ["uq", "eval", "--dir", str(self.path), "--id", self.id, *oods]
        if self.is_evidential and self.val:  # Its probabilities are of little use without one.
            words += ["--temperature-from", self.val]
        return shlex.join([*words, "--reference", self.reference] if self.reference else words)


@takes(TRAINING | SHARED, build=CallOptions.of)
def fit(
    kind: str,
    *,
    out: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    member: int | None = None,
    data_dir: PathLike | None = None,
    options: CallOptions,
) -> Run:
    """Train an `"ensemble"` or an `"edl"` model and save its outputs, as `uq train` does.

    `out` is the run's folder: `resume` continues the run there, and `overwrite` replaces it.
    `member` trains one member only. Data sets are looked for in `data_dir` before any download.
    `data` can also be arrays, as `(x, y)` or a dict like a file's, and `ood` arrays or a dict of
    them by name. `model`, `method` and `loss` can be the objects themselves.

    >>> run = uq_cli.fit("edl", beta=0.5)
    >>> uq_cli.evaluate(run.id, run.ood, dir=run.path)
    """
    monitor, given, code = options.monitor, options.training, options.code
    folder = choose_folder(out, resume=resume, overwrite=overwrite, member=member)
    if folder and resume:
        given = folder.resumed_options(kind, given)
    chosen = TrainOptions(**given)
    method = choose_method(kind, chosen, given, code)
    members = chosen.members if method == ENSEMBLE else 1
    if member is not None and not 0 <= member < members:
        raise UqError(f"--member is {member}, but the members are numbered 0 to {members - 1}.")

    with ExitStack() as resources:
        loader = Loader.of(data_dir, resources, monitor, options.arrays)
        name, oods = parse_data(chosen, loader.data_dir)
        device = resources.enter_context(torch_session(options.engine, name))
        earlier = folder.recipe() if folder and (resume or member is not None) else None
        hub = open_hub_model(chosen.model, earlier, monitor)
        data = loader.training_data(choose_data(name, chosen), hub.size if hub else None)
        settings = choose_settings(method, name, oods, data, chosen, code, hub, earlier)
        sets = output_sets(oods, data, settings, loader, chosen.keep or ())
        network = Network(settings, device, code)  # Faulty code fails before a folder is made.
        if code.objects:
            network.try_out(data.train, device)
        check_pretrained(settings, folder)

        folder = folder or new_folder()
        inputs = [Path(each.base) for each in (name, *oods) if not each.family]
        folder.claim(settings, given, sets.by_stem, inputs, resume, overwrite, member)
        to_train = range(members) if member is None else [member]
        for number in to_train:
            resources.enter_context(folder.lock(number))
        run = TrainingRun(folder, settings, device, monitor, chosen.batch_size, code)
        run.train(data, to_train)

        # Each job of an array writes the outputs of all the members that are finished by then.
        with folder.lock():
            finished = folder.finished_members(settings)
            exporter = Exporter(run, finished, chosen.keep or ())
            for stem, samples in sets.by_stem.items():
                exporter.save(folder.outputs(stem), stem, samples)
            write_diagnostics(run, data)
            run.write_curves(finished)
            outdated = [path.name for path in folder.outputs_with_fewer(len(finished))]
        warn_if_collapsed(run, data.train)
    monitor.note(f"wrote {folder.path}: {', '.join(f'{stem}.h5' for stem in sets.by_stem)}")
    if len(finished) < members:
        warn(f"{folder.path}: its outputs hold {len(finished)} of {members} members so far.")
    if outdated:
        warn(
            f"{folder.path}: the new members are not in {listed(outdated)}. "
            "Run `uq predict` again, with --overwrite."
        )
    return Run(folder.path, name.stem, sets.val, sets.ood, sets.reference, method != ENSEMBLE)
