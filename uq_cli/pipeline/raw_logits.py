"""Keeps the scores that need raw logits away from log-probabilities that were saved as logits."""

from collections.abc import Sequence

from uq_cli.measures.registry import Measure
from uq_cli.spec import Monitor, refuse
from uq_cli.store.checks.sample import holds_log_probs
from uq_cli.store.source.source import Source
from uq_cli.text import listed


def check_raw_logits(source: Source, name: str, measure: Measure) -> None:
    if measure.needs_raw_logits and holds_log_probs(source):
        refuse(
            "other-kind",
            f"{source.name}: '{name}' needs raw logits, but these are log-probabilities: each "
            "row's exponentials sum to 1. Save the logits before log_softmax, or use a score "
            "such as entropy, which is the same for both.",
        )


def usable_on(
    sources: Sequence[Source], columns: dict[str, Measure], named: list[str], monitor: Monitor
) -> dict[str, Measure]:
    """The columns that suit every source. One that does not is refused, if it was `named`."""
    needing = [name for name, measure in columns.items() if measure.needs_raw_logits]
    source = next(filter(holds_log_probs, sources), None) if needing else None
    if source is None:
        return columns
    for name in (name for name in needing if name in named):
        check_raw_logits(source, name, columns[name])
    if left_out := [name for name in needing if name not in named]:
        which = listed(left_out, quote="")
        monitor.note(f"left out {which}: {source.name} holds log-probabilities, not raw logits.")
    return {name: measure for name, measure in columns.items() if name not in left_out}
