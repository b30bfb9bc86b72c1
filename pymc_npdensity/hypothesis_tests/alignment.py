"""Cells for samples whose rounding may differ in direction, step or heaping."""

import numpy as np

from pymc_npdensity.hypothesis_tests.binning import (
    build_cells,
    smooth_along_boundaries,
)
from pymc_npdensity.hypothesis_tests.cells import BinnedSamples
from pymc_npdensity.hypothesis_tests.defaults import ALIGNMENT
from pymc_npdensity.hypothesis_tests.resolution import SampleResolution, find_boundaries
from pymc_npdensity.numerics.special import Array


def _have_common_lattice(samples: list[SampleResolution]) -> bool:
    """Return whether all samples are rounded to one lattice, without heaps."""
    steps = np.array([sample.observations.rounding.step for sample in samples])
    if not steps.all() or any(sample.is_uneven for sample in samples):
        return False
    modes = np.array(
        [sample.observations.values[sample.observations.counts.argmax()] for sample in samples]
    )
    phases = (modes - modes[0]) / steps[0]
    return bool(np.ptp(steps) < 1e-3 * steps[0] and np.abs(phases - phases.round()).max() < 0.02)


def _compute_anderson_darling(cumulative: Array, totals: Array) -> Array:
    """Return the k-sample Anderson-Darling statistic of counts by (..., sample, point)."""
    pooled = cumulative.sum(axis=-2, keepdims=True) / totals.sum()
    variance = pooled * (1 - pooled) + 1 / totals.sum()
    masses = np.diff(pooled, prepend=0.0, append=1.0)
    squares = (cumulative - totals[:, None] * pooled) ** 2 / totals[:, None]
    return (squares / variance * (masses[..., 1:] + masses[..., :-1])).sum(axis=(-2, -1))


def _select_offsets(samples: list[SampleResolution], x: Array, candidates: Array) -> Array:
    """Return each sample's offset in steps that brings the samples closest, by coordinate descent.

    All offsets have one sign. Otherwise two samples could differ by a full step undetected.
    """
    totals = np.array([sample.observations.counts.sum() for sample in samples])
    indices, results = np.arange(len(samples)), []
    for offsets in candidates, -candidates:
        shifted_counts = np.array(
            [
                sample.count_below((x - offsets[:, None] * sample.get_steps(x)).ravel()).reshape(
                    -1, len(x)
                )
                for sample in samples
            ]
        )
        # Starting at either end finds both a shifted minority and a shifted majority.
        for start in 0, len(offsets) - 1:
            selected = np.full(len(samples), start)
            for index in np.tile(indices, 2):
                trial_counts = np.repeat(
                    shifted_counts[indices, selected][None], len(offsets), axis=0
                )
                trial_counts[:, index] = shifted_counts[index]
                distances = _compute_anderson_darling(trial_counts, totals)
                selected[index] = distances.argmin()
            results.append((distances.min(), offsets[selected]))
    return min(results, key=lambda result: result[0])[1]


def build_common_cells(samples: list[SampleResolution], max_cell_count: int) -> BinnedSamples:
    """Return cells between the coarsest intervals of any sample, with intervals as detected."""
    boundaries = find_boundaries(samples)[1:-1]
    cumulative = np.array([sample.count_below(boundaries) for sample in samples])
    return build_cells(
        [sample.observations for sample in samples], boundaries, cumulative, max_cell_count
    )


def compute_alignment_penalty(cells: BinnedSamples, shifts: Array) -> float:
    """Return the log odds against the rounding conventions that `shifts` correct.

    If the aligned `cells` still differ in the direction that the shifts were meant to remove, the
    conventions explain the data less well than a real shift, by half a squared rank statistic.
    """
    counts = cells.effective_counts
    sizes, pooled = counts.sum(axis=1), counts.sum(axis=0) / counts.sum()
    scores = pooled.cumsum() - pooled / 2 - 0.5
    contrast = np.average(shifts, weights=sizes) - shifts
    variance = (sizes @ contrast**2) * (pooled @ scores**2)
    statistic = contrast @ counts @ scores / np.sqrt(variance) if np.ptp(shifts) * variance else 0.0
    return float(max(ALIGNMENT.min_penalty, max(statistic, 0) ** 2 / 2))


def build_aligned_cells(
    samples: list[SampleResolution], max_cell_count: int
) -> tuple[BinnedSamples, Array] | None:
    """Return the cells under the rounding that makes the samples most similar, and the shifts.

    Each sample may move by half of its step. Unless all have one lattice, it may also move by
    less, as when it was rounded down and then rounded again, and counts are smoothed across
    adjacent intervals. The result is None if the rounding leaves nothing uncertain.
    """
    if all(sample.observations.rounding.is_exact for sample in samples):
        return None
    values = np.unique(np.concatenate([sample.observations.values for sample in samples]))
    boundaries = find_boundaries(samples)[1:-1]
    has_common_lattice = _have_common_lattice(samples)
    if not has_common_lattice:
        boundaries = boundaries[
            np.all([sample.is_resolved(boundaries) for sample in samples], axis=0)
        ]
    if len(values) <= ALIGNMENT.max_category_count or len(boundaries) < 2:
        return None
    points = boundaries[:: -(-len(boundaries) // ALIGNMENT.max_criterion_points)]
    has_bins = any(sample.observations.rounding.bin_starts for sample in samples)
    max_offset = ALIGNMENT.max_bin_offset if has_bins else ALIGNMENT.max_offset
    candidates = np.linspace(0, max_offset, 2 if has_common_lattice else ALIGNMENT.offset_count)
    offsets = _select_offsets(samples, points, candidates)
    if has_common_lattice and not np.ptp(offsets):
        return None
    cumulative = np.array(
        [
            sample.count_below(boundaries - offset * sample.get_steps(boundaries))
            for sample, offset in zip(samples, offsets, strict=True)
        ]
    )
    cumulative = np.maximum.accumulate(cumulative, axis=1)
    if not has_common_lattice:
        for _ in range(ALIGNMENT.bin_smoothing_passes if has_bins else 1):
            cumulative = smooth_along_boundaries(cumulative)
    cells = build_cells(
        [sample.observations for sample in samples], boundaries, cumulative, max_cell_count
    )
    shifts = offsets * [np.median(sample.get_steps(boundaries)) for sample in samples]
    return (cells, shifts) if len(cells.edges) else None
