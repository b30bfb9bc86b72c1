"""Reduce observations to their distinct points, intervals and windows, independently of a grid."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.kernels.grid_likelihood import (
    GridStatistics,
    compute_expected_counts,
    compute_interval_masses,
    integrate_subcells,
)
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.domain import Domain
from pymc_npdensity.observations.intervals import WeightedIntervals, compute_centroids

if TYPE_CHECKING:
    from pymc_npdensity.observations.observations import Observations

ATOM_PRIOR = 0.5
"""The Dirichlet parameter of each atom's mass, and of the mass of the continuous part."""

MAX_POINT_COUNT = 200_000
"""More distinct points than this are pooled with their nearest neighbors."""
MAX_POOLED_INTERVAL_COUNT = 1200
"""More distinct intervals of one type than this are pooled."""
MAX_PILOT_POINT_COUNT = 20_000
MAX_PILOT_ENDPOINT_COUNT = 2000


@dataclass(frozen=True, eq=False)
class AggregatedObservations:
    """The distinct `rows`, and the weighted points, atoms, intervals and windows that they imply.

    Grid selection and `IntervalModel` read the points, intervals and windows, which may be pooled.
    Other observation models read `rows`, which are not.
    """

    rows: Observations
    points: Array
    counts: Array
    atoms: Array
    atom_counts: Array
    intervals: WeightedIntervals
    windows: WeightedIntervals

    @property
    def domain(self) -> Domain:
        """The support."""
        return self.rows.domain

    @property
    def n(self) -> float:
        """The number of observations."""
        return float(self.windows.weight.sum())

    def pool_intervals(self) -> AggregatedObservations:
        """Pool adjacent censoring and entry times, about a thousandth of them at a time.

        The log survival function is nearly linear between them, so their mean can replace them.
        The same holds for intervals that nearly coincide.
        """
        intervals = self.intervals.pool_one_sided(MAX_POOLED_INTERVAL_COUNT)
        return replace(
            self,
            intervals=intervals.pool_bounded(MAX_POOLED_INTERVAL_COUNT, self.atoms),
            windows=self.windows.pool_one_sided(MAX_POOLED_INTERVAL_COUNT),
        )

    @cached_property
    def _pooled_points(self) -> tuple[Array, Array]:
        """About `MAX_POINT_COUNT` points at most, and their counts."""
        return compute_centroids(self.points, self.counts, MAX_POINT_COUNT)

    def compute_exact_statistics(self, grid: Grid) -> tuple[Array, float]:
        """Return `counts` and `constant` of the exact rows' ``counts @ tilt + constant``."""
        self.rows.require_interval_model("Conjugate and Gibbs sampling of a Pólya tree")
        points, weights = self._pooled_points
        constant = float(weights @ grid.base.logpdf(points))
        if not grid.is_piecewise_constant:
            return grid.compute_knot_weights(points, weights), constant
        # The density jumps at each knot, so cell counts come from the unpooled points.
        starts = self.points.searchsorted(grid.knots[1:-1])
        sums = np.add.reduceat(np.r_[self.counts, 0.0], np.r_[0, starts])
        return sums * (np.diff(starts, prepend=0, append=len(self.points)) > 0), constant

    def scale_weights(self, factor: float) -> AggregatedObservations:
        """Return a copy with every weight multiplied by `factor`."""
        return replace(
            self,
            rows=replace(self.rows, weights=factor * self.rows.counts),
            counts=factor * self.counts,
            atom_counts=factor * self.atom_counts,
            intervals=self.intervals._replace(weight=factor * self.intervals.weight),
            windows=self.windows._replace(weight=factor * self.windows.weight),
        )

    def compress(self) -> AggregatedObservations:
        """Return an approximation of bounded size with nearly the same likelihood, for pilots."""
        points, counts = compute_centroids(*self._pooled_points, MAX_PILOT_POINT_COUNT)
        intervals = self.intervals.snap_endpoints(MAX_PILOT_ENDPOINT_COUNT)
        windows = self.windows.snap_endpoints(MAX_PILOT_ENDPOINT_COUNT)
        if points is self.points and intervals is self.intervals and windows is self.windows:
            return self
        return replace(self, points=points, counts=counts, intervals=intervals, windows=windows)

    def compute_grid_statistics(
        self, grid: Grid, atom_prior: float = ATOM_PRIOR
    ) -> tuple[GridStatistics, float]:
        """Return the statistics of a tilt followed by the atoms' log masses, and the constant term.

        The Dirichlet prior enters as `atom_prior` pseudo-counts on each atom and on the rest.
        """
        return self.rows.model.compute_grid_statistics(self, grid, atom_prior)

    def compute_expected_counts(self, grid: Grid) -> Array:
        """Return the expected rows in each cell of a piecewise-constant grid, under the base."""
        statistics, _ = self.compute_grid_statistics(grid, atom_prior=0.0)
        tilt = np.r_[np.zeros(grid.size), np.log((self.atom_counts + 1) / self.n)]
        mass = integrate_subcells(statistics, tilt)[0]
        subcell_counts = compute_expected_counts(
            statistics, mass, compute_interval_masses(statistics, mass), statistics.observed_weight
        )
        cell_counts = np.bincount(statistics.left, np.maximum(subcell_counts, 0))
        return (statistics.counts + cell_counts)[: grid.size]


def aggregate_observations(observations: Observations) -> AggregatedObservations:
    """Return the distinct points, atoms, intervals and windows of `observations`."""
    rows, atoms = observations.distinct, np.array(observations.atoms, dtype=float)
    if rows.has_only_values and rows.rounding.is_exact:
        points, counts, intervals = rows.lower, rows.counts, WeightedIntervals(*np.empty((3, 0)))
    else:
        row, lower, upper, share, _ = rows.compute_intervals()
        merged = WeightedIntervals(lower, upper, rows.counts[row] * share).merge_duplicates()
        points, _, counts = merged.select_rows(merged.lower == merged.upper)
        intervals = merged.select_rows(merged.lower < merged.upper)
    atom_counts = np.zeros(len(atoms))
    if len(atoms):
        is_atom = np.isin(points, atoms)
        atom_counts[atoms.searchsorted(points[is_atom])] = counts[is_atom]
        points, counts = points[~is_atom], counts[~is_atom]
    if rows.window is None:
        windows = WeightedIntervals(*np.array([[-np.inf], [np.inf], [rows.counts.sum()]]))
    else:
        windows = WeightedIntervals(*rows.open_window, rows.counts).merge_duplicates()
    return AggregatedObservations(rows, points, counts, atoms, atom_counts, intervals, windows)
