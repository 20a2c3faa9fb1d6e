"""Every metric by name: its title, its range, and which way is better."""

import math
from dataclasses import dataclass

from uq_cli.spec import unknown
from uq_cli.text import Names, canonical, split

RANKING_METRICS = ("auroc", "aupr_in", "aupr_out", "fpr95", "fpr95_openood")
SELECTIVE_METRICS = ("aurc", "eaurc", "augrc")
QUALITY_METRICS = ("accuracy", "nll", "brier", "ece")
MACRO_METRICS = ("macro_f1", "balanced_accuracy")  # Means over the classes.
CLASS_METRICS = ("recall", "precision", "f1")
CURVE_METRICS = ("roc_auc", "average_precision")  # How well a model of two classes ranks its rows.
BINARY_METRICS = (*CURVE_METRICS, "precision", "recall", "f1")  # Of class 1.
COST_METRICS = ("cost", "constant_cost")  # Per row: the model's, and the best constant decision's.
MODEL_METRICS = QUALITY_METRICS + MACRO_METRICS + BINARY_METRICS + COST_METRICS  # Of no measure.
SPEARMAN = "spearman"  # The rank correlation of Bayes and Excess risk.
TRUTH_METRICS = ("spearman_bayes", "spearman_excess")  # Rank correlations with the true risks.
MEAN = "mean"  # Of a true risk.
SHIFT = "shift"  # The mean score of an OOD set minus that of the ID set.


@dataclass(frozen=True)
class Metric:
    title: str
    better: int  # 1 for higher, -1 for lower, 0 for neither.
    most: float = 1
    least: float = 0

    @property
    def arrow(self) -> str:
        return {1: "↑", -1: "↓", 0: ""}[self.better]

    @property
    def in_percent(self) -> bool:
        return self.least == 0 and self.most <= 1

    def text(self, value: float, sign: str = "") -> str:
        if self.in_percent:
            return f"{100 * value:{sign}.2f}"
        return f"{value:{sign}{'.4f' if self.better else '.3g'}}"

    def interval(self, low: float | None, high: float | None, sign: str = "") -> str:
        if low is None or high is None:
            return ""
        return f"[{self.text(low, sign)}, {self.text(high, sign)}]"


METRICS = {
    "auroc": Metric("AUROC", 1),
    "aupr_in": Metric("AUPR-In", 1),
    "aupr_out": Metric("AUPR-Out", 1),
    "fpr95": Metric("FPR95", -1),
    "fpr95_openood": Metric("FPR95-OpenOOD", -1),
    "aurc": Metric("AURC", -1),
    "eaurc": Metric("E-AURC", -1),
    "augrc": Metric("AUGRC", -1, 0.5),
    "accuracy": Metric("accuracy", 1),
    "nll": Metric("NLL", -1, math.inf),
    "brier": Metric("Brier", -1, 2),
    "ece": Metric("ECE", -1),
    "macro_f1": Metric("macro F1", 1),
    "balanced_accuracy": Metric("balanced accuracy", 1),
    "recall": Metric("recall", 1),
    "precision": Metric("precision", 1),
    "f1": Metric("F1", 1),
    "roc_auc": Metric("ROC AUC", 1),
    "average_precision": Metric("average precision", 1),
    "cost": Metric("cost", -1, math.inf),
    "constant_cost": Metric("best constant", -1, math.inf),
    SHIFT: Metric("shift", 0, math.inf, -math.inf),
    SPEARMAN: Metric("rank correlation", 0, 1, -1),
    "spearman_bayes": Metric("true Bayes", 1, 1, -1),
    "spearman_excess": Metric("true Excess", 1, 1, -1),
    MEAN: Metric("mean", -1, math.inf, -math.inf),
}
WINDOW_METRICS = {  # What `uq monitor` gives per window.
    "rows": Metric("rows", 0, math.inf),
    "estimated_accuracy": Metric("estimate", 1),
    "positive_rate": Metric("class 1", 0),
    "accepted": Metric("accepted", 0),
    "labelled": Metric("labelled", 0, math.inf),
    "cost": METRICS["cost"],
    "recall": METRICS["recall"],
    "accuracy": METRICS["accuracy"],
    "risk": Metric("risk", -1),
}


def choose_metrics(
    metric: Names, known: tuple[str, ...] = RANKING_METRICS + SELECTIVE_METRICS + TRUTH_METRICS
) -> list[str]:
    chosen: list[str] = []
    for name in split(metric):
        if canonical(name) not in (*known, "all"):
            raise unknown("metric", name, [*known, "all"])
        chosen += known if canonical(name) == "all" else [canonical(name)]
    return list(dict.fromkeys(chosen))
