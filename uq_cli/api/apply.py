"""A policy's decisions, a row a sample."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from uq_cli.api.score import gather
from uq_cli.backend import HostArray
from uq_cli.measures.compute import ChunkScores
from uq_cli.measures.selection import default_score
from uq_cli.options import (
    DECIDING,
    MeasureOptions,
    Options,
    PathLike,
    takes,
)
from uq_cli.pipeline.inputs import Inputs, Outputs, names_in
from uq_cli.pipeline.policies import (
    check_suits,
    choose_group,
    class_scores,
    find_score,
)
from uq_cli.pipeline.scoring import ScoringPass, plan_for
from uq_cli.policy.document import parse_policy, read_policy
from uq_cli.policy.record import Policy
from uq_cli.policy.tally import Reached, Tally
from uq_cli.spec import Signature, UqError, warn
from uq_cli.store.locate import STDIN
from uq_cli.store.source import Block, Source
from uq_cli.store.write.rows import Chunk
from uq_cli.store.write.scores import check_score_file, write_scores

PolicyLike: TypeAlias = Policy | PathLike | Mapping[str, Any]

# A set is a row of booleans in arrays, a list where a format has lists, and "3 5" in CSV.
SetForm: TypeAlias = Literal["mask", "list", "text"]
SET_FORMS: dict[str, SetForm] = {"csv": "text", "jsonl": "list", "parquet": "list", "table": "list"}


class Decisions(dict[str, HostArray]):
    """{column: array}, with the risk and coverage that were reached as `reached`."""

    reached: Reached


@takes(DECIDING)
def apply(
    policy: PolicyLike,
    source: Outputs,
    *,
    group: int | None = None,
    out: PathLike | None = None,
    options: Options,
) -> Decisions:
    """Accept or abstain on each sample, as `uq apply` does: {column: NumPy array}.

    `policy` is what `calibrate` gave, its file, or that file's JSON as a dict. The column `set` is
    booleans, (samples, classes). `out` also writes the rows to a file. `source`, and the keywords
    for reading it and for the device, are those of `score`.

        >>> decisions = uq_cli.apply("policy.json", "test.h5")
        >>> decisions["decision"] == "accept", decisions.reached.risk
    """
    with open_decisions(policy, source, group, out, options) as table:
        decisions = Decisions(gather(table.chunks("mask"), table.header.samples))
        if out is not None:
            write_scores(Path(out), [with_sets_as(set_form(Path(out)), decisions)], table)
    decisions.reached = table.tally.reached
    return decisions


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
    """The output of `apply`, still to be computed."""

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
        """Once only. The tally is whole, and warnings come, at the end."""
        for block, scored in self._scoring.run(self._plan, signed=self._signed):
            # Parquet cannot tell the type of a column of lists from a block that is all padding.
            if block.group == self._group and (form == "mask" or scored.prediction.max() >= 0):
                yield with_sets_as(form, self._decide(block, scored))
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

    def _decide(self, block: Block, scored: ChunkScores) -> Chunk:
        policy, source, rows = self.policy, self.source, len(scored.prediction)
        real = scored.prediction >= 0
        labels = None if source.labels is None else source.labels[block.rows]
        failed = policy.failed(scored.scores, rows)
        sets = self._sets(block, scored.prediction, failed == 0, real)
        self.tally.add(real, failed == 0, scored.prediction, labels, sets)

        shape = (-1, *self.header.inner_shape)
        columns = {"index": np.arange(block.samples.start, block.samples.stop)}
        columns["prediction"] = scored.prediction.reshape(shape)
        if labels is not None:
            columns["label"] = labels.reshape(shape)
        if source.ids is not None:
            columns["id"] = source.ids[block.samples]
        found = {name: scored.scores[measure] for name, measure in self._shown.items()}
        if policy.temperature_fit:
            found["confidence"] = 1 - scored.scores["msp"]
        found["decision"] = np.where(real, np.where(failed, "abstain", "accept"), "")
        if len(policy.checks) > 1:
            found["reason"] = np.array(["", *policy.checks])[failed * real]
        columns |= {name: values.reshape(shape) for name, values in found.items()}
        if sets is not None:
            columns["set_size"] = sets.sum(axis=1).reshape(shape)
            columns["set"] = sets.reshape(*shape, self.header.classes)
        return columns

    def _sets(
        self, block: Block, prediction: HostArray, accepted: HostArray, real: HostArray
    ) -> HostArray | None:
        if (sets := self.policy.sets) is None:
            return None
        thresholds = np.full(len(accepted), sets.threshold)
        if sets.threshold_abstained is not None:
            thresholds[~accepted] = sets.threshold_abstained
        members = np.empty((len(accepted), self.header.classes), bool)
        for rows, scores in class_scores(self._scoring.job, sets.method, block.values):
            members[rows] = scores <= thresholds[rows, None]
        members[np.arange(len(members)), prediction] = True
        members[~real] = False
        return members


@contextmanager
def open_decisions(
    policy: PolicyLike, source: Outputs, group: int | None, out: PathLike | None, options: Options
) -> Iterator[DecisionRows]:
    if policy == STDIN and STDIN in names_in(source):
        raise UqError("stdin: '-' is given twice, but can be read only once. Name a file.")
    if isinstance(policy, Mapping):
        policy = parse_policy(policy, "policy")
    elif not isinstance(policy, Policy):
        policy = read_policy(policy)
    with ExitStack() as resources:
        inputs = Inputs([source], options, resources)
        if out is not None:
            check_score_file(Path(out), inputs.paths)
        opened = inputs.open(source)
        check_suits(policy, opened)
        group = _group_for(policy, opened, group)
        yield DecisionRows(policy, opened, group, options, signed=out is not None)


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
