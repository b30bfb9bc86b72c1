"""Evaluate the draws of a bivariate density on unlabeled arrays of shape (point, 2)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr
from scipy import special, stats

from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.numerics.chunking import split_into_chunks
from pymc_npdensity.numerics.special import Array, log_mean_exp
from pymc_npdensity.results.joint_distributions import (
    FactorizedDistribution,
    HilbertCurveDistribution,
)
from pymc_npdensity.results.tabulation import build_tabulation_grid, thin_draws

REFERENCE_SAMPLE_SIZE = 8000
_MARGINAL_KNOT_COUNT, _CONDITIONAL_KNOT_COUNT, _SEARCH_KNOT_COUNT = 160, 400, 4000
_MIN_NODE_COUNT, _MAX_NODE_COUNT = 120, 1500
"""The limits on the quadrature nodes that integrate out the other column."""


def _stack_columns(column: int, values: Array, other_values: Array) -> Array:
    """Return points that have `values` in `column`, and `other_values` in the other column."""
    return np.c_[values, other_values] if column == 0 else np.c_[other_values, values]


@dataclass(frozen=True, eq=False)
class JointEvaluator:
    """The draws of a bivariate density. Tabulated densities take the tails of `reference_grid`."""

    distribution: FactorizedDistribution | HilbertCurveDistribution
    template: xr.DataArray
    reference_grid: Grid

    @property
    def supports(self) -> list[tuple[float, float]]:
        """The support of each column."""
        return self.distribution.supports

    def thin_draws(self, max_count: int) -> JointEvaluator:
        """Return about `max_count` evenly spaced draws."""
        template, indices = thin_draws(self.template, max_count)
        distribution = self.distribution.select_draws(indices)
        return JointEvaluator(distribution, template, self.reference_grid)

    def compute_logpdf(self, points: Array, draw_indices: Array | None = None) -> Array:
        """Return the log density by (draw, point), for all draws or those at `draw_indices`."""
        distribution = self.distribution
        if draw_indices is not None:
            distribution = distribution.select_draws(draw_indices)
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            logpdf = distribution.logpdf(np.nan_to_num(points))
        logpdf = np.where(np.isinf(points).any(axis=1), -np.inf, logpdf)
        return np.where(np.isnan(points).any(axis=1), np.nan, logpdf)

    def reduce_logpdf(self, points: Array, reduce: Callable[[Array], Array]) -> Array:
        """Return `reduce(compute_logpdf(points))`, computed in chunks of points."""
        chunks = split_into_chunks(points, self.template.size, copy_count=1)
        return np.concatenate([reduce(self.compute_logpdf(chunk)) for chunk in chunks], axis=-1)

    def approximate_predictive_logpdf(self, points: Array, max_draw_count: int = 200) -> Array:
        """Return the log predictive density from thinned draws, which suffices for contours."""
        return self.thin_draws(max_draw_count).reduce_logpdf(points, log_mean_exp)

    def sample_predictive(self, point_count: int, rng: np.random.Generator) -> Array:
        """Return independent random points from the predictive distribution."""
        draw_indices = rng.integers(self.template.size, size=point_count)
        return self.distribution.sample_values(draw_indices, rng)

    @cached_property
    def reference_sample(self) -> Array:
        """A seeded predictive sample, which locates regions and tabulation grids."""
        return self.sample_predictive(REFERENCE_SAMPLE_SIZE, np.random.default_rng(0))

    @cached_property
    def reference_logpdf(self) -> Array:
        """The log predictive density at the points of `reference_sample`."""
        return self.approximate_predictive_logpdf(self.reference_sample)

    def _build_grid(self, column: int, knot_count: int, sample: Array | None = None) -> Grid:
        """Return a grid for `column` that covers `sample` and extends into both tails."""
        sample = self.reference_sample[:, column] if sample is None else sample
        ends = np.quantile(sample, [0.002, 0.998])
        tail_points = ends + np.ptp(ends) * np.geomspace(0.03, 3, 30)[:, None] * [-1, 1]
        points = np.r_[sample, tail_points.ravel()]
        return build_tabulation_grid(points, self.supports[column], self.reference_grid, knot_count)

    def build_marginal_grid(self, column: int) -> Grid:
        """Return the grid on which to tabulate the marginal density of `column`."""
        return self._build_grid(column, _MARGINAL_KNOT_COUNT)

    def build_integration_nodes(self, column: int) -> Array:
        """Return the values of the other column over which the marginal of `column` is summed."""
        # The nodes must be closer than the other column's spread at a fixed value of this one.
        sample = self.reference_sample
        ranks = stats.rankdata(sample[np.argsort(sample[:, column]), 1 - column]) / len(sample)
        spread = np.quantile(np.abs(np.diff(ranks)), 0.5)
        node_count = int(np.clip(3 / spread, _MIN_NODE_COUNT, _MAX_NODE_COUNT))
        return self._build_grid(1 - column, node_count).knots[1:-1]

    def compute_marginal_logpdf(self, column: int, nodes: Array, y: Array) -> Array:
        """Return the log density of `column` at `y`, by (draw, point), integrated over `nodes`."""
        draw_count, integrals = self.template.size, []
        for chunk in split_into_chunks(y, draw_count * len(nodes), copy_count=1):
            points = _stack_columns(column, chunk.repeat(len(nodes)), np.tile(nodes, len(chunk)))
            logpdf = self.compute_logpdf(points).reshape(draw_count, len(chunk), -1)
            integrals.append(special.logsumexp(logpdf, axis=-1, b=np.gradient(nodes)))
        return np.concatenate(integrals, axis=1)

    def build_conditional_grid(self, column: int, other_value: float) -> Grid:
        """Return the grid on which to tabulate the density of `column` given `other_value`."""
        y = self._build_grid(column, _SEARCH_KNOT_COUNT).knots[1:-1]
        points = _stack_columns(column, y, np.full(len(y), other_value))
        log_masses = self.approximate_predictive_logpdf(points, 50) + np.log(np.gradient(y))
        cdf = np.cumsum(special.softmax(log_masses))
        quantiles = np.interp(special.expit(np.linspace(-8, 8, 1000)), cdf, y)
        return self._build_grid(column, _CONDITIONAL_KNOT_COUNT, quantiles)

    def compute_slice_logpdf(self, column: int, other_value: float, y: Array) -> Array:
        """Return the joint log density at `y` in `column` and `other_value` in the other one."""
        return self.compute_logpdf(_stack_columns(column, y, np.full(len(y), other_value)))
