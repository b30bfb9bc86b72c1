"""Build a prior's grid embedding from the data, or from the base if one is given."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from pymc_npdensity.defaults import CoordinateDefaults, Defaults
from pymc_npdensity.discretization.context import PriorContext
from pymc_npdensity.discretization.coordinates import (
    COORDINATE_KINDS,
    Coordinate,
    build_coordinate,
    compute_knot_measure,
)
from pymc_npdensity.discretization.embedding import (
    GridEmbedding,
    SegmentKnots,
    build_data_embedding,
    build_identity_embedding,
    compute_mean_and_sd,
)
from pymc_npdensity.discretization.segments import (
    DataSegment,
    build_segment,
    find_segments,
    unwrap_angles,
)
from pymc_npdensity.discretization.sketch import QuantileSketch
from pymc_npdensity.discretization.tail_extension import TailExtension, build_tail_extension
from pymc_npdensity.discretization.tails import ParetoTail
from pymc_npdensity.distributions.bases import BaseDistribution, UniformBase
from pymc_npdensity.distributions.grid import Grid, compute_quantile_knots
from pymc_npdensity.numerics.special import Array

_FLAT_TAILS = (ParetoTail(np.inf, 1.0), ParetoTail(np.inf, 1.0))


def _build_segment_knots(
    segment: DataSegment,
    coordinate: Coordinate,
    piece_count: int,
    cells_per_piece: int,
    resolution: float,
    defaults: CoordinateDefaults,
) -> SegmentKnots:
    """Return knots for up to ``piece_count`` pieces, none much shorter than ``resolution``.

    The prior mean is the log density of a distribution that is normal in the coordinate.
    """
    x, measure = compute_knot_measure(segment, coordinate, defaults)
    if resolution:
        increments = np.minimum(np.diff(measure) * piece_count, np.diff(x) / resolution)
        measure = np.r_[0, np.cumsum(increments)]
        reduced_count = max(int(measure[-1] + 1e-6), min(piece_count, defaults.min_piece_count))
        max_subdivision = max(defaults.max_subdivided_cell_factor // reduced_count, 1)
        cells_per_piece *= min(piece_count // reduced_count, max_subdivision)
        piece_count = reduced_count
    x = np.interp(np.linspace(0, measure[-1], piece_count * cells_per_piece + 1), measure, x)
    s, sketch = coordinate(x), segment.sketch
    bin_edges = np.r_[-np.inf, (x[1:] + x[:-1]) / 2, np.inf]
    # One extra row, spread over all knots, gives a segment with one value a positive variance.
    mass = np.diff(np.interp(bin_edges, sketch.x, sketch.rank)) + 1 / len(x)
    mean, sd = compute_mean_and_sd(s, mass)
    z = (s - mean) / sd
    prior_mean = np.log(sketch.n / sd) + coordinate.compute_log_jacobian(x) - z**2 / 2
    return SegmentKnots(x, (s - s[0]) / np.ptp(s), mass, prior_mean, cells_per_piece)


def compute_unit_positions(embedding: GridEmbedding) -> Array:
    """Return the argument in [0, 1] of a global process or series at each segment knot.

    On a base's quantiles it is Barron's Q0(x). On data segments it is the mean of the coordinate
    and a normal cdf, which gives the bulk of the data more resolution than the tails.
    """
    if embedding.is_on_quantiles:
        return embedding.segments[0].s
    increments, sd_ratio = [], embedding.defaults.coordinates.position_sd_ratio
    for segment in embedding.segments:
        mean, sd = compute_mean_and_sd(segment.s, segment.mass)
        cdf = special.ndtr((segment.s - mean) / (sd_ratio * sd))
        steps = np.diff(
            segment.s + (segment.s if embedding.grid.is_circular else cdf / np.ptp(cdf))
        )
        increments.append(np.r_[np.median(steps), steps] * len(segment.s))
    positions = np.cumsum(np.concatenate(increments))
    return (positions - positions[0]) / np.ptp(positions)


@dataclass(frozen=True, eq=False)
class GridBuilder:
    """Builds the candidate embeddings of a context, which share its segments and tails."""

    context: PriorContext

    @property
    def _defaults(self) -> Defaults:
        return self.context.defaults

    @cached_property
    def _unwrapped_sketch(self) -> QuantileSketch | None:
        """The data on a line; None for angles with no significant gap."""
        sketch, domain = self.context.sketch, self.context.domain
        return (
            unwrap_angles(sketch, domain.length, self._defaults) if domain.is_circular else sketch
        )

    @cached_property
    def _segments(self) -> list[DataSegment]:
        assert self._unwrapped_sketch is not None
        return find_segments(self._unwrapped_sketch, self.context.domain, self._defaults)

    @cached_property
    def _tail_extension(self) -> TailExtension:
        assert self._unwrapped_sketch is not None
        return build_tail_extension(
            self._unwrapped_sketch, self._segments, self.context.domain, self._defaults
        )

    @property
    def is_periodic(self) -> bool:
        """Whether the curve covers the entire circle, and so must be periodic."""
        return self.context.domain.is_circular and (
            self.context.fixed_base is not None or self._unwrapped_sketch is None
        )

    @property
    def coordinate_kinds(self) -> tuple[str, ...]:
        """The candidate coordinates, with the default first."""
        if (
            self.context.fixed_base is not None
            or self.is_periodic
            or self.context.sketch.n < self._defaults.coordinates.min_sample_size
        ):
            return COORDINATE_KINDS[:1]
        is_bounded = np.isfinite(self.context.domain.length)
        return tuple(kind for kind in COORDINATE_KINDS if is_bounded or kind != "log_both")

    def build_embedding(self, cell_count: int, kind: str = COORDINATE_KINDS[0]) -> GridEmbedding:
        """Return about ``cell_count`` cells: on a fixed base's quantiles, or else from the data."""
        if (base := self.context.fixed_base) is not None:
            return self.build_on_quantiles(base, np.linspace(0, 1, cell_count + 1))
        return self.build_from_data(kind, cell_count, 1)

    def build_from_data(
        self, kind: str, piece_count: int, cells_per_piece: int, ignore_rounding: bool = False
    ) -> GridEmbedding:
        """Return an embedding on the data segments, with about ``piece_count`` pieces.

        The largest segment has the coordinate ``kind``. No piece is finer than the rounding,
        unless ``ignore_rounding``, which suits knots that only tabulate a given curve.
        """
        context, defaults = self.context, self._defaults.coordinates
        resolution = 0.0 if ignore_rounding else context.resolution
        if self._unwrapped_sketch is None:
            base = UniformBase(*context.domain.support)
            return self._build_periodic(
                base, context.sketch, piece_count, cells_per_piece, resolution
            )
        sample_size = self._unwrapped_sketch.n
        shares = np.sqrt([segment.sketch.n / sample_size for segment in self._segments])
        segment_knots = [
            _build_segment_knots(
                segment,
                build_coordinate(
                    segment, kind if share == shares.max() else COORDINATE_KINDS[0], defaults
                ),
                max(round(piece_count * share), 1),
                cells_per_piece,
                resolution,
                defaults,
            )
            for segment, share in zip(self._segments, shares, strict=True)
        ]
        return build_data_embedding(self._tail_extension, segment_knots, self._defaults)

    def build_on_quantiles(self, base: BaseDistribution, levels: Array) -> GridEmbedding:
        """Return Barron's embedding: the curve is the tilt at these quantiles of ``base``."""
        domain = self.context.domain
        knots = compute_quantile_knots(base, domain.support, levels)
        # Near a pole of the base, adjacent quantiles may be equal in floating point.
        is_distinct = np.r_[True, (np.diff(knots)[:-1] > 0) & (knots[1:-1] < knots[-1]), True]
        knots, levels = knots[is_distinct], levels[is_distinct]
        segment = SegmentKnots(knots, levels, np.gradient(levels), np.zeros(len(knots)), 1)
        grid = Grid(base, knots, is_circular=domain.is_circular)
        return replace(
            build_identity_embedding(grid, segment, self._defaults), is_on_quantiles=True
        )

    def build_around_base(
        self, base: BaseDistribution, piece_count: int, cells_per_piece: int, is_data_free: bool
    ) -> GridEmbedding:
        """Return an embedding with mean ``base``, over the data's range or else the base's."""
        domain, defaults = self.context.domain, self._defaults
        sketch = self._sketch_base(base, piece_count) if is_data_free else self.context.sketch
        resolution = 0.0 if is_data_free else self.context.resolution
        if domain.is_circular:
            return self._build_periodic(base, sketch, piece_count, cells_per_piece, resolution)
        if is_data_free:
            lower, upper = np.where(np.isfinite(domain.support), domain.support, sketch.x[[0, -1]])
            segment = DataSegment(sketch, lower, upper, _FLAT_TAILS)
        else:
            segment = build_segment(sketch, domain, defaults)
        coordinate = build_coordinate(segment, COORDINATE_KINDS[0], defaults.coordinates)
        knots = _build_segment_knots(
            segment, coordinate, piece_count, cells_per_piece, resolution, defaults.coordinates
        )
        margins = defaults.tails.around_base_scales * np.array(
            [tail.scale for tail in segment.tails]
        )
        tail_knots = np.clip(knots.x[[0, -1]] + margins * [-1, 1], *domain.support)
        grid = Grid(base, np.unique(np.r_[domain.support, tail_knots, knots.x]))
        embedding = build_identity_embedding(
            grid, replace(knots, prior_mean=np.zeros(len(knots.x))), defaults
        )
        if is_data_free:
            return embedding
        is_in_tail = np.c_[grid.knots < knots.x[0], grid.knots > knots.x[-1]]
        tail_basis = defaults.tails.around_base_level_sd * is_in_tail[:, is_in_tail.any(axis=0)]
        return replace(embedding, tail_basis=tail_basis)

    def _sketch_base(self, base: BaseDistribution, piece_count: int) -> QuantileSketch:
        """Return the sketch of a notional sample from ``base``."""
        defaults = self._defaults.coordinates
        levels = special.expit(
            np.linspace(-defaults.base_logit_range, defaults.base_logit_range, 201)
        )
        x = compute_quantile_knots(base, self.context.domain.support, np.r_[0, levels, 1])[1:-1]
        row_count = max(defaults.base_rows_per_piece * piece_count, defaults.min_base_row_count)
        return QuantileSketch(x, row_count * (levels - levels[0]))

    def _build_periodic(
        self,
        base: BaseDistribution,
        sketch: QuantileSketch,
        piece_count: int,
        cells_per_piece: int,
        resolution: float,
    ) -> GridEmbedding:
        domain, defaults = self.context.domain, self._defaults
        linear_coordinate = Coordinate((domain.lower,), (1e3 * domain.length,))
        segment = DataSegment(sketch, *domain.support, _FLAT_TAILS)
        knots = _build_segment_knots(
            segment,
            linear_coordinate,
            piece_count,
            cells_per_piece,
            resolution,
            defaults.coordinates,
        )
        knots = replace(knots, prior_mean=np.zeros(len(knots.x)))
        return build_identity_embedding(Grid(base, knots.x, is_circular=True), knots, defaults)
