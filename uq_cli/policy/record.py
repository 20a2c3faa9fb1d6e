"""`Policy`: its fields, with the ways to load, follow and show it."""

import dataclasses
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from uq_cli.measures.custom import measure_from
from uq_cli.measures.registry import ALIASES, MEASURES, Measure, saved_score
from uq_cli.measures.selection import items
from uq_cli.options import PathLike
from uq_cli.policy.decide import Decision
from uq_cli.policy.document import detectors_in, read_json, to_document
from uq_cli.policy.fields import PolicyFields
from uq_cli.policy.serving import Server
from uq_cli.policy.state import read_detectors
from uq_cli.policy.wording import describe
from uq_cli.spec import SAVED, UqError


@dataclass(frozen=True)
class Policy(PolicyFields):
    """What `calibrate` fits and `apply` follows. `str()` gives its promises in words."""

    # The measures that a name does not define: fitted detectors, and the user's own code.
    supplied: Mapping[str, Measure] = dataclasses.field(
        default_factory=dict, compare=False, repr=False
    )

    @staticmethod
    def load(path: PathLike, *, measure: Any = None) -> "Policy":
        """The policy in a file from `uq calibrate`, with the fitted state beside it if it has any.

        A policy on a plug-in measure needs that again as `measure`, by name or as the function.
        """
        name, file = os.fspath(path), Path(path).expanduser()
        policy = complete(read_json(lambda: file.open("rb"), name), name, measure, file)
        policy._server.warm_up()
        return policy

    def decide(
        self,
        outputs: Any = None,
        *,
        slice: Any = None,
        features: Any = None,
        scores: Mapping[str, Any] | None = None,
        confidence: Any = None,
    ) -> Decision:
        """Accept or abstain on one request, or on a batch. Any thread may call this.

        With one member, `outputs` are (K,) for a request and (N, K) for a batch; with M members,
        (M, K) and (M, N, K). A row with invalid values abstains, with the reason `invalid`.

        A policy may also need each sample's `slice`, its `features` for the score, or saved
        `scores` by name. One for answers takes `confidence` or `scores`, and no outputs.

            >>> decision = policy.decide(logits)
            >>> decision.accept, decision.label, decision.confidence, decision.reason, decision.set
        """
        return self._server.decide(outputs, slice, features, scores, confidence)

    def measure_named(self, name: str) -> Measure:
        """The measure that a name in this policy stands for."""
        if name.startswith(SAVED):
            return saved_score(name.removeprefix(SAVED))
        return self.supplied.get(name) or MEASURES[ALIASES.get(name, name)]

    def to_dict(self) -> dict[str, Any]:
        """The JSON document. Its sentences are for people, and are ignored when it is read."""
        return to_document(self)

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False) + "\n"

    def __str__(self) -> str:
        return "\n\n".join(
            "\n".join([title, *(f"- {line}" for line in lines)])
            for title, lines in describe(self).items()
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_server"}

    @cached_property
    def _server(self) -> Server:
        return Server(self, {name: self.measure_named(name) for name in self.score_names})


def complete(fields: PolicyFields, name: str, measure: Any, file: Path | None = None) -> Policy:
    """Add the detectors from beside `file`, and the plug-ins that the user names as `measure`."""
    supplied = _plugins(fields, name, measure)
    if fields.state:
        if file is None:
            raise UqError(
                f"{name}: this policy has fitted state, which lies beside its file. Name that file."
            )
        supplied |= read_detectors(file, fields.state, detectors_in(fields))
    values = {field.name: getattr(fields, field.name) for field in dataclasses.fields(PolicyFields)}
    return Policy(**values, supplied=supplied)


def _plugins(fields: PolicyFields, name: str, measure: Any) -> dict[str, Measure]:
    if items(measure) and not fields.plugins:
        raise UqError(
            f"{name}: the policy fixes its score, and uses no plug-in. Leave out --measure."
        )
    given = [measure_from(item, by_name=fields.by_name) for item in items(measure)]
    found = {plugin.name: plugin for plugin in given}
    for needed in fields.plugins:
        if needed not in found:
            raise UqError(
                f"{name}: it decides by the plug-in {needed}, and uq never imports code that only "
                f"a file names. If you trust that code, give --measure {needed} (in Python, "
                "measure=)."
            )
    return {needed: found[needed] for needed in fields.plugins}
