"""Multiply the hazard beyond a cutoff by a ratio, without changing the mass beyond that cutoff.

If H is the cumulative hazard from the cutoff, the log survival function changes by -(ratio - 1) H.
Below a lower cutoff the same holds for the reversed hazard and the cdf.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.distributions.grid_density import GridDensity, normalize_tilt
from pymc_npdensity.distributions.mixture import LocationScaleMixture
from pymc_npdensity.distributions.support_transform import MAX_MAGNITUDE
from pymc_npdensity.numerics.special import TINY, Array, log1mexp, logsumexp

_MAX_GRID_HAZARD = 30.0
_MAX_MIXTURE_HAZARD = 10.0
"""The cumulative hazard after which the ratio is 1 again, which preserves the tail index."""


def insert_cutoff(grid: Grid, cutoff: float, is_upper: bool) -> Grid:
    """Return `grid` with knots that let the density jump just beyond `cutoff`."""
    knots = [cutoff]
    if not grid.is_piecewise_constant:
        spacing = np.abs(grid.knots[grid.knots != cutoff] - cutoff).min()
        knots.append(cutoff + (1e-6 if is_upper else -1e-6) * spacing)
    return replace(grid, knots=np.unique(np.r_[grid.knots, knots]))


def refine_at_cutoff(
    density: GridDensity, cutoff: float, is_upper: bool
) -> tuple[GridDensity, Array, Array]:
    """Return a copy of `density` with knots at `cutoff`, its tilt's points and their tail mask."""
    grid = insert_cutoff(density.grid, cutoff, is_upper)
    points = grid.compute_cell_medians() if grid.is_piecewise_constant else grid.clip(grid.knots)
    is_beyond = points > cutoff if is_upper else points < cutoff
    return GridDensity(grid, density.evaluate_tilt(points)), points, is_beyond


def rescale_grid_hazard(
    density: GridDensity, cutoff: float, is_upper: bool, ratio: Array
) -> GridDensity:
    """Return `density`, a batch of draws, with its hazard beyond `cutoff` times `ratio`."""
    refined, points, is_beyond = refine_at_cutoff(density, cutoff, is_upper)
    grid, tilt, ratio = refined.grid, refined.tilt, ratio[:, None]
    is_tail_cell = grid.knots[:-1] >= cutoff if is_upper else grid.knots[1:] <= cutoff

    # An outermost knot has infinite cumulative hazard, so it uses the value of its neighbor.
    log_tail = density.logsf if is_upper else density.logcdf
    tail_points = points if grid.is_piecewise_constant else np.clip(points, points[1], points[-2])
    hazard = log_tail(np.array([cutoff])) - log_tail(tail_points[is_beyond])
    log_mass = logsumexp(GridDensity(grid, tilt).log_masses[:, is_tail_cell])
    tilt[:, is_beyond] += np.log(ratio) - (ratio - 1) * np.clip(hazard, 0, _MAX_GRID_HAZARD)
    tilt[:, is_beyond] += log_mass - logsumexp(GridDensity(grid, tilt).log_masses[:, is_tail_cell])
    return GridDensity(grid, np.asfortranarray(normalize_tilt(grid, tilt)))


class HazardRatio(NamedTuple):
    """The hazard ratio of one tail. The last axis of `cutoff` and `ratio` indexes rows."""

    is_upper: bool
    cutoff: Array
    ratio: Array

    def is_beyond(self, y: Array) -> Array:
        """Return whether each point is strictly beyond the cutoff."""
        return y > self.cutoff if self.is_upper else y < self.cutoff


@dataclass(frozen=True, eq=False)
class HazardRescaledMixture(LocationScaleMixture):
    """A NumPy :class:`LocationScaleMixture` whose hazard is rescaled in its `tails`.

    A cutoff falls at a different point of the common grid for each row and draw, so the ratio is
    applied in closed form instead of being tabulated.
    """

    tails: tuple[HazardRatio, ...] = ()

    def select_rows(self, rows: Array) -> LocationScaleMixture:
        tails = tuple(
            HazardRatio(tail.is_upper, tail.cutoff[rows], tail.ratio[..., rows])
            for tail in self.tails
        )
        selected = super().select_rows(rows)
        assert isinstance(selected, HazardRescaledMixture)
        return replace(selected, tails=tails)

    def _compute_log_tail(self, y: Array, is_upper: bool) -> Array:
        """Return the log sf or the log cdf before rescaling."""
        return super().logsf(y) if is_upper else super().logcdf(y)

    def _compute_hazard(self, tail: HazardRatio, log_tail: Array) -> Array:
        """Return the clipped cumulative hazard from the cutoff to the level `log_tail`."""
        hazard = self._compute_log_tail(tail.cutoff, tail.is_upper) - log_tail
        return np.clip(np.nan_to_num(hazard), 0, _MAX_MIXTURE_HAZARD)

    def logpdf(self, y: Array) -> Array:
        values = super().logpdf(y)
        for tail in self.tails:
            if (is_beyond := tail.is_beyond(y)).any():
                hazard = self._compute_hazard(tail, self._compute_log_tail(y, tail.is_upper))
                change = np.log(tail.ratio) * (hazard < _MAX_MIXTURE_HAZARD)
                values = values + is_beyond * (change - (tail.ratio - 1) * hazard)
        return values

    def _compute_log_probability(self, y: Array, is_upper: bool) -> Array:
        values = self._compute_log_tail(y, is_upper)
        for tail in self.tails:
            if (is_beyond := tail.is_beyond(y)).any():
                is_same_side = tail.is_upper == is_upper
                log_tail = values if is_same_side else self._compute_log_tail(y, tail.is_upper)
                log_tail = log_tail - (tail.ratio - 1) * self._compute_hazard(tail, log_tail)
                values = np.where(
                    is_beyond, log_tail if is_same_side else log1mexp(log_tail), values
                )
        return values

    def logcdf(self, y: Array) -> Array:
        return self._fill_outside_support(y, self._compute_log_probability(y, False), -np.inf, 0.0)

    def logsf(self, y: Array) -> Array:
        return self._fill_outside_support(y, self._compute_log_probability(y, True), 0.0, -np.inf)

    def compute_interval_logp(self, lower: Array, upper: Array) -> Array:
        values = super().compute_interval_logp(lower, upper)
        start, stop = np.clip(self.transform.support, -MAX_MAGNITUDE, MAX_MAGNITUDE)
        for tail in self.tails:
            # Only an endpoint strictly inside a tail changes the probability of an interval.
            changes = [tail.is_beyond(y) & (y > start) & (y < stop) for y in (lower, upper)]
            if (is_changed := changes[0] | changes[1]).any():
                outer, inner = (upper, lower) if tail.is_upper else (lower, upper)
                log_tail = self.logsf if tail.is_upper else self.logcdf
                log_inner = log_tail(inner)
                changed = log_inner + log1mexp(log_tail(outer) - log_inner)
                values = np.where(is_changed, changed, values)
        return values

    def quantile(self, p: Array, q: Array) -> Array:
        for tail in self.tails:
            level, complement = (q, p) if tail.is_upper else (p, q)
            log_mass = self._compute_log_tail(tail.cutoff, tail.is_upper)
            hazard = log_mass - np.log(np.maximum(level, TINY))
            is_beyond = (hazard > 0) & (level > 0)
            hazard -= (tail.ratio - 1) * np.clip(hazard / tail.ratio, 0, _MAX_MIXTURE_HAZARD)
            level = np.where(is_beyond, np.exp(log_mass - hazard), level)
            complement = np.where(is_beyond, 1 - level, complement)
            p, q = (complement, level) if tail.is_upper else (level, complement)
        return super().quantile(p, q)
