"""The regression buffer against the reference likelihood, and the status of the pilot fit."""

import numpy as np
import pytest

import pymc_npdensity as npd
from pymc_npdensity.discretization.context import build_prior_context
from pymc_npdensity.distributions.grid_density import normalize_tilt
from pymc_npdensity.kernels.density_ops import sum_row_log_likelihoods
from pymc_npdensity.kernels.regression_posterior import evaluate_regression_posterior
from pymc_npdensity.kernels.whitening import expand_points
from pymc_npdensity.observations.likelihood import compute_pointwise_logp
from pymc_npdensity.priors.compiled_target import CompiledTarget
from pymc_npdensity.regression import pilot_fit
from pymc_npdensity.regression.covariates import parse_regression_data
from pymc_npdensity.regression.initialization import initialize_regression
from pymc_npdensity.regression.target import RegressionTarget


def make_data(kind):
    rng = np.random.default_rng(0)
    x, groups = rng.normal(size=(80, 3)), rng.integers(3, size=80)
    y = rng.gamma(3, np.exp(0.3 * x[:, 0]))
    if kind == "three_covariates":
        return parse_regression_data(npd.Recorded(y), None, None, x, None)
    if kind == "atom_and_weights":
        recorded = npd.Recorded(
            y * (x[:, 1] > -0.5), weights=1.0 + groups, weight_type="frequency", atoms=[0.0]
        )
    else:
        entry = np.minimum(y, 5) * rng.uniform(0, 0.3, 80)
        recorded = npd.Recorded(np.minimum(y, 5), event=y < 5, truncation=(entry, None))
    return parse_regression_data(recorded, (0, None), groups, x[:, 0], None)


@pytest.fixture(
    scope="module", params=["three_covariates", "atom_and_weights", "censored_truncated"]
)
def target(request):
    initialization = initialize_regression(make_data(request.param))
    prior = npd.LogisticGP.build_prior(build_prior_context(None, initialization.residuals))
    return RegressionTarget(CompiledTarget(prior), initialization)


def compute_reference_log_likelihood(target, tilt, effects):
    """Return the NumPy log-likelihood, without the Jacobian of the support transform."""
    grid, pilot, data = (
        target.baseline.prior.grid,
        target.initialization.pilot,
        target.initialization.data,
    )
    distribution = pilot.build_spec(grid).build_distribution(
        grid, normalize_tilt(grid, tilt), effects, data.covariate_values
    )
    logp = compute_pointwise_logp(distribution, data.observations)
    return data.observations.counts @ logp - pilot.transformed_data.log_jacobian


def compute_reference_log_posterior(target, point):
    """Return the log posterior up to a constant, from dense formulas and the stored variables."""
    baseline, effects_prior = target.baseline, target.initialization.effects_prior
    sizes = [len(baseline.pilot.mode), len(effects_prior.term_indices)]
    size = sum(sizes)
    # The coefficients are linear in their whitened values, so differences give the exact Jacobian.
    values, *shifted = expand_points(target.buffer, point + np.eye(size + 1, len(point), -1))
    log_jacobian = np.linalg.slogdet((shifted - values)[:, :size])[1]
    coefficients, effect_coefficients, hyperparameters, log_scales = np.split(
        values, np.cumsum([*sizes, len(baseline.pilot.hyperparameter_mode)])
    )
    contrasts = np.r_[baseline.penalty_rows @ coefficients, effect_coefficients]
    precision = np.r_[
        baseline.pilot.latent_model.compute_precision(hyperparameters),
        1.0,
        effects_prior.compute_precision(log_scales),
    ]
    log_prior = (
        np.log(precision).sum() - precision @ contrasts**2 - values[size:] @ values[size:]
    ) / 2
    variables = target.build_output(point[None, None], {}).variables
    tilt, effects = variables["_tilt"][0, 0], variables["_effects"][0, 0]
    return compute_reference_log_likelihood(target, tilt, effects) + log_prior + log_jacobian


def test_likelihood_matches_the_reference(target):
    rng, offset = np.random.default_rng(1), target.initialization.effects_prior.offset
    tilt = target.baseline.pilot.tilt + 0.1 * rng.normal(size=target.baseline.prior.grid.size)
    effects = offset + 0.05 * rng.normal(size=offset.shape)
    (actual,), _ = sum_row_log_likelihoods(target.buffer, np.r_[tilt, effects.ravel()])
    assert actual == pytest.approx(
        compute_reference_log_likelihood(target, tilt, effects), abs=1e-6
    )


def test_log_posterior_and_gradient_match_the_reference(target):
    point, direction = np.random.default_rng(2).normal(size=(2, target.size)) / 2
    gradient = np.empty(target.size)
    actual = evaluate_regression_posterior(target.buffer, point, gradient)
    lower, expected, upper = (
        compute_reference_log_posterior(target, point + step * direction)
        for step in (-1e-5, 0, 1e-5)
    )
    assert actual == pytest.approx(expected, abs=1e-6)
    assert gradient @ direction == pytest.approx((upper - lower) / 2e-5, abs=1e-3)


@pytest.mark.parametrize(("max_iterations", "is_converged"), [(60, True), (1, False)])
def test_the_pilot_fit_reports_its_status(monkeypatch, caplog, max_iterations, is_converged):
    monkeypatch.setattr(pilot_fit, "_MAX_LBFGS_ITERATIONS", max_iterations)
    with caplog.at_level("INFO", logger=pilot_fit.__name__):
        mode = initialize_regression(make_data("censored_truncated")).pilot.mode
    assert mode.is_converged == is_converged
    assert ("L-BFGS did not converge" in caplog.text) != is_converged
