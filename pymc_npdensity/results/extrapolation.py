"""Add the uncertainty beyond censoring and truncation to draws that are read from a trace.

Beyond the outermost observation on a censored side, each draw's hazard is multiplied by a
log-normal ratio, and so is its mass on each side of the truncation windows. The likelihood does not
depend on these ratios, so their posterior is their prior, whichever sampler produced the draws.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.distributions.hazard import (
    HazardRatio,
    HazardRescaledMixture,
    insert_cutoff,
    rescale_grid_hazard,
)
from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.distributions.mixture import RowwiseDistribution
from pymc_npdensity.distributions.truncation import reweight_draws, reweight_rows
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.regression.design import RegressionDesign

_LOG_HAZARD_RATIO_SD = 0.5
"""The prior sd of the log hazard ratio beyond a censoring cutoff."""
_LOG_MASS_RATIO_SD = 1.0
"""The prior sd of the log ratio of the mass on one side of the truncation windows."""
_MIN_GROUP_SIZE = 20
"""A smaller group is estimated mostly by pooling, so it uses the cutoffs of the full sample."""
_UNBOUNDED = (-np.inf, np.inf)


def hash_draws(tilt: Array) -> Array:
    """Return a 64-bit seed for each row of `tilt`.

    Seeds that depend only on the draw are the same after saving, slicing or concatenating a trace,
    and are independent between fits. Rounding to float32 discards floating-point noise.
    """
    rows = np.ascontiguousarray(tilt, dtype="<f4")
    digests = b"".join(hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in rows)
    return np.frombuffer(digests, dtype="<u8")


def generate_normals(seeds: Array, stream: Array | int) -> Array:
    """Return a standard normal variate for each seed and stream index, which broadcast.

    The uniform variate is output number `stream` of the SplitMix64 generator.
    """
    state = seeds + (np.atleast_1d(stream).astype(np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> shift)) * np.uint64(multiplier)
    uniform = (((state ^ (state >> 31)) >> 12) + 0.5) / 2.0**52
    return special.ndtri(uniform)


def _generate_ratios(seeds: Array, groups: Array | int) -> tuple[Array, Array]:
    """Return the hazard ratios and the mass ratios, each with a first axis for the two sides."""
    normals = np.array([generate_normals(seeds, 4 * groups + index) for index in range(4)])
    return np.exp(_LOG_HAZARD_RATIO_SD * normals[:2]), np.exp(_LOG_MASS_RATIO_SD * normals[2:])


def fill_cutoffs(censored_range: tuple[float | None, float | None]) -> Array:
    """Return `censored_range` with -inf or inf in place of None."""
    cutoffs = np.array(censored_range, dtype=float)
    return np.where(np.isnan(cutoffs), _UNBOUNDED, cutoffs)


def find_cutoffs(samples: Sequence[Observations]) -> Array:
    """Return the outermost endpoints of all `samples`; -inf or inf on an uncensored side."""
    cutoffs = np.array(
        [_UNBOUNDED, *(fill_cutoffs(observations.censored_range) for observations in samples)]
    )
    is_censored = np.isfinite(cutoffs).any(axis=0)
    if not is_censored.any():
        return cutoffs[0]
    endpoints = [cutoffs.ravel()]
    if len(samples) > 1:
        for observations in samples:
            intervals = observations.distinct.compute_intervals()
            endpoints += [intervals.lower, intervals.upper, *(observations.window or ())]
    values, domain = np.concatenate(endpoints), samples[0].domain
    values = values[(values > domain.lower) & (values < domain.upper)]
    return np.where(is_censored, [values.min(), values.max()], _UNBOUNDED)


def find_window(samples: Sequence[Observations]) -> Array:
    """Return the hull of all truncation windows; -inf or inf where it reaches the support's end."""
    if not samples or any(observations.window is None for observations in samples):
        return np.array(_UNBOUNDED)
    lower = min(np.min((observations.window or _UNBOUNDED)[0]) for observations in samples)
    upper = max(np.max((observations.window or _UNBOUNDED)[1]) for observations in samples)
    domain = samples[0].domain
    return np.where([lower > domain.lower, upper < domain.upper], [lower, upper], _UNBOUNDED)


def extrapolate_draws(
    distribution: MixedDistribution, cutoffs: Array, window: Array, is_centered: bool
) -> MixedDistribution:
    """Return the draws in `distribution` with random ratios beyond `cutoffs` and outside `window`.

    `is_centered` says that `cutoffs` are on the scale of the centered density, not of its grid.
    """
    # With `center="mean"` the tail determines the location, so it enters the likelihood.
    if np.isinf([cutoffs, window]).all() or isinstance(distribution.center, str):
        return distribution
    if distribution.center is not None:
        # The centering quantile must stay between the cutoffs in every draw.
        points = np.hstack([cutoffs + is_centered * distribution.shift, distribution.shift])
        cutoffs = np.array([points[:, [0, 2]].min(), points[:, 1:].max()])
    density = distribution.density
    hazard_ratios, mass_ratios = _generate_ratios(hash_draws(density.tilt), 0)
    for side, cutoff in enumerate(cutoffs):
        if density.grid.support[0] < cutoff < density.grid.support[1]:
            density = rescale_grid_hazard(density, cutoff, bool(side), hazard_ratios[side])
    distribution = replace(distribution, density=density)
    # A centering quantile depends on the mass outside the window, which then enters the likelihood.
    if np.isinf(window).all() or distribution.center is not None:
        return distribution
    return reweight_draws(distribution, window, mass_ratios)


def find_group_cutoffs(
    observations: Observations | None, design: RegressionDesign, covariates: Array
) -> Array:
    """Return cutoffs with shape (group, side); the last group is the new one, or the only one.

    A group whose outermost row is censored has a separate cutoff on that side.
    """
    first_covariate = design.covariates[0]
    group_count = len(first_covariate.levels) if first_covariate.allows_new_level else 0
    cutoffs = np.tile(
        find_cutoffs([] if observations is None else [observations]), (group_count + 1, 1)
    )
    if observations is None or not group_count or np.isinf(cutoffs).all():
        return cutoffs
    codes = covariates[:, 0].astype(int)
    boundaries = np.cumsum(np.bincount(codes))[:-1]
    for code, indices in enumerate(np.split(np.argsort(codes, kind="stable"), boundaries)):
        if observations.counts[indices].sum() < _MIN_GROUP_SIZE:
            continue
        group = observations.select_rows(indices)
        group_cutoffs, values = find_cutoffs([group]), group.values
        is_extreme_censored = [
            (group.lower[values == values.min()] <= observations.domain.lower).any(),
            (group.upper[values == values.max()] >= observations.domain.upper).any(),
        ]
        cutoffs[code] = np.where(
            np.isfinite(group_cutoffs) & is_extreme_censored, group_cutoffs, cutoffs[code]
        )
    return cutoffs


def get_group_indices(group_cutoffs: Array, covariates: Array) -> Array:
    """Return the row of `group_cutoffs` that applies to each row of `covariates`."""
    if len(group_cutoffs) == 1:
        return np.zeros(len(covariates), dtype=int)
    return covariates[:, 0].astype(int)


@dataclass(frozen=True, eq=False)
class ConditionalExtrapolation:
    """The `cutoffs` of :func:`find_group_cutoffs`, the hull of the windows, and a seed per draw."""

    cutoffs: Array
    window: Array
    seeds: Array

    def rescale_distribution(
        self, distribution: RowwiseDistribution, seeds: Array, covariates: Array
    ) -> RowwiseDistribution:
        """Apply independent ratios by group to `distribution`; `seeds` broadcast to its rows."""
        groups = get_group_indices(self.cutoffs, covariates)
        hazard_ratios, mass_ratios = _generate_ratios(seeds, groups)
        tails = tuple(
            HazardRatio(bool(side), cutoffs[groups], hazard_ratios[side])
            for side, cutoffs in enumerate(self.cutoffs.T)
            if np.isfinite(cutoffs).all()
        )
        distribution = replace(
            distribution, density=HazardRescaledMixture(**vars(distribution.density), tails=tails)
        )
        if np.isinf(self.window).all():
            return distribution
        return reweight_rows(distribution, self.window, mass_ratios)

    def insert_cutoffs(self, grid: Grid, row: Array) -> Grid:
        """Return `grid` with knots at the window and at the cutoffs for the covariates `row`."""
        (group,) = get_group_indices(self.cutoffs, row[None])
        for side in range(2):
            for cutoff in np.unique([self.cutoffs[group, side], self.window[side]]):
                if np.isfinite(cutoff):
                    grid = insert_cutoff(grid, cutoff, bool(side))
        return grid
