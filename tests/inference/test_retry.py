"""The retry policy: the settings and budget of retries, and the choice among attempts."""

from dataclasses import astuple, replace

import numpy as np
import pytest
import xarray as xr

import pymc_npdensity as npd
from pymc_npdensity import fitting
from pymc_npdensity.inference import compiled_nuts
from pymc_npdensity.inference.retry import RetryPolicy
from pymc_npdensity.inference.tree_gibbs import TreeGibbsSampler
from pymc_npdensity.model import build_density_model
from pymc_npdensity.regression.covariates import parse_regression_data
from tests.helpers import run_short_fit

SAMPLE = np.random.default_rng(0).normal(size=100)
CONFIG = fitting.build_sampling_config("nuts", draws=10, chains=2, random_seed=0)


@pytest.fixture(scope="module")
def passing_trace():
    trace = run_short_fit(SAMPLE).idata
    constants = trace["constant_data"].to_dataset()
    trace["constant_data"] = constants.drop_dims("f_attempts_json")
    return trace


@pytest.fixture(scope="module")
def univariate_model():
    observations = npd.Recorded(SAMPLE).parse(None, None)
    return build_density_model(fitting.build_prior_config("logistic_gp", None), observations)


def degrade_trace(trace, divergence_count=0, repeat_count=1):
    """Return a copy with divergences, and with each draw repeated `repeat_count` times."""
    trace = trace.copy(deep=True)
    trace["sample_stats"]["diverging"].values[0, :divergence_count] = True
    tilt = trace["posterior"]["f_tilt"].values
    tilt[:] = tilt.repeat(repeat_count, axis=1)[:, : tilt.shape[1]]
    return trace


def test_best_failed_attempt_is_returned_and_all_are_saved(passing_trace, monkeypatch, tmp_path):
    defects = [(60, 1), (1, 1), (0, 40), (9, 1)]
    traces = [degrade_trace(passing_trace, *defect) for defect in defects]
    monkeypatch.setattr(fitting, "generate_attempts", lambda *_: iter(traces))
    with pytest.warns(UserWarning, match="sampled: 1 divergences"):
        posterior = run_short_fit(SAMPLE)
    posterior.idata.to_netcdf(tmp_path / "fit.nc")
    attempts = npd.DensityPosterior(xr.load_datatree(tmp_path / "fit.nc")).attempts
    assert attempts["divergences"].tolist() == [60, 1, 0, 9]
    assert attempts["selected"].tolist() == [False, True, False, False]
    assert attempts["ess"].idxmin() == 2


def test_sampling_stops_at_the_first_passing_attempt(passing_trace):
    traces = (degrade_trace(passing_trace, count) for count in (3, 0, 0))
    posterior = RetryPolicy().select_attempt(traces, "f")
    assert posterior.attempts["selected"].tolist() == [False, True]
    assert len(list(traces)) == 1


def collect_nuts_settings(monkeypatch, model, is_divergent, values_per_iteration):
    """Return (target_accept, tune, thinning) of every attempt, with a mock of the NUTS run."""
    calls = []

    def run_mock_nuts(target, config, settings):
        calls.append(astuple(settings))
        shape = config.chains, config.draws
        statistics = {
            "diverging": np.full(shape, is_divergent(len(calls))),
            "n_steps": np.full(shape, values_per_iteration / target.buffer.size),
        }
        return target.build_output(np.zeros((*shape, target.size)), statistics)

    monkeypatch.setattr(compiled_nuts, "run_nuts", run_mock_nuts)
    traces = list(compiled_nuts.CompiledNUTSSampler().sample_posterior(model, CONFIG))
    assert len(traces) == len(calls)
    return calls


# The budget of 50 ms a draw corresponds to reading 1.5e7 buffer values.
@pytest.mark.parametrize(
    ("divergent_attempts", "values_per_iteration", "expected_retries"),
    [
        ((), 1e3, [(0.85, 400, 3), (0.85, 400, 12), (0.85, 400, 48)]),
        ((), 1.2e6, [(0.85, 400, 3), (0.85, 400, 12)]),
        ((), 1.3e6, [(0.85, 400, 3)]),
        ((), 6e6, []),
        ((1, 2, 3), 1e9, [(0.96, 400, 1), (0.995, 400, 1)]),
        ((2,), 2e6, [(0.85, 400, 3), (0.96, 400, 3)]),
        ((2,), 3e6, [(0.85, 400, 3)]),
    ],
)
def test_nuts_retries_stay_within_the_budget(
    monkeypatch, univariate_model, divergent_attempts, values_per_iteration, expected_retries
):
    actual = collect_nuts_settings(
        monkeypatch, univariate_model, divergent_attempts.__contains__, values_per_iteration
    )
    assert actual == [(0.85, 150, 1), *expected_retries]


def test_nuts_thinning_is_limited_by_memory(monkeypatch, univariate_model):
    values_per_run = CONFIG.draws * CONFIG.chains * univariate_model.to_log_density().size
    monkeypatch.setattr(compiled_nuts, "MAX_STORED_VALUES", 11 * values_per_run)
    actual = collect_nuts_settings(monkeypatch, univariate_model, lambda _: False, 1e3)
    assert [thinning for *_, thinning in actual] == [1, 3]


def test_regression_is_thinned_only_once(monkeypatch):
    data = parse_regression_data(npd.Recorded(SAMPLE), None, np.arange(100) % 2, None, None)
    model = build_density_model(fitting.build_prior_config("logistic_gp", None), data)
    actual = collect_nuts_settings(monkeypatch, model, lambda _: False, 1e3)
    assert actual == [(0.9, 400, 1), (0.9, 400, 3)]


@pytest.mark.parametrize(("max_seconds", "expected_count"), [(0.0, 1), (np.inf, 6)])
def test_gibbs_retries_use_the_same_budget(max_seconds, expected_count):
    observations = npd.Recorded(SAMPLE.round(1)).parse(None, None)
    model = build_density_model(fitting.build_prior_config("polya_tree", None), observations)
    config = replace(CONFIG, retry_policy=RetryPolicy(max_seconds_per_draw=max_seconds))
    assert len(list(TreeGibbsSampler().sample_posterior(model, config))) == expected_count
