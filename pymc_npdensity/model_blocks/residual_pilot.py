"""A pilot fit of a model's `loc` and `scale`, whose residuals determine the error density's prior.

Approximate residuals smooth over the edges and gaps of the true errors. A prior that is built from
them is too flexible where the posterior has no rows, and NUTS diverges there.

"Predictors" are each row's loc and log scale, as an array of shape (2, row_count).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.blocking import DictToArrayBijection, RaveledVars
from pymc.pytensorf import join_nonshared_inputs
from pytensor.graph.traversal import ancestors, explicit_graph_inputs

from pymc_npdensity.distributions.bases import JohnsonLogisticBase
from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.distributions.grid_density import GridDensity
from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.numerics.newton import NewtonStep, maximize_by_newton
from pymc_npdensity.numerics.special import Array, Tensor
from pymc_npdensity.observations.likelihood import compute_pointwise_logp
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.pymc_backend.graph_utils import is_random
from pymc_npdensity.pymc_backend.registry import get_value_variable
from pymc_npdensity.regression.initialization import estimate_baseline_density

MAX_PARAMETER_COUNT = 300
MIN_ROW_COUNT = 8
_RELATIVE_DIFFERENCE_STEP = 1e-4
_MAX_ROBUST_STEP_COUNT, _MIN_LOG_POSTERIOR_GAIN = 60, 0.05
_DENSITY_UPDATE_COUNT, _STEPS_PER_DENSITY_UPDATE = 3, 3

type PredictorFunction = Callable[[Array], list[Array]]
"""Maps a parameter vector to the predictors and the parameters' log prior."""


class ResidualPilot(NamedTuple):
    """The result of a pilot fit.

    Attributes
    ----------
    residuals
        The standardized rows, at a typical posterior draw of the parameters.
    parameter_count
    constraints
        Those of "loc" and "scale" that have a free intercept.
    predictor_means, standard_errors : (2,) arrays
        The means of loc and log scale over the rows, and their standard errors.
    mode, prior_curvature
        The posterior mode and minus the log prior's second derivatives, by parameter name.
    predictors : (2, row_count) array
        The predictors at `mode`.
    row_indices
        The index of each row in the flattened observed array.
    """

    residuals: Observations
    parameter_count: int
    constraints: tuple[str, ...]
    predictor_means: Array
    standard_errors: Array
    mode: dict[str, Array]
    prior_curvature: dict[str, Array]
    predictors: Array
    row_indices: Array


def _differentiate_predictors(
    evaluate_predictors: PredictorFunction, point: Array
) -> tuple[Array, Array, Array]:
    """Return central differences: the predictors' Jacobian, and the prior's gradient and curvature.

    The Jacobian has shape (2, row_count, parameter_count).
    """
    steps = _RELATIVE_DIFFERENCE_STEP * np.maximum(np.abs(point), 1)
    (forward, forward_prior), (backward, backward_prior) = (
        (
            np.stack(outputs, axis=-1)
            for outputs in zip(
                *(evaluate_predictors(point + sign * step) for step in np.diag(steps)), strict=True
            )
        )
        for sign in (1, -1)
    )
    curvature = (2 * evaluate_predictors(point)[1] - forward_prior - backward_prior) / steps**2
    return (
        (forward - backward) / steps / 2,
        (forward_prior - backward_prior) / steps / 2,
        np.maximum(curvature, 0),
    )


def _spans_constant(jacobian: Array) -> bool:
    """Return whether the columns of `jacobian` span the constant vector."""
    columns = jacobian / np.maximum(np.linalg.norm(jacobian, axis=0), 1e-300)
    coefficients = np.linalg.lstsq(columns, np.ones(len(columns)), 1e-7)[0]
    return bool(np.abs(columns @ coefficients - 1).mean() < 0.02)


def _find_intercepts_at(evaluate_predictors: PredictorFunction, point: Array) -> tuple[str, ...]:
    jacobians = _differentiate_predictors(evaluate_predictors, point)[0]
    return tuple(
        name
        for name, jacobian in zip(("loc", "scale"), jacobians, strict=True)
        if _spans_constant(jacobian)
    )


@dataclass(frozen=True, eq=False)
class _LocationScaleRegression:
    """The posterior of the parameters of `loc` and `scale`, given an error distribution."""

    evaluate_predictors: PredictorFunction
    observations: Observations

    def compute_row_logp(self, errors: MixedDistribution, predictors: Array) -> Array:
        """Return each row's log-likelihood. Only exact rows have a Jacobian term."""
        loc, log_scale = predictors
        intervals = self.observations.compute_intervals()
        is_exact = intervals.lower == intervals.upper
        exact_shares = np.bincount(intervals.row, intervals.share * is_exact, len(loc))
        with np.errstate(all="ignore"):
            logp = compute_pointwise_logp(
                errors,
                self.observations,
                lambda y, rows: (y - loc[rows]) * np.exp(-log_scale[rows]),
            )
        return logp - exact_shares * log_scale

    def take_scoring_step(
        self, errors: MixedDistribution, error_scale: float, point: Array
    ) -> tuple[Array, float, Array]:
        """Take one Fisher scoring step; return the new point, its gain and the information."""
        counts = self.observations.counts

        def evaluate_objective(point: Array) -> tuple[float, Array]:
            predictors, log_prior = self.evaluate_predictors(point)
            return counts @ self.compute_row_logp(errors, predictors) + log_prior, predictors

        def compute_step(point: Array, predictors: Array) -> NewtonStep[Array]:
            jacobian, gradient, curvature = _differentiate_predictors(
                self.evaluate_predictors, point
            )
            zeros = np.zeros(len(counts))
            offsets = 0.02 * np.array(
                [[error_scale * np.exp(predictors[1]), zeros], [zeros, 1 + zeros]]
            )
            differences = np.array(
                [
                    self.compute_row_logp(errors, predictors + offset)
                    - self.compute_row_logp(errors, predictors - offset)
                    for offset in offsets
                ]
            )
            scores = np.einsum("kr,krp->rp", differences / offsets.sum(axis=1) / 2, jacobian)
            gradient = counts @ scores + gradient
            information = scores.T * counts @ scores + np.diag(curvature)
            scales = np.sqrt(np.maximum(information.diagonal(), 1e-300))
            information += 1e-8 * np.diag(scales**2)
            direction = np.linalg.solve(information / scales / scales[:, None], gradient / scales)
            direction /= scales
            return NewtonStep(point, direction, gradient @ direction, information)

        result = maximize_by_newton(
            evaluate_objective,
            compute_step,
            point,
            tolerance=0,
            max_step_count=1,
            max_halving_count=25,
        )
        gain = 0.0 if result.point is point else result.value - evaluate_objective(point)[0]
        return result.point, gain, result.curvature

    def compute_residuals(self, point: Array) -> Observations:
        """Return (y - loc) / scale. Rounded, heaped and binned rows become intervals."""
        (loc, log_scale), observations = self.evaluate_predictors(point)[0], self.observations
        intervals = observations.compute_intervals()
        rows = intervals.row
        window_ends = (end[rows] for end in observations.window or ())
        lower, upper, *window = (
            (y - loc[rows]) * np.exp(-log_scale[rows])
            for y in (intervals.lower, intervals.upper, *window_ends)
        )
        weights = observations.counts[rows] * intervals.share
        return Observations(lower, upper, weights, (window[0], window[1]) if window else None)


def _compile_predictors(loc: Tensor, scale: Tensor) -> tuple[PredictorFunction, RaveledVars] | None:
    """Return the predictor function and initial point, if the parameters are few and continuous."""
    model, dependencies = pm.modelcontext(None).root, set(ancestors([loc, scale]))
    parameters = [rv for rv in model.free_RVs if rv in dependencies]
    value_variables = [get_value_variable(model, rv) for rv in parameters]
    if not parameters or any(variable.dtype != "float64" for variable in value_variables):
        return None
    model_point = model.initial_point(random_seed=0)
    initial_point = DictToArrayBijection.map(
        {variable.name: model_point[variable.name] for variable in value_variables}
    )
    if len(initial_point.data) > MAX_PARAMETER_COUNT:
        return None
    (predictors,) = model.replace_rvs_by_values([pt.stack([loc, pt.log(scale)])])
    outputs, joined_input = join_nonshared_inputs(
        model_point, [predictors, model.logp(vars=parameters)], value_variables
    )
    function = pm.compile([joined_input], outputs, mode="FAST_COMPILE")

    def evaluate_predictors(point: Array) -> list[Array]:
        with np.errstate(all="ignore"):
            return function(point)

    return evaluate_predictors, initial_point


def find_intercepts(loc: Tensor, scale: Tensor) -> tuple[str, ...]:
    """Return those of "loc" and "scale" whose parameters can change all rows equally."""
    compiled = _compile_predictors(*(row.ravel() for row in pt.broadcast_arrays(loc, scale)))
    if compiled is None:
        return tuple(name for name, value in (("loc", loc), ("scale", scale)) if is_random(value))
    evaluate_predictors, initial_point = compiled
    return _find_intercepts_at(evaluate_predictors, initial_point.data)


def fit_residual_pilot(
    observations: Observations, loc: Tensor, scale: Tensor, row_indices: Array
) -> ResidualPilot | None:
    """Fit the parameters of `loc` and `scale`, which have a value for each row of `observations`.

    Returns None if they are discrete or too many, or if the residuals have no spread.
    """
    if (compiled := _compile_predictors(loc, scale)) is None:
        return None
    evaluate_predictors, initial_point = compiled
    predictors = evaluate_predictors(initial_point.data)[0]
    for name, values in zip(("loc", "scale"), predictors, strict=True):
        if (invalid_rows := row_indices[~np.isfinite(values)]).size:
            raise ValueError(
                f"At the model's initial point, `{name}` is missing or out of range in "
                f"{invalid_rows.size:,} of the rows, first in row {invalid_rows[0]}. If a "
                "covariate is missing there, remove those rows."
            )
    regression = _LocationScaleRegression(evaluate_predictors, observations)
    return _fit_regression(regression, initial_point, row_indices)


def refit_residual_pilot(
    pilot: ResidualPilot, observations: Observations, predictors: Tensor, is_data_unchanged: bool
) -> ResidualPilot | None:
    """Repeat `pilot` for `observations` and for `predictors`, a graph of value variables.

    Returns `pilot` itself if nothing has changed, and None if the parameters are different ones.
    The model is not available here, so their prior is its normal approximation at `pilot.mode`.
    """
    inputs = list(explicit_graph_inputs([predictors]))
    if any(variable.name not in pilot.mode for variable in inputs):
        return None
    function = pm.compile(inputs, predictors, mode="FAST_COMPILE")
    mode, curvature = (
        DictToArrayBijection.map({variable.name: by_name[variable.name] for variable in inputs})
        for by_name in (pilot.mode, pilot.prior_curvature)
    )

    def evaluate_predictors(point: Array) -> list[Array]:
        values = DictToArrayBijection.rmap(mode._replace(data=point))
        with np.errstate(all="ignore"):
            return [function(**values), -curvature.data @ (point - mode.data) ** 2 / 2]

    try:
        current_predictors = evaluate_predictors(mode.data)[0]
    except ValueError, IndexError, AssertionError:
        return None  # `pm.set_data` has resized a parameter.
    if (
        is_data_unchanged
        and len(inputs) == len(pilot.mode)
        and np.allclose(current_predictors, pilot.predictors, 1e-12, 0)
    ):
        return pilot
    row_count, min_row_count = len(observations.values), max(MIN_ROW_COUNT, 2 * len(mode.data))
    if not np.isfinite(current_predictors).all() or row_count < min_row_count:
        return None
    regression = _LocationScaleRegression(evaluate_predictors, observations)
    if not inputs:
        residuals = regression.compute_residuals(mode.data)
        return pilot._replace(residuals=residuals, parameter_count=0, constraints=())
    return _fit_regression(regression, mode, np.arange(row_count))


def _fit_with_heavy_tailed_errors(
    regression: _LocationScaleRegression, point: Array, intercepts: tuple[str, ...]
) -> tuple[Array, Array, float] | None:
    """Return the robust estimate, its information and the error scale; None if that scale is 0."""
    for _ in range(_MAX_ROBUST_STEP_COUNT):
        residuals = regression.compute_residuals(point).values
        center = 0.0 if "loc" in intercepts else float(np.median(residuals))
        if not (spread := float(np.quantile(np.abs(residuals - center), 0.75))) > 0:
            return None
        # Far from the data, a free scale would otherwise diverge before the location moves.
        error_scale = np.sqrt(spread) if "scale" in intercepts else spread
        base = JohnsonLogisticBase(center, 0.5 * error_scale, 5.0)
        density = GridDensity(Grid(base, np.array([-np.inf, np.inf])), np.zeros(2))
        point, gain, information = regression.take_scoring_step(
            MixedDistribution(density), error_scale, point
        )
        if gain < _MIN_LOG_POSTERIOR_GAIN:
            break
    return point, information, error_scale


def _draw_typical_point(mode: Array, information: Array) -> Array:
    """Return a seeded point near `mode`, at which the residuals are not overfitted."""
    noise = np.random.default_rng(0).choice([-0.7, 0.7], len(mode))
    return mode + np.linalg.solve(np.linalg.cholesky(information).T, noise)


def _fit_regression(
    regression: _LocationScaleRegression, initial_point: RaveledVars, row_indices: Array
) -> ResidualPilot | None:
    """Fit robustly, then alternate between estimating the error density and the parameters."""
    evaluate_predictors = regression.evaluate_predictors
    intercepts = _find_intercepts_at(evaluate_predictors, initial_point.data)
    robust_fit = _fit_with_heavy_tailed_errors(regression, initial_point.data, intercepts)
    if robust_fit is None:
        return None
    mode, information, error_scale = robust_fit
    for _ in range(_DENSITY_UPDATE_COUNT):
        residuals = regression.compute_residuals(_draw_typical_point(mode, information))
        errors = MixedDistribution(estimate_baseline_density(residuals))
        for _ in range(_STEPS_PER_DENSITY_UPDATE):
            mode, _, information = regression.take_scoring_step(errors, error_scale / 2, mode)

    typical_point = _draw_typical_point(mode, information)
    jacobian, _, curvature = _differentiate_predictors(evaluate_predictors, mode)
    mean_jacobian = jacobian.mean(axis=1)
    variances = (mean_jacobian * np.linalg.solve(information, mean_jacobian.T).T).sum(axis=1)
    standard_errors, means = np.sqrt(variances), evaluate_predictors(typical_point)[0].mean(axis=1)
    min_tail_scale = float(standard_errors[0] * np.exp(-means[1]))
    return ResidualPilot(
        replace(regression.compute_residuals(typical_point), min_tail_scale=min_tail_scale),
        len(mode),
        intercepts,
        means,
        standard_errors,
        DictToArrayBijection.rmap(initial_point._replace(data=mode)),
        DictToArrayBijection.rmap(initial_point._replace(data=curvature)),
        evaluate_predictors(mode)[0],
        row_indices,
    )
