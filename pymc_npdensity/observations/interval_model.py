"""The default observation model: exact, rounded, censored and truncated rows."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.kernels.grid_likelihood import GridStatistics
from pymc_npdensity.numerics.special import HUGE, Array, Tensor
from pymc_npdensity.observations.aggregation import AggregatedObservations, aggregate_observations
from pymc_npdensity.observations.intervals import split_at_seam
from pymc_npdensity.observations.model import ObservationModel, RowTransform
from pymc_npdensity.observations.simulation import simulate_recording
from pymc_npdensity.observations.subcells import Spans, build_grid_statistics

if TYPE_CHECKING:
    from pymc_npdensity.observations.observations import Observations

MAX_MIDPOINT_WIDTH = 0.05
"""An interval below this fraction of its cell uses the midpoint rule, exact to 1e-4 slope^2."""


def _find_narrow_intervals(data: AggregatedObservations, grid: Grid) -> tuple[Array, Array, Array]:
    """Return a mask of the intervals that use the midpoint rule, their midpoints and widths."""
    lower, upper, _ = data.intervals
    is_interior = (lower > grid.knots[1]) & (upper < grid.knots[-2])
    midpoints = np.where(is_interior, lower, 0.0) / 2 + np.where(is_interior, upper, 0.0) / 2
    cell = grid.knots[1:-1].searchsorted(midpoints)
    is_narrow = is_interior & (upper - lower < MAX_MIDPOINT_WIDTH * np.diff(grid.knots)[cell])
    is_narrow &= data.atoms.searchsorted(lower, "right") == data.atoms.searchsorted(upper, "right")
    if grid.is_piecewise_constant:
        is_narrow &= (lower >= grid.knots[cell]) & (upper <= grid.knots[cell + 1])
    return is_narrow, midpoints[is_narrow], (upper - lower)[is_narrow]


@dataclass(frozen=True, eq=False)
class IntervalModel(ObservationModel):
    """Each row is a point or an interval that contains the true value, given a truncation window.

    The likelihood of a row is ``P(interval) / P(window)``, with the density in place of the
    probability for a point. The intervals, rounding and windows are those of the `Observations`.
    """

    name = "interval"

    def compute_pointwise_logp(
        self,
        distribution: MixedDistribution,
        observations: Observations,
        transform: RowTransform | None = None,
    ) -> Tensor:
        """Return a log density for exact and rounded rows, and a log probability for the others."""
        xp, parts = distribution.density.xp, observations.compute_intervals()

        def transform_points(x: Array, rows: Array) -> Tensor:
            x = np.clip(x, -HUGE, HUGE)
            return x if transform is None else transform(x, rows)

        points = np.flatnonzero(parts.lower == parts.upper)
        intervals = np.flatnonzero(parts.lower < parts.upper)
        terms = []
        if len(points):
            rows = parts.row[points]
            x = transform_points(parts.lower[points], rows)
            terms.append(distribution.select_rows(rows).logp(x))
        if len(intervals):
            rows = parts.row[intervals]
            ends = (transform_points(end[intervals], rows) for end in (parts.lower, parts.upper))
            log_widths = observations.compute_log_rounding_widths(parts)[intervals]
            terms.append(distribution.select_rows(rows).compute_interval_logp(*ends) - log_widths)
        order = np.r_[points, intervals]
        part_logp = xp.concatenate(terms, axis=-1) * parts.share[order]

        # A row has one part, or two if it is heaped, so its first and last parts cover it.
        rows = np.arange(len(observations.lower))
        by_row = np.argsort(parts.row[order], kind="stable")
        sorted_rows = parts.row[order][by_row]
        first = by_row[sorted_rows.searchsorted(rows)]
        last = by_row[sorted_rows.searchsorted(rows, "right") - 1]
        logp = part_logp[..., first]
        if (first != last).any():
            logp = logp + xp.where(first != last, part_logp[..., last], 0.0)
        if observations.window is not None:
            ends = (transform_points(end, rows) for end in observations.open_window)
            logp = logp - distribution.compute_interval_logp(*ends)
        return logp

    def compute_total_logp(
        self, distribution: MixedDistribution, observations: Observations
    ) -> Tensor:
        """Return the weighted sum of the rows, at a cost independent of the number of points.

        The points' sum is linear in the tilt. The distinct intervals and windows go through
        `compute_pointwise_logp`.
        """
        density, data = distribution.density, aggregate_observations(observations)
        counts, constant = data.compute_exact_statistics(density.grid)
        total = counts @ density.tilt + constant
        if distribution.atoms:
            atom_counts = np.r_[data.atom_counts, data.counts.sum()]
            total += atom_counts @ density.xp.log(distribution.masses)
        lower, upper, weights = data.intervals
        if len(weights):
            total -= observations.total_log_rounding_width
        if observations.window is not None:
            lower, upper = np.r_[lower, data.windows.lower], np.r_[upper, data.windows.upper]
            weights = np.r_[weights, -data.windows.weight]
        if len(weights):
            intervals = type(observations)(lower, upper, domain=observations.domain)
            # Adding a zero of the namespace makes the endpoints symbolic where the tilt is.
            total += weights @ self.compute_pointwise_logp(
                distribution, intervals, lambda x, _: density.xp.zeros(1) + x
            )
        return total

    def compute_grid_statistics(
        self, data: AggregatedObservations, grid: Grid, atom_prior: float
    ) -> tuple[GridStatistics, float]:
        """Return the statistics with one set for each interval and window, and a 0/1 ``A``."""
        counts, constant = data.compute_exact_statistics(grid)
        is_narrow, midpoints, widths = _find_narrow_intervals(data, grid)
        if is_narrow.any():
            weights = data.intervals.weight[is_narrow]
            counts += grid.compute_knot_weights(midpoints, weights)
            constant += weights @ (grid.base.logpdf(midpoints) + np.log(widths))
        intervals, windows = data.intervals.select_rows(~is_narrow), data.windows
        observed_weight = np.r_[intervals.weight, np.zeros(len(windows.weight))]
        normalizer_weight = np.r_[np.zeros(len(intervals.weight)), windows.weight]
        set_index, *ends = split_at_seam(
            np.r_[intervals.lower, windows.lower],
            np.r_[intervals.upper, windows.upper],
            data.domain,
        )
        clipped_ends = np.clip(ends, *grid.support)
        edges = np.unique(np.r_[grid.knots, clipped_ends.ravel()])
        blocks = [[set_index, *edges.searchsorted(clipped_ends)]]
        if atom_count := len(data.atoms):
            subcell_count, set_count = len(edges) - 1, len(observed_weight)
            blocks.append([set_index, *(subcell_count + data.atoms.searchsorted(ends, "right"))])
            # The Dirichlet prior adds two sets: the continuous part, and the full support.
            stops = subcell_count + np.array([0, atom_count])
            blocks.append([set_count + np.arange(2), np.zeros(2, dtype=int), stops])
            observed_weight = np.r_[observed_weight, atom_prior, 0.0]
            normalizer_weight = np.r_[normalizer_weight, 0.0, atom_prior * (atom_count + 1)]
        set_index, starts, stops = np.concatenate(blocks, axis=1)
        spans = Spans(set_index, starts, stops, np.ones(len(starts)))
        counts = np.r_[counts, data.atom_counts + atom_prior]
        return (
            build_grid_statistics(grid, edges, counts, spans, observed_weight, normalizer_weight),
            float(constant),
        )

    def sample_true_values(
        self, distribution: MixedDistribution, observations: Observations, uniform: Array
    ) -> Array:
        """Return the quantiles at `uniform` of the distribution truncated to each row's window."""
        if observations.window is not None:
            start, stop = observations.open_window
            window_mass = np.exp(distribution.compute_interval_logp(start, stop))
            uniform = np.exp(distribution.logcdf(start)) + uniform * window_mass
        return distribution.quantile(uniform, 1 - uniform)

    def simulate(
        self, true_values: Array, observations: Observations, rng: np.random.Generator
    ) -> Array:
        """Return `true_values` rounded, heaped, binned and censored as the rows were."""
        return simulate_recording(true_values, observations, rng)
