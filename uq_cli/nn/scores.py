"""Any measure as a function of a tensor, with its gradient."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from uq_cli.backend import Backend
from uq_cli.costs import GivenCosts, read_costs
from uq_cli.measures.compute import Job
from uq_cli.measures.selection import SCORE_DEFAULTS, Selection
from uq_cli.nn.mps import needs_float64
from uq_cli.options import Options, choose
from uq_cli.spec import KINDS, Costs, Header, UqError
from uq_cli.values import check_prior

_NAME = "uq_cli.nn.measure"
_KINDS = [name for name, kind in KINDS.items() if len(kind.arrays) == 1]
_STEP = 1e-4  # Of the scale on which the function changes. The slope then has about eight digits.


@needs_float64
def measure(
    logits: Tensor,
    name: str,
    *,
    kind: str = "logits",
    prior: float | Sequence[float] = 1,
    temperature: float = 1,
    costs: Any = None,
) -> Tensor:
    """One score per sample, from the formulas of `uq_cli.score`, with the gradient kept.

    `logits` is (samples, classes) or (members, samples, classes). With `kind` it can hold probs,
    log_probs, evidence or alpha. The work is done in float64, and the result has the input's type.
    `costs` is for the risks of the rule `cost`. A table must be in the order of the classes.

    >>> loss = cross_entropy(logits, labels) - 0.1 * measure(logits, "entropy").mean()
    """
    kind = choose("kind", kind, _KINDS)
    is_dirichlet = KINDS[kind].is_dirichlet
    if not isinstance(logits, Tensor) or not logits.is_floating_point():
        raise UqError(f"{_NAME} takes a tensor of floats. For other arrays, use uq_cli.score.")
    if logits.ndim not in ((2,) if is_dirichlet else (2, 3)) or 0 in logits.shape:
        members = "" if is_dirichlet else " or (members, samples, classes)"
        raise UqError(
            f"{_NAME}: the shape is {tuple(logits.shape)}. Give (samples, classes){members}."
        )
    temperature = Options.of({"temperature": temperature}).measure.temperature

    values = logits[:, None] if logits.ndim == 2 else logits.transpose(0, 1)
    samples, size, classes = values.shape
    priors = check_prior(_NAME, prior, classes) if is_dirichlet else ()
    if (given := read_costs(costs)) and len(given.table) != classes:
        raise UqError(f"{_NAME}: costs= is for {len(given.table)} classes. Give it for {classes}.")
    if given and not _is_in_order(given):
        raise UqError(f"{_NAME}: costs= must have its rows and its columns in the classes' order.")
    table = Costs(given.table) if given else None
    header = Header(kind, samples, classes, size, prior=priors, costs=table)
    columns = Selection(None, None, name, SCORE_DEFAULTS).columns(_NAME, header, ())
    if len(columns) != 1:
        raise UqError(f"{_NAME}: '{name}' is {len(columns)} measures. Ask for one per call.")
    (chosen,) = columns.values()
    if not chosen.is_plain:
        raise UqError(
            f"{_NAME}: '{name}' is not uq's own formula of the outputs. Use uq_cli.score."
        )
    job = Job(header, {name: chosen}, temperature)
    with _DifferentiableGamma():
        (scores,) = job.formulas(Backend(str(values.device)), values, None).scores.values()
    return torch.as_tensor(scores).to(logits.dtype)


class _DifferentiableGamma(TorchFunctionMode):
    """Inside it, `gammaincc(a, x)` has a gradient for `a` too, by a central difference.

    torch lacks it, and a Dirichlet's zero-one risks need it.
    """

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        if function is torch.special.gammaincc and arguments[0].requires_grad:
            return _with_slope(*arguments)
        return function(*arguments, **keywords or {})


def _with_slope(a: Tensor, x: Tensor) -> Tensor:
    gammaincc, fixed = torch.special.gammaincc, a.detach()
    with torch.no_grad():
        step = _STEP * torch.minimum(fixed, fixed.sqrt())
        slope = (gammaincc(fixed + step, x) - gammaincc(fixed - step, x)) / (2 * step)
    value: Tensor = gammaincc(fixed, x) + slope * (a - fixed)
    return value


def _is_in_order(costs: GivenCosts) -> bool:
    """As far as a data frame's names show it, since a tensor's classes have none."""
    numbers = [str(k) for k in range(len(costs.table))]
    is_shuffled = set(names := list(costs.rows or numbers)) == set(numbers) and names != numbers
    return costs.rows == costs.columns and not is_shuffled
