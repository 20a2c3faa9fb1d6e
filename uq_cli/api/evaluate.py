"""OOD and misclassification reports."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from uq_cli.engine.plan import available_cores
from uq_cli.options import takes
from uq_cli.pipeline.evaluation.destinations import Destinations, Paths
from uq_cli.pipeline.evaluation.gate_targets import with_targets
from uq_cli.pipeline.evaluation.model_sets import ModelSets
from uq_cli.pipeline.evaluation.ood_sets import OodSets, ood_sets
from uq_cli.pipeline.inputs import Outputs
from uq_cli.report.build import build_report
from uq_cli.report.evaluation import Report
from uq_cli.report.gates import Gate
from uq_cli.report.options import REPORTING, ReportOptions
from uq_cli.stats.inference import Bootstrap
from uq_cli.stats.metrics import choose_metrics


@takes(REPORTING, ReportOptions.of)
def evaluate(
    id: Outputs,
    ood: OodSets = None,
    *,
    shifted: OodSets = None,
    out: Paths = None,
    require: str | Sequence[str] | None = None,
    options: ReportOptions,
) -> Report:
    """How well each measure detects mistakes on `id`, and each `ood` set, as `uq eval` reports it.

    A set is anything that `score` takes. `ood` is one set, a list of sets, or {name: set}; in a
    list, "near=cifar100,tinyimagenet" is a family. `shifted` is the same, for sets whose labels
    also give accuracy and ECE. `out` names files to write. A gate in `require` that fails raises
    nothing: see the report's `passed` and `gates`.

        >>> report = uq_cli.evaluate(id="cifar10.h5", ood=["svhn.h5"], require="auroc>=0.9")
        >>> report.passed, report.value("entropy", "auroc", "svhn")
    """
    gates = list(map(Gate.parse, [require] if isinstance(require, str) else require or ()))
    scoring, resampling = options.scoring, Bootstrap(options.bootstrap or 0, options.seed)
    destinations = Destinations(out, choose_metrics(options.metric), options)
    with ExitStack() as resources:
        model = ModelSets(id, ood_sets(ood, shifted, id, scoring.read), scoring, resources)
        destinations.check([model])
        for by in options.slicings:
            model.slice_by(by)
        columns = model.columns(model.selection)
        gates = [with_targets(gate, model, columns) for gate in gates]
        model.check_size(len(columns))
        extras = destinations.needs(model) | model.true_risks()
        estimator = model.score(columns | extras, resampling)
        threads = scoring.engine.threads or available_cores()
        report = build_report(estimator, list(columns), threads, model.id.memory, scoring.monitor)
        verdicts = [verdict for gate in gates for verdict in gate.judge(report.table)]
        asked = [*model.selection.named, *(t.column for g in gates for t in g.targets if t.column)]
        report = replace(report, gates=tuple(verdicts), named=tuple(asked))
        return destinations.write(report, {"": (model, estimator)})
