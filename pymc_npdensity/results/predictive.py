"""The posterior predictive distribution: the mean of the draws (Barron 1988, section 1)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pymc_npdensity.distributions.draws import count_draws
from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.distributions.grid_density import GridDensity, normalize_tilt
from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.numerics.chunking import split_into_chunks
from pymc_npdensity.numerics.special import Array, log_mean_exp

_MAX_EXACT_POINTS = 20_000
"""With more points than this, the tabulated mean replaces the mean over the draws."""
_MAX_REFINED_QUANTILES = 2_000
"""With more levels than this, the quantiles of the tabulated mean get no Newton step."""
_TARGET_CELL_COUNT = 4_000
_MIN_SUBDIVISIONS, _MAX_SUBDIVISIONS = 2, 12
_TABULATED_VALUES_PER_POINT = 4


def _subdivide_grid(grid: Grid) -> Grid:
    """Return a piecewise linear grid that splits each cell into parts of equal base mass."""
    part_count = int(
        np.clip(_TARGET_CELL_COUNT // grid.cell_count, _MIN_SUBDIVISIONS, _MAX_SUBDIVISIONS)
    )
    cells = np.repeat(np.arange(grid.cell_count), part_count - 1)
    fractions = np.tile(np.arange(1, part_count) / part_count, grid.cell_count)
    knots = np.unique(np.r_[grid.knots, grid.compute_points(cells, fractions, 1 - fractions)])
    return Grid(grid.base, knots, is_circular=grid.is_circular)


@dataclass(frozen=True, eq=False)
class PredictiveDistribution:
    """The equally weighted mixture of `draws`, as a `Distribution` without a draw axis.

    `exact_mean` is the analytic posterior mean, if a conjugate fit stored it.
    """

    draws: MixedDistribution
    exact_mean: MixedDistribution | None = None

    @property
    def _is_tabulation_exact(self) -> bool:
        """Whether `density` is exact: a mean of step functions on one grid is a step function."""
        return self.draws.density.grid.is_piecewise_constant and self.draws.center is None

    @cached_property
    def shift(self) -> float:
        """The offset that maps a value to the coordinate of `density`."""
        return 0.0 if self.draws.center is None else float(self.draws.shift.mean())

    @cached_property
    def density(self) -> MixedDistribution:
        """The predictive distribution tabulated on one grid, before centering."""
        if self.exact_mean is not None:
            return self.exact_mean
        draws, grid = self.draws, self.draws.density.grid
        log_continuous_mass = np.log(draws.masses[:, -1:]) if draws.atoms else 0.0
        if self._is_tabulation_exact:
            tilt = log_mean_exp(draws.density.tilt + log_continuous_mass)
        else:
            grid = _subdivide_grid(grid)
            interior_knots = grid.knots[1:-1]
            logpdf = self._average_draws(MixedDistribution.logpdf, interior_knots - self.shift)
            first, last = log_mean_exp(draws.density.tilt[:, [0, -1]] + log_continuous_mass)
            tilt = np.r_[first, logpdf - grid.base.logpdf(interior_knots), last]
        masses = draws.masses.mean(axis=0) if draws.atoms else None
        return MixedDistribution(GridDensity(grid, normalize_tilt(grid, tilt)), draws.atoms, masses)

    @property
    def continuous_density(self) -> MixedDistribution:
        """`density`, with a piecewise constant tilt interpolated so that it has a gradient."""
        distribution, grid = self.density, self.density.density.grid
        if not grid.is_piecewise_constant:
            return distribution
        levels = np.pad(distribution.density.tilt, 1, "wrap" if grid.is_circular else "edge")
        grid = replace(grid, is_piecewise_constant=False)
        tilt = normalize_tilt(grid, np.logaddexp(levels[1:], levels[:-1]))
        return replace(distribution, density=GridDensity(grid, tilt))

    def _average_draws(self, method: Callable[..., Array], *points: Array) -> Array:
        """Return the log of the mean over the draws of `exp(method(draws, *points))`."""
        draw_count = count_draws(self.draws)
        chunks = zip(*(split_into_chunks(x, draw_count) for x in points), strict=True)
        return np.concatenate([log_mean_exp(method(self.draws, *chunk)) for chunk in chunks])

    def _evaluate_tabulated(self, method: Callable[..., Array], *points: Array) -> Array:
        """Return `method(density, *points)`, computed in chunks."""
        chunks = zip(
            *(split_into_chunks(x, _TABULATED_VALUES_PER_POINT) for x in points), strict=True
        )
        return np.concatenate([method(self.density, *chunk) for chunk in chunks])

    def _evaluate_method(self, method: Callable[..., Array], *points: Array) -> Array:
        """Return the predictive value of `method`, a log density or log probability of a draw."""
        if self._is_tabulation_exact or len(points[0]) > _MAX_EXACT_POINTS:
            return self._evaluate_tabulated(method, *(x + self.shift for x in points))
        return self._average_draws(method, *points)

    def logpdf(self, x: Array) -> Array:
        """Return the log density of the continuous part."""
        return self._evaluate_method(MixedDistribution.logpdf, x)

    def logcdf(self, x: Array) -> Array:
        """Return log P(X <= x)."""
        return self._evaluate_method(MixedDistribution.logcdf, x)

    def logsf(self, x: Array) -> Array:
        """Return log P(X > x)."""
        return self._evaluate_method(MixedDistribution.logsf, x)

    def compute_interval_logp(self, lower: Array, upper: Array) -> Array:
        """Return log P(lower < X <= upper)."""
        return self._evaluate_method(MixedDistribution.compute_interval_logp, lower, upper)

    def continuous_quantile(self, levels: Array) -> Array:
        """Return the quantiles of the tabulated continuous part, without the atoms."""
        return self.density.density.quantile(levels, 1 - levels) - self.shift

    def continuous_logcdf(self, x: Array) -> Array:
        """Return the log cdf of the tabulated continuous part, without the atoms."""
        return self.density.density.logcdf(x + self.shift)

    def tabulated_quantile(self, p: Array, q: Array) -> Array:
        """Return the quantiles of the tabulated mean at the levels `p` = 1 - `q`."""
        return self._evaluate_tabulated(MixedDistribution.quantile, p, q) - self.shift

    def quantile(self, p: Array, q: Array) -> Array:
        """Return the quantiles of the tabulated mean, refined by one Newton step if few."""
        x = self.tabulated_quantile(p, q)
        if self._is_tabulation_exact or len(x) > _MAX_REFINED_QUANTILES:
            return x
        is_continuous = (p > 0) & (q > 0) & ~np.isin(x, self.draws.atoms)
        x[is_continuous] = self._refine_quantiles(
            x[is_continuous], p[is_continuous], q[is_continuous]
        )
        return x

    def _refine_quantiles(self, x: Array, p: Array, q: Array) -> Array:
        """Return `x` after one Newton step on the exact predictive cdf."""
        is_lower_half = p < 0.5
        residual = np.empty(len(x))
        residual[is_lower_half] = np.exp(self.logcdf(x[is_lower_half])) - p[is_lower_half]
        residual[~is_lower_half] = q[~is_lower_half] - np.exp(self.logsf(x[~is_lower_half]))
        step = residual / np.exp(self.logpdf(x))
        # The step is unreliable where the density is near 0, so it is limited to adjacent cells.
        knots = self.density.density.grid.knots - self.shift
        cells = knots[1:-1].searchsorted(x)
        lower, upper = knots[np.maximum(cells - 1, 0)], knots[np.minimum(cells + 2, len(knots) - 1)]
        return np.where(np.isfinite(step), np.clip(x - step, lower, upper), x)
