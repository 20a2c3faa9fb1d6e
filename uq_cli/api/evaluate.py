"""OOD and misclassification reports."""

from collections.abc import Sequence
from contextlib import ExitStack

from uq_cli.engine.plan import choose_threads
from uq_cli.measures.selection import EVAL_DEFAULTS, Selection, default_score
from uq_cli.options import SCORING, Options, PathLike, takes
from uq_cli.pipeline.figures import Drawings, Samples
from uq_cli.pipeline.inputs import Outputs
from uq_cli.pipeline.outputs import Destinations
from uq_cli.pipeline.sets import ModelSets, OodSets, ScoreColumns
from uq_cli.report.build import build_report
from uq_cli.report.gates import Gate, judge
from uq_cli.report.record import Report
from uq_cli.spec import UqError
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
        >>> report.passed, report.value("log_bayes_1", "auroc", "svhn")
    """
    selection = Selection(
        options.measure.rule, options.measure.approx, options.measure.measure, EVAL_DEFAULTS
    )
    gates = [
        Gate.parse(text) for text in ([require] if isinstance(require, str) else require or ())
    ]
    resampling = Bootstrap(bootstrap or 0, seed)
    monitor = options.monitor
    drawings = Drawings(plots, plot_format, sample, monitor)
    destinations = Destinations(out, choose_metrics(metric), drawings)
    with ExitStack() as resources:
        model = ModelSets(id, ood, options, resources)
        destinations.check([model])
        columns = selection.columns(model.id.name, model.id.header, model.id.own_scores)
        gates, gated = _aim(gates, model, columns)
        evaluation = model.score(columns | destinations.needs(model), resampling)
        threads = choose_threads(options.engine.threads)
        report = build_report(evaluation, list(columns), threads, model.id.memory, monitor)
        report = judge(report, gates, gated)
        destinations.write(report, {"": (model, evaluation)})
    return report


def _aim(
    gates: list[Gate], model: ModelSets, columns: ScoreColumns
) -> tuple[list[Gate], dict[str, str]]:
    """The gates with their targets, and the column of each measure that they name.

    A measure that was not selected is added to `columns`.
    """
    id, (name, *others) = model.id, model.names
    defaults = dict.fromkeys(others, default_score(id.header, ood=True))
    defaults |= {} if id.labels is None else {name: default_score(id.header, ood=False)}
    gates, gated = [gate.aimed(name, defaults) for gate in gates], {}
    for gate in gates:
        for measure in filter(None, (measure for _, measure in gate.targets)):
            try:
                chosen = Selection(None, None, measure, EVAL_DEFAULTS)
                found = chosen.columns(id.name, id.header, id.own_scores)
            except UqError as error:
                sets = f" The sets are {', '.join(model.names)}." * (gate.scope == measure)
                raise gate.refusal(f"{error}{sets}") from None
            if list(found) != [measure]:
                raise gate.refusal("it needs one measure. Give --require once for each.")
            gated[measure] = next((n for n, c in columns.items() if c == found[measure]), measure)
            columns[gated[measure]] = found[measure]
    return gates, gated
