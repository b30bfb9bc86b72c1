"""An approximate quantile function of the continuous part of the data, for knots and tails."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from pymc_npdensity.defaults import Defaults, SketchDefaults, get_defaults
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.aggregation import AggregatedObservations
from pymc_npdensity.observations.domain import Domain
from pymc_npdensity.observations.intervals import (
    WeightedIntervals,
    compute_bin_boundaries,
    split_at_seam,
)

NORMAL_INTERDECILE_RANGE = 2.56
"""The distance between the 0.1 and 0.9 quantiles of a standard normal distribution."""


@dataclass(frozen=True, eq=False)
class QuantileSketch:
    """A polyline through values ``x`` and their ``rank``, the number of observations below them."""

    x: Array
    rank: Array
    extrapolation_scales: tuple[float, float] = (0.0, 0.0)
    """For each side, the tail scale that censoring or truncation implies; 0 if there is none."""
    is_unbounded: tuple[bool, bool] = (False, False)
    """For each side, whether censored rows lie beyond all the observed values."""
    total_count: float = 0.0
    """The number of rows, including censored ones."""
    min_tail_scale: float = 0.0
    """A lower bound on the scale of a tail."""

    @property
    def n(self) -> float:
        """The number of observations."""
        return float(self.rank[-1])

    @property
    def gap_widths(self) -> Array:
        """The width of each edge of the polyline that has no observations; 0 for the others."""
        return np.where(np.diff(self.rank) > 0, 0.0, np.diff(self.x))

    def interpolate_rank(self, rank: Array | float) -> Array:
        """Return the value that has ``rank`` observations below it."""
        return np.asarray(np.interp(rank, self.rank, self.x))

    def quantile(self, level: ArrayLike) -> Array:
        """Return the quantiles at ``level``."""
        return self.interpolate_rank(np.multiply(level, self.n))

    def slice_vertices(self, start: int, stop: int) -> QuantileSketch:
        """Return the sketch of the vertices ``start:stop``."""
        return QuantileSketch(
            self.x[start:stop],
            self.rank[start:stop] - self.rank[start],
            min_tail_scale=self.min_tail_scale,
        )

    def reflect(self) -> QuantileSketch:
        """Return the sketch of the negated data."""
        return QuantileSketch(
            -self.x[::-1],
            self.n - self.rank[::-1],
            self.extrapolation_scales[::-1],
            self.is_unbounded[::-1],
            min_tail_scale=self.min_tail_scale,
        )

    def rotate(self, start: int, period: float) -> QuantileSketch:
        """Return the sketch of angles, unwrapped to begin at the vertex ``start``."""
        rank = np.r_[self.rank[start:], self.rank[:start] + self.n] - self.rank[start]
        return QuantileSketch(np.r_[self.x[start:], self.x[:start] + period], rank)


def _build_polyline(intervals: WeightedIntervals) -> QuantileSketch:
    """Return the sketch in which each interval's weight is uniform over it."""
    x = np.unique(np.r_[intervals.lower, intervals.upper])
    start, stop = x.searchsorted(intervals.lower), x.searchsorted(intervals.upper)
    is_point = start == stop
    jumps = np.bincount(start[is_point], intervals.weight[is_point], len(x))
    start, stop = start[~is_point], stop[~is_point]
    height = intervals.weight[~is_point] / (x[stop] - x[start])
    overlap_counts = np.cumsum(
        np.bincount(start, minlength=len(x)) - np.bincount(stop, minlength=len(x))
    )
    density = np.cumsum(np.bincount(start, height, len(x)) - np.bincount(stop, height, len(x)))
    masses = np.where(overlap_counts > 0, np.maximum(density, 0), 0.0)[:-1] * np.diff(x)
    return QuantileSketch(np.repeat(x, 2), np.cumsum(np.c_[np.r_[0.0, masses], jumps].ravel()))


def _bin_exact_values(data: AggregatedObservations, max_bin_count: int) -> WeightedIntervals:
    """Return the exact values as intervals, binned if numerous, with ties widened as if rounded."""
    starts = compute_bin_boundaries(data.points, data.counts, max_bin_count)
    if not len(starts):
        return WeightedIntervals(*np.empty((3, 0)))
    lower, upper = data.points[starts], data.points[np.r_[starts[1:], len(data.points)] - 1]
    weight = np.add.reduceat(data.counts, starts)
    gaps = lower[1:] - upper[:-1]
    nearest_gap = np.minimum(np.r_[np.inf, gaps], np.r_[gaps, np.inf])
    is_tie = (lower == upper) & (weight > 1) & np.isfinite(nearest_gap)
    half_width = np.where(is_tie, nearest_gap / 2, 0.0)
    return WeightedIntervals(lower - half_width, upper + half_width, weight)


def _remove_atom_mass(intervals: WeightedIntervals, atoms: Array) -> WeightedIntervals:
    """Reduce the weight of each interval that contains an atom to its neighbors' density."""
    has_atom = atoms.searchsorted(intervals.lower, "right") < atoms.searchsorted(
        intervals.upper, "right"
    )
    if not has_atom.any():
        return intervals
    if has_atom.all():
        return intervals.select_rows(~has_atom)
    neighbors = _build_polyline(intervals.select_rows(~has_atom))
    lower, upper, weight = intervals.select_rows(has_atom)
    rank_below, rank_above = (
        np.interp(x, neighbors.x, neighbors.rank) for x in (2 * lower - upper, 2 * upper - lower)
    )
    weights = intervals.weight.copy()
    weights[has_atom] = np.minimum(weight, (rank_above - rank_below) / 2)
    return WeightedIntervals(intervals.lower, intervals.upper, weights).select_rows(weights > 0)


def _append_unit_points(intervals: WeightedIntervals, points: Array) -> WeightedIntervals:
    lower, upper, weight = intervals
    return WeightedIntervals(
        np.r_[lower, points], np.r_[upper, points], np.r_[weight, np.ones(len(points))]
    )


def _restrict_to_domain(intervals: WeightedIntervals, domain: Domain) -> WeightedIntervals:
    """Clip intervals to the support. On a circle, split those that cross the seam."""
    source_indices, lower, upper = split_at_seam(intervals.lower, intervals.upper, domain)
    lower, upper = np.clip(lower, *domain.support), np.clip(upper, *domain.support)
    weight = intervals.weight[source_indices]
    if domain.is_circular:
        width = (intervals.upper - intervals.lower)[source_indices]
        weight = weight * np.divide(upper - lower, width, out=np.ones(len(width)), where=width > 0)
    return WeightedIntervals(lower, upper, weight)


def _estimate_censored_scale(
    events: QuantileSketch, limits: Array, weight: Array, defaults: SketchDefaults
) -> float:
    """Return the mean time to an event late in follow-up, or 0 if no row is censored that late.

    It is the exponential maximum likelihood estimate, exposure over events, given rows that are
    right-censored at ``limits`` with this ``weight``.
    """
    late_count = max(defaults.min_late_event_count, events.n / defaults.late_event_divisor)
    late_count = min(late_count, events.n)
    late_values = events.interpolate_rank(events.n - late_count * np.linspace(0, 1, 33))
    if not (limits > late_values[3]).any():
        return 0.0
    exposure = weight @ np.maximum(limits - late_values[-1], 0)
    return float(exposure / late_count + np.mean(late_values - late_values[-1]))


def build_sketch(data: AggregatedObservations, defaults: Defaults | None = None) -> QuantileSketch:
    """Return the sketch of ``data``; raise ValueError if they have under two distinct values."""
    constants = (defaults or get_defaults()).sketch
    is_finite = np.isfinite(data.intervals.upper - data.intervals.lower)
    bounded = _remove_atom_mass(data.intervals.select_rows(is_finite), data.atoms)
    left_censored = data.intervals.select_rows(np.isneginf(data.intervals.lower))
    right_censored = data.intervals.select_rows(np.isposinf(data.intervals.upper))
    limits = np.unique(np.r_[left_censored.upper, right_censored.lower])
    limits = limits[np.isfinite(limits)]
    exact = _bin_exact_values(data, constants.max_bin_count)
    events = WeightedIntervals(*map(np.concatenate, zip(exact, bounded, strict=True)))
    if len(np.unique(np.r_[events.lower / 2 + events.upper / 2, limits])) < 2:
        qualifier = " beside the atoms" if len(data.atoms) else ""
        raise ValueError(f"A density needs at least two different values{qualifier}.")
    if events.weight.sum() < constants.min_event_count:
        events = _append_unit_points(events, limits)
    events = _restrict_to_domain(events, data.domain)

    sketch = _build_polyline(events)
    scales = [
        _estimate_censored_scale(
            sketch.reflect(), -left_censored.upper, left_censored.weight, constants
        ),
        _estimate_censored_scale(sketch, right_censored.lower, right_censored.weight, constants),
    ]
    is_unbounded = (
        bool(left_censored.upper.min(initial=np.inf) <= sketch.interpolate_rank(0.5)),
        bool(right_censored.lower.max(initial=-np.inf) >= sketch.interpolate_rank(sketch.n - 0.5)),
    )
    # Follow-up beyond the last event shows that the density is low there, so the grid covers it.
    outer_limits = limits[[0, -1]] if len(limits) else limits
    is_beyond_events = (outer_limits < sketch.x[0]) | (outer_limits > sketch.x[-1])
    if is_beyond_events.any():
        outer_limits = np.unique(outer_limits[is_beyond_events])
        sketch = _build_polyline(_append_unit_points(events, outer_limits))

    spread = float(np.ptp(sketch.quantile([0.1, 0.9]))) / constants.truncation_scale_divisor
    window_margins = sketch.x[0] - data.windows.lower.min(), data.windows.upper.max() - sketch.x[-1]
    lower_scale, upper_scale = (
        max(scale, spread) if margin < spread / 2 else scale
        for scale, margin in zip(scales, window_margins, strict=True)
    )
    return replace(
        sketch,
        extrapolation_scales=(lower_scale, upper_scale),
        is_unbounded=is_unbounded,
        total_count=data.n,
    )
