"""Groups, covariates, bivariate densities and fitted densities in PyMC models."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_npdensity as npd
from tests.helpers import INTERPRETED, evaluate_graph, run_short_fit

RNG = np.random.default_rng(0)
X, GROUP = RNG.uniform(0, 2, 150), RNG.choice(["a", "b", "c"], 150)
Y = RNG.gamma(4, np.exp(X / 2) * np.where(GROUP == "b", 2, 1))
UNCOMPILED = {"compile_kwargs": {"mode": INTERPRETED}, "random_seed": 0}


def test_a_model_block_agrees_with_fit():
    """The model block's likelihood is a graph, and that of `fit` is a compiled kernel."""
    rows = npd.Recorded(np.minimum(Y, 15), event=Y < 15)
    with pm.Model():
        f = npd.LogisticGP("f", data=rows, support=(0, None))
        npd.Density("y", f, group=GROUP, given=X, observed=rows)
        idata = pm.sample(
            400, tune=300, chains=2, target_accept=0.95, random_seed=0, progressbar=False
        )
    block = npd.posterior(idata)
    reference = run_short_fit(rows.y, event=Y < 15, by=GROUP, given=X, support=(0, None))
    actual, expected = (post.draws.cdf([3.0, 7.0, 12.0], given=1.0) for post in (block, reference))
    sd = expected.std(("chain", "draw"))
    assert (np.abs((actual - expected).mean(("chain", "draw"))) < 0.3 * sd).all()
    np.testing.assert_allclose(actual.std(("chain", "draw")), sd, rtol=0.3)


@pytest.mark.parametrize("prior", [npd.LogisticGP, npd.ExponentialSeries])
@pytest.mark.parametrize("conditioning", [{"group": GROUP}, {"given": X}, {"lags": 1}], ids=list)
def test_draws_and_logp_are_those_of_the_reader(prior, conditioning):
    with pm.Model() as model:
        npd.Density("y", prior("f", data=Y), observed=Y, **conditioning)
        idata = pm.sample_prior_predictive(4, **UNCOMPILED)
    y, query = (Y[1:], {"given": Y[:-1]}) if "lags" in conditioning else (Y, conditioning)
    draws, replicates = npd.prior_draws(idata).draws, idata["prior_predictive"]["y"].values[0]
    levels = [draws.cdf(row, **query).values[0, index] for index, row in enumerate(replicates)]
    assert stats.kstest(np.ravel(levels), "uniform").pvalue > 0.001
    values = {rv: idata["prior"][rv.name].values[0, 0] for rv in model.free_RVs}
    fixed = pm.do(model, values)
    logp = evaluate_graph(pm.logp(fixed["y"], y))
    np.testing.assert_allclose(logp, draws.logpdf(y, **query)[0, 0], rtol=1e-6)


@pytest.mark.parametrize("prior", [npd.LogisticGP, npd.PolyaTree])
def test_a_bivariate_prior_integrates_to_one(prior):
    table = np.c_[X + np.log(Y), np.log(Y)]
    with pm.Model() as model:
        npd.Density("y", prior("f", data=table), observed=table)
    initial_point = model.initial_point()
    assert np.isfinite(model.compile_logp(mode=INTERPRETED)(initial_point))
    tilts = model.replace_rvs_by_values(model.deterministics)
    values = model.compile_fn(tilts, inputs=model.value_vars, mode=INTERPRETED)(initial_point)
    idata = pm.sample_prior_predictive(
        1, model, [variable.name for variable in model.deterministics], **UNCOMPILED
    )
    for variable, value in zip(model.deterministics, values, strict=True):
        idata["prior"][variable.name].values[0, 0] = value
    axis = np.linspace(-3, 9, 241)
    pdf = npd.prior_draws(idata).pdf(np.stack(np.meshgrid(axis, axis), axis=-1))
    assert float(pdf.sum()) * 0.05**2 == pytest.approx(1, abs=0.02)


def test_changed_covariates_are_rejected():
    with pm.Model():
        npd.Density("y", npd.LogisticGP("f", data=Y), given=pm.Data("x", X), observed=Y)
        pm.set_data({"x": X[::-1]})
        with pytest.raises(AssertionError, match="`x` was changed"):
            pm.sample_prior_predictive(1, **UNCOMPILED)


def test_a_regression_baseline_cannot_be_reused():
    with pm.Model():
        f = npd.LogisticGP("f", data=Y)
        npd.Density("y", f, group=GROUP, observed=Y)
        with pytest.raises(ValueError, match="prior of its own"):
            npd.Density("z", f, observed=Y)


@pytest.mark.parametrize("prior", ["logistic_gp", "polya_tree"])
def test_a_fit_as_a_prior_has_its_predictive_density(prior):
    post, x = run_short_fit(Y, prior, support=(0, None)), np.array([0.5, 4.0, 9.0, 60.0])
    with pm.Model() as model:
        theta = post.to_pymc("theta")
    assert model.free_RVs == [theta] and model.rvs_to_transforms[theta] is not None
    np.testing.assert_allclose(evaluate_graph(pm.logp(theta, x)), post.logpdf(x), atol=5e-3)
    np.testing.assert_allclose(evaluate_graph(pm.logcdf(theta, x)), post.logcdf(x), atol=5e-3)


def test_a_fit_as_a_prior_gives_the_posterior_of_bayes_rule():
    post, x = run_short_fit(Y, by=GROUP, support=(0, None)), np.linspace(0.01, 40, 2000)
    with pm.Model():
        pm.Normal("z", post.to_pymc("theta", group="a"), 3, observed=10)
        idata = pm.sample(1000, chains=2, random_seed=0, progressbar=False)
    weights = post.pdf(x, group="a").values * stats.norm.pdf(10, x, 3)
    assert float(idata["posterior"]["theta"].mean()) == pytest.approx(
        np.average(x, weights=weights), abs=0.3
    )
