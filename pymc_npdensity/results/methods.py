"""SciPy-style methods over a `Distribution`, with results labeled like their argument."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from pymc_npdensity.distributions.protocol import Distribution
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.progress import ProgressMixin
from pymc_npdensity.results.labels import prepend_dims
from pymc_npdensity.results.pairing import align_with_draws, has_draw_dims
from pymc_npdensity.validation import to_float_vector

CURVE_METHODS = {
    "pdf": "pdf",
    "cdf": "cdf",
    "sf": "sf",
    "survival": "sf",
    "hazard": "hazard",
    "cumulative_hazard": "cumulative_hazard",
}
"""The method for each value of the argument ``of`` of bands and plots."""
PLACEHOLDER_POINT = 0.5
"""Replaces an invalid point or level that cannot be dropped; its result is then set to NaN."""

type LogFunction = Callable[[Distribution, Array], Array]
"""Evaluates a log density or log probability of a distribution at points."""


def to_labeled_points(x: Any, dim: str) -> xr.DataArray:
    """Return `x` as a float DataArray. An unlabeled vector becomes the coordinate `dim`."""
    if isinstance(x, xr.DataArray):
        return x.astype(float)
    shape = np.shape(x)
    flat = np.ma.ravel(x) if np.ma.isMaskedArray(x) else x if len(shape) == 1 else np.ravel(x)
    values = to_float_vector(flat, dim).reshape(shape)
    if values.ndim == 1:
        return xr.DataArray(values, {dim: values}, dim)
    return xr.DataArray(values, dims=[f"{dim}_dim_{axis}" for axis in range(values.ndim)])


def _is_not_nan(x: Array) -> Array:
    return ~np.isnan(x)


def check_levels(q: Array) -> Array:
    """Raise if a quantile level is outside [0, 1]. Return the mask of levels that are not NaN."""
    if (invalid := q[(q < 0) | (q > 1)]).size:
        is_percentage = ((invalid > 1) & (invalid <= 100)).all()
        raise ValueError(
            f"`q` must contain probabilities in [0, 1], not {float(invalid[0])!r}."
            + (" Divide percentages by 100." if is_percentage else "")
        )
    return _is_not_nan(q)


def _compute_logpdf(distribution: Distribution, x: Array) -> Array:
    return distribution.logpdf(x)


def _compute_logcdf(distribution: Distribution, x: Array) -> Array:
    return distribution.logcdf(x)


def _compute_logsf(distribution: Distribution, x: Array) -> Array:
    return distribution.logsf(x)


class DistributionMethods(ProgressMixin, ABC):
    """The labeled methods of a distribution, or of a batch of draws.

    A subclass decides which distribution is evaluated, and in which chunks.
    """

    @abstractmethod
    def _evaluate_log_function(self, function: LogFunction, x: Array) -> Array:
        """Return `function` at the vector `x`, with the points on the last axis.

        If the result has leading dimensions, ``x`` may be a matrix with one row for each draw.
        """

    @abstractmethod
    def _compute_quantiles(self, p: Array, q: Array) -> Array:
        """Return the quantiles at the levels `p` = 1 - `q`, with the levels on the last axis."""

    @property
    def _leading_template(self) -> xr.DataArray:
        """An array with the dimensions that precede those of the argument."""
        return xr.DataArray(0.0)

    def _apply_labeled(
        self,
        x: Any,
        dim: str,
        name: str,
        function: Callable[[Array], Array],
        find_valid: Callable[[Array], Array] = _is_not_nan,
    ) -> xr.DataArray:
        """Return `function` at the points of `x` that `find_valid` selects, and NaN elsewhere."""
        leading = self._leading_template
        points = align_with_draws(to_labeled_points(x, dim), leading, dim)
        with np.errstate(all="ignore"):
            if has_draw_dims(leading) and has_draw_dims(points):
                matrix = points.values.reshape(leading.size, points.size // leading.size)
                is_valid = find_valid(matrix)
                values = function(np.where(is_valid, matrix, PLACEHOLDER_POINT))
                paired = np.where(is_valid, values, np.nan).reshape(points.shape)
                return xr.DataArray(paired, points.coords, points.dims, name)
            vector = points.values.ravel()
            is_valid = find_valid(vector)
            values = function(vector[is_valid])
        if not is_valid.all():
            padded = np.full((*values.shape[:-1], len(vector)), np.nan)
            padded[..., is_valid] = values
            values = padded
        return prepend_dims(values, leading, points, name)

    def _apply_log(self, x: Any, name: str, function: LogFunction) -> xr.DataArray:
        return self._apply_labeled(
            x, "x", name, lambda points: self._evaluate_log_function(function, points)
        )

    def _apply_exp(self, x: Any, name: str, function: LogFunction) -> xr.DataArray:
        return self._apply_labeled(
            x, "x", name, lambda points: np.exp(self._evaluate_log_function(function, points))
        )

    def logpdf(self, x: Any) -> xr.DataArray:
        """Return the log of :meth:`pdf`."""
        return self._apply_log(x, "logpdf", _compute_logpdf)

    def pdf(self, x: Any) -> xr.DataArray:
        """Return the density. It integrates to one minus the mass of any atoms."""
        return self._apply_exp(x, "pdf", _compute_logpdf)

    def logcdf(self, x: Any) -> xr.DataArray:
        """Return the log of :meth:`cdf`."""
        return self._apply_log(x, "logcdf", _compute_logcdf)

    def cdf(self, x: Any) -> xr.DataArray:
        """Return P(X <= x). On a circle it starts at the lower end of the support."""
        return self._apply_exp(x, "cdf", _compute_logcdf)

    def logsf(self, x: Any) -> xr.DataArray:
        """Return the log of :meth:`sf`."""
        return self._apply_log(x, "logsf", _compute_logsf)

    def sf(self, x: Any) -> xr.DataArray:
        """Return the survival function, P(X > x)."""
        return self._apply_exp(x, "sf", _compute_logsf)

    def hazard(self, x: Any) -> xr.DataArray:
        """Return the density divided by the survival function."""

        def compute_hazard(points: Array) -> Array:
            logpdf = self._evaluate_log_function(_compute_logpdf, points)
            return np.exp(logpdf - self._evaluate_log_function(_compute_logsf, points))

        return self._apply_labeled(x, "x", "hazard", compute_hazard)

    def cumulative_hazard(self, x: Any) -> xr.DataArray:
        """Return minus the log of the survival function."""
        return (0.0 - self.logsf(x)).rename("cumulative_hazard")

    def ppf(self, q: Any) -> xr.DataArray:
        """Return the quantile function, the inverse of :meth:`cdf`."""
        return self._apply_labeled(
            q, "q", "ppf", lambda p: self._compute_quantiles(p, 1 - p), check_levels
        )

    def isf(self, q: Any) -> xr.DataArray:
        """Return the inverse of :meth:`sf`."""
        return self._apply_labeled(
            q, "q", "isf", lambda tail: self._compute_quantiles(1 - tail, tail), check_levels
        )
