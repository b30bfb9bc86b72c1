"""Composite Gauss-Legendre quadrature over unbounded supports, with detection of divergence."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.distributions.grid_density import TabulatedBase
from pymc_npdensity.numerics.special import Array

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)
_GEOMETRIC_PANEL_COUNT = 80
_MIN_EXTRAPOLATED_PANEL_COUNT = 21
_MAX_CONVERGENT_RATIO = 0.995
"""An integral diverges if successive geometric panels contribute in a ratio of at least this."""
_MAX_REFINEMENTS = 200
_MAX_SPLIT_COUNT = 20_000


def compute_gauss_legendre_nodes(lower: Array, upper: Array) -> tuple[Array, Array]:
    """Return the nodes and weights of each interval, along a new last axis."""
    half_width = ((upper - lower) / 2)[..., None]
    return lower[..., None] + half_width * (1 + _NODES), half_width * _WEIGHTS


def integrate_intervals(function: Callable[[Array], Array], lower: Array, upper: Array) -> Array:
    """Return the integral of `function` over each interval."""
    nodes, weights = compute_gauss_legendre_nodes(lower, upper)
    return (function(nodes.ravel()).reshape(nodes.shape) * weights).sum(axis=-1)


@dataclass(frozen=True, eq=False)
class QuadratureRule:
    """Gauss-Legendre panels between `edges`.

    Panel widths double toward an infinite bound and halve toward a finite one. Each entry of
    `terminal_edges` has the last three edges of such a sequence. The integrals over those two
    panels are extrapolated as a geometric series, which gives the remainder or shows divergence.
    """

    edges: Array
    terminal_edges: tuple[Array, ...]

    @cached_property
    def nodes(self) -> tuple[Array, Array]:
        """All nodes in increasing order, and their weights."""
        nodes, weights = compute_gauss_legendre_nodes(self.edges[:-1], self.edges[1:])
        return nodes.ravel(), weights.ravel()

    def integrate(self, values: Array) -> Array:
        """Return the integral of a non-negative function from its `values` at the nodes.

        The nodes are the last axis. The result is inf if the integral diverges.
        """
        nodes, weights = self.nodes
        total = values @ weights
        for edges in self.terminal_edges:
            panels = (slice(*nodes.searchsorted(np.sort(edges[i : i + 2]))) for i in (0, 1))
            previous, last = (values[..., panel] @ weights[panel] for panel in panels)
            with np.errstate(invalid="ignore", divide="ignore"):
                ratio = last / previous
                remainder = np.where(
                    ratio < _MAX_CONVERGENT_RATIO, last * ratio / (1 - ratio), np.inf
                )
            total = total + np.where(last > 1e-12 * total, remainder, 0.0)
        return total

    def refine_panels(
        self, pdf: Callable[[Array], Array], max_mass: float = 1.0, tolerance: float = 1e-9
    ) -> QuadratureRule:
        """Bisect panels until each has at most `max_mass` of `pdf`, to within `tolerance`."""
        edges, lower, upper = [self.edges], self.edges[:-1], self.edges[1:]
        masses = integrate_intervals(pdf, lower, upper)
        for _ in range(_MAX_REFINEMENTS):
            middle = lower / 2 + upper / 2
            left = integrate_intervals(pdf, lower, middle)
            right = integrate_intervals(pdf, middle, upper)
            is_split = (np.abs(left + right - masses) > tolerance) | (masses > max_mass)
            is_split &= upper - lower > 1e-13 * np.abs(middle)
            if not 0 < is_split.sum() < _MAX_SPLIT_COUNT:
                break
            middle = middle[is_split]
            edges.append(middle)
            lower, upper = np.r_[lower[is_split], middle], np.r_[middle, upper[is_split]]
            masses = np.r_[left[is_split], right[is_split]]
        return QuadratureRule(np.unique(np.concatenate(edges)), self.terminal_edges)


def build_quadrature_rule(
    grid: Grid, breakpoints: Array | None = None, is_unbounded: bool = False
) -> QuadratureRule:
    """Return a rule with edges at the knots and cell medians of `grid`, and at `breakpoints`.

    The rule covers the support of `grid`, or the real line if `is_unbounded`.
    """
    points = [grid.knots, grid.compute_cell_medians()]
    if isinstance(grid.base, TabulatedBase):
        points.append(grid.base.grid.knots)
    if breakpoints is not None:
        points.append(breakpoints)
    lower, upper = (-np.inf, np.inf) if is_unbounded else grid.support
    edges = np.unique(np.concatenate(points))
    edges = edges[np.isfinite(edges) & (edges >= lower) & (edges <= upper)]
    sequences = []
    for bound, outermost, step in (
        (lower, edges[0], edges[0] - edges[1]),
        (upper, edges[-1], edges[-1] - edges[-2]),
    ):
        if np.isinf(bound):
            panel_count = _GEOMETRIC_PANEL_COUNT + int(np.log2(np.ptp(edges) / abs(step)))
            sequences.append(outermost + step * 2.0 ** np.arange(panel_count))
    for bound, direction in zip(grid.support, (1, -1), strict=True):
        if np.isfinite(bound):
            nearest_distance = np.abs(edges[edges != bound] - bound).min()
            distances = nearest_distance * 0.5 ** np.arange(1, _GEOMETRIC_PANEL_COUNT)
            sequences.append(bound + direction * distances[distances > 1e-12 * abs(bound)])
    terminal_edges = tuple(
        sequence[-3:] for sequence in sequences if len(sequence) >= _MIN_EXTRAPOLATED_PANEL_COUNT
    )
    return QuadratureRule(np.unique(np.concatenate([edges, *sequences])), terminal_edges)
