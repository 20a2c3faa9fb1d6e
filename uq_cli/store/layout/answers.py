"""Whether a file holds outputs, or only answers: scores, with perhaps a prediction."""

from collections import Counter
from dataclasses import replace

from uq_cli.spec import ANSWERS, SAVED, UqError
from uq_cli.store.layout import names
from uq_cli.store.layout.contents import Contents, NoOutputsError
from uq_cli.store.layout.keys import outputs_at
from uq_cli.store.layout.kinds import normalised_kind
from uq_cli.store.layout.table_outputs import is_scores, outputs_of
from uq_cli.store.layout.two_classes import as_class_one, is_own_prediction
from uq_cli.store.reading import NamedArray, OutputArray, Reading

# The outputs (or any column of answers), the roles that are settled, and notes.
Settled = tuple[OutputArray, dict[str, NamedArray], list[str]]


class Answers:
    """What could be a file's answers. `given` has the roles that options gave."""

    def __init__(
        self, contents: Contents, near: str, given: dict[str, NamedArray], reading: Reading
    ) -> None:
        self._contents, self._near, self._given, self._reading = contents, near, given, reading
        self._taken = {key for found in given.values() for key in found.keys}
        self._notes: list[str] = []
        self._has_score_option = any(r == "confidence" or r.startswith(SAVED) for r in given)
        self._prediction = self._find("prediction")

    def _find(self, role: str) -> NamedArray | None:
        return self._given.get(role) or self._contents.find(role, self._near, self._taken)

    def settle(self, found: OutputArray | NoOutputsError) -> Settled:
        """`found` is the array that is most likely the outputs, or why none is."""
        contents, reading = self._contents, self._reading
        outputs = None if isinstance(found, NoOutputsError) else found
        is_forced = reading.options.kind == ANSWERS
        if outputs and not is_forced and (contents.container.is_log or self._stands(outputs)):
            return outputs, self._given, []
        single = outputs if outputs and outputs.is_single else None
        confidence = self._confidence(single)
        self._prediction = self._prediction or self._label_as_prediction(confidence)
        if isinstance(found, NoOutputsError) and not (is_forced or self._has_answers(found)):
            raise found
        # A log or a converted file says what it holds.
        is_known = not single and (contents.container.is_log or bool(contents.get("uq_format")))
        is_known = is_known or "confidence" in self._given or reading.expected.kind == ANSWERS
        if not (is_forced or is_known) and (binary := self._as_binary(single, confidence)):
            said = {"prediction": self._prediction} if self._prediction else {}
            return binary, self._given | said, self._notes
        return self._as_answers(single, confidence)

    def _stands(self, outputs: OutputArray) -> bool:
        """Whether these are the outputs, whatever answers are beside them."""
        table, options = self._contents.table, self._reading.options
        if outputs.is_single:
            return outputs.kind not in (None, "probs") and not options.confidence
        if not (table and outputs.columns) or outputs.kind:
            return True
        head = table.head(outputs.columns)
        if normalised_kind(head):
            return True
        if not self._prediction:
            return not (options.confidence or options.correct)
        if not (self._has_score_option or self._find("confidence")):
            return True
        # Other numbers beside answers are outputs only if the predictions came from them.
        said = self._prediction.head(len(head)).ravel().tolist()
        pairs = Counter(zip(said, head.argmax(axis=1).tolist(), strict=False)).most_common()
        matched: dict[object, int] = {}
        for (prediction, column), _ in pairs:
            if prediction not in matched and column not in matched.values():
                matched[prediction] = column
        return sum(n for (p, c), n in pairs if matched.get(p) == c) >= 0.9 * len(said)

    def _has_answers(self, refusal: NoOutputsError) -> bool:
        if self._contents.container.is_log or self._has_score_option:
            return True
        if is_scores(self._contents):
            return False
        has_score = bool(self._find("confidence") or self._scores())
        if not refusal.candidates:
            return has_score or bool(self._prediction)
        is_expected = self._reading.expected.kind == ANSWERS
        return has_score and bool(self._prediction or self._find("correct") or is_expected)

    def _scores(self) -> dict[str, NamedArray]:
        found = {role: array for role, array in self._given.items() if role.startswith(SAVED)}
        found |= self._contents.own_scores(self._near)
        if not self._has_score_option and not self._contents.container.is_log:
            for word in self._contents.roles["uncertainty"]:
                if array := self._contents.find("uncertainty", self._near, self._taken, [word]):
                    found.setdefault(SAVED + word, array)
        return found

    def _is_credible(self, single: OutputArray) -> bool:
        """Whether its name is that of a probability or a confidence."""
        is_named = names.base(single.key) in self._contents.roles["confidence"]
        return bool(is_named or single.kind or single.titles.positive)

    def _confidence(self, single: OutputArray | None) -> NamedArray | None:
        if self._has_score_option and not self._contents.container.is_log:
            return self._given.get("confidence")
        if found := self._find("confidence"):
            return found
        return self._contents.get(single.key) if single and self._is_credible(single) else None

    def _label_as_prediction(self, confidence: NamedArray | None) -> NamedArray | None:
        """transformers' pipelines, and many services, call their answer `label`."""
        label = self._contents.find("labels", self._near, self._taken, ["label"])
        if not (label and confidence) or self._contents.container.is_log:
            return None
        words = ("confidence", "conf", "score", "probability", "prob")
        if "confidence" not in self._given and names.base(confidence.key) not in words:
            return None
        if self._reading.expected.kind == ANSWERS or is_own_prediction(
            label, confidence, self._reading
        ):
            return replace(label, why="its values")
        return None

    def _as_binary(
        self, single: OutputArray | None, confidence: NamedArray | None
    ) -> OutputArray | None:
        """A column that is the output of a model of two classes."""
        contents, prediction = self._contents, self._prediction
        columns = [single] if single else []
        if confidence and not (single and single.key == confidence.key):
            key, table = confidence.key, contents.table
            columns.append(
                outputs_of(table, [key], [key], is_chosen=False)
                if table
                else outputs_at(contents, key, is_chosen=False)
            )
        if prediction:
            for column in columns:
                if found := as_class_one(column, prediction, self._labels(), self._reading):
                    self._notes += found[1]
                    return found[0]
        elif single:
            has_labels = bool(self._labels() or self._reading.label_files)
            has_rival = self._has_score_option or (confidence and not has_labels)
            # With no labels to judge it by, `correct` shows that the column is a confidence.
            is_of_a_class = single.titles.positive and not self._find("confidence")
            is_judged = self._find("correct") and not (has_labels or is_of_a_class)
            if not is_judged and (self._is_credible(single) or not has_rival):
                return single
        if self._reading.expected.kind and columns:
            return next(filter(self._is_credible, columns), columns[0])
        return None

    def _labels(self) -> NamedArray | None:
        taken = self._taken | {self._prediction.key} if self._prediction else self._taken
        if self._reading.labels_key or not self._reading.own_labels:
            return self._given.get("labels")
        return self._contents.find("labels", self._near, taken)

    def _as_answers(self, single: OutputArray | None, confidence: NamedArray | None) -> Settled:
        contents, scores = self._contents, self._scores()
        if single and not (confidence or scores):
            raise UqError(
                f"{single} is beside answers, and its name does not say what it is. Give "
                f"--confidence {single.key} if it is higher where the model is surer, or else "
                f"--uncertainty {single.key}."
            )
        found = {"prediction": self._prediction, "confidence": confidence}
        found["correct"] = self._find("correct")
        roles = {role: array for role, array in found.items() if array} | scores
        if not roles:
            raise UqError(
                f"{contents.name}: it has no answers; {contents.container.contents()}. "
                "Name them with --prediction, --confidence or --uncertainty."
            )
        first = next(iter(roles.values()))
        array = OutputArray(first.container, first.key, first.stored, contents.name, ANSWERS, True)
        return array, self._given | roles, self._notes
