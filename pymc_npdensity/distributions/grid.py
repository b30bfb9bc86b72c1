"""The partition on which every prior is tabulated."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pymc_npdensity.distributions.bases import BaseDistribution
from pymc_npdensity.numerics.special import (
    HUGE,
    TINY,
    Array,
    Tensor,
    log1mexp,
    log_sigmoid,
    logaddexp,
)

_BLOCK_SIZE = 1 << 16


class CellPosition(NamedTuple):
    """The cell of each point, and the log fractions of its base mass below and above the point."""

    cell: Tensor
    log_below: Tensor
    log_above: Tensor


def compute_log_mass_between(start: Tensor, stop: Tensor, xp: Any = np) -> Tensor:
    """Return log(sigmoid(stop) - sigmoid(start)), without cancellation in the tails or center."""
    return log1mexp(start - stop, xp) + log_sigmoid(stop, xp) + log_sigmoid(-start, xp)


@dataclass(frozen=True, eq=False)
class Grid:
    """Cells between ``knots``, measured by a base distribution.

    A density on the grid is q(x) = q0(x) g(Q0(x)) (Barron 1988, eq. 19). Its *tilt* is log g:
    one value per cell if `is_piecewise_constant`, else one value per knot, interpolated linearly
    in Q0(x). The first and last knots are the bounds of the support and may be infinite. If
    `is_circular`, they are the same point.
    """

    base: BaseDistribution
    knots: Array
    is_piecewise_constant: bool = False
    is_circular: bool = False

    @property
    def cell_count(self) -> int:
        """The number of cells."""
        return len(self.knots) - 1

    @property
    def size(self) -> int:
        """The length of a tilt."""
        return self.cell_count if self.is_piecewise_constant else self.cell_count + 1

    @property
    def support(self) -> tuple[float, float]:
        """The outermost knots."""
        return float(self.knots[0]), float(self.knots[-1])

    @property
    def period(self) -> float | None:
        """The circumference of a circular grid, else None."""
        return float(self.knots[-1] - self.knots[0]) if self.is_circular else None

    @cached_property
    def logits(self) -> Array:
        """The logit of the base's cdf at each knot."""
        lower, upper = self.base.support
        logits = np.where(self.knots <= lower, -HUGE, HUGE)
        is_interior = (self.knots > lower) & (self.knots < upper)
        logits[is_interior] = np.clip(self.base.logit(self.knots[is_interior]), -HUGE, HUGE)
        return logits

    @cached_property
    def log_base_masses(self) -> Array:
        """The log base mass of each cell."""
        return compute_log_mass_between(self.logits[:-1], self.logits[1:])

    @cached_property
    def _log_tail_ratios(self) -> tuple[Array, Array]:
        """The base's log sf at each cell's start and log cdf at its end, minus its log mass."""
        above, below = log_sigmoid(-self.logits[:-1]), log_sigmoid(self.logits[1:])
        return above - self.log_base_masses, below - self.log_base_masses

    def wrap_points(self, x: Tensor, xp: Any = np) -> Tensor:
        """Return `x` modulo the period, within the support; `x` itself unless circular."""
        lower, upper = self.support
        if not self.is_circular:
            return x
        return xp.where((x >= lower) & (x <= upper), x, lower + (x - lower) % (upper - lower))

    def clip(self, x: Tensor, xp: Any = np) -> Tensor:
        """Return the nearest finite points of the support."""
        return xp.clip(x, *np.clip(self.support, -HUGE, HUGE))

    def find_cells(self, x: Tensor, xp: Any = np) -> Tensor:
        """Return the index of the cell that contains each point of the support."""
        return xp.searchsorted(self.knots[1:-1], x, side="right")

    def locate_points(self, x: Tensor, xp: Any = np) -> CellPosition:
        """Return the `CellPosition` of each point of the support."""
        cell = self.find_cells(x, xp)
        z = xp.clip(self.base.logit(x, xp), -HUGE, HUGE)
        # This is `compute_log_mass_between`, with the terms of the knots cached.
        log_cdf, (start, stop) = log_sigmoid(z, xp), self._log_tail_ratios
        below = log1mexp(xp.take(self.logits[:-1], cell) - z, xp) + xp.take(start, cell)
        above = log1mexp(z - xp.take(self.logits[1:], cell), xp) + xp.take(stop, cell)
        return CellPosition(cell, below + log_cdf, above + (log_cdf - z))

    def compute_points(self, cell: Tensor, below: Tensor, above: Tensor, xp: Any = np) -> Tensor:
        """Return the points with the fractions `below` and `above` of their cell's base mass."""
        log_width = xp.take(self.log_base_masses, cell)
        log_cdf = logaddexp(
            xp.take(log_sigmoid(self.logits[:-1]), cell),
            log_width + xp.log(xp.maximum(below, TINY)),
            xp,
        )
        log_sf = logaddexp(
            xp.take(log_sigmoid(-self.logits[1:]), cell),
            log_width + xp.log(xp.maximum(above, TINY)),
            xp,
        )
        x = self.base.from_logit(log_cdf - log_sf, xp)
        return xp.clip(x, xp.take(self.knots[:-1], cell), xp.take(self.knots[1:], cell))

    def compute_cell_medians(self) -> Array:
        """Return the median of the base distribution within each cell."""
        halves = np.full(self.cell_count, 0.5)
        return self.compute_points(np.arange(self.cell_count), halves, halves)

    def compute_knot_weights(self, x: Array, weights: Array) -> Array:
        """Return the sufficient statistic of the weighted points `x`, with length `size`.

        Their log-likelihood is its dot product with a normalized tilt, plus a constant.
        """
        counts = np.zeros(self.size)
        for start in range(0, len(x), _BLOCK_SIZE):
            block, weight = x[start : start + _BLOCK_SIZE], weights[start : start + _BLOCK_SIZE]
            if self.is_piecewise_constant:
                counts += np.bincount(self.find_cells(block), weight, self.size)
                continue
            cell, log_below, _ = self.locate_points(block)
            upper_weight = weight * np.exp(log_below)
            counts += np.bincount(cell, weight - upper_weight, self.size)
            counts += np.bincount(cell + 1, upper_weight, self.size)
        return counts


def compute_quantile_knots(
    base: BaseDistribution, support: tuple[float, float], levels: Array
) -> Array:
    """Return the quantiles of `base` truncated to `support`; `levels` run from 0 to 1."""
    single_cell = Grid(base, np.array(support, dtype=float))
    interior_levels = levels[1:-1]
    knots = single_cell.compute_points(
        np.zeros(len(interior_levels), dtype=int), interior_levels, 1 - interior_levels
    )
    return np.r_[support[0], knots, support[1]]
