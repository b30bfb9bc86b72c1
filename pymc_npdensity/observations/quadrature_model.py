"""A base class for observation models with biased selection or measurement error."""

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.distributions.grid_density import GridDensity
from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.kernels.grid_likelihood import GridStatistics
from pymc_npdensity.numerics.special import Array, Tensor
from pymc_npdensity.observations.aggregation import AggregatedObservations
from pymc_npdensity.observations.model import ObservationModel, RowTransform
from pymc_npdensity.observations.subcells import Spans, build_grid_statistics
from pymc_npdensity.validation import raise_if_invalid_rows

if TYPE_CHECKING:
    from pymc_npdensity.observations.observations import Observations

MIN_SUBCELL_COUNT = 512
"""Cells are divided evenly until there are at least this many subcells."""
TAIL_FRACTIONS = 0.5 ** np.arange(1, 41)
"""The outermost cells are also divided at these fractions of their base mass."""
MIN_COEFFICIENT = 1e-14
"""The kernels omit an entry of ``A`` below this multiple of the largest in its row."""


@lru_cache(maxsize=8)
def _subdivide_grid(grid: Grid) -> tuple[Grid, Array]:
    """Return the quadrature grid, and the base median of each of its cells."""
    division_count = -(-MIN_SUBCELL_COUNT // grid.cell_count)
    cell, part = np.divmod(np.arange(grid.cell_count * division_count), division_count)
    cell, fraction = cell[part > 0], part[part > 0] / division_count
    tail, first = TAIL_FRACTIONS / division_count, np.zeros(len(TAIL_FRACTIONS), dtype=int)
    points = grid.compute_points(
        np.r_[cell, first, first + grid.cell_count - 1],
        np.r_[fraction, tail, 1 - tail],
        np.r_[1 - fraction, 1 - tail, tail],
    )
    subgrid = Grid(grid.base, np.unique(np.r_[grid.knots, points]), grid.is_piecewise_constant)
    half = np.full(subgrid.cell_count, 0.5)
    return subgrid, subgrid.compute_points(np.arange(subgrid.cell_count), half, half)


def _refine_density(distribution: MixedDistribution) -> GridDensity:
    """Return the same density on the quadrature grid."""
    if distribution.center is not None or distribution.atoms:
        raise ValueError(
            "A `QuadratureModel` needs a prior without `center` or `atoms`; got "
            f"center={distribution.center!r} and atoms={distribution.atoms}."
        )
    density = distribution.density
    subgrid = _subdivide_grid(density.grid)[0]
    knots = density.xp.squeeze(subgrid.clip(subgrid.knots[: subgrid.size]))
    return GridDensity(subgrid, density.evaluate_tilt(knots), density.xp)


@dataclass(frozen=True, eq=False)
class QuadratureModel(ObservationModel):
    """A true value x is selected with weight w(x), and recorded as y with density k(y | x).

    The likelihood of a row is ``∫ k(y | x) w(x) f(x) dx / ∫ w(x) f(x) dx``, by the midpoint rule on
    subcells. Override `compute_selection_weights` for w, or `compute_error_densities` and
    `simulate` for k. With k, a gradient costs O(distinct rows x subcells).
    """

    def compute_selection_weights(self, x: Array) -> Array:
        """Return w(x), up to a constant factor. It must be the same function for all rows."""
        return np.ones_like(x)

    def compute_error_densities(self, y: Array, lower: Array, upper: Array) -> Array | None:
        """Return the mean of k(y | x) over x in each subcell (`lower`, `upper`), or None if y = x.

        `y` has the shape (row, 1), and the result (row, subcell).
        """
        return None

    def simulate(
        self, true_values: Array, observations: Observations, rng: np.random.Generator
    ) -> Array:
        """Return `true_values`, of shape (draw, row), with measurement error added."""
        return true_values

    def _build_matrices(self, y: Array, grid: Grid) -> tuple[Array | None, Array]:
        """Return the numerators' coefficients, (row, subcell) or None, and the denominator's."""
        subgrid, midpoints = _subdivide_grid(grid)
        selection, edges = self.compute_selection_weights(midpoints), subgrid.clip(subgrid.knots)
        if not (np.isfinite(selection) & (selection >= 0)).all():
            raise ValueError(
                f"The selection weights of {self.name!r} must be finite and >= 0 on the support "
                f"{grid.support}. Check `support`."
            )
        errors = self.compute_error_densities(y[:, None], edges[:-1], edges[1:])
        numerators = None if errors is None else errors * selection
        peaks = self.compute_selection_weights(y) if numerators is None else numerators.max(axis=1)
        problem = f"has no positive likelihood under {self.name!r}, among the distinct values"
        raise_if_invalid_rows(~(peaks > 0), "y", problem, y)
        return numerators, selection

    def compute_pointwise_logp(
        self,
        distribution: MixedDistribution,
        observations: Observations,
        transform: RowTransform | None = None,
    ) -> Tensor:
        """Return each row's log density. It is NaN where `transform` changes the row's value."""
        xp, y = distribution.density.xp, observations.values
        mass = xp.exp(_refine_density(distribution).log_masses)
        numerators, selection = self._build_matrices(y, distribution.density.grid)
        if numerators is None:
            logp = distribution.logpdf(xp.zeros(1) + y) + np.log(self.compute_selection_weights(y))
        else:
            logp = xp.log(mass @ numerators.T)
        logp = logp - xp.log(mass @ selection[:, None])
        if transform is None:
            return logp
        # The matrices are constants, so they cannot follow a symbolic change of the values.
        return logp + xp.where(abs(transform(y, np.arange(len(y))) - y) > 0, np.nan, 0.0)

    def compute_grid_statistics(
        self, data: AggregatedObservations, grid: Grid, atom_prior: float
    ) -> tuple[GridStatistics, float]:
        """Return the statistics with one set for each row with error, and one normalizer."""
        y, weights = data.rows.values, data.rows.counts
        numerators, selection = self._build_matrices(y, grid)
        if numerators is None:
            counts, matrix = grid.compute_knot_weights(y, weights), selection[None]
            constant = weights @ (grid.base.logpdf(y) + np.log(self.compute_selection_weights(y)))
            observed_weight = np.zeros(1)
        else:
            counts, matrix, constant = np.zeros(grid.size), np.vstack([numerators, selection]), 0.0
            observed_weight = np.r_[weights, 0.0]
        normalizer_weight = np.r_[np.zeros(len(matrix) - 1), weights.sum()]
        scales = matrix.max(axis=1)
        matrix = matrix / scales[:, None]
        is_kept = matrix > MIN_COEFFICIENT
        is_kept[-1] = selection > 0
        set_index, subcell = np.nonzero(is_kept)
        spans = Spans(set_index, subcell, subcell + 1, matrix[is_kept])
        statistics = build_grid_statistics(
            grid, _subdivide_grid(grid)[0].knots, counts, spans, observed_weight, normalizer_weight
        )
        return statistics, float(constant + (observed_weight - normalizer_weight) @ np.log(scales))

    def sample_true_values(
        self, distribution: MixedDistribution, observations: Observations, uniform: Array
    ) -> Array:
        """Return quantiles of the density proportional to w(x) f(x), with w constant a subcell."""
        mass = np.exp(_refine_density(distribution).log_masses)
        selection = self.compute_selection_weights(_subdivide_grid(distribution.density.grid)[1])
        cdf, biased_cdf = (
            np.broadcast_to(
                np.insert(np.cumsum(part, axis=-1), 0, 0.0, axis=-1),
                (len(uniform), len(selection) + 1),
            )
            for part in (mass, mass * selection)
        )
        levels = np.array(
            list(map(np.interp, uniform * biased_cdf[:, -1:], biased_cdf, cdf, strict=True))
        )
        return distribution.quantile(levels, 1 - levels)
