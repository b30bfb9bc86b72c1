"""Tabulate draws with different locations and scales on one common grid."""

import numpy as np

from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.distributions.grid_density import GridDensity, normalize_tilt
from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.distributions.warp import WarpedDistribution, build_support_transform
from pymc_npdensity.numerics.chunking import split_into_chunks
from pymc_npdensity.numerics.special import Array

_TARGET_KNOT_COUNT = 600
_MIN_RELATIVE_STEP, _MAX_RELATIVE_STEP = 0.015, 0.2


def _space_knots(
    lower: float, upper: float, medians: Array, widths: Array, relative_step: float
) -> Array:
    """Return knots whose spacing resolves every draw, and grows with the distance from it."""
    knots, variances = [lower], widths**2
    while knots[-1] < upper:
        distance = np.sqrt(((medians - knots[-1]) ** 2 + variances).min())
        knots.append(knots[-1] + max(relative_step * distance, 1e-11 * abs(knots[-1])))
    return np.array(knots)


def _build_grid(draws: WarpedDistribution, offset: float) -> Grid:
    """Return a grid that resolves all `draws` after `offset` is added to their values."""
    grid, transform = draws.density.grid, build_support_transform(draws.density.grid)
    levels = np.array([0.16, 0.5, 0.84])
    points = np.c_[
        draws.density.quantile(levels, 1 - levels),
        np.broadcast_to(grid.knots[[1, -2]], (len(draws.slope), 2)),
    ]
    points = transform.to_real_line(points)[0] - (0.0 if draws.center is None else draws.shift)
    lower_quantiles, medians, upper_quantiles, first_knots, last_knots = (
        draws.intercept + draws.slope * points + offset
    ).T
    widths = (upper_quantiles - lower_quantiles) / 2
    # Beyond the outer knots the tails follow the base, so the knots must also cover its body.
    extremes = np.r_[
        first_knots, last_knots, lower_quantiles - 8 * widths, upper_quantiles + 8 * widths
    ]
    extremes = np.r_[extremes, transform.to_real_line(grid.knots[[1, -2]])[0]]
    lower, upper = extremes.min(), extremes.max()
    coarse_count = len(_space_knots(lower, upper, medians, widths, _MAX_RELATIVE_STEP))
    relative_step = np.clip(
        _MAX_RELATIVE_STEP * coarse_count / _TARGET_KNOT_COUNT,
        _MIN_RELATIVE_STEP,
        _MAX_RELATIVE_STEP,
    )
    knots = transform.from_real_line(_space_knots(lower, upper, medians, widths, relative_step))
    knots = np.unique(knots[(knots > transform.lower) & (knots < transform.upper)])
    logits = grid.base.logit(knots)
    # Knots with equal logits in floating point would make cells of zero width.
    is_distinct = np.diff(logits, prepend=-np.inf) > 1e-11 * np.abs(logits)
    return Grid(grid.base, np.r_[transform.lower, knots[is_distinct], transform.upper])


def tabulate_warped_draws(draws: WarpedDistribution) -> MixedDistribution:
    """Return `draws` as tilts of one grid, which is the form that all queries read."""
    # Centered draws are tabulated where the base has its mass; `center` removes the offset.
    offset = 0.0 if draws.center is None else float(np.median(draws.shift))
    grid = _build_grid(draws, offset)
    chunks = split_into_chunks(grid.knots[1:-1], len(draws.slope))
    tilt = np.hstack([draws.logpdf(x - offset) - grid.base.logpdf(x) for x in chunks])
    tilt = normalize_tilt(grid, np.pad(tilt, ((0, 0), (1, 1)), "edge"))
    return MixedDistribution(GridDensity(grid, np.asfortranarray(tilt)), center=draws.center)
