"""Weighted points and intervals, and their compression to a bounded number."""

from typing import NamedTuple

import numpy as np

from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.domain import Domain


def find_unique_columns(keys: Array) -> tuple[Array, Array]:
    """Return ``np.unique(keys, axis=1, return_inverse=True)``, without its slow sort of bytes."""
    order = np.lexsort(keys[::-1])
    keys = keys[:, order]
    is_new = np.ones(len(order), dtype=bool)
    is_new[1:] = (keys[:, 1:] != keys[:, :-1]).any(axis=0)
    inverse = np.empty(len(order), dtype=int)
    inverse[order] = np.cumsum(is_new) - 1
    return keys[:, is_new], inverse


class WeightedIntervals(NamedTuple):
    """Weighted half-open intervals (lower, upper]."""

    lower: Array
    upper: Array
    weight: Array

    def select_rows(self, rows: Array) -> WeightedIntervals:
        """Return the intervals at the indices or the mask `rows`."""
        return WeightedIntervals(*(column[rows] for column in self))

    def merge_duplicates(self) -> WeightedIntervals:
        """Return the distinct intervals, with their total weights."""
        ends, inverse = find_unique_columns(np.array([self.lower, self.upper]))
        return WeightedIntervals(ends[0], ends[1], np.bincount(inverse, self.weight).astype(float))

    def pool_one_sided(self, max_count: int) -> WeightedIntervals:
        """Pool the half-lines of each direction into about `max_count`, at their mean endpoints."""
        is_right = np.isposinf(self.upper) & np.isfinite(self.lower)
        is_left = np.isneginf(self.lower) & np.isfinite(self.upper)
        if max(is_right.sum(), is_left.sum()) <= max_count:
            return self
        right, left = self.select_rows(is_right), self.select_rows(is_left)
        lower, right_weights = compute_centroids(right.lower, right.weight, max_count)
        upper, left_weights = compute_centroids(left.upper, left.weight, max_count)
        others = self.select_rows(~is_right & ~is_left)
        return WeightedIntervals(
            np.r_[others.lower, lower, np.full(len(upper), -np.inf)],
            np.r_[others.upper, np.full(len(lower), np.inf), upper],
            np.r_[others.weight, right_weights, left_weights],
        ).merge_duplicates()

    def pool_bounded(self, max_count: int, atoms: Array) -> WeightedIntervals:
        """Pool similar bounded intervals into their means, if there are more than `max_count`.

        In rank, pooled endpoints differ by under 1/8 of the width and 1/250 of all endpoints.
        """
        is_bounded = np.isfinite(self.upper - self.lower)
        if is_bounded.sum() <= max_count:
            return self
        ends, weight = np.array(self.select_rows(is_bounded)[:2]), self.weight[is_bounded]
        distinct_ends, ranks = np.unique(ends, return_inverse=True)
        tolerance = np.clip(np.diff(ranks, axis=0)[0] / 8, 1, max(len(distinct_ends) / 250, 1))
        level = np.log2(tolerance).astype(int)
        keys = np.vstack([level, ranks >> level, atoms.searchsorted(ends, "right")])
        keys, cluster = find_unique_columns(keys)
        origins, totals = np.empty((2, keys.shape[1])), np.bincount(cluster, weight)
        origins[:, cluster] = ends
        means = origins + [
            np.bincount(cluster, weight * offset) / totals for offset in ends - origins[:, cluster]
        ]
        columns = zip(self.select_rows(~is_bounded), (*means, totals), strict=True)
        return WeightedIntervals(*map(np.concatenate, columns)).merge_duplicates()

    def snap_endpoints(self, max_count: int) -> WeightedIntervals:
        """Widen the intervals so that they have at most `max_count` distinct endpoints."""
        ends = np.unique(np.r_[self.lower, self.upper])
        if len(ends) <= max_count:
            return self
        # Chebyshev spacing keeps the extremes exact.
        ranks = (len(ends) - 1) * np.sin(np.linspace(0, np.pi / 2, max_count)) ** 2
        ends = ends[np.unique(np.round(ranks).astype(int))]
        lower = ends[ends.searchsorted(self.lower, side="right") - 1]
        upper = ends[ends.searchsorted(self.upper)]
        return WeightedIntervals(lower, upper, self.weight).merge_duplicates()


def compute_bin_boundaries(points: Array, counts: Array, max_count: int) -> Array:
    """Return the start indices of about `max_count` runs of the sorted `points`.

    Extreme points, points beside the widest gaps and large ties each form a run of length 1.
    """
    if len(points) <= max_count:
        return np.arange(len(points))
    last, gap_count = len(points) - 1, max_count // 200
    extremes = np.r_[np.arange(max_count // 20), last - np.arange(max_count // 20)]
    ranks = (last * np.sin(np.linspace(0, np.pi / 2, max_count // 2)) ** 2).astype(int)
    gaps = np.argpartition(np.diff(points), -gap_count)[-gap_count:]
    ties = np.flatnonzero(counts > 20 * counts.sum() / max_count)
    starts = np.r_[extremes, ranks, (gaps[:, None] + np.arange(-12, 14)).ravel(), ties, ties + 1]
    return np.unique(np.clip(starts, 0, last))


def compute_centroids(points: Array, counts: Array, max_count: int) -> tuple[Array, Array]:
    """Return about `max_count` weighted points with nearly the likelihood of sorted `points`."""
    if len(points) <= max_count:
        return points, counts
    starts = compute_bin_boundaries(points, counts, max_count)
    weights = np.add.reduceat(counts, starts)
    # The operations are in place because there may be many millions of points.
    offsets = np.repeat(points[starts], np.diff(starts, append=len(points)))
    offsets -= points
    offsets *= counts
    return points[starts] - np.add.reduceat(offsets, starts) / weights, weights


def split_at_seam(lower: Array, upper: Array, domain: Domain) -> tuple[Array, Array, Array]:
    """Split the arcs that wrap around a circle; return each part's interval index and endpoints."""
    index = np.arange(len(lower))
    if not domain.is_circular:
        return index, lower, upper
    is_full_circle = upper - lower >= domain.length
    wraps_below = ~is_full_circle & (lower < domain.lower)
    wraps_above = ~is_full_circle & (upper >= domain.upper)
    return (
        np.r_[index, index[wraps_below], index[wraps_above]],
        np.r_[
            np.where(is_full_circle, -np.inf, lower),
            lower[wraps_below] + domain.length,
            np.full(wraps_above.sum(), -np.inf),
        ],
        np.r_[
            np.where(is_full_circle, np.inf, upper),
            np.full(wraps_below.sum(), np.inf),
            upper[wraps_above] - domain.length,
        ],
    )
