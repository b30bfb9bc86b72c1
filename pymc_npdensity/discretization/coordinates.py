"""Coordinates in which a log density may be smooth, and the spacing of knots along them."""

from dataclasses import dataclass

import numpy as np

from pymc_npdensity.defaults import CoordinateDefaults
from pymc_npdensity.discretization.segments import DataSegment
from pymc_npdensity.discretization.sketch import NORMAL_INTERDECILE_RANGE, QuantileSketch
from pymc_npdensity.numerics.special import Array

COORDINATE_KINDS = (
    "broad",
    "peaked",
    "linear",
    "log_lower",
    "skewed_up",
    "log_upper",
    "skewed_down",
    "log_both",
)
"""Three symmetric kinds, a strong and a mild skew to either side, and two logarithmic edges."""


@dataclass(frozen=True)
class Coordinate:
    """s(x), a sum of asinh((x - center) / width): linear near a center, logarithmic far from it."""

    centers: tuple[float, ...]
    widths: tuple[float, ...]

    def __call__(self, x: Array) -> Array:
        return np.arcsinh((x[:, None] - self.centers) / self.widths).sum(axis=1)

    def compute_log_jacobian(self, x: Array) -> Array:
        """Return log s'(x)."""
        return np.log((1 / np.hypot(x[:, None] - self.centers, self.widths)).sum(axis=1))

    def compute_support_points(self, lower: float, upper: float) -> Array:
        """Return unsorted points of [lower, upper] between which s is nearly linear."""
        ends = np.arcsinh((np.array([[lower], [upper]]) - self.centers) / self.widths)
        x = self.centers + np.sinh(np.linspace(ends[0], ends[1], 400)[1:-1]) * self.widths
        return np.r_[lower, np.clip(x.ravel(), lower, upper), upper]


def _get_outer_interval_width(sketch: QuantileSketch, side: int) -> float:
    """Return the width of the lowest (``side`` 0) or highest (1) interval; 0 if it is exact."""
    return float(np.diff(sketch.x)[np.diff(sketch.rank) > 0][-side])


def _compute_edge_term(
    segment: DataSegment, side: int, spread: float, defaults: CoordinateDefaults
) -> tuple[float, float]:
    """Return the center and width of a term that is logarithmic from just beyond an edge."""
    sketch, edge = segment.sketch, (segment.lower, segment.upper)[side]
    scale = min(segment.tails[side].scale, spread)
    extreme_value = sketch.interpolate_rank((0.5, sketch.n - 0.5)[side])
    outer_width = defaults.outer_interval_ratio * _get_outer_interval_width(sketch, side)
    width = max(
        float(np.clip(abs(extreme_value - edge), *np.divide(scale, defaults.edge_width_divisors))),
        defaults.estimation_error_ratio * sketch.min_tail_scale,
        min(outer_width, spread * defaults.max_outer_width_fraction),
    )
    return edge + (2 * side - 1) * width, width


def build_coordinate(segment: DataSegment, kind: str, defaults: CoordinateDefaults) -> Coordinate:
    """Fit a coordinate of one of the :data:`COORDINATE_KINDS` to ``segment``."""
    lower_decile, median, upper_decile = map(float, segment.sketch.quantile([0.1, 0.5, 0.9]))
    spread = (upper_decile - lower_decile) / NORMAL_INTERDECILE_RANGE
    if segment.sketch.n < defaults.min_sample_size or not spread > 0:
        return Coordinate((median,), (segment.upper - segment.lower,))
    if kind in (central_widths := dict(defaults.central_widths)):
        return Coordinate((median,), (central_widths[kind] * spread,))
    if kind in ("skewed_up", "skewed_down"):
        edge = segment.lower if kind == "skewed_up" else segment.upper
        center = edge + defaults.skewed_offset * (edge - median)
        return Coordinate((center,), (defaults.skewed_width * abs(edge - median),))
    sides = {"log_lower": [0], "log_upper": [1], "log_both": [0, 1]}[kind]
    terms = [_compute_edge_term(segment, side, spread, defaults) for side in sides]
    centers, widths = zip(*terms, strict=True)
    return Coordinate(centers, widths)


def compute_knot_measure(
    segment: DataSegment, coordinate: Coordinate, defaults: CoordinateDefaults
) -> tuple[Array, Array]:
    """Return points x, and at each a cumulative measure on [0, 1] in which knots are equidistant.

    The measure is a mixture of length in the coordinate and the integral of the root density.
    """
    bin_count = int(defaults.density_bin_count.evaluate(segment.sketch.n))
    levels = np.sin(np.linspace(0, np.pi / 2, bin_count)) ** 2
    edges = np.r_[segment.lower, segment.sketch.quantile(levels[1:-1]), segment.upper]
    x = np.unique(np.r_[coordinate.compute_support_points(segment.lower, segment.upper), edges])
    s, s_edges = coordinate(x), coordinate(edges)
    root_integral = np.r_[0, np.cumsum(np.sqrt(np.diff(levels) * np.maximum(np.diff(s_edges), 0)))]
    density_measure = np.interp(s, s_edges, root_integral / root_integral[-1])
    fraction = defaults.density_knot_fraction
    return x, (1 - fraction) * (s - s[0]) / np.ptp(s) + fraction * density_measure
