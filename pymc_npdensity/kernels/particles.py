"""Log densities and their gradients for a batch of particles, with one particle per row."""

import math

import numpy as np

from pymc_npdensity.kernels.buffer import read_statistics
from pymc_npdensity.kernels.grid_likelihood import GridStatistics, compute_log_likelihood
from pymc_npdensity.kernels.jit import add_scaled_slice, compile_kernel
from pymc_npdensity.kernels.log_posterior import apply_basis, backpropagate_posterior
from pymc_npdensity.kernels.polya_tree import MarkovTree, select_index
from pymc_npdensity.kernels.whitening import unwhiten_point
from pymc_npdensity.numerics.special import Array


@compile_kernel
def compute_log_likelihoods(statistics: GridStatistics, vectors: Array) -> tuple[Array, Array]:
    """Return the log-likelihood of each row of ``vectors``, and its gradient."""
    values, gradients = np.empty(len(vectors)), np.zeros(vectors.shape)
    for k in range(len(vectors)):
        values[k], gradient = compute_log_likelihood(statistics, vectors[k])
        add_scaled_slice(gradients[k], 0, gradient, 0, len(gradient), 1.0)
    return values, gradients


@compile_kernel
def compute_particle_tilts(buffer: Array, points: Array, vector_size: int) -> Array:
    """Return the argument of the likelihood for each whitened point of a latent Gaussian model."""
    vectors = np.zeros((len(points), vector_size))
    for k in range(len(points)):
        vector = apply_basis(buffer, unwhiten_point(buffer, points[k]).coefficients)
        add_scaled_slice(vectors[k], 0, vector, 0, vector_size, 1.0)
    return vectors


@compile_kernel
def compute_particle_log_posteriors(
    buffer: Array, points: Array, d_vectors: Array
) -> tuple[Array, Array]:
    """Return each point's log posterior and gradient.

    The gradient includes that of an additional term, whose gradient in the tilt is ``d_vectors``.
    """
    values, gradients = np.empty(len(points)), np.empty(points.shape)
    statistics = read_statistics(buffer)
    for k in range(len(points)):
        state = unwhiten_point(buffer, points[k])
        vector = apply_basis(buffer, state.coefficients)
        value, d_vector = compute_log_likelihood(statistics, vector)
        add_scaled_slice(d_vector, 0, d_vectors[k], 0, len(d_vector), 1.0)
        values[k] = value + backpropagate_posterior(buffer, state, d_vector, gradients[k])
    return values, gradients


@compile_kernel
def propagate_log_masses(log_weights: Array, branch_count: int) -> tuple[Array, Array]:
    """Return each node's log share of its parent, and its log mass.

    ``log_weights`` is unnormalized, and has a column for each node except the root.
    """
    log_shares, log_masses = np.empty(log_weights.shape), np.empty(log_weights.shape)
    for k in range(len(log_weights)):
        for first_child in range(0, log_weights.shape[1], branch_count):
            max_log_weight, total = -np.inf, 0.0
            for child in range(first_child, first_child + branch_count):
                max_log_weight = max(max_log_weight, log_weights[k, child])
            for child in range(first_child, first_child + branch_count):
                total += (
                    np.exp(log_weights[k, child] - max_log_weight)
                    if log_weights[k, child] < max_log_weight
                    else 1.0
                )
            log_total, parent_log_mass = (
                max_log_weight + np.log(total),
                log_masses[k, first_child // branch_count - 1] if first_child else 0.0,
            )
            for child in range(first_child, first_child + branch_count):
                log_shares[k, child] = log_weights[k, child] - log_total
                log_masses[k, child] = parent_log_mass + log_shares[k, child]
    return log_shares, log_masses


@compile_kernel
def backpropagate_log_masses(
    log_shares: Array, d_log_shares: Array, d_leaves: Array, branch_count: int
) -> Array:
    """Return the vector-Jacobian product of :func:`propagate_log_masses`.

    ``d_leaves`` is the gradient in the log masses of the leaves.
    """
    node_count, leaf_count = log_shares.shape[1], d_leaves.shape[1]
    d_log_weights = np.empty(log_shares.shape)
    for k in range(len(log_shares)):
        d_log_mass = np.zeros(node_count)
        add_scaled_slice(d_log_mass, node_count - leaf_count, d_leaves[k], 0, leaf_count, 1.0)
        for first_child in range(node_count - branch_count, -1, -branch_count):
            total = 0.0
            for child in range(first_child, first_child + branch_count):
                d_log_weights[k, child] = d_log_mass[child] + d_log_shares[k, child]
                total += d_log_weights[k, child]
                if first_child:
                    d_log_mass[first_child // branch_count - 1] += d_log_mass[child]
            for child in range(first_child, first_child + branch_count):
                d_log_weights[k, child] -= total * np.exp(log_shares[k, child])
    return d_log_weights


@compile_kernel
def sample_concentrations(
    prior: MarkovTree, log_shares: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Draw each inner node's concentration and state, given the log shares.

    Uses upward filtering and downward sampling. The prior's stopping probability must be 0.
    """
    branch_count, (depth, state_count, choice_count) = (
        prior.branch_count,
        prior.concentrations.shape,
    )
    inner_count, nu = (
        log_shares.shape[1] // branch_count,
        prior.concentrations.reshape(depth, state_count * choice_count),
    )
    level, log_normalizer = np.zeros(inner_count, np.int64), np.empty(nu.shape)
    for i in range(1, inner_count):
        level[i] = level[(i - 1) // branch_count] + 1
    for level_index in range(depth):
        for j in range(state_count * choice_count):
            log_normalizer[level_index, j] = math.lgamma(
                nu[level_index, j]
            ) - branch_count * math.lgamma(nu[level_index, j] / branch_count)
    concentrations, state = (
        np.empty((len(log_shares), inner_count)),
        np.empty((len(log_shares), inner_count), np.int64),
    )
    probabilities = np.empty(state_count * choice_count)
    for k in range(len(log_shares)):
        # The likelihood of the splits in a node's subtree, given its state and concentration.
        weight = np.ones((inner_count, state_count * choice_count))
        for i in range(inner_count - 1, -1, -1):
            mean_log_share, max_log_probability = (
                log_shares[k, branch_count * i : branch_count * (i + 1)].mean(),
                -np.inf,
            )
            for j in range(len(probabilities)):
                probabilities[j] = log_normalizer[level[i], j] + nu[level[i], j] * mean_log_share
                max_log_probability = max(max_log_probability, probabilities[j])
            total = 0.0
            for j in range(len(probabilities)):
                weight[i, j] *= np.exp(probabilities[j] - max_log_probability)
                total += weight[i, j]
            for parent_state in range(state_count if i else 0):
                message = 0.0
                for node_state in range(state_count):
                    for choice in range(choice_count):
                        message += (
                            prior.transition[parent_state, node_state]
                            * weight[i, node_state * choice_count + choice]
                        )
                for choice in range(choice_count):
                    weight[(i - 1) // branch_count, parent_state * choice_count + choice] *= (
                        message / total
                    )
        for i in range(inner_count):
            parent_state, total = state[k, (i - 1) // branch_count] if i else state_count, 0.0
            for node_state in range(state_count):
                for j in range(node_state * choice_count, (node_state + 1) * choice_count):
                    probabilities[j] = prior.transition[parent_state, node_state] * weight[i, j]
                    total += probabilities[j]
            j = select_index(probabilities, rng.random() * total) % len(probabilities)
            state[k, i], concentrations[k, i] = j // choice_count, nu[level[i], j]
    return concentrations, state
