"""Barron's example 4, against Bayesian linear regression, which is a GP with a linear kernel."""

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, stats

import pymc_npdensity as npd

X = np.linspace(-1, 2, 12)
Y = 1.5 * X + 0.5 * np.random.default_rng(0).normal(size=12)


@pytest.fixture(scope="module")
def model():
    return npd.theory.GPRegression(X, Y, pm.gp.cov.Linear(1, 0.0), 0.5)


def test_predictive_matches_conjugate_linear_regression(model):
    variance, x = 1 / (1 + X @ X / 0.25), np.array([-3.0, 0.5])
    predictive = model.predictive(x)
    np.testing.assert_allclose(predictive.mean(), x * variance * (X @ Y) / 0.25, rtol=1e-5)
    np.testing.assert_allclose(predictive.var(), 0.25 + x**2 * variance, rtol=1e-5)


def test_kl_loss_matches_quadrature(model):
    truth, predictive = stats.norm(1.5 * 4, 0.5), model.predictive([4.0])
    expected = integrate.quad(
        lambda y: truth.pdf(y) * (truth.logpdf(y) - predictive.logpdf(y)[0]), 0, 12
    )[0]
    assert model.kl_loss(lambda x: 1.5 * x, [4.0]).item() == pytest.approx(expected)


def test_random_covariance_raises():
    with pytest.raises(ValueError, match="constant parameters"):
        npd.theory.GPRegression(X, Y, pm.gp.cov.ExpQuad(1, pm.HalfNormal.dist()), 0.5)
