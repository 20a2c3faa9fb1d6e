"""Apple's MPS has no float64, so what needs it is computed on the CPU."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

import torch
from torch import Tensor

P = ParamSpec("P")


def needs_float64(function: Callable[P, Tensor]) -> Callable[P, Tensor]:
    """For tensors on MPS the result goes back there, in at most float32, with its gradient."""

    @functools.wraps(function)
    def anywhere(*arguments: P.args, **keywords: P.kwargs) -> Tensor:
        on_mps: Any = next(filter(_is_on_mps, (*arguments, *keywords.values())), None)
        if on_mps is None:
            return function(*arguments, **keywords)
        result = function(*map(_moved, arguments), **{k: _moved(v) for k, v in keywords.items()})
        return (result.float() if result.dtype == torch.float64 else result).to(on_mps.device)

    return anywhere


def _is_on_mps(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_mps


def _moved(value: Any) -> Any:
    return value.cpu() if _is_on_mps(value) else value
