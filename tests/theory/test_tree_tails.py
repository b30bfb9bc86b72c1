"""The posterior tail mass of an adaptive tree with shifts, against independent sampling."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_npdensity as npd
from pymc_npdensity.kernels import polya_tree as kernels
from pymc_npdensity.priors.polya_tree import build_markov_tree
from pymc_npdensity.priors.tree_prior import compute_cyclic_shifts
from pymc_npdensity.refitting.prior_reconstruction import build_smc_target, reconstruct_prior
from tests.helpers import run_short_fit


def fit_step_sample(row_count, depth, shift_count):
    """Fit a stratified sample whose density jumps at 0.3, so the shifts have unequal weights."""
    levels = (np.arange(row_count) + np.random.default_rng(0).random(row_count)) / row_count
    y = np.interp(levels, [0, 0.36, 1], [0, 0.3, 1])
    prior_kwargs = {"base": pm.Uniform.dist(), "depth": depth, "shifts": shift_count}
    return y, run_short_fit(y, "polya_tree", prior_kwargs=prior_kwargs)


def compute_reference_tail(y, depth, shift_count, tilt, draws=40_000):
    """Return a radius, and the log posterior mass whose divergence from the uniform exceeds it.

    The posterior times exp(tilt * divergence) is the conjugate posterior with `tilt` rows removed
    evenly from the leaves, so it gives independent draws for importance sampling. `tilt` must
    leave every Dirichlet parameter positive.
    """
    rng, tree, leaf_count = np.random.default_rng(0), build_markov_tree(depth), 2**depth
    counts = np.histogram(y, leaf_count, (0, 1))[0]
    original, tilted = (
        [
            kernels.compute_posterior(
                tree, np.r_[np.zeros(leaf_count - 1), np.roll(counts - removed, shift)]
            )
            for shift in compute_cyclic_shifts(leaf_count, shift_count)
        ]
        for removed in (0.0, tilt / leaf_count)
    )
    log_evidences, tilted_log_evidences = (
        [posterior.log_evidence for posterior in posteriors] for posteriors in (original, tilted)
    )
    sizes = rng.multinomial(draws, special.softmax(tilted_log_evidences))
    divergence = -np.log(leaf_count) - np.concatenate(
        [
            kernels.sample_log_masses(tree, posterior, size, rng)[0][:, -leaf_count:].mean(axis=1)
            for posterior, size in zip(tilted, sizes, strict=True)
        ]
    )
    radius = np.quantile(divergence, 0.95)
    log_normalizer = special.logsumexp(tilted_log_evidences) - special.logsumexp(log_evidences)
    log_mean = special.logsumexp(-tilt * divergence[divergence >= radius], b=1 / draws)
    return radius, log_normalizer + log_mean


def test_mass_outside_matches_importance_sampling():
    y, post = fit_step_sample(400, 6, 16)
    radius, expected = compute_reference_tail(y, 6, 16, tilt=300.3)
    result = npd.mass_outside(post, stats.uniform(), radius, "kl", random_seed=0)
    assert expected < np.log(1e-6)
    assert abs(result["log_mass"] - expected) < 3 * result["log_error"] < 1.0


@pytest.mark.parametrize("is_censored", [False, True])
def test_discrete_updates_reach_the_weighted_posterior(is_censored):
    y = np.r_[stats.beta(2, 3).rvs(30, random_state=0), np.zeros(3)]
    data_kwargs = {"y": y.clip(max=0.6), "event": y < 0.6} if is_censored else {"y": y}
    prior_kwargs = {"base": pm.Uniform.dist(), "depth": 3, "shifts": 4}
    post = run_short_fit(
        prior="polya_tree", prior_kwargs=prior_kwargs, atoms=[0], draws=10_000, **data_kwargs
    )
    target, rng = build_smc_target(reconstruct_prior(post)), np.random.default_rng(0)
    direction = np.r_[1.0, -1.0, 0, 1.0, -1.0, np.zeros(4)]

    def evaluate_bias(vectors):
        return vectors @ direction, np.tile(direction, (len(vectors), 1))

    points, labels = target.sample_initial(2000, rng)
    for _ in range(60):
        points, labels = target.update_discrete(points, labels, evaluate_bias, rng)
    actual = target.compute_vectors(points, labels)[:, :5] @ direction[:5]
    values = post.draws.logpdf((np.arange(5) + 0.5) / 8).values.reshape(-1, 5) @ direction[:5]
    expected = special.softmax(values) @ values
    assert expected - values.mean() > 0.5
    assert actual.mean() == pytest.approx(expected, abs=0.12)
