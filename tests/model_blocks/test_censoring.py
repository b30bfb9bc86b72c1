"""`pm.Censored` and `pm.Truncated` of a `Density` give the model of the equivalent `Recorded`."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_npdensity as npd
from pymc_npdensity.priors.prior_variable import get_prior
from tests.helpers import INTERPRETED

TIMES = np.random.default_rng(0).weibull(1.5, 300) * 100
LIMITS = np.random.default_rng(1).uniform(60, 120, 300)
IN_WINDOW, AFTER_ENTRY = TIMES[(TIMES > 30) & (TIMES < 150)], TIMES[TIMES > 30]
POSITIVE = (0, None)

CASES = {
    "a limit per row": (
        lambda dist, y: pm.Censored("t", dist, upper=LIMITS, observed=y),
        np.minimum(TIMES, LIMITS),
        {"event": TIMES < LIMITS},
    ),
    "detection limit": (
        lambda dist, y: pm.Censored("t", dist, lower=40, observed=y),
        TIMES.clip(min=40),
        {"y": None, "interval": (np.where(TIMES < 40, None, TIMES), TIMES.clip(min=40))},
    ),
    "truncated": (
        lambda dist, y: pm.Truncated("t", dist, 30, 150, observed=y),
        IN_WINDOW,
        {"truncation": (30, 150)},
    ),
    "truncated and censored": (
        lambda dist, y: pm.Censored("t", pm.Truncated.dist(dist, 30), upper=100, observed=y),
        AFTER_ENTRY.clip(max=100),
        {"event": AFTER_ENTRY < 100, "truncation": (30, None)},
    ),
}
"""A function that adds the variable, its values, and the equivalent arguments of `Recorded`."""


def read_prior_as_posterior(model):
    """Return prior draws as a posterior. The reader does not depend on the sampler."""
    trace = pm.sample_prior_predictive(
        20, model, ["f_tilt"], random_seed=0, compile_kwargs={"mode": INTERPRETED}
    )
    trace["posterior"] = trace["prior"].to_dataset()
    return npd.DensityPosterior(trace)


def compute_initial_logp(model):
    return model.compile_logp(mode=INTERPRETED)(model.initial_point())


def test_the_band_beyond_follow_up_covers_the_true_survival():
    observed = TIMES.clip(max=100)
    with pm.Model():
        f = npd.LogisticGP("f", data=observed, support=POSITIVE)
        pm.Censored("t", npd.Density.dist(f), upper=100, observed=observed)
        trace = pm.sample(500, tune=300, chains=2, cores=1, random_seed=0, quiet=True)
    lower, upper = np.quantile(npd.DensityPosterior(trace).draws.sf(200.0), [0.03, 0.97])
    assert 0.005 < lower < stats.weibull_min(1.5, scale=100).sf(200) and 0.22 < upper < 0.35


@pytest.mark.parametrize(("add_variable", "values", "recording"), CASES.values(), ids=CASES)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_logp_and_the_tails_are_those_of_recorded_rows(add_variable, values, recording):
    with pm.Model() as actual:
        add_variable(npd.Density.dist(npd.LogisticGP("f", data=values, support=POSITIVE)), values)
    with pm.Model() as expected:
        rows = npd.Recorded(**{"y": values, **recording})
        npd.Density("t", npd.LogisticGP("f", data=rows, support=POSITIVE), observed=rows)
    assert compute_initial_logp(actual) == pytest.approx(compute_initial_logp(expected))
    np.testing.assert_allclose(
        *(read_prior_as_posterior(model).draws.logpdf([10, 200]) for model in (actual, expected))
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_data_container_gets_the_same_tail_as_an_array():
    values, tails = TIMES.clip(max=100), []
    for wrap_values in (np.asarray, lambda values: pm.Data("values", values)):
        with pm.Model() as model:
            dist = npd.Density.dist(npd.LogisticGP("f", data=values, support=POSITIVE))
            pm.Censored("t", dist, upper=100, observed=wrap_values(values))
        tails.append(read_prior_as_posterior(model).draws.logsf(200))
    np.testing.assert_allclose(*tails)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_dist_that_was_created_before_the_rebuild_follows_it():
    values = TIMES.clip(max=100)
    with pm.Model() as model:
        dist = npd.Density.dist(npd.LogisticGP("f", data=values, support=POSITIVE))
        pm.Censored("t", dist, upper=100, observed=values)
        pm.Potential("event", pm.logp(dist, 50.0, warn_rvs=False))
        pm.Censored("u", dist, upper=100, observed=[50.0])
    compute_logps = model.compile_logp([model["u"], model["event"]], sum=False, mode=INTERPRETED)
    np.testing.assert_allclose(*map(np.sum, compute_logps(model.initial_point())))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_censored_regression_builds_the_prior_for_censored_residuals():
    x, errors = np.random.default_rng(0).normal(size=(2, 100))
    with pm.Model() as model:
        f = npd.LogisticGP("f", center="median")
        dist = npd.Density.dist(f, loc=pm.Normal("a") + pm.Normal("b") * x)
        pm.Censored("y", dist, upper=1.0, observed=np.minimum(x + errors, 1))
    assert np.isposinf(get_prior(f).context.observations.upper).sum() == (x + errors > 1).sum()
    assert np.isfinite(compute_initial_logp(model))


def test_censoring_that_cannot_be_transferred_to_the_prior_warns():
    values = np.minimum(TIMES, LIMITS)
    with pm.Model(), pytest.warns(UserWarning, match="data=npd.Recorded"):
        f = npd.LogisticGP("f", data=values, support=POSITIVE)
        dist = npd.Density.dist(f, scale=pm.LogNormal("scale"))
        pm.Censored("t", dist, upper=LIMITS, observed=values)
