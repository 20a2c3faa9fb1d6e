"""`fit`: train a model, and save its outputs."""

import shlex
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from uq_cli.options import choose, takes
from uq_cli.pipeline.training import (
    CallOptions,
    open_hub_model,
    output_sets,
    parse_data,
    torch_session,
)
from uq_cli.spec import UqError, warn
from uq_cli.store.write.atomic import check_output
from uq_cli.text import listed
from uq_cli.train.choose import KINDS, choose_data, choose_options, choose_settings
from uq_cli.train.claim import (
    check_pretrained,
    choose_folder,
    join_run,
    new_folder,
    resumed_options,
    start_run,
)
from uq_cli.train.data.partition import check_ids
from uq_cli.train.data.prepare import Loader
from uq_cli.train.diagnostics import warn_if_collapsed, write_diagnostics
from uq_cli.train.export import Exporter
from uq_cli.train.loop import train_members
from uq_cli.train.network import Network
from uq_cli.train.options import FITTING, TRAINING, FolderOptions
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


@takes(FITTING, build=CallOptions.of)
def fit(kind: str, *, options: CallOptions) -> Run:
    """Train an `"ensemble"` or an `"edl"` model and save its outputs, as `uq train` does.

    `data` can also be arrays, as `(x, y)` or a dict like a file's, and `ood` arrays or a dict of
    them by name. `model`, `method` and `loss` can be the objects themselves.

    >>> run = uq_cli.fit("edl", beta=0.5)
    >>> uq_cli.evaluate(run.id, run.ood, dir=run.path)
    """
    if not isinstance(kind, str):
        raise UqError(
            f"fit: its first argument is of type {type(kind).__name__}. Give the kind of model "
            'first and the rest by keyword, as in fit("ensemble", data=(x, y)).'
        )
    kind, monitor, code = choose("kind of model", kind, KINDS), options.monitor, options.code
    given = {name: value for name, value in options.given.items() if name in TRAINING}
    job = FolderOptions(**{name: v for name, v in options.given.items() if name not in TRAINING})
    folder, earlier = choose_folder(job), None
    if folder and job.joins and folder.record.exists():
        earlier = folder.read_record().settings
        given = resumed_options(folder, kind, given) if job.resume else given
    chosen = choose_options(kind, given, code)
    members, keep = range(chosen.members), chosen.keep or ()
    if job.member not in (None, *members):
        raise UqError(f"--member is {job.member}, but the members are numbered 0 to {members[-1]}.")

    with ExitStack() as resources:
        loader = Loader(job.data_dir, resources, monitor, options.arrays)
        name, oods = parse_data(chosen, loader.data_dir)
        device = resources.enter_context(torch_session(options.engine, name))
        recipe, spec = (earlier.recipe, earlier.input_spec) if earlier else (None, None)
        hub = open_hub_model(chosen.model, recipe, monitor)
        data = loader.training_data(choose_data(name, chosen), hub.size if hub else None, spec)
        if not earlier:
            check_ids(name.base, data.train, (data.test, data.val))
        settings = choose_settings(name, oods, data, chosen, code, hub, recipe)
        sets = output_sets(data, settings, loader, keep)
        network = Network(settings, device, code)  # Faulty code fails before a folder is made.
        if code.objects:
            network.try_out(data.train, device)
        check_pretrained(settings, folder)

        folder = folder or new_folder()
        inputs = [Path(each.base) for each in (name, *oods) if not each.family]
        with folder.lock():
            for stem in sets.by_stem:
                check_output(folder.outputs(stem), [".h5"], inputs)
            if job.joins and folder.record.exists():
                join_run(folder, settings, given, job)
            else:
                start_run(folder, settings, given, sets.by_stem, job.overwrite)
        to_train = members if job.member is None else [job.member]
        for number in to_train:
            resources.enter_context(folder.lock(number))
        run = TrainingRun(folder, settings, device, monitor, chosen.batch_size, code)
        train_members(run, data, to_train)

        # Each job of an array writes the outputs of all the members that are finished by then.
        with folder.lock():
            finished = folder.finished_members(settings)
            exporter = Exporter(run, finished, keep)
            for stem, samples in sets.by_stem.items():
                exporter.save(folder.outputs(stem), stem, samples)
            write_diagnostics(run, data)
            exporter.save_curves()
            outdated = [
                p.name for p, held in folder.saved_outputs().items() if held < len(finished)
            ]
        warn_if_collapsed(run, data.train)
    monitor.note(f"wrote {folder.path}: {', '.join(f'{stem}.h5' for stem in sets.by_stem)}")
    if len(finished) < len(members):
        warn(f"{folder.path}: its outputs hold {len(finished)} of {len(members)} members so far.")
    if outdated:
        warn(
            f"{folder.path}: the new members are not in {listed(outdated)}. "
            "Run `uq predict` again, with --overwrite."
        )
    return Run(folder.path, name.stem, sets.val, sets.ood, sets.reference, kind != ENSEMBLE)
