"""Runs side by side on the same samples."""

from collections.abc import Sequence
from contextlib import ExitStack

from uq_cli.options import SCORING, Options, PathLike, takes
from uq_cli.pipeline.figures import Figures, Samples
from uq_cli.pipeline.inputs import Outputs
from uq_cli.pipeline.outputs import Destinations
from uq_cli.pipeline.runs import Folders, choose_measures, open_runs
from uq_cli.pipeline.sets import OodSets
from uq_cli.report.build import build_comparison
from uq_cli.report.comparison import Comparison
from uq_cli.spec import UqError
from uq_cli.stats.inference import Bootstrap
from uq_cli.stats.metrics import METRICS, choose_metrics
from uq_cli.text import Names


@takes(SCORING)
def compare(
    dirs: Folders,
    id: Outputs,
    ood: OodSets = None,
    *,
    out: PathLike | Sequence[PathLike] | None = None,
    metric: Names = None,
    fail_on_regression: bool = False,
    margin: float = 0.01,
    bootstrap: int | None = None,
    seed: int = 0,
    plots: PathLike | None = None,
    plot_format: Names = None,
    sample: Samples = None,
    options: Options,
) -> Comparison:
    """Each run tested against the first, as `uq compare` reports it.

    `dirs` is a list of folders, or {name: folder}. `id` and `ood` name files that each folder
    holds. A regression raises nothing: see the result's `passed` and `gates`. The other keywords
    are those of `evaluate`.

        >>> comparison = uq_cli.compare(["runs/1", "runs/2"], id="cifar10", ood=["svhn"])
        >>> comparison.result("runs/2", "auroc", "svhn").difference
    """
    if not 0 <= margin < 1:
        raise UqError(f"--margin is {margin:g}. Give a fraction from 0 up to 1: a point is 0.01.")
    resampling = Bootstrap(bootstrap or 0, seed)
    monitor = options.monitor
    figures = Figures(plots, plot_format, sample, monitor)
    destinations = Destinations(out, choose_metrics(metric, tuple(METRICS)), figures)
    with ExitStack() as resources:
        models = open_runs(dirs, id, ood, options, resources)
        destinations.check(list(models.values()))
        chosen = choose_measures(list(models.values()), options)
        runs = {
            name: (model.score(columns | destinations.needs(model), resampling), measures)
            for (name, model), (columns, measures) in zip(models.items(), chosen, strict=True)
        }
        comparison = build_comparison(runs, float(margin), fail_on_regression, monitor)
        destinations.write(comparison, {name: (models[name], runs[name][0]) for name in runs})
    return comparison
