"""The long table that every format is made from: one result per row."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from uq_cli.measures.registry import ALIASES
from uq_cli.spec import Header
from uq_cli.stats.inference import ALPHA, Estimate
from uq_cli.stats.metrics import METRICS
from uq_cli.text import canonical, json_number

# The tasks: detecting mistakes, detecting an OOD set, and predicting (accuracy, nll, brier, ece).
MISCLASSIFICATION, OOD, PREDICTION = "misclassification", "ood", "prediction"
MISTAKES = "mistakes"  # What tables and gates call the misclassification task.


@dataclass(frozen=True, kw_only=True)
class Result(Estimate):
    """One metric of one measure, on one set of one run."""

    run: str = ""  # Empty outside a comparison.
    task: str
    set: str
    slice: str = ""  # Empty for the whole set.
    measure: str  # As it was selected, which may be by an alias. Empty for a model's own metrics.
    metric: str
    definition: str = ""  # The measure's name in the registry. Empty for a file's own score.
    p_vs_best: float | None = None  # Of an AUROC against the task's best, after Holm's correction.
    difference: Estimate | None = None  # This run minus the baseline.
    p_vs_baseline: float | None = None  # Two-sided, after Holm's correction.

    @property
    def is_tested(self) -> bool:
        """Whether a comparison tests it. The AUROC on mistakes can fall as a model improves."""
        return self.metric == ("auroc" if self.task == OOD else "accuracy")

    def title(self) -> str:
        """What people are shown for its task and set."""
        return {MISCLASSIFICATION: MISTAKES, OOD: ood_title(self.set)}.get(self.task, self.set)

    def subject(self) -> str:
        """How a gate's verdict names it."""
        return "/".join(filter(None, (self.run, self.set, self.measure, self.metric)))

    def text(self) -> str:
        if self.value is None:
            return "null"
        text = METRICS[self.metric].text
        return text(self.value) + ("" if self.std is None else f" ± {text(self.std)}")

    def tone(self) -> str:
        """Whether it is significantly better ("good") or worse ("bad") than the baseline."""
        change, p = self.difference, self.p_vs_baseline
        if not change or not change.value or not self.is_tested:
            return ""
        # A difference with no variance has no p-value, and is certain.
        is_significant = change.low == change.value if p is None else p <= ALPHA
        return ("good" if change.value > 0 else "bad") if is_significant else ""

    def to_dict(self, grouped: bool) -> dict[str, Any]:
        found = {"task": self.task, "set": self.set, "measure": self.measure, "metric": self.metric}
        fields = self.to_fields(std=grouped, interval=self.metric == "auroc")
        if self.difference:
            change = self.difference.to_fields(std=False, interval=True, prefix="difference")
            fields |= {name: value for name, value in change.items() if name != "reason"}
        p_values = {"p_vs_best": self.p_vs_best, "p_vs_baseline": self.p_vs_baseline}
        return found | fields | {name: p for name, p in p_values.items() if p is not None}


@dataclass(frozen=True)
class Verdict:
    """The outcome of one gate on one result."""

    gate: str
    subject: str  # RUN/SET/MEASURE/METRIC, or as much of it as applies.
    passed: bool
    value: float | None
    message: str

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"value": json_number(self.value)}


@dataclass(frozen=True)
class DataSet:
    name: str
    header: Header

    def to_dict(self) -> dict[str, Any]:
        header = self.header
        return {
            "name": self.name,
            "kind": header.kind,
            "samples": header.rows,
            "members": header.members,
            "classes": header.classes,
            "groups": header.groups,
        }


def find(
    results: Iterable[Result], set: str, measure: str | None, metric: str, run: str = ""
) -> Result | None:
    """A result by its measure's name or else by any alias. With no measure, the first."""
    rows = [r for r in results if (r.run, r.set, r.slice, r.metric) == (run, set, "", metric)]
    if measure:
        definition = ALIASES.get(canonical(measure), canonical(measure))
        exact = [r for r in rows if r.measure in ("", measure)]
        rows = exact or [r for r in rows if r.definition and r.definition == definition]
    return rows[0] if rows else None


def ood_title(name: str) -> str:
    """An OOD set that is named `mistakes` must not be taken for the ID set's mistakes."""
    return f"{name} (OOD)" if name == MISTAKES else name
