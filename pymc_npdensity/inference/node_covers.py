"""Censoring intervals and truncation windows as unions of a tree's nodes."""

from typing import NamedTuple

import numpy as np

from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.kernels.tree_gibbs import NodeCovers
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.aggregation import AggregatedObservations
from pymc_npdensity.observations.intervals import split_at_seam
from pymc_npdensity.priors.tree_prior import TreePrior


class LeafSpans(NamedTuple):
    """Weighted sets, each a union of spans of the grid and of atoms."""

    weight: Array
    """The weight of each set; negative for the complement of a truncation window."""
    span_set_index: Array
    start: Array
    stop: Array
    """The end of each span, in units of leaves, like ``start``."""
    atom_set_index: Array
    atom_index: Array


def compute_leaf_spans(aggregated: AggregatedObservations, grid: Grid) -> LeafSpans:
    """Return the observed intervals and the complements of the truncation windows."""
    intervals, atoms = aggregated.intervals, aggregated.atoms
    lower, upper, weight = map(np.concatenate, zip(intervals, aggregated.windows, strict=True))
    is_window = np.arange(len(weight)) >= len(intervals.weight)
    set_index, lower, upper = split_at_seam(lower, upper, aggregated.domain)
    has_atom = np.zeros((len(weight), len(atoms)), dtype=bool)
    np.logical_or.at(has_atom, set_index, (lower[:, None] < atoms) & (upper[:, None] >= atoms))
    atom_set_index, atom_index = np.nonzero(has_atom != is_window[:, None])

    def to_leaf_units(values: Array) -> Array:
        cell, log_fraction, _ = grid.locate_points(grid.clip(values))
        is_outside = [values <= grid.knots[0], values >= grid.knots[-1]]
        return np.select(is_outside, [0, grid.cell_count], cell + np.exp(log_fraction))

    start, stop, is_complement = to_leaf_units(lower), to_leaf_units(upper), is_window[set_index]
    return LeafSpans(
        np.where(is_window, -weight, weight),
        np.r_[set_index, set_index[is_complement]],
        np.r_[np.where(is_complement, 0, start), stop[is_complement]],
        np.r_[np.where(is_complement, start, stop), np.full(is_complement.sum(), grid.cell_count)],
        atom_set_index,
        atom_index,
    )


def separate_single_leaf_sets(sets: LeafSpans, leaf_count: int) -> tuple[LeafSpans, Array]:
    """Return the sets that need imputation, and the counts by leaf of those inside one leaf."""
    set_count, set_index = len(sets.weight), sets.span_set_index
    leaf = np.minimum(sets.start.astype(int), leaf_count - 1)
    entry_count = np.bincount(np.r_[set_index, sets.atom_set_index], minlength=set_count)
    is_single = ((entry_count == 1) & (sets.weight > 0))[set_index] & (sets.stop <= leaf + 1)
    counts = np.bincount(leaf[is_single], sets.weight[set_index[is_single]], leaf_count)
    is_remaining = ~np.isin(np.arange(set_count), set_index[is_single])
    new_index = np.cumsum(is_remaining) - 1
    remaining = LeafSpans(
        sets.weight[is_remaining],
        new_index[set_index[~is_single]],
        sets.start[~is_single],
        sets.stop[~is_single],
        new_index[sets.atom_set_index],
        sets.atom_index,
    )
    return remaining, counts.astype(float)


def build_node_covers(prior: TreePrior, sets: LeafSpans, shift: int) -> NodeCovers:
    """Decompose each set into maximal nodes and fractions of leaves of the tree with ``shift``."""
    leaf_count, branches = prior.grid.cell_count, prior.branches
    level_offset = prior.inner_node_count
    # A shifted span may wrap around, so each is duplicated one period earlier and clipped.
    start, stop = (
        np.clip(np.r_[bound, bound - leaf_count] + shift, 0, leaf_count)
        for bound in (sets.start, sets.stop)
    )
    set_index, start, stop = (
        column[stop > start] for column in (np.tile(sets.span_set_index, 2), start, stop)
    )
    low, high = np.ceil(start).astype(int), np.floor(stop).astype(int)
    atom_nodes = level_offset + leaf_count + sets.atom_index
    entries = [
        (sets.atom_set_index, atom_nodes, np.ones(len(atom_nodes))),
        (set_index, level_offset + low - 1, np.minimum(low, stop) - start),
        (set_index, level_offset + high, (stop - high) * (high >= low)),
    ]

    def append_nodes(mask: Array, positions: Array) -> None:
        entries.append((set_index[mask], level_offset + positions[mask], np.ones(mask.sum())))

    for _ in range(prior.depth + 1):
        # As in a segment tree: emit the end nodes whose siblings are not all covered, then ascend.
        for _ in range(branches - 1):
            is_unaligned = (low < high) & (low % branches > 0)
            append_nodes(is_unaligned, low)
            low = low + is_unaligned
            is_unaligned = (low < high) & (high % branches > 0)
            high = high - is_unaligned
            append_nodes(is_unaligned, high)
        set_index, low, high = (
            column[low < high] for column in (set_index, low // branches, high // branches)
        )
        level_offset = (level_offset - 1) // branches
    set_index, node, fraction = map(np.concatenate, zip(*entries, strict=True))
    order = np.flatnonzero(fraction > 0)[np.argsort(set_index[fraction > 0], kind="stable")]
    starts = set_index[order].searchsorted(np.arange(len(sets.weight) + 1))
    return NodeCovers(sets.weight, starts, node[order], fraction[order])
