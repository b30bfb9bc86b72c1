"""Rescaled hazards and masses against closed forms for the logistic distribution."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pymc_npdensity.distributions.bases import JohnsonLogisticBase, ParametricBase
from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.distributions.grid_density import GridDensity
from pymc_npdensity.distributions.hazard import (
    HazardRatio,
    HazardRescaledMixture,
    rescale_grid_hazard,
)
from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.distributions.mixture import LocationScaleMixture, RowwiseDistribution
from pymc_npdensity.distributions.support_transform import SupportTransform
from pymc_npdensity.distributions.truncation import reweight_draws, reweight_rows
from pymc_npdensity.results.extrapolation import generate_normals, hash_draws

POINTS = np.array([-4.0, -2.5, -1.0, 0.3, 1.0, 1.7, 3.0, 6.0])
BASE = ParametricBase("Logistic", (0.0, 1.0))
RATIOS = st.floats(0.25, 4)


def compute_expected_cdf(x, lower_ratio, upper_ratio, loc=0.0):
    """Return the logistic cdf with proportional hazards below -1 and above 1."""
    cdf, sf = stats.logistic(loc).cdf, stats.logistic(loc).sf
    below = cdf(-1) * (cdf(x) / cdf(-1)) ** lower_ratio
    above = 1 - sf(1) * (sf(x) / sf(1)) ** upper_ratio
    return np.select([x < -1, x > 1], [below, above], cdf(x))


@given(RATIOS, RATIOS, st.floats(-2, 2))
def test_rescaled_mixture_matches_proportional_hazards(lower_ratio, upper_ratio, loc):
    ones = np.ones(len(POINTS))
    density = GridDensity(Grid(BASE, np.array([-np.inf, 0, np.inf])), np.zeros((1, 3)))
    tails = (
        HazardRatio(False, -ones, lower_ratio * ones),
        HazardRatio(True, ones, upper_ratio * ones),
    )
    indices = np.zeros((1, len(POINTS)), dtype=int)
    mixture = HazardRescaledMixture(
        density, indices, ones[None], loc * ones, 0 * ones, SupportTransform(), 0, tails=tails
    )

    def compute_cdf(x):
        return compute_expected_cdf(x, lower_ratio, upper_ratio, loc)

    cdf, x = compute_cdf(POINTS), POINTS + 0.01
    slope = (compute_cdf(x + 1e-4) - compute_cdf(x - 1e-4)) / 2e-4
    np.testing.assert_allclose(np.exp(mixture.logcdf(POINTS)), cdf, atol=1e-12)
    np.testing.assert_allclose(np.exp(mixture.logsf(POINTS)), 1 - cdf, atol=1e-12)
    np.testing.assert_allclose(np.exp(mixture.logpdf(x)), slope, atol=1e-7)
    np.testing.assert_allclose(mixture.quantile(cdf, 1 - cdf), POINTS, atol=1e-5)
    for width in (0.4, 2.5):
        probability = np.exp(mixture.compute_interval_logp(POINTS - width, POINTS))
        np.testing.assert_allclose(probability, cdf - compute_cdf(POINTS - width), atol=1e-12)
    # The ratio returns to 1 in the tail_points tail, where the quantile must still invert the sf.
    tail_points = 40 * ones
    sf = np.exp(mixture.logsf(tail_points))
    np.testing.assert_allclose(mixture.quantile(1 - sf, sf), tail_points)


@pytest.mark.parametrize("is_piecewise_constant", [False, True])
def test_rescaled_grid_density_matches_proportional_hazards(is_piecewise_constant):
    grid = Grid(BASE, np.r_[-np.inf, np.linspace(-25, 25, 1000), np.inf], is_piecewise_constant)
    ratios = np.array([0.4, 1.0, 2.5])
    density = rescale_grid_hazard(GridDensity(grid, np.zeros((3, grid.size))), -1.0, False, ratios)
    density = rescale_grid_hazard(density, 1.0, True, ratios[::-1])
    expected = [compute_expected_cdf(POINTS, *pair) for pair in np.c_[ratios, ratios[::-1]]]
    np.testing.assert_allclose(np.exp(density.logcdf(POINTS)), expected, atol=3e-4)


@given(RATIOS, RATIOS, st.sampled_from([1.0, np.inf]))
def test_reweighted_distributions_match_piecewise_masses(lower_factor, upper_factor, upper):
    density = GridDensity(Grid(BASE, np.array([-np.inf, 0, np.inf])), np.zeros((1, 3)))
    window, factors = np.array([-1, upper]), np.array([[lower_factor], [upper_factor]])
    ones, masses = np.ones(len(POINTS)), np.array([[0.2, 0.8]])
    mixture = LocationScaleMixture(
        density,
        np.zeros((1, len(ones)), int),
        ones[None],
        0 * ones,
        0 * ones,
        SupportTransform(),
        0,
    )
    distributions = (
        reweight_draws(MixedDistribution(density, (0.0,), masses), window, factors),
        reweight_rows(
            RowwiseDistribution(mixture, (0.0,), masses.T * ones), window, factors * ones
        ),
    )

    def compute_mass(x):
        below, above = np.minimum(x, -1), np.maximum(x, upper)
        cdf, sf = stats.logistic.cdf, stats.logistic.sf
        extra = (lower_factor - 1) * cdf(below) + (upper_factor - 1) * (sf(upper) - sf(above))
        return 0.8 * (cdf(x) + extra) + 0.2 * (x >= 0)

    total = compute_mass(np.inf)
    cdf, x = compute_mass(POINTS) / total, POINTS + 0.01
    slope = (compute_mass(x + 1e-4) - compute_mass(x - 1e-4)) / 2e-4 / total
    for distribution in distributions:
        np.testing.assert_allclose(np.exp(distribution.logcdf(POINTS)).ravel(), cdf, atol=1e-5)
        np.testing.assert_allclose(np.exp(distribution.logsf(POINTS)).ravel(), 1 - cdf, atol=1e-5)
        np.testing.assert_allclose(np.exp(distribution.logpdf(x)).ravel(), slope, atol=1e-5)
        np.testing.assert_allclose(distribution.quantile(cdf, 1 - cdf).ravel(), POINTS, atol=1e-4)


def test_variates_are_normal_and_independent_between_streams():
    seeds = hash_draws(np.random.default_rng(0).normal(size=(4000, 3)))
    scores = generate_normals(seeds[:, None], np.arange(4))
    assert stats.kstest(scores.ravel(), "norm").pvalue > 0.01
    np.testing.assert_allclose(np.corrcoef(scores.T), np.eye(4), atol=0.06)


def test_johnson_logistic_base_has_one_index_per_tail():
    base, x = (
        JohnsonLogisticBase(1.0, 2.0, 1.0, 3.0, 1.0),
        np.array([-1e7, -1e6, 0.5, 1.5, 1e6, 1e7]),
    )
    slopes = np.diff(base.logit(x))[[0, -1]] / np.log(10)
    np.testing.assert_allclose(slopes, [3, 1], rtol=1e-4)
    np.testing.assert_allclose(base.from_logit(base.logit(x)), x)
    x = np.linspace(-9, 9, 19)
    cdf_above, cdf_below = (stats.logistic.cdf(base.logit(x + step)) for step in (1e-5, -1e-5))
    np.testing.assert_allclose(np.exp(base.logpdf(x)), (cdf_above - cdf_below) / 2e-5, rtol=1e-6)
