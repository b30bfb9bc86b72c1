"""Reaction coordinates for umbrella sampling: fast, differentiable surrogates of distances.

They depend only on the masses of subcells. The probability estimates use the exact distances, so
the error of a surrogate reduces efficiency but adds no bias.
"""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.inference.smc.annealing import BiasPotential
from pymc_npdensity.numerics.special import TINY, Array, logsumexp
from pymc_npdensity.results.distances import DistanceCalculator
from pymc_npdensity.stats.distances import METRIC_TABLE, DiscretizedReference

type MassFunction = Callable[[Array], tuple[Array, Array]]
"""Maps the log masses of subcells to a distance, and its gradient with respect to them."""

QUANTILE_COUNT = 64


class SubdividedGrid:
    """A grid whose cells are split into subcells at the points ``cuts``."""

    def __init__(self, grid: Grid, cuts: Array) -> None:
        self.grid = grid
        self.fine_grid = Grid(grid.base, np.unique(np.r_[grid.knots, np.clip(cuts, *grid.support)]))
        self.midpoints = self.fine_grid.compute_points(
            np.arange(self.fine_grid.cell_count), *np.full((2, self.fine_grid.cell_count), 0.5)
        )

    @cached_property
    def endpoint_matrices(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """The matrices that interpolate a tilt at the start and at the end of each subcell."""
        grid = self.grid
        edges = self.fine_grid.knots
        rows = np.arange(self.fine_grid.cell_count)
        cell, log_below, _ = grid.locate_points(grid.clip(edges[:-1]))
        start = np.where(edges[:-1] == grid.knots[cell], 0.0, np.exp(log_below))
        stop = np.where(np.diff(cell, append=-1) == 0, np.roll(start, -1), 1.0)
        index = np.r_[rows, rows], np.r_[cell, cell + (not grid.is_piecewise_constant)]
        first, last = (
            sparse.csr_array((np.r_[1 - fraction, fraction], index)) for fraction in (start, stop)
        )
        return first, last

    def build_reaction_coordinate(
        self, evaluate_distance: MassFunction, atom_count: int = 0
    ) -> BiasPotential:
        """Return a distance as a function of particle vectors. Atoms follow the subcells."""
        design = sparse.block_diag(
            [sum(self.endpoint_matrices) / 2, sparse.eye_array(atom_count)], "csr"
        )
        log_base_masses = np.r_[self.fine_grid.log_base_masses, np.zeros(atom_count)]

        def evaluate_coordinate(vectors: Array) -> tuple[Array, Array]:
            log_masses = np.ascontiguousarray(vectors @ design.T) + log_base_masses
            log_masses -= logsumexp(log_masses)
            value, gradient = evaluate_distance(log_masses)
            gradient = gradient - np.exp(log_masses) * gradient.sum(axis=1, keepdims=True)
            return value, np.ascontiguousarray(gradient @ design)

        return evaluate_coordinate


def build_distance_coordinate(
    calculator: DistanceCalculator, metric: str, grid: Grid, atom_count: int
) -> BiasPotential:
    """Return a reaction coordinate that increases with the ``metric`` distance from the truth."""
    levels = np.arange(1, QUANTILE_COUNT) / QUANTILE_COUNT
    subdivided = SubdividedGrid(
        grid, np.r_[calculator.truth.quantile(levels), calculator.cut_points]
    )
    cdf = calculator.truth.compute_tail_probabilities(subdivided.fine_grid.knots)[0]
    reference = DiscretizedReference(
        masses=np.pad(np.diff(cdf), (0, atom_count)).clip(TINY),
        partition_indices=np.pad(
            calculator.cut_points.searchsorted(subdivided.midpoints), (0, atom_count)
        ),
        spacings=np.pad(np.diff(subdivided.midpoints), (0, atom_count + 1)),
    )
    surrogate = partial(METRIC_TABLE[metric].compute_surrogate, reference)
    return subdivided.build_reaction_coordinate(surrogate, atom_count)
