"""Divide a grid's cells into subcells, and assemble `GridStatistics` on them."""

from typing import NamedTuple

import numpy as np

from pymc_npdensity.distributions.grid import Grid, compute_log_mass_between
from pymc_npdensity.kernels.grid_likelihood import GridStatistics
from pymc_npdensity.numerics.special import Array


class Spans(NamedTuple):
    """The matrix ``A``: row `set_index` equals `coefficient` on the subcells [`start`, `stop`)."""

    set_index: Array
    start: Array
    stop: Array
    coefficient: Array


def build_grid_statistics(
    grid: Grid,
    edges: Array,
    counts: Array,
    spans: Spans,
    observed_weight: Array,
    normalizer_weight: Array,
) -> GridStatistics:
    """Return the statistics on the subcells between `edges`, which include the knots of `grid`.

    Each entry of `counts` beyond ``grid.size`` is an atom, which gets one more subcell at the end.
    """
    subgrid = Grid(grid.base, edges)
    cell = grid.knots.searchsorted(edges[:-1], side="right") - 1
    start_fraction, stop_fraction = (
        np.exp(compute_log_mass_between(grid.logits[cell], logits) - grid.log_base_masses[cell])
        for logits in (subgrid.logits[:-1], subgrid.logits[1:])
    )
    atom_indices = np.arange(grid.size, len(counts))
    zeros, is_nonempty = np.zeros(len(atom_indices)), spans.stop > spans.start
    return GridStatistics(
        counts=counts,
        log_base_mass=np.r_[subgrid.log_base_masses, zeros],
        start_fraction=np.r_[start_fraction, zeros],
        stop_fraction=np.r_[stop_fraction, zeros],
        left=np.r_[cell, atom_indices],
        right=np.r_[cell + (not grid.is_piecewise_constant), atom_indices],
        observed_weight=observed_weight,
        normalizer_weight=normalizer_weight,
        span_set=spans.set_index[is_nonempty],
        span_start=spans.start[is_nonempty],
        span_stop=spans.stop[is_nonempty],
        span_coefficient=spans.coefficient[is_nonempty],
    )


def build_normalizer_statistics(grid: Grid) -> GridStatistics:
    """Return the statistics whose log-likelihood is ``tilt[0]`` minus the log normalizer."""
    cell, first = np.arange(grid.cell_count), np.zeros(1, dtype=int)
    return GridStatistics(
        counts=np.eye(1, grid.size)[0],
        log_base_mass=grid.log_base_masses,
        start_fraction=np.zeros(grid.cell_count),
        stop_fraction=np.ones(grid.cell_count),
        left=cell,
        right=cell + (not grid.is_piecewise_constant),
        observed_weight=np.zeros(1),
        normalizer_weight=np.ones(1),
        span_set=first,
        span_start=first,
        span_stop=first + grid.cell_count,
        span_coefficient=np.ones(1),
    )
