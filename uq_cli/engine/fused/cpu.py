"""Scores a chunk with the compiled kernels, and with the formulas where they cannot."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from uq_cli.backend import Array, Backend, HostArray
from uq_cli.engine.fused import dirichlet, ensemble, integrals
from uq_cli.engine.fused.compiling import call, table
from uq_cli.engine.fused.lanes import WIDTH
from uq_cli.engine.fused.terms import PARTS, TERMS, part_for
from uq_cli.measures.beliefs import Rule, Terms
from uq_cli.measures.compute import ChunkScores, Job, rows_of
from uq_cli.spec import Header

_WIDE_FROM = 256  # From so many classes, an ensemble's lanes hold classes instead of samples.
_SCRATCH_ROWS = 11  # The most that any kernel uses.


class KernelRunner:
    """Scores chunks, as `Job.run` does. The formulas take `formula_rows` rows at a time."""

    def __init__(self, job: Job, formula_rows: int) -> None:
        self._job, self._formula_rows = job, formula_rows
        parts = {name: part_for(measure, job.header) for name, measure in job.measures.items()}
        self._parts = {name: part for name, part in parts.items() if part}
        self._others = [name for name, part in parts.items() if not part]

    def __call__(
        self,
        values: HostArray,
        labels: HostArray | None = None,
        features: HostArray | None = None,
        votes: HostArray | None = None,
        check: Callable[[], None] = lambda: None,
    ) -> ChunkScores:
        """`check` refuses bad values. Logits are spared that pass if each row gets a prediction."""
        job, header = self._job, self._job.header
        if header.kind != "logits":
            check()
        if header.is_dirichlet and job.temperature != 1:  # Its kernel has none.
            return self._by_formulas(list(job.measures), values, labels, features, votes)
        is_special = header.costs or header.is_binary or votes is not None  # As to its outcome.
        parts = {"mean", *self._parts.values()}
        if labels is not None and not is_special:
            parts.add("outcome")
        rows = self._fill(values, labels, parts)
        unsure = {part: marks for part in parts if (marks := np.isnan(rows[PARTS[part][0]])).any()}
        if "mean" in unsure and header.kind == "logits":
            check()

        terms, prediction = _KernelTerms(rows, header), rows["prediction"]
        scores = {}
        for name in self._parts:
            measure = job.measures[name]
            scores[name] = measure.compute(terms) if measure.rule else rows[measure.name]
        outcome = {name: rows[name] for name in PARTS["outcome"]} if "outcome" in parts else {}
        self._redo(ChunkScores(prediction, scores, outcome), unsure, values, labels)
        if self._others or header.costs or (is_special and labels is not None):
            exact = self._by_formulas(self._others, values, labels, features, votes)
            scores, outcome = scores | exact.scores, outcome or exact.outcome
            prediction = exact.prediction if header.costs else prediction
        return ChunkScores(prediction.astype(np.int64), scores, outcome)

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
        scratch = table(_SCRATCH_ROWS, max(classes if wide else classes * WIDTH, members * WIDTH))
        out = np.empty((len(TERMS), rows + WIDTH))
        truth = np.empty(0) if labels is None or "outcome" not in parts else labels.clip(0)
        truth = truth.astype(np.float64).reshape(-1, 1, 1)
        log_rule, neg_log = "log" in parts, "neg_log" in parts
        if header.is_dirichlet:
            prior = np.array(header.prior)
            offset = 0 * prior if header.kind == "alpha" else prior
            given = (values, np.array([offset, offset - offset.max()]))
            rules = (log_rule or neg_log, neg_log or None)
            call(dirichlet.fill, *given, truth, float(prior.sum()), *rules, scratch, out)
            if "zero_one" in parts:
                call(integrals.zero_one_rule, *given, scratch, out)
            if "spherical" in parts:
                call(integrals.spherical_rule, *given, integrals.spherical_table(), scratch, out)
        else:
            others = bool(parts & {"brier", "spherical", "zero_one", "neg_log"}) or None
            outputs = (values, truth, float(self._job.temperature))
            call(ensemble.fill, wide, *outputs, log_rule, others, neg_log, scratch, out)
        return dict(zip(TERMS, out[:, :rows], strict=True))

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
            exact = self._by_formulas(names, *rows_of(rows, values, labels))
            if "mean" in parts:
                fused.prediction[rows] = exact.prediction
            for name in names:
                fused.scores[name][rows] = exact.scores[name]
            if "outcome" in parts:
                for name in PARTS["outcome"]:
                    fused.outcome[name][rows] = exact.outcome[name]

    def _by_formulas(
        self, names: list[str], values: HostArray, *given: HostArray | None
    ) -> ChunkScores:
        job, step = self._job.only(names), self._formula_rows
        pieces = [slice(start, start + step) for start in range(0, len(values), step)]
        return ChunkScores.join([job.run(Backend(), *rows_of(p, values, *given)) for p in pieces])


class _KernelTerms(Terms):
    xp = np

    def __init__(self, rows: dict[str, HostArray], header: Header) -> None:
        self._rows, self._is_dirichlet = rows, header.is_dirichlet
        self._one_member = header.is_one_network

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
