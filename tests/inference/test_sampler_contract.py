"""The contract of every registered sampler, on models whose posterior is known."""

from functools import cache

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import integrate, stats

import pymc_npdensity as npd
from pymc_npdensity.fitting import build_prior_config
from pymc_npdensity.inference import registry
from pymc_npdensity.inference.laplace_hmc import LaplaceHMCSampler
from pymc_npdensity.inference.sampler import Sampler
from pymc_npdensity.model import build_density_model
from tests.helpers import run_short_fit

SAMPLE = np.random.default_rng(0).beta(2, 1, 15)
PRIOR_BY_SAMPLER = {
    "exact": "polya_tree",
    "gibbs": "polya_tree",
    "laplace": "exponential_series",
    "nuts": "exponential_series",
    "pymc": "exponential_series",
}
"""One line for each sampler: a key of `ONE_PARAMETER_PRIORS` that it supports."""
ONE_PARAMETER_PRIORS = {
    "polya_tree": {"base": pm.Uniform.dist(), "concentration": [3.0]},
    "exponential_series": {
        "base": pm.Uniform.dist(),
        "basis": lambda u: u,
        "sigma": 3.0,
        "decay": 0,
    },
}
PRECOMPILED_NAMES = [
    sampler.name for sampler in registry.SAMPLERS if not sampler.requires_compilation
]


def compute_posterior_cdf(prior, mass):
    """Return the posterior distribution function of the probability of [0, 1/2], at `mass`."""
    if prior == "polya_tree":
        return stats.beta.cdf(mass, 1.5 + (SAMPLE < 0.5).sum(), 1.5 + (SAMPLE > 0.5).sum())
    # The density is proportional to exp(theta y), so the mass is 1 / (1 + exp(theta / 2)).
    theta = np.linspace(-10, 15, 5000)
    likelihood = np.exp(theta * SAMPLE.sum()) * (theta / np.expm1(theta)) ** len(SAMPLE)
    cdf = integrate.cumulative_trapezoid(stats.norm.pdf(theta, 0, 3) * likelihood, initial=0)
    return 1 - np.interp(2 * np.log(1 / mass - 1), theta, cdf / cdf[-1])


def fit_one_parameter(name, **options):
    prior = PRIOR_BY_SAMPLER[name]
    return run_short_fit(
        SAMPLE, prior, prior_kwargs=ONE_PARAMETER_PRIORS[prior], method=name, **options
    )


@cache
def get_long_fit(name):
    return fit_one_parameter(name, draws=3001)


def test_every_registered_sampler_has_a_unique_name_and_a_case():
    assert sorted(sampler.name for sampler in registry.SAMPLERS) == sorted(PRIOR_BY_SAMPLER)


@pytest.mark.parametrize("name", PRIOR_BY_SAMPLER)
def test_draws_match_the_known_posterior(name):
    masses = get_long_fit(name).draws.cdf(0.5).values
    assert masses.shape == (2, 3001)
    levels = compute_posterior_cdf(PRIOR_BY_SAMPLER[name], masses.ravel())
    assert stats.kstest(levels, "uniform").statistic < 0.035


@pytest.mark.parametrize("name", PRIOR_BY_SAMPLER)
def test_saved_trace_restores_the_draws_data_and_attempts(name, tmp_path):
    posterior = get_long_fit(name)
    posterior.idata.to_netcdf(tmp_path / "fit.nc")
    restored = npd.posterior(xr.load_datatree(tmp_path / "fit.nc"))
    np.testing.assert_array_equal(restored.draws.pdf(0.3), posterior.draws.pdf(0.3))
    np.testing.assert_array_equal(restored.observations.values, SAMPLE)
    selected = restored.attempts.query("selected")
    assert selected["method"].tolist() == [name if name in PRECOMPILED_NAMES else "nuts"]


@pytest.mark.parametrize("name", PRECOMPILED_NAMES)
def test_random_seed_determines_the_draws(name):
    first, repeated, other = (
        fit_one_parameter(name, random_seed=seed).draws.cdf(0.5).values for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(first, repeated)
    assert (first != other).all() and (first[0] != first[1]).all()


@pytest.mark.parametrize(
    ("prior", "prior_kwargs", "resolution", "method", "expected"),
    [
        ("polya_tree", {}, 0, "auto", "exact"),
        ("polya_tree", {}, 0.1, "auto", "gibbs"),
        ("polya_tree", {}, 0, "nuts", "pymc"),
        ("polya_tree", {"concentration": pm.Gamma.dist(2, 1)}, 0, "auto", "pymc"),
        ("logistic_gp", {}, 0.1, "auto", "laplace"),
        ("logistic_gp", {}, 0, "nuts", "nuts"),
        ("logistic_gp", {"kernel": "matern"}, 0, "auto", "pymc"),
    ],
)
def test_first_supporting_sampler_is_selected(prior, prior_kwargs, resolution, method, expected):
    observations = npd.Recorded(SAMPLE.round(1), resolution=resolution, atoms=[]).parse(None, None)
    model = build_density_model(build_prior_config(prior, prior_kwargs, method), observations)
    assert registry.select_sampler(model, method).name == expected


def test_new_sampler_is_a_method_of_fit(monkeypatch):
    class DelegatingSampler(Sampler):
        name = "delegating"
        requirement = "a compiled log density"

        def supports_model(self, model):
            return model.has_compiled_log_density

        def sample_posterior(self, model, config):
            return LaplaceHMCSampler.sample_posterior(self, model, config)

    monkeypatch.setattr(registry, "SAMPLERS", [*registry.SAMPLERS, DelegatingSampler()])
    assert run_short_fit(SAMPLE, method="delegating").spec.method == "delegating"
    with pytest.raises(ValueError, match='method="delegating" needs a compiled log density'):
        run_short_fit(SAMPLE, "polya_tree", method="delegating")
