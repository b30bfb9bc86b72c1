"""`loo()` against refits, for priors that depend on the data."""

from functools import partial

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pymc_npdensity as npd
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.refitting import loo_correction
from pymc_npdensity.stats.influence import refit_influential_rows
from tests.helpers import PRIORS, run_short_fit

WITH_OUTLIER = np.r_[stats.norm.rvs(size=99, random_state=0), 30.0]


run_fit = partial(run_short_fit, draws=300)


def score_by_refit(y, index, *args, **kwargs):
    return float(run_fit(np.delete(y, index), *args, **kwargs).logpdf(y[index]))


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_outlier_scores_as_by_refit_after_reopening_and_in_arviz(prior, tmp_path):
    run_fit(WITH_OUTLIER, prior).idata.to_netcdf(tmp_path / "fit.nc")
    post = npd.posterior(xr.load_datatree(tmp_path / "fit.nc"))
    expected = score_by_refit(WITH_OUTLIER, 99, prior)
    assert expected < float(post.logpdf(30.0)) - 10
    assert float(post.loo().elpd_i[-1]) == pytest.approx(expected, abs=0.7)
    assert float(az.loo(post.add_groups(0)).elpd_i[-1]) == pytest.approx(expected, abs=0.7)


def test_small_cluster_of_galaxies_scores_as_by_refit():
    y = np.sort(npd.datasets.galaxies())
    expected = [score_by_refit(y, index, "polya_tree") for index in range(9)]
    np.testing.assert_allclose(run_fit(y, "polya_tree").loo().elpd_i[:9], expected, atol=0.5)


def test_refits_are_cached(monkeypatch):
    post = run_fit(WITH_OUTLIER[-30:], "polya_tree")
    expected = post.loo().elpd
    monkeypatch.delattr(loo_correction, "correct_scores")
    assert post.loo().elpd == expected


def test_refits_are_bounded_and_start_with_the_extremes():
    values = np.arange(100.0)
    scores = np.array([-values / 100, np.ones(100), np.zeros(100)])
    elpd = refit_influential_rows(
        Observations(values, values), scores, lambda training, _: training.counts.sum(), 5, 0.7
    )
    assert np.isfinite(elpd).sum() == 5
    assert elpd[[0, -1]].tolist() == [99, 99]


@pytest.mark.filterwarnings("ignore:Pareto k")
def test_outlier_in_a_group_scores_as_by_refit():
    groups = np.arange(100) % 2
    y = WITH_OUTLIER + 3 * groups
    expected = float(run_fit(y[:-1], by=groups[:-1]).logpdf(y[-1], group=1))
    assert float(run_fit(y, by=groups).loo().elpd_i[-1]) == pytest.approx(expected, abs=3)


@pytest.fixture(scope="module")
def two_variable_trace():
    with pm.Model():
        f = npd.LogisticGP("f", data=WITH_OUTLIER)
        npd.Density("a", f, observed=WITH_OUTLIER[:60])
        npd.Density("b", f, observed=WITH_OUTLIER[60:])
        return pm.sample(300, tune=200, chains=2, cores=1, random_seed=0, quiet=True)


@pytest.mark.filterwarnings("ignore:Pareto k")
def test_model_block_scores_both_variables_or_one_by_name(two_variable_trace):
    post = npd.DensityPosterior(two_variable_trace.copy())
    both = post.loo()
    np.testing.assert_allclose(both.elpd_i, run_fit(WITH_OUTLIER).loo().elpd_i, atol=0.7)
    assert float(both.elpd_i[-1]) == pytest.approx(score_by_refit(WITH_OUTLIER, 99), abs=1)
    np.testing.assert_array_equal(post.loo("b").elpd_i, both.elpd_i[60:])
    assert az.loo(post.add_groups(0), var_name="a").elpd == pytest.approx(
        post.loo("a").elpd, abs=0.1
    )
    with pytest.raises(ValueError, match=r"`var_name` must be one of \['a', 'b'\]"):
        post.loo("c")


def test_a_grid_selected_from_other_data_is_not_corrected():
    post = run_fit(WITH_OUTLIER)
    other = run_fit(WITH_OUTLIER + np.random.default_rng(0).normal(size=100))
    assert loo_correction._estimate_block_offsets(post, {"y": other.observations}) == {}


@pytest.mark.filterwarnings("ignore:Pareto k")
def test_outlier_in_a_regression_scores_as_by_refit():
    x = np.linspace(-1, 1, 100)
    with pm.Model():
        f = npd.LogisticGP("f", data=WITH_OUTLIER)
        npd.Density("y", f, loc=pm.Normal("slope", 0, 10) * x, observed=WITH_OUTLIER + 5 * x)
        idata = pm.sample(200, tune=200, chains=2, cores=1, random_seed=0, quiet=True)
        pm.compute_log_likelihood(idata, progressbar=False)
    elpd = float(npd.DensityPosterior(idata).loo().elpd_i[-1])
    assert elpd == pytest.approx(score_by_refit(WITH_OUTLIER, 99), abs=2)
