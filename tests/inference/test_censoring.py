"""Censored and truncated data on every route from data to a posterior."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pymc_npdensity as npd
from tests.helpers import INTERPRETED, PRIORS, run_short_fit

TRUTH = stats.weibull_min(1.5, scale=100)
TIMES = np.random.default_rng(0).weibull(1.5, 300) * 100
GROUPS = np.arange(300) % 2
POSITIVE_SUPPORT = (0, None)


def fit_censored(cutoff, prior="logistic_gp", **kwargs):
    options = {"event": cutoff > TIMES, "support": POSITIVE_SUPPORT, **kwargs}
    return run_short_fit(np.minimum(TIMES, cutoff), prior, **options)


def read_without_extrapolation(posterior):
    """Return the posterior of the stored draws, by clearing the flag in the stored spec."""
    trace = posterior.idata.copy(deep=True)
    texts = [
        text.replace('_on_read": true', '_on_read": false')
        for text in trace["constant_data"]["f_spec_json"].values
    ]
    trace["constant_data"].coords["f_spec_json"] = np.array(texts, dtype=object)
    return type(posterior)(trace, "f")


def compute_log_hazard_ratios(posterior, cutoff, point, method="logsf", **kwargs):
    """Return, by draw, the log ratio of the cumulative hazard to that of the stored draws."""
    after, before = (
        getattr(fitted.draws, method)(cutoff, **kwargs)
        - getattr(fitted.draws, method)(point, **kwargs)
        for fitted in (posterior, read_without_extrapolation(posterior))
    )
    return np.log(after / before).values.ravel()


def assert_wide_survival_band(posterior, **kwargs):
    lower, upper = posterior.band(200, 0.89, of="sf", **kwargs).values
    assert 0.01 < lower < TRUTH.sf(200) and 0.23 < upper < 0.34


@pytest.fixture(scope="module")
def censored_fit():
    return fit_censored(100)


@pytest.fixture(scope="module")
def grouped_fit():
    """Follow-up ends at 60 in group 0, before the median, and at 130 in group 1."""
    return fit_censored(np.where(GROUPS, 130, 60), by=GROUPS)


@pytest.mark.parametrize(
    ("prior", "method"), [*((prior, "auto") for prior in PRIORS), ("logistic_gp", "nuts")]
)
def test_band_beyond_follow_up_covers_for_each_prior(prior, method):
    assert_wide_survival_band(fit_censored(100, prior, method=method))


def test_band_beyond_follow_up_covers_in_a_model_block():
    data = npd.Recorded(TIMES.clip(max=100), event=TIMES < 100)
    with pm.Model():
        npd.Density("t", npd.LogisticGP("f", data=data, support=POSITIVE_SUPPORT), observed=data)
        trace = pm.sample(400, tune=300, chains=2, cores=1, random_seed=1, progressbar=False)
    assert_wide_survival_band(npd.DensityPosterior(trace))


def test_band_beyond_follow_up_covers_with_a_covariate():
    posterior = fit_censored(100, given=np.random.default_rng(1).normal(size=300))
    assert_wide_survival_band(posterior, given=0.0)
    assert posterior.summary(given=0.0).loc["q75", "extrapolated"]


@pytest.mark.parametrize("route", ["pm.Censored", "loc", "second variable"])
def test_cutoff_in_other_model_blocks(route):
    data = npd.Recorded(TIMES.clip(max=100), event=TIMES < 100)
    cutoff = 100
    with pm.Model():
        f = npd.LogisticGP("f", data=data, support=POSITIVE_SUPPORT)
        if route == "pm.Censored":
            pm.Censored("t", npd.Density.dist(f), None, 100, observed=TIMES.clip(max=100))
        elif route == "loc":
            shifted = npd.Recorded(TIMES.clip(max=100) + 50, event=TIMES < 100)
            npd.Density("t", f, loc=50, observed=shifted)
        else:
            cutoff = 120.1234
            npd.Density("t", f, observed=data)
            npd.Density("u", f, observed=np.array([31.4159, 77.7215, cutoff]))
        trace = pm.sample_prior_predictive(
            200, var_names=["f_tilt"], random_seed=0, compile_kwargs={"mode": INTERPRETED}
        )
    # The reader does not depend on the sampler, so prior draws can replace posterior ones.
    trace["posterior"] = trace["prior"].to_dataset()
    posterior, stored = npd.DensityPosterior(trace), npd.prior_draws(trace)
    np.testing.assert_allclose(posterior.draws.logsf(cutoff), stored.draws.logsf(cutoff), atol=1e-8)
    assert compute_log_hazard_ratios(posterior, cutoff, cutoff + 2).std() == pytest.approx(
        0.5, abs=0.1
    )


@pytest.mark.parametrize("by", [None, GROUPS])
def test_hazard_ratio_below_a_detection_limit(by):
    values = np.log(TIMES)
    interval = np.where(values < 4, -np.inf, values), np.maximum(values, 4)
    posterior = run_short_fit(interval=interval, by=by)
    assert compute_log_hazard_ratios(posterior, 4, 3.5, "logcdf").std() == pytest.approx(
        0.5, abs=0.06
    )
    flags = posterior.summary()["extrapolated"]
    assert (flags if by is None else flags[0])[["q25", "median"]].tolist() == [True, False]


def test_groups_have_separate_cutoffs_and_independent_ratios(grouped_fit):
    first, second = (compute_log_hazard_ratios(grouped_fit, 130, 160, group=k) for k in (0, 1))
    np.testing.assert_allclose([first.std(), second.std()], 0.5, atol=0.06)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.15
    assert compute_log_hazard_ratios(grouped_fit, 60, 100, group=0).std() > 0.4
    assert compute_log_hazard_ratios(grouped_fit, 60, 100, group=1).std() < 1e-9


def test_conditional_queries_agree_beyond_follow_up(grouped_fit):
    points = [50, 61, 100, 300]
    expected = grouped_fit.draws.sf(points, group=0)
    np.testing.assert_allclose(grouped_fit.at(0).draws.sf(points), expected, atol=0.003)
    values = grouped_fit.rvs(20_000, 0, group=0).values
    frequencies = (values[:, None] > points).mean(axis=0)
    np.testing.assert_allclose(frequencies, expected.mean(("chain", "draw")), atol=0.01)


@pytest.mark.parametrize("name", ["censored_fit", "grouped_fit"])
def test_extrapolation_keeps_the_likelihood_and_is_reproducible(name, request, tmp_path):
    posterior = request.getfixturevalue(name)
    assert posterior.loo().elpd == pytest.approx(
        read_without_extrapolation(posterior).loo().elpd, abs=0.02
    )
    posterior.idata.to_netcdf(tmp_path / "fit.nc")
    reopened = type(posterior)(xr.load_datatree(tmp_path / "fit.nc").isel(draw=slice(5, None, 3)))
    np.testing.assert_allclose(reopened.draws.sf(200), posterior.draws.sf(200)[:, 5::3])


def test_summary_marks_statistics_beyond_follow_up(grouped_fit):
    flags = fit_censored(60).summary()["extrapolated"]
    assert flags["q05":].tolist() == [False, False, True, True, True]
    flags = grouped_fit.summary()["extrapolated"]
    assert flags.xs("median", level=-1).tolist() == [True, False]
    assert fit_censored(60, support=(0, 500)).summary().loc["mean", "extrapolated"]
    assert "extrapolated" not in run_short_fit(TIMES).summary()


@pytest.mark.parametrize("route", [*PRIORS, "by"])
def test_mass_outside_truncation_is_uncertain_and_marked(route):
    options = {"by": GROUPS[TIMES > 60]} if route == "by" else {"prior": route}
    posterior = run_short_fit(
        TIMES[TIMES > 60], truncation=(60, None), support=POSITIVE_SUPPORT, **options
    )
    lower, upper = posterior.band(60, 0.89, of="cdf").values.reshape(-1, 2)[0]
    assert lower < TRUTH.cdf(60) < upper
    stored = read_without_extrapolation(posterior)
    after, before = (
        fitted.draws.logcdf(60) - fitted.draws.logsf(60) for fitted in (posterior, stored)
    )
    assert (after - before).values.std() == pytest.approx(1, abs=0.1)
    assert posterior.loo().elpd == pytest.approx(stored.loo().elpd, abs=0.02)
    assert posterior.summary()["extrapolated"].all()


@pytest.mark.parametrize(
    "options", [*({"prior": prior} for prior in PRIORS), {"by": np.arange(200) % 2}]
)
def test_restricted_mean_is_finite_without_a_support(options):
    times = np.random.default_rng(0).exponential(10, 200)
    posterior = run_short_fit(times.clip(max=15), event=times < 15, **options)
    assert posterior.restricted_mean(10).values.mean() == pytest.approx(
        times.clip(max=10).mean(), abs=0.1
    )


def test_restricted_mean_depends_only_on_the_lower_tail():
    values = stats.pareto(0.7).rvs(500, random_state=0)
    expected = values.clip(max=5).mean()
    assert run_short_fit(values).restricted_mean(5).values.mean() == pytest.approx(
        expected, abs=0.1
    )
    assert np.isnan(run_short_fit(-values).restricted_mean(-5)).all()


ONE_SIDED = {
    "right": {"y": TIMES, "event": np.zeros(300, dtype=bool)},
    "left": {"interval": (np.zeros(300), TIMES)},
}


@pytest.mark.parametrize("side", ONE_SIDED)
@pytest.mark.parametrize(
    "options", [*({"prior": prior} for prior in PRIORS), {"by": GROUPS}, {"given": TIMES[::-1]}]
)
def test_fit_rejects_one_sided_censoring(side, options):
    with pytest.raises(ValueError, match=f"All 300 rows are {side}-censored"):
        run_short_fit(**ONE_SIDED[side], **options, support=POSITIVE_SUPPORT)


@pytest.mark.parametrize("side", ONE_SIDED)
@pytest.mark.parametrize("has_data", [True, False])
def test_model_block_rejects_one_sided_censoring(side, has_data):
    data = npd.Recorded(**ONE_SIDED[side])
    with pm.Model(), pytest.raises(ValueError, match=f"All 300 rows are {side}-censored"):
        f = npd.LogisticGP("f", data=data if has_data else None, support=POSITIVE_SUPPORT)
        npd.Density("t", f, observed=data)


def test_current_status_data_are_fitted():
    visits = np.random.default_rng(1).uniform(0, 250, 300)
    interval = np.where(visits > TIMES, 0, visits), np.where(visits > TIMES, visits, np.inf)
    posterior = run_short_fit(interval=interval, support=POSITIVE_SUPPORT)
    np.testing.assert_allclose(posterior.cdf([50, 100, 150]), TRUTH.cdf([50, 100, 150]), atol=0.1)
