"""The result of comparing runs with a baseline."""

from dataclasses import dataclass
from typing import Any

from uq_cli.report.record import OOD, DataSet, Record, Result
from uq_cli.spec import Signature, UqError
from uq_cli.stats.inference import Estimate


@dataclass(frozen=True)
class Compared:
    """A run. Each pair in `measures` is a row of the table: for OOD data, then for mistakes."""

    name: str
    signature: Signature
    id: DataSet
    ood: tuple[DataSet, ...]
    measures: tuple[tuple[str, str], ...]


@dataclass(frozen=True, kw_only=True)
class RunResult(Result):
    run: str
    difference: Estimate | None = None  # This run less the baseline.
    p_vs_baseline: float | None = None  # Two-sided, after Holm's correction.

    @property
    def is_tested(self) -> bool:
        """Not the AUROC on mistakes, which falls when a run mends its most obvious ones."""
        return self.metric == ("auroc" if self.task == OOD else "accuracy")

    def to_dict(self, grouped: bool) -> dict[str, Any]:
        found = {"run": self.run} | super().to_dict(grouped)
        if self.difference:
            fields = self.difference.to_fields(std=False, interval=True, prefix="difference")
            found |= {name: value for name, value in fields.items() if name != "reason"}
        return found | ({} if self.p_vs_baseline is None else {"p_vs_baseline": self.p_vs_baseline})


@dataclass(frozen=True, repr=False, kw_only=True)
class Comparison(Record):
    runs: tuple[Compared, ...]  # The baseline first.
    results: tuple[RunResult, ...]
    margin: float

    def result(
        self, run: str, metric: str = "auroc", set: str | None = None, measure: str | None = None
    ) -> RunResult:
        """On the OOD `set`, or without it on the ID set. `measure` picks among several."""
        wanted = (run, set or self.runs[0].id.name, metric)
        for r in self.results:
            if (r.run, r.set, r.metric) == wanted and (not measure or r.measure in ("", measure)):
                return r
        raise UqError(f"the comparison has no {metric} of '{run}' on '{wanted[1]}'.")

    def value(
        self, run: str, metric: str = "auroc", set: str | None = None, measure: str | None = None
    ) -> float | None:
        """The value of that `result`."""
        return self.result(run, metric, set, measure).value

    def _contents(self) -> dict[str, Any]:
        grouped = any(run.id.header.grouped for run in self.runs)
        return {
            "baseline": self.runs[0].name,
            "runs": [
                {
                    "name": run.name,
                    "signature": str(run.signature),
                    "id": run.id.to_dict(),
                    "ood": [data.to_dict() for data in run.ood],
                }
                for run in self.runs
            ],
            "results": [result.to_dict(grouped) for result in self.results],
        } | ({"margin": self.margin} if self.gates else {})
