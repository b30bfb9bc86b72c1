"""Elementary functions that stay accurate, and keep finite gradients, at their limits.

The argument `xp` is the array namespace: `numpy` or `pytensor.tensor`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Tensor = Any
"""A NumPy array or a PyTensor variable, according to the namespace `xp`."""

HUGE = 1e300
"""A finite substitute for infinity, where a difference of two infinities would give NaN."""
TINY = 1e-300
"""A lower bound for the argument of a logarithm or for a divisor."""


def logaddexp(a: Tensor, b: Tensor, xp: Any = np) -> Tensor:
    """Return log(exp(a) + exp(b)) for finite arguments."""
    larger, smaller = xp.where(a > b, a, b), xp.where(a > b, b, a)
    return larger + xp.log1p(xp.exp(smaller - larger))


def log_sigmoid(z: Tensor, xp: Any = np) -> Tensor:
    """Return log(1 / (1 + exp(-z)))."""
    return -logaddexp(0.0, -z, xp)


def log1mexp(a: Tensor, xp: Any = np) -> Tensor:
    """Return log(1 - exp(a)) for a <= 0, to absolute precision. The value at 0 is finite."""
    return xp.log(xp.maximum(-xp.expm1(xp.minimum(a, 0.0)), TINY))


def log_exprel(a: Tensor, xp: Any = np) -> Tensor:
    """Return log((exp(a) - 1) / a), the log of the mean of exp(a t) over t in [0, 1]."""
    is_small = xp.abs(a) < 1e-3
    magnitude = xp.where(is_small, 1.0, xp.abs(a))
    return xp.where(
        is_small,
        a / 2 + a * a / 24,
        xp.maximum(a, 0.0) + xp.log(-xp.expm1(-magnitude) / magnitude),
    )


def logsumexp(a: Tensor, xp: Any = np) -> Tensor:
    """Return log(sum(exp(a))) over the last axis, which is kept with length 1."""
    maximum = xp.max(a, axis=-1, keepdims=True)
    return maximum + xp.log(xp.sum(xp.exp(a - maximum), axis=-1, keepdims=True))


def log_mean_exp(a: Array) -> Array:
    """Return log(mean(exp(a))) over the first axis. Infinite values are allowed."""
    maximum = np.clip(a.max(axis=0), -HUGE, HUGE)
    with np.errstate(divide="ignore"):
        return maximum + np.log(np.exp(a - maximum).mean(axis=0))


def log_normal_density(z: Tensor) -> Tensor:
    """Return the standard normal log density, summed over the last axis."""
    return -(z**2 + np.log(2 * np.pi)).sum(axis=-1) / 2
