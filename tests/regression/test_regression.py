"""Distributional regression on covariates and on lagged values."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

import pymc_npdensity as npd
from tests.helpers import integrate_between_knots, run_short_fit


def build_true_conditional(x):
    return stats.norm(np.sin(2 * x), 0.2 + 0.3 * x)


def simulate_data(row_count, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 3, row_count)
    return x, build_true_conditional(x).rvs(random_state=rng), rng


@pytest.fixture(scope="module")
def post():
    x, y, _ = simulate_data(600)
    return run_short_fit(y, given=x, draws=300)


def test_quantile_bands_cover_the_true_curves(post):
    x, q = np.linspace(0.1, 2.9, 15), np.array([0.1, 0.5, 0.9])
    expected = build_true_conditional(x[:, None]).ppf(q)
    band = post.band(q, 0.95, "simultaneous", "ppf", given=x).transpose("ci_bound", "given", "q")
    assert ((band[0] < expected) & (expected < band[1])).all()
    assert np.abs(post.ppf(q, given=x).transpose("given", "q") - expected).mean() < 0.08


@pytest.mark.parametrize("x", [-5.0, 0.37, 2.9])
def test_the_cdf_is_the_integral_of_the_density(post, x):
    knots = np.r_[-np.inf, post.ppf(np.linspace(0.001, 0.7, 20), given=x)]
    assert integrate_between_knots(lambda y: post.pdf(y, given=x), knots, 1e-5) == pytest.approx(
        0.7, abs=2e-4
    )


def test_queries_are_paired_by_row_and_missing_values_give_nan(post):
    actual = post.logpdf([0.0, 1.0, np.nan, 2.0], given=[1.0, 2.0, 1.0, np.nan]).values
    assert actual[1] == pytest.approx(float(post.logpdf(1.0, given=2.0)))
    np.testing.assert_array_equal(np.isnan(actual), [False, False, True, True])
    assert post.pdf([0.0, 1.0, 2.0], given=[1.0, 2.0]).shape == (2, 3)


def test_mean_kl_matches_a_monte_carlo_estimate(post):
    x, y, _ = simulate_data(4000, 1)
    ratio = build_true_conditional(x).logpdf(y) - post.logpdf(y, given=x).values
    table = npd.concentration(post, build_true_conditional)
    assert table.loc["kl", "predictive"] == pytest.approx(ratio.mean(), abs=3 * stats.sem(ratio))
    assert table.loc["kl", "predictive"] < 0.03
    order = table.loc[["hellinger_q", "hellinger", "max_hellinger"], "mean"]
    assert order.is_monotonic_increasing


def test_the_number_of_modes_varies_with_the_covariate():
    rng = np.random.default_rng(2)
    x = rng.uniform(0, 1, 1200)
    y = rng.normal(size=1200) * 0.5 + rng.choice([-1.5, 1.5], 1200) * x
    post, grid = run_short_fit(y, given=x, draws=300), np.linspace(-3, 3, 121)
    for value, mode_count in [(0.05, 1), (0.9, 2)]:
        pdf = post.pdf(grid, given=value).values
        assert len(signal.find_peaks(pdf, prominence=0.15 * pdf.max())[0]) == mode_count


def test_censored_times_with_continuous_and_categorical_covariates():
    rng = np.random.default_rng(3)
    table = pd.DataFrame({"dose": rng.uniform(0, 1, 500), "arm": rng.choice(["old", "new"], 500)})

    def build_true_distribution(dose, arm):
        return stats.weibull_min(1.5, scale=np.exp(dose + 0.5 * (arm == "new")))

    times, censoring_times = (
        build_true_distribution(table["dose"], table["arm"]).rvs(random_state=rng),
        rng.uniform(0, 6, 500),
    )
    post = run_short_fit(
        np.minimum(times, censoring_times),
        event=times < censoring_times,
        given=table,
        support=(0, None),
    )
    for dose, arm in [(0.2, "old"), (0.8, "new")]:
        actual = post.sf([0.5, 1.5, 3.0], given={"dose": dose, "arm": arm})
        np.testing.assert_allclose(
            actual, build_true_distribution(dose, arm).sf([0.5, 1.5, 3.0]), atol=0.08
        )
    with pytest.raises(ValueError, match="no level 'other'"):
        post.sf(1.0, given={"dose": 0.5, "arm": "other"})


def test_truncated_and_weighted_rows_with_groups_and_a_covariate():
    rng = np.random.default_rng(4)
    x, by = rng.uniform(0, 1, 900), rng.integers(3, size=900)
    y, entry_times = rng.normal(2 * x + 0.5 * by), rng.uniform(-3, 2, 900)
    is_observed = y > entry_times
    row_arguments = {
        "given": x[is_observed],
        "by": by[is_observed],
        "truncation": (entry_times[is_observed], None),
    }
    post = run_short_fit(
        y[is_observed],
        weights=np.full(is_observed.sum(), 1.5),
        weight_type="frequency",
        **row_arguments,
    )
    actual = post.ppf(0.5, given=0.3).values
    np.testing.assert_allclose(actual, 0.6 + 0.5 * np.arange(3), atol=0.25)


@pytest.fixture(scope="module")
def autoregression():
    y = signal.lfilter([1], [1, -0.7], np.random.default_rng(5).normal(size=1000))
    return y, run_short_fit(y, lags=1, draws=300)


def test_autoregression_recovers_the_transition_density(autoregression):
    table = npd.concentration(
        autoregression[1], lambda previous: stats.norm(0.7 * previous), "hellinger_q"
    )
    assert table.loc["hellinger_q", "predictive"] < 0.05


def test_autoregression_forecasts_match_the_closed_form(autoregression):
    truth = stats.norm(2 * 0.7**3, np.sqrt(1 + 0.7**2 + 0.7**4))
    paths = autoregression[1].forecast(3, [2.0], random_seed=0)
    assert stats.kstest(paths.sel(step=3).values.ravel(), truth.cdf).statistic < 0.08
    ahead = autoregression[1].ahead(3, [2.0], random_seed=0)
    assert npd.concentration(ahead, truth, "l1").loc["l1", "predictive"] < 0.14
    first = autoregression[1].forecast(1, random_seed=0)
    assert float(first.median()) == pytest.approx(0.7 * autoregression[0][-1], abs=0.25)


def test_the_stationary_density_is_invariant_under_the_transition_kernel(autoregression):
    post, x = autoregression[1], np.linspace(-9, 9, 361)
    stationary = post.stationary(20)
    first_draw = {"chain": 0, "draw": 0}
    density = stationary.draws.pdf(x)[first_draw].values
    kernel = post.draws.pdf(x[150:211:20], given=x)[first_draw].transpose("x", "given")
    np.testing.assert_allclose(np.trapezoid(kernel * density, x), density[150:211:20], rtol=0.01)
    truth = stats.norm(0, 0.51**-0.5)
    assert npd.concentration(stationary, truth, "l1").loc["l1", "predictive"] < 0.12


def test_stationary_quantiles_of_a_positive_series():
    logs = signal.lfilter([1], [1, -0.7], np.random.default_rng(0).normal(0, 0.5, 300))
    post, q = run_short_fit(np.exp(logs), lags=1, support=(0, None), draws=300), [0.1, 0.5, 0.9]
    truth = stats.norm(0, 0.5 / np.sqrt(1 - 0.7**2)).ppf(q)
    for actual in (post.stationary(draws=20), post.ahead(150)):
        np.testing.assert_allclose(np.log(actual.ppf(q)), truth, atol=0.25)


def test_rounding_does_not_change_the_support_transform():
    x, y, _ = simulate_data(150)
    exact, rounded = (
        run_short_fit(values, given=x, support=(0, None), draws=50)
        for values in (1000 * np.exp(y), np.round(1000 * np.exp(y)))
    )
    assert rounded.regression_spec.transform.transition_scale == pytest.approx(
        exact.regression_spec.transform.transition_scale, rel=0.01
    )
    assert rounded.cdf(1.0, given=[0.5, 2.5]).max() < 0.002


def test_two_lags_forecast_but_have_no_stationary_density():
    y = signal.lfilter([1], [1, -0.5, 0.4], np.random.default_rng(6).normal(size=400))
    post = run_short_fit(y, lags=2, draws=300)
    paths = post.forecast(2, [1.0, -1.0], random_seed=0).median(("chain", "draw"))
    np.testing.assert_allclose(paths, [-0.9, -0.05], atol=0.3)
    with pytest.raises(ValueError, match="needs `lags=1`"):
        post.stationary()


Y = np.random.default_rng(0).normal(size=20)
X = np.arange(20.0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"by": [0, 1] * 9}, "`by` has 18 rows"),
        ({"by": ["a"] * 20}, "`by` has one value"),
        ({"given": np.r_[X[1:], np.inf]}, "`given`.*infinite"),
        ({"given": [*X[1:], "n/a"]}, "`given`.*19"),
        ({"given": np.tile(X, (6, 1)).T}, "may vary with 5"),
        ({"given": 3 * Y + 1}, "no scatter"),
        ({"given": X, "prior": "polya_tree"}, "Use the logistic GP"),
        ({"given": X, "period": 10}, "Angles"),
        ({"given": X, "method": "laplace"}, 'method="auto"'),
        ({"lags": 0}, "`lags`"),
        ({"lags": 1, "weights": np.ones(20)}, "every value once"),
        ({"lags": [18]}, "at least four rows"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        run_short_fit(Y, **arguments)


def test_rows_with_a_missing_covariate_are_counted():
    with pytest.warns(UserWarning, match="Left out 2 "):
        post = run_short_fit(Y, given=[None, np.nan, *X[2:]], draws=1500)
    assert post.observations.counts.sum() == 18
