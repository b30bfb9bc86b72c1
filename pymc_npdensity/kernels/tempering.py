"""Parallel tempering for the top levels of a tree, on an approximate likelihood.

Imputed observations carry far more information than the wide intervals that they come from, so a
Gibbs sampler mixes slowly and rarely changes its shift. These replicas use no imputation. Their
likelihood is raised to powers from 0, where the prior is sampled directly, to 1. Even and odd pairs
of neighbors attempt swaps alternately.
"""

from typing import NamedTuple

import numpy as np

from pymc_npdensity.kernels.jit import add_scaled_slice, compile_inline, compile_kernel
from pymc_npdensity.kernels.particles import sample_concentrations
from pymc_npdensity.kernels.polya_tree import MarkovTree, compute_posterior, sample_log_masses
from pymc_npdensity.numerics.special import Array

_MAX_SHRINK_STEPS = 100
_MAX_SHIFT_STEP = 6


class Replicas(NamedTuple):
    """The approximate model, and the state of each replica, which is updated in place."""

    tree: MarkovTree
    coverage: Array
    """The probability of each set given a leaf, by shift index, leaf and set."""
    offset: Array
    """The probability that atoms add to each set."""
    weight: Array
    """The exponent of each set's probability; negative for a window."""
    counts: Array
    """The number of exact observations in each node, by shift index and node."""
    powers: Array
    """The exponent of the likelihood for each replica, increasing from 0 to 1."""
    shift_index: Array
    shares: Array
    """Each node's share of its parent's probability, by replica and node."""
    rejections: Array
    """The summed rejection probabilities of swaps between each replica and the next."""


@compile_kernel
def compute_log_likelihood(
    replicas: Replicas, shift_index: int, shares: Array
) -> tuple[float, Array, Array]:
    """Return the approximate log-likelihood, and the probabilities of the nodes and of the sets."""
    coverage, set_mass = replicas.coverage[shift_index], replicas.offset.copy()
    mass, value, inner_count = np.ones(len(shares)), 0.0, len(shares) - len(coverage)
    for i in range(1, len(shares)):
        mass[i] = mass[(i - 1) // replicas.tree.branch_count] * shares[i]
        if replicas.counts[shift_index, i]:
            value += replicas.counts[shift_index, i] * np.log(shares[i])
        if i >= inner_count:
            add_scaled_slice(set_mass, 0, coverage[i - inner_count], 0, len(set_mass), mass[i])
    for set_index in range(len(set_mass)):
        value += replicas.weight[set_index] * np.log(set_mass[set_index])
    return value, mass, set_mass


@compile_inline
def _sample_slice(
    x: float, a: float, b: float, slopes: Array, weights: Array, rng: np.random.Generator
) -> float:
    """Return a slice sampling update of x.

    The target density is y^a (1 - y)^b prod (1 + slopes (y - x))^weights, for y in (0, 1).
    """
    threshold = a * np.log(x) + b * np.log(1 - x) - rng.standard_exponential()
    lower, upper = 0.0, 1.0
    for _ in range(_MAX_SHRINK_STEPS):
        y = lower + (upper - lower) * rng.random()
        value = a * np.log(y) + b * np.log(1 - y)
        for k in range(len(slopes)):
            value += weights[k] * np.log(1 + slopes[k] * (y - x))
        if threshold < value < np.inf:
            return y
        lower, upper = (y, upper) if y < x else (lower, y)
    return x


@compile_kernel
def _update_replica(
    replicas: Replicas, index: int, concentrations: Array, rng: np.random.Generator
) -> float:
    """Update the shift and each split of replica ``index``, and return its log-likelihood."""
    branch_count, power, shares = (
        replicas.tree.branch_count,
        replicas.powers[index],
        replicas.shares[index],
    )
    shift_index = replicas.shift_index[index]
    value, mass, set_mass = compute_log_likelihood(replicas, shift_index, shares)
    # The shifts are sorted, and the splits have the same prior under each.
    step = int(rng.random() * 2 * _MAX_SHIFT_STEP) - _MAX_SHIFT_STEP
    proposed = (shift_index + step + (step >= 0)) % len(replicas.coverage)
    proposed_value, _, proposed_mass = compute_log_likelihood(replicas, proposed, shares)
    if np.log(rng.random()) < power * (proposed_value - value):
        replicas.shift_index[index] = shift_index = proposed
        set_mass = proposed_mass

    set_count, inner_count, counts = (
        len(set_mass),
        len(concentrations),
        replicas.counts[shift_index],
    )
    slopes, weights = np.empty(set_count), np.empty(set_count)
    affected = np.empty(set_count, np.int64)
    # The probability of each set given each node. Going from the leaves up, an update changes
    # neither this nor `mass` for the nodes that remain.
    conditional_mass = np.zeros((len(shares), set_count))
    for i in range(inner_count, len(shares)):
        add_scaled_slice(
            conditional_mass[i],
            0,
            replicas.coverage[shift_index, i - inner_count],
            0,
            set_count,
            1.0,
        )
    for i in range(inner_count - 1, -1, -1):
        for child in range(branch_count * i + 1, branch_count * (i + 1)):
            # The smaller share keeps its precision as a fraction of the pair's total.
            smaller_child = child if shares[child] < shares[child + 1] else child + 1
            larger_child = 2 * child + 1 - smaller_child
            total, affected_count = shares[smaller_child] + shares[larger_child], 0
            for set_index in range(set_count):
                difference = (
                    conditional_mass[smaller_child, set_index]
                    - conditional_mass[larger_child, set_index]
                )
                if abs(difference) > 1e-13 * conditional_mass[smaller_child, set_index]:
                    slopes[affected_count] = mass[i] * total * difference / set_mass[set_index]
                    weights[affected_count], affected[affected_count] = (
                        power * replicas.weight[set_index],
                        set_index,
                    )
                    affected_count += 1
            a = concentrations[i] / branch_count - 1 + power * counts[smaller_child]
            b = concentrations[i] / branch_count - 1 + power * counts[larger_child]
            x = shares[smaller_child] / total
            y = _sample_slice(x, a, b, slopes[:affected_count], weights[:affected_count], rng)
            shares[smaller_child], shares[larger_child] = total * y, total * (1 - y)
            for set_index in range(affected_count):
                set_mass[affected[set_index]] *= 1 + slopes[set_index] * (y - x)
        for child in range(branch_count * i + 1, branch_count * (i + 1) + 1):
            add_scaled_slice(
                conditional_mass[i], 0, conditional_mass[child], 0, set_count, shares[child]
            )
    return compute_log_likelihood(replicas, shift_index, shares)[0]


@compile_kernel
def advance_replicas(
    replicas: Replicas, iteration_count: int | np.int64, rng: np.random.Generator
) -> None:
    """Update every replica and attempt swaps, ``iteration_count`` times, which must be even."""
    shares, shift_index, powers = replicas.shares, replicas.shift_index, replicas.powers
    prior, log_likelihoods = (
        compute_posterior(replicas.tree, np.zeros(shares.shape[1])),
        np.empty(len(powers)),
    )
    for iteration in range(iteration_count):
        log_mass = sample_log_masses(replicas.tree, prior, np.int64(1), rng)[0][0]
        for i in range(1, len(log_mass)):
            log_share = log_mass[i] - log_mass[(i - 1) // replicas.tree.branch_count]
            shares[0, i] = max(np.exp(log_share), 1e-300)
        shift_index[0] = int(rng.random() * len(replicas.coverage))
        log_likelihoods[0] = compute_log_likelihood(replicas, shift_index[0], shares[0])[0]
        concentrations = sample_concentrations(replicas.tree, np.log(shares[1:, 1:]), rng)[0]
        for replica in range(1, len(powers)):
            log_likelihoods[replica] = _update_replica(
                replicas, replica, concentrations[replica - 1], rng
            )
        for replica in range(len(powers) - 1):
            log_ratio = (powers[replica + 1] - powers[replica]) * (
                log_likelihoods[replica] - log_likelihoods[replica + 1]
            )
            probability = (
                np.exp(min(log_ratio, 0.0)) if np.isfinite(log_likelihoods[replica]) else 0.0
            )
            replicas.rejections[replica] += 1 - probability
            if replica % 2 == iteration % 2 and rng.random() < probability:
                shift_index[replica], shift_index[replica + 1] = (
                    shift_index[replica + 1],
                    shift_index[replica],
                )
                for i in range(shares.shape[1]):
                    shares[replica, i], shares[replica + 1, i] = (
                        shares[replica + 1, i],
                        shares[replica, i],
                    )
