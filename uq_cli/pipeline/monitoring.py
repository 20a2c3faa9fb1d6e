"""Compares each window of a log with a labelled reference, and follows a policy through the log."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from uq_cli.backend import Backend, HostArray
from uq_cli.budget import for_scores
from uq_cli.measures.registry import ALIASES, MEASURES, Measure, saved_score
from uq_cli.options import Options
from uq_cli.pipeline.policies.decisions import DecisionRows
from uq_cli.pipeline.scoring import ScoringPass, plan_for
from uq_cli.pipeline.slices import SampleSlices
from uq_cli.pipeline.temperature import fit_temperature
from uq_cli.policy.record import Policy
from uq_cli.report.monitoring import Alarm, Window
from uq_cli.spec import UqError
from uq_cli.stats import shift
from uq_cli.stats.inference import Estimate, exact_interval
from uq_cli.stats.metrics import WINDOW_METRICS
from uq_cli.store.files.file import pieces
from uq_cli.store.files.scratch import Scratch, Spool
from uq_cli.store.source.agreement import check_agree
from uq_cli.store.source.source import Block, Source
from uq_cli.text import count

_LEAST_ROWS = 30  # To judge a window, or to serve as a reference.
# A window's class shares are estimated from a random sample of about so many probabilities.
_SAMPLED_VALUES, _LEAST_SAMPLED_ROWS = 1 << 20, 2000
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
    if labelled < _LEAST_ROWS:
        raise UqError(
            f"{reference.name}: the reference has {count(labelled, 'labelled row')}, and needs "
            f"{_LEAST_ROWS} or more. Save its labels beside its outputs, as `uq convert FILE "
            "--labels LABELS -o reference.h5` does; --labels here is for the log."
        )


class DriftTest:
    """Scores the reference at its best temperature, and compares the log's windows with it."""

    def __init__(
        self, log: Source, reference: Source, group: int, options: Options, seed: int
    ) -> None:
        header, temperature = reference.header, 1.0
        if not (header.is_answers or header.is_dirichlet):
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

        parts, total = [], np.zeros(self._classes + 1)
        for block, scores, predicted in self._rows(self.reference):
            known, right = _judged(reference, block, predicted)
            assert reference.labels is not None
            labels = reference.labels[block.rows]
            parts.append([column[known] for column in (scores, predicted, labels, right)])
            if not header.is_answers:
                answered = known & (predicted < self._classes)
                batches = self._probs(self.reference, block, answered)
                total[:-1] += sum(probs.sum(axis=0) for probs in batches)
        scores, self._predicted, self._labels, right = map(np.concatenate, zip(*parts, strict=True))
        self.accuracy = float(right.mean())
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
        labelled, correct = np.zeros((2, size), np.int64)
        for block, scores, predicted in self._rows(self.log):
            codes = slices.codes[block.samples]
            predicted = predicted.astype(np.int32)
            for code, inside in _by_code(codes):
                spools[code].add({_SCORE: scores[inside], "predicted": predicted[inside]})
            if not source.header.is_answers:
                drawn = (rng.random(len(codes)) < rates[codes]) & (predicted < self._classes)
                if drawn.any():
                    probs = np.concatenate(list(self._probs(self.log, block, drawn)))
                    for code, inside in _by_code(codes[drawn]):
                        spools[code].add({"probs": probs[inside]})
            known, right = _judged(source, block, predicted)
            labelled += _tally(codes, known, size)
            correct += _tally(codes, right, size)
        windows = []
        for n, (name, spool) in enumerate(zip(slices.values, spools, strict=True)):
            window = self._judge(name, spool, np.random.default_rng([self._seed, n]))
            if source.labels is not None:
                figures = {"labelled": Estimate(int(labelled[n]))}
                figures["accuracy"] = _rate(correct[n], labelled[n], "no labels")
                window = replace(window, figures={**window.figures, **figures})
            windows.append(window)
            self._options.monitor.progress("windows", n + 1, size)
        return windows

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

    def _judge(self, name: str, spool: Spool, rng: np.random.Generator) -> Window:
        rows = len(spool.columns[_SCORE]) if _SCORE in spool else 0
        if rows < _LEAST_ROWS:
            unknown = Estimate(None, reason=f"fewer than {_LEAST_ROWS} rows")
            return Window(name, None, {"rows": Estimate(rows), "estimated_accuracy": unknown})
        bins = self._scores.count(pieces(spool.columns[_SCORE]))
        estimate = self._scores.estimated_accuracy(bins, rng)
        figures = {"rows": Estimate(rows), "estimated_accuracy": estimate}
        counts = np.zeros_like(self._counts)
        for piece in pieces(spool.columns["predicted"]):
            counts += np.bincount(piece, minlength=len(counts))
        if not shift.counts_differ(counts, self._counts, rng):
            verdict = shift.INPUTS if self._scores.differs(bins) else shift.STEADY
            return Window(name, verdict, figures)
        growth = counts / rows - self._counts / self._counts.sum()
        if "probs" in spool:
            weights = shift.class_weights(spool.columns["probs"][:], self._mean_prediction)
            weights = np.append(weights, 1)[self._labels]  # OOD rows (label -1) get the weight 1.
        else:  # Answers show only the shares of the predicted classes.
            ratios = counts / np.maximum(self._counts, 1)
            # A rise in rows without an answer is never a change of class mix.
            ratios[-1] = min(ratios[-1], rows / self._counts.sum())
            weights = ratios[self._predicted]
        if not self._scores.is_explained(bins, weights):
            return Window(name, shift.INPUTS, figures)
        return Window(name, shift.CLASS_MIX, figures, self._most(growth), self._most(-growth))

    def _most(self, growth: HostArray) -> tuple[str, ...]:
        """The names of the classes that grew most."""
        names = [*(range(self._classes) if self._names is None else self._names), "no answer"]
        order = np.argsort(-growth, kind="stable")[:_CLASSES_NAMED]
        return tuple(str(names[k]) for k in order if growth[k] > 0)


def follow_policy(
    policy: Policy,
    log: Source,
    group: int,
    options: Options,
    slices: SampleSlices,
    windows: list[Window],
) -> tuple[list[Window], Alarm | None]:
    """The windows with what the policy accepted in each and its risk there, and the alarm."""
    size, outcomes = len(windows), Spool(Scratch(for_scores(log.memory)))
    rows, accepted, judged, missed = np.zeros((4, size), np.int64)
    for block, _, decision in DecisionRows(policy, log, group, options).blocks():
        codes = slices.codes[block.samples]
        known, right = _judged(log, block, decision.prediction)
        counted = known & decision.accept
        rows += _tally(codes, codes >= 0, size)
        accepted += _tally(codes, decision.accept, size)
        judged += _tally(codes, counted, size)
        missed += _tally(codes, counted & ~right, size)
        outcomes.add({"mistake": ~right[counted], "window": codes[counted].astype(np.int16)})
        if "label_order" in log.columns:
            outcomes.add({"order": log.columns["label_order"][block.samples][counted]})
    for n, window in enumerate(windows):
        figures = {**window.figures, "accepted": _rate(accepted[n], rows[n], "no rows")}
        if log.labels is not None:
            figures["risk"] = _rate(missed[n], judged[n], "no accepted row has a label")
        ordered = {name: figures[name] for name in WINDOW_METRICS if name in figures}
        windows[n] = replace(window, figures=ordered)
    if log.labels is None or policy.risk is None:
        return windows, None
    # In the order in which the labels came, so that a later run continues the same test.
    order = np.argsort(outcomes["order"][0], kind="stable") if "order" in outcomes else slice(None)
    mistakes = outcomes["mistake"][0][order]
    alarm = Alarm(policy.risk.max_risk, len(mistakes))
    if (row := shift.first_alarm(mistakes, alarm.max_risk)) is not None:
        name = [*slices.values, "no window"][outcomes["window"][0][order][row]]
        alarm = replace(alarm, window=name, row=row + 1)
    return windows, alarm


def _judged(source: Source, block: Block, predicted: HostArray) -> tuple[HostArray, HostArray]:
    """Which rows have a label, and which are right. A row that is marked as OOD is wrong."""
    labels = np.full(len(predicted), -1) if source.labels is None else source.labels[block.rows]
    known, right = labels >= 0, (labels >= 0) & (labels == predicted)
    if source.is_ood is not None and source.labels is not None:
        known |= source.is_ood[block.samples]
    return known, right


def _by_code(codes: HostArray) -> Iterator[tuple[int, HostArray]]:
    """Each window's code with its rows."""
    order = np.argsort(codes, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        if codes[rows[0]] >= 0:
            yield int(codes[rows[0]]), rows


def _tally(codes: HostArray, events: HostArray, size: int) -> HostArray:
    return np.bincount(codes[events & (codes >= 0)], minlength=size)


def _rate(hits: int, rows: int, if_none: str) -> Estimate:
    if not rows:
        return Estimate(None, reason=if_none)
    return Estimate(float(hits / rows), None, *exact_interval(int(hits), int(rows)))
