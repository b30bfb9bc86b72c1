"""Sequential predictives, the chain rule and Barron's bound."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_npdensity as npd
from tests.helpers import run_short_fit

SEEDED = {"random_seed": 0, "progressbar": False}
ONE_SPLIT_TREE = {"prior": "polya_tree", "prior_kwargs": {"concentration": [6.0]}}
LINEAR_DENSITY = stats.beta(2, 1)
"""It has mass 1/4 below 1/2, and a mean log density of log 2 - 1/2."""


def test_one_split_follows_the_rule_of_succession():
    y = LINEAR_DENSITY.rvs(30, random_state=0)
    actual = npd.theory.sequential(
        y, [0.2], LINEAR_DENSITY, **ONE_SPLIT_TREE, per_doubling=30, **SEEDED
    )
    n, left = np.arange(31), np.r_[0, np.cumsum(y < 0.5)]
    pdf = 2 * (3 + left) / (6 + n)
    log_evidence = special.betaln(3 + left, 3 + n - left) - special.betaln(3, 3) + n * np.log(2)
    np.testing.assert_allclose(actual["pdf"][:, 0], pdf)
    np.testing.assert_allclose(actual["average"][1:, 0], pdf.cumsum()[:-1] / n[1:])
    np.testing.assert_allclose(
        actual["merging"][1:], (np.log(2 * y).cumsum() - log_evidence[1:]) / n[1:]
    )


def test_last_predictive_matches_a_fit():
    y, x = LINEAR_DENSITY.rvs(40, random_state=1), [0.1, 0.5, 0.9]
    prior_kwargs = {"prior_kwargs": {"base": pm.Uniform.dist(), "knots": 12}}
    actual = npd.theory.sequential(y, x, **prior_kwargs, **SEEDED).sel(n=40)
    post = run_short_fit(y, **prior_kwargs)
    assert (np.abs(actual["pdf"] - post.pdf(x)) < 4 * actual["pdf_error"] + 0.03).all()
    assert actual["log_evidence"] == pytest.approx(post.log_evidence, abs=0.2)


def test_the_risks_of_one_split_match_binomial_sums():
    actual = npd.theory.predictive_risk(
        LINEAR_DENSITY, 40, **ONE_SPLIT_TREE, reps=60, **SEEDED
    ).sel(n=40)

    def compute_risk(n):
        left = (3 + np.arange(n + 1)) / (6 + n)
        loss = -0.5 - np.log(left) / 4 - np.log(1 - left) * 3 / 4
        return stats.binom.pmf(np.arange(n + 1), n, 0.25) @ loss

    cesaro = np.mean([compute_risk(n) for n in range(40)])
    for name, expected in {
        "risk": compute_risk(40),
        "cesaro_risk": cesaro,
        "merging": cesaro,
        "gap": 0,
    }.items():
        assert actual[name] == pytest.approx(expected, abs=3.5 * float(actual[f"{name}_error"]))
    bound = -0.5 - (special.betaln(13, 33) - special.betaln(3, 3)) / 40
    assert actual["bound"] == pytest.approx(bound, rel=1e-6)
    assert actual["average_risk"] < actual["cesaro_risk"] < actual["bound"]


@pytest.mark.parametrize(
    ("prior", "prior_kwargs"),
    [
        ("logistic_gp", {"knots": 10}),
        ("exponential_series", {"terms": 4}),
        ("polya_tree", {"depth": 4, "shifts": 4}),
    ],
)
def test_the_cesaro_risk_is_the_joint_divergence_and_lies_under_the_bound(prior, prior_kwargs):
    actual = npd.theory.predictive_risk(
        stats.beta(3, 6),
        64,
        prior=prior,
        prior_kwargs=prior_kwargs,
        reps=6,
        per_doubling=1,
        **SEEDED,
    ).sel(n=64)
    assert abs(actual["gap"]) < 4 * actual["gap_error"] < actual["bound"]
    assert actual["bound"] / 3 < actual["cesaro_risk"] < actual["bound"]


def test_approximate_posterior_of_one_split_is_a_beta_distribution():
    post = npd.theory.approximate_posterior(LINEAR_DENSITY, 20, **ONE_SPLIT_TREE, **SEEDED)
    assert stats.kstest(post.draws.cdf(0.5).values.ravel(), stats.beta(8, 18).cdf).pvalue > 0.01


def test_the_approximate_posterior_of_one_coefficient_matches_quadrature():
    prior_kwargs = {"terms": 1, "sigma": 1.0, "decay": 1.0}
    post = npd.theory.approximate_posterior(
        LINEAR_DENSITY, 5, prior="exponential_series", prior_kwargs=prior_kwargs, **SEEDED
    )
    coefficients = (post.draws.logpdf(0.0) - post.draws.logpdf(1.0)).values.ravel() / 8**0.5
    theta = np.linspace(-5, 5, 2001)
    k = theta * 4 * 2**0.5 / np.pi**2 + np.log(special.i0(2**0.5 * theta))
    cdf = special.softmax(-5 * k - theta**2 / 2).cumsum()
    assert stats.kstest(coefficients, lambda x: np.interp(x, theta, cdf)).pvalue > 0.001


def test_prior_that_needs_compilation_or_lacks_a_base_raises():
    with pytest.raises(ValueError, match="`base`"):
        npd.theory.sequential([70.0, 71.0], 70.0)
    with pytest.raises(ValueError, match="`length_scale`"):
        npd.theory.predictive_risk(LINEAR_DENSITY, 10, prior_kwargs={"kernel": "matern"})
