"""A mixed discrete-continuous distribution: a grid density, optionally centered, plus atoms."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.distributions.grid_density import GridDensity
from pymc_npdensity.distributions.quadrature import build_quadrature_rule
from pymc_npdensity.numerics.special import HUGE, TINY, Array, Tensor, logaddexp

_CONTINUOUS = -1
"""The index of the continuous part in `masses`."""


@lru_cache(maxsize=8)
def compute_mean_weights(grid: Grid) -> tuple[Array, Array]:
    """Return nodes x and weights w such that a density on `grid` has the mean exp(tilt(x)) @ w."""

    def compute_base_pdf(x: Array) -> Array:
        return np.exp(grid.base.logpdf(x))

    rule = build_quadrature_rule(grid).refine_panels(compute_base_pdf)
    nodes, weights = rule.nodes
    base_pdf = compute_base_pdf(nodes)
    if np.isinf(rule.integrate(np.abs(nodes) * base_pdf)):
        raise ValueError('Tails this heavy have no mean: use center="median".')
    weights = weights * nodes * base_pdf
    is_significant = np.abs(weights) > 1e-14 * np.abs(weights).max()
    return nodes[is_significant], weights[is_significant]


@dataclass(frozen=True, eq=False)
class MixedDistribution:
    """A `Distribution` with the continuous part `density` and point masses at `atoms`.

    Attributes
    ----------
    masses : (atom + 1,) or (draw, atom + 1) array, or None without atoms
        The probability of each atom, followed by that of the continuous part.
    center : "mean", float or None
        The density is shifted so that its mean, or its quantile at this level, is 0.
    """

    density: GridDensity
    atoms: tuple[float, ...] = ()
    masses: Tensor = None
    center: float | str | None = None

    @property
    def grid(self) -> Grid:
        """The grid of the continuous part."""
        return self.density.grid

    @cached_property
    def shift(self) -> Tensor:
        """The offset that maps a centered value to the grid's coordinate."""
        density, xp = self.density, self.density.xp
        if isinstance(self.center, str):
            nodes, weights = compute_mean_weights(density.grid)
            ratios = xp.exp(density.evaluate_tilt(xp.squeeze(nodes)))
            return xp.sum(ratios * weights, axis=-1, keepdims=True)
        assert self.center is not None
        level = xp.zeros(1) + self.center
        return density.quantile(level, 1 - level)

    def select_rows(self, rows: Array) -> MixedDistribution:
        """Return the distribution of the observations at `rows`, which here is the same for all."""
        return self

    def _get_broadcast_shift(self) -> Tensor:
        return self.shift[0] if self.shift.ndim == 1 else self.shift

    def _map_to_grid(self, x: Tensor) -> Tensor:
        return x if self.center is None else x + self._get_broadcast_shift()

    def _map_from_grid(self, x: Tensor) -> Tensor:
        return x if self.center is None else x - self._get_broadcast_shift()

    def _get_mass(self, index: int) -> Tensor:
        return self.masses[index] if self.masses.ndim == 1 else self.masses[:, index, None]

    def _add_atom_masses(self, log_probability: Tensor, *indicators: Tensor) -> Tensor:
        """Return the log probability of an event from that under `density`.

        `indicators` say for each atom whether it belongs to the event.
        """
        if not self.atoms:
            return log_probability
        xp = self.density.xp
        atom_mass = sum(self._get_mass(i) * indicator for i, indicator in enumerate(indicators))
        log_continuous = log_probability + xp.log(self._get_mass(_CONTINUOUS))
        log_total = logaddexp(
            xp.maximum(log_continuous, -HUGE), xp.log(xp.maximum(atom_mass, TINY)), xp
        )
        return xp.where(atom_mass > 0, xp.minimum(log_total, 0.0), log_continuous)

    def logpdf(self, x: Tensor) -> Tensor:
        """Return the log density of the continuous part, whose integral excludes the atoms."""
        logpdf = self.density.logpdf(self._map_to_grid(x))
        return logpdf + self.density.xp.log(self._get_mass(_CONTINUOUS)) if self.atoms else logpdf

    def logp(self, x: Tensor) -> Tensor:
        """Return the log probability at an atom, and the log density elsewhere."""
        xp, logp = self.density.xp, self.logpdf(x)
        for index, atom in enumerate(self.atoms):
            # `==` is not elementwise for PyTensor variables.
            logp = xp.where((x >= atom) & (x <= atom), xp.log(self._get_mass(index)), logp)
        return logp

    def logcdf(self, x: Tensor) -> Tensor:
        """Return log P(X <= x)."""
        logcdf = self.density.logcdf(self._map_to_grid(x))
        return self._add_atom_masses(logcdf, *(x >= atom for atom in self.atoms))

    def logsf(self, x: Tensor) -> Tensor:
        """Return log P(X > x)."""
        logsf = self.density.logsf(self._map_to_grid(x))
        return self._add_atom_masses(logsf, *(x < atom for atom in self.atoms))

    def compute_interval_logp(self, lower: Tensor, upper: Tensor) -> Tensor:
        """Return log P(lower < X <= upper). On a circle the arc may wrap around once."""
        grid, xp = self.density.grid, self.density.xp
        direct = self._compute_unwrapped_logp(lower, upper)
        if grid.period is None:
            return direct
        start, stop = grid.support
        offset = xp.where(lower < start, grid.period, -grid.period)
        is_wrapping = (upper - lower < grid.period) & ((lower < start) | (upper >= stop))
        wrapped = self._compute_unwrapped_logp(lower + offset, upper + offset)
        return xp.where(is_wrapping, logaddexp(direct, wrapped, xp), direct)

    def _compute_unwrapped_logp(self, lower: Tensor, upper: Tensor) -> Tensor:
        logp = self.density.compute_interval_logp(
            self._map_to_grid(lower), self._map_to_grid(upper)
        )
        return self._add_atom_masses(
            logp, *((lower < atom) & (upper >= atom) for atom in self.atoms)
        )

    def quantile(self, p: Tensor, q: Tensor) -> Tensor:
        """Return the smallest x with P(X <= x) >= `p`, where `q` is 1 - `p`."""
        if not self.atoms:
            return self._map_from_grid(self.density.quantile(p, q))
        xp, continuous_mass = self.density.xp, self._get_mass(_CONTINUOUS)
        excesses = [p - xp.exp(self.logcdf(xp.zeros(1) + atom)) for atom in self.atoms]
        # A level within an atom's jump gives that atom. Other levels exclude the atoms' masses.
        masses_above = [
            xp.clip(-excess, 0.0, self._get_mass(index)) for index, excess in enumerate(excesses)
        ]
        mass_below = sum(self._get_mass(index) - mass for index, mass in enumerate(masses_above))
        x = self.density.quantile(
            (p - mass_below) / continuous_mass, (q - sum(masses_above)) / continuous_mass
        )
        for index, excess in enumerate(excesses):
            x = xp.where((excess <= 0) & (excess > -self._get_mass(index)), self.atoms[index], x)
        return x
