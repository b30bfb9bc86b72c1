"""Test whether the counts of distinct values could be those of a density on a set of cells.

Every recording step maps a value to one value, so its artifacts are confined to single values: a
heap, a doubled count, a hole. A real feature of the density spans several adjacent values.
"""

import numpy as np
from scipy import ndimage

from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.domain import Domain

LOG_TOLERANCE = 0.03
"""A count within this log ratio of its prediction is regular at any sample size."""
MAX_Z_SCORE = 3.3
"""One count that deviates by more than this many standard errors is an artifact."""
MIN_LOCAL_COUNT = 12
"""Five adjacent cells with fewer rows do not count towards the chi-square statistic."""
MAX_JUMP_CELL_COUNT = 8
"""This many cells may lie next to jumps or narrow peaks of the density."""
MAX_OSCILLATION_PERIOD = 6
"""An oscillation with a longer period, in cells, is regular or is a lattice of heaps."""
MAX_OSCILLATION_CELL_COUNT = 1000
"""On a finer lattice, smoothing over a few cells removes no feature that a fit could show."""
TAIL_FRACTIONS = (0.05, 0.15)
"""The fractions of the rows in each tail that are tested for the bulk's oscillation."""
MIN_TAIL_Z_SCORE = 3.3
"""The tails' amplitude must be this many standard errors below the bulk's."""
MIN_TROUGH_RATIO = 0.25
"""A cell of the bulk with less than this multiple of the smoothed count is a hole."""
NEIGHBOR_OFFSETS = (-2, -1, 1, 2)


def count_rows_near(
    values: Array, counts: Array, points: Array, step: float, domain: Domain
) -> Array:
    """Return the number of rows within half a `step` of each of the `points`."""
    points, cumulative = domain.wrap(points + step / 2) - step / 2, np.r_[0.0, np.cumsum(counts)]
    return (
        cumulative[values.searchsorted(points + step / 2)]
        - cumulative[values.searchsorted(points - step / 2)]
    )


def _compute_z_scores(counts: Array, log_predictions: list[Array]) -> Array:
    """Return how many standard errors `counts` lie outside the range of their predictions."""
    expected = np.clip(
        counts + 0.5,
        np.exp(np.min(log_predictions, axis=0) - LOG_TOLERANCE),
        np.exp(np.max(log_predictions, axis=0) + LOG_TOLERANCE),
    )
    return np.sqrt(2) * np.abs(np.sqrt(counts + 0.5) - np.sqrt(expected))


def _is_sampling_error(z_scores: Array, null_mean: float) -> bool:
    """Return whether the squared `z_scores` are consistent with a mean of `null_mean`."""
    size = len(z_scores)
    return bool(z_scores @ z_scores < 7 + null_mean * size + 4.5 * np.sqrt(null_mean * size))


def _are_counts_regular(counts: Array, neighbor_counts: Array, exposures: Array) -> bool:
    """Return whether `counts` are within sampling error of the range that their neighbors predict.

    `neighbor_counts` has a row for each of `NEIGHBOR_OFFSETS`. `exposures` are those
    cells' widths relative to the central one. Interpolation allows for a peak or a valley, and
    extrapolation from one side for a jump.
    """
    far_left, left, right, far_right = np.log((neighbor_counts + 0.5) / exposures)
    linear = (left + right) / 2
    interpolated = [linear, linear + 0.7 * (linear - (far_left + far_right) / 2)]
    # Extrapolation is noisy, and is needed only to the extent that the two sides differ.
    jump = np.abs(left - right)
    extrapolated = [
        np.clip(2 * near - far, linear - jump, linear + jump)
        for near, far in ((left, far_left), (right, far_right))
    ]
    z_scores = _compute_z_scores(counts, interpolated + extrapolated)
    is_informative = counts + neighbor_counts.sum(axis=0) >= MIN_LOCAL_COUNT
    # A density may have a few jumps. Many are an artifact that spans two cells at a time.
    smooth_z_scores = np.sort(_compute_z_scores(counts, interpolated)[is_informative])
    return (
        bool(z_scores.max(initial=0) < MAX_Z_SCORE + 0.17 * np.log1p(len(counts)))
        and _is_sampling_error(z_scores[is_informative], 0.45)
        and _is_sampling_error(smooth_z_scores[:-MAX_JUMP_CELL_COUNT], 0.62)
    )


def is_regular_on_lattice(values: Array, counts: Array, step: float, domain: Domain) -> bool:
    """Return whether rounding to `step` explains the `counts` of the sorted distinct `values`."""
    empty_sites = values[:-1][np.diff(values) > 1.5 * step] + step
    sites = np.r_[values, empty_sites]
    if not domain.is_circular:
        # An outermost cell may be cut short by the end of the support.
        sites = sites[(sites > values[0]) & (sites < values[-1])]
    site_counts, *neighbor_counts = (
        count_rows_near(values, counts, sites + offset * step, step, domain)
        for offset in (0, *NEIGHBOR_OFFSETS)
    )
    return _are_counts_regular(site_counts, np.array(neighbor_counts), np.ones(1))


def is_regular_on_cells(counts: Array, widths: Array) -> bool:
    """Return whether `counts` vary smoothly per unit of the `widths` of their adjacent cells."""
    index = np.arange(1, len(counts) - 1)
    neighbors = np.clip(index + np.c_[list(NEIGHBOR_OFFSETS)], 0, len(counts) - 1)
    return _are_counts_regular(counts[index], counts[neighbors], widths[neighbors] / widths[index])


def _fit_oscillation(residuals: Array) -> Array:
    """Return the unit sinusoid at the peak of the periodogram, among the short periods."""
    index = np.arange(len(residuals))
    spectrum = np.fft.rfft(residuals, 16 * len(residuals))
    frequencies = np.fft.rfftfreq(16 * len(residuals))
    peak = np.argmax(np.abs(spectrum) * (frequencies >= 1 / MAX_OSCILLATION_PERIOD))
    return np.cos(2 * np.pi * frequencies[peak] * index + np.angle(spectrum[peak]))


def _score_tail(counts: Array) -> Array:
    """Return the z-scores of a tail's `counts`, from the inside outward, about a log-quadratic."""
    # Isolated outliers say nothing about the shape.
    counts = counts[: np.count_nonzero(np.cumsum(counts[::-1]) >= MIN_LOCAL_COUNT / 2)]
    if len(counts) < 4:
        return np.full(1, np.inf)
    index, log_counts = np.arange(len(counts)), np.log(counts + 0.5)
    curve = np.polyval(np.polyfit(index, log_counts, 2, w=np.sqrt(counts + 0.5)), index)
    return _compute_z_scores(counts, [curve])


def has_localized_oscillation(values: Array, counts: Array, step: float, domain: Domain) -> bool:
    """Return whether the counts on a lattice oscillate in the bulk, but in neither tail.

    Double rounding and heaping are periodic in the value, so they modulate the tails as much as the
    bulk. An oscillation that ends on both sides is a row of narrow peaks of the density.
    """
    positions = (values - values[counts.argmax()]) / step
    cell = np.round(positions - positions[0]).astype(int)
    is_lattice = np.abs(positions - np.round(positions)).max() < 0.01
    if domain.is_circular or not is_lattice or cell[-1] > MAX_OSCILLATION_CELL_COUNT:
        return False
    cell_counts = np.bincount(cell, counts)
    trend = ndimage.gaussian_filter1d(cell_counts, MAX_OSCILLATION_PERIOD / 3, mode="constant")
    residuals = cell_counts - trend
    sinusoid = _fit_oscillation(residuals)
    cdf = np.cumsum(cell_counts) / counts.sum()
    for fraction in TAIL_FRACTIONS:
        is_lower, is_upper = cdf <= fraction, cdf - cell_counts / counts.sum() >= 1 - fraction
        regions = np.array([is_lower, is_upper, is_lower | is_upper, ~is_lower & ~is_upper])
        # Poisson regression of each region's counts on the sinusoid, by one scoring step from 0.
        information = regions @ (trend * sinusoid**2)
        if information.min() < 1:
            continue
        lower, upper, pooled, bulk = regions @ (residuals * sinusoid) / information
        z_score = (bulk - pooled) / np.sqrt(1 / information[2] + 1 / information[3])
        is_damped = max(lower, upper) < 0.6 * bulk and pooled < 0.4 * bulk
        # An artifact with a varying period, as after a logarithm, leaves holes or irregular tails.
        has_holes = (cell_counts < MIN_TROUGH_RATIO * trend)[regions[3]].any()
        if z_score > MIN_TAIL_Z_SCORE and is_damped and not has_holes:
            z_scores = np.r_[
                _score_tail(cell_counts[is_lower][::-1]), _score_tail(cell_counts[is_upper])
            ]
            if _is_sampling_error(z_scores, 0.3):
                return True
    return False
