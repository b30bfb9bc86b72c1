"""A Gibbs sampler for the shift and the splits of a tree, given censored or truncated data.

Given the node of each observation, the posterior is conjugate, so the nodes are imputed. For a
truncation window, the unobserved values outside it are imputed. There are three updates:

- Observations are imputed to leaves, and a Metropolis step changes the shift with the splits
  integrated out.
- Observations are imputed only to the largest nodes that their interval covers. The splits below
  those nodes are then independent of their previous values.
- The state is exchanged with that of a tempered approximation, if there is one.
"""

from typing import NamedTuple

import numpy as np

from pymc_npdensity.kernels.jit import compile_inline, compile_kernel
from pymc_npdensity.kernels.particles import sample_concentrations
from pymc_npdensity.kernels.polya_tree import (
    MarkovTree,
    TreePosterior,
    compute_posterior,
    sample_log_masses,
    select_index,
)
from pymc_npdensity.kernels.tempering import Replicas, advance_replicas, compute_log_likelihood
from pymc_npdensity.numerics.special import Array

_SHIFT_UPDATE_PROBABILITY = 0.75


class NodeCovers(NamedTuple):
    """Sets expressed as fractions of nodes. The indices of atoms follow that of the last node.

    Set k has the entries from ``start[k]`` to ``start[k + 1]``. A negative weight marks the
    complement of a truncation window in which that many values were observed.
    """

    weight: Array
    start: Array
    node: Array
    share: Array


class GibbsModel(NamedTuple):
    """A tree's prior and data, for every shift."""

    tree: MarkovTree
    shifts: Array
    leaf_counts: Array
    """The number of observations whose leaf is known, by cell of the unshifted grid."""
    atom_counts: Array
    atom_prior: float
    covers: NodeCovers
    """``start`` has a row for each shift."""
    proposal: Array
    """The probability of proposing each shift index, by current shift index."""


class ChainState(NamedTuple):
    """The state of one chain, updated in place."""

    shift_index: Array
    """An array of length 1."""
    log_mass: Array
    """The log probability of each node, given the continuous part."""
    atom_mass: Array
    """The probability of each atom, then that of the continuous part."""


@compile_inline
def _sum_set_mass(covers: NodeCovers, mass: Array, index: int) -> float:
    """Return the probability of set ``index``."""
    total = 0.0
    for entry in range(covers.start[index], covers.start[index + 1]):
        total += mass[covers.node[entry]] * covers.share[entry]
    return total


@compile_kernel
def _impute_counts(
    covers: NodeCovers, mass: Array, counts: Array, rng: np.random.Generator
) -> None:
    """Add each set's observations to ``counts``, at its nodes in proportion to their probability.

    Fractional weights are rounded by systematic sampling along the sorted sets. Imputing a fraction
    f of an observation would give it the variance f^2 instead of f, and make the posterior too
    narrow.
    """
    remainder = rng.random()
    for k in range(len(covers.weight)):
        weight, observation_count = covers.weight[k], int(covers.weight[k])
        if weight > 0:
            remainder += weight - observation_count
            if remainder >= 1:
                observation_count, remainder = observation_count + 1, remainder - 1
        if weight >= 0 and observation_count == 0:
            continue
        total, last_entry = _sum_set_mass(covers, mass, k), covers.start[k + 1] - 1
        if weight < 0:
            observation_count = rng.poisson(
                rng.standard_gamma(-weight) * total / max(1 - total, 1e-9)
            )
        # A single observation needs only one uniform number.
        is_single = observation_count == 1
        uniform = rng.random() * total if is_single else 0.0
        for entry in range(covers.start[k], last_entry + 1):
            entry_mass = mass[covers.node[entry]] * covers.share[entry]
            if entry == last_entry or entry_mass >= total:
                assigned_count = observation_count
            else:
                assigned_count = (
                    int(uniform < entry_mass)
                    if is_single
                    else rng.binomial(observation_count, entry_mass / total)
                )
            counts[covers.node[entry]] += assigned_count
            observation_count, uniform, total = (
                observation_count - assigned_count,
                uniform - entry_mass,
                total - entry_mass,
            )
            if observation_count == 0:
                break


@compile_inline
def _get_covers(model: GibbsModel, shift_index: int) -> NodeCovers:
    """Return the covers for one shift."""
    covers = model.covers
    return NodeCovers(covers.weight, covers.start[shift_index], covers.node, covers.share)


@compile_kernel
def _compute_masses(log_mass: Array, atom_mass: Array) -> Array:
    """Return the probability of each node, then of each atom."""
    node_count = len(log_mass)
    mass = np.empty(node_count + len(atom_mass) - 1)
    for i in range(len(mass)):
        mass[i] = (
            np.exp(log_mass[i]) * atom_mass[-1] if i < node_count else atom_mass[i - node_count]
        )
    return mass


@compile_kernel
def _shift_counts(leaf_counts: Array, shift: int | np.int64, node_count: int, size: int) -> Array:
    """Return ``size`` counts that are zero, except for ``leaf_counts`` rolled by ``shift``."""
    counts, leaf_count = np.zeros(size), len(leaf_counts)
    for j in range(leaf_count):
        counts[node_count - leaf_count + (j + shift) % leaf_count] = leaf_counts[j]
    return counts


@compile_kernel
def _update_shift(
    model: GibbsModel, state: ChainState, mass: Array, counts: Array, rng: np.random.Generator
) -> TreePosterior:
    """Impute ``counts`` to the leaves and update the shift. Returns the conditional posterior."""
    node_count, current = len(state.log_mass), state.shift_index[0]
    inner_count = node_count - len(model.leaf_counts)
    # Each inner node is a set that its children cover. The weights are a view of `counts`, so
    # observations assigned to a child are distributed further when the loop reaches that child.
    starts = np.arange(inner_count + 1) * model.tree.branch_count
    children = NodeCovers(
        counts[:inner_count], starts, np.arange(1, node_count), np.ones(node_count)
    )
    _impute_counts(children, mass, counts, rng)
    leaf_counts = counts[inner_count:node_count]
    posterior = compute_posterior(
        model.tree, _shift_counts(leaf_counts, np.int64(0), node_count, node_count)
    )
    proposed = select_index(model.proposal[current], rng.random())
    if proposed < 0:
        return posterior
    offset = model.shifts[proposed] - model.shifts[current]
    candidate = compute_posterior(
        model.tree, _shift_counts(leaf_counts, offset, node_count, node_count)
    )
    log_ratio = np.log(model.proposal[proposed, current] / model.proposal[current, proposed])
    if np.log(rng.random()) < log_ratio + candidate.log_evidence - posterior.log_evidence:
        state.shift_index[0] = proposed
        return candidate
    return posterior


@compile_kernel
def _run_gibbs_step(
    model: GibbsModel, state: ChainState, updates_shift: bool, rng: np.random.Generator
) -> float:
    """Impute the observations, draw the splits and the atoms' masses, and return the log prior."""
    node_count, atom_count = len(state.log_mass), len(model.atom_counts)
    mass, index = _compute_masses(state.log_mass, state.atom_mass), state.shift_index[0]
    counts = _shift_counts(model.leaf_counts, model.shifts[index], node_count, len(mass))
    _impute_counts(_get_covers(model, index), mass, counts, rng)
    if updates_shift:
        posterior = _update_shift(model, state, mass, counts, rng)
    else:
        posterior = compute_posterior(model.tree, counts[:node_count])
    log_mass, log_prior = sample_log_masses(model.tree, posterior, np.int64(1), rng)
    for i in range(node_count):
        state.log_mass[i] = log_mass[0, i]
    total = 0.0
    for atom in range(atom_count + 1):
        observation_count = (
            model.atom_counts[atom] + counts[node_count + atom]
            if atom < atom_count
            else posterior.counts[0]
        )
        state.atom_mass[atom] = rng.standard_gamma(model.atom_prior + observation_count)
        total += state.atom_mass[atom]
    for atom in range(atom_count + 1):
        state.atom_mass[atom] /= total
    return log_prior[0]


@compile_kernel
def _compute_exact_log_likelihood(
    model: GibbsModel, shift_index: int, log_mass: Array, atom_mass: Array
) -> float:
    """Return the log-likelihood, without the terms that depend only on ``atom_mass``."""
    covers, mass = _get_covers(model, shift_index), _compute_masses(log_mass, atom_mass)
    counts = _shift_counts(model.leaf_counts, model.shifts[shift_index], len(log_mass), len(mass))
    value = 0.0
    for i in range(len(log_mass)):
        value += counts[i] * log_mass[i]
    for k in range(len(covers.weight)):
        total = _sum_set_mass(covers, mass, k)
        value += covers.weight[k] * np.log(total if covers.weight[k] > 0 else max(1 - total, 1e-9))
    return value


@compile_kernel
def _exchange_state(
    model: GibbsModel,
    state: ChainState,
    replicas: Replicas,
    prior: TreePosterior,
    rng: np.random.Generator,
) -> None:
    """Propose to exchange the shift and the top splits with those of the untempered replica.

    The splits below the replica's depth are proposed from their prior, given its splits. ``prior``
    is the posterior without data; its entries for the top nodes are overwritten.
    """
    branch_count, top_count = model.tree.branch_count, replicas.shares.shape[1]
    index, replica_index = state.shift_index[0], replicas.shift_index[-1]
    replica_shares = replicas.shares[-1]
    hidden_states = sample_concentrations(replicas.tree, np.log(replicas.shares[-1:, 1:]), rng)[1][
        0
    ]
    for i in range(len(hidden_states)):
        for parent_state in range(prior.state_probabilities.shape[1]):
            for node_state in range(prior.state_probabilities.shape[2]):
                prior.state_probabilities[i, parent_state, node_state] = (
                    node_state == hidden_states[i]
                )
    prior_draw = sample_log_masses(model.tree, prior, np.int64(1), rng)[0][0]
    log_mass, shares = np.zeros(len(prior_draw)), np.ones(top_count)
    for i in range(1, len(log_mass)):
        parent = (i - 1) // branch_count
        if i < top_count:
            log_mass[i] = log_mass[parent] + np.log(replica_shares[i])
            shares[i] = max(np.exp(state.log_mass[i] - state.log_mass[parent]), 1e-300)
        else:
            log_mass[i] = log_mass[parent] + prior_draw[i] - prior_draw[parent]
    log_ratio = (
        _compute_exact_log_likelihood(model, replica_index, log_mass, state.atom_mass)
        - _compute_exact_log_likelihood(model, index, state.log_mass, state.atom_mass)
        + compute_log_likelihood(replicas, index, shares)[0]
        - compute_log_likelihood(replicas, replica_index, replica_shares)[0]
    )
    if np.log(rng.random()) < log_ratio:
        state.shift_index[0], replicas.shift_index[-1] = replica_index, index
        for i in range(len(log_mass)):
            state.log_mass[i] = log_mass[i]
        for i in range(top_count):
            replica_shares[i] = shares[i]


@compile_kernel
def run_chain(
    model: GibbsModel,
    state: ChainState,
    replicas: Replicas | None,
    draw_count: int,
    thin: int,
    rng: np.random.Generator,
) -> tuple[Array, Array, Array, Array]:
    """Advance ``state`` by ``draw_count * thin`` iterations, and keep every ``thin``-th.

    Returns the log probabilities of the unshifted cells, the atoms' masses, the log priors and the
    shift indices.
    """
    leaf_count, node_count = len(model.leaf_counts), len(state.log_mass)
    log_masses, log_prior = np.empty((draw_count, leaf_count)), np.empty(draw_count)
    atom_masses, indices = (
        np.empty((draw_count, len(state.atom_mass))),
        np.empty(draw_count, np.int64),
    )
    prior = compute_posterior(model.tree, np.zeros(node_count))
    for draw in range(draw_count):
        for _ in range(thin):
            if replicas is not None:
                advance_replicas(replicas, np.int64(2), rng)
                _exchange_state(model, state, replicas, prior, rng)
            updates_shift = len(model.shifts) > 1 and rng.random() < _SHIFT_UPDATE_PROBABILITY
            log_prior[draw] = _run_gibbs_step(model, state, updates_shift, rng)
        indices[draw], shift = state.shift_index[0], model.shifts[state.shift_index[0]]
        for j in range(leaf_count):
            log_masses[draw, j] = state.log_mass[node_count - leaf_count + (j + shift) % leaf_count]
        for atom in range(len(state.atom_mass)):
            atom_masses[draw, atom] = state.atom_mass[atom]
    return log_masses, atom_masses, log_prior, indices
