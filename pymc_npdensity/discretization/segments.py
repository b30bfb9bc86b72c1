"""Divide the data into segments at their gaps, and fit a tail beyond each edge.

Where there are no data the log-likelihood is far from quadratic, and a flexible curve there makes
NUTS diverge. A prior's curve is therefore defined only on the segments, and tails cover the rest.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from pymc_npdensity.defaults import Defaults, SegmentDefaults, TailDefaults
from pymc_npdensity.discretization.sketch import QuantileSketch
from pymc_npdensity.discretization.tails import ParetoTail, estimate_tail_scale, fit_upper_tail
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.domain import Domain


@dataclass(frozen=True)
class DataSegment:
    """An interval that contains data, with its lower and upper tails."""

    sketch: QuantileSketch
    lower: float
    upper: float
    tails: tuple[ParetoTail, ParetoTail]


def _compute_min_segment_size(sample_size: float, defaults: SegmentDefaults) -> float:
    """Return the fewest observations whose spacings may define the scale of a segment."""
    return float(np.clip(np.ceil(np.sqrt(sample_size)), *defaults.min_size_range))


def _compute_gap_surprisal(
    side: QuantileSketch, gap_width: float, min_size: float, defaults: Defaults
) -> float:
    """Return minus the log probability that the upper tail of ``side`` leaves such a gap."""
    spacing_count = min(int(side.n) - 1, defaults.tails.scale_spacing_count)
    scale = estimate_tail_scale(side, defaults.tails)
    if side.n < min_size or not 0 < defaults.segments.min_gap_surprisal * scale < gap_width:
        return 0.0
    # Wide spacings are expected in a heavy tail.
    scale = max(scale, fit_upper_tail(side, defaults.tails).scale)
    return float(spacing_count * np.log1p(gap_width / scale / spacing_count))


def _select_after_widest_gap(sketch: QuantileSketch) -> QuantileSketch:
    widths = sketch.gap_widths
    if not widths.any():
        return sketch
    return sketch.slice_vertices(int(widths.argmax()) + 1, len(sketch.x))


def _split_after_vertex(
    sketch: QuantileSketch, vertex: int
) -> tuple[QuantileSketch, QuantileSketch]:
    return sketch.slice_vertices(0, vertex + 1), sketch.slice_vertices(vertex + 1, len(sketch.x))


def _score_gap(sketch: QuantileSketch, vertex: int, min_size: float, defaults: Defaults) -> float:
    """Return the surprisal of the gap after ``vertex``, maximized over its two sides."""
    below, above = _split_after_vertex(sketch, vertex)
    sides = [below, above.reflect()]
    if min_size < defaults.segments.min_size_range[1]:
        # The spacings of a small side extend to its far end, where another gap would mask this one.
        sides += [_select_after_widest_gap(side) for side in sides]
    gap_width = sketch.x[vertex + 1] - sketch.x[vertex]
    return max(_compute_gap_surprisal(side, gap_width, min_size, defaults) for side in sides)


def _find_candidate_gaps(sketch: QuantileSketch, defaults: SegmentDefaults) -> Array:
    """Return the vertices before the widest gaps, measured on an asinh scale."""
    lower_quartile, median, upper_quartile = sketch.quantile([0.25, 0.5, 0.75])
    spread = upper_quartile - lower_quartile or np.ptp(sketch.x) or 1.0
    transformed = QuantileSketch(np.arcsinh((sketch.x - median) / spread), sketch.rank)
    widths = transformed.gap_widths
    widest = np.argsort(-widths, kind="stable")[: defaults.candidate_gap_count]
    return widest[widths[widest] > defaults.min_relative_gap_width * np.ptp(transformed.x)]


def _split_at_gaps(sketch: QuantileSketch, defaults: Defaults) -> list[QuantileSketch]:
    """Split greedily at the gap of highest surprisal, until no gap is significant."""
    parts, min_size = [sketch], _compute_min_segment_size(sketch.n, defaults.segments)
    while len(parts) < defaults.segments.max_count:
        candidates = [
            (_score_gap(part, vertex, min_size, defaults), index, vertex)
            for index, part in enumerate(parts)
            if part.n > min_size
            for vertex in _find_candidate_gaps(part, defaults.segments)
        ]
        surprisal, index, vertex = max(candidates, default=(0.0, 0, 0))
        if surprisal < defaults.segments.min_gap_surprisal:
            break
        parts[index : index + 1] = _split_after_vertex(parts[index], vertex)
    return parts


def unwrap_angles(
    sketch: QuantileSketch, period: float, defaults: Defaults
) -> QuantileSketch | None:
    """Cut the circle at its widest gap; return None if that gap is not significant."""
    two_turns = QuantileSketch(
        np.r_[sketch.x, sketch.x + period], np.r_[sketch.rank, sketch.rank + sketch.n]
    )
    widths = two_turns.gap_widths[: len(sketch.x)]
    unwrapped = sketch.rotate((int(widths.argmax()) + 1) % len(sketch.x), period)
    min_size = _compute_min_segment_size(sketch.n, defaults.segments)
    surprisal = max(
        _compute_gap_surprisal(side, widths.max(), min_size, defaults)
        for side in (unwrapped, unwrapped.reflect())
    )
    return unwrapped if surprisal >= defaults.segments.min_gap_surprisal else None


def _widen_outer_tail(
    tail: ParetoTail, sketch: QuantileSketch, side: int, defaults: TailDefaults
) -> ParetoTail:
    """Widen the lowest (``side`` 0) or highest (1) tail for a power law or for hidden rows."""
    distance_from_median = abs(sketch.x[-side] - float(sketch.quantile(0.5)))
    power_law_scale = (tail.shape - defaults.power_law_shape_threshold) * distance_from_median
    tail = replace(tail, scale=max(tail.scale, power_law_scale))
    if not sketch.extrapolation_scales[side] > tail.scale:
        return tail
    perturbation_scale = 1.0
    if sketch.is_unbounded[side]:
        count_ratio = defaults.censored_reference_count / sketch.total_count
        perturbation_scale = min(1.0, count_ratio**defaults.censored_perturbation_exponent)
    shape = max(tail.shape, defaults.min_extrapolated_shape)
    return ParetoTail(sketch.extrapolation_scales[side], shape, perturbation_scale)


def build_segment(
    sketch: QuantileSketch,
    domain: Domain,
    defaults: Defaults,
    gaps: tuple[float, float] = (np.inf, np.inf),
) -> DataSegment:
    """Return the segment of ``sketch``, given the ``gaps`` to its neighbors (inf if none)."""
    constants, has_neighbor = defaults.segments, np.isfinite(min(gaps))
    max_paddings = [gap * constants.max_padding_gap_fraction for gap in gaps]
    min_size = (
        _compute_min_segment_size(sketch.total_count, constants)
        if has_neighbor
        else constants.min_size_range[1]
    )
    if sketch.n >= min_size:
        tails = [fit_upper_tail(side, defaults.tails) for side in (sketch.reflect(), sketch)]
        paddings = [constants.padding_scales * tail.scale for tail in tails]
    else:
        scale = float(max(min(max_paddings) if has_neighbor else 0, np.ptp(sketch.x) / 2))
        tails, paddings = [ParetoTail(scale, defaults.tails.small_segment_shape)] * 2, [scale] * 2
    edges = sketch.x[[0, -1]] + np.minimum(paddings, max_paddings) * [-1, 1]
    for side in np.flatnonzero(np.isinf(gaps)).tolist():
        boundary_distance = (edges[0] - domain.lower, domain.upper - edges[1])[side]
        if boundary_distance < constants.boundary_distance_scales * tails[side].scale:
            edges[side] = domain.support[side]
        tails[side] = _widen_outer_tail(tails[side], sketch, side, defaults.tails)
    return DataSegment(sketch, float(edges[0]), float(edges[1]), (tails[0], tails[1]))


def _inherit_sample_tail(
    segment: DataSegment, sample: QuantileSketch, side: int, defaults: TailDefaults
) -> DataSegment:
    """Make the tail on ``side`` at least as heavy as that of the entire ``sample``."""
    sample = sample if side else sample.reflect()
    tails, sample_tail = list(segment.tails), fit_upper_tail(sample, defaults)
    sample_scale = sample_tail.shape * float(sample.x[-1] - sample.quantile(0.5))
    tails[side] = replace(
        tails[side],
        scale=max(tails[side].scale, sample_scale),
        shape=max(tails[side].shape, sample_tail.shape),
    )
    return replace(segment, tails=(tails[0], tails[1]))


def find_segments(sketch: QuantileSketch, domain: Domain, defaults: Defaults) -> list[DataSegment]:
    """Split the data at significant gaps. Angles must first pass :func:`unwrap_angles`."""
    parts = _split_at_gaps(sketch, defaults)
    outer_gap = float(domain.length - np.ptp(sketch.x)) if domain.is_circular else np.inf
    gaps = [outer_gap, *(above.x[0] - below.x[-1] for below, above in pairwise(parts)), outer_gap]
    segments = [
        build_segment(
            replace(sketch, x=part.x, rank=part.rank, total_count=sketch.total_count or sketch.n),
            domain,
            defaults,
            adjacent_gaps,
        )
        for part, adjacent_gaps in zip(parts, pairwise(gaps), strict=True)
    ]
    if len(segments) > 1 and not domain.is_circular:
        # A few outliers belong to the tail of the entire sample, and more may lie beyond them.
        for side in (0, 1):
            if segments[-side].sketch.n < _compute_min_segment_size(sketch.n, defaults.segments):
                segments[-side] = _inherit_sample_tail(
                    segments[-side], sketch, side, defaults.tails
                )
    return segments
