"""A density on a grid, with its cdf, survival function and quantiles in closed form."""

from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np

from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.numerics.special import (
    HUGE,
    TINY,
    Array,
    Tensor,
    log1mexp,
    log_exprel,
    log_sigmoid,
    logaddexp,
    logsumexp,
)


def _compute_log_cell_masses(grid: Grid, tilt: Tensor, xp: Any) -> Tensor:
    if grid.is_piecewise_constant:
        return grid.log_base_masses + tilt
    return grid.log_base_masses + tilt[..., :-1] + log_exprel(tilt[..., 1:] - tilt[..., :-1], xp)


def normalize_tilt(grid: Grid, tilt: Tensor, xp: Any = np) -> Tensor:
    """Return `tilt` plus the constant that makes its density integrate to 1."""
    return tilt - logsumexp(_compute_log_cell_masses(grid, tilt, xp), xp)


def _invert_exponential_cdf(probability: Tensor, slope: Tensor, xp: Any) -> Tensor:
    """Return the quantile of the density proportional to exp(slope t) on [0, 1]."""
    is_flat = xp.abs(slope) < 1e-8
    slope = xp.where(is_flat, 1.0, slope)
    direct_form = xp.log1p(probability * xp.expm1(xp.clip(slope, -30.0, 30.0)))
    log_space_form = logaddexp(
        xp.log(xp.maximum(1 - probability, TINY)), xp.log(xp.maximum(probability, TINY)) + slope, xp
    )
    t = xp.where(xp.abs(slope) < 30, direct_form, log_space_form) / slope
    return xp.clip(xp.where(is_flat, probability, t), 0, 1)


@dataclass(frozen=True, eq=False)
class GridDensity:
    """The `Distribution` with the normalized `tilt` on `grid`.

    With NumPy, `tilt` may have shape (draw, grid.size). `xp` is the array namespace.
    """

    grid: Grid
    tilt: Tensor
    xp: Any = np

    def __reduce__(self) -> tuple[Any, ...]:
        # A module cannot be pickled, and fits are sent between processes.
        return _unpickle_grid_density, (self.grid, self.tilt, self.xp.__name__)

    @cached_property
    def log_masses(self) -> Tensor:
        """The log probability of each cell."""
        return _compute_log_cell_masses(self.grid, self.tilt, self.xp)

    @cached_property
    def _mass_below(self) -> Tensor:
        """The total probability of the cells below each cell."""
        return self._compute_exclusive_cumsum(self.xp.exp(self.log_masses))

    @cached_property
    def _mass_above(self) -> Tensor:
        """The total probability of the cells above each cell."""
        return self._compute_exclusive_cumsum(self.xp.exp(self.log_masses)[..., ::-1])[..., ::-1]

    def _compute_exclusive_cumsum(self, masses: Tensor) -> Tensor:
        padded = self.xp.concatenate([self.xp.zeros_like(masses[..., :1]), masses], axis=-1)
        return self.xp.cumsum(padded, axis=-1)[..., :-1]

    def _gather_cells(self, values: Tensor, cell: Tensor) -> Tensor:
        """Index the last axis of `values`; a 2-D `cell` has one row for each draw."""
        if values.ndim == 1:
            return values[cell]
        return values[:, cell] if cell.ndim == 1 else np.take_along_axis(values, cell, axis=-1)

    def _search_cells(self, cumulative: Tensor, levels: Tensor) -> Tensor:
        """Return `searchsorted(cumulative, levels)` for each draw."""
        if cumulative.ndim == 1:
            return self.xp.searchsorted(cumulative, levels)
        levels = np.broadcast_to(levels, (len(cumulative), levels.shape[-1]))
        return np.array(list(map(np.ndarray.searchsorted, cumulative, levels, strict=True)))

    def _get_linear_coefficients(self, cell: Tensor) -> tuple[Tensor, Tensor]:
        """Return the tilt at the lower end of each cell, and its increase over the cell."""
        intercept = self._gather_cells(self.tilt, cell)
        if self.grid.is_piecewise_constant:
            return intercept, 0.0
        return intercept, self._gather_cells(self.tilt, cell + 1) - intercept

    def evaluate_tilt(self, x: Tensor) -> Tensor:
        """Return the log ratio of the density to the base at points of the support."""
        if self.grid.is_piecewise_constant:
            return self._gather_cells(self.tilt, self.grid.find_cells(x, self.xp))
        cell, log_below, _ = self.grid.locate_points(x, self.xp)
        intercept, slope = self._get_linear_coefficients(cell)
        return intercept + slope * self.xp.exp(log_below)

    def logpdf(self, x: Tensor) -> Tensor:
        """Return the log density; -inf outside the support."""
        xp, (lower, upper) = self.xp, self.grid.support
        x = self.grid.wrap_points(x, xp)
        clipped = self.grid.clip(x, xp)
        is_outside = (x < lower) | (x > upper) | xp.isinf(x)
        return self.evaluate_tilt(clipped) + xp.where(
            is_outside, -np.inf, self.grid.base.logpdf(clipped, xp)
        )

    def _compute_log_tail(self, x: Tensor, is_upper: bool) -> Tensor:
        """Return log P(X > x) if `is_upper`, else log P(X <= x), with a finite lower bound."""
        xp = self.xp
        cell, log_below, log_above = self.grid.locate_points(self.grid.clip(x, xp), xp)
        intercept, slope = self._get_linear_coefficients(cell)
        if is_upper:
            log_fraction, cumulative = log_above, self._mass_above
            intercept, slope = intercept + slope, -slope
        else:
            log_fraction, cumulative = log_below, self._mass_below
        log_partial_cell = xp.take(self.grid.log_base_masses, cell) + log_fraction + intercept
        if not self.grid.is_piecewise_constant:
            log_partial_cell = log_partial_cell + log_exprel(slope * xp.exp(log_fraction), xp)
        full_cells = self._gather_cells(cumulative, cell)
        log_full_cells = xp.where(full_cells > 0, xp.log(xp.maximum(full_cells, TINY)), -HUGE)
        return xp.minimum(logaddexp(log_full_cells, log_partial_cell, xp), 0.0)

    def logcdf(self, x: Tensor) -> Tensor:
        """Return log P(X <= x)."""
        xp, (lower, upper) = self.xp, self.grid.support
        logcdf = self._compute_log_tail(x, is_upper=False)
        return xp.where(x <= lower, -np.inf, xp.where(x >= upper, 0.0, logcdf))

    def logsf(self, x: Tensor) -> Tensor:
        """Return log P(X > x)."""
        xp, (lower, upper) = self.xp, self.grid.support
        logsf = self._compute_log_tail(x, is_upper=True)
        return xp.where(x >= upper, -np.inf, xp.where(x <= lower, 0.0, logsf))

    def compute_interval_logp(self, lower: Tensor, upper: Tensor) -> Tensor:
        """Return log P(lower < X <= upper), from the smaller tail to avoid cancellation."""
        xp = self.xp
        logcdf = self._compute_log_tail(upper, is_upper=False)
        logsf = self._compute_log_tail(lower, is_upper=True)
        from_cdf = logcdf + log1mexp(self._compute_log_tail(lower, is_upper=False) - logcdf, xp)
        from_sf = logsf + log1mexp(self._compute_log_tail(upper, is_upper=True) - logsf, xp)
        return xp.where(logcdf < logsf, from_cdf, from_sf)

    def quantile(self, p: Tensor, q: Tensor) -> Tensor:
        """Return the point with probability `p` below it and `q` = 1 - `p` above it."""
        xp, last_cell = self.xp, self.grid.cell_count - 1
        is_lower_half = p < 0.5
        cell = xp.where(
            is_lower_half,
            self._search_cells(self._mass_below[..., 1:], p),
            last_cell - self._search_cells(self._mass_above[..., :-1][..., ::-1], q),
        )
        cell_mass = xp.maximum(xp.exp(self._gather_cells(self.log_masses, cell)), TINY)
        remainder = xp.where(
            is_lower_half,
            p - self._gather_cells(self._mass_below, cell),
            q - self._gather_cells(self._mass_above, cell),
        )
        fraction = xp.clip(remainder / cell_mass, 0.0, 1.0)
        below = xp.where(is_lower_half, fraction, 1 - fraction)
        above = xp.where(is_lower_half, 1 - fraction, fraction)
        if not self.grid.is_piecewise_constant:
            _, slope = self._get_linear_coefficients(cell)
            below = _invert_exponential_cdf(below, slope, xp)
            above = _invert_exponential_cdf(above, -slope, xp)
        lower, upper = self.grid.support
        x = self.grid.compute_points(cell, below, above, xp)
        return xp.where(p <= 0, lower, xp.where(q <= 0, upper, x))


def _unpickle_grid_density(grid: Grid, tilt: Tensor, namespace: str) -> GridDensity:
    return GridDensity(grid, tilt, import_module(namespace))


@dataclass(frozen=True, eq=False)
class TabulatedBase:
    """A fixed grid density, as the `BaseDistribution` of another grid."""

    grid: Grid
    tilt: Array

    @property
    def support(self) -> tuple[float, float]:
        return self.grid.support

    def _build_density(self, xp: Any) -> GridDensity:
        # `squeeze` converts the array to a constant of the namespace.
        return GridDensity(self.grid, xp.squeeze(self.tilt), xp)

    def logpdf(self, x: Tensor, xp: Any = np) -> Tensor:
        return self._build_density(xp).logpdf(x)

    def logit(self, x: Tensor, xp: Any = np) -> Tensor:
        density = self._build_density(xp)
        return density._compute_log_tail(x, False) - density._compute_log_tail(x, True)

    def from_logit(self, z: Tensor, xp: Any = np) -> Tensor:
        p, q = xp.exp(log_sigmoid(z, xp)), xp.exp(log_sigmoid(-z, xp))
        return self._build_density(xp).quantile(p, q)
