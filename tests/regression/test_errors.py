"""Regression errors and random effects of unknown density."""

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_npdensity as npd
from tests.helpers import INTERPRETED

SAMPLE_OPTIONS = {"draws": 400, "tune": 400, "chains": 2, "random_seed": 0, "progressbar": False}


def fit_regression(x, y, center):
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, 10), pm.Normal("b", 0, 10)
        npd.Density("y", npd.LogisticGP("f", center=center), loc=a + b * x, observed=y)
        return model, pm.sample(**SAMPLE_OPTIONS, target_accept=0.9)


def test_two_modes_give_a_more_precise_slope_than_least_squares():
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    idata = fit_regression(x, 3 + 2 * x + rng.normal(rng.choice([-2, 2], 400), 0.5), "mean")[1]
    a, b = (idata["posterior"][name].values for name in "ab")
    least_squares_sd = np.hypot(2, 0.5) / 20
    assert abs(b.mean() - 2) < 3 * b.std() < 3 * 0.4 * least_squares_sd
    # The mean of the errors is no better known than under least squares.
    assert abs(a.mean() - 3) < 3 * a.std() and a.std() == pytest.approx(least_squares_sd, rel=0.3)
    np.testing.assert_allclose(npd.posterior(idata).draws.mean(), 0, atol=1e-4)


@pytest.fixture(scope="module")
def quantile_regression():
    """The errors have their 0.8 quantile at zero, and are twice as wide in the later rows."""
    rng = np.random.default_rng(1)
    x, errors = rng.normal(size=400), rng.gamma(5, size=400) - stats.gamma(5).ppf(0.8)
    return x, *fit_regression(x, 1 - x + errors * np.repeat([0.25, 0.5], 200), 0.8)


def test_a_quantile_as_center_gives_quantile_regression(quantile_regression):
    idata = quantile_regression[2]
    a = idata["posterior"]["a"].values
    assert abs(a.mean() - 1) < 3 * a.std() < 0.3
    np.testing.assert_allclose(npd.posterior(idata).draws.cdf(0.0), 0.8)


def test_the_check_rejects_only_for_the_covariate_that_changes_the_errors(quantile_regression):
    x, model, idata = quantile_regression
    assert npd.check_errors(idata, x, model=model)["p_value"] > 0.05
    check = npd.check_errors(idata, np.arange(400), model=model)
    assert check["p_value"] < 0.001
    figure = npd.plot_errors(check).viz["figure"].item()
    assert "The errors change in" in figure.axes[0].get_title()
    plt.close("all")


def test_a_missing_covariate_is_named_by_its_row():
    x, y = np.random.default_rng(0).normal(size=(2, 40))
    x[7] = np.nan
    with pytest.raises(ValueError, match=r"`loc` is missing.*first in row 7"):
        fit_regression(x, y, "median")


def test_bimodal_random_effects_are_recovered():
    rng = np.random.default_rng(2)
    effects = rng.normal(rng.choice([-2, 2], 80), 0.5)
    y = rng.normal(5 + effects, 1, (6, 80))
    with pm.Model():
        f = npd.LogisticGP("f", data=y.mean(axis=0) - y.mean(), center="mean")
        u = npd.Density("u", f, loc=pm.Normal("a", 0, 10), shape=80)
        pm.Normal("y", u, pm.HalfNormal("sigma", 2), observed=y)
        idata = pm.sample(**SAMPLE_OPTIONS)
    pdf = npd.posterior(idata).pdf(np.array([-2, 0, 2]) - effects.mean()).values
    assert pdf[1] < 0.3 * pdf[[0, 2]].min()
    fitted = idata["posterior"]["u"].mean(("chain", "draw"))
    assert np.std(fitted - effects) < np.std(y.mean(axis=0) - effects)


def test_a_centered_latent_value_has_its_density_under_the_transform():
    with pm.Model() as model:
        f = npd.ExponentialSeries("f", base=pm.Gumbel.dist(3, 1), terms=2, center="median")
        u = npd.Density("u", f, shape=2001)
    point = {**model.initial_point(), "u_uncentred__": np.linspace(-2, 18, 2001)}
    outputs = [*model.replace_rvs_by_values([u]), model.logp(u, sum=False)[0]]
    values, logp = model.compile_fn(outputs, inputs=model.value_vars, mode=INTERPRETED)(point)
    assert np.exp(logp[values < 0]).sum() * 0.01 == pytest.approx(0.5, abs=0.005)


def test_the_check_rejects_imputed_values():
    x, y = np.random.default_rng(0).normal(size=(2, 30))
    y[3] = np.nan
    with pm.Model():
        f = npd.LogisticGP("f", center="median")
        with pytest.warns(pm.exceptions.ImputationWarning):
            npd.Density("y", f, loc=pm.Normal("a") + x, observed=y)
        idata = pm.sample_prior_predictive(4, compile_kwargs={"mode": INTERPRETED}, random_seed=0)
        idata["posterior"] = idata["prior"]
        with pytest.raises(ValueError, match="'y' has missing values"):
            npd.check_errors(idata, x)
