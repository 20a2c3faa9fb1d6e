"""Decides on arrays in memory, for `Policy.decide`. It changes nothing, so threads can share it."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from uq_cli.backend import Backend, HostArray, is_tensor, special, to_host
from uq_cli.measures.compute import Job, confidence_of, to_compute
from uq_cli.measures.registry import Measure
from uq_cli.policy.decide import Decider, Decision
from uq_cli.policy.fields import PolicyFields
from uq_cli.policy.quick import QuickNumPy
from uq_cli.policy.sets import SetScore
from uq_cli.spec import ANSWERS, KINDS, MIXTURE, NO_ANSWER, UqError
from uq_cli.values import two_classes, valid_rows

_ALL = slice(None)
_SETS = "sets"  # The column of the classes' scores.
_CONFIDENCE = ""  # The column of the prediction's probability.
Shape = tuple[int, ...]  # The shape of the rows: () for one request, and (N,) for a batch.


class Server:
    """`columns` has the measure of each score that the policy names."""

    def __init__(self, policy: PolicyFields, columns: Mapping[str, Measure]) -> None:
        self._model = model = policy.model
        header = model.header
        if len(model.prior) == 1:
            header = replace(header, prior=model.prior * model.classes)
        measures = to_compute(columns)
        self._saved = {name: c.saved_name for name, c in columns.items() if c.is_saved}
        self._job = Job(header, measures | {_CONFIDENCE: confidence_of(header)}, policy.temperature)
        is_plain = all(measure.is_plain for measure in measures.values())
        self._backend = QuickNumPy() if is_plain and not header.is_dirichlet else Backend()
        self._decider = Decider(policy, model.classes, "invalid")
        self._set_score = SetScore.of(policy)
        self._slices, self._is_of_class_0 = policy.slices, policy.calibration.is_of_class_0
        # The two extra places at the end are those of the predictions -2 and -1.
        names = model.class_names if model.class_names and not model.labels else ()
        self._names = np.array([*(names or [None] * model.classes), None, None], object)
        self._detectors = [m.fitted for m in measures.values() if m.fitted and m.fitted.width]
        self._uses_features = any(measure.uses_features for measure in measures.values())

    def warm_up(self) -> None:
        """Load now what the first request would have to wait for."""
        if self._job.header.is_dirichlet:
            special(np)

    def decide(
        self,
        outputs: Any,
        slice: Any,
        features: Any,
        scores: Mapping[str, Any] | None,
        confidence: Any,
    ) -> Decision:
        if self._model.kind == ANSWERS:
            return self._on_answers(outputs, slice, scores or {}, confidence)
        values, shape = self._values(outputs)
        saved = self._saved_scores(scores or {}, shape)
        if self._uses_features:
            features = self._features(features, shape)
        valid = self._valid(values, features)
        if valid is not None:
            filler = KINDS[self._model.kind].uniform(self._model.classes)
            values = np.where(valid[:, None, None], values, filler)
            if self._uses_features:
                features = np.where(valid[:, None, None], features, 0)
        prediction, found = self._score(values, features)
        class_scores = (
            [(_ALL, found.pop(_SETS).reshape(-1, values.shape[-1]))] if _SETS in found else []
        )
        found |= saved
        if valid is not None:
            prediction = np.where(valid, prediction, NO_ANSWER)
            found = {name: np.where(valid, score, np.nan) for name, score in found.items()}
        slices = self._slice_numbers(slice, shape, prediction)
        decision = self._decider(prediction, found, slices, class_scores)
        return self._shaped(decision, found[_CONFIDENCE], shape)

    def _valid(self, values: HostArray, features: Any) -> HostArray | None:
        """Which rows can be scored, or None if all can."""
        is_plain = self._model.kind == "logits" and not self._uses_features
        if is_plain and np.count_nonzero(np.isfinite(values)) == values.size:
            return None  # This spares a tenth of a request's time.
        valid: HostArray = np.logical_and.reduce(valid_rows(self._model.kind, values), axis=1)
        if self._uses_features:
            valid &= np.isfinite(features).all(axis=(1, 2))
        return None if np.count_nonzero(valid) == len(valid) else valid

    def _score(self, values: HostArray, features: Any) -> tuple[HostArray, dict[str, HostArray]]:
        job = self._job
        if not len(values):
            return np.empty(0, int), dict.fromkeys(job.measures, np.empty(0))
        if self._set_score:  # In the same job, so that the probabilities are computed once.
            measures = {**job.measures, _SETS: self._set_score.measure(values)}
            job = Job(job.header, measures, job.temperature)
        scored = job.formulas(
            self._backend, values, None, features if self._uses_features else None
        )
        return scored.prediction, scored.scores

    def _on_answers(
        self, outputs: Any, slice: Any, scores: Mapping[str, Any], confidence: Any
    ) -> Decision:
        if outputs is not None:
            raise UqError(
                "this policy is for answers. Give confidence= or scores=, and no outputs."
            )
        sure: Any = None
        if confidence is not None:
            sure = _numbers("confidence", confidence).astype(np.float64)
            doubt = np.where((sure >= 0) & (sure <= 1), 1 - sure, np.nan)
            scores = {"msp": doubt, "negative_confidence": -sure, **scores}
        shape = np.shape(next(iter(scores.values()), 0))
        found = self._saved_scores(scores, shape)
        answered = np.where(np.isnan(list(found.values())).any(axis=0), NO_ANSWER, 0)
        slices = self._slice_numbers(slice, shape, None)
        decision = self._decider(answered, found, slices, ())
        shaped = self._shaped(decision, np.full(len(answered), np.nan), shape)
        sure = sure if sure is None or shape else sure.item()
        return shaped._replace(prediction=None, label=None, confidence=sure)

    def _shaped(self, rows: Decision, confidence: HostArray, shape: Shape) -> Decision:
        prediction, score, accept, reason, in_set, _, _ = rows
        if not shape:
            number = prediction.item()
            return Decision(
                number,
                score.item(),
                accept.item(),
                reason.item(),
                None if in_set is None else in_set[0],
                self._names[number],
                confidence.item(),
            )
        columns = prediction, score, accept, reason, in_set, self._names[prediction], confidence
        return Decision(*(c if c is None else c.reshape(*shape, *c.shape[1:]) for c in columns))

    def _values(self, outputs: Any) -> tuple[HostArray, Shape]:
        """The outputs as (rows, members, classes)."""
        model = self._model
        if model.kind == MIXTURE:
            values, members = _mixture(outputs), 3
        else:
            values, members = _numbers("outputs", outputs), model.members
        given = values.shape
        if model.labels:
            values = values[..., None]
        if model.classes == 2 and values.shape[-1:] in ((), (1,)) and not model.prior:
            values = two_classes(np.atleast_1d(values), model.kind)
            values = values[..., ::-1] if self._is_of_class_0 else values
        shape = _row_shape(values, members, model.classes)
        if (
            shape is None
            or len(shape) > 1 + len(model.inner_axes)
            or (model.labels and shape[-1:] != (model.labels,))
        ):
            expected = _expected(model.members, model.labels or model.classes)
            raise UqError(f"the outputs have shape {given}, but this policy takes {expected}.")
        return _as_rows(values, members), shape

    def _features(self, features: Any, shape: Shape) -> HostArray:
        values = None if features is None else _numbers("features", features)
        if self._detectors:
            members, width = self._detectors[0].feature_members, self._detectors[0].width
        elif values is None or not values.ndim or not values.shape[-1]:
            raise UqError("this policy's plug-in takes features. Give them as features=.")
        else:  # A plug-in takes any width, of each member or shared by all.
            members = self._model.members if values.ndim > len(shape) + 1 else 1
            width = values.shape[-1]
        if values is None or _row_shape(values, members, width) != shape:
            found = "missing" if values is None else f"of shape {values.shape}"
            raise UqError(
                f"features= is {found}, but this policy's score takes one row per row of "
                f"outputs: {_expected(members, width)}."
            )
        return _as_rows(values, members)

    def _saved_scores(self, scores: Mapping[str, Any], shape: Shape) -> dict[str, HostArray]:
        found = {}
        for stored, name in self._saved.items():
            if name not in scores and stored not in scores:
                how = f"scores={{{name!r}: ...}}"
                if self._model.kind == ANSWERS and name in ("msp", "negative_confidence"):
                    how = "confidence="
                raise UqError(f"this policy decides by '{stored}'. Give {how}.")
            values = _numbers(f"'{name}'", scores.get(name, scores.get(stored)))
            if values.shape != shape:
                raise UqError(
                    f"'{name}' has shape {values.shape}. Give one value per row: {shape}."
                )
            found[stored] = values.ravel()
        return found

    def _slice_numbers(
        self, given: Any, shape: Shape, prediction: HostArray | None
    ) -> HostArray | None:
        slices = self._slices
        if not slices or (slices.by_class and prediction is not None):
            if given is not None:
                why = "goes by the predicted class" if slices else "has no slices"
                raise UqError(f"this policy {why}. Leave out slice=.")
            return None if not slices or prediction is None else np.maximum(prediction, -1)
        if given is None:
            what = "answer" if slices.by_class else slices.column
            raise UqError(
                f"this policy has thresholds per {slices.column}. Give slice= the {what}."
            )
        given = to_host(given) if is_tensor(given) else given
        if isinstance(given, str) or not np.ndim(given):
            return np.full(math.prod(shape), slices.number_of(given))
        if np.shape(given) != shape[:1]:
            raise UqError(f"slice= has shape {np.shape(given)}. Give one value, or one per sample.")
        return np.array(list(map(slices.number_of, given)), int).repeat(math.prod(shape[1:]))


def _numbers(what: str, given: Any) -> HostArray:
    try:
        values = to_host(given.detach()) if is_tensor(given) else np.asarray(given)
    except ValueError:  # Lists of different lengths.
        values = np.array(None)
    if values.dtype.kind not in "fiu":
        raise UqError(f"{what} must be an array of numbers, and not {given!r:.60}.")
    return values if values.dtype.kind == "f" else values.astype(np.float64)


def _mixture(outputs: Any) -> HostArray:
    """alpha, q and tau, stacked as three members."""
    try:
        alpha, q, tau = (_numbers(key, outputs[key]) for key in KINDS[MIXTURE].arrays)
        return np.stack([alpha, q, np.broadcast_to(tau.reshape(*q.shape[:-1], 1), q.shape)])
    except (LookupError, TypeError, ValueError):
        raise UqError(
            "this policy is for a mixture. Give a dict with 'alpha' and 'q', of one shape, and one "
            "'tau' per row."
        ) from None


def _row_shape(values: HostArray, members: int, width: int) -> Shape | None:
    """The axes between the members' and the last, or None if those two are wrong."""
    shape = values.shape
    if members == 1:
        return shape[:-1] if shape[-1:] == (width,) else None
    return shape[1:-1] if len(shape) > 1 and (shape[0], shape[-1]) == (members, width) else None


def _as_rows(values: HostArray, members: int) -> HostArray:
    return values.reshape(members, -1, values.shape[-1]).swapaxes(0, 1)


def _expected(members: int, width: int) -> str:
    if members == 1:
        return f"({width},) for one request, or (N, {width}) for a batch"
    return f"({members}, {width}) for one request, or ({members}, N, {width}) for a batch"
