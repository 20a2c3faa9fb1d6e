"""Whether a file holds outputs, or only answers: scores, with perhaps a prediction.

The hard case is one column of numbers, which may be a binary model's output or a confidence.
"""

import math
from dataclasses import replace

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import ANSWERS, SAVED, UNLABELLED, UqError
from uq_cli.store import names
from uq_cli.store.layout.arrays import array_layout, is_top_of
from uq_cli.store.layout.columns import columns_layout
from uq_cli.store.layout.record import Layout, Reading
from uq_cli.store.layout.roles import Index, NoOutputsError, taken_keys, with_role
from uq_cli.text import as_number, spelt
from uq_cli.values import MASKED, are_nearly_unit, mismatches, normalised_kind

_LEAST_ROWS = 20
_OF_PIPELINES = ("confidence", "conf", "score", "probability", "prob")


class Answers:
    """What could be a file's answers. `given` has the roles that options gave."""

    def __init__(self, index: Index, given: Layout, reading: Reading) -> None:
        self._index, self._file, self._given, self._reading = index, index.file, given, reading
        self._taken = taken_keys(given)
        self._has_score_option = any(r == "confidence" or r.startswith(SAVED) for r in given.roles)
        self._prediction = self._find("prediction")

    def _find(self, role: str, *words: str) -> str | None:
        found = self._given.roles.get(role)
        return found or self._index.find(role, self._given.near, self._taken, words)

    def _peek(self, key: str) -> HostArray:
        return self._file.peek(self._file.array(key)).ravel()

    def settle(self, found: Layout | NoOutputsError) -> Layout:
        """`found` has the array that is most likely the outputs, or says why none is."""
        reading, given = self._reading, self._given
        is_forced, single = reading.options.kind == ANSWERS, None
        if isinstance(found, Layout):
            shape = self._file.numbers(found.outputs).shape
            single = found if shape[1:] in ((), (1,)) else None
            if not is_forced and self._stands(found, is_single=bool(single)):
                return _with_roles_of(given, found)
        confidence = self._confidence(single)
        if not self._prediction and (label := self._label_as_prediction(confidence)):
            self._prediction = label
            self._given = with_role(given, "prediction", label, "its values")
        if isinstance(found, NoOutputsError) and not (is_forced or self._has_answers(found)):
            raise found
        is_known = (self._index.is_standard and not single) or "confidence" in given.roles
        may_be_binary = not (is_forced or is_known or reading.kind == ANSWERS)
        if may_be_binary and (binary := self._as_binary(single, confidence)):
            return _with_roles_of(with_role(self._given, "prediction", self._prediction), binary)
        return self._as_answers(single, confidence)

    def _stands(self, outputs: Layout, *, is_single: bool) -> bool:
        """Whether these are the outputs, whatever answers are beside them."""
        options = self._reading.options
        if is_single:
            return outputs.kind not in ("", "probs") and not options.confidence
        if not outputs.is_columns or outputs.kind:
            return True
        stored = self._file.numbers(outputs.outputs)
        if normalised_kind(values := self._file.peek(stored)):
            return True
        if not self._prediction:
            return not (options.confidence or options.correct)
        if not (self._has_score_option or self._find("confidence")):
            return True
        # Other numbers beside answers are outputs only if the predictions came from them.
        predicted = self._file.peek(self._file.array(self._prediction), rows=len(values))
        return bool(mismatches(predicted, values.argmax(axis=1)).mean() <= 0.1)

    def _has_answers(self, refusal: NoOutputsError) -> bool:
        if self._has_score_option:
            return True
        if self._index.is_scores:
            return False
        has_score = bool(self._find("confidence") or self._scores())
        if not refusal.candidates:
            return has_score or bool(self._prediction) or self._index.is_standard
        is_expected = self._reading.kind == ANSWERS
        return has_score and bool(self._prediction or self._find("correct") or is_expected)

    def _scores(self) -> dict[str, str]:
        found = {role: key for role, key in self._given.roles.items() if role.startswith(SAVED)}
        found |= self._index.saved_scores(self._given.near)
        for word in self._index.words["uncertainty"]:
            if not self._has_score_option and (key := self._find("uncertainty", word)):
                found.setdefault(SAVED + word, key)
        return found

    def _is_credible(self, single: Layout) -> bool:
        """Whether its name is that of a probability or a confidence."""
        is_named = names.base(single.outputs[0]) in self._index.words["confidence"]
        return bool(is_named or single.kind or single.classes.positive)

    def _confidence(self, single: Layout | None) -> str | None:
        if self._has_score_option:
            return self._given.roles.get("confidence")
        is_credible = single and self._is_credible(single)
        return self._find("confidence") or (single.outputs[0] if single and is_credible else None)

    def _label_as_prediction(self, confidence: str | None) -> str | None:
        """transformers' pipelines, and many services, call their answer `label`.

        True labels beside P(class 1) have two classes, and that probability is often under a half.
        """
        label = self._index.find("labels", self._given.near, self._taken, ["label"])
        if not (label and confidence):
            return None
        if "confidence" not in self._given.roles and names.base(confidence) not in _OF_PIPELINES:
            return None
        if self._reading.kind == ANSWERS:
            return label
        values = self._peek(confidence)
        if self._file.holds(label) not in ("whole", "text") or values.dtype.kind != "f":
            return None
        written = self._classes_in(label)
        if len(classes := {name for name in written if not names.may_be_missing(name)}) > 2:
            return label
        is_text = any(as_number(name) is None for name in classes)
        if not is_text and (len(classes) < 2 or len(values) < _LEAST_ROWS):
            return None
        least = 1 / max(2, len(written)) if is_text else 0.5  # None may be a third class.
        return None if ((values < least) | (values > 1)).any() else label

    def _classes_in(self, key: str) -> set[str]:
        options = self._reading.options
        marks = (*UNLABELLED, options.ignore_label, *(options.ood_where or ())[1:], "")
        found = set(map(_class_name, self._peek(key).tolist()))
        return found - {str(mark) for mark in marks if mark is not None}

    def _as_binary(self, single: Layout | None, confidence: str | None) -> Layout | None:
        """A column that is the output of a model of two classes."""
        if single and confidence and not self._outranks(single, confidence):
            single = None
        index, candidates = self._index, [single] if single else []
        if confidence and not (single and single.outputs == (confidence,)):
            is_table = self._file.is_table
            candidates.append(
                columns_layout(index, [confidence]) if is_table else array_layout(index, confidence)
            )
        if self._prediction:
            for candidate in candidates:
                if found := self._as_class_one(candidate, self._prediction):
                    return found
        elif single:
            is_elsewhere = not (self._reading.has_labels or self._reading.options.wants_no_labels)
            has_labels = bool(self._labels() or is_elsewhere)
            has_rival = self._has_score_option or (confidence and not has_labels)
            # With no labels to judge it by, `correct` shows that the column is a confidence.
            is_of_a_class = single.classes.positive and not self._find("confidence")
            is_judged = self._find("correct") and not (has_labels or is_of_a_class)
            if not is_judged and (self._is_credible(single) or not has_rival):
                return single
        if self._reading.kind and candidates:
            return next(filter(self._is_credible, candidates), candidates[0])
        return None

    def _outranks(self, single: Layout, confidence: str) -> bool:
        """A column of any name may be a feature, unless `confidence` is its top probability."""
        if self._is_credible(single):
            return True
        values, top = self._peek(single.outputs[0]), self._peek(confidence)
        are_alike = values.shape == top.shape and values.dtype.kind == top.dtype.kind == "f"
        return are_alike and any(is_top_of(top, values[None, :, None], kind) for kind in MASKED)

    def _labels(self) -> str | None:
        if self._reading.labels_key or not self._reading.has_labels:
            return None if self._given.label_columns else self._given.roles.get("labels")
        return self._index.find("labels", self._given.near, {*self._taken, self._prediction or ""})

    def _as_class_one(self, layout: Layout, prediction: str) -> Layout | None:
        """The column as a binary model's output, if it separates two predicted classes."""
        (key,), options = layout.outputs, self._reading.options
        values, predicted = self._peek(key), np.array([*map(_class_name, self._peek(prediction))])
        if values.shape != predicted.shape or values.dtype.kind not in "iuf":
            return None
        is_known = (predicted != "") & np.isfinite(values)
        values, predicted = values[is_known], predicted[is_known]
        sides = {str(name): values[predicted == name] for name in np.unique(predicted)[:3]}
        if not 0 < len(sides) < 3 or self._has_more_classes(set(sides)):
            return None
        numbers = {name: as_number(name) for name in sides}
        pairs = [{0, 1}, {-1, 1}, *([{1, 2}] if options.first_label else [])]
        are_names = not any(set(numbers.values()) <= pair for pair in pairs)
        known = {"0", "1", *sides, *self._label_classes()}
        if (layout.classes.positive or "").casefold() in map(str.casefold, known):
            return layout
        is_probability = are_nearly_unit(values)
        middle = 0.5 if is_probability else 0
        has_one_sign = not (is_probability or values.min() < 0 < values.max())
        if len(sides) == 1:
            fits = (values.min() >= middle) == (1 in numbers.values())
            if fits and not (are_names or has_one_sign):
                return layout
            if len({*sides, *self._label_classes()}) == 2:
                self._refuse_if_seldom_sure(key, sides)
            return None
        (negative, below), (positive, above) = sorted(sides.items(), key=lambda s: s[1].mean())
        if below.max() > above.min() or below.min() == above.max():
            self._refuse_if_seldom_sure(key, sides)
            return None
        # A confidence in one of two classes is at least a half, and a few rows may part by chance.
        fewer = min(len(below), len(above), 10)
        is_one_of_many = are_names and None not in numbers.values()  # Such as classes 3 and 7.
        may_be_confidence = values.min() >= middle or has_one_sign or is_one_of_many
        if may_be_confidence and math.comb(len(values), fewer) < 1000:
            return None
        classes = layout.classes
        if are_names:
            classes = replace(
                classes, names=[negative, positive], positive=positive, are_stated=True
            )
        elif (numbers[positive] or 0) < (numbers[negative] or 0):
            classes = replace(classes, positive="0")
        return replace(layout, classes=classes)

    def _has_more_classes(self, predicted: set[str]) -> bool:
        options = self._reading.options
        if options.class_names:
            return len(options.class_names) > 2
        found = self._label_classes()
        return len(found) > 2 or (len(predicted) == 1 and len(found - predicted) > 1)

    def _label_classes(self) -> set[str]:
        labels = None if self._reading.options.ood_where else self._labels()
        found = self._classes_in(labels) if labels and self._file.array(labels).shape else set()
        return {name for name in found if not names.may_be_missing(name)}

    def _refuse_if_seldom_sure(self, key: str, sides: dict[str, HostArray]) -> None:
        """A model is seldom under half sure of the likelier of two classes, though it may be."""
        values, below = np.concatenate([*sides.values()]), min(sides.values(), key=np.mean)
        if values.max() <= 0:  # As log-probabilities are.
            values, below = np.exp(values), np.exp(below)
        share = 0.5 if "conf" in key.lower() else 0.1
        if are_nearly_unit(values) and len(values) >= _LEAST_ROWS and np.mean(below < 0.5) > share:
            raise UqError(
                f"{self._file.name}: '{key}' could be the confidence in one of two classes, but is "
                f"often under 0.5. Give --confidence {key} to confirm it, or --key {key} if it is "
                "the probability of one class."
            )

    def _as_answers(self, single: Layout | None, confidence: str | None) -> Layout:
        file, scores = self._file, self._scores()
        if single and not (confidence or scores):
            (key,) = single.outputs
            raise UqError(
                f"{file.name}: '{key}' is beside answers, and its name does not say what it is. "
                f"Give --confidence {key} if it is higher where the model is surer, or else "
                f"--uncertainty {key}."
            )
        found = {"prediction": self._prediction, "confidence": confidence}
        found["correct"] = self._find("correct")
        if not (roles := {role: key for role, key in found.items() if key} | scores):
            raise UqError(
                f"{file.name}: it has no answers; {file.contents()}. "
                "Name them with --prediction, --confidence or --uncertainty."
            )
        roles = {**self._given.roles, **roles}
        return replace(self._given, kind=ANSWERS, roles=roles, is_chosen=True)


def _with_roles_of(given: Layout, outputs: Layout) -> Layout:
    return replace(outputs, roles=given.roles, why=given.why, label_columns=given.label_columns)


def _class_name(value: object) -> str:
    return spelt(int(value) if isinstance(value, bool | np.bool_) else value)
