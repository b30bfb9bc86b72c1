"""Gaussian-process regression with known noise (Barron 1988, section 8, example 4)."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from scipy import stats

from pymc_npdensity.numerics.special import Array
from pymc_npdensity.pymc_backend.pymc_adapter import build_gp_predictive_moments
from pymc_npdensity.validation import (
    raise_if_invalid_rows,
    to_float_vector,
    validate_positive,
    validate_row_values,
)

MAX_ROW_COUNT = 10_000


def _validate_inputs(x: Any, name: str) -> Array:
    matrix = to_float_vector(np.ravel(x), name).reshape(len(np.atleast_1d(x)), -1)
    raise_if_invalid_rows(~np.isfinite(matrix).all(axis=1), name, "is missing or infinite")
    return matrix


class GPRegression:
    r"""The posterior of :math:`Y \mid x \sim N(\theta(x), \sigma^2)` for a Gaussian process theta.

    Parameters
    ----------
    x : array_like
        The inputs: a vector, or a row for each observation.
    y : array_like
    cov : pm.gp.cov.Covariance
        The covariance of the process, whose mean is zero. Its parameters must be constants.
    sigma : float
        The known standard deviation of the noise.
    """

    def __init__(self, x: Any, y: Any, cov: Any, sigma: float) -> None:
        self.x = _validate_inputs(x, "x")
        self.sigma = validate_positive(sigma, "sigma")
        self.cov = cov
        self.y = validate_row_values(y, "y", len(self.x))
        raise_if_invalid_rows(~np.isfinite(self.y), "y", "is missing or infinite", self.y)
        if len(self.y) > MAX_ROW_COUNT:
            raise ValueError(f"`y` must have at most {MAX_ROW_COUNT:,} rows, got {len(self.y):,}.")
        if not isinstance(cov, pm.gp.cov.BaseCovariance) or pm.pytensorf.rvs_in_graph(
            cov(self.x[:1])
        ):
            raise ValueError("`cov` must be a `pm.gp.cov` object with constant parameters.")

    @cached_property
    def _moment_function(self) -> Callable[[Array], list[Array]]:
        new_inputs = pt.dmatrix(shape=(None, self.x.shape[1]))
        with pm.Model(model=None):
            gp = pm.gp.Marginal(cov_func=self.cov)
            gp.marginal_likelihood("y", self.x, self.y, self.sigma, jitter=0.0)
            moments = build_gp_predictive_moments(gp, new_inputs)
        return pm.compile([new_inputs], list(moments), mode="FAST_COMPILE")

    def predictive(self, given: Any) -> Any:
        """Return the Bayes estimate of the density at each input, as a SciPy normal distribution.

        Its variance is the noise variance plus the posterior variance of theta.
        """
        mean, variance = self._moment_function(_validate_inputs(given, "given"))
        return stats.norm(mean, np.sqrt(variance))

    def kl_loss(self, theta: Callable[[Any], Any], given: Any = None) -> xr.DataArray:
        """Return the divergence of the predictive from N(``theta(x)``, sigma^2) at each input.

        By default the inputs are those of the data. Its mean over inputs drawn from their
        distribution is the loss of the joint density.
        """
        if given is None:
            given = self.x[:, 0] if self.x.shape[1] == 1 else self.x
        mean, variance = self._moment_function(_validate_inputs(given, "given"))
        error = np.ravel(theta(np.asarray(given))) - mean
        variance_ratio = self.sigma**2 / variance
        return xr.DataArray(
            (error**2 / variance + variance_ratio - 1 - np.log(variance_ratio)) / 2,
            dims="given",
            name="kl",
        )
