"""Both kernels equal the reference likelihood, on any combination of recording arguments."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pymc_npdensity.distributions.bases import JohnsonLogisticBase, UniformBase
from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.distributions.grid_density import GridDensity, normalize_tilt
from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.distributions.support_transform import SupportTransform
from pymc_npdensity.kernels.buffer import pack_buffer
from pymc_npdensity.kernels.density_ops import sum_row_log_likelihoods
from pymc_npdensity.kernels.grid_likelihood import compute_log_likelihood
from pymc_npdensity.observations.aggregation import aggregate_observations
from pymc_npdensity.observations.domain import Domain
from pymc_npdensity.observations.likelihood import compute_pointwise_logp
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.observations.rounding import Rounding
from pymc_npdensity.regression.covariates import RegressionData
from pymc_npdensity.regression.design import Covariate, build_design
from pymc_npdensity.regression.likelihood_inputs import build_regression_inputs
from pymc_npdensity.regression.spec import RegressionSpec
from pymc_npdensity.regression.transformed_data import TransformedRegressionData

ROW_COUNT = 30
LINE_GRID = Grid(JohnsonLogisticBase(0.0, 1.0, 4.0), np.r_[-np.inf, np.linspace(-4, 4, 24), np.inf])
CIRCLE_GRID = Grid(UniformBase(-3.0, 3.0), np.linspace(-3, 3, 14), is_circular=True)
ROUNDINGS = [
    Rounding(),
    Rounding(0.25),
    Rounding(0.25, shift=0.5),
    Rounding(0.25, 0.0, (-1.0, 0.0, 1.0), (1.0,) * 3, (0.4,) * 3),
    Rounding(0.25, 0.0, (), (), (), (-1.0, 0.0), (-0.25, 0.5), (-1.1, -0.2), (-0.2, 0.7)),
]


@st.composite
def generate_observations(draw, domain=Domain()):  # noqa: B008
    """Return rows with a random combination of rounding, atoms, weights, censoring and windows."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    lower = domain.wrap(np.round(4 * rng.normal(size=ROW_COUNT)) / 4)
    upper, window = lower.copy(), None
    if draw(st.booleans()):
        upper[:5] += rng.uniform(0.3, 2, 5)
    if not domain.is_circular:
        if draw(st.booleans()):
            window = lower - rng.exponential(size=ROW_COUNT), np.resize([np.inf, 9.0], ROW_COUNT)
        if draw(st.booleans()):
            upper[5:10], lower[10:15] = np.inf, -np.inf
    weights = rng.gamma(2, size=ROW_COUNT) if draw(st.booleans()) else None
    rounding = draw(st.sampled_from(ROUNDINGS))
    atoms = draw(st.sampled_from([(), (0.0,), (-0.75, 1.0)]))
    return Observations(lower, upper, weights, window, domain, rounding, atoms)


@settings(max_examples=100)
@given(st.data(), st.sampled_from([LINE_GRID, CIRCLE_GRID]), st.booleans(), st.integers(0, 2**32))
def test_grid_kernel_and_total_equal_reference(data, grid, is_piecewise_constant, seed):
    observations = data.draw(generate_observations(Domain(*grid.support, grid.is_circular)))
    grid, rng = (
        replace(grid, is_piecewise_constant=is_piecewise_constant),
        np.random.default_rng(seed),
    )
    tilt = normalize_tilt(grid, rng.normal(size=grid.size))
    masses = rng.dirichlet(np.ones(len(observations.atoms) + 1))
    distribution = MixedDistribution(GridDensity(grid, tilt), observations.atoms, masses)
    expected = observations.counts @ compute_pointwise_logp(distribution, observations)

    statistics, constant = aggregate_observations(observations).compute_grid_statistics(grid, 0.0)
    unnormalized = 3 + np.r_[tilt + np.log(masses[-1]), np.log(masses[:-1])]
    actual = compute_log_likelihood(statistics, unnormalized)[0] + constant
    assert actual - observations.total_log_rounding_width == pytest.approx(expected, abs=1e-3)
    total = observations.model.compute_total_logp(distribution, observations)
    assert total == pytest.approx(expected, abs=1e-8)


@settings(max_examples=50)
@given(generate_observations(), st.integers(0, 2**32))
def test_regression_kernel_equals_reference(observations, seed):
    rng, grid = np.random.default_rng(seed), LINE_GRID
    x = rng.normal(size=(ROW_COUNT, 1))
    design = build_design((Covariate("x"),), x, observations.counts)
    shapes = rng.normal(size=(2, grid.size))
    spec = RegressionSpec(design, SupportTransform(), 0.3, shapes, observations.atoms)
    tilt = normalize_tilt(grid, rng.normal(size=grid.size))
    effects = rng.normal(0, 0.1, (spec.predictor_count + 2, design.node_features.shape[1]))
    distribution = spec.build_distribution(grid, tilt, effects, x)
    expected = observations.counts @ compute_pointwise_logp(distribution, observations)

    data = TransformedRegressionData(
        RegressionData(observations, design, x, np.ones(ROW_COUNT, dtype=bool)), spec.transform
    )
    buffer = pack_buffer(regression=build_regression_inputs(data, grid, spec.pivot, shapes))
    actual = sum_row_log_likelihoods(buffer, np.r_[tilt, effects.ravel()])[0][0] + data.log_jacobian
    assert actual - observations.total_log_rounding_width == pytest.approx(expected, abs=1e-6)
