"""DensityPosterior: the predictive, bands, estimators, summaries, LOO and ArviZ's groups."""

import json
import pickle

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pymc_npdensity as npd
from pymc_npdensity.io.schema import FORMAT_VERSION
from tests.helpers import PRIORS, integrate_between_knots, run_short_fit, select_draws
from tests.results.test_distances import make_degenerate_fit
from tests.saved import write as saved

Y = np.random.default_rng(0).gamma(3, size=150)
X = np.linspace(0.3, 8, 60)
SAMPLE_DIMS = ["chain", "draw"]
pytestmark = pytest.mark.filterwarnings("ignore:Pareto k", "ignore:Estimated shape parameter")


@pytest.fixture(scope="module", params=PRIORS)
def post(request):
    return run_short_fit(Y, request.param, support=(0, None), draws=1000)


def test_results_are_shaped_like_their_argument(post):
    labeled = xr.DataArray([[1.0, 2.0]], {"site": ["a"]}, ("site", "time"))
    assert post.pdf(1.0).shape == () and post.cdf(np.ones((2, 3))).shape == (2, 3)
    assert post.sf([]).shape == (0,) and post.rvs((2, 5), random_state=0).shape == (2, 5)
    assert post.hazard(labeled).dims == ("site", "time")
    assert post.draws.pdf(labeled).dims == ("chain", "draw", "site", "time")
    assert post.band(labeled).dims == ("site", "time", "ci_bound")
    np.testing.assert_array_equal(post.ppf([0, 1, np.nan]), [0, np.inf, np.nan])


def test_the_predictive_is_the_mean_of_the_draws(post):
    rtol = 0.06 if post.spec.method == "exact" else 1e-9
    for name in ("pdf", "cdf", "sf"):
        np.testing.assert_allclose(
            getattr(post, name)(X), getattr(post.draws, name)(X).mean(SAMPLE_DIMS), rtol=rtol
        )
    levels = np.array([1e-8, 0.1, 0.6, 1 - 1e-8])
    np.testing.assert_allclose(post.cdf(post.ppf(levels).values), levels, rtol=1e-6)
    np.testing.assert_allclose(post.pdf(np.tile(X, 400))[:60], post.pdf(X), rtol=1e-4)
    assert stats.kstest(post.cdf(post.rvs(2000, random_state=0)), "uniform").pvalue > 1e-3


@pytest.mark.parametrize("of", ["pdf", "cdf", "sf", "hazard", "cumulative_hazard"])
def test_bands_contain_the_nominal_fraction_of_draws(post, of):
    curves = getattr(post.draws, of)(X)
    for kind, reduce in (("pointwise", np.mean), ("simultaneous", np.all)):
        lower, upper = post.band(X, 0.8, kind, of).T
        assert reduce(
            ((curves >= lower) & (curves <= upper)).values, axis=-1
        ).mean() == pytest.approx(0.8, abs=0.005)


def test_a_pickled_fit_gives_the_same_density(post):
    xr.testing.assert_identical(pickle.loads(pickle.dumps(post)).pdf(X), post.pdf(X))


def test_the_default_level_is_the_arviz_rcparam(post):
    with az.rc_context({"stats.ci_prob": 0.5}):
        xr.testing.assert_equal(post.band(X), post.band(X, 0.5))


def test_each_bayes_estimator_minimizes_its_posterior_risk(post):
    post = select_draws(post, slice(None), slice(None))
    edges = np.union1d(post.spec.grid.knots[:-1], np.linspace(0, 60, 3001))
    x, width = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
    draws = post.draws.pdf(x).values.reshape(-1, len(x))
    estimates = {loss: post.estimate(x, loss).values for loss in ("kl", "hellinger", "l1")}
    losses = {
        "kl": lambda estimate: -draws * np.log(estimate),
        "hellinger": lambda estimate: (np.sqrt(draws) - np.sqrt(estimate)) ** 2,
        "l1": lambda estimate: np.abs(draws - estimate),
    }
    for loss, optimum in estimates.items():
        assert optimum @ width == pytest.approx(1, abs=2e-4)
        risks = {
            other: (losses[loss](estimate) @ width).mean() for other, estimate in estimates.items()
        }
        assert min(risks, key=risks.get) == loss


@pytest.mark.parametrize(
    ("base", "reference"),
    [
        (pm.Gamma.dist(3, 2), stats.gamma(3, scale=0.5)),
        (pm.StudentT.dist(2.5, mu=1e6), stats.t(2.5, 1e6)),
        (pm.Cauchy.dist(0, 1), stats.cauchy()),
    ],
)
def test_moments_match_scipy_and_are_nan_if_undefined(base, reference):
    draws = make_degenerate_fit(base).draws
    actual = [
        moment().values[0, 0] for moment in (draws.mean, draws.var, draws.skew, draws.kurtosis)
    ]
    expected = np.array(reference.stats("mvsk"))
    np.testing.assert_allclose(actual, np.where(np.isfinite(expected), expected, np.nan), rtol=1e-4)


def test_the_restricted_mean_is_the_area_under_the_survival_curve(post):
    knots = post.spec.grid.knots
    expected = integrate_between_knots(
        lambda x: post.draws.sf(x)[0, 0], np.r_[knots[knots < 3], 3], 1e-6
    )
    assert float(post.restricted_mean([1, 3])[0, 0, 1]) == pytest.approx(expected, rel=1e-5)


def test_summary_and_repr(post):
    table = post.summary()
    assert table.loc["mean", "mean"] == pytest.approx(Y.mean(), abs=0.1)
    assert table.loc["mean", "sd"] == pytest.approx(stats.sem(Y), rel=0.4)
    assert table.loc["median", "mean"] == pytest.approx(np.median(Y), abs=0.2)
    assert {"r_hat", "ess_bulk"} <= set(table.columns) and "150 observations" in repr(post)


def test_arviz_functions_accept_the_added_groups(post):
    idata = post.add_groups(random_seed=0)
    np.testing.assert_allclose(az.loo(idata, pointwise=True).elpd_i, post.loo().elpd_i, atol=0.02)
    assert len(az.compare({"groups": idata, "direct": post.loo()})) == 2
    assert np.isfinite(
        az.psense(idata, var_names=["f_tilt"], coords={"f_knot": [20]})["f_tilt"]
    ).all()
    az.plot_ppc_dist(idata, num_samples=5, backend="none")


def test_loo_matches_exact_cross_validation():
    y, prior_kwargs = Y[:40], {"base": pm.Gamma.dist(2, 1), "concentration": [8, 16, 32]}
    full_fit = run_short_fit(y, "polya_tree", prior_kwargs=prior_kwargs, draws=4000)
    left_out = [
        run_short_fit(
            np.delete(y, index), "polya_tree", prior_kwargs=prior_kwargs, draws=1
        ).log_evidence
        for index in range(40)
    ]
    np.testing.assert_allclose(
        full_fit.loo().elpd_i, full_fit.log_evidence - np.array(left_out), atol=0.02
    )


@pytest.mark.parametrize("prior", ["logistic_gp", "polya_tree"])
def test_interpolated_loo_matches_pointwise_loo(prior):
    post = run_short_fit(np.random.default_rng(0).normal(size=6000), prior, draws=200)
    np.testing.assert_allclose(
        post.loo().elpd_i, az.loo(post.add_groups(0), pointwise=True, reff=1).elpd_i, atol=0.01
    )


def test_divergences_and_a_stuck_chain_cause_a_warning():
    idata = run_short_fit(Y).idata
    idata["sample_stats"]["diverging"].values[0, :3] = True
    idata["posterior"]["f_tilt"].values[1] = idata["posterior"]["f_tilt"].values[1, :1]
    with pytest.warns(UserWarning, match="3 divergences, R-hat .* ESS"):
        npd.posterior(idata, "f")


def test_an_unknown_name_or_missing_group_raises(post):
    with pytest.raises(ValueError, match="It has 'f'"):
        npd.posterior(post.idata, "g")
    with pytest.raises(ValueError, match="sample_prior_predictive"):
        npd.prior_draws(post.idata, "f")


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("name", saved.CASES)
@pytest.mark.filterwarnings("ignore:The density may be poorly", "ignore:Pareto k")
def test_fits_of_every_format_version_still_open(version, name):
    """`python -m tests.saved.write` saves the fits of a new version."""
    path = saved.FIXTURE_DIRECTORY / f"v{version}_{name}"
    actual = saved.compute_results(npd.posterior(xr.load_datatree(path.with_suffix(".nc"))), name)
    expected = json.loads(path.with_suffix(".json").read_text())
    for key in ("pdf", "band"):
        np.testing.assert_allclose(actual[key], expected[key], rtol=1e-9)
    assert actual["data"] == expected["data"]
    assert actual.get("elpd") == pytest.approx(expected.get("elpd"), abs=0.1)


def test_a_later_format_version_raises(post):
    idata = post.idata.copy()
    constants = idata["constant_data"].to_dataset()
    text = (
        constants["f_spec_json"]
        .item()
        .replace(f'"format_version": {FORMAT_VERSION}', '"format_version": 99')
    )
    idata["constant_data"] = constants.assign_coords(f_spec_json=[text])
    with pytest.raises(ValueError, match="Upgrade"):
        npd.posterior(idata)
