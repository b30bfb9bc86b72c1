"""A basis for changes in the shape of a density, orthogonal to its location and scale scores."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.distributions.grid_density import GridDensity
from pymc_npdensity.latent_gaussian.identifiability import compute_location_scale_scores
from pymc_npdensity.numerics.special import Array


class ShapeBasis(NamedTuple):
    """Functions that may be added to the tilt of a baseline density."""

    pivot: float
    """The center of scaling at which the location and scale scores are uncorrelated."""
    knots: Array
    shapes: Array
    """The shape functions at ``knots``, with shape (shape_count, knot_count)."""
    information: Array
    """One observation's Fisher information on the location, the log scale and each amplitude."""

    def evaluate_on_grid(self, grid: Grid) -> Array:
        """Return the shape functions at the knots of ``grid``, by linear interpolation."""
        return np.array([np.interp(grid.knots, self.knots, shape) for shape in self.shapes])


def build_shape_basis(density: GridDensity, shape_count: int) -> ShapeBasis:
    """Return smooth, bounded shape functions whose variances under ``density`` sum to one.

    They are orthogonal to the location and scale scores. Each is a cosine series in a mixture of
    the density's cdf and a logistic cdf, in which the prior sd of the k-th term decays as 1 / k^2.
    """
    knots = density.grid.knots[1:-1]
    mass, pivot, scores = compute_location_scale_scores(density)

    lower_decile, median, upper_decile = density.quantile(
        np.array([0.1, 0.5, 0.9]), np.array([0.9, 0.5, 0.1])
    )
    position = (
        np.exp(density.logcdf(knots))
        + 1
        + np.tanh(1.3 * (knots - median) / (upper_decile - lower_decile))
    ) / 3
    frequency = np.arange(1, shape_count + 3)[:, None]
    cosines = np.cos(np.pi * frequency * position) / frequency**2
    cell_cosines = cosines[:, 1:] / 2 + cosines[:, :-1] / 2
    mean = cell_cosines @ mass / mass.sum()
    cosines, cell_cosines = cosines - mean[:, None], cell_cosines - mean[:, None]
    score_covariance = scores * mass @ cell_cosines.T
    null_space = linalg.svd(
        score_covariance / np.linalg.norm(score_covariance, axis=1, keepdims=True)
    )[2][2:]
    variance, eigenvectors = np.linalg.eigh(
        null_space @ (cell_cosines * mass @ cell_cosines.T) @ null_space.T
    )
    shapes = eigenvectors.T @ null_space @ cosines / np.sqrt(variance.sum())
    shapes *= np.sign(shapes[:, -1:])
    return ShapeBasis(pivot, knots, shapes, np.r_[scores**2 @ mass, variance / variance.sum()])
