"""The log density in the gaps between and beyond the data segments."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from pymc_npdensity.defaults import Defaults, TailDefaults
from pymc_npdensity.discretization.segments import DataSegment
from pymc_npdensity.discretization.sketch import QuantileSketch
from pymc_npdensity.discretization.tails import ParetoTail
from pymc_npdensity.numerics.block_matrices import build_block_diagonal
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.domain import Domain


@dataclass(frozen=True, eq=False)
class TailExtension:
    """The knots ``x`` outside the segments, which do not depend on the knots inside.

    There the log density is ``offset + edge_weights @ e + tail_basis @ z``, where e is the log
    density at the segments' edges and z is standard normal. ``base_scale`` makes the base nearly
    flat over the data, and ``base_tail_indices`` make its tails as heavy as theirs.
    """

    x: Array
    edge_weights: Array
    offset: Array
    tail_basis: Array
    domain: Domain
    base_scale: float
    base_tail_indices: tuple[float, float]


class _SegmentEdge(NamedTuple):
    """The position of an edge, its index among all segments' edges, and its tail."""

    x: float
    edge_index: int
    tail: ParetoTail


class _Gap(NamedTuple):
    """An interval without data, beside one edge or between two."""

    edges: list[_SegmentEdge]
    lower: float
    upper: float

    @property
    def width_per_edge(self) -> float:
        return (self.upper - self.lower) / len(self.edges)


def _find_gaps(segments: Sequence[DataSegment], domain: Domain) -> list[_Gap]:
    """Return the gaps of positive width: the inner ones in order, then the outer ones."""
    lowers, uppers = [], []
    for index, segment in enumerate(segments):
        lowers.append(_SegmentEdge(segment.lower, 2 * index, segment.tails[0]))
        uppers.append(_SegmentEdge(segment.upper, 2 * index + 1, segment.tails[1]))
    if domain.is_circular:
        lowers.append(lowers[0]._replace(x=lowers[0].x + domain.length))
    gaps = [
        _Gap([below, above], below.x, above.x)
        for below, above in zip(uppers, lowers[1:], strict=False)
    ]
    if not domain.is_circular:
        gaps.append(_Gap(lowers[:1], domain.lower, lowers[0].x))
        gaps.append(_Gap(uppers[-1:], uppers[-1].x, domain.upper))
    return [gap for gap in gaps if gap.lower < gap.upper]


def _compute_knot_distances(
    tail: ParetoTail, max_distance: float, data_range: float, defaults: TailDefaults
) -> Array:
    """Return the distances of knots from an edge, until the remaining mass is negligible."""
    growth = defaults.hazard_step_growth ** np.arange(defaults.max_knot_count)
    hazard = np.cumsum(np.minimum(defaults.first_hazard_step * growth, 1.0 / tail.shape))
    distance = tail.scale * np.expm1(tail.shape * hazard) / tail.shape
    log_mass = tail.compute_relative_logpdf(distance) + np.log1p(
        (distance + data_range) / tail.scale
    )
    distance = distance[: 1 + np.argmax(np.r_[log_mass[:-1] < defaults.min_log_mass, True])]
    return distance[distance < defaults.max_extent_fraction * max_distance]


def _compute_gap_knots(gap: _Gap, data_range: float, defaults: TailDefaults) -> Array:
    """Return the sorted knots of ``gap``, which exclude the segments' edges."""
    knots = []
    for edge in gap.edges:
        distances = _compute_knot_distances(edge.tail, gap.width_per_edge, data_range, defaults)
        knots.append(edge.x + (1 if edge.x == gap.lower else -1) * distances)
    if len(gap.edges) == 2:
        knots.append(np.linspace(gap.lower, gap.upper, defaults.gap_cell_count + 1)[1:-1])
    else:
        knots.append(np.array([end for end in (gap.lower, gap.upper) if np.isfinite(end)]))
    return np.setdiff1d(np.concatenate(knots), [edge.x for edge in gap.edges])


def _build_perturbation_basis(tail: ParetoTail, distance: Array, defaults: TailDefaults) -> Array:
    """Return two bounded columns, zero at the edge, that perturb a tail's mass and shape."""
    hazard = tail.compute_cumulative_hazard(distance)[:, None] / defaults.perturbation_hazards
    sds = np.array([defaults.mass_perturbation_sd, tail.perturbation_scale])
    return sds * (1 - np.exp(-(hazard**defaults.perturbation_exponent)))


def _blend_tails(gap: _Gap, x: Array, defaults: TailDefaults) -> tuple[Array, Array, Array]:
    """Return the edge weights, the offset and the tail basis at the knots ``x`` of ``gap``.

    The log of a sum of two tails is linearized about the edges' expected densities, 1 / (n scale).
    """
    tails = [edge.tail for edge in gap.edges]
    distances = np.abs(x[:, None] - [edge.x for edge in gap.edges])
    log_densities = np.column_stack(
        [tail.compute_relative_logpdf(distances[:, index]) for index, tail in enumerate(tails)]
    )
    scales = np.array([tail.scale for tail in tails])
    if len(tails) == 2:
        # Each tail vanishes at the opposite edge, so that the density is continuous there.
        taper = np.minimum(distances / np.minimum(scales, gap.width_per_edge), 1)
        log_densities += np.log(taper)[:, ::-1]
    weights = special.softmax(log_densities - np.log(scales), axis=1)
    offset = (weights * log_densities + special.entr(weights)).sum(axis=1)
    bases = [
        weights[:, [index]] * _build_perturbation_basis(tail, distances[:, index], defaults)
        for index, tail in enumerate(tails)
    ]
    return weights, offset, np.hstack(bases)


def _compute_base_tail_indices(
    sketch: QuantileSketch, segments: Sequence[DataSegment], domain: Domain, defaults: TailDefaults
) -> tuple[float, float]:
    """Return the base's tail indices. A tail beyond censoring has a shape of at least 1."""
    tails = segments[0].tails[0], segments[-1].tails[1]
    shapes = [
        max(tail.shape, float(is_unbounded)) if np.isinf(end) else 0.0
        for tail, is_unbounded, end in zip(tails, sketch.is_unbounded, domain.support, strict=True)
    ]
    min_shape = min(max(shapes) or 1.0, defaults.max_shared_shape)
    return 1 / max(shapes[0], min_shape), 1 / max(shapes[1], min_shape)


def build_tail_extension(
    sketch: QuantileSketch, segments: Sequence[DataSegment], domain: Domain, defaults: Defaults
) -> TailExtension:
    """Extend the tails of ``segments`` over the gaps between and beyond them."""
    edge_selector = np.eye(2 * len(segments))
    parts = [(np.empty(0), edge_selector[:0], np.empty(0), np.empty((0, 0)))]
    for gap in _find_gaps(segments, domain):
        x = _compute_gap_knots(gap, float(np.ptp(sketch.x)), defaults.tails)
        weights, offset, basis = _blend_tails(gap, x, defaults.tails)
        edge_indices = [edge.edge_index for edge in gap.edges]
        parts.append((x, weights @ edge_selector[edge_indices], offset, basis))
    knots, edge_weights, offsets, bases = zip(*parts, strict=True)
    bulk_range = float(np.ptp(sketch.quantile(defaults.context.bulk_levels)))
    return TailExtension(
        np.concatenate(knots),
        np.concatenate(edge_weights),
        np.concatenate(offsets),
        build_block_diagonal(bases),
        domain,
        bulk_range or segments[-1].upper - segments[0].lower,
        _compute_base_tail_indices(sketch, segments, domain, defaults.tails),
    )
