"""What ArviZ computes from weighted, rounded and censored rows."""

from functools import partial

import arviz as az
import numpy as np
import pytest
import xarray as xr
from arviz_stats.survival import generate_survival_curves, kaplan_meier
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import pymc_npdensity as npd
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.stats.resampling import resample_rows
from tests.helpers import run_short_fit

ROUNDED = np.sort(np.random.default_rng(0).normal(10, 1.5, 600).round(1))
VALUES, COUNTS = np.unique(ROUNDED, return_counts=True)


run_fit = partial(run_short_fit, draws=300)


def assert_uniform_pit(idata):
    assert stats.kstest(az.loo_pit(idata)["y"], "uniform").pvalue > 0.05


def test_counts_give_the_groups_of_repeated_rows(tmp_path):
    post = run_fit(VALUES, weights=COUNTS)
    weighted, repeated = post.add_groups(0), run_fit(ROUNDED).add_groups(0)
    for group in ("observed_data", "log_likelihood", "posterior_predictive"):
        np.testing.assert_allclose(weighted[group]["y"], repeated[group]["y"])
    assert az.loo(weighted).elpd == pytest.approx(post.loo().elpd, abs=0.1)
    assert_uniform_pit(weighted)
    az.plot_ppc_dist(weighted, num_samples=5, backend="none")

    weighted.to_netcdf(tmp_path / "fit.nc")
    reopened = npd.posterior(xr.load_datatree(tmp_path / "fit.nc"))
    assert repr(reopened) == repr(post)
    np.testing.assert_array_equal(reopened.loo().elpd_i, post.loo().elpd_i)
    xr.testing.assert_equal(reopened.add_groups(0)["log_likelihood"], weighted["log_likelihood"])


def test_huge_counts_raise_before_any_allocation():
    post = run_fit(VALUES, "polya_tree", weights=COUNTS * 1e7, resolution=0)
    with pytest.raises(ValueError, match="6,000,000,000 observations"):
        post.add_groups()


def test_nearly_integer_weights_give_the_same_dse():
    def compute_dse(y, **kwargs):
        fits = {
            prior: run_fit(y, prior, **kwargs).loo()
            for prior in ("logistic_gp", "exponential_series")
        }
        return az.compare(fits, round_to="none")["dse"].max()

    assert compute_dse(VALUES, weights=COUNTS + 1e-6) == pytest.approx(
        compute_dse(ROUNDED), rel=0.1
    )


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_sampling_weights_score_the_population():
    # Negative values of N(0, 1) are sampled a third as often, and the weights undo that.
    rng = np.random.default_rng(0)
    y = np.abs(rng.normal(size=500)) * np.where(rng.random(500) < 0.25, -1, 1)
    weights = np.where(y < 0, 4.5, 1.5)
    post = run_fit(y, weights=weights)
    result, effective_size = post.loo(), weights.sum() ** 2 / (weights @ weights)
    assert result.n_data_points == 500
    expected = effective_size * np.average(stats.norm.logpdf(y), weights=weights)
    assert result.elpd == pytest.approx(expected, abs=4)
    idata = post.add_groups(0)
    assert idata["observed_data"]["y"].size == round(effective_size)
    assert az.loo(idata).elpd == pytest.approx(result.elpd, abs=4)
    assert_uniform_pit(idata)


@pytest.mark.parametrize("design", ["random", "fixed", "rounded"])
def test_censored_rows_give_uniform_pit_and_kaplan_meier(design):
    # Scrambled Sobol points keep the sampling error of the Kaplan-Meier curve small.
    levels = stats.qmc.Sobol(2, rng=0).random(512).T
    times = stats.weibull_min(1.5, scale=100).ppf(levels[0])
    limits = np.full(512, 120.0) if design == "fixed" else stats.expon(scale=100).ppf(levels[1])
    y = np.minimum(times, limits)
    y = y.round() + 1 if design == "rounded" else y
    idata = run_fit(y, event=times < limits, support=(0, None)).add_groups(0)
    assert_uniform_pit(idata)
    assert np.interp(100, *kaplan_meier(idata, "y")["y"].values) == pytest.approx(0.37, abs=0.05)
    assert stats.ks_2samp(y, idata["posterior_predictive"]["y"].values.ravel()).statistic < 0.04
    curves = generate_survival_curves(idata, "y", "predictions", 10, None)["y"]
    survival = [np.interp(100, *curves.isel(sample=index).values) for index in range(10)]
    assert np.mean(survival) == pytest.approx(0.37, abs=0.06)


@pytest.mark.parametrize("design", ["left", "bins"])
def test_intervals_give_uniform_pit(design):
    y, limits = np.random.default_rng(0).normal(size=(2, 400))
    interval = {
        "left": (np.where(y < limits, -np.inf, y), np.maximum(y, limits)),
        "bins": (np.floor(y), np.floor(y) + 1),
    }[design]
    assert_uniform_pit(run_fit(interval=interval).add_groups(0))


@given(st.lists(st.floats(0.5, 30), min_size=2, max_size=20).map(np.array))
def test_resampling_keeps_the_weighted_cdf(weights):
    values = -np.arange(len(weights), dtype=float)
    resampled = values[resample_rows(Observations(values, values, weights))]
    cdf, expected = (
        np.average(x[:, None] <= values, axis=0, weights=row_weights)
        for x, row_weights in ((resampled, None), (values, weights))
    )
    assert abs(cdf - expected).max() <= 0.5 / len(resampled) + 1e-12
