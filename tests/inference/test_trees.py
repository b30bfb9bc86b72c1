"""Conjugate trees against published values, Beta formulas and importance sampling."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_npdensity as npd
from pymc_npdensity.kernels import polya_tree as kernels
from pymc_npdensity.priors.polya_tree import build_markov_tree
from tests.helpers import run_short_fit

# The values are from the tests of the R package PTT 1.0.1 (Ma 2017).
PTT_SAMPLE = np.r_[np.linspace(0.05, 0.45, 24), np.linspace(0.6, 0.95, 16)]
PTT = {"growth": 1.0, "root_decay": 0.0, "stickiness": 0.1}
MARKOV_TREE_ARGUMENTS = {**PTT, "states": 3, "choices": 3, "stop": 0.2}
OPTIONAL_TREE_ARGUMENTS = {**PTT, "states": 1, "choices": 1, "log10_range": (0, 0), "stop": 0.5}


@pytest.mark.parametrize(
    ("markov", "log_evidence", "predictive"),
    [
        (
            MARKOV_TREE_ARGUMENTS,
            -0.380595133618687,
            [
                1.04073167934391,
                1.04446417461813,
                0.946856014560911,
                0.960353263602841,
                0.965065744499516,
            ],
        ),
        (
            OPTIONAL_TREE_ARGUMENTS,
            -0.615273788962671,
            [
                1.01464670747005,
                1.01474115491321,
                0.983823971413429,
                0.98542445662195,
                0.986027934553703,
            ],
        ),
    ],
)
def test_adaptive_tree_reproduces_ptt(markov, log_evidence, predictive):
    prior_kwargs = {"base": pm.Uniform.dist(), "depth": 4, "shifts": 1, "markov": markov}
    posterior = run_short_fit(
        PTT_SAMPLE, "polya_tree", prior_kwargs=prior_kwargs, method="exact", draws=5000
    )
    x = [0.1, 0.3, 0.5, 0.7, 0.9]
    assert posterior.log_evidence == pytest.approx(log_evidence, abs=1e-9)
    np.testing.assert_allclose(posterior.pdf(x), predictive, atol=1e-9, rtol=0)
    np.testing.assert_allclose(
        posterior.draws.pdf(x).mean(["chain", "draw"]), predictive, atol=0.006
    )


def test_predictive_with_shifts_is_a_ratio_of_evidences():
    y = np.random.default_rng(0).normal(size=40)
    prior_kwargs = {"base": pm.Normal.dist(0, 2), "depth": 5, "shifts": 8}
    before, after = (
        run_short_fit(data, "polya_tree", prior_kwargs=prior_kwargs) for data in (y[:-1], y)
    )
    assert float(before.logpdf(y[-1])) == pytest.approx(
        after.log_evidence - before.log_evidence, abs=1e-9
    )


def test_evidence_with_fixed_concentration_is_dirichlet_multinomial():
    y = np.random.default_rng(0).random(50)
    prior_kwargs = {"base": pm.Uniform.dist(), "branches": 5, "concentration": [3.0]}
    counts = np.histogram(y, 5, (0, 1))[0]
    expected = (
        special.gammaln(0.6 + counts).sum()
        - 5 * special.gammaln(0.6)
        + special.gammaln(3)
        - special.gammaln(53)
    )
    assert run_short_fit(y, "polya_tree", prior_kwargs=prior_kwargs).log_evidence == pytest.approx(
        expected + 50 * np.log(5)
    )


@pytest.mark.parametrize("branches", [2, 3])
def test_gibbs_agrees_with_reweighted_prior_draws(branches):
    lower, upper = np.array(
        [[0.1, 0.45, 0.3, 0.62, 0.8, 0.5], [0.1, 0.45, np.inf, 0.97, np.inf, 0.55]]
    )
    entry, weights = np.array([0, 0.2, 0.2, 0, 0.4, 0.3]), np.array([1, 2, 3, 1, 2, 1])
    prior_kwargs = {"base": pm.Uniform.dist(), "depth": 2, "branches": branches, "shifts": 1}
    posterior = run_short_fit(
        None, "polya_tree", prior_kwargs=prior_kwargs,
        interval=(lower, upper), truncation=(entry, None),
        weights=weights, weight_type="frequency", resolution=0, draws=25_000,
    )  # fmt: skip

    tree, leaf_count = build_markov_tree(2, branches), branches**2
    prior = kernels.compute_posterior(tree, np.zeros(1 + branches + leaf_count))
    masses = np.exp(
        kernels.sample_log_masses(tree, prior, 800_000, np.random.default_rng(0))[0][
            :, -leaf_count:
        ]
    )

    def compute_survival(x):
        return masses @ np.clip(np.arange(1, leaf_count + 1)[:, None] - leaf_count * x, 0, 1)

    row_likelihoods = np.where(
        lower == upper,
        masses[:, (lower * leaf_count).astype(int)],
        compute_survival(lower) - compute_survival(upper),
    )
    importance_weights = ((row_likelihoods / compute_survival(entry)) ** weights).prod(axis=1)
    x = np.array([0.2, 0.5, 0.85])
    np.testing.assert_allclose(
        posterior.sf(x),
        importance_weights @ compute_survival(x) / importance_weights.sum(),
        atol=0.012,
    )


def test_chains_converge_on_many_wide_intervals():
    rng = np.random.default_rng(0)
    y = np.r_[rng.gamma(5, size=12_000), rng.normal(10, 0.8, 8000)]
    lower = y - 2 * rng.random(len(y))
    interval = np.maximum(lower, 0), lower + 2
    posterior = run_short_fit(None, "polya_tree", interval=interval, support=(0, None), draws=300)
    x = np.linspace(2, 11, 200)
    truth = 0.6 * stats.gamma.pdf(x, 5) + 0.4 * stats.norm.pdf(x, 10, 0.8)
    assert not posterior.diagnostics.problems
    assert np.abs(posterior.logpdf(x) - np.log(truth)).mean() < 0.15
    assert posterior.cdf(8.0) == pytest.approx((y < 8).mean(), abs=0.015)


def test_exact_method_rejects_rounded_rows():
    y = np.round(stats.norm.rvs(size=200, random_state=0), 1)
    with pytest.raises(ValueError, match=r"rounded to 0.1.*resolution=0"):
        npd.fit(y, "polya_tree", method="exact")
