"""Choose the cells of a Bayes factor from the ranks of the data, once for both hypotheses."""

from dataclasses import replace

import numpy as np

from pymc_npdensity.hypothesis_tests.cells import SMOOTHING_KERNEL, BinnedSamples
from pymc_npdensity.hypothesis_tests.defaults import BINNING
from pymc_npdensity.hypothesis_tests.resolution import SampleResolution, find_boundaries
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.observations import Observations


def _select_edge_indices(cumulative: Array, total: float, max_cell_count: int) -> Array:
    """Return the indices of the candidate edges to keep, which are denser in the tails.

    `cumulative` is the number of rows below each candidate, out of `total`.
    """
    cell_count = 2 ** np.ceil(np.log2(2 * np.sqrt(total)))
    cell_count = int(np.clip(cell_count, BINNING.min_cell_count, max_cell_count))
    if len(cumulative) < cell_count:
        return np.arange(len(cumulative))
    index = np.arange(2, cell_count // 2 + 1)
    ranks = np.minimum(total * np.sin(np.pi / 2 * index / cell_count) ** 2, 2.0 ** (index - 1))
    ranks = np.maximum(ranks, np.minimum(index, total * index / cell_count))
    positions = np.interp(np.r_[ranks, total - ranks], cumulative, np.arange(len(cumulative)))
    return np.unique(np.r_[0, np.round(positions + 1e-6).astype(int), len(cumulative) - 1])


def _count_values_below(values: Array, counts: Array, edges: Array) -> Array:
    return np.r_[0, np.cumsum(counts)][values.searchsorted(edges, side="right")]


def _build_from_cumulative(
    edges: Array, cumulative: Array, totals: Array, sorted_values: Array
) -> BinnedSamples:
    counts = np.maximum(np.diff(np.c_[np.zeros(len(totals)), cumulative, totals]), 0)
    return BinnedSamples(edges, counts, (float(sorted_values[0]), float(sorted_values[-1])))


def _round_to_lattice(sample: Observations, origin: float, step: float) -> tuple[Array, Array]:
    """Return the lattice points and counts of `sample` after rounding to a coarser lattice.

    A row whose interval overlaps those of two points is divided between them.
    """
    width = min(sample.rounding.step / step, 1.0)
    start = (sample.values - origin) / step + (1 - width) / 2
    index = np.floor(start)
    overlap = np.clip((start + width - index - 1) / width, 0, 1) if width else np.zeros(len(index))
    # Rounding discards an overlap that is only floating-point error.
    overlap = np.round(overlap, 3)
    counts = np.r_[sample.counts * (1 - overlap), sample.counts * overlap]
    index, inverse = np.unique(np.r_[index, index + 1][counts > 0], return_inverse=True)
    return origin + step * index, np.bincount(inverse, counts[counts > 0])


def _get_lattice(sample: Observations) -> tuple[float, float]:
    """Return the step and one point of the lattice to which `sample` was rounded."""
    # Any two values lie on a lattice, so they are no evidence of rounding.
    return sample.rounding.step * (len(sample.values) > 2), sample.values[sample.counts.argmax()]


def bin_samples(samples: list[Observations], max_cell_count: int) -> tuple[BinnedSamples, float]:
    """Round all `samples` to the coarsest of their lattices; return their cells and its step."""
    step, origin = max(map(_get_lattice, samples))
    tables = [
        _round_to_lattice(sample, origin, step) if step else (sample.values, sample.counts)
        for sample in samples
    ]
    pooled_values = np.unique(np.concatenate([values for values, _ in tables]))
    pooled_counts = sum(
        np.bincount(pooled_values.searchsorted(values), counts, len(pooled_values))
        for values, counts in tables
    )
    totals = np.array([counts.sum() for _, counts in tables])
    selected = _select_edge_indices(np.cumsum(pooled_counts)[:-1], totals.sum(), max_cell_count)
    cumulative = np.array(
        [_count_values_below(*table, pooled_values[selected]) for table in tables]
    )
    edges = pooled_values[selected] / 2 + pooled_values[selected + 1] / 2
    return _build_from_cumulative(edges, cumulative, totals, pooled_values), step


def _build_stencil_indices(boundary_count: int) -> Array:
    indices = np.arange(boundary_count) + np.arange(-1, 2)[:, None]
    return np.clip(indices, 0, boundary_count - 1)


def smooth_along_boundaries(cumulative: Array) -> Array:
    """Apply `SMOOTHING_KERNEL` to cumulative counts along the last axis."""
    return SMOOTHING_KERNEL @ cumulative[..., _build_stencil_indices(cumulative.shape[-1])]


def build_cells(
    samples: list[Observations], boundaries: Array, cumulative: Array, max_cell_count: int
) -> BinnedSamples:
    """Return cells between selected `boundaries`, given each sample's `cumulative` counts there."""
    totals = np.array([sample.counts.sum() for sample in samples])
    pooled = cumulative.sum(axis=0)
    # Every cell must have rows, because the null's probabilities are the pooled proportions.
    usable = np.flatnonzero((np.diff(pooled, prepend=0) > 0.01) & (pooled < totals.sum() - 0.01))
    selected = usable[_select_edge_indices(pooled[usable], totals.sum(), max_cell_count)]
    extremes = np.sort([sample.values[[0, -1]] for sample in samples], axis=None)
    return _build_from_cumulative(boundaries[selected], cumulative[:, selected], totals, extremes)


def _find_candidate_edges(sample: Observations) -> Array:
    """Return the points at which the cumulative count is known despite the rounding."""
    values, step = sample.values, sample.rounding.step
    if not step:
        return values[:-1] / 2 + values[1:] / 2
    # A narrow cell around an isolated value would be improbable by selection, so the edges next to
    # such a value lie halfway to its neighbors.
    origin = values[sample.counts.argmax()]
    index = np.round((values - origin) / step)
    tied = index[sample.counts >= BINNING.min_tie_count]
    preceding = np.r_[(index[:-1] + index[1:]) // 2, tied - 1, tied]
    return origin + step * (np.unique(preceding) + 0.5)


def _build_smoothed_cells(resolution: SampleResolution, max_cell_count: int) -> BinnedSamples:
    """Return cells for a sample whose intervals were estimated, and so have uncertain bounds."""
    boundaries = find_boundaries([resolution])[1:-1]
    cumulative = smooth_along_boundaries(resolution.count_below(boundaries))
    cells = build_cells([resolution.observations], boundaries, cumulative[None], max_cell_count)
    stencils = boundaries[_build_stencil_indices(len(boundaries))]
    return replace(cells, stencils=stencils[:, boundaries.searchsorted(cells.edges)])


def bin_sample(sample: Observations, max_cell_count: int) -> BinnedSamples:
    """Return cells for one sample, with edges that do not cut its rounding intervals."""
    if (resolution := SampleResolution(sample)).is_uneven:
        return _build_smoothed_cells(resolution, max_cell_count)
    values, counts, edges = sample.values, sample.counts, _find_candidate_edges(sample)
    # A rounded value that lies on an edge counts half on each side.
    margin = sample.rounding.step / 4
    cumulative = (
        _count_values_below(values, counts, edges - margin)
        + _count_values_below(values, counts, edges + margin)
    ) / 2
    selected = _select_edge_indices(cumulative, counts.sum(), max_cell_count)
    totals = counts.sum(keepdims=True)
    return _build_from_cumulative(edges[selected], cumulative[None, selected], totals, values)
