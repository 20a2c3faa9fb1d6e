"""uq's own test of each claim that docs/papers.md gives a verdict on."""

import evidential
import risk
from published import SAMPLES
from study import Study

import uq_cli

BAYES, EXCESS, TOTAL = (f"log_{part}" for part in risk.PARTS)
MEASURE_PAIRS = [(BAYES, EXCESS), (TOTAL, EXCESS), (EXCESS, "brier_excess_11")]
RIVALS = [
    ("natpn", "natpn", {}),
    ("re-edl", "re-edl", {}),
    ("no KL", "vi-edl", {"beta": 0}),
    ("linear head", "vi-edl", {"head": "linear"}),
]


def cell(lead: float, p: float | None) -> str:
    return f"{100 * lead:+.1f} ({'n/a' if p is None else f'{p:.2g}'})"


def measures(study: Study, run: uq_cli.Run) -> None:
    """The first measure's lead in AUROC, and the p-value of that one pair."""
    rows = []
    for pair in MEASURE_PAIRS:
        report = uq_cli.evaluate(run.id, run.ood, dir=run.path, measure=pair)
        rows.append([" - ".join(f"`{name}`" for name in pair)])
        for name in (*run.ood, None):
            first, second = (report.result(measure, "auroc", name) for measure in pair)
            worse = min(first, second, key=lambda result: result.value)
            rows[-1].append(cell(first.value - second.value, worse.p_vs_best))
    study.table(f"claims_risk_{run.id}", ["", *run.ood, "mistakes"], rows)


def methods(study: Study, task: evidential.Task) -> None:
    """VI-EDL's lead over each rival, and its p-value after Holm's correction within the row."""
    own, rows = evidential.train(study, task), []
    sets = evidential.ood_sets(task) + evidential.shifted(task, ("noise:4",))
    for title, method, changes in RIVALS:
        rival = evidential.train(study, task, method, **changes)
        runs = [f"rival={rival.path}@{evidential.SCORES[method]}", f"own={own.path}@vacuity"]
        comparison = uq_cli.compare(runs, own.id, sets)
        results = [comparison.result("own", "accuracy")]
        results += [comparison.result("own", "auroc", name) for name in sets]
        rows.append([title, *(cell(r.difference.value, r.p_vs_baseline) for r in results)])
    study.table(f"claims_vi_edl_{task.data}", ["against", "accuracy", *sets], rows)


def main(study: Study) -> None:
    ood = ("cifar100", "svhn", "tinyimagenet", "cifar10_noise")
    measures(study, uq_cli.Run(SAMPLES, "cifar10", None, ood))
    measures(study, risk.train(study, risk.TASKS[study.size][0], "log"))
    methods(study, evidential.TASKS[study.size][0])


if __name__ == "__main__":
    main(Study.parse(__doc__))
