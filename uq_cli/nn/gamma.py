"""The derivative that torch lacks for `gammaincc`, which a Dirichlet's zero-one risks need."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_STEP = 1e-4  # Of the scale on which the function changes. The slope then has about eight digits.


class DifferentiableGamma(TorchFunctionMode):
    """Inside it, `gammaincc(a, x)` has a gradient for `a` too, by a central difference."""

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
