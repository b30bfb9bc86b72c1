"""Barron's counterexample, against an enumeration of its wild densities."""

from itertools import combinations

import numpy as np
import pytest
from scipy import integrate, stats

from pymc_npdensity.theory.counterexample import Counterexample


def compute_smooth_prior_pdf(t):
    return np.exp(-1 / t) / integrate.quad(lambda s: np.exp(-1 / s), 0, 1)[0] / 2


def test_a_small_case_matches_enumeration():
    y, u = np.array([-1.5, -0.1, 0.9, -1.4]), (np.arange(4000) + 0.5) / 4000
    x, t = stats.norm.ppf(u), (np.arange(500) + 0.5) / 500
    priors = [*compute_smooth_prior_pdf(t) / 500]
    ratios = [*np.exp(np.outer(np.sqrt(2 * t), np.r_[y, x]) - t[:, None])]
    for level in (1, 2, 3):
        halves = list(combinations(range(2**level), 2 ** (level - 1)))
        cell = (np.r_[stats.norm.cdf(y), u] * 2**level).astype(int)
        ratios += [2.0 * np.isin(cell, half) for half in halves]
        priors += [1 / level**2 / (1 + 1 / 4 + 1 / 9) / 2 / len(halves)] * len(halves)
    ratios_at_y, ratios_at_x = np.split(np.array(ratios), [4], axis=1)
    weights = priors * ratios_at_y.prod(axis=1) / (priors @ ratios_at_y.prod(axis=1))

    prior = Counterexample(3)
    actual = prior.posterior(y).iloc[0]
    assert actual["wild"] == pytest.approx(weights[500:].sum(), rel=1e-4)
    assert actual["posterior_l1"] == pytest.approx(
        weights @ np.abs(ratios_at_x - 1).mean(1), abs=2e-3
    )
    assert actual["predictive_l1"] == pytest.approx(
        np.abs(weights @ ratios_at_x - 1).mean(), abs=2e-3
    )
    np.testing.assert_allclose(
        prior.predictive_pdf(y, x) / stats.norm.pdf(x), weights @ ratios_at_x, 1e-3
    )


def test_every_kullback_leibler_ball_has_mass():
    expected = [
        np.log(integrate.quad(compute_smooth_prior_pdf, 0, eps, epsabs=0)[0])
        for eps in (0.02, 0.3, 1)
    ]
    np.testing.assert_allclose(Counterexample().log_kl_mass([0.02, 0.3, 7]), expected, 1e-6)
    assert np.isfinite(Counterexample().log_kl_mass(1e-9))


def test_posterior_is_inconsistent_while_predictive_converges():
    y = np.random.default_rng(0).normal(size=10_000)
    distances = Counterexample().posterior(y, n=[100, 1000, 10_000])
    assert (distances["posterior_l1"] > 0.999).all()
    assert (
        distances["predictive_l1"].is_monotonic_decreasing
        and distances["predictive_l1"].iloc[-1] < 1e-3
    )
    # With too few levels the wild densities are refuted.
    assert Counterexample(8).posterior(y)["posterior_l1"].item() < 0.2


def test_invalid_arguments_raise():
    with pytest.raises(ValueError, match="`levels` must be a whole number"):
        Counterexample(60)
    with pytest.raises(ValueError, match="`n` must be a whole number from 1 to 2"):
        Counterexample().posterior([0.1, 0.2], n=3)
