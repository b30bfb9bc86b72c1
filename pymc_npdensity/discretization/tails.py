"""Generalized Pareto tails, estimated from the extreme spacings of a sample."""

from dataclasses import dataclass

import numpy as np

from pymc_npdensity.defaults import TailDefaults
from pymc_npdensity.discretization.sketch import QuantileSketch
from pymc_npdensity.numerics.special import Array


@dataclass(frozen=True)
class ParetoTail:
    """A generalized Pareto density of the distance beyond a segment's edge."""

    scale: float
    shape: float
    perturbation_scale: float = 1.0
    """The prior sd of the perturbation of the log density far from the edge."""

    def compute_cumulative_hazard(self, distance: Array) -> Array:
        """Return minus the log of the fraction of the tail's mass beyond ``distance``."""
        return np.log1p(self.shape * distance / self.scale) / self.shape

    def compute_relative_logpdf(self, distance: Array) -> Array:
        """Return the log density at ``distance`` minus that at the edge."""
        return -(1 + self.shape) * self.compute_cumulative_hazard(distance)


def _compute_normalized_spacings(sketch: QuantileSketch, max_count: int) -> tuple[Array, Array]:
    """Return ranks i from the top, and i times the i-th spacing: scale * i^-shape * Exp(1)."""
    rank = np.arange(1.0, max(min(max_count, int(sketch.n) - 1), 1) + 1)
    return rank, -rank * np.diff(sketch.interpolate_rank(sketch.n - np.r_[0.5, rank + 0.5]))


def estimate_tail_scale(
    sketch: QuantileSketch, defaults: TailDefaults, shape: float = 0.0
) -> float:
    """Return the distance over which the density falls by a factor e at the largest value."""
    rank, spacings = _compute_normalized_spacings(sketch, defaults.scale_spacing_count)
    return max(float(np.mean(spacings * rank**shape)), sketch.min_tail_scale)


def fit_upper_tail(sketch: QuantileSketch, defaults: TailDefaults) -> ParetoTail:
    """Fit the upper tail, with a shape one posterior sd above its posterior mean."""
    spacing_count = int(defaults.shape_spacing_count.evaluate(sketch.n))
    rank, spacings = _compute_normalized_spacings(sketch, spacing_count)
    shapes = np.linspace(-2, 4, 121)
    log_posterior = shapes * np.log(rank).sum() - len(rank) * np.log(
        rank ** shapes[:, None] @ spacings
    )
    nu = defaults.shape_prior_degrees_of_freedom
    log_posterior -= (nu + 1) / 2 * np.log1p((shapes / defaults.shape_prior_scale) ** 2 / nu)
    weights = np.exp(log_posterior - log_posterior.max())
    mean = np.average(shapes, weights=weights)
    sd = np.sqrt(np.average((shapes - mean) ** 2, weights=weights))
    return ParetoTail(
        estimate_tail_scale(sketch, defaults, mean), float(max(mean + sd, defaults.min_shape))
    )
