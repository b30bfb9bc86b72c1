"""Barron's condition B, and Martin and Hong's conditions S and P."""

import numpy as np
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import pymc_npdensity as npd
from tests.helpers import sample_prior

ONE_TERM = {"prior_kwargs": {"terms": 1, "sigma": 2.0, "decay": 1.0}, "support": (0, 1)}


@given(st.integers(2, 300))
def test_histogram_error_of_linear_density_is_half_the_cell_width(cell_count):
    actual = npd.theory.histogram(stats.beta(2, 1), np.arange(1, cell_count) / cell_count)
    np.testing.assert_allclose(actual["height"], actual["lower"] + actual["upper"], rtol=1e-6)
    assert actual["l1"] == pytest.approx(0.5 / cell_count, rel=1e-3)


def test_unbounded_cells_have_no_height():
    actual, x = npd.theory.histogram(stats.norm(), [-1, 1]), np.linspace(-1, 1, 100_001)
    central_mass = 1 - 2 * stats.norm.sf(1)
    np.testing.assert_allclose(actual["height"], [0, central_mass / 2, 0], atol=1e-8)
    central_l1 = np.trapezoid(np.abs(stats.norm.pdf(x) - central_mass / 2), x)
    assert actual["l1"] == pytest.approx(1 - central_mass + central_l1, rel=1e-4)


def test_the_partition_variation_compares_the_masses_of_cells():
    masses = np.diff(stats.t.cdf(stats.norm.ppf(np.linspace(0, 1, 11)), 3))
    actual = npd.theory.partition_variation(stats.norm(), stats.t(3), 10)
    assert actual == pytest.approx(np.abs(masses - 0.1).sum(), rel=1e-4)


def test_wild_mass_matches_pymc_prior_draws():
    prior_kwargs, x = {"base": pm.Uniform.dist(), "knots": 8}, (np.arange(600) + 0.5) / 600
    pdf = sample_prior(lambda: npd.LogisticGP("f", **prior_kwargs), 3000).draws.pdf(x).values
    pdf = pdf.reshape(-1, 3, 200)
    radii = np.quantile(
        np.abs(pdf - pdf.mean(axis=2, keepdims=True)).mean(axis=(1, 2)), [0.5, 0.98]
    )
    actual = npd.theory.wild_mass(
        radii, 3, prior_kwargs=prior_kwargs, random_seed=0, progressbar=False
    )
    assert (np.abs(actual["log_mass"] - np.log([0.5, 0.02])) < [0.15, 0.5]).all()


def test_wild_mass_is_zero_at_the_resolution_of_a_tree():
    tree = {"prior": "polya_tree", "prior_kwargs": {"depth": 3}, "progressbar": False}
    actual = npd.theory.wild_mass(0.05, [2, 8, 16], **tree, random_seed=0)
    assert (actual["mass"] > 0).values.tolist() == [True, False, False]


def test_one_term_covering_number_matches_closed_form():
    actual = npd.theory.series_sieve(1000, 0.1, **ONE_TERM)
    # A side of d moves the tilt by at most d / sqrt 2 from that at its middle.
    interval_count = 2 * 2.0 * stats.norm.isf(np.exp(-30) / 2) / 2**0.5 / 2 / 0.1
    assert actual["log_outside"] == pytest.approx(-30)
    assert actual["log_covering"] == pytest.approx(np.log(np.ceil(interval_count)))


def test_one_term_root_sum_matches_explicit_lattice():
    actual = npd.theory.series_summability(1000, 0.1, 1.5, **ONE_TERM)
    edges = (np.arange(-400, 1) + 0.5) * 0.1 * 2**0.5
    masses = np.diff(stats.norm.cdf(edges, scale=2.0))
    expected = np.log(2 * (masses[:-1] ** (1 / 1.5)).sum() + masses[-1] ** (1 / 1.5))
    assert expected <= actual["log_sum"] < expected + 0.05


@pytest.mark.parametrize("eps", [0.03, 0.1, 0.5])
def test_sieve_covering_is_valid_and_nearly_minimal(eps):
    """Split the sieve into the reported number of intervals, and compute their Hellinger radii."""
    sieve = npd.theory.series_sieve(1000, eps, **ONE_TERM)
    half_width = -2.0 * special.ndtri_exp(float(sieve["log_outside"]) - np.log(2))
    interval_count = round(np.exp(float(sieve["log_covering"])))
    edges = np.linspace(-half_width, half_width, interval_count + 1)
    centers = (edges[1:] + edges[:-1]) / 2

    def compute_log_normalizer(theta):
        return np.log(special.i0(2**0.5 * theta))

    endpoints = np.array([edges[:-1], edges[1:]])
    log_affinity = (
        compute_log_normalizer((centers + endpoints) / 2)
        - (compute_log_normalizer(centers) + compute_log_normalizer(endpoints)) / 2
    )
    max_radius = np.sqrt(-2 * np.expm1(log_affinity)).max()
    # Kantorovich's bound is for a two-point tilt; a cosine has 1 / sqrt(2) of its sd.
    assert 0.6 * eps < max_radius <= eps


def test_conditions_distinguish_fast_from_slow_coefficient_decay():
    n = np.array([10**3, 10**6])
    for function in (npd.theory.series_sieve, npd.theory.series_summability):
        fast, slow = (
            function(n, n**-0.4, prior_kwargs={"terms": 200, "sigma": 1.0, "decay": decay})["ratio"]
            for decay in (5.0, 2.5)
        )
        assert fast[1] < fast[0] < slow[0] < slow[1]


def test_summability_detects_heavy_tails_and_rejects_hyperpriors():
    prior_kwargs = {"sigma": 1.0, "decay": 2.0, "terms": 2, "coefficients": pm.Cauchy.dist(0, 1)}
    sums = [
        npd.theory.series_summability(100, 0.1, beta, prior_kwargs=prior_kwargs)
        for beta in (1.5, 2.0)
    ]
    assert [bool(np.isfinite(actual["log_sum"])) for actual in sums] == [True, False]
    with pytest.raises(ValueError, match="series_sieve"):
        npd.theory.series_summability(100, 0.1, prior_kwargs={})
