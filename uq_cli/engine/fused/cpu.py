"""Scores a chunk with the compiled kernels, and with the formulas where they cannot."""

import dataclasses
import threading
from collections import defaultdict

import numpy as np

from uq_cli.backend import Array, Backend, HostArray
from uq_cli.engine.fused import dirichlet, ensemble, integrals
from uq_cli.engine.fused.compiling import call, table
from uq_cli.engine.fused.lanes import WIDTH
from uq_cli.engine.fused.terms import OUTCOME, PARTS, TERMS, part_for
from uq_cli.measures.beliefs import Rule, Terms
from uq_cli.measures.compute import ChunkScores, Job
from uq_cli.spec import Header

_WIDE_FROM = 256  # From so many classes, an ensemble's lanes hold classes instead of samples.
_SCRATCH_ROWS = 11  # The most that any kernel uses.


class KernelRunner:
    """Scores chunks. `formula_rows` is how many rows the formulas take at a time."""

    def __init__(self, job: Job, formula_rows: int) -> None:
        self._job, self._formula_rows = job, formula_rows
        self._parts = {name: part_for(m, job.header) for name, m in job.measures.items()}
        self._scratch = threading.local()

    def __call__(self, values: HostArray, labels: HostArray | None) -> ChunkScores:
        if self._job.header.is_dirichlet and self._job.temperature != 1:  # Its kernel has none.
            return self._by_formulas(list(self._parts), values, labels)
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
        wide = (classes >= _WIDE_FROM and not header.is_dirichlet) or None
        if not values.flags.aligned or (wide and values.strides[2] != values.itemsize):
            values = values.copy()
        copies = WIDTH if wide else 1  # Of each sample's results.
        if not hasattr(self._scratch, "table"):
            self._scratch.table = table(_SCRATCH_ROWS, max(classes // copies + 1, members) * WIDTH)
        scratch, out = self._scratch.table, table(len(TERMS), rows * copies)
        if labels is not None:
            out[OUTCOME] = 0
            out[OUTCOME, : rows * copies] = labels.clip(0).repeat(copies)
        log_rule, neg_log, outcome = "log" in parts, "neg_log" in parts, labels is not None
        if header.is_dirichlet:
            prior = np.array(header.prior)
            offset = 0 * prior if header.kind == "alpha" else prior
            given = (values, np.array([offset, offset - offset.max()]))
            wanted = (log_rule or neg_log, neg_log or None, outcome)
            call(dirichlet.fill, *given, float(prior.sum()), *wanted, scratch, out)
            if "zero_one" in parts:
                call(integrals.zero_one_rule, *given, scratch, out)
            if "spherical" in parts:
                call(integrals.spherical_rule, *given, integrals.spherical_table(), scratch, out)
        else:
            others = bool(parts & {"brier", "spherical", "zero_one", "neg_log"}) or None
            rules, temperature = (log_rule, others, neg_log), float(self._job.temperature_of(0))
            call(ensemble.fill, wide, values, temperature, *rules, outcome, scratch, out)
        return dict(zip(TERMS, out[:, ::WIDTH].copy() if wide else out[:, :rows], strict=True))

    def _redo(
        self,
        fused: ChunkScores,
        unsure: dict[str, HostArray],
        values: HostArray,
        labels: HostArray | None,
    ) -> None:
        """Redo only each part's own NaN rows, so that no score depends on what else was asked."""
        parts_by_rows = defaultdict(list)
        for part, marks in unsure.items():
            parts_by_rows[marks.tobytes()].append(part)
        for parts in parts_by_rows.values():
            rows = np.flatnonzero(unsure[parts[0]])
            names = [name for name, part in self._parts.items() if part in parts]
            exact = self._by_formulas(names, values[rows], None if labels is None else labels[rows])
            if "mean" in parts:  # With costs, the formulas' prediction is a decision.
                fused.prediction[rows] = exact.outcome.get("top_class", exact.prediction)
            for name in names:
                fused.scores[name][rows] = exact.scores[name]
            for name in PARTS["outcome"] if "outcome" in parts else ():
                fused.outcome[name][rows] = exact.outcome[name]

    def _by_formulas(
        self, names: list[str], values: HostArray, labels: HostArray | None
    ) -> ChunkScores:
        measures = {name: self._job.measures[name] for name in names}
        job = dataclasses.replace(self._job, measures=measures)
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
        if i == j == 3:  # Zero, unless there is no centre.
            return np.where(np.isnan(self.bayes_risk(rule, 3)), np.nan, 0.0)
        if i == j or self._one_member:
            return np.zeros(len(self._rows["prediction"]))
        return self._rows[f"{rule.name}_excess_{i}{j}"]

    def excess_between_draws(self, rule: Rule) -> Array | None:
        return self._rows["log_excess_11"] if self._is_dirichlet and rule.name == "log" else None
