"""The rows that `apply` writes: a policy's decisions on one set of outputs, in chunks."""

import dataclasses
import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.measures.compute import ChunkScores, confidence_of
from uq_cli.options import Options, PathLike
from uq_cli.pipeline.drawing import has_selective_labels
from uq_cli.pipeline.inputs import Inputs, Outputs, names_in
from uq_cli.pipeline.ood_rows import labels_of, ood_rows, with_ood_sample
from uq_cli.pipeline.policies.following import (
    PolicyLike,
    as_fitted,
    group_for,
    measure_for,
    open_for,
    read_policy,
)
from uq_cli.pipeline.score_rows import check_earlier_rows, leading_columns, names_of, with_names
from uq_cli.pipeline.scoring import ScoringPass, plan_for
from uq_cli.policy.decide import Decider, Decision
from uq_cli.policy.record import Policy
from uq_cli.policy.sets import SetScore, per_class
from uq_cli.policy.tally import Tally
from uq_cli.spec import PADDING, Signature, UqError, doubts_so_far, warn
from uq_cli.store.files.file import PIECE
from uq_cli.store.files.locate import STDIN, STDIN_TWICE
from uq_cli.store.source.source import Block, Source
from uq_cli.store.write.rows import Chunk
from uq_cli.store.write.scores import check_score_file

# A set is a row of booleans in arrays, a list where a format has lists, and "3 5" in CSV.
SetForm: TypeAlias = Literal["mask", "list", "text"]
SET_FORMS: dict[str, SetForm] = {"csv": "text", "jsonl": "list", "parquet": "list", "table": "list"}
_SELECTIVE = "selective-labels"


def set_form(path: Path) -> SetForm:
    return SET_FORMS.get(path.suffix.lower().removeprefix("."), "mask")


class DecisionRows:
    """The output of `apply`, computed as `chunks` or `blocks` is read."""

    def __init__(
        self,
        policy: Policy,
        source: Source,
        group: int,
        options: Options,
        *,
        signed: bool = False,
        names: bool = False,
    ) -> None:
        self.policy, self.source, self._group = policy, source, group
        self.header = dataclasses.replace(source.header, groups=1, grouped=False)
        self.tally = Tally(source.name, policy, self.header, by_id=False)  # See `chunks`.
        self._names = names_of(source) if names else None
        self._sample_slices = self._find_slices()
        columns = {name: measure_for(policy, name, source) for name in policy.score_names}
        if policy.temperature_fit:
            columns["confidence"] = confidence_of(source.header)
        self._scoring = ScoringPass(
            source, columns, options.at_temperature(policy.temperature), for_policy=True
        )
        # In a log of replies, an invalid row is one more that failed.
        has_replies = self.header.is_answers or "failed" in source.parts[0].layout.roles
        self._decide = Decider(policy, self.header.classes, "failed" if has_replies else "invalid")
        self._plan = plan_for([self._scoring], options)
        self._may_be_calibration = self.header.samples == policy.calibration.samples
        self._signed = signed or self._may_be_calibration

    @property
    def signature(self) -> Signature:
        return self._scoring.signature

    def blocks(self) -> Iterator[tuple[Block, ChunkScores, Decision]]:
        """Each block with its scores and decisions. This keeps no tally."""
        job, set_score = self._scoring.job, SetScore.of(self.policy)
        for block, scored in self._scoring.run(self._plan, signed=self._signed, group=self._group):
            slices = self._slice_numbers(block, scored.prediction)
            of_classes = per_class(job, block.values, set_score.measure) if set_score else ()
            yield block, scored, self._decide(scored.prediction, scored.scores, slices, of_classes)

    def chunks(self, form: SetForm) -> Iterator[Chunk]:
        """The tally is complete, and warnings are given, after the last chunk."""
        source, units = self._with_fair_labels, self.source.units
        sizes = np.bincount(() if units is None else units)
        self.tally = Tally(source.name, self.policy, self.header, by_id=units is not None)
        for block, scored, decision in self.blocks():
            rows = np.arange(block.rows.start, block.rows.stop)
            self.tally.add(
                decision,
                *labels_of(source, rows),
                ood_rows(source, rows),
                self._slice_numbers(block, scored.prediction),
                1 if units is None else 1 / sizes[units[block.samples]],
            )
            # Parquet cannot tell the type of a column of lists from a block that is all padding.
            if form == "mask" or (scored.prediction != PADDING).any():
                yield self.with_sets_as(form, self._columns(block, scored, decision))
        if not self.tally.reached.rows:
            raise UqError(
                f"{source.name}: every row is padding, so there is nothing to decide. "
                "Check its mask and its labels."
            )
        self.tally.warn_of_shift()
        calibrated_on = self.policy.calibration.signature.split("|")
        if self._may_be_calibration and f"data:{self.signature.data}" in calibrated_on:
            self._scoring.monitor.note(
                f"{source.name}: the policy was fitted on these rows, so they do not test it."
            )

    @cached_property
    def _with_fair_labels(self) -> Source:
        """The source, but without labels if rates on the rows that have one would mislead."""
        slices = self._sample_slices
        source = with_ood_sample(self.source, None if slices is None else slices + 1)
        if _SELECTIVE in doubts_so_far().allow or not has_selective_labels(source, self._group):
            return source
        warn(
            f"{self.source.name}: its labelled and unlabelled rows differ in confidence, so the "
            "rates that need labels are left out, and no promise is tested. Label all rows, or a "
            f"random part. For the rates of the labelled rows alone, give --allow {_SELECTIVE}."
        )
        columns = {name: column for name, column in source.columns.items() if name != "labels"}
        return dataclasses.replace(source, columns=columns)

    def with_sets_as(self, form: SetForm, columns: Chunk) -> Chunk:
        if form == "mask" or "set" not in columns:
            return columns
        masks, names = columns["set"], self._names
        numbers = masks.nonzero()[-1]
        classes = iter((numbers if names is None else names[numbers]).tolist())
        sizes = columns["set_size"].ravel().tolist()
        sets = ([next(classes) for _ in range(size)] for size in sizes)
        if form == "list":
            flat = np.fromiter(sets, object)
        elif names is not None and any(name.split() != [name] for name in names.tolist()):
            flat = np.array([json.dumps(members, ensure_ascii=False) for members in sets], object)
        else:
            flat = np.array([" ".join(map(str, members)) for members in sets], object)
        return columns | {"set": flat.reshape(masks.shape[:-1])}

    def _find_slices(self) -> HostArray | None:
        """Each sample's slice number, if the policy's slices are a column's."""
        slices, source = self.policy.slices, self.source
        if slices and slices.by_class and not source.header.classes:
            raise UqError(
                f"{source.name}: the policy has a threshold per predicted class, but this has no "
                "predictions. Name their column with --prediction."
            )
        if not slices or slices.by_class:
            return None
        try:
            column = source.metadata(slices.column)
        except UqError as error:
            raise UqError(f"{error} The policy has thresholds per '{slices.column}'.") from error
        return source.reading.scratch.mapped(slices.numbers_of, column)

    def _slice_numbers(self, block: Block, prediction: HostArray) -> HostArray | None:
        if not (slices := self.policy.slices):
            return None
        if self._sample_slices is not None:
            return self._sample_slices[block.samples].repeat(self.header.rows_per_sample)
        numbers = np.maximum(prediction, -1)
        if not self.header.is_answers:
            return np.asarray(numbers)
        # Each file of answers numbers the classes that occur in it, so these go by name.
        names = self.source.class_names
        return slices.numbers_of(numbers if names is None else names[numbers])

    def _columns(self, block: Block, scored: ChunkScores, decision: Decision) -> Chunk:
        policy, scores = self.policy, scored.scores
        found = {"score": decision.score}
        if policy.ood and policy.ood.measure != policy.main_score:
            found["ood_score"] = scores[policy.ood.measure]
        if policy.temperature_fit:
            found["confidence"] = scores["confidence"]
        found["decision"] = np.where(
            decision.accept, "accept", np.where(decision.prediction == PADDING, "", "abstain")
        )
        may_fail = self.source.failed is not None
        if len(policy.checks) > 1 or (policy.slices and policy.abstains) or may_fail:
            found["reason"] = decision.reason
        if decision.set is not None:
            found |= {"set_size": decision.set.sum(axis=1), "set": decision.set}
        shape = (-1, *self.header.inner_shape)
        found = {name: values.reshape(*shape, *values.shape[1:]) for name, values in found.items()}
        columns = leading_columns(self.source, block, scored.prediction) | found
        return columns if self._names is None else with_names(columns, self._names)


def without_invalid_features(policy: Policy, source: Source, group: int) -> Source:
    """With the rows whose features are not finite marked as failed, unless most rows are such."""
    uses_features = any(measure.uses_features for measure in policy.supplied.values())
    if not uses_features or (features := source.features) is None:
        return source
    samples, step = source.header.samples, 1 + PIECE // (features.members * features.width)
    blocks = (features.read(group, n, min(n + step, samples)) for n in range(0, samples, step))
    marks = source.reading.scratch.column(np.asarray(~np.isfinite(b).all((1, 2))) for b in blocks)
    if not 0 < (found := int(np.count_nonzero(marks))) <= samples / 2:
        return source
    source.reading.blemishes["rows with invalid features"] += found
    finite = dataclasses.replace(
        features, read=lambda *span: np.nan_to_num(features.read(*span), posinf=0, neginf=0)
    )
    columns = {
        **source.columns,
        "failed": marks if source.failed is None else marks | source.failed,
    }
    return dataclasses.replace(source, columns=columns, find_features=lambda: finite)


@contextmanager
def open_decisions(
    given: PolicyLike,
    source: Outputs,
    options: Options,
    *,
    group: int | None,
    measure: Any,
    names: bool,
    out: PathLike | None,
) -> Iterator[DecisionRows]:
    if given == STDIN and STDIN in names_in(source):
        raise UqError(STDIN_TWICE)
    policy, policy_files = read_policy(given, measure)
    options = as_fitted(policy, options)
    for warning in policy.warnings:
        options.monitor.note(f"the policy was fitted despite a warning: {warning}")
    for check in policy.allowed:
        options.monitor.note(f"the policy was fitted with --allow {check}")
    with ExitStack() as resources:
        inputs = Inputs([source], options, resources)
        if out is not None:
            check_score_file(Path(out), [*policy_files, *inputs.paths])
            check_earlier_rows(Path(out), options)
        opened = open_for(policy, inputs, source, options)
        group = group_for(policy, opened, group)
        opened = without_invalid_features(policy, opened, group)
        yield DecisionRows(policy, opened, group, options, signed=out is not None, names=names)
