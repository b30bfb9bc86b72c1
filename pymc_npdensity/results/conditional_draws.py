"""Functions and functionals of each draw of a conditional density."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pymc_npdensity.distributions.mixture import RowwiseDistribution
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.results.conditional_methods import ConditionalMethods
from pymc_npdensity.results.conditional_tabulation import map_tabulated_rows
from pymc_npdensity.results.covariate_rows import broadcast_rows
from pymc_npdensity.results.draws import DensityDraws
from pymc_npdensity.results.labels import SAMPLE_DIMS, format_draws_repr, prepend_dims
from pymc_npdensity.results.pairing import get_draw_indices, has_draw_dims

if TYPE_CHECKING:
    from pymc_npdensity.results.conditional import ConditionalPosterior


class ConditionalDraws(ConditionalMethods):
    """The methods of :class:`DensityDraws`, which here take ``group`` and ``given``."""

    def __init__(self, post: ConditionalPosterior) -> None:
        self._post, self.evaluator, self._draw_template = post, post.evaluator, post.template

    def __repr__(self) -> str:
        return format_draws_repr(self._post.template, "pdf, cdf, ppf, mean, std")

    def _compute_functional(
        self, functional: Callable[..., xr.DataArray], group: Any, given: Any, *args: Any
    ) -> xr.DataArray:
        """Return the method `functional` of `DensityDraws` at each row of `group` and `given`."""
        values = map_tabulated_rows(
            self._post,
            lambda row_post, *row_args: functional(row_post.draws, *row_args),
            group,
            given,
            *args,
        )
        return values.transpose(*SAMPLE_DIMS, ...)

    def mean(self, *, group: Any = None, given: Any = None) -> xr.DataArray:
        """Return the mean; NaN if the tails leave it undefined."""
        return self._compute_functional(DensityDraws.mean, group, given)

    def var(self, *, group: Any = None, given: Any = None) -> xr.DataArray:
        """Return the variance; NaN if the tails leave it undefined."""
        return self._compute_functional(DensityDraws.var, group, given)

    def std(self, *, group: Any = None, given: Any = None) -> xr.DataArray:
        """Return the standard deviation; NaN if the tails leave it undefined."""
        return self._compute_functional(DensityDraws.std, group, given)

    def skew(self, *, group: Any = None, given: Any = None) -> xr.DataArray:
        """Return the skewness; NaN if the tails leave it undefined."""
        return self._compute_functional(DensityDraws.skew, group, given)

    def kurtosis(self, *, group: Any = None, given: Any = None) -> xr.DataArray:
        """Return the excess kurtosis; NaN if the tails leave it undefined."""
        return self._compute_functional(DensityDraws.kurtosis, group, given)

    def restricted_mean(self, t: Any, *, group: Any = None, given: Any = None) -> xr.DataArray:
        """Return the mean of min(Y, t): for a survival time, the area under its curve up to `t`."""
        return self._compute_functional(DensityDraws.restricted_mean, group, given, t)

    def median(self, *, group: Any = None, given: Any = None) -> xr.DataArray:
        """Return the median."""
        return self.ppf(0.5, group=group, given=given).rename("median")

    def atoms(self, *, group: Any = None, given: Any = None) -> xr.DataArray:
        """Return the probability of each atom."""
        atoms = np.array(self.evaluator.regression_spec.atoms)
        cdf, left_limit = (
            self.cdf(xr.DataArray(y, {"atom": atoms}), group=group, given=given)
            for y in (atoms, np.nextafter(atoms, -np.inf))
        )
        return (cdf - left_limit).rename("mass")

    def rvs(
        self,
        size: int | tuple[int, ...] = (),
        random_state: Any = None,
        *,
        group: Any = None,
        given: Any = None,
    ) -> xr.DataArray:
        """Return random values from each draw."""
        template, rng = self._post.template, np.random.default_rng(random_state)
        layout, covariates = broadcast_rows(self._post, group, given, size, template)
        if has_draw_dims(layout):
            values = self.evaluator.sample_values(
                get_draw_indices(layout, template), covariates, rng
            )
            paired = layout.copy(data=values.reshape(layout.shape)).rename("rvs")
            return paired.transpose(*SAMPLE_DIMS, ...)

        def sample_chunk(distribution: RowwiseDistribution, _: Array) -> Array:
            uniform = rng.random(distribution.density.loc.shape)
            return distribution.quantile(uniform, 1 - uniform)

        values = self.evaluator.apply_function(sample_chunk, covariates)
        return prepend_dims(values, template, layout, "rvs")
