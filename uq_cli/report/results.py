"""The long table that every format is made from: one result per row."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from uq_cli.measures.registry import ALIASES
from uq_cli.spec import Header
from uq_cli.stats.inference import Estimate
from uq_cli.stats.metrics import METRICS, Metric
from uq_cli.stats.significance import ALPHA
from uq_cli.text import canonical, count, json_number

# The tasks: detecting mistakes, detecting an OOD set, and predicting (accuracy, nll, brier, ece).
MISCLASSIFICATION, OOD, PREDICTION = "misclassification", "ood", "prediction"
SHIFTED = "shifted"  # Predicting on an OOD set that has labels of the ID set's classes.
CORRELATION = "correlation"  # How alike Bayes and Excess risk rank a set's rows.
TRUTH = "truth"  # The true risks that votes give, and how well a measure follows them.
CLASS_SLICE = "class="  # How the name of a class's slice starts.
NO_LABELS = "no labels"  # Why a set has no accuracy.
MISTAKES = "mistakes"  # What tables and gates call the misclassification task.


@dataclass(frozen=True, kw_only=True)
class Topic:
    """What a metric is of: one measure, on one set or a slice of it."""

    task: str
    set: str
    sets: tuple[str, ...] = ()  # If `set` is a family, the sets that this is the mean of.
    slice: str = ""  # Such as domain=home, a part of the ID set. Empty for all of it.
    rows: int | None = None  # The size of the slice.
    measure: str = ""  # As selected, which may be by an alias. Empty for accuracy and its like.
    definition: str = ""  # The measure's name in the registry. Empty for a saved score.
    per_label: bool = False  # Each label of each sample is a row.
    has_costs: bool = False  # Its set has a cost, which is then tested in place of accuracy.


@dataclass(frozen=True, kw_only=True)
class Result(Topic, Estimate):
    """One metric of one measure, on one set of one run."""

    run: str = ""  # Empty outside a comparison.
    metric: str
    p_vs_best: float | None = None  # Of an AUROC against the task's best, after Holm's correction.
    difference: Estimate | None = None  # This run minus the baseline.
    p_vs_baseline: float | None = None  # Two-sided, after Holm's correction.
    # Its test is significant over the rows, but not once the spread over groups is added.
    needs_groups: bool = False
    regressed: bool = False  # It failed the gate of --fail-on-regression.

    @property
    def about(self) -> Metric:
        about = METRICS[self.metric]
        is_per_label = self.per_label and self.metric == "accuracy"
        return replace(about, title="per-label accuracy") if is_per_label else about

    @property
    def is_tested(self) -> bool:
        """Whether a comparison tests it. The AUROC on mistakes can fall as a model improves."""
        overall = "cost" if self.has_costs else "accuracy"
        if self.slice:
            return self.metric == ("recall" if self.slice.startswith(CLASS_SLICE) else overall)
        return not self.sets and (
            self.metric in (overall, "roc_auc") or (self.task, self.metric) == (OOD, "auroc")
        )

    @property
    def is_like_best(self) -> bool:
        return self.p_vs_best is not None and self.p_vs_best > ALPHA and not self.needs_groups

    def title(self) -> str:
        """What people are shown for its task and set."""
        titles = {MISCLASSIFICATION: MISTAKES, OOD: ood_title(self.set), TRUTH: "rank correlation"}
        return titles.get(self.task, self.set)

    def subject(self) -> str:
        """How a gate's verdict names it."""
        return "/".join(filter(None, (self.run, self.set, self.slice, self.measure, self.metric)))

    def text(self) -> str:
        if self.value is None:
            return "null"
        text = METRICS[self.metric].text
        return text(self.value) + ("" if self.std is None else f" ± {text(self.std)}")

    def in_words(self, with_interval: bool) -> str:
        """As in 'accuracy 96.17% [95.77, 96.54]'."""
        about = self.about
        interval = about.interval(self.low, self.high) if with_interval else ""
        return f"{about.title} {self.text()}{'%' * about.in_percent} {interval}".rstrip()

    def tone(self) -> str:
        """Whether a test or a gate finds it better ("good") or worse ("bad") than the baseline."""
        change, p = self.difference, self.p_vs_baseline
        if not change or not change.value or not self.is_tested:
            return ""
        if self.regressed and not self.needs_groups:
            return "bad"
        # A difference with no variance has no p-value, and is certain.
        is_significant = change.low == change.value if p is None else p <= ALPHA
        return ("good" if change.value * self.about.better > 0 else "bad") if is_significant else ""

    def to_dict(self, grouped: bool) -> dict[str, Any]:
        found = {"task": self.task, "set": self.set, "measure": self.measure, "metric": self.metric}
        fields = self.to_fields(std=grouped, interval=self.metric == "auroc" or bool(self.slice))
        if self.slice:
            found = {"slice": self.slice} | {name: text for name, text in found.items() if text}
            fields["rows"] = self.rows
        if self.difference:
            change = replace(self.difference, reason=None)
            fields |= change.to_fields(std=False, interval=True, prefix="difference")
        p_values = {"p_vs_best": self.p_vs_best, "p_vs_baseline": self.p_vs_baseline}
        return found | fields | {name: p for name, p in p_values.items() if p is not None}


@dataclass(frozen=True)
class Verdict:
    """The outcome of one gate on one result."""

    gate: str
    subject: str  # RUN/SET/SLICE/MEASURE/METRIC, or as much of it as applies.
    passed: bool
    value: float | None
    message: str
    inconclusive: bool = False  # It failed for a loss past the margin that is not significant.

    @property
    def outcome(self) -> str:
        return "passed" if self.passed else "failed"

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"value": json_number(self.value)}


@dataclass(frozen=True)
class Tempering:
    """What --temperature-from found, and what that did to the ID set's NLL and ECE."""

    source: str
    rows: int
    values: tuple[float, ...]  # One per group.
    before: dict[str, float] = field(hash=False)  # By metric.
    after: dict[str, float] = field(hash=False)

    def to_dict(self) -> dict[str, Any]:
        found: dict[str, Any] = {"from": self.source, "rows": self.rows, "values": [*self.values]}
        for when, figures in (("before", self.before), ("after", self.after)):
            found |= {f"{name}_{when}": json_number(value) for name, value in figures.items()}
        return found


@dataclass(frozen=True)
class DataSet:
    name: str
    header: Header
    shift: tuple[str, int] | None = None  # The name and strength of what changed its samples.
    failed: int = 0  # The rows in which the model gave no answer.
    files: int = 1  # How many were joined as the members of an ensemble.
    class_names: tuple[str, ...] = ()  # Only if there are two.
    tempering: Tempering | None = None

    def class_title(self, number: int) -> str:
        name = self.class_names[number] if self.class_names else str(number)
        return f"class {number}" + ("" if name == str(number) else f" ({name})")

    def with_macro_f1(self, metrics: tuple[str, ...]) -> tuple[str, ...]:
        """After accuracy, the first. Per label, that is high even if the answer is always no."""
        return (metrics[0], "macro_f1", *metrics[1:]) if self.header.is_multilabel else metrics

    def temperature_notes(self, run: str = "") -> list[str]:
        if not (fit := self.tempering):
            return []
        low, high = (f"{value:.4g}" for value in (min(fit.values), max(fit.values)))
        changes = []
        for name, metric in ((name, METRICS[name]) for name in fit.before):
            before, after = metric.text(fit.before[name]), metric.text(fit.after[name])
            changes.append(f"{metric.title} {before} to {after}{'%' * metric.in_percent}")
        whose, found = f"{run}: " if run else "", low if low == high else f"{low} to {high}"
        took = f", took {' and '.join(changes)}" if changes else ""
        return [f"{whose}T = {found}, from {fit.source}{took}."]

    def failed_notes(self, run: str = "") -> list[str]:
        where = count(self.failed, "row") + (f" of {run}" if run else "") + f" on {self.name}"
        effect = "wrong for accuracy, and left out of the metrics that need a score"
        return [f"No answer in {where}: {effect}."] if self.failed else []

    def to_dict(self) -> dict[str, Any]:
        header = self.header
        found = {
            "name": self.name,
            "kind": header.kind,
            "samples": header.rows,
            "members": header.members,
            "classes": header.classes,
            "groups": header.groups,
        }
        found |= {"multilabel": True} if header.is_multilabel else {}
        found |= {"positive": self.class_names[1]} if self.class_names else {}
        found |= {"files": self.files} if self.files > 1 else {}
        if self.shift:
            found |= {"shift": self.shift[0], "strength": self.shift[1]}
        if self.tempering:
            found["temperature"] = self.tempering.to_dict()
        return found | ({"failed": self.failed} if self.failed else {})


def find(
    results: Iterable[Result],
    set: str,
    measure: str | None,
    metric: str,
    run: str = "",
    slice: str = "",
) -> Result | None:
    """A result by its measure's name or else by any alias. With no measure, the first."""
    rows = [r for r in results if (r.run, r.set, r.slice, r.metric) == (run, set, slice, metric)]
    if measure:
        definition = ALIASES.get(canonical(measure), canonical(measure))
        exact = [r for r in rows if r.measure in ("", measure)]
        rows = exact or [r for r in rows if r.definition and r.definition == definition]
    return rows[0] if rows else None


def ood_title(name: str) -> str:
    """An OOD set that is named `mistakes` must not be taken for the ID set's mistakes."""
    return f"{name} (OOD)" if name == MISTAKES else name
