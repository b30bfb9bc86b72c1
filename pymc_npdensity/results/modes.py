"""Find the modes of each draw of a density.

The prominence of a peak is its excess mass: the probability above the level of the antimode that
separates it from its neighbor. Unlike a height, that is insensitive to a pole, a narrow spike or
the small steps of a tree.
"""

from itertools import pairwise
from numbers import Real

import numpy as np
import xarray as xr
from scipy import signal

from pymc_npdensity.distributions.draws import iterate_draw_blocks
from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.results.labels import SAMPLE_DIMS, label_draws
from pymc_npdensity.stats.diagnostics import compute_mcse

_TARGET_SUBCELL_COUNT = 1200
_DEFAULT_PROMINENCE, _MAX_DEFAULT_PROMINENCE = 0.01, 0.25


def _subdivide_cells(grid: Grid) -> tuple[Array, Array, Array]:
    """Return the midpoint, the width and the base probability of each subcell of `grid`."""
    part_count = max(_TARGET_SUBCELL_COUNT // grid.cell_count, 1)
    cells, offsets = np.divmod(np.arange(grid.cell_count * part_count), part_count)
    fractions = (offsets + np.c_[[0, 0.5, 1]]) / part_count
    # The outermost subcells may be unbounded, and are then omitted.
    with np.errstate(over="ignore"):
        lower, midpoints, upper = (grid.compute_points(cells, row, 1 - row) for row in fractions)
    widths = upper - lower
    is_kept = widths > 0
    is_kept[[0, -1]] &= np.isfinite(grid.support)
    base_masses = np.exp(grid.log_base_masses[cells[is_kept]]) / part_count
    return midpoints[is_kept], widths[is_kept], base_masses


def _find_antimodes(heights: Array, widths: Array, prominence: float) -> Array:
    """Return the indices of the local minima with an excess mass of `prominence` on both sides."""
    # The zeros stop the search at the ends.
    padded, widths = np.r_[0, heights, 0], np.r_[0, widths, 0]
    minima = signal.find_peaks(-padded)[0]
    levels, zeros = padded[minima], np.zeros_like(minima)
    # A peak width measured just below a minimum spans the interval that stays above its level.
    prominence_data = np.maximum(levels * 1e-12, 1e-320), zeros, zeros + len(padded) - 1
    left, right = signal.peak_widths(padded, minima, 1.0, prominence_data)[2:]
    bounds = np.array([left + 1, minima, np.ceil(right)]).astype(int)
    masses, lengths = (
        np.diff(np.cumsum(values)[bounds - 1], axis=0) for values in (padded * widths, widths)
    )
    return minima[(masses - levels * lengths >= prominence).all(axis=0)] - 1


def find_prominent_peaks(
    heights: Array, widths: Array, prominence: float, is_circular: bool
) -> Array:
    """Return the indices of the modes of a histogram, which may be at an end of the support.

    A circle is cut at its lowest bin.
    """
    rotation = int(heights.argmin()) if is_circular else 0
    if is_circular:
        heights = np.roll(heights, -rotation) - heights[rotation]
        widths = np.roll(widths, -rotation)
    if heights @ widths < prominence:
        return np.empty(0, dtype=int)
    bounds = [0, *_find_antimodes(heights, widths, prominence), len(heights)]
    peaks = np.array([start + heights[start:stop].argmax() for start, stop in pairwise(bounds)])
    return (peaks + rotation) % len(heights)


def _get_default_prominence(grid: Grid, observations: Observations | None) -> float:
    if not grid.is_piecewise_constant or observations is None:
        return _DEFAULT_PROMINENCE
    # The noise in a tree's draws is about the sampling error of a proportion.
    sampling_error = 1 / np.sqrt(observations.counts.sum())
    return float(np.clip(sampling_error, _DEFAULT_PROMINENCE, _MAX_DEFAULT_PROMINENCE))


def _find_bin_starts(x: Array, grid: Grid, observations: Observations | None) -> Array:
    """Return the first subcell of each bin. For a tree, each rounding interval is one bin."""
    if not grid.is_piecewise_constant or observations is None:
        return np.arange(len(x))
    rounding = observations.rounding
    if rounding.bin_starts:
        bins = np.sort(observations.domain.wrap(np.array(rounding.bin_lowers))).searchsorted(x)
    elif rounding.step:
        bins = np.round((x - observations.values[0]) / rounding.step - rounding.shift)
    else:
        return np.arange(len(x))
    return np.unique(bins, return_index=True)[1]


def _unwrap_angles(locations: Array, x: Array, mean_heights: Array, period: float) -> Array:
    """Return `locations` in the period that starts at the mean density's minimum, off any mode."""
    start = x[mean_heights.argmin()] - period * (mean_heights.argmin() > mean_heights.argmax())
    return start + (locations - start) % period


def _locate_modes(
    draws: MixedDistribution, prominence: float, observations: Observations | None
) -> Array:
    """Return sorted locations and their heights, with shape (draw, 2, mode), padded with NaN."""
    grid = draws.grid
    midpoints, subcell_widths, base_masses = _subdivide_cells(grid)
    starts = _find_bin_starts(midpoints, grid, observations)
    widths = np.add.reduceat(subcell_widths, starts)
    fractions = subcell_widths / widths.repeat(np.diff(starts, append=len(midpoints)))
    x = np.add.reduceat(midpoints * fractions, starts)
    modes_by_draw, summed_heights = [], np.zeros(len(x))
    for chunk in iterate_draw_blocks(draws, len(midpoints)):
        masses = base_masses * np.exp(chunk.density.evaluate_tilt(midpoints))
        histograms = np.add.reduceat(masses, starts, axis=1) / widths
        histograms *= chunk.masses[:, -1:] if draws.atoms else 1.0
        summed_heights += histograms.sum(axis=0)
        shifts = np.zeros(len(histograms)) if draws.center is None else chunk.shift[:, 0]
        for heights, shift in zip(histograms, shifts, strict=True):
            peaks = find_prominent_peaks(heights, widths, prominence, grid.is_circular)
            modes_by_draw.append(np.array([x[peaks] - shift, heights[peaks]]))

    max_count = max(modes.shape[1] for modes in modes_by_draw)
    padded = np.full((len(modes_by_draw), 2, max_count), np.nan)
    for row, modes in zip(padded, modes_by_draw, strict=True):
        row[:, : modes.shape[1]] = modes
    if grid.period is not None:
        padded[:, 0] = _unwrap_angles(padded[:, 0], x, summed_heights, grid.period)
    return np.take_along_axis(padded, padded[:, :1].argsort(), axis=-1)


def find_modes(
    draws: MixedDistribution,
    template: xr.DataArray,
    prominence: float | None,
    observations: Observations | None,
) -> xr.Dataset:
    """Return the posterior of the modes: see :meth:`DensityPosterior.modes`."""
    if prominence is None:
        prominence = _get_default_prominence(draws.grid, observations)
    if not (isinstance(prominence, Real) and 0 < prominence < 1):
        raise ValueError(f"`prominence` must be a probability between 0 and 1, not {prominence!r}.")
    modes = _locate_modes(draws, prominence, observations)
    locations, heights = np.moveaxis(modes.reshape(template.shape + modes.shape[1:]), 2, 0)
    counts = np.count_nonzero(~np.isnan(locations), axis=-1)
    probabilities = np.bincount(counts.ravel()) / counts.size
    numbers, modal_count = np.arange(len(probabilities)), probabilities.argmax()
    return xr.Dataset(
        {
            "probability": ("number", probabilities),
            "mcse": ("number", [compute_mcse(1.0 * (counts == number)) for number in numbers]),
            "place": ("peak", np.median(locations[counts == modal_count, :modal_count], axis=0)),
            "n_modes": label_draws(counts, template, "n_modes"),
            "location": ((*SAMPLE_DIMS, "mode"), locations),
            "height": ((*SAMPLE_DIMS, "mode"), heights),
        },
        {"number": numbers},
        {"prominence": float(prominence)},
    )
