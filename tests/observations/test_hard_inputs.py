"""Inputs that break other density estimators, under default settings."""

import arviz as az
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import pymc_npdensity as npd
from tests.helpers import (
    PRIORS,
    compute_l1_error,
    find_modes,
    integrate_between_knots,
    run_short_fit,
)

parametrize_priors = pytest.mark.parametrize("prior", PRIORS)
Y = np.random.default_rng(0).gamma(3, size=80)
X = np.array([1.0, 2.5, 6.0])


@pytest.mark.parametrize("y", [np.full(40, 7.5), [], [3.0], np.zeros(3), [1e9] * 2])
def test_constant_data_raise_a_clear_error(y):
    with pytest.raises(ValueError, match=r"no data|two different values"):
        npd.fit(y)


@parametrize_priors
@pytest.mark.parametrize("y", [[2.0, 3.0, 11.0], [0.0, 1.0], [-5.0, 0.1, 0.2, 7.0, 7.5]])
def test_a_few_values_give_a_wide_posterior(prior, y):
    post, center, data_range = run_short_fit(y, prior), np.mean(y), np.ptp(y)
    assert float(post.cdf(center + 3 * data_range) - post.cdf(center - 3 * data_range)) > 0.9
    assert float(post.cdf(max(y)) - post.cdf(min(y))) < 0.85
    assert float(post.draws.cdf(center).std()) > 0.08


@parametrize_priors
@pytest.mark.parametrize(
    ("atom", "atom_count", "support"), [(0, 170, None), (0, 20, (0, None)), (100, 60, None)]
)
def test_an_atom_has_a_point_mass(prior, atom, atom_count, support):
    continuous = np.random.default_rng(0).gamma(2, 50, 200 - atom_count)
    post = run_short_fit(np.r_[np.full(atom_count, atom), continuous], prior, support=support)
    assert post.atoms.sel(atom=atom) == pytest.approx(atom_count / 200, abs=0.01)
    assert f"atoms: {atom}" in repr(post)
    assert float(post.cdf(atom) - post.cdf(atom - 1e-9)) == pytest.approx(
        atom_count / 200, abs=0.01
    )
    assert integrate_between_knots(post.pdf, post.spec.grid.knots, 1e-6) == pytest.approx(
        1 - atom_count / 200, abs=0.01
    )
    assert float((post.rvs(4000, random_state=0) == atom).mean()) == pytest.approx(
        atom_count / 200, abs=0.03
    )


@parametrize_priors
@pytest.mark.parametrize("sign", [1, -1])
def test_density_is_zero_beyond_a_bound_and_unbiased_at_it(prior, sign):
    y = sign * np.random.default_rng(0).exponential(1, 500)
    post = run_short_fit(y, prior, support=(0, None) if sign > 0 else (None, 0))
    assert float(post.pdf(-sign * 1e-9)) == 0
    np.testing.assert_allclose(post.pdf(sign * np.array([0, 1e-4, 0.01, 0.1])), 1, atol=0.35)


@parametrize_priors
@pytest.mark.parametrize("shapes", [(0.5, 0.5), (0.3, 2)])
def test_poles_are_estimated(prior, shapes):
    truth = stats.beta(*shapes)
    post = run_short_fit(truth.rvs(500, random_state=0), prior, support=(0, 1))
    x = truth.ppf([0.02, 0.1, 0.9, 0.98])
    np.testing.assert_allclose(post.logpdf(x), truth.logpdf(x), atol=0.6)
    assert compute_l1_error(post, truth) < 0.16


@parametrize_priors
@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e12, 0), (1, 1e9)])
def test_fit_is_affine_equivariant(prior, scale, shift):
    original, transformed = (run_short_fit(y, prior, draws=1500) for y in (Y, scale * Y + shift))
    np.testing.assert_allclose(
        (transformed.spec.grid.knots - shift) / scale,
        original.spec.grid.knots,
        rtol=1e-3,
        atol=1e-3,
    )
    error = np.sqrt(2) * az.mcse(original.draws.pdf(X)).values
    assert (
        np.abs(scale * transformed.pdf(scale * X + shift).values - original.pdf(X).values)
        < 4 * error
    ).all()


@parametrize_priors
@pytest.mark.parametrize("outlier", [450, -1e7])
def test_an_outlier_does_not_merge_the_modes(prior, outlier):
    rng = np.random.default_rng(0)
    y = np.r_[rng.normal(2, 0.25, 97), rng.normal(4.3, 0.4, 175), outlier]
    post = run_short_fit(y, prior)
    assert float(post.cdf(5.5) - post.cdf(1.2)) > 0.97
    low, center, high = post.pdf([2, 3, 4.3]).values
    assert min(low, high) > 5 * center


@parametrize_priors
@pytest.mark.parametrize("sigma", [3, 5])
def test_data_that_span_many_decades_are_fitted(prior, sigma):
    truth = stats.lognorm(sigma)
    post = run_short_fit(truth.rvs(2000, random_state=0), prior)
    assert float(post.cdf(0)) < 0.02
    levels = np.array([0.05, 0.25, 0.5, 0.75, 0.95, 0.995])
    np.testing.assert_allclose(post.cdf(truth.ppf(levels)), levels, atol=0.03)
    assert 1e-5 < float(post.sf(truth.isf(1e-4))) < 2e-3


@pytest.mark.parametrize("prior", ["logistic_gp", "exponential_series"])
@pytest.mark.parametrize("step", [1, 5, 1 / 3])
def test_rounding_gives_one_mode(prior, step):
    y = step * np.round(np.random.default_rng(0).normal(70, 10, 5000) / step)
    post = run_short_fit(y, prior)
    assert len(find_modes(post, np.linspace(40, 100, 1000))) == 1 and "rounded" in repr(post)


def test_loo_does_not_reward_a_deeper_tree_on_rounded_data():
    y = np.round(np.random.default_rng(0).normal(70, 10, 5000))
    shallow, deep = (run_short_fit(y, "polya_tree", prior_kwargs={"depth": d}) for d in (5, 10))
    assert deep.loo().elpd < shallow.loo().elpd + 3
    assert deep.loo().elpd == pytest.approx(stats.norm(70, 10).logpdf(y).sum(), abs=15)


@parametrize_priors
@pytest.mark.parametrize("kappa", [4, 1, 200])
def test_angles_are_continuous_across_the_seam(prior, kappa):
    y = np.degrees(np.random.default_rng(0).vonmises(0, kappa, 400)) % 360
    post = run_short_fit(y, prior, period=360)
    assert float(post.pdf(1e-9)) == pytest.approx(
        float(post.pdf(360 - 1e-9)), rel=0.1 if prior == "polya_tree" else 1e-6
    )
    np.testing.assert_allclose(post.pdf([-20, 380]), post.pdf([340, 20]))
    if prior != "polya_tree":
        assert len(find_modes(post, np.linspace(-180, 180, 721), 0.1)) == 1
    assert abs((float(post.draws.mean().mean()) + 180) % 360 - 180) < 10
    assert (
        compute_l1_error(post, lambda x: stats.vonmises.pdf(np.radians(x), kappa) * np.pi / 180)
        < 0.17
    )


@parametrize_priors
def test_weights_are_repeated_rows(prior):
    values, weights = [1, 2, 3, 4], [100, 300, 400, 200]
    weighted, repeated = (
        run_short_fit(values, prior, weights=weights),
        run_short_fit(np.repeat(values, weights), prior),
    )
    np.testing.assert_array_equal(weighted.pdf(X), repeated.pdf(X))
    np.testing.assert_array_equal(weighted.loo().elpd_i, repeated.loo().elpd_i)
    np.testing.assert_allclose(np.diff(weighted.cdf([1.5, 2.5, 3.5])), [0.3, 0.4], atol=0.02)


@pytest.mark.parametrize(
    "weights", [[1, -1, 2], [0, 5, 0], [0, 0, 0], [1, np.inf, 1], [0.2, 0.3, 0.5], [1, 2]]
)
def test_invalid_weights_are_named(weights):
    with pytest.raises(ValueError, match="`weights`"):
        npd.fit([1.0, 2.0, 3.0], weights=weights)


@pytest.mark.parametrize(
    "y",
    [
        np.r_[np.nan, Y, np.nan],
        [None, *Y, pd.NA],
        pd.Series([pd.NA, *Y, None], dtype="Float64"),
        pl.Series([None, *Y, None]),
        np.ma.masked_invalid(np.r_[np.inf, Y, np.nan]),
        np.ma.masked_less(np.r_[-99, Y, -99], 0),
    ],
)
def test_missing_rows_are_counted_and_dropped(y):
    with pytest.warns(UserWarning, match="Left out 2 rows") as caught:
        post = run_short_fit(y, "polya_tree")
    assert caught[0].filename.endswith("helpers.py")
    np.testing.assert_array_equal(post.idata["observed_data"]["y"], Y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": [1, 2, np.inf]}, "`y` is infinite: first at row 2"),
        ({"y": [1, "2", 3]}, "`y` is not a number: first at row 1"),
        ({"y": pd.Series(["a", "b"])}, "`y` is not a number: first at row 0"),
        ({"y": [1, -2, 3], "support": (0, None)}, "`y` lies outside `support`.* row 1"),
        ({"y": [1, 2, 3], "event": [1, 0]}, "`event` has 2 rows but the data have 3"),
        ({"y": [1, 2, 3], "event": [1, 2, 1]}, "`event` must be True or False: first at row 1"),
        ({"y": [1, 2, 3], "truncation": ([0, 2.5, 0], None)}, "`truncation` excludes.* row 1"),
        ({"interval": ([1, 3], [2, 2])}, "`interval` has lower > upper: first at row 1"),
        ({"y": [1, 2], "interval": ([1, 3], [2, 4])}, "either `y` or `interval"),
        ({"y": pd.to_datetime(["2020", "2021"])}, "dates"),
        ({"y": np.ones((3, 3))}, "one column"),
        ({"y": pd.Series([1.0, 2, 3]), "weights": pd.Series([1, 2, 3], [2, 1, 0])}, "indexes"),
        ({"y": [1, 2, 3], "period": 360, "support": (0, 10)}, "one `period`"),
        ({"y": [1, 2, 3], "resolution": -1}, "`resolution`"),
    ],
)
def test_invalid_rows_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        npd.fit(**options)


INTEGERS = np.round(Y * 100)


@pytest.mark.parametrize(
    "y",
    [
        INTEGERS.astype(int).tolist(),
        INTEGERS.astype(np.uint16),
        INTEGERS.astype(np.float32),
        INTEGERS[:, None],
        pd.Series(INTEGERS).astype("Int64"),
        pd.Series(INTEGERS, index=INTEGERS).astype("category"),
        pd.DataFrame({"y": INTEGERS}),
        pl.Series(INTEGERS),
        pl.DataFrame({"y": INTEGERS}),
    ],
)
def test_any_container_gives_the_same_fit(y):
    np.testing.assert_array_equal(
        *(run_short_fit(data, "polya_tree", draws=50).pdf(100 * X) for data in (y, INTEGERS))
    )


@parametrize_priors
def test_logpdf_gives_one_result_for_each_point(prior):
    post = run_short_fit(Y, prior, support=(0, None))
    values = post.logpdf([2.0, np.nan, -1.0, 1e200, np.inf, 0.0]).values
    assert np.isfinite(values[[0, 3, 5]]).all() and np.isnan(values[1])
    assert np.isneginf(values[[2, 4]]).all()
    assert np.isfinite(post.logsf(1e200))


@parametrize_priors
@pytest.mark.parametrize("censoring_time", [40, 1e6])
@pytest.mark.filterwarnings("ignore:Pareto k")
def test_a_row_censored_far_in_the_tail_has_a_finite_likelihood(prior, censoring_time):
    post = run_short_fit(
        np.r_[Y, censoring_time], prior, event=np.r_[np.ones(80), 0], support=(0, None)
    )
    rows = post.add_groups(0)["log_likelihood"]["y"]
    offset = post.idata["constant_data"]["y_loo_offset"].values[-1]
    np.testing.assert_allclose(rows[..., -1] - offset, post.draws.logsf(censoring_time))
    assert 0.002 < float(post.sf(censoring_time)) < 0.04
