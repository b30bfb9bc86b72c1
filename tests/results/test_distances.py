"""Distances against closed forms and adaptive quadrature, to 0.1%."""

import numpy as np
import preliz as pz
import pymc as pm
import pytest
from scipy import integrate, stats

import pymc_npdensity as npd
from pymc_npdensity.distributions.bases import UniformBase
from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.distributions.quadrature import build_quadrature_rule
from pymc_npdensity.stats.distances import (
    METRIC_TABLE,
    DiscretizedReference,
    compute_density_distances,
)
from tests.helpers import PRIORS, run_short_fit, sample_prior, select_draw


def make_degenerate_fit(base):
    """Return a degenerate fit in which every draw is `base`."""
    return sample_prior(lambda: npd.ExponentialSeries("f", base=base, terms=1, sigma=1e-12), 2)


def compute_mean_distances(post, truth, **kwargs):
    return npd.concentration(post, truth, **kwargs)["mean"]


@pytest.mark.parametrize(
    "truth",
    [
        stats.norm(1),
        stats.Normal(mu=1, sigma=1),
        pz.Normal(1, 1),
        pm.Normal.dist(1),
        lambda x: np.exp(-((x - 1) ** 2) / 2) / np.sqrt(2 * np.pi),
    ],
)
def test_distances_between_normals_match_closed_forms(truth):
    cdf_difference = 2 * stats.norm.cdf(0.5) - 1
    expected = [
        2 * cdf_difference,
        np.sqrt(2 - 2 * np.exp(-1 / 8)),
        0.5,
        1.25,
        2 * cdf_difference,
        cdf_difference,
        1,
    ]
    np.testing.assert_allclose(
        compute_mean_distances(make_degenerate_fit(pm.Normal.dist()), truth, partition=[0.5]),
        expected,
        rtol=1e-3,
    )


@pytest.mark.parametrize(
    ("base", "truth", "infinite_metrics"),
    [
        (pm.Normal.dist(), stats.cauchy(), {"kl", "kl_variation", "wasserstein"}),
        (pm.Normal.dist(), stats.t(2), {"kl", "kl_variation"}),
        (pm.Normal.dist(), stats.t(3), {"kl_variation"}),
        (pm.Cauchy.dist(0, 1), stats.norm(), {"wasserstein"}),
        (pm.Exponential.dist(1), stats.norm(6), {"kl", "kl_variation"}),
        (pm.InverseGamma.dist(3, 1), stats.expon(), {"kl", "kl_variation"}),
        (pm.Normal.dist(), stats.uniform(), set()),
    ],
)
def test_divergent_integrals_are_infinite(base, truth, infinite_metrics):
    values = compute_mean_distances(make_degenerate_fit(base), truth)
    assert set(values.index[np.isinf(values)]) == infinite_metrics and not values.isna().any()


@pytest.mark.parametrize(
    ("base", "truth", "metric", "expected"),
    [
        (
            pm.Normal.dist(),
            stats.t(2.2),
            "kl",
            np.log(2 * np.pi) / 2 + 5.5 - stats.t(2.2).entropy(),
        ),
        (pm.Uniform.dist(), stats.beta(0.5, 0.5), "kl", np.log(4 / np.pi)),
        (pm.Uniform.dist(), lambda x: 2 * x, "l1", 0.5),
        (pm.Uniform.dist(), stats.uniform(0.5, 1), "l1", 1),
        (pm.Normal.dist(), stats.norm(1e4, 1e-3), "wasserstein", 1e4),
        (pm.Pareto.dist(1.2, 1), stats.pareto(2), "wasserstein", 4),
    ],
)
def test_tails_and_poles_are_counted(base, truth, metric, expected):
    np.testing.assert_allclose(
        npd.distance(make_degenerate_fit(base), truth, metric), expected, rtol=1e-3
    )


@pytest.mark.parametrize("prior", PRIORS)
def test_fitted_draw_matches_adaptive_quadrature(prior):
    truth = stats.laplace(0.1)
    post = select_draw(run_short_fit(truth.rvs(500, random_state=0), prior))
    distribution, knots = post.draws.distribution, post.spec.grid.knots

    def compute_integrands(t):
        x = lower + t * (upper - lower)
        p, log_q = truth.pdf(x), distribution.logpdf(x)[0]
        ratio, cdf_difference = (
            -np.abs(x - 0.1) - np.log(2) - log_q,
            np.abs(truth.cdf(x) - np.exp(distribution.logcdf(x)[0])),
        )
        terms = [
            np.abs(p - np.exp(log_q)),
            (np.sqrt(p) - np.exp(log_q / 2)) ** 2,
            p * ratio,
            p * ratio**2,
            cdf_difference,
        ]
        return np.array(terms) @ (upper - lower)

    edges = np.unique(np.r_[knots[1:-1], 0.1, np.outer([-1, 1], np.geomspace(3, 1e9, 200)).ravel()])
    lower, upper = edges[:-1], edges[1:]
    expected = integrate.quad_vec(compute_integrands, 0, 1, epsrel=1e-6, limit=100)[0] ** [
        1,
        0.5,
        1,
        1,
        1,
    ]
    values = compute_mean_distances(post, truth)
    np.testing.assert_allclose(
        values[["l1", "hellinger", "kl", "kl_variation", "wasserstein"]], expected, rtol=1e-3
    )
    x = np.linspace(-6, 6, 200_001)
    assert values["kolmogorov"] == pytest.approx(
        np.abs(np.exp(distribution.logcdf(x)) - truth.cdf(x)).max(), rel=1e-3
    )
    masses = np.diff(np.exp(distribution.logcdf(truth.ppf(np.linspace(0, 1, 21)))[0]))
    assert values["partition"] == pytest.approx(np.abs(masses - 0.05).sum(), rel=1e-3)


def test_concentration_and_mass_outside_describe_the_same_draws():
    truth = stats.norm()
    post = run_short_fit(truth.rvs(200, random_state=0))
    table, values = npd.concentration(post, truth, prob=0.9), npd.distance(post, truth)
    assert values.dims == ("chain", "draw") and (table["predictive"] < table["mean"]).all()
    outside = npd.mass_outside(post, truth, [table.loc["hellinger", "radius_90"], 1.4])
    np.testing.assert_allclose(outside["mass"], [0.1, 0], atol=0.002)
    assert np.isneginf(outside["log_mass"][1]) and 0.005 < outside["error"][0] < 0.03


@pytest.mark.parametrize(
    ("truth", "message"),
    [(lambda x: np.exp(-(x**2)), "integrates to 1.77"), ("normal", "must have")],
)
def test_invalid_truth_is_rejected(truth, message):
    with pytest.raises((ValueError, TypeError), match=message):
        npd.distance(make_degenerate_fit(pm.Normal.dist()), truth)


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        # Half of the mass of `other` is outside the quadrature rule.
        (stats.uniform(0, 2), [1, np.sqrt(2 - np.sqrt(2)), np.log(2), np.log(2) ** 2]),
        (stats.uniform(0.5, 1), [1, 1, np.inf, np.inf]),
        (stats.beta(0.5, 1), [0.5, np.sqrt(2 - 4 * np.sqrt(2) / 3), np.log(2) - 0.5, 0.287306]),
    ],
)
def test_density_distances_need_nodes_only_where_the_reference_has_mass(other, expected):
    rule = build_quadrature_rule(Grid(UniformBase(0, 1), np.linspace(0, 1, 21)))
    nodes, _ = rule.nodes
    actual = compute_density_distances(np.zeros(len(nodes)), other.logpdf(nodes), rule.integrate)
    np.testing.assert_allclose(list(actual.values()), expected, rtol=1e-4)


@pytest.mark.parametrize("metric", METRIC_TABLE)
def test_surrogate_gradient_matches_finite_differences(metric):
    rng = np.random.default_rng(0)
    reference = DiscretizedReference(rng.dirichlet(np.ones(8)), np.arange(8) // 3, rng.random(8))
    log_q, direction = np.log(rng.dirichlet(np.ones(8), 5)), rng.normal(size=(5, 8))
    compute_surrogate = METRIC_TABLE[metric].compute_surrogate
    # The last cdf difference is 0 for normalized masses, where the gradient is discontinuous.
    log_q += 0.01
    upper, lower = (compute_surrogate(reference, log_q + h * direction)[0] for h in (1e-6, -1e-6))
    actual = (compute_surrogate(reference, log_q)[1] * direction).sum(axis=1)
    np.testing.assert_allclose(actual, (upper - lower) / 2e-6, rtol=1e-5)
