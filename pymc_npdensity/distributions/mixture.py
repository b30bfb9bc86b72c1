"""Conditional distributions: for each row, a shifted and scaled mixture of grid densities."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.distributions.grid_density import GridDensity
from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.distributions.support_transform import MAX_MAGNITUDE, SupportTransform
from pymc_npdensity.numerics.root_finding import Bracket, build_newton_step, iterate_until_converged
from pymc_npdensity.numerics.special import HUGE, TINY, Array, Tensor


@dataclass(frozen=True, eq=False)
class _IndexedGridDensity(GridDensity):
    """A view of the batch `source` in which each point evaluates the density at its `indices`."""

    indices: Any = None
    source: Any = None

    @property
    def log_masses(self) -> Tensor:
        return self.source.log_masses

    @property
    def _mass_below(self) -> Tensor:
        return self.source._mass_below

    @property
    def _mass_above(self) -> Tensor:
        return self.source._mass_above

    def _gather_cells(self, values: Tensor, cell: Tensor) -> Tensor:
        return values[self.indices, cell]

    def _search_cells(self, cumulative: Tensor, levels: Tensor) -> Tensor:
        # A branch-free binary search, which also builds a graph.
        last_cell, cell = self.grid.cell_count - 1, 0 * self.indices
        for step in 2 ** np.arange(last_cell.bit_length())[::-1]:
            candidate = self.xp.minimum(cell + step, last_cell)
            cell = self.xp.where(cumulative[self.indices, candidate - 1] < levels, candidate, cell)
        return cell


@dataclass(frozen=True, eq=False)
class LocationScaleMixture:
    """A `Distribution` that differs by row, which is the last axis.

    The standardized value v = pivot + (transform(y) - loc) / scale follows a mixture of grid
    densities.

    Attributes
    ----------
    components : GridDensity
        A batch of all available component densities.
    component_indices, weights : (component, ..., row) arrays
        The components that each row mixes, and their probabilities.
    solve : callable
        Iterates a root-finding step. A graph needs a different loop from NumPy's.
    """

    components: GridDensity
    component_indices: Array
    weights: Array
    loc: Tensor
    log_scale: Tensor
    transform: SupportTransform
    pivot: float
    solve: Callable[[Callable[..., Bracket], Bracket], Tensor] = iterate_until_converged

    @property
    def xp(self) -> Any:
        """The array namespace."""
        return self.components.xp

    @property
    def grid(self) -> Grid:
        """The grid of the standardized value."""
        return self.components.grid

    def select_rows(self, rows: Array) -> LocationScaleMixture:
        """Return the distributions at the indices `rows`."""
        row_fields = ("component_indices", "weights", "loc", "log_scale")
        return replace(self, **{name: getattr(self, name)[..., rows] for name in row_fields})

    @property
    def _row_components(self) -> GridDensity:
        return _IndexedGridDensity(
            self.grid, self.components.tilt, self.xp, self.component_indices, self.components
        )

    def _standardize_values(self, y: Tensor) -> Tensor:
        transformed = self.transform.to_real_line(y, self.xp)[0]
        return self.pivot + (transformed - self.loc) * self.xp.exp(-self.log_scale)

    def _mix_components(self, log_values: Tensor) -> Tensor:
        """Return the log of the weighted sum of `exp(log_values)` over the first axis."""
        xp = self.xp
        if len(self.component_indices) == 1:
            return log_values[0]
        log_terms = xp.maximum(log_values, -HUGE) + np.log(np.maximum(self.weights, TINY))
        maximum = xp.max(log_terms, axis=0)
        return maximum + xp.log(xp.sum(xp.exp(log_terms - maximum), axis=0))

    def _fill_outside_support(
        self, y: Tensor, values: Tensor, below: float, above: float
    ) -> Tensor:
        """Return `values`, with `below` or `above` where `y` is at or beyond a support bound."""
        xp, (lower, upper) = self.xp, self.transform.support
        return xp.where(y <= lower, below, xp.where(y >= upper, above, values))

    def logpdf(self, y: Tensor) -> Tensor:
        """Return the log density; -inf at and beyond the bounds of the support."""
        logpdf = self._mix_components(self._row_components.logpdf(self._standardize_values(y)))
        log_jacobian = self.transform.to_real_line(y, self.xp)[1] - self.log_scale
        return self._fill_outside_support(y, logpdf + log_jacobian, -np.inf, -np.inf)

    def logcdf(self, y: Tensor) -> Tensor:
        """Return log P(Y <= y)."""
        logcdf = self._mix_components(self._row_components.logcdf(self._standardize_values(y)))
        return self._fill_outside_support(y, logcdf, -np.inf, 0.0)

    def logsf(self, y: Tensor) -> Tensor:
        """Return log P(Y > y)."""
        logsf = self._mix_components(self._row_components.logsf(self._standardize_values(y)))
        return self._fill_outside_support(y, logsf, 0.0, -np.inf)

    def compute_interval_logp(self, lower: Tensor, upper: Tensor) -> Tensor:
        """Return log P(lower < Y <= upper)."""
        lower, upper = self._standardize_values(lower), self._standardize_values(upper)
        return self._mix_components(self._row_components.compute_interval_logp(lower, upper))

    def quantile(self, p: Tensor, q: Tensor) -> Tensor:
        """Return the point with probability `p` below it and `q` = 1 - `p` above it."""
        xp, components = self.xp, self._row_components
        quantiles = xp.clip(components.quantile(p, q), -MAX_MAGNITUDE, MAX_MAGNITUDE)

        def compute_residual(v: Tensor) -> tuple[Tensor, Tensor]:
            cdf, sf, pdf = (
                xp.exp(self._mix_components(method(v)))
                for method in (components.logcdf, components.logsf, components.logpdf)
            )
            return xp.where(p < 0.5, cdf - p, q - sf), pdf

        v = xp.sum(quantiles * self.weights, axis=0)
        if len(self.component_indices) > 1:
            # The quantiles of the components bracket that of the mixture.
            bracket = xp.min(quantiles, axis=0), xp.max(quantiles, axis=0), v
            v = self.solve(build_newton_step(compute_residual, xp), bracket)
        y = self.transform.from_real_line(self.loc + (v - self.pivot) * xp.exp(self.log_scale), xp)
        return xp.where(p <= 0, self.transform.lower, xp.where(q <= 0, self.transform.upper, y))


@dataclass(frozen=True, eq=False)
class RowwiseDistribution(MixedDistribution):
    """A `LocationScaleMixture` plus atoms. `masses` has shape (atom + 1, ..., row)."""

    density: Any

    def select_rows(self, rows: Array) -> RowwiseDistribution:
        masses = self.masses[..., rows] if self.atoms else None
        return replace(self, density=self.density.select_rows(rows), masses=masses)

    def _get_mass(self, index: int) -> Tensor:
        return self.masses[index]
