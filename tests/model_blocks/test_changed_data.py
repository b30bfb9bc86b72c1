"""`pm.set_data`, `pm.observe` and `pm.do` on models whose prior was built from data."""

import logging

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_npdensity as npd
from tests.helpers import INTERPRETED, compute_l1_error

RNG = np.random.default_rng(0)
X, Y, OTHER_Y = RNG.normal(size=(3, 200))
RESPONSE = 3 + 2 * X + RNG.standard_t(4, 200)
INCOMPATIBLE = "was built for other `data`"


def build_sample_model(prior_class=npd.LogisticGP, **kwargs):
    with pm.Model() as model:
        data = pm.Data("data", Y)
        npd.Density("y", prior_class("f", data=data, **kwargs), observed=data)
    return model


def build_regression(center="median"):
    with pm.Model(coords={"row": range(200)}) as model:
        loc = pm.Normal("a", 0, 10) + pm.Normal("b", 0, 10) * pm.Data("x", X, dims="row")
        observed = pm.Data("response", RESPONSE, dims="row")
        npd.Density("y", npd.LogisticGP("f", center=center), loc=loc, observed=observed, dims="row")
    return model


@pytest.mark.parametrize("prior_class", [npd.LogisticGP, npd.ExponentialSeries, npd.PolyaTree])
@pytest.mark.parametrize("values", [OTHER_Y + 10, OTHER_Y * 10, OTHER_Y / 100])
def test_sampling_rejects_data_that_the_grid_cannot_represent(prior_class, values):
    model = build_sample_model(prior_class)
    with pytest.raises(ValueError, match=INCOMPATIBLE):
        pm.observe(model, {"y": values}).logp()
    with model, pytest.raises(ValueError, match=INCOMPATIBLE):
        pm.set_data({"data": values})
        pm.sample(quiet=True)


def test_a_prior_from_other_data_is_checked_too():
    with pm.Model() as model:
        npd.Density("y", npd.LogisticGP("f", data=Y), observed=OTHER_Y + 10)
    with pytest.raises(ValueError, match=INCOMPATIBLE):
        model.logp()
    # A fixed density has no posterior, so it is not checked.
    fixed = pm.do(model, {"f": pm.draw(model["f"], mode=INTERPRETED, random_seed=0)})
    assert np.isfinite(fixed.compile_logp(mode=INTERPRETED)({}))


@pytest.mark.parametrize(
    ("values", "kwargs"),
    [
        (OTHER_Y, {}),
        (OTHER_Y.round(1), {}),
        (1.2 * OTHER_Y[:50] + 0.5, {}),
        (OTHER_Y + 10, {"base": pm.Normal.dist(0, 10), "knots": 30}),
    ],
)
def test_compatible_data_are_accepted(values, kwargs):
    model = build_sample_model(**kwargs)
    original_logp = model.compile_logp(mode=INTERPRETED)(model.initial_point())
    model.set_data("data", values)
    new_logp = model.compile_logp(mode=INTERPRETED)(model.initial_point())
    assert np.isfinite(new_logp) and new_logp != original_logp


def test_distant_rows_can_still_be_scored():
    with build_sample_model():
        idata = pm.sample_prior_predictive(3, random_seed=0, compile_kwargs={"mode": INTERPRETED})
        idata["posterior"] = idata["prior"]
        pm.set_data({"data": OTHER_Y + 10})
        pm.compute_log_likelihood(idata, progressbar=False, compile_kwargs={"mode": INTERPRETED})
    expected = npd.prior_draws(idata).draws.logpdf(OTHER_Y + 10)
    np.testing.assert_allclose(idata["log_likelihood"]["y"], expected)


def test_the_intercept_absorbs_a_shift_of_the_observed_values(caplog):
    with pm.observe(build_regression(), {"y": RESPONSE + 20}), caplog.at_level(logging.ERROR):
        idata = pm.sample(300, chains=2, target_accept=0.9, random_seed=0, quiet=True)
    assert not [record for record in caplog.records if record.name.startswith("pytensor")]
    assert float(idata["posterior"]["a"].mean()) == pytest.approx(23, abs=0.25)
    assert compute_l1_error(npd.DensityPosterior(idata), stats.t(4)) < 0.15


def test_a_regression_rejects_residuals_of_another_scale():
    model = build_regression()
    model.set_data("response", 20 * RESPONSE)
    with pytest.raises(ValueError, match=INCOMPATIBLE):
        model.logp()


def test_fixing_the_intercept_of_a_constrained_density_is_rejected():
    with pytest.raises(ValueError, match="free intercept, which is now fixed"):
        pm.do(build_regression(center=None), {"a": 0.0}).logp()


def test_an_intervention_on_the_response_leaves_the_prior_of_the_intercept():
    model = pm.do(build_regression(), {"y": RESPONSE})
    logp, point = model.compile_logp(mode=INTERPRETED), model.initial_point()
    difference = logp({**point, "a": np.array(10.0)}) - logp({**point, "a": np.array(0.0)})
    assert difference == pytest.approx(-0.5)


def test_a_conditional_density_rejects_other_observed_values():
    with pm.Model() as model:
        npd.Density("y", npd.LogisticGP("f"), group=X > 0, observed=Y)
    with pytest.raises(ValueError, match="`observed` of 'y' was changed"):
        pm.observe(model, {"y": Y + 20}).logp()
    with pytest.raises(TypeError, match="f_given"):
        model.set_data("f_given", np.zeros((200, 1)))


@pytest.mark.parametrize("column", ["weights", "lower", "upper", "window_lower"])
def test_stored_columns_cannot_be_set(column):
    rows = npd.Recorded(
        np.minimum(Y, 1),
        event=Y < 1,
        weights=1 + (X > 0),
        weight_type="frequency",
        truncation=(-5, None),
    )
    with pm.Model():
        npd.Density("y", npd.LogisticGP("f", data=rows), observed=rows)
        with pytest.raises(TypeError, match=f"y_{column}"):
            pm.set_data({f"y_{column}": np.ones(200)})
