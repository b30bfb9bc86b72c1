"""Exact inference for Pólya trees with a hidden Markov state at each node (Ma 2017).

A node either stops, so that its subtree follows the base distribution, or draws a state given its
parent's state, draws one of that state's concentrations nu, and splits its mass by a Dirichlet(nu /
branch_count, ...) draw. A standard Pólya tree has one state and never stops. Nodes are numbered in
breadth-first order, so the first child of node i is ``branch_count * i + 1``.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from pymc_npdensity.kernels.jit import compile_inline, compile_kernel
from pymc_npdensity.numerics.special import Array

_DEFAULT_TABLE_SIZE = 64


class MarkovTree(NamedTuple):
    """The prior of a tree. The last row of ``transition`` is the distribution of the root state."""

    branch_count: int
    stop_probability: float
    transition: Array
    concentrations: Array
    """Concentrations, by level, state and choice within the state."""
    log_rising_factorials: Array
    """The log rising factorial log Gamma(a + k) / Gamma(a), for small integers k.

    The first axis selects a = nu or a = nu / branch_count.
    """


class TreePosterior(NamedTuple):
    """The posterior of a tree, as the distribution of each inner node's state and concentration."""

    counts: Array
    """The number of observations in each node."""
    split_counts: Array
    """The sum of the counts of each inner node's children."""
    state_probabilities: Array
    """Indexed by node, parent state and state. One minus the sum is the stopping probability."""
    concentration_probabilities: Array
    """The probability of each concentration, indexed by node, state and concentration."""
    log_evidence: float
    """The log marginal likelihood, relative to the base distribution."""


def build_tree(
    branch_count: int,
    nu: Array,
    transition: Array,
    stop_probability: float,
    table_size: int = _DEFAULT_TABLE_SIZE,
) -> MarkovTree:
    """Return the prior, with log rising factorials tabulated for counts below ``table_size``."""
    shapes = np.array([nu, nu / branch_count])[..., None]
    log_rising_factorial = special.gammaln(shapes + np.arange(table_size)) - special.gammaln(shapes)
    return MarkovTree(
        int(branch_count),
        float(stop_probability),
        transition,
        np.ascontiguousarray(nu, float),
        log_rising_factorial,
    )


@compile_inline
def _compute_log_rising_factorial(
    prior: MarkovTree, is_child: int, level: int, node_state: int, choice_index: int, count: float
) -> float:
    """Return log Gamma(a + count) / Gamma(a), with a = nu, or nu / branch_count for a child."""
    if count < prior.log_rising_factorials.shape[4] and count == int(count):
        return prior.log_rising_factorials[is_child, level, node_state, choice_index, int(count)]
    a = prior.concentrations[level, node_state, choice_index] / (
        prior.branch_count if is_child else 1
    )
    return math.lgamma(a + count) - math.lgamma(a)


@compile_kernel
def compute_posterior(prior: MarkovTree, terminal_counts: Array) -> TreePosterior:
    """Return the posterior, by one pass from the leaves to the root.

    ``terminal_counts`` counts the observations that are assigned to each node but to none of its
    children.
    """
    branch_count, (depth, state_count, choice_count) = (
        prior.branch_count,
        prior.concentrations.shape,
    )
    inner_count, counts = (len(terminal_counts) - 1) // branch_count, terminal_counts.copy()
    split_counts = np.zeros(inner_count)
    state, choice = (
        np.empty((inner_count, state_count + 1, state_count)),
        np.empty((inner_count, state_count, choice_count)),
    )
    log_subtree_evidence, log_weight = (
        np.zeros((len(counts), state_count + 1)),
        np.empty(state_count),
    )
    scaled_weight, log_branch_count = np.empty(state_count), np.log(branch_count)
    level, level_start = depth - 1, (inner_count - 1) // branch_count
    for i in range(inner_count - 1, -1, -1):
        if i < level_start:
            level, level_start = level - 1, (level_start - 1) // branch_count
        children = range(branch_count * i + 1, branch_count * (i + 1) + 1)
        for child in children:
            split_counts[i] += counts[child]
        counts[i] += split_counts[i]
        stop_log_weight = 0.0 if prior.stop_probability > 0 else -np.inf
        for node_state in range(state_count):
            max_log_marginal, total = -np.inf, 0.0
            for choice_index in range(choice_count):
                log_marginal = split_counts[i] * log_branch_count - _compute_log_rising_factorial(
                    prior, 0, level, node_state, choice_index, split_counts[i]
                )
                for child in children:
                    log_marginal += _compute_log_rising_factorial(
                        prior, 1, level, node_state, choice_index, counts[child]
                    )
                choice[i, node_state, choice_index], max_log_marginal = (
                    log_marginal,
                    max(max_log_marginal, log_marginal),
                )
            for choice_index in range(choice_count):
                choice[i, node_state, choice_index] = (
                    np.exp(choice[i, node_state, choice_index] - max_log_marginal)
                    if choice_count > 1
                    else 1.0
                )
                total += choice[i, node_state, choice_index]
            for choice_index in range(choice_count):
                choice[i, node_state, choice_index] /= total
            log_weight[node_state] = max_log_marginal + (
                np.log(total / choice_count) if choice_count > 1 else 0.0
            )
            for child in children:
                log_weight[node_state] += log_subtree_evidence[child, node_state]
        log_offset = np.inf
        for parent_state in range(state_count + 1):
            # Rescale if the parent's state excludes the most probable state, to avoid underflow.
            max_log_weight = stop_log_weight
            for node_state in range(state_count):
                if prior.transition[parent_state, node_state] > 0:
                    max_log_weight = max(max_log_weight, log_weight[node_state])
            if abs(max_log_weight - log_offset) > 100:
                log_offset = max_log_weight
                for node_state in range(state_count):
                    scaled_weight[node_state] = np.exp(
                        min(log_weight[node_state] - log_offset, 200.0)
                    )
            total = (
                prior.stop_probability * np.exp(-log_offset) if prior.stop_probability > 0 else 0.0
            )
            for node_state in range(state_count):
                state[i, parent_state, node_state] = (
                    (1 - prior.stop_probability)
                    * prior.transition[parent_state, node_state]
                    * scaled_weight[node_state]
                )
                total += state[i, parent_state, node_state]
            for node_state in range(state_count):
                state[i, parent_state, node_state] /= total
            log_subtree_evidence[i, parent_state] = log_offset + np.log(total)
    return TreePosterior(counts, split_counts, state, choice, log_subtree_evidence[0, state_count])


@compile_kernel
def compute_leaf_means(prior: MarkovTree, posterior: TreePosterior) -> Array:
    """Return the posterior mean probability of each leaf."""
    branch_count, (_, state_count, choice_count) = prior.branch_count, prior.concentrations.shape
    inner_count, counts = len(posterior.state_probabilities), posterior.counts
    # The expected mass of each node: in total, and jointly with each state of a parent that split.
    total, mass = np.zeros(len(counts)), np.zeros((len(counts), state_count + 1))
    total[0] = mass[0, state_count] = 1.0
    level, next_level_start = 0, 1
    for i in range(inner_count):
        if i == next_level_start:
            level, next_level_start = level + 1, branch_count * next_level_start + 1
        stopped_mass = total[i]
        for node_state in range(state_count):
            state_mass = 0.0
            for parent_state in range(state_count + 1):
                state_mass += (
                    mass[i, parent_state]
                    * posterior.state_probabilities[i, parent_state, node_state]
                )
            stopped_mass -= state_mass
            for child in range(branch_count * i + 1, branch_count * (i + 1) + 1):
                for choice_index in range(choice_count):
                    nu = prior.concentrations[level, node_state, choice_index]
                    mean_share = (nu / branch_count + counts[child]) / (
                        nu + posterior.split_counts[i]
                    )
                    mass[child, node_state] += (
                        state_mass
                        * posterior.concentration_probabilities[i, node_state, choice_index]
                        * mean_share
                    )
                total[child] += mass[child, node_state]
        for child in range(branch_count * i + 1, branch_count * (i + 1) + 1):
            total[child] += max(stopped_mass, 0.0) / branch_count
    return total[inner_count:]


@compile_inline
def select_index(probabilities: Array, uniform: float) -> int:
    """Return the index that ``uniform`` selects by inversion, or -1 if it exceeds the total."""
    for k in range(len(probabilities)):
        uniform -= probabilities[k]
        if uniform < 0:
            return k
    return -1


@compile_kernel
def sample_log_masses(
    prior: MarkovTree,
    posterior: TreePosterior,
    draw_count: int | np.int64,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Return independent draws of each node's log probability, and each draw's log prior.

    The log prior omits a constant. It is that of the states or, with one state, of the splits.
    """
    branch_count, state_count = prior.branch_count, prior.concentrations.shape[1]
    inner_count, counts = len(posterior.state_probabilities), posterior.counts
    log_masses, log_prior = np.zeros((draw_count, len(counts))), np.zeros(draw_count)
    inherited_state, log_transition = np.full(len(counts), state_count), np.log(prior.transition)
    for draw in range(draw_count):
        level, next_level_start, log_mass = 0, 1, log_masses[draw]
        for i in range(inner_count):
            if i == next_level_start:
                level, next_level_start = level + 1, branch_count * next_level_start + 1
            children = range(branch_count * i + 1, branch_count * (i + 1) + 1)
            node_state = inherited_state[i]
            if node_state >= 0:
                node_state = select_index(
                    posterior.state_probabilities[i, node_state], rng.random()
                )
                node_state = (
                    state_count - 1
                    if node_state < 0 and prior.stop_probability == 0
                    else node_state
                )
            if node_state < 0:
                for child in children:
                    log_mass[child], inherited_state[child] = log_mass[i] - np.log(branch_count), -1
                continue
            nu = prior.concentrations[
                level,
                node_state,
                select_index(posterior.concentration_probabilities[i, node_state], rng.random()),
            ]
            max_log_mass, total = -np.inf, 0.0
            for child in children:
                shape = nu / branch_count + counts[child]
                # Gamma(shape) can underflow. It is Gamma(shape + 1) U^(1 / shape), which cannot.
                log_mass[child] = np.log(rng.standard_gamma(shape + (shape < 1)))
                if shape < 1:
                    log_mass[child] -= rng.standard_exponential() / shape
                max_log_mass = max(max_log_mass, log_mass[child])
            for child in children:
                total += np.exp(log_mass[child] - max_log_mass)
            log_offset = log_mass[i] - max_log_mass - np.log(total)
            for child in children:
                log_mass[child] += log_offset
                inherited_state[child] = node_state
                if state_count == 1:
                    log_prior[draw] += nu / branch_count * (log_mass[child] - log_mass[i])
            log_prior[draw] += log_transition[inherited_state[i], node_state]
    return log_masses, log_prior
