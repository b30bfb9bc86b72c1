"""The contract of an observation model. A new model is one entry of `CASES`."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import pymc_npdensity as npd
from pymc_npdensity.distributions.bases import LomaxBase
from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.distributions.grid_density import GridDensity, normalize_tilt
from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.kernels.grid_likelihood import compute_log_likelihood
from pymc_npdensity.observations.aggregation import aggregate_observations
from pymc_npdensity.observations.information import compute_information
from pymc_npdensity.observations.likelihood import compute_pointwise_logp
from pymc_npdensity.observations.model import ModeledSample
from tests.helpers import INTERPRETED, evaluate_graph, run_short_fit
from tests.observations.example_models import GaussianError, SizeBiased

SUPPORT = (0, None)
TRUTH = stats.gamma(9)
ROW_COUNT = 300
FIRST_ROWS = np.arange(80)
ERROR_SD = np.resize([1.0, 2.0], ROW_COUNT)


class Case(NamedTuple):
    sample_arguments: Callable[[np.random.Generator], dict[str, Any]]
    """Return the data arguments of `fit`, for `ROW_COUNT` rows whose true density is `TRUTH`."""
    compute_likelihood: Callable[..., float]
    """Return one row's likelihood from (integrate, pdf, observations, row), by its definition."""


def sample_truth(rng):
    return TRUTH.rvs(ROW_COUNT, random_state=rng)


def sample_censored_rows(rng):
    values = TRUTH.ppf(rng.uniform(TRUTH.cdf(4), 1, ROW_COUNT))
    return {"y": np.minimum(values, 13), "event": values < 13, "truncation": (4, None)}


CASES = {
    "rounded": Case(
        lambda rng: {"y": sample_truth(rng).round()},
        lambda integrate, pdf, rows, k: integrate(pdf, rows.lower[k] - 0.5, rows.lower[k] + 0.5),
    ),
    "censored": Case(
        sample_censored_rows,
        lambda integrate, pdf, rows, k: (
            (pdf(rows.lower[[k]])[0] if rows.upper[k] < np.inf else integrate(pdf, 13))
            / integrate(pdf, 4)
        ),
    ),
    "size_biased": Case(
        lambda rng: {"y": SizeBiased(power=2.0).observe(rng.gamma(11, size=ROW_COUNT))},
        lambda integrate, pdf, rows, k: (
            rows.lower[k] ** 2 * pdf(rows.lower[[k]])[0] / integrate(lambda x: x**2 * pdf(x))
        ),
    ),
    "gaussian_error": Case(
        lambda rng: {"y": GaussianError(ERROR_SD).observe(rng.normal(sample_truth(rng), ERROR_SD))},
        lambda integrate, pdf, rows, k: integrate(
            lambda x: stats.norm.pdf(rows.lower[k], x, ERROR_SD[k]) * pdf(x)
        ),
    ),
}
pytestmark = pytest.mark.parametrize("case", CASES)


@cache
def get_arguments(case):
    return CASES[case].sample_arguments(np.random.default_rng(1))


@cache
def get_observations(case):
    return npd.Recorded(**get_arguments(case)).parse(SUPPORT, None)


@cache
def get_fit(case):
    return run_short_fit(**get_arguments(case), support=SUPPORT, draws=250)


def build_distribution(seed=0, is_piecewise_constant=False):
    """Return a density near `TRUTH` with a random perturbation at each knot."""
    knots = np.r_[0, np.linspace(1, 30, 40), np.inf]
    grid = Grid(LomaxBase(0.0, 9.0, 8.0), knots, is_piecewise_constant)
    x = np.clip(knots, 1, 30)[: grid.size]
    tilt = (
        TRUTH.logpdf(x) - grid.base.logpdf(x) + np.random.default_rng(seed).normal(0, 0.3, len(x))
    )
    return MixedDistribution(GridDensity(grid, normalize_tilt(grid, tilt)))


def integrate_by_midpoints(function, lower=0.0, upper=1000.0):
    edges = lower + (upper - lower) * np.linspace(0, 1, 20_001) ** 2
    return function(edges[1:] / 2 + edges[:-1] / 2) @ np.diff(edges)


def test_pointwise_logp_matches_quadrature(case):
    distribution, observations = build_distribution(), get_observations(case)
    rows = np.r_[0:6, observations.lower.argmin(), observations.lower.argmax()]
    expected = [
        CASES[case].compute_likelihood(
            integrate_by_midpoints, lambda x: np.exp(distribution.logpdf(x)), observations, row
        )
        for row in rows
    ]
    actual = compute_pointwise_logp(distribution, observations.select_rows(rows))
    np.testing.assert_allclose(actual, np.log(expected), atol=2e-3)


@given(seed=st.integers(0, 2**32), is_piecewise_constant=st.booleans())
def test_kernel_matches_pointwise_logp(case, seed, is_piecewise_constant):
    density = build_distribution(seed, is_piecewise_constant).density
    rng = np.random.default_rng(seed)
    observations = get_observations(case).select_rows(rng.integers(ROW_COUNT, size=40))

    def compute_reference(tilt):
        normalized = GridDensity(density.grid, normalize_tilt(density.grid, tilt))
        return compute_pointwise_logp(MixedDistribution(normalized), observations).sum()

    statistics, constant = aggregate_observations(observations).compute_grid_statistics(
        density.grid
    )
    value, gradient = compute_log_likelihood(statistics, density.tilt + 3)
    actual = value + constant - observations.total_log_rounding_width
    assert actual == pytest.approx(compute_reference(density.tilt), abs=1e-6)
    step = 1e-5 * rng.normal(size=len(gradient))
    expected = compute_reference(density.tilt + step) - compute_reference(density.tilt - step)
    assert 2 * gradient @ step == pytest.approx(expected, abs=1e-9)


def test_graph_of_total_matches_pointwise_logp(case):
    distribution, observations = build_distribution(), get_observations(case)
    density = distribution.density
    symbolic = MixedDistribution(GridDensity(density.grid, pt.as_tensor(density.tilt), pt))
    actual = evaluate_graph(observations.model.compute_total_logp(symbolic, observations))
    assert actual == pytest.approx(compute_pointwise_logp(distribution, observations).sum())


def test_information_matches_finite_differences_at_posterior_mean(case):
    density = get_fit(case).predictive.continuous_density.density
    grid, tilt = density.grid, density.tilt
    statistics, _ = aggregate_observations(get_observations(case)).compute_grid_statistics(grid)
    z = (np.clip(grid.knots, 4, 16) - 9) / 3
    basis = np.c_[z, z**2 - 1]
    information, anchor = compute_information(statistics, basis, tilt)
    gradients = [
        [compute_log_likelihood(statistics, tilt + sign * 1e-6 * column)[1] for column in basis.T]
        for sign in (-1, 1)
    ]
    expected = np.subtract(*gradients) @ basis / 2e-6
    # Negative expected counts are clipped to 0, which can only add information.
    ratios = np.diag(information - np.outer(anchor, anchor)) / np.diag(expected)
    assert ((ratios > 0.97) & (ratios < 1.3)).all(), ratios


def test_replicates_of_true_density_resemble_data(case):
    distribution, observations = build_distribution(), get_observations(case)
    grid, rng = distribution.density.grid, np.random.default_rng(0)
    x = np.clip(grid.knots, 1, 30)
    tilt = normalize_tilt(grid, TRUTH.logpdf(x) - grid.base.logpdf(x))
    true_values = observations.model.sample_true_values(
        MixedDistribution(GridDensity(grid, tilt)), observations, rng.random((100, ROW_COUNT))
    )
    replicates = observations.model.simulate(true_values, observations, rng)
    samples = [CASES[case].sample_arguments(rng) for _ in range(40)]
    expected = [getattr(sample["y"], "values", sample["y"]) for sample in samples]
    assert stats.ks_2samp(replicates.ravel(), np.ravel(expected)).statistic < 0.02


def test_fit_recovers_true_cdf(case):
    levels = np.array([0.1, 0.5, 0.9])
    cdf = get_fit(case).draws.cdf(TRUTH.ppf(levels)).values.reshape(-1, 3)
    # Ignoring the size bias gives an error of 0.24 at the median.
    errors = np.abs(cdf.mean(axis=0) - levels)
    assert (errors < 3 * cdf.std(axis=0)).all() and errors.max() < 0.08


def test_model_block_has_same_pointwise_logp(case):
    data = npd.Recorded(**get_arguments(case))
    fitted = get_fit(case)
    with pm.Model() as model:
        npd.Density("y", fitted, observed=data)
    expected = compute_pointwise_logp(fitted.predictive.continuous_density, get_observations(case))
    actual = model.compile_fn(model.logp(sum=False)[0], inputs=[], mode=INTERPRETED)({})
    np.testing.assert_allclose(actual, expected, rtol=1e-8)


def select_first_rows(argument):
    if isinstance(argument, ModeledSample):
        return argument.model.select_rows(FIRST_ROWS).observe(argument.values[FIRST_ROWS])
    return argument[FIRST_ROWS] if isinstance(argument, np.ndarray) else argument


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_saved_fit_has_same_loo_and_arviz_groups(case, tmp_path):
    # `loo` refits the influential rows, so this fit is a smaller one.
    arguments = {key: select_first_rows(value) for key, value in get_arguments(case).items()}
    fitted = run_short_fit(**arguments, support=SUPPORT, draws=250)
    fitted.idata.to_netcdf(tmp_path / "fit.nc")
    reopened = npd.posterior(xr.load_datatree(tmp_path / "fit.nc"))
    assert repr(reopened) == repr(fitted)
    result = reopened.loo()
    observations = get_observations(case).select_rows(FIRST_ROWS)
    expected = compute_pointwise_logp(fitted.predictive.continuous_density, observations)
    assert 0.5 < expected.sum() - result.elpd < 10
    idata = reopened.add_groups(0)
    assert az.loo(idata).elpd == pytest.approx(result.elpd, abs=0.5)
    assert stats.kstest(az.loo_pit(idata)["y"], "uniform").pvalue > 0.05
