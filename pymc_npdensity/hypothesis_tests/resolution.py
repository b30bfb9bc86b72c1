"""The resolution of a rounded sample: its local step, and its cumulative count at any point."""

from bisect import bisect
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import interpolate, ndimage

from pymc_npdensity.hypothesis_tests.defaults import ROUNDING
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.observations import Observations, find_unique_columns


@dataclass(frozen=True, eq=False)
class SampleResolution:
    """The rounding intervals of `observations`, which are distinct and sorted."""

    observations: Observations

    @property
    def is_uneven(self) -> bool:
        """Whether the intervals were estimated, because no single lattice explains the values."""
        return bool(self.observations.rounding.heaps or self.observations.rounding.bin_starts)

    @cached_property
    def intervals(self) -> tuple[Array, Array, Array]:
        """The center, width and row count of each interval. An exact value or atom has width 0."""
        intervals = self.observations.compute_intervals()
        values = self.observations.values[intervals.row]
        widths = np.where(
            np.isin(values, self.observations.atoms), 0.0, intervals.upper - intervals.lower
        )
        centers = np.where(widths > 0, intervals.lower + widths / 2, values)
        (centers, widths), inverse = find_unique_columns(np.array([centers, widths]))
        return (
            centers,
            widths,
            np.bincount(inverse, self.observations.counts[intervals.row] * intervals.share),
        )

    @cached_property
    def _bin_steps(self) -> tuple[Array, Array]:
        """The center of each bin, and the largest step that could have left its values."""
        rounding, values = self.observations.rounding, self.observations.values
        lowers, uppers = np.array([rounding.bin_lowers, rounding.bin_uppers])
        gaps = np.diff(values)
        adjacent_gaps = np.maximum(np.r_[0, gaps], np.r_[gaps, 0])
        max_gaps = np.maximum.reduceat(
            adjacent_gaps, values.searchsorted(rounding.bin_starts).clip(max=len(gaps))
        )
        steps = np.minimum(max_gaps, ROUNDING.max_step_to_bin_ratio * (uppers - lowers))
        is_voronoi = np.abs(steps / (uppers - lowers) - 1).mean() < ROUNDING.max_voronoi_deviation
        steps = uppers - lowers if is_voronoi else ndimage.median_filter(steps, 5, mode="nearest")
        return lowers / 2 + uppers / 2, steps

    def get_steps(self, x: Array) -> Array:
        """Return the step of the finest rounding near each point."""
        if self.observations.rounding.bin_starts:
            return np.interp(x, *self._bin_steps)
        return np.full(x.shape, self.observations.rounding.step)

    def get_required_support(self, offset: float) -> tuple[float, float]:
        """Return the points that a support must reach, if intervals move by `offset` steps."""
        ends = self.observations.values[[0, -1]]
        widths = np.maximum(
            self.get_steps(ends), max(self.observations.rounding.heap_widths, default=0)
        )
        # An interval that only touches the support has probability 0.
        lower, upper = ends + offset * self.get_steps(ends) + np.array([0.499, -0.499]) * widths
        return lower, upper

    def is_resolved(self, x: Array) -> Array:
        """Return whether the number of rows below each point is known.

        A frequent value next to a gap may represent part of that gap: to one significant figure,
        100 is anything up to 150.
        """
        centers, widths, counts = (np.pad(column, 1) for column in self.intervals)
        centers[[0, -1]] = -np.inf, np.inf
        frequent_widths = np.where(counts >= ROUNDING.min_frequent_count, widths, 0.0)
        has_frequent_side = np.maximum(frequent_widths[1:], frequent_widths[:-1]) > 0
        is_gap = np.diff(centers) > ROUNDING.min_unresolved_spacing * np.maximum(
            widths[1:], widths[:-1]
        )
        return ~(is_gap & has_frequent_side)[centers.searchsorted(x) - 1]

    @cached_property
    def _smooth_cdf(self) -> interpolate.PchipInterpolator:
        """A monotone cubic through the cumulative counts at the sample's boundaries."""
        centers, widths, counts = self.intervals
        knots = find_boundaries([self])
        is_rounded = widths > 0
        starts, ends = centers - widths / 2, centers + widths / 2
        cumulative = _count_uniform_below(starts, ends, counts * is_rounded, knots)
        # The linear term keeps it strictly increasing.
        return interpolate.PchipInterpolator(knots, cumulative + 1e-3 * np.arange(len(knots)))

    def count_below(self, x: Array) -> Array:
        """Return the expected number of rows below each point.

        Rows are distributed within their interval as the neighboring counts suggest. A uniform
        distribution there would inflate the variance by a detectable amount.
        """
        centers, widths, counts = self.intervals
        is_rounded = widths > 0
        exact = centers[~is_rounded]
        cumulative = _count_uniform_below(exact, exact, counts[~is_rounded], x)
        if not is_rounded.any():
            return cumulative
        cdf, centers, widths = self._smooth_cdf, centers[is_rounded], widths[is_rounded]
        starts, ends, x = (
            cdf(np.clip(points, cdf.x[0], cdf.x[-1]))
            for points in (centers - widths / 2, centers + widths / 2, x)
        )
        return cumulative + _count_uniform_below(starts, ends, counts[is_rounded], x)


def _count_uniform_below(starts: Array, ends: Array, counts: Array, x: Array) -> Array:
    """Return the rows up to each point, with `counts` uniform between `starts` and `ends`."""
    order = np.argsort(ends, kind="stable")
    cumulative = np.r_[0, counts[order].cumsum()][ends[order].searchsorted(x, side="right")]
    order = np.argsort(x, kind="stable")
    first, stop = x[order].searchsorted(starts, side="right"), x[order].searchsorted(ends)
    lengths = np.maximum(stop - first, 0)
    interval = np.repeat(np.arange(len(starts)), lengths)
    point = order[np.arange(lengths.sum()) + (first + lengths - lengths.cumsum())[interval]]
    fractions = (x[point] - starts[interval]) / (ends - starts)[interval]
    return cumulative + np.bincount(point, counts[interval] * fractions, len(x))


def find_boundaries(samples: list[SampleResolution]) -> Array:
    """Return the sorted ends of the coarsest intervals in any of the `samples`.

    Outside those intervals there is a boundary between any two values. The first and the last
    boundary enclose all the intervals.
    """
    centers, widths, counts = map(
        np.concatenate, zip(*(sample.intervals for sample in samples), strict=True)
    )
    # Among intervals of nearly equal width, the more frequent one takes precedence.
    priority = widths * (1 + 1e-3 * counts / counts.max())
    starts: list[float] = []
    ends: list[float] = []
    interval_count = min(np.count_nonzero(widths), ROUNDING.max_interval_count)
    for index in np.argsort(-priority, kind="stable")[:interval_count]:
        center, width = centers[index], widths[index]
        position, core_radius = bisect(starts, center), (0.5 - ROUNDING.max_overlap) * width
        overlaps_previous = position > 0 and ends[position - 1] > center - core_radius
        overlaps_next = position < len(starts) and starts[position] < center + core_radius
        if not (overlaps_previous or overlaps_next):
            starts.insert(position, center - width / 2)
            ends.insert(position, center + width / 2)

    # The margin keeps floating-point error from deciding about a value on a boundary.
    margins = 1e-3 * np.subtract(ends, starts)
    preceding = (starts - margins).searchsorted(centers, side="right")
    is_covered = np.r_[-np.inf, ends + margins][preceding] >= centers
    remaining = np.unique(centers[~is_covered])
    lower, upper = np.r_[starts, remaining], np.r_[ends, remaining]
    lower, upper = np.sort(lower), np.sort(upper)
    gaps, sizes = lower[1:] - upper[:-1], upper - lower
    is_wide = gaps > ROUNDING.min_gap_cell_width * np.maximum(sizes[1:], sizes[:-1])
    has_gap_cell = is_wide & (np.minimum(sizes[1:], sizes[:-1]) > 0)
    # Next to an exact value, the end of the interval is the boundary.
    weights = np.where(sizes[1:] + sizes[:-1] > 0, 0.5 + np.diff(1.0 * (sizes > 0)) / 2, 0.5)
    interior = upper[:-1] + weights * gaps
    extremes = (centers - widths / 2).min(), (centers + widths / 2).max()
    return np.unique(
        np.r_[extremes, interior[~has_gap_cell], upper[:-1][has_gap_cell], lower[1:][has_gap_cell]]
    )
