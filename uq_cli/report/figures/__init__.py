"""The figures. This module says what they need, and is the only one that loads no matplotlib."""

from uq_cli.spec import Header

FORMATS = ("png", "svg", "pdf")
ALEATORIC, EPISTEMIC = "log_bayes_1", "log_excess_12"


def has_epistemic(header: Header) -> bool:
    """A single network has no epistemic uncertainty."""
    return header.is_dirichlet or header.members > 1


def has_simplex(header: Header) -> bool:
    return header.is_dirichlet and header.classes >= 3


def needed_measures(header: Header) -> list[str]:
    """The measures that figures use, even if the report does not list them."""
    names = [ALEATORIC, EPISTEMIC] if has_epistemic(header) else []
    return [*names, header.traits.ood_score] if has_simplex(header) else names
