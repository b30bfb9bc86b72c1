"""Prior draws have the distribution that the docs state."""

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, special, stats

import pymc_npdensity as npd
from pymc_npdensity.latent_gaussian.series_bases import evaluate_spline_basis
from tests.helpers import INTERPRETED, evaluate_graph, sample_prior, select_draw

BASE = stats.norm(1, 2)
LEVELS = np.array([0.125, 0.25, 0.5, 0.875])


def sample_tilt_differences(prior_class, draw_count=3000, **kwargs):
    """Return Z(u) - Z(1/16) at the LEVELS, from the densities alone."""
    result = sample_prior(lambda: prior_class("f", base=pm.Normal.dist(1, 2), **kwargs), draw_count)
    x = BASE.ppf(np.r_[1 / 16, LEVELS])
    tilt = result.draws.logpdf(x).values[0] - BASE.logpdf(x)
    return tilt[:, 1:] - tilt[:, :1]


def assert_covariance(tilts, kernel):
    u = np.r_[1 / 16, LEVELS]
    contrast = np.c_[-np.ones(len(LEVELS)), np.eye(len(LEVELS))]
    expected = contrast @ np.array([[kernel(s, t) for t in u] for s in u]) @ contrast.T
    scale = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
    np.testing.assert_allclose(tilts.T @ tilts / len(tilts) / scale, expected / scale, atol=0.09)


def integrate_kernel(kernel):
    return lambda s, t: integrate.dblquad(kernel, 0, s, 0, t, epsabs=1e-5)[0]


def compute_exponential_covariance(s, t):
    return np.exp(-abs(s - t) / 0.3)


def compute_matern_covariance(s, t):
    r = np.sqrt(5) * abs(s - t) / 0.3
    return (1 + r + r**2 / 3) * np.exp(-r)


def compute_twice_integrated_wiener_covariance(s, t):
    return integrate.quad(lambda v: (s - v) ** 2 * (t - v) ** 2 / 4, 0, min(s, t))[0]


@pytest.mark.parametrize(
    ("prior_kwargs", "kernel"),
    [
        ({"kernel": "wiener"}, min),
        ({"kernel": "wiener", "integrations": 1}, integrate_kernel(min)),
        ({"kernel": "wiener", "integrations": 2}, compute_twice_integrated_wiener_covariance),
        ({"kernel": "ornstein_uhlenbeck", "length_scale": 0.3}, compute_exponential_covariance),
        (
            {"kernel": "ornstein_uhlenbeck", "length_scale": 0.3, "integrations": 1},
            integrate_kernel(compute_exponential_covariance),
        ),
        ({"kernel": "matern", "length_scale": 0.3}, compute_matern_covariance),
        (
            {"kernel": "squared_exponential", "length_scale": 0.3},
            lambda s, t: np.exp(-((s - t) ** 2) / 0.18),
        ),
        ({"kernel": pm.gp.cov.Matern52(1, ls=0.3)}, compute_matern_covariance),
    ],
)
def test_gaussian_processes_have_their_covariance(prior_kwargs, kernel):
    assert_covariance(
        sample_tilt_differences(npd.LogisticGP, sigma=1.5, **prior_kwargs) / 1.5, kernel
    )


@pytest.mark.parametrize("is_named", [True, False])
def test_hyperparameters_may_be_model_variables(is_named):
    def add_prior(name, **common_kwargs):
        length, sigma = (pm.Normal(n, mean, 1e-6) for n, mean in (("length", 0.3), ("s", 1.5)))
        prior_kwargs = (
            {"kernel": "matern", "length_scale": length}
            if is_named
            else {"kernel": pm.gp.cov.Matern52(1, ls=length)}
        )
        return npd.LogisticGP(name, sigma=sigma, **prior_kwargs, **common_kwargs)

    assert_covariance(
        sample_tilt_differences(add_prior, draw_count=1500) / 1.5, compute_matern_covariance
    )


@pytest.mark.parametrize(
    ("basis", "term"),
    [
        ("cosine", lambda u, k: np.sqrt(2) * np.cos(np.pi * k * u)),
        ("polynomial", lambda u, k: np.sqrt(2 * k + 1) * special.eval_sh_legendre(k, u)),
        (
            "trigonometric",
            lambda u, k: np.sqrt(2) * (np.cos if k % 2 else np.sin)(2 * np.pi * ((k + 1) // 2) * u),
        ),
        (lambda u: u[:, None] ** np.arange(1, 31), lambda u, k: u**k),
    ],
)
@pytest.mark.parametrize(("terms", "decay"), [(4, 0), (30, 1)])
def test_a_tabulated_series_matches_its_formula(basis, term, terms, decay):
    prior_kwargs = {"basis": basis, "terms": terms, "sigma": 1.0, "decay": decay}
    result = sample_prior(
        lambda: npd.ExponentialSeries("f", base=pm.Normal.dist(1, 2), **prior_kwargs), 400
    )
    theta = result.idata["prior"]["f"].values[0, :, :terms]
    np.testing.assert_allclose(theta.std(axis=0), np.arange(1.0, terms + 1) ** -decay, rtol=0.15)

    u = (np.arange(100_000) + 0.5) / 100_000
    design = np.stack([term(u, k) for k in range(1, terms + 1)], axis=1)
    for draw in range(5):
        exact = np.exp(design @ theta[draw])
        tabulated = select_draw(result, draw).draws.pdf(BASE.ppf(u)).values.ravel() / BASE.pdf(
            BASE.ppf(u)
        )
        assert np.abs(exact / exact.mean() - tabulated).mean() < 1e-3


def test_the_spline_basis_is_orthonormal_and_ordered_by_roughness():
    basis = evaluate_spline_basis((np.arange(5000) + 0.5) / 5000, 10)
    np.testing.assert_allclose(basis.T @ basis / 5000, np.eye(10), atol=1e-4)
    assert (np.diff((np.diff(basis, 2, axis=0) ** 2).sum(axis=0)) > 0).all()


def test_coefficients_follow_the_given_distribution():
    prior_kwargs = {"terms": 3, "sigma": 2.0, "decay": 1.0, "coefficients": pm.StudentT.dist(3)}
    values = pm.draw(
        npd.ExponentialSeries.dist(**prior_kwargs, support=(0, 1), size=3000),
        random_seed=0,
        mode=INTERPRETED,
    )
    assert stats.kstest(values[:, 1], stats.t(3).cdf).pvalue > 0.01
    expected = stats.t(3, scale=2 / np.arange(1, 4)).logpdf(
        values[0, :3]
    ).sum() + stats.norm.logpdf(values[0, 3])
    assert evaluate_graph(
        pm.logp(npd.ExponentialSeries.dist(**prior_kwargs, support=(0, 1)), values[0])
    ) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("branches", "concentration"), [(2, [1.0, 8.0]), (2, [0.3, 0.3]), (4, [6.0, 2.0])]
)
def test_tree_splits_are_dirichlet(branches, concentration):
    prior_kwargs = {
        "base": pm.Normal.dist(1, 2),
        "branches": branches,
        "concentration": concentration,
    }
    result = sample_prior(lambda: npd.PolyaTree("f", **prior_kwargs), 2000)
    first, second = result.draws.cdf(BASE.ppf([1 / branches, 1 / branches**2])).values[0].T
    for fraction, nu in ((first, concentration[0]), (second / first, concentration[1])):
        beta = stats.beta(nu / branches, nu - nu / branches)
        assert fraction.mean() == pytest.approx(beta.mean(), abs=4 * beta.std() / np.sqrt(2000))
        assert fraction.std() == pytest.approx(beta.std(), rel=0.07)


@pytest.mark.parametrize("prior_class", [npd.LogisticGP, npd.ExponentialSeries, npd.PolyaTree])
@pytest.mark.parametrize("center", ["mean", "median", 0.9])
def test_every_draw_is_centered(prior_class, center):
    result = sample_prior(lambda: prior_class("f", base=pm.Normal.dist(1, 2), center=center), 3)
    if center == "mean":
        u = (np.arange(200_000) + 0.5) / 200_000
        np.testing.assert_allclose(result.draws.ppf(u).mean("q"), 0, atol=2e-3)
    else:
        np.testing.assert_allclose(
            result.draws.cdf(0), 0.5 if center == "median" else center, atol=1e-9
        )


@pytest.mark.parametrize(
    ("prior_class", "prior_kwargs", "message"),
    [
        (npd.LogisticGP, {"kernel": "rbf"}, "`kernel` must be one of"),
        (npd.LogisticGP, {"sigma": -1}, "`sigma` must be positive"),
        (npd.LogisticGP, {"length_scale": 1}, "`length_scale` applies only"),
        (npd.LogisticGP, {"integrations": 1}, "classical kernel"),
        (npd.LogisticGP, {"knots": 10**6}, "`knots` must be"),
        (npd.LogisticGP, {"kernel": "wiener", "period": 1}, "circle"),
        (npd.LogisticGP, {"base": stats.norm()}, "`base` must be a PyMC"),
        (npd.LogisticGP, {"base": pm.Normal.dist(pm.Normal.dist())}, "constant scalar"),
        (
            npd.LogisticGP,
            {"base": pm.Gamma.dist(2, 1), "data": [-1.0, 2, 3]},
            "`data` lies outside",
        ),
        (npd.LogisticGP, {"support": (1, 0)}, "lower < upper"),
        (npd.LogisticGP, {"center": "mean", "base": pm.Cauchy.dist(0, 1)}, "no mean"),
        (npd.ExponentialSeries, {"terms": 10**6}, "`terms` must be"),
        (npd.ExponentialSeries, {"coefficients": pm.Uniform.dist()}, "whole line"),
        (npd.ExponentialSeries, {"basis": lambda u: np.ones(3)}, "a row for each point"),
        (npd.PolyaTree, {"depth": 40}, "`depth` must be"),
        (npd.PolyaTree, {"depth": 3, "concentration": [1, 2]}, "each of the 3 levels"),
        (npd.PolyaTree, {"concentration": [1, 0]}, "must be positive"),
        (npd.PolyaTree, {"concentration": [1, 2], "shifts": 4}, "no `shifts`"),
        (npd.PolyaTree, {"observed": [1.0]}, "cannot be observed"),
    ],
)
def test_invalid_arguments_are_named_in_the_error(prior_class, prior_kwargs, message):
    with pm.Model(), pytest.raises(ValueError, match=message):
        prior_class("f", **prior_kwargs)
