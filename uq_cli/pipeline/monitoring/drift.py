"""Compares each window of a log with a labelled reference."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.budget import for_scores
from uq_cli.measures.registry import Measure
from uq_cli.options import Options
from uq_cli.pipeline.drawing import doubt_of, rows_by_window
from uq_cli.pipeline.monitoring.outcomes import Outcomes
from uq_cli.pipeline.monitoring.windows import windows_of, with_fair_labels
from uq_cli.pipeline.ood_rows import labels_of
from uq_cli.pipeline.scoring import ScoringPass, plan_for
from uq_cli.pipeline.temperature import check_held_out, fit_temperature
from uq_cli.policy.sets import per_class
from uq_cli.report.monitoring import Window
from uq_cli.spec import UqError, refuse
from uq_cli.stats import shift
from uq_cli.stats.inference import Estimate
from uq_cli.stats.shift import LEAST_ROWS
from uq_cli.store.files.file import pieces
from uq_cli.store.files.scratch import Scratch, Spool
from uq_cli.store.source.agreement import check_agree
from uq_cli.store.source.source import Block, Source
from uq_cli.text import count, natural_order

# A window's class shares are estimated from a random sample of about so many probabilities.
_SAMPLED_VALUES, _LEAST_SAMPLED_ROWS = 1 << 20, 2000
_CLASSES_NAMED = 3
_SCORE = "score"
_TOO_FEW = Estimate(None, reason=f"fewer than {LEAST_ROWS} rows")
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
            f"{LEAST_ROWS} or more. Name their column with --labels, or save them beside its "
            "outputs, as `uq convert FILE --labels LABELS -o reference.h5` does."
        )
    check_held_out(reference)


def _shared_classes(log: Source, reference: Source) -> tuple[list[str], dict[Source, list[int]]]:
    """The classes of both sets, and for each set the places of its own among them.

    A file of answers has only the classes that occur in it, or none if it lacks the predictions.
    """
    own = {
        source: list(map(str, source.classes.names or range(source.header.classes)))
        for source in (log, reference)
    }
    if not all(own.values()):
        return ["answered"], {source: [0] * max(len(own[source]), 1) for source in own}
    if not log.header.is_answers:
        names = max(own.values(), key=len)
        return names, {source: list(range(len(names))) for source in own}
    names = list(dict.fromkeys(own[log] + own[reference]))
    if len(own[log]) == 1:  # It is first only because the log has no other.
        names.sort(key=natural_order)
    places = {name: place for place, name in enumerate(names)}
    return names, {source: [places[name] for name in own[source]] for source in own}


class DriftTest:
    """Scores the reference at its best temperature, and compares the log's windows with it.

    That would change the decisions of an ensemble or of costs, so those keep their `temperature`.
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
        if header.members == 1 and not (header.is_answers or header.costs):
            everything = np.arange(header.samples)
            temperature, _ = fit_temperature(reference, group, everything, options.monitor)
            temperature = float(f"{temperature:.6g}")  # It goes into the signature.
        self._options = options.at_temperature(temperature)
        self._group, self._seed = group, seed
        self._names, self._numbers = _shared_classes(log, reference)
        self._classes = len(self._names)
        self.log = ScoringPass(log, {_SCORE: doubt_of(log)}, self._options)
        self.reference = ScoringPass(reference, self.log.columns, self._options)

        whole, _ = windows_of(reference, None, seed)
        reference = with_fair_labels(reference, group, whole)
        labels, judged = labels_of(reference, np.arange(header.samples))
        judged &= whole.codes >= 0
        if (ids := int(judged.sum())) < LEAST_ROWS:
            raise UqError(
                f"{reference.name}: the reference has {count(ids, 'labelled id')}, and "
                f"needs {LEAST_ROWS}. If rows that share an id are unrelated, leave the ids out."
            )
        self.usual = Outcomes(reference, replace(whole, codes=np.where(judged, 0, -1)))
        parts, total = [], np.zeros(self._classes)
        for block, scores, predicted, right in self._rows(self.reference, self.usual):
            here = judged[block.rows]
            parts.append((scores[here], predicted[here], right[here]))
            if not header.is_answers:
                answered = here & (predicted < self._classes)
                total += self._probs(self.reference, block, answered).sum(axis=0)
        scores, self._predicted, right = map(np.concatenate, zip(*parts, strict=True))
        self._labels, self._mean_prediction = labels[judged], total / max(total.sum(), 1)
        self._counts = np.bincount(self._predicted, minlength=self._classes + 1)
        self._scores = shift.ReferenceScores(scores, right, np.random.default_rng(seed))

    def windows(self, outcomes: Outcomes) -> list[Window]:
        """Each with its verdict, and the figures that this adds to the log's `outcomes`."""
        codes, names = outcomes.windows.codes, outcomes.windows.values
        rows = sum(np.bincount(p[p >= 0], minlength=len(names)) for p in pieces(codes))
        wanted = max(_SAMPLED_VALUES // self._classes, _LEAST_SAMPLED_ROWS)
        rates, rng = wanted / np.maximum(rows, 1), np.random.default_rng(self._seed)
        scratch = Scratch(for_scores(self.log.source.memory))
        spools = [Spool(scratch) for _ in names]
        for block, scores, predicted, _ in self._rows(self.log, outcomes):
            here = codes[block.rows]
            for code, inside in rows_by_window(here).items():
                spools[code].add({_SCORE: scores[inside], "predicted": predicted[inside]})
            if not self.log.header.is_answers:
                drawn = (rng.random(len(here)) < rates[here]) & (predicted < self._classes)
                probs = self._probs(self.log, block, drawn)
                for code, inside in rows_by_window(here[drawn]).items():
                    spools[code].add({"probs": probs[inside]})
        self._check_apart([spool for spool in spools if _length(spool) >= LEAST_ROWS])
        windows = []
        for n, (name, spool) in enumerate(zip(names, spools, strict=True)):
            rng = np.random.default_rng([self._seed, n])
            window = self._judge(name, spool, outcomes.worse_than(self.usual, n), rng)
            windows.append(replace(window, figures={**window.figures, **outcomes.figures(n)}))
            self._options.monitor.progress("windows", n + 1, len(names))
        return windows

    def _check_apart(self, judged: list[Spool]) -> None:
        """The reference may be an early part of the log, but not the part that gates test."""
        is_same = self.log.signature.data == self.reference.signature.data
        if is_same or (judged and self._scores.repeats(self._bins(judged[-1]))):
            refuse(
                "reference-overlap",
                f"{self.reference.source.name}: the reference holds the latest rows of "
                f"{self.log.source.name}, so no change could show. Give --reference other "
                "labelled outputs, such as those of the validation split.",
            )

    def _bins(self, window: Spool) -> HostArray:
        return self._scores.count(pieces(window.columns[_SCORE]))

    def _rows(
        self, scoring: ScoringPass, outcomes: Outcomes
    ) -> Iterator[tuple[Block, HostArray, HostArray, HostArray]]:
        """Scores, predictions and which are right. No answer is an extra class, with score inf."""
        plan, numbers = plan_for([scoring], self._options), self._numbers[scoring.source]
        class_1 = [*numbers, 1].index(1) if self._classes == 2 else None
        shared = np.array([*numbers, self._classes], np.int32)
        for block, scored in scoring.run(plan, signed=True, group=self._group):
            scores = np.where(np.isnan(scored.scores[_SCORE]), np.inf, scored.scores[_SCORE])
            right = outcomes.add_predictions(block.rows, scored.prediction, class_1)
            yield block, scores, shared[np.maximum(scored.prediction, -1)], right

    def _probs(self, scoring: ScoringPass, block: Block, wanted: HostArray) -> HostArray:
        """The mean predictions of the `wanted` rows."""
        probs = np.zeros((np.count_nonzero(wanted), self._classes))
        for rows, piece in per_class(scoring.job, block.values[wanted], lambda _: _PROBS):
            probs[rows, : scoring.header.classes] = piece
        return probs

    def _judge(
        self, name: str, spool: Spool, worse: tuple[str, ...], rng: np.random.Generator
    ) -> Window:
        window, estimate = Window(name, None), _TOO_FEW
        if _length(spool) >= LEAST_ROWS:
            bins = self._bins(spool)
            estimate = self._scores.estimated_accuracy(bins, rng)
            if worse:
                window = Window(name, shift.WORSE, worse=worse)
            else:
                window = self._compare(name, spool, bins, rng)
        if window.has_shifted:
            estimate = Estimate(None, reason="no estimate holds after a shift")
        figures = {"rows": Estimate(_length(spool)), "estimated_accuracy": estimate}
        return replace(window, figures=figures)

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
        names = [*self._names, "no answer"]
        order = np.argsort(-growth, kind="stable")[:_CLASSES_NAMED]
        return tuple(names[k] for k in order if growth[k] > 0)


def _length(window: Spool) -> int:
    return len(window.columns.get(_SCORE, ()))
