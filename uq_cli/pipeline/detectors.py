"""Opens the set that `--reference` names, and fits detectors on it."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from uq_cli import budget
from uq_cli.backend import HostArray, lazy, shared, widened
from uq_cli.digest import fingerprints
from uq_cli.engine.run import read_features
from uq_cli.measures.detectors import DETECTORS
from uq_cli.measures.detectors.detector import Detector, Fitted
from uq_cli.measures.detectors.head import head_of
from uq_cli.measures.detectors.reference import ReferenceRows, Unfit
from uq_cli.measures.registry import MEASURES, Measure
from uq_cli.options import Options
from uq_cli.pipeline.inputs import Inputs
from uq_cli.spec import UqError, warn
from uq_cli.store.source.agreement import check_agree
from uq_cli.store.source.source import Source
from uq_cli.text import count, listed

_BATCH = 1 << 20  # Values read at a time.
_COMPARED_SAMPLES = 16
_SAME_MODEL = "Export the reference from the same model, in the same way."


def open_reference(scored: Source, options: Options, resources: ExitStack) -> "Reference | None":
    """The reference for the model whose ID set is `scored`, or None without --reference."""
    if (given := options.measure.reference) is None:
        if options.measure.neighbours is not None:
            raise UqError("--neighbours is for knn, which needs --reference. Add that too.")
        return None
    inputs = Inputs([given], options, resources)
    source = inputs.open(given, "reference", like=scored, reference=True)
    return Reference(source, scored, options, inputs.paths)


def check_features(source: Source, name: str, fitted: Fitted) -> None:
    """Refuse a set whose features are not like those on which the detector was fitted."""
    if not fitted.width:
        return
    if (features := source.features) is None:
        raise UqError(
            f"{source.name}: it has no features, which '{name}' needs. Save them as 'features', "
            "or name other scores with --measure."
        )
    found, wanted = (features.members, features.width), (fitted.feature_members, fitted.width)
    if found != wanted:
        raise UqError(
            f"{source.name}: it has {_described(*found)} per sample, but the reference has "
            f"{_described(*wanted)}. Save the same layer of the same model in both."
        )


def _described(members: int, width: int) -> str:
    return ("" if members == 1 else f"{count(members, 'member')} x ") + count(width, "feature")


class Reference:
    """Fits each detector when it is first asked for. `paths` are the files that it reads."""

    def __init__(self, source: Source, scored: Source, options: Options, paths: list[Path]) -> None:
        self.paths, self._source, self._scored = paths, source, scored
        self._monitor, self._neighbours = options.monitor, options.measure.neighbours
        for each in (scored, source):
            if each.header.inner or each.header.is_answers:
                raise UqError(
                    f"{each.name}: detectors need one row of outputs per sample, but this holds "
                    f"{each.header}. Leave out --reference."
                )
        check_agree(source, scored, ["kind", "classes", "groups", "members"], _SAME_MODEL)
        self._monitor.note(f"{source.name}: the reference, {source.header}")
        if _same_rows(source, scored):
            warn(
                f"{source.name} is both the reference and the set to score, so each row is "
                "compared with itself and seems too familiar. Use the training set as --reference."
            )

    @shared
    def measure(self, name: str) -> Measure:
        """That detector, fitted. `Unfit` says why it cannot be."""
        detector, source, header = DETECTORS[name], self._source, self._source.header
        if obstacle := self._obstacle(detector):
            raise Unfit(obstacle)
        fitted = Fitted(detector)
        if detector.uses_features:
            assert source.features is not None
            fitted.feature_members, fitted.width = source.features.members, source.features.width
            check_features(self._scored, name, fitted)
            self._warn_if_few_rows()
        members = range(header.members if detector.uses_outputs else fitted.feature_members)
        groups = range(header.groups)
        fitted.digest = self._digest
        fitted.states = [[detector.fit(self._rows(g, m)) for m in members] for g in groups]
        if detector.uses_head:
            self._warn_if_other_model()
        return replace(MEASURES[name], compute=fitted)

    @shared
    def applicable(self) -> dict[str, Measure]:
        """Every detector that can be fitted. A note says why the others cannot."""
        measures: dict[str, Measure] = {}
        left_out: dict[str, list[str]] = {}
        for name in DETECTORS:
            try:
                measures[name] = self.measure(name)
            except Unfit as why:
                left_out.setdefault(str(why), []).append(name)
            self._monitor.progress("detectors", list(DETECTORS).index(name) + 1, len(DETECTORS))
        if not measures:
            first = next(iter(left_out))
            raise UqError(f"{self._source.name}: no detector can be fitted. Each {first}.")
        for reason, names in left_out.items():
            each = "each" if names[1:] else "it"
            self._monitor.note(f"left out {listed(names, quote='')}: {each} {reason}.")
        return measures

    def _obstacle(self, detector: Detector) -> str | None:
        source, header = self._source, self._source.header
        for each in (source, self._scored):
            if detector.uses_features and each.features is None:
                return f"needs the key or column 'features', which {each.name} lacks"
        if detector.uses_labels and source.labels is None:
            return f"needs labels, which {source.name} lacks"
        if detector.uses_head and header.kind != "logits":
            return f"needs raw logits, but {source.name} holds {header.kind}"
        if detector.uses_outputs and header.is_dirichlet:
            return f"needs logits or probabilities, but {source.name} holds {header.kind}"
        if not self._size:
            return f"needs rows to fit on, but all of {source.name} are OOD or failed"
        return None

    @shared
    def _warn_if_few_rows(self) -> None:
        features = self._source.features
        if features and self._size < features.width:
            warn(
                f"{self._source.name}: it has {count(self._size, 'row')} for "
                f"{count(features.width, 'feature')}, too few to fit detectors well. "
                "Use a larger reference."
            )

    @shared
    def _warn_if_other_model(self) -> None:
        scored, size = self._scored, min(_COMPARED_SAMPLES, self._scored.header.samples)
        for group in range(scored.header.groups):
            logits = scored.block(group, 0, size).values
            features = read_features(scored, group, 0, size)
            for member in range(scored.header.members):
                inputs = features[:, member % features.shape[1]]
                if head_of(self._rows(group, member)).contradicts(inputs, logits[:, member]):
                    warn(
                        f"{scored.name}: the last layer of {self._source.name} does not give "
                        f"these logits from these features, so the models differ. {_SAME_MODEL}"
                    )
                    return

    @shared
    def _rows(self, group: int, member: int) -> ReferenceRows:
        source = self._source
        head = source.head(group)
        if head is not None:
            head = head[0][member % len(head[0])], head[1][member % len(head[1])]
        return ReferenceRows(
            features=partial(self._features, group, member),
            logits=partial(self._logits, group, member),
            labels=self._labels,
            classes=source.header.classes,
            width=source.features.width if source.features else 0,
            head=head,
            neighbours=self._neighbours,
        )

    def _batches(self) -> Iterator[tuple[int, int, HostArray | slice]]:
        """Each batch's start and stop, and which of its rows count: none that is OOD or failed."""
        source, header, features = self._source, self._source.header, self._source.features
        per_row = header.members * header.classes
        per_row += features.members * features.width if features else 0
        step = max(1, min(_BATCH, budget.values_per_check(source.memory)) // per_row)
        for start in range(0, header.samples, step):
            stop = min(start + step, header.samples)
            marks = [c[start:stop] for c in (source.is_ood, source.failed) if c is not None]
            if not marks:
                yield start, stop, slice(None)
            elif (kept := ~np.any(marks, axis=0)).any():
                yield start, stop, kept

    @lazy
    def _size(self) -> int:
        return sum(map(len, self._labels()))

    def _labels(self) -> Iterator[HostArray]:
        labels = self._source.labels
        for start, stop, kept in self._batches():
            yield (np.full(stop - start, -1) if labels is None else labels[start:stop])[kept]

    def _features(self, group: int, member: int) -> Iterator[HostArray]:
        for start, stop, kept in self._batches():
            features = read_features(self._source, group, start, stop)
            yield features[kept, member % features.shape[1]]

    def _values(self, group: int, start: int, stop: int) -> HostArray:
        values: HostArray = widened(self._source.block(group, start, stop).values)
        self._source.check(values, group, start)
        return values

    def _logits(self, group: int, member: int) -> Iterator[HostArray]:
        for start, stop, kept in self._batches():
            values = self._values(group, start, stop)[kept, member].astype(np.float64)
            if self._source.header.kind == "probs":
                with np.errstate(divide="ignore"):
                    values = np.log(values)
            yield values

    @lazy
    def _digest(self) -> str:
        """A short hash of the reference's values, features and labels, and of --neighbours."""
        source, running = self._source, hashlib.sha256(repr(self._neighbours).encode())
        for group in range(source.header.groups):
            for start, stop, kept in self._batches():
                hashes = fingerprints(self._values(group, start, stop))
                if source.features is not None:
                    hashes ^= fingerprints(read_features(source, group, start, stop))
                running.update(hashes[kept].tobytes())
            for values in source.head(group) or ():
                running.update(values.tobytes())
        return source.digest(running)


def _same_rows(a: Source, b: Source) -> bool:
    """Whether they start with the same outputs, as when one is the other or its first part."""
    size = min(_COMPARED_SAMPLES, a.header.samples, b.header.samples)
    return np.array_equal(a.block(0, 0, size).values, b.block(0, 0, size).values)
