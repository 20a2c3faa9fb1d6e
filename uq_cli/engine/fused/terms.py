"""The rows that the CPU kernels write, in parts. NaN in a part's first row means: redo the part."""

from uq_cli.measures.registry import Measure
from uq_cli.spec import Header

_GRID = ("bayes_1", "bayes_2", "bayes_3", "excess_12", "excess_23", "excess_31", "excess_32")

PARTS = {
    "mean": ("prediction", "zero_one_bayes_2"),
    "outcome": ("confidence", "nll", "brier"),
    "log": (*(f"log_{term}" for term in _GRID), "energy_of_mean", "mean_energy"),
    "brier": ("brier_bayes_1", "brier_bayes_2", "brier_excess_12"),
    "spherical": tuple(f"spherical_{term}" for term in _GRID),
    "zero_one": ("zero_one_bayes_1", "zero_one_excess_12", "zero_one_excess_21"),
    "neg_log": tuple(f"neg_log_{term}" for term in _GRID),
    "strength": ("vacuity", "log_excess_11"),  # Of a Dirichlet.
}
TERMS = [term for terms in PARTS.values() for term in terms]
FIRST_ROW = {part: TERMS.index(terms[0]) for part, terms in PARTS.items()}
MEAN, OUTCOME, LOG, BRIER, SPHERICAL, ZERO_ONE, NEG_LOG, STRENGTH = FIRST_ROW.values()
_PART_OF_OTHERS = {"energy_of_mean": "log", "mean_energy": "log", "vacuity": "strength"}


def part_for(measure: Measure, header: Header) -> str | None:
    """The part that a measure is made from, or None if no kernel gives it."""
    if not measure.is_plain:
        return None
    if measure.rule is None:
        return _PART_OF_OTHERS.get(measure.name)
    rule = measure.rule.name
    if rule == "zero_one" and measure.of_mean:
        return "mean"
    if rule == "spherical" and measure.of_mean and header.is_dirichlet:
        return "brier"  # Which writes this too, and needs no integral.
    return rule if rule in PARTS else None
