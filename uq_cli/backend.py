"""Array namespaces, devices and special functions: all that differs between NumPy and torch."""

import functools
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

# A NumPy array or a torch tensor, and its array-API namespace. They share no static type.
Array: TypeAlias = Any
Namespace: TypeAlias = Any
HostArray: TypeAlias = NDArray[Any]


@dataclass(frozen=True)
class Backend:
    """Where formulas run: on NumPy, or on torch if a torch device is named."""

    torch_device: str | None = None
    resident: bool = False  # The values are a tensor on that device, and the scores stay there.

    @property
    def is_cuda(self) -> bool:
        return (self.torch_device or "").startswith("cuda")

    @property
    def xp(self) -> Namespace:
        if self.torch_device is None:
            return np  # NumPy 2 follows the array API itself.
        import array_api_compat.torch

        return array_api_compat.torch

    def put(self, values: Array | None) -> Array:
        """`values` on this back end's device, in their own type. None stays None."""
        if self.torch_device is None or values is None or is_tensor(values):
            return values
        import torch

        dtype = getattr(torch, values.dtype.name)
        staged = torch.empty(values.shape, dtype=dtype, pin_memory=self.is_cuda)
        staged.numpy()[...] = values
        return staged.to(self.torch_device, non_blocking=self.is_cuda)

    def fetch(self, values: Array) -> Array:
        return values if self.resident else to_host(values)


def is_tensor(value: object) -> bool:
    if isinstance(value, np.ndarray):  # Much quicker to ask.
        return False
    torch = sys.modules.get("torch")  # Whoever holds a tensor has imported torch already.
    return torch is not None and isinstance(value, torch.Tensor)


def namespace(values: Array) -> Namespace:
    return Backend(str(values.device)).xp if is_tensor(values) else np


def to_host(values: Array) -> HostArray:
    if not is_tensor(values):
        return np.asarray(values)
    # NumPy has no bfloat16 or float8, and float32 holds them exactly.
    narrow = values.is_floating_point() and values.element_size() < 4
    return np.asarray((values.cpu().float() if narrow else values.cpu()).numpy())


def widened(values: Array) -> Array:
    """Convert float16 to float32, which NumPy computes with much faster."""
    return values.astype(np.float32) if values.dtype == np.float16 else values


_TRACING = ContextVar("tracing", default=False)


@contextmanager
def tracing() -> Iterator[None]:
    """While torch records the formulas as a graph, which will later run on other data."""
    token = _TRACING.set(True)
    try:
        yield
    finally:
        _TRACING.reset(token)


def possibly(condition: Array) -> bool:
    """`condition`, but always true while tracing. Guards a branch that is safe for any data."""
    return _TRACING.get() or bool(condition)


def special(xp: Namespace) -> Any:
    """The module that has `digamma`, `gammaln` and `gammaincc` for arrays of `xp`."""
    if xp is np:
        import scipy.special  # A fifth of a second, which ensembles need not pay.

        return scipy.special
    import torch

    return torch.special


def safe_log(xp: Namespace, x: Array) -> Array:
    """log(x), which at 0 is -inf with a gradient of 0, not NaN."""
    if xp is np:
        return np.log(x)
    return xp.where(x == 0, -math.inf, xp.log(xp.where(x == 0, 1.0, x)))


def logsumexp(xp: Namespace, x: Array, axis: int) -> Array:
    peak = xp.max(x, axis=axis, keepdims=True)
    shift = xp.where(xp.isfinite(peak), peak, 0.0)
    return xp.log(xp.sum(xp.exp(x - shift), axis=axis)) + xp.squeeze(shift, axis=axis)


def kth_largest(values: Array, k: int) -> Array:
    """Of each row, counting from 1."""
    if is_tensor(values):
        return values.topk(k, dim=1).values[:, -1]
    return np.partition(values, -k, axis=1)[:, -k].copy()


# From here up, six terms of either asymptotic series are exact in float64.
_SERIES_FROM = 16.0
BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730}


def digamma_minus_log(xp: Namespace, x: Array) -> Array:
    """psi(x) - log x, which is near -1/(2x) for large x, where the subtraction would cancel."""
    series = _in_inverse_squares(x, [b / n for n, b in BERNOULLI.items()])
    direct = special(xp).digamma(x) - xp.log(x)
    return xp.where(x < _SERIES_FROM, direct, -(0.5 + series / x) / x)


def stirling_error(xp: Namespace, x: Array) -> Array:
    """lgamma(x) less Stirling's (x - 1/2) log x - x + log(2 pi) / 2. Near 1/(12x) for large x."""
    series = _in_inverse_squares(x, [b / (n * (n - 1)) for n, b in BERNOULLI.items()])
    direct = special(xp).gammaln(x) - (x - 0.5) * xp.log(x) + x - math.log(2 * math.pi) / 2
    return xp.where(x < _SERIES_FROM, direct, series / x)


def _in_inverse_squares(x: Array, coefficients: list[float]) -> Array:
    step = 1 / (x * x)
    total: Array = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * step + coefficient
    return total


T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class lazy(Generic[T]):
    """`functools.cached_property` without its lock, which on Python 3.11 spans all instances."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute = compute

    def __get__(self, owner: object, _: type | None = None) -> T:
        value = vars(owner)[self.compute.__name__] = self.compute(owner)
        return value


def shared(compute: F) -> F:
    """Keep the results of `compute(owner, *arguments)` for as long as `owner` lives.

    Keywords must come in the order of the parameters.
    """

    @functools.wraps(compute)
    def remembered(owner: object, *arguments: object, **keywords: object) -> object:
        results = vars(owner).setdefault("_shared", {})
        if (key := (compute, *arguments, *keywords.values())) not in results:
            results[key] = compute(owner, *arguments, **keywords)
        return results[key]

    return cast(F, remembered)
