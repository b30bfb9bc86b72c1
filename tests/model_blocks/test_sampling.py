"""Complete model blocks, compiled and sampled."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pymc_npdensity as npd
from tests.helpers import INTERPRETED, run_short_fit

Y = np.random.default_rng(0).gamma(3, size=120)
X = np.quantile(Y, [0.1, 0.5, 0.9])
QUIET = {"random_seed": 1, "progressbar": False, "quiet": True}
UNCOMPILED = {"progressbar": False, "compile_kwargs": {"mode": INTERPRETED}}


def assert_same_posterior(first, second, x=X):
    actual, expected = (post.draws.logpdf(x) for post in (first, second))
    dims, mcse = ["chain", "draw"], np.hypot(az.mcse(actual), az.mcse(expected))
    assert (np.abs(actual.mean(dims) - expected.mean(dims)) < 4 * mcse).all()
    np.testing.assert_allclose(actual.std(dims), expected.std(dims), rtol=0.13)


@pytest.mark.filterwarnings("ignore:Pareto k", "ignore:Estimated shape parameter")
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_galaxies_from_a_nested_model_to_arviz(tmp_path):
    y = npd.datasets.galaxies()
    with pm.Model(coords={"galaxy": np.arange(82) + 100}) as model:
        with pm.Model("inner"):
            f = npd.LogisticGP("f", data=y)
            npd.Density("y", f, observed=y, dims="galaxy")
        idata = pm.sample(chains=4, **QUIET)
    idata.to_netcdf(tmp_path / "fit.nc")
    post = npd.posterior(xr.load_datatree(tmp_path / "fit.nc"), "inner::f")
    assert post.diagnostics.divergences == 0 and post.diagnostics.r_hat <= 1.01
    reference = run_short_fit(y, draws=2000)
    assert post.loo().elpd == pytest.approx(reference.loo().elpd, abs=1.5)
    assert_same_posterior(post, reference, np.array([10.0, 20, 23, 30]))

    short_trace = idata.sel(draw=slice(0, 19))
    with model:
        pm.compute_log_likelihood(short_trace, **UNCOMPILED)
        pm.sample_posterior_predictive(
            short_trace, extend_inferencedata=True, random_seed=0, **UNCOMPILED
        )
    reader_trace = post.add_groups(random_seed=0)
    assert reader_trace["log_likelihood"]["inner::y"].dims == ("chain", "draw", "galaxy")
    offsets = reader_trace["constant_data"]["inner::y_loo_offset"].values
    np.testing.assert_allclose(
        short_trace["log_likelihood"]["inner::y"],
        reader_trace["log_likelihood"]["inner::y"][:, :20] - offsets,
    )
    assert (
        stats.kstest(
            post.cdf(short_trace["posterior_predictive"]["inner::y"].values[..., :4].ravel()),
            "uniform",
        ).pvalue
        > 1e-3
    )


def test_nuts_on_a_classical_tree_matches_its_conjugate_posterior():
    concentrations, edges = np.array([1.0, 4.0, 9.0]), stats.gamma(2).ppf(np.linspace(0, 1, 9))
    with pm.Model():
        f = npd.PolyaTree("f", data=Y, base=pm.Gamma.dist(2, 1), concentration=concentrations)
        npd.Density("y", f, observed=Y)
        post = npd.posterior(pm.sample(2000, chains=2, **QUIET), "f")
    cdf, counts = post.draws.cdf(edges).values.reshape(-1, 9), np.histogram(Y, edges)[0]
    for level, width in enumerate((4, 2, 1)):
        for start in range(0, 8, 2 * width):
            middle, stop = start + width, start + 2 * width
            left_share = (cdf[:, middle] - cdf[:, start]) / (cdf[:, stop] - cdf[:, start])
            beta = stats.beta(
                concentrations[level] / 2 + counts[start:middle].sum(),
                concentrations[level] / 2 + counts[middle:stop].sum(),
            )
            assert stats.kstest(left_share, beta.cdf).statistic < 0.04


def test_the_preconditioning_transform_leaves_the_posterior_unchanged():
    """The reference has no transform, and an explicit hyperprior equal to the default one."""
    prior_kwargs = {"base": pm.Gamma.dist(2, 1), "terms": 4, "decay": 1.0}
    with pm.Model():
        f = npd.ExponentialSeries(
            "f", **prior_kwargs, sigma=pm.LogNormal("s", 0, 1), default_transform=None
        )
        npd.Density("y", f, observed=Y)
        untransformed = npd.posterior(pm.sample(2000, chains=2, target_accept=0.95, **QUIET), "f")
    assert_same_posterior(
        untransformed, run_short_fit(Y, "exponential_series", prior_kwargs=prior_kwargs, draws=2000)
    )


@pytest.mark.parametrize("sampler", ["pymc", "numpyro"])
@pytest.mark.filterwarnings("ignore:There are not enough devices", "ignore:os.fork")
def test_other_samplers_give_the_posterior_of_fit(sampler):
    prior_kwargs = {"knots": 12, "support": (0, None)}
    with pm.Model():
        npd.Density("y", npd.LogisticGP("f", data=Y, **prior_kwargs), observed=Y)
        idata = pm.sample(
            700, tune=300, chains=2, cores=1, nuts_sampler=sampler, target_accept=0.9, **QUIET
        )
    reference = run_short_fit(Y, prior_kwargs={"knots": 12}, support=(0, None), draws=2000)
    assert_same_posterior(npd.posterior(idata, "f"), reference)


@pytest.mark.filterwarnings("ignore:There are not enough devices")
def test_an_adaptive_tree_under_jax():
    """NumPyro's first steps are large, and must not find a mode that is only rounding error."""
    y = np.random.default_rng(0).gamma(3, size=200)
    with pm.Model():
        npd.Density("y", npd.PolyaTree("f", data=y), observed=y)
        idata = pm.sample(
            1000, tune=400, chains=2, nuts_sampler="numpyro", **{**QUIET, "random_seed": 0}
        )
    diagnostics = npd.DensityPosterior(idata).diagnostics
    assert diagnostics.divergences == 0 and diagnostics.r_hat < 1.02


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_regression_with_data_containers():
    rng = np.random.default_rng(2)
    x = rng.normal(size=200)
    y = 1 + 2 * x + rng.gumbel(size=200)
    residuals = y - np.polyval(np.polyfit(x, y, 1), x)
    with pm.Model(coords={"row": np.arange(200)}) as model:
        f = npd.ExponentialSeries("f", data=residuals, terms=4)
        slope = pm.Normal("slope", 0, 10)
        loc = y.mean() - 2 * x.mean() + slope * pm.Data("x", x, dims="row")
        npd.Density("y", f, loc=loc, observed=pm.Data("response", y, dims="row"), dims="row")
        idata = pm.sample(400, chains=2, **QUIET)
        pm.set_data({"x": [0.0, 10.0], "response": [0.0, 0.0]}, coords={"row": [0, 1]})
        predictions = pm.sample_posterior_predictive(idata, random_seed=0, **UNCOMPILED)
    assert float(idata.posterior["slope"].mean()) == pytest.approx(2, abs=0.2)
    medians = predictions.posterior_predictive["y"].median(["chain", "draw"]).values
    assert medians[1] - medians[0] == pytest.approx(20, abs=2)
    with pytest.raises(ValueError, match="compute_log_likelihood"):
        npd.DensityPosterior(idata).loo()
    assert model["y"].eval(mode=INTERPRETED).shape == (2,)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_do_and_observe_give_the_closed_form_logp():
    with pm.Model() as model:
        f = npd.ExponentialSeries(
            "f", support=(0, 1), terms=1, basis=lambda u: u, sigma=1.0, decay=0
        )
        npd.Density("y", f, shape=3)
    y = np.array([0.2, 0.5, 0.9])
    intervened = pm.observe(pm.do(model, {"f": np.array([2.0, 0.0])}), {"y": y})
    logp = intervened.compile_logp(mode=INTERPRETED)({})
    assert logp == pytest.approx(np.sum(2 * y + np.log(2 / np.expm1(2))))


def test_a_fit_that_needs_pymc_gives_the_same_posterior():
    """Censored, rounded, with an atom: the model block's likelihood against the compiled one."""
    y = np.round(np.where(Y < 1.5, 0, Y), 1)
    options = {"event": y < 5, "support": (0, None), "draws": 1500}
    prior_kwargs = {"terms": 4, "decay": 1.0}
    compiled = run_short_fit(
        np.minimum(y, 5), "exponential_series", prior_kwargs=prior_kwargs, **options
    )
    prior_kwargs["sigma"] = pm.LogNormal.dist(0, 1)
    through_pymc = run_short_fit(
        np.minimum(y, 5), "exponential_series", prior_kwargs=prior_kwargs, **options
    )
    assert_same_posterior(compiled, through_pymc, np.array([2.0, 3.0, 4.5]))
    assert through_pymc.atoms.item() == pytest.approx(compiled.atoms.item(), abs=0.005)
    assert (
        through_pymc.observations.describe_recording() == compiled.observations.describe_recording()
    )
