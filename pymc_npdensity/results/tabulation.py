"""Tabulate a density that each draw defines on a fine grid, as a univariate result."""

from collections.abc import Callable

import numpy as np
import xarray as xr

from pymc_npdensity.distributions.bases import (
    BaseDistribution,
    JohnsonLogisticBase,
    build_default_base,
)
from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.distributions.grid_density import normalize_tilt
from pymc_npdensity.io.spec import ATOMS, TILT, DensitySpec
from pymc_npdensity.io.trace_writer import DENSITY_NAME, SamplerOutput, build_trace
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.results.base import BasePosterior
from pymc_npdensity.results.posterior import DensityPosterior

MAX_THINNED_DRAWS = 1_000_000
"""The upper limit of the argument ``draws`` of methods that thin the draws."""
_MAX_LOGIT = 60.0
_MAX_LOGIT_STEP = 0.5
_DEFAULT_TAIL_INDEX = 4.0
_MIN_TILT = -1e4


def _refine_near_bounds(base: BaseDistribution, knots: Array) -> Array:
    """Return `knots`, subdivided so that adjacent logits differ by at most `_MAX_LOGIT_STEP`.

    Across a larger step, interpolation would overstate the mass of a pole at a bound.
    """
    logits = np.unique(np.clip(base.logit(knots), -_MAX_LOGIT, _MAX_LOGIT))
    step_counts = np.ceil(np.diff(logits) / _MAX_LOGIT_STEP)
    positions = np.r_[0, np.cumsum(step_counts)]
    knots = np.unique(base.from_logit(np.interp(np.arange(positions[-1] + 1), positions, logits)))
    return knots[(knots > base.support[0]) & (knots < base.support[1])]


def build_tabulation_grid(
    sample: Array, support: tuple[float, float], reference_grid: Grid, knot_count: int
) -> Grid:
    """Return a grid over the range of `sample`, on a base with the tails of `reference_grid`."""
    sample = np.sort(sample[(sample > support[0]) & (sample < support[1])])
    low, median, high = np.quantile(sample, [0.35, 0.5, 0.65])
    # Half of the knots are spaced by rank, which resolves peaks, and half by distance, for gaps.
    distance = np.arcsinh((sample - median) / (high - low))
    measure = (distance - distance[0]) / np.ptp(distance) + np.linspace(0, 1, len(sample))
    knots = np.unique(np.interp(np.linspace(0, 2, knot_count), measure, sample))
    reference = reference_grid.base
    tail_indices = (
        reference.tail_indices
        if isinstance(reference, JohnsonLogisticBase)
        else _DEFAULT_TAIL_INDEX
    )
    base = build_default_base(support, float(median), float(high - low), tail_indices)
    if np.isfinite(support).any():
        knots = _refine_near_bounds(base, knots)
    knots = knots[np.diff(base.logit(knots), prepend=-np.inf) > 1e-9]
    return Grid(base, np.r_[support[0], knots, support[1]])


def thin_draws(template: xr.DataArray, max_count: int) -> tuple[xr.DataArray, Array]:
    """Return the template and the flat indices of about `max_count` evenly spaced draws."""
    step = -(-template.size // max_count)
    indices = np.arange(template.size).reshape(template.shape)[:, ::step]
    return template[:, ::step], indices.ravel()


def tabulate_posterior(
    source: BasePosterior,
    template: xr.DataArray,
    grid: Grid,
    compute_logpdf: Callable[[Array], Array],
    label: str,
    atoms: tuple[float, ...] = (),
    masses: Array | None = None,
    observations: Observations | None = None,
) -> DensityPosterior:
    """Return the result whose draws interpolate `compute_logpdf` between the knots of `grid`.

    `compute_logpdf(y)` has shape (draw, point) and need not be normalized.
    """
    knots = grid.knots[1:-1]
    tilt = np.maximum(compute_logpdf(knots) - grid.base.logpdf(knots), _MIN_TILT)
    tilt = normalize_tilt(grid, np.pad(tilt, ((0, 0), (1, 1)), "edge"))
    variables = {TILT: tilt} | ({} if masses is None else {ATOMS: masses})
    spec = DensitySpec(grid, source.spec.prior, atoms, method=source.spec.method)
    output = SamplerOutput(
        spec, {suffix: values.reshape(*template.shape, -1) for suffix, values in variables.items()}
    )
    idata = build_trace(output, observations, spec.method, group=source.group, label=label)
    idata[source.group] = idata[source.group].to_dataset().assign_coords(template.coords)
    if "sample_stats" in source.idata.children:
        idata["sample_stats"] = source.idata["sample_stats"].to_dataset()
    return DensityPosterior(idata, DENSITY_NAME, source.group)
