"""From scores to decisions and prediction sets. `apply` and `Policy.decide` both end here."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.policy.fields import PolicyFields
from uq_cli.spec import NO_ANSWER, PADDING


class Decision(NamedTuple):
    """Plain values for one request, or arrays with one entry per row."""

    prediction: Any  # A class number, or -2 if the row has none.
    score: Any
    accept: Any
    reason: Any  # Why it abstains: ood, risk, budget, slice, failed or invalid. Otherwise empty.
    set: Any  # One boolean per class, or None if the policy has no sets.
    label: Any = None  # The predicted class's name, or None if there is no such class or name.
    confidence: Any = None  # The probability of the prediction: NaN if there is none.


class Decider:
    """`no_answer` is the reason that a row without a prediction gets."""

    def __init__(self, policy: PolicyFields, classes: int, no_answer: str) -> None:
        self._policy, self._classes, self._score = policy, classes, policy.main_score
        self._reasons = np.array(["", *policy.checks, "slice", no_answer])

    def __call__(
        self,
        prediction: HostArray,
        scores: Mapping[str, HostArray],
        slices: HostArray | None,
        class_scores: Iterable[tuple[slice, HostArray]],
    ) -> Decision:
        """`slices` has each row's slice number, and `class_scores` is as `per_class` gives.

        Padding is not accepted, and has no reason and an empty set.
        """
        failed = self._policy.failed(scores, len(prediction), slices)
        accept, in_set = np.logical_not(failed), None
        if self._policy.sets:
            in_set = np.empty((len(prediction), self._classes), bool)
            for rows, piece in class_scores:
                in_set[rows] = piece <= self._set_thresholds(rows, accept, slices)
            in_set[np.arange(len(in_set)), prediction] = True
        if np.count_nonzero(absent := prediction < 0):
            unanswered = prediction == NO_ANSWER
            accept[absent] = False
            failed[prediction == PADDING], failed[unanswered] = 0, len(self._reasons) - 1
            if in_set is not None:
                in_set[absent] = unanswered[absent, None]
        return Decision(prediction, scores[self._score], accept, self._reasons.take(failed), in_set)

    def _set_thresholds(self, rows: slice, accept: HostArray, slices: HostArray | None) -> Any:
        policy = self._policy
        assert policy.sets is not None
        usual: Any = policy.sets.threshold
        if_abstained: Any = policy.sets.threshold_abstained
        if policy.slices:
            assert slices is not None
            arrays = policy.slices.arrays
            numbers = slice(self._classes) if policy.slices.by_class else slices[rows, None]
            usual, if_abstained = arrays["sets"][numbers], arrays["sets_abstained"][numbers]
        return np.where(accept[rows, None], usual, if_abstained) if policy.abstains else usual
