"""The rows that `apply` writes: a policy's decisions on one set of outputs, in chunks."""

import dataclasses
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from uq_cli.measures.compute import ChunkScores
from uq_cli.measures.selection import default_score
from uq_cli.options import MeasureOptions, Options, PathLike
from uq_cli.pipeline.inputs import Inputs, Outputs, names_in
from uq_cli.pipeline.policies import choose_group, find_score, model_of
from uq_cli.pipeline.score_rows import leading_columns
from uq_cli.pipeline.scoring import ScoringPass, plan_for
from uq_cli.policy.decide import decide
from uq_cli.policy.record import HOW_TO_MAKE, MOST_BYTES, Policy, from_dict, from_json
from uq_cli.policy.tally import Tally
from uq_cli.spec import OWN, Signature, UqError, short_prior, warn
from uq_cli.store.locate import STDIN
from uq_cli.store.source import Block, Source
from uq_cli.store.write.rows import Chunk
from uq_cli.store.write.scores import check_score_file
from uq_cli.text import count

PolicyLike: TypeAlias = Policy | PathLike | Mapping[str, Any]

# A set is a row of booleans in arrays, a list where a format has lists, and "3 5" in CSV.
SetForm: TypeAlias = Literal["mask", "list", "text"]
SET_FORMS: dict[str, SetForm] = {"csv": "text", "jsonl": "list", "parquet": "list", "table": "list"}


def set_form(path: Path) -> SetForm:
    return SET_FORMS.get(path.suffix.lower().removeprefix("."), "mask")


def with_sets_as(form: SetForm, columns: Chunk) -> Chunk:
    if form == "mask" or "set" not in columns:
        return columns
    masks = columns["set"]
    classes = iter(masks.nonzero()[-1].tolist())
    sets = ([next(classes) for _ in range(size)] for size in columns["set_size"].ravel().tolist())
    if form == "text":
        flat = np.array([" ".join(map(str, members)) for members in sets])
    else:
        flat = np.fromiter(sets, object)
    return columns | {"set": flat.reshape(masks.shape[:-1])}


class DecisionRows:
    """The output of `apply`, computed as `chunks` is read."""

    def __init__(
        self, policy: Policy, source: Source, group: int, options: Options, *, signed: bool
    ) -> None:
        self.policy, self.source, self._group = policy, source, group
        self.header = dataclasses.replace(source.header, groups=1, grouped=False)
        self.tally = Tally(source.name, policy, self.header.rows_per_sample)
        main = policy.risk or policy.ood
        self._shown = {"score": main.measure if main else default_score(self.header, ood=False)}
        if policy.ood and policy.ood.measure != self._shown["score"]:
            self._shown["ood_score"] = policy.ood.measure
        names = [*self._shown.values(), *(["msp"] if policy.temperature_fit else [])]
        columns = dict(find_score(source, name) for name in names)
        scaled = dataclasses.replace(
            options, measure=MeasureOptions(temperature=policy.temperature)
        )
        self._scoring = ScoringPass(source, columns, scaled)
        self._plan = plan_for([self._scoring], options)
        self._may_be_calibration = self.header.samples == policy.calibration.samples
        self._signed = signed or self._may_be_calibration

    @property
    def signature(self) -> Signature:
        return self._scoring.signature

    def chunks(self, form: SetForm) -> Iterator[Chunk]:
        """Call this once. The tally is complete, and warnings are given, after the last chunk."""
        for block, scored in self._scoring.run(self._plan, signed=self._signed, group=self._group):
            # Parquet cannot tell the type of a column of lists from a block that is all padding.
            if form == "mask" or scored.prediction.max() >= 0:
                yield with_sets_as(form, self._columns(block, scored))
        if not self.tally.reached.rows:
            raise UqError(
                f"{self.source.name}: every row is padding, so there is nothing to decide. "
                "Check its mask and its labels."
            )
        self.tally.warn_of_shift()
        calibrated_on = self.policy.calibration.signature.split("|")
        if self._may_be_calibration and f"data:{self.signature.data}" in calibrated_on:
            self._scoring.monitor.note(
                f"{self.source.name}: the policy was fitted on these rows, so they do not test it."
            )

    def _columns(self, block: Block, scored: ChunkScores) -> Chunk:
        policy, labels, scores = self.policy, self.source.labels, scored.scores
        decision = decide(policy, self._scoring.job, block.values, scored.prediction, scores)
        self.tally.add(decision, None if labels is None else labels[block.rows])

        found = {name: scores[measure] for name, measure in self._shown.items()}
        if policy.temperature_fit:
            found["confidence"] = 1 - scores["msp"]
        found["decision"] = np.where(
            decision.failed, "abstain", np.where(decision.accept, "accept", "")
        )
        if len(policy.checks) > 1:
            found["reason"] = np.array(["", *policy.checks])[decision.failed]
        if decision.set is not None:
            found |= {"set_size": decision.set.sum(axis=1), "set": decision.set}
        shape = (-1, *self.header.inner_shape)
        found = {name: values.reshape(*shape, *values.shape[1:]) for name, values in found.items()}
        return leading_columns(self.source, block, scored.prediction) | found


@contextmanager
def open_decisions(
    policy: PolicyLike, source: Outputs, group: int | None, out: PathLike | None, options: Options
) -> Iterator[DecisionRows]:
    if policy == STDIN and STDIN in names_in(source):
        raise UqError("stdin: '-' is given twice, but can be read only once. Name a file.")
    policy_files = []
    if isinstance(policy, Mapping):
        policy = from_dict(policy, "policy")
    elif not isinstance(policy, Policy):
        policy_files, policy = [Path(policy).expanduser()], read_policy(policy)
    with ExitStack() as resources:
        inputs = Inputs([source], options, resources)
        if out is not None:
            check_score_file(Path(out), [*policy_files, *inputs.paths])
        opened = inputs.open(source)
        _check_same_model(policy, opened)
        group = _group_for(policy, opened, group)
        yield DecisionRows(policy, opened, group, options, signed=out is not None)


def read_policy(path: PathLike) -> Policy:
    name = "stdin" if path == STDIN else os.fspath(path)
    try:
        if path == STDIN:
            return from_json(sys.stdin.buffer.read(MOST_BYTES + 1), name)
        with Path(path).expanduser().open("rb") as file:
            return from_json(file.read(MOST_BYTES + 1), name)
    except OSError as error:
        why = f"the policy cannot be read ({error.strerror})"
        raise UqError(f"{name}: {why}. {HOW_TO_MAKE}") from error


def _group_for(policy: Policy, source: Source, asked: int | None) -> int:
    fitted, groups = policy.model.group, source.header.groups
    if asked is None and fitted is not None and groups > max(fitted, 1):
        return fitted
    group = choose_group(source, asked)
    if groups > 1 and fitted not in (None, group):
        warn(
            f"{source.name}: the policy was fitted on group {fitted}. Unless group {group} is the "
            "same model, it promises nothing here."
        )
    return group


def _check_same_model(policy: Policy, source: Source) -> None:
    """Refuse outputs on which the policy's thresholds would mean something else."""
    fitted, found = policy.model, model_of(source, 0)

    def refuse(ours: object, theirs: object, advice: str) -> UqError:
        return UqError(f"{source.name}: it has {ours}, but the policy is for {theirs}. {advice}")

    again = "Give outputs of the model that was calibrated, or calibrate this one."
    if found.kind != fitted.kind:
        raise refuse(found.kind, fitted.kind, again)
    if found.classes != fitted.classes:
        raise refuse(count(found.classes, "class"), f"{fitted.classes:,}", again)
    if found.members != fitted.members:
        raise refuse(count(found.members, "member"), f"{fitted.members:,}", again)
    if len(found.inner_axes) != len(fitted.inner_axes):
        ours, theirs = (f"n{model.inner_axes}" for model in (found, fitted))
        raise refuse(f"the sample axes {ours}", theirs, f"Check --axes. {again}")
    if found.prior != (prior := short_prior(fitted.prior)):
        ours, theirs = (",".join(map(repr, values)) for values in (found.prior, prior))
        raise refuse(
            f"the prior {ours}", theirs, "If it is the same model, give that with --prior."
        )
    if found.class_names and fitted.class_names:
        for n, (ours, theirs) in enumerate(zip(found.class_names, fitted.class_names, strict=True)):
            if ours != theirs:
                raise refuse(f"'{ours}' as class {n}", f"'{theirs}'", again)
    for check in policy.checks.values():
        own = check.measure.removeprefix(OWN)
        if own != check.measure and own not in source.own_scores:
            raise UqError(
                f"{source.name}: the policy decides by '{check.measure}', which this lacks. "
                "Save that score beside the outputs."
            )
