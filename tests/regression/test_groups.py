"""Groups: pooling, new groups and contrasts."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import pymc_npdensity as npd
from pymc_npdensity.regression.terms import _build_haar_contrasts
from tests.helpers import integrate_between_knots, run_short_fit

TRUE_DISTRIBUTIONS = {"a": stats.norm(0, 1), "b": stats.norm(1.5, 1), "c": stats.norm(0.5, 2)}
KNOTS = [-np.inf, *np.linspace(-8, 9, 35), np.inf]


def simulate_data(rows_per_group, seed=0):
    rng = np.random.default_rng(seed)
    y = np.concatenate(
        [truth.rvs(rows_per_group, random_state=rng) for truth in TRUE_DISTRIBUTIONS.values()]
    )
    return y, np.repeat(list(TRUE_DISTRIBUTIONS), rows_per_group)


@pytest.fixture(scope="module")
def post():
    y, by = simulate_data(250)
    return run_short_fit(np.r_[y, 0.3], by=[*by, "singleton"], draws=300)


def test_each_group_recovers_its_density(post):
    x = np.linspace(-8, 9, 400)
    pdf = post.pdf(x)
    assert pdf.dims == ("group", "x")
    for name, truth in TRUE_DISTRIBUTIONS.items():
        assert np.trapezoid(np.abs(pdf.sel(group=name) - truth.pdf(x)), x) < 0.14


@pytest.mark.parametrize("group", ["a", "singleton", "new"])
def test_the_cdf_is_the_integral_of_the_density(post, group):
    for end in (0.5, np.inf):
        knots = np.minimum(KNOTS, end)
        integral = integrate_between_knots(lambda x: post.pdf(x, group=group), knots, 1e-5)
        assert integral == pytest.approx(float(post.cdf(end, group=group)), abs=2e-4)


@given(st.floats(1e-6, 1 - 1e-6), st.sampled_from(["a", "c", "new"]))
def test_quantiles_invert_the_cdf(post, q, group):
    assert float(post.cdf(post.ppf(q, group=group), group=group)) == pytest.approx(q, rel=1e-3)


def test_a_singleton_group_is_pooled_and_a_new_group_is_the_most_uncertain(post):
    posterior_sd = post.draws.median(group=["a", "singleton", "new"]).std(("chain", "draw")).values
    assert posterior_sd[0] < posterior_sd[1] < posterior_sd[2]
    assert 1 < float(post.ppf(0.75, group="singleton") - post.ppf(0.25, group="singleton")) < 4


def test_an_unknown_group_is_treated_as_new_with_a_warning(post):
    with pytest.warns(UserWarning, match="no group 'A'"):
        assert post.pdf(0.0, group="A") == post.pdf(0.0, group="new")


def test_contrasts_match_those_of_normals(post):
    actual = post.contrast("b", "a", q=[0.5])
    mean, sd = actual.mean(("chain", "draw")), actual.std(("chain", "draw"))
    expected = {"prob_greater": stats.norm.cdf(1.5 / 2**0.5), "mean": 1.5, "quantile": 1.5}
    for name, value in expected.items():
        assert abs(mean[name] - value) < 3 * sd[name] < 0.4
    reversed_contrast = post.contrast("a", "b")["prob_greater"]
    np.testing.assert_allclose(actual["prob_greater"] + reversed_contrast, 1, atol=2e-3)


def test_at_returns_the_univariate_posterior_of_a_group(post):
    group_posterior, x = post.at("c"), np.linspace(-4, 5, 7)
    np.testing.assert_allclose(
        group_posterior.draws.pdf(x), post.draws.pdf(x, group="c"), rtol=5e-3
    )
    assert group_posterior.observations.counts.sum() == 250
    assert group_posterior.summary().loc["sd", "mean"] == pytest.approx(2, abs=0.25)


def test_new_values_follow_the_predictive(post):
    values = post.rvs(3000, 0, group="c").values
    assert stats.kstest(values, lambda x: post.cdf(x, group="c").values).pvalue > 0.01


def test_distances_are_means_over_the_groups(post):
    names, first_draw = list(TRUE_DISTRIBUTIONS), {"chain": 0, "draw": 0}
    group_distances = {
        metric: np.array(
            [
                npd.distance(post.at(group), TRUE_DISTRIBUTIONS[group], metric)[first_draw]
                for group in names
            ]
        )
        for metric in ("hellinger", "kl")
    }
    expected = {
        "hellinger": np.sqrt((group_distances["hellinger"] ** 2).mean()),
        "max_hellinger": group_distances["hellinger"].max(),
        "hellinger_q": group_distances["hellinger"].mean(),
        "kl": group_distances["kl"].mean(),
    }
    for metric, value in expected.items():
        actual = npd.distance(post, TRUE_DISTRIBUTIONS, metric, group=names)[first_draw]
        assert float(actual) == pytest.approx(value, rel=0.02)
    with pytest.raises(ValueError, match="no entry for 'singleton'"):
        npd.concentration(post, TRUE_DISTRIBUTIONS)


@pytest.mark.filterwarnings("ignore:Estimated shape", "ignore:Pareto k")
def test_loo_scores_match_the_true_log_density(post):
    y, by = simulate_data(250)
    scores = post.loo().elpd_i.values[:-1]
    expected = [TRUE_DISTRIBUTIONS[name].logpdf(value) for value, name in zip(y, by, strict=True)]
    assert abs(np.mean(scores - expected)) < 0.02
    idata = npd.posterior(post.idata.copy()).add_groups(0)
    lppd = special.logsumexp(idata["log_likelihood"]["y"], axis=(0, 1), b=1 / 600)
    np.testing.assert_allclose(lppd[:-1], post.logpdf(y, group=by))


def test_summary_and_repr_name_the_groups(post):
    assert post.summary().loc[("b", "median"), "mean"] == pytest.approx(1.5, abs=0.2)
    assert "4 groups" in repr(post)


def test_a_fit_round_trips_through_netcdf(post, tmp_path):
    post.idata.to_netcdf(tmp_path / "fit.nc")
    loaded = npd.posterior(xr.load_datatree(tmp_path / "fit.nc"))
    xr.testing.assert_identical(loaded.band([0.0, 1.0]), post.band([0.0, 1.0]))
    xr.testing.assert_equal(loaded.sizes, post.sizes)


def test_results_are_invariant_to_containers_and_units():
    (y, by), x = simulate_data(25), np.array([-1.0, 2.0])
    options = {"draws": 150, "resolution": 0}
    expected = run_short_fit(y, by=by, **options).cdf(x).values
    for labels in (pd.Series(by, dtype="category"), pl.Series(by)):
        np.testing.assert_array_equal(run_short_fit(list(y), by=labels, **options).cdf(x), expected)
    scaled = run_short_fit(1e9 + 1e3 * y, by=by, **options).cdf(1e9 + 1e3 * x)
    np.testing.assert_allclose(scaled, expected, atol=0.03)


def test_a_date_group_is_selected_by_its_string():
    days = np.repeat(np.array(["2020-01-01", "2020-01-02"], "datetime64[ns]"), 30)
    post = run_short_fit(np.random.default_rng(0).normal(np.repeat([0, 5], 30)), by=days, draws=100)
    assert post.cdf(2.5, group="2020-01-02") == post.cdf(2.5, group=days[-1]) < 0.1


def test_atoms_have_a_mass_in_each_group():
    rng = np.random.default_rng(1)
    by = np.repeat([0, 1], 200)
    y = rng.gamma(2, 1 + by) * (rng.random(400) > np.where(by, 0.1, 0.5))
    post = run_short_fit(y, by=by, support=(0, None))
    np.testing.assert_allclose(
        post.atoms.values.ravel(), [(y[by == group] == 0).mean() for group in (0, 1)], atol=0.03
    )
    assert (post.cdf(-1e-9) == 0).all()
    actual = post.contrast(0, 1).mean(("chain", "draw"))
    pairs = y[:200, None] - y[200:]
    assert float(actual["prob_greater"]) == pytest.approx((pairs > 0).mean(), abs=0.03)
    assert float(actual["prob_equal"]) == pytest.approx((pairs == 0).mean(), abs=0.015)


def test_the_contrasts_of_many_groups_are_orthonormal_and_sparse():
    basis = _build_haar_contrasts(np.random.default_rng(0).poisson(5, 301))
    np.testing.assert_allclose((basis @ basis.T).toarray(), np.eye(301) - 1 / 301, atol=1e-12)
    assert basis.nnz < 301 * 10
