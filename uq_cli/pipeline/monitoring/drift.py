"""Compares each window of a log with a labelled reference."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from uq_cli.backend import Backend, HostArray
from uq_cli.budget import for_scores
from uq_cli.measures.registry import ALIASES, MEASURES, Measure, saved_score
from uq_cli.options import Options
from uq_cli.pipeline.monitoring.outcomes import Outcomes
from uq_cli.pipeline.monitoring.windows import (
    further_rows,
    judged_rows,
    labels_of,
    rows_by_window,
)
from uq_cli.pipeline.scoring import ScoringPass, plan_for
from uq_cli.pipeline.slices import SampleSlices
from uq_cli.pipeline.temperature import check_held_out, fit_temperature
from uq_cli.report.monitoring import Window
from uq_cli.spec import UqError, refuse
from uq_cli.stats import shift
from uq_cli.stats.inference import Estimate
from uq_cli.stats.shift import LEAST_ROWS
from uq_cli.store.files.file import Stored, pieces
from uq_cli.store.files.scratch import Scratch, Spool
from uq_cli.store.source.agreement import check_agree
from uq_cli.store.source.source import Block, Source
from uq_cli.text import count, listed

# A window's class shares are estimated from a random sample of about so many probabilities.
_SAMPLED_VALUES, _LEAST_SAMPLED_ROWS = 1 << 20, 2000
_COMPARED_ROWS = 1 << 18  # With a label, and as many without, in the test for selective labels.
_VALUES_AT_ONCE = 1 << 16
_CLASSES_NAMED = 3
_SCORE = "score"
_PROBS = Measure("probs", "the mean prediction", lambda belief: belief.mean.probs)


def check_reference(log: Source, reference: Source) -> None:
    if log.header.inner:
        raise UqError(
            f"{log.name}: uq monitor needs one prediction per sample, but this holds {log.header}. "
            "Save one score per sample, with whether it was right, and monitor those."
        )
    same = ["kind", "inner", "members", "groups", "prior"]
    if not log.header.is_answers:
        same += ["class_names"] if log.parts[0].file.classes_vary else ["classes", "class_names"]
    check_agree(log, reference, same, "The reference must come from the same model as the log.")
    if log.header.is_answers and log.header.default_score not in reference.saved_scores:
        raise UqError(
            f"{log.name} and {reference.name} share no score to compare. Name its column with "
            "--confidence or --uncertainty."
        )
    labelled = 0 if reference.labels is None else int(np.sum(reference.labels >= 0))
    if labelled < LEAST_ROWS:
        raise UqError(
            f"{reference.name}: the reference has {count(labelled, 'labelled row')}, and needs "
            f"{LEAST_ROWS} or more. Save its labels beside its outputs, as `uq convert FILE "
            "--labels LABELS -o reference.h5` does; --labels here is for the log."
        )
    check_held_out(reference)


class DriftTest:
    """Scores the reference at its best temperature, and compares the log's windows with it.

    With costs, another temperature would change the decisions, so they keep their `temperature`.
    """

    def __init__(
        self,
        log: Source,
        reference: Source,
        group: int,
        options: Options,
        seed: int,
        temperature: float,
    ) -> None:
        header = reference.header
        if not (header.is_answers or header.is_dirichlet or header.costs):
            everything = np.arange(header.samples)
            temperature, _ = fit_temperature(reference, group, everything, options.monitor)
            temperature = float(f"{temperature:.6g}")  # It goes into the signature.
        self._options = options.at_temperature(temperature)
        self._group, self._seed = group, seed
        self._classes = max(header.classes, log.header.classes)
        self._names = reference.class_names if header.is_answers else log.class_names
        saved = log.header.default_score
        score = saved_score(saved) if saved else MEASURES[ALIASES["msp"]]
        self.log = ScoringPass(log, {_SCORE: score}, self._options)
        self.reference = ScoringPass(reference, {_SCORE: score}, self._options)
        # A file of labels may have no rows yet.
        self._has_labels = log.labels is not None or options.read.labels is not None

        parts, total, spool = [], np.zeros(self._classes + 1), Spool(Scratch(np.inf))
        units = reference.units
        is_drawn = np.ones(header.samples, bool) if units is None else ~further_rows(units, seed)
        for block, scores, predicted in self._rows(self.reference):
            known, right = judged_rows(reference, block, predicted)
            for name, rows in self._by_label(reference, block, known, predicted).items():
                spool.add({name: scores[rows & is_drawn[block.samples]]})
            known &= is_drawn[block.samples]
            assert reference.labels is not None
            labels = reference.labels[block.rows]
            parts.append([column[known] for column in (scores, predicted, labels, right)])
            if not header.is_answers:
                answered = known & (predicted < self._classes)
                batches = self._probs(self.reference, block, answered)
                total[:-1] += sum(probs.sum(axis=0) for probs in batches)
        _check_labels(reference, {"all": spool}, seed)
        scores, self._predicted, self._labels, right = map(np.concatenate, zip(*parts, strict=True))
        if len(right) < LEAST_ROWS:
            raise UqError(
                f"{reference.name}: the reference has {count(len(right), 'labelled id')}, and "
                f"needs {LEAST_ROWS}. If rows that share an id are unrelated, leave the ids out."
            )
        self._usual = self._outcomes(1)
        everywhere = np.ones(len(right), bool)
        self._usual.add(np.zeros(len(right), int), self._predicted, self._labels, everywhere)
        self.reference_figures = self._usual.figures(0, has_labels=True)
        self._counts = np.bincount(self._predicted, minlength=self._classes + 1)
        self._mean_prediction = total[:-1] / max(total.sum(), 1)
        self._scores = shift.ReferenceScores(scores, right, np.random.default_rng(seed))

    def windows(self, slices: SampleSlices) -> list[Window]:
        source, size = self.log.source, len(slices.values)
        rows = sum(np.bincount(p[p >= 0], minlength=size) for p in pieces(slices.codes))
        wanted = max(_SAMPLED_VALUES // max(self._classes, 1), _LEAST_SAMPLED_ROWS)
        rates, rng = wanted / np.maximum(rows, 1), np.random.default_rng(self._seed)
        scratch = Scratch(for_scores(source.memory))
        spools = [Spool(scratch) for _ in range(size)]
        outcomes = self._outcomes(size)
        for block, scores, predicted in self._rows(self.log):
            codes = slices.codes[block.samples]
            predicted = predicted.astype(np.int32)
            known, _ = judged_rows(source, block, predicted)
            by_label = self._by_label(source, block, known, predicted)
            for code, inside in rows_by_window(codes):
                spools[code].add({_SCORE: scores[inside], "predicted": predicted[inside]})
                spools[code].add({n: scores[inside[some[inside]]] for n, some in by_label.items()})
            if not source.header.is_answers:
                drawn = (rng.random(len(codes)) < rates[codes]) & (predicted < self._classes)
                if drawn.any():
                    probs = np.concatenate(list(self._probs(self.log, block, drawn)))
                    for code, inside in rows_by_window(codes[drawn]):
                        spools[code].add({"probs": probs[inside]})
            outcomes.add(codes, predicted, labels_of(source, block), known)
        self._check_apart([spool for spool in spools if _length(spool, _SCORE) >= LEAST_ROWS])
        _check_labels(source, dict(zip(slices.values, spools, strict=True)), self._seed)
        windows = []
        for n, (name, spool) in enumerate(zip(slices.values, spools, strict=True)):
            rng = np.random.default_rng([self._seed, n])
            window = self._judge(name, spool, outcomes.worse_than(self._usual, n), rng)
            figures = outcomes.figures(n, has_labels=self._has_labels)
            windows.append(replace(window, figures={**window.figures, **figures}))
            self._options.monitor.progress("windows", n + 1, size)
        return windows

    def _outcomes(self, windows: int) -> Outcomes:
        return Outcomes(windows, self._classes == 2, self.log.header.reported_costs)

    def _by_label(
        self, source: Source, block: Block, known: HostArray, predicted: HostArray
    ) -> dict[str, HostArray]:
        """The answered rows that have a label, and those that lack one, if any row does."""
        if (unlabelled := source.columns.get("unlabelled")) is None:
            return {}
        answered = predicted < self._classes
        return {"labelled": known & answered, "unlabelled": unlabelled[block.rows] & answered}

    def _check_apart(self, judged: list[Spool]) -> None:
        """The reference may be an early part of the log, but not the part that gates test."""
        is_same = self.log.signature.data == self.reference.signature.data
        last = (self._scores.count(pieces(spool.columns[_SCORE])) for spool in judged[-1:])
        if is_same or any(map(self._scores.repeats, last)):
            refuse(
                "reference-overlap",
                f"{self.reference.source.name}: the reference holds the latest rows of "
                f"{self.log.source.name}, so no change could show. Give --reference other "
                "labelled outputs, such as those of the validation split.",
            )

    def _rows(self, scoring: ScoringPass) -> Iterator[tuple[Block, HostArray, HostArray]]:
        """Scores and predictions. A row with no answer gets the score inf and an extra class."""
        plan = plan_for([scoring], self._options)
        for block, scored in scoring.run(plan, signed=True, group=self._group):
            scores = np.where(np.isnan(scored.scores[_SCORE]), np.inf, scored.scores[_SCORE])
            yield block, scores, np.where(scored.prediction < 0, self._classes, scored.prediction)

    def _probs(self, scoring: ScoringPass, block: Block, wanted: HostArray) -> Iterator[HostArray]:
        """The mean prediction of the `wanted` rows, a few at a time."""
        header, rows = scoring.header, np.flatnonzero(wanted)
        job = replace(scoring.job, measures={_PROBS.name: _PROBS})
        step = max(1, _VALUES_AT_ONCE // (header.members * header.classes))
        for start in range(0, len(rows), step):
            found = job.run(Backend(), block.values[rows[start : start + step]])
            probs = found.scores[_PROBS.name].reshape(-1, header.classes)
            yield np.pad(probs, [(0, 0), (0, self._classes - header.classes)])

    def _judge(
        self, name: str, spool: Spool, worse: tuple[str, ...], rng: np.random.Generator
    ) -> Window:
        rows = _length(spool, _SCORE)
        window, estimate = (
            Window(name, None),
            Estimate(None, reason=f"fewer than {LEAST_ROWS} rows"),
        )
        if rows >= LEAST_ROWS:
            bins = self._scores.count(pieces(spool.columns[_SCORE]))
            estimate = self._scores.estimated_accuracy(bins, rng)
            if worse:
                window = Window(name, shift.WORSE, worse=worse)
            else:
                window = self._compare(name, spool, bins, rng)
        if window.has_shifted:
            estimate = Estimate(None, reason="no estimate holds after a shift")
        return replace(window, figures={"rows": Estimate(rows), "estimated_accuracy": estimate})

    def _compare(
        self, name: str, spool: Spool, bins: HostArray, rng: np.random.Generator
    ) -> Window:
        """The verdict that needs no labels. The last of the counts is of rows with no answer."""
        counts, usual = np.zeros_like(self._counts), self._counts
        for piece in pieces(spool.columns["predicted"]):
            counts += np.bincount(piece, minlength=len(counts))
        rows, usual_rows = int(counts.sum()), int(usual.sum())
        if shift.has_fallen(rows - counts[-1], rows, usual_rows - usual[-1], usual_rows):
            return Window(name, shift.INPUTS)
        growth = counts / rows - usual / usual_rows
        if not shift.counts_differ(counts, usual, rng):
            growth *= np.append(shift.changed_classes(counts, usual)[:-1], False)
        if not growth.any():
            return Window(name, shift.INPUTS if self._scores.differs(bins) else shift.STEADY)
        if "probs" in spool:
            weights = shift.class_weights(spool.columns["probs"][:], self._mean_prediction)
            weights = np.append(weights, 1)[self._labels]  # OOD rows (label -1) get the weight 1.
        else:  # Answers show only the shares of the predicted classes.
            ratios = counts / np.maximum(usual, 1)
            # A rise in rows without an answer is never a change of class mix.
            ratios[-1] = min(ratios[-1], rows / usual_rows)
            weights = ratios[self._predicted]
        if not self._scores.is_explained(bins, weights):
            return Window(name, shift.INPUTS)
        return Window(name, shift.CLASS_MIX, grew=self._most(growth), shrank=self._most(-growth))

    def _most(self, growth: HostArray) -> tuple[str, ...]:
        """The names of the classes that grew most."""
        names = [*(range(self._classes) if self._names is None else self._names), "no answer"]
        order = np.argsort(-growth, kind="stable")[:_CLASSES_NAMED]
        return tuple(str(names[k]) for k in order if growth[k] > 0)


def _check_labels(source: Source, windows: dict[str, Spool], seed: int) -> None:
    """Refuse labels that are no fair sample of their window. A whole window may have none."""
    kinds, most = ("labelled", "unlabelled"), _COMPARED_ROWS // len(windows)
    samples = {
        name: (_thinned(spool.columns[kinds[0]], most), _thinned(spool.columns[kinds[1]], most))
        for name, spool in windows.items()
        if all(_length(spool, kind) for kind in kinds)
    }
    if found := shift.selective_windows(list(samples.values()), np.random.default_rng(seed)):
        names = list(samples)
        where = f" in {listed([names[n] for n in found], 3)}" if len(windows) > 1 else ""
        advice = "Label a random sample, as `uq score --random 200` draws one."
        if len(windows) == 1 and not source.reading.is_secondary:
            advice += " If the newest rows have no labels yet, cut the log, as with --by time:day."
        refuse(
            "selective-labels",
            f"{source.name}: its labelled and unlabelled rows differ in confidence{where}, so "
            f"rates on the labelled ones would mislead. {advice}",
        )


def _length(spool: Spool, name: str) -> int:
    return len(spool.columns.get(name, ()))


def _thinned(column: Stored, most: int) -> HostArray:
    step = 1 + len(column) // most
    return np.concatenate([piece[::step].copy() for piece in pieces(column)])
