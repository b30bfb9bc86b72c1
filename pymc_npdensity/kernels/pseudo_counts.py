"""Conjugate proposals for a tree's particles, from pseudo-counts at the leaves."""

import numpy as np

from pymc_npdensity.kernels.jit import compile_kernel
from pymc_npdensity.kernels.polya_tree import (
    MarkovTree,
    TreePosterior,
    compute_posterior,
    sample_log_masses,
)
from pymc_npdensity.numerics.special import Array


@compile_kernel
def _condition_on_counts(prior: MarkovTree, node_counts: Array) -> tuple[TreePosterior, float]:
    """Return the prior times the product of share^count over the nodes, and its log integral."""
    terminal_counts, total = node_counts.copy(), 0.0
    for i in range(1, len(node_counts)):
        terminal_counts[(i - 1) // prior.branch_count] -= node_counts[i]
        total += node_counts[i]
    posterior = compute_posterior(prior, terminal_counts)
    return posterior, posterior.log_evidence - total * np.log(prior.branch_count)


@compile_kernel
def compute_log_normalizers(prior: MarkovTree, node_counts: Array) -> Array:
    """Return the log normalizing constant of the proposal for each row of ``node_counts``."""
    log_normalizers = np.empty(len(node_counts))
    for k in range(len(node_counts)):
        log_normalizers[k] = _condition_on_counts(prior, node_counts[k])[1]
    return log_normalizers


@compile_kernel
def sample_proposals(
    prior: MarkovTree, node_counts: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return a draw of the nodes' log probabilities, and the log normalizer, for each row."""
    log_masses, log_normalizers = np.empty(node_counts.shape), np.empty(len(node_counts))
    for k in range(len(node_counts)):
        posterior, log_normalizers[k] = _condition_on_counts(prior, node_counts[k])
        log_mass = sample_log_masses(prior, posterior, np.int64(1), rng)[0][0]
        for i in range(len(log_mass)):
            log_masses[k, i] = log_mass[i]
    return log_masses, log_normalizers
