"""Runs side by side on the same samples."""

from contextlib import ExitStack

from uq_cli.options import takes
from uq_cli.pipeline.inputs import Outputs
from uq_cli.pipeline.outputs import Destinations, Paths
from uq_cli.pipeline.runs import Folders, choose_measures, open_runs
from uq_cli.pipeline.sets import OodSets
from uq_cli.report.build import build_comparison
from uq_cli.report.comparison import Comparison
from uq_cli.report.options import REPORTING, ReportOptions
from uq_cli.spec import UqError
from uq_cli.stats.inference import Bootstrap
from uq_cli.stats.metrics import METRICS, choose_metrics


@takes(REPORTING, ReportOptions.of)
def compare(
    dirs: Folders,
    id: Outputs,
    ood: OodSets = None,
    *,
    out: Paths = None,
    fail_on_regression: bool = False,
    margin: float = 0.01,
    options: ReportOptions,
) -> Comparison:
    """Each run tested against the first, as `uq compare` reports it.

    `dirs` is a list of folders, or {name: folder}. `id` and `ood` name files that each folder
    holds. A regression raises nothing: see the result's `passed` and `gates`. `out` names files
    to write.

        >>> comparison = uq_cli.compare(["runs/1", "runs/2"], id="cifar10", ood=["svhn"])
        >>> comparison.result("runs/2", "auroc", "svhn").difference
    """
    if not 0 <= margin < 1:
        raise UqError(f"--margin is {margin:g}. Give a fraction from 0 up to 1: a point is 0.01.")
    scoring, resampling = options.scoring, Bootstrap(options.bootstrap or 0, options.seed)
    destinations = Destinations(out, choose_metrics(options.metric, tuple(METRICS)), options)
    with ExitStack() as resources:
        models = open_runs(dirs, id, ood, scoring, resources)
        destinations.check(list(models.values()))
        chosen = choose_measures(list(models.values()), scoring)
        runs = {
            name: (model.score(columns | destinations.needs(model), resampling), measures)
            for (name, model), (columns, measures) in zip(models.items(), chosen, strict=True)
        }
        comparison = build_comparison(runs, float(margin), fail_on_regression, scoring.monitor)
        destinations.write(comparison, {name: (models[name], runs[name][0]) for name in runs})
    return comparison
