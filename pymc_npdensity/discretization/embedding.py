"""The grid of a prior, and the linear map from a curve on the data segments to a tilt on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_npdensity.defaults import Defaults
from pymc_npdensity.discretization.tail_extension import TailExtension
from pymc_npdensity.distributions.bases import BaseDistribution, build_default_base
from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.domain import Domain


@dataclass(frozen=True, eq=False)
class SegmentKnots:
    """The knots ``x`` of one segment, at which a prior evaluates its curve.

    ``s`` is their smooth coordinate, from 0 to 1. ``mass`` is the approximate number of rows at
    each knot, and ``prior_mean`` the curve's prior mean. A spline has a breakpoint at every
    ``cells_per_piece``-th knot.
    """

    x: Array
    s: Array
    mass: Array
    prior_mean: Array
    cells_per_piece: int


@dataclass(frozen=True, eq=False)
class GridEmbedding:
    """``tilt = offset + embed_curve(curve) + tail_basis @ z``, for standard normal z.

    The curve's first axis runs over the knots of all ``segments``. ``defaults`` are those of the
    prior that is built on the embedding.
    """

    grid: Grid
    segments: Sequence[SegmentKnots]
    embed_curve: Callable[[Array], Array]
    offset: Array
    tail_basis: Array
    defaults: Defaults
    is_on_quantiles: bool = False

    def compute_mean_tilt(self) -> Array:
        """Return the prior mean of the tilt."""
        return self.offset + self.embed_curve(
            np.concatenate([segment.prior_mean for segment in self.segments])
        )


def compute_mean_and_sd(values: Array, weights: Array) -> tuple[float, float]:
    """Return the weighted mean and standard deviation."""
    probabilities = weights / weights.sum()
    mean = probabilities @ values
    return mean, np.sqrt(probabilities @ (values - mean) ** 2)


def find_largest_segment(segments: Sequence[SegmentKnots]) -> int:
    """Return the index of the segment with the most rows."""
    return int(np.argmax([segment.mass.sum() for segment in segments]))


def build_identity_embedding(
    grid: Grid, segment: SegmentKnots, defaults: Defaults
) -> GridEmbedding:
    """Return the embedding whose curve is the tilt itself, constant beyond ``segment``."""
    knot_indices = np.minimum(segment.x.searchsorted(grid.knots), len(segment.x) - 1)
    embed_curve = partial(np.take, indices=knot_indices, axis=0)
    return GridEmbedding(
        grid, [segment], embed_curve, np.zeros(grid.size), np.empty((grid.size, 0)), defaults
    )


def build_data_embedding(
    extension: TailExtension, segments: Sequence[SegmentKnots], defaults: Defaults
) -> GridEmbedding:
    """Return the embedding whose curve is the log density on ``segments``, with tails between."""
    starts, domain = np.cumsum([0, *(len(segment.x) for segment in segments)]), extension.domain
    edge_indices = np.stack([starts[:-1], starts[1:] - 1], axis=1).ravel()
    points = np.concatenate([*(segment.x for segment in segments), extension.x])
    # The base's cdf is most precise at its center, which therefore goes where knots are closest.
    largest = segments[find_largest_segment(segments)]
    center = float(largest.x[np.diff(largest.x).argmin()])
    base = build_default_base(
        domain.support, center, extension.base_scale, extension.base_tail_indices
    )
    grid, point_indices, seam_weights = _build_grid(points, base, domain)

    def map_to_knots(values: Array) -> Array:
        knot_values = values[point_indices]
        if domain.is_circular:
            knot_values[[0, -1]] = seam_weights @ knot_values[[0, -1]]
        return knot_values

    def embed_curve(curve: Array) -> Array:
        return map_to_knots(np.concatenate([curve, extension.edge_weights @ curve[edge_indices]]))

    offset = np.r_[np.zeros(starts[-1]), extension.offset] - base.logpdf(domain.wrap(points))
    tail_basis = np.vstack(
        [np.zeros((starts[-1], extension.tail_basis.shape[1])), extension.tail_basis]
    )
    return GridEmbedding(
        grid, segments, embed_curve, map_to_knots(offset), map_to_knots(tail_basis), defaults
    )


def _build_grid(points: Array, base: BaseDistribution, domain: Domain) -> tuple[Grid, Array, Array]:
    """Return the grid through ``points``, each knot's index in them, and the seam weights.

    On a circle, the seam weights interpolate between the first and the last point.
    """
    sorted_points, order = np.unique(domain.wrap(points), return_index=True)
    is_knot = (sorted_points > domain.lower) & (sorted_points < domain.upper)
    # Points with the same base cdf in floating point would make cells of zero mass.
    logits = base.logit(sorted_points[is_knot])
    is_knot[is_knot] = np.diff(logits, prepend=-np.inf) > 1e-11 * np.abs(logits)
    knots = np.concatenate([[domain.lower], sorted_points[is_knot], [domain.upper]])
    margins = np.array([domain.upper - sorted_points[-1], sorted_points[0] - domain.lower])
    return (
        Grid(base, knots, is_circular=domain.is_circular),
        np.concatenate([order[:1], order[is_knot], order[-1:]]),
        margins / margins.sum() if domain.is_circular else margins,
    )
