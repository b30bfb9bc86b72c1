"""Adaptive importance sampling in a few dimensions, with tempered Student-t proposals."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special, stats

from pymc_npdensity.hypothesis_tests.defaults import IMPORTANCE_SAMPLING
from pymc_npdensity.numerics.special import Array

type StudentT = Any
"""A frozen `scipy.stats.multivariate_t`."""

_TEMPERING_EXPONENTS = 0.7 ** np.arange(80)


def build_student_t(mean: Array, scale_matrix: Array) -> StudentT:
    """Return a multivariate Student-t, with the condition number of `scale_matrix` limited."""
    eigenvalues, eigenvectors = np.linalg.eigh(scale_matrix)
    eigenvalues = np.maximum(eigenvalues, 1e-9 * eigenvalues.max() + 1e-24)
    scale_matrix = (eigenvectors * eigenvalues) @ eigenvectors.T
    return stats.multivariate_t(mean, scale_matrix, IMPORTANCE_SAMPLING.degrees_of_freedom)


def sample_student_t(proposal: StudentT, count: int, rng: np.random.Generator) -> Array:
    """Return draws with shape (count, dim). Unlike `rvs`, they are continuous in the parameters."""
    normals = rng.standard_normal((count, proposal.dim)) @ np.linalg.cholesky(proposal.shape).T
    return proposal.loc + normals / np.sqrt(rng.chisquare(proposal.df, (count, 1)) / proposal.df)


def fit_tempered_proposal(z: Array, log_weights: Array, batch_size: int) -> tuple[StudentT, bool]:
    """Match a proposal to the weighted points `z`, and return whether no tempering was needed."""
    z, log_weights = z[log_weights > -np.inf], log_weights[log_weights > -np.inf]
    if len(z) <= 2 * z.shape[1]:
        raise ValueError(
            f"Only {len(z)} sampled members of `family` have a positive likelihood for `y`; "
            f"expected more than {2 * z.shape[1]}."
        )
    weights = special.softmax(np.multiply.outer(_TEMPERING_EXPONENTS, log_weights), axis=1)
    min_ess = IMPORTANCE_SAMPLING.min_tempered_ess_fraction * min(len(z), batch_size)
    index = int(np.argmax(1 / (weights**2).sum(axis=1) >= min_ess))
    covariance = np.atleast_2d(np.cov(z.T, aweights=weights[index]))
    return build_student_t(weights[index] @ z, covariance), index == 0


def adapt_proposal(
    log_target: Callable[[Array], Array], proposal: StudentT, rng: np.random.Generator
) -> StudentT:
    """Refit `proposal` to `exp(log_target)` until two steps have needed no tempering."""
    batch_size, untempered_count = IMPORTANCE_SAMPLING.tempering_batch_size, 0
    for _ in range(IMPORTANCE_SAMPLING.max_tempering_steps):
        z = sample_student_t(proposal, batch_size, rng)
        log_weights = log_target(z) - proposal.logpdf(z)
        proposal, is_untempered = fit_tempered_proposal(z, log_weights, batch_size)
        untempered_count += is_untempered
        if untempered_count == 2:
            break
    return proposal


def estimate_log_ratio(
    log_numerators: Array, log_denominators: Array, strata: Array
) -> tuple[float, float]:
    """Return the log ratio of two sums of weights on the same draws, and its delta-method MCSE.

    Draws with the same index in `strata` come from one proposal, in a number fixed beforehand.
    """
    influence = special.softmax(log_numerators) - special.softmax(log_denominators)
    influence -= (np.bincount(strata, influence) / np.maximum(np.bincount(strata), 1))[strata]
    log_ratio = special.logsumexp(log_numerators) - special.logsumexp(log_denominators)
    return float(log_ratio), float(np.sqrt(influence @ influence))
