"""The tables with which kernels evaluate a grid density at arbitrary points."""

from typing import NamedTuple

import numpy as np
from scipy import special

from pymc_npdensity.distributions.bases import JohnsonLogisticBase
from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.kernels.jit import IndexArray, compile_inline
from pymc_npdensity.numerics.special import Array


class GridTables(NamedTuple):
    """A grid whose base is a :class:`JohnsonLogisticBase`."""

    loc: float
    scale: float
    lower_tail_index: float
    upper_tail_index: float
    knots: Array
    cdf: Array
    """The base's distribution function at the knots."""
    sf: Array
    """The base's survival function at the knots."""
    base_mass: Array
    """The base's probability of each cell."""


class MeanQuadrature(NamedTuple):
    """A quadrature rule for the mean, which is the sum of ``weight * exp(tilt)`` over its nodes."""

    cell: IndexArray
    fraction: Array
    """The fraction of its cell's base mass that lies below each node."""
    weight: Array


def build_grid_tables(grid: Grid) -> GridTables:
    """Return the tables of ``grid``, whose base must be a :class:`JohnsonLogisticBase`."""
    base = grid.base
    assert isinstance(base, JohnsonLogisticBase)
    lower_tail_index, upper_tail_index = base.tail_indices
    return GridTables(
        loc=base.loc,
        scale=base.scale,
        lower_tail_index=lower_tail_index,
        upper_tail_index=upper_tail_index,
        knots=grid.knots,
        cdf=special.expit(grid.logits),
        sf=special.expit(-grid.logits),
        base_mass=np.exp(grid.log_base_masses),
    )


@compile_inline
def integrate_exponential_moments(start: float, end: float, rate: float) -> tuple[float, float]:
    """Return the integrals of h(t) and t h(t) on [0, 1], for h(t) = ``start`` exp(``rate`` t).

    ``end`` is h(1). A Taylor series avoids cancellation for a small ``rate``.
    """
    is_small = abs(rate) < 0.01
    inverse = 1 / (1.0 if is_small else rate)
    integral = start * (1 + rate * (1 / 2 + rate * (1 / 6 + rate * (1 / 24 + rate / 120))))
    moment = start * (1 / 2 + rate * (1 / 3 + rate * (1 / 8 + rate * (1 / 30 + rate / 144))))
    integral = integral if is_small else (end - start) * inverse
    return integral, moment if is_small else (end - integral) * inverse


@compile_inline
def locate_cell(tables: GridTables, x: float) -> tuple[np.int64, float, float, float, float]:
    """Find the cell of ``x`` by binary search, and evaluate the base there.

    Returns the cell, the fractions of its base mass below and above ``x``, the base density, and
    the derivative of the log base density.
    """
    tail_index = tables.lower_tail_index if x < tables.loc else tables.upper_tail_index
    z = (x - tables.loc) / (tail_index * tables.scale)
    root = np.sqrt(1 + z * z)
    odds = np.exp(-tail_index * np.log(abs(z) + root))
    tail_mass = odds / (1 + odds)
    cell, size = np.uint64(0), np.uint64(len(tables.base_mass))
    while size > 1:
        half = size >> np.uint64(1)
        cell += half * np.uint64(tables.knots[cell + half] <= x)
        size -= half
    knot_tail_mass = tables.cdf[cell] if z < 0 else tables.sf[cell + np.uint64(1)]
    outer = (tail_mass - knot_tail_mass) / tables.base_mass[cell]
    below, above = (outer, 1 - outer) if z < 0 else (1 - outer, outer)
    slope = -(np.copysign(1 - 2 * tail_mass, z) + z / (root * tail_index)) / (root * tables.scale)
    return np.int64(cell), below, above, tail_mass * (1 - tail_mass) / (root * tables.scale), slope
