"""Detect rounding, heaping and atoms from the counts of distinct values.

Ties that no known pattern explains get intervals from `observations.ties`. Every rule uses only
differences and counts, so it is invariant to shifting, scaling or permuting the data, and to
replacing repeated rows by weights.
"""

import numpy as np

from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.domain import Domain
from pymc_npdensity.observations.lattice import (
    find_lattice_step,
    get_neighbor_counts,
    is_on_lattice,
)
from pymc_npdensity.observations.patterns import MIN_HEAP_COUNT, attach_bins, fit_pattern
from pymc_npdensity.observations.regularity import has_localized_oscillation
from pymc_npdensity.observations.rounding import Rounding
from pymc_npdensity.observations.ties import compute_smoothed_bins, find_decade_ends

ATOM_PEER_RATIO = 2.5
"""Among unexplained ties, an atom is this many times as frequent as any value near it."""
ATOM_NEIGHBOR_RATIO = 5.0
"""It is also this many times as frequent as both adjacent values: two roundings can give 4."""
ATOM_RANK_REACH = 2.0
"""Values are near an atom if their ranks are within this multiple of its count."""
MAX_PEAK_SPACING = 4.5
"""Comparable peaks within this many lattice steps belong to a row of peaks, and are not atoms."""


def _compute_excess_z_scores(counts: Array, expected: Array) -> Array:
    """Return by how many standard errors one Poisson count exceeds another."""
    return np.sqrt(2 * counts) - np.sqrt(2 * expected)


def _infer_direction(values: Array, step: float, domain: Domain) -> Rounding:
    """Return rounding to `step`: down or up if the values stop one step short of one bound.

    Ages in completed years are an example.
    """
    if not step or domain.is_circular or not len(values):
        return Rounding(step)
    margins = np.array([values[0] - domain.lower, domain.upper - values[-1]]) / step
    is_floor, is_ceiling = (np.allclose(margins, ends, atol=1e-3) for ends in ([0, 1], [1, 0]))
    return Rounding(step, 0.5 * is_floor - 0.5 * is_ceiling)


def _find_heaps(
    values: Array, counts: Array, neighbor_counts: Array, step: float, is_atom: Array
) -> tuple[Array, Array]:
    """Return a mask of the prominent values, and the largest count that a density could explain."""
    far_below, below, above, far_above = neighbor_counts
    max_adjacent = np.maximum(below, above)
    if step:
        # A peak or a steep edge on a coarse lattice rises no faster than its neighbors predict.
        extrapolated = (below + 1) ** 2 / (far_below + 1), (above + 1) ** 2 / (far_above + 1)
        expected = np.maximum(max_adjacent, np.maximum(*extrapolated))
        is_heap = _compute_excess_z_scores(counts, max_adjacent) > 3
        is_heap &= counts > 1.3 * max_adjacent
        # The maximum of a narrow peak is not a heap: the adjacent counts already rise steeply.
        is_peak = (below > 1.3 * far_below) & (above > 1.3 * far_above)
        is_heap &= ~is_peak | (counts > expected)
    else:
        upper_quartile = np.quantile(counts, 0.75, method="lower")
        expected = np.maximum(np.sort(neighbor_counts, axis=0)[1], upper_quartile)
        is_heap = counts >= 4 * expected + 2
    is_heap &= ~is_atom
    if (
        3 <= is_heap.sum() < MIN_HEAP_COUNT
        and (coarse_step := find_lattice_step(values[is_heap])) > 1.5 * step
    ):
        # A few evenly spaced peaks are heaps, not atoms, if smaller peaks continue their lattice.
        is_site = is_on_lattice(values, values[is_heap][0], coarse_step, step)
        is_site &= counts > max_adjacent
        is_heap = is_site if is_site.sum() >= MIN_HEAP_COUNT else is_heap
    return is_heap, expected


def _find_atoms(
    values: Array,
    counts: Array,
    max_adjacent: Array,
    expected: Array,
    is_heap: Array,
    step: float,
    domain: Domain,
) -> Array:
    """Return a mask of the values whose counts far exceed `expected` and those of other heaps."""
    total = counts.sum()
    is_atom = _compute_excess_z_scores(counts, expected) > (3.5 if step else 2)
    is_atom &= (counts > 2 * expected) & (counts >= np.clip(20, 0.002 * total, 0.02 * total))
    is_atom &= is_heap | bool(step)
    if is_heap.sum() >= MIN_HEAP_COUNT:
        # Among heaps, an atom must far exceed the majority, and both adjacent heaps.
        prominences = counts / (max_adjacent + 1)
        is_atom &= (counts > 4 * np.sort(counts[is_heap])[-MIN_HEAP_COUNT]) | (
            prominences > 4 * np.sort(prominences[is_heap])[-2]
        )
        adjacent_heaps = get_neighbor_counts(values[is_heap], counts[is_heap], 0.0, domain)[1:3]
        is_atom[is_heap] &= counts[is_heap] > 2.5 * adjacent_heaps.max(axis=0)
    return is_atom


def _select_dominant_atoms(values: Array, counts: Array, atoms: Array) -> Array:
    """Return the `atoms` that no value of a similar rank resembles.

    A peer resembles an atom if it is comparable both in count and in prominence, the ratio of its
    count to that of the adjacent values.
    """
    adjacent = get_neighbor_counts(values, counts, 0.0, Domain())
    prominences = counts / (adjacent.sum(axis=0) / np.count_nonzero(adjacent, axis=0).clip(1) + 1)
    cumulative = np.cumsum(counts)
    index = values.searchsorted(atoms)
    radius = ATOM_RANK_REACH * counts[index]
    starts = cumulative.searchsorted(cumulative[index] - counts[index] - radius)
    stops = cumulative.searchsorted(cumulative[index] + radius) + 1
    is_dominant = counts[index] > ATOM_NEIGHBOR_RATIO * adjacent[1:3, index].max(axis=0)
    # Each rejected atom is a peer that can reject another.
    for _ in atoms:
        limits = ATOM_PEER_RATIO * np.array([counts, prominences])
        limits[:, index[is_dominant]] = 0
        is_rejected = is_dominant & [
            (limits[:, start:stop] > [[counts[k]], [prominences[k] / 2]]).all(axis=0).any()
            for k, start, stop in zip(index, starts, stops, strict=True)
        ]
        if not is_rejected.any():
            break
        is_dominant &= ~is_rejected
    return atoms[is_dominant]


def _is_isolated_peak(values: Array, excess_counts: Array, peaks: Array, step: float) -> Array:
    """Return a mask of the `peaks` with no comparable excess count at another value nearby."""
    is_nearby = np.abs(values - peaks[:, None]) < MAX_PEAK_SPACING * step
    peak_excess = excess_counts[values.searchsorted(peaks), None]
    return (is_nearby & (ATOM_PEER_RATIO * excess_counts > peak_excess)).sum(axis=1) <= 1


def detect_rounding(
    values: Array, counts: Array, domain: Domain, step: float | None, atoms: Array | None
) -> tuple[Rounding, Array]:
    """Return the rounding and atoms of sorted distinct `values`; None detects `step` or `atoms`."""
    detects_step, detects_atoms = step is None, atoms is None
    atoms = np.empty(0) if atoms is None else atoms
    if counts.max(initial=0) < 2 or not (detects_step or detects_atoms):
        return _infer_direction(values, step or 0.0, domain), atoms
    is_atom = np.isin(values, atoms)
    if step is None:
        step = find_lattice_step(values[~is_atom])
        # The last digits of a float are a lattice too, but too fine to affect a density.
        step = step if step > 2e-7 * np.ptp(values) or np.median(counts) > 1 else 0.0
    neighbor_counts = get_neighbor_counts(values, counts, step, domain)
    adjacent = neighbor_counts[1:3]
    is_heap, expected = _find_heaps(values, counts, neighbor_counts, step, is_atom)
    if detects_atoms:
        is_atom = _find_atoms(values, counts, adjacent.max(axis=0), expected, is_heap, step, domain)
        if detects_step:
            # With fixed significant figures, the first values of a decade have wider cells.
            decade_ends = find_decade_ends(values, counts)
            is_atom[decade_ends] &= counts[decade_ends] > 15 * counts[decade_ends - 1]
            is_atom[decade_ends + 1] &= counts[decade_ends + 1] > 4 * counts[decade_ends]
        atoms, is_heap = values[is_atom], is_heap & ~is_atom
        if step and len(atoms) and has_localized_oscillation(values, counts, step, domain):
            is_isolated = _is_isolated_peak(values, counts - adjacent.mean(axis=0), atoms, step)
            atoms = np.union1d(atoms[is_isolated], _select_dominant_atoms(values, counts, atoms))
    rounding = _infer_direction(values, step, domain)
    if not detects_step:
        return rounding, atoms

    def remove_atoms(atoms: Array) -> tuple[Array, Array, Array]:
        # On a lattice, the continuous part also contributes rows to an atom's value.
        continuous_counts = np.minimum(adjacent.mean(axis=0), counts) if step else 0.0
        remaining = np.where(np.isin(values, atoms), continuous_counts, counts)
        return values[remaining > 0], remaining[remaining > 0], is_heap[remaining > 0]

    if explained := fit_pattern(*remove_atoms(atoms), rounding, domain):
        return explained, atoms
    if detects_atoms:
        atoms = _select_dominant_atoms(values, counts, atoms)
    bins = compute_smoothed_bins(*remove_atoms(atoms)[:2], domain)
    return attach_bins(rounding, bins, domain), atoms
