"""One pass over a set of outputs, which gives the scores of each block."""

import hashlib
import math
from collections import Counter
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from uq_cli.backend import Array, HostArray, namespace
from uq_cli.engine.cluster import run_on_cluster
from uq_cli.engine.plan import History, Plan, make_plan
from uq_cli.engine.run import run
from uq_cli.measures.compute import ChunkScores, Job, to_compute
from uq_cli.measures.registry import Measure, find_measure
from uq_cli.options import Options
from uq_cli.pipeline.detectors import check_features
from uq_cli.pipeline.raw_logits import check_raw_logits
from uq_cli.spec import NO_ANSWER, PADDING, SAVED, Signature, Temperature, UqError
from uq_cli.store.files.file import PIECE
from uq_cli.store.source.source import Block, Source
from uq_cli.text import count, listed


def plan_for(
    scorings: list["ScoringPass"],
    options: Options,
    home: str | None = None,
    history: History | None = None,
) -> Plan:
    return make_plan([s.job for s in scorings], options.engine, options.read.memory, home, history)


def check_varies(source: Source, name: str, measure: Measure) -> None:
    """Refuse to rank or threshold by a score that is the same for every sample."""
    check_raw_logits(source, name, measure)
    if not measure.is_constant(source.header):
        return
    if measure.rule is None:
        why = "is the same for every sample with two classes"
    elif source.header.is_dirichlet or source.header.members > 1:
        why = "is zero for every sample"
    else:
        why = "needs two or more members, and is zero for this one network"
    raise UqError(f"{source.name}: '{name}' {why}. Choose another score, such as entropy.")


def read_saved(source: Source, columns: Mapping[str, Measure], block: Block) -> dict[str, Array]:
    """The block's values in each of `columns` that is a saved score."""
    return {
        name: source.saved_scores[measure.saved_name][block.group, block.rows]
        for name, measure in columns.items()
        if measure.is_saved
    }


class ScoringPass:
    """`columns` has the measures by column name. A saved score that the set lacks is left out.

    `tuned` is the temperature that --temperature-from found. A policy decides from the outputs
    alone, so in a pass `for_policy` the file's own predictions settle no ties.
    """

    def __init__(
        self,
        source: Source,
        columns: Mapping[str, Measure],
        options: Options,
        tuned: Temperature | None = None,
        *,
        for_policy: bool = False,
    ) -> None:
        temperature, self.reduce = tuned or options.measure.temperature, options.measure.reduce
        self.source, self.header, self._temperature = source, source.header, temperature
        if not isinstance(temperature, tuple):  # Or else each group's job has its own.
            self.header = source.header.at_temperature(temperature)
        self.monitor = options.monitor
        is_as_saved = source.header.is_one_network and not for_policy
        self._tie_break = source.columns.get("tie_break") if is_as_saved else None
        self.columns = {
            name: measure
            for name, measure in columns.items()
            if not measure.is_saved or measure.saved_name in source.saved_scores
        }
        if temperature != 1 and self.header.is_answers:
            raise UqError(
                f"{source.name}: --temperature scales logits, but this holds {self.header.kind}. "
                "Leave it out."
            )
        if self.reduce and not self.header.inner:
            raise UqError(
                f"{source.name}: --reduce joins tokens or pixels, but this has none "
                f"({self.header}). Leave it out, or name them with --axes, as in ntk or mnkhw."
            )
        for name, measure in columns.items():
            if measure.needs == "votes" and source.votes is None:
                raise UqError(
                    f"{source.name}: it has no votes, which '{name}' needs. Give labels with a row "
                    "per sample, and in it each class's number of votes or share of them."
                )
            if measure.uses_label and source.labels is None:
                raise UqError(
                    f"{source.name}: it has no labels, which '{name}' needs. Save them as "
                    "'labels', or give --labels FILE."
                )
            if measure.uses_features:
                fitted = measure.fitted
                shape = (fitted.feature_members, fitted.width) if fitted else None
                check_features(source, name, shape)
        each = temperature if isinstance(temperature, tuple) else [temperature] * self.header.groups
        self._jobs = {
            group: Job(source.header.at_temperature(t), to_compute(columns), t, group)
            for group, t in enumerate(each)
        }
        self.job = self._jobs[0]
        self._hash = hashlib.sha256()
        drawn = ", drawn from its Laplace posterior" if source.posterior else ""
        self.monitor.note(f"{source.name}: {self.header}{drawn}")
        for name in source.saved_scores:
            if find_measure(name) and not self.header.is_answers:
                self.monitor.note(
                    f"{source.name}: '{name}' means uq's measure. The saved score is "
                    f"'{SAVED}{name}'."
                )

    @property
    def signature(self) -> Signature:
        """Known once a signed run has ended."""
        data = self.source.digest(self._hash)
        signature = Signature(self.header, data, self._temperature, self.reduce)
        signature = replace(signature, posterior=self.source.posterior)
        for measure in self.job.measures.values():
            if measure.fitted and measure.fitted.digest:
                return replace(signature, reference=measure.fitted.digest)
        return signature

    def kept(self, block: Block) -> HostArray | None:
        """Which of the block's rows are not padding, if the source has any."""
        return None if self.source.mask is None else self.source.mask[block.rows]

    def run(
        self, plan: Plan, *, signed: bool = False, outcome: bool = False, group: int | None = None
    ) -> Iterator[tuple[Block, ChunkScores]]:
        """Each block and its scores, in the order of `columns`. Notes come at the end.

        `signed` hashes the values for the signature, `outcome` adds the losses against the labels,
        and `group` scores that group alone. Padding has the prediction -1, and a failed reply -2;
        their scores are NaN. With `reduce` there is one score per sample.
        """
        source, header = self.source, self.header
        not_finite = _NotFinite(self.columns)
        if header.is_answers:
            results = _answers(source, outcome)
        else:
            jobs = self._jobs if group is None else {group: self._jobs[group]}
            engine = run if plan.scheduler is None else run_on_cluster
            results = engine(source, jobs, plan, outcome=outcome, signed=signed)
        with closing(results):
            for block, scored in results:
                if scored.fingerprints is not None:
                    self._hash.update(scored.fingerprints.data)
                if group not in (None, block.group):
                    continue
                scored = self._finish(block, scored, not_finite)
                done = block.group * header.samples + block.samples.stop
                self.monitor.progress(source.name, done, header.groups * header.samples)
                yield block, scored
        for note in not_finite.notes():
            self.monitor.note(f"{source.name}: {note}")

    def _finish(self, block: Block, scored: ChunkScores, not_finite: "_NotFinite") -> ChunkScores:
        """Add the saved scores, mark the rows that have no outputs, and reduce."""
        prediction, losses = scored.prediction, scored.outcome
        xp, size = namespace(prediction), len(prediction)
        placed = partial(xp.asarray, device=prediction.device)
        found = scored.scores | read_saved(self.source, self.columns, block)
        scores = {name: placed(found[name]) for name in self.columns}
        kept, failed = self.kept(block), self.source.failed
        keep = placed(np.ones(size, bool) if kept is None else kept)
        if self._tie_break is not None:
            given = placed(self._tie_break[block.rows].copy())
            prediction = xp.where(given < 0, prediction, given)
        if kept is not None:
            prediction = xp.where(keep, prediction, PADDING)
        if failed is not None:
            answered = placed(~failed[block.rows])
            prediction, keep = xp.where(answered, prediction, NO_ANSWER), keep & answered
            losses = {name: xp.where(answered, c, math.nan) for name, c in losses.items()}
        not_finite.add(scores, keep)
        if kept is not None or failed is not None:
            scores = {name: xp.where(keep, c, math.nan) for name, c in scores.items()}
        if how := self.reduce:
            keep = keep.reshape(-1, self.header.rows_per_sample)
            scores = {name: _reduce(how, c.reshape(keep.shape), keep) for name, c in scores.items()}
        return ChunkScores(prediction, scores, losses)


@np.errstate(all="ignore")
def _reduce(how: str, scores: Array, kept: Array) -> Array:
    """One score per sample, from its tokens or pixels that are `kept`. NaN if none is."""
    xp = namespace(scores)
    counts = xp.sum(kept, axis=-1)
    if how == "max":
        reduced = xp.max(xp.where(kept, scores, -math.inf), axis=-1)
    else:
        # Divided first, since the sum of finite scores can overflow where their mean does not.
        share = xp.clip(counts, 1, None)[:, None] if how == "mean" else 1
        reduced = xp.sum(xp.where(kept, scores, 0.0) / share, axis=-1)
    return xp.where(counts > 0, reduced, math.nan)


def _answers(source: Source, outcome: bool) -> Generator[tuple[Block, ChunkScores]]:
    """The blocks of a set of answers. It has no outputs, so nothing is computed."""
    for block in source.blocks(PIECE):
        rows, losses = block.rows, {}
        prediction = np.zeros(rows.stop - rows.start, np.int64)
        if source.prediction is not None:
            prediction = source.prediction[rows]
        if outcome and "confidence" in source.columns:
            losses["confidence"] = source.columns["confidence"][rows]
        yield block, ChunkScores(prediction, {}, losses)


class _NotFinite:
    """Which columns have scores that are not finite, and how many rows."""

    def __init__(self, columns: Mapping[str, Measure]) -> None:
        self._columns = columns
        self._rows: Counter[str] = Counter()
        self._names: dict[str, dict[str, Measure]] = {}

    def add(self, scores: dict[str, Array], kept: Array) -> None:
        xp = namespace(kept)
        suspect = {
            n: c[kept] for n, c in scores.items() if xp.count_nonzero(xp.isfinite(c)) < len(c)
        }
        for what, test in (("infinite", xp.isinf), ("undefined", xp.isnan)):
            if found := {name: hits for name, c in suspect.items() if (hits := test(c)).any()}:
                self._rows[what] += int(xp.any(xp.stack(list(found.values())), axis=0).sum())
                self._names.setdefault(what, {}).update({n: self._columns[n] for n in found})

    def notes(self) -> Iterator[str]:
        for what, columns in self._names.items():
            if what == "infinite":
                advice = "They are kept: +inf ranks as the most uncertain, -inf as the least"
            else:
                reasons = sorted({measure.undefined for measure in columns.values()})
                advice = f"They are NaN: {'; '.join(reasons)}"
            rows, which = count(self._rows[what], "row"), listed(list(columns), 4, quote="")
            yield f"{what} scores in {rows} ({which}). {advice}."
