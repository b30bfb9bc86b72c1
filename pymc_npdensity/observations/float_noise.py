"""Merge values that differ only by floating-point error.

Differences of rounded values, and float32 columns joined with float64, split each recorded value
into several. The gaps between those are orders of magnitude smaller than all other gaps.
"""

import numpy as np

from pymc_npdensity.numerics.special import Array

MIN_GAP_RATIO = 30.0
"""The smallest real gap is at least this multiple of the largest gap due to noise."""
MAX_CLUSTER_WIDTH = 5e-3
"""The largest width of a merged cluster, relative to the median gap between clusters."""
MIN_SPLIT_COUNT = 3
"""This many narrow clusters at one scale are no coincidence."""
MIN_CLUSTER_COUNT = 5
"""Fewer narrow clusters may be real modes, unless their width is near machine precision."""


def _find_tolerance(values: Array, counts: Array) -> float:
    """Return the largest gap between sorted distinct `values` that is due to noise, or 0."""
    gaps = np.diff(values)
    sorted_gaps = np.sort(gaps)
    for index in np.flatnonzero(sorted_gaps[1:] > MIN_GAP_RATIO * sorted_gaps[:-1])[::-1]:
        tolerance = sorted_gaps[index]
        starts = np.flatnonzero(np.r_[True, gaps > tolerance])
        widths = values[np.r_[starts[1:], len(values)] - 1] - values[starts]
        if widths.max() > MAX_CLUSTER_WIDTH * np.median(sorted_gaps[index + 1 :]):
            continue
        # A few outliers must not make the bulk of the sample look like one cluster.
        cluster_counts = np.add.reduceat(counts, starts)
        has_many_clusters = (
            len(starts) >= MIN_CLUSTER_COUNT and cluster_counts.max() < 0.8 * counts.sum()
        )
        # Noise splits many values. One cluster may be a real narrow peak, or the lowest decades
        # of a skewed sample, unless it is tiny and tied.
        is_merged = np.repeat(widths > 0, np.diff(starts, append=len(values)))
        is_noise = np.count_nonzero(widths) >= MIN_SPLIT_COUNT or (
            counts[is_merged].max() > 1 and widths.max() < 1e-5 * sorted_gaps[index + 1]
        )
        is_at_precision = widths.max() < 1e-12 * min(sorted_gaps[index + 1], np.abs(values).max())
        if is_at_precision or (has_many_clusters and is_noise):
            return float(tolerance)
    return 0.0


def find_canonical_values(values: Array, counts: Array, atoms: Array) -> Array:
    """Return, for each of the sorted distinct `values`, the value that represents its cluster.

    That is the member that is listed in `atoms`, or else the most frequent one.
    """
    is_tied = counts > 1
    if not is_tied.any():
        return values
    # Exact values from a second source fill in the range of gaps, so ties are also tested alone.
    tolerance = max(
        _find_tolerance(values, counts), _find_tolerance(values[is_tied], counts[is_tied])
    )
    if not tolerance:
        return values
    is_start = np.r_[True, np.diff(values) > tolerance]
    cluster = np.cumsum(is_start)
    order = np.lexsort((-counts, ~np.isin(values, atoms), cluster))
    return values[order[is_start]][cluster - 1]
