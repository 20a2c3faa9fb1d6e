"""Follows a policy on new outputs."""

from pathlib import Path
from typing import Any

from uq_cli.api.score import gather
from uq_cli.backend import HostArray
from uq_cli.options import DECIDING, Options, PathLike, takes
from uq_cli.pipeline.inputs import Outputs
from uq_cli.pipeline.policies.decisions import open_decisions, set_form
from uq_cli.pipeline.policies.following import PolicyLike
from uq_cli.policy.tally import Reached
from uq_cli.store.write.scores import write_scores


class Decisions(dict[str, HostArray]):
    """{column: array}, with the risk and the share of rows accepted in `reached`."""

    reached: Reached
    disproved: list[str]  # The promises that the labels disprove, in words.

    @property
    def passed(self) -> bool:
        """False where `uq apply` exits with 1."""
        return not self.disproved


@takes(DECIDING)
def apply(
    policy: PolicyLike,
    source: Outputs,
    *,
    group: int | None = None,
    out: PathLike | None = None,
    measure: Any = None,
    names: bool = False,
    raw_text: bool = False,
    options: Options,
) -> Decisions:
    """Accept or abstain on each sample, as `uq apply` does: {column: NumPy array}.

    `policy` is what `calibrate` gave, its file, or that file's JSON as a dict. The column `set` is
    booleans, (samples, classes). `out` also writes the rows to a file. `source`, `names` and
    `raw_text` are as for `score`. `group` chooses one of several groups; the default is the
    policy's. `measure` names the policy's plug-in again, if it has one. If the labels disprove a
    promise, this raises nothing: see the result's `passed`.

        >>> decisions = uq_cli.apply("policy.json", "test.h5")
        >>> decisions["decision"] == "accept", decisions.reached.risk
    """
    with open_decisions(
        policy, source, options, group=group, measure=measure, names=names, out=out
    ) as table:
        decisions = Decisions(gather(table.chunks("mask"), table.header.samples))
        if out is not None:
            rows = table.with_sets_as(set_form(Path(out)), decisions)
            write_scores(Path(out), [rows], table, raw_text=raw_text)
    decisions.reached, decisions.disproved = table.tally.reached, table.tally.disproved()
    return decisions
