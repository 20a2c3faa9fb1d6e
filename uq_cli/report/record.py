"""The result of an evaluation. Every format is a view of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from uq_cli.spec import Header, Signature, UqError
from uq_cli.stats.inference import Estimate
from uq_cli.text import json_number

REPORT_FORMAT = 1
MISCLASSIFICATION = "misclassification"
OOD = "ood"
PREDICTION = "prediction"  # The task of accuracy, nll, brier and ece.


@dataclass(frozen=True, kw_only=True)
class Result(Estimate):
    task: str
    set: str
    measure: str
    metric: str
    p_vs_best: float | None = None  # Of an AUROC against the task's best, after Holm's correction.

    def to_dict(self, grouped: bool) -> dict[str, Any]:
        return (
            {"task": self.task, "set": self.set, "measure": self.measure, "metric": self.metric}
            | self.to_fields(std=grouped, interval=self.metric == "auroc")
            | ({} if self.p_vs_best is None else {"p_vs_best": self.p_vs_best})
        )


@dataclass(frozen=True)
class Verdict:
    """One gate, held against one result."""

    gate: str
    subject: str  # SET/MEASURE/METRIC, or as much of it as applies.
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


@dataclass(frozen=True, repr=False, kw_only=True)
class Record:
    """What a report and a comparison have in common."""

    gates: tuple[Verdict, ...] = ()
    bootstrap: int = 0  # Resamples.
    seed: int = 0
    caveat: str = ""  # Why its intervals should not be taken at their word.

    @property
    def passed(self) -> bool:
        """Whether every gate held."""
        return all(verdict.passed for verdict in self.gates)

    def to_dict(self) -> dict[str, Any]:
        """What `--format json` prints."""
        found: dict[str, Any] = {"format": REPORT_FORMAT} | self._contents()
        found |= {"bootstrap": self.bootstrap, "seed": self.seed} if self.bootstrap else {}
        found |= {"caveat": self.caveat} if self.caveat else {}
        gates = [verdict.to_dict() for verdict in self.gates]
        return found | ({"passed": self.passed, "gates": gates} if gates else {})

    def _contents(self) -> dict[str, Any]:
        raise NotImplementedError

    def render(self, format: str = "table", metric: str | Sequence[str] | None = None) -> str:
        """As `table`, `json`, `csv`, `md`, `latex` or `junit`. `metric` picks a table's columns."""
        from uq_cli.report.formats import render  # The formats import this module.

        return render(self, format, metric)

    def __repr__(self) -> str:
        return self.render()


@dataclass(frozen=True, repr=False, kw_only=True)
class Report(Record):
    signature: Signature
    id: DataSet
    ood: tuple[DataSet, ...]
    ignored: int  # ID rows without a label.
    quality: Mapping[str, Estimate]  # accuracy, nll, brier and ece
    results: tuple[Result, ...]
    equal: tuple[tuple[str, ...], ...]  # The measures, gathered where their scores are the same.
    constant: tuple[str, ...]  # The measures that gave every row one score.

    def result(self, measure: str, metric: str = "auroc", set: str | None = None) -> Result:
        """One result: OOD detection on `set`, or without it misclassification detection."""
        wanted = (set or self.id.name, measure, metric)
        for result in self.results:
            if (result.set, result.measure, result.metric) == wanted:
                return result
        raise UqError(f"the report has no {metric} of '{measure}' on '{wanted[0]}'.")

    def value(self, measure: str, metric: str = "auroc", set: str | None = None) -> float | None:
        """The value of that `result`."""
        return self.result(measure, metric, set).value

    def _contents(self) -> dict[str, Any]:
        grouped = self.id.header.grouped
        model = self.id.to_dict() | {"ignored": self.ignored}
        for metric, figure in self.quality.items():
            model |= figure.to_fields(std=grouped, interval=False, prefix=metric)
        return {
            "signature": str(self.signature),
            "id": model,
            "ood": [data.to_dict() for data in self.ood],
            "results": [result.to_dict(grouped) for result in self.results],
        }
