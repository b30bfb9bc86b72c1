"""Functions and functionals of each draw of a univariate density."""

from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from pymc_npdensity.distributions.draws import iterate_draw_blocks, select_draws
from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.numerics.chunking import split_into_chunks
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.results.functionals import (
    compute_circular_moment,
    compute_moments,
    compute_restricted_means,
)
from pymc_npdensity.results.labels import (
    SAMPLE_DIMS,
    format_draws_repr,
    get_rvs_dims,
    label_draws,
    prepend_dims,
    to_shape,
)
from pymc_npdensity.results.methods import DistributionMethods, LogFunction
from pymc_npdensity.results.pairing import evaluate_paired


class DensityDraws(DistributionMethods):
    """The methods of a SciPy distribution, for each draw: dims start with ``chain, draw``."""

    def __init__(self, distribution: MixedDistribution, template: xr.DataArray) -> None:
        self.distribution, self.template = distribution, template

    def __repr__(self) -> str:
        return format_draws_repr(self.template, "pdf, cdf, ppf, mean, std")

    @property
    def _leading_template(self) -> xr.DataArray:
        return self.template

    def _evaluate_log_function(self, function: LogFunction, x: Array) -> Array:
        if x.ndim == 2:
            return function(self.distribution, x)
        chunks = split_into_chunks(x, self.template.size)
        return np.concatenate([function(self.distribution, chunk) for chunk in chunks], axis=-1)

    def _compute_quantiles(self, p: Array, q: Array) -> Array:
        if p.ndim == 2:
            return self.distribution.quantile(p, q)
        chunks = iterate_draw_blocks(self.distribution, max(len(p), 1))
        return np.concatenate([chunk.quantile(p, q) for chunk in chunks])

    def rvs(self, size: int | tuple[int, ...] = (), random_state: Any = None) -> xr.DataArray:
        """Return `size` random values from each draw."""
        shape, rng = to_shape(size), np.random.default_rng(random_state)
        uniform = rng.random((self.template.size, int(np.prod(shape))))
        values = self.distribution.quantile(uniform, 1 - uniform).reshape(
            self.template.shape + shape
        )
        dims = (*SAMPLE_DIMS, *get_rvs_dims(shape))
        return xr.DataArray(values, self.template.coords, dims, "rvs")

    def atoms(self) -> xr.DataArray:
        """Return the probability of each atom."""
        atoms = np.array(self.distribution.atoms, dtype=float)
        masses = (
            self.distribution.masses[:, :-1] if len(atoms) else np.empty((self.template.size, 0))
        )
        return prepend_dims(masses, self.template, xr.DataArray(atoms, {"atom": atoms}), "mass")

    @cached_property
    def _moments(self) -> Array:
        return compute_moments(self.distribution)

    @cached_property
    def _circular_moment(self) -> Array:
        return compute_circular_moment(self.distribution)

    def mean(self) -> xr.DataArray:
        """Return the mean; NaN if the tails leave it undefined.

        On a circle it is the mean direction, within half a period of its posterior mean direction.
        """
        grid = self.distribution.grid
        if grid.period is None:
            return label_draws(self._moments[0], self.template, "mean")
        pooled, units_per_radian = self._circular_moment.mean(), grid.period / (2 * np.pi)
        direction = grid.wrap_points(np.angle(pooled) * units_per_radian)
        deviations = np.angle(self._circular_moment / pooled) * units_per_radian
        return label_draws(direction + deviations, self.template, "mean")

    def var(self) -> xr.DataArray:
        """Return the variance; NaN if the tails leave it undefined."""
        return label_draws(self._moments[1], self.template, "var")

    def std(self) -> xr.DataArray:
        """Return the standard deviation; on a circle, sqrt(-2 log resultant) in data units."""
        period = self.distribution.grid.period
        if period is None:
            return label_draws(np.sqrt(self._moments[1]), self.template, "sd")
        radians = np.sqrt(-2 * np.log(np.abs(self._circular_moment)))
        return label_draws(radians * period / (2 * np.pi), self.template, "sd")

    def skew(self) -> xr.DataArray:
        """Return the skewness; NaN if the tails leave it undefined."""
        return label_draws(self._moments[2] / self._moments[1] ** 1.5, self.template, "skew")

    def kurtosis(self) -> xr.DataArray:
        """Return the excess kurtosis; NaN if the tails leave it undefined."""
        return label_draws(self._moments[3] / self._moments[1] ** 2 - 3, self.template, "kurtosis")

    def median(self) -> xr.DataArray:
        """Return the median."""
        return self.ppf(0.5).rename("median")

    def resultant(self) -> xr.DataArray:
        """Return the mean resultant length of angles: 0 if they are uniform, 1 if all are equal."""
        return label_draws(np.abs(self._circular_moment), self.template, "resultant")

    def restricted_mean(self, t: Any) -> xr.DataArray:
        """Return the mean of min(X, t): for a survival time, the area under its curve up to `t`."""
        if self.distribution.center is not None or self.distribution.grid.is_circular:
            raise ValueError("A restricted mean needs a density with no `center` or `period`.")

        def compute_subset_means(indices: Array, limits: Array) -> Array:
            return compute_restricted_means(select_draws(self.distribution, indices), limits)

        def compute_means(limits: Array) -> Array:
            if limits.ndim == 2:
                return evaluate_paired(compute_subset_means, limits)
            return compute_restricted_means(self.distribution, limits)

        return self._apply_labeled(t, "t", "restricted_mean", compute_means, np.isfinite)
