"""Scores a chunk with the compiled kernels, and with the formulas where they cannot."""

import dataclasses
import threading

import numpy as np

from uq_cli.backend import Array, Backend, HostArray
from uq_cli.engine.fused import dirichlet, ensemble
from uq_cli.engine.fused.compiling import call, table
from uq_cli.engine.fused.integrals import COMPILED
from uq_cli.engine.fused.lanes import WIDTH
from uq_cli.engine.fused.terms import OUTCOME, PARTS, TERMS, part_for
from uq_cli.measures.beliefs import Rule, Terms
from uq_cli.measures.compute import ChunkScores, Job
from uq_cli.spec import Header


class KernelRunner:
    """Scores chunks. `formula_rows` is how many rows the formulas take at a time."""

    def __init__(self, job: Job, formula_rows: int) -> None:
        self._job, self._formula_rows = job, formula_rows
        self._parts = {name: part_for(m, job.header) for name, m in job.measures.items()}
        self._scratch = threading.local()

    def __call__(self, values: HostArray, labels: HostArray | None) -> ChunkScores:
        parts = {"mean", *filter(None, self._parts.values())}
        parts |= set() if labels is None else {"outcome"}
        rows = self._fill(values, labels, parts)
        unsure = {part: np.isnan(rows[PARTS[part][0]]) for part in parts}
        terms = _KernelTerms(rows, self._job.header)
        scores = {
            name: measure.compute(terms) if measure.rule else rows[measure.name]
            for name, measure in self._job.measures.items()
            if self._parts[name]
        }
        outcome = {} if labels is None else {name: rows[name] for name in PARTS["outcome"]}
        fused = ChunkScores(rows["prediction"], scores, outcome)
        if unsure := {part: marks for part, marks in unsure.items() if marks.any()}:
            self._redo(fused, unsure, values, labels)
        prediction, costs = fused.prediction.astype(np.int64), self._job.header.costs
        if costs and outcome:
            outcome["top_class"] = prediction
        if self._job.header.is_binary and outcome:
            outcome["log_odds"] = self._by_formulas([], values, labels).outcome["log_odds"]
        if (others := [name for name, part in self._parts.items() if not part]) or costs:
            exact = self._by_formulas(others, values, None)
            scores |= exact.scores
            prediction = exact.prediction if costs else prediction  # The kernels know no costs.
        return ChunkScores(prediction, scores, outcome)

    def _fill(
        self, values: HostArray, labels: HostArray | None, parts: set[str]
    ) -> dict[str, HostArray]:
        (rows, members, classes), header = values.shape, self._job.header
        if header.kind == "probs":
            with np.errstate(divide="ignore"):
                values = np.log(values, dtype=np.float64)
        if not values.flags.aligned:
            values = values.copy()
        if not hasattr(self._scratch, "table"):
            self._scratch.table = table(7, max(classes, members) * WIDTH)
        scratch, out = self._scratch.table, table(len(TERMS), rows)
        if labels is not None:
            out[OUTCOME] = 0
            out[OUTCOME, :rows] = labels.clip(0)
        log_rule, outcome = "log" in parts, labels is not None
        if header.is_dirichlet:
            prior = np.array(header.prior)
            offset = 0 * prior if header.kind == "alpha" else prior
            given = (values, offset, offset - offset.max(), float(prior.sum()))
            call(dirichlet.fill, *given, log_rule, outcome, scratch, out)
        else:
            others = bool(parts & {"brier", "spherical", "zero_one"}) or None
            wanted, temperature = (log_rule, others, outcome), float(self._job.temperature)
            call(ensemble.fill, values, temperature, *wanted, scratch, out)
        return dict(zip(TERMS, out[:, :rows], strict=True))

    def _redo(
        self,
        fused: ChunkScores,
        unsure: dict[str, HostArray],
        values: HostArray,
        labels: HostArray | None,
    ) -> None:
        """Redo only each part's own NaN rows, so that no score depends on what else was asked."""
        rows = np.flatnonzero(np.any(list(unsure.values()), axis=0))
        names = [name for name, part in self._parts.items() if part in unsure]
        exact = self._by_formulas(names, values[rows], None if labels is None else labels[rows])
        columns = [("mean", fused.prediction, exact.prediction)]
        columns += [(str(self._parts[n]), fused.scores[n], exact.scores[n]) for n in names]
        columns += [("outcome", fused.outcome[n], exact.outcome[n]) for n in fused.outcome]
        for part, column, right in columns:
            if part in unsure:
                column[unsure[part]] = right[unsure[part][rows]]

    def _by_formulas(
        self, names: list[str], values: HostArray, labels: HostArray | None
    ) -> ChunkScores:
        measures = {name: self._job.measures[name] for name in names}
        job = dataclasses.replace(self._job, measures=measures, compiled=COMPILED)
        step = self._formula_rows
        pieces = [slice(start, start + step) for start in range(0, len(values), step)]
        return ChunkScores.join(
            [job.run(Backend(), values[p], None if labels is None else labels[p]) for p in pieces]
        )


class _KernelTerms(Terms):
    xp = np

    def __init__(self, rows: dict[str, HostArray], header: Header) -> None:
        self._rows, self._is_dirichlet = rows, header.is_dirichlet
        self._one_member = header.members == 1 and not header.is_dirichlet

    def bayes_risk(self, rule: Rule, i: int) -> Array:
        return self._rows[f"{rule.name}_bayes_{2 if self._one_member else i}"]

    def excess_risk(self, rule: Rule, i: int, j: int) -> Array:
        if i == j or self._one_member:
            return np.zeros(len(self._rows["prediction"]))
        return self._rows[f"{rule.name}_excess_{i}{j}"]

    def excess_between_draws(self, rule: Rule) -> Array | None:
        return self._rows["log_excess_11"] if self._is_dirichlet else None
