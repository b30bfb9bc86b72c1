"""Fit the known patterns of rounding: heaps, transformed lattices and double rounding.

A pattern is accepted only if the counts are regular once it is inverted.
"""

from dataclasses import replace

import numpy as np

from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.domain import Domain
from pymc_npdensity.observations.lattice import (
    find_lattice_step,
    get_neighbor_counts,
    is_on_lattice,
)
from pymc_npdensity.observations.regularity import (
    has_localized_oscillation,
    is_regular_on_cells,
    is_regular_on_lattice,
)
from pymc_npdensity.observations.rounding import Rounding, is_scattered
from pymc_npdensity.observations.ties import (
    Bins,
    compute_smoothed_bins,
    compute_voronoi_bins,
    find_decade_ends,
)

MIN_HEAP_COUNT = 5
"""Fewer prominent values than this are atoms; as many or more are coarser rounding."""
MIN_TIE_COUNT = 4
"""Smaller ties cannot be distinguished from the chance clustering of exact values."""


def _count_visible_ties(counts: Array, row_count: float) -> int:
    """Return how many ties are large enough for a fit of `row_count` rows to show as spikes."""
    return int(np.count_nonzero(counts >= max(MIN_TIE_COUNT, 0.05 * np.sqrt(row_count))))


def can_have_heaps(counts: Array, row_count: float) -> bool:
    """Return whether `counts` has too many large ties for all of them to be atoms."""
    return _count_visible_ties(counts, row_count) >= MIN_HEAP_COUNT


def _fit_heaps(
    values: Array, counts: Array, is_heap: Array, rounding: Rounding, domain: Domain
) -> Rounding | None:
    """Return `rounding` with heaps on one coarser lattice, or None if that leaves artifacts."""
    step, coarse_step = rounding.step, find_lattice_step(values[is_heap])
    if coarse_step <= 1.5 * step:
        return None
    is_site = is_on_lattice(values, values[is_heap][counts[is_heap].argmax()], coarse_step, step)
    if is_site.sum() < MIN_HEAP_COUNT:
        return None
    share = 1.0
    if step:
        adjacent = get_neighbor_counts(values, counts, step, domain)[1:3, is_site]
        share = float(1 - adjacent.mean(axis=0).sum() / counts[is_site].sum())
        # With no rows adjacent to the heaps, the finer lattice is a coincidence.
        is_explained = share < 0.98 and is_regular_on_lattice(
            values, counts * (1 - share * is_site), step, domain
        )
    else:
        is_explained = not _count_visible_ties(counts[~is_site], counts.sum())
    sites = values[is_site]
    if not (
        share > 0
        and is_explained
        and is_regular_on_lattice(sites, counts[is_site], coarse_step, domain)
    ):
        return None
    return replace(
        rounding,
        heaps=tuple(sites.tolist()),
        heap_widths=(coarse_step,) * len(sites),
        heap_shares=(share,) * len(sites),
    )


def _fit_transformed_lattice(values: Array, counts: Array) -> Bins | None:
    """Return Voronoi bins if gaps and counts vary smoothly, as for logs of rounded values."""
    if len(values) < 5:
        return None
    log_ratios = np.diff(np.log(np.diff(values)))
    # A constant ratio of gaps is smooth too, and the end of a decade is a single jump.
    is_smooth = np.abs(log_ratios) < 0.1
    is_smooth[1:] |= np.abs(np.diff(log_ratios)) < 0.3 * np.abs(log_ratios[1:])
    is_smooth[find_decade_ends(values, counts) - 1] = True
    if np.average(is_smooth, weights=counts[1:-1]) < 0.8:
        return None
    bins = compute_voronoi_bins(values, counts)
    return bins if is_regular_on_cells(counts, bins.uppers - bins.lowers) else None


def _align_to_lattice(values: Array, counts: Array, step: float, domain: Domain) -> Bins | None:
    """Return the lattice's cells if `values` deviate from it by more than sampling error."""
    index = np.r_[0, np.cumsum(np.round(np.diff(values) / step))]
    slope, intercept = np.polyfit(index, values - values[0], 1, w=np.sqrt(counts))
    errors = np.abs(values - values[0] - intercept - slope * index) / step
    if (np.minimum(errors, 0.5) * np.sqrt(counts)).max() < 1 or counts.max() < 25:
        return None
    if errors[counts > 1].max() > 0.25:
        return compute_smoothed_bins(values, counts, domain)
    return Bins(values, values, *(values[0] + intercept + slope * (index + np.c_[[-0.5, 0.5]])))


def _fit_latent_lattice(values: Array, counts: Array, step: float, domain: Domain) -> Bins | None:
    """Return the cells of a coarser lattice whose sites were rounded again to `step`, or None.

    Whole inches recorded as whole centimeters are an example.
    """
    gaps = np.diff(values)
    is_dense = np.minimum(counts[1:], counts[:-1]) >= MIN_TIE_COUNT
    if is_dense.sum() < MIN_HEAP_COUNT or gaps[is_dense].mean() < 1.5 * step:
        return None
    index = np.r_[0, np.cumsum(np.round(gaps / gaps[is_dense].mean()))]
    slope = np.polyfit(index, values - values[0], 1)[0]
    if domain.is_circular:
        slope = domain.length / np.round(domain.length / slope)
    offsets = values - slope * index
    if np.ptp(offsets) > 1.2 * step or not np.diff(index).all():
        return None
    sites = offsets.mean() + slope * index
    if not is_regular_on_lattice(sites - sites[0] + values[0], counts, slope, domain):
        return None
    return Bins(values, values, *(offsets.mean() + slope * (index + np.c_[[-0.5, 0.5]])))


def attach_bins(rounding: Rounding, bins: Bins, domain: Domain) -> Rounding:
    """Return `rounding` with `bins`, shifted by its `shift` and clipped to the support."""
    ends = np.array([bins.lowers, bins.uppers]) + rounding.shift * rounding.step
    if not domain.is_circular:
        ends = np.clip(ends, *domain.support)
    table = np.array([bins.starts, bins.stops, *ends])[:, ends[0] < ends[1]]
    starts, stops, lowers, uppers = (tuple(row) for row in table.tolist())
    return replace(
        rounding, bin_starts=starts, bin_stops=stops, bin_lowers=lowers, bin_uppers=uppers
    )


def _is_repeated_sample(values: Array, counts: Array) -> bool:
    """Return whether the rows are repeats of exact values, as from frequency weights.

    Such values have random gaps, and their counts do not depend on the density. Rounded values
    have smaller counts in the tails.
    """
    if np.median(counts) <= 1 or not is_scattered(values):
        return False
    tail_size = len(values) // 10
    return bool(min(counts[:tail_size].mean(), counts[-tail_size:].mean()) > 0.6 * counts.mean())


def fit_pattern(
    values: Array, counts: Array, is_heap: Array, rounding: Rounding, domain: Domain
) -> Rounding | None:
    """Return `rounding`, refined by a known pattern that leaves no artifact, or None."""
    step = rounding.step
    if len(values) < 3 or counts.max() < 2:
        return rounding
    if not step and not is_heap.any() and _is_repeated_sample(values, counts):
        return rounding
    is_regular = bool(step) and is_regular_on_lattice(values, counts, step, domain)
    has_heaps = is_heap.sum() >= MIN_HEAP_COUNT
    may_oscillate = step and (has_heaps or not is_regular)
    if may_oscillate and has_localized_oscillation(values, counts, step, domain):
        return rounding
    has_visible_ties = _count_visible_ties(counts, counts.sum()) > 0
    if has_visible_ties and not is_regular and (bins := _fit_transformed_lattice(values, counts)):
        return attach_bins(rounding, bins, domain)
    if has_heaps and (with_heaps := _fit_heaps(values, counts, is_heap, rounding, domain)):
        return with_heaps
    if is_regular:
        bins = _align_to_lattice(values, counts, step, domain)
        return rounding if bins is None else attach_bins(rounding, bins, domain)
    if step and (bins := _fit_latent_lattice(values, counts, step, domain)):
        return attach_bins(rounding, bins, domain)
    return None if has_visible_ties else rounding
