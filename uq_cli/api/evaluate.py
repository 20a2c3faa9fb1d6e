"""OOD and misclassification reports."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from uq_cli.engine.plan import choose_threads
from uq_cli.measures.selection import EVAL_DEFAULTS, Selection
from uq_cli.options import SCORING, Options, PathLike, takes
from uq_cli.pipeline.figures import Figures, Samples
from uq_cli.pipeline.inputs import Outputs
from uq_cli.pipeline.outputs import Destinations
from uq_cli.pipeline.sets import ModelSets, OodSets
from uq_cli.report.build import build_report
from uq_cli.report.evaluation import Report
from uq_cli.report.gates import Gate
from uq_cli.stats.inference import Bootstrap
from uq_cli.stats.metrics import choose_metrics
from uq_cli.text import Names


@takes(SCORING)
def evaluate(
    id: Outputs,
    ood: OodSets = None,
    *,
    out: PathLike | Sequence[PathLike] | None = None,
    metric: Names = None,
    require: str | Sequence[str] | None = None,
    bootstrap: int | None = None,
    seed: int = 0,
    plots: PathLike | None = None,
    plot_format: Names = None,
    sample: Samples = None,
    options: Options,
) -> Report:
    """How well each measure detects mistakes on `id`, and each `ood` set, as `uq eval` reports it.

    A set is anything that `score` takes. `ood` is one set, a list of sets, or {name: set}. `out`
    names files to write, and `metric` the columns of the tables among them. `plots` is a folder
    for the figures of an `.html` page. A gate in `require` that fails raises nothing: see the
    report's `passed` and `gates`.

        >>> report = uq_cli.evaluate(id="cifar10.h5", ood=["svhn.h5"], require="auroc>=0.9")
        >>> report.passed, report.value("entropy", "auroc", "svhn")
    """
    selection = Selection(
        options.measure.rule, options.measure.approx, options.measure.measure, EVAL_DEFAULTS
    )
    gates = [
        Gate.parse(text) for text in ([require] if isinstance(require, str) else require or ())
    ]
    resampling = Bootstrap(bootstrap or 0, seed)
    monitor = options.monitor
    figures = Figures(plots, plot_format, sample, monitor)
    destinations = Destinations(out, choose_metrics(metric), figures)
    with ExitStack() as resources:
        model = ModelSets(id, ood, options, resources)
        destinations.check([model])
        columns = model.columns(selection)
        resolved = [model.resolve(gate, columns) for gate in gates]
        estimator = model.score(columns | destinations.needs(model), resampling)
        threads = choose_threads(options.engine.threads)
        report = build_report(estimator, list(columns), threads, model.id.memory, monitor)
        verdicts = [v for gate, named in resolved for v in gate.judge(report.table, named)]
        report = replace(report, gates=tuple(verdicts))
        destinations.write(report, {"": (model, estimator)})
    return report
