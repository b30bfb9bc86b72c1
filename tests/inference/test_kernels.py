"""The compiled posterior against finite differences and the reference likelihood."""

import numpy as np
import pytest

import pymc_npdensity as npd
from pymc_npdensity.discretization.context import build_prior_context
from pymc_npdensity.distributions.grid_density import GridDensity, normalize_tilt
from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.kernels.grid_likelihood import compute_log_likelihood
from pymc_npdensity.kernels.log_posterior import evaluate_log_posterior
from pymc_npdensity.observations.likelihood import (
    compute_pointwise_logp,
)
from pymc_npdensity.priors.compiled_target import CompiledTarget

Y = np.random.default_rng(0).gamma(3, size=200)
DATASETS = {
    "exact": (Y, None),
    "gap": (np.r_[Y, 500 + Y[:20]], None),
    "rounded_with_atom": (np.where(Y < 2, 3, np.round(Y * 2) / 2), None),
    "censored_late_entry": (
        npd.Recorded(np.minimum(Y, 5), event=Y < 5, truncation=(Y[::-1].clip(0, 1) * Y / 9, None)),
        None,
    ),
    "circular": (np.round(Y), 6),
}


def build_prior(kind, prior_class=npd.LogisticGP):
    return prior_class.build_prior(
        build_prior_context(None, DATASETS[kind][0], None, DATASETS[kind][1], None, "auto")
    )


@pytest.mark.parametrize("prior_class", [npd.LogisticGP, npd.ExponentialSeries])
@pytest.mark.parametrize("kind", DATASETS)
def test_gradient_matches_finite_differences(kind, prior_class):
    target, rng = CompiledTarget(build_prior(kind, prior_class)), np.random.default_rng(0)
    point, direction, gradient = rng.normal(size=(3, target.size)) / 2
    upper, lower = (
        evaluate_log_posterior(target.buffer, point + step * direction, gradient)
        for step in (1e-4, -1e-4)
    )
    evaluate_log_posterior(target.buffer, point, gradient)
    assert gradient @ direction == pytest.approx((upper - lower) / 2e-4, abs=1e-3)


@pytest.mark.parametrize("kind", DATASETS)
def test_aggregated_likelihood_equals_the_pointwise_sum(kind):
    prior, rng = build_prior(kind), np.random.default_rng(0)
    observations, grid = prior.context.observations, prior.grid
    tilt = normalize_tilt(grid, prior.latent_model.offset + 0.3 * rng.normal(size=grid.size))
    masses = rng.dirichlet(np.ones(len(observations.atoms) + 1))
    statistics, constant = prior.context.aggregated.compute_grid_statistics(grid, atom_prior=0.0)
    aggregated_logp = compute_log_likelihood(
        statistics, 3 + np.r_[tilt + np.log(masses[-1]), np.log(masses[:-1])]
    )[0]
    pointwise_logp = compute_pointwise_logp(
        MixedDistribution(GridDensity(grid, tilt), observations.atoms, masses), observations
    )
    assert aggregated_logp + constant == pytest.approx(
        pointwise_logp.sum() + observations.total_log_rounding_width,
        abs=1e-6,
    )
