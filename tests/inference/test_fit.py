"""The one-call fit: its methods, diagnostics and argument errors."""

import signal
import threading

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pymc_npdensity as npd
from pymc_npdensity.inference import laplace_hmc
from pymc_npdensity.observations.aggregation import aggregate_observations
from tests.helpers import PRIORS, compute_l1_error, run_short_fit
from tests.model_blocks.test_sampling import X, Y, assert_same_posterior


@pytest.mark.parametrize("prior", PRIORS)
def test_known_density_is_recovered(prior):
    truth = stats.skewnorm(4)
    assert compute_l1_error(run_short_fit(truth.rvs(3000, random_state=0), prior), truth) < 0.07


@pytest.mark.parametrize("prior", ["logistic_gp", "exponential_series"])
def test_laplace_agrees_with_nuts(prior):
    fits = [run_short_fit(Y, prior, method=method, draws=2000) for method in ("laplace", "nuts")]
    assert [posterior.spec.method for posterior in fits] == ["laplace", "nuts"]
    assert_same_posterior(*fits, X)


def test_laplace_falls_back_to_nuts_if_its_chains_do_not_move(monkeypatch):
    def repeat_start_point(buffer, start, momenta, *_):
        return np.tile(start, (len(momenta), 1)), np.zeros((3, len(momenta)))

    monkeypatch.setattr(laplace_hmc, "run_trajectories", repeat_start_point)
    posterior = run_short_fit(Y, method="laplace")
    assert posterior.spec.method == "nuts" and not posterior.diagnostics.problems


def test_resolution_increases_for_many_narrow_modes():
    rng = np.random.default_rng(0)
    sample = rng.integers(0, 40, 30_000) + 0.22 * rng.normal(size=30_000)
    posterior = run_short_fit(sample, method="laplace")
    assert (
        posterior.pdf(np.arange(2, 38)).values > 3 * posterior.pdf(np.arange(2, 38) + 0.5).values
    ).all()


@pytest.mark.parametrize(
    "kernel", ["wiener", "ornstein_uhlenbeck", "matern", "squared_exponential"]
)
def test_classical_kernels_fit(kernel):
    prior_kwargs = {"kernel": kernel} | ({} if kernel == "wiener" else {"length_scale": 0.3})
    assert compute_l1_error(run_short_fit(Y, prior_kwargs=prior_kwargs), stats.gamma(3)) < 0.25


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": "dirichlet"}, "`prior` must be one of"),
        ({"method": "vi"}, "`method` must be one of"),
        ({"method": "exact"}, "needs a tree"),
        ({"method": "gibbs"}, "needs a tree"),
        ({"method": "laplace", "prior": "polya_tree"}, 'Use method="auto"'),
        ({"method": "laplace", "prior_kwargs": {"kernel": "matern"}}, "length_scale"),
        ({"draws": 0}, "`draws` must be"),
        ({"draws": 10**9}, "`draws` must be"),
        ({"draws": 10**6, "chains": 100}, "may hold"),
        ({"prior_kwargs": {"support": (0, 1)}}, "to `fit` itself"),
        ({"prior_kwargs": {"depth": 3}}, "LogisticGP takes .* not `depth`"),
    ],
)
def test_invalid_option_is_named_in_the_error(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        npd.fit(Y, **options)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"method": "nuts"},
        {"prior": "polya_tree", "resolution": 0.01},
        {"by": np.arange(60) % 2},
    ],
    ids=["laplace", "nuts", "gibbs", "groups"],
)
@pytest.mark.filterwarnings("ignore:The density may be poorly sampled")
def test_keyboard_interrupt_stops_a_fit_and_its_threads(arguments, request):
    # A background process inherits an ignored SIGINT.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))
    y = np.random.default_rng(0).normal(size=60)
    run_short_fit(y, draws=20, **arguments)
    thread_count = threading.active_count()
    timer = threading.Timer(1, signal.raise_signal, [signal.SIGINT])
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        run_short_fit(y, draws=100_000, chains=4, **arguments)
    timer.join()
    assert threading.active_count() <= thread_count


def test_hyperprior_is_reusable_in_two_models():
    sigma = pm.HalfNormal.dist()
    for _ in range(2):
        with pm.Model() as model:
            npd.LogisticGP("f", sigma=sigma)
        assert model["f_sigma"] in model.free_RVs


def test_frequency_weights_do_not_increase_the_resolution():
    rng = np.random.default_rng(0)
    y, weights = rng.gamma(5, size=500), rng.integers(1, 9, 500)
    repeated, distinct = (
        run_short_fit(y, weights=weights, weight_type="frequency"),
        run_short_fit(rng.gamma(5, size=weights.sum())),
    )
    assert repeated.spec.grid.cell_count < 1.2 * distinct.spec.grid.cell_count
    assert not repeated.observations.describe_recording()


def test_pooled_intervals_keep_their_likelihood():
    y = np.random.default_rng(0).normal(size=20_000)
    aggregated = aggregate_observations(
        npd.Recorded(interval=(y - 0.3, y + 0.2 + np.abs(y) / 5)).parse(None, None)
    )
    pooled_intervals = aggregated.pool_intervals().intervals
    assert len(pooled_intervals.weight) < 2000

    def compute_log_likelihood(intervals, distribution):
        return intervals.weight @ np.log(
            distribution.cdf(intervals.upper) - distribution.cdf(intervals.lower)
        )

    distributions = stats.norm(0, 1), stats.norm(0.02, 1.02)
    exact, pooled = (
        np.diff([compute_log_likelihood(intervals, distribution) for distribution in distributions])
        for intervals in (aggregated.intervals, pooled_intervals)
    )
    assert pooled == pytest.approx(exact, abs=0.05)


def test_diagnostics_match_arviz():
    posterior = run_short_fit(Y)
    values = posterior._compute_diagnostic_logpdf()
    log_densities = xr.DataArray(values, dims=("chain", "draw", "point"))
    assert posterior.diagnostics.r_hat == pytest.approx(float(az.rhat(log_densities).max()))
    assert posterior.diagnostics.ess == pytest.approx(float(az.ess(log_densities).min()))


@pytest.mark.parametrize("method", ["laplace", "exact", "gibbs"])
@pytest.mark.parametrize("is_bivariate", [False, True])
def test_an_unsupported_method_is_refused_before_the_pilot_fit(method, is_bivariate, monkeypatch):
    monkeypatch.delattr("pymc_npdensity.model.initialize_regression")
    table = np.random.default_rng(0).normal(size=(40, 2))
    data = {"y": table} if is_bivariate else {"y": table[:, 0], "given": table[:, 1]}
    with pytest.raises(ValueError, match="does not support this conditional density"):
        npd.fit(**data, method=method)
