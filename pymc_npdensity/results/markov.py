"""Forecasts and the stationary density of a fitted transition density."""

from typing import Any

import numpy as np

from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.distributions.mixture import RowwiseDistribution
from pymc_npdensity.numerics.special import TINY, Array
from pymc_npdensity.progress import track_progress
from pymc_npdensity.results.base import BasePosterior
from pymc_npdensity.results.conditional_evaluator import ConditionalEvaluator
from pymc_npdensity.results.posterior import DensityPosterior
from pymc_npdensity.results.tabulation import (
    MAX_THINNED_DRAWS,
    build_tabulation_grid,
    tabulate_posterior,
    thin_draws,
)
from pymc_npdensity.validation import to_float_vector, validate_integer

MAX_STEPS = 10_000
_FORECAST_KNOT_COUNT, _STATE_COUNT = 400, 160
_MAX_RELATIVE_EXTRAPOLATION = 0.25
"""How far a state may lie outside the observed range, as a fraction of that range."""
_SQUARING_COUNT = 12
_DRAWS_PER_PROGRESS_STEP = 20


def _get_lags(evaluator: ConditionalEvaluator) -> Array:
    """Return the lags; raise `ValueError` unless they are the only covariates."""
    spec = evaluator.regression_spec
    if not spec.lags or len(spec.lags) < len(spec.design.covariates):
        raise ValueError(
            "This needs a fit with `lags` and no other groups or covariates. "
            "`post.at(given=...)` gives the density of the next value."
        )
    return np.array(spec.lags)


def simulate_paths(
    evaluator: ConditionalEvaluator, steps: int, start: Any, random_seed: Any
) -> tuple[Array, Array]:
    """Return a path for each draw, and the lagged values from which its last step was drawn."""
    lags, steps = _get_lags(evaluator), validate_integer(steps, "steps", 1, MAX_STEPS)
    start = evaluator.regression_spec.last_values if start is None else start
    max_lag = lags[-1]
    history = to_float_vector(np.atleast_1d(start), "start")[-max_lag:]
    if len(history) < max_lag or not np.isfinite(history).all():
        raise ValueError(f"`start` must end with the {max_lag} latest values, none missing.")
    draw_indices, rng = np.arange(evaluator.draw_count), np.random.default_rng(random_seed)
    paths = np.pad(np.tile(history, (len(draw_indices), 1)), ((0, 0), (0, steps)))
    for time in track_progress(range(max_lag, paths.shape[1]), "Forecasting"):
        paths[:, time] = evaluator.sample_values(draw_indices, paths[:, time - lags], rng)
    return paths[:, -steps:], paths[:, -1 - lags]


def compute_forecast_density(
    post: BasePosterior, evaluator: ConditionalEvaluator, steps: int, start: Any, random_seed: Any
) -> DensityPosterior:
    """Return each draw's transition density at the last step of its simulated path."""
    paths, lagged = simulate_paths(evaluator, steps, start, random_seed)
    draw_indices, atoms = np.arange(len(lagged)), evaluator.regression_spec.atoms
    spanning_paths = np.argsort(paths[:, -1])[np.linspace(0, len(lagged) - 1, 20).astype(int)]
    quantiles = evaluator.compute_reference_quantiles(lagged[spanning_paths])
    grid = build_tabulation_grid(quantiles, evaluator.support, evaluator.grid, _FORECAST_KNOT_COUNT)

    def compute_logpdf(y: Array) -> Array:
        def evaluate_chunk(distribution: RowwiseDistribution, _: Array) -> Array:
            return np.array([distribution.density.logpdf(value) for value in y])

        return evaluator.apply_paired(evaluate_chunk, draw_indices, lagged).T

    masses = None
    if atoms:
        masses = evaluator.apply_paired(
            lambda distribution, _: distribution.masses, draw_indices, lagged
        ).T
    return tabulate_posterior(post, post.template, grid, compute_logpdf, post.label, atoms, masses)


def _compute_transition_matrices(
    evaluator: ConditionalEvaluator, states: Array, edges: Array
) -> Array:
    """Return the probability of moving from each state to each cell or atom, for each draw."""
    covariates, y = np.repeat(states, len(edges))[:, None], np.tile(edges, len(states))
    logcdf = evaluator.apply_function(
        lambda distribution, rows: distribution.density.logcdf(y[rows]), covariates
    )
    cdf = np.exp(logcdf).reshape(evaluator.draw_count, len(states), -1)
    transitions = np.maximum(np.diff(cdf), 1e-30)
    if not evaluator.regression_spec.atoms:
        return transitions
    masses = np.moveaxis(evaluator.compute_atom_masses(states[:, None]), 0, -1)
    return np.concatenate([transitions * masses[..., -1:], masses[..., :-1]], axis=-1)


def compute_stationary_density(
    post: BasePosterior, evaluator: ConditionalEvaluator, series: Array, draws: int
) -> DensityPosterior:
    """Return the stationary density of each draw's chain, discretized to cells and atoms.

    `series` has the observed lagged values, and `draws` is the approximate number of draws to use.
    """
    if _get_lags(evaluator).tolist() != [1]:
        raise ValueError("The stationary density needs `lags=1`. For more, use a long `forecast`.")
    draws = validate_integer(draws, "draws", 1, MAX_THINNED_DRAWS)
    template, draw_indices = thin_draws(post.template, draws)
    atoms = evaluator.regression_spec.atoms
    lagged = np.quantile(series, np.linspace(0, 1, 15))[:, None]
    quantiles = evaluator.compute_reference_quantiles(lagged)
    sample = np.r_[quantiles, np.resize(series, len(quantiles))]
    cells = build_tabulation_grid(sample, evaluator.support, evaluator.grid, _STATE_COUNT)
    cell_count, edges = cells.cell_count, cells.knots
    midpoints = cells.compute_points(np.arange(cell_count), *np.full((2, cell_count), 0.5))
    # Far outside the observed range the trend is extrapolated, and could make the chain transient.
    margin = _MAX_RELATIVE_EXTRAPOLATION * np.ptp(series)
    states = np.clip(np.r_[midpoints, atoms], series.min() - margin, series.max() + margin)
    solutions = []
    batches = np.array_split(draw_indices, -(-len(draw_indices) // _DRAWS_PER_PROGRESS_STEP))
    for batch in track_progress(batches, "Solving"):
        transitions = _compute_transition_matrices(evaluator.select_draws(batch), states, edges)
        # Repeated squaring keeps every entry positive, unlike solving for the fixed point.
        for _ in range(_SQUARING_COUNT):
            transitions = transitions @ transitions
            transitions /= transitions.sum(axis=-1, keepdims=True)
        solutions.append(transitions[:, cell_count // 2])
    cell_masses, atom_masses = np.split(np.concatenate(solutions), [cell_count], axis=1)
    tilt = np.log(np.maximum(cell_masses, TINY)) - cells.log_base_masses
    grid = Grid(cells.base, np.r_[edges[0], midpoints, edges[-1]])
    return tabulate_posterior(
        post,
        template,
        grid,
        lambda y: tilt + grid.base.logpdf(y),
        post.label,
        atoms,
        np.c_[atom_masses, cell_masses.sum(axis=1)] if atoms else None,
        post.observations,
    )
