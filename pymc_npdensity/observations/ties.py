"""Assign intervals to tied values that no lattice explains.

Ties of any cause displace rows by about the width that the largest nearby tie would fill at
the local density: the *resolution*. So the sample's quantile function is smoothed as far as that
resolution allows, and each group of values gets the interval that its ranks span. Features that
displace more rows than the ties do are preserved.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg, ndimage, special

from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.domain import Domain

GRID_SPACING = 1 / 64
"""The quantile function is tabulated at this spacing of normal scores."""
INITIAL_BANDWIDTH_RANGE = (0.25, 0.4)
"""The initial smoothing bandwidth in normal scores, for fine and for coarse ties."""
MIN_BANDWIDTH = 0.8
"""Real features are smoothed with a bandwidth of about this multiple of the resolution."""
RESIDUAL_BOUND = 0.8
"""The largest mean residual over m ties is this multiple of the resolution, over sqrt(m)."""
TIE_RADIUS = 8.0
"""A tie affects the resolution up to this multiple of its width and its count away."""
MIN_BIN_WIDTH = 0.4
"""Adjacent values are pooled until their interval is this multiple of the resolution."""
MAX_GAP = 5.0
"""A gap of more than this multiple of the resolution is real, and is not smoothed over."""
_THIRD_DIFFERENCE = np.array([-1.0, 3.0, -3.0, 1.0])


class Bins(NamedTuple):
    """Recorded values in [`starts`, `stops`] stand for true values in (`lowers`, `uppers`]."""

    starts: Array
    stops: Array
    lowers: Array
    uppers: Array


def find_decade_ends(values: Array, counts: Array) -> Array:
    """Return the indices of the sorted `values` at which the spacing grows about tenfold.

    That happens at each power of ten when values have a fixed number of significant figures.
    """
    gaps = np.diff(values)
    index = np.arange(2, len(values) - 1)
    ratios = gaps[index] / gaps[index - 1]
    is_even_below = np.abs(np.log(gaps[index - 1] / gaps[index - 2])) < 0.2
    has_wider_cell = counts[index] > 1.3 * counts[index - 1]
    return index[(ratios > 6) & (ratios < 10.5) & is_even_below & has_wider_cell]


def compute_voronoi_bins(values: Array, counts: Array) -> Bins:
    """Return a bin for each of the sorted `values` that extends halfway to its neighbors.

    A gap that is much larger than both adjacent gaps is not filled.
    """
    gaps = np.diff(values)
    padded = np.pad(gaps, 1, mode="reflect")
    limits = 2.5 * np.maximum(padded[:-2], padded[2:])
    is_filled = gaps <= limits
    is_filled[find_decade_ends(values, counts)] = True
    radii = np.where(is_filled, gaps, np.minimum(padded[:-2], padded[2:])) / 2
    uppers = values + np.r_[radii, radii[-1]]
    lowers = values - np.r_[radii[0], radii]
    lowers[1:][is_filled] = uppers[:-1][is_filled]
    return Bins(values, values, lowers, uppers)


def _compute_tie_widths(values: Array, counts: Array, ranks: Array) -> Array:
    """Return the width that each value's rows would fill at the density on its denser side."""
    # A window of more than a fifth of the rows would measure the density in the tails.
    widths, window = [], np.clip(counts.sum() / 5, 1.2 * counts, 2.5 * counts)
    for sign in (-1, 1):
        window_end = np.clip(ranks + sign * window, ranks[0], ranks[-1])
        span = np.abs(window_end - ranks) / counts
        distance = np.abs(np.interp(window_end, ranks, values) - values)
        widths.append(np.where(span > 0.5, distance / np.maximum(span, 0.5), np.inf))
    gaps = np.diff(values)
    nearest = np.minimum(np.r_[np.inf, gaps], np.r_[gaps, np.inf])
    # Between two neighbors, a tie spans at least the distance to the nearer one.
    nearest[[0, -1]] = 0.0
    return np.maximum(np.minimum(*widths), nearest * (counts > 1))


def _compute_resolution(values: Array, counts: Array, ranks: Array, starts: Array) -> Array:
    """Return the resolution of each group of values; groups begin at the indices `starts`."""
    group = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(values)))
    largest = np.lexsort((-counts, group))[starts]
    widths = _compute_tie_widths(values, counts, ranks)[largest]
    widths = np.where(np.isfinite(widths), widths, np.ptp(values))
    distance = np.maximum(
        np.abs(values[largest, None] - values[largest]) / widths,
        np.abs(ranks[largest, None] - ranks[largest]) / counts[largest],
    )
    return (widths * np.clip(2 - 2 * distance / TIE_RADIUS, 0, 1)).max(axis=1)


def _smooth_within_bounds(quantiles: Array, resolution: Array, tie_sizes: Array) -> Array:
    """Return a smooth curve whose residuals from `quantiles` rounding could have caused.

    This is a Whittaker smoother whose weights are raised wherever the mean residual over a window
    exceeds `RESIDUAL_BOUND`. `tie_sizes` is the `resolution` in grid points.
    """
    size = len(quantiles)
    if size < len(_THIRD_DIFFERENCE):
        return quantiles
    penalty = np.zeros((4, size))
    for row in range(4):
        for lag in range(4 - row):
            product = _THIRD_DIFFERENCE[row] * _THIRD_DIFFERENCE[row + lag]
            penalty[lag, row : size - 3 + row] += product
    initial_bandwidth = np.clip(2 * np.median(tie_sizes) * GRID_SPACING, *INITIAL_BANDWIDTH_RANGE)
    min_weight = (GRID_SPACING / initial_bandwidth) ** 6
    weights = np.full(size, min_weight)
    windows = 4 ** np.arange(5) + np.array([0, 1, 1, 1, 1])
    tie_counts = [
        window * ndimage.uniform_filter1d(1 / tie_sizes, window, mode="constant")
        for window in windows
    ]
    bounds = RESIDUAL_BOUND / np.sqrt(np.maximum(tie_counts, 0.5))
    centered = quantiles - quantiles[size // 2]

    def fit_curve(weights: Array) -> Array:
        matrix = np.vstack([penalty[0] + weights, penalty[1:]])
        return linalg.solveh_banded(matrix, weights * centered, lower=True)

    for _ in range(200):
        residuals = (centered - fit_curve(weights)) / resolution
        means = [ndimage.uniform_filter1d(residuals, window, mode="constant") for window in windows]
        violations = np.abs(means) / bounds
        if violations.max() <= 1:
            break
        # The largest violations come first, because their ringing causes smaller ones.
        is_violated = violations > max(1.0, violations.max() / 2)
        dilated = map(ndimage.maximum_filter1d, is_violated, windows + 4, strict=True)
        weights[np.any(list(dilated), axis=0)] *= 4
    # A feature that exceeded the bound is real, but is still flattened by the size of the bound.
    # A smaller bandwidth restores it.
    bandwidths = weights ** (-1 / 6)
    is_refined = ndimage.maximum_filter1d(weights > 4 * min_weight, 9)
    refined = np.clip(MIN_BANDWIDTH * tie_sizes, bandwidths / 3, bandwidths)
    return fit_curve(np.where(is_refined, refined**-6.0, weights)) + quantiles[size // 2]


def _smooth_segment(values: Array, edges: Array, limits: Array, resolution: Array) -> Array:
    """Return the smoothed quantiles at the inner `edges`, the scores between `values`.

    Only the scores within `limits` are used.
    """
    first, last = limits
    grid = np.linspace(first, last, max(int((last - first) / GRID_SPACING), 2) + 1)
    integral = np.r_[0, np.cumsum((values - values[0]) * np.diff(edges))]
    quantiles = values[0] + np.diff(np.interp(grid, edges, integral)) / np.diff(grid)
    centers = (grid[1:] + grid[:-1]) / 2
    local_resolution = resolution[edges.searchsorted(centers) - 1]
    ends = np.interp(quantiles + local_resolution * np.c_[[-1, 1]], values, edges[1:])
    tie_sizes = np.maximum((ends[1] - ends[0]) / 2 / GRID_SPACING, 1.0)
    curve = _smooth_within_bounds(quantiles, local_resolution, tie_sizes)
    return np.maximum.accumulate(np.interp(edges[1:-1], centers, curve))


def _pool_narrow_bins(bounds: Array, min_widths: Array) -> Array:
    """Return the indices of the `bounds` to keep so that each bin has its minimum width."""
    kept = [0]
    for index in range(1, len(bounds) - 1):
        width = min(bounds[index] - bounds[kept[-1]], bounds[-1] - bounds[index])
        if width >= min_widths[index - 1 : index + 1].min():
            kept.append(index)
    return np.array([*kept, len(bounds) - 1])


def _compute_linear_bins(
    values: Array, counts: Array, compute_scores: Callable[[Array], Array], scale_ratio: float
) -> Bins:
    """Return the bins of sorted distinct `values` on a line, from the first tie to the last.

    `compute_scores` maps ranks to the quantiles of a reference distribution of about unit scale.
    Values are compressed beyond `scale_ratio` times their interdecile range.
    """
    cumulative = np.r_[0, np.cumsum(counts)]
    ranks, total = cumulative[1:] - counts / 2, cumulative[-1]
    low, center, high = np.interp(total * np.array([0.1, 0.5, 0.9]), ranks, values)
    # This transformation is nearly linear over the bulk, and limits the leverage of heavy tails.
    scale = scale_ratio * (high - low)
    scaled, edges = np.arcsinh((values - center) / scale), compute_scores(cumulative)
    cell = np.floor(compute_scores(ranks) / GRID_SPACING)
    first, last = np.flatnonzero(counts > 1)[[0, -1]]
    starts = np.flatnonzero(np.diff(cell, prepend=-np.inf))
    stops = np.r_[starts[1:], len(values)]
    resolution = _compute_resolution(scaled, counts, ranks, starts)
    group_counts = np.add.reduceat(counts, starts)
    means = np.add.reduceat(scaled * counts, starts) / group_counts
    groups = np.flatnonzero((stops > first) & (starts <= last))
    # Exact values have a resolution far below the grid's, which need not be matched.
    resolution = np.maximum(resolution, (scaled[stops - 1] - scaled[starts]) / 2)
    gaps = scaled[starts[groups[1:]]] - scaled[stops[groups[:-1]] - 1]
    is_real_gap = gaps > MAX_GAP * np.maximum(resolution[groups[1:]], resolution[groups[:-1]])
    bins = []
    for segment in np.split(groups, np.flatnonzero(is_real_gap) + 1):
        indices, widths = np.r_[starts[segment], stops[segment[-1]]], resolution[segment]
        lower, upper = scaled[[indices[0], indices[-1] - 1]] + widths[[0, -1]] * [-0.5, 0.5]
        inner = np.empty(0)
        if len(segment) > 1:
            # The outer halves of the first and the last tie carry no information on the slope.
            limits = compute_scores(
                (cumulative[indices[[0, -2]]] + cumulative[indices[[1, -1]]]) / 2
            )
            inner = _smooth_segment(means[segment], edges[indices], limits, widths)
        bounds = np.r_[lower, inner, upper]
        kept = _pool_narrow_bins(bounds, MIN_BIN_WIDTH * widths)
        bounds, indices = center + scale * np.sinh(bounds[kept]), indices[kept]
        bins.append([values[indices[:-1]], values[indices[1:] - 1], bounds[:-1], bounds[1:]])
    return Bins(*np.concatenate(bins, axis=1))


def _build_circular_scores(angles: Array, counts: Array, total: float) -> Callable[[Array], Array]:
    """Return the map from ranks to the scaled quantiles of a von Mises fit, over several turns.

    `angles` are sorted radians that span more than one turn, which has `total` rows.
    """
    ranks = np.cumsum(counts) - counts / 2
    is_first_turn = ranks < total
    resultant = np.exp(1j * angles[is_first_turn]) @ counts[is_first_turn] / total
    length = min(abs(resultant), 0.9999)
    concentration = length * (2 - length**2) / (1 - length**2)
    grid = np.linspace(angles[0] - 2 * np.pi, angles[-1] + 2 * np.pi, 8001)
    density = np.exp(concentration * (np.cos(grid - np.angle(resultant)) - 1)) + 1 / total
    cumulative = np.cumsum(density)
    cumulative *= total / np.ptp(np.interp(grid[0] + np.array([0, 2 * np.pi]), grid, cumulative))
    cumulative -= np.average(np.interp(angles, grid, cumulative) - ranks, weights=counts)
    scores = grid * np.sqrt(max(concentration, 1.0))
    return lambda ranks: np.interp(ranks, cumulative, scores)


def _compute_circular_bins(values: Array, counts: Array, period: float) -> Bins:
    """Return bins that cover one turn, starting where the density is lowest."""
    tiled, tiled_counts = (values + period * np.c_[-1:3]).ravel(), np.tile(counts, 4)
    cumulative = np.r_[0, np.cumsum(tiled_counts)]
    gap_centers = (tiled[1:] + tiled[:-1])[len(values) - 1 : 2 * len(values) - 1] / 2
    nearby = np.diff(cumulative[tiled.searchsorted(gap_centers + period * np.c_[[-0.1, 0.1]])].T)
    seam = gap_centers[nearby.argmin()]
    # Both ends continue into the next turn, so that the smoother sees no boundary at the seam.
    is_used = np.abs(tiled - seam - period / 2) < 0.7 * period
    unrolled, unrolled_counts = tiled[is_used], tiled_counts[is_used]
    compute_scores = _build_circular_scores(
        2 * np.pi / period * unrolled, unrolled_counts, counts.sum()
    )
    bins = np.array(_compute_linear_bins(unrolled, unrolled_counts, compute_scores, 100.0))
    bins = bins[:, bins[1] > seam]
    bins = bins[:, bins[0] < bins[0, 0] + period * (1 - 1e-9)]
    if bins[1, -1] >= bins[0, 0] + period * (1 - 1e-9) or bins[3, -1] > bins[2, 0] + period:
        # The last bin overlaps the first, so they become one.
        bins[[0, 2], 0] = bins[[0, 2], -1] - period
        bins = bins[:, :-1]
    elif bins[2, 0] + period - bins[3, -1] < (bins[3, -1] - bins[2, -1]) / 2:
        bins[3, -1] = bins[2, 0] + period
    return Bins(*bins)


def compute_smoothed_bins(values: Array, counts: Array, domain: Domain) -> Bins:
    """Return bins on which the `counts` of the sorted distinct `values` show no recording artifact.

    On a circle the bins are in increasing order, and may extend beyond the ends of `domain`.
    """
    if domain.is_circular:
        return _compute_circular_bins(values, counts, domain.length)
    total = counts.sum()
    return _compute_linear_bins(
        values, counts, lambda ranks: special.ndtri((ranks + 0.5) / (total + 1)), 1.0
    )
