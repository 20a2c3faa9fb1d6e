"""Runs side by side on the same samples."""

from contextlib import ExitStack

from uq_cli.options import takes
from uq_cli.pipeline.evaluation.destinations import Destinations, Paths
from uq_cli.pipeline.evaluation.given_runs import Folders, parse_runs
from uq_cli.pipeline.evaluation.ood_sets import OodSets
from uq_cli.pipeline.evaluation.runs import choose_measures, open_runs
from uq_cli.pipeline.evaluation.scored_sets import class_rows
from uq_cli.pipeline.inputs import Outputs
from uq_cli.report.build_comparison import build_comparison
from uq_cli.report.comparison import Comparison
from uq_cli.report.options import REPORTING, ReportOptions
from uq_cli.spec import UqError
from uq_cli.stats.inference import Bootstrap
from uq_cli.stats.metrics import METRICS, choose_metrics


@takes(REPORTING, ReportOptions.of)
def compare(
    dirs: Folders,
    id: Outputs = None,
    ood: OodSets = None,
    *,
    shifted: OodSets = None,
    out: Paths = None,
    fail_on_regression: bool = False,
    margin: float = 0.01,
    options: ReportOptions,
) -> Comparison:
    """Each run tested against the first, as `uq compare` reports it.

    `dirs` is a list of "[NAME=]FOLDER[@SCORE]", or {name: folder}. `id`, `ood` and `shifted` name
    files that each folder holds, as for `evaluate`. A file in place of a folder is that run's ID
    set, and a glob of folders its seeds. "@laplace:SCORE" gives one run a posterior. A regression
    raises nothing: see the result's `passed` and `gates`. `out` names files to write.

        >>> comparison = uq_cli.compare(["runs/1", "runs/2"], id="cifar10", ood=["svhn"])
        >>> comparison.result("runs/2", "auroc", "svhn").difference
    """
    if not 0 <= margin < 1:
        raise UqError(f"--margin is {margin:g}. Give a fraction from 0 up to 1: a point is 0.01.")
    scoring, resampling = options.scoring, Bootstrap(options.bootstrap or 0, options.seed)
    destinations = Destinations(out, choose_metrics(options.metric, tuple(METRICS)), options)
    with ExitStack() as resources:
        given = parse_runs(dirs, id, scoring)
        models = open_runs(given, id, ood, shifted, scoring, resources, gated=fail_on_regression)
        base, *others = every = list(models.values())
        destinations.check(every)
        for by in options.slicings:
            base.slice_by(by)
        for model in others:  # Their rows are the baseline's, so only it needs the column.
            model.slices = base.slices
        chosen = choose_measures(list(given.values()), every, scoring)
        if fail_on_regression and not chosen[0][1] and not all(base.labelled):
            raise UqError(
                "a run has no score, so the gate cannot test the OOD sets. Save one and name it "
                "with --confidence or --uncertainty, or leave those sets out."
            )
        base.check_size(sum(len(pairs) for _, pairs in chosen))
        runs = {
            name: (model.score(columns | destinations.needs(model), resampling), measures)
            for (name, model), (columns, measures) in zip(models.items(), chosen, strict=True)
        }
        classes = class_rows(next(iter(runs.values()))[0].id, base.id.classes.names)
        comparison = build_comparison(
            runs, classes, float(margin), fail_on_regression, scoring.monitor
        )
        return destinations.write(comparison, {n: (models[n], runs[n][0]) for n in runs})
