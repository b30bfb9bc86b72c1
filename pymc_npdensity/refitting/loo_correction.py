"""Correction of PSIS-LOO scores by refitting, for a prior whose grid was selected from the data.

A fit that the precompiled samplers can repeat is refitted with its original prior. For any other,
the error of PSIS is measured on a *surrogate*: a default fit of the same prior class and data.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.distributions.grid_density import TabulatedBase
from pymc_npdensity.distributions.support_transform import SupportTransform
from pymc_npdensity.fitting import fit_model
from pymc_npdensity.inference.sampler import SamplingConfig
from pymc_npdensity.model import DensityModel, PriorConfig, build_density_model
from pymc_npdensity.numerics.special import Array, log_mean_exp
from pymc_npdensity.observations.domain import Domain
from pymc_npdensity.observations.likelihood import compute_pointwise_logp
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.observations.parsing import attach_rounding
from pymc_npdensity.priors.logistic_gp import LogisticGP
from pymc_npdensity.priors.registry import get_prior_class
from pymc_npdensity.progress import progress_scope
from pymc_npdensity.refitting.prior_reconstruction import restore_prior_config
from pymc_npdensity.results.base import BasePosterior
from pymc_npdensity.results.conditional import ConditionalPosterior
from pymc_npdensity.results.joint import JointPosterior
from pymc_npdensity.results.posterior import DensityPosterior
from pymc_npdensity.stats import loo
from pymc_npdensity.stats.influence import refit_influential_rows

REFIT_DRAWS, REFIT_CHAINS = 250, 2
MAX_REFITS, MAX_SLOW_REFITS = 48, 16
"""The second limit is for Gibbs sampling, NUTS, or more than `MAX_FAST_ROWS` distinct rows."""
MAX_FAST_ROWS = 100_000
MONTE_CARLO_ERROR = 0.1
"""A refit within this many nats of a reliable PSIS estimate only confirms it."""


def _build_surrogate_config(posterior: BasePosterior) -> PriorConfig:
    """Return the default configuration of the prior's class, or of `LogisticGP` if unregistered."""
    with suppress(ValueError):
        return PriorConfig(get_prior_class(posterior.spec.prior), {})
    return PriorConfig(LogisticGP, {})


def _try_restore_config(posterior: BasePosterior) -> PriorConfig | None:
    """Return the prior's configuration, or None if a refit would need PyMC or unsaved code."""
    if posterior.spec.method is not None:
        with suppress(ValueError):
            return replace(restore_prior_config(posterior), is_conjugate_preferred=True)
    return None


def _refit_model(model: DensityModel, draws: int = REFIT_DRAWS) -> DensityPosterior:
    with progress_scope(False):
        config = SamplingConfig("auto", draws, REFIT_CHAINS, np.random.default_rng(0))
        return fit_model(model, config)


def _score_held_out(
    prior_config: PriorConfig, training: Observations, held_out: Observations
) -> float:
    """Return the log predictive density of one row, or NaN if ``training`` cannot be fitted."""
    try:
        posterior = _refit_model(build_density_model(prior_config, training))
    except ValueError:
        # The training rows may be too few, or all censored.
        return np.nan
    if posterior.predictive.exact_mean is not None and held_out.window is None:
        return float(compute_pointwise_logp(posterior.predictive.exact_mean, held_out)[0])
    return float(log_mean_exp(compute_pointwise_logp(posterior.draws.distribution, held_out))[0])


def _refit_scores(
    prior_config: PriorConfig,
    posterior: BasePosterior,
    observations: Observations,
    scores: Array,
) -> Array:
    """Return ``scores`` with the influential rows refitted, and their Pareto k set to 0."""
    is_fast = posterior.spec.method in ("exact", "laplace")
    is_fast &= len(observations.distinct.lower) <= MAX_FAST_ROWS
    max_pareto_k = loo.get_pareto_k_threshold(posterior.template.size)
    elpd = refit_influential_rows(
        observations,
        scores,
        partial(_score_held_out, prior_config),
        MAX_REFITS if is_fast else MAX_SLOW_REFITS,
        max_pareto_k,
    )
    errors = elpd - scores[0]
    is_unreliable = (abs(errors) > MONTE_CARLO_ERROR) | (scores[2] > max_pareto_k)
    is_replaced = np.isfinite(errors) & is_unreliable
    corrected = loo.shift_scores(scores, np.where(is_replaced, errors, 0.0))
    corrected[2, is_replaced] = 0.0
    return corrected


def _get_data_dependent_knots(grid: Grid) -> Array:
    # A tree's knots are quantiles of a base whose grid was selected from the data.
    return (grid.base.grid if isinstance(grid.base, TabulatedBase) else grid).knots[1:-1]


def _are_grids_from_same_data(first: Grid, second: Grid) -> bool:
    """Compare the knots in tails and gaps, which depend on the data but not on other arguments."""
    knots, other_knots = _get_data_dependent_knots(first), _get_data_dependent_knots(second)
    nearest = np.rint(np.interp(knots, other_knots, np.arange(len(other_knots)))).astype(int)
    return bool(np.isclose(knots, other_knots[nearest], rtol=1e-10, atol=0).sum() >= 3)


def _estimate_offsets(
    posterior: BasePosterior, observations: Observations, grid: Grid | None = None
) -> Array | None:
    """Return each row's PSIS error in a surrogate of ``posterior`` fitted to ``observations``.

    Returns None if they cannot be fitted, or if ``grid`` is passed and was not selected from them.
    """
    prior_config = _build_surrogate_config(posterior)
    with suppress(ValueError):
        model = build_density_model(prior_config, observations)
        if grid is None or _are_grids_from_same_data(model.prior.grid, grid):
            surrogate = _refit_model(model, 2 * REFIT_DRAWS)
            scores = loo.compute_row_scores(surrogate.draws.distribution, observations, 1)
            scores = loo.adjust_for_weights(scores, observations)
            return _refit_scores(prior_config, surrogate, observations, scores)[0] - scores[0]
    return None


def _estimate_conditional_offsets(posterior: BasePosterior, observations: Observations) -> Array:
    conditional = cast(ConditionalPosterior, posterior)
    spec, effects = conditional.regression_spec, conditional.evaluator.effects[:, :2].mean(axis=0)
    loc, log_scale = (spec.design.compute_features(conditional.fitted_covariates) @ effects.T).T
    return estimate_residual_offsets(posterior, observations, spec.transform, loc, log_scale)


def estimate_residual_offsets(
    posterior: BasePosterior,
    observations: Observations,
    transform: SupportTransform,
    loc: Array,
    log_scale: Array,
) -> Array:
    """Return each row's PSIS error, for a grid selected from (transform(y) - loc) / scale."""

    def standardize(values: Array) -> Array:
        residuals = (transform.to_real_line(values)[0] - loc) * np.exp(-log_scale)
        return np.where(np.isinf(values), values, residuals)

    # A rounded row is replaced by the midpoint of its interval, which is inside the support.
    intervals, support = observations.compute_intervals(), observations.domain.support
    centers = np.clip([intervals.lower, intervals.upper], *support).mean(axis=0)
    weighted_centers = intervals.share * np.where(intervals.is_rounded, centers, 0)
    midpoints = np.bincount(intervals.row, weighted_centers)
    is_rounded = np.bincount(intervals.row, intervals.is_rounded) > 0
    lower, upper = (
        standardize(np.where(is_rounded, midpoints, bound))
        for bound in (observations.lower, observations.upper)
    )
    residuals = Observations(
        lower, upper, observations.weights, weight_type=observations.weight_type
    )
    is_exact = observations.lower == observations.upper
    is_included = ~(is_exact & np.isin(observations.lower, [*observations.atoms, *support]))
    residuals = attach_rounding(residuals.select_rows(is_included), "auto", [])
    offsets = np.zeros(len(lower))
    if (estimated := _estimate_offsets(posterior, residuals)) is not None:
        offsets[is_included] = estimated
    return offsets


def _estimate_joint_offsets(posterior: BasePosterior) -> Array:
    """Return the sum of the offsets of the two factors, or of a tree's two margins."""
    spec = posterior.reader.joint_spec
    joint = cast(JointPosterior, posterior)
    points = joint.weighted_points
    if spec.copula_base is None:
        marginal, conditional = joint.factors
        assert marginal.observations and conditional.observations
        by_factor = [
            _estimate_offsets(marginal, marginal.observations, marginal.spec.grid),
            _estimate_conditional_offsets(conditional, conditional.observations),
        ]
    else:
        by_factor = []
        for values, margin in zip(points.T, spec.copula_base.margins, strict=False):
            domain = Domain(*margin.support)
            column = Observations(values, values, points[:, 2], None, domain)
            by_factor.append(_estimate_offsets(posterior, attach_rounding(column, "auto", [])))
    return sum((offsets for offsets in by_factor if offsets is not None), np.zeros(len(points)))


def _estimate_block_offsets(
    posterior: BasePosterior, observations_by_name: dict[str, Observations]
) -> dict[str, Array]:
    """Return the offsets of the variables from which the grid was selected: all, one or none."""
    grid, variables = posterior.spec.grid, list(observations_by_name.values())
    if len(variables) > 1 and all(
        variable.window is None and variable.has_interval_model for variable in variables
    ):
        lower, upper, weights = (
            np.concatenate([getattr(variable, column) for variable in variables])
            for column in ("lower", "upper", "counts")
        )
        pooled = Observations(lower, upper, weights, None, posterior.reader.domain)
        pooled = attach_rounding(pooled, "auto", list(posterior.spec.atoms))
        if (offsets := _estimate_offsets(posterior, pooled, grid)) is not None:
            boundaries = np.cumsum([len(variable.lower) for variable in variables])[:-1]
            return dict(zip(observations_by_name, np.split(offsets, boundaries), strict=True))
    for name, observations in observations_by_name.items():
        if (offsets := _estimate_offsets(posterior, observations, grid)) is not None:
            return {name: offsets}
    return {}


def correct_scores(
    posterior: BasePosterior,
    observations_by_name: dict[str, Observations],
    scores_by_name: dict[str, Array],
) -> dict[str, Array]:
    """Return the `loo.row_scores` of each observed variable, corrected by refitting."""
    name, observations = next(iter(observations_by_name.items()))
    if posterior.is_joint:
        offsets = {name: _estimate_joint_offsets(posterior)}
    elif posterior.is_conditional:
        offsets = {name: _estimate_conditional_offsets(posterior, observations)}
    elif (prior_config := _try_restore_config(posterior)) is not None:
        return {name: _refit_scores(prior_config, posterior, observations, scores_by_name[name])}
    else:
        offsets = _estimate_block_offsets(posterior, observations_by_name)
    return scores_by_name | {
        name: loo.shift_scores(scores_by_name[name], offsets[name]) for name in offsets
    }
