"""Gives a whole set its labels, its padding, its OOD rows and, for answers, its classes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import NO_ANSWER, SAVED, UqError
from uq_cli.store.column import PIECE, Column
from uq_cli.store.ensemble import ADVICE, Ensemble
from uq_cli.store.join import order_by_ids, taken
from uq_cli.store.layout.alignment import column_order
from uq_cli.store.layout.answer_classes import AnswerClasses, judgements
from uq_cli.store.layout.coded import Coded, as_number, distinct, located
from uq_cli.store.layout.label_files import LabelFile
from uq_cli.store.layout.labels import NO_LABEL, mark, read_labels
from uq_cli.store.layout.numbering import Classes, Meaning, Numbering, Predictions
from uq_cli.store.part import read_ids, read_metadata
from uq_cli.store.reading import Reading
from uq_cli.store.verify.agreement import first_difference
from uq_cli.store.verify.checks import check_rows
from uq_cli.text import count


class Labelling:
    """`columns` are the ensemble's, and labels, prediction, is_ood and label_order."""

    def __init__(self, ensemble: Ensemble, files: Sequence[LabelFile], reading: Reading) -> None:
        self._ensemble, self._files, self._reading = ensemble, files, reading
        self._scratch, self.header = reading.scratch, ensemble.header
        self.columns, self.names = dict(ensemble.columns), ensemble.classes.names
        self.notes = [note for file in files[:1] for note in file.contents.container.notes]
        self._order: Column | None = None  # Each sample's row in the files of labels.
        # Who gives labels, and those labels.
        saved = [
            (m.name, m.classes, m.coded["labels"]) for m in ensemble.members if "labels" in m.coded
        ]
        if files:
            saved = [(ensemble.name, ensemble.members[0].classes, self._of_files())]
        coded = saved[0][2] if saved else None
        self.labels_from = coded.array if coded else None
        self._find_ood(coded)
        if self.header.is_answers:
            self._read_answers(coded)
        elif coded and ensemble.parts[0].is_unlabelled:
            self.labels_from = None
            self._pad(coded, {}, unless_all=True)
        elif coded:
            self._read_labels(saved)
        if (labels := self.columns.get("labels")) and (mask := self.columns.get("mask")):
            pieces = zip(mask.pieces(), labels.pieces(), strict=True)
            self._set("labels", (np.where(kept, piece, -1) for kept, piece in pieces))

    def metadata(self, name: str) -> Column | None:
        """A key or column of the outputs' files, or else of the files of labels."""
        if found := self._ensemble.metadata(name):
            return found
        joined = Column(self._scratch)
        for file in self._files:
            if not (array := file.contents.get(name)):
                return None
            for piece in read_metadata(array, file.length, self._reading).pieces():
                joined.add(piece)
        if self._order:
            return taken(joined, self._order, self._scratch)
        return joined if self._files else None

    def _set(self, name: str, pieces: Iterator[HostArray]) -> None:
        self.columns[name] = Column(self._scratch, pieces)

    def _of_files(self) -> Coded:
        files, header, ids = self._files, self.header, self.columns.get("ids")
        first, has_ids = files[0].labels, bool(ids) and all(file.ids for file in files)
        if not has_ids and self._ensemble.parts[0].array.container.is_unordered:
            raise UqError(
                f"{first.container.name}: it has no ids, but the replies in {self._ensemble.name} "
                "come in any order. Add a column custom_id."
            )
        lengths = [file.length for file in files] if has_ids or files[1:] else [header.samples]
        if not has_ids:
            check_rows(first.container.name, first.key, (sum(lengths),), (header.samples,))
        pieces, theirs, classes = [], Column(self._scratch), self._ensemble.members[0].classes
        for number, (file, length) in enumerate(zip(files, lengths, strict=True), 1):
            order = column_order(file.labels, classes, header)
            pieces.append(read_labels(file.labels, length, header, order, self._reading))
            if has_ids and file.ids:
                for piece in read_ids(file.ids, length, self._reading).pieces():
                    theirs.add(piece)
            if number == len(files) or files[number].contents is not file.contents:
                file.contents.container.close()
        if header.is_multilabel:
            self.names = self.names or (first.columns if first.key == "labels" else None)
        coded = Coded.joined(pieces)
        return self._joined(coded, ids, theirs, lengths) if ids and has_ids else coded

    def _joined(self, coded: Coded, ours: Column, theirs: Column, lengths: list[int]) -> Coded:
        def where(row: int) -> tuple[str, str]:
            array, place = located([file.ids for file in self._files if file.ids], lengths, row)
            return str(array), place

        if not len(theirs):
            raise UqError(f"{coded.array} has no rows. Leave out --labels.")
        self._order = order_by_ids(ours, theirs, where, self._ensemble.name, self._scratch)
        if self._order is None:
            rows = len(ours)
            self._set(
                "label_order", (np.arange(s, min(s + PIECE, rows)) for s in range(0, rows, PIECE))
            )
            return coded
        self.columns["label_order"] = self._order
        self.notes.append(f"joined {count(len(theirs), 'label')} to its {len(ours):,} rows by id")
        return coded.taken(self._order)

    def _find_ood(self, labels: Coded | None) -> None:
        if not (where := self._reading.options.ood_where):
            return
        name, wanted = where[0], str(where[1])
        number = as_number(wanted)

        def matches(values: Sequence[str]) -> HostArray:
            found = [v == wanted or (number is not None and as_number(v) == number) for v in values]
            return np.array(found, bool)

        labels = None if self.header.inner else labels
        column = None if labels and name == labels.array.key else self.metadata(name)
        if column:
            self._set(
                "is_ood", (matches(v)[places] for v, places in map(distinct, column.pieces()))
            )
        elif labels and name in (labels.array.key, "label", "labels"):
            self._set("is_ood", labels.looked_up(matches(labels.values), False))
        elif not self._reading.is_secondary:
            raise self._ensemble.parts[0].layout.contents.missing(name, "Check --ood-where.")

    def _in_distribution(self, coded: Coded) -> Coded:
        return coded.without(is_ood) if (is_ood := self.columns.get("is_ood")) else coded

    def _numbered(self, coded: Coded, meaning: Meaning, absent: int = NO_LABEL) -> Column:
        table = np.array([meaning.get(text, absent) for text in coded.values], np.int64)
        return Column(self._scratch, coded.looked_up(table, absent))

    def _predictions(self) -> Predictions:
        header, width = self.header, self.header.rows_per_sample
        step = 1 + PIECE // (width * header.members * header.classes)
        for start in range(0, header.samples, step):
            stop = min(start + step, header.samples)
            yield slice(start * width, stop * width), partial(self._ensemble.predicted, start, stop)

    def _read_labels(self, saved: list[tuple[str, Classes, Coded]]) -> None:
        """Every member that has labels must have the same."""
        for name, classes, whole in saved:
            if self.header.is_multilabel:
                classes = Classes(2)
            else:
                classes = replace(classes, names=classes.names or self.names)
            coded = self._in_distribution(whole)
            numbering = Numbering(coded, classes, self._predictions(), self._reading)
            labels = self._numbered(coded, numbering.meaning)
            if "labels" not in self.columns:
                self.columns["labels"] = labels
                self.names = self.names if self.header.is_multilabel else numbering.names
                self.notes += numbering.notes
                self._pad(whole, numbering.meaning)
            elif where := first_difference(self.columns["labels"], labels, labels=True):
                raise UqError(f"{saved[0][0]} and {name} differ in 'labels' {where}. {ADVICE}")

    def _pad(self, coded: Coded, meaning: Meaning, *, unless_all: bool = False) -> None:
        """A token or pixel that is marked as unlabelled is padding."""
        if not self.header.inner or self.header.is_multilabel:
            return
        kept = [mark(t, self._reading) is None or meaning.get(t, -1) >= 0 for t in coded.values]
        if all(kept) or (unless_all and not any(kept)):
            return
        pieces, mask = coded.looked_up(np.array(kept), True), self.columns.get("mask")
        self._set("mask", map(np.logical_and, pieces, mask.pieces()) if mask else pieces)

    def _read_answers(self, labels: Coded | None) -> None:
        own, options = self._ensemble.members[0].coded, self._reading.options
        prediction, correct, classes = own.get("prediction"), own.get("correct"), 0
        if labels and labels.array.why == "--correct":
            correct = labels
        failed = self.columns.get("failed")
        if correct and (options.correct or not (prediction and labels)):
            coded = self._in_distribution(correct)
            self.columns["labels"] = self._numbered(coded, judgements(coded), -1)
            self.labels_from, self.names = coded.array, None
            said = {text: 0 if text else NO_ANSWER for text in (prediction or coded).values}
            self.columns["prediction"] = self._numbered(
                prediction or coded, said if prediction else {}, 0
            )
        elif prediction:
            labels = labels and self._in_distribution(labels)
            prediction = prediction.without(failed) if failed else prediction
            found = AnswerClasses(prediction, labels, self.names, self._reading)
            classes, self.names = found.count, found.names
            self.columns["prediction"] = self._numbered(prediction, found.predicted, NO_ANSWER)
            if labels:
                self.columns["labels"] = self._numbered(labels, found.labelled)
        else:
            self.labels_from, self.names = None, None
        if answers := self.columns.get("prediction"):
            if failed:
                pairs = zip(failed.pieces(), answers.pieces(), strict=True)
                self._set("prediction", (np.where(f, NO_ANSWER, piece) for f, piece in pairs))
            elif any((piece == NO_ANSWER).any() for piece in answers.pieces()):
                self._set("failed", (piece == NO_ANSWER for piece in answers.pieces()))
        self._score_confidence()
        scores = [name.removeprefix(SAVED) for name in self.columns if name.startswith(SAVED)]
        self.header = replace(self.header, classes=classes, default_score=next(iter(scores), None))

    def _score_confidence(self) -> None:
        """Make the confidence the first score. It stays a column only if it is a probability."""
        if not (confidence := self.columns.get("confidence")):
            return
        expected = self._reading.expected.score
        is_probability = not any(((p < 0) | (p > 1)).any() for p in confidence.pieces())
        is_msp = expected == "msp" or (is_probability and expected != "negative_confidence")
        is_msp &= f"{SAVED}msp" not in self.columns
        name, top = (f"{SAVED}msp", 1) if is_msp else (f"{SAVED}negative_confidence", 0)
        score = Column(self._scratch, (top - piece for piece in confidence.pieces()))
        self.columns = {name: score} | self.columns
        if not (is_msp and is_probability):
            del self.columns["confidence"]
