"""Parallel tempering for the tree Gibbs sampler, which mixes slowly on wide intervals."""

import numpy as np

from pymc_npdensity.inference.node_covers import LeafSpans
from pymc_npdensity.kernels.tempering import Replicas, advance_replicas
from pymc_npdensity.kernels.tree_gibbs import GibbsModel
from pymc_npdensity.numerics.special import Array

_MAX_SET_COUNT = 300
_MAX_REPLICA_COUNT = 40
_TUNING_ITERATIONS = (40, 80)
_TARGET_REJECTION_RATE = 0.55


def _pool_sets(
    sets: LeafSpans, leaf_count: int, bin_count: int, atom_mass: Array
) -> tuple[Array, ...]:
    """Merge sets whose bounds share bins, and return their coverage, atom mass and weight."""
    set_count = len(sets.weight)
    offset = np.bincount(sets.atom_set_index, atom_mass[sets.atom_index], set_count)
    while True:
        bins = (np.ceil(bound * bin_count / leaf_count) for bound in (sets.start, sets.stop))
        bin_sums = (np.bincount(sets.span_set_index, index, set_count) for index in bins)
        keys = [sets.weight < 0, offset, *bin_sums]
        pool = np.unique(np.array(keys), axis=1, return_inverse=True)[1].ravel()
        if pool.max() < _MAX_SET_COUNT or bin_count < 16:
            break
        bin_count = bin_count * 3 // 4
    weight = np.bincount(pool, sets.weight)
    fraction = sets.weight / weight[pool]
    coverage, edges = np.zeros((len(weight), leaf_count)), np.arange(leaf_count + 1)
    for index, start, stop in zip(sets.span_set_index, sets.start, sets.stop, strict=True):
        coverage[pool[index]] += fraction[index] * np.diff(edges.clip(start, stop))
    coverage, offset = coverage * atom_mass[-1], np.bincount(pool, fraction * offset)
    # `sets` holds the complement of each window.
    is_window = weight < 0
    coverage[is_window] = np.maximum(atom_mass[-1] - coverage[is_window], 0)
    offset[is_window] = np.maximum(1 - atom_mass[-1] - offset[is_window], 0)
    return coverage, offset + 1e-100, weight


def build_replicas(model: GibbsModel, sets: LeafSpans, atom_mass: Array) -> Replicas:
    """Return untuned replicas of the top levels of ``model``, with atoms fixed at ``atom_mass``.

    The approximation affects only how often the chain accepts their states.
    """
    tree, leaf_count = model.tree, len(model.leaf_counts)
    target_count = 32 if leaf_count <= 256 else 64
    depth = int(
        np.clip(
            round(np.log(target_count) / np.log(tree.branch_count)), 1, len(tree.concentrations)
        )
    )
    coverage, offset, weight = _pool_sets(sets, leaf_count, 2 * target_count, atom_mass)

    def sum_by_node(values: Array, shift: int, level: int) -> Array:
        return (
            np.roll(values, shift, 0)
            .reshape(tree.branch_count**level, -1, *values.shape[1:])
            .sum(1)
        )

    coverage = coverage.T * tree.branch_count**depth / leaf_count
    counts = [
        np.concatenate([sum_by_node(model.leaf_counts, shift, level) for level in range(depth + 1)])
        for shift in model.shifts
    ]
    row_count = model.leaf_counts.sum() + weight.clip(0).sum()
    powers = np.r_[0, 0.5 ** np.arange(np.ceil(np.log2(row_count + 2)))[::-1]]
    return Replicas(
        tree._replace(
            concentrations=tree.concentrations[:depth].copy(),
            log_rising_factorials=tree.log_rising_factorials[:, :depth].copy(),
        ),
        np.array([sum_by_node(coverage, shift, depth) for shift in model.shifts], order="C"),
        offset,
        weight,
        np.array(counts),
        powers,
        np.zeros(len(powers), np.int64),
        np.full((len(powers), len(counts[0])), 1 / tree.branch_count),
        np.zeros(len(powers) - 1),
    )


def _replace_powers(replicas: Replicas, powers: Array) -> Replicas:
    """Return replicas at ``powers``, each initialized from the one at the next higher power."""
    source = replicas.powers.searchsorted(powers)
    return replicas._replace(
        powers=powers,
        shift_index=replicas.shift_index[source],
        shares=replicas.shares[source],
        rejections=np.zeros(len(powers) - 1),
    )


def tune_replicas(replicas: Replicas, rng: np.random.Generator) -> Replicas:
    """Return a warmed-up copy, whose powers give all swaps about the same rejection rate."""
    replicas = _replace_powers(replicas, replicas.powers)
    replicas.shift_index[:] = rng.integers(len(replicas.coverage), size=len(replicas.powers))
    for iterations in _TUNING_ITERATIONS:
        advance_replicas(replicas, iterations, rng)
        barrier = np.r_[0, np.cumsum(np.nan_to_num(replicas.rejections / iterations) + 1e-6)]
        gap_count = np.ceil(barrier[-1] / _TARGET_REJECTION_RATE)
        replica_count = int(np.clip(gap_count + 1, 3, _MAX_REPLICA_COUNT))
        # Rejection rates are about uniform in log(power + the smallest positive power).
        floor, targets = replicas.powers[1], np.linspace(0, barrier[-1], replica_count)[1:-1]
        powers = np.exp(np.interp(targets, barrier, np.log(replicas.powers + floor))) - floor
        replicas = _replace_powers(replicas, np.r_[0, powers, 1])
    return replicas
