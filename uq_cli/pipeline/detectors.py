"""Opens the set that `--reference` names, and fits detectors on it."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from uq_cli.backend import HostArray, lazy, shared
from uq_cli.digest import fingerprints
from uq_cli.engine.reading import logits_of, read_block, read_features
from uq_cli.measures.detectors import DETECTORS
from uq_cli.measures.detectors.detector import Fitted
from uq_cli.measures.detectors.head import head_of
from uq_cli.measures.detectors.reference import ReferenceRows, Unfit
from uq_cli.measures.registry import MEASURES, Measure
from uq_cli.options import Options
from uq_cli.pipeline.inputs import Inputs
from uq_cli.pipeline.likeness import features_differ, shares_copied, spans
from uq_cli.spec import UqError, refuse, warn
from uq_cli.store.checks.sample import holds_log_probs
from uq_cli.store.source.agreement import check_agree, differences
from uq_cli.store.source.source import Source
from uq_cli.text import count, listed

_COMPARED_SAMPLES = 16
_CHEAP_HEAD = 2048  # Up to so many features, the last layer is fitted just to compare models.
_SAME_MODEL = "Export the reference from the same model, in the same way."


def open_reference(
    scored: Source, options: Options, resources: ExitStack, others: Sequence[Source] = ()
) -> "Reference | None":
    """The reference for the ID set `scored` and its `others`, or None without --reference."""
    if (given := options.measure.reference) is None:
        if options.measure.neighbours is not None:
            raise UqError("--neighbours is for knn, which needs --reference. Add that too.")
        return None
    inputs = Inputs([given], options, resources)
    source = inputs.open(given, inputs.reading_like(scored), "reference", votes=True)
    return Reference(source, [scored, *others], options, inputs.paths)


def check_features(source: Source, name: str, wanted: tuple[int, int] | None = None) -> None:
    """Refuse a set without features, or with other members and width than the reference's."""
    if (features := source.features) is None:
        raise UqError(
            f"{source.name}: it has no features, which '{name}' needs. Save them as 'features', "
            "or name other scores with --measure."
        )
    if wanted and (found := (features.members, features.width)) != wanted:
        raise UqError(
            f"{source.name}: it has {_described(*found)} per sample, but the reference has "
            f"{_described(*wanted)}. Save the same layer of the same model in both."
        )


def _described(members: int, width: int) -> str:
    return ("" if members == 1 else f"{count(members, 'member')} x ") + count(width, "feature")


class Reference:
    """Fits each detector when it is first asked for. `paths` are the files that it reads."""

    def __init__(
        self, source: Source, sets: list[Source], options: Options, paths: list[Path]
    ) -> None:
        scored, *self._others = sets
        self.paths, self._source, self._scored = paths, source, scored
        self._monitor, self._neighbours = options.monitor, options.measure.neighbours
        self.name, self.adds_detectors = source.name, not options.posterior.posterior
        for each in (scored, source):
            if each.header.inner or each.header.is_answers:
                raise UqError(
                    f"{each.name}: detectors need one row of outputs per sample, but this holds "
                    f"{each.header}. Leave out --reference."
                )
        check_agree(source, scored, ["kind", "classes", "groups", "members"], _SAME_MODEL)
        for found in differences(source, scored, ["prior", "class_names"]):
            refuse("other-reference", f"{found}. {_SAME_MODEL}")
        self._monitor.note(f"{source.name}: the reference, {source.header}")

    @shared
    def measure(self, name: str) -> Measure:
        """That detector, fitted. `Unfit` says why it cannot be."""
        detector, header = DETECTORS[name], self._source.header
        self._check_usable(detector.uses_features, detector.uses_labels, detector.uses_outputs)
        fitted = Fitted(detector)
        if detector.uses_features:
            fitted.feature_members, fitted.width = self._feature_shape(name)
        members = range(header.members if detector.uses_outputs else fitted.feature_members)
        groups = range(header.groups)
        fitted.digest = self.digest
        fitted.states = [[detector.fit(self._rows(g, m)) for m in members] for g in groups]
        self._check_same_model(detector.uses_head)
        self._check_apart()
        if detector.uses_labels or detector.uses_head:  # These rest on a covariance.
            self._warn_if_few_rows()
        return replace(MEASURES[name], compute=fitted)

    @shared
    def applicable(self) -> dict[str, Measure]:
        """Every detector that can be fitted. A note says why the others cannot."""
        measures: dict[str, Measure] = {}
        left_out: dict[str, list[str]] = {}
        for number, name in enumerate(DETECTORS, 1):
            try:
                measures[name] = self.measure(name)
            except Unfit as why:
                left_out.setdefault(str(why), []).append(name)
            self._monitor.progress("detectors", number, len(DETECTORS))
        if not measures:
            first = next(iter(left_out))
            raise UqError(f"{self._source.name}: no detector can be fitted. Each {first}.")
        for reason, names in left_out.items():
            each = "each" if names[1:] else "it"
            self._monitor.note(f"left out {listed(names, quote='')}: {each} {reason}.")
        return measures

    def fit_last_layer(
        self, name: str, fit: Callable[[ReferenceRows], HostArray]
    ) -> list[HostArray]:
        """`fit` on each group's one network, with the checks of a detector that uses the head."""
        self._check_usable(features=True, labels=False, outputs=True)
        self._feature_shape(name)
        found = [fit(self._rows(group, 0)) for group in range(self._source.header.groups)]
        self._check_same_model(True)
        self._check_apart()
        return found

    def _feature_shape(self, name: str) -> tuple[int, int]:
        """The features' members and width, which every set must share."""
        assert self._source.features is not None
        shape = self._source.features.members, self._source.features.width
        for each in (self._scored, *self._others):
            check_features(each, name, shape)
        return shape

    def _check_usable(self, features: bool, labels: bool, outputs: bool) -> None:
        """Raise `Unfit` if what uses these cannot be fitted."""
        source, header, uses_head = self._source, self._source.header, features and outputs
        for each in (source, self._scored):
            if features and each.features is None:
                raise Unfit(f"needs the key or column 'features', which {each.name} lacks")
        if labels and source.labels is None:
            raise Unfit(f"needs labels, which {source.name} lacks")
        if uses_head and header.kind != "logits":
            raise Unfit(f"needs raw logits, but {source.name} holds {header.kind}")
        for each in (source, self._scored):
            if uses_head and holds_log_probs(each):
                raise Unfit(f"needs raw logits, but {each.name} holds log-probabilities")
        for each in self._others:
            if outputs and each.header.members != header.members:
                raise Unfit(f"needs the same members in every set, but {each.name} has others")
        if outputs and header.is_dirichlet:
            raise Unfit(f"needs logits or probabilities, but {source.name} holds {header.kind}")
        if not self._size:
            raise Unfit(
                f"needs rows to fit on, but all of {source.name} are OOD, padding or failed"
            )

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
    def _check_apart(self) -> None:
        """Refuse a set that has rows of the reference. Features tell rows apart best."""
        source, sets = self._source, [self._scored, *self._others]
        by_features = all(_same_layer(source, each) for each in sets)
        for each, share in zip(
            sets, shares_copied(sets, source, by_features=by_features), strict=True
        ):
            if share:
                refuse(
                    "reference-overlap",
                    f"{each.name}: about {share:.0%} of its rows are also in the reference, "
                    f"{source.name}, so they would seem too familiar. Give the training set as "
                    "--reference, and rows that are not in it here.",
                )

    @shared
    def _check_same_model(self, uses_head: bool) -> None:
        source, scored = self._source, self._scored
        if not _same_layer(source, scored):
            return
        assert source.features is not None
        if source.header.kind == "logits" and (uses_head or source.features.width <= _CHEAP_HEAD):
            with suppress(Unfit):
                if self._head_contradicts():
                    refuse(
                        "other-reference",
                        f"{scored.name}: the last layer of {source.name} does not give these "
                        f"logits from these features, so the models differ. {_SAME_MODEL}",
                    )
                return
        if features_differ(scored, source):
            refuse(
                "other-reference",
                f"{scored.name}: rows of {source.name} with similar features get other "
                f"predictions, so the models differ. {_SAME_MODEL}",
            )

    def _head_contradicts(self) -> bool:
        scored = self._scored
        if (span := next(spans(scored), None)) is None:
            return False
        rows = np.flatnonzero(span.kept)[:_COMPARED_SAMPLES]
        start, stop = span.start, span.start + int(rows[-1]) + 1
        for group in range(scored.header.groups):
            logits = scored.block(group, start, stop).values[rows]
            features = read_features(scored, group, start, stop)[rows]
            for member in range(scored.header.members):
                inputs = features[:, member % features.shape[1]]
                if head_of(self._rows(group, member)).contradicts(inputs, logits[:, member]):
                    return True
        return False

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

    @lazy
    def _size(self) -> int:
        return sum(map(len, self._labels()))

    def _labels(self) -> Iterator[HostArray]:
        labels = self._source.labels
        for start, stop, kept in spans(self._source):
            yield (np.full(stop - start, -1) if labels is None else labels[start:stop])[kept]

    def _features(self, group: int, member: int) -> Iterator[HostArray]:
        for start, stop, kept in spans(self._source):
            features = read_features(self._source, group, start, stop)
            yield features[kept, member % features.shape[1]]

    def _logits(self, group: int, member: int) -> Iterator[HostArray]:
        for start, stop, kept in spans(self._source):
            values = read_block(self._source, group, start, stop).values
            yield logits_of(self._source.header, values[kept, member])

    @lazy
    def digest(self) -> str:
        """A short hash of the reference's values, features and labels, and of --neighbours."""
        source, running = self._source, hashlib.sha256(repr(self._neighbours).encode())
        for group in range(source.header.groups):
            for start, stop, kept in spans(self._source):
                hashes = fingerprints(read_block(source, group, start, stop).values)
                if source.features is not None:
                    hashes ^= fingerprints(read_features(source, group, start, stop))
                running.update(hashes[kept].tobytes())
            for values in source.head(group) or ():
                running.update(values.tobytes())
        return source.digest(running)


def _same_layer(a: Source, b: Source) -> bool:
    """Whether both have features, of one shape."""
    if a.features is None or b.features is None:
        return False
    return (a.features.members, a.features.width) == (b.features.members, b.features.width)
