"""The evidence of every kind of fit, against quadrature and exact sums."""

import pickle

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats

import pymc_npdensity as npd
from tests.helpers import run_short_fit, sample_prior
from tests.theory import closed_forms

Y = stats.gamma(3).rvs(80, random_state=0)


@pytest.mark.parametrize("kind", ["exact", "rounded", "censored", "truncated", "atom"])
@pytest.mark.parametrize(
    "case", [closed_forms.build_one_term_evidence_case, closed_forms.build_two_level_evidence_case]
)
def test_the_evidence_matches_quadrature(case, kind):
    post, expected = case(kind)
    assert post.log_evidence == pytest.approx(expected, abs=0.002 + 4 * post.log_evidence_error)
    is_exact = case is closed_forms.build_two_level_evidence_case and kind in ("exact", "atom")
    assert (post.log_evidence_error == 0) == is_exact and post.log_evidence_error <= 0.025


def test_a_censored_adaptive_tree_matches_the_sum_over_its_leaves():
    post, expected = closed_forms.build_censored_tree_evidence_case()
    assert post.log_evidence == pytest.approx(expected, abs=0.03)


def test_the_default_prior_has_its_evidence_on_the_density_scale():
    first, second = (run_short_fit(unit * Y, method="laplace") for unit in (1, 1000))
    assert first.log_evidence - second.log_evidence == pytest.approx(80 * np.log(1000), abs=0.1)


@pytest.mark.parametrize(
    ("prior", "prior_kwargs"),
    [
        ("exponential_series", {"base": pm.Gamma.dist(3, 1), "terms": np.int64(4)}),
        ("polya_tree", {"concentration": lambda k: k**2, "depth": 4}),
        ("polya_tree", {"markov": {"states": 3, "log10_range": (0, 2)}, "depth": 4}),
    ],
)
def test_a_saved_fit_gives_the_same_evidence(prior, prior_kwargs, tmp_path):
    post = run_short_fit(np.minimum(Y, 5).round(1), prior, prior_kwargs=prior_kwargs, event=Y < 5)
    post.idata.to_netcdf(tmp_path / "fit.nc")
    assert npd.posterior(xr.load_datatree(tmp_path / "fit.nc")).log_evidence == post.log_evidence


def test_callable_basis_works_in_memory_and_is_not_serialized():
    prior_kwargs = {"basis": lambda u, k: np.sqrt(2) * np.cos(np.pi * k * u), "terms": 3}
    post = run_short_fit(Y, "exponential_series", prior_kwargs=prior_kwargs)
    copy = pickle.loads(pickle.dumps(post))
    named = run_short_fit(Y, "exponential_series", prior_kwargs={"terms": 3})
    assert post.log_evidence == pytest.approx(named.log_evidence, abs=0.01)
    with pytest.raises(ValueError, match="`basis`, which is code"):
        _ = copy.log_evidence


def test_evidence_raises_for_prior_draws_and_modified_data():
    with pytest.raises(ValueError, match=r"loo\(\)"):
        _ = sample_prior(lambda: npd.PolyaTree("f", depth=2)).log_evidence
    post = run_short_fit(Y, "exponential_series")
    post.idata["observed_data"]["y"] = post.idata["observed_data"]["y"] ** 2
    with pytest.raises(ValueError, match="no longer lead to the prior"):
        _ = npd.posterior(post.idata).log_evidence


def test_graph_target_matches_quadrature():
    """Bound (3) is a normalizing constant, so it tests SMC without a fit."""
    prior_kwargs = {"terms": 1, "sigma": pm.HalfNormal.dist(1.0), "decay": 1.0}
    actual = npd.theory.risk_bound(
        stats.beta(2, 1), 30, prior="exponential_series", prior_kwargs=prior_kwargs, random_seed=0
    )
    theta = np.linspace(-3, 3, 1200)
    k = np.log(2) - 0.5 + theta * 4 * 2**0.5 / np.pi**2 + np.log(special.i0(2**0.5 * theta))
    mean = np.trapezoid(np.exp(-30 * k) * special.k0(np.abs(theta)) / np.pi, theta)
    assert actual["bound"] == pytest.approx(-np.log(mean) / 30, abs=4 * float(actual["error"]))
    assert actual["error"] < 0.002
