"""Map a bivariate base distribution to the unit interval along the Hilbert curve.

An interval of the curve fills a compact region, and its dyadic intervals are rectangles. A Pólya
tree on [0, 1], cyclically shifted or not, therefore defines a tree on the plane.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from pymc_npdensity.distributions.grid_density import TabulatedBase
from pymc_npdensity.numerics.special import Array, log_sigmoid

CELLS_PER_SIDE = 256
_CELL_COUNT = CELLS_PER_SIDE**2


@cache
def _build_hilbert_indices() -> Array:
    """Return the index along the curve of each cell of the unit square."""
    indices = np.zeros((1, 1), dtype=int)
    while len(indices) < CELLS_PER_SIDE:
        size = indices.size
        indices = np.block(
            [[indices.T, indices + size], [indices[::-1, ::-1].T + 3 * size, indices + 2 * size]]
        )
    return indices


def compute_normal_scores(base: TabulatedBase, y: Array) -> Array:
    """Return the standard normal quantiles of the cdf of `base` at `y`."""
    logit = np.clip(base.logit(y), -700, 700)
    return -np.sign(logit) * special.ndtri_exp(log_sigmoid(-np.abs(logit)))


@dataclass(frozen=True, eq=False)
class GaussianCopulaBase:
    """Two `margins` joined by a Gaussian copula. The last axis of a point has length 2."""

    margins: tuple[TabulatedBase, TabulatedBase]
    correlation: float

    def _compute_scores(self, y: Array) -> tuple[Array, Array, Array]:
        """Return both normal scores, and the standardized residual of the second on the first."""
        first, second = (
            compute_normal_scores(margin, y[..., i]) for i, margin in enumerate(self.margins)
        )
        return first, second, (second - self.correlation * first) / np.sqrt(1 - self.correlation**2)

    def logpdf(self, y: Array) -> Array:
        """Return the joint log density."""
        _, second, residual = self._compute_scores(y)
        log_margins = sum(margin.logpdf(y[..., i]) for i, margin in enumerate(self.margins))
        return log_margins + (second**2 - residual**2 - np.log1p(-(self.correlation**2))) / 2

    def to_curve(self, y: Array) -> Array:
        """Return the position of each point on the curve, in (0, 1) and uniform under the base."""
        first, _, residual = self._compute_scores(y)
        row, column = (
            np.minimum(special.ndtr(score) * CELLS_PER_SIDE, CELLS_PER_SIDE - 1).astype(int)
            for score in (first, residual)
        )
        return (_build_hilbert_indices()[row, column] + 0.5) / _CELL_COUNT

    def from_curve(self, positions: Array, rng: np.random.Generator) -> Array:
        """Sample a point from the base, restricted to the cell at each of the `positions`."""
        curve_indices = np.minimum(positions * _CELL_COUNT, _CELL_COUNT - 1).astype(int)
        cells = np.argsort(_build_hilbert_indices(), axis=None)[curve_indices]
        first, residual = (
            special.ndtri((index + rng.random(positions.shape)) / CELLS_PER_SIDE)
            for index in divmod(cells, CELLS_PER_SIDE)
        )
        second = self.correlation * first + np.sqrt(1 - self.correlation**2) * residual
        coordinates = [
            margin.from_logit(special.log_ndtr(score) - special.log_ndtr(-score))
            for margin, score in zip(self.margins, (first, second), strict=True)
        ]
        return np.stack(coordinates, axis=-1)
