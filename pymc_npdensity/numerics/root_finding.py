"""Vectorized Newton iteration, safeguarded by bisection, for increasing functions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pymc_npdensity.numerics.special import Tensor

type Bracket = tuple[Tensor, Tensor, Tensor]
"""A lower bound, an upper bound and the current estimate of a root."""

_MAX_ITERATIONS = 100


def build_newton_step(
    compute_residual: Callable[[Tensor], tuple[Tensor, Tensor]], xp: Any
) -> Callable[..., Bracket]:
    """Return one iteration that maps a `Bracket` to a narrower one.

    `compute_residual` returns the value and the derivative of an increasing function. A Newton
    step that leaves the bracket, or crosses most of it, is replaced by bisection.
    """

    def update_bracket(lower: Tensor, upper: Tensor, x: Tensor) -> Bracket:
        residual, derivative = compute_residual(x)
        lower, upper = xp.where(residual < 0, x, lower), xp.where(residual < 0, upper, x)
        candidate = x - residual / xp.maximum(derivative, 1e-200)
        is_accepted = (
            (candidate >= lower)
            & (candidate <= upper)
            & (xp.abs(candidate - x) <= 0.8 * (upper - lower))
        )
        return lower, upper, xp.where(is_accepted, candidate, lower / 2 + upper / 2)

    return update_bracket


def iterate_until_converged(
    update_bracket: Callable[..., Bracket], bracket: Bracket, relative_tolerance: float = 1e-8
) -> Tensor:
    """Iterate on NumPy arrays and return the roots.

    Iteration stops when no estimate moves by more than `relative_tolerance` times the width of
    its initial `bracket`.
    """
    lower, upper, x = bracket
    tolerance = relative_tolerance * (upper - lower) + 1e-15 * np.abs(x)
    for _ in range(_MAX_ITERATIONS):
        previous = x
        lower, upper, x = update_bracket(lower, upper, x)
        if not (np.abs(x - previous) > tolerance).any():
            break
    return x
