"""A damped Newton method that reports its convergence status."""

import math
from collections.abc import Callable
from enum import StrEnum, auto
from typing import NamedTuple

from pymc_npdensity.numerics.special import Array


class ConvergenceStatus(StrEnum):
    """The reason why an iteration stopped."""

    CONVERGED = auto()
    LINE_SEARCH_FAILED = auto()
    ITERATION_LIMIT = auto()
    NON_FINITE_OBJECTIVE = auto()


class NewtonStep[Curvature](NamedTuple):
    """The maximizer ``origin + direction`` of a local quadratic model.

    ``origin`` is the current point, or another point with the same objective value.
    ``decrement`` is the squared Newton decrement ``gradient @ direction``, which is twice the
    predicted gain. ``curvature`` is any description of the model that the caller needs afterwards.
    """

    origin: Array
    direction: Array
    decrement: float
    curvature: Curvature


class NewtonResult[Auxiliary, Curvature](NamedTuple):
    """The final point, the objective's outputs there, and the last step's ``curvature``."""

    point: Array
    value: float
    auxiliary: Auxiliary
    curvature: Curvature
    status: ConvergenceStatus


def maximize_by_newton[Auxiliary, Curvature](
    evaluate_objective: Callable[[Array], tuple[float, Auxiliary]],
    compute_step: Callable[[Array, Auxiliary], NewtonStep[Curvature]],
    initial_point: Array,
    *,
    tolerance: float,
    max_step_count: int = 100,
    max_halving_count: int = 30,
) -> NewtonResult[Auxiliary, Curvature]:
    """Maximize an objective by Newton's method or Fisher scoring, with step halving.

    Parameters
    ----------
    evaluate_objective
        Maps a point to the objective's value and an auxiliary output, such as the gradient.
        A trial point whose value is NaN or -inf is rejected.
    compute_step
        Maps a point and its auxiliary output to the full step.
    initial_point
    tolerance
        The iteration has converged when a step's ``decrement`` is below this.
    max_step_count, max_halving_count
        The limits on the number of steps (at least 1), and of step lengths tried in each.
    """
    point, (value, auxiliary) = initial_point, evaluate_objective(initial_point)
    status = ConvergenceStatus.ITERATION_LIMIT
    for _ in range(max_step_count):
        step = compute_step(point, auxiliary)
        point = step.origin
        if step.decrement < tolerance:
            status = ConvergenceStatus.CONVERGED
            break
        for halving_count in range(max_halving_count):
            trial_point = point + 0.5**halving_count * step.direction
            trial_value, trial_auxiliary = evaluate_objective(trial_point)
            if trial_value > value:
                point, value, auxiliary = trial_point, trial_value, trial_auxiliary
                break
        else:
            status = ConvergenceStatus.LINE_SEARCH_FAILED
            break
    if not math.isfinite(value):
        status = ConvergenceStatus.NON_FINITE_OBJECTIVE
    return NewtonResult(point, value, auxiliary, step.curvature, status)
