"""The rows that the CPU kernel writes, in parts. NaN in a part's first row means: redo the part."""

from uq_cli.measures.registry import Measure

_GRID = ("bayes_1", "bayes_2", "bayes_3", "excess_12", "excess_23", "excess_31", "excess_32")

PARTS = {
    "mean": ("prediction", "zero_one_bayes_2"),
    "outcome": ("confidence", "nll", "brier"),
    "log": (*(f"log_{term}" for term in _GRID), "energy_of_mean", "mean_energy"),
    "brier": ("brier_bayes_1", "brier_bayes_2", "brier_excess_12"),
    "spherical": tuple(f"spherical_{term}" for term in _GRID),
    "zero_one": ("zero_one_bayes_1", "zero_one_excess_12", "zero_one_excess_21"),
}
TERMS = [term for terms in PARTS.values() for term in terms]
FIRST_ROW = {part: TERMS.index(terms[0]) for part, terms in PARTS.items()}
MEAN, OUTCOME, LOG, BRIER, SPHERICAL, ZERO_ONE = FIRST_ROW.values()


def part_for(measure: Measure) -> str | None:
    """The part that a measure is made from, or None if the kernel does not give it."""
    if not measure.is_plain:
        return None
    if measure.rule is None:
        return "log" if measure.name in PARTS["log"] else None
    if measure.rule.name == "zero_one" and measure.of_mean:
        return "mean"
    return measure.rule.name if measure.rule.name in PARTS else None
