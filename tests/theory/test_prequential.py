"""The evidence under a prior chosen from the data is a valid marginal likelihood."""

import numpy as np
import pytest
from scipy import stats

from tests.helpers import run_short_fit


def test_the_evidence_rarely_exceeds_the_true_likelihood():
    """By Markov's inequality, a fixed prior exceeds it 100-fold with probability at most 0.01."""
    conditional, prequential = [], []
    for seed in range(12):
        y = stats.cauchy.rvs(size=50, random_state=seed)
        post, log_likelihood = run_short_fit(y, "polya_tree"), stats.cauchy.logpdf(y).sum()
        conditional.append(post.spec.log_evidence - log_likelihood)
        prequential.append(post.log_evidence - log_likelihood)
    assert max(prequential) < 0 < max(conditional)
    assert np.median(prequential) > -15


def test_the_evidence_ignores_row_order_and_aggregation():
    y = np.random.default_rng(0).gamma(3, size=40)
    evidences = [
        run_short_fit(values, "polya_tree", resolution=0, **options).log_evidence
        for values, options in [
            (np.repeat(y, 2), {}),
            (np.tile(y[::-1], 2), {}),
            (y, {"weights": np.full(40, 2), "weight_type": "frequency"}),
        ]
    ]
    np.testing.assert_allclose(evidences, evidences[0], atol=1e-6)


def test_two_rows_have_no_evidence_without_a_base():
    with pytest.raises(ValueError, match="give `base`"):
        _ = run_short_fit([1.3, 2.71], "polya_tree").log_evidence


def fit_bivariate_tree(points):
    return run_short_fit(points, "polya_tree", prior_kwargs={"depth": 6}, draws=10)


def test_bivariate_evidence_follows_the_units_of_each_column():
    points = stats.multivariate_t(shape=[[1, 0.6], [0.6, 1]], df=4).rvs(40, random_state=0)
    log_evidence = fit_bivariate_tree(points).log_evidence
    for scales in ([1000.0, 1.0], [1.0, 0.03]):
        rescaled = fit_bivariate_tree(points * scales + [5.0, -2.0]).log_evidence
        assert rescaled == pytest.approx(log_evidence - 40 * np.log(scales).sum(), abs=0.05)


def test_bivariate_evidence_rarely_exceeds_the_true_likelihood():
    """The evidence conditional on the fitted copula base uses the data twice, and exceeds it."""
    truth = stats.multivariate_t(shape=[[1, 0.6], [0.6, 1]], df=1)
    conditional, prequential = [], []
    for seed in range(12):
        points = truth.rvs(30, random_state=seed)
        post, log_likelihood = fit_bivariate_tree(points), truth.logpdf(points).sum()
        copula_base, curve = post.get_tree_factors()
        log_base = copula_base.logpdf(points).sum()
        conditional.append(curve.spec.log_evidence + log_base - log_likelihood)
        prequential.append(post.log_evidence - log_likelihood)
    assert max(prequential) < 0 < max(conditional)
    assert np.median(prequential) > -40
