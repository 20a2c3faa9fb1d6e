"""The Bayes, Excess and Total risks of any rule under any belief.

Index `i` stands in for the truth and `j` for the forecast: 1 averages over the belief, 2 is its
mean and 3 its central prediction. Four Excess risks are computed and the rest are their sums, so
the cost is linear in the members, and risks that an identity makes equal are the same array.
For a symmetric rule, whose centre is the mean, callers give 2 in place of 3.
"""

import math

from uq_cli.backend import Array, possibly, shared
from uq_cli.measures.beliefs import Rule, Terms


def bayes(terms: Terms, rule: Rule, i: int) -> Array:
    return terms.bayes_risk(rule, i)


@shared
def excess(terms: Terms, rule: Rule, i: int, j: int) -> Array:
    match i, j:
        case 1, 1 if (closed := terms.excess_between_draws(rule)) is not None:
            return closed
        case 1, 1 | 3:
            return excess(terms, rule, 1, 2) + excess(terms, rule, 2, j)
        case 2, 1 if rule.symmetric:
            return excess(terms, rule, 1, 2)
        case 2, 1 if rule.centre:
            risk = excess(terms, rule, 2, 3) + excess(terms, rule, 3, 1)
            # There is no centre only when every forecast's risk is infinite.
            return terms.xp.where(terms.xp.isnan(risk), math.inf, risk)
    return terms.excess_risk(rule, i, j)


@shared
def total(terms: Terms, rule: Rule, i: int, j: int) -> Array:
    xp = terms.xp
    if i == 1:  # Total risk is linear in the truth, so averaging over the belief gives the mean's.
        return total(terms, rule, 2, j)
    if i == j:
        return bayes(terms, rule, i)
    risk = bayes(terms, rule, i) + excess(terms, rule, i, j)
    if rule.total is None or not possibly(xp.any(xp.isnan(risk))):
        return risk
    direct = terms.total_risk(rule, i, j)
    return risk if direct is None else xp.where(xp.isnan(risk), direct, risk)
