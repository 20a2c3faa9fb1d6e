"""Probability vectors, held in a form in which confident ones keep their digits."""

import math
import sys

from uq_cli.backend import Array, Namespace, lazy, possibly

# Leaves room for rounding when such numbers are averaged.
_WIDEST_GAP = sys.float_info.max * (1 - 1e-9)


class Point:
    """Points of the simplex, `softmax(logits / temperature)`, as (samples, members or 1, classes).

    A point is kept as weights, of which the top class's is exactly 1, and the sum of the rest. So
    `1 - p` never needs a subtraction, and classes on which two points agree add no rounding noise
    to their difference. Values that are one per point keep a last axis of length 1.
    """

    def __init__(self, xp: Namespace, logits: Array, temperature: float = 1.0) -> None:
        self.xp, self.logits, self.temperature = xp, logits, temperature
        self.top = xp.argmax(logits, axis=-1, keepdims=True)
        self.peak = xp.take_along_axis(logits, self.top, axis=-1)
        self.gaps = self._scaled(logits - self.peak)
        self.has_zeros = possibly(~(xp.min(self.gaps) > -_WIDEST_GAP))
        if self.has_zeros:
            # A gap between finite logits can overflow, and must not pass for a masked class.
            halved = self._scaled(logits / 2 - self.peak / 2)
            widest = xp.clip(2 * halved, -_WIDEST_GAP, None)
            overflowed = (self.gaps < -_WIDEST_GAP) & (logits > -math.inf)
            self.gaps = xp.where(overflowed, widest, self.gaps)

    def _scaled(self, gaps: Array) -> Array:
        """Gaps are divided, and not logits, which keeps their digits."""
        return gaps if self.temperature == 1 else gaps / self.temperature

    def sum(self, values: Array) -> Array:
        """The sum over classes."""
        return self.xp.sum(values, axis=-1, keepdims=True)

    def marks(self, classes: Array) -> Array:
        """A mask that is true at one class of each point."""
        return self.xp.arange(self.gaps.shape[-1], device=self.gaps.device) == classes

    @lazy
    def is_top(self) -> Array:
        return self.marks(self.top)

    @lazy
    def weights(self) -> Array:
        return self.xp.exp(self.gaps)

    @lazy
    def rest(self) -> Array:
        return self.sum(self.xp.where(self.is_top, 0.0, self.weights))

    @lazy
    def total(self) -> Array:
        return 1 + self.rest

    @lazy
    def log_total(self) -> Array:
        return self.xp.log1p(self.rest)

    @lazy
    def probs(self) -> Array:
        return self.weights / self.total

    @lazy
    def log_probs(self) -> Array:
        return self.gaps - self.log_total

    @lazy
    def complements(self) -> Array:
        """1 - p."""
        return self.xp.where(self.is_top, self.rest, self.total - self.weights) / self.total

    @lazy
    def impurity(self) -> Array:
        """1 - norm(p)^2."""
        return self.sum(self.probs * self.complements)

    @lazy
    def length(self) -> Array:
        """The Euclidean norm of the weights."""
        return self.xp.sqrt(self.sum(self.weights * self.weights))

    def minus(self, other: "Point") -> Array:
        """p - q."""
        change = self.weights - other.weights
        return (change - other.probs * self.sum(change)) / self.total

    def log_ratio(self, other: "Point") -> Array:
        """log(p / q), and 0 for a class that both rule out."""
        xp = self.xp
        growth = xp.log1p(self.sum(self.weights - other.weights) / other.total)
        ratio = (self.gaps - other.gaps) - growth
        if self.has_zeros and other.has_zeros:
            return xp.where((self.gaps == -math.inf) & (other.gaps == -math.inf), 0.0, ratio)
        return ratio

    def weigh(self, values: Array) -> Array:
        """p * values, with 0 log 0 = 0. A probability that only underflowed still meets +inf."""
        xp = self.xp
        product = self.probs * values
        if possibly(xp.any(xp.isnan(product))):
            # Multiplied again without the infinities, which would make the gradient NaN.
            product = self.probs * xp.where(self.probs == 0, 0.0, values)
            return xp.where(self.probs == 0, xp.where(values == math.inf, values, 0.0), product)
        return product
